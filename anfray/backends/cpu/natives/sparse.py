"""Work on sparse matrices. The loops are in `routines.sparse`, and Python words the error for a malformed matrix."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from anfray.backends.cpu.codegen.emitter import LlvmValue, Operand
from anfray.backends.cpu.codegen.types import BOOL, I64, PTR, Type
from anfray.backends.cpu.natives.registry import native
from anfray.backends.cpu.natives.step import NativeStep, Parts
from anfray.backends.cpu.routines import views
from anfray.backends.cpu.routines.sparse import picking, products
from anfray.backends.cpu.routines.sparse.elements import width_of
from anfray.backends.cpu.routines.sparse.walking import index_at
from anfray.backends.cpu.routines.views import Argument, LlvmView
from anfray.backends.cpu.support.records import Owner
from anfray.ir.indices import fill
from anfray.ir.types import ArrayType, Shape, array_type
from anfray.ops import sparse

_CYCLES_FOR_AN_ENTRY = 2


@contextmanager
def _dense(s: NativeStep, *arrays: Parts) -> Iterator[list[LlvmView]]:
    """The arrays without gaps and in C order. Those that lie otherwise are copied for the while."""
    f, found, copies = s.f, [], []
    for array in arrays:
        assert isinstance(array.type, ArrayType)
        given = array.view
        wanted = views.dense(given.pointer, given.dtype, *given.shape)
        if not array.type.c_contiguous:
            axes = zip(given.shape, given.strides, wanted.strides, strict=True)
            is_apart = functools.reduce(operator.or_, ((dim > 1) & has.ne(needs) for dim, has, needs in axes))
            pointer, owner = f.variable(PTR, given.pointer), f.variable(PTR, 0)
            with f.when(is_apart):
                copy = s.new_array(array_type(given.dtype, [None] * len(given.shape)), given.shape)
                views.copy(f, copy.view, given)
                pointer.set(copy.view.pointer)
                owner.set(copy.owner)
            wanted = wanted._replace(pointer=pointer.get())
            copies.append(owner.get())
        found.append(wanted)
    yield found
    for each in copies:
        with f.when(each.ne(0)):
            s.release(each)


def _begin(s: NativeStep, indices: LlvmView, indptr: LlvmView, lines: LlvmValue, width: Operand = 1) -> None:
    """Check what the loops take for granted, and count their work."""
    s.python_if((lines < 0) | indptr.shape[0].ne(lines + 1))
    s.python_if(index_at(indptr, 0).ne(0))
    s.spend((indices.shape[0] + lines) * width * _CYCLES_FOR_AN_ENTRY)


def _call(s: NativeStep, core: Callable[..., LlvmValue], result: Type, *args: Argument) -> LlvmValue:
    ranks = "".join(str(len(arg.shape)) for arg in args if isinstance(arg, LlvmView))
    return views.call_core(s.f, f"sparse.{core.__name__}.{ranks}", result, core, *args)


def _dims(shape: Shape, given: Sequence[Parts]) -> list[Operand]:
    return list(fill(shape, [each.value for each in given]))


@native(sparse.product)
def _product(s: NativeStep, *args: Parts, shape: Shape, axis: int) -> list[Parts]:
    result = s.new_array(s.result_types[0], [*_dims(shape, args[4:]), *args[3].view.shape[1:]])
    with _dense(s, *args[:4]) as (data, indices, indptr, x):
        s.python_if(data.shape[0].ne(indices.shape[0]))
        _begin(s, indices, indptr, (result.view, x)[axis].shape[0], *x.shape[1:])
        arrays = result.view, data, indices, indptr, x
        if axis == 0:
            s.python_if(_call(s, products.by_rows, BOOL, s.threads, *arrays))
        else:
            _by_columns(s, *arrays)
    return [result]


def _by_columns(s: NativeStep, *arrays: LlvmView) -> None:
    f, (out, _, indices, *_) = s.f, arrays
    parts, scratch = _call(s, products.count_parts, I64, out, indices), f.variable(PTR, 0)
    with f.when(parts > 1):
        scratch.set(s.new_buffer((parts - 1) * out.shape[0] * width_of(out) * out.dtype.itemsize))
    s.python_if(_call(s, products.by_columns, BOOL, s.threads, scratch.get() + Owner.BYTES, parts, *arrays))
    with f.when(parts > 1):
        s.release(scratch.get())


@native(sparse.sample)
def _sample(s: NativeStep, *args: Parts, axis: int) -> list[Parts]:
    result = s.new_array(s.result_types[0], args[0].view.shape)
    with _dense(s, *args) as (indices, indptr, left, right):
        by_line, by_place = (right, left) if axis else (left, right)
        if len(left.shape) > 1:
            s.python_if(left.shape[1].ne(right.shape[1]))
        _begin(s, indices, indptr, by_line.shape[0], *left.shape[1:])
        s.python_if(_call(s, picking.sample, BOOL, s.threads, result.view, indices, indptr, by_line, by_place))
    return [result]


@native(sparse.diagonal)
def _diagonal(s: NativeStep, *args: Parts, shape: Shape) -> list[Parts]:
    length, lines, dims = args[3].value, args[2].view.shape[0] - 1, _dims(shape, args[4:])
    s.python_if((length < 0) | (lines < dims[0]))
    result = s.new_array(s.result_types[0], dims)
    with _dense(s, *args[:3]) as (data, indices, indptr):
        s.python_if(data.shape[0].ne(indices.shape[0]))
        _begin(s, indices, indptr, lines)
        s.python_if(_call(s, picking.diagonal, BOOL, s.threads, length, result.view, data, indices, indptr))
    return [result]
