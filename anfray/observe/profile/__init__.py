"""A profile: a plan, with the time that each line took in one call.

recording watches the caller's Python, accounts adds that to the devices' own times, and page draws them as HTML.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import defaultdict
from dataclasses import fields
from functools import cached_property
from typing import Any, Self

from anfray.api.errors import Location
from anfray.backends.timings import LEDGER
from anfray.observe.plan import Plan
from anfray.observe.plan.listing import Excerpt, Marks, excerpts_of, users_line
from anfray.observe.profile.accounts import Accounts, Times
from anfray.observe.profile.recording import Watcher

KINDS = tuple(field.name for field in fields(Times))
_WORTH_SAYING = 0.1  # Of the call.
_FRACTIONS = {"a quarter of": 1 / 4, "a third of": 1 / 3, "half": 1 / 2, "two thirds of": 2 / 3}
_ONE_AT_A_TIME = threading.RLock()  # The ledger is the process's.


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.1f} ms"


class Recording:
    """A context in which the profiled functions that this thread calls are timed."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __enter__(self) -> Self:
        _ONE_AT_A_TIME.acquire()
        LEDGER.take()
        self._watcher, self._began = Watcher(self._function, sys._getframe(1)), time.perf_counter()
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self._elapsed = time.perf_counter() - self._began
            self._watcher.stop()
            self._segments = list(LEDGER.take().values())
        finally:
            _ONE_AT_A_TIME.release()

    def profile(self, where: Location, plan: Plan | None, result: Any = None) -> Profile:
        return Profile(where, Accounts(self._segments, self._watcher.intervals, where), self._elapsed, plan, result)


class Profile:
    """What `f.profile(...)` gives. It also has the attributes of the call's plan.

    `seconds` is by line of the function's own file, where a line includes what it calls in other files. `lines` is by
    file and line. Both add up the devices' busy time. `times` splits that of `lines`, and has the waiting too.
    """

    def __init__(self, where: Location, accounts: Accounts, elapsed: float, plan: Plan | None, result: Any) -> None:
        self.result, self.elapsed, self.compiling = result, elapsed, accounts.compiling
        self._where, self._accounts, self._plan = where, accounts, plan
        self.devices = dict(sorted(accounts.by_device.items()))
        times, seconds = defaultdict[tuple[str, int], Times](Times), defaultdict[int, float](float)
        for location, own in accounts.by_location.items():
            for kind in KINDS:
                times[users_line(location)[:2]].add(kind, getattr(own, kind))  # type: ignore[arg-type]
            seconds[next((x for x in location.stack() if x.filename == where.filename), where).line] += own.busy
        self.times, self.seconds = dict(sorted(times.items())), dict(sorted(seconds.items()))
        self.lines = {line: own.busy for line, own in self.times.items()}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._plan is None:
            raise AttributeError(name)
        return getattr(self._plan, name)

    @cached_property
    def causes(self) -> list[str]:
        """What took a tenth of the call or more, apart from native code. The largest comes first."""
        found, waits = (
            [(self.compiling, "Compiling took {}, which the next call is spared")],
            defaultdict[Any, float](float),
        )
        for (device, awaited, location), seconds in self._accounts.waits.items():
            waits[device, awaited, users_line(location)[:2]] += seconds
        for (device, awaited, line), seconds in waits.items():
            found.append((seconds, f"{device} waited for {awaited} at {self._name(*line)} for {{}}"))
        for line, own in self.times.items():
            found.append((own.python, f"Python ran {self._name(*line)} for {{}}"))
            found.append((own.transfer, f"Moving values and requests for {self._name(*line)} took {{}}"))
        large = sorted((each for each in found if each[0] > _WORTH_SAYING * self.elapsed), reverse=True)
        return [self._part(seconds).join(text.rsplit("{}", 1)) for seconds, text in large]

    def _name(self, filename: str, line: int) -> str:
        if not filename:
            return "code of anfray's own"
        return f"line {line}" if filename == self._where.filename else f"{os.path.basename(filename)}:{line}"

    def _part(self, seconds: float) -> str:
        part = seconds / self.elapsed
        close = (words for words, fraction in _FRACTIONS.items() if abs(part - fraction) < 0.03)
        return f"{next(close, f'{min(part, 1):.0%} of')} the call"

    @cached_property
    def _excerpts(self) -> list[Excerpt]:
        marks, shown = defaultdict[tuple[str, int], Marks](Marks), dict[Location, None]()
        for excerpt in self._plan._listing.excerpts if self._plan else ():
            for line in excerpt.lines:
                marks[excerpt.filename, line.number].remarks |= line.marks.remarks
                shown[Location(excerpt.filename, line.number, excerpt.function)] = None
                marks[excerpt.filename, line.number].devices |= line.marks.devices
        for location in self._accounts.by_location:
            shown[users_line(location)._replace(caller=None)] = None
        for location, device in self._accounts.whole.items():
            marks[users_line(location)[:2]].remarks[f"has all the time of its segment on {device}"] = "sunk"
        return list(excerpts_of(shown, marks))

    @property
    def html(self) -> str:
        """One page that needs no other file."""
        from anfray.observe.profile.page import render

        return render(self._where.function, self, self._excerpts)

    def _repr_html_(self) -> str:
        from anfray.observe.plan.markup import in_a_frame

        return in_a_frame(self.html, self._excerpts)

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        text = [f"{self._where.function}: {duration(self.elapsed)}", *(f"  {cause}." for cause in self.causes)]
        kinds = [kind for kind in KINDS if any(getattr(own, kind) >= 5e-5 for own in self.times.values())]
        busy = sum(self.lines.values()) or 1
        for filename, function, lines in self._excerpts:
            headings = "".join(f"{kind:>9}" for kind in kinds)
            text += ["", f"{filename}, in {function}" if filename else function, f"{'ms':>10}{headings}"]
            for number, source, marks in lines:
                own = self.times.get((filename, number), Times())
                cells = (f"{x * 1e3:9.1f}" if (x := getattr(own, kind)) >= 5e-5 else " " * 9 for kind in kinds)
                share = f"{own.busy / busy:.0%}" if own.busy >= busy / 200 else ""
                text.append(f"{number or '':>5}{share:>5}{''.join(cells)} | {source}")
                indent = " " * (len(source) - len(source.lstrip()))
                text += [f"{'':{10 + len(headings)}} | {indent}^ {remark}" for remark in marks.remarks]
        return "\n".join(text)
