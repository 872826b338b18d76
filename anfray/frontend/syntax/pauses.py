"""Leaving a long loop when a checkpoint is due, and going on from there: see docs/internals/checkpoints.md.

A function that pauses *returns* its place and its variables. Its caller sees that result, and returns its own with it.
To go on, each function is interpreted from its place instead of from its start.
"""

from __future__ import annotations

import ast
import functools
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from anfray.api.errors import Location, Refusal
from anfray.api.resident import Resident
from anfray.api.targets import on
from anfray.boundary.pauses import LongLoops, Place, Slice, operand_name, paused, trips_name
from anfray.boundary.reconstruct import Invoke, Reconstruction
from anfray.boundary.structure import UNBOUND, BuiltinMethod, Cell, DictView, Fixed, Function, Method, Placed
from anfray.frontend.builder import Args, Kwargs
from anfray.frontend.caller import Caller
from anfray.frontend.fallback.gain import gain_of
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import each
from anfray.frontend.flow.paths import Exit
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.syntax.interpreter import Frame, Interpreter
from anfray.frontend.syntax.liveness import Names
from anfray.frontend.syntax.places import (
    expressions_in,
    is_one_pass_over_data,
    live_after,
    operands_of,
    places_of,
    waiting_for,
)
from anfray.frontend.syntax.source import Code
from anfray.frontend.values.base import Ref, Structure, Union, Value, kind_of_class, structure
from anfray.frontend.values.iterators import ITERATORS
from anfray.frontend.values.queries import is_instance, is_known, is_scalar, is_structure, parts_of
from anfray.frontend.values.types import class_name, class_of
from anfray.ir.nodes import Apply, Node
from anfray.ir.operation import Operation, Role
from anfray.ir.terms import Int
from anfray.ops import host, python

_FEW_TRIPS = 1 << 20  # Of a loop over numbers alone. So many take less time than lies between two checkpoints.
_SHORT_SECONDS, _LONG_SECONDS, _LONGEST_STRETCH = 0.04, 0.4, (1 << 40) - 1
_ELSEWHERE = "it is in a comprehension, or a comprehension, a condition or a library calls its function"


class _Pause:
    """The class of a Structure. Detail: the place, then the names. Items: the values, and the callee's own or None."""


@kind_of_class(_Pause)
class _PauseValue(Structure):
    def describe(self, to: Reconstructor) -> Reconstruction:
        place, names = self.detail
        parts = map(to.for_a_pause().describe, self.items)
        return Invoke(Fixed(paused), (Fixed(Place(*place)), Fixed(names), *parts))


def is_pause(value: Value) -> bool:
    return is_structure(value, _Pause)


@dataclass
class _Progress:
    """How far one function has got."""

    obstacle: str | None  # Why it cannot pause here.
    statement: ast.stmt | None = None
    values: dict[ast.AST, Value] = field(default_factory=dict)  # The latest of each expression.
    loops: dict[ast.stmt, _Watch] = field(default_factory=dict)
    # When it is entered in the middle: where, until it gets there, and the operands and trips on the way.
    sought: tuple[ast.stmt, ast.expr | None] | None = None
    given: dict[ast.AST, Value] = field(default_factory=dict)


