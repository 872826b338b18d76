"""What a declaration can ask about its arguments.

Where only the running program knows the answer, `either` gives one possibility, and the declaration is run again for
each other. So a declaration reads as if it knew everything.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from anfray.ir.types import DTYPES, SCALAR_TYPES, ArrayType, Dim, DType, ObjectType, ScalarType, array_type, product

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Unknown:
    """An argument of which only the type is known."""

    type: ScalarType | ArrayType | ObjectType
    as_arrays: tuple[ArrayType, ...] = ()  # For a list that grows: each type that `np.asarray` may give it.


class Uncovered(Exception):
    """The declaration says nothing about such a call. The message completes "when ..."."""


class BoundToFail(Exception):
    """The library is certain to raise."""


@dataclass
class Trial:
    """One run of a declaration."""

    answers: list[int]  # Which option each `either` takes. Those past the end take their first.
    option_counts: list[int] = field(default_factory=list)
    deciding: list[Unknown] = field(default_factory=list)  # The scalars whose values it asked for.
    lists: dict[Unknown, ArrayType] = field(default_factory=dict)  # What it took each growing list to hold.
    written: list[Any] = field(default_factory=list)
    vouched: list[Any] = field(default_factory=list)
    shares: bool = False  # Whether the result may share memory with an argument.


TRIAL: ContextVar[Trial] = ContextVar("trial")


def either(*options: T) -> T:
    trial = TRIAL.get()
    position = len(trial.option_counts)
    trial.option_counts.append(len(options))
    return options[trial.answers[position] if position < len(trial.answers) else 0]


def covered(condition: object, otherwise: str) -> None:
    if not condition:
        raise Uncovered(otherwise)


def fails_unless(condition: object) -> None:
    if not condition:
        raise BoundToFail


def writes(*targets: Any) -> None:
    TRIAL.get().written += targets


def vouch_for(argument: Any) -> None:
    """A call is refused if it is given anything but data, unless the declaration knows what that object does."""
    TRIAL.get().vouched.append(argument)


# Options


def known(value: Any) -> Any:
    """The value of an option, such as a mode."""
    if unknowns := [part for part in parts_of(value) if isinstance(part, Unknown)]:
        TRIAL.get().deciding += unknowns
        raise Uncovered("an argument that decides the type of its result is known only at run time")
    return value


def among(value: Any, *options: T) -> T:
    """The value of an option that must be one of these."""
    if isinstance(value, Unknown):
        TRIAL.get().deciding.append(value)
    return either(*options) if isinstance(value, Unknown) else value


def flag(value: Any) -> bool:
    return bool(among(value, False, True))


def equals(value: Any, number: int) -> bool:
    """For a count. Unlike an option, it is not worth compiling a function again for each of its values."""
    return either(False, True) if isinstance(value, Unknown) else bool(value == number)


def parts_of(value: Any) -> list[Any]:
    """It, and all that it holds."""
    inner = (value.start, value.stop, value.step) if isinstance(value, slice) else value
    inner = tuple(value.values()) if isinstance(value, dict) else inner
    return [value, *(part for item in (inner if isinstance(inner, tuple | list) else ()) for part in parts_of(item))]


# Numbers and arrays


def numeric(value: Any) -> ScalarType | ArrayType:
    """The type of a scalar, or that of the array which NumPy makes of anything else."""
    value = value.type if isinstance(value, Unknown) and not value.as_arrays else value
    if isinstance(value, ScalarType | ArrayType):
        return value
    if isinstance(value, Unknown):
        lists = TRIAL.get().lists
        return lists[value] if value in lists else lists.setdefault(value, either(*value.as_arrays))
    if type(value) in SCALAR_TYPES:
        covered(type(value) is not int or -(2**63) <= value < 2**63, "it is given an int of more than 64 bits")
        return SCALAR_TYPES[type(value)]
    if isinstance(value, range):
        return array_type(np.dtype(int if value else float), [len(value)])
    covered(isinstance(value, tuple | list), "something other than numbers stands for an array")
    rows = list(map(numeric, value))
    fails_unless(len({row.ndim for row in rows}) < 2)
    dtype = functools.reduce(np.promote_types, [row.dtype for row in rows]) if rows else np.dtype(float)
    return array_type(dtype, [len(rows), *(rows[0].shape if rows else ())])


def is_array(value: Any) -> bool:
    """Whether it is one already, so that NumPy need not make one."""
    return isinstance(value.type if isinstance(value, Unknown) else value, ArrayType)


def is_python(value: Any) -> bool:
    """Whether it is one of Python's numbers."""
    type_ = numeric(value)
    return isinstance(type_, ScalarType) and type_.python


def ndim(*values: Any) -> int:
    """Of their broadcast. Those that are None do not count."""
    return max((numeric(value).ndim for value in values if value is not None), default=0)


def dtype_of(value: Any) -> DType:
    return value if isinstance(value, np.dtype) else numeric(value).dtype


def is_complex(*values: Any) -> bool:
    return any(dtype_of(value).kind == "c" for value in values if value is not None)


def dim(value: Any, axis: int) -> Dim:
    fails_unless(-ndim(value) <= axis < ndim(value))
    return numeric(value).shape[axis]


def is_length(length: Dim, number: int) -> bool:
    return either(False, True) if length is None else length == number


def has_size(value: Any, number: int) -> bool:
    shape = numeric(value).shape
    factor = product(length for length in shape if length is not None)
    return is_length(product(shape), number) if factor and not number % factor else product(shape) == number


def count(value: Any) -> int:
    """`len(value)`, where that decides the number of axes or of results."""
    length = len(value) if isinstance(value, tuple | list) else dim(value, 0)
    if length is None:
        raise Uncovered("the number of its results, or of their axes, is known only at run time")
    return length


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or ndim(value) > 0


def rank(shape: Any) -> int:
    """How many axes an argument names, which is one int or a sequence of them."""
    covered(shape is not None, "its shape is None")
    return count(shape) if is_sequence(shape) else 1


def items(value: Any) -> Sequence[Any]:
    """What a loop over it gives. For an array or a growing list, one item stands for all."""
    if isinstance(value, tuple | list):
        return value
    whole = numeric(value)
    fails_unless(whole.ndim)
    return [array_type(whole.dtype, whole.shape[1:]) if whole.ndim > 1 else ScalarType(whole.dtype)]


def chosen(dtype: Any, default: Any = float) -> DType:
    """What a `dtype` argument asks for, or else the dtype of `default`."""
    if dtype is None and not isinstance(default, type):
        return dtype_of(default)
    try:
        return supported(np.dtype(default if dtype is None else known(dtype)))
    except (TypeError, ValueError):
        raise Uncovered("its dtype is not understood") from None


def supported(dtype: DType) -> DType:
    covered(dtype in DTYPES, f"it gives values of dtype {dtype}")
    return DTYPES[DTYPES.index(dtype)]
