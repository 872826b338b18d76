"""The compiled function's side of the caller's world: reading its values, and writing to its objects and globals."""

from __future__ import annotations

import enum
from collections.abc import Collection, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from anfray.api.resident import Resident
from anfray.boundary.guards import Guards
from anfray.boundary.reconstruct import FromObjects, Overwrite, Pick, Reconstruction
from anfray.boundary.scan import Again, GrowingList, Leaf, Scan, Scanned, Unsupported
from anfray.boundary.schema import Form
from anfray.boundary.structure import Cell, Fixed, Function, Global, Identity, fingerprint, is_mutable, with_leaves
from anfray.frontend.builder import Builder, ScalarInput
from anfray.frontend.library.runtime_lists import learn_forms
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.syntax.source import Code, code_of
from anfray.frontend.values.base import Ref, Structure, Union, Value, reference, structure
from anfray.frontend.values.queries import is_known, parts_of
from anfray.ir.nodes import Node
from anfray.ir.types import BOOL, SCALAR_TYPES, ArrayType, ObjectType, ScalarType, Type, with_run_time_dims


@dataclass(frozen=True)
class Options:
    run_time_dims: bool  # Whether to compile for arrays of any size, or for the sizes at hand.
    varying: Container[Hashable] = ()  # The variables that have been seen to change between calls.
    growing: Collection[Hashable] = ()  # The places of the caller's lists that have been run-time lists before.


def _is_simple_function(value: Any) -> bool:
    return type(value) is FunctionType and not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)


