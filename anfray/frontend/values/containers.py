"""Tuples and dicts, and what they share with lists: unpacking, membership and comparison."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NoReturn

from anfray.api.errors import Refusal
from anfray.boundary.classes import has_own
from anfray.boundary.reconstruct import Reconstruction, everything_in
from anfray.boundary.schema import Form
from anfray.boundary.structure import MISSING, Compound, DictView, Text, put_together, take_apart
from anfray.frontend.builder import Builder
from anfray.frontend.constants import prefer_known, require_known
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import branch, each, pick, without_unions
from anfray.frontend.heap import entries_of
from anfray.frontend.library import indexing, kinds, numeric
from anfray.frontend.library.numeric import items_of
from anfray.frontend.library.runtime_lists import new_list
from anfray.frontend.reconstruct import Reconstructor, raise_error
from anfray.frontend.values import base
from anfray.frontend.values.base import Kind, Plain, Precedence, Ref, Structure, Value, kind_of_class, structure
from anfray.frontend.values.iterators import Chain, acts_at_its_end, checked_position
from anfray.frontend.values.operators import Operator, operate, operate_in_place, same_or_equal
from anfray.frontend.values.protocols import (
    element,
    length,
    most_elements,
    opened,
    special_method,
    truth,
    usable,
    with_contents,
)
from anfray.frontend.values.queries import (
    is_known,
    is_numeric,
    is_plain_data,
    is_runtime_container,
    is_scalar,
    is_structure,
    is_tuple,
    parts_of,
)
from anfray.frontend.values.types import class_name, class_of
from anfray.ir.nodes import Parameter
from anfray.ir.terms import Int, Term

MAX_BRANCHES = 8  # A container of more items than this is better not indexed by a branch for each.


class FixedItems(Kind):
    """A sequence whose length is known. Its parts are its items."""

    precedence = Precedence.CONTAINER

    def get_item(self, b: Builder, index: Value) -> Value:
        if is_structure(index, slice):
            return b.evaluate(operator.getitem, self.parts, known_slice(b, index))
        return self.element(b, checked_position(b, index, len(self.parts), self.name))

    def open(self, b: Builder) -> Value:
        return self.value

    def length(self, b: Builder) -> Int:
        return len(self.parts)

    def element(self, b: Builder, position: Int) -> Value:
        return pick(b, self.parts, position)

    def most_elements(self, b: Builder) -> int | None:
        return len(self.parts)


class AnyTuple(FixedItems):
    @property
    def rules_class(self) -> Any:
        return tuple

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        if len(operands) != 2 or not all(map(is_tuple, operands)):
            return repeated(b, op, self.value, operands)
        if op.symbol == "+":
            return tuple(b.narrow(item) for operand in operands for item in parts_of(operand))
        return compare_sequences(b, op, operands)


@kind_of_class(tuple)
class TupleValue(AnyTuple, Plain):
    def merge_key(self, is_apart: bool) -> Hashable:
        return tuple, len(self.value)

    @property
    def parts(self) -> tuple[Value, ...]:
        return tuple(self.value)

    def with_parts(self, parts: Iterable[Value]) -> Value:
        return tuple(parts)

    def describe(self, to: Reconstructor) -> Reconstruction:
        return Compound(tuple, None, tuple(map(to.describe, self.value)))

    def item_form(self, b: Builder) -> Form:
        return structure(tuple, self.value).item_form(b)


@kind_of_class(dict)
class DictContents(FixedItems, Structure):
    """As a source, it gives pairs of a key and its value."""

    def element(self, b: Builder, position: Int) -> Value:
        return pick(b, tuple(self.as_dict().items()), position)


class Editable(Ref):
    """A list or a dict whose structure is known."""

    precedence = Precedence.CONTAINER

    def make_growing(self, b: Builder) -> NoReturn:
        b.heap.make_growing([self.id])
        raise AssertionError("every container has a site")

    def before_loop(self, b: Builder) -> None:
        b.heap.prefer_for_speed(self, b.copies)

    def in_draft(self, b: Builder) -> Value:
        return as_next_translation_has_it(b, self)

    def edit(self, b: Builder, change: Callable[[Any], Value], sets: Collection[Any] = ()) -> Value:
        """Run `change` on a real list or dict of its abstract items, and keep what that does. It `sets` some keys."""

        def on_copy(old: Structure) -> Value:
            real = put_together(self.cls, old.detail, list(old.items))
            result = b.evaluate(change, real)
            detail, items = take_apart(real)
            b.heap.update(self, old, structure(self.cls, tuple(items), detail), sets)
            return result

        return with_contents(b, self, on_copy)


@kind_of_class(dict)
class DictValue(Editable):
    def get_item(self, b: Builder, index: Value) -> Value:
        return self.get(b, index, MISSING)

    def get(self, b: Builder, key: Value, default: Value) -> Value:
        def among(entries: list[tuple[Any, Value]]) -> Value:
            if not entries:
                return raise_error(b, structure(KeyError, (key,))) if default is MISSING else default
            (candidate, value), *rest = entries
            return branch(b, same_or_equal(b, candidate, key), lambda: value, lambda: among(rest))

        def find(contents: Structure) -> Value:
            self.before_search(b, key)
            prefer_known(b, key)
            entries = contents.as_dict()
            if isinstance(key, Term) and is_scalar(key):
                return among(list(entries.items()))
            known = self.known_key(b, key)
            return b.evaluate(operator.getitem, entries, known) if default is MISSING else entries.get(known, default)

        return with_contents(b, self, find)

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        key = self.known_key(b, index)
        self.edit(b, lambda real: operator.setitem(real, key, value), [key])

    def contains(self, b: Builder, item: Value) -> Value:
        require_hashable(b, item)
        self.before_search(b, item)
        return NotImplemented

    def before_search(self, b: Builder, key: Value) -> None:
        if not is_known(key) and (most_elements(b, self) or 0) > MAX_BRANCHES:
            b.heap.prefer_for_speed(self, MAX_BRANCHES)

    def known_key(self, b: Builder, key: Value) -> Any:
        """The dict becomes a run-time dict if the key cannot be known, or only at the price of much code."""
        require_hashable(b, key)
        if not is_known(key := b.narrow(key)) and not is_structure(key, Text):
            prefer_known(b, key, most=MAX_BRANCHES)
            b.heap.prefer_for_speed(self, math.inf)
        try:
            return require_known(b, key, "the key of a dict")
        except Refusal:
            self.make_growing(b)

    def open(self, b: Builder) -> Value:
        return structure(DictView, (self,), "keys").open(b)

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        for other in filter(is_runtime_container, operands):
            return other.operate(b, op, operands)
        if op.symbol == "|" and class_of(operands[0]) is class_of(operands[1]):
            return operate_in_place(b, op, b.call(dict, self), operands[1])
        return compare_entries(b, op, operands)

    def operate_in_place(self, b: Builder, op: Operator, operand: Value) -> Value:
        if op.symbol != "|":
            return NotImplemented
        b.call(self.attribute(b, "update"), operand)
        return self

    def item_form(self, b: Builder) -> Form:
        contents = b.heap.only_contents(self)
        if not contents.items or set(map(type, contents.detail)) != {str}:  # It is no record, but a table.
            self.make_growing(b)
        return copied_into_a_list(b, self)


def copied_into_a_list(b: Builder, ref: Ref) -> Form:
    """The form of a dict or an object in a run-time container. At first that holds a copy, so it must not change."""
    if ref.is_callers:
        advice = "put its index, or a copy of it, there"
        raise Refusal(f"a container that grows in a loop cannot hold a {ref.name} of the caller's", advice)
    if ref.cls in b.guesses.uncopied:
        b.heap.make_growing([ref.id])
    b.heap.has_listed_records |= b.heap.is_record(ref)
    b.heap.identities.note_listed(ref)
    b.heap.freeze(ref.id)
    form = b.heap.only_contents(ref).item_form(b)
    if sum(isinstance(part, Compound) and part.cls is ref.cls for part in everything_in(form)) > 1:
        b.guesses.hold_uncopied(ref.cls)  # Copies of a chain or a tree would nest without end.
    return form


def as_next_translation_has_it(b: Builder, ref: Ref) -> Value:
    """For a draft, which may have found that this must be a run-time container."""
    site = next((each for each in b.heap.sites[ref.id] if each in b.heap.newly_growing), None)
    if site is None:
        return ref
    type_, contents = kinds.type_at(b, ref.cls, site), b.heap.objects.get(ref.id) or b.heap.imported[ref.id]
    if isinstance(contents, Structure):
        # Other items may have another form once they are made for a run-time container, as strings do.
        numbers = [(key, item) for key, item in entries_of(contents).items() if is_numeric(item)]
        if ref.cls is not dict or all(type(key) is not str for key, _ in numbers):
            items = (entry[1] if ref.cls is list else entry for entry in numbers)
            kinds.learn_forms(b, type_, [kinds.form_of(b, item) for item in items])
    return b.term(Parameter(type_, b.root))


def new_dict(b: Builder, entries: dict[Any, Value]) -> Any:
    return b.heap.allocate(structure(dict, tuple(entries.values()), tuple(entries)))


def empty_dict(b: Builder) -> Any:
    """Of fixed structure, unless those made at this place have been seen to need keys that only the run time knows."""
    if b.site not in b.guesses.kinds.by_site:
        return new_dict(b, {})
    return call_python(b, "dict", dict, [], forms=[kinds.type_at(b, dict, b.site)], aliases=True)


def require_hashable(b: Builder, key: Value) -> None:
    """Before a search by hash is compiled as one by equality."""

    def check(option: Value) -> None:
        cls = usable(option).python_class
        if has_own(cls, "__hash__", "__eq__") or cls is set:
            raise Refusal(f"a {cls.__name__} as a key is not supported", "use a number, a string or a tuple of them")
        if cls.__hash__ is None:
            b.fail(TypeError(f"unhashable type: '{class_name(option)}'"))
        for item in parts_of(option) if is_tuple(option) else ():
            require_hashable(b, item)

    if not is_scalar(key):
        each(b, [key], check)


def as_key(b: Builder, key: Value) -> Any:
    require_hashable(b, key)
    return require_known(b, b.narrow(key), "the key of a dict")


def known_slice(b: Builder, index: Structure) -> slice:
    bounds = indexing.as_slice(b, index)
    return slice(*require_known(b, (bounds.start, bounds.stop, bounds.step), "a slice of a tuple or a fixed list"))


def _with_positions(b: Builder, iterable: Value) -> Value:
    source = opened(b, iterable)
    return b.call(list, source) if isinstance(source, Chain) or acts_at_its_end(source) else source


def all_items(b: Builder, iterable: Value) -> tuple[Value, ...]:
    """For `*iterable`, whose length must be known."""
    source = _with_positions(b, iterable)
    count = require_known(b, length(b, source), f"the length of this {class_name(iterable)}")
    return tuple(element(b, source, position) for position in range(count))


def all_entries(b: Builder, mapping: Value) -> dict[Any, Value]:
    """For `**mapping`."""
    mapping = b.narrow(mapping)
    if not isinstance(mapping, DictValue):
        if hasattr(class_of(mapping), "keys"):
            raise Refusal(f"** on a {class_name(mapping)} is not supported", "use a plain dict")
        require_known(b, mapping, "the keys after **")
        b.fail(TypeError(f"'{class_name(mapping)}' object is not a mapping"))
    contents = b.heap.contents(mapping)
    if not isinstance(contents, Structure):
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
    found = length(b, source)
    b.check(found <= count, ValueError, "too many values to unpack (expected {})", count)
    b.check(found >= count, ValueError, "not enough values to unpack (expected {}, got {})", count, found)
    return tuple(element(b, source, position) for position in range(count))


def contains(b: Builder, container: Value, item: Value) -> Value:
    def test(container: Value) -> Value:
        if is_plain_data((container, item)):
            return b.evaluate(operator.contains, container, item)
        if (method := special_method(b, container, "__contains__")) is not MISSING:
            return truth(b, b.call(method, item))
        if (answer := base.kind_of(container).contains(b, item)) is not NotImplemented:
            return answer
        return loops.search(b, container, lambda candidate: same_or_equal(b, candidate, item))

    return each(b, [container], test)


def repeat_sequence(sequence: Any, count: int) -> Any:
    """Stands for `sequence * count` in the table of rules."""
    return sequence * count


def repeated(b: Builder, op: Operator, sequence: Value, operands: Sequence[Value]) -> Value:
    """`sequence * count`, either way round, or NotImplemented."""
    counts = list(filter(is_scalar, operands)) if op.symbol == "*" else []
    return b.call(repeat_sequence, sequence, numeric.as_index(b, *counts)) if counts else NotImplemented


def compare_sequences(b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
    if not op.is_comparison:
        return NotImplemented
    return without_unions(b, operands, lambda: _compare_items(b, op, *(items_of(b, x) or () for x in operands)))


def compare_entries(b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
    """Of two dicts or two namespaces."""

    def compare(xs: Structure, ys: Structure) -> Value:
        if set(xs.detail) != set(ys.detail):
            return op.symbol == "!="
        return _compare_items(b, op, xs.items, tuple(map(ys.as_dict().get, xs.detail)))

    if not op.is_equality or class_of(operands[0]) is not class_of(operands[1]):
        return NotImplemented
    return each(b, [b.heap.contents(x) for x in operands if isinstance(x, Ref)], compare)


def _compare_items(b: Builder, op: Operator, xs: tuple[Value, ...], ys: tuple[Value, ...]) -> Value:
    if not xs or not ys or (op.is_equality and len(xs) != len(ys)):
        return op.function(len(xs), len(ys))

    def by_first() -> Value:
        return op.symbol == "!=" if op.is_equality else operate(b, op, xs[0], ys[0])

    return branch(b, same_or_equal(b, xs[0], ys[0]), lambda: _compare_items(b, op, xs[1:], ys[1:]), by_first)
