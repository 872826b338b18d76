"""The sites at which a twin may enter a compiled piece. Each decides for itself whether that pays.

A site answers with the number of the statement at which Python should go on: see `numbering`.
"""

from __future__ import annotations

import ast
import copy
import math
import sys
import time
from collections.abc import Callable, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

from anfray.api.errors import CompileError, LeftToPython, Refusal
from anfray.api.resident import Resident
from anfray.api.targets import CPU0, Target
from anfray.boundary.scan import UNLIMITED, Scan, Unsupported
from anfray.boundary.structure import UNBOUND
from anfray.frontend.caller import Options
from anfray.frontend.fallback.gain import cost_of_scanning
from anfray.frontend.fallback.pieces import End, Entrance, Piece
from anfray.frontend.fallback.survey import Findings, Situation, survey
from anfray.frontend.translate import Translation, translate
from anfray.ir.compiling import compiling
from anfray.outline.contexts import PLACEMENT
from anfray.outline.cursors import Cursor, combined
from anfray.outline.numbering import LOOP_ENDED, NOT_ENTERED, RETURNED
from anfray.outline.wiring import Cells, Wiring, contents_of, new_keepers, value_in

if TYPE_CHECKING:
    from anfray.outline.family import Outline

Frame = Any  # A function whose closure has the cells of a twin's variables.

ROOM = 256  # For a piece's scan.

# In nanoseconds, as the cost model's are.
_ENTERING, _ENTERING_A_LOOP, _FAILING = 900, 2500, 20_000
_COMPILING = 30e6
_WORTH_COMPILING = 1e6  # What a piece without a loop must have been able to save, if it is entered more than once.
_MOST_WASTED = 2e6

_FREE_VERSIONS = 8  # Further ones must have been earned.
_MOST_SURVEYS = 6
_TRIPS_TO_SETTLE = 256
_SLICE_SECONDS = 0.01


class _Plan:
    """A piece, and what is known of its worth."""

    def __init__(self, findings: Findings, target: Target, cost: float, is_placed: bool) -> None:
        assert findings.piece is not None
        self.piece, self.tests_a_flag, gain = findings.piece, findings.tests_a_flag, findings.gain
        self.target, self.is_placed, self.repeats = target, is_placed or gain.is_placed, gain.repeats
        is_sure = self.is_placed or gain.recurses
        self.each_entry = max(gain.once - cost, _ENTERING) if is_sure else gain.once - cost
        self.each_trip = max(gain.each_trip, 0) if gain.repeats else 0
        self.pays = (self.each_entry > 0 or gain.repeats) and (
            gain.has_array_work or not self.is_placed or gain.repeats
        )
        self.entries_to_wait = 0
        if self.pays and not (is_sure or gain.repeats) and self.each_entry < _COMPILING:
            self.entries_to_wait = math.ceil(_WORTH_COMPILING / self.each_entry)
        self.compiled: Any = None
        self.keepers: list[list[Any]] = []  # Zeroed, and free for any thread.
        self.frame_code: CodeType | None = None
        self.wiring: Wiring


