"""A version's guards, as steps that native code follows.

The steps are modelled on one call, and admit only calls that a scan and the guards would admit too. They may admit
fewer: whatever is not known here is Inexpressible, and leaves such calls to Python.
"""

from __future__ import annotations

import dataclasses
import functools
import gc
from collections.abc import Sequence
from types import BuiltinMethodType, CellType, FunctionType, MappingProxyType, MethodType
from typing import Any, NamedTuple

import numpy as np

from anfray.api.custom_gradients import Derivative, custom_vjp
from anfray.backends.cpu.entry import ABSENT, Inexpressible, Register, Steps
from anfray.boundary.classes import is_generator_class, is_named_tuple, is_plain_class
from anfray.boundary.guards import Guards, matches
from anfray.boundary.overlaps import Claim
from anfray.boundary.scan import UNREAD, Again, JitWrapper, Leaf, Scan, Scanned
from anfray.boundary.structure import (
    SPARSE_PARTS,
    UNBOUND,
    Cell,
    Compound,
    Fixed,
    Function,
    Global,
    Identity,
    Method,
    Placed,
    attributes_of,
    fingerprint,
    is_sparse_class,
)
from anfray.ir.types import SCALAR_TYPES, ArrayType, may_overlap_itself, type_of_array, with_run_time_dims

_KNOWN_GUARDS = {"arguments", "scanned", "variables", "fixed", "functions", "constants", "apart", "wanted"}
_PARTS = {slice: ("start", "stop", "step"), range: ("start", "stop", "step"), MethodType: ("__func__", "__self__")}


class Held(NamedTuple):
    """A register, and what it holds in the call at hand."""

    register: Register
    value: Any


def _require(condition: object) -> None:
    if not condition:
        raise Inexpressible


def _dict_of(variable: Global) -> dict[str, Any]:
    _require(type(variable) is Global)
    namespace: dict[str, Any] = variable.namespace
    if type(variable.namespace) is MappingProxyType:  # A class's.
        (namespace,) = gc.get_referents(namespace)
    _require(type(namespace) is dict)
    return namespace


def _is_function(value: Any) -> bool:
    return isinstance(value, FunctionType | JitWrapper | functools.partial)


