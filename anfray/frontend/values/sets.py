"""Sets. The program's own are always run-time sets, and so are the caller's once they are changed or searched often."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from anfray.api.errors import Refusal
from anfray.boundary.schema import Form
from anfray.boundary.structure import MISSING, DictView, Identity
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.guesses import Retry
from anfray.frontend.library import kinds
from anfray.frontend.values.base import Value, kind_of, kind_of_class
from anfray.frontend.values.containers import MAX_BRANCHES
from anfray.frontend.values.keys import with_key
from anfray.frontend.values.known import Known
from anfray.frontend.values.operators import Operator
from anfray.frontend.values.queries import is_known
from anfray.frontend.values.run_time_containers import Container
from anfray.frontend.values.types import class_of
from anfray.frontend.values.unchanging import unchanging
from anfray.ir.terms import Int
from anfray.ir.types import BOOL

_SET_OPERATORS = {"|": "union", "&": "intersection", "-": "difference", "^": "symmetric_difference"}


@kind_of_class(set)
class RuntimeSet(Container):
    def contains(self, b: Builder, item: Value) -> Value:
        return with_key(b, item, lambda key: self.invoke(b, "__contains__", key, forms=[BOOL]))

    def add(self, b: Builder, item: Value) -> None:
        self.count_change(b, adds=True)
        with_key(b, item, lambda key: self.put(b, "add", key, item=item))

    def discard(self, b: Builder, item: Value) -> None:
        self.count_change(b, removes=True)
        with_key(b, item, lambda key: self.change(b, "discard", key))

    def as_list(self, b: Builder) -> Value:
        """In its order, which only a real set has."""
        type_ = kinds.type_at(b, list, (self.type.detail, "items of a set"))
        kinds.learn_forms(b, type_, self.forms(b))
        return call_python(b, "list", list, [self], forms=[type_], aliases=True)

    def require_own_order(self, b: Builder) -> None:
        """One of the caller's may have been made again in another process, where its order is another."""
        if any(type_.cls is set for type_ in b.heap.callers_containers):
            raise Refusal("the order of a set of the caller's could show", "loop over sorted() of it")

    def open(self, b: Builder) -> Value:
        self.require_own_order(b)
        return unchanging(b, self.as_list(b), self)

    def combined(self, b: Builder, name: str, other: Value, *, in_place: bool) -> Any:
        """By one of its methods that take another set."""
        other = as_runtime_set(b, other)
        if name.startswith("is"):
            return self.invoke(b, name, other, forms=[BOOL])
        result = self.type if in_place else kinds.type_at(b, set, (b.site, name))
        kinds.learn_forms(b, result, (*self.forms(b), *(other.forms(b) if name != "difference" else ())))
        if in_place:
            self.count_change(b, adds=True, removes=True)
            return self.change(b, "update" if name == "union" else f"{name}_update", other)
        return self.invoke(b, name, other, forms=[result])

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        if len(operands) != 2 or not all(class_of(x) is set for x in operands):
            if any(class_of(x) in (frozenset, DictView) for x in operands):
                raise Refusal(f"{op.symbol} on a set and something else is not supported", "convert it with set()")
            return NotImplemented
        first, second = (as_runtime_set(b, x) for x in operands)
        if op.is_comparison:
            return first.invoke(b, f"__{op.name}__", second, forms=[BOOL])
        name = _SET_OPERATORS.get(op.symbol)
        return NotImplemented if name is None else first.combined(b, name, second, in_place=False)

    def operate_in_place(self, b: Builder, op: Operator, operand: Value) -> Value:
        if op.symbol not in _SET_OPERATORS or class_of(operand) is not set:
            return NotImplemented
        self.combined(b, _SET_OPERATORS[op.symbol], operand, in_place=True)
        return self


@kind_of_class(set)
class KnownSet(Known):
    """One of the caller's, which is compiled in."""

    def make_growing(self, b: Builder) -> NoReturn:
        if Identity(self.value) in b.guesses.kinds.by_site:
            raise Refusal("this set of the caller's holds too many kinds of item", "keep numbers or tuples in it")
        b.guesses.kinds.kind(Identity(self.value))
        raise Retry

    def attribute(self, b: Builder, name: str) -> Value:
        if hasattr(set, name):
            self.make_growing(b)
        return MISSING

    def contains(self, b: Builder, item: Value) -> Value:
        is_long = len(self.value) > MAX_BRANCHES and not is_known(item)
        if is_long and b.guesses.may_prefer_growing and Identity(self.value) not in b.guesses.kinds.by_site:
            b.guesses.preferred_growing = True
            self.make_growing(b)
        return super().contains(b, item)

    def truth(self, b: Builder) -> Int:
        return bool(self.value)

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        if all(class_of(x) is set for x in operands) and len(operands) == 2:
            self.make_growing(b)
        return NotImplemented

    def operate_in_place(self, b: Builder, op: Operator, operand: Value) -> Value:
        self.make_growing(b)

    def item_form(self, b: Builder) -> Form:
        self.make_growing(b)


def new_set(b: Builder) -> Any:
    return call_python(b, "set", set, [], forms=[kinds.type_at(b, set, (b.site, set))], aliases=True)


def as_runtime_set(b: Builder, value: Value) -> RuntimeSet:
    if isinstance(kind := kind_of(value), KnownSet):
        kind.make_growing(b)
    made = value if isinstance(value, RuntimeSet) else b.call(set, value)
    assert isinstance(made, RuntimeSet)
    return made
