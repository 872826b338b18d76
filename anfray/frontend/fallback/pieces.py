"""Pieces: the parts that are compiled of a function that Python runs.

A piece is entered at a statement and runs to the end of that block, or is entered at a trip of a loop and runs the rest
of its trips. It may stop early, at any statement that only `if`s enclose, and Python then goes on from that statement.

A loop's piece also runs the body of a `try`, but no handler. It notes which `try` it is in, so that if it fails, Python
can raise the error again inside that one.
"""

from __future__ import annotations

import ast
import enum
import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np

from anfray.api.errors import Location, Refusal
from anfray.boundary.structure import MISSING, UNBOUND, Cell
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import branch, each
from anfray.frontend.flow.paths import Exit
from anfray.frontend.syntax import flags
from anfray.frontend.syntax.expressions import assign
from anfray.frontend.syntax.interpreter import Frame, Interpreter, Supervisor
from anfray.frontend.syntax.liveness import Liveness, Names, liveness_of
from anfray.frontend.syntax.names import blocks_of, uses_in
from anfray.frontend.syntax.pauses import is_pause
from anfray.frontend.syntax.source import Code
from anfray.frontend.syntax.statements import loop_test
from anfray.frontend.values.base import Ref, Structure, Value, kind_of_class, structure
from anfray.frontend.values.known import Known
from anfray.frontend.values.protocols import get_item, set_item
from anfray.frontend.values.queries import is_numeric
from anfray.frontend.values.text import itself
from anfray.frontend.values.types import class_of
from anfray.ops import python


class End(enum.Enum):
    """The ways out of a piece, besides stopping at a statement."""

    FINISHED = "finished"  # The block, or the trips that it was given.
    RETURNED = "returned"


Stop: TypeAlias = ast.stmt | End
RESULT = ".result"  # The variable that takes what a `return` gives.
_POSITION = "#position"
_ALWAYS_PYTHONS = ast.Delete | ast.Import | ast.ImportFrom | ast.FunctionDef


class Item(enum.Enum):
    """How a `for` loop's item is made from its position. An item may also be a tuple of these."""

    POSITION = "position"
    NUMBER = "number"  # Of a range. It takes two sources: the start and the step.
    ELEMENT = "element"  # It takes one source: the array.


# The classes of the variables that a piece can keep for an exception's handler, numbered from 1.
KEPT_CLASSES = (int, bool, np.int64, np.int32, np.int16, np.int8, np.uint32, np.uint16, np.uint8, np.bool_)
KEPT_CLASSES += (float, np.float64, np.float32)  # type: ignore[assignment]
FIRST_KEPT_FLOAT, BIG_INT = 1 + KEPT_CLASSES.index(float), -1


@dataclass(frozen=True, eq=False)
class Entrance:
    """A place where Python may enter a piece."""

    code: Code
    statements: Sequence[ast.stmt]  # The rest of a block, or the body of `loop`.
    loop: ast.For | ast.While | None = None

    @property
    def location(self) -> Location:
        return Location(self.code.filename, (self.loop or self.statements[0]).lineno, self.code.name)

    @property
    def liveness(self) -> Liveness:
        return liveness_of(self.code.definition, in_python=True)

    def live_at(self, stop: Stop) -> Names:
        """The variables that may be read after the piece has stopped there."""
        if stop is End.RETURNED:
            returns = (each for top in self.statements for each in ast.walk(top) if isinstance(each, ast.Return))
            return frozenset({RESULT}).union(*(self.liveness.before.get(each, ()) for each in returns))
        if stop is End.FINISHED:
            return self.liveness.at_head[self.loop] if self.loop else self.liveness.after[self.statements[-1]]
        return self.liveness.before[stop]

    def stopping_places(self) -> Iterator[ast.stmt]:
        pending = list(self.statements)
        for statement in pending:
            yield statement
            pending += (inner for block in self.blocks_in(statement) for inner in block)

    @functools.cached_property
    def jumps_out(self) -> frozenset[ast.stmt]:
        """The `break`s and `continue`s that would leave the piece. Python makes those."""
        pending, kinds = list(self.statements), ast.Break if self.loop else ast.Break | ast.Continue
        for statement in pending:
            blocks = [statement.orelse] if isinstance(statement, ast.For | ast.While) else blocks_of(statement)
            pending += (inner for block in blocks for inner in block)
        return frozenset(each for each in pending if isinstance(each, kinds))

    def blocks_in(self, statement: ast.stmt) -> Sequence[list[ast.stmt]]:
        """Those that the piece may stop in."""
        if isinstance(statement, ast.If) or (self.loop and isinstance(statement, ast.Try) and not statement.finalbody):
            return statement.body, statement.orelse
        return ()


