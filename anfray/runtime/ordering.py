"""Calls in flight overlap, unless one writes what another uses: those run in the order submitted."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from anfray.api.resident import Resident
from anfray.boundary.overlaps import spans
from anfray.ir.types import SCALAR_TYPES
from anfray.vm.program import Input


class Use(NamedTuple):
    """A range of addresses. An object counts as the one byte at its `id`."""

    low: int
    high: int
    written: bool


def uses_in(value: Any, written: bool) -> list[Use]:
    if issubclass(type(value), Resident):
        value._check_for_lost_writes()
    return [Use(low, high, written) for low, high in spans(value) if low < high]


def uses_of(inputs: Sequence[Any], declared: Sequence[Input]) -> list[Use]:
    pairs = zip(inputs, declared, strict=True)
    return [use for value, each in pairs if type(value) not in SCALAR_TYPES for use in uses_in(value, each.written)]


def conflict(first: Sequence[Use], second: Sequence[Use]) -> bool:
    """In one sweep, since a list may hold very many arrays."""
    if not any(use.written for uses in (first, second) for use in uses):
        return False
    used_to, written_to = [0, 0], [0, 0]  # How far each call reaches, among the ranges that have begun.
    for (low, high, written), side in sorted((use, side) for side, uses in enumerate((first, second)) for use in uses):
        if low < (used_to if written else written_to)[1 - side]:
            return True
        used_to[side] = max(used_to[side], high)
        if written:
            written_to[side] = max(written_to[side], high)
    return False


@dataclass(eq=False)
class Claim:
    uses: Sequence[Use]
    rebinds: bool
    after: list[Claim]  # The earlier claims that it must wait for.
    released: bool = False


class BorrowTable:
    """What the calls in flight have borrowed. The process has one, since runtimes may be given the same arrays."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._claims: list[Claim] = []
        self._thread = threading.local()

    @property
    def inside_call(self) -> bool:
        """A host action may run any code of the user's, which must not wait for the call that it is part of."""
        return getattr(self._thread, "inside", False)

    @contextmanager
    def as_part_of_a_call(self) -> Iterator[None]:
        """For a thread that works for another's call."""
        self._thread.inside = True
        try:
            yield
        finally:
            self._thread.inside = False

    def claim(self, uses: Sequence[Use], rebinds: bool = False) -> Claim:
        with self._changed:
            earlier = [] if self.inside_call else self._claims
            claim = Claim(uses, rebinds, [other for other in earlier if conflict(other.uses, uses)])
            self._claims.append(claim)
        return claim

    @contextmanager
    def turn(self, claim: Claim, cancelled: Callable[[], bool] = bool) -> Iterator[None]:
        """Wait for the claim's turn, and release it afterwards. Call `wake` when `cancelled` becomes true."""
        was_inside = self.inside_call
        try:
            with self._changed:
                self._changed.wait_for(lambda: cancelled() or all(other.released for other in claim.after))
            if cancelled():
                raise CancelledError
            self._thread.inside = True
            yield
        finally:
            self._thread.inside = was_inside
            with self._changed:
                claim.released, claim.after = True, []
                self._claims = [other for other in self._claims if other is not claim]
                self._changed.notify_all()

    def wait_for_rebinding(self) -> None:
        if not self.inside_call:
            with self._changed:
                self._changed.wait_for(lambda: not any(claim.rebinds for claim in self._claims))

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


BORROWS = BorrowTable()
os.register_at_fork(after_in_child=BORROWS.reset)
