"""This process's connection to Ray, shared by its open runtimes: whoever made it ends it when the last one closes."""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.util import client

from anfray.api.errors import DeviceError

_EXIT_SECONDS = 5.0
_NO_CLIENT = "run on a node of the cluster, with 'auto' or HOST:PORT"


class Session:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = contextlib.ExitStack()
        self.started_here = False  # The cluster is this machine alone, and will not grow.

    def join(self, address: str) -> None:
        """If the process is already connected to a cluster, that one is used and left running."""
        with self._lock:
            if client.ray.is_connected():
                raise DeviceError(f"this process is connected through Ray Client: {_NO_CLIENT}")
            if not ray.is_initialized():
                self._undo.close()
                with contextlib.ExitStack() as undo, _keeping_sigterm():
                    undo.enter_context(_notices_on_stderr())
                    if address == "local":
                        _start(undo)
                    else:
                        _connect(address, undo)
                    self._undo, self.started_here = undo.pop_all(), address == "local"
            elif not self._users:
                self._undo.enter_context(_notices_on_stderr())
            elif self.started_here and address not in ("local", "auto"):
                raise DeviceError(
                    f"cannot join Ray at {address} while this process runs a local Ray for another runtime"
                )
            self._users += 1

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self.started_here = False
                self._undo.close()


SESSION = Session()


def _connect(address: str, undo: contextlib.ExitStack) -> None:
    if "://" in address:
        raise ValueError(f"{address!r} is a Ray Client address: {_NO_CLIENT}")
    if address == "auto" and "://" in (given := os.environ.get("RAY_ADDRESS", "")):
        raise DeviceError(f"cannot join Ray at RAY_ADDRESS={given!r}, which is a URL: unset it, and {_NO_CLIENT}")
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError, RuntimeError) as error:
        ray.shutdown()
        raise DeviceError(f"cannot join Ray at {address!r}: {error}") from None
    undo.callback(ray.shutdown)


def _start(undo: contextlib.ExitStack) -> None:
    """Start a Ray that listens on loopback alone and contacts nobody."""
    # A head asks the clouds' metadata addresses where it is, unless its home holds this file.
    home = undo.enter_context(tempfile.TemporaryDirectory(prefix="anfray-ray-"))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    real_home = str(Path.home())
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        # Ray would otherwise keep its token in a home, and its processes do not all have the same one.
        undo.callback(AuthenticationTokenLoader.instance().reset_cache)
        undo.enter_context(_environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)}))
        AuthenticationTokenLoader.instance().reset_cache()
    package_root = str(Path(__file__).parents[3])
    for_ray = {
        "HOME": home,
        "PYTHONPATH": os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), package_root))),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_enable_worker_prestart": "0",  # Workers started ahead have the wrong home, so nothing could use them.
        "RAY_prestart_worker_first_driver": "0",
        # At Ray's own 15, any other busy program would starve the actors.
        ray_constants.RAY_WORKER_NICENESS: os.environ.get(ray_constants.RAY_WORKER_NICENESS, "0"),
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",  # Despite its name, this is the switch for loopback alone.
    }
    # Ray read these from the environment when it was imported. With the second, a program under `uv run` would have
    # its whole folder uploaded, to make an environment that this machine has already.
    for name in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
        undo.callback(setattr, ray_constants, name, getattr(ray_constants, name))
        setattr(ray_constants, name, False)
    undo.callback(_stop, home)
    with _environment(for_ray):
        try:
            at_home = {"env_vars": {"HOME": real_home}}
            ray.init("local", include_dashboard=False, logging_level=logging.WARNING, runtime_env=at_home)
        except Exception as error:  # Ray raises the bare class when a busy machine takes over 30 seconds.
            raise DeviceError(f"cannot start Ray: {error}") from error


def _stop(home: str) -> None:
    """Ray's shutdown does not wait for workers and agents, so wait for them here."""
    processes = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.environ().get("HOME") == home:
                processes += [child, *child.children(recursive=True)]
    ray.shutdown(wait_for_processes=True)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _EXIT_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def _is_alive(process: Any) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


@contextlib.contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _notices_on_stderr() -> Iterator[None]:
    """Ray prints news such as a worker's death among the program's own output, and has no setting for that."""
    show = worker.print_to_stdstream

    def show_apart(batch: dict[str, Any], ignore_prefix: bool) -> None:
        is_rays_own = not str(batch.get("pid")).isdigit()  # What the user's tasks print stays where it was.
        show({**batch, "is_err": True} if is_rays_own else batch, ignore_prefix)

    worker.print_to_stdstream = show_apart  # type: ignore[assignment]
    try:
        yield
    finally:
        worker.print_to_stdstream = show


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """`ray.init` replaces the program's own handler."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
