"""The public `af.Runtime`: the runtime proper, which knows nothing of who watches it, with its metrics."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

from anfray import runtime
from anfray.observe.exporter import Exporter, ExportError


class Runtime(runtime.Runtime):
    """Where compiled calls run while it is open: on Ray actors, or with `ray=None` in this process.

    `devices` lists names such as `"GPU"`, or dicts with `kind` and options; by default, devices open as programs name
    them. `ray` is `"local"` to start Ray, or `"auto"` or an address to join it. `remap={"GPU": "CPU"}` runs one kind's
    work on another. Prometheus's metrics are served on `metrics_port` of `metrics_host`, and left in `metrics_file`.
    """

    def __init__(
        self,
        devices: Iterable[str | Mapping[str, Any]] | None = None,
        *,
        metrics_port: int | None = None,
        metrics_host: str = "127.0.0.1",
        metrics_file: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(devices, **options)
        self._exporter = None
        if metrics_port is not None or metrics_file is not None:
            self._exporter = Exporter(metrics_port, metrics_host, metrics_file)
            self._subscribe(self._exporter.metrics)

    @property
    def metrics_port(self) -> int | None:
        """The port that is being served, which the system chose if the runtime was given 0."""
        return None if self._exporter is None else self._exporter.port

    def start(self) -> Self:
        with self._lock:
            if self._exporter is None or self._engine is not None or self._jobs.closed:
                return super().start()
            try:
                self._exporter.open()  # First, since Ray takes seconds to start.
                return super().start()
            except BaseException:
                with suppress(ExportError):
                    self._exporter.close()
                raise

    def close(self) -> None:
        try:
            super().close()
        finally:
            if self._exporter is not None:
                self._exporter.close()

    def _abandon(self) -> None:
        super()._abandon()
        if self._exporter is not None:
            self._exporter.close()
