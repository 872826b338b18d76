"""What the simulated card can do. Everything else is cut out and runs on the CPU, never in a lower precision."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anfray.ir.operation import Operation, Role
from anfray.ir.types import ArrayType, DType, ScalarType, TupleType, Type


def _dtypes(names: str) -> tuple[DType, ...]:
    return tuple(map(np.dtype, names.split()))


FLOATS = _dtypes("float16 float32")
NUMBERS = _dtypes("float16 float32 int32 int64")
LOGICAL = _dtypes("bool int32 int64")
COMPARABLE = _dtypes("float16 float32 int32 int64 bool")
STORED = _dtypes("float16 float32 int32 int64 bool uint8")


class Row(NamedTuple):
    title: str
    operations: str  # By their titles.
    dtypes: tuple[DType, ...]  # Of the array arguments. Scalars of any real type go to the scalar unit.


TABLE = (
    Row("Arithmetic", "add subtract multiply negative positive absolute sign square maximum minimum", NUMBERS),
    Row("Floating point", "divide reciprocal power sqrt exp log tanh fabs floor ceil isnan isinf isfinite", FLOATS),
    Row("Comparisons", "equal not_equal less less_equal greater greater_equal where", COMPARABLE),
    Row("Logic", "logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert", LOGICAL),
    Row("Reductions", "sum max min any all argmax argmin", COMPARABLE),
    Row("Matrix products", "matmul", FLOATS),
    Row("Creation", "empty full iota pack copy cast concatenate", STORED),
    Row("Views", "view rows transpose reshape broadcast_to strided dim stride", STORED),
    Row("Reads and writes", "item set_item assign gather scatter", STORED),
    Row("Exchanges with other devices", "exchange", STORED),
    Row("Errors and output", "check fail on_host", STORED),
)
_DTYPES_OF = {name: row.dtypes for row in TABLE for name in row.operations.split()}


def _unheld(type_: Type) -> str | None:
    """The kind of value that the card cannot hold, if `type_` is one."""
    if isinstance(type_, ArrayType):
        return None if type_.dtype in STORED else f"{type_.dtype} arrays"
    if isinstance(type_, ScalarType):
        return "complex numbers" if type_.dtype.kind == "c" else None
    if isinstance(type_, TupleType):
        return next(filter(None, map(_unheld, type_.items)), None)
    return f"Python objects such as {type_}"


def holds(type_: Type) -> bool:
    return _unheld(type_) is None


def lacks(op: Operation, args: Sequence[Type], result: Type, attrs: Mapping[str, Any]) -> str | None:
    name = op.title_with(attrs)
    if op.role is Role.LIBRARY:
        return f"the Ascend simulator cannot call {name}"
    if unheld := _unheld(TupleType((*args, result))):
        return f"the Ascend simulator has no {unheld}"
    arrays = [type_ for type_ in args if isinstance(type_, ArrayType)]
    if not arrays and not isinstance(result, ArrayType):
        return None
    if name not in _DTYPES_OF:
        return f"the Ascend simulator has no {name}"
    for array in arrays:
        if array.dtype not in _DTYPES_OF[name]:
            return f"the Ascend simulator has no {name} for {array.dtype} arrays"
    return None
