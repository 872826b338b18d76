"""Containers, random generators and what they hold, spelt so that what is one object on one side is one on the other.

A value is spelt as `("plain", value)` if it has no identity to keep, and otherwise as a reference: `("input", number)`,
or `("array", place)` or `("object", place)` in a table that goes with it. An object is spelt as its kind, any detail,
and its parts. Checkpoints hold these spellings, so kinds may be added but never changed.

What lies inside a call's inputs counts as further inputs, numbered from -1 downwards. Among them may be things that
cannot travel, such as a file in an attribute that the program never reads. A placeholder goes in their place.
"""

from __future__ import annotations

import itertools
import operator
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anfray.boundary.classes import is_named_tuple
from anfray.boundary.codec import BIT_GENERATORS, generator_name, new_bits, new_standard_generator
from anfray.boundary.containers import FACTORIES, MAPPINGS
from anfray.boundary.overlaps import parts_of
from anfray.boundary.structure import attributes_of, set_entry
from anfray.boundary.survey import is_instance_class
from anfray.ir.types import DTYPES, SCALAR_TYPES
from anfray.runtime.calls.stand_ins import empty_instance, is_member, name_of, named_tuple

Spelt: TypeAlias = tuple[Any, ...]

KEYED = ("dict", "Counter", "defaultdict", "set", "instance")

_PLAIN = frozenset((type(None), str, *SCALAR_TYPES))
_FEW = 64  # More plain parts than this are spelt as one.
_FACTORIES = {each.__name__: each for each in FACTORIES}
_GAUSS = ("has_gauss", "gauss")  # What a RandomState keeps beside its bits.


class Contents(NamedTuple):
    """An object at one moment."""

    kind: str
    detail: Any
    parts: list[Any]

    @property
    def keys(self) -> Sequence[Any]:
        return _keys(self.kind, self.detail)


def _keys(kind: str, detail: Any) -> Sequence[Any]:
    keys: Sequence[Any] = detail[-1] if kind in ("defaultdict", "instance") else detail
    return keys


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in DTYPES


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN or (type(value) is tuple and _PLAIN.issuperset(map(type, value)))


def _can_travel(value: Any) -> bool:
    """As itself, with no identity to keep."""
    cls: Any = type(value)
    if cls in (tuple, frozenset) or is_named_tuple(cls):
        return _PLAIN.issuperset(map(type, value)) or all(map(_can_travel, value))
    return cls in _PLAIN or is_member(value)


def kind_of(value: Any) -> str | None:
    """None for an array, for a value with no identity to keep, and for what compiled code cannot look into."""
    cls: Any = type(value)
    if _is_plain(value):
        return None
    if cls in (*MAPPINGS, set):
        has_known_factory = cls is not defaultdict or any(value.default_factory is each for each in FACTORIES)
        return cls.__name__ if has_known_factory and _can_travel(tuple(value)) else None
    if cls in (list, tuple, deque) or generator_name(cls) or cls is np.random.SeedSequence:
        return str(cls.__name__)
    return "named" if is_named_tuple(cls) else "instance" if is_instance_class(cls) else None


def contents_of(value: Any) -> Contents:
    kind, detail = kind_of(value), None
    assert kind is not None
    if kind == "set":
        return Contents(kind, tuple(value), [])
    if kind in ("dict", "Counter"):
        detail = tuple(value)
    elif kind == "defaultdict":
        detail = value.default_factory.__name__, tuple(value)
    elif kind == "instance":
        detail = name_of(type(value)), tuple(attributes_of(value))
    elif kind == "deque":
        detail = value.maxlen
    elif kind == "named":
        detail = name_of(type(value))
    elif kind == "RandomState":
        detail = operator.itemgetter(*_GAUSS)(value.get_state(legacy=False))
    elif kind == "Random":
        detail = value.getstate()
    elif kind in (*BIT_GENERATORS, "SeedSequence"):
        detail = value.state
    return Contents(kind, detail, list(parts_of(value)))


def _empty(kind: str, detail: Any) -> Any:
    """Of an object that may hold itself, or be one of a long chain. None for the other kinds."""
    if kind == "instance":
        return empty_instance(*detail[0])
    if kind == "defaultdict":
        return defaultdict(_FACTORIES[detail[0]])
    if kind == "deque":
        return deque(maxlen=detail)
    return {"list": [], "dict": {}, "Counter": Counter()}.get(kind)


def _fill(owner: Any, kind: str, detail: Any, parts: list[Any]) -> None:
    if kind in KEYED:
        for key, part in zip(_keys(kind, detail), parts, strict=True):
            set_entry(owner, key, part)
    else:
        owner += parts


def _make(kind: str, detail: Any, parts: list[Any]) -> Any:
    if kind == "tuple":
        return tuple(parts)
    if kind == "set":
        return set(detail)
    if kind == "placeholder":
        return object()
    if kind == "named":
        return named_tuple(detail[0], detail[1], parts)
    if kind == "Random":
        return new_standard_generator(detail)
    if kind == "SeedSequence":
        return np.random.SeedSequence(**detail)
    if kind in BIT_GENERATORS:
        bits = new_bits(detail, *parts)
        bits.state = detail
        return bits
    if kind == "Generator":
        return np.random.Generator(*parts)
    generator = np.random.RandomState(*parts)
    if any(detail):
        set_gauss(generator, detail)
    return generator


def set_gauss(generator: Any, detail: Any) -> None:
    generator.set_state(generator.get_state(legacy=False) | dict(zip(_GAUSS, detail, strict=True)))


