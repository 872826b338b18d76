"""Calls in flight overlap, unless one writes what another uses: those run in the order submitted."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple


class Use(NamedTuple):
    """A range of addresses. An object counts as the one byte at its `id`."""

    low: int
    high: int
    written: bool


def use_of_object(value: object, written: bool) -> Use:
    return Use(id(value), id(value) + 1, written)


def conflict(first: Sequence[Use], second: Sequence[Use]) -> bool:
    pairs = ((x, y) for xs, ys in ((first, second), (second, first)) for x in xs if x.written for y in ys)
    return any(x.low < y.high and y.low < x.high for x, y in pairs)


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
