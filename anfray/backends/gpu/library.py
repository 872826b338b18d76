"""The routines that are too large for the kernel's own code, on CuPy and cuBLAS."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas

from anfray.backends.gpu.boxes import picker
from anfray.backends.gpu.card import array_at
from anfray.backends.gpu.gemm import Matrices, describe
from anfray.errors import DeviceError
from anfray.kernels.form import Value, View

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_FACTORS = {char: np.array([1, 0], char) for char in _PREFIXES}  # Of the product, and of what `out` held.
_ADDRESSES = {char: (pair.ctypes.data, pair[1:].ctypes.data) for char, pair in _FACTORS.items()}


class Operand(NamedTuple):
    """Memory that the call holds, which may be a planned slot and have no owner."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def array(self) -> Any:
        memory = cupy.cuda.UnownedMemory(self.address, 0, None, cupy.cuda.runtime.getDevice())
        return array_at(memory, self.address, self.dtype, self.shape, self.strides)

    def matrices(self) -> Matrices | None:
        return describe(self.shape, self.strides, self.dtype.itemsize)


def operand_reader(view: View, request: Sequence[Value]) -> Callable[[tuple[Any, ...]], Operand]:
    pick, end = picker((view.pointer, *view.shape, *view.strides), request), 1 + len(view.shape)

    def read(numbers: tuple[Any, ...]) -> Operand:
        own = pick(numbers)
        return Operand(own[0], view.dtype, own[1:end], own[end:])

    return read


def run(name: str, operands: Sequence[Operand]) -> Any:
    """Queues the routine's work. For a scatter, it only returns the order of the offsets."""
    if name == "scatter":
        return cupy.argsort(operands[1].array().ravel())
    if name == "matmul":
        _multiply(*operands)
        return None
    out, values = (operand.array() for operand in operands)
    if name == "scan":  # A sum of integers.
        out[...] = cupy.cumsum(values, -1, values.dtype)
        return None
    if name == "sort" and values.dtype.kind in "iu":
        out[...] = cupy.sort(values, axis=-1)
        return None
    # CuPy's argsort is stable and puts NaN last. Adding 0 makes equals of the two zeros.
    order = cupy.argsort(values + 0 if values.dtype.kind == "f" else values, axis=-1)
    out[...] = order if name == "argsort" else cupy.take_along_axis(values, order, -1)
    return None


def _operand(array: Any) -> Operand:
    return Operand(array.data.ptr, array.dtype, array.shape, array.strides)


def _multiply(out: Operand, a: Operand, b: Operand) -> None:
    """The card is idle until cuBLAS is called, so this goes past `cupy.matmul`, which may also choose TF32."""
    into, left, right = out.matrices(), a.matrices(), b.matrices()
    if into is None:
        dense = cupy.empty(out.shape, out.dtype)
        _multiply(_operand(dense), a, b)
        out.array()[...] = dense
        return
    if left is None or right is None:
        arrays = [each.array() if each.matrices() else each.array().copy() for each in (a, b)]
        _multiply(out, *map(_operand, arrays))
        return

    # cuBLAS takes all matrices by columns. So for an `out` that lies by rows, it computes b.T @ a.T.
    *batch, m, n = out.shape
    first, second = a.address, b.address
    if not into.by_columns:
        m, n, left, right, first, second = n, m, right, left, second, first
    turns = int(left.by_columns != into.by_columns), int(right.by_columns != into.by_columns)
    count, (one, zero), prefix = math.prod(batch), _ADDRESSES[out.dtype.char], _PREFIXES[out.dtype.char]
    try:
        head = (cupy.cuda.device.get_cublas_handle(), *turns, m, n, a.shape[-1], one)
        if count == 1:
            gemm = getattr(cublas, f"{prefix}gemm")
            gemm(*head, first, left.leading, second, right.leading, zero, out.address, into.leading)
        else:
            gemm = getattr(cublas, f"{prefix}gemmStridedBatched")
            inputs = (first, left.leading, left.step, second, right.leading, right.step)
            gemm(*head, *inputs, zero, out.address, into.leading, into.step, count)
    except cublas.CUBLASError as error:
        raise DeviceError(f"cuBLAS could not multiply {a.shape} by {b.shape}: {error}") from None
