"""The pool of memory blocks, and the counted owners that a call holds them by.

Freed blocks wait in lists by size. A request that finds none first frees as much as it is about to take, so the pool
adds little to a program's peak, while a loop that repeats its requests never reaches malloc.
"""

from __future__ import annotations

import mmap

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, U64, VOID
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.counting import join_ring, leave_ring
from anfray.backends.cpu.support.records import Field, Header, Owner, State, call, export

SLACK_BYTES = 8 << 20  # What a request that misses may leave in the pool.
IDLE_BYTES = 64 << 20  # What the pool may hold between calls.
_LARGEST = 1 << 56
_CLASSES = 256
_LARGEST_SPARE = 64 << 10
_HUGE_PAGES_FROM = 4 << 20  # As NumPy does.


class _Pool:
    lock = Field(0)
    cached = Field(8)  # Bytes.
    live = Field(16)  # Blocks.
    held = Field(24)  # Bytes, live or cached.
    HEADS = 32
    BYTES = HEADS + _CLASSES * WORD


def _lock(f: LlvmFunction) -> LlvmValue:
    pool = f.symbol("pool")
    with f.loop() as loop:
        f.jump_if(_Pool.lock.update_atomic(pool, "xchg", 1).eq(0), loop.done, likely=True)
        call(f, "sched_yield", I32)
    return pool


def _pop(f: LlvmFunction, size_class: LlvmValue) -> LlvmValue:
    """With the lock held: a block of the class, or null."""
    pool = f.symbol("pool")
    head = pool + _Pool.HEADS + size_class * WORD
    block = f.load(PTR, head)
    with f.when(block.ne(0)):
        f.store(head, Owner.next.get(block))
        _Pool.cached.add(pool, -Owner.capacity.get(block))
    return block


def is_new(block: LlvmValue) -> LlvmValue:
    """For a block that has just been taken: whether it comes from malloc."""
    return Owner.next.get(block).eq(block)


def held_bytes(f: LlvmFunction) -> LlvmValue:
    return _Pool.held.get_atomic(f.symbol("pool"))


def own(state: LlvmValue, block: LlvmValue) -> None:
    """Give the call one count of a block that has just been taken."""
    Owner.count.set(block, 1)
    Owner.object.set(block, 0)
    join_ring(state, block)


def advise_huge_pages(f: LlvmFunction, block: LlvmValue, capacity: LlvmValue) -> None:
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with f.when(capacity >= _HUGE_PAGES_FROM):
            page = ((block.to(I64) + mmap.PAGESIZE) & -mmap.PAGESIZE).to(PTR)
            call(f, "madvise", I32, page, capacity - mmap.PAGESIZE, f.const(I32, mmap.MADV_HUGEPAGE))


def write_pool(module: LlvmModule) -> None:
    module.zeros("pool", _Pool.BYTES)

    @export(module, "trim", VOID, I64)
    def trim(f: LlvmFunction, limit: LlvmValue) -> None:
        """Free the largest blocks until the pool holds at most `limit` bytes."""
        size_class = f.variable(I64, _CLASSES - 1)
        with f.loop() as loop:
            pool = f.symbol("pool")
            f.jump_if((_Pool.cached.get_atomic(pool) <= limit) | (size_class.get() < 0), loop.done)
            with f.when(f.load(PTR, pool + _Pool.HEADS + size_class.get() * WORD).eq(0)):
                size_class.set(size_class.get() - 1)
                f.jump(loop.again)
            _lock(f)
            block = _pop(f, size_class.get())
            _Pool.lock.unlock(pool)
            with f.when(block.ne(0)):
                _Pool.held.update_atomic(pool, "add", -Owner.capacity.get(block))
                call(f, "free", VOID, Owner.allocation.get(block))

    @export(module, "take", PTR, I64)
    def take(f: LlvmFunction, size: LlvmValue) -> LlvmValue:
        """A block with room for `size` bytes after its header, or null. Any thread may call it."""
        with f.when(size.to(U64) > _LARGEST, likely=False):
            f.ret(0)
        # Multiples of 64 up to 512, then four classes to each doubling.
        last = f.intrinsic("smax", size, 1) - 1
        shift = 61 - f.call("llvm.ctlz.i64", I64, last | 256, f.const(BOOL, True))
        size_class = (last >> shift) + (shift - 6) * 4
        pool = _lock(f)
        block = f.variable(PTR, _pop(f, size_class))
        _Pool.live.add(pool, 1)
        cached = _Pool.cached.get(pool)
        _Pool.lock.unlock(pool)
        with f.when(block.get().eq(0), likely=False):
            capacity = ((last >> shift) + 1) << shift
            call(f, "anfray.trim", VOID, f.intrinsic("smax", cached - capacity, SLACK_BYTES))
            allocation = call(f, "malloc", PTR, capacity + 2 * Owner.BYTES)
            with f.when(allocation.eq(0)):
                _Pool.live.add(_lock(f), -1)
                _Pool.lock.unlock(pool)
                f.ret(0)
            fresh = allocation + (-allocation.to(I64) & (Owner.BYTES - 1))
            advise_huge_pages(f, fresh, capacity)
            _Pool.held.update_atomic(pool, "add", capacity)
            Owner.next.set(fresh, fresh)
            Owner.allocation.set(fresh, allocation)
            Owner.size_class.set(fresh, size_class)
            Owner.capacity.set(fresh, capacity)
            block.set(fresh)
        Owner.size.set(block.get(), size)
        return block.get()

    @export(module, "give", VOID, PTR)
    def give(f: LlvmFunction, block: LlvmValue) -> None:
        pool = _lock(f)
        head = pool + _Pool.HEADS + Owner.size_class.get(block) * WORD
        Owner.next.set(block, f.load(PTR, head))
        f.store(head, block)
        _Pool.cached.add(pool, Owner.capacity.get(block))
        _Pool.live.add(pool, -1)
        _Pool.lock.unlock(pool)

    @export(module, "live_blocks", I64)
    def live_blocks(f: LlvmFunction) -> LlvmValue:
        return _Pool.live.get_atomic(f.symbol("pool"))

    @export(module, "pooled_bytes", I64)
    def pooled_bytes(f: LlvmFunction) -> LlvmValue:
        return _Pool.cached.get_atomic(f.symbol("pool"))

    @export(module, "reset_pool", VOID)
    def reset_pool(f: LlvmFunction) -> None:
        """After a fork. A thread that held the lock is gone, and may have left the lists half changed."""
        pool = f.symbol("pool")
        with f.when(_Pool.lock.get(pool).ne(0)):
            call(f, "memset", PTR, pool, f.const(I32, 0), _Pool.BYTES)


