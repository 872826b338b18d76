"""Calls to gradients, and to functions with rules of their own. They leave markers for `anfray.gradients`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from anfray.api.custom_gradients import DERIVATIVE_MAKERS, Derivative, Request, stop_gradient
from anfray.api.errors import Refusal
from anfray.boundary.opaque import Opaque
from anfray.boundary.structure import is_mutable
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.constants import require_known
from anfray.frontend.flow import control
from anfray.frontend.flow.control import each, without_unions
from anfray.frontend.flow.paths import Path, Scope, resume, subgraph
from anfray.frontend.library import numeric
from anfray.frontend.library.registry import Rule, rule
from anfray.frontend.values.base import Operand, Ref, Structure, Union, Value, kind_of, refuse_unsupported, structure
from anfray.frontend.values.queries import is_numeric, is_scalar, is_tuple, parts_of
from anfray.frontend.values.types import class_name, class_of, ndim, numeric_type, shape_of
from anfray.ir.nodes import Apply, Graph, GraphKind, Parameter
from anfray.ir.operation import Operation
from anfray.ir.terms import Handle, Int, Term, size_of
from anfray.ir.types import NOTHING, ScalarType
from anfray.ops import markers


def _derivative_rule(steps: Sequence[dict[str, bool]]) -> Rule:
    def make(b: Builder, fn: Value, argnums: Value = 0, *, has_aux: Value = False) -> Value:
        numbers = numeric.items_of(b, argnums)
        known = require_known(b, (argnums if numbers is None else numbers, has_aux), "argnums and has_aux")
        for options in steps:
            fn = structure(Derivative, (fn, b.evaluate(Request.read, *known, **options)))
        return fn

    return make


for _function, _steps in DERIVATIVE_MAKERS.items():
    rule(_function)(_derivative_rule(_steps))


def _mark(b: Builder, op: Operation, *args: Value, **attrs: Any) -> Any:
    """Unlike `emit`, this neither folds constants nor reuses an equal node."""
    nodes = list(map(b.node, args))
    node = Apply([op, *nodes], op.infer(*(x.type for x in nodes), **attrs), b.graph, b.location, attrs, b.target)
    b.graph.body.append(node)
    return b.term(node)


def _parts(b: Builder, value: Value) -> tuple[Value, ...] | None:
    """The items of a tuple, a list, a dict, a plain object or a sparse matrix."""
    if isinstance(value, Ref) and is_mutable(value.cls):
        value = b.heap.contents(value)
    elif not is_tuple(value):
        return None
    return tuple(map(b.narrow, parts_of(value)))


def mapped(b: Builder, value: Value, action: Callable[[Value], Value], copies: dict[Ref, Ref] | None = None) -> Any:
    """A new structure with `action` applied to each leaf. `copies` is given the original of each new container."""
    value = b.narrow(value)
    parts = _parts(b, value)
    if parts is None:
        return action(value)
    items = tuple(mapped(b, part, action, copies) for part in parts)
    if not isinstance(value, Ref):
        return kind_of(value).with_parts(items)
    new = b.heap.allocate(replace(b.heap.only_contents(value).with_parts(items), frozen=False))
    if copies is not None:
        copies[new] = value
    return new


def leaves(b: Builder, value: Value) -> list[Value]:
    value = b.narrow(value)
    parts = _parts(b, value)
    return [value] if parts is None else [leaf for part in parts for leaf in leaves(b, part)]


def _is_inexact(value: Value) -> TypeGuard[Operand]:
    return is_numeric(value) and numeric_type(value).dtype.kind in "fc"


@rule(stop_gradient)
def _stop_gradient(b: Builder, value: Value) -> Value:
    def stop(leaf: Value) -> Value:
        if isinstance(leaf, Handle) and not is_numeric(leaf):
            raise Refusal(f"stop_gradient cannot copy this {class_name(leaf)}", "apply it to the numbers and arrays")
        return _mark(b, markers.stop, leaf) if isinstance(leaf, Handle) else leaf

    b.has_markers = True
    return without_unions(b, [value], lambda: mapped(b, value, stop))


def call_derivative(b: Builder, fn: Value, request: Request, args: Args, kwargs: Kwargs) -> Value:
    numbers = request.argnums if isinstance(request.argnums, tuple) else (request.argnums,)
    if outside := [number for number in numbers if not -len(args) <= number < len(args)]:
        b.fail(TypeError(f"argnums names argument {outside[0]}, but the call has {len(args)} positional arguments"))
    positions = [number % len(args) for number in numbers]
    if len(set(positions)) < len(positions):
        b.fail(ValueError("argnums names an argument twice"))
    b.has_markers = True
    return without_unions(b, [args[i] for i in positions], lambda: _derive(b, fn, request, positions, args, kwargs))


def _derive(b: Builder, fn: Value, request: Request, positions: list[int], args: Args, kwargs: Kwargs) -> Value:
    variables: dict[Value, Value] = {}
    copies: dict[Ref, Ref] = {}

    def mark(leaf: Value) -> Value:
        refuse_unsupported(leaf)
        if is_numeric(leaf) and numeric_type(leaf).dtype.kind == "f":
            variables[variable := _mark(b, markers.variable, leaf)] = leaf
            return variable
        if is_numeric(leaf):
            what = class_name(leaf) if is_scalar(leaf) else f"an array of {numeric_type(leaf).dtype}"
            raise Refusal(f"a gradient cannot be taken with respect to {what}", "pass floats, or change argnums")
        if leaf is not None and not isinstance(leaf, str):
            advice = "pass floats and arrays, or tuples, lists or dicts of fixed structure"
            raise Refusal(f"a gradient cannot be taken with respect to this {class_name(leaf)}", advice)
        return leaf

    marked = {position: mapped(b, args[position], mark, copies) for position in positions}
    forms = mapped(b, tuple(marked.values()), lambda leaf: leaf)
    before = {copy: b.heap.only_contents(copy) for copy in copies}
    with b.having("gradients", b.gradients + 1):
        returned = b.call(fn, *(marked.get(i, arg) for i, arg in enumerate(args)), **kwargs)
        value = each(b, [returned], lambda pair: _scalar_of_pair(b, pair)) if request.has_aux else returned
        value = b.call(float, value) if class_of(b.narrow(value)) is Opaque and not request.of_arrays else value
        has_rows = request.of_arrays and not _is_one_number(b, value)
        result = (
            without_unions(b, [value], lambda: _end_to_end(b, value)) if has_rows else _real_scalar(b, b.narrow(value))
        )
        gradients = _mark(b, markers.gradient, result, *variables, level=b.gradients) if variables else ()
    _write_back(b, before, {**copies, **variables})
    found = dict(zip(variables, gradients, strict=True))

    def by_arguments(part: Callable[[Term], Value]) -> Value:
        each_one = mapped(b, forms, lambda leaf: part(found[leaf]) if isinstance(leaf, Handle) else None)
        return each_one if isinstance(request.argnums, tuple) else each_one[0]

    if has_rows:
        gradient = without_unions(b, [value], lambda: _blocks(b, value, by_arguments))
    else:
        gradient = by_arguments(lambda whole: whole)
    if request.with_value:
        return returned, gradient
    return (gradient, each(b, [returned], lambda pair: (_parts(b, pair) or ())[1])) if request.has_aux else gradient


def _is_one_number(b: Builder, value: Value) -> bool:
    options = b.possible(value).values() if isinstance(value, Union) else [value]
    return all(is_numeric(option) and ndim(option) == 0 for option in options)


def _end_to_end(b: Builder, value: Value) -> Value:
    """All the elements of a result, as one new vector."""
    parts = [leaf for leaf in leaves(b, value) if leaf is not None]
    for part in parts:
        if not is_numeric(part) or numeric_type(part).dtype.kind != "f":
            what = f"an array of {numeric_type(part).dtype}" if is_numeric(part) and ndim(part) else class_name(part)
            advice = "return floats and arrays of them, and anything else beside them with has_aux=True"
            raise Refusal(f"a Jacobian needs results that are real, not {what}", advice)
    vectors = (numeric.as_array(b, part).flat() for part in parts)
    return b.call(np.concatenate, (b.full(np.float16(0), [0]), *vectors)) if len(parts) != 1 else next(vectors).copy()


def _blocks(b: Builder, value: Value, by_arguments: Callable[[Callable[[Term], Value]], Value]) -> Value:
    """The Jacobian in the structure of the result, each of whose leaves has that of the arguments."""
    start: Int = 0

    def block(leaf: Any) -> Value:
        nonlocal start
        if leaf is None:
            return None
        dims = shape_of(leaf)
        rows = slice(start, start := start + size_of(dims))
        return by_arguments(lambda whole: numeric.unwrap(b, whole[rows].copy().reshape([*dims, *whole.shape[1:]])))

    return mapped(b, value, block)


def _write_back(b: Builder, before: dict[Ref, Structure], originals: dict[Any, Any]) -> None:
    """The function was given copies of its arguments' containers, so what it changed in them is changed again."""
    for copy, old in before.items():
        if b.heap.contents(copy) is not old:

            def update(new: Structure, own: Structure, ref: Ref = originals[copy]) -> None:
                items = (originals.get(item, item) if isinstance(item, Ref | Handle) else item for item in new.items)
                b.heap.update(ref, own, new.with_parts(items))

            each(b, [b.heap.contents(copy), b.heap.contents(originals[copy])], update)