class EntranceSite:
    """Before a statement. `around` has the `try` and `with` statements that enclose it."""

    def __init__(self, outline: Outline, entrance: Entrance, around: Sequence[ast.stmt]) -> None:
        self.live = True
        self.entrance, self._outline, self._family, self._around = entrance, outline, outline.family, around
        self.loop: LoopSite | None = None  # The one around it, if that has no other loop inside.
        self.is_reached = False
        self._plans: dict[Target | None, _Plan] = {}
        self._surveys = 0
        self._misplaced: list[tuple[CompileError, Target]] = []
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
                keepers[0].fill(0)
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
            return self.enter_again(frame, lead, cursor)
        return NOT_ENTERED

    enter_again = enter

    def _failed(
        self, plan: _Plan, cells: Cells, keepers: Sequence[Any], error: BaseException, cursor: Cursor | None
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
            plan.compiled = self._family.compile(
                plan.piece, plan.target, plan.is_placed, plan.repeats, self._may_compile
            )
        # Another thread may be in an older twin, so this one's plan is a copy.
        plan = self._plans[placement] = copy.copy(plan)
        plan.wiring = Wiring(plan.piece, self._outline.places_in(frame), list(map(self._resume_at, plan.piece.stops)))
        plan.frame_code = frame.__code__
        return self.enter_again(frame, lead, cursor)

    def _may_compile(self, versions: int) -> bool:
        return versions < _FREE_VERSIONS + self._balance / _COMPILING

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
        placement, place = PLACEMENT.get(), self._outline.places_in(frame)
        with self._family.lock, compiling():
            plan = self._family.guarded(lambda: self._survey(lambda name: frame.__closure__[place(name)], lead))
        while self._misplaced:  # Only now, as the user's filters may make an error of it.
            self._family.warn_of_misplaced(*self._misplaced.pop())
        if plan is None:
            return False
        self._plans[placement], self._family.has_pieces = plan, True
        return True

    def _survey(self, cell_of: Callable[[str], Any], lead: Sequence[Any]) -> _Plan | None:
        target = PLACEMENT.get() or self._family.target
        scanned: dict[str, int] = {}
        is_placed = target != CPU0 or self._family.is_placed

        def given(name: str) -> Any:
            value, scan = value_in(cell_of(name)), Scan(room=ROOM)
            try:
                scan.describe(value)
            except (Refusal, RecursionError):
                return value if is_placed else Unsupported("a container this large", "keep the numbers in an array")
            scanned[name] = ROOM - scan.room
            return value

        def translated(piece: Piece) -> Translation:
            args = (*lead, *new_keepers(piece), *map(given, piece.inputs), *map(cell_of, piece.shared))
            room = UNLIMITED if is_placed else 4 * ROOM
            options = Options(False, is_strict=False, room=room, shares_callees=target.traits.is_host)
            translations.append(translate(piece, args, {}, self.entrance.location, options))
            return translations[-1]

        translations: list[Translation] = []
        situation = Situation(self.entrance, self._item(lead), self._read_by_handlers(), is_placed)
        findings = survey(situation, translated)
        self._misplaced = [(error, target) for error in findings.misplaced[:1]]
        if (piece := findings.piece) is None or not self._suits(piece):
            return None
        items = sum(scanned.get(name, 0) for name in piece.inputs) + len(piece.shared)
        items += len(translations[-1].guards.scanned)
        cost = (_ENTERING_A_LOOP if self.entrance.loop else _ENTERING) + cost_of_scanning(items)
        is_placed |= any(isinstance(leaf, Resident) for leaf in translations[-1].scan.leaves)
        plan = _Plan(findings, target, cost, is_placed)
        if self.entrance.loop is None:
            self._outline.retire_inside(findings.covered[1:])
        return plan if plan.pays else None

    def _item(self, lead: Sequence[Any]) -> Any:
        return None

    def _suits(self, piece: Piece) -> bool:
        return True

    def _read_by_handlers(self) -> frozenset[str]:
        def catches(statement: ast.stmt) -> bool:
            return not isinstance(statement, ast.With) or self._outline.with_site(statement).may_catch

        caught = self.entrance.liveness.when_caught
        return frozenset().union(*(caught[each] for each in self._around if catches(each)))


class LoopSite(EntranceSite):
    """At the head of each trip."""

    cursor, combined = Cursor, staticmethod(combined)

    def __init__(self, outline: Outline, entrance: Entrance, around: Sequence[ast.stmt]) -> None:
        super().__init__(outline, entrance, around)
        self.inner: list[EntranceSite] = [self]
        self.is_plain = False  # Whether nothing inside it pays, so that Python had better run its body as it was.
        self.trips_to_settle = _TRIPS_TO_SETTLE
        self._known_item: Any = None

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
        elif cursor.item is None or cursor.item != (self._known_item or cursor.item):
            self._waste(_ENTERING if self._plans else math.inf)
            return NOT_ENTERED
        self._known_item = cursor.item
        pause = self._resume_at(loop.body[0] if isinstance(loop, ast.While) else End.FINISHED)
        at, trips, start = NOT_ENTERED, 1, cursor.position - 1
        while True:
            plan, began = self._plans.get(PLACEMENT.get()), time.perf_counter()
            end = min(start + trips, cursor.end) if plan is None or plan.tests_a_flag else cursor.end
            reached = self.enter(frame, (start, end, *cursor.sources), cursor)
            if reached != pause or cursor.position >= cursor.end:
                return reached or at
            at, start = pause, cursor.position
            trips = 4 * trips if time.perf_counter() - began < _SLICE_SECONDS else trips

    def _item(self, lead: Sequence[Any]) -> Any:
        return self._known_item

    def _suits(self, piece: Piece) -> bool:
        """Not if it would stop in every trip. Pieces of the body cost less."""
        return not any(statement in piece.stops for statement in self.entrance.statements[1:])
