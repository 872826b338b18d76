"""The functions that are one operation: ufuncs, with their methods, and those that an operation names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anfray.boundary.structure import Compound
from anfray.boundary.ufunc_loops import Loop, loop_for
from anfray.frontend.arranging import like_a_ufunc
from anfray.frontend.builder import Builder
from anfray.frontend.declared.table import is_declared_ufunc
from anfray.frontend.fallback import library_calls
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import indexing, numeric
from anfray.frontend.library.numeric import apply_ufunc, as_array, as_dtype
from anfray.frontend.library.numpy import reductions
from anfray.frontend.library.numpy.common import ALL
from anfray.frontend.library.registry import Rule, apply_rule, rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.numbers import matmul
from anfray.frontend.values.queries import is_array, is_scalar, is_tuple
from anfray.frontend.values.types import array_type_of, dtype_of
from anfray.ir.operation import NumPyCall, operations
from anfray.ir.terms import Term
from anfray.ir.types import ScalarType, array_type
from anfray.ops import installed
from anfray.ops.elementwise import UFUNCS
from anfray.ops.reductions import COMBINERS
from anfray.ops.shapes import broadcast

_SCATTER_COMBINERS = (np.add, np.multiply, np.maximum, np.minimum)


def call_ufunc(
    ufunc: np.ufunc, b: Builder, /, *args: Value, out: Value = None, where: Value = True, dtype: Value = None
) -> Value:
    is_plain = len(args) == ufunc.nin and out is None and where is True and dtype is None
    if is_plain and ufunc not in UFUNCS and not ufunc.signature:
        return _by_its_c_loop(b, ufunc, args)
    if len(args) == ufunc.nin + 1 and out is None:
        *inputs, out = args
        args = tuple(inputs)
    if is_tuple(out) and len(outs := numeric.items_of(b, out) or ()) == 1:
        (out,) = outs
    if len(args) != ufunc.nin or ufunc.nout != 1 or not (is_array(out) or (out is None and where is True)):
        raise NoRule
    if ufunc is np.matmul and dtype is None and where is True:
        return reductions.into(b, out, matmul(b, *(as_array(b, arg) for arg in args)))
    if ufunc is np.power and where is not True:
        raise NoRule  # A negative exponent is an error only where it is used.
    result = apply_ufunc(b, ufunc, *args, dtype=None if dtype is None else as_dtype(b, dtype))
    return result if out is None else numeric.write_result(b, ufunc.__name__, out, result, where)


def _by_its_c_loop(b: Builder, ufunc: np.ufunc, args: Sequence[Value]) -> Value:
    """A library call whose operands already have the dtypes of a loop, which is what lets a CPU make it natively."""

    def chosen_loop(kinds: list[Any]) -> Loop | None:
        if not any(isinstance(kind, np.dtype) for kind in kinds):
            kinds = list(map(np.dtype, kinds))
        try:
            return loop_for(ufunc, ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))[: ufunc.nin])
        except TypeError:
            return None

    if any(map(numeric.is_wide_int, args)) or not is_declared_ufunc(ufunc):
        raise NoRule
    if (found := library_calls.stood_in_for(b, ufunc, args, {})) is not NotImplemented:
        return found
    operands = [numeric.as_operand(b, arg) for arg in args]
    if (loop := numeric.resolve(b, operands, chosen_loop)) is None:
        raise NoRule
    operands = [numeric.to_dtype(b, operand, dtype) for operand, dtype in zip(operands, loop.dtypes, strict=False)]
    name, arrays = f"{loop.module}.{loop.name}", [array_type_of(each) for each in operands if is_array(each)]
    if any(each.order != tuple(range(each.ndim)) or each.repeated for each in arrays):
        return library_calls.call_function(b, name, ufunc, operands, {})  # Its declaration promises no layout.
    shape = b.evaluate(broadcast, *(each.shape for each in arrays))
    results = [array_type(dtype, shape) if shape else ScalarType(dtype) for dtype in loop.dtypes[ufunc.nin :]]
    form = results[0] if ufunc.nout == 1 else Compound(tuple, None, tuple(results))
    made = call_python(b, name, ufunc, operands, forms=[form])
    settled = [like_a_ufunc(b, each, *filter(is_array, operands)) for each in (made if ufunc.nout > 1 else [made])]
    return tuple(settled) if ufunc.nout > 1 else settled[0]


@rule(np.divmod)
def _divmod(b: Builder, x: Value, y: Value, /) -> Value:
    return apply_ufunc(b, np.floor_divide, x, y), apply_ufunc(b, np.remainder, x, y)


def call_ufunc_method(name: str, b: Builder, ufunc: np.ufunc, /, *args: Value, **kwargs: Value) -> Value:
    if name not in UFUNC_METHODS or ufunc.nin != 2 or ufunc.signature:
        raise NoRule
    return apply_rule(UFUNC_METHODS[name], b, ufunc, *args, **kwargs)


def _outer(b: Builder, ufunc: np.ufunc, x: Value, y: Value, /, **options: Value) -> Value:
    if installed.outer_has_weak_scalars() and (is_scalar(x) or is_scalar(y)):
        return apply_rule(call_ufunc, ufunc, b, x, y, **options)
    x, y = as_array(b, x), as_array(b, y)
    return apply_rule(call_ufunc, ufunc, b, x.view([ALL] * x.ndim + [None] * y.ndim), y, **options)


def _at(b: Builder, ufunc: np.ufunc, array: Value, index: Value, values: Value, /) -> None:
    if not is_array(array) or ufunc not in (*_SCATTER_COMBINERS, np.subtract):
        raise NoRule
    dtype = dtype_of(array)
    if dtype == np.float32 and type(values) in (int, float) and float(b.evaluate(np.float32, values)) == values:
        values = np.float32(values)  # One operation in float64, rounded, gives the same.
    if installed.at_wraps_python_ints() or not is_scalar(values):
        values = numeric.unwrap(b, as_array(b, values))
    # NumPy combines in the promoted dtype, and only then casts back. For integer sums that comes to the same.
    promoted = numeric.loop_dtypes(b, ufunc, [array, values])[-1]
    wraps_alike = dtype.kind in "iu" and promoted.kind in "iu" and ufunc not in (np.maximum, np.minimum)
    if (promoted != dtype and not wraps_alike) or dtype.kind == "b":
        raise NoRule
    values = numeric.to_dtype(b, values, dtype)
    if ufunc is np.subtract:
        ufunc, values = np.add, np.negative(values)
    indexing.write(b, array, index, values, ufunc.__name__)


def _reduce(b: Builder, ufunc: np.ufunc, array: Value, axis: Value = 0, *args: Value, **kwargs: Value) -> Value:
    if ufunc.__name__ not in COMBINERS:
        raise NoRule
    return apply_rule(reductions.reduce, b, ufunc, array, axis, *args, **kwargs)


def _accumulate(
    b: Builder, ufunc: np.ufunc, array: Value, axis: Value = 0, dtype: Value = None, out: Value = None
) -> Value:
    if ufunc.__name__ not in COMBINERS or axis is None:
        raise NoRule
    return reductions.scan(b, ufunc, array, axis, dtype, out)


UFUNC_METHODS: dict[str, Rule] = {"outer": _outer, "at": _at, "reduce": _reduce, "accumulate": _accumulate}


def _operation_rule(call: NumPyCall) -> None:
    """For a function that is one operation, which says itself how it is called."""

    @rule(call.function)
    def apply(b: Builder, /, *args: Value, **kwargs: Value) -> Value:
        def array(value: Value) -> Term | None:
            return None if value is None else as_array(b, value)

        result = apply_rule(call.build, b, *map(array, args), **{name: array(each) for name, each in kwargs.items()})
        if result is NotImplemented:
            raise NoRule
        return result


for _operation in operations():
    if _operation.numpy:
        _operation_rule(_operation.numpy)
