"""A saved program's constants, forms and expressions, in the spelling of `boundary.codec`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary.checks import integer, one_of, per_axis, permutation, require, tag_of, typed, unexpected
from anfray.boundary.codec import SCALARS, Codec, generator_class, generator_name, read_scalar_type, write_scalar_type
from anfray.boundary.containers import CONTAINERS
from anfray.boundary.reconstruct import FromObjects, FromValues, Invoke, Pick, Reconstruction, Shared
from anfray.boundary.schema import Form
from anfray.boundary.structure import (
    SPARSE_CLASSES,
    SPARSE_PARTS,
    Cell,
    Compound,
    Fixed,
    Function,
    Method,
    Placed,
    is_sparse_class,
)
from anfray.ir.types import DTYPES, ArrayType, DType, ObjectType, Packing, ScalarType, array_type
from anfray.saved import names

MAX_DEPTH = 100

_DTYPES = {dtype.name: dtype for dtype in DTYPES}
_PACKINGS = {"strided": Packing.STRIDED, "unit": Packing.UNIT, "dense": Packing.DENSE}
_CLASSES = {**SCALARS, **names.EXCEPTIONS, "Ellipsis": Ellipsis, "namespace": SimpleNamespace}
_CONTAINERS = {cls.__name__: cls for cls in CONTAINERS} | {"namespace": SimpleNamespace}
_SPARSE = [f"scipy.sparse.{name}" for name in SPARSE_CLASSES]


def unstorable(cls: Any) -> Refusal:
    what = "function" if cls in (Cell, Function, Method, Placed) else cls.__name__
    problem = f"a saved program cannot hold a {what}, as it keeps no code of yours"
    return Refusal(problem, "use numbers, text, arrays, tuples, lists and dicts, and raise built-in exceptions")


def read_dtype(data: Any) -> DType:
    return _DTYPES[one_of(data, _DTYPES, "a dtype")]


def read_shape(data: Any, lowest: int = 0) -> tuple[int | None, ...]:
    return tuple(None if dim is None else integer(dim, lowest) for dim in per_axis(data))


class Constants(Codec):
    max_depth, max_int_bytes = MAX_DEPTH, 512

    def class_name(self, cls: type) -> str:
        if is_sparse_class(cls):
            return f"scipy.sparse.{cls.__name__}"
        if (name := names.name_in(names.structures(), cls) or generator_name(cls)) is None:
            raise unstorable(cls)
        return name

    def named_class(self, name: Any) -> Any:
        if name in _SPARSE:
            try:
                return getattr(importlib.import_module("scipy.sparse"), name.rpartition(".")[2])
            except ImportError:
                raise ImportError(
                    f"the program takes or gives a {name}, which needs SciPy: pip install scipy"
                ) from None
        return names.structures()[one_of(name, names.structures(), "a class that a saved program may make")]

    def read_compound(self, data: Any, read_item: Callable[[Any, int], Any], depth: int) -> Compound:
        found = super().read_compound(data, read_item, depth)
        is_whole = not is_sparse_class(found.cls) or len(found.items) == len(SPARSE_PARTS)
        require(is_whole, "a sparse matrix has the wrong number of items")
        return found

    def write_other(self, value: Any) -> Any:
        if isinstance(value, np.dtype) and value in DTYPES:
            return ["dtype", value.name]
        if (name := names.name_in(_CLASSES, value) or names.library_name(value)) is None:
            raise unstorable(value if isinstance(value, type) else type(value))
        return ["name", name]

    def read_other(self, data: Any) -> Any:
        match data:
            case ["dtype", name]:
                return read_dtype(name)
            case ["name", str(name)]:
                return _CLASSES[name] if name in _CLASSES else names.library_function(name)
        raise unexpected(data, "a constant")


CONSTANTS = Constants()

# Forms


def write_form(form: Form) -> Any:
    if isinstance(form, Fixed):
        return CONSTANTS.write(form.value)
    if isinstance(form, Compound):
        return CONSTANTS.write_compound(form.cls, form.detail, list(map(write_form, form.items)))
    if isinstance(form, ScalarType):
        return ["scalar", write_scalar_type(form)]
    if isinstance(form, ArrayType):
        packing = names.name_in(_PACKINGS, form.packing)
        return ["array", form.dtype.name, list(form.shape), list(form.order), packing, form.writable]
    if name := names.name_in(_CONTAINERS, form.cls):
        return [name, form.detail]
    if form.cls in (str, object):
        return ["object", "str" if form.cls is str else "key"]
    if (name := generator_name(form.cls)) is None:
        raise unstorable(form.cls)
    return ["object", name]


def read_form(data: Any, list_kinds: int, depth: int = 0) -> Form:
    require(depth < MAX_DEPTH, f"a form nests more than {MAX_DEPTH} deep")
    match data:
        case ["scalar", name]:
            return read_scalar_type(name)
        case ["array", dtype, dims, order, packing, bool() | None as writable]:
            shape, packing = read_shape(dims), _PACKINGS[one_of(packing, _PACKINGS, "a packing")]
            return array_type(read_dtype(dtype), shape, permutation(order, len(shape)), packing, writable)
        case [str(name), kind] if name in _CONTAINERS:
            return ObjectType(_CONTAINERS[name], integer(kind, 0, list_kinds))
        case ["object", "key"]:
            return ObjectType(object)
        case ["object", name]:
            return ObjectType(str if name == "str" else generator_class(name))
        case ["make", *_]:
            return CONSTANTS.read_compound(data, lambda item, deeper: read_form(item, list_kinds, deeper), depth)
    return Fixed(CONSTANTS.read(data, depth))


# Expressions


def write_expression(reconstruction: Reconstruction, write_source: Callable[[Reconstruction], Any]) -> Any:
    """`write_source` is for the parts that refer to the running program or to the caller."""

    def each(parts: Sequence[Reconstruction]) -> list[Any]:
        return [write_expression(part, write_source) for part in parts]

    match reconstruction:
        case Fixed(value):
            return CONSTANTS.write(value)
        case Compound(cls, keys, items):
            return CONSTANTS.write_compound(cls, keys if isinstance(keys, tuple) else None, each(items))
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
            return CONSTANTS.read_compound(data, part, depth)
        case ["pick", tag, list(options)] if options:
            return Pick(part(tag), tuple(map(part, options)))
        case ["shared", number, contents]:
            return Shared(integer(number), part(contents))
        case ["text", name, list(args), keywords]:
            function = names.TEXT[one_of(name, names.TEXT, "a way to make text")]
            return Invoke(Fixed(function), tuple(map(part, args)), read_keywords(keywords, len(args)))
    return Fixed(CONSTANTS.read(data, depth))


def read_keywords(data: Any, arguments: int) -> tuple[str, ...]:
    """The names of a call's last arguments."""
    keywords = tuple(typed(name, str) for name in typed(data, list))
    require(len(set(keywords)) == len(keywords) <= arguments, "a call has wrong keywords")
    return keywords