@dataclass(frozen=True, eq=False)
class Piece:
    """What to compile. It stands for a function, whose arguments and results are in this order.

    Arguments: for a loop, the first position, the end and the sources of its items; if it `keeps`, an array of
    ints, one of floats, and a list; the `inputs`; the cells of the `shared` variables.
    Results: the number of the stop, a count of all loops' trips, the next position, then every stop's outputs in turn.
    An output is UNBOUND if it has not changed.
    """

    entrance: Entrance
    item: Any  # An Item or a tuple of them, for a `for` loop.
    inputs: tuple[str, ...]
    shared: tuple[str, ...]  # Closures may see these, or a handler, so every assignment goes to the real cell.
    # A handler may read these numbers. Each assignment puts its class's number at 2 * i in the ints, and the value at
    # 2 * i + 1 there, or at i in the floats. The last two ints are the next position, and the `try` that it is in.
    # An int past 64 bits has the number BIG_INT, and lies at i in the list.
    kept: tuple[str, ...]
    tries: tuple[ast.Try, ...]  # Numbered from 1.
    stops: dict[Stop, tuple[str, ...]]  # The outputs of each.
    counts_trips: bool

    @property
    def keeps(self) -> bool:
        return bool(self.kept or self.tries)

    def __call__(self, *args: Any) -> Any:
        raise RuntimeError("a piece can only run compiled")

    def supervisor(self) -> PieceSupervisor:
        return PieceSupervisor(self)


@kind_of_class(where=lambda cls: issubclass(cls, Piece))
class _PieceValue(Known):
    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        assert isinstance(b, Interpreter)
        b.supervisor = supervisor = self.value.supervisor()
        return supervisor.interpret(b, iter(args))


class _Stopped:
    """The class of a Structure. Detail: the stop. Items: the position, then the outputs."""


