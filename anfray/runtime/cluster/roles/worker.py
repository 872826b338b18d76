"""A device actor: its device, compiled programs and resident arrays, and the calls that are open on it."""

from __future__ import annotations

import pickle
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

from anfray.backends.cache import LOOKUPS
from anfray.backends.device import Device
from anfray.backends.timings import LEDGER, timed_if_profiled
from anfray.ir.compiling import compiling
from anfray.runtime.arrays import owned
from anfray.runtime.calls.messages import DRIVER, Bind, End, Request
from anfray.runtime.cluster.network.handshake import Address
from anfray.runtime.cluster.network.protocol import (
    Answer,
    Drop,
    Fetch,
    Hold,
    LeaveMesh,
    Open,
    PassOn,
    Report,
    Trouble,
    Unload,
)
from anfray.runtime.cluster.roles import library_output
from anfray.runtime.cluster.roles.device_call import DeviceCall, LoadedProgram
from anfray.runtime.cluster.roles.mesh_ends import MeshEnds
from anfray.runtime.cluster.roles.peer import Peer
from anfray.runtime.device_files import Reader, Writer
from anfray.runtime.layout import Window, checksum, window_of
from anfray.runtime.specs import DeviceSpec
from anfray.runtime.tally import DeviceTally
from anfray.runtime.turns import Turns
from anfray.vm.program import Program

_OUTSIDE_CALLS = frozenset((Unload, Drop, Hold, Fetch, PassOn, LeaveMesh))


class Worker(Peer):
    def __init__(self, me: int, secret: bytes, node: str, host: str) -> None:
        self._devices: dict[str, Device] = {}  # By backend.
        self._opening = threading.Lock()
        self._programs: dict[str, LoadedProgram] = {}
        self._residents: dict[int, Any] = {}
        self._calls: dict[int, DeviceCall] = {}
        self._map_host: object = None
        self._latest_opened = 0
        self._tally = DeviceTally()
        self._sent: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])  # By peer: transfers and bytes.
        self._network = node, host, secret
        self._meshes: MeshEnds | None = None
        super().__init__(me, secret, node, host)

    def open(self, spec: DeviceSpec, cores: int) -> None:
        from threadpoolctl import threadpool_limits

        self._spec = replace(spec, cores=cores)
        threadpool_limits(cores)  # For library calls. Ray sized NumPy's pool by the cores reserved, which may be none.
        device = self._device("native")
        self._turns = None if device.cores is None else Turns(device.cores)
        library_output.redirect()

    def _device(self, backend: str) -> Device:
        with self._opening:
            if backend not in self._devices:
                self._devices[backend] = self._spec.open(backend, card=0)  # Ray shows an actor only its own card.
            return self._devices[backend]

    @compiling()
    def load(self, pickled: bytes) -> tuple[int, int]:
        hits, misses = LOOKUPS.hits, LOOKUPS.misses
        program: Program = pickle.loads(pickled)
        device = self._device(program.backend)
        mine = [segment for segment in program.segments if segment.target == self._spec.target]
        compiled = {
            each.number: (each, timed_if_profiled(device.compile(each.unit), each, program.mesh)) for each in mine
        }
        self._programs[program.key] = LoadedProgram(device, compiled, self._turns)
        return LOOKUPS.hits - hits, LOOKUPS.misses - misses

    def mesh_address(self) -> Address:
        with self._opening:
            self._meshes = self._meshes or MeshEnds(*self._network)
        return self._meshes.address

    def join(self, mesh: int, rank: int, addresses: Sequence[Address], peers: Sequence[int]) -> None:
        assert self._meshes is not None
        self._meshes.join(mesh, rank, addresses, peers)

    def read_resident(self, key: int, read: Reader) -> tuple[Window, bytes]:
        array, device = owned(read()), self._devices["native"]
        self._residents[key] = array if device.shares_host_memory else device.upload(array)
        return window_of(array, 0), checksum(array)

    def write_resident(self, key: int, write: Writer) -> None:
        write(self._devices["native"].download(self._residents[key]))

    def for_map(self, method: str, *args: Any) -> Any:
        from anfray.runtime.cluster.roles.map_host import MapHost

        with self._opening:
            self._map_host = self._map_host or MapHost(self._spec, self._tally)
        return getattr(self._map_host, method)(*args)

    def answer(self, request: Request) -> None:
        self._call_with(request.call, request.needs).values.answer(request)

    def _call_with(self, number: int, values: Iterable[int]) -> DeviceCall:
        """A request through Ray may overtake what it needs on the links."""

        def is_settled() -> bool:
            call = self._calls.get(number)
            return number <= self._latest_opened and (call is None or all(each in call.by_number for each in values))

        with self.connections.lock:
            self.connections.wait(is_settled)
            call = self._calls.get(number)
        self.connections.hand_back()
        if call is None:
            raise CancelledError
        return call

    def report(self, full: bool = False) -> Report:
        if (device := self._devices.get("native")) is None:
            return Report()
        sent = list(self._sent.items())
        self._sent.clear()
        queued = (len(call.unfinished) for call in self._calls.values())
        load = (sum(queued), device.memory_in_use(), self._tally.loops()) if full else ()
        endpoints = list(self._meshes.endpoints.values()) if self._meshes else []
        exchanged = [(peers[rank], counts) for end, peers in endpoints for rank, *counts in end.take_counts()]
        return Report(0, self._tally.take(), sent, device.stats(), load, exchanged, LEDGER.take_as_text())

    def _receive(self, peer: int, message: Any) -> None:
        kind = type(message)
        if kind not in _OUTSIDE_CALLS:
            self._to_call(peer, message)
        elif kind is Unload:
            self._programs.pop(message.program, None)
        elif kind is LeaveMesh:
            if self._meshes is not None:
                self._meshes.leave(message.mesh)
        elif kind is Drop:
            self._residents.pop(message.resident, None)
        else:
            self.threads.start(lambda: self._hold_or_fetch(message))

    def _to_call(self, peer: int, message: Any) -> None:
        number = message.call
        if (call := self._calls.get(number)) is None:
            # The driver opens calls in order. So a peer is early for a later number, and too late for another.
            if number <= self._latest_opened:
                return
            call = self._calls[number] = DeviceCall(self, number, self._tally, self._sent, self._residents)
        if (kind := type(message)) is Open:
            self._latest_opened = number
            program = self._programs.get(message.program) or LoadedProgram(self._devices["native"], {}, None)
            endpoint, _ = self._meshes.endpoints.get(message.mesh, (None, ())) if self._meshes else (None, ())
            call.open(program, message, endpoint)
        elif kind is Bind:
            call.receive(peer, message._replace(array=self._residents[message.array]))
        else:
            call.receive(peer, message)
            if kind is End:
                del self._calls[number]

    def _hold_or_fetch(self, request: Hold | Fetch | PassOn) -> None:
        device = self._devices["native"]
        reply: Answer | Trouble
        try:
            if isinstance(request, Hold):
                self._residents[request.resident] = device.upload(request.array)
                reply = Answer(request.call, request.array.nbytes)
            elif isinstance(request, PassOn):
                hold = Hold(request.call, request.copy, device.download(self._residents[request.resident]))
                with self.connections.lock:
                    self.connections.send(request.peer, hold)
                return
            else:
                reply = Answer(request.call, device.download(self._residents[request.resident]))
        except Exception as error:
            reply = Trouble(request.call, str(error) or repr(error), is_last=True)
        with self.connections.lock:
            self.connections.send(DRIVER, self.report(), reply)
