"""A memory-mapped array is compiled as a plain one, so a program is refused wherever its class could show.

NumPy gives that class to its views and to most copies of it, though not to the results of arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from anfray.api.errors import CompileError, Location
from anfray.ir.nodes import Graph, Node
from anfray.passes.aliases import find_aliases

# Functions and methods that give plain arrays. So do all ufuncs.
_PLAIN = (
    "all amax amin any array asarray clip concatenate cumprod cumsum diff max mean min prod stack std sum var where"
)
GIVE_PLAIN_ARRAYS = frozenset(_PLAIN.split())


class MemoryMaps:
    def __init__(self) -> None:
        self.inputs: list[Node] = []
        self._derived: list[tuple[list[Node], list[Node]]] = []  # The results of a call, and its arguments.
        self._shown: dict[Node, Location] = {}

    def note_call(self, function: Any, name: str, args: list[Node], results: list[Node]) -> None:
        if not isinstance(function, np.ufunc) and name not in GIVE_PLAIN_ARRAYS:
            self._derived.append((results, args))

    def note_shown(self, nodes: Iterable[Node], location: Location) -> None:
        """The program depends on the class of these."""
        for node in nodes if self.inputs else ():
            self._shown.setdefault(node, location)

    def check(self, root: Graph) -> None:
        """Only the finished graph tells which arrays may be views of which."""
        if not self._shown:
            return
        find_aliases(root, ())
        mapped = {node.memory for node in self.inputs} - {None}
        while True:
            calls = (results for results, args in self._derived if any(arg.memory in mapped for arg in args))
            if not (more := {node.memory for results in calls for node in results} - mapped - {None}):
                break
            mapped |= more
        for node, location in self._shown.items():
            if node.memory in mapped:
                problem = "this may be an np.memmap, which compiled code takes for a plain array"
                raise CompileError(problem, "pass np.asarray() of it, which shares its memory", location)
