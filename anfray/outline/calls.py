"""The sites of a twin's calls. They put the callee's own twin in its place, or hand that to a library."""

from __future__ import annotations

import ast
import builtins
import enum
import functools
import operator
from collections.abc import Collection, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from anfray.boundary.classes import is_in
from anfray.boundary.scan import JitWrapper

if TYPE_CHECKING:
    from anfray.outline.family import Outline

# These call their arguments, and nothing compares what they keep with the original.
_CALL_BACK = (map, filter, sorted, min, max, functools.reduce)
_CALL_BACK += (np.vectorize, np.frompyfunc, np.apply_along_axis)  # type: ignore[assignment]
# A call of these gets no site, and so costs nothing, unless a class of the user's in the same module has one too.
_BUILT_IN_METHODS = {name for cls in (str, list, dict, set, np.ndarray) for name in dir(cls)} - {"update"}
_TAKES_A_FUNCTION = {"f", "fun", "func", "func1d", "function", "pyfunc", "key", "metric", "callback"}
_TAKES_A_FUNCTION |= {"jac", "Dfun", "fprime", "fprime2", "hess", "hessp", "matvec", "rmatvec"}
_MOST_MISSES = 8
_CALLS_ON_TRIAL = 2048
_CALLING = 150  # Nanoseconds.


class Callee(enum.Enum):
    """What the source says of a call."""

    OTHER = enum.auto()
    NUMPY = enum.auto()
    CALLS_BACK = enum.auto()
    MAYBE_USERS = enum.auto()


def _calls_back(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    return any(function is each for each in _CALL_BACK) or (type(module) is str and is_in(module, "scipy"))


def callee_of(call: ast.Call, namespace: Mapping[str, Any], variables: Collection[str], outline: Outline) -> Callee:
    """A global that is rebound later may cost speed, but the twin still calls what it then holds."""

    def found(node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and node.id not in variables:
            return namespace.get(node.id, vars(builtins).get(node.id))
        owner = found(node.value) if isinstance(node, ast.Attribute) else None
        return vars(owner).get(node.attr) if type(owner) is ModuleType else None  # type: ignore[attr-defined]

    function, method = found(call.func), getattr(call.func, "attr", None)
    if function is None:
        if method in _BUILT_IN_METHODS and method not in outline.users_methods:
            return Callee.NUMPY if hasattr(np.ndarray, method) else Callee.OTHER
        return Callee.MAYBE_USERS
    if outline.family.may_have_twin(function):
        return Callee.MAYBE_USERS
    if _calls_back(function):
        return Callee.CALLS_BACK
    is_numpy = isinstance(function, np.ufunc) or is_in(str(getattr(function, "__module__", "")), "numpy")
    return Callee.NUMPY if is_numpy else Callee.OTHER


def may_be_callback(argument: ast.expr, keyword: str | None = None) -> bool:
    """Of the first argument, or of one with a keyword. Others, such as SciPy's `args`, are passed on as data."""
    is_named = keyword is None or keyword in _TAKES_A_FUNCTION
    return is_named and isinstance(argument, ast.Name | ast.Lambda | ast.Attribute)


class CallSite:
    def __init__(self, outline: Outline) -> None:
        self.live = True
        self._outline, self._family = outline, outline.family
        self._hands_over = False
        self._misses = 0
        self._calls_left, self._saved_before = _CALLS_ON_TRIAL, 0.0

    def callee(self, function: Any) -> Any:
        twin = self._family.twin_of(function)
        if twin is not function:
            self._misses, self._hands_over = 0, False
            self._calls_left -= 1
            if not self._calls_left:
                self._end_trial(function)
        elif self.live:
            self._hands_over = type(function).__module__ in ("builtins", "numpy") and _calls_back(function)
            self._miss()
        return twin

    def handed(self, argument: Any) -> Any:
        is_function = type(argument) in (FunctionType, MethodType, functools.partial)  # An object may be data too.
        if not (self._hands_over and is_function) or (twin := self._family.twin_of(argument)) is argument:
            return argument
        self._misses = 0
        return _Handed(twin, argument)

    def _miss(self) -> None:
        self._misses += 1
        if self._misses > _MOST_MISSES:
            self._retire()

    def _end_trial(self, function: Any) -> None:
        """Twins that only call one another, as a recursive one does, would keep their sites for ever."""
        is_in_vain = self._family.saved - self._saved_before < _CALLS_ON_TRIAL * _CALLING
        if is_in_vain and not isinstance(
            function, JitWrapper
        ):  # Going through `jit` again costs more, and deepens the stack.
            self._retire()
        self._calls_left, self._saved_before = _CALLS_ON_TRIAL, self._family.saved

    def _retire(self) -> None:
        self.live, self._hands_over, self._outline.is_outdated = False, False, True


class _Handed(functools.partial[Any]):
    """Calls the twin, and is otherwise the original: SciPy reads its signature and attributes, and may pickle it."""

    def __new__(cls, twin: Any, original: Any) -> _Handed:
        handed = super().__new__(cls, twin)
        return functools.update_wrapper(handed, original, updated=())  # type: ignore[return-value]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.__wrapped__,), 0)
