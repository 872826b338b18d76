"""Compiling a large callee once, as a graph of its own, when inlining it everywhere would make too many copies.

The graph is nested in the root, so every call sees it. That is possible if the callee is given only numbers, arrays and
what the caller had before the call, gives only such values, and changes no object that it did not make.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from anfray.api.errors import CompileError, Refusal
from anfray.boundary.structure import fingerprint
from anfray.frontend.builder import Builder
from anfray.frontend.flow.paths import path_here, resume, subgraph
from anfray.frontend.guesses import Unreachable
from anfray.frontend.values import either
from anfray.frontend.values.base import Kind, Ref, Structure, Value, kind_of
from anfray.frontend.values.queries import parts_of
from anfray.frontend.values.types import type_of
from anfray.ir.nodes import Graph, GraphKind, Node
from anfray.ir.terms import Term

# In the budget's steps. Work is not fused across a call, so a small callee is always inlined.
_LARGE, _MANY_COPIES = 200, 1000


class _Unshareable(Exception):
    pass


@dataclass
class _Callee:
    """A function, for arguments of one form."""

    inlined: dict[Hashable, float] = field(default_factory=dict)  # The steps that each call site has taken.
    size: float = 0
    is_shareable: bool = True
    graph: Graph | None = None
    result: Value = None  # In terms of the graph's own nodes.


def _is_argument(value: Value) -> bool:
    """A number that is known at one call is passed all the same, as the next may have another."""
    return isinstance(value, Term) or type(value) in (float, int)


def _is_result(value: Value) -> bool:
    return isinstance(value, Term)


def _has_sides(value: Value) -> TypeGuard[Term]:
    return either.is_either(value) and isinstance(either.sides(value).is_python, Term)


def _form(value: Value, is_passed: Callable[[Value], bool]) -> Hashable:
    if is_passed(value):
        return type_of(value), _has_sides(value)
    if type(value) is tuple or isinstance(value, Structure):
        return kind_of(value).merge_key(True), *(_form(part, is_passed) for part in parts_of(value))
    if isinstance(value, Ref) and value.is_callers:
        return value
    if isinstance(value, Kind):
        raise _Unshareable
    return fingerprint(value)


def _passed(value: Value, is_passed: Callable[[Value], bool]) -> list[Value]:
    if _has_sides(value):
        return list(either.sides(value))
    return [value] if is_passed(value) else [leaf for part in parts_of(value) for leaf in _passed(part, is_passed)]


def _with_passed(value: Value, is_passed: Callable[[Value], bool], new: Iterator[Value]) -> Value:
    if _has_sides(value):
        return either.from_sides(value.builder, next(new), next(new))
    if is_passed(value):
        return next(new)
    parts = [_with_passed(part, is_passed, new) for part in parts_of(value)]
    return kind_of(value).with_parts(parts) if parts else value


class SharedCalls:
    def __init__(self) -> None:
        self._callees: dict[Hashable, _Callee] = {}

    def call(self, b: Builder, function: Hashable, values: Value, interpret: Callable[[Value, bool], Value]) -> Value:
        """`interpret` runs the body on some values, and is told whether that is for a graph of its own."""
        try:
            callee = self._callees.setdefault((function, _form(values, _is_argument)), _Callee())
        except _Unshareable:
            return interpret(values, False)
        is_due = callee.size >= _LARGE and sum(callee.inlined.values()) >= _MANY_COPIES
        if is_due and callee.is_shareable and all(key > 0 for key in b.heap.objects):
            if callee.graph is None:
                self._compile(b, callee, values, interpret)
            if callee.graph is not None:
                call = b.add([callee.graph, *map(b.node, _passed(values, _is_argument))], callee.graph.output.type)
                return _with_passed(callee.result, _is_result, map(b.term, b.graph.unpack(call)))
        site, steps = b.site, b.budget.steps
        result = interpret(values, False)
        callee.size = b.budget.steps - steps
        callee.inlined[site] = callee.size * b.copies
        return result

    def _compile(self, b: Builder, callee: _Callee, values: Value, interpret: Callable[[Value, bool], Value]) -> None:
        start, emitted, location, site = path_here(b), b.memo.emitted, b.location, b.site
        b.graph, b.memo.emitted = b.root, {}  # The root's nodes so far may yet be taken back.
        b.graph = graph = subgraph(b, "shared", GraphKind.FUNCTION)
        types: list[Any] = list(map(type_of, _passed(values, _is_argument)))
        parameters = (b.term(graph.add_parameter(type_)) for type_ in types)
        try:
            with b.having("copies", 1):
                result = interpret(_with_passed(values, _is_argument, parameters), True)
            _form(result, _is_result)
            changed = (key for key, contents in b.heap.objects.items() if contents is not start.objects.get(key))
            if b.graph is not graph or any(key < 0 or key in start.objects for key in changed):
                raise _Unshareable
            results: list[Node] = list(map(b.node, _passed(result, _is_result)))
            graph.give(results)
            callee.graph, callee.result = graph, result
        except (_Unshareable, Unreachable, Refusal, CompileError):  # It may need one of its numbers to be known, say.
            callee.is_shareable = False
        finally:
            resume(b, start)
            b.memo.emitted, b.location, b.site = emitted, location, site