class Checks:
    """Writes them. Afterwards, `leaves` and `objects` are those that a scan would give."""

    def __init__(self, steps: Steps, any_size: bool) -> None:
        self._steps, self._any_size = steps, any_size
        self.leaves: list[Held] = []
        self.objects: list[Held] = []

    def write(self, guards: Guards, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        _require(not any(getattr(guards, f.name) for f in dataclasses.fields(guards) if f.name not in _KNOWN_GUARDS))
        steps = self._steps
        given = list(map(Held, steps.arguments, (*args, *kwargs.values())))
        if kwargs:
            given.insert(len(args), Held(steps.keywords, tuple(kwargs)))
        else:
            steps.is_object(steps.keywords, None)
        self._all(guards.arguments, given)
        for variable, described in zip(guards.scanned, guards.variables, strict=True):
            found = steps.look_up(steps.load_object(_dict_of(variable)), variable.name)
            _require((value := variable.get()) is not UNBOUND)
            self._one(described, Held(found, value))
        for position, constant in guards.constants.items():
            _require(fingerprint(self.leaves[position].value) == constant)
            self._stays(self.leaves[position])
        for cls in dict.fromkeys(type(each.value) for each in self.objects if not _is_function(each.value)):
            steps.are_distinct([each.register for each in self.objects if type(each.value) is cls])
        for claims in guards.apart:
            self._apart(claims)
        steps.holds(
            [(_dict_of(each), each.name, ABSENT if value is UNBOUND else value) for each, value in guards.fixed]
        )
        for function, code in guards.functions:
            steps.has_code(function, code)
        self._compare_with_scan(guards, args, kwargs)

    def _compare_with_scan(self, guards: Guards, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Results and host actions find values by their positions in a scan, so a difference must mean no entry."""
        arguments = Scan(wanted=guards.wanted)
        arguments.add_arguments(args, kwargs)
        if (scan := guards.admit(arguments, self._any_size)) is None:
            raise Inexpressible
        for scanned, held in ((scan.leaves, self.leaves), (scan.objects, self.objects)):
            _require(list(map(id, scanned)) == [id(each.value) for each in held])

    def _apart(self, claims: Sequence[Claim]) -> None:
        held = [self.leaves[claim.position] for claim in claims]
        if is_generator_class(type(held[0].value)):  # Two may share their source of bits, or that its seeds.
            self._steps.are_distinct([part for each in held for part in self._generator_parts(each)])
            return
        _require(all(type(each.value) is np.ndarray for each in held))
        self._steps.are_apart([(self.leaves[at].register, group, written) for at, group, written in claims])

    def _generator_parts(self, held: Held) -> list[Register]:
        if not hasattr(held.value, "_bit_generator"):
            return [held.register]
        (bits,) = self._members(held, "_bit_generator")
        (seeds,) = self._members(bits, "_seed_seq")
        if seeds.value is None:
            self._stays(seeds)
        return [each.register for each in (bits, seeds) if each.value is not None]

    def _all(self, described: Sequence[Scanned], held: Sequence[Held]) -> None:
        _require(len(described) == len(held))
        for pair in zip(described, held, strict=True):
            self._one(*pair)

    def _one(self, described: Scanned, held: Held) -> None:
        if described is UNREAD:
            return
        if isinstance(held.value, JitWrapper):
            self._jitted(described, held)
        elif type(described) is Leaf:
            self._leaf(described, held)
        elif type(described) is Fixed:
            _require(described.state is None and fingerprint(held.value) == fingerprint(described.value))
            self._stays(held)
        elif type(described) is Again:
            self._steps.are_same(held.register, self.objects[described.number].register)
        elif type(described) is Compound:
            self._compound(described, held)
        else:
            raise Inexpressible

    def _stays(self, held: Held) -> None:
        """It keeps its fingerprint."""
        cls: Any = type(held.value)
        if cls is tuple:
            for item in self._items(held):
                self._stays(item)
        elif cls in (int, str, bytes) or isinstance(held.value, np.dtype):
            self._steps.equals(*held)
        elif cls in SCALAR_TYPES and cls is not bool:
            self._steps.has_bits(*held)
        else:
            self._steps.is_object(*held)

    def _leaf(self, compiled: Leaf, held: Held) -> None:
        cls: Any = type(held.value)
        _require(cls is np.ndarray or cls in SCALAR_TYPES or is_generator_class(cls))
        _require(matches([compiled], [Scan().describe(held.value)], self._any_size))
        if isinstance(compiled.type, ArrayType):
            self._array(with_run_time_dims(compiled.type) if self._any_size else compiled.type, held)
        elif cls is int and not compiled.is_big:
            self._steps.is_int64(held.register)
        else:
            self._steps.has_class(held.register, cls)
        if hasattr(held.value, "__dict__"):  # A random.Random, which must gain no attributes.
            self._values(*self._members(held, "__dict__"))
        self.leaves.append(held)

    def _array(self, compiled: ArrayType, held: Held) -> None:
        """Other sizes are admitted only with this array's own packing, as a version may exist that suits theirs."""
        array, exact = held.value, type_of_array(held.value)
        distances = [abs(array.strides[axis]) for axis in compiled.order if array.shape[axis] != 1]
        is_sorted = distances == sorted(distances, reverse=True)
        is_ordered = array.size == 0 or (
            is_sorted and not may_overlap_itself(array.itemsize, array.shape, array.strides)
        )
        if is_ordered and not compiled.repeated and exact.packing >= compiled.packing:
            self._steps.is_array(*held, compiled.shape, compiled.order, exact.packing)
        else:
            self._steps.is_array(*held, array.shape, compiled.order, None)

    def _compound(self, described: Compound, held: Held) -> None:
        cls: Any = type(held.value)
        detail: Any = None
        kind = {CellType: Cell, FunctionType: Function, MethodType: Method}.get(cls, cls)
        if cls in (list, dict, CellType) or (described.cls is cls and is_plain_class(cls) and not is_named_tuple(cls)):
            self.objects.append(held)
        if cls in (tuple, list) or is_named_tuple(cls):
            items = self._items(held)
        elif cls is dict:
            detail, items = tuple(held.value), self._values(held)
        elif cls is FunctionType:
            return self._function(described, held, held)
        elif cls is BuiltinMethodType and described.cls is Method:  # Such as `random.random`.
            self._steps.is_object(*held)
            return self._all(described.items[1:], self._members(held, "__self__"))
        elif cls is CellType:
            _require(described.items != (Fixed(UNBOUND),))
            items = self._members(held, "cell_contents")
        elif cls in _PARTS:
            items = self._members(held, *_PARTS[cls])
        elif cls is functools.partial:
            self.objects.append(held)
            function, args, keywords = self._members(held, "func", "args", "keywords")
            detail, items = tuple(keywords.value), [function, *self._items(args), *self._values(keywords)]
        elif is_sparse_class(cls):
            self.objects.append(held)
            items = self._attributes(held, *SPARSE_PARTS)
        elif cls in (Derivative, custom_vjp):
            items = self._items(*self._attributes(held, "parts" if cls is Derivative else "_parts"))
        else:
            _require(is_plain_class(cls))
            detail, items = self._instance(held)
        _require(described.cls is kind and described.detail == detail)
        return self._all(described.items, items)

    def _instance(self, held: Held) -> tuple[tuple[str, ...], list[Held]]:
        cls, own = type(held.value), getattr(held.value, "__dict__", {})
        declared = [vars(base).get("__slots__", ()) for base in cls.__mro__]
        slots = [name for name in attributes_of(held.value) if name not in own]
        names = {name for each in declared for name in ([each] if isinstance(each, str) else each)}
        _require(len(slots) == len(names - {"__dict__", "__weakref__"}))  # One that is not set might be later.
        items = self._members(held, *slots, *["__dict__"] * hasattr(held.value, "__dict__"))
        return (*slots, *own), items[: len(slots)] + [x for each in items[len(slots) :] for x in self._values(each)]

    def _function(self, described: Compound, held: Held, given_as: Held) -> None:
        self.objects.append(given_as)
        names = "__code__", "__globals__", "__defaults__", "__kwdefaults__", "__closure__"
        code, namespace, defaults, keywords, cells = self._members(held, *names)
        _require(described.cls is Function and described.detail == (Identity(code.value), Identity(namespace.value)))
        for each in (code, namespace, *(part for part in (defaults, keywords) if part.value is None)):
            self._steps.is_object(*each)
        positional, named, *captured = described.items
        self._all(positional.items, [] if defaults.value is None else self._items(defaults))
        _require([pair.items[0] for pair in named.items] == list(map(Fixed, keywords.value or ())))
        self._all([pair.items[1] for pair in named.items], [] if keywords.value is None else self._values(keywords))
        return self._all(captured, [] if cells.value is None else self._items(cells))

    def _jitted(self, described: Scanned, held: Held) -> None:
        function, target = self._attributes(held, "_function", "_asked_target")
        if target.value is None:
            self._stays(target)
            if type(function.value) is FunctionType and type(described) is Compound:
                self._function(described, function, held)
            else:
                self._one(described, function)
        elif type(described) is Compound and described.cls is Placed:
            self._all(described.items, [function, target])
        else:
            raise Inexpressible

    # Each of these checks the class of the whole, and loads its parts.

    def _items(self, whole: Held) -> list[Held]:
        items = list(whole.value)
        return list(map(Held, self._steps.load_items(whole.register, type(whole.value), len(items)), items))

    def _values(self, whole: Held) -> list[Held]:
        entries = dict(whole.value)
        return list(map(Held, self._steps.load_values(whole.register, entries), entries.values()))

    def _members(self, whole: Held, *names: str) -> list[Held]:
        register, cls = whole.register, type(whole.value)
        self._steps.has_class(register, cls)
        return [Held(self._steps.load_member(register, cls, name), getattr(whole.value, name)) for name in names]

    def _attributes(self, whole: Held, *names: str) -> list[Held]:
        (own,) = self._members(whole, "__dict__")
        _require(own.value.keys() >= set(names))
        return [Held(self._steps.look_up(own.register, name), own.value[name]) for name in names]
