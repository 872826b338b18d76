"""`af.Runtime`, and the choice of runtime for each call."""

from __future__ import annotations

import atexit
import ctypes
import operator
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast
from weakref import WeakSet

import numpy as np

from anfray.api.errors import DeviceError, Fault, LeftToPython
from anfray.api.targets import Target, parse_target
from anfray.backends.device import Context
from anfray.boundary.classes import is_generator_class
from anfray.ir.types import SCALAR_TYPES
from anfray.runtime.arrays import DeviceArray, HeldArray, jit_disabled
from anfray.runtime.calls.transit import is_cupy
from anfray.runtime.calls.transport import Cancellation, Member, Setup
from anfray.runtime.device_files import DELIVERED, Delivery, Reader, Writer, deliverable
from anfray.runtime.engine import Engine
from anfray.runtime.events import CallEnded, EventBus, InFlight, Listener, Prepared, Totals
from anfray.runtime.invocation import Compiled, Invocation, Remap
from anfray.runtime.jobs import Job, Jobs
from anfray.runtime.local.transport import LocalTransport
from anfray.runtime.local.wiring import Wiring
from anfray.runtime.ordering import BORROWS, uses_of
from anfray.runtime.putting import Putting
from anfray.runtime.python_jobs import SERVING, python_job
from anfray.runtime.specs import read_devices, read_remap, remapped
from anfray.vm.program import Program

if TYPE_CHECKING:
    from anfray.runtime.checkpoints.keeper import Folder
    from anfray.runtime.maps.mapping import Map, Maps

_Wanted: TypeAlias = Mapping[int, Delivery] | None
_open: list[Runtime] = []  # In the order started.
# Calls outside any runtime. A program of one segment skips the engine, and is a plain call of its native code.
_in_process = LocalTransport(Setup(None, (), EventBus()), takes_turns=False)
_implicit = Engine(_in_process)
_direct = _in_process.direct
_PLAIN = frozenset((np.ndarray, *SCALAR_TYPES))
_NEVER_CANCELLED = ctypes.c_int32()  # Only a submitted call has a future to cancel it by.
os.register_at_fork(after_in_child=_in_process.after_fork)


def run_here(invocation: Invocation, engine: Engine = _implicit, cancellation: Cancellation | None = None) -> Any:
    """Run in this process, outside any runtime. An item of a map has an engine of its own."""
    inputs, transport = invocation.inputs, cast("LocalTransport", engine.transport)
    wiring = transport.direct.get(invocation.program.key)
    runner = wiring.run if wiring and _are_plain(inputs) else transport.runner_on_card(invocation)
    context = Context(invocation.host, sys.getrecursionlimit(), cancellation.flag if cancellation else _NEVER_CANCELLED)
    try:
        if runner is not None:
            outputs = runner(context, *inputs)
        else:
            outputs = engine.run(invocation, cancellation or Cancellation(), sys.getrecursionlimit())
    except Fault as fault:
        context.refresh_copies()
        errors = [invocation.error(fault)]
    else:
        return invocation.result(outputs)
    raise errors.pop()  # Out here, its context is what the caller is handling. No variable keeps it, and so this frame.


def _are_plain(inputs: Sequence[Any]) -> bool:
    """Whether the host's code can take them as they are."""
    return _PLAIN.issuperset(map(type, inputs)) or all(map(is_generator_class, set(map(type, inputs)) - _PLAIN))


def context_here(host: Callable[[int, tuple[Any, ...]], None]) -> Context:
    return Context(host, sys.getrecursionlimit(), _NEVER_CANCELLED)


def wiring_here(program: Program) -> Wiring | None:
    """How `run_here` runs it on plain inputs, if the program needs no VM and has run already."""
    return _direct.get(program.key)


def open_runtimes() -> list[Runtime]:
    """The very list that changes as they open and close."""
    return _open


def current_remap() -> Remap:
    """The remap that a call from this thread would be compiled with."""
    runtime = current()
    return () if runtime is None else runtime._remap


def devices_of(kind: str) -> tuple[Target, ...]:
    """What "kind:*" stands for in a call from this thread."""
    runtime = current()
    return (Target(kind),) if runtime is None else runtime._devices_of(kind)


