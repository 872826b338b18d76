"""Making lists and tuples, and their methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anfray.frontend import flow, indexing, numeric, runtime_lists, stand_ins
from anfray.frontend.attributes import get_attribute, is_plain_data
from anfray.frontend.builder import Builder, Exit
from anfray.frontend.containers import all_items, edit, is_slice, list_slice, new_dict, with_contents
from anfray.frontend.library import call_python
from anfray.frontend.operators import is_list, operate, repeat_sequence, same_or_equal
from anfray.frontend.registry import method, rule
from anfray.frontend.runtime_lists import new_list
from anfray.frontend.values import MISSING, Ref, Struct, Value, class_name, is_runtime_list, is_tuple
from anfray.ir.nodes import Node
from anfray.ir.types import INT, ObjectType

MAX_REPEATED = 256  # `[x] * n` with more items than this is a run-time list.


@rule(list)
def _list(b: Builder, iterable: Value = (), /) -> Value:
    result = new_list(b, ())
    _extend(b, result, iterable)
    return result


@rule(tuple)
def _tuple(b: Builder, iterable: Value = (), /) -> Value:
    return with_contents(b, iterable, lambda _: all_items(b, iterable)) if is_list(iterable) else all_items(b, iterable)


@rule(repeat_sequence)
def _repeat(b: Builder, sequence: Value, count: Value) -> Value:
    if is_tuple(sequence):
        return all_items(b, sequence) * b.require_known(count, "the length of a tuple")
    result = new_list(b, ())
    if not is_runtime_list(result):
        if isinstance(count, Node) or count > MAX_REPEATED or is_runtime_list(sequence):
            b.make_growing([result.id])
        edit(b, result, lambda real: real.extend(all_items(b, sequence) * count))
        return result
    _extend(b, result, sequence)
    runtime_lists.call(b, result, "__imul__", count, forms=[result.type], changes=True)
    return result


@rule(list.append)
@method(list, "append")
def _append(b: Builder, owner: Value, item: Value, /) -> None:
    if is_runtime_list(owner):
        runtime_lists.admit(b, owner.type, item)
        runtime_lists.call(b, owner, "append", item, forms=runtime_lists.NO_RESULT, changes=True)
    else:
        edit(b, owner, lambda real: real.append(item))


@rule(list.extend)
@method(list, "extend")
def _extend(b: Builder, owner: Value, iterable: Value, /) -> None:
    if is_runtime_list(iterable):
        if not is_runtime_list(owner):
            b.make_growing([owner.id])
        runtime_lists.admit_forms(b, owner.type, runtime_lists.element_forms(b, iterable.type))
        runtime_lists.call(b, owner, "extend", iterable, forms=runtime_lists.NO_RESULT, changes=True)
        return
    items = all_items(b, iterable) if isinstance(iterable, Ref) and iterable == owner else iterable
    flow.for_each(b, items, lambda item: _append(b, owner, item), flow.LoopInfo(), eager=True)


def _list_method(name: str, forms: Callable[[Builder, Any], list[Any]], changes: bool, positions: int = 0) -> None:
    """A method that needs no look at the items. Its first `positions` arguments are indices."""

    @method(list, name)
    def call(b: Builder, owner: Value, /, *args: Value) -> Value:
        indices = [indexing.as_slice(b, x) if is_slice(x) else numeric.as_index(b, x) for x in args[:positions]]
        if not is_runtime_list(owner):
            if any(isinstance(index, Node) for index in indices):
                b.prefer_known(indices[0])
                b.make_growing([owner.id])
            known = [list_slice(b, owner, x) if is_slice(x) else i for x, i in zip(args, indices, strict=False)]
            return edit(b, owner, lambda real: getattr(real, name)(*known, *args[positions:]))
        for item in args[positions:]:
            runtime_lists.admit(b, owner.type, item)
        return runtime_lists.call(b, owner, name, *args, forms=forms(b, owner.type), changes=changes)


_list_method("pop", runtime_lists.element_forms, True, 1)
for _name, _positions in ("insert", 1), ("__delitem__", 1), ("reverse", 0), ("clear", 0):
    _list_method(_name, lambda b, type_: runtime_lists.NO_RESULT, True, _positions)

method(list, "copy")(_list)


def _reordering_method(name: str) -> None:
    """A method that moves items by comparing them, which only a run-time list can do."""

    @method(list, name)
    def call(b: Builder, owner: Value, /, *args: Value, key: Value = None, reverse: Value = MISSING) -> Value:
        if key is not None and name == "sort" and not args:
            return b.call(stand_ins.sort_by_key, owner, key, reverse is not MISSING and reverse)
        if not is_runtime_list(owner):
            b.make_growing([owner.id])
        keywords = {} if reverse is MISSING else {"reverse": reverse}
        return runtime_lists.call(b, owner, name, *args, forms=runtime_lists.NO_RESULT, changes=True, keywords=keywords)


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


@rule(stand_ins.order_of)
def _order_of(b: Builder, keys: Value, reverse: Value) -> Value:
    if (items := _known_items(b, keys)) is not None and is_plain_data(reverse):
        return tuple(b.evaluate(stand_ins.order_of, items, reverse))
    positions = ObjectType(list, b.hints.lists.kind((b.site, "positions")))
    runtime_lists.learn_forms(b, positions, [INT])
    return call_python(b, "sorted", stand_ins.order_of, [keys, reverse], forms=[positions])


def _known_items(b: Builder, owner: Value) -> tuple[Any, ...] | None:
    contents = b.contents(owner) if isinstance(owner, Ref) else None
    return contents.items if isinstance(contents, Struct) and is_plain_data(contents.items) else None


@rule(sorted)
def _sorted(b: Builder, iterable: Value, /, *, key: Value = None, reverse: Value = False) -> Value:
    result = _list(b, iterable)
    if key is None and _known_items(b, result) is not None and is_plain_data(reverse):
        edit(b, result, lambda real: real.sort(reverse=reverse))
    else:
        b.call(get_attribute(b, result, "sort"), key=key, reverse=reverse)
    return result


@method(tuple, "_replace")
def _replace(b: Builder, owner: Struct, /, **changes: Value) -> Value:
    return owner.with_items(b.evaluate(owner.cls._replace, tuple.__new__(owner.cls, owner.items), **changes))


@method(tuple, "_asdict")
def _as_dict(b: Builder, owner: Struct) -> Value:
    return new_dict(b, dict(zip(owner.cls._fields, owner.items, strict=True)))
