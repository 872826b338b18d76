"""What the containers that only the run time knows have in common. Each use of one is a call of its method.

That call is the meaning. The CPU backend has native code for the usual ones: see `backends/cpu/containers`.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from anfray.api.errors import Refusal
from anfray.boundary.callbacks import call_method
from anfray.boundary.containers import ABSENT, family_of
from anfray.boundary.reconstruct import Reconstruction
from anfray.boundary.schema import Form
from anfray.boundary.structure import MISSING, Fixed
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow.control import Action, each, without_unions
from anfray.frontend.heap import copied_record
from anfray.frontend.library import kinds
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.values.base import Precedence, RunTime, Union, Value
from anfray.frontend.values.types import object_type
from anfray.ir.terms import Int
from anfray.ir.types import INT, ObjectType


class Container(RunTime):
    precedence = Precedence.CONTAINER

    @property
    def type(self) -> ObjectType:
        return object_type(self)

    def forms(self, b: Builder) -> list[Form]:
        return kinds.element_forms(b, self.type)

    def apply(
        self,
        b: Builder,
        name: str,
        function: Callable[..., Any],
        *args: Value,
        forms: Sequence[Form],
        changes: bool = False,
        **keywords: Value,
    ) -> Any:
        """`function(self, *args)`, whose result has one of these forms."""
        if changes and self.type in b.heap.callers_containers and b.heap.factories:
            for part in b.heap.parts_in(args):
                if isinstance(part, Container):
                    require_real_factories(b, part)
        if changes and b.heap.has_listed_records and self.type in b.heap.callers_containers:
            raise copied_record(b)
        options: Any = {"writes": lambda node: changes and node is self.node, "aliases": True, "copies": True}
        name = f"{family_of(self.type.cls)}.{name}"
        return call_python(b, name, function, [self, *args], keywords, forms=forms, **options)

    def invoke(self, b: Builder, name: str, *args: Value, **details: Any) -> Any:
        return self.apply(b, name, functools.partial(call_method, name), *args, **details)

    def change(self, b: Builder, name: str, *args: Value, **keywords: Value) -> None:
        self.invoke(b, name, *args, forms=[Fixed(None)], changes=True, **keywords)

    def put(self, b: Builder, name: str, *args: Value, item: Value = MISSING) -> None:
        """Call a method that stores `item`, which by default is its last argument."""

        stored = args[-1] if item is MISSING else item

        def store() -> None:
            kinds.learn_forms(b, self.type, [kinds.form_of(b, stored)])
            self.change(b, name, *args)

        without_unions(b, (*args, stored), store)

    def count_change(self, b: Builder, *, adds: bool = False, removes: bool = False) -> None:
        b.heap.changes.update({(self.type.detail, "additions"): adds, (self.type.detail, "removals"): removes})

    def changes(self, b: Builder) -> tuple[int, ...]:
        return tuple(b.heap.changes[self.type.detail, each] for each in ("additions", "removals"))

    def length(self, b: Builder) -> Int:
        count: Int = self.invoke(b, "__len__", forms=[INT])
        return count

    def describe(self, to: Reconstructor) -> Reconstruction:
        b = to.builder
        is_own = to.is_for_the_caller and self.type not in b.heap.callers_containers
        if is_own and b.heap.has_listed_records and dict in kinds.classes_in(b, self.type):
            raise copied_record(b)
        if to.is_for_the_caller:
            b.heap.identities.note_contents_handed_out(kinds.classes_in(b, self.type))
        if to.is_for_python:
            require_real_factories(b, self)
        return super().describe(to)

    def item_form(self, b: Builder) -> Form:
        return self.type


def require_real_factories(b: Builder, container: Container) -> None:
    """Before Python sees it. A defaultdict whose factory is a function is made without one."""
    for type_ in kinds.kinds_in(b, container.type) if b.heap.factories else ():
        if type_.cls is defaultdict and type_.detail in b.heap.factories:
            problem = "a defaultdict whose factory is a function cannot leave compiled code"
            raise Refusal(problem, "convert it with dict() first")


def found_or(b: Builder, found: Value, otherwise: Action) -> Any:
    """The result of a lookup, or `otherwise()` where that is ABSENT."""
    options = found.options if isinstance(found, Union) else (found,)
    if not any(option is ABSENT for option in options):
        return found
    return each(b, [found], lambda option: otherwise() if option is ABSENT else option)


def with_absent(forms: Iterable[Form]) -> list[Form]:
    if Fixed(ABSENT) in (listed := list(dict.fromkeys(forms))):
        raise Refusal("compiled code cannot look up a value that may be `...`", "use None")
    return [*listed, Fixed(ABSENT)]
