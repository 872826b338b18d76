"""The operations that a saved program may use, under the names that files give them.

Backends trust an operation's operands to be what the front end would have given it, so each one's are checked here.
"""

from __future__ import annotations

import math
import re
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anfray.ir.primitive import PRIMITIVES
from anfray.ir.types import ArrayType, ScalarType, Type
from anfray.ops import RUN_TIME, Operation
from anfray.ops.views import Slice
from anfray.saved import names, values
from anfray.saved.checks import MAX_AXES, Invalid, integer, one_of, per_axis, record, require, tag_of, typed, unexpected


class Use(NamedTuple):
    # A pattern of one letter for each operand: Python's [b]ool, [i]nt, [f]loat and [c]omplex, a [n]umPy scalar, an
    # [A]rray, and an array with [Z]ero axes. The ints that fill a `shape` or an `index` follow, and are left out.
    operands: str
    attributes: str = ""  # One that ends in "?" may be missing.
    holds: Callable[..., object] = lambda *operands, **attributes: True


def _alike(*operands: Any, **attributes: Any) -> bool:
    return len({operand.dtype for operand in operands}) == 1


def _orders(order: Sequence[int], length: int) -> bool:
    return sorted(order) == list(range(length))


def _has_axis(array: Any, *others: Any, axis: int, **attributes: Any) -> bool:
    return bool(axis < array.ndim)


def _indexes(array: Any, *indices: Any) -> bool:
    return len(indices) <= array.ndim and all(index.dtype == np.int64 for index in indices)


def _is_element(array: Any, *value: Any, index: Sequence[Any]) -> bool:
    is_plain = not any(entry is None or isinstance(entry, Slice) for entry in index)
    return is_plain and len(index) == array.ndim and _alike(array, *value)


def _combines(array: Any, combine: str | None) -> bool:
    return combine is not None and (array.dtype.kind == "b" or not combine.startswith("logical"))


def _reduces(array: Any, *, combine: str | None, axes: tuple[int, ...], keepdims: bool) -> bool:
    return (
        _combines(array, combine) and 0 < len(axes) == len({*axes} & {*range(array.ndim)}) and axes == (*sorted(axes),)
    )


def _is_window(array: Any, offset: Any, *strides: Any, shape: Sequence[int | None]) -> bool:
    """Whether it stays inside the array is checked each time it runs."""
    return array.ndim == 1 and len(strides) == len(shape) and all(dim is None or dim >= 0 for dim in shape)


def _has_room(holds: Any, *details: Any, error: Any, message: str) -> bool:
    return sum(field is not None for _, field, _, _ in string.Formatter().parse(message)) <= len(details)


def _ufunc(name: str) -> Use:
    ufunc = getattr(np, name)

    def is_loop(*operands: Any) -> bool:
        dtypes = tuple(operand.dtype for operand in operands)
        try:
            return bool(ufunc.resolve_dtypes((*dtypes, None))[:-1] == dtypes)
        except TypeError:
            return False

    return Use("[nA]" * ufunc.nin, "", is_loop)


def _all(names: str, use: Use, prefix: str = "") -> dict[str, Use]:
    return {prefix + name: use for name in names.split()}


_UFUNCS = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor cbrt ceil
    conjugate copysign cos cosh deg2rad degrees divide equal exp exp2 expm1 fabs float_power floor floor_divide fmax
    fmin fmod greater greater_equal heaviside hypot invert isfinite isinf isnan left_shift less less_equal log log10
    log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply negative not_equal
    positive power rad2deg radians reciprocal remainder right_shift rint sign signbit sin sinh sqrt square subtract tan
    tanh trunc
"""
_MATH = """
    acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 gamma lgamma log log10 log1p log2 sin sinh
    sqrt tan tanh
