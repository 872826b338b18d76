"""Python's part in a gradient.

A gradient cannot stop for Python and go on, as other functions do. So inside one, a library's call that cannot be
compiled is made by Python, and gives an *opaque* value. Python also does whatever the program does with that, until it
is converted or meets a float of the program's. `gradients.activity` refuses those calls that lie on the path.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from anfray.api.errors import CompileError, Refusal
from anfray.boundary import opaque
from anfray.boundary.callbacks import call_method
from anfray.boundary.classes import is_in, is_installed, is_library, is_standard
from anfray.boundary.opaque import CallersObject, InPython, Opaque
from anfray.boundary.reconstruct import Invoke, Reconstruction
from anfray.boundary.scan import Unsupported
from anfray.boundary.schema import Form
from anfray.boundary.structure import Fixed, Function, Text
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow.control import without_unions
from anfray.frontend.flow.paths import undo
from anfray.frontend.library.derivatives import mapped
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.values.base import Kind, Precedence, Ref, RunTime, Structure, Value, kind_of_class, structure
from anfray.frontend.values.operators import Operator, operate
from anfray.frontend.values.protocols import get_attribute, opened, usable
from anfray.frontend.values.queries import is_numeric, is_plain_data, is_structure
from anfray.frontend.values.types import class_of, dtype_of
from anfray.ir.terms import Handle, Int, Term
from anfray.ir.types import BOOL, FLOAT, INT, ObjectType, array_type

_BOX = ObjectType(Opaque)
_CONVERSIONS: dict[Any, Form] = {float: FLOAT, int: INT, bool: BOOL, len: INT, operator.index: INT}
_SHARE_MEMORY = (np.nditer, np.nested_iters, np.ndarray, np.frombuffer, np.from_dlpack)  # Python is given copies.
_USED = "this uses a value that is Python's"


def in_python(b: Builder, function: Value, args: Args, kwargs: Kwargs, problem: str = _USED, *forms: Form) -> Any:
    """Without `forms`, the result is opaque."""

    def lent(leaf: Value) -> Value:
        leaf = leaf.items[0] if isinstance(leaf, Progress) else leaf
        if isinstance(leaf, OpaqueValue):
            return structure(opaque.Own, (leaf,))
        is_object = not isinstance(leaf, Kind | Unsupported) and not is_plain_data(leaf) and not callable(leaf)
        return CallersObject(leaf) if is_object else leaf

    def call() -> Value:
        given, keywords = mapped(b, ((function, *args), tuple(kwargs.values())), lent)
        runner, named = InPython(problem, is_boxed=not forms), dict(zip(kwargs, keywords, strict=True))
        options: Any = {
            "writes": lambda node: isinstance(node.type, ObjectType),
            "aliases": lambda node: node.type == _BOX,
        }
        return call_python(b, "Python", runner, given, named, forms=forms or [_BOX], **options)

    return without_unions(b, (*args, *kwargs.values()), call)


def _is_float(value: Value) -> bool:
    return isinstance(value, Term) and dtype_of(value).kind in "fc"


def as_numbers(b: Builder, value: Value, most_axes: int | None = None) -> Value:
    """An opaque value as a float or an array of them. Only the run time knows which, so there is a path for each."""
    if not isinstance(value, OpaqueValue):
        return value
    if most_axes is None:
        b.guesses.has_guessed_axes, most_axes = True, b.guesses.most_opaque_axes
    arrays = (array_type(FLOAT.dtype, [None] * count) for count in range(1, most_axes + 1))
    return in_python(b, opaque.as_numbers, (value, most_axes), {}, _USED, FLOAT, *arrays)


@kind_of_class(Opaque)
class OpaqueValue(RunTime):
    precedence = Precedence.OPAQUE

    @property
    def name(self) -> str:
        return "value that Python computes"

    def attribute(self, b: Builder, name: str) -> Any:
        return in_python(b, getattr, (self, name), {})

    def set_attribute(self, b: Builder, name: str, value: Value) -> None:
        in_python(b, setattr, (self, name, value), {})

    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Any:
        return in_python(b, self, args, kwargs)

    def get_item(self, b: Builder, index: Value) -> Any:
        return in_python(b, operator.getitem, (self, index), {})

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        in_python(b, operator.setitem, (self, index, value), {})

    def contains(self, b: Builder, item: Value) -> Any:
        return in_python(b, operator.contains, (self, item), {}, _USED, BOOL)

    def truth(self, b: Builder) -> Any:
        return in_python(b, bool, (self,), {}, _USED, BOOL)

    def open(self, b: Builder) -> Any:
        return in_python(b, opaque.items_of, (self,), {})

    def length(self, b: Builder) -> Any:
        return in_python(b, len, (self,), {}, _USED, INT)

    def element(self, b: Builder, position: Int) -> Value:
        return self.get_item(b, position)

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Any:
        if any(map(_is_float, operands)):
            return operate(b, op, *(as_numbers(b, each) for each in operands))
        return in_python(b, op.function, operands, {})

    def operate_in_place(self, b: Builder, op: Operator, operand: Value) -> Any:
        return (
            NotImplemented
            if _is_float(operand)
            else in_python(b, getattr(operator, f"i{op.name}"), (self, operand), {})
        )

    def describe(self, to: Reconstructor) -> Reconstruction:
        return Invoke(Fixed(opaque.contents_of), (to.leaf(self.node),))


@kind_of_class(opaque.Own)
class _Own(Structure):
    def describe(self, to: Reconstructor) -> Reconstruction:
        (box,) = self.items
        return Invoke(Fixed(opaque.own), (to.leaf(to.builder.node(box)),))


@kind_of_class(opaque.Ticker)
class Progress(Structure):
    """A bar of tqdm's around something that compiled code loops over. Items: the opaque bar, and that."""

    def attribute(self, b: Builder, name: str) -> Any:
        return get_attribute(b, self.items[0], name)

    def open(self, b: Builder) -> Value:
        ticker = in_python(b, opaque.Ticker, self.items[:1], {})
        return opened(b, b.call(map, structure(_Tick, (ticker,)), self.items[1]))