def current() -> Runtime | None:
    """The thread's innermost runtime, else the process's latest."""
    if (serving := SERVING.get()) is not None or not _open:
        return serving
    thread, runtimes = threading.current_thread(), _open[::-1]
    return next((each for each in runtimes if each._thread is thread), runtimes[0] if runtimes else None)


class Runtime:
    """Where compiled calls run while it is open: on Ray actors, or with `ray=None` in this process.

    `devices` lists names such as `"GPU"`, or dicts with `kind` and options; by default, devices open as programs name
    them. `ray` is `"local"` to start Ray, or `"auto"` or an address to join it. `remap={"GPU": "CPU"}` runs one kind's
    work on another. With `checkpoints`, a folder, long calls are saved there, and resumed after a fault or a restart.
    Ray gets `start_timeout` seconds, by default 60, to start a device or to replace a lost one.
    """

    def __init__(
        self,
        devices: Iterable[str | Mapping[str, Any]] | None = None,
        *,
        ray: str | None = "local",
        remap: Mapping[str, str] | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        start_timeout: float | None = None,
    ) -> None:
        if ray is not None and (not isinstance(ray, str) or not ray):
            raise ValueError(f"ray is 'local', 'auto', an address or None, not {ray!r}")
        self._specs = None if devices is None else read_devices(devices)
        self._ray = ray
        self._remap = read_remap(remap)
        if checkpoints is not None and not (isinstance(checkpoints, str | os.PathLike) and os.fspath(checkpoints)):
            raise ValueError(f"checkpoints is the path of a folder, not {checkpoints!r}")
        self._checkpoints = None if checkpoints is None else Path(checkpoints).expanduser().absolute()
        if start_timeout is not None and (type(start_timeout) not in (int, float) or not start_timeout > 0):
            raise ValueError(f"start_timeout is a positive number of seconds, not {start_timeout!r}")
        self._start_timeout = start_timeout
        self._totals = Totals()
        self._emit = EventBus()
        self._emit.add(self._totals)
        self._seen: WeakSet[Program] = WeakSet()
        self._engine: Engine | None = None
        self._jobs = Jobs(lambda calls: self._emit(InFlight(calls)))
        self._maps: Maps | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.RLock()

    def start(self) -> Self:
        with self._lock:
            if self._jobs.closed:
                raise DeviceError("the runtime is closed: make a new one")
            if self._engine is not None:
                self._engine.transport.check_open()
                return self
            if self._checkpoints is not None:
                _make_writable_folder(self._checkpoints)
            setup = Setup(self._specs, self._remap, self._emit, self._checkpoints, self._start_timeout)
            if self._ray is None:
                engine = Engine(LocalTransport(setup))
            else:
                _require_ray()
                from anfray.runtime.cluster.transport import RayTransport

                engine = Engine(RayTransport(setup, self._ray))
            try:
                engine.transport.start()
            except BaseException:
                engine.close()
                raise
            self._engine, self._thread = engine, threading.current_thread()
            _open.append(self)
            atexit.register(self._abandon)  # After Ray's own, so that it runs before.
        return self

    def close(self) -> None:
        """Wait for pending calls, bring Parameters home, and stop whatever `start` started."""
        if self._engine is not None and self._engine.transport.pid != os.getpid():
            _open[:] = [each for each in _open if each is not self]  # The rest is the parent process's to close.
            return
        with self._lock:
            if self in _open:
                _open.remove(self)
                atexit.unregister(self._abandon)
            try:
                if self._maps is not None:
                    self._maps.close()
                self._jobs.close()
            finally:
                if self._engine is not None and not self._engine.transport.closed:
                    self._engine.close()

    def _abandon(self) -> None:
        """The interpreter is exiting: native code must not outlive it, and nobody is left to want Parameters back."""
        if self._engine is not None and self._engine.transport.pid == os.getpid():
            self._cancel_all()
            self._engine.shut_down()

    def _cancel_all(self) -> None:
        if self._maps is not None:
            self._maps.cancel_all()
        self._jobs.cancel_all()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self._cancel_all()
        self.close()

    @property
    def devices(self) -> list[Member]:
        return list(self._started().transport.members.values())

    @property
    def coordinator(self) -> Member:
        return self._started().transport.coordinator

    def stats(self) -> dict[str, float]:
        """Totals since the start. A device's own are named like `Ascend:0.simulated_seconds`."""
        return self._totals.read()

    def put(self, value: Any, device: str | Sequence[str], axis: int = 0) -> Any:
        """`value` with its arrays and sparse matrices, in nested tuples, lists and dicts too, copied to the device.

        With a list of devices, or `"CPU:*"` for all of a kind, each array is spread over them along `axis`.
        """
        is_one = isinstance(device, str) and not parse_target(device, may_be_every=True).is_every
        return Putting(self._usable().transport, self._named(device), None if is_one else operator.index(axis)).put(
            value
        )

    def _named(self, device: str | Sequence[str]) -> tuple[Target, ...]:
        names = device if isinstance(device, Sequence) and not isinstance(device, str) else [device]
        targets = [remapped(parse_target(name, may_be_every=True), self._remap) for name in names]
        devices = tuple(x for each in targets for x in (self._devices_of(each.kind) if each.is_every else [each]))
        if not devices or len(set(devices)) < len(devices):
            raise ValueError(f"an array is spread over one or more different devices, not {list(map(str, devices))}")
        return devices

    def submit(self, function: Compiled, /, *args: Any) -> Future[Any]:
        """Start a call of a compiled function. The future can be cancelled while it runs."""
        if not hasattr(function, "_prepare"):
            raise TypeError(f"submit takes a function compiled with af.jit, not {function!r}")
        if jit_disabled() and callable(function):
            self._usable()
            return self._jobs.finished(lambda: function(*args))
        try:
            job = self._job(function, args, {})
        except LeftToPython:
            job = python_job(self, lambda: function(*args))  # type: ignore[operator]
        return self._jobs.start(job)

    def map(
        self, function: Callable[..., Any], /, *iterables: Iterable[Any], devices: str | Iterable[str] | None = None
    ) -> Iterator[Any]:
        """Like `Executor.map`: each item runs whole on the next free device, and the results come in order.

        `devices` is a name, such as `"GPU:*"`, or a list of them. By default, all of the function's kind.
        """
        if not callable(function) or not iterables:
            raise TypeError("map takes a function, and then an iterable for each of its arguments")
        self._usable()
        if jit_disabled() or getattr(SERVING.get(), "_serves_items", False):  # An item's own map would wait for it.
            return map(function, *iterables)
        return self._map(function, iterables, devices).results()

    def _map(
        self,
        function: Any,
        iterables: Sequence[Iterable[Any]],
        devices: Any,
        name: str | None = None,
        total: int | None = None,
    ) -> Map:
        from anfray.runtime.maps.mapping import Map, Maps

        with self._lock:
            self._maps = self._maps or Maps(self._usable().transport)
        return Map(self._maps, function, iterables, self._maps.targets(function, devices), name, total)

    def _subscribe(self, listener: Listener, *, spans: bool = False) -> None:
        """Hear the runtime's `events` from now on. `spans` asks for one for each External, which costs time."""
        self._emit.add(listener, spans)

    def _read_on(self, device: str, read: Reader) -> DeviceArray:
        """The array that the device's own process gets from `read`."""
        if jit_disabled():
            held: DeviceArray = self.put(read(), device)
            return held
        target = remapped(parse_target(device), self._remap)
        return DeviceArray(*self._usable().transport.read_on(target, read), target)

    def _call_and_write(
        self, function: Compiled, args: tuple[Any, ...], writers: Mapping[int, tuple[str, Writer]]
    ) -> tuple[Any, ...]:
        """Call a function that returns a tuple, and have devices write some of its items. Those become None.

        No later call may use the resident arrays among `args`: they may be too large for the caller to back up.
        """
        transport = self._usable().transport
        wanted = {i: Delivery(remapped(parse_target(on), self._remap), write) for i, (on, write) in writers.items()}
        job = None
        with suppress(LeftToPython):
            job = None if jit_disabled() else self._job(function, args, {}, wanted)
        result = function(*args) if job is None else self._jobs.run(job, here=transport.is_in_process)  # type: ignore[operator]
        for index, (target, write) in wanted.items():
            if (item := result[index]) is DELIVERED:
                continue
            if not isinstance(item, np.ndarray | HeldArray):
                raise TypeError(f"a device can write only an array, not a {type(item).__name__}")
            holding = item._holding if isinstance(item, HeldArray) else None
            if holding is None or holding.keeper is not transport or holding.target != target:
                holding = transport.hold(np.asarray(item), target)
            transport.write_from(holding, write)
        return tuple(None if index in wanted else item for index, item in enumerate(result))

    def _call(self, compiled: Compiled, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._jobs.run(self._job(compiled, args, kwargs), here=self._started().transport.is_in_process)

    def _job(self, compiled: Compiled, args: tuple[Any, ...], kwargs: dict[str, Any], wanted: _Wanted = None) -> Job:
        engine = self._usable()
        BORROWS.wait_for_rebinding()
        asked = time.perf_counter()

        def prepare(keywords: dict[str, Any]) -> Invocation:
            serving = SERVING.set(self)  # It decides what "CPU:*" is, though it may not be the current runtime.
            try:
                return compiled._prepare(args, keywords, self._remap)
            finally:
                SERVING.reset(serving)

        sliced = None
        # A CuPy array that is written in place has no way back.
        if self._checkpoints is not None and not any(map(is_cupy, (*args, *kwargs.values()))):
            from anfray.runtime.checkpoints.call import SlicedCall

            sliced = SlicedCall(compiled, args, kwargs, prepare)
        invocation = prepare(kwargs) if sliced is None else sliced.first
        self._emit(Prepared(invocation.program.name, time.perf_counter() - asked, invocation.program in self._seen))
        self._seen.add(invocation.program)
        if wanted is not None:
            invocation.deliveries, invocation.last_use = (
                deliverable(invocation, wanted),
                not (sliced and sliced.may_pause),
            )
        depth_limit = sys.getrecursionlimit()

        def work(cancellation: Cancellation) -> Any:
            def serve(each: Invocation) -> Any:
                try:
                    outputs = engine.run(each, cancellation, depth_limit)
                except Fault as fault:
                    errors = [each.error(fault)]
                else:
                    return each.result(outputs)
                raise errors.pop()

            began, outcome = time.perf_counter(), "raised"
            try:
                if sliced is None:
                    result = serve(invocation)
                else:
                    result = sliced.run(self._folder(), serve, writes_in_place=engine.transport.is_in_process)
                outcome = "returned"
                return result
            except (CancelledError, KeyboardInterrupt):
                outcome = "cancelled"
                raise
            finally:
                self._emit(CallEnded(invocation.program.name, outcome, time.perf_counter() - began))

        return Job(work, uses_of(invocation.inputs, invocation.program.inputs), invocation.rebinds)

    def _devices_of(self, kind: str) -> tuple[Target, ...]:
        """If none are listed or open, the first, which then opens or is reported missing."""
        return tuple(sorted(each for each in self._started().transport.members if each.kind == kind)) or (Target(kind),)

    def _folder(self) -> Folder:
        from anfray.runtime.checkpoints.keeper import Folder

        assert self._checkpoints is not None
        return Folder(self._checkpoints, self._emit, self._usable().transport)

    def _started(self) -> Engine:
        if self._engine is None:
            raise DeviceError("the runtime is not started: use it in a `with` block, or call start()")
        return self._engine

    def _usable(self) -> Engine:
        engine = self._started()
        engine.transport.check_open()
        return engine


def _require_ray() -> None:
    if find_spec("ray") is None:
        raise DeviceError(
            "Ray is not installed. It has no release for Python 3.15, so anfray leaves it out there: use Python 3.14"
            " or earlier, or stay in this process with ray=None or --ray none"
        )


def _make_writable_folder(folder: Path) -> None:
    import tempfile

    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise type(error)(f"checkpoints cannot be written in {str(folder)!r}: {error.strerror}") from None
