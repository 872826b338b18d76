"""Dicts whose keys only the run time knows, and views of them."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from anfray.api.errors import Refusal
from anfray.boundary.containers import ABSENT, MAPPINGS, entry_at, pair, pairs_in
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, DictView, Fixed
from anfray.boundary.survey import ANYTHING
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow.control import Action, each
from anfray.frontend.reconstruct import raise_error
from anfray.frontend.values.base import Structure, Value, kind_of_class, structure
from anfray.frontend.values.containers import contains
from anfray.frontend.values.iterators import OpenIterator
from anfray.frontend.values.keys import as_objects, has_floats, note_objects, with_key
from anfray.frontend.values.lists import holds_users_objects
from anfray.frontend.values.operators import Operator, operate_in_place
from anfray.frontend.values.run_time_containers import Container, found_or, with_absent
from anfray.frontend.values.types import class_of
from anfray.frontend.values.unchanging import unchanging
from anfray.ir.terms import Int
from anfray.ir.types import BOOL, ObjectType


@kind_of_class(*MAPPINGS)
class RuntimeDict(Container):
    @property
    def rules_class(self) -> Any:
        return RuntimeDict

    def look_up(self, b: Builder, method: str, key: Value, otherwise: Action) -> Any:
        """By `get` or `pop`."""

        def find(key: Value) -> Value:
            is_word = type(key) is str
            pairs = [(k, value) for k, value in pairs_in(self.forms(b)) if not is_word or _may_be_word(k, key)]
            forms, removes = with_absent(value for _, value in pairs), method == "pop"
            self.count_change(b, removes=removes)
            return found_or(b, self.invoke(b, method, key, ABSENT, forms=forms, changes=removes), otherwise)

        return with_key(b, key, find)

    def get(self, b: Builder, key: Value, default: Value) -> Value:
        return self.look_up(b, "get", key, lambda: default)

    def get_item(self, b: Builder, index: Value) -> Value:
        def missing() -> Value:
            if self.python_class is Counter:
                return 0
            if self.python_class is dict:
                raise_key_error(b, index)
            with b.having("site", (self.type.detail, "default")):
                value = b.call(self._factory(b))
            self.set_item(b, index, value)
            return value

        return self.look_up(b, "get", index, missing)

    def _factory(self, b: Builder) -> Value:
        factories = [form.value for form in self.forms(b) if isinstance(form, Fixed)]
        factories += [b.heap.factories[self.type.detail]] if self.type.detail in b.heap.factories else []
        if len(factories) != 1:
            raise Refusal("these defaultdicts have different factories", "give them the same one")
        return factories[0]

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        def store(key: Value) -> None:
            self.count_change(b, adds=True)
            self.put(b, "__setitem__", key, value, item=(index, value))

        with_key(b, index, store)

    def contains(self, b: Builder, item: Value) -> Value:
        return with_key(b, item, lambda key: self.invoke(b, "__contains__", key, forms=[BOOL]))

    def entry(self, b: Builder, position: Int) -> Any:
        forms = [form for form in self.forms(b) if isinstance(form, Compound)]
        found = self.apply(b, "entry_at", entry_at, position, forms=forms)
        if type(found) is tuple and has_floats(found[0]):
            keys = self.apply(b, "entry_at", entry_at, position, forms=[pair(as_objects(found[0]), ANYTHING)])
            note_objects(b, found[0], keys[0])
        return found

    def open(self, b: Builder) -> Value:
        return self.view("keys").open(b)

    def view(self, part: str) -> Structure:
        return structure(_View, (self,), part)

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        if self.python_class is Counter and not op.is_comparison:
            raise Refusal(f"{op.symbol} on a Counter is not supported", "loop over its items")
        if len(operands) != 2 or not all(class_of(x) in MAPPINGS for x in operands):
            return NotImplemented
        if op.symbol == "|" and all(class_of(x) is dict for x in operands):
            return operate_in_place(b, op, b.call(dict, operands[0]), operands[1])
        if not op.is_equality or holds_users_objects(b, tuple(operands)):
            raise Refusal(f"{op.symbol} on these dicts is not supported", "loop over their items")
        return call_python(b, f"list.__{op.name}__", op.function, operands, forms=[BOOL])

    def operate_in_place(self, b: Builder, op: Operator, operand: Value) -> Value:
        if op.symbol != "|" or self.python_class is Counter:
            return NotImplemented
        b.call(self.attribute(b, "update"), operand)
        return self


def _may_be_word(form: Form, word: Any) -> bool:
    return form == ObjectType(str) or (isinstance(form, Fixed) and form.value == word)


def raise_key_error(b: Builder, key: Value) -> NoReturn:
    raise_error(b, structure(KeyError, (key,)))


class _View(DictView):
    pass


@kind_of_class(_View)
class ViewOfRuntimeDict(OpenIterator):
    """Item: the dict. Detail: "keys", "values" or "items"."""

    @property
    def python_class(self) -> Any:
        return DictView

    def _on_dict(self, b: Builder, action: Callable[[RuntimeDict], Value]) -> Any:
        return each(b, self.items, action)

    def open(self, b: Builder) -> Value:
        return self._on_dict(b, lambda entries: unchanging(b, entries.view(self.detail), entries))

    def element(self, b: Builder, position: Int) -> Value:
        entry = self._on_dict(b, lambda entries: entries.entry(b, position))
        return entry if self.detail == "items" else each(b, [entry], operator.itemgetter(self.detail == "values"))

    def contains(self, b: Builder, item: Value) -> Value:
        return contains(b, self.items[0], item) if self.detail == "keys" else NotImplemented
