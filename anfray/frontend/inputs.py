"""The caller's values: scanned on every call, and turned into abstract values when compiling.

A scan flattens arguments and globals into tokens, which say what compiled code depends on, and leaves, which it is
given. Two calls with the same tokens can run the same code.
"""

from __future__ import annotations

import builtins
import enum
import functools
import sys
import sysconfig
import zlib
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import index
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from anfray.api.custom_gradients import custom_vjp
from anfray.api.resident import Resident
from anfray.api.targets import PLACED, Target
from anfray.frontend.forms import Formless, Survey
from anfray.frontend.values import UNBOUND, BuiltinMethod, Cell, Function, Identity, Method, Placed, fingerprint
from anfray.ir.types import DTYPES, SCALAR_TYPES, ArrayType, ObjectType, Type, array_type, type_of_layout

MAX_FIXED_LIST = 256  # A list of more numbers than this is one run-time value, not a value per element.
_DLPACK_CUDA = 2
_INSIDE = -1


@dataclass(eq=False, slots=True)
class Leaf:
    """The token of a run-time input. Leaves are interned, so that they hash quickly."""

    type: Type
    device: Target | None = None


@dataclass(frozen=True, slots=True)
class Unsupported:
    """Stands for a value that compiled code can pass along, but not use."""

    what: str
    advice: str


@dataclass(frozen=True, eq=False, slots=True)
class Variable:
    """A variable of a module or a class."""

    namespace: Any
    name: str
    key: Hashable  # Tells it from others in every compilation.

    def get(self) -> Any:
        return self.namespace.get(self.name, UNBOUND)


class Compiled:
    """The base of jitted functions. Compiled code that calls one inlines its Python function."""

    _function: Callable[..., Any]
    _asked_target: Target | None


@dataclass(frozen=True, slots=True)
class Request:
    """What a call to a gradient gives."""

    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool

    @staticmethod
    @functools.cache
    def _one(*fields: Any) -> Request:
        return Request(*fields)

    @staticmethod
    def read(argnums: Any, has_aux: Any, *, with_value: bool) -> Request:
        """Equal requests are one object, as values that stand for themselves must be."""
        numbers = tuple(map(index, argnums)) if isinstance(argnums, tuple | list) else index(argnums)
        return Request._one(numbers, bool(has_aux), with_value)


class Derivative:
    """Stands for the gradient of a function, which only compiled code can call. Items: that and a Request."""

    def __init__(self, function: Any, request: Request) -> None:
        functools.update_wrapper(self, function, updated=())
        self.parts = function, request

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a gradient runs only compiled")


@dataclass(frozen=True, slots=True)
class Known:
    """The token of a value that stands for itself."""

    fingerprint: Hashable
    value: Any = field(compare=False)
    state: Hashable = None


# Other tokens are tuples: ("unsupported", what, advice), ("again", object number), ("value", cls, detail, item count)
# for an immutable structure, and ("object", ...) likewise for a mutable one. A structure's items follow it. A run-time
# list is ("list", the forms in it), then a leaf.
Token = Hashable

_SCALAR_LEAVES = {cls: Leaf(type_) for cls, type_ in SCALAR_TYPES.items()}
_array_leaves: dict[Hashable, Leaf] = {}
_object_leaf = functools.cache(lambda cls: Leaf(ObjectType(cls)))
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib")})
LIBRARIES = ("numpy", "scipy", "math", "cmath", "builtins", "operator", "_operator", "functools", "anfray")


def is_in(name: str, *packages: str) -> bool:
    """Whether a dotted name is in one of the packages. `numpy_helpers` is not in `numpy`."""
    return f"{name}.".startswith(tuple(f"{package}." for package in packages))


def is_library(module: str | None) -> bool:
    """Whether a module's functions are known by rule or called as they are, rather than compiled from source."""
    module = module or ""
    return module.partition(".")[0] in LIBRARIES and not module.startswith("anfray.pipeline")


@functools.cache
def is_standard(module: str) -> bool:
    filename = getattr(sys.modules.get(module), "__file__", None) or ""
    in_folder = filename.startswith(_LIBRARY_FOLDERS) and "site-packages" not in filename
    return in_folder or (module in sys.builtin_module_names and module != "__main__")


