"""Lists: of a fixed structure, which dissolve, or of a length that only the run time knows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from anfray.api.errors import Refusal
from anfray.boundary.callbacks import call_method
from anfray.boundary.classes import is_users
from anfray.boundary.reconstruct import Reconstruction
from anfray.boundary.schema import Form
from anfray.boundary.structure import Fixed
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow import loops
from anfray.frontend.heap import copied_record
from anfray.frontend.library.runtime_lists import admit, classes_in, element_forms, learn_forms, new_list
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.trials import require_no_effects
from anfray.frontend.values import base
from anfray.frontend.values.base import Kind, Ref, RunTime, Structure, Union, Value, kind_of, kind_of_class, structure
from anfray.frontend.values.containers import Editable, FixedItems, all_items, compare_sequences, known_slice, repeated
from anfray.frontend.values.iterators import checked_position
from anfray.frontend.values.operators import Operator, operate, operate_in_place
from anfray.frontend.values.protocols import length, set_item, truth, with_contents
from anfray.frontend.values.queries import is_numeric, is_runtime_list, is_structure, parts_of
from anfray.frontend.values.types import class_of, object_type
from anfray.ir.nodes import Parameter
from anfray.ir.terms import Handle, Int, Term
from anfray.ir.types import BOOL, INT, ObjectType

MAX_ROWS = 8  # A list of more lists than this is not indexed by a branch for each.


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
    if is_runtime_list(value):
        return any(map(is_users, classes_in(b, object_type(value))))
    return is_users(class_of(value)) or any(holds_users_objects(b, part) for part in parts_of(value))


def require_plain_comparison(b: Builder, symbol: str, *lists: Value) -> None:
    """Before Python compares the items of two lists. It has only copies of the user's objects."""

    def compare() -> None:
        def with_others(x: Value) -> None:
            loops.for_each(b, lists[1], lambda y: truth(b, operate(b, symbol, x, y)), loops.LoopInfo())

        loops.for_each(b, lists[0], with_others, loops.LoopInfo())

    if holds_users_objects(b, lists):
        require_no_effects(b, compare, f"`{symbol}` on the items of this list", on_a_device=True)


@kind_of_class(list)
class ListContents(FixedItems, Structure):
    def get_item(self, b: Builder, index: Value) -> Value:
        chosen = super().get_item(b, index)
        return new_list(b, parts_of(chosen)) if is_structure(index, slice) else chosen


@kind_of_class(list)
class FixedList(AnyList, Editable):
    def make_growing(self, b: Builder) -> NoReturn:
        b.heap.make_growing([self.id])
        raise AssertionError("every list has a site")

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
        if isinstance(index, Handle) and len(rows) > MAX_ROWS and all(isinstance(row, AnyList) for row in rows):
            b.heap.prefer_growing(self)
        return with_contents(b, self, lambda contents: contents.get_item(b, index))

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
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

    def in_draft(self, b: Builder) -> Value:
        site = next((each for each in b.heap.sites[self.id] if each in b.heap.newly_growing), None)
        if site is None:
            return self
        type_ = ObjectType(list, b.guesses.lists.kind(site))
        contents = b.heap.objects.get(self.id) or b.heap.imported[self.id]
        # Other items may have another form once they are made for a run-time list, as strings do.
        learn_forms(b, type_, [kind_of(item).item_form(b) for item in parts_of(contents) if is_numeric(item)])
        return b.term(Parameter(type_, b.root))


@kind_of_class(list)
class RuntimeList(AnyList, RunTime):
    """A real Python list, worked on by calls to Python."""

    @property
    def type(self) -> ObjectType:
        return object_type(self)

    def invoke(
        self, b: Builder, name: str, *args: Value, forms: Sequence[Form], changes: bool = False, **keywords: Value
    ) -> Any:
        """Call one of its methods, whose result has one of these forms."""
        if changes and b.heap.has_listed_records and self.type in b.heap.callers_lists:
            raise copied_record()
        method = functools.partial(call_method, name)
        options: Any = {"writes": lambda node: changes and node is self.node, "aliases": True, "copies": True}
        return call_python(b, f"list.{name}", method, [self, *args], keywords, forms=forms, **options)

    def change(self, b: Builder, name: str, *args: Value, **keywords: Value) -> None:
        self.invoke(b, name, *args, forms=[Fixed(None)], changes=True, **keywords)

    def get_item(self, b: Builder, index: Value) -> Value:
        forms = [self.type] if is_structure(index, slice) else element_forms(b, self.type)
        return self.invoke(b, "__getitem__", index, forms=forms)

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        if is_structure(index, slice):  # The new items go into an empty list of this kind first.
            items, value = value, self.get_item(b, structure(slice, (0, 0, None)))
            b.call(list.extend, value, items)
        else:
            admit(b, self.type, value)
        self.change(b, "__setitem__", index, value)

    def append(self, b: Builder, item: Value) -> None:
        admit(b, self.type, item)
        self.change(b, "append", item)

    def length(self, b: Builder) -> Int:
        count: Int = self.invoke(b, "__len__", forms=[INT])
        return count

    def element(self, b: Builder, position: Int) -> Value:
        return self.get_item(b, position)

    def describe(self, to: Reconstructor) -> Reconstruction:
        b = to.builder
        is_own = to.is_for_the_caller and self.type not in b.heap.callers_lists
        if is_own and b.heap.has_listed_records and dict in classes_in(b, self.type):
            raise copied_record()
        return super().describe(to)

    def item_form(self, b: Builder) -> Form:
        return self.type
