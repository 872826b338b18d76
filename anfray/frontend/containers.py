"""Tuples, lists and dicts: subscripts, unpacking, membership and methods."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anfray.errors import Refusal
from anfray.frontend import flow, indexing, numeric, runtime_lists, sequences
from anfray.frontend.attributes import get_attribute, is_plain_data, special_method
from anfray.frontend.builder import Builder, Exit
from anfray.frontend.control import branch, each, make_growing
from anfray.frontend.library import Fixed
from anfray.frontend.operators import is_list, operate, repeat_sequence, same_or_equal, select, truth
from anfray.frontend.recipes import raise_error
from anfray.frontend.registry import attribute, method, rule
from anfray.frontend.runtime_lists import is_runtime_list, new_list
from anfray.frontend.sequences import DictView
from anfray.frontend.values import (
    MISSING,
    Ref,
    Struct,
    Value,
    class_name,
    class_of,
    is_array,
    is_known,
    is_scalar,
    is_tuple,
)
from anfray.ir.nodes import Node
from anfray.ops import python

_NONE: list[Any] = [Fixed(None)]
MAX_REPEATED = 256  # `[x] * n` with more items than this is a run-time list.


def new_dict(b: Builder, entries: dict[Any, Value]) -> Ref:
    return b.allocate(Struct(dict, tuple(entries.values()), tuple(entries)))


def as_key(b: Builder, key: Value) -> Any:
    if class_of(key) in (list, dict, np.ndarray):
        b.fail(TypeError(f"unhashable type: '{class_name(key)}'"))
    return b.require_known(b.narrow(key), "the key of a dict")


def _with_contents(b: Builder, owner: Value, action: Callable[[Any], Value]) -> Value:
    return each(b, [b.contents(owner) if isinstance(owner, Ref) else owner], action)


def _edit(b: Builder, owner: Ref, change: Callable[[Any], Value]) -> Value:
    """Run `change` on a real list or dict of the owner's abstract items, and keep what it does."""

    def edit(old: Struct) -> Value:
        real: Any = old.as_dict() if owner.cls is dict else list(old.items)
        result = b.evaluate(change, real)
        new = Struct(dict, tuple(real.values()), tuple(real)) if owner.cls is dict else Struct(list, tuple(real))
        if new.detail != old.detail or list(map(id, new.items)) != list(map(id, old.items)):
            b.update(owner, old, new)
        return result

    return _with_contents(b, owner, edit)


def all_items(b: Builder, iterable: Value) -> tuple[Value, ...]:
    """For `*iterable`, whose length must be known."""
    source = sequences.opened(b, iterable)
    count = b.require_known(sequences.length(b, source), f"the length of this {class_name(iterable)}")
    return tuple(sequences.element(b, source, position) for position in range(count))


def all_entries(b: Builder, mapping: Value) -> dict[Any, Value]:
    """For `**mapping`."""
    mapping = b.narrow(mapping)
    if class_of(mapping) is not dict:
        b.require_known(mapping, "the keys after **")
        b.fail(TypeError(f"'{class_name(mapping)}' object is not a mapping"))
    contents = b.contents(mapping)
    if not isinstance(contents, Struct):
        raise Refusal("the keys of this dict depend on the path taken", "give it the same keys on every path")
    return contents.as_dict()


def unpack(b: Builder, value: Value, count: int, star: int | None) -> tuple[Value, ...]:
    if star is not None:
        items = all_items(b, value)
        end = len(items) - (count - star - 1)
        if end < star:
            b.fail(ValueError(f"not enough values to unpack (expected at least {count - 1}, got {len(items)})"))
        return (*items[:star], new_list(b, items[star:end]), *items[end:])
    source = sequences.opened(b, value)
    found = sequences.length(b, source)
    b.check(b.emit(python.le, found, count), ValueError, "too many values to unpack (expected {})", count)
    b.check(
        b.emit(python.ge, found, count), ValueError, "not enough values to unpack (expected {}, got {})", count, found
    )
    return tuple(sequences.element(b, source, position) for position in range(count))


# Subscripts


def _position(b: Builder, index: Value, count: Value, kind: str) -> Value:
    """An index into a sequence, checked and counted from the start."""
    index = numeric.as_index(b, index)
    b.prefer_known(index)
    with b.placed(None):
        position = select(b, b.emit(python.lt, index, 0), operate(b, "+", index, count), index)
        inside = b.emit(python.and_, b.emit(python.ge, position, 0), b.emit(python.lt, position, count))
        b.check(inside, IndexError, f"{kind} index out of range")
    return position


