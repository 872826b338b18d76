"""Calling LAPACK: its arguments by reference, its matrices by columns, and its workspaces."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from anfray.backends.cpu import lapack
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I64, PTR, U8, VOID, Type
from anfray.backends.cpu.routines.views import LlvmView, allocate, call_helper, copy, dense, free
from anfray.ir.types import DType

_LETTERS = {"f": "s", "d": "d", "F": "c", "D": "z"}
_ON_STACK = 4 << 10
_STRIP = 32  # Columns that are transposed together, so that what they read stays in the cache.


def library() -> lapack.Lapack:
    found = lapack.find()
    assert found is not None
    return found


def integer() -> Type:
    return Type("i", library().bits)


def letter(condition: LlvmValue, then: str, otherwise: str) -> LlvmValue:
    return condition.select(condition.function.const(U8, ord(then)), ord(otherwise))


def call(f: LlvmFunction, routine: str, dtype: DType, *args: LlvmValue | str | int) -> None:
    """The routine is named without its letter. A pointer is passed as it is, and anything else in a copy."""
    symbol = library().symbol(_LETTERS[dtype.char] + routine)
    f.module.imports[symbol] = lapack.address
    pointers, lengths = [], []
    for arg in args:
        value = f.const(U8, ord(arg)) if isinstance(arg, str) else f.coerce(arg, I64)
        if value.type == U8:  # Fortran takes the length of each string after all the arguments.
            lengths.append(f.const(I64, 1))
        pointers.append(value if value.type == PTR else cell(f, value.to(integer()) if value.type == I64 else value))
    f.call(symbol, VOID, *pointers, *lengths)


def failure_of(f: LlvmFunction, routine: str, dtype: DType, *args: LlvmValue | str | int) -> LlvmValue:
    """Call a routine whose last argument is its status."""
    status = cell(f, f.const(integer(), 0))
    call(f, routine, dtype, *args, status)
    return f.load(integer(), status).ne(0)


def cell(f: LlvmFunction, value: LlvmValue) -> LlvmValue:
    """Room for any one number, which starts with this."""
    pointer = f.stack(16, 16)
    f.store(pointer, value)
    return pointer


@contextmanager
def scratch(f: LlvmFunction, *sizes: LlvmValue) -> Iterator[list[LlvmValue]]:
    """Memory of so many bytes each, in a core. If there is none, the core returns that it has failed."""
    offsets = [f.const(I64, 0)]
    for size in sizes:
        offsets.append(offsets[-1] + ((size + 63) & -64))
    is_large, start = offsets[-1] > _ON_STACK, f.variable(PTR, f.stack(_ON_STACK))
    with f.when(is_large):
        start.set(allocate(f, offsets[-1]))
        with f.when(start.get().eq(0), likely=False):
            f.ret(True)
    yield [start.get() + offset for offset in offsets[:-1]]
    with f.when(is_large):
        free(f, start.get())


def size_of(matrix: LlvmView) -> LlvmValue:
    return matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize


def by_columns(pointer: LlvmValue, like: LlvmView) -> LlvmView:
    return dense(pointer, like.dtype, *like.shape[::-1]).transposed


def is_by_columns(matrix: LlvmView) -> LlvmValue:
    """Whether LAPACK can take it where it lies."""
    is_aligned = (matrix.pointer.to(I64) & (matrix.dtype.alignment - 1)).eq(0)
    return is_aligned & matrix.is_unit(0) & matrix.strides[1].eq(matrix.shape[0] * matrix.dtype.itemsize)


def transposed_if(condition: LlvmValue, matrix: LlvmView) -> LlvmView:
    return matrix.with_values(map(condition.select, matrix.transposed.values, matrix.values))


def copy_matrix(f: LlvmFunction, to: LlvmView, source: LlvmView) -> None:
    call_helper(f, VOID, _copy_matrix, to, source)


def _copy_matrix(f: LlvmFunction, to: LlvmView, source: LlvmView) -> None:
    flips = to.is_unit(0) & (to.shape[0] > 1)  # So that neighbours in memory are written one after the other.
    to, source = (transposed_if(flips, view) for view in (to, source))
    rows, columns = to.shape
    with f.when(to.is_unit(1) & source.is_unit(1) & (columns > _STRIP)) as otherwise:
        with f.range(0, rows) as i:
            f.call("llvm.memcpy.p0.p0.i64", VOID, to.at(i), source.at(i), columns * to.dtype.itemsize, f.const(BOOL, 0))
        otherwise()
        with f.range(0, columns, _STRIP) as j:
            copy(f, *(view.part(1, j, _STRIP) for view in (to, source)))
