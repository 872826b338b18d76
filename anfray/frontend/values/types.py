"""The Python class and the IR type of a value, and what follows from them."""

from __future__ import annotations

from typing import Any

from anfray.frontend.values.base import Kind, Operand, Value, kind_of
from anfray.ir.terms import Handle, Int, Term
from anfray.ir.types import SCALAR_TYPES, ArrayType, DType, Flavor, ObjectType, ScalarType, Type


def type_of(value: Value) -> Type | None:
    """The type of a run-time value or of a known scalar."""
    return value.node.type if isinstance(value, Handle) else SCALAR_TYPES.get(type(value))


def numeric_type(value: Value) -> ScalarType | ArrayType:
    found = type_of(value)
    assert isinstance(found, ScalarType | ArrayType), value
    return found


def scalar_type(value: Value) -> ScalarType:
    found = type_of(value)
    assert isinstance(found, ScalarType), value
    return found


def array_type_of(value: Value) -> ArrayType:
    found = type_of(value)
    assert isinstance(found, ArrayType), value
    return found


def object_type(value: Handle) -> ObjectType:
    assert isinstance(value.node.type, ObjectType)
    return value.node.type


def flavor(value: Value) -> Flavor:
    type_ = numeric_type(value)
    return type_.flavor if isinstance(type_, ScalarType) else Flavor.NUMPY


def ndim(value: Value) -> int:
    return numeric_type(value).ndim


def dtype_of(value: Value) -> DType:
    return numeric_type(value).dtype


def shape_of(value: Operand) -> tuple[Int, ...]:
    return value.shape if isinstance(value, Term) else ()


def class_of(value: Value) -> Any:
    return value.python_class if isinstance(value, Kind) else type(value)


def class_name(value: Value) -> str:
    return kind_of(value).name
