"""Merging the states of several paths into one, for the end of an `if`, the head of a loop, or a recursive call.

What is the same on every path stays as it is. What differs only in value becomes a node that each path supplies.
What differs in form becomes a Union.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from anfray.api.errors import Location
from anfray.boundary.structure import MISSING, UNBOUND, fingerprint
from anfray.frontend.builder import Builder
from anfray.frontend.flow.paths import Path, Scope
from anfray.frontend.values import either
from anfray.frontend.values.base import Kind, Ref, Structure, Union, Value, kind_of, reference
from anfray.frontend.values.queries import parts_of
from anfray.frontend.values.types import class_of, type_of
from anfray.ir.nodes import Apply, Constant, Graph, Node
from anfray.ir.terms import Handle
from anfray.ir.types import BOOL, INT, ArrayType, Flavor, ScalarType, Type, array_type
from anfray.ops import python

Column = list[Value]  # One value per path, MISSING where a path has none.


@dataclass(frozen=True, slots=True)
class _Same:
    key: Hashable
    value: Value = field(compare=False)


@dataclass(frozen=True, slots=True)
class _Passed:
    position: int
    type: Type


@dataclass(frozen=True, slots=True)
class _Either:
    is_python: _Passed
    number: _Passed


@dataclass(frozen=True, slots=True)
class _Parts:
    key: Hashable
    items: tuple[Any, ...]
    example: Kind = field(compare=False)


@dataclass(frozen=True, slots=True)
class _NewObject:
    position: int
    cls: Any


@dataclass(frozen=True, slots=True)
class _Choice:
    tag: _Passed
    options: tuple[Any, ...]


@dataclass(slots=True)
class _Retag:
    tag: Node
    cases: list[int]


def _is_list(form: Any) -> bool:
    return isinstance(form, _Parts) and form.example.python_class is list


def join_types(types: Sequence[Type]) -> Type:
    first = types[0]
    if all(type_ == first for type_ in types):
        return first
    if isinstance(first, ScalarType):
        return ScalarType(first.dtype, Flavor.EITHER)
    assert isinstance(first, ArrayType)
    arrays = [type_ for type_ in types if isinstance(type_, ArrayType)]
    shape = [dims[0] if len(set(dims)) == 1 else None for dims in zip(*(a.shape for a in arrays), strict=True)]
    writable = first.writable if all(array.writable == first.writable for array in arrays) else None
    packing = min(array.packing for array in arrays)
    return array_type(first.dtype, shape, first.order, packing, writable, first.repeated)


class Merge:
    def __init__(self, b: Builder, scope: Scope, paths: Sequence[Path]) -> None:
        self.b, self.scope, self.paths = b, scope, paths
        self.types: list[Type] = []
        self.names: list[str] = []
        self._columns: list[Column] = []
        # Objects made since the paths parted are paired up by position, at most one from each path.
        self._pairs: list[list[int | None]] = []
        self._paired: list[dict[int, int]] = [{} for _ in paths]
        self._merged_pairs = 0
        self._name = ""
        self.size = 0  # How many values it has merged, at all depths.

        start = scope.start
        self.variables = {}
        for self._name in sorted({name for path in paths for name in path.variables}):
            column = [path.variables.get(self._name, UNBOUND) for path in paths]
            before = start.variables.get(self._name, UNBOUND)
            unchanged = all(value is before for value in column)
            self.variables[self._name] = _Same(None, before) if unchanged else self._merge(column)
        self._name = ""
        self.value = self._merge([path.value for path in paths])
        older = (entry for path in paths for entry in path.objects.items() if entry[0] < scope.first_new_object)
        changed = sorted({key for key, contents in older if contents is not start.objects.get(key)})
        columns = {key: [path.objects.get(key) or b.heap.imported[key] for path in paths] for key in changed}
        self.old_objects = {key: self._merge(column) for key, column in columns.items()}
        self.new_objects = []
        while self._merged_pairs < len(self._pairs):
            pair = self._pairs[self._merged_pairs]
            self._merged_pairs += 1
            column = [MISSING if key is None else path.objects[key] for path, key in zip(paths, pair, strict=True)]
            self.new_objects.append(self._merge(column))

    def same_form(self, other: Merge) -> bool:
        mine, theirs = ((m.variables, m.value, m.old_objects, m.new_objects) for m in (self, other))
        return mine == theirs

    def new_objects_of(self, position: int) -> list[int]:
        return list(self._paired[position])

    def lists_with_lengths(self, count: int) -> list[int]:
        """The ids of the lists that now have at least `count` possible lengths."""
        objects: list[tuple[Sequence[int | None], Any]] = [([key], form) for key, form in self.old_objects.items()]
        objects += zip(self._pairs, self.new_objects, strict=True)
        choices = [(keys, form.options) for keys, form in objects if isinstance(form, _Choice)]
        lists = [(keys, options) for keys, options in choices if all(map(_is_list, options))]
        return [key for keys, options in lists if len(options) >= count for key in keys if key is not None]

    def _pair(self, position: int, ref: Ref, beside: Sequence[Hashable]) -> _NewObject:
        paired = self._paired[position]
        if ref.id not in paired:
            alike = (key.position for key in beside if isinstance(key, _NewObject) and key.cls is ref.cls)
            free = (place for place in alike if place >= self._merged_pairs and self._pairs[place][position] is None)
            paired[ref.id] = next(free, len(self._pairs))
            if paired[ref.id] == len(self._pairs):
                self._pairs.append([None] * len(self.paths))
            self._pairs[paired[ref.id]][position] = ref.id
        return _NewObject(paired[ref.id], ref.cls)

    def _merge(self, column: Column) -> Any:
        self.size += 1
        self.b.spend(len(column) / 4)
        groups: dict[Hashable, Column] = {}
        tags: Column = []
        for position, value in enumerate(column):
            cases = []
            for option in () if value is MISSING else value.options if isinstance(value, Union) else (value,):
                if isinstance(option, Ref) and option.id >= self.scope.first_new_object:
                    key: Hashable = self._pair(position, option, list(groups))
                else:
                    key = kind_of(option).merge_key(self.b.guesses.is_apart)
                    while key in groups and groups[key][position] is not MISSING:  # Two options that became alike.
                        key = (key,)
                groups.setdefault(key, [MISSING] * len(column))[position] = option
                cases.append(list(groups).index(key))
            tags.append(_Retag(value.tag.node, cases) if isinstance(value, Union) else cases[0] if cases else MISSING)
        if not groups:
            return _Same(None, MISSING)
        if len(groups) == 1:
            return self._merge_alike(*groups.popitem())
        tag = self._pass(INT, tags)
        return _Choice(tag, tuple(self._merge_alike(key, group) for key, group in groups.items()))

    def _merge_alike(self, key: Hashable, column: Column) -> Any:
        if isinstance(key, _NewObject):
            return key
        present = [value for value in column if value is not MISSING]
        first = present[0]
        if type(first) is tuple or isinstance(first, Structure):
            rows = [(MISSING,) * len(parts_of(first)) if value is MISSING else parts_of(value) for value in column]
            return _Parts(key, tuple(self._merge(list(parts)) for parts in zip(*rows, strict=True)), kind_of(first))
        if isinstance(first, Handle):
            graph = first.node.graph
            assert graph is not None
            if graph.depth <= self.scope.start.graph.depth and all(value is first for value in present):
                return _Same(first.node, first)
        elif type_of(first) is None:
            return _Same(key, first)
        elif len({fingerprint(value) for value in present}) == 1:
            return _Same(fingerprint(first), first)
        joined = join_types([type_ for type_ in map(type_of, present) if type_])
        if not isinstance(joined, ScalarType) or joined.flavor is not Flavor.EITHER:
            return self._pass(joined, column)
        flags, numbers = zip(*((x, x) if x is MISSING else either.sides(x) for x in column), strict=True)
        return _Either(self._pass(BOOL, list(flags)), self._pass(either.held_as(joined), list(numbers)))

    def _pass(self, type_: Type, column: Column) -> _Passed:
        self.b.memo.passed_on.update(value.node for value in column if isinstance(value, Handle))
        self.types.append(type_)
        self.names.append(self._name)
        self._columns.append(column)
        return _Passed(len(self.types) - 1, type_)

    def supplied_by(self, position: int, location: Location, before: Apply | None = None) -> list[Node]:
        """The nodes that one path passes. Conversions go at the end of its graph, or just `before` a call in it."""
        graph = self.paths[position].graph
        added: list[Apply] = []

        def add(inputs: list[Any], type_: Type, **attrs: Any) -> Node:
            added.append(Apply(inputs, type_, graph, location, attrs))
            return added[-1]

        def supplied(value: Value, type_: Type) -> Node:
            if value is MISSING:
                return dead(type_)
            if isinstance(value, _Retag):
                tag = value.tag
                for old, new in enumerate(value.cases):
                    if old != new:
                        is_old = add([python.eq, value.tag, Constant(old, INT)], BOOL)
                        tag = add([python.select, is_old, Constant(new, INT), tag], INT)
                return tag
            if isinstance(type_, ScalarType) and not isinstance(value, Handle):
                return Constant(type_.cls(value), type_)
            if isinstance(type_, ScalarType) and class_of(value) is not type_.cls:
                return add([python.convert, self.b.node(value)], type_, to=type_)
            return self.b.node(value)

        nodes = [supplied(column[position], type_) for column, type_ in zip(self._columns, self.types, strict=True)]
        place = len(graph.body) if before is None or not added else graph.body.index(before)
        graph.body[place:place] = added
        return nodes

    def build(self, graph: Graph, nodes: Sequence[Node], objects: dict[int, Value] | None = None) -> Path:
        """The merged state in `graph`, given a node for each of `types`."""
        ids = [next(self.b.heap.ids) for _ in self.new_objects]
        sites = self.b.heap.sites
        for key, pair in zip(ids, self._pairs, strict=True):
            if not self.b.heap.copies.isdisjoint(pair):
                self.b.heap.copies.add(key)
            sites[key] = tuple(dict.fromkeys(site for source in pair if source is not None for site in sites[source]))

        def value(form: Any) -> Any:
            if isinstance(form, _Same):
                return form.value
            if isinstance(form, _Passed):
                return self.b.term(nodes[form.position])
            if isinstance(form, _Either):
                return either.from_sides(self.b, value(form.is_python), value(form.number), graph)
            if isinstance(form, _NewObject):
                return reference(ids[form.position], form.cls)
            if isinstance(form, _Choice):
                return Union(value(form.tag), tuple(map(value, form.options)))
            return form.example.with_parts(map(value, form.items))

        merged = (*self.old_objects.items(), *zip(ids, self.new_objects, strict=True))
        variables = {name: value(form) for name, form in self.variables.items()}
        heap = (self.scope.start.objects if objects is None else objects) | {key: value(form) for key, form in merged}
        return Path(graph, variables, heap, self.paths[0].exit, value(self.value))


def dead(type_: Type) -> Constant:
    """A placeholder. A scalar one is zero, so that converting it is harmless."""
    return Constant(type_.cls(0) if isinstance(type_, ScalarType) else None, type_)
