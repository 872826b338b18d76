"""Deques, which are always run-time containers."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from anfray.api.errors import Refusal
from anfray.boundary.containers import limit_of
from anfray.boundary.structure import Fixed
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow import loops
from anfray.frontend.library import kinds, numeric
from anfray.frontend.library.registry import method, rule
from anfray.frontend.library.runtime_lists import new_runtime_list
from anfray.frontend.values.base import Value, kind_of_class
from anfray.frontend.values.lists import RuntimeSequence
from anfray.frontend.values.operators import Operator
from anfray.frontend.values.protocols import get_attribute
from anfray.frontend.values.unchanging import unchanging
from anfray.ir.types import INT


@kind_of_class(deque)
class RuntimeDeque(RuntimeSequence):
    def attribute(self, b: Builder, name: str) -> Value:
        if name != "maxlen":
            return super().attribute(b, name)
        return self.apply(b, "maxlen", limit_of, forms=[INT, Fixed(None)])

    def get_item(self, b: Builder, index: Value) -> Value:
        return super().get_item(b, numeric.as_index(b, index))

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        self.count_change(b, adds=True, removes=True)  # A loop goes over a copy, which would miss this.
        super().set_item(b, index, value)

    def open(self, b: Builder) -> Value:
        """A real deque takes long to find the item at a position."""
        items = new_runtime_list(b, purpose="items of a deque")
        b.call(list.extend, items, self)
        return unchanging(b, items, self)

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        raise Refusal(f"{op.symbol} on a deque is not supported", "convert it with list() first")


@rule(deque)
def _deque(b: Builder, iterable: Value = (), maxlen: Value = None) -> Value:
    limit = None if maxlen is None else numeric.as_index(b, maxlen)
    b.check(limit is None or limit >= 0, ValueError, "maxlen must be non-negative")
    made = call_python(b, "deque", deque, [(), limit], forms=[kinds.type_at(b, deque, (b.site, deque))], aliases=True)
    b.call(get_attribute(b, made, "extend"), iterable)
    return made


def _at_one_end(add: str, extend: str, remove: str) -> None:
    @method(deque, add)
    def add_item(b: Builder, owner: RuntimeDeque, item: Value, /) -> None:
        owner.count_change(b, adds=True, removes=True)  # It may be full.
        owner.put(b, add, item)

    @method(deque, extend)
    def add_items(b: Builder, owner: RuntimeDeque, items: Value, /) -> None:
        items = b.call(list, items) if isinstance(items, RuntimeDeque) else items
        loops.for_each(b, items, lambda item: b.call(get_attribute(b, owner, add), item), loops.LoopInfo())

    @method(deque, remove)
    def remove_item(b: Builder, owner: RuntimeDeque, /) -> Value:
        owner.count_change(b, removes=True)
        return owner.invoke(b, remove, forms=owner.forms(b), changes=True)


_at_one_end("append", "extend", "pop")
_at_one_end("appendleft", "extendleft", "popleft")


def _rearranging(name: str) -> None:
    @method(deque, name)
    def call(b: Builder, owner: RuntimeDeque, /, *positions: Value) -> None:
        owner.count_change(b, adds=True, removes=True)
        owner.change(b, name, *(numeric.as_index(b, each) for each in positions))


for _name in "rotate", "reverse", "clear", "__delitem__":
    _rearranging(_name)

method(deque, "copy")(lambda b, owner: owner.invoke(b, "copy", forms=[owner.type]))