class Pauses:
    """`scanned` is what `Slice.parts` has become."""

    def __init__(self, it: Interpreter, caller: Caller, asked: Slice, scanned: Any) -> None:
        self.it, self._caller = it, caller
        seconds, _, *values = scanned
        self._stops = deque(zip(asked.stops, values, strict=True))
        self._frames: dict[Frame, _Progress] = {}
        self._callee: tuple[Code | None, str | None] = (None, None)  # Of the call at hand, with its obstacle.
        self._loops = self._depth = 0
        self._saved: dict[Location, None] = {}
        self._unsaved: dict[Location, str] = {}
        # Each loop learns how many trips make a stretch, and keeps that for when it is entered again.
        self.stretches = {loop: it.heap.allocate(structure(Cell, (1,))) for loop in it.guesses.long_loops}
        if self.stretches:
            began = it.emit(host.clock, seconds)
            self._due, self._reading = it.compute(python.add, began, seconds), it.heap.allocate(_cell(began))

    def findings(self) -> LongLoops:
        reasons = sorted(self._unsaved.items(), key=lambda pair: pair[1] == _ELSEWHERE)
        return LongLoops(tuple(self._saved), tuple(reasons))

    @property
    def _progress(self) -> _Progress:
        frame = self.it.frames[-1]
        return self._frames.get(frame) or self._frames.setdefault(frame, _Progress(_ELSEWHERE))

    # Statements and expressions

    def run(self, node: Any, handler: Callable[[Any, Any], Value]) -> Value:
        progress = self._progress
        if isinstance(node, ast.expr):
            value = progress.given.pop(node) if node in progress.given else handler(self.it, node)
            progress.values[node] = value
            return value
        outer, progress.statement = progress.statement, node
        try:
            block = progress.sought and places_of(self.it.code.definition).block_towards(node, progress.sought[0])
            if block and (isinstance(node, ast.If) or block is not node.body):
                self.it.block(block)
            else:
                handler(self.it, node)
        finally:
            progress.statement = outer
        return None

    def remaining(self, block: Sequence[ast.stmt]) -> Sequence[ast.stmt]:
        if (sought := self._progress.sought) is None:
            return block
        places, target = places_of(self.it.code.definition), sought[0]
        found = (at for at, each in enumerate(block) if each is target or places.block_towards(each, target))
        return block[next(found, len(block)) :]

    # Calls

    @property
    def is_resuming(self) -> bool:
        """Whether the next function is entered in the middle, and so takes no arguments."""
        return bool(self._stops) and self._callee[0] is not None

    def is_sought(self, node: ast.Call) -> bool:
        return (sought := self._progress.sought) is not None and sought[1] is node

    def call_root(self, function: Value, args: Args, kwargs: Kwargs) -> Value:
        self._callee = self._code_behind(function), None
        return self.it.call(function, *args, **kwargs)

    def call(self, node: ast.Call, function: Value, args: Args, kwargs: Kwargs) -> Value:
        it, progress = self.it, self._progress
        statement, location, code = progress.statement, it.location, self._code_behind(function)
        if self.is_sought(node):
            progress.sought = None
        waiting = None if statement is None or code is None else waiting_for(node, statement)
        if isinstance(statement, ast.AugAssign) and it.cell_of(getattr(statement.target, "id", "")) is not None:
            waiting = None  # Its old value has been read, and the callee may change the variable.
        obstacle = progress.obstacle or (_ELSEWHERE if waiting is None else it.guesses.unsaved.get(node))
        self._callee = code, obstacle
        try:
            result = it.call(function, *args, **kwargs)
        finally:
            self._callee = None, None
        options = it.possible(result) if isinstance(result, Union) else {0: result}
        if not (pauses := {case: option for case, option in options.items() if is_pause(option)}):
            return result
        assert statement is not None and waiting is not None
        live = live_after(node, statement, waiting, it.liveness)
        for case, pause in pauses.items():
            it.location = location
            with it.placed(None):
                is_this = len(options) == 1 or it.compute(python.eq, result.tag, case)
            leave = functools.partial(self._leave, statement, node, live, waiting, pause)
            loops.conditional(it, is_this, leave, lambda: None)
        return each(it, [result], lambda option: it.fail(SystemError("paused")) if is_pause(option) else option)

    def _code_behind(self, function: Value) -> Code | None:
        """That of the function whose result a call of this gives."""
        if is_instance(function):
            function = function.special_method(self.it, "__call__")
        if isinstance(function, Structure) and function.cls in (Method, Placed, functools.partial):
            return self._code_behind(function.items[0])
        return function.detail if is_structure(function, Function) else None

    def begin_frame(self, *, is_root: bool = False) -> None:
        """The frame at hand has its arguments."""
        it, frame = self.it, self.it.frames[-1]
        (code, obstacle), self._callee = (frame.code, None) if is_root else self._callee, (None, None)
        if it.gradients:
            obstacle = "a gradient is taken through it"
        elif frame.recursion:
            obstacle = f"{frame.code.name}() calls itself"
        elif code is not frame.code or frame.is_shared:
            obstacle = _ELSEWHERE
        progress = self._frames[frame] = _Progress(obstacle)
        if self._stops and code is frame.code:
            self._resume(progress)

    def _resume(self, progress: _Progress) -> None:
        it, ((place, saved), values) = self.it, self._stops.popleft()
        places = places_of(it.code.definition)
        statement = places.statements[place.statement]
        progress.sought = statement, None if place.call is None else list(expressions_in(statement))[place.call]
        variables = dict(zip(saved, values, strict=True))
        variables |= {name: self._caller.as_constant(variables[name]) for name in place.constants}
        for holder in (*places.holders(statement), statement):
            number = places.numbers[holder]
            names = {operand_name(number, at): each for at, each in enumerate(expressions_in(holder))}
            for name, node in (names | {trips_name(number): holder}).items():
                if name in variables:
                    progress.given[node] = variables.pop(name)
        for name, value in variables.items():
            if class_of(value) is not Cell and class_of(it.variables.get(name)) is Cell:
                it.store(name, value)
            else:
                it.variables[name] = value

    # Loops

    @contextmanager
    def watching(self, node: ast.For | ast.While, also: Sequence[str]) -> Iterator[_Watch]:
        it, progress = self.it, self._progress
        source = progress.values.get(node.iter) if isinstance(node, ast.For) else None
        obstacle = progress.obstacle or it.guesses.unsaved.get(node) or self._obstacle_in(source)
        watch = progress.loops[node] = _Watch(self, node, it.location, obstacle, progress.given.pop(node, 0), also)
        if progress.sought is not None and progress.sought[0] is node:
            progress.sought = None
        elif progress.sought is not None:
            watch.rest_of_trip = functools.partial(it.block, node.body)
        outer, progress.obstacle, self._depth = progress.obstacle, obstacle, self._depth + 1
        try:
            yield watch
        finally:
            progress.obstacle, self._depth = outer, self._depth - 1

    def _obstacle_in(self, source: Value) -> str | None:
        """Only a source whose items follow from their positions can be opened again."""
        source = self.it.narrow(source)
        if isinstance(source, Ref) and source.cls in ITERATORS:
            source = self.it.heap.contents(source)
        cls, parts = class_of(source), parts_of(source)
        if cls in (zip, enumerate):
            return next(filter(None, map(self._obstacle_in, parts if cls is zip else parts[:1])), None)
        if cls is reversed and class_of(parts[0]) in (range, tuple, np.ndarray):
            return None
        has_positions = (
            source is None or cls in (range, list, dict, str, np.ndarray, DictView) or issubclass(cls, tuple)
        )
        return None if has_positions else f"it loops over a {class_name(source)}, whose position cannot be kept"

    @contextmanager
    def real_loop(self, watch: loops.Watch | str | None, trips: float) -> Iterator[None]:
        """Around compiling any loop or recursion, to learn whether it may be long."""
        it = self.it
        graph, first, location, self._loops = it.graph, len(it.graph.body), it.location, self._loops + 1
        count = self._loops
        yield
        is_one_pass = isinstance(watch, _Watch) and self._depth > 1 and is_one_pass_over_data(watch.node)
        if (trips <= _FEW_TRIPS or is_one_pass) and self._loops == count:
            gain = gain_of(graph.body[first:])
            if not (gain.has_array_work or gain.has_library_work):
                return
        if not isinstance(watch, _Watch):
            self._unsaved.setdefault(location, watch if isinstance(watch, str) else _ELSEWHERE)
        elif watch.obstacle is not None:
            self._unsaved.setdefault(location, watch.obstacle)
        elif watch.node not in self.stretches:
            it.guesses.long_loops[watch.node], it.guesses.is_draft = None, True

    def end_stretch(self, watch: _Watch) -> None:
        it, cell = self.it, self.stretches[watch.node]
        with it.placed(None):
            it.location = watch.location
            last, trips = it.held_by(self._reading), it.held_by(cell)
            now = it.emit(host.clock, last)
            seconds = it.compute(python.sub, now, last)
            # Each stretch may begin with a copy of its arrays, so the first few grow faster.
            growth = it.compute(python.select, it.compute(python.lt, seconds, _SHORT_SECONDS / 4), 16, 4)
            more, fewer = it.compute(python.mul, trips, growth), it.compute(python.floordiv, trips, 4)
            trips = it.compute(python.select, it.compute(python.lt, seconds, _SHORT_SECONDS), more, trips)
            trips = it.compute(python.select, it.compute(python.gt, seconds, _LONG_SECONDS), fewer, trips)
            trips = it.compute(python.and_, trips, _LONGEST_STRETCH)
            trips = it.compute(python.select, it.compute(python.lt, trips, 1), 1, trips)
            it.heap.objects[self._reading.id], it.heap.objects[cell.id] = _cell(now), _cell(trips)
            is_due = it.compute(python.ge, now, self._due)
        live = it.liveness.at_head[watch.node]
        loops.conditional(it, is_due, lambda: self._leave(watch.node, None, live, (), None), lambda: None)

    # Pausing

    def _leave(
        self, statement: ast.stmt, call: ast.Call | None, live: Names, waiting: Sequence[ast.expr], callee: Value
    ) -> None:
        it, progress, places = self.it, self._progress, places_of(self.it.code.definition)
        held = {name: x for name, x in it.variables.items() if name in live or class_of(x) is Cell}
        called = {name: f"the variable {name}" for name in held}
        for holder in (*places.holders(statement), statement):
            number, numbers = places.numbers[holder], {x: at for at, x in enumerate(expressions_in(holder))}
            for node in self._kept_among(waiting if call and holder is statement else operands_of(holder)):
                held[name := operand_name(number, numbers[node])] = progress.values[node]
                called[name] = f"the value of {ast.unparse(node)}"
            if (watch := progress.loops.get(holder)) is not None:
                held |= {trips_name(number): watch.trips()} | {name: it.variables[name] for name in watch.also}
        held = {name: it.narrow(held[name]) for name in sorted(held) if held[name] is not UNBOUND}
        for name, value in held.items():
            if (problem := self._problem_with(value)) is not None:
                it.guesses.unsaved[call or statement] = f"{called[name]} cannot be kept, as {problem}"
                it.guesses.is_draft = True
                return
        constants = tuple(name for name, value in held.items() if is_known(value) and _has_numbers(value))
        at = None if call is None else list(expressions_in(statement)).index(call)
        place = it.code.name, statement.lineno, places.numbers[statement], at, constants
        if call is None:
            self._saved[Location(it.code.filename, statement.lineno, it.code.name)] = None
        loops.leave(it, Exit.RETURN, structure(_Pause, (tuple(held.values()), callee), (place, tuple(held))))

    def _kept_among(self, operands: Sequence[ast.expr]) -> Iterator[ast.expr]:
        """The others are evaluated again."""
        values = self._progress.values
        for node in filter(values.__contains__, operands):
            is_global = isinstance(node, ast.Name) and node.id not in self.it.code.definition.locals
            if _is_made_again(node, values):
                yield from self._kept_among(operands_of(node))
            elif not (isinstance(node, ast.Constant) or (is_global and isinstance(values[node], ModuleType | type))):
                yield node

    def _problem_with(self, value: Value) -> str | None:
        if class_of(value) in ITERATORS:
            return "it is an iterator"
        to = self._caller.reconstructor(as_numpy=False)
        try:
            to.for_a_pause().describe(value)
        except Refusal as refusal:
            return refusal.problem
        inputs, leaves = self._caller.parameters, self._caller.scan.leaves
        if any(isinstance(leaves[inputs[x]], Resident) for x in map(_viewed, to.leaves) if x in inputs):
            return "it is a view of a resident array"
        return None


