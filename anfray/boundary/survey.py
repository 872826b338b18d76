"""Finding out what one of the caller's containers holds, so that it can be a single input of a program."""

from __future__ import annotations

import enum
import itertools
import operator
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anfray.boundary.classes import defines, is_named_tuple, is_plain_class
from anfray.boundary.containers import CONTAINERS, FACTORIES, MAPPINGS, containers_in, pair, pairs_in
from anfray.boundary.schema import MAX_FORMS, Form, of_any_size
from anfray.boundary.structure import Compound, Fixed, attributes_of, leaves_of
from anfray.ir.types import DTYPES, SCALAR_TYPES, ArrayType, ObjectType, type_of_array

MAX_WORDS = 4  # With no more strings than this in a container, they are compiled in.
MAX_ATTRIBUTES = 64
_MAX_KINDS = 32

ANYTHING = ObjectType(object)  # The form of an attribute that compiled code cannot use.


@dataclass(frozen=True, slots=True)
class Contents:
    """The description of such a container. It is of the first kind, and the types inside it number the others."""

    kinds: tuple[tuple[type, frozenset[Form]], ...]
    has_nan: bool

    @property
    def cls(self) -> type:
        return self.kinds[0][0]

    @property
    def has_arrays(self) -> bool:
        return any(isinstance(leaf, ArrayType) for _, forms in self.kinds for x in forms for leaf in leaves_of(x))


class Findings(NamedTuple):
    contents: Contents
    inside: Collection[int]  # The ids of the mutable objects in it, or at least of those that something else refers to.
    nanoseconds: float  # Roughly what it took.
    is_whole: bool = True


class Formless(Exception):
    """The container holds something that a program's cannot."""


def survey(container: Any, *, copies_records: bool, most: int = sys.maxsize) -> Findings:
    """A *record* is a dict in a list, with the same few strings as keys. A program that only reads one takes a copy.

    It looks at the `most` items at each end of a container, and at so many containers of each kind.
    """
    for has_records in dict.fromkeys((copies_records, False)):
        try:
            found = _Survey(container, most, has_records, has_words=True)
            if len(found.words) > MAX_WORDS:
                found = _Survey(container, most, has_records, has_words=False)
            return found.findings()
        except (Formless, RecursionError):
            continue
    raise Formless


def is_instance_class(cls: type) -> bool:
    """Whether a container may hold its instances. Dropping one must run no code of the user's."""
    return is_plain_class(cls) and not issubclass(cls, type) and not defines(cls, "__del__")


