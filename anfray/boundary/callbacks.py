"""The Python that a running program calls. Devices and warm starts can import it without the compiler."""

from __future__ import annotations

import copy
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeAlias, cast

import numpy as np

from anfray.api.errors import Location
from anfray.boundary.classes import is_in
from anfray.boundary.reconstruct import FromValues, Reconstruction, Sources
from anfray.boundary.schema import Form, has_form
from anfray.boundary.structure import leaves_of
from anfray.ir.types import ArrayType, ScalarType, TupleType
from anfray.ops import host

_Place: TypeAlias = tuple[str, int, str]  # A file, a line and a function.


@dataclass(frozen=True)
class _ByName:
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        import pkgutil

        return pkgutil.resolve_name, (self.name,)


@dataclass(frozen=True, eq=False, repr=False)
class PythonCall(host.LibraryCall):
    name: str
    function: Callable[..., Any]
    arguments: Reconstruction  # Of (args, keyword pairs).
    forms: tuple[Form, ...]  # With several, the first result says which it is, and the others' leaves are dead.
    results: TupleType
    writes: tuple[int, ...]
    aliases: tuple[int, ...]
    listed: bool
    sight: host.Sight

    def __call__(self, *values: Any, location: Location | None = None) -> tuple[Any, ...]:
        args, keywords = self.arguments.make(Sources(values))
        function = self.function
        if location is None:
            result = function(*args, **dict(keywords))
        else:
            if type(function) is functools.partial and function.func is call_method:  # Its frame would be named.
                function, args = getattr(args[0], *function.args), args[1:]
            result = _call_from(location[:3], function, args, dict(keywords))
        return self.take_apart(result)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle would look for one of SciPy's ufuncs in every module, some of which warn when they are asked."""
        name = getattr(self.function, "__name__", "")
        is_special = (
            type(self.function) is np.ufunc and getattr(sys.modules.get("scipy.special"), name, None) is self.function
        )
        return vars(self) | {"function": _ByName(f"scipy.special:{name}")} if is_special else vars(self)

    @property
    def counts(self) -> tuple[int, ...]:
        return (0,) if len(self.forms) != 1 or self.name.endswith(".__len__") else ()

    @property
    def indices(self) -> tuple[int, ...]:
        index = self.split_arguments()[0][1] if self.name in ("list.__getitem__", "list.__setitem__") else None
        return (index.position,) if type(index) is FromValues else ()

    def split_arguments(self) -> tuple[tuple[Reconstruction, ...], dict[str, Reconstruction]]:
        """Those by position, and those by keyword."""
        positional, pairs = cast(Any, self.arguments).items
        return positional.items, {name.value: value for name, value in (pair.items for pair in pairs.items)}

    def take_apart(self, result: Any) -> tuple[Any, ...]:
        for case, form in enumerate(self.forms):
            leaves: list[Any] = []
            if has_form(form, result, leaves):
                if len(self.forms) == 1:
                    return tuple(leaves)
                return (case, *(leaf for other in self.forms for leaf in (leaves if other is form else _dead(other))))
        found = f"{result.dtype} array of {result.ndim} axes" if type(result) is np.ndarray else type(result).__name__
        raise TypeError(
            f"{self.name} gave a {found}, which is not what it was compiled for. The library may be newer than anfray,"
            " or than the saved program: update anfray, save again, or call it outside the compiled function"
        )


def _dead(form: Form) -> Iterator[Any]:
    """An array of any size is empty, as in native code, so that a gradient may measure it."""
    for type_ in leaves_of(form):
        if isinstance(type_, ArrayType) and not any(type_.shape):
            yield np.zeros([0] * type_.ndim, type_.dtype)
        else:
            yield type_.cls(0) if isinstance(type_, ScalarType) else None


def call_method(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def push_copies(stack: list[Any], *generators: Any) -> None:
    """So that a gradient can make the same draws again."""
    stack.append(copy.deepcopy(generators))


def order_of(keys: list[Any], reverse: bool) -> list[int]:
    """The positions of `keys`, in the order that sorts them."""
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)


CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def formatted(value: Any, conversion: int, spec: str) -> str:
    return format(CONVERSIONS[conversion](value) if conversion in CONVERSIONS else value, spec)


def joined(*parts: str) -> str:
    return "".join(parts)


@dataclass(frozen=True, repr=False)
class Verbatim:
    """Stands for an object in a container that is turned into a string, once its own `__repr__` has run."""

    text: str

    def __repr__(self) -> str:
        return self.text


