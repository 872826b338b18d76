"""Scanning the caller's values, which every call does.

A scan describes each argument and global, and collects the leaves that compiled code is given. Two calls with equal
descriptions can run the same code.
"""

from __future__ import annotations

import enum
import functools
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass
from types import CellType, FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np

from anfray.api.custom_gradients import Derivative, custom_vjp
from anfray.api.errors import MOVE_IT_OUT, Refusal
from anfray.api.resident import Resident, ResidentSparse, Split
from anfray.api.targets import PLACED, Target
from anfray.boundary import structure
from anfray.boundary.classes import (
    has_own,
    is_generator_class,
    is_in,
    is_library,
    is_named_tuple,
    is_plain_class,
    is_standard,
    is_standard_generator,
    is_stock_distribution,
)
from anfray.boundary.containers import CONTAINERS
from anfray.boundary.pauses import Slice
from anfray.boundary.structure import Cell, Compound, Fixed, Identity, Method, Placed, attributes_of, fingerprint
from anfray.boundary.survey import Contents, Findings, Formless, survey
from anfray.ir.types import DTYPES, INT, SCALAR_TYPES, ArrayType, ObjectType, Type, array_type, type_of_layout

MAX_FIXED_LIST = 256  # A list of more numbers than this is one run-time value, not a value per element.
UNLIMITED = sys.maxsize
_DLPACK_CUDA = 2
_INSIDE, _COMPILED_IN = -1, -2
_ROOM_FOR_AN_ITEM = 3


@dataclass(eq=False, slots=True)
class Leaf:
    """A run-time input. Leaves are interned, so that they hash quickly."""

    type: Type
    device: Target | None = None
    is_big: bool = False  # Of an int: whether it may need more than 64 bits.
    split: Split | None = None


@dataclass(frozen=True, slots=True)
class Unsupported:
    """Stands for a value that compiled code can pass along, but not use."""

    what: str
    advice: str


UNREAD = Unsupported("a list, a dict or a string that is reached through its whole object", "read it by its name")
_CHANGING = frozenset((*CONTAINERS, str))


@dataclass(frozen=True, slots=True)
class Again:
    """A mutable object that the scan has described already."""

    number: int


@dataclass(frozen=True, slots=True)
class SameArray:
    """One that is a leaf already. Only a resumed call looks for these, as its variables are often its inputs."""

    position: int


Scanned: TypeAlias = Compound | Fixed | Leaf | Contents | Again | SameArray | Unsupported

# NamedTuple's own constructor takes twice as long.
_compound: Callable[[tuple[Any, ...]], Compound] = functools.partial(tuple.__new__, Compound)


class JitWrapper:
    """The base of jitted functions. Compiled code that calls one inlines its Python function."""

    _function: Callable[..., Any]
    _asked_target: Target | None
    _is_left_to_python = False  # For some call so far.


_SCALAR_LEAVES = {cls: Leaf(type_) for cls, type_ in SCALAR_TYPES.items()}
_BIG_INT = Leaf(INT, is_big=True)
_array_leaves: dict[Hashable, Leaf] = {}
_object_leaf = functools.cache(lambda cls: Leaf(ObjectType(cls)))


