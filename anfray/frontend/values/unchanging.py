"""Loops over a run-time dict, set or deque, which Python does not let change meanwhile."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from typing import Any, cast

from anfray.api.errors import Refusal
from anfray.frontend.builder import Builder
from anfray.frontend.values.base import Value, kind_of, kind_of_class, structure
from anfray.frontend.values.iterators import OpenIterator
from anfray.frontend.values.operators import operate
from anfray.frontend.values.protocols import element, length
from anfray.frontend.values.queries import is_known
from anfray.frontend.values.run_time_containers import Container
from anfray.frontend.values.types import class_name
from anfray.ir.terms import Int


class _Unchanging:
    """Stands for the iterator of such a container."""


@kind_of_class(_Unchanging)
class OverUnchanging(OpenIterator):
    """Items: the source, the container, its size, and how many additions and removals had been compiled by then."""

    @property
    def may_change_length(self) -> bool:
        return True

    def check_lengths(self, b: Builder, lengths: Sequence[Int]) -> None:
        container, size = self.items[1:3]
        message = f"{class_name(container)} changed size during iteration"
        b.check(operate(b, "==", length(b, container), size), RuntimeError, message)

    def after_loop(self, b: Builder) -> None:
        """With as many items added as removed, what Python does depends on the insides of the container."""
        container, _, before = cast(Any, self.items[1:])
        if not is_known(before) or all(map(operator.gt, container.changes(b), before)):
            problem = f"the items of this {class_name(container)} change during a loop over it"
            raise Refusal(problem, "loop over a list of them")

    def element(self, b: Builder, position: Int) -> Value:
        return element(b, self.items[0], position)

    def merge_key(self, is_apart: bool) -> Hashable:
        return self.cls, kind_of(self.items[1]).merge_key(is_apart)


def unchanging(b: Builder, source: Value, container: Container) -> Value:
    """`source` gives the container's items."""
    return structure(_Unchanging, (source, container, container.length(b), container.changes(b)))
