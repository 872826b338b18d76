"""Checkpoints of the loops that Python runs.

Each is known by its source and by what it uses when it begins. To resume one, the code before it runs again, which
makes whatever no file could hold. Then its iterable is advanced, and its variables are set.
"""

from __future__ import annotations

import ast
import contextlib
import itertools
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from anfray import runtime
from anfray.api.errors import Location
from anfray.boundary.pauses import Place, Stop, trips_name
from anfray.boundary.structure import UNBOUND, set_entry
from anfray.frontend.syntax.liveness import liveness_of
from anfray.frontend.syntax.names import uses_in
from anfray.frontend.syntax.places import places_of
from anfray.outline.cursors import Trips
from anfray.outline.origins import origin_of_part
from anfray.outline.wiring import value_in
from anfray.runtime.checkpoints.inputs import ITERABLE, Inputs, global_generators
from anfray.runtime.checkpoints.keeper import AROUND, Finished, Keeper

if TYPE_CHECKING:
    from anfray.outline.family import Outline

_CLOCKS = {"time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "process_time", "default_timer", "now"}
_FREE_SECONDS, _WORK_PER_LOOK = 0.05, 50
_INNERMOST: ContextVar[_Run | None] = ContextVar("innermost", default=None)


class _Call:
    """Summing up a loop's inputs takes time, so one that is often run and soon over is not watched each time."""

    def __init__(self) -> None:
        self._began, self.wasted = time.monotonic(), defaultdict[SavingSite, float](float)

    def can_afford(self, site: SavingSite) -> bool:
        return self.wasted[site] < _FREE_SECONDS + (time.monotonic() - self._began) / _WORK_PER_LOOK


_CALL: ContextVar[_Call | None] = ContextVar("call", default=None)


def is_save_due() -> bool:
    return (run := _INNERMOST.get()) is not None and time.monotonic() >= run.due


@contextlib.contextmanager
def keeping_files() -> Iterator[None]:
    """Around a call. Those of its loops go when it succeeds."""
    if AROUND.get() is not None:
        yield
        return
    tokens = AROUND.set(finished := Finished()), _CALL.set(_Call())
    try:
        yield
        finished.delete()
    finally:
        AROUND.reset(tokens[0])
        _CALL.reset(tokens[1])
        finished.release()


class SavingSite:
    """Around a loop statement."""

    def __init__(self, outline: Outline, loop: ast.For | ast.While) -> None:
        code, definition = outline.code, outline.code.definition
        self.outline, self.is_while = outline, isinstance(loop, ast.While)
        self.origin = origin_of_part(code, [loop], "in Python")
        self.where = Location(code.filename, loop.lineno, code.name)
        self.place = Place(code.name, loop.lineno, places_of(definition).numbers[loop], None)
        uses = uses_in([loop.target if isinstance(loop, ast.For) else loop.test, *loop.body])
        live = liveness_of(definition, in_python=True).at_head[loop] | definition.cells | set(code.free_names)
        self.used = sorted(((uses.read | uses.bound | uses.captured) & live) - set(_clock_readings(definition.body)))
        self.assigned = sorted(uses.bound & live)

    def open(self, frame: Any) -> _Run:
        return _Run(self, frame)


def _clock_readings(body: list[ast.stmt]) -> Iterator[str]:
    """The variables that hold a time. They differ in every run, and are no reason to start over."""
    for node in (node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Assign)):
        for target in node.targets:
            is_paired = isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple)
            for name, value in zip(target.elts, node.value.elts, strict=False) if is_paired else [(target, node.value)]:  # type: ignore[attr-defined]
                match name, value:
                    case ast.Name(variable), ast.Call(ast.Name(called) | ast.Attribute(_, called)) if called in _CLOCKS:
                        yield variable


class _Run:
    """One run of a loop."""

    def __init__(self, site: SavingSite, frame: Any) -> None:
        self._site, self._frame = site, frame
        self._keeper: Keeper | None = None
        self._trips = 0
        self.due = math.inf

    def __enter__(self) -> _Run:
        if self._site.is_while:
            self._begin({}, lambda: None)
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if self._keeper is None:
            return
        AROUND.reset(self._tokens[0])
        _INNERMOST.reset(self._tokens[1])
        if kind is None:
            self._keeper.finish()
        self._keeper.release()
        if time.monotonic() - self._began < _WORK_PER_LOOK * self._looking:
            self._call.wasted[self._site] += self._looking

    def _cell(self, name: str) -> Any:
        return self._frame.__closure__[self._site.outline.places_in(self._frame)(name)]

    def _values(self, names: list[str]) -> dict[str, Any]:
        return {name: value for name in names if (value := value_in(self._cell(name))) is not UNBOUND}

    def _begin(self, iterable: dict[str, Any], advance: Callable[[], None]) -> None:
        site, opened, call = self._site, runtime.current(), _CALL.get()
        if opened is None or opened._checkpoints is None or call is None or not call.can_afford(site):
            return
        self._call, self._began = call, time.monotonic()
        inputs = Inputs(site.origin, self._values(site.used) | iterable)
        # A library may draw from NumPy's. Python's own is also used by threads that have nothing to do with the loop.
        inputs.note_as_found(
            [x for x in global_generators() if type(x).__module__ != "random" or inputs.names("random")]
        )
        keeper = Keeper(opened._folder(), site.origin.name, inputs, AROUND.get())
        self._looking = time.monotonic() - self._began

        def enter(stops: tuple[Stop, ...], change_inputs: Callable[[], None]) -> None:
            self._trips = (variables := stops[0].variables)[trips_name(site.place.statement)]
            # A generator must see its inputs as they were. A list must be as long as it has become.
            for step in (advance, change_inputs) if inputs.has_generator else (change_inputs, advance):
                step()
            for name in site.assigned:
                set_entry(self._cell(name), 0, variables.get(name, UNBOUND))

        keeper.resume(enter)
        self._keeper, self.due = keeper, time.monotonic() + keeper.interval
        self._tokens = AROUND.set(keeper.inner), _INNERMOST.set(self)

    def _save(self) -> None:
        site, keeper = self._site, self._keeper
        assert keeper is not None
        variables = self._values(site.assigned) | {trips_name(site.place.statement): self._trips}
        keeper.save([Stop(site.place, variables)], site.where)
        self.due = time.monotonic() + keeper.interval

    def at_head(self) -> bool:
        """Before each test of a `while`."""
        if time.monotonic() >= self.due:
            self._save()
        return True

    def over(self, iterable: Any) -> Any:
        """What a `for` should loop over."""
        cursor = iterable.cursor if type(iterable) is Trips else None
        opened: list[Iterator[Any]] = []

        def advance() -> None:
            if cursor is not None:
                cursor.position += self._trips
            else:
                opened.append(iter(iterable))
                deque(itertools.islice(opened[0], self._trips), 0)

        self._begin({ITERABLE: iterable if cursor is None else iterable.source}, advance)
        return iterable if self._keeper is None else self._items(opened[0] if opened else iter(iterable), cursor)

    def _items(self, iterator: Iterator[Any], cursor: Any) -> Iterator[Any]:
        for item in iterator:
            position = cursor and cursor.position
            yield item
            self._trips += 1 + (cursor.position - position if cursor else 0)
            if time.monotonic() >= self.due:
                self._save()