def _scalar_of_pair(b: Builder, pair: Value) -> Value:
    items = numeric.items_of(b, pair)
    if items is None or len(items) != 2:
        raise Refusal("with has_aux, the function must give a pair", "return the scalar and then anything else")
    return items[0]


def _real_scalar(b: Builder, value: Value) -> Value:
    """A sum that begins as the int 0 is still one, on the path that adds nothing to it."""
    options = list(b.possible(value).values()) if isinstance(value, Union) else [value]
    floats = [option for option in options if is_numeric(option) and numeric_type(option).dtype.kind == "f"]
    for option in options:
        is_number = is_numeric(option) and numeric_type(option).ndim == 0
        if not floats or not is_number or numeric_type(option).dtype.kind == "c":
            what = class_name(option) if is_scalar(option) or not is_numeric(option) else str(numeric_type(option))
            advice = "sum it to one float, and return anything else beside it with has_aux=True"
            raise Refusal(f"a gradient needs a result that is a real scalar, not {what}", advice)
    dtype = np.result_type(*(numeric_type(option).dtype for option in floats))
    return each(b, [value], lambda option: numeric.convert(b, numeric.unwrap(b, option), ScalarType(dtype)))


def call_custom(
    b: Builder, parts: Sequence[Value], args: Args, kwargs: Kwargs, reach: str | None = None, is_singular: bool = False
) -> Value:
    """The last two are for stand-ins: see `with_rule`."""
    function, forward, backward = parts
    b.has_markers = True  # Even if it leaves none: a saved program would lose the rule.
    if not b.gradients:
        return b.call(function, *args, **kwargs)
    if forward is None:
        raise Refusal("this custom_vjp function has no rule yet", "give it one with .defvjp(forward, backward)")
    if kwargs:
        raise Refusal("a function with a custom rule is given keyword arguments", "pass them by position")

    def call() -> Value:
        attrs = {"began": Parameter(NOTHING, b.graph).id, "level": b.gradients, "reach": reach}
        # What the rule does is itself differentiated by the enclosing gradients, and by them alone.
        with b.having("gradients", b.gradients - 1):
            pair = b.call(forward, *args)
            return without_unions(b, [pair], lambda: _with_rule(b, backward, args, b.narrow(pair), is_singular, attrs))

    return without_unions(b, args, call)


