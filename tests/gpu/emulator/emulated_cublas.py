"""cuBLAS's products, with its rules for their arguments. Matrices lie by columns."""

import ctypes
import os
from ctypes import POINTER, c_char, c_long

import emulated_driver
import numpy as np
from emulated_card import stand_in_for

_PEDANTIC_MATH = 2


def _matrices(dtype, rows, columns, turned, address, leading, step, count):
    import cupy

    if turned:
        return _matrices(dtype, columns, rows, False, address, leading, step, count).mT
    assert leading >= max(rows, 1), "the leading dimension is too small"
    pointer = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, 0, None, 0), 0)
    strides = tuple(each * dtype.itemsize for each in (step, 1, leading))
    return cupy.ndarray((count, rows, columns), dtype, pointer, strides)._elements


def _as_tf32(matrices):
    return (matrices.copy().view("u4") & np.uint32(0xFFFFE000)).view(matrices.dtype)


@emulated_driver.callback(c_char, c_long, c_long, c_long, POINTER(c_long))
def _multiply(char, stream, workspace, math_mode, numbers):
    assert workspace or stream not in emulated_driver.capturing, "a conditional node's body cannot allocate"
    dtype, (turn_a, turn_b, m, n, k, alpha, *others) = np.dtype(char.decode()), numbers[:17]
    a, b, beta, out, count = others[:3], others[3:6], others[6], others[7:10], others[10]
    alpha, beta = (np.frombuffer(ctypes.string_at(at, dtype.itemsize), dtype)[0] for at in (alpha, beta))

    def work():
        factors = _matrices(dtype, m, k, turn_a, *a, count), _matrices(dtype, k, n, turn_b, *b, count)
        if char in b"fF" and math_mode != _PEDANTIC_MATH and os.environ.get("NVIDIA_TF32_OVERRIDE") == "1":
            factors = map(_as_tf32, factors)
        product = alpha * np.matmul(*factors)
        result = _matrices(dtype, m, n, False, *out, count)
        result[...] = product + beta * result if beta else product

    emulated_driver.queue(stream, work)


def install():
    stand_in_for("libcublasLt.so.13")  # It is looked for first.
    stand_in_for("libcublas.so.13", multiply=_multiply)
