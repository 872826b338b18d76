"""The compiled function's side of the caller's world: reading its values, and finding them again."""

from __future__ import annotations

import builtins
import enum
import functools
import operator
from collections.abc import Callable, Collection, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.api.resident import Resident
from anfray.boundary.classes import builtin
from anfray.boundary.containers import is_container
from anfray.boundary.guards import Guards, is_nan
from anfray.boundary.reconstruct import FromObjects, Reconstruction, everything_in
from anfray.boundary.scan import UNLIMITED, Again, Leaf, SameArray, Scan, Scanned, Unsupported, inputs_in
from anfray.boundary.structure import (
    UNBOUND,
    Cell,
    Compound,
    Fixed,
    Function,
    Global,
    Identity,
    fingerprint,
    is_mutable,
    with_leaves,
)
from anfray.boundary.survey import Contents, Findings, survey
from anfray.frontend.builder import Builder, ScalarInput
from anfray.frontend.library import kinds
from anfray.frontend.library.own_containers import made_again
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.syntax.source import Code, code_of
from anfray.frontend.values.base import Ref, Structure, Value, reference, structure
from anfray.ir.nodes import Node
from anfray.ir.terms import Handle
from anfray.ir.types import BOOL, SCALAR_TYPES, ArrayType, ScalarType, Type, with_run_time_dims


@dataclass(frozen=True)
class Options:
    run_time_dims: bool  # Whether to compile for arrays of any size, or for the sizes at hand.
    varying: Container[Hashable] = ()  # The variables that have been seen to change between calls.
    growing: Collection[Hashable] = ()  # The places of the caller's containers that have been run-time ones before.
    wanted: frozenset[str] = frozenset()  # The attributes that it has read before: see `Scan`.
    is_strict: bool = True  # Otherwise Python takes over what is refused, so there may be more reasons to refuse.
    gradients_call_python: bool = False  # For what cannot be compiled, and is off their path.
    room: int = UNLIMITED  # For the scan. With a limit there, translating has one too.
    shares_callees: bool = False  # Only for a CPU: calls cost other devices more.
    fixes_sizes: bool = False  # Whether the int inputs that shapes depend on are compiled in, as spreading needs.
    fixes_positions: bool = True  # With them, those that only indices depend on.
    is_for_a_file: bool = False  # Then what the function reads, other than its weights, is fixed for good.
    survey: Callable[..., Findings] = survey  # See `Scan`.
    supervisor: Any = None  # An `interpreter.Supervisor`.


def _is_simple_function(value: Any) -> bool:
    return type(value) is FunctionType and not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)