def is_users(cls: type) -> bool:
    return not (is_standard(cls.__module__) or is_library(cls.__module__))


def builtin(name: str) -> Any:
    """Once an actor has logged a line, Ray replaces `print` with a wrapper of its own. This sees through it."""
    found = getattr(builtins, name)
    wrapped = getattr(found, "__module__", None) == "ray.experimental.tqdm_ray"
    return found.__globals__["_print"] if wrapped else found


def attributes_of(value: Any) -> dict[str, Any]:
    slots = (name for cls in type(value).__mro__ for name in _slot_names(cls))
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


def _slot_names(cls: type) -> Iterator[str]:
    slots = vars(cls).get("__slots__", ())
    for name in [slots] if isinstance(slots, str) else slots:
        if not name.startswith("__"):
            yield name
        elif not name.endswith("__"):
            yield f"_{cls.__name__.lstrip('_')}{name}"


def is_plain_class(cls: type) -> bool:
    """Whether its instances are nothing but their attributes."""
    if cls is SimpleNamespace:
        return True
    bases = [base for base in cls.__mro__ if base.__module__ not in ("typing", "abc")][:-1]
    return bool(bases) and all(is_users(base) and "__getattribute__" not in vars(base) for base in bases)


class Scan:
    """`growing` names the lists to take as run-time lists: by identity, or by place, which holds for later calls."""

    __slots__ = ("growing", "leaves", "numbers", "objects", "origin", "places", "tokens")

    def __init__(self, growing: Container[Hashable] = ()) -> None:
        self.tokens: list[Token] = []
        self.leaves: list[Any] = []
        self.objects: list[Any] = []  # The mutable ones, which the program may change.
        self.numbers: dict[int, int] = {}  # Their positions, by id. _INSIDE for those inside a run-time list.
        self.growing = growing
        self.origin: tuple[Hashable, int] = (None, 0)  # The variable being scanned, and the count of objects before it.
        self.places: tuple[Hashable, ...] = ()  # Of the lists that `growing` named.

    def add(self, value: Any) -> None:
        cls: Any = type(value)
        leaf = _SCALAR_LEAVES.get(cls)
        if leaf is not None and (cls is not int or -0x8000000000000000 <= value <= 0x7FFFFFFFFFFFFFFF):
            self.tokens.append(leaf)
            self.leaves.append(value)
        elif cls is np.ndarray:
            self._array(value, value.flags.writeable, None)
        else:
            _scanner(cls)(self, value)

    def continued(self) -> Scan:
        """A scan that goes on from this one's leaves and objects, with tokens of its own."""
        scan = Scan(self.growing)
        scan.leaves, scan.objects, scan.numbers = list(self.leaves), list(self.objects), dict(self.numbers)
        return scan

    def add_variable(self, key: Hashable, value: Any) -> None:
        self.origin = key, len(self.objects)
        self.add(value)

    def add_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        for value in args:
            self.add(value)
        if kwargs:
            self.known(tuple(kwargs))
            for value in kwargs.values():
                self.add(value)

    def _array(self, array: Any, writable: bool, device: Target | None) -> None:
        key = (array.dtype, array.shape, array.strides, writable, device)
        leaf = _array_leaves.get(key)
        if leaf is None:
            if array.dtype not in DTYPES:
                advice = "convert it to a native bool, integer, float or complex dtype with .astype()"
                self.unsupported(f"an array of dtype {array.dtype}", advice)
                return
            if len(_array_leaves) > 4096:
                _array_leaves.clear()
            dtype = DTYPES[DTYPES.index(array.dtype)]
            leaf = _array_leaves[key] = Leaf(type_of_layout(dtype, array.shape, array.strides, writable), device)
        self.leaf(leaf, array)

    def leaf(self, leaf: Leaf, value: Any) -> None:
        self.tokens.append(leaf)
        self.leaves.append(value)

    def known(self, value: Any, state: Hashable = None) -> None:
        """`state` is for an object that may change. It must then be compiled in again."""
        self.tokens.append(Known(fingerprint(value), value, state))

    def unsupported(self, what: str, advice: str) -> None:
        self.tokens.append(("unsupported", what, advice))

    def value(self, cls: Any, items: Any, detail: Hashable = None) -> None:
        self.tokens.append(("value", cls, detail, len(items)))
        for item in items:
            self.add(item)

    def mutable(self, value: Any, cls: Any, items: Any, detail: Hashable = None) -> None:
        if self.is_new(value):
            self.tokens.append(("object", cls, detail, len(items)))
            for item in items:
                self.add(item)

    def is_new(self, value: Any) -> bool:
        """Number a mutable object, or else refer to it again."""
        number = self.numbers.setdefault(id(value), len(self.objects))
        if number == len(self.objects):
            self.objects.append(value)
            return True
        if number == _INSIDE:
            self.unsupported(f"a {type(value).__name__} that is also inside a growing list", "pass it only once")
        else:
            self.tokens.append(("again", number))
        return False


