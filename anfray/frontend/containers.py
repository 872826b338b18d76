"""Tuples, lists and dicts: subscripts, unpacking, and membership."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.frontend import flow, indexing, numeric, runtime_lists, sequences, stand_ins
from anfray.frontend.attributes import is_plain_data, special_method
from anfray.frontend.builder import Builder
from anfray.frontend.control import branch, each
from anfray.frontend.inputs import is_in
from anfray.frontend.operators import is_list, operate, same_or_equal, select, truth
from anfray.frontend.probe import call_on_object
from anfray.frontend.recipes import raise_error
from anfray.frontend.registry import rule
from anfray.frontend.runtime_lists import new_list
from anfray.frontend.values import (
    MISSING,
    Ref,
    Struct,
    Union,
    Value,
    class_name,
    class_of,
    is_array,
    is_known,
    is_library_object,
    is_runtime_list,
    is_scalar,
    is_tuple,
)
from anfray.ir.nodes import Node
from anfray.ops import python

MAX_ROWS = 8


def new_dict(b: Builder, entries: dict[Any, Value]) -> Ref:
    return b.allocate(Struct(dict, tuple(entries.values()), tuple(entries)))


def as_key(b: Builder, key: Value) -> Any:
    if class_of(key) in (list, dict, np.ndarray):
        b.fail(TypeError(f"unhashable type: '{class_name(key)}'"))
    return b.require_known(b.narrow(key), "the key of a dict")


def with_contents(b: Builder, owner: Value, action: Callable[[Any], Value]) -> Value:
    return each(b, [b.contents(owner) if isinstance(owner, Ref) else owner], action)


def edit(b: Builder, owner: Ref, change: Callable[[Any], Value]) -> Value:
    """Run `change` on a real list or dict of the owner's abstract items, and keep what it does."""

    def on_copy(old: Struct) -> Value:
        real: Any = old.as_dict() if owner.cls is dict else list(old.items)
        result = b.evaluate(change, real)
        new = Struct(dict, tuple(real.values()), tuple(real)) if owner.cls is dict else Struct(list, tuple(real))
        if new.detail != old.detail or list(map(id, new.items)) != list(map(id, old.items)):
            b.update(owner, old, new)
        return result

    return with_contents(b, owner, on_copy)


def _with_positions(b: Builder, iterable: Value) -> Value:
    source = sequences.opened(b, iterable)
    return b.call(list, source) if sequences.is_chain(source) or sequences.acts_at_its_end(source) else source


def all_items(b: Builder, iterable: Value) -> tuple[Value, ...]:
    """For `*iterable`, whose length must be known."""
    source = _with_positions(b, iterable)
    count = b.require_known(sequences.length(b, source), f"the length of this {class_name(iterable)}")
    return tuple(sequences.element(b, source, position) for position in range(count))


def all_entries(b: Builder, mapping: Value) -> dict[Any, Value]:
    """For `**mapping`."""
    mapping = b.narrow(mapping)
    if class_of(mapping) is not dict:
        if hasattr(class_of(mapping), "keys"):
            raise Refusal(f"** on a {class_name(mapping)} is not supported", "use a plain dict")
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
    source = _with_positions(b, value)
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


def is_slice(index: Value) -> bool:
    return isinstance(index, Struct) and index.cls is slice


def known_slice(b: Builder, index: Struct) -> slice:
    bounds = indexing.as_slice(b, index)
    return slice(*b.require_known((bounds.start, bounds.stop, bounds.step), "a slice of a tuple or a fixed list"))


