"""One link to a peer: frames over a socket that never blocks, with large payloads in shared memory on one node."""

from __future__ import annotations

import array
import ctypes
import functools
import itertools
import mmap
import os
import socket
import struct
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from anfray.runtime.layout import Array, Window, view_at, window_of
from anfray.runtime.wire import Wire

HEADER = struct.Struct("<BIQI")  # Kind, bytes of msgpack, bytes of payload, shared segment.
INLINE, SHARED, NEW_SEGMENT, SEGMENT_FREE, SEGMENT_GONE = range(5)

MAX_BODY = 1 << 30
MAX_PAYLOAD = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
COPIED_BELOW = 1 << 16  # `send` has copied a smaller payload when it returns. A larger one may be read later.
SHARED_FROM = 1 << 18
_MAX_SEGMENTS = 128  # Each costs both ends a file descriptor.
_MAX_IDLE_BYTES = 256 << 20
_READ_SIZE = 1 << 16
_LIBC, _CLOSE_ON_EXEC = ctypes.CDLL(None), 1
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(4 * array.array("i").itemsize)


class BrokenLink(Exception):
    """The peer has gone, or has sent something malformed."""


class _Lease:
    """Keeps a peer's segment mapped while arrays lie in it, and then lets the peer use it again."""

    def __init__(self, segment: Array, give_back: Callable[[], None]) -> None:
        self._segment, self._give_back = segment, give_back

    def __del__(self) -> None:
        self._give_back()


