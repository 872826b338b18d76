"""A compiled call with checkpoints. It runs in slices: each is a call of its own, from one pause to the next."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from types import CellType, FunctionType
from typing import Any, TypeAlias

from anfray.api.errors import CompileError, DeviceError, LeftToPython, Location, may_start_over
from anfray.boundary.pauses import SLICE, LongLoops, Paused, Slice, Stop
from anfray.boundary.reconstruct import Invoke
from anfray.boundary.scan import MAX_FIXED_LIST
from anfray.boundary.structure import is_mutable
from anfray.runtime.arrays import HeldArray
from anfray.runtime.checkpoints import files, keeper
from anfray.runtime.checkpoints.inputs import PLAIN, Inputs, contents_now, global_generators
from anfray.runtime.checkpoints.keeper import AROUND, Folder, Keeper, warn_of_loop
from anfray.runtime.checkpoints.state import taken_apart
from anfray.runtime.invocation import Compiled, Invocation
from anfray.runtime.ordering import conflict, uses_in, uses_of

Prepare: TypeAlias = Callable[[dict[str, Any]], Invocation]  # Given the keywords.

_LATE_SECONDS = 10.0  # A loop that can pause may be this late, before others are blamed.
_MOST_NAMED = 3


class SlicedCall:
    """`first` is the invocation of its first slice."""

    def __init__(self, compiled: Compiled, args: tuple[Any, ...], kwargs: dict[str, Any], prepare: Prepare) -> None:
        self._compiled, self._args, self._kwargs, self._prepare_with = compiled, args, kwargs, prepare
        self._around = AROUND.get()
        self.first = self._prepare(Slice(keeper.INTERVAL_SECONDS))
        self.may_pause = bool(_long_loops(self.first).saved)

    def _prepare(self, asked: Slice) -> Invocation:
        asked = replace(asked, seconds=asked.seconds + 0.0)  # A float of its own, which no other input is.
        invocation = self._prepare_with({**self._kwargs, SLICE: asked})
        invocation.pause_after = asked.seconds if _long_loops(invocation).saved else None
        return invocation

    def _inputs(self) -> Inputs:
        written = [use for use in uses_of(self.first.inputs, self.first.program.inputs) if use.written]
        origin = self._compiled._origin
        code = getattr(origin.function, "__code__", None)
        names = code.co_varnames[: code.co_argcount] if code else ()
        roots = {names[at] if at < len(names) else f"argument {at + 1}": x for at, x in enumerate(self._args)}
        return Inputs(origin, roots | self._kwargs, lambda array: conflict(written, uses_in(array, False)))

    def _going_on(self, stops: tuple[Stop, ...], seconds: float) -> Invocation:
        return self._prepare(Slice(seconds, stops, _own_objects(stops, self._inputs().numbers)))

    def run(self, folder: Folder, serve: Callable[[Invocation], Any], *, writes_in_place: bool) -> Any:
        """`serve` gives the result of an invocation."""
        if not self.may_pause:
            with _warning_if_late(self.first, keeper.INTERVAL_SECONDS):
                return serve(self.first)
        drawn_from = [each for each in global_generators() if any(each is x for x in self.first.inputs)]
        kept = Keeper(folder, self.first.program.name, self._inputs().note_as_found(drawn_from), self._around)
        try:
            result = self._in_slices(kept, serve, writes_in_place)
            kept.finish()
            return result
        finally:
            kept.release()

    def _in_slices(self, kept: Keeper, serve: Callable[[Invocation], Any], writes_in_place: bool) -> Any:
        invocation = self.first

        def enter(stops: tuple[Stop, ...], change_inputs: Callable[[], None]) -> None:
            nonlocal invocation
            change_inputs()
            try:
                invocation = self._going_on(stops, kept.interval)
            except (CompileError, LeftToPython) as refusal:
                kept.inputs.put_back()
                raise files.Unusable(f"its loop cannot be entered: {_problem(refusal)}") from None

        is_resumed = kept.resume(enter)
        effects = _Effects()
        while True:
            effects.watch(invocation)
            _keep_identities(invocation)
            try:
                with _warning_if_late(invocation, kept.interval):
                    result = serve(invocation)
            except BaseException as error:
                is_dropped = isinstance(error, CancelledError | DeviceError) and not writes_in_place
                if invocation is not self.first and (is_dropped or may_start_over(error)):
                    with contextlib.suppress(DeviceError):
                        kept.inputs.put_back()
                raise
            if type(result) is not Paused:
                return result
            where = _location(result.stops, invocation)
            try:
                if _has_lost_a_view(invocation):
                    raise CompileError("a variable is a view of an array that stays on a device", "", where)
                kept.save(result.stops, where)
                invocation = self._going_on(result.stops, kept.interval)
            except (CompileError, LeftToPython) as refusal:
                warn_of_loop(where, f"it cannot be entered again, so the call starts over: {_problem(refusal)}")
                kept.inputs.put_back()
                invocation = self._prepare(Slice(math.inf))
                effects.start_over(is_resumed)
            del result


def _keep_identities(invocation: Invocation) -> None:
    """A result that is a resident array may come back as a copy, but a variable must remain that array."""
    make, kept = invocation.result, _long_loops(invocation).kept
    copies = invocation.copies = []

    def result(outputs: tuple[Any, ...]) -> Any:
        sources = {id(each.output): each.source for each in copies if each.is_whole}
        same = tuple([sources.get(id(each), each) for each in outputs])
        if type(made := make(outputs)) is Paused:
            return make(same) if sources else made
        arrays = {id(same[at]): same[at] for at in kept if isinstance(outputs[at], HeldArray)}
        fetched = {key: x._holding.fetch() if isinstance(x, HeldArray) else x for key, x in arrays.items()}
        given = (fetched.get(id(same[at]), each) if at in kept else each for at, each in enumerate(outputs))
        return make(tuple(given)) if fetched else made

    invocation.result = result


def _has_lost_a_view(invocation: Invocation) -> bool:
    pairs = zip(invocation.inputs, invocation.program.inputs, strict=True)
    unwritten = {id(value) for value, declared in pairs if not declared.written}
    return any(not each.is_whole and id(each.source) not in unwritten for each in invocation.copies or ())


class _Effects:
    """A call's prints and summaries. If it has to start over, those that it has made are not made again."""

    def __init__(self) -> None:
        self._made = self._to_skip = 0

    def watch(self, invocation: Invocation) -> None:
        assert invocation.reconstructions is not None
        perform, actions = invocation.host, invocation.reconstructions.actions

        def host(action: int, values: tuple[Any, ...]) -> None:
            self._made += (is_effect := isinstance(actions[action], Invoke))
            if not is_effect or self._made > self._to_skip:
                perform(action, values)

        invocation.host = host

    def start_over(self, was_resumed: bool) -> None:
        """Those of an earlier process were not counted."""
        self._made, self._to_skip = 0, 0 if was_resumed else self._made


