"""The user's classes of named tuple. An actor cannot import a script's or a function's, so it gets stand-ins."""

from __future__ import annotations

import collections
import io
import itertools
import pickle
import sys
import threading
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from anfray.boundary.classes import is_library, is_named_tuple, is_standard

_names: WeakKeyDictionary[type, tuple[str, str]] = WeakKeyDictionary()
_classes: WeakValueDictionary[tuple[str, str], type] = WeakValueDictionary()
_naming = threading.Lock()


def name_of(cls: type) -> tuple[str, str]:
    """Its module and its name, with a number if an earlier class has those too."""
    if cls not in _names:
        with _naming:
            names = ((cls.__module__, cls.__qualname__ + f"#{count}" * bool(count)) for count in itertools.count())
            _names[cls] = next(name for name in names if _classes.setdefault(name, cls) is cls)
    return _names[cls]


def named_tuple(module: str, name: str, items: Any) -> tuple[Any, ...]:
    """Where the class is not known, the items go on as a plain tuple."""
    cls = _classes.get((module, name)) or getattr(sys.modules.get(module), name, None)
    return tuple.__new__(cls if isinstance(cls, type) and issubclass(cls, tuple) else tuple, items)


def _stand_in(name: tuple[str, str], short_name: str, fields: tuple[str, ...]) -> type:
    with _naming:
        cls = _classes.get(name)
        if cls is None or getattr(cls, "_fields", None) != fields:
            cls = _classes[name] = collections.namedtuple(short_name, fields, rename=True)
            _names[cls] = name
        return cls


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and is_named_tuple(value):
            module = value.__module__
            if not (module.partition(".")[0] == "anfray" or is_library(module) or is_standard(module)):
                return _stand_in, (name_of(value), value.__name__, value._fields)  # type: ignore[attr-defined]
        return NotImplemented


def pickled_with_stand_ins(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()
