"""The sites at which a twin may enter a compiled piece. Each decides for itself whether that pays.

A site answers with the number of the statement at which Python should go on: see `numbering`.
"""

from __future__ import annotations

import ast
import copy
import math
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from anfray.api.errors import LeftToPython
from anfray.api.targets import CPU0, Target
from anfray.boundary.structure import UNBOUND
from anfray.frontend.fallback.pieces import End, Entrance
from anfray.frontend.fallback.survey import Situation
from anfray.ir.compiling import compiling
from anfray.outline.contexts import PLACEMENT
from anfray.outline.cursors import Cursor, combined
from anfray.outline.numbering import LOOP_ENDED, NOT_ENTERED, RETURNED
from anfray.outline.plans import COMPILING, Plan, plan_for
from anfray.outline.saving import is_save_due
from anfray.outline.wiring import Cells, Wiring, clear_keepers, contents_of, new_keepers, value_in

if TYPE_CHECKING:
    from anfray.outline.family import Outline

Frame = Any  # A function whose closure has the cells of a twin's variables.

# In nanoseconds, as the cost model's are.
_DECLINING, _FAILING = 1000, 20_000
_SCANNING, _SCANNING_AN_ITEM = 8000, 1500
_MOST_WASTED = 2e6

_FREE_VERSIONS = 8  # Further ones must have been earned.
_MOST_SURVEYS = 6
_TRIPS_TO_SETTLE = 256
_SLICE_SECONDS, _LONGEST_SLICE_SECONDS = 0.01, 1.0


class EntranceSite:
    """Before a statement. `around` has the `try` and `with` statements that enclose it."""

    def __init__(self, outline: Outline, entrance: Entrance, around: Sequence[ast.stmt]) -> None:
        self.live = True
        self.entrance, self._outline, self._family, self._around = entrance, outline, outline.family, around
        self.loop: LoopSite | None = None  # The one around it, if that has no other loop inside.
        self.is_reached = False
        self._plans: dict[Target | None, Plan] = {}
        self._surveys = 0
        self._item: Any = None  # How a `for` loop's items are made.
        self._balance = 0.0  # What it has saved so far.

    def enter(self, frame: Frame, lead: Sequence[Any] = (), cursor: Cursor | None = None) -> int:
        plan = self._plans.get(PLACEMENT.get())
        if plan is None or plan.frame_code is not frame.__code__:
            return self._prepare(frame, lead, cursor)
        cells, wiring = frame.__closure__, plan.wiring
        keepers = (plan.keepers.pop() if plan.keepers else new_keepers(plan.piece)) if wiring.keeps else ()
        try:
            args = (*lead, *keepers, *map(contents_of, wiring.inputs(cells)), *wiring.shared(cells))
        except ValueError:
            args = (*lead, *keepers, *map(value_in, wiring.inputs(cells)), *wiring.shared(cells))
        try:
            results = plan.compiled(*args)
            at, outputs = wiring.stops[results[0]]
            for slot, place in outputs:
                if results[slot] is not UNBOUND:
                    cells[place].cell_contents = results[slot]
        except LeftToPython as declined:
            is_refusal = declined.is_new
        except BaseException as error:
            if not keepers or (raising := self._failed(plan, cells, keepers, error, cursor)) is None:
                raise
            return raising
        else:
            if keepers:
                clear_keepers(*keepers)
                plan.keepers.append(keepers)
            if cursor is not None:
                cursor.position = results[2]
            saved = plan.each_entry + plan.each_trip * results[1]
            self._balance += saved
            self._family.saved += saved
            if self._balance < -_MOST_WASTED:
                self.retire()
            return at  # type: ignore[no-any-return]
        self._waste(_FAILING)
        if is_refusal and self.live and self._replan(frame, lead):
            return self.enter(frame, lead, cursor)
        return NOT_ENTERED

    def _failed(
        self, plan: Plan, cells: Cells, keepers: Sequence[Any], error: BaseException, cursor: Cursor | None
    ) -> int | None:
        """Where Python must raise the error, if that is inside the piece."""
        plan.wiring.restore(cells, *keepers)
        position, number = keepers[0][-2:].tolist()
        if not number or cursor is None:
            return None
        self._waste(_FAILING - plan.each_trip * (position - cursor.position))
        cursor.position = position
        cells[plan.wiring.result].cell_contents = [error]
        return self._outline.numbering.raising_in(plan.piece.tries[number - 1])

    def _waste(self, nanoseconds: float) -> None:
        self._balance -= nanoseconds
        if self._balance < -_MOST_WASTED:
            self.retire()

    def retire(self) -> None:
        """The next twin will not have this site."""
        self.live, self._outline.is_outdated = False, True
        if self.loop is not None:
            self.loop.reconsider()

    def forget(self) -> None:
        self._plans = {}

    # Planning

    def _prepare(self, frame: Frame, lead: Sequence[Any], cursor: Cursor | None) -> int:
        self.is_reached, placement = True, PLACEMENT.get()
        if placement not in self._plans and not self._replan(frame, lead):
            if not self._plans:
                self.retire()
            return NOT_ENTERED
        plan = self._plans[placement]
        if plan.entries_to_wait > 0:
            plan.entries_to_wait -= 1
            return NOT_ENTERED
        if plan.compiled is None:
            plan.compiled = self._family.compile(plan.piece, plan.target, plan.is_placed, plan.repeats, self)
        # A copy, as another thread may be entering it from an older twin.
        plan = copy.copy(plan)
        plan.wiring = Wiring(plan.piece, self._outline.places_in(frame), list(map(self._resume_at, plan.piece.stops)))
        plan.frame_code, self._plans[placement] = frame.__code__, plan
        return self.enter(frame, lead, cursor)

    def charge_scan(self, items: int, surveying: float) -> None:
        self._waste(_SCANNING + items * _SCANNING_AN_ITEM + surveying)

    def may_compile(self, versions: int) -> bool:
        return versions < _FREE_VERSIONS + self._balance / COMPILING

    def _resume_at(self, stop: ast.stmt | End) -> int:
        numbering = self._outline.numbering
        if isinstance(stop, ast.stmt):
            return numbering.first[stop]
        if stop is End.RETURNED:
            return RETURNED
        return LOOP_ENDED if isinstance(self.entrance.loop, ast.While) else numbering.past(self.entrance.statements[-1])

    def _replan(self, frame: Frame, lead: Sequence[Any]) -> bool:
        """Whether there is now a new plan for the variables at hand."""
        if self._surveys >= _MOST_SURVEYS:
            return False
        self._surveys += 1
        placement, place, family = PLACEMENT.get(), self._outline.places_in(frame), self._family
        target = placement or family.target
        situation = Situation(self.entrance, self._item, self._read_by_handlers(), target != CPU0 or family.is_placed)
        with family.lock, compiling():
            found = family.guarded(
                lambda: plan_for(situation, target, lambda name: frame.__closure__[place(name)], lead)
            )
        if found is None:
            return False
        plan, findings = found
        if self.entrance.loop is None:
            self._outline.retire_inside(findings.covered[1:])
        if findings.misplaced:
            family.warn_of_misplaced(findings.misplaced[0], target)
        if plan is not None:
            self._plans[placement], family.has_pieces = plan, True
        return plan is not None

    def _read_by_handlers(self) -> frozenset[str]:
        def catches(statement: ast.stmt) -> bool:
            return not isinstance(statement, ast.With) or self._outline.with_site(statement).may_catch

        caught = self.entrance.liveness.when_caught
        return self.entrance.code.definition.escaping.union(*(caught[each] for each in self._around if catches(each)))


