"""A device actor: its device, compiled programs and resident arrays, and the calls that are open on it."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from anfray.backends.device import Device
from anfray.ir.nesting import room_to_recurse
from anfray.runtime.cluster import protocol
from anfray.runtime.cluster.device_call import DeviceCall, LoadedProgram
from anfray.runtime.cluster.peer import Peer
from anfray.runtime.cluster.protocol import DRIVER
from anfray.runtime.cluster.wire import Box
from anfray.runtime.specs import DeviceSpec
from anfray.vm.program import Program


class Worker(Peer):
    def __init__(self, me: int, secret: bytes, node: str, host: str) -> None:
        self._devices: dict[str, Device] = {}  # By backend.
        self._opening = threading.Lock()
        self._programs: dict[str, LoadedProgram] = {}
        self._residents: dict[int, Any] = {}
        self._calls: dict[int, DeviceCall] = {}
        self._latest_opened = 0
        super().__init__(me, secret, node, host)

    def open(self, spec: DeviceSpec, cores: int) -> None:
        from threadpoolctl import threadpool_limits

        self._spec = replace(spec, cores=cores)
        threadpool_limits(cores)  # For library calls. Ray sized NumPy's pool by the cores reserved, which may be none.
        self._device("native")

    def _device(self, backend: str) -> Device:
        with self._opening:
            if backend not in self._devices:
                self._devices[backend] = self._spec.open(backend, card=0)  # Ray shows an actor only its own card.
            return self._devices[backend]

    @room_to_recurse()
    def load(self, pickled: bytes) -> None:
        program: Program = pickle.loads(pickled)
        device = self._device(program.backend)
        mine = [segment for segment in program.segments if segment.target == self._spec.target]
        self._programs[program.key] = LoadedProgram(
            device, {each.number: (each, device.compile(each.unit)) for each in mine}
        )

    def _receive(self, peer: int, message: list[Any]) -> None:
        kind, number = message[0], message[1]
        if kind >= protocol.HOLD:
            self._serve(kind, number, *message[2:])
            return
        call = self._calls.get(number)
        if call is None:
            # The driver opens calls in order. So a peer is early for a later number, and too late for another.
            if number <= self._latest_opened:
                return
            call = self._calls[number] = DeviceCall(self, number)
        if kind == protocol.OPEN:
            key, depth_limit, coordinator = message[2:]
            self._latest_opened = number
            native = self._devices["native"]
            call.open(self._programs.get(key) or LoadedProgram(native, {}), native, depth_limit, coordinator)
        elif kind == protocol.BIND:
            call.bind(message[2], self._residents[message[3]])
        else:
            call.receive(peer, message)
            if kind == protocol.END:
                del self._calls[number]

    def _serve(self, kind: int, request: int, key: Any, array: Any = None) -> None:
        device = self._devices["native"]
        if kind == protocol.UNLOAD:
            self._programs.pop(key, None)
        elif kind == protocol.DROP:
            self._residents.pop(key, None)
        elif kind == protocol.HOLD:
            self._answer(request, lambda: self._residents.update({key: device.upload(array)}))
        else:
            self._answer(request, lambda: device.download(self._residents[key]))

    def _answer(self, request: int, work: Callable[[], Any]) -> None:
        def answer() -> None:
            try:
                value, problem = work(), None
            except Exception as error:
                value, problem = None, str(error) or repr(error)
            totals = Box(self._devices["native"].stats())
            with self.hub.lock:
                self.hub.send(DRIVER, (protocol.ANSWER, request, Box(value), problem, totals))

        self.threads.start(answer)
