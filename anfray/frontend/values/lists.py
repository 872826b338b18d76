"""Lists: of a fixed structure, which dissolve, or of a length that only the run time knows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anfray.api.errors import Refusal
from anfray.boundary.classes import is_users
from anfray.boundary.containers import CONTAINERS
from anfray.boundary.schema import Form
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import without_unions
from anfray.frontend.library import indexing, numeric
from anfray.frontend.library.kinds import classes_in, kinds_in
from anfray.frontend.library.runtime_lists import new_list
from anfray.frontend.trials import require_no_effects
from anfray.frontend.values import base
from anfray.frontend.values.base import Kind, Ref, Structure, Union, Value, kind_of_class, structure
from anfray.frontend.values.containers import (
    MAX_BRANCHES,
    Editable,
    FixedItems,
    all_items,
    compare_sequences,
    known_slice,
    repeated,
)
from anfray.frontend.values.iterators import checked_position
from anfray.frontend.values.operators import Operator, operate, operate_in_place
from anfray.frontend.values.protocols import length, set_item, truth, with_contents
from anfray.frontend.values.queries import is_runtime_list, is_structure, parts_of
from anfray.frontend.values.run_time_containers import Container
from anfray.frontend.values.types import class_of
from anfray.ir.terms import Handle, Int, Term
from anfray.ir.types import BOOL


class AnyList(Kind):
    precedence = base.Precedence.CONTAINER

    def open(self, b: Builder) -> Value:
        return self

    @property
    def may_change_length(self) -> bool:
        return True

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        if len(operands) != 2 or not all(isinstance(x, AnyList) for x in operands):
            return repeated(b, op, self, operands)
        if op.symbol == "+":
            return operate_in_place(b, op, b.call(list, self), operands[1])
        if not any(map(is_runtime_list, operands)):
            return compare_sequences(b, op, operands)
        if not op.is_equality:
            raise Refusal(f"{op.symbol} on a list that grows in a loop is not supported", "compare lengths, or arrays")
        require_plain_comparison(b, "==", *operands)
        return call_python(b, f"list.__{op.name}__", op.function, operands, forms=[BOOL])

    def operate_in_place(self, b: Builder, op: Operator, operand: Value) -> Value:
        if op.symbol == "+":
            b.call(list.extend, self, operand)
        elif op.symbol == "*":
            set_item(b, self, structure(slice, (None,) * 3), operate(b, op, self, operand))
        return self if op.symbol in ("+", "*") else NotImplemented


def holds_users_objects(b: Builder, value: Value) -> bool:
    if isinstance(value, Ref) and not is_users(value.cls):
        value = b.heap.contents(value)
    if isinstance(value, Container) and not is_users(value.python_class):
        return any(map(is_users, classes_in(b, value.type)))
    return is_users(class_of(value)) or any(holds_users_objects(b, part) for part in parts_of(value))


def require_plain_comparison(b: Builder, symbol: str, *lists: Value) -> None:
    """Before Python compares the items of two lists. It has only copies of the user's objects."""

    def compare() -> None:
        def with_others(x: Value) -> None:
            loops.for_each(b, lists[1], lambda y: truth(b, operate(b, symbol, x, y)), loops.LoopInfo())

        loops.for_each(b, lists[0], with_others, loops.LoopInfo())

    containers = (part for part in b.heap.parts_in(lists) if isinstance(part, Container))
    if any(kind.cls not in CONTAINERS for each in containers for kind in kinds_in(b, each.type)):
        raise Refusal(f"`{symbol}` on these objects would be left to Python", "compare a key, such as an attribute")
    if holds_users_objects(b, lists):
        require_no_effects(b, compare, f"`{symbol}` on the items of this list", on_a_device=True)


@kind_of_class(list)
class ListContents(FixedItems, Structure):
    def get_item(self, b: Builder, index: Value) -> Value:
        chosen = super().get_item(b, index)
        return new_list(b, parts_of(chosen)) if is_structure(index, slice) else chosen


@kind_of_class(list)
class FixedList(AnyList, Editable):
    def real_slice(self, b: Builder, index: Structure) -> Any:
        """The real slice. The list becomes a run-time list if its bounds cannot be known."""
        try:
            return known_slice(b, index)
        except Refusal:
            self.make_growing(b)

    def get_item(self, b: Builder, index: Value) -> Value:
        if is_structure(index, slice):
            self.real_slice(b, index)
        rows = parts_of(b.heap.contents(self))
        if isinstance(index, Handle) and len(rows) > MAX_BRANCHES:
            if all(isinstance(row, AnyList) for row in rows):
                b.heap.prefer_growing(self)
            b.heap.prefer_for_speed(self, MAX_BRANCHES)
        return with_contents(b, self, lambda contents: contents.get_item(b, index))

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        if isinstance(index, Handle):
            b.heap.prefer_for_speed(self, 1)
        if is_structure(index, slice):
            value = b.call(list, value)
            if not isinstance(value, FixedList) or isinstance(b.heap.contents(value), Union):
                self.make_growing(b)
            place, value = self.real_slice(b, index), all_items(b, value)
        elif isinstance(place := checked_position(b, index, length(b, self), "list assignment"), Term):
            self.make_growing(b)
        positions: list[int] = []

        def store(real: list[Value]) -> None:
            positions.extend(range(len(real))[place] if isinstance(place, slice) else [place])
            real[place] = value

        self.edit(b, store, positions)

    def append(self, b: Builder, item: Value) -> None:
        self.edit(b, lambda real: real.append(item))

    def item_form(self, b: Builder) -> Form:
        self.make_growing(b)


class RuntimeSequence(Container):
    def open(self, b: Builder) -> Value:
        return self

    def position(self, b: Builder, index: Value) -> Value:
        """An index or a slice, of Python's ints."""
        if not is_structure(index, slice):
            return numeric.as_index(b, index)
        bounds = indexing.as_slice(b, index)
        return structure(slice, (bounds.start, bounds.stop, bounds.step))

    def get_item(self, b: Builder, index: Value) -> Value:
        forms = [self.type] if is_structure(index, slice) else self.forms(b)
        return without_unions(b, [index], lambda: self.invoke(b, "__getitem__", self.position(b, index), forms=forms))

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        self.put(b, "__setitem__", numeric.as_index(b, index), value)

    def append(self, b: Builder, item: Value) -> None:
        self.put(b, "append", item)

    def element(self, b: Builder, position: Int) -> Value:
        return self.get_item(b, position)


@kind_of_class(list)
class RuntimeList(AnyList, RuntimeSequence):
    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        if not is_structure(index, slice):
            super().set_item(b, index, value)
            return
        items = self.get_item(b, structure(slice, (0, 0, None)))  # The new items go into an empty list of this kind.
        b.call(list.extend, items, value)
        without_unions(b, [index], lambda: self.change(b, "__setitem__", self.position(b, index), items))