def spell_contents(contents: Contents, spell: Callable[[Any], Spelt]) -> Spelt:
    kind, detail, parts = contents
    if (kind == "list" or len(parts) > _FEW) and (_PLAIN.issuperset(map(type, parts)) or all(map(_is_plain, parts))):
        return ("plain", parts) if kind == "list" else ("filled", kind, detail, parts)
    return (kind, *map(spell, parts)) if kind in ("list", "tuple") else (kind, detail, *map(spell, parts))


class Inventory:
    """Some of a call's inputs and all that lies inside them, as they are now. Each thing has one number."""

    def __init__(self, inputs: Mapping[int, Any], written: Container[int], new_numbers: Iterator[int]) -> None:
        self.items = dict(inputs)
        self.objects: dict[int, Spelt] = {}
        self.held_arrays: set[int] = set()  # Those that an object holds.
        self._new_numbers = new_numbers
        self._numbers = {id(item): number for number, item in reversed(self.items.items())}
        self._reached: list[int] = []
        # The inputs that the call may write, and all inside them.
        self.written = self._take_in(number for number in inputs if number in written)
        self._take_in(number for number in inputs if number not in self.written)

    def _take_in(self, numbers: Iterable[int]) -> set[int]:
        self._reached = list(numbers)
        for number in self._reached:  # It grows meanwhile.
            if number not in self.objects and not isinstance(item := self.items[number], np.ndarray):
                if self._numbers[id(item)] == number and kind_of(item):
                    self.objects[number] = spell_contents(contents_of(item), self._spell)
                elif number < 0:
                    self.objects[number] = "placeholder", None
                else:
                    self.objects[number] = self._spell(item) if kind_of(item) else ("plain", item)
        return set(self._reached)

    def _spell(self, part: Any) -> Spelt:
        if _is_plain(part) or is_member(part):
            return "plain", part
        if (number := self._numbers.get(id(part))) is None:
            number = self._numbers[id(part)] = next(self._new_numbers)
            self.items[number] = part
        if is_array(part):
            self.held_arrays.add(number)
        self._reached.append(number)
        return "input", number

    @property
    def arrays(self) -> dict[int, Any]:
        return {number: item for number, item in self.items.items() if number not in self.objects}

    @property
    def written_objects(self) -> list[int]:
        """Each once, though it may have been given twice."""
        return [number for number, spelt in self.objects.items() if number in self.written and spelt[0] != "input"]


def inner_numbers() -> Iterator[int]:
    return itertools.count(-1, -1)


class Speller:
    """Spells values that may refer to `inputs`. The other arrays and objects in them are gathered in tables."""

    def __init__(self, inputs: Mapping[int, Any]) -> None:
        self.arrays: list[Any] = []
        self.objects: list[Spelt] = []
        self._unspelt: list[tuple[int, Any]] = []
        self._known: dict[int, Spelt] = {id(item): ("input", number) for number, item in reversed([*inputs.items()])}

    def spell(self, value: Any) -> Spelt:
        spelt = self._refer_to(value)
        while self._unspelt:
            place, each = self._unspelt.pop()
            self.objects[place] = spell_contents(contents_of(each), self._refer_to)
        return spelt

    def _refer_to(self, value: Any) -> Spelt:
        if (known := self._known.get(id(value))) is not None:
            return known
        if is_array(value):
            return self.spell_array(value)
        if kind_of(value) is None:
            return "plain", value
        self._known[id(value)] = "object", len(self.objects)
        self._unspelt.append((len(self.objects), value))
        self.objects.append(())
        return self._known[id(value)]

    def spell_array(self, array: Any) -> Spelt:
        """Of any device."""
        if id(array) not in self._known:
            self._known[id(array)] = "array", len(self.arrays)
            self.arrays.append(array)
        return self._known[id(array)]


class Reader:
    """Makes values from their spellings. `spelt_inputs` are inputs to make too, where `input_` gives the others."""

    def __init__(
        self,
        input_: Callable[[int], Any],
        arrays: Sequence[Any] = (),
        objects: Sequence[Spelt] = (),
        spelt_inputs: Mapping[int, Spelt] | None = None,
    ) -> None:
        self._input, self._arrays, self._objects, self._spelt_inputs = input_, arrays, objects, spelt_inputs or {}
        self._made: dict[Spelt, Any] = {}
        self._unfilled: list[tuple[Any, str, Any, Spelt]] = []

    def read(self, spelt: Spelt) -> Any:
        value = self._begin(spelt)
        while self._unfilled:
            owner, kind, detail, parts = self._unfilled.pop()
            _fill(owner, kind, detail, list(map(self._begin, parts)))
        return value

    def _begin(self, spelt: Spelt) -> Any:
        form = spelt[0]
        if form == "plain":
            return spelt[1]
        if form == "array":
            return self._arrays[spelt[1]]
        if form == "input" and spelt[1] not in self._spelt_inputs:
            return self._input(spelt[1])
        if form in ("input", "object"):
            if spelt not in self._made:
                table = self._objects if form == "object" else self._spelt_inputs
                self._made[spelt] = self._begin(table[spelt[1]])
            return self._made[spelt]
        if form == "filled":
            if (owner := _empty(*spelt[1:3])) is None:
                return _make(*spelt[1:])
            _fill(owner, *spelt[1:])
            return owner
        detail, parts = (None, spelt[1:]) if form in ("list", "tuple") else (spelt[1], spelt[2:])
        if (owner := _empty(form, detail)) is None:
            return _make(form, detail, list(map(self._begin, parts)))
        self._unfilled.append((owner, form, detail, parts))
        return owner
