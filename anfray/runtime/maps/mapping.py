"""The caller's side of a map. The thread that reads its results also takes its items, and each lane has a thread."""

from __future__ import annotations

import contextvars
import functools
import heapq
import itertools
import operator
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from anfray.api.errors import DeviceError
from anfray.api.targets import CPU0, Target, parse_target
from anfray.runtime.calls.remarks import Remarks
from anfray.runtime.calls.transport import Cancellation, Transport
from anfray.runtime.events import CallEnded, Counted, Loaded
from anfray.runtime.jobs import STOP_SECONDS
from anfray.runtime.local.transport import LocalTransport
from anfray.runtime.maps.journal import ABSENT, Journal, Key
from anfray.runtime.maps.lanes import Batch, Lane, LaneLost, local_lanes
from anfray.runtime.maps.shared import ADVICE, Shared
from anfray.runtime.maps.station import BATCH_SECONDS, ItemRuntime, Outcome
from anfray.runtime.ordering import BORROWS, uses_in
from anfray.runtime.specs import remapped
from anfray.runtime.turns import Turns

MOST_AHEAD = 1024  # Items that have been taken, and whose results have not been read.
MOST_BYTES = 256 << 20  # Of the arrays among those results.
_LARGEST_BATCH = 256
_ALONE_SECONDS = 0.025  # Beside such an item, a message of its own costs little.
_MOST_LOSSES = 5  # Of one item.
_REPLACING_SECONDS = 10.0  # How long the end of a map waits for a lost device's replacement.
_IN_MEMORY = (list, tuple, range, np.ndarray, itertools.repeat)  # Taking their items early costs nothing.


class _Item(NamedTuple):
    position: int
    row: tuple[Any, ...]
    key: Key | None