class Link:
    """Its owner serialises all use. `defer(frame)` has the owner `write` a frame soon, and works in a finaliser."""

    def __init__(self, connection: socket.socket, defer: Callable[[bytes], None], lends: bool) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.outbox: deque[tuple[memoryview, int | None]] = deque()  # Bytes not yet sent, with a descriptor.
        self._same_node = connection.family == socket.AF_UNIX
        self._defer = defer
        self._lends = lends  # Whether arrays received may stay in the sender's shared memory.
        self._wire = Wire()
        self._numbers = itertools.count(1)
        self._mine: dict[int, Array] = {}
        self._idle: list[int] = []  # Fresh pages cost more than the copy, so segments are used again.
        self._theirs: dict[int, Array] = {}
        self._descriptors: deque[int] = deque()
        self._inbox = bytearray()
        self._partial: tuple[bytearray, Array, int] | None = None  # A body, its payload, and how much has come.

    def close(self) -> None:
        self.socket.close()
        for descriptor in (*self._descriptors, *(each for _, each in self.outbox if each is not None)):
            os.close(descriptor)
        for held in (self._descriptors, self.outbox, self._mine, self._theirs):
            held.clear()

    def send(self, messages: list[Any]) -> None:
        body, arrays, size = self._wire.pack(messages)
        if len(body) > MAX_BODY:
            raise ValueError(f"a value of {len(body)} bytes, arrays apart, is too large to send to another process")
        if size >= SHARED_FROM and self._same_node and self._send_shared(body, arrays, size):
            return
        pieces: list[Any] = [HEADER.pack(INLINE, len(body), size, 0) + body]
        end = 0
        for offset, turned in arrays:
            elements = turned.tobytes() if size < COPIED_BELOW else np.ascontiguousarray(turned).reshape(-1).view("u1")
            pieces += (bytes(offset - end), elements)
            end = offset + turned.nbytes
        for piece in [b"".join(pieces)] if size < COPIED_BELOW else pieces:
            self.write(piece)

    def _send_shared(self, body: bytes, arrays: list[tuple[int, Array]], size: int) -> bool:
        descriptor = None
        number = next((each for each in reversed(self._idle) if size <= len(self._mine[each]) <= 2 * size), None)
        if number is not None:
            self._idle.remove(number)
        elif len(self._mine) < _MAX_SEGMENTS and (made := new_segment(size)) is not None:
            number = next(self._numbers)
            descriptor, self._mine[number] = made
        else:
            return False
        for offset, turned in arrays:
            np.ndarray(turned.shape, turned.dtype, self._mine[number], offset)[...] = turned
        kind = SHARED if descriptor is None else NEW_SEGMENT
        self.write(HEADER.pack(kind, len(body), size, number) + body, descriptor)
        return True

    def write(self, data: Any, descriptor: int | None = None) -> None:
        if len(data):
            self.outbox.append((memoryview(data), descriptor))
            self.flush()

    def flush(self) -> None:
        try:
            while self.outbox:
                data, descriptor = self.outbox[0]
                if descriptor is None:
                    sent = self.socket.send(data)
                else:
                    sent = socket.send_fds(self.socket, [data], [descriptor])
                    os.close(descriptor)
                if sent == len(data):
                    self.outbox.popleft()
                else:
                    self.outbox[0] = (data[sent:], None)
        except BlockingIOError:
            return
        except OSError as error:
            raise BrokenLink(str(error)) from None

    def receive(self) -> list[Any]:
        """The messages that one read completes."""
        try:
            return self._read_frames() if self._partial is None else self._read_payload(*self._partial)
        except BlockingIOError:
            return []
        except (OSError, ValueError, TypeError, LookupError, MemoryError, OverflowError, RecursionError) as error:
            raise BrokenLink(f"{type(error).__name__}: {error}") from None

    def _read_payload(self, body: bytearray, payload: Array, filled: int) -> list[Any]:
        count = self.socket.recv_into(payload[filled:].data)
        if not count:
            raise BrokenLink("it closed the link")
        self._partial = (body, payload, filled + count) if filled + count < len(payload) else None
        return [] if self._partial else self._wire.unpack(body, payload)

    def _read_frames(self) -> list[Any]:
        data, ancillary, _, _ = self.socket.recvmsg(_READ_SIZE, _DESCRIPTOR_SPACE)
        for _, _, descriptors in ancillary:
            self._descriptors.extend(array.array("i", descriptors))
        if not data:
            raise BrokenLink("it closed the link")
        inbox, messages = self._inbox, []
        inbox += data
        while len(inbox) >= HEADER.size:
            kind, length, size, number = HEADER.unpack_from(inbox)
            if kind > SEGMENT_GONE or length > MAX_BODY or size > MAX_PAYLOAD:
                raise BrokenLink("it sent a malformed frame")
            end = HEADER.size + length
            if len(inbox) < end:
                break
            body, payload = inbox[HEADER.size : end], None
            if kind == INLINE and size:
                payload = np.empty(size, "u1")
                filled = min(size, len(inbox) - end)
                payload.data[:filled] = inbox[end : end + filled]
                end += filled
                self._partial = (body, payload, filled) if filled < size else None
            elif kind != INLINE:
                payload = self._take_shared(kind, number, size)
            del inbox[:end]
            if length and self._partial is None:
                messages += self._wire.unpack(body, payload)
        return messages

    def _take_shared(self, kind: int, number: int, size: int) -> Array | None:
        if kind == SEGMENT_GONE:
            del self._theirs[number]
            return None
        if kind == SEGMENT_FREE:
            self._idle.append(number)
            while len(self._idle) > _MAX_SEGMENTS // 4 or sum(len(self._mine[n]) for n in self._idle) > _MAX_IDLE_BYTES:
                oldest = self._idle.pop(0)
                del self._mine[oldest]
                self.write(HEADER.pack(SEGMENT_GONE, 0, 0, oldest))
            return None
        if kind == NEW_SEGMENT:
            descriptor = self._descriptors.popleft()
            try:
                self._theirs[number] = map_segment(descriptor)
            finally:
                os.close(descriptor)
        segment = self._theirs[number]
        if size > len(segment):
            raise BrokenLink("it sent a payload larger than its segment")
        free = HEADER.pack(SEGMENT_FREE, 0, 0, number)
        if not self._lends:
            copy = segment[:size].copy()
            self.write(free)
            return copy
        lease = _Lease(segment, functools.partial(self._defer, free))
        return view_at(Window("|u1", window_of(segment).offset, (size,), (1,)), lease, writable=True)


def new_segment(size: int) -> tuple[int, Array] | None:
    """Its descriptor and its memory, or None if the system has no more: the socket will do."""
    descriptor: int = _LIBC.memfd_create(b"anfray", _CLOSE_ON_EXEC)  # Conda's builds of Python lack `os.memfd_create`.
    if descriptor < 0:
        return None
    try:
        os.posix_fallocate(descriptor, 0, size)  # Writing to a page that cannot be had would be SIGBUS.
        return descriptor, map_segment(descriptor)
    except OSError:
        os.close(descriptor)
        return None


def map_segment(descriptor: int) -> Array:
    return np.frombuffer(mmap.mmap(descriptor, 0, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE), "u1")
