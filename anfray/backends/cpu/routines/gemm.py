"""Matrix products by BLAS, which takes only rows or columns of adjacent elements. Other operands are packed first."""

from __future__ import annotations

import sys
from typing import NamedTuple

from anfray.backends.cpu.blas import Blas, address
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import I32, I64, PTR, VOID, Type
from anfray.backends.cpu.routines.views import LlvmView, allocate, copy, dense, free
from anfray.ir.types import DType

_LETTERS = {"f": "s", "d": "d", "F": "c", "D": "z"}
_ROW_MAJOR, _AS_IT_IS, _TRANSPOSED, _UPPER = 101, 111, 112, 121
_MIRROR_TILE = 32  # Rows and columns that are transposed within the cache.


class _Matrix(NamedTuple):
    """An operand in BLAS's terms."""

    pointer: LlvmValue
    by_columns: LlvmValue
    leading: LlvmValue  # Elements from one row, or column, to the next.
    scratch: LlvmValue  # What to free: null unless it was packed.

    @property
    def flag(self) -> LlvmValue:
        return self.by_columns.select(self.pointer.function.const(I32, _TRANSPOSED), _AS_IT_IS)

    def step(self, axis: int) -> LlvmValue:
        """Elements between neighbours along the axis."""
        return self.by_columns.select(1, self.leading) if axis == 0 else self.by_columns.select(self.leading, 1)


def multiply(blas: Blas, f: LlvmFunction, out: LlvmView, a: LlvmView, b: LlvmView, *factors: LlvmValue) -> LlvmValue:
    """out = a @ b, where no dimension is 0. Returns whether memory ran out.

    With two real factors x and y, it is out = x * (a @ b) + y * out.
    """
    # The transposed problem serves where that makes `out` one column, or lays it out by rows.
    flip = out.shape[0].eq(1) | (out.shape[1].ne(1) & ~out.is_unit(1) & out.is_unit(0))
    out, a, b = (
        view.with_values(iter([flip.select(x, y) for x, y in zip(other.transposed.values, view.values, strict=True)]))
        for view, other in ((out, out), (a, b), (b, a))
    )
    left, right, result = _adopt(blas, f, a), _adopt(blas, f, b), _adopt(blas, f, out, written=True)
    failed = left.pointer.eq(0) | right.pointer.eq(0) | result.pointer.eq(0)
    with f.when(~failed):
        for view, matrix in ((a, left), (b, right), *[(out, result)] * bool(factors)):
            with f.when(matrix.scratch.ne(0)):
                copy(f, dense(matrix.scratch, view.dtype, *view.shape), view)
        if factors:
            operands = left.pointer, left.leading, right.pointer, right.leading
            sizes, target = (*out.shape, a.shape[1]), (factors[1], result.pointer, result.leading)
            _call(blas, f, "gemm", out.dtype, *_flags(f, left.flag, right.flag), *sizes, factors[0], *operands, *target)
        else:
            (_complex if out.dtype.kind == "c" else _real)(blas, f, out, a.shape[1], result, left, right)
        with f.when(result.scratch.ne(0)):
            copy(f, out, dense(result.scratch, out.dtype, *out.shape))
    for matrix in (left, right, result):
        free(f, matrix.scratch)
    return failed


def _adopt(blas: Blas, f: LlvmFunction, view: LlvmView, written: bool = False) -> _Matrix:
    """The view itself if BLAS can take it, or else room for a copy by rows, which is null if there is none."""
    size = view.dtype.itemsize

    def as_rows(view: LlvmView) -> tuple[LlvmValue, LlvmValue]:
        rows, columns = view.shape
        stride = rows.eq(1).select(columns * size, view.strides[0])
        leading = stride // size
        aligned = ((view.pointer.to(I64) & (view.dtype.alignment - 1)) | (stride & (size - 1))).eq(0)
        return view.is_unit(1) & aligned & (leading >= columns) & (leading <= blas.largest), leading

    by_rows, leading = as_rows(view)
    by_columns = f.const(by_rows.type, False)
    if not written:
        fits, column_leading = as_rows(view.transposed)
        by_columns = fits & ~by_rows
        leading = by_columns.select(column_leading, leading)
    usable = by_rows | by_columns
    scratch = f.variable(PTR, 0)
    with f.when(~usable):
        scratch.set(allocate(f, view.shape[0] * view.shape[1] * size))
    pointer = usable.select(view.pointer, scratch.get())
    return _Matrix(pointer, by_columns, usable.select(leading, view.shape[1]), scratch.get())


