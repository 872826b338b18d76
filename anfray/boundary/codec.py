"""Python's values to and from the plain data that msgpack takes. Links, checkpoints and saved programs all use it.

None, bools, ints, floats, text and bytes stand for themselves. All else is a list that starts with its tag. Files hold
these spellings, so tags may be added but never changed. Reading trusts nothing, and imports nothing that it names.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from anfray.boundary.checks import Invalid, integer, one_of, require, row, typed, unexpected
from anfray.boundary.classes import is_standard_generator
from anfray.boundary.structure import Compound, put_together, take_apart
from anfray.ir.types import SCALAR_TYPES, ScalarType

# The classes of scalars, by name.
SCALARS: dict[str, type] = {
    type_.cls.__name__ if type_.python else f"numpy.{type_.dtype}": type_.cls for type_ in SCALAR_TYPES.values()
}
GENERATORS = ("Generator", "RandomState")
BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
STANDARD_GENERATOR = "random.Random"

_SCALAR_NAMES = {cls: name for name, cls in SCALARS.items()}
_STORED_DTYPES = {cls: type_.dtype.newbyteorder("<") for cls, type_ in SCALAR_TYPES.items()}
_PLAIN = frozenset((type(None), bool, int, float, str, bytes))
# Positions in a generator's state, which NumPy uses as indices without checking them.
_POSITIONS = {"pos": 624, "buffer_pos": 4}


def write_scalar_type(type_: ScalarType) -> str:
    return _SCALAR_NAMES[type_.cls]


def read_scalar_type(data: Any) -> ScalarType:
    return SCALAR_TYPES[SCALARS[one_of(data, SCALARS, "a type of scalar")]]


class Codec(ABC):
    """A subclass says which classes may be named, and spells the values that only its medium can carry."""

    containers: tuple[type, ...] = (tuple, list, dict, slice, range)
    max_depth: float = math.inf
    max_int_bytes: float = math.inf

    @abstractmethod
    def class_name(self, cls: type) -> str: ...

    @abstractmethod
    def named_class(self, name: Any) -> Any: ...

    @abstractmethod
    def write_other(self, value: Any) -> Any: ...

    @abstractmethod
    def read_other(self, data: Any) -> Any: ...

    def write(self, value: Any) -> Any:
        cls: Any = type(value)
        if cls is int and not -(2**63) <= value < 2**63:
            return ["int", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)]
        if cls in _PLAIN:
            return value
        if cls in _STORED_DTYPES:
            return ["number", _SCALAR_NAMES[SCALAR_TYPES[cls].cls], np.array(value, _STORED_DTYPES[cls]).tobytes()]
        if cls in self.containers:
            keys, items = take_apart(value)
            return self.write_compound(cls, keys, list(map(self.write, items)))
        return self.write_other(value)

    def read(self, data: Any, depth: int = 0) -> Any:
        if type(data) in _PLAIN:
            return data
        match data:
            case ["number", name, bytes(bits)] if len(bits) == (type_ := read_scalar_type(name)).dtype.itemsize:
                require(type_.dtype.kind != "b" or bits[0] < 2, "a bool is neither 0 nor 1")
                return type_.cls(np.frombuffer(bits, _STORED_DTYPES[type_.cls])[0])
            case ["int", bytes(digits)] if len(digits) <= self.max_int_bytes:
                return int.from_bytes(digits, "little", signed=True)
            case ["make", name, _, _] if self.named_class(name) in self.containers:
                cls, keys, items = self.read_compound(data, self.read, depth)
                require(cls is not range or ({*map(type, items)} == {int} and items[2]), "a range has wrong bounds")
                return put_together(cls, keys, list(items))
        return self.read_other(data)

    # Compounds, whose items may be values or descriptions. The keys are a dict's, or the names of attributes.

    def write_compound(self, cls: Any, keys: Iterable[Any] | None, items: list[Any]) -> list[Any]:
        return ["make", self.class_name(cls), list(map(self.write, keys or ())), items]

    def read_compound(self, data: Any, read_item: Callable[[Any, int], Any], depth: int) -> Compound:
        require(depth < self.max_depth, f"a value nests more than {self.max_depth} deep")
        _, name, keys, items = row(data, 4)
        cls = self.named_class(name)
        keys = tuple([self.read(key, depth + 1) for key in typed(keys, list)])
        items = tuple([read_item(item, depth + 1) for item in typed(items, list)])
        try:
            require(len(set(keys)) == len(keys), f"a {name} has a key twice")
        except TypeError:
            raise unexpected(data[2], "keys") from None
        if cls is SimpleNamespace:
            require(all(type(key) is str and not key.startswith("__") for key in keys), "an attribute has a wrong name")
        has_keys = cls in (dict, SimpleNamespace)
        length = 3 if cls in (slice, range) else len(getattr(cls, "_fields", items))
        require(len(items) == length and len(keys) == length * has_keys, f"a {name} has the wrong number of items")
        return Compound(cls, keys if has_keys else None, items)

    # Random generators

    def write_generator(self, generator: Any) -> list[Any]:
        if is_standard_generator(type(generator)):
            return ["generator", STANDARD_GENERATOR, self.write(generator.getstate())]
        state = generator_state(generator)
        self.class_name(type(bits_of(generator)))  # It refuses a source of bits that is not NumPy's own.
        return ["generator", self.class_name(type(generator)), self.write(with_lists(state))]

    def read_generator(self, name: Any, data: Any, seeds: Any = 0) -> Any:
        if name == STANDARD_GENERATOR:
            return new_standard_generator(self.read(data))
        state = typed(self.read(data), dict)
        bits = new_bits(state, seeds)
        cls = generator_class(name)
        generator = cls(bits) if cls.__name__ in GENERATORS else bits
        try:
            set_generator_state(generator, state)
        except (TypeError, ValueError, LookupError, OverflowError):
            raise Invalid("a generator has a state that NumPy cannot take") from None
        return generator


def generator_name(cls: type) -> str | None:
    if is_standard_generator(cls):
        return STANDARD_GENERATOR
    is_listed = cls.__name__ in (*GENERATORS, *BIT_GENERATORS) and cls is getattr(np.random, cls.__name__)
    return f"numpy.random.{cls.__name__}" if is_listed else None


def generator_class(name: Any) -> Any:
    if name == STANDARD_GENERATOR:
        return import_module("random").Random
    known = [f"numpy.random.{short}" for short in (*GENERATORS, *BIT_GENERATORS)]
    return getattr(np.random, one_of(name, known, "a class of random generator").rpartition(".")[2])


def new_standard_generator(state: Any) -> Any:
    generator = generator_class(STANDARD_GENERATOR)(0)
    try:
        generator.setstate(state)
    except (TypeError, ValueError, LookupError, OverflowError):
        raise Invalid("a generator has a state that Python cannot take") from None
    return generator


def new_bits(state: dict[str, Any], seeds: Any = 0) -> Any:
    """A source of bits that can safely be given this state."""
    for part in state, typed(state.get("state"), dict):
        for key in part.keys() & _POSITIONS.keys():
            integer(part[key], 0, _POSITIONS[key] + 1)
    return getattr(np.random, one_of(state.get("bit_generator"), BIT_GENERATORS, "a source of bits"))(seeds)


def bits_of(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


def generator_state(generator: Any) -> Any:
    is_legacy = isinstance(generator, np.random.RandomState)
    return generator.get_state(legacy=False) if is_legacy else bits_of(generator).state


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        bits_of(generator).state = state


def with_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: with_lists(item) for key, item in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state
