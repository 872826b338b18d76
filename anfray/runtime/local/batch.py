"""Externals that one call has put off, so that those of different devices can run at once on threads.

The VM and the devices take turns: it adds Externals until it needs a result, and they have all ended before it goes
on. Each device runs its own in order, and one of the devices has the calling thread.
"""

from __future__ import annotations

import contextvars
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

from anfray.api.errors import Fault
from anfray.api.targets import Target
from anfray.runtime.calls.transport import Cancellation
from anfray.runtime.jobs import Threads
from anfray.runtime.ordering import BORROWS
from anfray.vm.program import Segment, Team

_THREADS = Threads("anfray-device")
os.register_at_fork(after_in_child=_THREADS.forget)


@dataclass(eq=False, slots=True)
class Pending:
    """An output of an External that was put off."""

    maker: int  # Its position in the batch, or -1 once `value` is set.
    value: Any = None


@dataclass(eq=False, slots=True)
class Task:
    segment: Segment
    inputs: list[Any]
    outputs: list[Pending]
    after: int  # The tasks that must succeed first, directly or not, with one bit for each position.
    cancelled: ctypes.c_int32 = field(default_factory=ctypes.c_int32)

    # It lets go of its values, so that each is freed after its last use.

    def take_inputs(self) -> list[Any]:
        inputs, self.inputs = self.inputs, []
        return settled(inputs)

    def give(self, values: Sequence[Any]) -> None:
        outputs, self.outputs = self.outputs, []
        for pending, value in zip(outputs, values, strict=True):
            pending.maker, pending.value = -1, value


Perform = Callable[[Segment, list[Any], ctypes.c_int32], Sequence[Any]]


class Batch:
    """A team is a batch by itself. Its members all start at once, and a failure of one stops no other."""

    def __init__(self, team: Team | None) -> None:
        self.team = team
        self.tasks: list[Task] = []
        self.overlaps = team is not None  # Otherwise: whether two long tasks can run at once, so that a thread pays.
        self._lanes: dict[Target, list[int]] = {}
        self._host: Target | None = None  # The device that acts in the caller's process, and so needs its thread.
        self._long = self._fallible = self._visible = self._succeeded = 0  # Sets of positions.
        self._failures: dict[int, BaseException] = {}

    @property
    def targets(self) -> Iterable[Target]:
        return self._lanes.keys()

    def admits(self, segment: Segment) -> bool:
        if segment.team is not None or self.team is not None:
            return segment.team is self.team
        return not segment.acts_on_host or self._host in (None, segment.target)

    def add(self, segment: Segment, inputs: list[Any], *, is_long: bool) -> list[Pending]:
        position, lane = len(self.tasks), self._lanes.setdefault(segment.target, [])
        after = self._fallible if segment.visible or segment.may_remark else 0
        after |= self._visible if segment.acts_on_host else 0  # The caller's code may read what they write.
        for earlier in (*lane[-1:], *(x.maker for x in inputs if type(x) is Pending and x.maker >= 0)):
            after |= 1 << earlier | self.tasks[earlier].after
        self.overlaps |= is_long and bool(self._long & ~after)
        self._long |= is_long << position
        self._fallible |= segment.may_fail << position
        self._visible |= segment.visible << position
        self._host = segment.target if segment.acts_on_host and not segment.is_muted else self._host
        outputs = [Pending(position) for _ in segment.unit.entry.results]
        self.tasks.append(Task(segment, inputs, list(outputs), 0 if self.team else after))
        lane.append(position)
        return outputs

    def run_in_turn(self, perform: Callable[[Segment, list[Any]], Sequence[Any]]) -> None:
        for task in self.tasks:
            task.give(perform(task.segment, task.take_inputs()))

    def run_at_once(self, perform: Perform, cancellation: Cancellation) -> None:
        """Raises the earliest failure. Tasks after a failed one are stopped, since CPython would not get to them."""
        self._changed = threading.Condition()
        own = self._lanes.pop(self._host or self.tasks[0].segment.target)
        self._lanes_left = 0
        wake, cancellation.wake = cancellation.wake, self._stop_from
        try:
            cancellation.check()
            for lane in self._lanes.values():
                with self._changed:
                    _THREADS.start(functools.partial(contextvars.copy_context().run, self._serve, lane, perform))
                    self._lanes_left += 1
            self._run_lane(own, perform)
            self._wait_for_lanes()
        except BaseException:
            self._stop_from()
            self._wait_for_lanes()
            raise
        finally:
            cancellation.wake = wake
        try:
            if self._failures:
                raise self._failures[min(self._failures, key=self._precedence)]
        finally:
            self._failures.clear()  # Their tracebacks refer to this batch.

    def _precedence(self, position: int) -> tuple[int, int]:
        error = self._failures[position]
        if self.team is not None and isinstance(error, Fault):
            return self.team.precedence(self.tasks[position].segment.target, error), position
        return sys.maxsize if isinstance(error, CancelledError) else -1, position

    def _wait_for_lanes(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._lanes_left)

    def _serve(self, lane: list[int], perform: Perform) -> None:
        try:
            with BORROWS.as_part_of_a_call():
                self._run_lane(lane, perform)
        except BaseException as error:
            self._fail(-1, error)
        finally:
            with self._changed:
                self._lanes_left -= 1
                self._changed.notify_all()

    def _run_lane(self, lane: list[int], perform: Perform) -> None:
        for position in lane:
            task = self.tasks[position]
            try:
                with self._changed:
                    while task.after & ~self._succeeded and not task.cancelled.value:
                        self._changed.wait()
                if task.cancelled.value:
                    raise CancelledError
                task.give(perform(task.segment, task.take_inputs(), task.cancelled))
            except Exception as error:
                self._fail(position, error)
                return
            with self._changed:
                self._succeeded |= 1 << position
                self._changed.notify_all()

    def _fail(self, position: int, error: BaseException) -> None:
        self._failures[position] = error
        if self.team is None or not isinstance(error, Fault):
            self._stop_from(position + 1)

    def _stop_from(self, first: int = 0) -> None:
        with self._changed:
            for task in self.tasks[first:]:
                task.cancelled.value = 1
            self._changed.notify_all()


def settled(values: Sequence[Any]) -> list[Any]:
    return [x.value if type(x) is Pending else x for x in values]