def _call(blas: Blas, f: LlvmFunction, routine: str, dtype: DType, *args: LlvmValue) -> None:
    """The routine is named without its letter. Sizes are int64, and flags int32."""
    symbol = blas.symbol(_LETTERS[dtype.char] + routine)
    f.module.imports[symbol] = address
    # A plain name does not prove that a library's integers are narrow. Wide ones suit either kind, since every argument
    # has eight bytes to itself, except on Apple's systems.
    narrow = blas.bits == 32 and sys.platform == "darwin"
    f.call(symbol, VOID, *(arg.to(I32) if narrow and arg.type == I64 else arg for arg in args))


def _flags(f: LlvmFunction, *flags: Operand) -> list[LlvmValue]:
    return [f.coerce(flag, I32) for flag in (_ROW_MAJOR, *flags)]


def _real(blas: Blas, f: LlvmFunction, out: LlvmView, k: LlvmValue, result: _Matrix, a: _Matrix, b: _Matrix) -> None:
    m, n = out.shape
    one, zero = f.const(out.element, 1), f.const(out.element, 0)
    left, right, target = ((matrix.pointer, matrix.leading) for matrix in (a, b, result))
    # A matrix times its own transpose takes half the work, and the result is exactly symmetric, as NumPy's is.
    gram = a.pointer.eq(b.pointer) & a.leading.eq(b.leading) & a.by_columns.ne(b.by_columns) & m.eq(n)
    with f.when(gram) as otherwise:
        _call(blas, f, "syrk", out.dtype, *_flags(f, _UPPER, a.flag), n, k, one, *left, zero, *target)
        _mirror(f, dense(result.pointer, out.dtype, n, result.leading), n)
        otherwise()
        _call(blas, f, "gemm", out.dtype, *_flags(f, a.flag, b.flag), m, n, k, one, *left, *right, zero, *target)


def _mirror(f: LlvmFunction, matrix: LlvmView, n: LlvmValue) -> None:
    """Copy the upper triangle to the lower."""
    with (
        f.range(0, n, _MIRROR_TILE) as first,
        f.range(first, n) as row,
        f.range(first, f.intrinsic("smin", first + _MIRROR_TILE, row)) as column,
    ):
        f.store(matrix.at(row, column), f.load(matrix.element, matrix.at(column, row)))


def _complex(blas: Blas, f: LlvmFunction, out: LlvmView, k: LlvmValue, result: _Matrix, a: _Matrix, b: _Matrix) -> None:
    """It picks the routine that NumPy would: they differ in which parts an infinity turns to NaN."""
    m, n = out.shape
    part = Type("f", 4 * out.dtype.itemsize)
    one = f.symbol(f.module.table(f"one.then.zero.{part}", part, [1, 0, 0, 0]))
    zero = one + out.dtype.itemsize
    left, right, target = ((matrix.pointer, matrix.leading) for matrix in (a, b, result))
    with f.when(n.ne(1)) as one_column:
        _call(blas, f, "gemm", out.dtype, *_flags(f, a.flag, b.flag), m, n, k, one, *left, *right, zero, *target)
        one_column()
        vector = (b.pointer, b.step(0))
        with f.when(m.eq(1)) as otherwise:
            _call(blas, f, "dotu_sub", out.dtype, k, a.pointer, a.step(1), *vector, result.pointer)
            otherwise()
            stored = (a.by_columns.select(k, m), a.by_columns.select(m, k))
            _call(blas, f, "gemv", out.dtype, *_flags(f, a.flag), *stored, one, *left, *vector, zero, *target)
