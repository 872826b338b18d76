"""The compiled function's side of the caller's world: reading its values, and writing to its objects and globals."""

from __future__ import annotations

import enum
from collections.abc import Collection, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from anfray.api.resident import Resident
from anfray.frontend.builder import Builder
from anfray.frontend.forms import Compound, Form
from anfray.frontend.inputs import Known, Leaf, Scan, Unsupported, Variable, attributes_of, cell_value
from anfray.frontend.recipes import Cookbook, FromObjects, Ingredients, Itself, Pick, Recipe, object_number, object_ref
from anfray.frontend.runtime_lists import learn_forms
from anfray.frontend.source import Code, code_of
from anfray.frontend.values import UNBOUND, Cell, Function, Identity, Ref, Struct, Union, Value, is_known
from anfray.ir.nodes import Node
from anfray.ir.types import BOOL, SCALAR_TYPES, ArrayType, ObjectType, ScalarType, with_run_time_dims


@dataclass
class Dependencies:
    """All that compiled code assumes of the caller, besides the tokens of the scan."""

    fixed: list[tuple[Variable, Any]] = field(default_factory=list)  # Each must still be this very object.
    functions: list[tuple[FunctionType, Any]] = field(default_factory=list)  # Each must still have this code.
    scanned: list[Variable] = field(default_factory=list)  # These are scanned after the arguments, in order.
    constants: list[int] = field(default_factory=list)  # The leaves that must keep their values.


@dataclass(frozen=True)
class Options:
    run_time_dims: bool  # Whether to compile for arrays of any size, or for the sizes at hand.
    varying: Container[Hashable]  # The variables that have been seen to change between calls.
    growing: Collection[Hashable] = ()  # The places of the caller's lists that have been run-time lists before.


def _is_simple_function(value: Any) -> bool:
    return type(value) is FunctionType and not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)


class Caller:
    def __init__(self, b: Builder, scan: Scan, options: Options) -> None:
        self.b, self.scan, self.options = b, scan, options
        self.dependencies = Dependencies()
        self.parameters: dict[Node, int] = {}  # The position of each input among the scan's leaves.
        self._variables: dict[Hashable, Ref] = {}
        self._owners: dict[int, Variable] = {}
        self._objects: list[Value] = []
        self._codes: dict[Hashable, Code] = {}
        self._tokens_read = self._leaves_read = 0
        self._place: tuple[Hashable, int] = (None, 0)

    def read(self, name: str = "") -> Value:
        """The next value of the scan."""
        token: Any = self.scan.tokens[self._tokens_read]
        self._tokens_read += 1
        if isinstance(token, Leaf):
            return self._leaf(token, name)
        if isinstance(token, Known):
            return token.value
        form, *rest = token
        if form == "again":
            return self._objects[rest[0]]
        if form == "unsupported":
            return Unsupported(*rest)
        if form == "list":
            return self._runtime_list(rest[0], name)
        cls, detail, count = rest
        if form == "object":
            ref = object_ref(len(self._objects), cls)
            self.b.tables.sites[ref.id] = (Identity(self.scan.objects[len(self._objects)]),)
            self._objects.append(ref)
            items = tuple(self.read(name) for _ in range(count))
            self.b.tables.imported[ref.id] = Struct(cls, items, detail and detail[0])
            return ref
        items = tuple(self.read(name) for _ in range(count))
        if cls is Function:
            detail = self._code(detail[0].value, detail[1].value)
        return items if cls is tuple else Struct(cls, items, detail)

    def _runtime_list(self, levels: Sequence[Collection[Form]], name: str) -> Value:
        site = Identity(self.scan.objects[len(self._objects)])
        types = [
            ObjectType(list, self.b.hints.lists.kind((site, depth) if depth else site)) for depth in range(len(levels))
        ]

        def typed(form: Form) -> Form:
            if isinstance(form, Compound):
                return replace(form, items=tuple(map(typed, form.items)))
            return types[form.detail] if isinstance(form, ObjectType) and form.cls is list else form

        for type_, forms in zip(types, levels, strict=True):
            learn_forms(self.b, type_, map(typed, sorted(forms, key=repr)))
        self._tokens_read += 1
        self._objects.append(self._leaf(Leaf(types[0]), name))
        return self._objects[-1]

    def _code(self, code: CodeType, namespace: dict[str, Any]) -> Code:
        key = id(code), id(namespace)
        if key not in self._codes:
            self._codes[key] = code_of(code, namespace)
        return self._codes[key]

    def _leaf(self, leaf: Leaf, name: str) -> Value:
        position = self._leaves_read
        self._leaves_read += 1
        place = self._place[0], position - self._place[1]
        type_ = leaf.type
        if isinstance(type_, ArrayType) and self.options.run_time_dims:
            type_ = with_run_time_dims(type_)
        parameter = self.b.root.add_parameter(type_, name)
        self.parameters[parameter] = position
        if place in self.b.hints.constant_inputs:
            self.dependencies.constants.append(position)
            return self.scan.leaves[position]
        if isinstance(type_, ScalarType):
            self.b.tables.scalar_inputs[parameter] = place
        if type_ == BOOL:
            self.b.hints.flags.add(place)
        return parameter

    def variable(self, namespace: Mapping[str, Any], name: str, owner: Any = None) -> Ref:
        """The cell of a variable. `owner` stands for a namespace that is a new object each time, as a class's is."""
        key = (id(namespace if owner is None else owner), name)
        if key not in self._variables:
            variable = Variable(namespace, name, key)
            ref = self._variables[key] = Ref(-2 * len(self._owners) - 2, Cell)
            self._owners[ref.id] = variable
            self.b.tables.imported[ref.id] = Struct(Cell, (self._read_variable(variable),))
        return self._variables[key]

    def _read_variable(self, variable: Variable) -> Value:
        value = variable.get()
        if variable.key not in self.options.varying:
            if _is_constant(value):
                self.dependencies.fixed.append((variable, value))
                return value
            if _is_simple_function(value):
                self.dependencies.fixed.append((variable, value))
                self.dependencies.functions.append((value, value.__code__))
                return Struct(Function, ((), ()), self._code(value.__code__, value.__globals__))
        self.dependencies.scanned.append(variable)
        self._place = (variable.key, self._leaves_read)
        self.scan.add_variable(variable.key, value)
        return self.read(variable.name)

    def cookbook(self, *, as_numpy: bool) -> Cookbook:
        """For recipes that the caller's process follows. With `as_numpy`, arrays on devices are fetched."""
        leaves = self.scan.leaves
        given = {
            node: position
            for node, position in self.parameters.items()
            if not (as_numpy and isinstance(leaves[position], Resident))
        }
        return Cookbook(self.b, given)

    def write_back(self, ref: Ref, cookbook: Cookbook) -> Recipe:
        """A recipe whose making gives one of the caller's objects its current contents."""
        owner = Itself(self._owners[ref.id]) if ref.id in self._owners else FromObjects(object_number(ref))
        before = self.b.tables.imported[ref.id]

        def update(contents: Value) -> Recipe:
            if isinstance(contents, Union):
                return Pick(cookbook.recipe(contents.tag), tuple(map(update, contents.options)))
            kept = {id(item): index for index, item in enumerate(before.items) if not is_known(item)}
            items = tuple(kept[id(item)] if id(item) in kept else cookbook.recipe(item) for item in contents.items)
            return Overwrite(owner, contents.detail, items, ref.id)

        return update(self.b.contents(ref))

    def changed_objects(self) -> list[Ref]:
        every = (ref for ref in (*self._objects, *self._variables.values()) if isinstance(ref, Ref))
        imported = self.b.tables.imported
        return [ref for ref in every if self.b.heap.get(ref.id, imported[ref.id]) is not imported[ref.id]]

    def holders(self, ref: Ref) -> list[Ref]:
        """The caller's objects that show a change to `ref`: itself, or those that the program has put it in."""

        def reaches(value: Value, seen: set[Ref]) -> bool:
            if isinstance(value, Ref):
                if value == ref or value.id < 0 or value in seen:
                    return value == ref
                seen.add(value)
                value = self.b.heap[value.id]
            parts = value.options if isinstance(value, Union) else value.items if isinstance(value, Struct) else value
            return type(parts) is tuple and any(reaches(part, seen) for part in parts)

        if ref.id < 0:
            return [ref]
        return [holder for holder in self.changed_objects() if reaches(self.b.heap[holder.id], set())]


