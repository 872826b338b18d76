"""Writing back only what a call changed in an object, since other threads may have changed the rest meanwhile."""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anfray.boundary.classes import is_standard_generator
from anfray.boundary.codec import with_lists
from anfray.boundary.structure import UNBOUND, fingerprint, set_entry
from anfray.runtime.calls.objects import KEYED, Contents, contents_of, is_array, kind_of, set_gauss


class Change(NamedTuple):
    """What has happened to an object. New items go with it: one for each position, and then those appended.

    Where items have keys, the detail is the keys that have gone and those of the new items. Else it is a state.
    """

    detail: Any
    length_before: int = 0
    length: int = 0
    positions: Sequence[int] = ()


def change_between(before: Contents, after: Contents) -> tuple[Change, list[Any]] | None:
    if before.kind in KEYED:
        return _change_by_key(before, after)
    if before.kind not in ("list", "deque"):  # Of the others, only generators change, and only in their state.
        return None if with_lists(before.detail) == with_lists(after.detail) else (Change(after.detail), [])
    old, new = before.parts, after.parts
    replaced = itertools.compress(itertools.count(), map(operator.is_not, old, new))
    positions = [i for i in replaced if _differ(old[i], new[i])]
    if not positions and len(old) == len(new):
        return None
    return Change(None, len(old), len(new), positions), [*map(new.__getitem__, positions), *new[len(old) :]]


def _change_by_key(before: Contents, after: Contents) -> tuple[Change, list[Any]] | None:
    """An entry that has moved to the end is one that has gone and come back."""
    if before.kind == "set":
        old, new = ({(type(key), key): key for key in each.keys} for each in (before, after))
        gone, come = [old[key] for key in old if key not in new], [new[key] for key in new if key not in old]
        return (Change((gone, come)), []) if gone or come else None
    keys, gone, replaced, kept = after.keys, [], [], 0
    for key, item in zip(before.keys, before.parts, strict=True):
        if kept == len(keys) or (key is not keys[kept] and _differ(key, keys[kept])):
            gone.append(key)
            continue
        if item is not after.parts[kept] and _differ(item, after.parts[kept]):
            replaced.append(kept)
        kept += 1
    places = [*replaced, *range(kept, len(keys))]
    return (Change((gone, [keys[i] for i in places])), [after.parts[i] for i in places]) if gone or places else None


def _differ(old: Any, new: Any) -> bool:
    """A number that has been through a link or a checkpoint is another object."""
    return (type(old) is float is type(new) and (old < new or old > new)) or fingerprint(old) != fingerprint(new)


def apply_change(owner: Any, change: Change, items: list[Any]) -> None:
    """All else stays as it is, since another thread may have changed it."""
    detail, length_before, length, positions = change
    if kind_of(owner) in KEYED:
        _change_entries(owner, detail[0], detail[1], items)
    elif type(owner) is deque:  # Reaching into its middle is slow.
        apply_change(whole := list(owner), change, items)
        owner.clear()
        owner.extend(whole)
    elif type(owner) is list:
        for position, item in zip(positions, items, strict=False):
            if position < len(owner):
                owner[position] = item
        del owner[length:length_before]
        owner.extend(items[len(positions) :])
    elif is_standard_generator(type(owner)):
        owner.setstate(detail)
    elif isinstance(owner, np.random.RandomState):
        set_gauss(owner, detail)
    elif isinstance(owner, np.random.SeedSequence):  # Its count of children can be moved in no other way.
        owner.spawn(max(detail["n_children_spawned"] - owner.n_children_spawned, 0))
    else:
        owner.state = detail


def _change_entries(owner: Any, gone: list[Any], come: list[Any], items: list[Any]) -> None:
    for key in gone:
        own = key
        if isinstance(owner, dict | set) and key not in owner:  # A NaN is found only as the object that it is.
            own = next((each for each in owner if repr(each) == repr(key)), key)
        owner.discard(own) if type(owner) is set else set_entry(owner, own, UNBOUND)
    if type(owner) is set:
        owner.update(come)
    for key, item in zip(come, items, strict=False):
        set_entry(owner, key, item)


def bring_up_to_date(copy: Any, value: Any) -> None:
    """Give an earlier copy of an array or an object the contents that it has now."""
    if is_array(copy):
        if copy.flags.writeable and copy.shape == np.shape(value):
            copy[...] = value
    elif kind_of(copy) and type(copy) is type(value) and (found := change_between(*map(contents_of, (copy, value)))):
        apply_change(copy, *found)
