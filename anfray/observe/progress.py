"""How a run is getting on, on standard error: a live display on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from anfray.observe.paces import Pace, Paces
from anfray.runtime.events import Checkpointed, Counted, Event, Moved, Ran, Recovered, Resumed

PLAIN_SECONDS = 10.0  # Between the lines of a log.


class Progress:
    """A listener to a runtime's events, and the display of each step of a command."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._lock = threading.Lock()
        self._devices: dict[str, Ran] = {}
        self._paces = Paces()
        self._transfers = self._bytes = self._checkpoints = 0
        self._began = self._last_line = time.monotonic()

    def __call__(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, Ran):
                device, externals, seconds = self._devices.get(event.device, Ran(event.device, 0))
                self._devices[device] = Ran(device, externals + event.externals, seconds + event.seconds)
            elif isinstance(event, Moved):
                self._transfers += event.transfers
                self._bytes += event.size
            elif isinstance(event, Counted):
                self._paces.note(event)
            elif isinstance(event, Checkpointed):
                self._checkpoints += 1
            now = time.monotonic()
            is_due = (
                isinstance(event, Ran | Counted) and not self._on_terminal and now - self._last_line >= PLAIN_SECONDS
            )
            self._last_line = now if is_due else self._last_line
        if isinstance(event, Resumed):
            _say(f"Resuming from {event.path}")
        elif isinstance(event, Recovered):
            _say(f"Recovered from a fault: {event.cause}")
        elif is_due:
            _say(f"  after {now - self._began:.0f} s: {'; '.join(self._totals())}")

    def _totals(self) -> list[str]:
        with self._lock:
            devices = sorted(self._devices.values())
            lines = [_how_far(pace) for pace in self._paces.all() if not pace.latest.is_over]
            lines += [f"{name} busy {seconds:.1f} s" for name, _, seconds in devices]
            lines += [f"transfers {self._transfers:,}, of {self._bytes:,} bytes"] if self._transfers else []
            return lines + ([f"checkpoints {self._checkpoints:,}"] if self._checkpoints else [])

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        self._began = self._last_line = time.monotonic()
        if not self._on_terminal:
            _say(title)
            yield
            return
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots")

        def display() -> Spinner:
            heading = f"{title} {time.monotonic() - self._began:.0f} s"
            spinner.update(text=Text("\n  ".join([heading, *self._totals()])))
            return spinner

        # The program's prints go above the display only if they are bound for the terminal anyway.
        console, prints = Console(stderr=True), sys.stdout.isatty()
        with Live(get_renderable=display, console=console, transient=True, redirect_stdout=prints):
            yield
        _say(f"{title}: {time.monotonic() - self._began:.2f} s")


def _how_far(pace: Pace) -> str:
    program, unit, done, total, _ = pace.latest
    line = f"{program}: {done:,} {unit}" if total is None else f"{program}: {done:,} of {total:,} {unit}"
    if (seconds := pace.seconds_left) is None:
        return line
    size, name = (3600, "h") if seconds > 7200 else (60, "min") if seconds > 120 else (1, "s")
    return f"{line}, about {math.ceil(seconds / size):,} {name} left"


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