def plain_key(args: Sequence[Any], context: Hashable) -> Hashable:
    """For numbers and NumPy arrays alone: all that their tokens depend on, found sooner than by a scan. Else None."""
    key = [context]
    for value in args:
        cls: Any = type(value)
        if cls is np.ndarray:
            key.append((value.dtype, value.shape, value.strides, value.flags.writeable))
        elif cls in SCALAR_TYPES and (cls is not int or -0x8000000000000000 <= value <= 0x7FFFFFFFFFFFFFFF):
            key.append(cls)
        else:
            return None
    return tuple(key)


def _scan_list(scan: Scan, value: list[Any]) -> None:
    place = scan.origin[0], len(scan.objects) - scan.origin[1]
    is_asked = bool(scan.growing) and (place in scan.growing or Identity(value) in scan.growing)
    size = len(value) * (len(value[0]) if value and type(value[0]) in (list, tuple) else 1)
    if (is_asked or size > MAX_FIXED_LIST) and id(value) not in scan.numbers:
        try:
            survey = Survey(value)
        except Formless:
            pass
        else:
            if (is_asked or not survey.arrays) and scan.numbers.keys().isdisjoint(survey.depths):
                scan.is_new(value)
                scan.numbers = dict.fromkeys(survey.depths, _INSIDE) | scan.numbers
                scan.places += (place,) * is_asked
                scan.tokens.append(("list", tuple(survey.levels)))
                scan.leaf(_object_leaf(list), value)
                return
    scan.mutable(value, list, value)


def _scan_dict(scan: Scan, value: dict[Any, Any]) -> None:
    keys = tuple(value)
    scan.mutable(value, dict, value.values(), (keys, set(map(type, keys)) <= {str} or fingerprint(keys)))


def _scan_function(scan: Scan, function: FunctionType) -> None:
    if function in PLACED:
        scan.value(Placed, PLACED[function])
    elif is_library(function.__globals__.get("__name__")) or is_standard(function.__globals__.get("__name__", "?")):
        scan.known(function)
    else:
        keywords = tuple(function.__kwdefaults__.items()) if function.__kwdefaults__ else ()
        items = (function.__defaults__ or (), keywords, *(function.__closure__ or ()))
        scan.value(Function, items, (Identity(function.__code__), Identity(function.__globals__)))


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _scan_compiled(scan: Scan, function: Compiled) -> None:
    if function._asked_target is None:
        scan.add(function._function)
    else:
        scan.value(Placed, (function._function, function._asked_target))


@functools.lru_cache(maxsize=4096)
def _resident_leaf(type_: ArrayType, device: Target | None) -> Leaf:
    return Leaf(type_, device)


def _scan_resident(scan: Scan, array: Resident) -> None:
    scan.leaf(_resident_leaf(array_type(array.dtype, array.shape, array._order), array._target), array)


@functools.cache
def _card(index: int) -> Target:
    return Target("GPU", index)


def _scan_cupy_array(scan: Scan, array: Any) -> None:
    scan._array(array, True, _card(array.data.device_id))


def _scan_foreign_array(scan: Scan, array: Any) -> None:
    if array.__dlpack_device__()[0] == _DLPACK_CUDA:
        _scan_cupy_array(scan, __import__("cupy").from_dlpack(array))
    else:
        scan.unsupported(f"a {type(array).__name__}", "convert it with np.asarray() first")