def _with_rule(
    b: Builder, backward: Value, args: Sequence[Value], pair: Value, is_singular: bool, attrs: dict[str, Any]
) -> Value:
    items = numeric.items_of(b, pair)
    if items is None or len(items) != 2:
        raise Refusal("the forward function of a custom rule must give a pair", "return the result and what to save")
    result, saved = items
    outputs = list(filter(_is_inexact, leaves(b, result)))
    inputs = list(filter(_is_inexact, leaves(b, tuple(args))))
    shapes = [shape_of(value) for value in inputs]

    rule_graph = subgraph(b, "backward", GraphKind.ARM)
    given_to_rule = outputs * (1 + is_singular)
    for position, output in enumerate(given_to_rule):
        rule_graph.add_parameter(markers.fresh_like(numeric_type(output)), str(position))
    parameters = map(b.term, rule_graph.parameters)
    g, *says = (
        mapped(b, result, lambda leaf: next(parameters) if _is_inexact(leaf) else None) for _ in range(1 + is_singular)
    )

    def run_backward() -> None:
        found = b.call(backward, saved, g, *says)
        given = without_unions(b, [found], lambda: tuple(_adjoints(b, tuple(args), found, iter(shapes))))
        b.graph.give(list(map(b.node, given)))

    _compile_apart(b, rule_graph, run_backward)
    adjoints = b.graph.unpack(
        b.graph.add([rule_graph, *map(b.node, given_to_rule)], rule_graph.output.type, b.location)
    )
    attrs = attrs | {"outputs": len(outputs), "inputs": len(inputs), "rule": rule_graph}
    marked = iter(_mark(b, markers.custom, *outputs, *inputs, *adjoints, **attrs))
    return mapped(b, result, lambda leaf: next(marked) if _is_inexact(leaf) else leaf)


