"""NumPy's conversion and promotion rules, made explicit as nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from anfray.api.errors import Refusal
from anfray.frontend import runtime_lists
from anfray.frontend.builder import Builder
from anfray.frontend.control import without_unions
from anfray.frontend.hints import NoRule
from anfray.frontend.inputs import Unsupported
from anfray.frontend.values import (
    Ref,
    Struct,
    Union,
    Value,
    class_name,
    class_of,
    is_array,
    is_numeric,
    is_runtime_list,
    is_scalar,
    is_tuple,
    numeric_type,
    scalar_type,
)
from anfray.ir.indices import RUN_TIME, WHOLE, Index, Slice
from anfray.ir.nodes import Node
from anfray.ir.types import DTYPES, INT, ArrayType, DType, Flavor, ScalarType, Shape
from anfray.ops import arrays, elementwise, python, reductions, views

T = TypeVar("T")
BOOL_DTYPE, INT64, UINT64, FLOAT64 = (np.dtype(name) for name in ("bool", "int64", "uint64", "float64"))
COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def array_type_of(value: Value) -> ArrayType:
    assert isinstance(value.type, ArrayType)
    return value.type


def flavor(value: Value) -> Flavor:
    type_ = numeric_type(value)
    return type_.flavor if isinstance(type_, ScalarType) else Flavor.NUMPY


def ndim(value: Value) -> int:
    return numeric_type(value).ndim


def dtype_of(value: Value) -> DType:
    return numeric_type(value).dtype


def refuse_unsupported(*values: Value) -> None:
    for value in values:
        if isinstance(value, Unsupported):
            raise Refusal(f"{value.what} cannot be used in compiled code", value.advice)


def refuse_foreign(value: Value, *methods: str) -> None:
    """Before failing with Python's error for a value of the wrong class: with these methods, it would not fail."""
    if not is_numeric(value) and any(hasattr(class_of(value), f"__{name}__") for name in methods):
        raise Refusal(f"a {class_name(value)} cannot be used here", "convert it with int(), float() or np.asarray()")


def as_dtype(b: Builder, value: Value) -> DType:
    dtype = b.evaluate(np.dtype, b.require_known(value, "a dtype"))
    if dtype not in DTYPES:
        raise Refusal(f"dtype {dtype} is not supported", "use a native bool, integer, float or complex dtype")
    return DTYPES[DTYPES.index(dtype)]


def convert(b: Builder, value: Value, to: ScalarType) -> Value:
    """A scalar as another, the way `int(x)` or `np.uint8(x)` does for a Python scalar."""
    source = scalar_type(value)
    if source.cls is to.cls and (source == to or not isinstance(value, Node)):
        return value
    if source.dtype.kind == "c" and to.dtype.kind not in "cb":
        if source.python:
            b.fail(TypeError(f"can't convert complex to {to}"))
        value = b.emit(python.real, value)
    if type(value) is int and to == INT:
        return value
    return b.emit(python.convert, value, to=to)


def as_index(b: Builder, value: Value) -> Value:
    """`operator.index(value)`: a Python int."""
    value = b.narrow(value)
    if is_numeric(value) and ndim(value) == 0:
        if dtype_of(value) == BOOL_DTYPE and flavor(value) is Flavor.EITHER:
            b.keep_apart()
        if dtype_of(value).kind in "iu" or (dtype_of(value) == BOOL_DTYPE and flavor(value) is Flavor.PYTHON):
            return convert(b, unwrap(b, value), INT)
    if isinstance(value, Union):
        return without_unions(b, [value], lambda: as_index(b, value))
    if isinstance(value, int):  # Of a subclass, such as an IntEnum.
        return int(value)
    refuse_unsupported(value)
    refuse_foreign(value, "index")
    b.fail(TypeError(f"'{class_name(value)}' object cannot be interpreted as an integer"))


def known_index(b: Builder, value: Value, what: str) -> int:
    index: int = b.require_known(as_index(b, value), what)
    return index


def unwrap(b: Builder, value: Value) -> Value:
    """An array of no axes as its scalar."""
    return b.emit(views.item, value, index=()) if is_array(value) and ndim(value) == 0 else value


def to_dtype(b: Builder, value: Value, dtype: DType) -> Value:
    """A NumPy scalar or an array of this dtype, not copied if it has it already. A Python int must fit."""
    if flavor(value) is Flavor.PYTHON:
        return convert(b, value, ScalarType(dtype))
    if dtype_of(value) == dtype:
        return value
    if is_array(value) and ndim(value) == 0:
        return wrap(b, to_dtype(b, unwrap(b, value), dtype))
    return b.emit(elementwise.cast, value, dtype=dtype)