class _Survey:
    def __init__(self, container: Any, most: int, has_records: bool, has_words: bool) -> None:
        self.words: set[str] = set()
        self._has_records, self._has_words, self._has_nan = has_records, has_words, False
        self._most, self._is_whole, self._nanoseconds = most, True, 0.0
        self._types: dict[Hashable, ObjectType] = {}  # By where they are found.
        self._forms: dict[ObjectType, set[Form]] = {}
        self._inside: dict[int, ObjectType | None] = {}
        self._pending: list[tuple[Any, ObjectType]] = []
        self._inner(container, None)
        counts = Counter[ObjectType]()
        for each, type_ in self._pending:  # It grows meanwhile.
            counts[type_] += 1
            if len(self.words) > MAX_WORDS:
                return
            if counts[type_] > most:
                self._is_whole = False
                continue
            self._forms[type_] |= self._forms_in(each, type_)
            if len(self._forms[type_]) > (MAX_FORMS if type_.cls in CONTAINERS else MAX_ATTRIBUTES):
                raise Formless

    def findings(self) -> Findings:
        kinds = tuple((type_.cls, frozenset(forms)) for type_, forms in self._forms.items())
        for cls, forms in kinds:
            keys = forms if cls is set else [key for key, _ in pairs_in(forms)] if cls in MAPPINGS else ()
            # An object as a key may have its own hash.
            if containers_in(keys) or (cls is defaultdict and sum(type(form) is Fixed for form in forms) > 1):
                raise Formless
        return Findings(Contents(kinds, self._has_nan), self._inside.keys(), self._nanoseconds, self._is_whole)

    def _inner(self, container: Any, place: Hashable) -> ObjectType:
        """A real container does not say which kind it is, so all of one class in one place are of one kind."""
        cls: Any = type(container)
        type_ = self._types.setdefault((cls, place) if cls in CONTAINERS else cls, ObjectType(cls, len(self._types)))
        if id(container) not in self._inside:
            self._inside[id(container)] = type_
            self._forms.setdefault(type_, set())
            self._pending.append((container, type_))
        if self._inside[id(container)] != type_ or len(self._types) > _MAX_KINDS:
            raise Formless
        return type_

    def _forms_in(self, container: Any, type_: ObjectType) -> set[Form]:
        self._nanoseconds += 2000
        if type_.cls not in CONTAINERS:
            return {
                pair(Fixed(name), self._attribute(x, (type_, name))) for name, x in attributes_of(container).items()
            }
        if type_.cls in MAPPINGS:
            return self._entries(container, type_)
        container = self._ends(container)
        classes = set(map(type, container))
        if not classes <= SCALAR_TYPES.keys():
            return self._each(container, type_)
        self._nanoseconds += 60 * len(container)
        self._has_nan |= not classes <= {int, bool} and any(map(operator.ne, container, container))
        return {SCALAR_TYPES[cls] for cls in classes}

    def _ends(self, items: Any) -> Any:
        if len(items) <= 2 * self._most:
            return items
        self._is_whole, backwards = False, () if type(items) is set else reversed(items)
        return [*itertools.islice(items, self._most), *itertools.islice(backwards, self._most)]

    def _each(self, items: Iterable[Any], place: Hashable) -> set[Form]:
        forms = set()
        for item in items:
            forms.add(self._form(item, place))
            if len(self.words) > MAX_WORDS:
                break
        return forms

    def _entries(self, entries: dict[Any, Any], type_: ObjectType) -> set[Form]:
        forms: set[Form] = set()
        if isinstance(entries, defaultdict):
            if not any(entries.default_factory is each for each in FACTORIES):
                raise Formless
            forms.add(Fixed(entries.default_factory))
        # Where each name has a value of its own type, the names are worth compiling in.
        if _is_record(entries) and len(set(map(type, entries.values()))) > 1:
            return forms | {pair(Fixed(key), self._form(value, type_)) for key, value in entries.items()}
        return forms | self._each(self._ends(entries.items()), type_)

    def _attribute(self, value: Any, place: Hashable) -> Form:
        try:
            return self._form(value, place)
        except Formless:
            return ANYTHING

    def _form(self, item: Any, place: Hashable) -> Form:
        cls: Any = type(item)
        self._nanoseconds += 500
        if cls in SCALAR_TYPES:
            self._has_nan |= bool(item != item)
            return SCALAR_TYPES[cls]
        if cls is str and not self._has_words:
            return ObjectType(str)
        if item is None or cls is str or isinstance(item, enum.Enum):
            self.words.update([item] * (cls is str))
            return Fixed(item)
        if cls is np.ndarray and item.dtype in DTYPES:
            self._nanoseconds += 8000
            return of_any_size(type_of_array(item))
        if cls is tuple or is_named_tuple(cls):
            return Compound(cls, None, tuple(self._form(part, place) for part in item))
        if cls is dict and self._has_records and getattr(place, "cls", None) is list and _is_record(item):
            if dict in map(type, item.values()) or self._inside.setdefault(id(item), None) is not None:
                raise Formless
            return Compound(dict, tuple(item), tuple(self._form(value, place) for value in item.values()))
        if cls in CONTAINERS or is_instance_class(cls):
            return self._inner(item, place)
        raise Formless


def _is_record(entries: dict[Any, Any]) -> bool:
    return len(entries) <= MAX_FORMS and set(map(type, entries)) <= {str}
