"""`af.vmap` as an ordinary loop, each of whose trips writes one row of each result.

No later step knows of it. The CPU finds the trips independent as it does those of any loop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary import mapping
from anfray.boundary.mapping import Axes, Branches, Trees, checked_axis
from anfray.boundary.structure import is_mutable
from anfray.frontend.builder import Builder
from anfray.frontend.constants import require_known
from anfray.frontend.flow.control import without_unions
from anfray.frontend.flow.loops import LoopInfo, for_each
from anfray.frontend.flow.paths import undo
from anfray.frontend.flow.shared_calls import SharedCalls
from anfray.frontend.guesses import Unreachable
from anfray.frontend.library import indexing, numeric
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Ref, Value, kind_of, refuse_unsupported, structure
from anfray.frontend.values.queries import is_array, is_numeric, is_tuple, parts_of
from anfray.frontend.values.types import class_name, ndim, shape_of
from anfray.ir.dimensions import Dimensions, Origin
from anfray.ir.nodes import Parameter
from anfray.ir.terms import Int, Term
from anfray.ir.types import INT, DType


class _Trees(Trees):
    def __init__(self, b: Builder) -> None:
        self.b = b

    def branches(self, value: Value) -> Branches | None:
        value = self.b.narrow(value)
        if isinstance(value, Ref) and is_mutable(value.cls):
            contents = self.b.heap.only_contents(value)
            return Branches(None if value.cls is list else contents.detail, tuple(map(self.b.narrow, contents.items)))
        return Branches(None, tuple(map(self.b.narrow, parts_of(value)))) if is_tuple(value) else None

    def with_items(self, value: Value, keys: Any, items: tuple[Value, ...]) -> Value:
        return self.rebuilder(value)(items)

    def rebuilder(self, value: Value) -> Callable[[tuple[Value, ...]], Value]:
        value = self.b.narrow(value)
        if not isinstance(value, Ref):
            return kind_of(value).with_parts
        contents = self.b.heap.only_contents(value)
        return lambda items: self.b.heap.allocate(replace(contents.with_parts(items), frozen=False))

    def template(self, value: Value) -> Callable[[Callable[[], Value]], Value]:
        """Makes values that nest like this one, with leaves from a given source. It outlasts the value's path."""
        found = self.branches(value)
        if found is None:
            return (lambda leaf: None) if self.b.narrow(value) is None else (lambda leaf: leaf())
        rebuild, parts = self.rebuilder(value), list(map(self.template, found.items))
        return lambda leaf: rebuild(tuple(part(leaf) for part in parts))


class _Leaf(NamedTuple):
    """Of the function's result."""

    dtype: DType
    dims: tuple[int | Origin | None, ...]  # None where only a call can tell.


class _Result(NamedTuple):
    """What one path through the function gives."""

    outline: Hashable
    leaves: list[_Leaf]
    template: Callable[[Callable[[], Value]], Value]


def _make(b: Builder, fn: Value, in_axes: Value = 0, out_axes: Value = 0) -> Value:
    def known(axes: Value) -> Any:
        if (found := _Trees(b).branches(axes)) is None:
            return require_known(b, b.narrow(axes), "in_axes and out_axes")
        items = tuple(map(known, found.items))
        return items if found.keys is None else dict(zip(found.keys, items, strict=True))

    axes = b.evaluate(Axes.read, known(in_axes), known(out_axes))
    return structure(functools.partial, (mapping.call_mapped, fn, axes), ())


rule(*mapping.MAPPING_MAKERS)(_make)


@rule(mapping.call_mapped)
def _call_mapped(b: Builder, function: Value, axes: Axes, /, *args: Value, **kwargs: Value) -> Value:
    in_axes = Branches(None, (axes.inputs, 0))

    def call(own: Sequence[Value], keywords: Sequence[Value]) -> Value:
        return b.call(function, *own, **dict(zip(kwargs, keywords, strict=True)))

    given = (args, tuple(kwargs.values()))
    return without_unions(b, given, lambda: _Mapping(b, call, given, in_axes).results(axes.outputs))