def _is_slice(index: Value) -> bool:
    return isinstance(index, Struct) and index.cls is slice


def _known_slice(b: Builder, index: Struct) -> slice:
    bounds = indexing.as_slice(b, index)
    return slice(*b.require_known((bounds.start, bounds.stop, bounds.step), "a slice of a tuple or a fixed list"))


@rule(operator.getitem)
def get_item(b: Builder, owner: Value, index: Value) -> Value:
    return each(b, (owner, index), lambda owner, index: _get_item(b, owner, index))


def _get_item(b: Builder, owner: Value, index: Value) -> Value:
    numeric.refuse_unsupported(owner, index)
    if is_array(owner):
        return indexing.read(b, owner, index)
    if (getter := special_method(b, owner, "__getitem__")) is not MISSING:
        return b.call(getter, index)
    if is_runtime_list(owner):
        forms = [owner.type] if _is_slice(index) else runtime_lists.element_forms(b, owner.type)
        return runtime_lists.call(b, owner, "__getitem__", index, forms=forms)
    cls = class_of(owner)
    if cls is dict:
        return _dict_get(b, owner, index, MISSING)
    if cls is range and not _is_slice(index):
        return sequences.element(b, owner, _position(b, index, sequences.length(b, owner), "range object"))
    if is_tuple(owner) or cls is list or isinstance(owner, str):
        return _with_contents(b, owner, lambda contents: _from_sequence(b, contents, index))
    if is_scalar(owner) and issubclass(cls, np.generic):
        return indexing.read(b, numeric.wrap(b, owner), index)
    if owner is np.s_:
        return index
    if is_known(owner) and type(owner).__module__.startswith("numpy"):
        return b.call(type(owner).__getitem__, owner, index)
    if hasattr(cls, "__getitem__"):
        raise Refusal(f"this subscript of a {class_name(owner)} is not supported", "use a tuple, a list or an array")
    b.fail(TypeError(f"'{class_name(owner)}' object is not subscriptable"))


def _from_sequence(b: Builder, contents: Value, index: Value) -> Value:
    items = contents.items if isinstance(contents, Struct) else contents
    if _is_slice(index):
        chosen = b.evaluate(operator.getitem, items, _known_slice(b, index))
        return new_list(b, chosen) if is_list(contents) else chosen
    position = _position(b, index, len(items), class_name(contents))
    return sequences.pick(b, tuple(items), position) if isinstance(position, Node) else items[position]


def set_item(b: Builder, owner: Value, index: Value, value: Value) -> None:
    each(b, (owner, index), lambda owner, index: _set_item(b, owner, index, value))


def _set_item(b: Builder, owner: Value, index: Value, value: Value) -> None:
    numeric.refuse_unsupported(owner, index)
    if is_array(owner):
        indexing.write(b, owner, index, value)
    elif (setter := special_method(b, owner, "__setitem__")) is not MISSING:
        b.call(setter, index, value)
    elif class_of(owner) is dict:
        key = as_key(b, index)
        _edit(b, owner, lambda real: operator.setitem(real, key, value))
    elif is_runtime_list(owner) and not _is_slice(index):
        runtime_lists.admit(b, owner.type, value)
        runtime_lists.call(b, owner, "__setitem__", index, value, forms=_NONE, changes=True)
    elif is_list(owner) and not is_runtime_list(owner):
        _set_in_list(b, owner, index, value)
    elif hasattr(class_of(owner), "__setitem__"):
        raise Refusal(f"this assignment into a {class_name(owner)} is not supported", "use a list, a dict or an array")
    else:
        b.fail(TypeError(f"'{class_name(owner)}' object does not support item assignment"))


def _set_in_list(b: Builder, owner: Ref, index: Value, value: Value) -> None:
    if _is_slice(index):
        bounds, items = _known_slice(b, index), all_items(b, value)
        _edit(b, owner, lambda real: operator.setitem(real, bounds, items))
        return
    position = _position(b, index, sequences.length(b, owner), "list assignment")
    if isinstance(position, Node) and owner.id > 0:
        make_growing(b, [owner.id])
    if isinstance(position, Node):
        raise Refusal("a list of the caller's is written at a run-time index", "pass an array instead")
    _edit(b, owner, lambda real: operator.setitem(real, position, value))


