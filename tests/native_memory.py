"""The counts that the CPU's native allocator keeps, by which tests find leaks."""

import ctypes

from anfray.backends.cpu import engine, linker, support


def _count(name):
    code = linker.library("support", lambda: engine.build_library(support._write))
    return ctypes.PYFUNCTYPE(ctypes.c_int64)(code[name])()


def live_buffers():
    """How many blocks calls and arrays hold now."""
    return _count("anfray.live_blocks")


def pooled_bytes():
    return _count("anfray.pooled_bytes")
