"""Memory that is dropped can no longer be reached. The pool holds only the idle bytes that a test gives it."""

import ctypes

from emulated_card import MEMORY_BYTES, card


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class _Pool:
    capacity, idle = MEMORY_BYTES, 0

    def used_bytes(self):
        return Memory.used

    def free_all_blocks(self):
        self.idle = 0


pool = _Pool()


class Memory:
    used = ptr = 0

    def __init__(self, size):
        if Memory.used + pool.idle + size > pool.capacity:
            raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
        if size:
            self.size, self._release, self.ptr = size, card().release, card().allocate(size)
            Memory.used += size

    def __del__(self):
        if self.ptr:
            type(self).used -= self.size
            self._release(self.ptr)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr = ptr


class MemoryPointer:
    device_id = 0

    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset


def alloc(size):
    if Memory.used + size > pool.capacity:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
    pool.idle = min(pool.idle, pool.capacity - Memory.used - size)
    return MemoryPointer(Memory(size), 0)


def alloc_pinned_memory(size):
    memory = (ctypes.c_char * size)()
    memory.ptr = ctypes.addressof(memory)
    return memory