class _Mapping:
    def __init__(self, b: Builder, call: Callable[..., Value], given: Value, in_axes: Branches) -> None:
        self.b, self.trees, self.call, self.in_axes = b, _Trees(b), call, in_axes
        self.site = b.site
        self.lengths: list[Int] = []
        self.moved = self._map(given, in_axes, self._leading, inputs=True)
        if not self.lengths:
            b.fail(ValueError(mapping.NOTHING_TO_MAP))

    def _map(self, value: Value, axes: mapping.AxisTree, action: Callable[..., Value], inputs: bool = False) -> Any:
        try:
            return self.trees.map(value, axes, action, inputs)
        except ValueError as misfit:
            self.b.fail(misfit)

    def _leading(self, leaf: Value, axis: int) -> Value:
        b, array = self.b, _numeric(self.b, leaf, "map over")
        axis = checked_axis(axis, ndim(array), "in_axes")
        assert is_array(array)
        self.lengths.append(array.dim(axis))
        _require_equal(b, self.lengths[0], self.lengths[-1], mapping.UNEQUAL_LENGTHS)
        return b.call(np.moveaxis, array, axis, 0) if axis else array

    def _with_result(self, position: Value, action: Callable[[Value], Value]) -> Value:
        b = self.b
        own = self._map(self.moved, self.in_axes, lambda array, axis: indexing.read(b, array, position), inputs=True)
        b.site = (self.site, "mapped")
        result = self.call(*own)
        return without_unions(b, [result], lambda: action(b.narrow(result)))

    def _leaves(self, result: Value) -> list[Any]:
        return [_numeric(self.b, leaf, "stack") for leaf in self.trees.leaves(result)]

    def _try_out(self) -> list[_Result]:
        """Compiles one call to see what it gives, and takes that back. There is no result if it always raises."""
        b, found, take_back = self.b, list[_Result](), undo(self.b)
        position, location = Parameter(INT, b.graph), b.location

        def dims(leaf: Any) -> tuple[int | Origin | None, ...]:
            origins = (dim or Dimensions().origin(leaf.node, axis) for axis, dim in enumerate(leaf.type.shape))
            pairs = zip(leaf.type.shape, origins, strict=True)
            return tuple(dim if dim is not None else at if at[0].id < position.id else None for dim, at in pairs)

        def note(result: Value) -> None:
            leaves = [_Leaf(numeric.default_dtype(x), dims(x) if is_array(x) else ()) for x in self._leaves(result)]
            found.append(_Result(self.trees.outline(result), leaves, self.trees.template(result)))

        # It must not count as a copy of the function, or the real one would become a call, which has no lanes.
        with suppress(Unreachable), b.having("shared_calls", getattr(b, "shared_calls", None) and SharedCalls()):
            self._with_result(b.term(position), note)
        take_back()
        b.location = location
        if len({(each.outline, *(len(leaf.dims) for leaf in each.leaves)) for each in found}) > 1:
            raise Refusal(mapping.UNEQUAL_FORMS, "return values of one form on every path")
        return found

    def results(self, out_axes: mapping.AxisTree) -> Value:
        b, count, paths = self.b, self.lengths[0], self._try_out()
        leaves = list(map(_united, zip(*(path.leaves for path in paths), strict=True)))
        stacks: Any
        if paths and not any(None in leaf.dims for leaf in leaves):
            stacks, start = [b.empty(leaf.dtype, [count, *map(self._length, leaf.dims)]) for leaf in leaves], 0
        else:
            b.check(count > 0, ValueError, mapping.NO_FIRST_RESULT)
            stacks, start = self._with_result(0, functools.partial(self._begin_with, leaves)), 1

        def trip(position: Value) -> None:
            self._with_result(position, functools.partial(self._store, stacks, position))

        b.site = self.site
        for_each(b, b.call(range, start, count), trip, LoopInfo())
        return self._map(paths[0].template(iter(stacks).__next__), out_axes, self._along)

    def _length(self, dim: Any) -> Int:
        if isinstance(dim, int):
            return dim
        source: Term = self.b.term(dim[0])
        return source if dim[1] is None else source.dim(dim[1])

    def _begin_with(self, leaves: list[_Leaf], first: Value) -> tuple[Term, ...]:
        pairs = zip(leaves, self._leaves(first), strict=True)
        stacks = tuple(self.b.empty(leaf.dtype, [self.lengths[0], *shape_of(value)]) for leaf, value in pairs)
        self._store(stacks, 0, first)
        return stacks

    def _store(self, stacks: Sequence[Term], position: Value, result: Value) -> None:
        for stack, leaf in zip(stacks, self._leaves(result), strict=True):
            for wanted, found in zip(stack.shape[1:], shape_of(leaf), strict=True):
                _require_equal(self.b, wanted, found, mapping.UNEQUAL_RESULTS)
            indexing.write(self.b, stack, position, leaf)

    def _along(self, stack: Term, axis: int | None) -> Value:
        b = self.b
        if axis is not None:
            axis = checked_axis(axis, stack.ndim, "out_axes")
            return b.call(np.moveaxis, stack, 0, axis) if axis else stack
        b.check(self.lengths[0] > 0, ValueError, mapping.NO_FIRST_RESULT)
        first = indexing.read(b, stack, 0)
        alike = b.call(np.all, (stack == first) | ((stack != stack) & (first != first)))
        b.check(b.call(bool, alike), ValueError, mapping.NOT_ALL_ALIKE)
        return first


def _numeric(b: Builder, leaf: Value, verb: str) -> Any:
    refuse_unsupported(leaf := b.narrow(leaf))
    if not is_numeric(leaf):
        advice = "use numbers and arrays, or tuples, lists or dicts of them that have a fixed structure"
        raise Refusal(f"vmap cannot {verb} this {class_name(leaf)}", advice)
    return leaf


def _require_equal(b: Builder, first: Int, other: Int, message: str) -> None:
    if first is not other:
        b.check(first == other, ValueError, message, first, other)


def _united(options: Sequence[_Leaf]) -> _Leaf:
    """One leaf of the result, over all the paths."""
    dims = (lengths[0] if len(set(lengths)) == 1 else None for lengths in zip(*(x.dims for x in options), strict=True))
    return _Leaf(np.result_type(*(option.dtype for option in options)), tuple(dims))
