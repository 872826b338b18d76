"""The native exchange. It takes turns at all of a member's sends and receives, so two large sends cannot block."""

from __future__ import annotations

import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, Type
from anfray.backends.cpu.exchange import (
    CHANNEL_WORDS,
    DONE,
    FUNCTION,
    KEEP,
    RECEIVE,
    SEND,
    STOPPED,
    WAITING,
    Channel,
    Ring,
    Task,
)
from anfray.backends.cpu.support.records import WORD, Field, call, pause

# A member that waits spins for some microseconds, then offers its core to others for about a millisecond, since
# waking costs more than a small trip does, and then sleeps.
_SPINS, _YIELDS, _SLEEP_MILLISECONDS = 100, 1500, 50
_PIECES_IN_A_RING = 4  # So that the reader copies one while the writer copies the next.
_NOW = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL
_HUNG_UP = select.POLLERR | select.POLLHUP | select.POLLNVAL | select.POLLRDHUP
_SHORT = Type("i", 16)


class _Watched:
    """A `struct pollfd`."""

    socket = Field(0, I32)
    wanted = Field(4, _SHORT)
    found = Field(6, _SHORT)
    BYTES = 8


def _word(position: int, type_: Type = I64) -> Field:
    return Field(position * WORD, type_)


class _Part:
    """One task, with its channel."""

    def __init__(self, task: LlvmValue, endpoint: LlvmValue, row_bytes: LlvmValue) -> None:
        self.task, self.kind = task, _word(Task.KIND).get(task)
        self.channel = endpoint + (_word(Task.PEER).get(task) * CHANNEL_WORDS + 1) * WORD
        self.progress = self.channel + self.kind * WORD
        self.size, self.done = _word(Task.ROWS).get(task) * row_bytes, task.function.load(I64, self.progress)
        self.offset = _word(Task.ROW).get(task) * row_bytes + self.done
        self.own_ring = _word(Channel.OWN_RING, PTR).get(self.channel)
        self.peers_ring = _word(Channel.PEERS_RING, PTR).get(self.channel)

    def socket(self, which: Channel) -> LlvmValue:
        return _word(which).get(self.channel).to(I32)


