"""Planning a piece for the values that a frame has now, and judging whether it is worth compiling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import CellType, CodeType
from typing import Any

from anfray.api.errors import Refusal
from anfray.api.resident import Resident
from anfray.api.targets import Target
from anfray.backends.cpu.conformance import quick_survey
from anfray.boundary.scan import UNLIMITED, Scan, Unsupported
from anfray.frontend.caller import Options
from anfray.frontend.fallback.gain import Gain, cost_of_scanning
from anfray.frontend.fallback.pieces import Piece
from anfray.frontend.fallback.survey import Findings, Situation, survey
from anfray.frontend.translate import Translation, translate
from anfray.outline.wiring import Wiring, new_keepers, value_in

ROOM = 1024  # For the scan of all a piece's inputs and globals.
_ROOM_FOR_ONE = 256

# In nanoseconds, as the cost model's are.
COMPILING = 30e6
_ENTERING, _ENTERING_A_LOOP = 2200, 4000
_WORTH_COMPILING = 1e6  # What a piece without a loop must have been able to save, if it is entered more than once.


class Plan:
    """A piece, and what it is expected to save."""

    # Once it is compiled, and for the twin that entered it last.
    compiled: Any = None
    frame_code: CodeType | None = None
    wiring: Wiring

    def __init__(self, piece: Piece, gain: Gain, target: Target, *, is_placed: bool, items: int, slices: bool) -> None:
        self.piece, self.target, self.is_placed, self.repeats = piece, target, is_placed, gain.repeats
        self.runs_in_slices = slices
        self.keepers: list[list[Any]] = []  # Zeroed, and free for any thread.
        self.each_trip = max(gain.each_trip, 0) if gain.repeats else 0
        self.each_entry = gain.once - cost_of_scanning(items) - (_ENTERING_A_LOOP if piece.entrance.loop else _ENTERING)
        self.pays = gain.repeats or (gain.has_array_work if is_placed else self.each_entry > 0)
        self.entries_to_wait = 0
        if is_placed or gain.recurses:  # It counts no trips, so it must not run into debt.
            self.each_entry = max(self.each_entry, _ENTERING)
        elif self.pays and not gain.repeats and self.each_entry < COMPILING:
            self.entries_to_wait = math.ceil(_WORTH_COMPILING / self.each_entry)


def plan_for(
    situation: Situation, target: Target, cell_of: Callable[[str], CellType], lead: Sequence[Any]
) -> tuple[Plan | None, Findings]:
    """`lead` has the arguments that come before the variables."""
    items: dict[str, int] = {}
    translations: list[Translation] = []
    room = UNLIMITED if situation.is_placed else ROOM
    options = Options(False, is_strict=False, room=room, shares_callees=target.traits.is_host, survey=quick_survey)

    def given(name: str) -> Any:
        """A large container must not keep the statements that do not use it from compiling."""
        value, scan = value_in(cell_of(name)), Scan(room=_ROOM_FOR_ONE, wanted=(), survey=quick_survey)
        try:
            scan.describe(value)
        except (Refusal, RecursionError):
            return (
                value if situation.is_placed else Unsupported("a container this large", "keep the numbers in an array")
            )
        items[name] = _ROOM_FOR_ONE - scan.room
        return value

    def translated(piece: Piece) -> Translation:
        args = (*lead, *new_keepers(piece), *map(given, piece.inputs), *map(cell_of, piece.shared))
        translations.append(translate(piece, args, {}, piece.entrance.location, options))
        return translations[-1]

    findings = survey(situation, translated)
    piece, gain, last = findings.piece, findings.gain, translations[-1]
    # A loop's piece that stopped in every trip would cost more than pieces of the body do.
    if piece is None or (piece.entrance.loop and any(each in piece.stops for each in piece.entrance.statements[1:])):
        return None, findings._replace(covered=[])
    is_placed = situation.is_placed or gain.is_placed or any(isinstance(leaf, Resident) for leaf in last.scan.leaves)
    count = sum(items.get(name, 0) for name in piece.inputs) + len(piece.shared) + len(last.guards.scanned)
    plan = Plan(piece, gain, target, is_placed=is_placed, items=count, slices=findings.tests_a_flag)
    return (plan if plan.pays else None), findings
