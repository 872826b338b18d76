"""Keeping what anfray knows of NumPy from being applied to a later release that has changed it.

A *probe* calls one of NumPy's functions with some hundreds of small and awkward arguments, and digests all that it
gives, writes and raises. `probes.json` has the digests from the newest release that was tested. On a later one, a
function is compiled only if its digest is still the same. Otherwise it is refused, and so Python runs it.
"""

from __future__ import annotations

import copy
import functools
import itertools
import json
import pkgutil
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary.classes import is_in

NEWEST_TESTED = "2.6.0"
RECORD = Path(__file__).with_suffix(".json")

_ELEMENTS_READ = 12
_OF_ANY_VALUES = (".empty", ".empty_like", "partition", ".convolve", ".polymul")  # They vary, or do so with the BLAS.
# What the methods of each class are called on.
OWNERS: dict[str, Callable[[], Any]] = {
    "numpy.random.Generator": lambda: np.random.default_rng(0),
    "numpy.random.RandomState": lambda: np.random.RandomState(np.random.PCG64(0)),
    "numpy.lib._index_tricks_impl.nd_grid": lambda: np.mgrid,
    "numpy.lib._index_tricks_impl.AxisConcatenator": lambda: np.r_,
}


def require_as_tested(name: str) -> None:
    """`name` is like `numpy.where`, `ndarray.sum`, `numpy.add.at` or `operator.pow`."""
    if _is_untested() and _has_changed(name):
        problem = (
            f"{name} does not behave in NumPy {np.__version__} as in {NEWEST_TESTED}, the newest that anfray knows"
        )
        raise Refusal(problem, f"upgrade anfray, or install numpy=={NEWEST_TESTED}")


@functools.cache
def _is_untested() -> bool:
    return bool(np.lib.NumpyVersion(np.__version__) > NEWEST_TESTED)


@functools.cache
def recorded() -> dict[str, str]:
    return dict(json.loads(RECORD.read_text()))


@functools.cache
def _has_changed(name: str) -> bool:
    if name in recorded():
        return digest(name) != recorded()[name]
    library, _, rest = name.partition(".")
    # SciPy's ufuncs are named as if they were NumPy's.
    is_numpys = library == "ndarray" or (library == "numpy" and hasattr(np, rest.partition(".")[0]))
    return is_numpys and not is_exempt(name)


def is_exempt(name: str) -> bool:
    """These make objects that compiled code never looks into, or a probe would change the program's own state."""
    is_draw = name.rpartition(".")[0] in OWNERS
    return name == "numpy.errstate" or (is_in(name, "numpy.random") and not is_draw)


def digest(name: str) -> str:
    function = _function(name)
    with warnings.catch_warnings(action="ignore"):
        outcomes = [_outcome(function, *call) for call in _calls(name)]
    if name.endswith(_OF_ANY_VALUES):
        outcomes = [each.partition("=")[0] for each in outcomes]
    return f"{zlib.crc32(repr(outcomes).encode()):08x}"


def _function(name: str) -> Any:
    owner, _, member = name.rpartition(".")

    def of_array(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(array, member)
        return found(*args, **kwargs) if callable(found) else found

    if owner in OWNERS:
        return getattr(OWNERS[owner](), member)
    return of_array if owner == "ndarray" else pkgutil.resolve_name(name)


def _calls(name: str) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    floats, signed, unsigned = np.array([4, 0.25, 0], "f4"), np.array([1, 0, 2], "i1"), np.array([2, 0, 1], "u1")
    matrix, empty = np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 6]], order="F"), np.zeros(0)
    infinity = 3.0 if is_in(name, "numpy.random") else np.inf  # Some draws would never end.
    large = 5 if is_in(name, "numpy.polynomial") else 130  # It does not fit an int8, but would be a slow degree.
    few = [floats, signed, matrix, 0, 2, large, 0.5, infinity]
    more = [*few, unsigned, signed > 0, np.array([1 + 2j, 0]), empty, -1, np.float64(0.5), (signed, floats), (0, 1)]
    rare: list[Any] = [
        np.array([np.nan, -infinity]),
        np.arange(6).reshape(1, 2, 3),
        np.array(2),
        np.ones(1),
        np.int8(-1),
        np.True_,
    ]
    rare += [True, None, 1j, [1, 2], slice(0, 2), "ii->i", abs]
    options = {"axis": 0, "keepdims": True, "dtype": np.float32, "order": "F", "size": 4, "mode": "wrap"}
    yield (), {}
    for value in (*more, *rare):
        yield from (((value,), {}), ((value, matrix), {}), ((floats, value), {}), ((value, (2,)), {}))
        yield (value, 0, matrix), {}
        yield from (((value,), {key: option}) for key, option in options.items())
    yield from ((args, {}) for args in itertools.product(more, repeat=2))
    yield from ((args, {}) for args in itertools.product(few, repeat=3))


def _outcome(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    args = tuple(map(copy.copy, args))
    arrays, notices = [arg for arg in args if isinstance(arg, np.ndarray)], list[str]()
    try:
        with np.errstate(all="ignore", invalid="log", call=SimpleNamespace(write=notices.append)):
            result = function(*args, **kwargs)
    except Exception as error:
        return next(cls.__name__ for cls in type(error).__mro__ if cls.__module__ == "builtins")
    if any("in cast" in notice for notice in notices):
        return "undefined"  # Which integer NaN becomes depends on the processor.
    return _described((result, *arrays[:1]), arrays)


def _described(value: Any, arguments: list[Any]) -> str:
    if isinstance(value, tuple | list):
        return f"{type(value).__name__}{len(value)}{[_described(item, arguments) for item in value[:4]]}"
    if isinstance(value, np.ndarray):
        is_view = [np.may_share_memory(value, argument) for argument in arguments]
        form = value.dtype.str, value.shape, value.strides, value.flags.writeable, is_view
        return f"{form}={list(map(_rounded, value.flat[:_ELEMENTS_READ].tolist()))}"
    return f"{type(value).__name__}={_rounded(value.item() if isinstance(value, np.generic) else value)}"


def _rounded(value: Any) -> str:
    """The last digits, and the sign of a zero, depend on the processor."""
    if isinstance(value, complex):
        return f"{_rounded(value.real)}+{_rounded(value.imag)}j"
    if isinstance(value, float):
        return "0" if abs(value) < 1e-5 else f"{value * 1.0003:.3g}"  # The factor keeps 0.125 and its like off a tie.
    return str(value) if isinstance(value, int | str | np.dtype) else ""