def _is_constant(value: Any) -> bool:
    """Whether being the same object is all that matters about it."""
    if type(value) is tuple:
        return all(map(_is_constant, value))
    if type(value) in SCALAR_TYPES or isinstance(value, ModuleType | type | str | np.dtype | enum.Enum | None):
        return True
    scan = Scan()
    if callable(value):
        scan.add(value)
    return bool(scan.tokens) and isinstance(scan.tokens[0], Known) and not scan.tokens[0].state


@dataclass(frozen=True, slots=True)
class Overwrite(Recipe):
    """Gives one of the caller's objects new contents. An int stands for the item that was there when it called."""

    owner: Recipe
    keys: Any
    items: tuple[Recipe | int, ...]
    id: int

    def make(self, using: Ingredients) -> None:
        owner = self.owner.make(using)
        original = using.originals.setdefault(self.id, _items_of(owner))
        items = [original[item] if isinstance(item, int) else item.make(using) for item in self.items]
        if isinstance(owner, list):
            owner[:] = items
        elif isinstance(owner, dict):
            owner.clear()
            owner.update(zip(self.keys, items, strict=True))
        elif isinstance(owner, Variable):
            owner.namespace[owner.name] = items[0]
            if items[0] is UNBOUND:
                del owner.namespace[owner.name]
        elif self.keys is None:
            owner.cell_contents = items[0]
            if items[0] is UNBOUND:
                del owner.cell_contents
        else:
            for name in attributes_of(owner).keys() - set(self.keys):
                object.__delattr__(owner, name)
            for name, item in zip(self.keys, items, strict=True):
                object.__setattr__(owner, name, item)


def _items_of(owner: Any) -> list[Any]:
    if isinstance(owner, list | dict):
        return list(owner.values() if isinstance(owner, dict) else owner)
    if isinstance(owner, Variable):
        return [owner.get()]
    return [cell_value(owner)] if isinstance(owner, CellType) else list(attributes_of(owner).values())
