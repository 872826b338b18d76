"""Memory that is dropped can no longer be reached. The pool holds only the idle bytes that a test gives it."""

import ctypes
import threading
import weakref

from emulated_card import MEMORY_BYTES, card, require_on_card


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class _Current(threading.local):
    context = 0  # A card's number plus one, or 0 for none.

    @property
    def card(self):
        return max(self.context - 1, 0)


current = _Current()


class _Pool:
    capacity, idle = MEMORY_BYTES, 0

    def used_bytes(self):
        return Memory.used

    def free_all_blocks(self):
        self.idle = 0


pool = _Pool()
_live = weakref.WeakValueDictionary()


def require_on(number, address, size):
    require_on_card(address, size)
    owners = [each.device_id for each in list(_live.values()) if 0 <= address - each.ptr < each.size]
    assert owners == [number] or not size, f"{address:#x} is not on card {number}"


def need_room_outside_the_pool(status):
    """For a library's own allocations."""
    if Memory.used + pool.idle + (1 << 20) > pool.capacity:
        raise RuntimeError(status)


class Memory:
    used = ptr = 0

    def __init__(self, size):
        self.device_id = current.card
        if Memory.used + pool.idle + size > pool.capacity:
            raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
        if size:
            self.size, self._release, self.ptr = size, card().release, card().allocate(size)
            Memory.used += size
            _live[self.ptr] = self

    def __del__(self):
        if self.ptr:
            type(self).used -= self.size
            self._release(self.ptr)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.device_id = ptr, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def alloc(size):
    if Memory.used + size > pool.capacity:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
    pool.idle = min(pool.idle, pool.capacity - Memory.used - size)
    return MemoryPointer(Memory(size), 0)


def alloc_pinned_memory(size):
    memory = (ctypes.c_char * size)()
    memory.ptr = ctypes.addressof(memory)
    return memory