def _scan_instance(scan: Scan, value: Any) -> None:
    attributes = attributes_of(value)
    scan.mutable(value, type(value), attributes.values(), (tuple(attributes), None))


def _scan_library_object(scan: Scan, value: Any) -> None:
    """Such as a sparse matrix or a spline."""
    scan.known(value, _state_of(list(attributes_of(value).values())))


def _state_of(value: Any) -> Hashable:
    """Changes with the numbers and strings in it. Flags are left out, as libraries keep what they find out in them."""
    if type(value) is np.ndarray and value.dtype in DTYPES:
        return value.shape, value.dtype, zlib.crc32(np.ascontiguousarray(value).data)
    if type(value) is dict:
        value = list(value.items())
    if type(value) in (list, tuple, np.ndarray):
        states = map(_state_of, value.flat if type(value) is np.ndarray else value)
        return tuple(state for state in states if state is not None)
    is_data = type(value) is str or (type(value) in SCALAR_TYPES and not isinstance(value, bool | np.bool_))
    return fingerprint(value) if is_data else None


def _scan_bound(scan: Scan, method: Any) -> None:
    """`np.random.rand` and its like are methods of a generator, whose state the call changes."""
    owner = getattr(method, "__self__", None)
    if is_generator_class(type(owner)):
        scan.value(Method, (getattr(type(owner), method.__name__), owner))
    elif isinstance(method, MethodType):
        scan.value(Method, (method.__func__, owner))
    elif isinstance(owner, np.ndarray | list | dict):
        scan.value(BuiltinMethod, (owner,), method.__name__)
    else:
        scan.known(method)


def is_generator_class(cls: type) -> bool:
    return cls.__module__.startswith("numpy.random") and cls.__name__ in ("Generator", "RandomState")


_SCANNERS: dict[type, Callable[[Scan, Any], None]] = {
    tuple: lambda scan, value: scan.value(tuple, value),
    list: _scan_list,
    dict: _scan_dict,
    set: lambda scan, value: scan.known(value, fingerprint(tuple(value))),
    slice: lambda scan, value: scan.value(slice, (value.start, value.stop, value.step)),
    range: lambda scan, value: scan.value(range, (value.start, value.stop, value.step)),
    FunctionType: _scan_function,
    Derivative: lambda scan, value: scan.value(Derivative, value.parts),
    custom_vjp: lambda scan, value: scan.value(custom_vjp, value._parts),
    staticmethod: lambda scan, value: scan.value(staticmethod, (value.__func__,)),
    classmethod: lambda scan, value: scan.value(classmethod, (value.__func__,)),
    property: lambda scan, value: scan.value(property, (value.fget, value.fset)),
    MethodType: _scan_bound,
    type(len): _scan_bound,
    CellType: lambda scan, cell: scan.mutable(cell, Cell, (cell_value(cell),)),
    np.memmap: lambda scan, value: scan.add(np.asarray(value)),
    functools.partial: lambda scan, value: scan.value(
        functools.partial, (value.func, *value.args, *value.keywords.values()), tuple(value.keywords)
    ),
}


@functools.lru_cache(maxsize=1024)
def _scanner(cls: Any) -> Callable[[Scan, Any], None]:
    if cls in _SCANNERS:
        return _SCANNERS[cls]
    if issubclass(cls, Compiled):
        return _scan_compiled
    if issubclass(cls, Resident):
        return _scan_resident
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return lambda scan, value: scan.value(cls, value)
    if is_generator_class(cls):
        return lambda scan, value: scan.leaf(_object_leaf(cls), value)
    if issubclass(cls, np.ndarray):
        return lambda scan, value: scan.unsupported(f"a {cls.__name__}", "convert it with np.asarray() first")
    if hasattr(cls, "__dlpack_device__"):
        return _scan_cupy_array if cls is getattr(sys.modules.get("cupy"), "ndarray", None) else _scan_foreign_array
    if cls.__name__ == "cython_function_or_method":
        return _scan_bound
    if is_in(cls.__module__, "scipy", "numpy.polynomial") or cls is np.poly1d:
        return _scan_library_object
    return _scan_instance if is_plain_class(cls) and not issubclass(cls, type | enum.Enum) else Scan.known