class _Tick:
    pass


@kind_of_class(_Tick)
class _BeginTrip(Structure):
    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        in_python(b, opaque.Ticker.begin_trip, self.items, {}, _USED, Fixed(None))
        return args[0]


class CallersMethod:
    """Of an object of the caller's that the compiler knows nothing of. Items: that. Detail: the method's name."""


@kind_of_class(CallersMethod)
class _CallersMethod(Structure):
    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        b.in_caller(call_method, self.detail, *self.items, *args, **kwargs)
        return Unsupported(f"the result of {self.detail}()", "call it outside the gradient, and pass the result")


def _progress(b: Builder, function: Any, args: Args, kwargs: Kwargs) -> Value:
    if not isinstance(function, type):  # It is `trange`.
        function, args = function.__globals__["tqdm"], (b.call(range, *args),)
    kwargs = dict(kwargs)
    iterable, *others = args or (kwargs.pop("iterable", None),)
    if iterable is not None and len(others) < 2 and "total" not in kwargs and hasattr(class_of(iterable), "__len__"):
        kwargs["total"] = b.call(len, iterable)
    bar = in_python(b, function, (None, *others), kwargs)
    return bar if iterable is None else structure(opaque.Ticker, (bar, iterable))


def _library_function(function: Value) -> Any:
    """The real function or class, unless it is the user's or anfray's own."""
    if is_structure(function, Function):
        code = function.detail
        function = code.namespace.get(code.name)
        function = function if getattr(function, "__code__", None) is code.compiled else None
    if isinstance(function, Kind | Unsupported | ModuleType) or not callable(function):
        return None
    module = getattr(function, "__module__", None) or ("numpy" if isinstance(function, np.ufunc) else "?")
    is_foreign = is_library(module) or is_standard(module) or is_installed(module)
    return function if is_foreign and not is_in(module, "anfray") and module in sys.modules else None


def _is_data(b: Builder, value: Value) -> bool:
    """Whether Python could reach none of the user's code or objects through it."""
    for part in b.heap.parts_in(value):
        if isinstance(part, Ref | Structure) and not isinstance(part, Progress):
            if part.cls not in (list, dict, slice, range, Text) and not issubclass(part.cls, tuple):
                return False
        elif isinstance(part, Handle):
            if not (is_numeric(part) or isinstance(part, OpaqueValue) or class_of(part) in (str, list, dict)):
                return False
        elif isinstance(part, Unsupported) or (isinstance(part, type) and _library_function(part) is None):
            return False
    return True


def call_in_gradient(b: Builder, function: Value, args: Args, kwargs: Kwargs) -> Value:
    """Compile the call if that can be done, and else leave it to Python if that is safe."""
    real, given = _library_function(function), (*args, *kwargs.values())
    if real is None:
        return usable(function).call(b, args, kwargs)
    module = getattr(real, "__module__", None) or "numpy"
    if is_in(module, "tqdm") and (isinstance(real, type) or real.__name__ == "trange"):
        return _progress(b, real, args, kwargs)
    parts = b.heap.parts_in(given)
    has_opaque = any(isinstance(part, OpaqueValue) for part in parts)
    if has_opaque and len(given) == len(args) == 1 and isinstance(args[0], OpaqueValue) and real in _CONVERSIONS:
        return in_python(b, real, args, {}, _USED, _CONVERSIONS[real])
    if has_opaque and (is_in(module, "numpy", "scipy", "math") or real in (min, max)) and any(map(_is_float, parts)):
        numbers, keywords = without_unions(
            b, given, lambda: mapped(b, (tuple(args), tuple(kwargs.values())), lambda leaf: as_numbers(b, leaf))
        )
        return b.call(function, *numbers, **dict(zip(kwargs, keywords, strict=True)))
    is_safe = (module != "builtins" or has_opaque) and real not in _SHARE_MEMORY and _is_data(b, given)
    if not is_safe:
        return usable(function).call(b, args, kwargs)
    if has_opaque and (
        module != "builtins" or real not in (print, str, repr, format, list, tuple, zip, enumerate, dict)
    ):
        return in_python(b, real, args, kwargs)
    take_back, location, site = undo(b), b.location, b.site
    try:
        return usable(function).call(b, args, kwargs)
    except (Refusal, CompileError) as refusal:
        if b.budget.is_spent or b.guesses.is_draft:
            raise
        take_back()
        b.location, b.site = location, site
        return in_python(b, real, args, kwargs, refusal.args[0])


def enter(b: Builder, manager: Value) -> tuple[Value, Callable[[], object]]:
    """For `with`: what it gives, and how to leave it."""
    entered = in_python(b, opaque.Entered, (manager,), {})
    target = manager if isinstance(manager, Progress) else get_attribute(b, entered, "target")
    return target, lambda: in_python(b, opaque.Entered.leave, (entered,), {})
