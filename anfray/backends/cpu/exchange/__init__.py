"""Exchanges between the members of a team: native code, and the records that it shares with Python.

Each pair of members has a *channel*. On one node that is a ring in shared memory for each direction, with a socket
that only wakes a sleeper. Between nodes the socket carries the bytes.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from anfray.ops.exchange import Route

if TYPE_CHECKING:
    from anfray.backends.cpu import linker

FUNCTION = "anfray.exchange"
DONE, WAITING, STOPPED = range(3)  # WAITING: nothing has come for a while. Look for a cancel, and call again.
SEND, RECEIVE, KEEP = range(3)


class Channel(IntEnum):
    """The words of one member's record for a peer. An endpoint is its rank, then one such record for each rank."""

    SENT = SEND  # These three are the bytes done so far in the exchange at hand.
    RECEIVED = RECEIVE
    KEPT = KEEP
    BELL = 3  # The socket to write to,
    EAR = 4  # and the one to wait on.
    OWN_RING = 5  # The address of the ring that this member writes, or 0 between nodes.
    PEERS_RING = 6
    CAPACITY = 7  # Of each ring, a power of two.
    HAS_HUNG_UP = 8
    MESSAGES = 9  # Totals of what it has sent.
    BYTES = 10


CHANNEL_WORDS = 16


class Ring(IntEnum):
    """Offsets in bytes. What the two ends write lies in different cache lines."""

    WRITTEN = 0
    READ = 128
    WRITER_SLEEPS = 256
    WRITER_HAS_STOPPED = 264
    DATA = 384


class Task(IntEnum):
    """The words of one rank's part in a move."""

    KIND = 0
    PEER = 1
    ROW = 2  # Of the outgoing array, or for RECEIVE of the result.
    ROWS = 3
    KEPT_AT = 4  # For KEEP: the row of the result.


@functools.lru_cache(maxsize=256)
def tasks_of(route: Route) -> bytes:
    """Words: the number of ranks named, where each one's tasks begin and the last end, and the tasks, sends first."""
    source, source_row, destination, destination_row, rows = route.moves.T
    is_kept = source == destination
    sends = np.stack([source, np.where(is_kept, KEEP, SEND), destination, source_row, rows, destination_row], 1)
    receives = np.stack([destination, np.full_like(rows, RECEIVE), source, destination_row, rows, rows], 1)[~is_kept]
    tasks = np.concatenate([sends, receives])
    tasks = tasks[np.lexsort((tasks[:, 1], tasks[:, 0]))]
    ranks = int(tasks[:, 0].max(initial=-1)) + 1
    starts = ranks + 2 + len(Task) * np.searchsorted(tasks[:, 0], np.arange(ranks + 1))
    return np.concatenate([[ranks], starts, tasks[:, 1:].ravel()], dtype=np.int64).tobytes()


@functools.cache
def native_exchange() -> Callable[[int, bytes, int, int, int, int, Any], int]:
    """(endpoint, tasks, outgoing, result, bytes in a row, whether it has waited, a word to write) -> a status."""
    from anfray.backends.cpu import linker

    pointer, word = ctypes.c_void_p, ctypes.c_int64
    signature = ctypes.CFUNCTYPE(word, pointer, ctypes.c_char_p, pointer, pointer, word, word, pointer)
    return signature(linker.library(FUNCTION, _build)[FUNCTION])


def _build() -> linker.Image:
    from anfray.backends.cpu import engine
    from anfray.backends.cpu.exchange.library import write_library

    return engine.build_library(write_library)
