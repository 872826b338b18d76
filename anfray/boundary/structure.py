"""How Python's containers, objects and functions are described, taken apart, put together and changed.

A description is a tree of `Compound`s. It ends in `Fixed` values, and in leaves that depend on what it is for.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import CellType, FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np

from anfray.api.targets import on
from anfray.boundary.classes import is_in, is_plain_class
from anfray.ir.types import SCALAR_TYPES


class Marker(enum.Enum):
    UNBOUND = "unbound"  # A variable that has no value.
    MISSING = "missing"  # An argument that was left out.
    SPENT = "spent"  # An iterator that has been looped over.


UNBOUND, MISSING, SPENT = Marker.UNBOUND, Marker.MISSING, Marker.SPENT


# These stand for the classes of things whose parts are not attributes.


class Cell:
    """The class of a captured variable or a global. One item: its value."""


class Function:
    """Detail: its code and globals. Items: the defaults, the keyword-only ones as pairs, then its cells."""


class Method:
    """Items: a function and its first argument."""


class BuiltinMethod:
    """A method of an array, a list or the like. Detail: its name. Item: its owner."""


class Placed:
    """A function under `af.on`. Items: the function and the target."""


class DictView:
    """Stands for the classes of a dict's keys, values and items."""

    def __len__(self) -> int:
        raise NotImplementedError


class Text:
    """Stands for `str`, in a string that is made only when Python needs it."""


class Itself:
    """Stands for one of the caller's objects where a copy would not do. Detail: the object."""


def fingerprint(value: Any) -> Hashable:
    """Equal for two known values only if either can stand for the other: 0.0, -0.0, 0 and False all differ."""
    cls: Any = type(value)
    if cls is tuple:
        return tuple(map(fingerprint, value))
    if cls in (int, bool, str, bytes, frozenset) or isinstance(value, np.dtype):
        return cls, value
    if cls in SCALAR_TYPES:
        return cls, np.array(value).tobytes()
    return Identity(value)


