"""What the coordinator and the devices have in common as actors. Their public methods are called through Ray."""

from __future__ import annotations

import os
import pickle
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from anfray.api.errors import Fault
from anfray.backends.cpu.cores import available_cores
from anfray.runtime.calls.messages import DRIVER
from anfray.runtime.cluster.network.connections import Connections
from anfray.runtime.cluster.network.handshake import Address
from anfray.runtime.cluster.network.protocol import LinkLost, Ping, Report
from anfray.runtime.jobs import Threads

_GRACE_SECONDS = 2.0  # For Ray to end the actor first, which it does without a warning.


class Hello(NamedTuple):
    address: Address
    pid: int
    cores: int  # That its process can keep busy.
    memory_kills: int  # On its node, before it started.


def memory_kills() -> int:
    """How many processes the kernel has killed for want of memory, in any container. Only Linux says."""
    with suppress(OSError), open("/proc/vmstat") as counts:
        return next((int(line.split()[1]) for line in counts if line.startswith("oom_kill ")), 0)
    return 0


class Peer(ABC):
    def __init__(self, me: int, secret: bytes, node: str, host: str) -> None:
        self.me = me
        self.threads = Threads("anfray-call")
        self.faults: dict[int, Fault] = {}  # By call, until it ends.
        self.connections = Connections(me, node, secret, self._dispatch, self._lost)
        self._address = self.connections.listen(host)

    def hello(self) -> Hello:
        return Hello(self._address, os.getpid(), available_cores(), memory_kills())

    def connect(self, peers: Mapping[int, Address]) -> None:
        for peer, address in peers.items():
            self.connections.connect(peer, address)

    def fault(self, call: int) -> bytes:
        fault = self.faults[call]
        try:
            pickled = pickle.dumps(fault)
            pickle.loads(pickled)
        except Exception:  # A library's exception that cannot be rebuilt: keep its nearest built-in class.
            kind = next(cls for cls in type(fault.error).__mro__ if cls.__module__ == "builtins")
            return pickle.dumps(Fault(kind(str(fault.error)), fault.location))
        return pickled

    @abstractmethod
    def load(self, pickled: bytes) -> tuple[int, int]:
        """Take a program. Returns the hits and misses in the cache of compiled code."""

    @abstractmethod
    def report(self, full: bool = False) -> Report:
        """It needs the connections' lock."""

    def _dispatch(self, peer: int, message: Any) -> None:
        if isinstance(message, Ping):
            self.connections.send(DRIVER, self.report(full=True))
        else:
            self._receive(peer, message)

    @abstractmethod
    def _receive(self, peer: int, message: Any) -> None: ...

    def _lost(self, peer: int, why: str) -> None:
        self.connections.send(DRIVER, LinkLost(peer, why))
        if peer == DRIVER:  # It has died, or given this actor up. Ray may be unable to reach this node to say so.
            leaving = threading.Timer(_GRACE_SECONDS, os._exit, (0,))
            leaving.daemon = True
            leaving.start()
