"""Surveying the caller's containers at each call, and judging whether the calls are worth that."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from anfray.boundary.survey import Findings

# In nanoseconds, as the cost model's are. None is read from a clock.
_MOST_DEBT, _MOST_CREDIT = 2e6, 50e6
_SLOW_CALL = 70_000  # A call that has a run-time container for an input never has a native entry.
_SAVED_BY_A_UNIT_OF_WORK = 2


def survey_quickly(container: Any, *, copies_records: bool) -> Findings:
    from anfray.backends.cpu.conformance import quick_survey

    return quick_survey(container, copies_records=copies_records)


class Balance:
    """What compiled calls have saved, less their surveys. A search in a long list does far less than a survey of it."""

    def __init__(self) -> None:
        self._nanoseconds = 0.0

    def has_run_out_with(self, surveying: float, work: int) -> bool:
        saved = _SAVED_BY_A_UNIT_OF_WORK * work - surveying - _SLOW_CALL
        self._nanoseconds = min(self._nanoseconds + saved, _MOST_CREDIT)
        return self._nanoseconds < -_MOST_DEBT


@functools.cache
def _work_done() -> ctypes.c_int64:
    from anfray.backends.cpu import linker

    return ctypes.c_int64.from_address(linker.library("support")["anfray.work_done"])


def work_so_far() -> int:
    """By all native code in this process."""
    try:
        return _work_done().value
    except LookupError:  # None has been compiled yet.
        return 0
