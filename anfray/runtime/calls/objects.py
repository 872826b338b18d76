"""Lists, random generators and what they hold, spelt so that what is one object on one side is one on the other.

A value is spelt as `("plain", value)` if it has no identity to keep, and otherwise as a reference: `("input", number)`,
or `("array", place)` or `("object", place)` in a table that goes with it. An object is spelt as its kind, any detail,
and its parts. Checkpoints hold these spellings, so kinds may be added but never changed.

What lies inside a call's inputs counts as further inputs, numbered from -1 downwards.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anfray.boundary.classes import is_named_tuple, is_standard_generator
from anfray.boundary.codec import BIT_GENERATORS, generator_name, new_bits, new_standard_generator, with_lists
from anfray.boundary.overlaps import parts_of
from anfray.boundary.structure import fingerprint
from anfray.ir.types import DTYPES, SCALAR_TYPES
from anfray.runtime.calls.named_tuples import name_of, named_tuple

Spelt: TypeAlias = tuple[Any, ...]

_PLAIN = frozenset((type(None), str, *SCALAR_TYPES))
_GAUSS = ("has_gauss", "gauss")  # What a RandomState keeps beside its bits.


class Contents(NamedTuple):
    """An object at one moment."""

    kind: str
    detail: Any
    parts: list[Any]


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in DTYPES


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN or (type(value) is tuple and _PLAIN.issuperset(map(type, value)))


def kind_of(value: Any) -> str | None:
    """None for an array, and for a value with no identity to keep."""
    cls: Any = type(value)
    if _is_plain(value):
        return None
    if cls in (list, tuple, dict) or generator_name(cls) or cls is np.random.SeedSequence:
        return str(cls.__name__)
    return "named" if is_named_tuple(cls) else None


def contents_of(value: Any) -> Contents:
    kind, detail = kind_of(value), None
    assert kind is not None
    if kind == "dict":
        detail = tuple(value)
    elif kind == "named":
        detail = name_of(type(value))
    elif kind == "RandomState":
        detail = operator.itemgetter(*_GAUSS)(value.get_state(legacy=False))
    elif kind == "Random":
        detail = value.getstate()
    elif kind in (*BIT_GENERATORS, "SeedSequence"):
        detail = value.state
    return Contents(kind, detail, list(parts_of(value)))


def _make(kind: str, detail: Any, parts: list[Any]) -> Any:
    if kind == "tuple":
        return tuple(parts)
    if kind == "dict":
        return dict(zip(detail, parts, strict=True))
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
        apply_change(generator, Change(detail, 0, 0, []), [])
    return generator


def spell_contents(contents: Contents, spell: Callable[[Any], Spelt]) -> Spelt:
    kind, detail, parts = contents
    if kind == "list" and (_PLAIN.issuperset(map(type, parts)) or all(map(_is_plain, parts))):
        return "plain", parts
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
                is_itself = self._numbers[id(item)] == number and kind_of(item)
                self.objects[number] = (
                    spell_contents(contents_of(item), self._spell) if is_itself else self._spell(item)
                )
        return set(self._reached)

    def _spell(self, part: Any) -> Spelt:
        if not is_array(part) and kind_of(part) is None:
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
        self._known: dict[int, Spelt] = {id(item): ("input", number) for number, item in reversed([*inputs.items()])}

    def spell(self, value: Any) -> Spelt:
        if (known := self._known.get(id(value))) is not None:
            return known
        if is_array(value):
            return self.spell_array(value)
        if kind_of(value) is None:
            return "plain", value
        place = len(self.objects)
        self._known[id(value)] = "object", place
        self.objects.append(())
        self.objects[place] = spell_contents(contents_of(value), self.spell)
        return "object", place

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
        self._made: dict[Spelt | None, Any] = {}

    def read(self, spelt: Spelt, reference: Spelt | None = None) -> Any:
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
                self._made[spelt] = self.read(table[spelt[1]], spelt)
            return self._made[spelt]
        if form == "list":
            items: list[Any] = []
            self._made[reference] = items  # First, as it may hold itself.
            items += map(self.read, spelt[1:])
            return items
        detail, parts = (None, spelt[1:]) if form == "tuple" else (spelt[1], spelt[2:])
        return _make(form, detail, list(map(self.read, parts)))


class Change(NamedTuple):
    """What has happened to an object. New items go with it: one for each position, and then those appended."""

    detail: Any
    length_before: int
    length: int
    positions: list[int]


def change_between(before: Contents, after: Contents) -> tuple[Change, list[Any]] | None:
    if before.kind != "list":  # Of the others, only generators change, and only in their state.
        return None if with_lists(before.detail) == with_lists(after.detail) else (Change(after.detail, 0, 0, []), [])
    old, new = before.parts, after.parts
    replaced = itertools.compress(itertools.count(), map(operator.is_not, old, new))
    positions = [i for i in replaced if _differ(old[i], new[i])]
    if not positions and len(old) == len(new):
        return None
    return Change(None, len(old), len(new), positions), [*map(new.__getitem__, positions), *new[len(old) :]]


def _differ(old: Any, new: Any) -> bool:
    """A number that has been through a checkpoint is another object."""
    return (type(old) is float is type(new) and (old < new or old > new)) or fingerprint(old) != fingerprint(new)


def apply_change(owner: Any, change: Change, items: list[Any]) -> None:
    """All else stays as it is, since another thread may have changed it."""
    detail, length_before, length, positions = change
    if type(owner) is list:
        for position, item in zip(positions, items, strict=False):
            if position < len(owner):
                owner[position] = item
        del owner[length:length_before]
        owner.extend(items[len(positions) :])
    elif is_standard_generator(type(owner)):
        owner.setstate(detail)
    elif isinstance(owner, np.random.RandomState):
        owner.set_state(owner.get_state(legacy=False) | dict(zip(_GAUSS, detail, strict=True)))
    elif isinstance(owner, np.random.SeedSequence):  # Its count of children can be moved in no other way.
        owner.spawn(max(detail["n_children_spawned"] - owner.n_children_spawned, 0))
    else:
        owner.state = detail


def bring_up_to_date(copy: Any, value: Any) -> None:
    """Give an earlier copy of an array or an object the contents that it has now."""
    if is_array(copy):
        if copy.flags.writeable and copy.shape == np.shape(value):
            copy[...] = value
    elif kind_of(copy) and type(copy) is type(value) and (found := change_between(*map(contents_of, (copy, value)))):
        apply_change(copy, *found)