class Maps:
    """A runtime's maps, and what they have in common."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.open: set[Map] = set()
        self.turns: dict[Target, Turns] = {}  # A device runs one batch at a time, whatever its map.
        self._runtimes: dict[Any, ItemRuntime] = {}

    def targets(self, function: Any, devices: str | Iterable[str] | None) -> list[Target]:
        transport = self.transport
        if devices is None:
            asked = getattr(getattr(function, "func", function), "_asked_target", None) or CPU0
            kind = remapped(asked, transport.setup.remap).kind
            if asked.traits.is_host and transport.specs and all(each.kind != kind for each in transport.specs):
                return list(transport.specs)
            devices = f"{asked.kind}:*"
        targets = []
        for name in [devices] if isinstance(devices, str) else devices:
            target = remapped(parse_target(name, may_be_every=True), transport.setup.remap)
            of_kind = sorted(each for each in transport.members if each.kind == target.kind) or [Target(target.kind)]
            targets += of_kind if target.is_every else [target]
        if not targets:
            raise ValueError("devices is empty: leave it out to use them all")
        return [transport.spec(target, None).target for target in dict.fromkeys(targets)]

    def lanes(self, targets: Sequence[Target], shared: Shared) -> list[Lane]:
        for target in targets:
            self.turns.setdefault(target, Turns(1))
        if isinstance(self.transport, LocalTransport):
            with self.transport.lock:
                return local_lanes(self.transport, targets, shared, self._runtimes)
        from anfray.runtime.cluster.map_lane import ray_lanes

        return ray_lanes(self.transport, targets, shared)

    def cancel_all(self) -> None:
        for each in list(self.open):
            each.stop(CancelledError())

    def close(self) -> None:
        try:
            for each in list(self.open):
                each.finish_if_unread()
        finally:
            for each in list(self.open):
                each.stop(
                    DeviceError("the runtime was closed before this item ran: read a map inside the `with` block")
                )
            while self._runtimes:
                self._runtimes.popitem()[1].close()


class Map:
    def __init__(
        self,
        maps: Maps,
        function: Any,
        iterables: Sequence[Iterable[Any]],
        targets: Sequence[Target],
        name: str | None,
        total: int | None,
    ) -> None:
        self._maps, self._emit = maps, maps.transport.emit
        inner = getattr(function, "func", function)
        self._name = name or str(getattr(inner, "__name__", type(inner).__name__))
        self._total = _count(iterables) if total is None else total
        self._is_in_memory = self._total is not None and all(type(each) in _IN_MEMORY for each in iterables)
        iterators = list(map(iter, iterables))
        self._source: Iterator[tuple[Any, ...]] = zip(*iterators, strict=False)

        self._changed = threading.Condition()
        self._waiting: list[_Item] = []  # A heap.
        self._finished: dict[int, Outcome] = {}
        self._sizes: dict[int, int] = {}
        self._taken = self._given = self._done = self._bytes = 0
        self._end: int | None = None  # How many items there are, once that is known.
        self._failure: BaseException | None = None  # It ends the whole map.
        self._batch_sizes: dict[Lane, int] = {}  # Of the lanes that are at work.
        self._losses: Counter[int] = Counter()
        self._loaded: dict[Lane, list[str]] = {}
        self._cancellations: list[Cancellation] = []
        self._journal: Journal | None = None
        self._has_errors = False
        self._is_read, self._began = False, time.perf_counter()

        self._peeked = deque[tuple[Any, ...]]()
        self._source_error: Exception | None = None
        while len(self._peeked) < 2 and (row := self._next_of_source()) is not None:
            self._peeked.append(row)
        if not self._peeked:
            self._take(1)
            return
        shared = Shared.find(function, iterators, self._peeked)
        lent = [*shared.arguments, *(each for each in iterables if type(each) in (np.ndarray, list, tuple))]
        with BORROWS.turn(BORROWS.claim(uses_in(lent, False))):  # Calls in flight may still be writing them.
            self._own_part = shared.own_part
        lanes = maps.lanes(targets, shared)
        if (folder := maps.transport.setup.checkpoints) is not None:
            self._journal = Journal(folder, self._name, (*shared, shared.own_part(self._peeked[0])), self._emit)
        self._batch_sizes = dict.fromkeys(lanes, 1)
        maps.open.add(self)
        self._take(self._room())
        self._emit(Counted(self._name, "items", self._done, self._total))
        for lane in lanes:
            self._cancellations.append(cancellation := Cancellation())
            serve = functools.partial(contextvars.copy_context().run, self._serve, lane, cancellation)
            threading.Thread(target=serve, name="anfray-map", daemon=True).start()

    # The reader's thread

    def outcomes(self) -> Generator[Outcome, None, None]:
        """In order. Dropping it once it has begun stops the map."""
        self._is_read, remarks = True, Remarks()
        try:
            while self._given != self._end:
                outcome = self._wait_for(self._given)
                with self._changed:
                    del self._finished[self._given]
                    was_full = self._bytes > MOST_BYTES
                    self._given, self._bytes = self._given + 1, self._bytes - self._sizes.pop(self._given, 0)
                    if was_full:
                        self._changed.notify_all()
                if self._given == self._taken:
                    self._take(1)  # So the last is known for what it is, though nobody may ask for another.
                if self._given == self._end:
                    self._wind_up()
                for remark in outcome.remarks:
                    remarks(remark)
                yield outcome
        finally:
            self.stop(CancelledError())

    def results(self) -> Iterator[Any]:
        with closing(self.outcomes()) as outcomes:
            for position, (value, error, _) in enumerate(outcomes):
                if error is None:
                    yield value
                    continue
                if list(map(type, error.args)) == [str] and not isinstance(error, KeyError | SystemExit):
                    error.args = (f"{error.args[0]} (item {position})",)
                error.add_note(f"In item {position} of the map of {self._name}")
                raise error

    def finish_if_unread(self) -> None:
        """As the runtime closes. Of items that may never end, only those that were taken are waited for."""
        if self._is_read:
            return
        with suppress(Exception):  # A later reader gets it.
            self._take(0 if self._total is None else self._total + 1 - self._taken)
            if all(self._wait_for(position).error is None for position in range(self._taken)) and self._end is not None:
                self._wind_up()

    def _wait_for(self, position: int) -> Outcome:
        while True:
            self._take(self._room())
            with self._changed:
                self._changed.wait_for(lambda: position in self._finished or self._failure or self._room())
                if position in self._finished:
                    return self._finished[position]
                if self._failure is not None:
                    raise self._failure

    def _room(self) -> int:
        """How many more items to take now."""
        if self._end is not None or self._failure is not None or self._bytes > MOST_BYTES:
            return 0
        wanted = MOST_AHEAD if self._is_in_memory else 2 * sum(self._batch_sizes.values())
        room = min(wanted - len(self._waiting), max(MOST_AHEAD, 4 * len(self._batch_sizes)) - self._taken + self._given)
        return max(room, 0)

    def _next_of_source(self) -> tuple[Any, ...] | None:
        try:
            return next(self._source, None)
        except Exception as error:  # The items before it still give their results.
            self._source_error, self._source = error, iter(())
            return None

    def _take(self, count: int) -> None:
        for _ in range(count):
            if self._end is not None:
                return
            position, row = self._taken, self._peeked.popleft() if self._peeked else self._next_of_source()
            item, value = None, ABSENT
            if row is not None:
                row = self._own_part(row)
                item = _Item(position, row, self._journal.key(position, row) if self._journal else None)
                value = self._journal.result(item.key) if self._journal else ABSENT
            with self._changed:
                if item is None:
                    self._end = self._taken = position + (self._source_error is not None)
                    if self._source_error is not None:
                        self._finished[position] = Outcome(None, self._source_error)
                elif value is ABSENT:
                    heapq.heappush(self._waiting, item)
                else:
                    self._note(position, Outcome(value))
                self._taken += item is not None
                self._changed.notify_all()
            if self._bytes > MOST_BYTES and value is not ABSENT and self._is_read:
                return

    def _wind_up(self) -> None:
        """All have run. The lanes now look once more for writes to what is shared."""
        with self._changed:
            self._changed.wait_for(lambda: not self._batch_sizes, _REPLACING_SECONDS)
        if isinstance(self._failure, ValueError):
            raise self._failure
        self._leave(is_finished=True)

    def stop(self, why: BaseException) -> None:
        with self._changed:
            self._failure = self._failure or why
            self._changed.notify_all()
        for cancellation in self._cancellations:
            cancellation.request()
        with self._changed:
            self._changed.wait_for(lambda: not self._batch_sizes, STOP_SECONDS)
        self._leave(is_finished=False)

    def _leave(self, *, is_finished: bool) -> None:
        if self not in self._maps.open:
            return
        self._maps.open.discard(self)
        has_failed = self._has_errors or not isinstance(self._failure, CancelledError | None)
        if self._journal is not None:
            self._journal.close(is_finished=is_finished and not has_failed and self._source_error is None)
        outcome = "raised" if has_failed else "returned" if is_finished else "cancelled"
        self._emit(Counted(self._name, "items", self._done, self._done if is_finished else self._total, is_over=True))
        self._emit(CallEnded(self._name, outcome, time.perf_counter() - self._began))

    # A lane's thread

    def _serve(self, lane: Lane, cancellation: Cancellation) -> None:
        failure: BaseException | None = None
        try:
            try:
                while self._has_work(lambda: lane.open(cancellation)):
                    self._run_batch(lane, cancellation)
            finally:
                lane.close(check=self._failure is None)
        except BaseException as error:
            failure = error
        with self._changed:
            del self._batch_sizes[lane]
            if not (isinstance(failure, DeviceError) and self._batch_sizes):  # Else the other devices go on.
                self._failure = self._failure or failure
            self._changed.notify_all()

    def _has_work(self, prepare: Callable[[], None]) -> bool:
        """Wait until there may be some, or there will be none."""

        def is_over() -> bool:
            return self._failure is not None or (self._end is not None and self._done >= self._end - has_error())

        def has_error() -> bool:
            return self._source_error is not None

        def may_start() -> bool:
            is_wanted = self._waiting and self._waiting[0].position <= self._given
            return bool(self._waiting) and bool(is_wanted or self._bytes <= MOST_BYTES or not self._is_read)

        if not is_over():
            prepare()
        with self._changed:
            self._changed.wait_for(lambda: is_over() or may_start())
            return not is_over()

    def _run_batch(self, lane: Lane, cancellation: Cancellation) -> None:
        turns, items, batch = self._maps.turns[lane.target], [], Batch([], [])
        try:
            if not turns.take(cancellation.requested):
                return
            items, began = self._next_batch(lane), time.perf_counter()
            if items:
                batch = lane.run([item.row for item in items], cancellation)
                self._size_next_batch(lane, len(batch.outcomes), time.perf_counter() - began)
                self._report_loaded(lane, batch.loaded)
        except LaneLost as loss:
            batch = self._after_loss(items, loss)
        finally:
            turns.leave()
            self._record(items, batch.outcomes)

    def _next_batch(self, lane: Lane) -> list[_Item]:
        with self._changed:
            size = min(self._batch_sizes[lane], -(-len(self._waiting) // len(self._batch_sizes)))
            items: list[_Item] = []
            # One that was lost before runs alone, in case it is the cause.
            while len(items) < size and not (
                items and {items[0].position, self._waiting[0].position} & self._losses.keys()
            ):
                items.append(heapq.heappop(self._waiting))
            self._changed.notify_all()
            return items

    def _size_next_batch(self, lane: Lane, count: int, seconds: float) -> None:
        each = max(seconds / count, 1e-6)
        fitting = 1 if each > _ALONE_SECONDS else int(BATCH_SECONDS / each)
        self._batch_sizes[lane] = max(1, min(fitting, 2 * self._batch_sizes[lane], _LARGEST_BATCH))

    def _after_loss(self, items: list[_Item], loss: LaneLost) -> Batch:
        with self._changed:
            self._losses.update(item.position for item in items)
        if len(items) == 1 and self._losses[items[0].position] > (1 if loss.for_memory else _MOST_LOSSES):
            return Batch([Outcome(None, DeviceError(f"gave up, as it has cost its device each time: {loss}"))], [])
        return Batch([], [])

    def _report_loaded(self, lane: Lane, events: list[Loaded]) -> None:
        """A program counts once, however many processes have loaded it."""
        for event in events:
            with self._changed:
                before = max((names.count(event.program) for names in self._loaded.values()), default=0)
                self._loaded.setdefault(lane, []).append(event.program)
            if self._loaded[lane].count(event.program) > before:
                self._emit(event)

    def _record(self, items: list[_Item], outcomes: list[Outcome]) -> None:
        pairs = list(zip(items, outcomes, strict=False))
        if self._journal is not None:
            self._journal.add([(item.key, each.value) for item, each in pairs if item.key and each.error is None])
        with self._changed:
            for item, outcome in pairs:
                if outcome.error is not None:
                    if isinstance(outcome.error, ValueError) and "read-only" in str(outcome.error):
                        outcome.error.add_note(f"No item may write an array that all items share. Try: {ADVICE}")
                    self._has_errors = True
                self._note(item.position, outcome)
            for item in items[len(outcomes) :]:
                heapq.heappush(self._waiting, item)
            if pairs:
                self._emit(Counted(self._name, "items", self._done, self._total))
            self._changed.notify_all()

    def _note(self, position: int, outcome: Outcome) -> None:
        self._finished[position], self._sizes[position] = outcome, _size(outcome.value)
        self._done, self._bytes = self._done + 1, self._bytes + self._sizes[position]


def _count(iterables: Sequence[Iterable[Any]]) -> int | None:
    """How many items there are, if the iterables say."""
    lengths = []
    for each in iterables:
        if type(each) is itertools.repeat:
            lengths += [length for length in [operator.length_hint(each, -1)] if length >= 0]
        else:
            try:
                lengths.append(len(each))  # type: ignore[arg-type]
            except (TypeError, OverflowError):
                return None
    return min(lengths, default=None)


def _size(value: Any) -> int:
    parts = value.values() if type(value) is dict else value if type(value) is tuple else (value,)
    return sum([each.nbytes for each in parts if type(each) is np.ndarray])
