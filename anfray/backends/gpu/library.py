"""The routines that are too large for the kernel's own code, on CuPy and cuBLAS."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from anfray.backends.gpu import blas
from anfray.backends.gpu.boxes import picker
from anfray.backends.gpu.card import array_at
from anfray.backends.gpu.gemm import Gemm, Matrices, describe
from anfray.kernels.loop_ir import Value, View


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
    """Queues the work of a routine other than a product. For a scatter, it only returns the order of the offsets."""
    if name == "scatter":
        return cupy.argsort(operands[1].array().ravel())
    out, values = (operand.array() for operand in operands)
    if name == "sort" and values.dtype.kind in "iu":
        out[...] = cupy.sort(values, axis=-1)
        return None
    order = cupy.argsort(_keys(values) if values.dtype.kind == "f" else values, axis=-1)  # It is stable.
    out[...] = order if name == "argsort" else cupy.take_along_axis(values, order, -1)
    return None


def _keys(floats: Any) -> Any:
    """Integers in NumPy's order of these: the zeros are equal, and so are all NaNs, which come last.

    CuPy puts a NaN first if its sign is set, and its float32 arithmetic and comparisons take subnormal numbers for 0.
    """
    integer = np.dtype(f"i{floats.dtype.itemsize}")
    bits, top, infinity = floats.view(integer), np.iinfo(integer).max, int(floats.dtype.type("inf").view(integer))
    magnitude = bits & top
    return cupy.where(magnitude > infinity, integer.type(top), cupy.where(bits < 0, -magnitude, magnitude))


def _operand(array: Any) -> Operand:
    return Operand(array.data.ptr, array.dtype, array.shape, array.strides)


def multiply(out: Operand, a: Operand, b: Operand) -> Gemm | None:
    """Queues the product. Returns its call of cuBLAS, unless it took copies as well."""
    into, left, right = out.matrices(), a.matrices(), b.matrices()
    if into is None:
        dense = cupy.empty(out.shape, out.dtype)
        multiply(_operand(dense), a, b)
        out.array()[...] = dense
        return None
    if left is None or right is None:
        arrays = [each.array() if each.matrices() else each.array().copy() for each in (a, b)]
        multiply(out, *map(_operand, arrays))
        return None

    # cuBLAS takes all matrices by columns. So for an `out` that lies by rows, it computes b.T @ a.T.
    *batch, m, n = out.shape
    first, second = a.address, b.address
    if not into.by_columns:
        m, n, left, right, first, second = n, m, right, left, second, first
    gemm = Gemm(
        out.dtype.char,
        (int(left.by_columns != into.by_columns), int(right.by_columns != into.by_columns)),
        (m, n, a.shape[-1]),
        (first, left.leading, left.step),
        (second, right.leading, right.step),
        (out.address, into.leading, into.step),
        math.prod(batch),
    )
    blas.multiply(gemm, cupy.cuda.get_current_stream().ptr)
    return gemm
