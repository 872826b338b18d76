"""NumPy's conversion and promotion rules, made explicit as nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast, overload

import numpy as np

from anfray.api.errors import Refusal
from anfray.frontend.builder import Builder
from anfray.frontend.constants import require_known
from anfray.frontend.flow.control import branch, without_unions
from anfray.frontend.guesses import NoRule, Unconverted
from anfray.frontend.library import runtime_lists
from anfray.frontend.values import either, queries
from anfray.frontend.values.base import Operand, Ref, Structure, Union, Value, refuse_unsupported
from anfray.frontend.values.queries import is_array, is_exactly, is_numeric, is_runtime_list, is_scalar, is_structure
from anfray.frontend.values.types import array_type_of, class_name, dtype_of, flavor, ndim, scalar_type
from anfray.ir.terms import Int, Term
from anfray.ir.types import DTYPES, INT, DType, Flavor, ScalarType, python_type_of
from anfray.ops import arrays, elementwise, installed, python, views

T = TypeVar("T")
BOOL_DTYPE, INT64, UINT64, FLOAT64 = (np.dtype(name) for name in ("bool", "int64", "uint64", "float64"))
COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def as_dtype(b: Builder, value: Value) -> DType:
    dtype = b.evaluate(np.dtype, require_known(b, value, "a dtype"))
    if dtype not in DTYPES:
        raise Refusal(f"dtype {dtype} is not supported", "use a native bool, integer, float or complex dtype")
    return DTYPES[DTYPES.index(dtype)]


def convert(b: Builder, value: Value, to: ScalarType) -> Any:
    """A scalar as another, the way `int(x)` or `np.uint8(x)` does for a Python scalar."""
    if either.is_either(value):
        value = either.sides(value).number
    source = scalar_type(value)
    if source.cls is to.cls and (source == to or not isinstance(value, Term)):
        return value
    if source.dtype.kind == "c" and to.dtype.kind not in "cb":
        if source.python:
            b.fail(TypeError(f"can't convert complex to {to}"))
        value = b.compute(python.real, value)
    if type(value) is int and to == INT:
        return value
    return b.compute(python.convert, value, to=to)


def as_index(b: Builder, value: Value) -> Int:
    """`operator.index(value)`: a Python int."""
    value = b.narrow(value)
    if is_scalar(value) and dtype_of(value) == BOOL_DTYPE and installed.bools_are_indices():
        return cast(Int, convert(b, value, INT))
    if is_numeric(value) and ndim(value) == 0:
        if dtype_of(value) == BOOL_DTYPE and flavor(value) is Flavor.EITHER:
            b.guesses.keep_apart()
        if dtype_of(value).kind in "iu" or (dtype_of(value) == BOOL_DTYPE and flavor(value) is Flavor.PYTHON):
            return cast(Int, convert(b, unwrap(b, value), INT))
    if isinstance(value, Union):
        return cast(Int, without_unions(b, [value], lambda: as_index(b, value)))
    if isinstance(value, int):  # Of a subclass, such as an IntEnum.
        return int(value)
    refuse_unsupported(value)
    queries.refuse_foreign(value, "index")
    b.fail(TypeError(f"'{class_name(value)}' object cannot be interpreted as an integer"))


def known_index(b: Builder, value: Value, what: str) -> int:
    index: int = require_known(b, as_index(b, value), what)
    return index


@overload
def unwrap(b: Builder, value: Term) -> Term: ...
@overload
def unwrap(b: Builder, value: Value) -> Any: ...
def unwrap(b: Builder, value: Value) -> Any:
    """An array of no axes as its scalar."""
    return b.emit(views.item, value, index=()) if is_array(value) and value.ndim == 0 else value


def only_element(b: Builder, array: Term) -> Term:
    return b.emit(views.item, array, index=(0,) * array.ndim)


@overload
def to_dtype(b: Builder, value: Term, dtype: DType) -> Term: ...
@overload
def to_dtype(b: Builder, value: Value, dtype: DType) -> Any: ...
def to_dtype(b: Builder, value: Value, dtype: DType) -> Any:
    """A NumPy scalar or an array of this dtype, not copied if it has it already. A Python int must fit."""
    if flavor(value) is Flavor.PYTHON or (either.is_either(value) and np.can_cast(dtype_of(value), dtype)):
        return convert(b, value, ScalarType(dtype))
    if dtype_of(value) == dtype:
        return value
    if is_array(value) and value.ndim == 0:
        return b.full(to_dtype(b, unwrap(b, value), dtype), ())
    return b.compute(elementwise.cast, value, dtype=dtype)


def to_element(b: Builder, value: Value, dtype: DType) -> Any:
    """A scalar as NumPy stores it in an array. Signed integers are checked, even from NumPy's scalars."""
    if flavor(value) is Flavor.EITHER and dtype.kind == "u":
        b.guesses.keep_apart()
    if dtype.kind == "i" and dtype_of(value) != dtype:
        return convert(b, value, ScalarType(dtype))
    return to_dtype(b, value, dtype)


