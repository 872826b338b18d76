"""Constants, forms and expressions, to and from plain data.

None, bools, ints, floats, text and bytes stand for themselves. All else is a list that starts with its tag.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary.reconstruct import FromObjects, FromValues, Invoke, Pick, Reconstruction, Shared, Sources
from anfray.boundary.schema import Form
from anfray.boundary.structure import Cell, Compound, Fixed, Function, Method, Placed
from anfray.ir.types import DTYPES, SCALAR_TYPES, ArrayType, DType, ObjectType, Packing, ScalarType, array_type
from anfray.saved import names
from anfray.saved.checks import integer, one_of, per_axis, permutation, require, row, tag_of, typed, unexpected

MAX_DEPTH = 100
MAX_INT_BYTES = 512

_DTYPES = {dtype.name: dtype for dtype in DTYPES}
_PACKINGS = {"strided": Packing.STRIDED, "unit": Packing.UNIT, "dense": Packing.DENSE}
_CLASSES = {**names.SCALARS, **names.EXCEPTIONS, "Ellipsis": Ellipsis}


def unstorable(cls: Any) -> Refusal:
    what = "function" if cls in (Cell, Function, Method, Placed) else cls.__name__
    return Refusal(
        f"a saved program cannot hold a {what}, as it keeps no code of yours",
        "use numbers, text, arrays, tuples, lists and dicts, and raise built-in exceptions",
    )


def read_dtype(data: Any) -> DType:
    return _DTYPES[one_of(data, _DTYPES, "a dtype")]


def write_scalar_type(type_: ScalarType) -> str:
    return type_.cls.__name__ if type_.python else f"numpy.{type_.dtype}"


def read_scalar_type(data: Any) -> ScalarType:
    return SCALAR_TYPES[names.SCALARS[one_of(data, names.SCALARS, "a type of scalar")]]


def read_shape(data: Any, lowest: int = 0) -> tuple[int | None, ...]:
    return tuple(None if dim is None else integer(dim, lowest) for dim in per_axis(data))


# Structures: ["make", class, keys, items]. The keys are a dict's, or the names of attributes or of keywords.


def write_structure(cls: Any, keys: Sequence[Any] | None, items: list[Any]) -> list[Any]:
    name = names.name_in(names.structures(), cls)
    if name is None:
        raise unstorable(cls)
    return ["make", name, list(map(write_constant, keys or ())), items]


def _read_structure(data: Any, read_item: Callable[[Any, int], Any], depth: int) -> tuple[Any, Any, tuple[Any, ...]]:
    _, name, keys, items = row(data, 4)
    cls: Any = names.structures()[one_of(name, names.structures(), "a class that a saved program may make")]
    keys = tuple(read_constant(key, depth + 1) for key in typed(keys, list))
    items = tuple(read_item(item, depth + 1) for item in typed(items, list))
    try:
        require(len(set(keys)) == len(keys), f"a {name} has a key twice")
    except TypeError:
        raise unexpected(data[2], "keys") from None
    if cls is SimpleNamespace:
        require(all(type(key) is str and not key.startswith("__") for key in keys), "an attribute has a wrong name")
    has_keys = cls in (dict, SimpleNamespace)
    length = 3 if cls in (slice, range) else len(getattr(cls, "_fields", items))
    require(len(items) == length and len(keys) == length * has_keys, f"a {name} has the wrong number of items")
    return cls, keys if has_keys else None, items


# Constants


def write_constant(value: Any) -> Any:
    cls: Any = type(value)
    if cls is int and not -(2**63) <= value < 2**63:
        return ["int", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)]
    if value is None or cls in (bool, int, float, str, bytes):
        return value
    if cls in SCALAR_TYPES:
        type_ = SCALAR_TYPES[cls]
        return ["number", write_scalar_type(type_), np.array(value, type_.dtype.newbyteorder("<")).tobytes()]
    if isinstance(value, np.dtype) and value in DTYPES:
        return ["dtype", value.name]
    if cls in (tuple, list, dict, slice, range):
        items = (value.start, value.stop, value.step) if cls in (slice, range) else value
        items = value.values() if cls is dict else items
        return write_structure(cls, list(value) if cls is dict else None, list(map(write_constant, items)))
    name = names.name_in(_CLASSES, value) or names.library_name(value)
    if name is None:
        raise unstorable(value if isinstance(value, type) else cls)
    return ["name", name]


def read_constant(data: Any, depth: int = 0) -> Any:
    require(depth < MAX_DEPTH, f"a value nests more than {MAX_DEPTH} deep")
    if data is None or type(data) in (bool, int, float, str, bytes):
        return data
    match data:
        case ["int", bytes(digits)] if len(digits) <= MAX_INT_BYTES:
            return int.from_bytes(digits, "little", signed=True)
        case ["number", name, bytes(bits)] if len(bits) == (type_ := read_scalar_type(name)).dtype.itemsize:
            require(type_.dtype.kind != "b" or bits[0] < 2, "a bool is neither 0 nor 1")
            return type_.cls(np.frombuffer(bits, type_.dtype.newbyteorder("<"))[0])
        case ["dtype", name]:
            return read_dtype(name)
        case ["name", str(name)]:
            return _CLASSES[name] if name in _CLASSES else names.library_function(name)
        case ["make", "tuple" | "list" | "dict" | "slice" | "range", _, _]:
            cls, keys, items = _read_structure(data, read_constant, depth)
            require(cls is not range or ({*map(type, items)} == {int} and items[2]), "a range has wrong bounds")
            return Compound(cls, keys, tuple(map(Fixed, items))).make(Sources(()))
    raise unexpected(data, "a constant")


# Forms


def write_form(form: Form) -> Any:
    if isinstance(form, Fixed):
        return write_constant(form.value)
    if isinstance(form, Compound):
        return write_structure(form.cls, form.detail, list(map(write_form, form.items)))
    if isinstance(form, ScalarType):
        return ["scalar", write_scalar_type(form)]
    if isinstance(form, ArrayType):
        packing = names.name_in(_PACKINGS, form.packing)
        return ["array", form.dtype.name, list(form.shape), list(form.order), packing, form.writable]
    if form.cls is list:
        return ["list", form.detail]
    if form.cls is str:
        return ["object", "str"]
    if form.cls.__name__ not in (*names.GENERATORS, *names.BIT_GENERATORS):
        raise unstorable(form.cls)
    return ["object", f"numpy.random.{form.cls.__name__}"]


def read_form(data: Any, list_kinds: int, depth: int = 0) -> Form:
    require(depth < MAX_DEPTH, f"a form nests more than {MAX_DEPTH} deep")
    match data:
        case ["scalar", name]:
            return read_scalar_type(name)
        case ["array", dtype, dims, order, packing, bool() | None as writable]:
            shape, packing = read_shape(dims), _PACKINGS[one_of(packing, _PACKINGS, "a packing")]
            return array_type(read_dtype(dtype), shape, permutation(order, len(shape)), packing, writable)
        case ["list", kind]:
            return ObjectType(list, integer(kind, 0, list_kinds))
        case ["object", name]:
            return ObjectType(str if name == "str" else names.generator_class(name))
        case ["make", *_]:
            return Compound(*_read_structure(data, lambda item, deeper: read_form(item, list_kinds, deeper), depth))
    return Fixed(read_constant(data, depth))


# Expressions


def write_expression(reconstruction: Reconstruction, write_source: Callable[[Reconstruction], Any]) -> Any:
    """`write_source` is for the parts that refer to the running program or to the caller."""

    def each(parts: Sequence[Reconstruction]) -> list[Any]:
        return [write_expression(part, write_source) for part in parts]

    match reconstruction:
        case Fixed(value):
            return write_constant(value)
        case Compound(cls, keys, items):
            return write_structure(cls, keys if isinstance(keys, tuple) else None, each(items))
        case Pick(tag, options):
            return ["pick", *each([tag]), each(options)]
        case Shared(number, contents):
            return ["shared", number, *each([contents])]
        case Invoke(Fixed(function), args, keywords) if name := names.name_in(names.TEXT, function):
            if name == "str.format" and isinstance(args[0], Fixed) and names.reads_attributes(args[0].value):
                raise Refusal("in a saved program, str.format cannot read attributes", "use an f-string")
            return ["text", name, each(args), list(keywords)]
    return write_source(reconstruction)


def read_expression(data: Any, check_value: Callable[[Any], int], containers: int, depth: int = 0) -> Reconstruction:
    """`check_value` knows which values are defined here. The arguments have so many `containers`."""
    require(depth < MAX_DEPTH, f"a value nests more than {MAX_DEPTH} deep")

    def part(item: Any, deeper: int = depth + 1) -> Reconstruction:
        return read_expression(item, check_value, containers, deeper)

    match data if tag_of(data) else None:
        case ["value", number]:
            return FromValues(check_value(number))
        case ["container", number]:
            return FromObjects(integer(number, 0, containers))
        case ["make", *_]:
            return Compound(*_read_structure(data, part, depth))
        case ["pick", tag, list(options)] if options:
            return Pick(part(tag), tuple(map(part, options)))
        case ["shared", number, contents]:
            return Shared(integer(number), part(contents))
        case ["text", name, list(args), keywords]:
            function = names.TEXT[one_of(name, names.TEXT, "a way to make text")]
            return Invoke(Fixed(function), tuple(map(part, args)), read_keywords(keywords, len(args)))
    return Fixed(read_constant(data, depth))


def read_keywords(data: Any, arguments: int) -> tuple[str, ...]:
    """The names of a call's last arguments."""
    keywords = tuple(typed(name, str) for name in typed(data, list))
    require(len(set(keywords)) == len(keywords) <= arguments, "a call has wrong keywords")
    return keywords