@dataclass
class _Watch(loops.Watch):
    pauses: Pauses
    node: ast.For | ast.While
    location: Location
    obstacle: str | None
    first: Any
    also: Sequence[str]

    @property
    def is_long(self) -> bool:
        return self.obstacle is None and self.node in self.pauses.stretches

    def stretch(self) -> Int:
        return self.pauses.it.held_by(self.pauses.stretches[self.node])  # type: ignore[return-value]

    def end_stretch(self) -> None:
        self.pauses.end_stretch(self)


def _is_made_again(node: ast.expr, values: Mapping[ast.AST, Value]) -> bool:
    """From its own operands, which changes nothing. Its value could not be kept, or not with its constants."""
    cls = class_of(values[node])
    if isinstance(node, ast.Attribute):
        return bool(cls is BuiltinMethod and values[node].detail == node.attr)  # type: ignore[attr-defined]
    if not isinstance(node, ast.Call) or any(isinstance(each, ast.Starred) for each in node.args):
        return False
    function = values.get(node.func)
    if is_structure(function, BuiltinMethod):
        return function.detail in ("keys", "values", "items")
    return any(function is each for each in (range, on, zip, enumerate, reversed))


def _cell(value: Value) -> Structure:
    return structure(Cell, (value,))


def _has_numbers(value: Value) -> bool:
    return is_scalar(value) or any(map(_has_numbers, parts_of(value)))


def _viewed(node: Node) -> Node:
    while isinstance(node, Apply) and isinstance(node.primitive, Operation) and node.primitive.role is Role.VIEW:
        node = node.args[0]
    return node