def _take_for(f: LlvmFunction, state: LlvmValue, size: LlvmValue) -> LlvmValue:
    """Threads that share a loop's trips keep their small blocks, rather than queue for the pool's lock on each."""
    link = f.variable(PTR, state + State.spare_owners.offset)
    with f.when(State.crew.get(state).ne(0)), f.loop() as loop:
        spare = f.load(PTR, link.get())
        f.jump_if(spare.eq(0), loop.done)
        with f.when(size.to(U64) <= Owner.capacity.get(spare).to(U64)):
            f.store(link.get(), Owner.next.get(spare))
            Owner.size.set(spare, size)
            f.ret(spare)
        link.set(spare + Owner.next.offset)
    return call(f, "anfray.take", PTR, size)


def write_owners(module: LlvmModule) -> None:
    export(module, "take_for", PTR, PTR, I64)(_take_for)

    @export(module, "allocate", PTR, PTR, I64)
    def allocate(f: LlvmFunction, state: LlvmValue, size: LlvmValue) -> LlvmValue:
        owner = call(f, "anfray.take_for", PTR, state, size)
        with f.when(owner.ne(0), likely=True):
            own(state, owner)
        return owner

    @export(module, "release", VOID, PTR, PTR)
    def release(f: LlvmFunction, state: LlvmValue, owner: LlvmValue) -> None:
        with f.when(owner.eq(0)):
            f.ret()
        with f.when(Owner.count.add(owner, -1).ne(0)):
            f.ret()
        leave_ring(owner)
        with f.when(State.crew.get(state).ne(0)), f.when(Owner.capacity.get(owner) <= _LARGEST_SPARE):
            Owner.next.set(owner, State.spare_owners.get(state))
            State.spare_owners.set(state, owner)
            f.ret()
        held = Owner.object.get(owner)
        with f.when(Owner.size.get(owner).eq(Owner.CONTAINER)):
            with f.when(Header.release_items.get(owner).ne(0)):
                f.call(Header.release_items.get(owner), VOID, state, owner)
            call(f, "free", VOID, Header.memory.get(owner))
            call(f, "free", VOID, Header.index.get(owner))
        with f.when(held.eq(0) | (Owner.size.get(owner) < 0)):
            call(f, "anfray.give", VOID, owner)
        with f.when(held.ne(0)):
            call(f, "anfray.take_gil", VOID, state)
            call(f, "Py_DecRef", VOID, held)

    @export(module, "release_all", VOID, PTR)
    def release_all(f: LlvmFunction, state: LlvmValue) -> None:
        with f.loop() as loop:
            owner = Owner.next.get(state)
            f.jump_if(owner.eq(state), loop.done)
            Owner.count.set(owner, 1)
            with f.when(Owner.size.get(owner).eq(Owner.CONTAINER)):  # Its items are in the ring themselves.
                Header.release_items.set(owner, 0)
            call(f, "anfray.release", VOID, state, owner)
        with f.loop() as loop:
            spare = State.spare_owners.get(state)
            f.jump_if(spare.eq(0), loop.done)
            State.spare_owners.set(state, Owner.next.get(spare))
            call(f, "anfray.give", VOID, spare)
