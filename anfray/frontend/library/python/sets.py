"""Making sets, and their methods."""

from __future__ import annotations

from anfray.boundary.containers import MAPPINGS
from anfray.frontend.builder import Builder
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import kinds
from anfray.frontend.library.registry import method, rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.dicts import raise_key_error
from anfray.frontend.values.sets import RuntimeSet, new_set
from anfray.frontend.values.types import class_of


@rule(set)
def _set(b: Builder, iterable: Value = (), /) -> Value:
    made = new_set(b)
    _update(b, made, iterable)
    return made


@method(set, "update")
def _update(b: Builder, owner: RuntimeSet, /, *iterables: Value) -> None:
    """Python sizes the table beforehand for a set or a dict, and the size decides the order of the items."""
    for items in iterables:
        if class_of(items) is set:
            owner.combined(b, "union", items, in_place=True)
        elif type(items) is frozenset or class_of(items) in MAPPINGS:
            loops.for_each(b, items, lambda item: kinds.admit(b, owner.type, item), loops.LoopInfo())
            owner.count_change(b, adds=True)
            owner.change(b, "update", items)
        else:
            loops.for_each(b, items, lambda item: owner.add(b, item), loops.LoopInfo())


method(set, "add")(lambda b, owner, item, /: owner.add(b, item))
method(set, "discard")(lambda b, owner, item, /: owner.discard(b, item))
method(set, "copy")(lambda b, owner, /: owner.invoke(b, "copy", forms=[owner.type]))


@method(set, "remove")
def _remove(b: Builder, owner: RuntimeSet, item: Value, /) -> None:
    branch(b, owner.contains(b, item), lambda: owner.discard(b, item), lambda: raise_key_error(b, item))


@method(set, "clear")
def _clear(b: Builder, owner: RuntimeSet, /) -> None:
    owner.count_change(b, removes=True)
    owner.change(b, "clear")


@method(set, "pop")
def _pop(b: Builder, owner: RuntimeSet, /) -> Value:
    owner.require_own_order(b)
    owner.count_change(b, removes=True)
    return owner.invoke(b, "pop", forms=owner.forms(b), changes=True)


def _with_another(name: str, operation: str, in_place: bool) -> None:
    @method(set, name)
    def call(b: Builder, owner: RuntimeSet, other: Value, /) -> Value:
        if class_of(other) is not set and not name.startswith("is"):  # Python goes another way, to another order.
            raise NoRule
        return owner.combined(b, operation, other, in_place=in_place)


for _name in "union", "intersection", "difference", "symmetric_difference", "issubset", "issuperset", "isdisjoint":
    _with_another(_name, _name, False)
for _name in "intersection", "difference", "symmetric_difference":
    _with_another(f"{_name}_update", _name, True)