def print_to(stream: str, /, *args: Any, **kwargs: Any) -> None:
    print(*args, file=getattr(sys, stream), **kwargs)


@functools.lru_cache(maxsize=1024)
def _globals_of(filename: str) -> dict[str, Any]:
    modules = (vars(module) for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    stand_in = {"__name__": "__main__", "__builtins__": __builtins__}  # C code that imports looks for the built-ins.
    return next((each for each in modules if each.get("__file__") == filename), stand_in)


@functools.lru_cache(maxsize=256)
def _calling_code(count: int, keywords: tuple[str, ...]) -> CodeType:
    """Of `lambda function, _0, _1: function(_0, keyword=_1)`, which needs neither a tuple nor a dict.

    The keywords may come from a file, so they are put in as constants, and never as source.
    """
    names = [f"_{number}" for number in range(count)]
    by_keyword = dict(zip(names[count - len(keywords) :], map(sys.intern, keywords), strict=True))
    given = ", ".join(f"{name}={name}" if name in by_keyword else name for name in names)
    module = compile(f"lambda function, {', '.join(names)}: function({given})", "", "eval")
    (code,) = (each for each in module.co_consts if type(each) is CodeType)

    def renamed(constant: Any) -> Any:
        return tuple(map(renamed, constant)) if type(constant) is tuple else by_keyword.get(constant, constant)

    return code.replace(co_consts=renamed(code.co_consts))


@functools.lru_cache(maxsize=4096)
def frame_at(filename: str, line: int, name: str, count: int, keywords: tuple[str, ...]) -> Callable[..., Any]:
    """It calls a function as if from this line, which is then the one that the function's warnings name.

    It takes the function and then `count` arguments, of which `keywords` names the last.
    """
    code = _calling_code(count, keywords)
    code = code.replace(co_filename=filename, co_firstlineno=line, co_name=name, co_qualname=name)
    return FunctionType(code, _globals_of(filename))


def _call_from(place: _Place, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return frame_at(*place, len(args) + len(kwargs), tuple(kwargs))(function, *args, *kwargs.values())


def warn_at(message: Any, category: type[Warning], filename: str, line: int) -> None:
    """With the module's own record of what has been shown, as if its code had warned."""
    scope = _globals_of(filename)
    shown = scope.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, filename, line, scope["__name__"], shown)


def _calling_thread() -> int:
    """On Ray, the main thread waits while one of anfray's serves its call."""
    thread = threading.current_thread()
    return (threading.main_thread() if thread.name.startswith("anfray") else thread).ident or 0


def _frame_up(location: Location, level: int) -> _Place:
    """The frame that a `stacklevel` names: among those of compiled code, or else among its callers'."""
    stack = [each[:3] for each in location.stack()]
    frame: FrameType | None = sys._current_frames()[_calling_thread()]
    is_outside = False
    while frame is not None and len(stack) < level:
        code = frame.f_code
        is_own = is_in(frame.f_globals.get("__name__", ""), "anfray")
        # Python may be running the rest of the outermost function, which then has a frame of its own too.
        if is_outside and not is_own and (code.co_filename, code.co_name) != location.stack()[-1][0:3:2]:
            stack.append((code.co_filename, frame.f_lineno, code.co_name))
        is_outside, frame = is_outside or is_own, frame.f_back
    return stack[max(1, min(level, len(stack))) - 1]


def report_from(location: Location, function: Any, /, *args: Any, stacklevel: int = 1, **kwargs: Any) -> None:
    """Warn or log, as the user's own line would have."""
    if (wanted := kwargs.get("exc_info")) and not isinstance(wanted, BaseException | tuple):
        kwargs["exc_info"] = sys._current_exceptions().get(_calling_thread()) or (None, None, None)
    _call_from(_frame_up(location, stacklevel), function, args, kwargs)


def solve_sparse(data: Any, indices: Any, indptr: Any, sides: Any, by_columns: bool) -> Any:
    """`spsolve`, given the arrays of a square matrix."""
    import scipy.sparse.linalg

    cls = scipy.sparse.csc_array if by_columns else scipy.sparse.csr_array
    matrix = cls((data, indices, indptr), shape=(len(sides),) * 2, copy=True)  # SciPy sorts the entries in place.
    matrix.check_format()  # Its solver trusts the indices.
    return np.ascontiguousarray(scipy.sparse.linalg.spsolve(matrix, sides), sides.dtype).reshape(sides.shape)
