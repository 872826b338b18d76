"""Which run-time containers a gradient passes through."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from anfray.boundary.containers import MAPPINGS, SEQUENCES, is_container
from anfray.boundary.reconstruct import FromValues, everything_in
from anfray.gradients.memory import role_of
from anfray.gradients.region import Region
from anfray.ir.nodes import Apply, Node
from anfray.ir.operation import Role
from anfray.ir.types import ObjectType

# The methods that store an item, and which of their arguments it is.
ITEM_AT = {"append": 1, "appendleft": 1, "insert": 2, "__setitem__": 2}
GIVE_PAIRS = ("entry_at", "popitem")  # Of a key and a value.
_GIVE_ITEMS = ("__getitem__", "pop", "popleft", "get", *GIVE_PAIRS)
_NEVER_LOOK = ("extend", "copy", "clear", "reverse", "rotate", "swap", "__delitem__", "__imul__")
_CLASSES = (*SEQUENCES, *MAPPINGS)


def method_of(node: Apply) -> str:
    name: str = node.attrs["call"].name.rpartition(".")[2]
    return name


def is_conversion(node: Apply) -> bool:
    return node.attrs["call"].function is np.array


def is_followed(node: Apply) -> bool:
    """Whether it is a call that makes a list, a deque or a dict, or moves their items without a look at them."""
    if role_of(node) is not Role.LIBRARY or (call := node.attrs["call"]).listed:
        return False
    if any(call.function is cls for cls in _CLASSES):
        return True
    if not node.args or not is_container(subject := node.args[0].type) or subject.cls not in _CLASSES:
        return False
    return is_conversion(node) or method_of(node) in (*ITEM_AT, *_GIVE_ITEMS, *_NEVER_LOOK)


def stored_by(node: Apply) -> list[Node]:
    """The run-time parts of the item."""
    if (place := ITEM_AT.get(method_of(node))) is None:
        return []
    parts = everything_in(node.attrs["call"].split_arguments()[0][place])
    return [node.args[part.position] for part in parts if type(part) is FromValues]


def carrying_kinds(region: Region, is_active: Callable[[Node], bool]) -> set[ObjectType]:
    """Those that are given an active number or array, and all that exchange items with them or nest with them."""
    calls = list(filter(is_followed, region.applies()))
    found: set[ObjectType] = set()
    for node in calls:
        numbers = (part for part in stored_by(node) if not isinstance(part.type, ObjectType))
        if any(map(is_active, numbers)) and is_active(node.args[0]) and is_container(kind := node.args[0].type):
            found.add(kind)
    groups = [{x.type for x in (*node.args, *region.results[node]) if is_container(x.type)} for node in calls]
    while new := [group for group in groups if group & found and group - found]:
        found.update(*new)
    return found