class Caller:
    def __init__(self, b: Builder, scan: Scan, options: Options) -> None:
        self.b, self.scan, self.options = b, scan, options
        self.guards = Guards(list(scan.described))
        self.parameters: dict[Node, int] = {}  # The position of each input among the scan's leaves.
        self._objects: list[Value] = []  # By their numbers in the scan.
        self._owners: dict[Ref, Reconstruction] = {}  # Where the real one is found, for each object and variable.
        self._variables: dict[Hashable, Ref] = {}
        self._codes: dict[Hashable, Code] = {}
        self._place: tuple[Hashable, int] = (None, 0)  # The variable being read, and the count of leaves before it.

    def read(self, described: Scanned, name: str = "") -> Value:
        """Call it in the order of the scan."""
        match described:
            case Leaf():
                return self._leaf(described.type, name)
            case Fixed():
                return described.value
            case Again(number):
                return self._objects[number]
            case GrowingList(levels):
                return self._runtime_list(levels, name)
            case Unsupported():
                return described
        cls, detail, items = described
        if is_mutable(cls):
            ref = self._new_ref(cls, FromObjects(len(self._objects)))
            self.b.heap.sites[ref.id] = (Identity(self.scan.objects[len(self._objects)]),)
            self._objects.append(ref)
            contents = tuple(self.read(item, name) for item in items)
            self.b.heap.imported[ref.id] = structure(cls, contents, detail and tuple(detail))
            return ref
        values = tuple(self.read(item, name) for item in items)
        if cls is Function:
            detail = self._code(detail[0].value, detail[1].value)
        return values if cls is tuple else structure(cls, values, detail)

    def _new_ref(self, cls: Any, owner: Reconstruction) -> Ref:
        ref = reference(-1 - len(self._owners), cls)
        self._owners[ref] = owner
        return ref

    def _runtime_list(self, levels: Sequence[Collection[Form]], name: str) -> Value:
        site, kinds = Identity(self.scan.objects[len(self._objects)]), self.b.guesses.lists
        types = [ObjectType(list, kinds.kind((site, depth) if depth else site)) for depth in range(len(levels))]

        def typed(leaf: Type) -> Type:
            return types[leaf.detail] if isinstance(leaf, ObjectType) and leaf.cls is list else leaf

        for type_, forms in zip(types, levels, strict=True):
            learn_forms(self.b, type_, (with_leaves(form, typed) for form in sorted(forms, key=repr)))
        self._objects.append(self._leaf(types[0], name))
        return self._objects[-1]

    def _code(self, code: CodeType, namespace: dict[str, Any]) -> Code:
        key = id(code), id(namespace)
        if key not in self._codes:
            self._codes[key] = code_of(code, namespace)
        return self._codes[key]

    def _leaf(self, type_: Type, name: str) -> Value:
        position = len(self.parameters)
        place, given = (self._place[0], position - self._place[1]), self.scan.leaves[position]
        if isinstance(type_, ArrayType) and self.options.run_time_dims:
            type_ = with_run_time_dims(type_)
        parameter = self.b.root.add_parameter(type_, name)
        self.parameters[parameter] = position
        if place in self.b.guesses.constant_inputs:
            self.guards.constants[position] = fingerprint(given)
            return given
        if isinstance(type_, ScalarType):
            self.b.memo.scalar_inputs[parameter] = ScalarInput(place, given)
        if type_ == BOOL:
            self.b.guesses.flags.add(place)
        return self.b.term(parameter)

    def variable(self, namespace: Mapping[str, Any], name: str, owner: Any = None) -> Ref:
        """The cell of a variable. `owner` stands for a namespace that is a new object each time, as a class's is."""
        key = (id(namespace if owner is None else owner), name)
        if key not in self._variables:
            variable = Global(namespace, name, key)
            ref = self._variables[key] = self._new_ref(Cell, Fixed(variable))
            self.b.heap.imported[ref.id] = structure(Cell, (self._read_variable(variable),))
        return self._variables[key]

    def _read_variable(self, variable: Global) -> Value:
        value, guards = variable.get(), self.guards
        if variable.key not in self.options.varying:
            if _is_constant(value):
                guards.fixed.append((variable, value))
                return value
            if _is_simple_function(value):
                guards.fixed.append((variable, value))
                guards.functions.append((value, value.__code__))
                return structure(Function, ((), ()), self._code(value.__code__, value.__globals__))
        self._place = (variable.key, len(self.parameters))
        self.scan.add_variable(variable)
        guards.scanned.append(variable)
        guards.variables.append(self.scan.described[-1])
        return self.read(guards.variables[-1], variable.name)

    def reconstructor(self, *, as_numpy: bool) -> Reconstructor:
        """For what the caller's process will make. With `as_numpy`, arrays on devices are fetched."""
        leaves = self.scan.leaves
        inputs = {x: at for x, at in self.parameters.items() if not (as_numpy and isinstance(leaves[at], Resident))}
        objects = {ref: owner.position for ref, owner in self._owners.items() if isinstance(owner, FromObjects)}
        return Reconstructor(self.b, inputs, objects)

    def write_back(self, ref: Ref, to: Reconstructor) -> Reconstruction:
        """Making it gives one of the caller's objects its current contents."""
        kept = {id(item): index for index, item in enumerate(self.b.heap.imported[ref.id].items) if not is_known(item)}

        def update(contents: Value) -> Reconstruction:
            if isinstance(contents, Union):
                return Pick(to.describe(contents.tag), tuple(map(update, contents.options)))
            assert isinstance(contents, Structure)
            items = tuple(kept[id(item)] if id(item) in kept else to.describe(item) for item in contents.items)
            return Overwrite(self._owners[ref], contents.detail, items, ref.id)

        return update(self.b.heap.contents(ref))

    def changed_objects(self) -> list[Ref]:
        now, before = self.b.heap.objects, self.b.heap.imported
        return [ref for ref in self._owners if now.get(ref.id, before[ref.id]) is not before[ref.id]]

    def holders(self, ref: Ref) -> list[Ref]:
        """The caller's objects that show a change to `ref`: itself, or those that the program has put it in."""

        def reaches(value: Value, seen: set[Ref]) -> bool:
            if isinstance(value, Ref):
                if value == ref or value.is_callers or value in seen:
                    return value == ref
                seen.add(value)
                value = self.b.heap.objects[value.id]
            return any(reaches(part, seen) for part in parts_of(value))

        if ref.is_callers:
            return [ref]
        return [holder for holder in self.changed_objects() if reaches(self.b.heap.objects[holder.id], set())]


def _is_constant(value: Any) -> bool:
    """Whether being the same object is all that matters about it."""
    if type(value) is tuple:
        return all(map(_is_constant, value))
    if type(value) in SCALAR_TYPES or isinstance(value, ModuleType | type | str | np.dtype | enum.Enum | None):
        return True
    return callable(value) and isinstance(described := Scan().describe(value), Fixed) and not described.state
