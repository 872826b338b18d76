"""A device actor's endpoints: making their channels, through the same handshake as its links."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Sequence

from anfray.runtime.cluster.network import handshake
from anfray.runtime.cluster.network.links import map_segment, new_segment
from anfray.runtime.layout import Array
from anfray.runtime.meshes import ChannelEnd, Endpoint, ring_bytes

_MOST_RANKS = 1 << 12


def _caller_id(mesh: int, rank: int) -> int:
    return (mesh * _MOST_RANKS + rank) % 2**32


def _end(connection: socket.socket, rings: Array | None, is_caller: bool) -> ChannelEnd:
    if connection.family != socket.AF_UNIX:
        # A peer that computes takes no bytes for as long as it likes. The links are what notice a lost node.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)
    if rings is None:
        return ChannelEnd(connection, connection)
    return ChannelEnd(connection, connection, *rings.reshape(2, -1)[:: 1 if is_caller else -1])


class MeshEnds:
    def __init__(self, node: str, host: str, secret: bytes) -> None:
        self._node, self._secret = node, secret
        self.endpoints: dict[int, tuple[Endpoint, Sequence[int]]] = {}  # By mesh. Each with the peer of every rank.
        self._accepted: dict[int, ChannelEnd] = {}
        self._changed = threading.Condition()
        self.address = handshake.Listener(node, host, secret, self._accept).address

    def join(self, mesh: int, rank: int, addresses: Sequence[handshake.Address], peers: Sequence[int]) -> None:
        """It calls the lower ranks, and waits for the higher ones to call it."""
        called = [self._call(address, _caller_id(mesh, rank), len(peers)) for address in addresses[:rank]]
        callers = [_caller_id(mesh, other) for other in range(rank + 1, len(peers))]
        with self._changed:
            if not self._changed.wait_for(
                lambda: all(map(self._accepted.__contains__, callers)), 6 * handshake.SECONDS
            ):
                raise ConnectionError("another device did not connect to it")
            ends = [*called, None, *map(self._accepted.pop, callers)]
        self.endpoints[mesh] = Endpoint(rank, ends), peers

    def leave(self, mesh: int) -> None:
        if mesh in self.endpoints:
            self.endpoints.pop(mesh)[0].close()

    def _call(self, address: handshake.Address, me: int, members: int) -> ChannelEnd:
        connection = handshake.connect(address, self._node, self._secret, me)
        segment = new_segment(2 * ring_bytes(members)) if connection.family == socket.AF_UNIX else None
        if segment is None:
            connection.sendall(b".")
        else:
            socket.send_fds(connection, [b"."], [segment[0]])
            os.close(segment[0])
        return _end(connection, segment and segment[1], is_caller=True)

    def _accept(self, caller: int, connection: socket.socket, proof: bytes) -> None:
        connection.sendall(proof)
        rings = None
        for descriptor in socket.recv_fds(connection, 1, 1)[1]:
            rings = map_segment(descriptor)
            os.close(descriptor)
        with self._changed:
            self._accepted[caller] = _end(connection, rings, is_caller=False)
            self._changed.notify_all()
