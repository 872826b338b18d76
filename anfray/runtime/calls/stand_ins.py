"""The user's classes and enums. An actor cannot import a script's or a function's, so it gets stand-ins.

Their methods have been compiled in, so a stand-in needs none.
"""

from __future__ import annotations

import collections
import enum
import io
import itertools
import pickle
import sys
import threading
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from anfray.boundary.classes import is_named_tuple, is_plain_class, is_users
from anfray.boundary.containers import new_object

Name = tuple[str, str]

_names: WeakKeyDictionary[type, Name] = WeakKeyDictionary()
_classes: WeakValueDictionary[Name, type] = WeakValueDictionary()
_members: dict[tuple[Any, ...], Any] = {}  # The stand-ins.
_naming = threading.Lock()


class _Member:
    spelling: tuple[Any, ...]


def name_of(cls: type) -> Name:
    """Its module and its name, with a number if an earlier class has those too."""
    if cls not in _names:
        with _naming:
            names = ((cls.__module__, cls.__qualname__ + f"#{count}" * bool(count)) for count in itertools.count())
            _names[cls] = next(name for name in names if _classes.setdefault(name, cls) is cls)
    return _names[cls]


def _known(module: str, name: str) -> type:
    cls = _classes.get((module, name)) or getattr(sys.modules.get(module), name, None)
    return cls if isinstance(cls, type) else object


def named_tuple(module: str, name: str, items: Any) -> tuple[Any, ...]:
    """Where the class is not known, the items go on as a plain tuple."""
    cls = _known(module, name)
    return tuple.__new__(cls if issubclass(cls, tuple) else tuple, items)


def empty_instance(module: str, name: str) -> Any:
    cls = _known(module, name)
    return new_object(cls if is_plain_class(cls) else _stand_in((module, name), name, None))


def is_member(value: Any) -> bool:
    return isinstance(value, enum.Enum | _Member)


def spell_member(member: Any) -> tuple[Any, ...]:
    """Its class, its name, and the number or the text that it is too, if any. Joined flags go by their value."""
    if isinstance(member, _Member):
        return member.spelling
    name = member._name_ if member._name_ in type(member).__members__ else member._value_
    return *name_of(type(member)), name, member._value_ if issubclass(type(member), int | float | str) else None


def member(module: str, class_name: str, name: str | int, value: Any) -> Any:
    if issubclass(cls := _known(module, class_name), enum.Enum):
        return cls[name] if isinstance(name, str) else cls(name)
    spelling = module, class_name, name, value
    if spelling not in _members:
        made = _Member() if value is None else type("Member", (_Member, type(value)), {})(value)
        made.spelling = spelling
        _members.setdefault(spelling, made)
    return _members[spelling]


def _stand_in(name: Name, short_name: str, fields: tuple[str, ...] | None) -> type:
    with _naming:
        cls = _classes.get(name)
        if cls is None or getattr(cls, "_fields", None) != fields:
            cls = _classes[name] = _new_class(short_name, fields)
            _names[cls] = name
        return cls


def _new_class(name: str, fields: tuple[str, ...] | None) -> type:
    if fields is None:
        return type(name, (), {"__module__": "__main__"})  # So it counts as the user's.
    return collections.namedtuple(name, fields, rename=True)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, enum.Enum) and is_users(type(value)):
            return member, spell_member(value)
        if isinstance(value, type) and is_users(value) and (is_named_tuple(value) or is_plain_class(value)):
            fields = getattr(value, "_fields", None) if is_named_tuple(value) else None
            return _stand_in, (name_of(value), value.__name__, fields)
        return NotImplemented


def pickled_with_stand_ins(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()
