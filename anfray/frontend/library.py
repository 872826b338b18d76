"""Calls from a program to Python: to NumPy and SciPy where there is no rule, and on run-time lists."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anfray.frontend.builder import Builder
from anfray.frontend.control import switch
from anfray.frontend.forms import Compound, Fixed, Form, leaf_types
from anfray.frontend.inputs import attributes_of
from anfray.frontend.recipes import Cookbook, Ingredients, Recipe
from anfray.frontend.values import Struct, Value
from anfray.ir.nodes import Node
from anfray.ir.types import INT, SCALAR_TYPES, ArrayType, ScalarType, TupleType, conform
from anfray.ops import host, python


def _take_apart(form: Form, value: Any, leaves: list[Any]) -> bool:
    """Whether `value` has this form. Its leaves are appended."""
    if isinstance(form, Fixed):
        return type(value) is type(form.value) and bool(value == form.value)
    if isinstance(form, Compound):
        if type(value) is not form.cls:
            return False
        items = value
        if form.detail is not None:
            entries = value if form.cls is dict else attributes_of(value)
            if tuple(entries) != form.detail:
                return False
            items = entries.values()
        return len(items) == len(form.items) and all(map(_take_apart, form.items, items, [leaves] * len(items)))
    if isinstance(form, ArrayType):
        if type(value) is not np.ndarray or value.dtype != form.dtype or value.ndim != form.ndim:
            return False
        if any(dim not in (None, actual) for dim, actual in zip(form.shape, value.shape, strict=True)):
            return False
        if form.writable and not value.flags.writeable:
            return False
        value = conform(value, form)
    elif isinstance(form, ScalarType):
        found = SCALAR_TYPES.get(type(value))
        if found is None or found.cls is not form.cls:
            return False
        value = python.fit_int(value if type(value) is form.cls else form.cls(value))
    elif not isinstance(value, form.cls):
        return False
    leaves.append(value)
    return True


@dataclass(frozen=True, eq=False, repr=False)
class PythonCall(host.LibraryCall):
    name: str
    function: Callable[..., Any]
    arguments: Recipe  # Of (args, keyword pairs).
    forms: tuple[Form, ...]  # With several, the first result says which it is, and the others' leaves are dead.
    results: TupleType
    writes: tuple[int, ...]
    aliases: tuple[int, ...]
    listed: bool

    def __call__(self, *values: Any) -> tuple[Any, ...]:
        args, keywords = self.arguments.make(Ingredients(values))
        result = self.function(*args, **dict(keywords))
        for case, form in enumerate(self.forms):
            leaves: list[Any] = []
            if _take_apart(form, result, leaves):
                if len(self.forms) == 1:
                    return tuple(leaves)
                return (case, *(leaf for other in self.forms for leaf in (leaves if other is form else _dead(other))))
        found = f"{result.dtype} array of {result.ndim} axes" if type(result) is np.ndarray else type(result).__name__
        raise TypeError(
            f"{self.name} gave a {found}, but the type of its result must not depend on the values of its arguments;"
            " call it outside the compiled function"
        )


def _dead(form: Form) -> Iterator[Any]:
    return (type_.cls(0) if isinstance(type_, ScalarType) else None for type_ in leaf_types(form))


def emit_call(
    b: Builder,
    name: str,
    function: Callable[..., Any],
    args: Sequence[Value],
    kwargs: dict[str, Value] | None = None,
    *,
    forms: Sequence[Form],
    writes: Callable[[Node], bool] = lambda node: False,
    aliases: bool = False,
    listed: bool = False,
) -> tuple[Node, ...]:
    """The leaves of all the forms, after the tag if there is not exactly one form."""
    cookbook = Cookbook(b)
    arguments = cookbook.recipe((tuple(args), tuple((kwargs or {}).items())))
    memory = [(i, node) for i, node in enumerate(cookbook.leaves) if not isinstance(node.type, ScalarType)]
    call = PythonCall(
        name,
        function,
        arguments,
        tuple(forms),
        TupleType((INT,) * (len(forms) != 1) + tuple(type_ for form in forms for type_ in leaf_types(form))),
        tuple(position for position, node in memory if writes(node)),
        tuple(position for position, node in memory if aliases),
        listed,
    )
    return tuple(b.emit(host.library, *cookbook.leaves, call=call))


def call_python(
    b: Builder, name: str, *call: Any, forms: Sequence[Form], copies: bool = False, **details: Any
) -> Value:
    """`emit_call`, and then its result. With `copies`, mutable objects in it are copies, and must not be changed."""
    results = iter(emit_call(b, name, *call, forms=forms, **details))
    tag = next(results) if len(forms) != 1 else 0

    def assemble(form: Form, leaves: Iterator[Node]) -> Value:
        if not isinstance(form, Compound):
            return form.value if isinstance(form, Fixed) else next(leaves)
        items = tuple(assemble(item, leaves) for item in form.items)
        if issubclass(form.cls, tuple):
            return items if form.cls is tuple else Struct(form.cls, items, form.detail)
        return b.allocate(Struct(form.cls, items, form.detail, frozen=copies))

    options = [functools.partial(assemble, form, iter([next(results) for _ in leaf_types(form)])) for form in forms]
    return switch(b, tag, options or [functools.partial(b.fail, SystemError(f"{name} should have raised"))])


def call_method(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)