def is_wide_int(value: Value) -> bool:
    """Whether it is a known Python int that no int64 holds."""
    return type(value) is int and not python.INT_MIN <= value <= python.INT_MAX


def default_dtype(value: Value) -> DType:
    """The dtype of `np.array(value)`."""
    if not is_wide_int(value):
        return dtype_of(value)
    if not 0 < cast(int, value) < 2**64:
        raise Refusal("NumPy makes an array of objects from an int beyond 64 bits", "convert it with float()")
    return UINT64


# Shapes


def as_dims(b: Builder, shape: Value) -> list[Int]:
    """A shape argument as Python ints."""
    items = items_of(b, shape)
    if items is None and is_array(shape) and shape.ndim == 1:
        count = require_known(b, shape.dim(0), "the length of a shape")
        items = tuple(b.emit(views.item, shape, index=(position,)) for position in range(count))
    return [as_index(b, item) for item in ((shape,) if items is None else items)]


def as_axis(b: Builder, axis: Value, count: int) -> int:
    number = known_index(b, axis, "an axis")
    if not -count <= number < count:
        b.fail(np.exceptions.AxisError(number, count))
    return number % count


def as_axes(b: Builder, axes: Value, count: int) -> tuple[int, ...]:
    items = items_of(b, axes)
    numbers = tuple(as_axis(b, axis, count) for axis in ((axes,) if items is None else items))
    if len(set(numbers)) < len(numbers):
        b.fail(ValueError("duplicate value in 'axis'"))
    return numbers


def contiguous(b: Builder, array: Term) -> Term:
    """The array if it is C-contiguous, which only the run time may know, and otherwise a copy that is."""
    if array_type_of(array).c_contiguous:
        b.trusts_layout |= array.ndim > 1
        b.layouts.taken_as_dense.append(array.node)
        if not b.layouts.any_layout or array.ndim < 2:
            return array
    return b.shaped(views.reshape, array, dims=array.shape, dense=True)


# Anything as an array


def items_of(b: Builder, value: Value) -> tuple[Value, ...] | None:
    """The items of a tuple, or of a list of fixed structure."""
    if isinstance(value, Ref) and value.cls is list:
        value = b.heap.contents(value)
        if not isinstance(value, Structure):
            raise Refusal("the length of this list depends on the path taken", "convert it with np.array() first")
    elif not queries.is_tuple(value):
        return None
    return tuple(map(b.narrow, queries.parts_of(value)))


def arange(b: Builder, numbers: Structure) -> Term:
    start, stop, step = numbers.items
    positions = b.iota(b.compute(python.range_length, start, stop, step))
    if not is_exactly(step, 1):
        positions = positions * step
    return positions if is_exactly(start, 0) else positions + start


def _range_as_array(b: Builder, numbers: Structure) -> Term:
    """An empty one gives floats, as an empty list does."""
    key = numbers, "None"
    if key in b.memo.converted:
        return b.memo.converted[key]

    def convert() -> Any:
        length = b.compute(python.range_length, *numbers.items)
        return branch(b, length == 0, lambda: b.empty(FLOAT64, [length]), lambda: arange(b, numbers))

    if any(isinstance(item, Term) for item in numbers.items):
        raise Unconverted(key, convert)
    return cast(Term, convert())


