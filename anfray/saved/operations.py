"""The operations that a saved program may use, and how a file spells their attributes."""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from anfray.boundary import checks
from anfray.boundary.codec import read_scalar_type, write_scalar_type
from anfray.ir.indices import RUN_TIME, Slice
from anfray.ir.operation import Operation, operations
from anfray.ir.types import Type
from anfray.ops.reductions import COMBINERS
from anfray.saved import names, values

SAVED: dict[str, Operation] = {op.saved_as: op for op in operations() if op.saved_as}


def check_operands(op: Operation, types: Sequence[Type | None], attributes: Mapping[str, Any]) -> None:
    if not op.signature.accepts(types, attributes):
        raise checks.Invalid(f"{op.saved_as} cannot take ({', '.join(map(str, types[:8]))}) with its attributes")


# Attributes


def _write_index_entry(entry: Any) -> Any:
    if isinstance(entry, Slice):
        return ["slice", *map(_write_index_entry, (entry.start, entry.stop, entry.step))]
    return "?" if entry is RUN_TIME else entry


def _read_index_entry(data: Any) -> Any:
    def bound(data: Any) -> Any:
        return RUN_TIME if data == "?" else None if data is None else checks.integer(data, 1 - 2**63)

    if checks.tag_of(data) != "slice":
        return bound(data)
    if len(data) != 4 or data[3] is None:
        raise checks.unexpected(data, "a slice")
    return Slice(*map(bound, data[1:]))


def _read_message(data: Any) -> str:
    try:
        fields = [field[1:] for field in string.Formatter().parse(checks.typed(data, str))]
    except ValueError:
        raise checks.unexpected(data, "a message") from None
    checks.require(set(fields) <= {("", "", None), (None, None, None)}, "a message has a field other than {}")
    return str(data)


class _Attribute(NamedTuple):
    read: Callable[[Any], Any]
    write: Callable[[Any], Any] = lambda value: value


def _word(words: str, *others: None) -> _Attribute:
    return _Attribute(lambda data: data if data in others else checks.one_of(data, words.split(), f"one of {words}"))


ATTRIBUTES: dict[str, _Attribute] = {
    "axis": _Attribute(lambda data: checks.integer(data, 0, checks.MAX_AXES)),
    **dict.fromkeys(
        ("axes", "order"), _Attribute(lambda data: tuple(map(checks.integer, checks.per_axis(data))), list)
    ),
    **dict.fromkeys(
        ("dense", "if_needed", "keepdims", "tally", "writable"), _Attribute(lambda data: checks.typed(data, bool), bool)
    ),
    **dict.fromkeys(("upper", "unit", "fortran", "clean"), _Attribute(lambda data: checks.typed(data, bool), bool)),
    "shape": _Attribute(lambda data: values.read_shape(data, -(2**63)), list),
    "index": _Attribute(
        lambda data: tuple(map(_read_index_entry, checks.per_axis(data))),
        lambda index: list(map(_write_index_entry, index)),
    ),
    "dtype": _Attribute(values.read_dtype, lambda dtype: dtype.name),
    "to": _Attribute(read_scalar_type, write_scalar_type),
    "combine": _word(" ".join(COMBINERS), None),
    "function": _word("argmax argmin"),
    "name": _word("real imag"),
    "message": _Attribute(_read_message),
    "error": _Attribute(
        lambda data: names.EXCEPTIONS[checks.one_of(data, names.EXCEPTIONS, "a class of exception")],
        lambda cls: names.name_in(names.EXCEPTIONS, cls),
    ),
}


def write_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: ATTRIBUTES[name].write(value) for name, value in attributes.items()}


def read_attributes(op: Operation, data: Any) -> dict[str, Any]:
    given = checks.record(data, " ".join(op.signature.attributes), " ".join(op.signature.optional))
    return {key: ATTRIBUTES[key].read(value) for key, value in given.items()}