class PieceSupervisor(Supervisor):
    def __init__(self, piece: Piece) -> None:
        self.piece, self.entrance = piece, piece.entrance
        self.tests_a_flag = False
        self._given: dict[str, Value] = {}
        self._keepers: list[Any] = []
        self._trips: Ref | None = None
        self._try = 0

    def interpret(self, it: Interpreter, args: Iterator[Any]) -> Value:
        piece, code = self.piece, self.entrance.code
        it.guesses.is_apart = True  # Python goes on with these numbers, so it matters which of them are NumPy's.
        bounds = (next(args), next(args)) if self.entrance.loop else (0, 0)
        sources = [next(args) for _ in range(_count_sources(piece.item))]
        self._keepers = [next(args) for _ in range(3)] if piece.keeps else []
        self._given = {name: next(args) for name in piece.inputs}
        it.variables = {_POSITION: bounds[0]} | {name: next(args) for name in piece.shared}
        captured = code.definition.cells | it.guesses.captured.get(code.definition, set())
        for name in sorted((self._given.keys() | (captured & code.definition.locals)) - set(piece.shared)):
            it.new_variable(name, self._given.get(name, UNBOUND), name in captured)
        self._trips = it.heap.allocate(structure(Cell, (0,))) if piece.counts_trips else None

        def run() -> Value:
            if self.entrance.loop is None:
                it.block(self.entrance.statements)
            else:
                self._loop(it, self.entrance.loop, bounds, sources)
            return self._stopped(it, End.FINISHED)

        it.frames.append(Frame(code, None, it.site, None, next(it.heap.ids), it.site))
        try:
            if it.pauses:
                it.pauses.begin_frame(is_root=True)
            stopped = loops.until_return(it, run)
        finally:
            it.frames.pop()
        trips = 0 if self._trips is None else it.held_by(self._trips)
        stops: list[Any] = [each for each in getattr(stopped, "options", [stopped]) if not is_pause(each)]
        return each(it, [stopped], lambda taken: taken if is_pause(taken) else self._results(taken, stops, trips))

    def _loop(self, it: Interpreter, loop: ast.For | ast.While, bounds: tuple[Any, Any], sources: list[Value]) -> None:
        def trip(position: Value) -> None:
            flags.begin_round(it)
            assert isinstance(loop, ast.For)
            with it.placed(None):
                it.variables[_POSITION] = it.compute(python.add, position, 1)
            self._note_place(it)
            assign(it, loop.target, _item(it, self.piece.item, position, iter(sources)))
            it.block(loop.body)

        def test() -> Value:  # Python has made the first test.
            flags.begin_round(it)
            assert isinstance(loop, ast.While)
            with it.placed(None):
                is_first = it.compute(python.eq, it.variables[_POSITION], bounds[0])
            self._note_place(it)
            return branch(it, is_first, lambda: True, lambda: loop_test(it, loop))

        def body() -> None:
            with it.placed(None):
                is_over = it.compute(python.ge, it.variables[_POSITION], bounds[1])
                loops.conditional(it, is_over, lambda: self.stop(it, loop.body[0]), lambda: None)
                it.variables[_POSITION] = it.compute(python.add, it.variables[_POSITION], 1)
            it.block(loop.body)

        assigned = uses_in([loop.target if isinstance(loop, ast.For) else loop.test, *loop.body]).bound
        live = self.entrance.liveness.at_head[loop]
        it.at(loop)
        try:
            with it.watching(loop, _POSITION) as watch:
                info = loops.LoopInfo({*assigned, _POSITION}, live, live, watch=watch)
                if isinstance(loop, ast.For):
                    loops.for_each(it, structure(range, (*bounds, 1)), trip, info)
                else:
                    loops.while_loop(it, test, body, info)
        finally:
            self.tests_a_flag = it.frames[0].stop_flag is not None

    # Stopping

    def stop(self, it: Interpreter, stop: Stop, result: Value = None) -> NoReturn:
        loops.leave(it, Exit.RETURN, self._stopped(it, stop, result))

    def _stopped(self, it: Interpreter, stop: Stop, result: Value = None) -> Value:
        def output(name: str) -> Value:
            value = result if name == RESULT else self.variable(it, name)
            return UNBOUND if name != RESULT and value is self._given.get(name, UNBOUND) else value

        return structure(_Stopped, (it.variables[_POSITION], *map(output, self.piece.stops.get(stop, ()))), stop)

    def variable(self, it: Interpreter, name: str) -> Value:
        held = it.variables.get(name, UNBOUND)
        return it.narrow(it.held_by(held) if isinstance(held, Ref) and held.cls is Cell else held)

    def _results(self, taken: Structure, options: Sequence[Structure], trips: Value) -> tuple[Value, ...]:
        """Each stop has places of its own, so that a variable keeps the very type that it has there."""
        found = {option.detail: option.items[1:] for option in options}
        results: list[Value] = [0, trips, taken.items[0]]
        for number, (stop, names) in enumerate(self.piece.stops.items()):
            if stop is taken.detail:
                results[0] = number
                results += taken.items[1:]
            else:
                results += [MISSING if is_numeric(x) or x is UNBOUND else None for x in found.get(stop, names)]
        return tuple(results)

    # Supervising

    def is_own(self, it: Interpreter) -> bool:
        """Whether the frame at hand is that of the function that Python runs."""
        return len(it.frames) == 1

    def run(self, it: Interpreter, statement: ast.stmt) -> None:
        if not self.is_own(it):
            it.run(statement)
        elif statement in self.piece.stops and not self.is_pause(statement):
            self.stop(it, statement)
        elif isinstance(statement, ast.Return):
            self.stop(it, End.RETURNED, None if statement.value is None else it.run(statement.value))
        elif isinstance(statement, ast.Try) and statement in self.piece.tries:
            outer, self._try = self._try, 1 + self.piece.tries.index(statement)
            try:
                self._note_place(it)
                it.block(statement.body)
            finally:
                self._try = outer
            self._note_place(it)
            it.block(statement.orelse)
        elif statement in self.entrance.jumps_out or isinstance(statement, _ALWAYS_PYTHONS):
            raise Refusal("this statement is left to Python, with the rest of its function", "move it out of the loop")
        else:
            it.run(statement)

    def is_pause(self, statement: ast.stmt) -> bool:
        """A `while` loop whose trips are used up stops before its first statement, which is compiled all the same."""
        return self.entrance.loop is not None and statement is self.entrance.statements[0]

    def liveness(self, it: Interpreter) -> Liveness:
        return liveness_of(it.code.definition, in_python=self.is_own(it))

    def begin_trip(self, it: Interpreter) -> None:
        if (
            self._trips is not None
            and not it.gradients
            and not any(frame.recursion or frame.is_shared for frame in it.frames)
        ):
            with it.placed(None):
                it.heap.objects[self._trips.id] = structure(Cell, (it.compute(python.add, it.held_by(self._trips), 1),))

    def stored(self, it: Interpreter, name: str, value: Value) -> None:
        if name in self.piece.kept and self.is_own(it) and name not in it.frames[0].comprehension_names:
            each(it, [value], lambda option: self._keep(it, name, option))

    def _keep(self, it: Interpreter, name: str, value: Any) -> None:
        if class_of(value) not in KEPT_CLASSES:
            self.cannot_keep(name)
        ints, floats, big_ints = self._keepers
        index, number = self.piece.kept.index(name), 1 + KEPT_CLASSES.index(class_of(value))

        def in_an_array() -> None:
            set_item(it, ints, 2 * index, number)
            set_item(it, *((floats, index) if number >= FIRST_KEPT_FLOAT else (ints, 2 * index + 1)), value)

        def in_the_list() -> None:
            set_item(it, ints, 2 * index, BIG_INT)
            it.overwrite_in_caller(operator.setitem, itself(big_ints), index, value)

        with it.placed(None):
            fits = class_of(value) is not int or it.compute(
                python.and_, value >= python.INT_MIN, value <= python.INT_MAX
            )
            branch(it, fits, in_an_array, in_the_list)

    def _note_place(self, it: Interpreter) -> None:
        if self.piece.tries:
            with it.placed(None):
                set_item(it, self._keepers[0], 2 * len(self.piece.kept), it.variables[_POSITION])
                set_item(it, self._keepers[0], 2 * len(self.piece.kept) + 1, self._try)

    def cannot_keep(self, name: str) -> NoReturn:
        raise Refusal(f"{name}, which an exception's handler may read, is no longer a number", "use another variable")


def _count_sources(item: Any) -> int:
    return sum(map(_count_sources, item)) if type(item) is tuple else {Item.NUMBER: 2, Item.ELEMENT: 1}.get(item, 0)


def _item(it: Interpreter, item: Any, position: Any, sources: Iterator[Any]) -> Value:
    if type(item) is tuple:
        return tuple(_item(it, part, position, sources) for part in item)
    if item is Item.NUMBER:
        return next(sources) + position * next(sources)
    return position if item is Item.POSITION else get_item(it, next(sources), position)