def as_array(b: Builder, value: Value, dtype: DType | None = None) -> Term:
    """`np.asarray`. Lists inside must have been narrowed to one form: see `control.without_unions`."""
    value = b.narrow(value)
    refuse_unsupported(value)
    if is_array(value):
        return value if dtype is None else to_dtype(b, value, dtype)
    if is_scalar(value):
        return b.full(to_dtype(b, value, default_dtype(value) if dtype is None else dtype), ())
    if is_runtime_list(value):
        return runtime_lists.to_array(b, value, dtype)
    if is_structure(value, range):
        return _range_as_array(b, value) if dtype is None else to_dtype(b, arange(b, value), dtype)
    shape, leaves = _nested(b, value)
    if dtype is None:
        dtype = as_dtype(b, np.result_type(*set(map(default_dtype, leaves))) if leaves else FLOAT64)
    if all(map(is_scalar, leaves)):
        return b.emit(arrays.pack, *(to_element(b, leaf, dtype) for leaf in leaves), dtype=dtype, shape=shape)
    if len(set(map(ndim, leaves))) > 1:
        b.fail(ValueError(_RAGGED))
    rows = b.emit(arrays.concatenate, *(to_dtype(b, leaf, dtype).view([None]) for leaf in leaves), axis=0)
    if not array_type_of(rows).c_contiguous:
        rows = rows.copy()
    return rows if len(shape) == 1 else rows.reshape([*shape, *rows.shape[1:]])


_RAGGED = "setting an array element with a sequence. The requested array has an inhomogeneous shape"


def _nested(b: Builder, value: Value) -> tuple[tuple[int, ...], list[Operand]]:
    """The shape of nested lists, and the scalars or arrays at the bottom."""
    if is_numeric(value):
        return (), [unwrap(b, value)]
    items = items_of(b, value)
    if items is None:
        if is_runtime_list(value) or is_structure(value, range):
            return (), [as_array(b, value)]
        refuse_unsupported(value)
        raise NoRule
    parts = [_nested(b, item) for item in items]
    if len({shape for shape, _ in parts}) > 1:
        return (len(items),), [unwrap(b, as_array(b, item)) for item in items]
    return (len(items), *(parts[0][0] if parts else ())), [leaf for _, leaves in parts for leaf in leaves]


def as_operand(b: Builder, value: Value) -> Operand:
    """A scalar as it is, and anything else as an array of one or more axes, or the scalar of one that has none."""
    value = b.narrow(value)
    return value if is_scalar(value) else unwrap(b, as_array(b, value))


# Promotion


def resolve(b: Builder, operands: Sequence[Value], rule: Callable[[list[Any]], T]) -> T:
    """Apply a promotion rule to dtypes, with Python's int, float and complex for weak scalars.

    A scalar that may be of either flavor must give the same answer both ways.
    """

    def kinds(weak: tuple[Flavor, ...]) -> list[Any]:
        typed = ((flavor(x) in weak, dtype_of(x)) for x in operands)
        return [python_type_of(dtype).cls if is_weak and dtype != BOOL_DTYPE else dtype for is_weak, dtype in typed]

    if any(flavor(operand) is Flavor.EITHER for operand in operands):
        answers = []
        for weak in (Flavor.PYTHON,), (Flavor.PYTHON, Flavor.EITHER):
            try:
                answers.append(rule(kinds(weak)))
            except TypeError:
                answers.append(None)  # type: ignore[arg-type]
        if (answers[0] is None) != (answers[1] is None) or answers[0] != answers[1]:
            b.guesses.keep_apart()
    answer: T = b.evaluate(rule, kinds((Flavor.PYTHON,)))
    return answer


def result_dtype(b: Builder, *operands: Value) -> DType:
    return resolve(b, operands, lambda kinds: np.result_type(*(k if isinstance(k, np.dtype) else k(0) for k in kinds)))


