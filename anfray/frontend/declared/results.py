"""The rules for dtypes and axes that declarations share, and the types that they return.

A declaration returns a type, None, or a tuple, named tuple or list of these. Wherever a dtype is wanted, an argument
may stand for its own.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np

from anfray.frontend.declared.arguments import (
    TRIAL,
    BoundToFail,
    among,
    covered,
    dtype_of,
    either,
    fails_unless,
    flag,
    has_size,
    is_array,
    is_complex,
    is_sequence,
    known,
    ndim,
    numeric,
    rank,
    supported,
)
from anfray.ir.types import ArrayType, DType, Numeric, Packing, ScalarType, array_type, result_order

B1, U1, I4, I8, F2, F4, F8, C8, C16 = map(np.dtype, ("?", "u1", "i4", "i8", "f2", "f4", "f8", "c8", "c16"))

# The axes from the slowest in memory to the fastest, or C's order, Fortran's, or "?" if the sizes or the values decide.
# "F?" is usually Fortran's. A doubtful order only says how results that are computed from the array are laid out.
Order: TypeAlias = Sequence[int] | Literal["C", "F", "?", "F?"]


# Dtypes


def common(*values: Any) -> DType:
    """Of arrays that are made of them first. Those that are None do not count."""
    return np.result_type(*(dtype_of(value) for value in values if value is not None))


def _weakly(value: Any) -> Any:
    """A Python number takes its partner's dtype, so it is given as its class."""
    type_ = ScalarType(value) if isinstance(value, np.dtype) else numeric(value)
    return type_.cls if isinstance(type_, ScalarType) and type_.python and type_.dtype != B1 else type_.dtype


def promoted(*values: Any) -> DType:
    """As in arithmetic."""
    weak = [_weakly(value) for value in values if value is not None]
    return np.result_type(*(each(0) if isinstance(each, type) else each for each in weak))


def loop(ufunc: np.ufunc, *inputs: Any, outputs: Sequence[Any] = (), **options: Any) -> tuple[DType, ...]:
    """The dtypes of a ufunc's results."""
    given = [None if each is None else dtype_of(each) for each in outputs or [None] * ufunc.nout]
    try:
        return ufunc.resolve_dtypes((*map(_weakly, inputs), *given), **options)[ufunc.nin :]
    except TypeError:
        raise BoundToFail from None


def inexact(*values: Any) -> DType:
    """Integers become float64, as in a division."""
    return dtype if (dtype := common(*values)).kind in "fc" else F8


def floating(*values: Any) -> DType:
    """Integers become the shortest float that holds them, as in `np.sqrt`."""
    return common(*values, F2)


def double(*values: Any) -> DType:
    return common(*values, F8)


def real(value: Any) -> DType:
    dtype = dtype_of(value)
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def as_complex(*values: Any) -> DType:
    return common(*values, C8)


def real_or_complex(value: Any) -> DType:
    """Where the values decide."""
    return either(real(value), as_complex(value))


def summed(value: Any) -> DType:
    dtype = dtype_of(value)
    return {"b": I8, "i": I8, "u": np.dtype("u8")}.get(dtype.kind, dtype)


def some_float(*values: Any) -> DType:
    """Exact where all have single or all have double precision.

    Any other mixture may give any precision: SciPy's functions and releases differ there, and promise nothing.
    """
    parts = {real(value) for value in values if value is not None}
    half = [F2] * (F2 in map(floating, parts))
    precision = F8 if parts <= {F8, I8} else F4 if parts == {F4} else either(F8, F4, *half)
    return as_complex(precision) if is_complex(*values) else precision


# Axes


def axis_of(axis: Any, count: int) -> int:
    """Counted from the start. NumPy lets most functions name the first axis of a scalar."""
    axis = among(axis, *range(max(count, 1)))
    covered(isinstance(axis, int | np.integer), "its axis is no integer")
    fails_unless(-max(count, 1) <= axis < max(count, 1))
    return int(axis) % max(count, 1)


def axes_of(axis: Any, count: int) -> list[int]:
    """Those that a reduction removes."""
    if axis is None:
        return list(range(count))
    if is_sequence(axis) and not isinstance(axis, tuple | list | range):  # Only their number can be known.
        return list(range(rank(axis)))
    return [axis_of(each, count) for each in (axis if is_sequence(axis) else [axis])]


def order_of(*values: Any) -> Sequence[int]:
    """That of an elementwise result."""
    return result_order(ndim(*values), [numeric(value) for value in values if value is not None])