def contains(b: Builder, container: Value, item: Value) -> Value:
    def test(container: Value) -> Value:
        if is_plain_data((container, item)):
            return b.evaluate(operator.contains, container, item)
        if (method := special_method(b, container, "__contains__")) is not MISSING:
            return truth(b, b.call(method, item))
        if class_of(container) is str:
            raise Refusal("searching a string that is made at run time is not supported", "test a number or a flag")
        if is_array(container):
            return truth(b, b.call(np.any, operate(b, "==", container, item)))

        return flow.search(b, container, lambda candidate: same_or_equal(b, candidate, item))

    return each(b, [container], test)


# Lists


@rule(list)
def _list(b: Builder, iterable: Value = (), /) -> Value:
    result = new_list(b, ())
    _extend(b, result, iterable)
    return result


@rule(tuple)
def _tuple(b: Builder, iterable: Value = (), /) -> Value:
    return (
        _with_contents(b, iterable, lambda _: all_items(b, iterable)) if is_list(iterable) else all_items(b, iterable)
    )


@rule(repeat_sequence)
def _repeat(b: Builder, sequence: Value, count: Value) -> Value:
    if is_tuple(sequence):
        return all_items(b, sequence) * b.require_known(count, "the length of a tuple")
    result = new_list(b, ())
    if not is_runtime_list(result):
        if isinstance(count, Node) or count > MAX_REPEATED or is_runtime_list(sequence):
            make_growing(b, [result.id])
        _edit(b, result, lambda real: real.extend(all_items(b, sequence) * count))
        return result
    _extend(b, result, sequence)
    runtime_lists.call(b, result, "__imul__", count, forms=[result.type], changes=True)
    return result


@rule(list.append)
@method(list, "append")
def _append(b: Builder, owner: Value, item: Value, /) -> None:
    if is_runtime_list(owner):
        runtime_lists.admit(b, owner.type, item)
        runtime_lists.call(b, owner, "append", item, forms=_NONE, changes=True)
    else:
        _edit(b, owner, lambda real: real.append(item))


@rule(list.extend)
@method(list, "extend")
def _extend(b: Builder, owner: Value, iterable: Value, /) -> None:
    if is_runtime_list(iterable):
        if not is_runtime_list(owner):
            make_growing(b, [owner.id])
        runtime_lists.admit_forms(b, owner.type, runtime_lists.element_forms(b, iterable.type))
        runtime_lists.call(b, owner, "extend", iterable, forms=_NONE, changes=True)
        return
    items = all_items(b, iterable) if isinstance(iterable, Ref) and iterable == owner else iterable
    flow.for_each(b, items, lambda item: _append(b, owner, item), flow.LoopInfo(), eager=True)


def _list_method(name: str, forms: Callable[[Builder, Any], list[Any]], changes: bool, positions: int = 0) -> None:
    """A method that needs no look at the items. Its first `positions` arguments are indices."""

    @method(list, name)
    def call(b: Builder, owner: Value, /, *args: Value) -> Value:
        indices = [indexing.as_slice(b, x) if _is_slice(x) else numeric.as_index(b, x) for x in args[:positions]]
        if not is_runtime_list(owner):
            if any(isinstance(index, Node) for index in indices):
                b.prefer_known(indices[0])
                make_growing(b, [owner.id])
            known = [_known_slice(b, x) if _is_slice(x) else i for x, i in zip(args, indices, strict=False)]
            return _edit(b, owner, lambda real: getattr(real, name)(*known, *args[positions:]))
        for item in args[positions:]:
            runtime_lists.admit(b, owner.type, item)
        return runtime_lists.call(b, owner, name, *args, forms=forms(b, owner.type), changes=changes)


_list_method("pop", runtime_lists.element_forms, True, 1)
for _name, _positions in ("insert", 1), ("__delitem__", 1), ("reverse", 0), ("clear", 0):
    _list_method(_name, lambda b, type_: _NONE, True, _positions)

method(list, "copy")(_list)


def _reordering_method(name: str) -> None:
    """A method that moves items by comparing them, which only a run-time list can do."""

    @method(list, name)
    def call(b: Builder, owner: Value, /, *args: Value, reverse: Value = MISSING) -> Value:
        if not is_runtime_list(owner):
            make_growing(b, [owner.id])
        keywords = {} if reverse is MISSING else {"reverse": reverse}
        return runtime_lists.call(b, owner, name, *args, forms=_NONE, changes=True, keywords=keywords)


