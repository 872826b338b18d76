"""Chooses how each matrix product of a batch is computed."""

from __future__ import annotations

import functools

from anfray.backends.cpu import blas
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.reductions import combined
from anfray.backends.cpu.codegen.types import BOOL, F64, I64, Type
from anfray.backends.cpu.routines import gemm, matvec
from anfray.backends.cpu.routines.views import LlvmView, call_core, each_batch, each_index

_TINY = 64  # Multiplications that plain loops finish before anything else has started.


def emit(f: LlvmFunction, out: LlvmView, a: LlvmView, b: LlvmView, threads: LlvmValue) -> LlvmValue:
    work = a.shape[-2] * a.shape[-1] * b.shape[-1]
    return each_batch(f, len(out.shape) - 2, [out, a, b], threads, work, _product)


def emit_sum(f: LlvmFunction, out: LlvmView, a: LlvmView, b: LlvmView, *factors: LlvmValue) -> LlvmValue:
    library = blas.find()
    assert library is not None
    build = functools.partial(gemm.multiply, library)
    return call_core(f, f"add_product.blas{library.bits}", BOOL, build, out, a, b, *factors)


def _product(f: LlvmFunction, out: LlvmView, a: LlvmView, b: LlvmView, threads: LlvmValue) -> LlvmValue:
    """A constant dimension of 1 spares a program the code for matrices, and BLAS."""
    if out.dtype.kind != "c" and out.shape[1].constant == 1:
        return _times_column(f, out, a, b, threads)
    if out.dtype.kind != "c" and out.shape[0].constant == 1:
        return _times_column(f, out.transposed, b.transposed, a.transposed, threads)
    library = blas.find() if out.dtype.kind in "fc" else None
    name = "matmul" if library is None else f"matmul.blas{library.bits}"
    return call_core(f, name, BOOL, functools.partial(_matrix_matrix, library), out, a, b, threads)


def _times_column(f: LlvmFunction, out: LlvmView, a: LlvmView, b: LlvmView, threads: LlvmValue) -> LlvmValue:
    first = f.const(I64, 0)
    return _times_vector(f, out.transposed.row(first), a, b.transposed.row(first), threads)


def _times_vector(f: LlvmFunction, out: LlvmView, a: LlvmView, x: LlvmView, threads: LlvmValue) -> LlvmValue:
    if a.strides[1].constant == a.dtype.itemsize and a.shape[1].constant not in (None, 0):
        return call_core(f, "matvec.rows", BOOL, matvec.by_rows, out, a, x, threads)
    return call_core(f, "matvec", BOOL, _matrix_vector, out, a, x, threads)


def _matrix_vector(f: LlvmFunction, out: LlvmView, a: LlvmView, x: LlvmView, threads: LlvmValue) -> LlvmValue:
    rows, columns = a.shape
    with f.when((rows > 0) & (columns > 0)):
        with f.when(a.strides[1].eq(a.dtype.itemsize)):
            f.ret(call_core(f, "matvec.rows", BOOL, matvec.by_rows, out, a, x, threads))
        with f.when(a.strides[0].eq(a.dtype.itemsize) & (rows > 1)):
            f.ret(call_core(f, "matvec.columns", BOOL, matvec.by_columns, out, a, x, threads))
    with f.range(0, rows) as row:
        _plain_dot(f, out.at(row), a.row(row), x)
    return f.const(BOOL, False)


def _matrix_matrix(
    library: blas.Blas | None, f: LlvmFunction, out: LlvmView, a: LlvmView, b: LlvmView, threads: LlvmValue
) -> LlvmValue:
    (m, n), k = out.shape, a.shape[1]
    is_complex = out.dtype.kind == "c"
    # NumPy leaves complex outer products to its own loops too, and BLAS would turn more of their infinities to NaN.
    worthwhile = (m > 0) & (n > 0) & (k > 1) if is_complex else m * n * k > _TINY
    with f.when(worthwhile):
        if not is_complex:
            with f.when(n.eq(1)):
                f.ret(_times_column(f, out, a, b, threads))
        if library is not None:
            fits = (m <= library.largest) & (n <= library.largest) & (k <= library.largest)
            with f.when(fits if is_complex else fits & (m > 1)):
                f.ret(gemm.multiply(library, f, out, a, b))
        if not is_complex:
            b_for_each_row = LlvmView(b.pointer, b.dtype, (m, n, k), (f.const(I64, 0), *b.transposed.strides))
            f.ret(each_batch(f, 1, [out, b_for_each_row, a], threads, n * k, _times_vector))
    with each_index(f, out.shape) as (row, column):
        _plain_dot(f, out.at(row, column), a.row(row), b.transposed.row(column))
    return f.const(BOOL, False)


def _plain_dot(f: LlvmFunction, out: LlvmValue, x: LlvmView, y: LlvmView) -> None:
    """For any dtype and strides. Floats are summed as float64."""
    parts = 2 if x.dtype.kind == "c" else 1
    stored = Type("f", 4 * x.dtype.itemsize) if parts == 2 else x.element
    working = F64 if stored.kind == "f" else stored
    totals = [f.variable(working, 0) for _ in range(parts)]
    with f.range(0, x.shape[0]) as index:
        u, v = ([f.load(stored, view.at(index) + part * stored.size) for part in range(parts)] for view in (x, y))
        terms = [combined("mul", u[0], v[0])] if parts == 1 else [u[0] * v[0] - u[1] * v[1], u[0] * v[1] + u[1] * v[0]]
        for total, term in zip(totals, terms, strict=True):
            total.set(combined("add", total.get(), term.to(working)))
    for part, total in enumerate(totals):
        f.store(out + part * stored.size, total.get().to(stored))