def ordered(order: Any, value: Any = 0) -> Order:
    """What an `order` argument asks for. "K" and "A" follow `value`."""
    letter = str(known(order) or "K").upper()
    if letter in ("C", "F"):
        return "C" if letter == "C" else "F"
    own = getattr(numeric(value), "copy_order", ())
    return own if letter == "K" or list(own) == sorted(own) else "?"


# Types


def new(dtype: Any, count: int, order: Order = "C") -> ArrayType:
    """An array in memory of its own, with so many axes."""
    covered(count >= 0, "an argument has too few axes")
    axes = (
        range(count)[:: -1 if order in ("F", "F?") else 1] if isinstance(order, str) or len(order) != count else order
    )
    packing = Packing.STRIDED if order in ("?", "F?") and count > 1 else Packing.DENSE
    return array_type(supported(dtype_of(dtype)), [None] * count, axes, packing)


def value(dtype: Any, count: int = 0, order: Order = "C") -> Numeric:
    """`new`, but a scalar where there are no axes."""
    return new(dtype, count, order) if count else ScalarType(supported(dtype_of(dtype)))


def vector(dtype: Any) -> ArrayType:
    return new(dtype, 1)


def like(source: Any, dtype: Any = None, order: Order | None = None) -> ArrayType:
    return new(source if dtype is None else dtype, ndim(source), order_of(source) if order is None else order)


def elementwise(dtype: Any, *operands: Any) -> Numeric:
    return value(dtype, ndim(*operands), order_of(*operands))


def flat_or_like(source: Any, axis: Any, dtype: Any = None, order: Order | None = None) -> ArrayType:
    """For work along an axis, where None flattens the array first."""
    dtype = source if dtype is None else dtype
    return vector(dtype) if axis is None or not ndim(source) else like(source, dtype, order)


def reduced(dtype: Any, source: Any, axis: Any, keepdims: Any = False) -> Numeric:
    gone = axes_of(axis, ndim(source))
    if flag(keepdims):
        return value(dtype, ndim(source), order_of(source))
    kept = [each for each in order_of(source) if each not in gone]
    return value(dtype, len(kept), [sorted(kept).index(each) for each in kept])


def shared(result: Any, source: Any) -> Any:
    """`result`, which is either new or a view of `source`."""
    if not isinstance(result, ArrayType) or not is_array(source):  # A view of an array that NumPy has just made.
        return new(result, result.ndim, "?") if result.ndim > 1 else result
    may_write = numeric(source).writable  # type: ignore[union-attr]
    return _in_place(result, either(True, False) if may_write is False else may_write)


def new_unless_empty(result: ArrayType, source: Any) -> Any:
    """Some functions give an empty array back. It has no memory to share, but it may be read-only."""
    is_given_back = is_array(source) and not source.type.writable and has_size(source, 0)
    return shared(result, source) if is_given_back else result


def view(source: Any, count: int | None = None, order: Order | None = None, dtype: Any = None) -> ArrayType:
    """Always a view, if `source` is an array."""
    count = ndim(source) if count is None else count
    result = new(source if dtype is None else dtype, count, order_of(source) if order is None else order)
    return _in_place(result, numeric(source).writable if is_array(source) else True)  # type: ignore[union-attr]


def read_only(result: ArrayType) -> ArrayType:
    return _in_place(result, False)


def overlapping(result: ArrayType) -> ArrayType:
    """A view that may show one element in several places."""
    return _in_place(result, result.writable and None)


def _in_place(result: ArrayType, writable: bool | None) -> ArrayType:
    TRIAL.get().shares = True
    return replace(result, packing=Packing.STRIDED if result.ndim else Packing.DENSE, writable=writable)


def scalar_if_no_axes(result: Any) -> Any:
    return ScalarType(result.dtype) if isinstance(result, ArrayType) and not result.ndim else result


def named(name: str, *fields: Any) -> Any:
    """One of NumPy's named tuples, which it does not export."""
    return _named_tuples()[f"{name}Result"](*fields)


@functools.cache
def _named_tuples() -> dict[str, Any]:
    return {**vars(np.linalg._linalg), **vars(np.lib._arraysetops_impl)}


def only_if(condition: Any, *results: Any) -> tuple[Any, ...]:
    """Results that a flag asks for."""
    return results if flag(condition) else ()


def one_or_tuple(*results: Any) -> Any:
    return results[0] if len(results) == 1 else results


def together(result: ArrayType) -> ArrayType:
    """A result that shares memory with another result."""
    return _in_place(result, True)
