"""A timeline in the JSON trace format that Perfetto opens: a lane for each device, and one for the caller."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from anfray.api.targets import parse_target
from anfray.observe.plan.listing import NO_LINE, device_label, users_lines
from anfray.runtime.events import Checkpointed, Event, Loaded, Recovered, Restarted, Resumed, Span
from anfray.vm.program import Segment

MAX_SPANS = 100_000  # With their source, about as much as a browser opens with ease.
MAX_SOURCE_LINES = 20
_CALLER = 1  # The number of its lane, and of the one process that holds all lanes.


class Trace:
    """A listener that has asked for spans."""

    def __init__(self, title: str) -> None:
        self._title, self._start = title, time.time()
        self._spans: list[Span] = []
        self._callers: list[dict[str, Any]] = []
        self.left_out = 0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Span):
            if len(self._spans) < MAX_SPANS:
                self._spans.append(event)
            else:
                self.left_out += 1
        elif isinstance(event, Loaded | Checkpointed | Resumed | Restarted | Recovered):
            moment = {"ph": "i", "s": "t", "ts": self._microseconds(time.time()), "args": event._asdict()}
            self._callers.append({"name": type(event).__name__, "tid": _CALLER, **moment})

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        began = time.time()
        try:
            yield
        finally:
            self._callers.append({"name": name, "tid": _CALLER, **self._slice(began, time.time())})

    def write(self, stream: IO[bytes]) -> None:
        stream.write(b'{"displayTimeUnit": "ms", "traceEvents": [')
        for index, event in enumerate(self._events()):
            stream.write(b",\n"[not index :] + json.dumps({"pid": _CALLER, **event}).encode())
        stream.write(b"\n]}\n")

    def _events(self) -> Iterator[dict[str, Any]]:
        spans = sorted(self._spans, key=lambda span: span.began)
        devices = sorted({span.device for span in spans}, key=parse_target)
        lanes = {device: lane for lane, device in enumerate(devices, _CALLER + 1)}
        yield {"ph": "M", "name": "process_name", "tid": _CALLER, "args": {"name": self._title}}
        for lane, name in enumerate(["caller", *(device_label(parse_target(each)) for each in devices)], _CALLER):
            yield {"ph": "M", "name": "thread_name", "tid": lane, "args": {"name": name}}
        yield from self._callers
        described = {segment: _described(segment) for segment in {span.segment for span in spans}}
        for span in spans:
            yield {"tid": lanes[span.device], **self._slice(span.began, span.ended), **described[span.segment]}

    def _slice(self, began: float, ended: float) -> dict[str, Any]:
        start = self._microseconds(began)
        return {"ph": "X", "ts": start, "dur": max(0, self._microseconds(ended) - start)}

    def _microseconds(self, moment: float) -> int:
        """Whole ones, so that rounding never makes neighbours overlap, which Perfetto would drop."""
        return max(0, round((moment - self._start) * 1e6))


def _described(segment: Segment) -> dict[str, Any]:
    details: dict[str, object] = {"segment": segment.number, "sunk": segment.sunk}
    if (lines := users_lines(segment)) == [NO_LINE]:
        return {"name": NO_LINE.function, "args": details}
    shown = {f"{os.path.basename(line.filename)}:{line.line}": line.text for line in lines[:MAX_SOURCE_LINES]}
    source = [f"{place}  {text}".rstrip() for place, text in shown.items()]
    details |= {"file": lines[0].filename, "line": lines[0].line}
    return {"name": f"{lines[0].function} {next(iter(shown))}", "args": {**details, "source": source}}
