"""The cost model: about how many nanoseconds compiled code saves over CPython running the same source.

It reads only the graph, never a clock, so that one program makes the same choices, and rounds alike, in every run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

from anfray.api.errors import CompileError, Location, TooLittleWork
from anfray.boundary.classes import defines
from anfray.boundary.draws import native_draw
from anfray.boundary.reconstruct import Invoke, everything_in
from anfray.ir.nodes import Apply, Graph, GraphKind, callees, is_call
from anfray.ir.operation import Operation, Role
from anfray.ir.types import ArrayType, ObjectType, ScalarType
from anfray.ops import host, views

_PYTHON_NUMBER, _NUMPY_NUMBER, _VIEW, _NUMPY_CALL, _ELEMENT = 20, 60, 100, 400, 0.3
_CALL_OF_PYTHON = 6000  # What native code pays, on top of the call itself.
_LIBRARY_CALL, _PIECE_OF_TEXT = 400, 100  # Likewise.
_SCANNING_AN_ITEM = 50
_ALLOWED_LOSS = 2000  # For a whole call.
_USUAL_SIZE = 1000  # Of an array whose size only the run time knows.
_USUAL_TRIPS = 30


class _Way(NamedTuple):
    """One way through some code."""

    saved: float = 0
    actions: int = 0  # Prints and the like. One under a condition is taken to be rare, and is not counted.

    @property
    def net(self) -> float:
        return self.saved - self.actions * _CALL_OF_PYTHON


@dataclass
class Gain:
    once: float = 0  # Outside its loops.
    expected: float = 0  # With a usual number of trips for each.
    each_trip: float = math.inf  # The least of any loop.
    losing_loop: Location | None = None
    repeats: bool = False  # Whether it has a loop or recursion.
    recurses: bool = False
    has_array_work: bool = False
    has_library_work: bool = False  # On arrays.
    is_placed: bool = False


def gain_of(nodes: Sequence[Apply]) -> Gain:
    """Of these nodes of one graph, and of the graphs that they call."""
    estimator = _Estimator()
    way = estimator.through(nodes)
    assert way is not None
    gain = estimator.gain
    gain.once, gain.expected = way.net - estimator.in_loops, way.net
    return gain


def cost_of_scanning(items: int) -> float:
    """For a call with this many objects, items of them and globals that must be scanned."""
    return items * _SCANNING_AN_ITEM


def loop_would_lose(where: Location) -> CompileError:
    problem = "this loop would spend more on calling Python than compiling it would save"
    return CompileError(problem, "call the library once for many trips, or print less often", where)


def loss_of(root: Graph, scanned: int) -> CompileError | None:
    """Why Python would run a whole function faster, if it would."""
    gain = gain_of(root.body)
    if gain.is_placed:
        return None
    if gain.losing_loop is not None:
        return loop_would_lose(gain.losing_loop)
    # Arrays may be far larger in the next call.
    if gain.repeats or gain.once - (0 if gain.has_array_work else cost_of_scanning(scanned)) > -_ALLOWED_LOSS:
        return None
    return TooLittleWork("there is too little to compile here", "put jit on the loop that calls it", root.location)


def _saved_by_call(node: Apply) -> float:
    """A call that a plan does not list is native, but saves nothing where it only hands Python's objects to Python."""
    call = node.attrs["call"]
    saved = -_PIECE_OF_TEXT * sum(type(part) is Invoke for part in everything_in(call.arguments))
    if native_draw(call, [arg.type for arg in node.args]):
        return saved + _PYTHON_NUMBER
    if call.listed:
        return saved - _LIBRARY_CALL
    classes = [arg.type.cls for arg in node.args if isinstance(arg.type, ObjectType)]
    has_slow_attributes = any(cls is SimpleNamespace or defines(cls, "__slots__") for cls in classes)
    is_pythons = not classes or has_slow_attributes or str in classes or object in classes
    return saved + (-_PYTHON_NUMBER if is_pythons else _PYTHON_NUMBER)


class _Estimator:
    def __init__(self) -> None:
        self.gain = Gain()
        self.in_loops = 0.0
        self._entered: set[Graph] = set()
        self._weight = 1.0  # How likely the code at hand is, or 0 inside a loop.

    def through(self, nodes: Sequence[Apply], loop: Graph | None = None) -> _Way | None:
        """With a `loop`, only the ways that end in its next trip count, and there may be none."""
        ways = []
        for node in nodes:
            if not is_call(node):
                ways.append(self._operation(node))
            elif loop is not None and node is node.graph.output:
                last = _Way() if callees(node) == [loop] else self._among(callees(node), loop)
                return None if last is None else _Way(*map(sum, zip(*ways, last, strict=True)))
            else:
                ways.append(self._among(callees(node), None) or _Way())
        return _Way(*map(sum, zip(*ways, strict=True))) if loop is None else None

    def _among(self, graphs: Sequence[Graph], loop: Graph | None) -> _Way | None:
        if graphs[0].kind is not GraphKind.ARM:
            return self._repeated(graphs[0])
        weight, self._weight = self._weight, self._weight / len(graphs)
        ways = [way for graph in graphs if (way := self.through(graph.body, loop)) is not None]
        self._weight = weight
        return _Way(sum(way.saved for way in ways) / len(ways), min(way.actions for way in ways)) if ways else None

    def _repeated(self, graph: Graph) -> _Way:
        if graph in self._entered:
            return _Way()
        self._entered.add(graph)
        gain, weight, self._weight = self.gain, self._weight, 0
        trip = self.through(graph.body, graph if graph.kind is GraphKind.LOOP else None)
        self._weight = weight
        if trip is None:  # A loop that never goes round.
            return _Way()
        gain.repeats, gain.each_trip = True, min(gain.each_trip, trip.net)
        gain.recurses |= graph.kind is GraphKind.FUNCTION
        if trip.net < 0 and gain.losing_loop is None:
            gain.losing_loop = graph.location
        self.in_loops += weight * _USUAL_TRIPS * trip.net
        return _Way(_USUAL_TRIPS * trip.net)

    def _operation(self, node: Apply) -> _Way:
        op = node.primitive
        if not isinstance(op, Operation) or op.role is Role.SHAPE or op in (host.check, host.fail):
            return _Way()
        self.gain.is_placed |= node.target is not None
        if op.role is Role.HOST:
            return _Way(_PYTHON_NUMBER) if node.attrs.get("overwrites") and not self._weight else _Way(actions=1)
        if op.role is Role.LIBRARY:
            self.gain.has_library_work |= any(isinstance(each.type, ArrayType) for each in node.args)
            return _Way(_saved_by_call(node))
        arrays = [each.type for each in (node, *node.args) if isinstance(each.type, ArrayType)]
        if not arrays or op in (views.item, views.set_item):
            return _Way(_PYTHON_NUMBER if isinstance(node.type, ScalarType) and node.type.python else _NUMPY_NUMBER)
        if op.role is Role.VIEW:
            return _Way(_VIEW)
        self.gain.has_array_work = True
        return _Way(_NUMPY_CALL + _ELEMENT * max(_USUAL_SIZE if x.size is None else x.size for x in arrays))
