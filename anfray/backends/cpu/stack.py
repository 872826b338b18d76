"""Where this thread's stack ends, so that native recursion can stop short of it."""

from __future__ import annotations

import ctypes
import sys
import threading

_MARGIN = 256 << 10  # For the last frame, and for the kernels, BLAS and Python that it may call.
_local = threading.local()


def stack_floor() -> int:
    """The lowest address at which one more call is safe."""
    floor: int | None = getattr(_local, "floor", None)
    if floor is None:
        lowest, size = _extent()
        floor = _local.floor = lowest + min(_MARGIN, size * 3 // 4)
    return floor


def _extent() -> tuple[int, int]:
    libc = ctypes.CDLL(None)
    libc.pthread_self.restype = ctypes.c_void_p
    thread = ctypes.c_void_p(libc.pthread_self())
    if sys.platform == "darwin":
        libc.pthread_get_stackaddr_np.restype = libc.pthread_get_stacksize_np.restype = ctypes.c_size_t
        length = libc.pthread_get_stacksize_np(thread)
        return libc.pthread_get_stackaddr_np(thread) - length, length
    attributes, lowest, size = (ctypes.c_uint64 * 32)(), ctypes.c_size_t(), ctypes.c_size_t()
    if libc.pthread_getattr_np(thread, attributes) == 0:  # Without /proc it fails, and only the depth limit is left.
        libc.pthread_attr_getstack(attributes, ctypes.byref(lowest), ctypes.byref(size))
        libc.pthread_attr_destroy(attributes)
    return lowest.value, size.value
