"""A device's side of a map. It runs items in its own process, and their compiled calls without any message."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

from anfray.api.targets import Target
from anfray.boundary.digests import generators_of
from anfray.runtime.calls.remarks import Remark
from anfray.runtime.calls.transport import Cancellation, Setup
from anfray.runtime.engine import Engine
from anfray.runtime.events import EventBus, Loaded
from anfray.runtime.invocation import Compiled, Remap
from anfray.runtime.local.transport import LocalTransport
from anfray.runtime.maps.shared import Shared, Watch, read_only
from anfray.runtime.python_jobs import python_job
from anfray.runtime.runtime import Runtime, run_here
from anfray.runtime.specs import DeviceSpec

# A batch ends after the item that passes this time. So no item waits long behind another, and a loss costs little.
BATCH_SECONDS = 0.06

_CANCELLATION: ContextVar[Cancellation] = ContextVar("cancellation")


class Outcome(NamedTuple):
    value: Any
    error: BaseException | None = None
    remarks: Sequence[Remark] = ()  # What it printed and warned in another process.


class _OneDevice(LocalTransport):
    def __init__(self, setup: Setup, spec: DeviceSpec, card: int) -> None:
        super().__init__(setup, takes_turns=False)
        self.specs[spec.target], self._own_card = spec, card

    def _card(self, target: Target) -> int:
        return self._own_card


class ItemRuntime(Runtime):
    """What an item's calls find as their runtime. It numbers its device 0, so one compilation suits them all."""

    _serves_items = True

    def __init__(self, spec: DeviceSpec, card: int, remap: Remap) -> None:
        super().__init__(ray=None)
        self.target = Target(spec.target.kind)
        self._remap = (
            remap if self.target.traits.is_host else tuple(sorted({**dict(remap), "CPU": self.target.kind}.items()))
        )
        self._loaded: list[Loaded] = []
        emit = EventBus()
        emit.add(lambda event: self._loaded.append(event) if type(event) is Loaded else None)
        self._transport = _OneDevice(Setup(None, self._remap, emit), replace(spec, target=self.target), card)
        self._engine = self._own_engine = Engine(self._transport)

    def _call(self, compiled: Compiled, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return run_here(compiled._prepare(args, kwargs, self._remap), self._own_engine, _CANCELLATION.get())

    def take_loaded(self) -> list[Loaded]:
        loaded, self._loaded = self._loaded, []
        return loaded


class Station:
    def __init__(self, runtime: ItemRuntime, shared: Shared, *, watches_generators: bool) -> None:
        """A generator that the function finds by itself would give each process the same numbers."""
        self.runtime = runtime
        self._shared = shared.changed(read_only)
        if not runtime.target.traits.is_host:
            self._shared = self._shared.changed(self._on_device)
        self.watch = Watch(self._shared, generators_of(shared.function) if watches_generators else ())

    def _on_device(self, array: Any) -> Any:
        try:
            return self.runtime.put(array, str(self.runtime.target))
        except TypeError:  # It holds text, say, which only Python can use.
            return array

    def run(
        self, rows: Sequence[tuple[Any, ...]], cancellation: Cancellation, said: Callable[[], Sequence[Remark]] = tuple
    ) -> list[Outcome]:
        """The outcomes of the first few rows. `said` gives the remarks since it was last asked."""
        outcomes: list[Outcome] = []

        def run_some() -> None:
            _CANCELLATION.set(cancellation)
            deadline = time.perf_counter() + BATCH_SECONDS
            for row in rows:
                try:
                    outcomes.append(Outcome(self._shared.call(row), None, said()))
                except (Exception, SystemExit, KeyboardInterrupt) as error:
                    cancellation.check()
                    outcomes.append(Outcome(None, error, said()))
                    break
                if time.perf_counter() > deadline:
                    break

        python_job(self.runtime, run_some).work(cancellation)
        self.watch.check()
        return outcomes
