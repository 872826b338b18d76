"""Where a runtime's metrics go: to a port while it is open, and to a text file when it closes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from anfray.api.errors import Refusal

if TYPE_CHECKING:
    from wsgiref.simple_server import WSGIServer


class ExportError(OSError):
    """The port or the file cannot be had. `argument` names the one that the runtime was given."""

    def __init__(self, cause: OSError, argument: str, problem: str, advice: str) -> None:
        self.argument = argument
        self.refusal = Refusal(f"{problem}: {cause.strerror}", advice)
        super().__init__(cause.errno, f"{self.refusal.problem}\nTry: {advice}")


class Exporter:
    def __init__(self, port: int | None, host: str, file: str | os.PathLike[str] | None) -> None:
        if port is not None and (type(port) is not int or not 0 <= port < 1 << 16):
            raise ValueError(f"metrics_port is an int from 0 to 65535, not {port!r}")
        if not isinstance(host, str) or not host:
            raise ValueError(f"metrics_host is an address of this machine, or '0.0.0.0' for all, not {host!r}")
        # The node exporter reads no other suffix, and no file of the user's own is replaced by a slip.
        if file is not None and Path(file).suffix != ".prom":
            raise ValueError(f"metrics_file is a path that ends in .prom, not {os.fspath(file)!r}")
        from anfray.observe.metrics import Metrics

        self.metrics = Metrics()
        self._port, self._host = port, host
        self._file = None if file is None else Path(file).expanduser().absolute()
        self._server: WSGIServer | None = None
        self._pid: int | None = None  # Of the process that has it open.

    @property
    def port(self) -> int | None:
        return None if self._server is None else self._server.server_port

    def open(self) -> None:
        """The file is written now too, so that a wrong path is found before the work and not after it."""
        self._serve()
        self._pid = os.getpid()
        self._write()

    def close(self) -> None:
        if self._pid != os.getpid():
            return  # After a fork, the serving thread and the file are the parent's.
        server, self._server, self._pid = self._server, None, None
        if server is not None:
            server.shutdown()
            server.server_close()
        self.metrics.come_to_rest()
        self._write()

    def _serve(self) -> None:
        from prometheus_client import CollectorRegistry, start_http_server

        if self._port is None:
            return
        registry = CollectorRegistry(auto_describe=True)  # A scrape that names its series needs one, not a collector.
        registry.register(self.metrics)
        try:
            self._server, _ = start_http_server(self._port, self._host, registry)
        except OSError as error:
            problem = f"cannot serve metrics on port {self._port} of {self._host}"
            advice = "another metrics_port, or 0 for any free one, on a metrics_host that is this machine."
            raise ExportError(error, "metrics_port", problem, advice) from None

    def _write(self) -> None:
        from prometheus_client import write_to_textfile

        if self._file is None:
            return
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_to_textfile(str(self._file), self.metrics)
        except OSError as error:
            problem = f"cannot write metrics to {str(self._file)!r}"
            raise ExportError(
                error, "metrics_file", problem, "a metrics_file in a folder that can be written."
            ) from None
