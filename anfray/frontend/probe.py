"""Calling a NumPy or SciPy function that has no rule. Trying it on samples tells what it gives and what it writes."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anfray.errors import Refusal
from anfray.frontend import runtime_lists
from anfray.frontend.builder import Builder
from anfray.frontend.control import without_unions
from anfray.frontend.inputs import is_generator_class
from anfray.frontend.library import Compound, Fixed, Form, call_python
from anfray.frontend.recipes import Assemble, Cookbook, Ingredients, Recipe, Shared
from anfray.frontend.values import Function, Value
from anfray.ir.types import (
    DTYPES,
    SCALAR_TYPES,
    ArrayType,
    ObjectType,
    Packing,
    ScalarType,
    Type,
    array_type,
    type_of_array,
)
from anfray.ops.arrays import empty_in_order

# They act on files or on NumPy's settings, so they cannot be tried out.
_OUTSIDE_WORLD = frozenset(
    """save savez savez_compressed savetxt load loadtxt genfromtxt fromfile fromregex memmap open_memmap tofile dump
    seterr seterrcall setbufsize set_printoptions show_config show_runtime info test setflags
    savemat loadmat mmwrite mmread save_npz load_npz""".split()  # noqa: SIM905
)
_ALWAYS_FRESH = ("numpy.linalg", "numpy.fft", "numpy.random", "scipy.special", "math", "cmath")
_MAY_TURN_COMPLEX = ("eig", "eigvals", "roots", "sqrtm", "logm")


def call_library(
    b: Builder, name: str, function: Callable[..., Any], args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    if name.rpartition(".")[2] in _OUTSIDE_WORLD or name == "ndarray.resize":
        raise Refusal(f"{name}() cannot be called from compiled code", "call it before or after the compiled function")
    values = (*args, *kwargs.values())
    return without_unions(b, values, lambda: _call(b, name, function, args, kwargs))


def _call(
    b: Builder, name: str, function: Callable[..., Any], args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    cookbook = Cookbook(b)
    arguments = cookbook.recipe((tuple(args), tuple(kwargs.items())))
    if _holds_function(arguments):
        raise Refusal(
            f"{name}() would call one of your functions, which compiled code cannot hand to a library",
            "write the loop yourself, or make this call outside the compiled function",
        )
    try:
        pickle.dumps((function, arguments))
    except Exception:
        raise Refusal(
            f"{name}() is given an object that cannot be sent to a device", "pass numbers and arrays"
        ) from None
    nodes = list(cookbook.leaves)

    def attempt(samples: list[Any]) -> Any:
        positional, keywords = arguments.make(Ingredients(samples))
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return function(*positional, **dict(keywords))

    failure: Exception | None = None
    for make_samples in _sample_makers(b, [node.type for node in nodes]):
        try:
            result = attempt(make_samples())
            break
        except Exception as error:
            failure = failure or error
    else:
        assert failure is not None
        if not nodes or isinstance(failure, TypeError):
            b.fail(failure)
        for node in nodes:
            if node in b.tables.scalar_inputs:
                b.require_known(node, "")
        raise Refusal(
            f"{name}() failed on sample arguments, so the type of its result is unknown ({failure})",
            "check its arguments, or call it outside the compiled function",
        )

    overwrites = any(key.startswith("overwrite") and value is not False for key, value in kwargs.items())
    written = {
        node for position, node in enumerate(nodes) if overwrites or _is_written(attempt, make_samples(), position)
    }
    for node in written:
        if isinstance(node.type, ArrayType) and node.type.writable is None and not b.hints.keep_apart:
            b.keep_apart()
    fresh = not written and (name.startswith(_ALWAYS_FRESH) or isinstance(function, np.ufunc))
    forms = [_form_of(name, result, fresh)]
    if name.rpartition(".")[2] in _MAY_TURN_COMPLEX:
        forms = list(dict.fromkeys(_with_kind(forms[0], kind) for kind in (None, "f", "c")))
    return call_python(
        b, name, function, args, kwargs, forms=forms, writes=written.__contains__, aliases=not fresh, listed=True
    )


def _holds_function(recipe: Recipe) -> bool:
    if isinstance(recipe, Shared):
        return _holds_function(recipe.contents)
    return isinstance(recipe, Assemble) and (recipe.cls is Function or any(map(_holds_function, recipe.items)))


def _is_written(attempt: Callable[[list[Any]], Any], samples: list[Any], position: int) -> bool:
    sample = samples[position]
    if not isinstance(sample, np.ndarray):
        return type(sample) not in SCALAR_TYPES
    if not sample.flags.writeable:
        return False
    before = sample.copy()
    sample.flags.writeable = False
    try:
        attempt(samples)
    except Exception:
        return True
    return not np.array_equal(sample, before)


def _sample_makers(b: Builder, types: Sequence[Type]) -> Iterator[Callable[[], list[Any]]]:
    """Ways to make arguments that the function may accept, the cheapest first."""
    known = sorted({d for type_ in types if isinstance(type_, ArrayType) for d in type_.shape if d is not None})
    shrunk = {size: min(size, 8 + rank) for rank, size in enumerate(known)}
    for sizes in [shrunk, {size: size for size in known}][: 1 + (list(shrunk.values()) != known)]:
        for unknown in dict.fromkeys([*(size for size in sizes.values() if size > 1), 4, 3, 2, 12, 1]):
            for style in range(4):
                resize = {**sizes, None: unknown}
                yield lambda: [_sample(b, t, resize, style, i) for i, t in enumerate(types)]  # noqa: B023


def _sample(b: Builder, type_: Type, resize: dict[Any, int], style: int, position: int) -> Any:
    if isinstance(type_, ScalarType):
        whole = (position + 1, 1, 2, 0)[style]
        return type_.cls(whole if type_.dtype.kind in "iub" else (0.25 + position, 0.5, 2, 0)[style])
    if isinstance(type_, ObjectType):
        if type_.cls is list:
            forms = runtime_lists.element_forms(b, type_)
            return [_sample_of_form(b, form, resize, style) for form in forms * resize[None]]
        return np.random.default_rng(0) if type_.cls is np.random.Generator else np.random.RandomState(0)
    assert isinstance(type_, ArrayType)
    shape = [resize.get(dim, dim or 0) for dim in type_.shape]
    sample = empty_in_order(shape, type_.dtype, type_.order)
    ramp = np.arange(sample.size).reshape(shape)
    if type_.dtype.kind in "iub":
        sample[...] = (ramp % max(1, min(resize.values())), ramp * 0, ramp + 1, ramp * 0 + 1)[style]
    elif style == 0 and len(shape) > 1:  # Positive definite where square.
        sample[...] = 0.01 + np.eye(*shape[-2:])
    else:  # Increasing, and summing to 1 in one style.
        sample[...] = (ramp + 1) / (max(1, (ramp + 1).sum()) if style == 1 else 1 + sample.size)
    sample.flags.writeable = type_.writable is not False
    return sample


def _sample_of_form(b: Builder, form: Form, resize: dict[Any, int], style: int) -> Any:
    if isinstance(form, Compound):
        items = tuple(_sample_of_form(b, item, resize, style) for item in form.items)
        return dict(zip(form.detail, items, strict=True)) if form.cls is dict else items
    return form.value if isinstance(form, Fixed) else _sample(b, form, resize, style, 0)


def _form_of(name: str, value: Any, fresh: bool) -> Form:
    if type(value) in SCALAR_TYPES:
        return SCALAR_TYPES[type(value)]
    if type(value) is np.ndarray and value.dtype in DTYPES:
        exact = type_of_array(value)
        packing = Packing.DENSE if fresh else Packing.STRIDED
        return array_type(DTYPES[DTYPES.index(value.dtype)], [None] * value.ndim, exact.order, packing, exact.writable)
    if value is None:
        return Fixed(None)
    if is_generator_class(type(value)):
        return ObjectType(type(value))
    if type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make")):
        return Compound(type(value), None, tuple(_form_of(name, item, fresh) for item in value))
    raise Refusal(
        f"{name}() gives a {getattr(value, 'dtype', '')} {type(value).__name__}, which compiled code cannot hold",
        "call it outside the compiled function",
    )


def _with_kind(form: Form, kind: str | None) -> Form:
    if isinstance(form, Compound):
        return replace(form, items=tuple(_with_kind(item, kind) for item in form.items))
    if kind and isinstance(form, ArrayType) and form.dtype.kind in "fc":
        return replace(form, dtype=np.finfo(form.dtype).dtype if kind == "f" else np.result_type(form.dtype, 1j))
    return form
