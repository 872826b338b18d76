"""The channels over which a team's members exchange values.

A *mesh* has an endpoint for each of a program's devices, and serves one call at a time. So calls in flight never wait
for each other's bytes. After a call that has not returned, bytes may be left in it, so it is closed and not used again.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from anfray.backends.cpu.exchange import CHANNEL_WORDS, STOPPED, WAITING, Channel, Ring, native_exchange, tasks_of
from anfray.ops.exchange import BUFFERED, PeerStopped, Route
from anfray.runtime.layout import Array

_RING_BYTES_OF_A_MEMBER = 1 << 20  # Shared out among its peers.


def ring_bytes(members: int) -> int:
    """For one direction of a channel, with its header."""
    return Ring.DATA + max(_RING_BYTES_OF_A_MEMBER >> (members - 1).bit_length(), 2 * BUFFERED)


class ChannelEnd(NamedTuple):
    bell: socket.socket
    ear: socket.socket
    own_ring: Array | None = None  # None between nodes.
    peers_ring: Array | None = None


class Endpoint:
    """One member's ends of its channels, by the peer's rank. It has None for its own."""

    def __init__(self, rank: int, ends: Sequence[ChannelEnd | None]) -> None:
        self.rank, self._ends = rank, {peer: end for peer, end in enumerate(ends) if end is not None}
        words = np.zeros(1 + len(ends) * CHANNEL_WORDS, np.int64)
        words[0], self.address = rank, words.ctypes.data
        self._channels = words[1:].reshape(len(ends), CHANNEL_WORDS)
        self._reported, self._reporting = np.zeros((len(ends), 2), np.int64), threading.Lock()
        for peer, (bell, ear, own, peers) in self._ends.items():
            self._channels[peer, [Channel.BELL, Channel.EAR]] = bell.fileno(), ear.fileno()
            if own is not None and peers is not None:
                fields = [Channel.OWN_RING, Channel.PEERS_RING, Channel.CAPACITY]
                self._channels[peer, fields] = own.ctypes.data, peers.ctypes.data, len(own) - Ring.DATA

    def exchange(self, route: Route, outgoing: Array, result: Array, cancelled: ctypes.c_int32) -> None:
        """For a device whose code is not the CPU's."""
        outgoing, row_bytes = np.ascontiguousarray(outgoing), result.itemsize * int(np.prod(result.shape[1:]))
        given = self.address, tasks_of(route), outgoing.ctypes.data, result.ctypes.data, row_bytes
        awaited = ctypes.byref(ctypes.c_int64())
        status = native_exchange()(*given, False, awaited)
        while status == WAITING:
            if cancelled.value:
                raise CancelledError
            status = native_exchange()(*given, True, awaited)
        if status == STOPPED:
            raise PeerStopped

    def stop(self) -> None:
        """This member has failed. Its peers still get what it has sent, and then PeerStopped."""
        for bell, _, own, _ in self._ends.values():
            with contextlib.suppress(OSError):  # The peer has gone.
                if own is None:
                    bell.shutdown(socket.SHUT_WR)
                else:
                    own[Ring.WRITER_HAS_STOPPED] = 1
                    bell.send(b"!", socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def take_counts(self) -> Iterator[tuple[int, int, int]]:
        """Each rank that it has sent to since the last time, with the messages and their bytes."""
        with self._reporting:
            totals = self._channels[:, [Channel.MESSAGES, Channel.BYTES]]
            counts, self._reported = totals - self._reported, totals
        return ((rank, messages, size) for rank, (messages, size) in enumerate(counts.tolist()) if messages)

    def close(self) -> None:
        """Once no member's code is running."""
        for bell, ear, _, _ in self._ends.values():
            bell.close()
            ear.close()


def mesh_in_process(members: int) -> list[Endpoint]:
    """Each member has one socket that all its peers ring, since a pair for each channel would be too many."""
    sockets = [socket.socketpair() for _ in range(members)]
    rings: Any = np.frombuffer(mmap.mmap(-1, members**2 * ring_bytes(members)), "u1").reshape(members, members, -1)

    def end(rank: int, peer: int) -> ChannelEnd | None:
        ends = sockets[peer][0], sockets[rank][1], rings[rank, peer], rings[peer, rank]
        return None if peer == rank else ChannelEnd(*ends)

    return [Endpoint(rank, [end(rank, peer) for peer in range(members)]) for rank in range(members)]