class Scan:
    """`growing` names the containers to take as one input each: by identity, or by place, which holds for later calls.
    If it has the class `dict`, so are the dicts inside them.

    `wanted` names the attributes whose lists, dicts, sets and strings to look at, unless all are. A history that grows
    would otherwise be walked at each call, and make a new version of code that never reads it.

    `room` is how many more items it may look at. Beyond that it refuses, as Python would not have had to look.

    If it `is_only_one`, as for a saved program, no later call will ask whether the values have changed.
    """

    __slots__ = (
        "arrays",
        "described",
        "growing",
        "is_only_one",
        "leaves",
        "numbers",
        "objects",
        "origin",
        "places",
        "room",
        "survey",
        "surveying",
        "wanted",
    )

    def __init__(
        self,
        growing: Container[Hashable] = (),
        room: int = UNLIMITED,
        wanted: Container[str] | None = None,
        survey: Callable[..., Findings] = survey,
        is_only_one: bool = False,
    ) -> None:
        self.is_only_one = is_only_one
        self.arrays: dict[int, int] | None = None  # For `SameArray`: their positions, by id.
        self.described: list[Scanned] = []  # One for each argument or variable. Keywords' names precede their values.
        self.leaves: list[Any] = []
        self.objects: list[Any] = []  # Functions and mutable objects, which the program may hand back or change.
        self.numbers: dict[int, int] = {}  # Their positions, by id. Or _INSIDE a run-time container, or _COMPILED_IN.
        self.growing, self.room, self.wanted = growing, room, wanted
        self.origin: tuple[Hashable, int] = (None, 0)  # The variable being scanned, and the count of objects before it.
        self.places: tuple[Hashable, ...] = ()  # Of the containers that `growing` named.
        self.survey, self.surveying = survey, 0.0  # The latter is what that has taken, in nanoseconds.

    def continued(self) -> Scan:
        """A scan that goes on from this one's leaves and objects, with descriptions of its own."""
        scan = Scan(self.growing, self.room, self.wanted, self.survey, self.is_only_one)
        scan.surveying, scan.arrays = self.surveying, self.arrays and dict(self.arrays)
        scan.leaves, scan.objects, scan.numbers = list(self.leaves), list(self.objects), dict(self.numbers)
        return scan

    def add_variable(self, variable: structure.Global) -> None:
        self.origin = variable.key, len(self.objects)
        leaves, room = len(self.leaves), self.room
        try:
            self.described.append(self.describe(variable.get()))
        except Refusal:  # The statement that reads it may be left to Python, and the scan go on.
            del self.leaves[leaves:], self.objects[self.origin[1] :]
            self.numbers, self.room = {key: n for key, n in self.numbers.items() if n < self.origin[1]}, room
            raise

    def add_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.described += map(self.describe, args)
        if kwargs:
            self.described += Fixed(tuple(kwargs)), *map(self.describe, kwargs.values())

    def describe(self, value: Any) -> Scanned:
        cls: Any = type(value)
        leaf = _SCALAR_LEAVES.get(cls)
        if leaf is not None:
            self.leaves.append(value)
            return leaf if cls is not int or -0x8000000000000000 <= value <= 0x7FFFFFFFFFFFFFFF else _BIG_INT
        return self.array(value, value.flags.writeable, None) if cls is np.ndarray else _scanner(cls)(self, value)

    def array(self, array: Any, writable: bool, device: Target | None) -> Scanned:
        if self.arrays is not None and (same := self.same_array(array)):
            return same
        key = (array.dtype, array.shape, array.strides, writable, device)
        leaf = _array_leaves.get(key)
        if leaf is None:
            if array.dtype not in DTYPES:
                advice = "convert it to a native bool, integer, float or complex dtype with .astype()"
                return Unsupported(f"an array of dtype {array.dtype}", advice)
            if len(_array_leaves) > 4096:
                _array_leaves.clear()
            dtype = DTYPES[DTYPES.index(array.dtype)]
            leaf = _array_leaves[key] = Leaf(type_of_layout(dtype, array.shape, array.strides, writable), device)
        self.leaves.append(array)
        return leaf

    def same_array(self, array: Any) -> SameArray | None:
        """Or else it must become the next leaf."""
        assert self.arrays is not None
        if (at := self.arrays.get(id(array), UNLIMITED)) < len(self.leaves) and self.leaves[at] is array:
            return SameArray(at)
        self.arrays[id(array)] = len(self.leaves)
        return None

    def leaf(self, leaf: Leaf, value: Any) -> Leaf:
        self.leaves.append(value)
        return leaf

    def take_room(self, items: int) -> None:
        self.room -= items
        if self.room < 0:
            raise Refusal("this holds too many separate values to check at each call", "keep the numbers in an array")

    def compound(self, cls: Any, items: Collection[Any], detail: Hashable = None) -> Compound:
        self.take_room(len(items))
        return _compound((cls, detail, tuple(map(self.describe, items))))

    def mutable(self, value: Any, cls: Any, detail: Hashable, items: Collection[Any]) -> Scanned:
        """Number an object, or else refer to it again."""
        number = self.numbers.setdefault(id(value), len(self.objects))
        if number == len(self.objects):
            self.objects.append(value)
            return self.compound(cls, items, detail)
        if number == _INSIDE:
            return Unsupported(
                f"a {type(value).__name__} that is also inside a large or growing container", "pass it only once"
            )
        return Again(number)


