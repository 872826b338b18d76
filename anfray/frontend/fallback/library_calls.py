"""Calling a function of NumPy's or SciPy's that has no rule. Its declaration says what it gives and what it writes."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from dataclasses import replace
from types import MethodType
from typing import Any

import numpy as np

from anfray.api.errors import MOVE_IT_OUT, Refusal
from anfray.boundary.classes import is_in, is_stock_distribution
from anfray.boundary.structure import Text
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.constants import compile_in
from anfray.frontend.declared import table
from anfray.frontend.declared.arguments import Unknown
from anfray.frontend.differentiable import table as stand_ins
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import kinds, runtime_lists
from anfray.frontend.values.base import Kind, Ref, Structure, Value, refuse_unsupported
from anfray.frontend.values.queries import is_known
from anfray.frontend.values.types import class_name, class_of
from anfray.ir.terms import Handle
from anfray.ir.types import ArrayType, Flavor, ObjectType, ScalarType, array_type

# `np.random`'s functions are methods of its global generator, except for these, which only call one.
_CALL_THE_GLOBAL_GENERATOR = {"seed": "seed", "sample": "random_sample", "ranf": "random_sample"}
_EMPTY = array_type(np.dtype(float), [0])


def call_function(b: Builder, name: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Value:
    """No Union may be left in the arguments: see `control.without_unions`."""
    module, _, short = name.rpartition(".")
    if module in ("numpy.random", "numpy.random.mtrand") and short in _CALL_THE_GLOBAL_GENERATOR:
        method = getattr(np.random.RandomState, _CALL_THE_GLOBAL_GENERATOR[short])
        return b.call(method, _global_generator(b), *args, **kwargs)
    if args and is_stock_distribution(args[0]) and getattr(type(args[0]), short, None) is function:
        function, args = MethodType(function, args[0]), args[1:]
    if short == "rvs" and kwargs.get("random_state") is None and _draws_from_the_global_generator(function):
        kwargs = kwargs | {"random_state": _global_generator(b)}
    if (found := stood_in_for(b, function, args, kwargs)) is not NotImplemented:
        return found
    return _call(b, name, function, table.of_function(function), args, kwargs)


def call_method(b: Builder, name: str, method: Callable[..., Any], args: Args, kwargs: Kwargs) -> Value:
    """`method` takes the owner first, and so do `args`."""
    cls, short = class_of(args[0]), name.rpartition(".")[2]
    is_wanted = b.gradients and stand_ins.holds_floats(b, args, kwargs)
    if is_wanted and (found := stand_ins.call(b, stand_ins.of_method(cls, short), args, kwargs)) is not NotImplemented:
        return found
    return _call(b, name, method, table.of_method(cls, short), args, kwargs)


def stood_in_for(b: Builder, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Value:
    """The result by a stand-in that has a gradient, if one may be needed and there is one. Else NotImplemented."""
    if b.gradients and is_stock_distribution(function):
        return stand_ins.call(b, stand_ins.of_distributions(), (function, *args), kwargs)
    is_sparse = is_in(getattr(function, "__module__", None) or "", "scipy.sparse")  # These have no library call.
    if not b.gradients or not (is_sparse or stand_ins.holds_floats(b, args, kwargs)):
        return NotImplemented
    if inspect.ismethod(function) and is_stock_distribution(owner := function.__self__):
        return stand_ins.call(b, stand_ins.of_method(type(owner), function.__name__), (owner, *args), kwargs)
    if function is type(np.r_).__getitem__:
        return stand_ins.call(b, stand_ins.of_method(type(args[0]), "__getitem__"), args, kwargs)
    return stand_ins.call(b, stand_ins.of_function(function), args, kwargs)


def _global_generator(b: Builder) -> Value:
    """As an input of the program."""
    return b.capture(np.random.mtrand, "_rand")


def _draws_from_the_global_generator(function: Any) -> bool:
    return inspect.ismethod(function) and getattr(function.__self__, "random_state", None) is np.random.mtrand._rand


def _call(
    b: Builder, name: str, function: Callable[..., Any], declared: table.Declaration | None, args: Args, kwargs: Kwargs
) -> Value:
    if declared is None:
        raise Refusal(f"{name}() is not among the library functions that compiled code can call", MOVE_IT_OUT)
    arguments = _Arguments(b, name)
    found = arguments.outcome(declared, args, kwargs)
    compile_in(b, map(arguments.value_of, found.deciding))
    if found.uncovered:
        advice = "pass it numbers, arrays and constant options, or call it before or after the compiled code"
        raise Refusal(f"{name}() cannot be called from compiled code when {found.uncovered}", advice)
    if arguments.have_either_flavor and not b.guesses.is_apart:
        as_pythons = _Arguments(b, name, Flavor.PYTHON).outcome(declared, args, kwargs)
        if as_pythons.forms != found.forms:
            b.guesses.keep_apart()

    targets = list(map(arguments.value_of, found.written))
    b.heap.make_growing(target.id for target in targets if isinstance(target, Ref) and target.cls is list)
    nodes = [target.node for target in targets if isinstance(target, Handle)]
    for node in nodes:
        b.guesses.need_writability(node.type)
    written = {node for node in nodes if getattr(node.type, "writable", True) is not False}
    details: dict[str, Any] = {"writes": written.__contains__, "aliases": found.shares, "listed": True}
    result = call_python(b, name, function, args, kwargs, forms=found.forms, **details)
    return result if found.returns is None else arguments.value_of(found.returns)


class _Arguments:
    """Values as a declaration takes them. A scalar that may have either flavor is taken to have `flavor`."""

    def __init__(self, b: Builder, name: str, flavor: Flavor = Flavor.NUMPY) -> None:
        self.b, self.name, self.flavor = b, name, flavor
        self.have_either_flavor = False
        self._values: dict[int, Value] = {}  # What each Unknown and each list stands for, by its id.

    def outcome(self, declaration: table.Declaration, args: Args, kwargs: Kwargs) -> table.Outcome:
        given = list(map(self._given, args)), {key: self._given(value) for key, value in kwargs.items()}
        return table.outcome(declaration, *given)

    def value_of(self, given: Any) -> Value:
        return self._values.get(id(given))

    def _given(self, value: Value) -> Any:
        value = self.b.narrow(value)
        refuse_unsupported(value)
        if type(value) is tuple:
            return tuple(map(self._given, value))
        if not isinstance(value, Kind):
            return value
        given = self._unknown(value) if isinstance(value, Handle) else self._structure(value)
        self._values[id(given)] = value
        return given

    def _unknown(self, value: Handle) -> Unknown:
        type_ = value.node.type
        assert isinstance(type_, ScalarType | ArrayType | ObjectType), type_
        if isinstance(type_, ScalarType) and type_.flavor is Flavor.EITHER:
            self.have_either_flavor = True
            return Unknown(replace(type_, flavor=self.flavor))
        is_list = isinstance(type_, ObjectType) and type_.cls is list
        return Unknown(type_, self._as_arrays(type_) if is_list else ())

    def _as_arrays(self, list_type: Any) -> tuple[ArrayType, ...]:
        """Any of its kinds of item may be there together, or none."""
        try:
            forms = kinds.element_forms(self.b, list_type)
            rows = [row for form in forms for row in runtime_lists.array_forms(self.b, form)]
        except NoRule:
            return ()
        dtypes: dict[Any, None] = {}
        for dtype, _ in rows:
            dtypes |= dict.fromkeys(np.promote_types(dtype, other) for other in (dtype, *dtypes))
        counts = dict.fromkeys(count for _, count in rows)
        return *(array_type(dtype, [None] * (count + 1)) for dtype, count in itertools.product(dtypes, counts)), _EMPTY

    def _structure(self, value: Kind) -> Any:
        contents = self.b.heap.contents(value) if isinstance(value, Ref) else value
        cls = contents.cls if isinstance(contents, Structure) else object
        if cls is Text:
            return Unknown(ObjectType(str))
        if not isinstance(contents, Structure) or not issubclass(cls, tuple | list | dict | slice | range):
            what = "one of your functions" if value.is_callable else f"a {class_name(value)}"
            advice = "write the loop yourself, or make this call before or after the compiled code"
            raise Refusal(f"compiled code cannot hand {what} to {self.name}()", advice)
        if cls is range and not is_known(contents.items):
            return Unknown(ObjectType(range), (array_type(np.dtype(int), [None]), _EMPTY))
        items = list(map(self._given, contents.items))
        if cls is dict:
            return dict(zip(contents.detail, items, strict=True))
        return items if cls is list else cls(*items) if cls in (slice, range) else tuple(items)