def to_element(b: Builder, value: Value, dtype: DType) -> Value:
    """A scalar as NumPy stores it in an array. Signed integers are checked, even from NumPy's scalars."""
    if flavor(value) is Flavor.EITHER and dtype.kind == "u":
        b.keep_apart()
    if dtype.kind == "i" and dtype_of(value) != dtype:
        return convert(b, value, ScalarType(dtype))
    return to_dtype(b, value, dtype)


def wrap(b: Builder, scalar: Value) -> Value:
    """A NumPy scalar as an array of no axes."""
    return b.emit(arrays.full, scalar, shape=(), order=())


def default_dtype(value: Value) -> DType:
    """The dtype of `np.array(value)`."""
    return UINT64 if type(value) is int and python.INT_MAX < value < 2**64 else dtype_of(value)


# Shapes


def dim(b: Builder, array: Value, axis: int) -> Value:
    known = numeric_type(array).shape[axis]
    if known is not None:
        return known
    with b.placed(None):
        return b.emit(views.dim, array, axis=axis % ndim(array))


def shape_of(b: Builder, value: Value) -> tuple[Value, ...]:
    return tuple(dim(b, value, axis) for axis in range(ndim(value)))


def product(b: Builder, dims: Sequence[Value]) -> Value:
    factors = [value for value in dims if isinstance(value, Node) or value != 1] or [1]
    with b.placed(None):
        return functools.reduce(lambda x, y: b.emit(python.mul, x, y), factors)


def split_shape(dims: Sequence[Value]) -> tuple[Shape, list[Value]]:
    """Python ints as an operation takes them: a shape attribute, and the run-time dimensions."""
    return tuple(None if isinstance(d, Node) else d for d in dims), [d for d in dims if isinstance(d, Node)]


def as_dims(b: Builder, shape: Value) -> list[Value]:
    """A shape argument as Python ints."""
    items = items_of(b, shape)
    if items is None and is_array(shape) and ndim(shape) == 1:
        count = b.require_known(dim(b, shape, 0), "the length of a shape")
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


def view(b: Builder, array: Value, index: Sequence[Any]) -> Value:
    """Basic indexing. Entries are Python ints, None, or slices of them; missing axes are whole."""
    spec, values = split_index(index)
    spec += (WHOLE,) * (ndim(array) - sum(entry is not None for entry in spec))
    if all(entry == WHOLE for entry in spec):
        return array
    return b.emit(views.view, array, *values, index=spec)


def split_index(index: Sequence[Any]) -> tuple[Index, list[Value]]:
    values: list[Value] = []

    def entry(value: Any) -> Any:
        if isinstance(value, slice):
            return Slice(entry(value.start), entry(value.stop), 1 if value.step is None else entry(value.step))
        if isinstance(value, Node):
            values.append(value)
            return RUN_TIME
        return None if value is None else max(-python.INT_MAX, min(value, python.INT_MAX))

    return tuple(map(entry, index)), values


def transpose(b: Builder, array: Value, axes: Sequence[int]) -> Value:
    return array if list(axes) == sorted(axes) else b.emit(views.transpose, array, axes=tuple(axes))


def reshape(b: Builder, array: Value, dims: Sequence[Value]) -> Value:
    shape, values = split_shape(dims)
    return b.emit(views.reshape, array, *values, shape=shape)


def contiguous(b: Builder, array: Value) -> Value:
    """The array if it is C-contiguous, which only the run time may know, and otherwise a copy that is."""
    if array_type_of(array).c_contiguous:
        b.trusts_layout |= ndim(array) > 1
        return array
    shape, values = split_shape(shape_of(b, array))
    return b.emit(views.reshape, array, *values, shape=shape, dense=True)


def broadcast_to(b: Builder, array: Value, dims: Sequence[Value]) -> Value:
    shape, values = split_shape(dims)
    return b.emit(views.broadcast_to, array, *values, shape=shape)


def flatten(b: Builder, array: Value) -> Value:
    """In C order, as a view if possible."""
    return array if ndim(array) == 1 else reshape(b, array, [-1])


def copy(b: Builder, array: Value, order: Sequence[int] | None = None) -> Value:
    return b.emit(arrays.copy, array, order=tuple(range(ndim(array)) if order is None else order))