"""

USES: dict[str, Use] = {
    **{name: _ufunc(name) for name in _UFUNCS.split()},
    **_all(_MATH, Use("f"), "math_"),
    **_all("atan2 fmod hypot pow", Use("ff"), "math_"),
    **_all("add sub mul truediv pow", Use("ii|ff|cc"), "py_"),
    **_all("floordiv mod", Use("ii|ff"), "py_"),
    **_all("lshift rshift", Use("ii"), "py_"),
    **_all("and or xor", Use("ii|bb"), "py_"),
    **_all("neg abs", Use("[ifc]"), "py_"),
    **_all("eq ne", Use("[if][if]|bb|cc"), "py_"),
    **_all("lt le gt ge", Use("[if][if]|bb"), "py_"),
    **_all("real imag", Use("[cn]", "", lambda x: x.dtype.kind == "c"), "scalar_"),
    "py_invert": Use("i"),
    "py_not": Use("b"),
    "range_length": Use("iii"),
    "select": Use(r"b([bifcn])\1", "", lambda condition, x, y: _alike(x, y)),
    "convert": Use("[bifcn]", "to", lambda x, to: x.dtype.kind != "c" or to.dtype.kind in "bc"),
    "check": Use("bi{0,4}", "error message", _has_room),
    "where": Use("[nA]{3}", "", lambda condition, x, y: condition.dtype.kind == "b" and _alike(x, y)),
    "cast": Use("[nAZ]", "dtype"),
    "make_complex": Use("[nA]{2}", "", lambda x, y: _alike(x, y) and x.dtype.char in "fd"),
    "empty": Use("", "dtype shape order", lambda dtype, shape, order: _orders(order, len(shape))),
    "full": Use("n", "shape order", lambda value, shape, order: _orders(order, len(shape))),
    "copy": Use("[AZ]", "order", lambda array, order: _orders(order, array.ndim)),
    "iota": Use("", "shape", lambda shape: len(shape) == 1 and (shape[0] or 0) >= 0),
    "pack": Use("n*", "dtype shape", lambda *items, dtype, shape: _packs(items, dtype, shape)),
    "concatenate": Use("A+", "axis", lambda *a, axis: len({(x.dtype, x.ndim) for x in a}) == 1 and axis < a[0].ndim),
    "gather": Use("AA+", "", _indexes),
    "scatter": Use("A[nAZ]A+", "combine", lambda a, new, *at, combine: _alike(a, new) and _indexes(a, *at)),
    "nonzero": Use("A", "", lambda mask: mask.ndim == 1 and mask.dtype.kind == "b"),
    "reduce": Use("A", "combine axes keepdims", _reduces),
    "arg_reduce": Use("A", "function"),
    "scan": Use("A", "combine axis", lambda array, combine, axis: _combines(array, combine) and axis < array.ndim),
    **_all("sort argsort dim", Use("A", "axis", _has_axis)),
    "matmul": Use("AA", "", _alike),
    "view": Use("[AZ]", "index", lambda array, index: len(index) - index.count(None) == array.ndim),
    "item": Use("[AZ]", "index", _is_element),
    "set_item": Use("[AZ]n", "index", _is_element),
    "assign": Use("[AZ][nAZ]", "", _alike),
    "transpose": Use("[AZ]", "axes", lambda array, axes: _orders(axes, array.ndim)),
    "reshape": Use("[AZ]", "shape dense?"),
    "broadcast_to": Use("[AZ]", "shape"),
    "diagonal": Use("A", "writable", lambda array, writable: array.ndim > 1),
    "strided": Use("Ai+", "shape", _is_window),
    "part": Use("[AZ]", "name", lambda array, name: array.dtype.kind == "c"),
}


def _packs(items: Sequence[Any], dtype: Any, shape: Sequence[Any]) -> bool:
    is_sized = all(dim is not None and dim >= 0 for dim in shape)
    return is_sized and len(items) == math.prod(shape) and all(item.dtype == dtype for item in items)


def _letter(type_: Type | None) -> str:
    if isinstance(type_, ScalarType):
        return type_.dtype.kind if type_.python else "n"
    return "?" if not isinstance(type_, ArrayType) else "A" if type_.ndim else "Z"


def operation(name: str) -> Operation:
    found = PRIMITIVES[name]
    assert isinstance(found, Operation)
    return found


def run_time_entries(attributes: Mapping[str, Any]) -> int:
    bounds = [(e.start, e.stop, e.step) if isinstance(e, Slice) else (e,) for e in attributes.get("index", ())]
    return sum(each.count(RUN_TIME) for each in bounds) + int(attributes.get("shape", ()).count(None))


def check_operands(name: str, types: Sequence[Type | None], attributes: Mapping[str, Any]) -> None:
    use, letters = USES[name], "".join(map(_letter, types))
    filling = "i" * run_time_entries(attributes)
    fits = re.fullmatch(f"(?:{use.operands}){filling}", letters)
    if not (fits and use.holds(*types[: len(types) - len(filling)], **attributes)):
        raise Invalid(f"{name} cannot take ({', '.join(map(str, types[:8]))}) with its attributes")


# Attributes


def _write_index_entry(entry: Any) -> Any:
    if isinstance(entry, Slice):
        return ["slice", *map(_write_index_entry, (entry.start, entry.stop, entry.step))]
    return "?" if entry is RUN_TIME else entry


def _read_index_entry(data: Any) -> Any:
    def bound(data: Any) -> Any:
        return RUN_TIME if data == "?" else None if data is None else integer(data, 1 - 2**63)

    if tag_of(data) != "slice":
        return bound(data)
    if len(data) != 4 or data[3] is None:
        raise unexpected(data, "a slice")
    return Slice(*map(bound, data[1:]))


def _read_message(data: Any) -> str:
    try:
        fields = [field[1:] for field in string.Formatter().parse(typed(data, str))]
    except ValueError:
        raise unexpected(data, "a message") from None
    require(set(fields) <= {("", "", None), (None, None, None)}, "a message has a field other than {}")
    return str(data)


class _Attribute(NamedTuple):
    read: Callable[[Any], Any]
    write: Callable[[Any], Any] = lambda value: value


def _word(words: str, *others: None) -> _Attribute:
    return _Attribute(lambda data: data if data in others else one_of(data, words.split(), f"one of {words}"))


ATTRIBUTES: dict[str, _Attribute] = {
    "axis": _Attribute(lambda data: integer(data, 0, MAX_AXES)),
    **dict.fromkeys(("axes", "order"), _Attribute(lambda data: tuple(map(integer, per_axis(data))), list)),
    **dict.fromkeys(("dense", "keepdims", "writable"), _Attribute(lambda data: typed(data, bool), bool)),
    "shape": _Attribute(lambda data: values.read_shape(data, -(2**63)), list),
    "index": _Attribute(
        lambda data: tuple(map(_read_index_entry, per_axis(data))), lambda index: list(map(_write_index_entry, index))
    ),
    "dtype": _Attribute(values.read_dtype, lambda dtype: dtype.name),
    "to": _Attribute(values.read_scalar_type, values.write_scalar_type),
    "combine": _word("add multiply maximum minimum logical_and logical_or", None),
    "function": _word("argmax argmin"),
    "name": _word("real imag"),
    "message": _Attribute(_read_message),
    "error": _Attribute(
        lambda data: names.EXCEPTIONS[one_of(data, names.EXCEPTIONS, "a class of exception")],
        lambda cls: names.name_in(names.EXCEPTIONS, cls),
    ),
}


def write_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: ATTRIBUTES[name].write(value) for name, value in attributes.items()}


def read_attributes(name: str, data: Any) -> dict[str, Any]:
    declared = USES[name].attributes.split()
    required = " ".join(each for each in declared if not each.endswith("?"))
    given = record(data, required, " ".join(declared).replace("?", ""))
    return {key: ATTRIBUTES[key].read(value) for key, value in given.items()}
