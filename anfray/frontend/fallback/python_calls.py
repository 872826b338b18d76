"""Calls from a program to Python: to NumPy and SciPy where there is no rule, and on run-time containers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from anfray.boundary.callbacks import PythonCall
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed, leaves_of, with_leaves
from anfray.frontend.builder import Builder
from anfray.frontend.declared import table
from anfray.frontend.flow.control import switch
from anfray.frontend.layouts import Result, has_an_order
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.values.base import Value, structure
from anfray.ir.nodes import Node
from anfray.ir.types import INT, Packing, ScalarType, TupleType
from anfray.ops import host


def emit_call(
    b: Builder,
    name: str,
    function: Callable[..., Any],
    args: Sequence[Value],
    kwargs: dict[str, Value] | None = None,
    *,
    forms: Sequence[Form],
    writes: Callable[[Node], bool] = lambda node: False,
    aliases: bool | Callable[[Node], bool] = False,
    listed: bool = False,
) -> tuple[Any, ...]:
    """The leaves of all the forms, after the tag if there is not exactly one form."""
    reconstructor = Reconstructor(b)
    arguments = reconstructor.describe((tuple(args), tuple((kwargs or {}).items())))
    memory = [(i, node) for i, node in enumerate(reconstructor.leaves) if not isinstance(node.type, ScalarType)]
    if listed and b.site in b.guesses.arranged:
        forms = [with_leaves(form, functools.partial(table.loosened, False)) for form in forms]
    results = TupleType((INT,) * (len(forms) != 1) + tuple(type_ for form in forms for type_ in leaves_of(form)))
    written = tuple(i for i, node in memory if writes(node))
    aliased = tuple(i for i, node in memory if (aliases(node) if callable(aliases) else aliases))
    b.memo.passed_on.update(reconstructor.leaves if written and not listed else ())
    sight = table.sight_of(name) if listed else host.Sight.NONE
    call = PythonCall(name, function, arguments, tuple(forms), results, written, aliased, listed, sight)
    leaves = tuple(b.compute(host.library, *reconstructor.leaves, call=call))
    for leaf in leaves if listed else ():
        if has_an_order(type_ := leaf.node.type) and type_.packing is not Packing.STRIDED:
            b.layouts.results[leaf.node].append(Result(b.site, (), is_by_a_rule=True, is_a_guess=False))
    return leaves


def call_python(b: Builder, name: str, *call: Any, forms: Sequence[Form], copies: bool = False, **details: Any) -> Any:
    """`emit_call`, and then its result. With `copies`, mutable objects in it are copies, and must not be changed."""
    results = iter(emit_call(b, name, *call, forms=forms, **details))
    tag = next(results) if len(forms) != 1 else 0

    def assemble(form: Form, leaves: Iterator[Value]) -> Value:
        if not isinstance(form, Compound):
            return form.value if isinstance(form, Fixed) else next(leaves)
        items = tuple(assemble(item, leaves) for item in form.items)
        if issubclass(form.cls, tuple):
            return items if form.cls is tuple else structure(form.cls, items, form.detail)
        made = b.heap.allocate(structure(form.cls, items, form.detail, frozen=copies))
        b.heap.copies.update([made.id] * copies)
        return made

    options = [functools.partial(assemble, form, iter([next(results) for _ in leaves_of(form)])) for form in forms]
    return switch(b, tag, options or [functools.partial(b.fail, SystemError(f"{name} should have raised"))])