def _compile_apart(b: Builder, graph: Graph, action: Callable[[], None]) -> None:
    scope, location = Scope.here(b), b.location
    for path in control.attempt(b, Path(graph, scope.start.variables, scope.start.objects), action):
        older = {key: contents for key, contents in path.objects.items() if key < scope.first_new_object}
        if any(scope.start.objects.get(key) is not contents for key, contents in older.items()):
            problem = "the backward function of a custom rule changes a variable or a container outside it"
            raise Refusal(problem, "write to an array, or record a summary")
    resume(b, scope.start)
    b.location = location


def _adjoints(b: Builder, argument: Value, given: Value, shapes: Iterator[Sequence[Int]]) -> Iterator[Value]:
    """What a backward function gave for each inexact leaf of an argument."""
    argument, given = b.narrow(argument), b.narrow(given)
    advice = "return a tuple that has, for each argument, a gradient of its shape and structure, or None"
    if (parts := _parts(b, argument)) is not None:
        theirs = (None,) * len(parts) if given is None else _parts(b, given)
        keys = b.heap.only_contents(argument).detail if isinstance(argument, Ref) else None
        if keys and theirs is not None and isinstance(given, Ref):
            by_name = contents.as_dict() if (contents := b.heap.only_contents(given)).detail else {}
            theirs = tuple(by_name[key] for key in keys) if by_name.keys() == set(keys) else None
        if theirs is None or len(theirs) != len(parts):
            raise Refusal("the backward function's result does not have the structure of the arguments", advice)
        for part, their in zip(parts, theirs, strict=True):
            yield from _adjoints(b, part, their, shapes)
    elif _is_inexact(argument):
        dims, like = next(shapes), numeric_type(argument)
        if given is None:
            given = b.full(like.dtype.type(0), dims)
        if not is_numeric(given) or ndim(given) != len(dims):
            raise Refusal(f"the backward function gives a gradient that is not like its {like}", advice)
        for wanted, found in zip(dims, shape_of(given), strict=True):
            message = "the backward function gives a gradient with an axis of length {}, not {}"
            b.check(found == wanted, ValueError, message, found, wanted)
        yield numeric.to_dtype(b, numeric.unwrap(b, given), like.dtype)
