"""What kind of thing a value is. These questions emit nothing."""

from __future__ import annotations

import enum
from types import UnionType
from typing import Any, TypeGuard

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary.classes import has_own, is_plain_class, is_users
from anfray.boundary.containers import is_container
from anfray.frontend.values.base import Kind, Operand, Ref, RunTime, Structure, Value, refuse_unsupported
from anfray.frontend.values.types import class_name, class_of, type_of
from anfray.ir.terms import Handle, Term
from anfray.ir.types import SCALAR_TYPES, ArrayType, ScalarType

_PLAIN_CLASSES = {*SCALAR_TYPES, str, np.str_, bytes, frozenset, UnionType, type(None), type(...), np.finfo, np.iinfo}


def is_scalar(value: Value) -> TypeGuard[Operand]:
    return isinstance(type_of(value), ScalarType)


def is_array(value: Value) -> TypeGuard[Term]:
    return isinstance(value, Term) and isinstance(value.node.type, ArrayType)


def is_numeric(value: Value) -> TypeGuard[Operand]:
    return isinstance(value, Term) or type(value) in SCALAR_TYPES


def is_exactly(value: Value, number: int) -> bool:
    """Whether it is known to be this number."""
    return not isinstance(value, Term) and value == number


def is_runtime_list(value: Value) -> TypeGuard[Handle]:
    return isinstance(value, RunTime) and value.python_class is list


def is_structure(value: Value, cls: Any) -> TypeGuard[Structure]:
    return isinstance(value, Structure) and value.cls is cls


def is_known(value: Value) -> bool:
    """Whether the value stands for itself, all the way down."""
    return all(map(is_known, value)) if type(value) is tuple else not isinstance(value, Kind)


def is_plain_data(value: Value) -> bool:
    """Whether it is known and immutable, so that Python can work on it while compiling."""
    if type(value) is tuple:
        return all(map(is_plain_data, value))
    cls: Any = type(value)
    if issubclass(cls, enum.Enum):
        return not has_own(cls, "__eq__", "__hash__", "__lt__", "__gt__")
    return cls in _PLAIN_CLASSES or issubclass(cls, np.dtype) or (issubclass(cls, type) and not is_users(cls))


def is_nan(value: Value) -> bool:
    """Whether it is known to be a number that does not equal itself."""
    return type(value) in SCALAR_TYPES and bool(value != value)


def is_tuple(value: Value) -> bool:
    return type(value) is tuple or (isinstance(value, Structure) and issubclass(value.cls, tuple))


def is_instance(value: Value) -> TypeGuard[Kind]:
    """Whether it is an object of one of the user's classes."""
    return isinstance(value, Ref | RunTime) and is_plain_class(value.python_class)


def is_runtime_container(value: Value) -> TypeGuard[RunTime]:
    return isinstance(value, RunTime) and is_container(value.node.type)


def parts_of(value: Value) -> tuple[Value, ...]:
    return value if type(value) is tuple else value.parts if isinstance(value, Kind) else ()


def refuse_foreign(value: Value, *methods: str) -> None:
    """Before failing with Python's error for a value of the wrong class: with these methods, it would not fail."""
    refuse_unsupported(value)
    if not is_numeric(value) and any(hasattr(class_of(value), f"__{name}__") for name in methods):
        raise Refusal(f"a {class_name(value)} cannot be used here", "convert it with int(), float() or np.asarray()")