class Caller:
    def __init__(self, b: Builder, scan: Scan, options: Options) -> None:
        self.b, self.scan, self.options = b, scan, options
        b.is_on_the_host = options.shares_callees and not any(leaf.device for leaf in inputs_in(scan.described))
        self.guards = Guards(list(scan.described))
        self.parameters: dict[Node, int] = {}  # The position of each input among the scan's leaves.
        self._objects: list[Value] = []  # By their numbers in the scan.
        self.sources: dict[Ref, Reconstruction] = {}  # Where the real one is found, for each object and variable.
        self._functions: dict[Code, list[tuple[Structure, Reconstruction]]] = {}  # Likewise, by their code.
        self._partials: list[tuple[Structure, Reconstruction]] = []
        self.is_own: Mapping[int, bool] = {}  # As a `Slice` has it.
        self._has_nan = False  # In a run-time container.
        self._relied_on: set[Hashable] = set()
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
            case SameArray(position):
                return self.b.term(self.b.root.parameters[position])
            case Contents():
                return self._container(described, name)
            case Unsupported():
                return described
        cls, detail, items = described
        is_numbered = is_mutable(cls) or cls in (Function, functools.partial)
        heap, is_own = self.b.heap, is_numbered and self.is_own.get(id(self.scan.objects[len(self._objects)]), False)
        if is_mutable(cls):
            ref = reference(next(heap.ids), cls) if is_own else self._new_ref(cls, FromObjects(len(self._objects)))
            heap.sites[ref.id] = (Identity(self.scan.objects[len(self._objects)]),)
            self._objects.append(ref)
            contents = tuple(self.read(item, name) for item in items)
            (heap.objects if is_own else heap.imported)[ref.id] = structure(cls, contents, detail and tuple(detail))
            return ref
        if cls in (Function, functools.partial):
            source = FromObjects(len(self._objects))
            self._objects.append(None)  # Nothing refers to it by number: a function is described each time.
            values = tuple(self.read(item, name) for item in items)
            if cls is Function:
                return self._function(values, detail[0].value, detail[1].value, None if is_own else source)
            if is_own:
                return structure(cls, values, detail)
            self._partials.append((structure(cls, values, detail), source))
            return self._partials[-1][0]
        values = tuple(self.read(item, name) for item in items)
        if cls is np.memmap:
            self.b.maps.inputs += [each.node for each in values if isinstance(each, Handle)]
            return values[0]
        return values if cls is tuple else structure(cls, values, detail)

    def _new_ref(self, cls: Any, owner: Reconstruction) -> Ref:
        ref = reference(-1 - len(self.sources), cls)
        self.sources[ref] = owner
        return ref

    def _container(self, contents: Contents, name: str) -> Value:
        b, site = self.b, Identity(self.scan.objects[len(self._objects)])
        types = [
            kinds.type_at(b, cls, (site, number) if number else site) for number, (cls, _) in enumerate(contents.kinds)
        ]

        def typed(leaf: Type) -> Type:
            return types[leaf.detail] if is_container(leaf) else leaf

        for type_, (_, forms) in zip(types, contents.kinds, strict=True):
            kinds.learn_forms(b, type_, (with_leaves(form, typed) for form in sorted(forms, key=repr)))
            parts = (part for form in forms for part in everything_in(form) if isinstance(part, Compound))
            b.heap.records.update(part.detail for part in parts if part.cls is dict)
        b.heap.callers_containers.update(types)
        self._has_nan |= contents.has_nan
        is_own = self.is_own.get(id(site.value), False)
        given = self._leaf(types[0], name)
        self._objects.append(made_again(b, given, len(self._objects)) if is_own and _is_flat(contents) else given)
        return self._objects[-1]

    def _function(
        self, items: tuple[Value, ...], code: CodeType, namespace: dict[str, Any], source: Reconstruction | None
    ) -> Structure:
        key = id(code), id(namespace)
        if key not in self._codes:
            self._codes[key] = code_of(code, namespace)
        function = structure(Function, items, self._codes[key])
        if source is not None:
            self._functions.setdefault(function.detail, []).append((function, source))
        return function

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

    def as_constant(self, value: Value) -> Value:
        """Compile in the numbers of an input that has just been read."""
        if type(value) is tuple:
            return tuple(map(self.as_constant, value))
        if not isinstance(value, Handle):
            return value
        given = self.scan.leaves[position := self.parameters[value.node]]
        self.guards.constants[position] = fingerprint(given)
        return given

    def variable(self, namespace: Mapping[str, Any], name: str, owner: Any = None) -> Ref:
        """The cell of a variable. `owner` stands for a namespace that is a new object each time, as a class's is."""
        key = (id(namespace if owner is None else owner), name)
        if key not in self._variables:
            variable = Global(namespace, name, key)
            ref = self._variables[key] = self._new_ref(Cell, Fixed(variable))
            self.b.heap.imported[ref.id] = structure(Cell, (self._read_variable(variable),))
        return self._variables[key]

    def rely_on(self, owner: Any, name: str) -> None:
        namespace = owner if type(owner) is dict else vars(owner)
        variable = Global(namespace, name, (id(owner if isinstance(owner, type) else namespace), name))
        if variable.key not in self._relied_on:
            self._relied_on.add(variable.key)
            self.guards.fixed.append((variable, variable.get()))

    def rely_on_no_nan(self, numbers: Sequence[Node]) -> bool:
        if all(node in self.parameters for node in numbers):
            groups = {tuple(self.parameters[node] for node in numbers)}
        else:
            if self._has_nan:
                return False
            cls = getattr(numbers[0].type, "cls", None)
            groups = {(position,) for position, leaf in enumerate(self.scan.leaves) if type(leaf) is cls}
        self.guards.not_all_nan |= groups
        return not any(all(is_nan(self.scan.leaves[position]) for position in group) for group in groups)

    def _read_variable(self, variable: Global) -> Value:
        value, guards = variable.get(), self.guards
        if variable.namespace is vars(builtins) and value is not UNBOUND and builtin(variable.name) is not value:
            guards.fixed.append((variable, value))
            return builtin(variable.name)
        if variable.key not in self.options.varying:
            if _is_constant(value):
                guards.fixed.append((variable, value))
                return value
            if _is_simple_function(value):
                guards.fixed.append((variable, value))
                guards.functions.append((value, value.__code__))
                return self._function(((), ()), value.__code__, value.__globals__, Fixed(value))
        self._place = (variable.key, len(self.parameters))
        self.scan.add_variable(variable)
        guards.scanned.append(variable)
        guards.variables.append(self.scan.described[-1])
        return self.read(guards.variables[-1], variable.name)

    def reconstructor(self, *, as_numpy: bool) -> Reconstructor:
        """For what the caller's process will make. With `as_numpy`, arrays on devices are fetched."""
        leaves = self.scan.leaves
        inputs = {x: at for x, at in self.parameters.items() if not (as_numpy and isinstance(leaves[at], Resident))}
        objects = {ref: owner.position for ref, owner in self.sources.items() if isinstance(owner, FromObjects)}
        made = Reconstructor(self.b, inputs, objects, self.original)
        made.every_input = self.parameters
        return made

    def original(self, value: Ref | Structure) -> Reconstruction | None:
        """Where the real object or function is found, if it is the caller's."""
        if isinstance(value, Ref):
            return self.sources.get(value)
        if value.cls is functools.partial:
            return next((source for partial, source in self._partials if partial is value), None)
        # Where paths meet, a function is made anew from its parts. Its cells then tell it from others with its code.
        known = self._functions.get(value.detail, [])
        found = [source for function, source in known if function is value] or [
            source for function, source in known if all(map(operator.is_, function.items[2:], value.items[2:]))
        ]
        if known and (not found or any(source != found[0] for source in found)):
            problem = f"one of several functions named {value.detail.name} cannot leave compiled code"
            raise Refusal(problem, "give its position or its key instead")
        return found[0] if found else None


def _is_flat(contents: Contents) -> bool:
    """Whether it is a list or a dict whose items have no identity that a copy of it would lose."""
    (cls, forms), *inner = contents.kinds
    parts = (part for form in forms for part in everything_in(form) if isinstance(part, Compound))
    return cls in (list, dict) and not inner and not any(is_mutable(part.cls) for part in parts)


def _is_constant(value: Any) -> bool:
    """Whether being the same object is all that matters about it."""
    if type(value) is tuple:
        return all(map(_is_constant, value))
    if type(value) in SCALAR_TYPES or issubclass(
        type(value), ModuleType | type | str | np.dtype | enum.Enum | NoneType
    ):
        return True
    return callable(value) and isinstance(described := Scan().describe(value), Fixed) and not described.state
