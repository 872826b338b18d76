"""A device actor: its device, compiled programs and resident arrays, and the calls that are open on it."""

from __future__ import annotations

import pickle
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

from anfray.backends.cache import LOOKUPS
from anfray.backends.device import Device
from anfray.ir.nesting import room_to_recurse
from anfray.runtime.arrays import owned
from anfray.runtime.checkpoints.memory import Snapshot
from anfray.runtime.cluster import protocol
from anfray.runtime.cluster.device_call import DeviceCall, LoadedProgram
from anfray.runtime.cluster.peer import Peer
from anfray.runtime.cluster.protocol import DRIVER
from anfray.runtime.device_files import Reader, Writer
from anfray.runtime.layout import Array, Window, checksum, window_of
from anfray.runtime.specs import DeviceSpec
from anfray.runtime.tally import DeviceTally
from anfray.runtime.wire import Box
from anfray.vm.program import Program


class Worker(Peer):
    def __init__(self, me: int, secret: bytes, node: str, host: str) -> None:
        self._devices: dict[str, Device] = {}  # By backend.
        self._opening = threading.Lock()
        self._programs: dict[str, LoadedProgram] = {}
        self._residents: dict[int, Any] = {}
        self._calls: dict[int, DeviceCall] = {}
        self._latest_opened = 0
        self._tally = DeviceTally()
        self._sent: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])  # By peer: transfers and bytes.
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
    def load(self, pickled: bytes) -> tuple[int, int]:
        hits, misses = LOOKUPS.hits, LOOKUPS.misses
        program: Program = pickle.loads(pickled)
        device = self._device(program.backend)
        mine = [segment for segment in program.segments if segment.target == self._spec.target]
        self._programs[program.key] = LoadedProgram(
            device, {each.number: (each, device.compile(each.unit)) for each in mine}
        )
        return LOOKUPS.hits - hits, LOOKUPS.misses - misses

    def read_resident(self, key: int, read: Reader) -> tuple[Window, bytes]:
        array, device = owned(read()), self._devices["native"]
        self._residents[key] = array if device.shares_host_memory else device.upload(array)
        return window_of(array, 0), checksum(array)

    def write_resident(self, key: int, write: Writer) -> None:
        write(self._devices["native"].download(self._residents[key]))

    def write_value(self, call: int, number: int, write: Writer) -> None:
        write(self._call_with(call, [number]).values.elements(number))

    def capture(self, call: int, numbers: list[int], written: list[int]) -> tuple[Snapshot, dict[int, Array]]:
        values = self._call_with(call, written).values
        return values.capture(numbers), {number: values.elements(number) for number in written}

    def restore(self, call: int, snapshot: Snapshot) -> None:
        found = self._call_with(call, snapshot["needs"])
        restored = found.values.rebuild(snapshot)
        with self.hub.lock:
            found.by_number.update(restored)

    def _call_with(self, number: int, values: Iterable[int]) -> DeviceCall:
        """A request through Ray may overtake what it needs on the links."""

        def is_settled() -> bool:
            call = self._calls.get(number)
            return number <= self._latest_opened and (call is None or all(each in call.by_number for each in values))

        with self.hub.lock:
            self.hub.wait(is_settled)
            call = self._calls.get(number)
        self.hub.hand_back()
        if call is None:
            raise CancelledError
        return call

    def _figures(self, full: bool) -> dict[str, Any]:
        if (device := self._devices.get("native")) is None:
            return {}
        figures = {"work": self._tally.take(), "sent": dict(self._sent), "totals": Box(device.stats())}
        self._sent.clear()
        if full:
            figures["load"] = sum(len(call.unfinished) for call in self._calls.values()), device.memory_in_use()
        return figures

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
            call = self._calls[number] = DeviceCall(self, number, self._tally, self._sent)
        if kind == protocol.OPEN:
            self._latest_opened = number
            call.open(self._programs.get(message[2]) or LoadedProgram(self._devices["native"], {}), *message[2:])
        elif kind == protocol.BIND:
            call.values.add_resident(message[2], self._residents[message[3]])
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
            with self.hub.lock:
                self.hub.send(DRIVER, self.report(), (protocol.ANSWER, request, Box(value), problem))

        self.threads.start(answer)
