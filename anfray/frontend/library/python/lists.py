"""Making lists and tuples, and their methods."""

from __future__ import annotations

from collections import deque
from typing import Any, TypeAlias

from anfray.boundary.callbacks import order_of
from anfray.boundary.containers import swap
from anfray.boundary.structure import MISSING, Fixed
from anfray.frontend.builder import Builder
from anfray.frontend.constants import prefer_known, require_known
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow import loops
from anfray.frontend.flow.paths import Exit
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import indexing, kinds, polyfills
from anfray.frontend.library.numeric import as_index
from anfray.frontend.library.registry import method, rule
from anfray.frontend.library.runtime_lists import new_list
from anfray.frontend.values.base import Ref, Structure, Value
from anfray.frontend.values.containers import all_items, new_dict, repeat_sequence
from anfray.frontend.values.lists import AnyList, FixedList, RuntimeList, RuntimeSequence, require_plain_comparison
from anfray.frontend.values.operators import operate, same_or_equal
from anfray.frontend.values.protocols import get_attribute, with_contents
from anfray.frontend.values.queries import is_plain_data, is_runtime_list, is_structure, is_tuple
from anfray.frontend.values.sets import RuntimeSet
from anfray.frontend.values.types import class_name
from anfray.ir.terms import Int, Term
from anfray.ir.types import INT, ObjectType

List: TypeAlias = FixedList | RuntimeList
MAX_REPEATED = 256  # `[x] * n` with more items than this is a run-time list.


@rule(list)
def _list(b: Builder, iterable: Value = (), /) -> Any:
    result = new_list(b, ())
    _extend(b, result, iterable)
    return result


@rule(tuple)
def _tuple(b: Builder, iterable: Value = (), /) -> Value:
    return (
        with_contents(b, iterable, lambda _: all_items(b, iterable))
        if isinstance(iterable, AnyList)
        else all_items(b, iterable)
    )


@rule(repeat_sequence)
def _repeat(b: Builder, sequence: Value, count: Int) -> Value:
    if is_tuple(sequence):
        return all_items(b, sequence) * require_known(b, count, "the length of a tuple")
    result = new_list(b, ())
    if isinstance(result, RuntimeList):
        _extend(b, result, sequence)
        result.invoke(b, "__imul__", count, forms=[result.type], changes=True)
    elif isinstance(count, Term) or count > MAX_REPEATED or is_runtime_list(sequence):
        result.make_growing(b)
    else:
        result.edit(b, lambda real: real.extend(all_items(b, sequence) * count))
    return result


def _require_list(owner: Value) -> None:
    """`list.append(owner, item)` may be given anything."""
    if not isinstance(owner, AnyList):
        raise NoRule


@rule(list.append)
@method(list, "append")
def _append(b: Builder, owner: List, item: Value, /) -> None:
    _require_list(owner)
    owner.append(b, item)


@rule(list.extend)
@method(list, "extend")
def _extend(b: Builder, owner: List, iterable: Value, /) -> None:
    _require_list(owner)
    if isinstance(iterable, RuntimeSequence):
        if isinstance(owner, FixedList):
            owner.make_growing(b)
        kinds.learn_forms(b, owner.type, kinds.element_forms(b, iterable.type))
        owner.change(b, "extend", iterable)
        return
    items = all_items(b, iterable) if isinstance(iterable, Ref) and iterable == owner else iterable
    loops.for_each(
        b, items, lambda item: b.call(list.append, owner, item), loops.LoopInfo(), eager=isinstance(owner, FixedList)
    )


def _list_method(name: str, positions: int) -> None:
    """A method that changes a list without a look at the items. Its first `positions` arguments are indices."""

    @method(list, name)
    def call(b: Builder, owner: List, /, *args: Value) -> Value:
        indices = [indexing.as_slice(b, x) if is_structure(x, slice) else as_index(b, x) for x in args[:positions]]
        if isinstance(owner, FixedList):
            if any(isinstance(index, Term) for index in indices):
                prefer_known(b, indices[0])
                owner.make_growing(b)
            known = [
                owner.real_slice(b, x) if is_structure(x, slice) else i for x, i in zip(args, indices, strict=False)
            ]
            return owner.edit(b, lambda real: getattr(real, name)(*known, *args[positions:]))
        given = [*(owner.position(b, x) for x in args[:positions]), *args[positions:]]
        if args[positions:]:
            owner.put(b, name, *given)
            return None
        return owner.invoke(b, name, *given, forms=owner.forms(b) if name == "pop" else [Fixed(None)], changes=True)