_reordering_method("sort")
_reordering_method("remove")


@method(list, "count")
@method(tuple, "count")
def _count(b: Builder, owner: Value, item: Value, /) -> Value:
    return flow.fold(b, owner, 0, lambda total, x: operate(b, "+", total, same_or_equal(b, x, item)))


@method(list, "index")
@method(tuple, "index")
def _index(b: Builder, owner: Value, item: Value, /) -> Value:
    def visit(position: Value, candidate: Value) -> Value:
        flow.conditional(
            b, same_or_equal(b, candidate, item), lambda: flow.leave(b, Exit.RETURN, position), lambda: None
        )
        return operate(b, "+", position, 1)

    def search() -> Value:
        flow.fold(b, owner, 0, visit)
        b.fail(ValueError(f"the item is not in the {class_name(owner)}"))

    return flow.until_return(b, search)


@rule(sorted)
def _sorted(b: Builder, iterable: Value, /, *, reverse: Value = False) -> Value:
    if sequences.most_elements(b, source := sequences.opened(b, iterable)) is not None:
        items = all_items(b, source)
        if is_plain_data((items, reverse)):
            return new_list(b, tuple(b.evaluate(sorted, items, reverse=reverse)))
    result = _list(b, source)
    b.call(get_attribute(b, result, "sort"), reverse=reverse)
    return result


# Dicts


@rule(dict)
def _dict(b: Builder, source: Value = (), /, **entries: Value) -> Value:
    result = new_dict(b, {})
    _update(b, result, source, **entries)
    return result


@method(dict, "update")
def _update(b: Builder, owner: Ref, source: Value = (), /, **entries: Value) -> None:
    if class_of(source) is dict:
        pairs = list(all_entries(b, source).items())
    else:
        pairs = [(as_key(b, key), value) for key, value in (unpack(b, x, 2, None) for x in all_items(b, source))]
    _edit(b, owner, lambda real: real.update(pairs, **entries))


@method(dict, "copy")
def _copy_dict(b: Builder, owner: Ref) -> Value:
    return _with_contents(b, owner, lambda contents: new_dict(b, contents.as_dict()))


@method(dict, "get")
def _dict_get(b: Builder, owner: Ref, key: Value, default: Value = None, /) -> Value:
    def among(entries: list[tuple[Any, Value]]) -> Value:
        if not entries:
            return raise_error(b, Struct(KeyError, (key,))) if default is MISSING else default
        (candidate, value), *rest = entries
        return branch(b, same_or_equal(b, candidate, key), lambda: value, lambda: among(rest))

    def find(contents: Struct) -> Value:
        b.prefer_known(key)
        if isinstance(key, Node) and is_scalar(key):
            return among(list(contents.as_dict().items()))
        known = as_key(b, key)
        return (
            b.evaluate(operator.getitem, contents.as_dict(), known)
            if default is MISSING
            else contents.as_dict().get(known, default)
        )

    return _with_contents(b, owner, find)


def _keyed_method(name: str) -> None:
    @method(dict, name)
    def call(b: Builder, owner: Ref, /, *args: Value) -> Value:
        known = [as_key(b, key) for key in args[:1]]
        return _edit(b, owner, lambda real: getattr(real, name)(*known, *args[1:]))


for _name in "pop", "popitem", "setdefault", "clear", "__delitem__":
    _keyed_method(_name)
for _name in "keys", "values", "items":
    method(dict, _name)(lambda b, owner, kind=_name: Struct(DictView, (owner,), kind))


# Named tuples, ranges and slices


@method(tuple, "_replace")
def _replace(b: Builder, owner: Struct, /, **changes: Value) -> Value:
    return owner.with_items(b.evaluate(owner.cls._replace, tuple.__new__(owner.cls, owner.items), **changes))


@method(tuple, "_asdict")
def _as_dict(b: Builder, owner: Struct) -> Value:
    return new_dict(b, dict(zip(owner.cls._fields, owner.items, strict=True)))


for _place, _name in enumerate(("start", "stop", "step")):
    for _cls in range, slice:
        attribute(_cls, _name)(lambda b, owner, place=_place: owner.items[place])