def _through_ring(f: LlvmFunction, part: _Part, memory: LlvmValue, is_send: bool) -> LlvmValue:
    """Copies what it can, and gives the number of bytes."""
    ring, capacity = part.own_ring if is_send else part.peers_ring, _word(Channel.CAPACITY).get(part.channel)
    own, peers = (Field(Ring.WRITTEN), Field(Ring.READ))[:: 1 if is_send else -1]
    position = own.get(ring)
    ready = peers.get_atomic(ring) - position + (capacity if is_send else 0)
    at = position & (capacity - 1)
    count = f.intrinsic("smin", part.size - part.done, ready)
    count = f.intrinsic("smin", count, f.intrinsic("smin", capacity - at, capacity // _PIECES_IN_A_RING))
    with f.when(count > 0):
        call(f, "memcpy", PTR, *(ring + Ring.DATA + at, memory)[:: 1 if is_send else -1], count)
        own.update_atomic(ring, "xchg", position + count)
        sleeps = Field(Ring.WRITER_SLEEPS)
        with f.when(sleeps.get_atomic(part.peers_ring).ne(0), likely=False):
            sleeps.update_atomic(part.peers_ring, "xchg", 0)
            call(f, "send", I64, part.socket(Channel.BELL), ring, 1, f.const(I32, _NOW))
    return count


def _advance(f: LlvmFunction, part: _Part, memory: LlvmValue, is_send: bool) -> LlvmValue:
    count, has_stopped = f.variable(I64), f.variable(BOOL, _word(Channel.HAS_HUNG_UP).get(part.channel).ne(0))
    with f.when(part.own_ring.ne(0)) as otherwise:
        # Read before the ring is, or what the peer sent just before it stopped could be missed.
        has_stopped.set(has_stopped.get() | Field(Ring.WRITER_HAS_STOPPED).get_atomic(part.peers_ring).ne(0))
        count.set(_through_ring(f, part, memory, is_send))
        otherwise()
        given = part.socket(Channel.EAR), memory, part.size - part.done, f.const(I32, _NOW)
        count.set(f.intrinsic("smax", call(f, "send" if is_send else "recv", I64, *given), 0))  # `poll` tells errors.
    with f.when(count.get().eq(0) & has_stopped.get(), likely=False):
        f.ret(STOPPED)
    return count.get()


def _exchange(
    f: LlvmFunction,
    endpoint: LlvmValue,
    tasks: LlvmValue,
    outgoing: LlvmValue,
    result: LlvmValue,
    row_bytes: LlvmValue,
    has_waited: LlvmValue,
    awaited: LlvmValue,
) -> None:
    """For a profile, the word `awaited` holds one more than the rank that it waits for, or 0."""
    rank = f.load(I64, endpoint)
    with f.when(rank >= f.load(I64, tasks)):
        f.ret(DONE)
    first, last = (f.load(I64, tasks + (rank + step) * WORD) for step in (1, 2))
    watched, scratch = f.stack_of_size((last - first) * _Watched.BYTES), f.stack(64)

    @contextmanager
    def parts() -> Iterator[tuple[_Part, LlvmValue]]:
        """Each with its place among the sockets to watch."""
        with f.range(first, last, len(Task)) as at:
            yield _Part(tasks + at * WORD, endpoint, row_bytes), watched + (at - first) // len(Task) * _Watched.BYTES

    idle = f.variable(I64, has_waited * (_SPINS + _YIELDS))
    with f.loop() as rounds:
        moved, left, laggard = f.variable(I64, 0), f.variable(I64, 0), f.variable(I64, 0)
        with parts() as (part, _), f.when(part.done < part.size):
            count = f.variable(I64, part.size)
            with f.when(part.kind.eq(SEND)):
                count.set(_advance(f, part, outgoing + part.offset, is_send=True))
            with f.when(part.kind.eq(RECEIVE)):
                count.set(_advance(f, part, result + part.offset, is_send=False))
            with f.when(part.kind.eq(KEEP)):
                kept_at = result + _word(Task.KEPT_AT).get(part.task) * row_bytes
                call(f, "memcpy", PTR, kept_at, outgoing + part.offset, part.size)
            f.store(part.progress, part.done + count.get())
            moved.set(moved.get() + count.get())
            left.set(left.get() + part.size - part.done - count.get())
            laggard.set(count.get().eq(0).select(_word(Task.PEER).get(part.task) + 1, laggard.get()))
        f.store(awaited, moved.get().eq(0).select(laggard.get(), 0))
        f.jump_if(left.get().eq(0), rounds.done)
        idle.set(moved.get().eq(0).select(idle.get() + 1, 0))
        with f.when(idle.get() < _SPINS):
            pause(f)
            f.jump(rounds.again)
        with f.when(idle.get() <= _SPINS + _YIELDS):
            call(f, "sched_yield", I32)
            f.jump(rounds.again)
        # A peer that moves bytes after this sees the flag, and one that did so before is seen by the next round.
        with f.when((idle.get() - (_SPINS + _YIELDS) & 1).ne(0)):
            with parts() as (part, _), f.when((part.done < part.size) & part.own_ring.ne(0)):
                Field(Ring.WRITER_SLEEPS).update_atomic(part.own_ring, "xchg", 1)
            f.jump(rounds.again)
        with parts() as (part, place):
            writes_to_socket = part.kind.eq(SEND) & part.own_ring.eq(0)
            _Watched.socket.set(place, (part.done < part.size).select(part.socket(Channel.EAR), -1))
            _Watched.wanted.set(place, writes_to_socket.select(f.const(_SHORT, select.POLLOUT), select.POLLIN))
            _Watched.wanted.set(place, _Watched.wanted.get(place) | select.POLLRDHUP)
        with f.when(call(f, "poll", I32, watched, (last - first) // len(Task), f.const(I32, _SLEEP_MILLISECONDS)) <= 0):
            f.ret(WAITING)
        with parts() as (part, place), f.when(_Watched.found.get(place).ne(0)):
            _word(Channel.HAS_HUNG_UP).set(part.channel, (_Watched.found.get(place) & _HUNG_UP).to(I64))
            with f.when(part.own_ring.ne(0)):
                call(f, "recv", I64, part.socket(Channel.EAR), scratch, 64, f.const(I32, _NOW))
    with parts() as (part, _):
        f.store(part.progress, f.const(I64, 0))
        with f.when(part.kind.eq(SEND)):
            _word(Channel.MESSAGES).add(part.channel, 1)
            _word(Channel.BYTES).add(part.channel, part.size)
    f.ret(DONE)


def write_library(module: LlvmModule) -> None:
    module.shared(FUNCTION, I64, [PTR, PTR, PTR, PTR, I64, I64, PTR], _exchange).exported = True