def described_leaves(described: Iterable[Scanned]) -> list[Leaf | Contents]:
    return [leaf for each in described for leaf in structure.leaves_of(each) if isinstance(leaf, Leaf | Contents)]


def inputs_in(described: Iterable[Scanned]) -> list[Leaf]:
    """One for each of the scan's leaves."""
    return [leaf if isinstance(leaf, Leaf) else _object_leaf(leaf.cls) for leaf in described_leaves(described)]


def plain_key(args: Sequence[Any], context: Hashable) -> Hashable:
    """All that a scan of numbers and NumPy arrays depends on, found sooner. None if there is anything else."""
    key = [context]
    for value in args:
        cls: Any = type(value)
        if cls is np.ndarray:
            key.append((value.dtype, value.shape, value.strides, value.flags.writeable))
        elif cls in SCALAR_TYPES:
            key.append(cls if cls is not int or -0x8000000000000000 <= value <= 0x7FFFFFFFFFFFFFFF else _BIG_INT)
        else:
            return None
    return tuple(key)


def _as_one_input(scan: Scan, container: Any, size: int) -> Contents | None:
    """If that was asked for or it is large, and it holds only what a program's containers can."""
    place = scan.origin[0], len(scan.objects) - scan.origin[1]
    is_asked = bool(scan.growing) and (place in scan.growing or Identity(container) in scan.growing)
    is_needed = is_asked or _ROOM_FOR_AN_ITEM * size > scan.room
    if not (is_needed or (type(container) is list and size > MAX_FIXED_LIST)) or id(container) in scan.numbers:
        return None
    try:
        contents, inside, nanoseconds, _ = scan.survey(container, copies_records=dict not in scan.growing)
    except Formless:
        return None
    # Arrays and entries that are inputs of their own can go to any device, and be differentiated.
    is_preferred = not contents.has_arrays and all(cls is list for cls, _ in contents.kinds)
    if not (is_needed or is_preferred) or not scan.numbers.keys().isdisjoint(inside):
        return None
    scan.numbers = dict.fromkeys(inside, _INSIDE) | scan.numbers | {id(container): len(scan.objects)}
    scan.objects.append(container)
    scan.places += (place,) * is_asked + (dict,) * (dict in scan.growing)
    scan.leaves.append(container)
    scan.surveying += nanoseconds
    return contents


def _size(items: Collection[Any]) -> int:
    first = next(iter(items), None)
    return len(items) * (len(first) if type(first) in (list, tuple, dict) and first else 1)


def _scan_list(scan: Scan, value: list[Any]) -> Scanned:
    return _as_one_input(scan, value, _size(value)) or scan.mutable(value, list, None, value)


def _scan_set(scan: Scan, value: set[Any]) -> Scanned:
    if (contents := _as_one_input(scan, value, len(value))) is not None:
        return contents
    if scan.numbers.setdefault(id(value), _COMPILED_IN) != _COMPILED_IN:
        return scan.mutable(value, set, None, ())
    scan.take_room(len(value))
    return Fixed(value, fingerprint(tuple(value)))


def _scan_collection(scan: Scan, value: Any) -> Scanned:
    """One that is never taken apart."""
    if id(value) in scan.numbers:
        return scan.mutable(value, type(value), None, ())
    advice = "keep only numbers, strings, arrays, plain objects and containers of them in it"
    return _as_one_input(scan, value, UNLIMITED) or Unsupported(f"this {type(value).__name__}", advice)