def _own_objects(stops: Sequence[Stop], callers: Container[int]) -> dict[int, bool]:
    """As a `Slice` has them. What lies in a large container does not count, as that is one input."""
    found: dict[int, bool] = {}
    pending = [value for stop in stops for value in stop.variables.values()]
    for value in pending:
        cls = type(value)
        if cls in PLAIN or id(value) in found:
            continue
        if is_mutable(cls) or cls in (CellType, FunctionType, functools.partial):
            found[id(value)] = id(value) not in callers
        if found.get(id(value), True) and len(parts := _parts(value)) <= MAX_FIXED_LIST:
            pending += parts
    return found


def _parts(value: Any) -> Sequence[Any]:
    if type(value) is FunctionType:
        return value.__defaults__, value.__kwdefaults__, *(value.__closure__ or ())
    if isinstance(value, tuple):
        return value
    return contents.parts if (contents := contents_now(value)) else taken_apart(value) or ()


def _long_loops(invocation: Invocation) -> LongLoops:
    assert invocation.reconstructions is not None
    return invocation.reconstructions.long_loops


def _location(stops: Sequence[Stop], invocation: Invocation) -> Location:
    place = stops[-1].place
    return next(each for each in _long_loops(invocation).saved if (each.function, each.line) == place[:2])


def _problem(refusal: CompileError | LeftToPython) -> str:
    return str((refusal.reason if isinstance(refusal, LeftToPython) else refusal).args[0])


@contextlib.contextmanager
def _warning_if_late(invocation: Invocation, seconds: float) -> Iterator[None]:
    """Nothing tells where a program is, so if it does not pause in time, each loop that cannot is named."""
    loops = _long_loops(invocation)
    if not loops.unsaved:
        yield
        return

    began: list[float] = []

    def warn() -> None:
        for where, reason in loops.unsaved[:_MOST_NAMED]:
            warn_of_loop(where, reason)

    def start() -> None:
        if not began:  # Each attempt calls it.
            began.append(time.monotonic())
            timer.start()

    timer = threading.Timer(seconds + _LATE_SECONDS * bool(loops.saved), warn)
    timer.daemon, invocation.on_start = True, start
    try:
        yield
    finally:
        timer.cancel()
        if began and time.monotonic() - began[0] >= timer.interval:  # Its thread may not have had its turn.
            warn()