def loop_dtypes(
    b: Builder, ufunc: np.ufunc, operands: Sequence[Value], dtype: DType | None = None
) -> tuple[DType, ...]:
    """The dtypes of the ufunc's loop for these operands: theirs, then the result's."""

    def rule(kinds: list[Any]) -> tuple[DType, ...]:
        if not any(isinstance(kind, np.dtype) for kind in kinds):
            kinds = [np.dtype(kind) for kind in kinds]
        if ufunc in COMPARISONS and all(np.dtype(kind).kind in "iu" for kind in kinds):
            # A Python int is compared by value, whether or not the other dtype can hold it.
            (other, *_) = (kind for kind in kinds if isinstance(kind, np.dtype))
            kinds = [_comparable(x, other) if kind is int else kind for x, kind in zip(operands, kinds, strict=True)]
        found = ufunc.resolve_dtypes((*kinds, None), signature=(*[None] * ufunc.nin, dtype))
        return tuple(DTYPES[DTYPES.index(each)] for each in found)

    return resolve(b, operands, rule)


def _comparable(number: Value, other: DType) -> DType:
    if type(number) is not int:
        return INT64
    return other if np.iinfo(other).min <= number <= np.iinfo(other).max else default_dtype(number)


def apply_ufunc(b: Builder, ufunc: np.ufunc, *values: Value, dtype: DType | None = None) -> Any:
    if ufunc not in elementwise.UFUNCS:
        raise NoRule
    operands = [as_operand(b, value) for value in values]
    if any(map(is_wide_int, operands)):
        if queries.is_known(tuple(operands)):
            return b.evaluate(ufunc, *operands, dtype=dtype)
        operands = _beside_a_wide_int(b, ufunc, operands, dtype)
    if ufunc in COMPARISONS and dtype is None and (compared := _by_value(b, ufunc, operands)) is not None:
        return compared
    *dtypes, result = loop_dtypes(b, ufunc, operands, dtype)
    operands = [to_dtype(b, operand, dtype) for operand, dtype in zip(operands, dtypes, strict=True)]
    if ufunc is np.power and result.kind == "c" and type(values[1]) is int and 0 < values[1] < 100:
        return _whole_complex_power(b, operands[0], values[1])
    if ufunc is np.power and result.char in "fd" and is_array(operands[0]) and not b.gradients:
        return _power_of_floats(b, operands[0], operands[1])
    if ufunc is np.power and result.kind == "i":
        is_negative = apply_ufunc(b, np.less, operands[1], 0)
        if is_array(is_negative):
            is_negative = is_negative.reduce("logical_or")
        fine = b.compute(python.not_, convert(b, is_negative, ScalarType(BOOL_DTYPE, Flavor.PYTHON)))
        b.check(fine, ValueError, "Integers to negative integer powers are not allowed.")
    return b.compute(elementwise.UFUNCS[ufunc], *operands)