def _scan_dict(scan: Scan, value: dict[Any, Any]) -> Scanned:
    if (contents := _as_one_input(scan, value, _size(value.values()))) is not None:
        return contents
    keys = tuple(value)
    return scan.mutable(
        value, dict, keys if set(map(type, keys)) <= {str} else structure.ExactKeys(keys), value.values()
    )


def _scan_function(scan: Scan, function: FunctionType, wrapper: JitWrapper | None = None) -> Scanned:
    if function in PLACED:
        return scan.compound(Placed, PLACED[function])
    if is_library(function.__globals__.get("__name__")) or is_standard(function.__globals__.get("__name__", "?")):
        return Fixed(function)
    scan.objects.append(wrapper or function)
    keywords = tuple(function.__kwdefaults__.items()) if function.__kwdefaults__ else ()
    items = (function.__defaults__ or (), keywords, *(function.__closure__ or ()))
    return scan.compound(structure.Function, items, (Identity(function.__code__), Identity(function.__globals__)))


def _scan_compiled(scan: Scan, function: JitWrapper) -> Scanned:
    if function._asked_target is None:
        inner = function._function
        return _scan_function(scan, inner, function) if type(inner) is FunctionType else scan.describe(inner)
    return scan.compound(Placed, (function._function, function._asked_target))


@functools.lru_cache(maxsize=4096)
def _resident_leaf(type_: ArrayType, device: Target | None, split: Split | None) -> Leaf:
    return Leaf(type_, device, split=split)


def _scan_resident(scan: Scan, array: Resident) -> Scanned:
    if scan.arrays is not None and (same := scan.same_array(array)):
        return same
    type_ = array_type(array.dtype, array.shape, array._order)
    return scan.leaf(_resident_leaf(type_, array._target, array._split), array)


@functools.cache
def _card(index: int) -> Target:
    return Target("GPU", index)


def _scan_cupy_array(scan: Scan, array: Any) -> Scanned:
    return scan.array(array, True, _card(array.data.device_id))


def _scan_foreign_array(scan: Scan, array: Any) -> Scanned:
    if array.__dlpack_device__()[0] == _DLPACK_CUDA:
        return _scan_cupy_array(scan, __import__("cupy").from_dlpack(array))
    return Unsupported(f"a {type(array).__name__}", "convert it with np.asarray() first")


def _scan_instance(scan: Scan, value: Any) -> Scanned:
    attributes = attributes_of(value)
    if (wanted := scan.wanted) is not None:
        attributes = {
            name: UNREAD if type(x) in _CHANGING and name not in wanted else x for name, x in attributes.items()
        }
    return scan.mutable(value, type(value), tuple(attributes), attributes.values())


def _scan_sparse(scan: Scan, value: Any) -> Scanned:
    cls = value._cls if isinstance(value, ResidentSparse) else type(value)
    parts = structure.sparse_parts(value)
    return _scan_library_object(scan, value) if parts is None else scan.mutable(value, cls, None, parts)


def _scan_library_object(scan: Scan, value: Any) -> Scanned:
    """Such as a spline. Its state is its own, so no call could tell whether it has changed."""
    if scan.is_only_one or is_stock_distribution(value):
        return Fixed(value)
    advice = "convert it with .tocsr() first" if hasattr(type(value), "tocsr") else MOVE_IT_OUT
    return Unsupported(f"a {type(value).__name__}", advice)


def _scan_bound(scan: Scan, method: Any) -> Scanned:
    """`np.random.rand` and its like are methods of a generator, whose state the call changes."""
    owner = getattr(method, "__self__", None)
    if isinstance(method, MethodType):
        return scan.compound(Method, (method.__func__, owner))
    if is_generator_class(type(owner)):
        defined = next(vars(base) for base in type(owner).__mro__[::-1] if method.__name__ in vars(base))
        return scan.compound(Method, (defined[method.__name__], owner))
    if isinstance(owner, np.ndarray | list | dict):
        return scan.compound(structure.BuiltinMethod, (owner,), method.__name__)
    return Fixed(method)