class Identity:
    """Makes any object a dict key, by identity, and keeps it alive."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and other.value is self.value


class ExactKeys(tuple[Any, ...]):
    """A dict's keys, where 1, 1.0 and True must not compare equal."""

    def __hash__(self) -> int:
        return hash(fingerprint(tuple(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple) and fingerprint(tuple(self)) == fingerprint(tuple(other))


class Fixed:
    """Always this one value. For an object that can change, `state` says what it held."""

    __slots__ = ("_key", "state", "value")
    __match_args__ = ("value",)

    def __init__(self, value: Any, state: Hashable = None) -> None:
        self.value, self.state, self._key = value, state, (fingerprint(value), state)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return type(other) is Fixed and self._key == other._key

    def __repr__(self) -> str:
        return f"Fixed({self.value!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Fixed, (self.value, self.state)

    def make(self, using: Any) -> Any:
        return self.value


class Compound(NamedTuple):
    """An instance of `cls` that consists of items."""

    cls: Any
    detail: Any  # What is no item: a dict's keys, an object's attribute names, a call's keywords.
    items: tuple[Any, ...]

    def with_items(self, items: Iterable[Any]) -> Compound:
        return Compound(self.cls, self.detail, tuple(items))

    def make(self, using: Any) -> Any:
        items = [item.make(using) for item in self.items]
        return tuple(items) if self.cls is tuple else put_together(self.cls, self.detail, items)


def leaves_of(description: Any) -> list[Any]:
    if type(description) is Compound:
        return [leaf for item in description.items for leaf in leaves_of(item)]
    return [] if type(description) is Fixed else [description]


def with_leaves(description: Any, change: Callable[[Any], Any]) -> Any:
    """The same structure, with `change` applied to each leaf in order."""
    if type(description) is Compound:
        return description.with_items([with_leaves(item, change) for item in description.items])
    return description if type(description) is Fixed else change(description)


SPARSE_CLASSES = ("csr_array", "csc_array", "csr_matrix", "csc_matrix")
SPARSE_PARTS = ("data", "indices", "indptr", "_shape")  # The attributes that are the items of such a matrix.


def is_sparse_class(cls: Any) -> bool:
    """Whether it is one of SciPy's compressed sparse matrices, and no subclass. It imports nothing."""
    return isinstance(cls, type) and cls.__name__ in SPARSE_CLASSES and is_in(cls.__module__, "scipy.sparse")


def sparse_parts(value: Any) -> list[Any] | None:
    """The items of a sparse matrix, or None if it does not have two axes, or is not laid out as expected."""
    parts = list(map(vars(value).get, SPARSE_PARTS))
    is_whole = type(parts[-1]) is tuple and len(parts[-1]) == 2 and all(part is not None for part in parts)
    return parts if is_whole else None


def is_mutable(cls: Any) -> bool:
    """Whether a compound of this class has an identity, which other references share."""
    return cls in (list, dict, Cell) or is_plain_class(cls) or is_sparse_class(cls)


@dataclass(frozen=True, eq=False, slots=True)
class Global:
    """A variable of a module or a class."""

    namespace: Any
    name: str
    key: Hashable  # Tells it from others in every compilation.

    def get(self) -> Any:
        return self.namespace.get(self.name, UNBOUND)


def attributes_of(value: Any) -> dict[str, Any]:
    """What its slots and its dict hold. No code of its class runs."""
    cls: Any = type(value)
    found = {}
    for name, slot in _slots_of(cls):
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found | object.__getattribute__(value, "__dict__") if cls.__dictoffset__ else found


@functools.lru_cache(maxsize=1024)
def _slots_of(cls: type) -> list[tuple[str, Any]]:
    declaring = (vars(base) for base in cls.__mro__ if "__slots__" in vars(base))
    return [(name, slot) for each in declaring for name, slot in each.items() if type(slot) is MemberDescriptorType]


def take_apart(value: Any) -> tuple[Any, Collection[Any]]:
    """The detail and the items of a container, a cell, a variable or a plain object."""
    if isinstance(value, tuple | list | set | frozenset):
        return None, value
    if isinstance(value, slice | range):
        return None, (value.start, value.stop, value.step)
    if isinstance(value, Global):
        return None, (value.get(),)
    if isinstance(value, CellType):
        try:
            return None, (value.cell_contents,)
        except ValueError:
            return None, (UNBOUND,)
    entries = value if isinstance(value, dict) else attributes_of(value)
    return tuple(entries), entries.values()


def entry_of(owner: Any, key: Any) -> Any:
    """An item of a list or a dict, an attribute, or the value of a cell or a variable. UNBOUND if there is none."""
    if isinstance(owner, list):
        return owner[key] if key < len(owner) else UNBOUND
    if isinstance(owner, Global | CellType):
        return next(iter(take_apart(owner)[1]))
    return (owner if isinstance(owner, dict) else attributes_of(owner)).get(key, UNBOUND)


def set_entry(owner: Any, key: Any, item: Any) -> None:
    """With UNBOUND, the entry is removed if it is there."""
    if isinstance(owner, Global):
        owner, key = owner.namespace, owner.name
    elif isinstance(owner, CellType):
        key = "cell_contents"
    if isinstance(owner, list | dict):
        if item is UNBOUND:
            cast(dict[Any, Any], owner).pop(key, None)
        else:
            owner[key] = item
    elif item is UNBOUND:
        with suppress(AttributeError):
            object.__delattr__(owner, key)
    else:
        object.__setattr__(owner, key, item)


def _filled(owner: Any, keys: Iterable[Any], items: list[Any]) -> Any:
    for key, item in zip(keys, items, strict=True):
        set_entry(owner, key, item)
    return owner


def with_keywords(function: Callable[..., Any], names: Sequence[str] | None, items: Sequence[Any]) -> Any:
    """Call `function`. `names` are the keywords of the last items."""
    count = len(items) - len(names or ())
    return function(*items[:count], **dict(zip(names or (), items[count:], strict=True)))


def _function(detail: tuple[Identity, Identity], items: list[Any]) -> Any:
    (code, namespace), (defaults, keywords, *cells) = (each.value for each in detail), items
    function = FunctionType(code, namespace, None, defaults or None, tuple(cells))
    function.__kwdefaults__ = dict(keywords) or None
    return function


@functools.cache
def _blank_attributes(cls: Any) -> dict[str, Any]:
    return dict(vars(cls((1, 1))))


def _sparse_matrix(cls: Any, data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
    """SciPy's constructor takes 20 µs, so it is called only where it might convert, trim or reject something."""
    blank = _blank_attributes(cls)
    is_usual = (
        blank.keys() == {*SPARSE_PARTS, "maxprint"}
        and all(type(each) is np.ndarray and each.ndim == 1 for each in (data, indices, indptr))
        and (data.dtype != np.float16 and indices.dtype == indptr.dtype == np.int32)
        and (type(shape) is tuple and [type(dim) is int and 0 <= dim < 2**31 for dim in shape] == [True, True])
        and len(indptr) == shape[cls.__name__.startswith("csc")] + 1
        and (indptr[0] == 0 and indptr[-1] == len(indices) == len(data))
    )
    if not is_usual:
        return cls((data, indices, indptr), shape=shape)
    matrix = object.__new__(cls)
    vars(matrix).update(blank, data=data, indices=indices, indptr=indptr, _shape=shape)
    return matrix


_MAKERS: dict[Any, Callable[[Any, list[Any]], Any]] = {
    list: lambda detail, items: items,
    set: lambda detail, items: set(items),
    frozenset: lambda detail, items: frozenset(items),
    dict: lambda keys, items: dict(zip(keys, items, strict=True)),
    SimpleNamespace: lambda names, items: _filled(SimpleNamespace(), names, items),
    Cell: lambda detail, items: _filled(CellType(None), [0], items),
    Function: _function,
    Method: lambda detail, items: MethodType(*items),
    Placed: lambda detail, items: on(str(items[1]))(items[0]),
}


def can_put_together(cls: Any) -> bool:
    return cls not in (BuiltinMethod, super, np.flatiter) and (cls in _MAKERS or not is_in(cls.__module__, "anfray"))


def put_together(cls: Any, detail: Any, items: list[Any]) -> Any:
    if cls in _MAKERS:
        return _MAKERS[cls](detail, items)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, items)
    if issubclass(cls, (slice, range, functools.partial, BaseException)):
        return with_keywords(cls, detail, items)
    if is_sparse_class(cls):
        return _sparse_matrix(cls, *items)
    return _filled(object.__new__(cls), detail, items)