def _by_value(b: Builder, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """A comparison of integers with a Python int that only the run time knows, and that may have any size."""
    is_int = [isinstance(x, Term) and dtype_of(x) == INT64 and flavor(x) is not Flavor.NUMPY for x in operands]
    if not any(is_int) or any(dtype_of(x).kind not in "iu" for x in operands):
        return None
    on_python = python.COMPARISONS[COMPARISONS.index(ufunc)]
    if all(map(is_scalar, operands)):
        return convert(b, b.compute(on_python, *(convert(b, x, INT) for x in operands)), ScalarType(BOOL_DTYPE))
    number, array = convert(b, operands[is_int.index(True)], INT), operands[is_int.index(False)]

    def in_order(for_array: Value, for_number: Value) -> list[Value]:
        return [for_number if its else for_array for its in is_int]

    with b.placed(None):
        dtype = UINT64 if array.dtype == UINT64 else INT64
        limits = np.iinfo(dtype)
        fits = b.compute(
            python.and_, b.compute(python.ge, number, limits.min), b.compute(python.le, number, limits.max)
        )
        fitting = convert(b, b.compute(python.select, fits, number, 0), ScalarType(dtype))
        otherwise = b.compute(on_python, *in_order(0, number))
    return where(b, fits, apply_ufunc(b, ufunc, *in_order(array, fitting)), otherwise)


def _beside_a_wide_int(b: Builder, ufunc: np.ufunc, operands: Sequence[Operand], dtype: DType | None) -> list[Any]:
    """NumPy compares integers with any Python int. Whether another use fails depends only on the dtypes."""
    others = [x for x in operands if not is_wide_int(x)]
    if all(flavor(x) is not Flavor.NUMPY for x in others):
        return [to_dtype(b, x, default_dtype(x)) for x in operands]
    b.evaluate(ufunc, *(x if is_wide_int(x) else np.empty(0, dtype_of(x)) for x in operands), dtype=dtype)
    if ufunc not in COMPARISONS or dtype_of(others[0]).kind not in "iu":
        return list(operands)
    return [(np.inf if x > 0 else -np.inf) if is_wide_int(x) and not 0 < x < 2**64 else x for x in cast(Any, operands)]


def _power_of_floats(b: Builder, base: Term, exponent: Operand) -> Value:
    """For a scalar exponent of 0.5, NumPy may take the root, which differs from `pow` at -0.0 and -inf."""
    power = b.compute(elementwise.UFUNCS[np.power], base, exponent)
    if not (isinstance(exponent, Term) and is_scalar(exponent) and installed.power_takes_roots()):
        return power
    return where(b, (exponent == 0.5) & (base <= 0), where(b, base == 0, base, np.nan), power)


def _whole_complex_power(b: Builder, base: Value, exponent: int) -> Value:
    """By the same multiplications as NumPy."""

    def times(x: Value, y: Value) -> Value:
        return b.compute(elementwise.UFUNCS[np.multiply], x, y)

    squares = [base]
    while len(squares) < exponent.bit_length():
        squares.append(times(squares[-1], squares[-1]))
    factors = [square for bit, square in enumerate(squares) if exponent >> bit & 1]
    power = functools.reduce(times, factors if exponent <= 3 else [dtype_of(base).type(1), *factors])
    return where(b, base, power, 0)


def where(b: Builder, condition: Value, x: Value, y: Value) -> Any:
    """`np.where`, but a scalar if all three are."""
    condition, x, y = (as_operand(b, value) for value in (condition, x, y))
    dtype = result_dtype(b, x, y)
    if dtype.kind in "iu" and installed.where_wraps_python_ints():
        x, y = (to_dtype(b, v, default_dtype(v)) if flavor(v) is Flavor.PYTHON else v for v in (x, y))
    return b.compute(elementwise.where, to_dtype(b, condition, BOOL_DTYPE), *(to_dtype(b, v, dtype) for v in (x, y)))


def as_mask(b: Builder, value: Value) -> Operand:
    """The `where` argument of a ufunc."""
    mask = as_operand(b, value)
    if dtype_of(mask) != BOOL_DTYPE:
        raise NoRule
    return mask


def check_writable(b: Builder, array: Value) -> None:
    writable = array_type_of(array).writable
    b.guesses.need_writability(array_type_of(array))
    if writable is None:
        raise Refusal(
            "this array may overlap itself or be read-only, as its strides decide", "write to a .copy() of it"
        )
    if not writable:
        b.fail(ValueError("assignment destination is read-only"))


def write_result(b: Builder, name: str, out: Value, result: Operand, mask: Value = True) -> Term:
    """Store the result of a ufunc in `out`."""
    if not is_array(out):
        b.fail(TypeError("return arrays must be of ArrayType"))
    check_writable(b, out)
    if not np.can_cast(dtype_of(result), out.dtype, "same_kind"):
        try:
            np.add(np.zeros(0, dtype_of(result)), False, out=np.zeros(0, out.dtype))
        except TypeError as error:  # NumPy does not export this error's class.
            b.fail(type(error)(getattr(np, name), *error.args[1:]))
    result = to_dtype(b, result, out.dtype)
    b.emit(views.assign, out, result if mask is True else where(b, as_mask(b, mask), result, out))
    return out