def full(b: Builder, scalar: Value, dims: Sequence[Value], order: Sequence[int] | None = None) -> Value:
    shape, values = split_shape(dims)
    return b.emit(arrays.full, scalar, *values, shape=shape, order=tuple(range(len(dims)) if order is None else order))


def iota(b: Builder, count: Value) -> Value:
    shape, values = split_shape([count])
    return b.emit(arrays.iota, *values, shape=shape)


# Anything as an array


def items_of(b: Builder, value: Value) -> tuple[Value, ...] | None:
    """The items of a tuple, or of a list of fixed structure."""
    if isinstance(value, Ref) and value.cls is list:
        value = b.contents(value)
        if not isinstance(value, Struct):
            raise Refusal("the length of this list depends on the path taken", "convert it with np.array() first")
    elif not is_tuple(value):
        return None
    return tuple(map(b.narrow, value.items if isinstance(value, Struct) else value))


def arange(b: Builder, numbers: Struct) -> Value:
    start, stop, step = numbers.items
    positions = iota(b, b.emit(python.range_length, start, stop, step))
    if step != 1:
        positions = apply_ufunc(b, np.multiply, positions, step)
    return positions if start == 0 else apply_ufunc(b, np.add, positions, start)


def as_array(b: Builder, value: Value, dtype: DType | None = None) -> Value:
    """`np.asarray`. Lists inside must have been narrowed to one form: see `control.without_unions`."""
    value = b.narrow(value)
    refuse_unsupported(value)
    if is_array(value):
        return value if dtype is None else to_dtype(b, value, dtype)
    if is_scalar(value):
        return wrap(b, to_dtype(b, value, default_dtype(value) if dtype is None else dtype))
    if is_runtime_list(value):
        return runtime_lists.to_array(b, value, dtype)
    if isinstance(value, Struct) and value.cls is range:
        return as_array(b, arange(b, value), dtype)
    shape, leaves = _nested(b, value)
    if dtype is None:
        dtype = as_dtype(b, np.result_type(*set(map(default_dtype, leaves))) if leaves else FLOAT64)
    if all(map(is_scalar, leaves)):
        return b.emit(arrays.pack, *(to_element(b, leaf, dtype) for leaf in leaves), dtype=dtype, shape=shape)
    if len(set(map(ndim, leaves))) > 1:
        b.fail(ValueError(_RAGGED))
    rows = b.emit(arrays.concatenate, *(view(b, to_dtype(b, leaf, dtype), [None]) for leaf in leaves), axis=0)
    if not array_type_of(rows).c_contiguous:
        rows = copy(b, rows)
    return rows if len(shape) == 1 else reshape(b, rows, [*shape, *shape_of(b, rows)[1:]])


_RAGGED = "setting an array element with a sequence. The requested array has an inhomogeneous shape"


def _nested(b: Builder, value: Value) -> tuple[tuple[int, ...], list[Value]]:
    """The shape of nested lists, and the scalars or arrays at the bottom."""
    if is_numeric(value):
        return (), [unwrap(b, value)]
    items = items_of(b, value)
    if items is None:
        if is_runtime_list(value) or (isinstance(value, Struct) and value.cls is range):
            return (), [as_array(b, value)]
        refuse_unsupported(value)
        raise NoRule
    parts = [_nested(b, item) for item in items]
    if len({shape for shape, _ in parts}) > 1:
        return (len(items),), [unwrap(b, as_array(b, item)) for item in items]
    return (len(items), *(parts[0][0] if parts else ())), [leaf for _, leaves in parts for leaf in leaves]


def as_operand(b: Builder, value: Value) -> Value:
    """A scalar as it is, and anything else as an array of one or more axes, or the scalar of one that has none."""
    value = b.narrow(value)
    return value if is_scalar(value) else unwrap(b, as_array(b, value))


# Promotion


def resolve(b: Builder, operands: Sequence[Value], rule: Callable[[list[Any]], T]) -> T:
    """Apply a promotion rule to dtypes, with Python's int, float and complex for weak scalars.

    A scalar that may be of either flavor must give the same answer both ways.
    """

    def kinds(weak: tuple[Flavor, ...]) -> list[Any]:
        return [
            type(dtype_of(x).type(0).item()) if flavor(x) in weak and dtype_of(x) != BOOL_DTYPE else dtype_of(x)
            for x in operands
        ]

    if any(flavor(operand) is Flavor.EITHER for operand in operands):
        answers = []
        for weak in (Flavor.PYTHON,), (Flavor.PYTHON, Flavor.EITHER):
            try:
                answers.append(rule(kinds(weak)))
            except TypeError:
                answers.append(None)  # type: ignore[arg-type]
        if (answers[0] is None) != (answers[1] is None) or answers[0] != answers[1]:
            b.keep_apart()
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