def _scan_standard_generator(scan: Scan, value: Any) -> Scanned:
    if vars(value).keys() != {"gauss_next"}:  # Others may stand in for its methods.
        return Unsupported("a random.Random with attributes of its own", MOVE_IT_OUT)
    return scan.leaf(_object_leaf(value.__class__), value)


def _scan_partial(scan: Scan, value: functools.partial[Any]) -> Scanned:
    scan.objects.append(value)
    return scan.compound(functools.partial, (value.func, *value.args, *value.keywords.values()), tuple(value.keywords))


def _scan_slice(scan: Scan, value: Slice) -> Scanned:
    """An object that the call made becomes its own again, so none of its attributes may be skipped."""
    wanted, scan.wanted = scan.wanted, None
    if value.stops:
        scan.arrays = {id(leaf): position for position, leaf in enumerate(scan.leaves)}
    try:
        return scan.compound(tuple, value.parts())
    finally:
        scan.wanted = wanted


_SCANNERS: dict[type, Callable[[Scan, Any], Scanned]] = {
    Slice: _scan_slice,
    tuple: lambda scan, value: scan.compound(tuple, value),
    list: _scan_list,
    Unsupported: lambda scan, value: value,
    dict: _scan_dict,
    set: _scan_set,
    **dict.fromkeys((deque, defaultdict, Counter), _scan_collection),
    slice: lambda scan, value: scan.compound(slice, (value.start, value.stop, value.step)),
    range: lambda scan, value: scan.compound(range, (value.start, value.stop, value.step)),
    FunctionType: _scan_function,
    Derivative: lambda scan, value: scan.compound(Derivative, value.parts),
    custom_vjp: lambda scan, value: scan.compound(custom_vjp, value._parts),
    staticmethod: lambda scan, value: scan.compound(staticmethod, (value.__func__,)),
    classmethod: lambda scan, value: scan.compound(classmethod, (value.__func__,)),
    property: lambda scan, value: scan.compound(property, (value.fget, value.fset)),
    MethodType: _scan_bound,
    type(len): _scan_bound,
    CellType: lambda scan, cell: scan.mutable(cell, Cell, *structure.take_apart(cell)),
    np.memmap: lambda scan, value: scan.compound(np.memmap, (np.asarray(value),)),
    functools.partial: _scan_partial,
}


@functools.lru_cache(maxsize=1024)
def _scanner(cls: Any) -> Callable[[Scan, Any], Scanned]:
    if cls in _SCANNERS:
        return _SCANNERS[cls]
    if issubclass(cls, JitWrapper):
        return _scan_compiled
    if issubclass(cls, Resident):
        return _scan_resident
    if structure.is_sparse_class(cls) or issubclass(cls, ResidentSparse):
        return _scan_sparse
    if is_named_tuple(cls):
        return lambda scan, value: scan.compound(cls, value)
    if is_standard_generator(cls):
        return _scan_standard_generator
    if is_generator_class(cls):
        return lambda scan, value: scan.leaf(_object_leaf(cls), value)
    if issubclass(cls, np.ndarray):
        return lambda scan, value: Unsupported(f"a {cls.__name__}", "convert it with np.asarray() first")
    if hasattr(cls, "__dlpack_device__"):
        return _scan_cupy_array if cls is getattr(sys.modules.get("cupy"), "ndarray", None) else _scan_foreign_array
    if cls.__name__ == "cython_function_or_method":
        return _scan_bound
    if (is_in(cls.__module__, "scipy", "numpy.polynomial") or cls is np.poly1d) and not issubclass(cls, type):
        return _scan_library_object
    if has_own(cls, "__getattribute__") and not issubclass(cls, type):  # Even `isinstance` would run it.
        return lambda scan, value: Unsupported(f"a {cls.__name__}", "give its class no __getattribute__")
    # A progress bar changes its text between calls, and only its own methods use that.
    is_instance = is_plain_class(cls) and not issubclass(cls, type | enum.Enum) and not is_in(cls.__module__, "tqdm")
    return _scan_instance if is_instance else lambda scan, value: Fixed(value)
