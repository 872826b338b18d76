"""The keys of run-time dicts and sets.

Python finds a NaN only by its identity, which a number in compiled code lacks. So a float in a key is first made into
an object, and every use of that one float as a key shares the object. So does every use of a string that is made
at run time, which would otherwise be made again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

from anfray.api.errors import Refusal
from anfray.boundary.containers import same
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Identity, Text
from anfray.boundary.survey import ANYTHING
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow.control import without_unions
from anfray.frontend.values.base import Ref, Value, kind_of
from anfray.frontend.values.containers import require_hashable
from anfray.frontend.values.nans import rule_out_a_known_nan
from anfray.frontend.values.queries import is_structure, is_tuple, parts_of
from anfray.frontend.values.run_time_containers import Container
from anfray.frontend.values.types import class_name
from anfray.ir.terms import Term
from anfray.ir.types import ObjectType


def with_key(b: Builder, key: Value, action: Callable[[Value], Value]) -> Any:
    """`action` on the key as it is hashed."""
    require_hashable(b, key)
    return without_unions(b, [key], lambda: action(_with_objects(b, key)))


def _is_float(value: Value) -> TypeGuard[Term]:
    return isinstance(value, Term) and value.dtype.kind in "fc"


def _with_objects(b: Builder, key: Value) -> Value:
    key = b.narrow(key)
    if is_tuple(key):
        return kind_of(key).with_parts([_with_objects(b, part) for part in parts_of(key)])
    if isinstance(key, Ref | Container):
        raise Refusal(f"a {class_name(key)} as a key is not supported", "use a number, a string or a tuple of them")
    if not (_is_float(key) or is_structure(key, Text)):
        return key
    made = b.memo.objects.get(Identity(key))
    if made is None or not b.sees(made.node):
        if _is_float(key):
            rule_out_a_known_nan(b, key)
        made = call_python(b, "same", same, [key], forms=[ANYTHING if _is_float(key) else ObjectType(str)])
        b.memo.objects[Identity(key)] = made
    return made


def has_floats(key: Value) -> bool:
    return any(map(has_floats, key)) if type(key) is tuple else _is_float(key)


def as_objects(key: Value) -> Form:
    return Compound(tuple, None, tuple(map(as_objects, key))) if type(key) is tuple else ANYTHING


def note_objects(b: Builder, key: Value, objects: Any) -> None:
    """`objects` are those that a container holds for the parts of the key."""
    if type(key) is tuple:
        for part, its_objects in zip(key, objects, strict=True):
            note_objects(b, part, its_objects)
    elif _is_float(key):
        b.memo.objects[Identity(key)] = objects
