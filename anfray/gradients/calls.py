"""Calls to Python that a gradient adds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from anfray.boundary.callbacks import PythonCall
from anfray.boundary.reconstruct import FromValues, Reconstruction
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed, leaves_of
from anfray.gradients.writer import Writer
from anfray.ir.nodes import Node
from anfray.ir.types import INT, ScalarType, TupleType
from anfray.ops import host


def as_tuple(items: Sequence[Any]) -> Compound:
    return Compound(tuple, None, tuple(items))


class Arguments:
    """The nodes that a call is given."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def add(self, node: Node) -> Reconstruction:
        self.nodes.append(node)
        return FromValues(len(self.nodes) - 1)


def call_python(
    w: Writer,
    name: str,
    function: Callable[..., Any],
    given: Arguments,
    args: Sequence[Reconstruction],
    keywords: dict[str, Reconstruction] | None = None,
    *,
    forms: Sequence[Form],
    changes: bool = False,
) -> list[list[Node]]:
    """The leaves of each form. With `changes`, it writes its first argument."""
    pairs = [as_tuple((Fixed(keyword), value)) for keyword, value in (keywords or {}).items()]
    results = TupleType((INT,) * (len(forms) != 1) + tuple(leaf for form in forms for leaf in leaves_of(form)))
    objects = tuple(i for i, node in enumerate(given.nodes) if not isinstance(node.type, ScalarType))
    arguments, written = as_tuple((as_tuple(args), as_tuple(pairs))), (0,) * changes
    call = PythonCall(name, function, arguments, tuple(forms), results, written, objects, False, host.Sight.NONE)
    leaves = iter(w.several(host.library, *given.nodes, call=call)[len(forms) != 1 :])
    return [[next(leaves).node for _ in leaves_of(form)] for form in forms]
