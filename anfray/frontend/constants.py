"""Values that are needed while compiling, such as an axis: by compiling inputs in, or by expanding short loops."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from anfray.api.errors import Refusal
from anfray.boundary.structure import Text, with_keywords
from anfray.frontend.builder import Builder
from anfray.frontend.guesses import Expand, Retry
from anfray.frontend.values.base import Value, refuse_unsupported
from anfray.frontend.values.queries import is_known, is_structure, parts_of
from anfray.ir.indices import run_time_entries
from anfray.ir.nodes import Apply, Constant, Node, reachable
from anfray.ir.operation import Operation
from anfray.ir.terms import Handle, Term
from anfray.ir.types import ScalarType

MAX_EXPANSION = 256  # Trips of a loop that is expanded to make its variable known.
MAX_COPIES = 512  # Of the innermost body, where nested loops are expanded by choice.


def require_known(b: Builder, value: Value, what: str) -> Any:
    """`value` as a Python object."""
    value = b.narrow(value)
    if type(value) is tuple:
        return tuple(require_known(b, item, what) for item in value)
    if is_structure(value, Text):
        function, *parts = require_known(b, value.items, what)
        return b.evaluate(with_keywords, function, value.detail, parts)
    if isinstance(value, Handle) and _make_known(b, value, fix_inputs=True):
        return _computed(b, value.node, {})
    refuse_unsupported(value)
    if not is_known(value):
        raise Refusal(f"{what} must be known when the function is compiled", "use a constant or a plain argument")
    return value


def prefer_known(b: Builder, value: Value, most: int = MAX_COPIES) -> None:
    """Expand the short loops that `value` depends on, if that makes it known in so many copies of the code."""
    _make_known(b, value, fix_inputs=False, most=most)


def compile_in(b: Builder, values: Iterable[Value]) -> None:
    """Translate again with those of these values as constants that can be."""
    if any([_make_known(b, value, fix_inputs=True) for value in values]):  # noqa: C419 - each one must be noted.
        raise Retry


def compile_sizes_in(b: Builder, positions_too: bool) -> None:
    """Where inputs alone decide a dimension or an index, they are constants from the next translation on."""
    needs: dict[Node, frozenset[Hashable] | None] = {
        node: frozenset([x.place]) for node, x in b.memo.scalar_inputs.items()
    }
    for node in (node for graph in reachable(b.root) for node in graph.body):
        found = [frozenset() if isinstance(arg, Constant) else needs.get(arg) for arg in node.args]
        if isinstance(node.primitive, Operation) and isinstance(node.type, ScalarType) and None not in found:
            needs[node] = frozenset().union(*filter(None, found))
        elif "shape" in node.attrs or (positions_too and "index" in node.attrs):
            places = frozenset().union(*filter(None, found[len(found) - run_time_entries(node.attrs) :]))
            b.guesses.is_draft |= not places <= b.guesses.constant_inputs
            b.guesses.constant_inputs |= places


def _nodes_in(value: Value) -> list[Node]:
    if isinstance(value, Handle):
        return [value.node]
    parts = parts_of(value) if type(value) is tuple or is_structure(value, Text) else ()
    return [node for part in parts for node in _nodes_in(part)]


def _make_known(b: Builder, value: Value, fix_inputs: bool, most: int = MAX_COPIES) -> bool:
    """Whether it depends only on inputs, which will be constants from the next translation on."""
    pending, seen = _nodes_in(value), set[Node]()
    inputs, counters = [], []
    while pending:
        if isinstance(node := pending.pop(), Constant) or node in seen:
            continue
        seen.add(node)
        if fix_inputs and node in b.memo.scalar_inputs:
            inputs.append(b.memo.scalar_inputs[node].place)
        elif (counter := b.memo.counters.get(node)) is not None:
            start, stop = counter.bounds
            if isinstance(start, Term) or isinstance(stop, Term):
                pending += _nodes_in(counter.bounds)
            elif stop - start > MAX_EXPANSION or (not fix_inputs and (stop - start) * counter.copies > most):
                return False
            counters.append(counter)
        elif isinstance(node, Apply) and isinstance(node.primitive, Operation):
            pending += node.args
            if not all(isinstance(item.type, ScalarType) for item in (node, *node.args)):
                return False
        else:
            return False
    if not b.guesses.constant_inputs.issuperset(inputs):
        b.guesses.constant_inputs.update(inputs)
        b.guesses.is_draft = True
    if counters:
        short = (each for each in counters if is_known(each.bounds))
        raise Retry if inputs else Expand(next(short))
    return bool(inputs)


def _computed(b: Builder, node: Node, done: dict[Node, Any]) -> Any:
    """For a draft: what the node will be, once its inputs are constants."""
    if isinstance(node, Apply) and isinstance(node.primitive, Operation):
        if node not in done:
            done[node] = b.evaluate(node.primitive.run, *(_computed(b, arg, done) for arg in node.args), **node.attrs)
        return done[node]
    return node.value if isinstance(node, Constant) else b.memo.scalar_inputs[node].value