def apply_ufunc(b: Builder, ufunc: np.ufunc, *values: Value, dtype: DType | None = None, either: bool = False) -> Value:
    """With `either`, a scalar result is one that Python's own operator might have given."""
    if ufunc not in elementwise.UFUNCS:
        raise NoRule
    operands = [as_operand(b, value) for value in values]
    *dtypes, result = loop_dtypes(b, ufunc, operands, dtype)
    operands = [to_dtype(b, operand, dtype) for operand, dtype in zip(operands, dtypes, strict=True)]
    if ufunc is np.power and result.kind == "c" and type(values[1]) is int and 0 < values[1] < 100:
        return _whole_complex_power(b, operands[0], values[1])
    if ufunc is np.power and result.kind == "i":
        is_negative = apply_ufunc(b, np.less, operands[1], 0)
        if is_array(is_negative):
            is_negative = reduce_all(b, is_negative, "logical_or")
        fine = b.emit(python.not_, convert(b, is_negative, ScalarType(BOOL_DTYPE, Flavor.PYTHON)))
        b.check(fine, ValueError, "Integers to negative integer powers are not allowed.")
    return b.emit(elementwise.UFUNCS[ufunc], *operands, type_=ScalarType(result, Flavor.EITHER) if either else None)


def _whole_complex_power(b: Builder, base: Value, exponent: int) -> Value:
    """By the same multiplications as NumPy."""

    def times(x: Value, y: Value) -> Value:
        return b.emit(elementwise.UFUNCS[np.multiply], x, y)

    squares = [base]
    while len(squares) < exponent.bit_length():
        squares.append(times(squares[-1], squares[-1]))
    factors = [square for bit, square in enumerate(squares) if exponent >> bit & 1]
    power = functools.reduce(times, factors if exponent <= 3 else [dtype_of(base).type(1), *factors])
    return where(b, base, power, 0)


def reduce_all(b: Builder, array: Value, combine: str) -> Value:
    return b.emit(reductions.reduce, array, combine=combine, axes=tuple(range(ndim(array))), keepdims=False)


def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """`np.where`, but a scalar if all three are."""
    condition, x, y = (as_operand(b, value) for value in (condition, x, y))
    dtype = result_dtype(b, x, y)
    # Unlike a ufunc, np.where wraps a Python int that does not fit.
    x, y = (
        to_dtype(b, v, default_dtype(v)) if dtype.kind in "iu" and flavor(v) is Flavor.PYTHON else v for v in (x, y)
    )
    return b.emit(elementwise.where, to_dtype(b, condition, BOOL_DTYPE), to_dtype(b, x, dtype), to_dtype(b, y, dtype))


def as_mask(b: Builder, value: Value) -> Value:
    """The `where` argument of a ufunc."""
    mask = as_operand(b, value)
    if dtype_of(mask) != BOOL_DTYPE:
        raise NoRule
    return mask


def check_writable(b: Builder, array: Value) -> None:
    writable = array_type_of(array).writable
    if writable is None and not b.hints.keep_apart:
        b.keep_apart()
    if writable is None:
        raise Refusal("this array may be read-only, depending on its strides", "write to a .copy() of it")
    if not writable:
        b.fail(ValueError("assignment destination is read-only"))


def write_result(b: Builder, name: str, out: Value, result: Value, mask: Value = True) -> Value:
    """Store the result of a ufunc in `out`."""
    if not is_array(out):
        b.fail(TypeError("return arrays must be of ArrayType"))
    check_writable(b, out)
    if not np.can_cast(dtype_of(result), dtype_of(out), "same_kind"):
        try:
            np.add(np.zeros(0, dtype_of(result)), False, out=np.zeros(0, dtype_of(out)))
        except TypeError as error:  # NumPy does not export this error's class.
            b.fail(type(error)(getattr(np, name), *error.args[1:]))
    result = to_dtype(b, result, dtype_of(out))
    b.emit(views.assign, out, result if mask is True else where(b, as_mask(b, mask), result, out))
    return out