class LoopSite(EntranceSite):
    """At the head of each trip."""

    cursor, combined = Cursor, staticmethod(combined)

    def __init__(self, outline: Outline, entrance: Entrance, around: Sequence[ast.stmt]) -> None:
        super().__init__(outline, entrance, around)
        self.inner: list[EntranceSite] = [self]
        self.is_plain = False  # Whether nothing inside it pays, so that Python had better run its body as it was.
        self.trips_to_settle = _TRIPS_TO_SETTLE

    def is_live(self) -> bool:
        return self.live

    def count_trip(self) -> None:
        self.trips_to_settle -= 1
        self.reconsider()

    def reconsider(self) -> None:
        has_settled = self.trips_to_settle <= 0
        if not any(site.live and (site.is_reached or not has_settled) for site in self.inner):
            self.is_plain = self._outline.is_outdated = True

    def take_over(self, frame: Frame, cursor: Cursor) -> int:
        """From the trip that Python has begun."""
        loop = self.entrance.loop
        if isinstance(loop, ast.While):
            cursor.position, cursor.end = 1, sys.maxsize
        elif cursor.item is None or cursor.item != (self._item or cursor.item):
            self._waste(_DECLINING if self._plans else math.inf)
            return NOT_ENTERED
        self._item = cursor.item
        pause = self._resume_at(loop.body[0] if isinstance(loop, ast.While) else End.FINISHED)
        if self._family.saves and not self._surveys:  # A piece's checkpoint is known by its first trip and its last.
            self._replan(frame, (cursor.position - 1, cursor.end, *cursor.sources))
        # Until it is known whether the loop tests a flag, and if it does, it runs in slices that grow to some 20 ms.
        at, trips, start, least = NOT_ENTERED, 1, cursor.position - 1, math.inf
        while True:
            plan, began = self._plans.get(PLACEMENT.get()), time.perf_counter()
            end = min(start + trips, cursor.end) if plan is None or plan.runs_in_slices else cursor.end
            reached = self.enter(frame, (start, end, *cursor.sources), cursor)
            if reached != pause or cursor.position >= cursor.end:
                return reached or at
            at, start = pause, cursor.position
            if is_save_due():
                return at
            seconds = time.perf_counter() - began
            least = min(least, seconds)
            # Each slice on a device sends it the arrays again, which must remain a small part of the time.
            is_sent = plan is not None and plan.is_placed and seconds < min(20 * least, _LONGEST_SLICE_SECONDS)
            trips = 4 * trips if is_sent or seconds < _SLICE_SECONDS else trips
