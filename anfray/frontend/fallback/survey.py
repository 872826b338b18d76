"""Finding out which statements after an entrance can be compiled, and are worth it, for the variables at hand."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from anfray.api.errors import CompileError, Refusal, located
from anfray.boundary.reconstruct import everything_in
from anfray.boundary.structure import UNBOUND, Compound, Function
from anfray.frontend.fallback.gain import Gain, gain_of
from anfray.frontend.fallback.pieces import RESULT, End, Entrance, Piece, PieceSupervisor, Stop
from anfray.frontend.flow.paths import undo
from anfray.frontend.guesses import Unreachable
from anfray.frontend.syntax.interpreter import Interpreter
from anfray.frontend.syntax.liveness import Names
from anfray.frontend.syntax.names import uses_in
from anfray.frontend.translate import Translation
from anfray.frontend.values.base import Union, Value
from anfray.frontend.values.queries import is_array, is_numeric, parts_of

_MAKING_AN_OBJECT = 1500  # Nanoseconds, for a result that is not a number or an array.


class Situation(NamedTuple):
    """What is the same for every piece that a survey tries."""

    entrance: Entrance
    item: Any
    read_by_handlers: Names
    is_placed: bool  # On a device that the user named, so that it is compiled whatever that costs.


class Findings(NamedTuple):
    piece: Piece | None  # None if the first statement is Python's.
    gain: Gain
    covered: list[ast.stmt]  # The statements that it compiles before the first that it may stop at.
    tests_a_flag: bool
    misplaced: list[CompileError]  # Why placed work on arrays is left to Python.


@dataclass
class _Record:
    """What outlasts the drafts of one survey."""

    situation: Situation
    not_numbers: set[str] = field(default_factory=set)  # Among those that a handler may read.
    reached: set[ast.stmt] = field(default_factory=set)
    left: set[ast.stmt] = field(default_factory=set)  # To Python.
    misplaced: list[CompileError] = field(default_factory=list)
    tests_a_flag: bool = False

    def tries(self) -> list[ast.Try]:
        entrance = self.situation.entrance
        places = (each for each in entrance.stopping_places() if each not in self.left and entrance.blocks_in(each))
        return [each for each in places if isinstance(each, ast.Try)]


class _StartOver(Exception):
    """The piece needs other arguments."""


def survey(situation: Situation, translate: Callable[[Piece], Translation]) -> Findings:
    """`translate` takes a piece through the front end, with the values that the frame has now."""
    record, entrance = _Record(situation), situation.entrance
    while True:
        everything = _piece(record, list(entrance.statements), [])
        try:
            translation = translate(_Trial(**vars(everything), record=record))
            break
        except _StartOver:
            continue
    parts, stops = list[ast.AST](), list[ast.stmt]()
    covered = list(_compiled(record, entrance.statements, parts, stops))
    piece = _piece(record, parts, stops) if parts else None
    return Findings(piece, gain_of(translation.graph.body), covered, record.tests_a_flag, record.misplaced)


def _compiled(
    record: _Record, block: Sequence[ast.stmt], parts: list[ast.AST], stops: list[ast.stmt]
) -> Iterator[ast.stmt]:
    """Collects the syntax that is compiled, and the stops. What the survey did not reach is a stop too."""
    for statement in block:
        if statement in record.left or statement not in record.reached:
            stops.append(statement)
            return
        if not stops:
            yield statement
        if isinstance(statement, ast.If):
            parts.append(statement.test)
        elif not isinstance(statement, ast.Try):
            parts.append(statement)
        for inner in record.situation.entrance.blocks_in(statement):
            yield from _compiled(record, inner, parts, stops)


def _piece(record: _Record, parts: Sequence[ast.AST], stops: Sequence[ast.stmt]) -> Piece:
    entrance, item, read_by_handlers, is_placed = record.situation
    loop, definition, ends = entrance.loop, entrance.code.definition, list[Stop]([End.FINISHED])
    if any(isinstance(node, ast.Return) for part in parts for node in ast.walk(part)):
        ends.append(End.RETURNED)
    if isinstance(loop, ast.While):
        ends.append(loop.body[0])
    uses = uses_in([*parts, loop and (loop.target if isinstance(loop, ast.For) else loop.test)])
    named = uses.read | uses.bound | uses.captured
    if "super" in named and definition.receiver:
        named |= {definition.receiver, "__class__"}
    named |= set(map(entrance.code.mangled, named)) & set(entrance.code.free_names)
    assigned = uses.bound & definition.locals
    shared = named & {*definition.cells, *entrance.code.free_names, *record.not_numbers}
    live = entrance.liveness.before[entrance.statements[0]] | (entrance.live_at(End.FINISHED) if loop else set())
    tries = tuple(record.tries())
    read_by_handlers = read_by_handlers.union(*(entrance.liveness.when_caught[each] for each in tries))
    inputs, kept = (named & live) - shared, (assigned & read_by_handlers) - shared
    changed = (assigned - shared) | {RESULT}
    outputs = {stop: tuple(sorted(entrance.live_at(stop) & changed)) for stop in (*ends, *stops)}
    names = (tuple(sorted(each)) for each in (inputs, shared, kept))
    return Piece(entrance, item, *names, tries, outputs, not is_placed)  # type: ignore[arg-type, call-arg]


@dataclass(frozen=True, eq=False)
class _Trial(Piece):
    record: _Record

    def supervisor(self) -> PieceSupervisor:
        return _Surveyor(self)


class _Surveyor(PieceSupervisor):
    def __init__(self, trial: _Trial) -> None:
        super().__init__(trial)
        self._record = trial.record
        self._places = set(trial.entrance.stopping_places())

    def interpret(self, it: Interpreter, args: Iterator[Any]) -> Value:
        result = super().interpret(it, args)
        self._record.tests_a_flag = self.tests_a_flag
        return result

    def cannot_keep(self, name: str) -> NoReturn:
        """Assigning a real cell costs a call of Python, which is worse than leaving a `try` to it."""
        record = self._record
        if name in record.situation.read_by_handlers:
            record.not_numbers.add(name)
        record.left.update(each for each in record.tries() if name in self.entrance.liveness.when_caught[each])
        raise _StartOver

    def run(self, it: Interpreter, statement: ast.stmt) -> None:
        if not self.is_own(it) or statement not in self._places:
            super().run(it, statement)
            return
        if statement not in self._record.left:
            self._record.reached.add(statement)
            take_back, variables, flag = undo(it), dict(it.variables), it.frames[0].stop_flag
            try:
                if self._compiles(it, statement):
                    return
            except (Refusal, CompileError) as error:
                if it.guesses.is_draft and not it.budget.is_spent:
                    raise
                it.budget.refill()
                self._note_misplaced(it, statement, error, variables)
            take_back()
            it.frames[0].stop_flag = flag
            self._record.left.add(statement)
        self.stop(it, statement)

    def _compiles(self, it: Interpreter, statement: ast.stmt) -> bool:
        """Interprets it, and tells whether to keep that."""
        graph, first_node, first_exit, before = it.graph, len(it.graph.body), len(it.exits), dict(it.variables)
        try:
            super().run(it, statement)
            goes_on = True
        except Unreachable:
            goes_on = False
        if not it.guesses.is_draft:
            if not goes_on and len(it.exits) == first_exit:  # It is bound to fail. Python's own error is best.
                return False
            gain = gain_of(graph.body[first_node:])
            objects = self._new_objects(it, statement, before) if goes_on else 0
            cost = 0 if self.entrance.loop or isinstance(statement, ast.If) else objects * _MAKING_AN_OBJECT
            pays = gain.losing_loop is None and gain.expected >= cost
            if not (pays or gain.is_placed or (self._record.situation.is_placed and gain.has_array_work)):
                return False
        if not goes_on:
            raise Unreachable
        return True

    def _new_objects(self, it: Interpreter, statement: ast.stmt, before: Mapping[str, Value]) -> int:
        """How many the statement leaves in variables. It refuses any that could not be handed to Python."""
        live = self.entrance.liveness.after[statement] & it.variables.keys()
        values = [self.variable(it, name) for name in live if it.variables[name] is not before.get(name)]
        objects = [value for value in values if not _is_plain(value)]
        for part in everything_in(it.reconstructor().describe(tuple(objects))):
            if isinstance(part, Compound) and part.cls is Function:
                raise Refusal("a function would lose its identity on leaving compiled code", "call it by its name")
        return len(objects)

    def _note_misplaced(
        self, it: Interpreter, statement: ast.stmt, error: Exception, held: Mapping[str, Value]
    ) -> None:
        """A print or a plot is no work that the user meant for the device, but an assignment from arrays is."""
        is_work = isinstance(statement, ast.Assign | ast.AugAssign | ast.Return)
        reads_arrays = any(is_array(held.get(name)) for name in uses_in([statement]).read)
        if self._record.situation.is_placed and is_work and reads_arrays:
            self._record.misplaced.append(located(error, it.location))


def _is_plain(value: Value) -> bool:
    if type(value) is tuple or isinstance(value, Union):
        return all(map(_is_plain, parts_of(value)))
    return is_numeric(value) or value is None or value is UNBOUND