def list_slice(b: Builder, owner: Ref, index: Struct) -> slice:
    """A slice of a fixed list, which becomes a run-time list if the bounds cannot be known."""
    try:
        return known_slice(b, index)
    except Refusal:
        b.make_growing([owner.id])
        raise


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
        forms = [owner.type] if is_slice(index) else runtime_lists.element_forms(b, owner.type)
        return runtime_lists.call(b, owner, "__getitem__", index, forms=forms)
    if is_library_object(owner):
        return call_on_object(b, operator.getitem, owner, index)
    cls = class_of(owner)
    if cls is dict:
        return dict_get(b, owner, index, MISSING)
    if cls is np.flatiter and isinstance(owner, Struct):
        return b.call(stand_ins.read_flat, *owner.items, index)
    if cls is range and not is_slice(index):
        return sequences.element(b, owner, _position(b, index, sequences.length(b, owner), "range object"))
    if cls is list and is_slice(index):
        list_slice(b, owner, index)
    if cls is list and isinstance(index, Node) and _is_table(b, owner):
        b.prefer_growing(owner)
    if is_tuple(owner) or cls is list or isinstance(owner, str):
        return with_contents(b, owner, lambda contents: _from_sequence(b, contents, index))
    if is_scalar(owner) and issubclass(cls, np.generic):
        return indexing.read(b, numeric.wrap(b, owner), index)
    if owner is np.s_:
        return index
    if is_known(owner) and is_in(type(owner).__module__, "numpy"):
        return b.call(type(owner).__getitem__, owner, index)
    if hasattr(cls, "__getitem__"):
        raise Refusal(f"this subscript of a {class_name(owner)} is not supported", "use a tuple, a list or an array")
    b.fail(TypeError(f"'{class_name(owner)}' object is not subscriptable"))


def _is_table(b: Builder, owner: Ref) -> bool:
    """Whether it is a list of so many lists that a branch for each would be slow to compile."""
    rows = getattr(b.contents(owner), "items", ())
    return len(rows) > MAX_ROWS and all(not isinstance(row, Union) and is_list(row) for row in rows)


def _from_sequence(b: Builder, contents: Value, index: Value) -> Value:
    items = contents.items if isinstance(contents, Struct) else contents
    if is_slice(index):
        chosen = b.evaluate(operator.getitem, items, known_slice(b, index))
        return new_list(b, chosen) if is_list(contents) else chosen
    position = _position(b, index, len(items), class_name(contents))
    return sequences.pick(b, tuple(items), position) if isinstance(position, Node) else items[position]


@rule(operator.setitem)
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
        edit(b, owner, lambda real: operator.setitem(real, key, value))
    elif is_library_object(owner):
        call_on_object(b, operator.setitem, owner, index, value)
    elif isinstance(owner, Struct) and owner.cls is np.flatiter:
        b.call(stand_ins.write_flat, *owner.items, index, value)
    elif is_runtime_list(owner):
        if is_slice(index):
            items, value = (
                value,
                runtime_lists.call(b, owner, "__getitem__", Struct(slice, (0, 0, None)), forms=[owner.type]),
            )
            b.call(list.extend, value, items)
        else:
            runtime_lists.admit(b, owner.type, value)
        runtime_lists.call(b, owner, "__setitem__", index, value, forms=runtime_lists.NO_RESULT, changes=True)
    elif is_list(owner):
        _set_in_list(b, owner, index, value)
    elif hasattr(class_of(owner), "__setitem__"):
        raise Refusal(f"this assignment into a {class_name(owner)} is not supported", "use a list, a dict or an array")
    else:
        b.fail(TypeError(f"'{class_name(owner)}' object does not support item assignment"))


def _set_in_list(b: Builder, owner: Ref, index: Value, value: Value) -> None:
    if is_slice(index):
        value = b.call(list, value)
        if is_runtime_list(value) or isinstance(b.contents(value), Union):
            b.make_growing([owner.id])
        bounds, items = list_slice(b, owner, index), all_items(b, value)
        edit(b, owner, lambda real: operator.setitem(real, bounds, items))
        return
    position = _position(b, index, sequences.length(b, owner), "list assignment")
    if isinstance(position, Node):
        b.make_growing([owner.id])
    edit(b, owner, lambda real: operator.setitem(real, position, value))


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


def dict_get(b: Builder, owner: Ref, key: Value, default: Value = None, /) -> Value:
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

    return with_contents(b, owner, find)
