"""What many rules need: options, sizes and layouts."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from anfray.frontend.arranging import Ranks, following, in_order_of, is_dense
from anfray.frontend.builder import Builder
from anfray.frontend.constants import compile_in, require_known
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import as_dtype
from anfray.frontend.library.registry import method, rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.protocols import truth
from anfray.frontend.values.queries import is_array, is_known
from anfray.frontend.values.types import array_type_of, ndim
from anfray.ir.terms import Int, Term
from anfray.ir.types import DType, array_type

ALL = slice(None)


def function_and_method(name: str) -> Callable[[Any], Any]:
    """Registers a rule for both `np.name(array)` and `array.name()`."""
    return lambda function: rule(getattr(np, name))(method(np.ndarray, name)(function))


def flag(b: Builder, value: Value, name: str) -> bool:
    return bool(require_known(b, value, name))


def known_options(b: Builder, *options: Value) -> tuple[Any, ...]:
    """For a function whose library call can take options that only the run time knows, and then does."""
    compile_in(b, options)
    narrowed = tuple(map(b.narrow, options))
    if not is_known(narrowed):
        raise NoRule
    return narrowed


def dtype_or(b: Builder, dtype: Value, default: DType) -> DType:
    return default if dtype is None else as_dtype(b, dtype)


def on_sizes(b: Builder, builtin: Callable[..., Any], *sizes: Value) -> Any:
    """Such as `max`. Like the operators on Python's ints, it is bookkeeping, which may run on any device."""
    with b.placed(None):
        return b.call(builtin, *sizes)


def are_equal(xs: Iterable[Int], ys: Iterable[Int]) -> Int:
    return functools.reduce(operator.and_, (x == y for x, y in zip(xs, ys, strict=True)), True)


def require(b: Builder, holds: Value, error: type[Exception], message: str, *details: Value) -> None:
    """`holds` is a scalar, or an array that must be true throughout."""
    if is_array(holds):
        holds = holds.reduce("logical_and")
    b.check(truth(b, holds), error, message, *details)


def as_length(b: Builder, value: Value, message: str = "negative dimensions are not allowed") -> Int:
    length = numeric.as_index(b, value)
    require(b, length >= 0, ValueError, message, length)
    return length


def axis_order(order: Value, axes: int, like: Value = None) -> Sequence[int]:
    """The axes from slowest to fastest, for one of NumPy's order letters."""
    if order == "K" and like is not None and ndim(like) == axes:
        return array_type_of(like).copy_order
    if order not in ("C", "F", "K"):
        raise NoRule
    return range(axes)[:: -1 if order == "F" else 1]


def fortran_or_c(array: Term) -> Sequence[int]:
    """The order of a result that is Fortran's for an array that is only Fortran-contiguous, and C's for any other."""
    type_ = array_type_of(array)
    backward = range(type_.ndim)[::-1]
    is_fortran = type_ == array_type(type_.dtype, type_.shape, backward, writable=type_.writable)
    return backward if is_fortran and not type_.c_contiguous else range(type_.ndim)


def laid_out(b: Builder, fresh: Value, order: Sequence[int] | None = None) -> Any:
    """A result that nothing else refers to, without gaps and in this order. The default is C's."""
    if not is_array(fresh):
        return fresh
    type_ = array_type_of(fresh)
    if type_ != array_type(type_.dtype, type_.shape, order):
        return fresh.copy(order)
    ranks: Ranks = [-order.index(axis) if order else -axis for axis in range(type_.ndim)]
    return following(b, fresh, [fresh], lambda: ranks) if b.layouts.any_layout else fresh


def view_or_copy(b: Builder, source: Term, result: Term, is_view: Callable[[], Any]) -> Value:
    """A result that is read-only just if it is a view of `source`. Its type is settled only where that shows."""
    type_ = array_type_of(result)
    if type_.writable is not None or array_type_of(source).writable is not False or not b.guesses.is_apart:
        return result
    with b.placed(None):
        test = is_view()
    return branch(b, test, lambda: result.broadcast_to(result.shape), lambda: result.copy(type_.order))


def is_c_contiguous(b: Builder, array: Term) -> Any:
    return is_dense(b, array, range(array.ndim)[::-1]) | (array.size == 0)


def copied(b: Builder, array: Term) -> Term:
    """With `order="K"`."""
    result: Term = in_order_of(b, array.copy(array_type_of(array).copy_order), array)
    return result


def laid_out_like(b: Builder, fresh: Value, source: Value) -> Any:
    return (
        in_order_of(b, laid_out(b, fresh, array_type_of(source).copy_order), source)
        if is_array(source)
        else laid_out(b, fresh)
    )


def empty_like(b: Builder, array: Term, dtype: DType) -> Term:
    result: Term = in_order_of(b, b.empty(dtype, array.shape, array_type_of(array).copy_order), array)
    return result


def moved(b: Builder, array: Term, source: int, destination: int) -> Value:
    order = [axis for axis in range(array.ndim) if axis != source]
    order.insert(destination, source)
    return array.transpose(order)