for _name, _positions in ("pop", 1), ("insert", 1), ("__delitem__", 1), ("reverse", 0), ("clear", 0):
    _list_method(_name, _positions)
method(list, "copy")(_list)


@method(list, "sort")
def _sort(b: Builder, owner: List, /, *, key: Value = None, reverse: Value = MISSING) -> None:
    if key is None and b.gradients:  # A gradient can follow the items only as they are moved one by one.
        key = polyfills.itself
    if key is not None:
        b.call(polyfills.sort_by_key, owner, key, reverse is not MISSING and reverse)
        return
    if isinstance(owner, FixedList):
        owner.make_growing(b)
    require_plain_comparison(b, "<", owner, owner)
    owner.change(b, "sort", **({} if reverse is MISSING else {"reverse": reverse}))


@method(list, "remove")
@method(deque, "remove")
def _remove(b: Builder, owner: List, item: Value, /) -> None:
    b.call(polyfills.remove_item, owner, item)


@method(list, "count")
@method(deque, "count")
@method(tuple, "count")
def _count(b: Builder, owner: Value, item: Value, /) -> Value:
    return loops.fold(b, owner, 0, lambda total, x: operate(b, "+", total, same_or_equal(b, x, item)))


@method(list, "index")
@method(deque, "index")
@method(tuple, "index")
def _index(b: Builder, owner: Value, item: Value, /) -> Value:
    def visit(position: Value, candidate: Value) -> Value:
        loops.conditional(
            b, same_or_equal(b, candidate, item), lambda: loops.leave(b, Exit.RETURN, position), lambda: None
        )
        return operate(b, "+", position, 1)

    def search() -> Value:
        loops.fold(b, owner, 0, visit)
        b.fail(ValueError(f"the item is not in the {class_name(owner)}"))

    return loops.until_return(b, search)


@rule(order_of)
def _order_of(b: Builder, keys: Value, reverse: Any) -> Value:
    if (items := _known_items(b, keys)) is not None and is_plain_data(reverse):
        return tuple(b.evaluate(order_of, list(items), reverse))
    require_plain_comparison(b, "<", keys, keys)
    positions = ObjectType(list, b.guesses.kinds.kind((b.site, "positions")))
    kinds.learn_forms(b, positions, [INT])
    return call_python(b, "sorted", order_of, [keys, reverse], forms=[positions])


def _known_items(b: Builder, owner: Value) -> tuple[Any, ...] | None:
    contents = b.heap.contents(owner) if isinstance(owner, Ref) else None
    return contents.items if isinstance(contents, Structure) and is_plain_data(contents.items) else None


@rule(sorted)
def _sorted(b: Builder, iterable: Value, /, *, key: Value = None, reverse: Value = False) -> Value:
    is_ordered = key is None and isinstance(iterable, RuntimeSet)  # Whatever the order of the set.
    result = _list(b, iterable.as_list(b) if is_ordered else iterable)  # type: ignore[attr-defined]
    if key is None and _known_items(b, result) is not None and is_plain_data(reverse):
        result.edit(b, lambda real: real.sort(reverse=reverse))
    else:
        b.call(get_attribute(b, result, "sort"), key=key, reverse=reverse)
    return result


@method(tuple, "_replace")
def _replace(b: Builder, owner: Structure, /, **changes: Value) -> Value:
    return owner.with_parts(b.evaluate(owner.cls._replace, tuple.__new__(owner.cls, owner.items), **changes))


@method(tuple, "_asdict")
def _as_dict(b: Builder, owner: Structure) -> Value:
    return new_dict(b, dict(zip(owner.cls._fields, owner.items, strict=True)))


@rule(swap)
def _swap(b: Builder, owner: List, first: Value, second: Value) -> None:
    if isinstance(owner, FixedList):
        owner.make_growing(b)
    owner.apply(b, "swap", swap, as_index(b, first), as_index(b, second), forms=[Fixed(None)], changes=True)
