"""Small arguments of given types, for trying out a library function while compiling."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed, put_together
from anfray.frontend.builder import Builder
from anfray.frontend.library import runtime_lists
from anfray.ir.types import ArrayType, Dim, ObjectType, ScalarType, Type
from anfray.ops.arrays import empty_in_order

Sizes = Mapping[Dim, int]  # What stands for each dimension. Those known only at run time share one size.

STYLES = range(4)  # Of filling in values. Most functions accept at least one.
_SMALL = 8
_MAX_GUESS = 1024


def known_dims(types: Iterable[Type]) -> list[int]:
    return sorted({dim for type_ in types if isinstance(type_, ArrayType) for dim in type_.shape if dim is not None})


def lengths_of(objects: Iterable[Any]) -> list[int]:
    """The dimensions of those that have a shape, as sparse matrices do."""
    return [dim for each in objects if type(shape := getattr(each, "shape", None)) is tuple for dim in shape]


def sizes_to_try(types: Sequence[Type], constants: Iterable[int], lengths: Sequence[int], shrink: bool) -> list[Sizes]:
    """Shrinking keeps which dimensions are equal and which is larger. `constants` are the call's known ints."""
    dims = known_dims(types)
    known: dict[Dim, int] = {dim: min(dim, _SMALL + rank) if shrink else dim for rank, dim in enumerate(dims)}
    if not any(None in type_.shape if isinstance(type_, ArrayType) else _is_list(type_) for type_ in types):
        return [{**known, None: _SMALL}]
    fitting = (abs(constant) + extra for constant in constants for extra in (0, 1))
    guesses = [*lengths, *(size for size in known.values() if size > 1), 4, 3, 2, 12]
    guesses += [*(n for n in fitting if n <= _MAX_GUESS), 1]
    return [{**known, None: guess} for guess in dict.fromkeys(guesses) if guess]


def grown(sizes: Sizes) -> Sizes:
    """Other sizes, wherever these are not the true ones."""
    return {dim: size if size == dim else size + 2 for dim, size in sizes.items()}


def _is_list(type_: Type) -> bool:
    return isinstance(type_, ObjectType) and type_.cls is list


def make(b: Builder, form: Form | Type, sizes: Sizes, style: int, position: int) -> Any:
    """`position` tells the arguments apart, so that bounds come out in order."""
    if isinstance(form, Fixed):
        return form.value
    if isinstance(form, Compound):
        items = [make(b, item, sizes, style, position) for item in form.items]
        return put_together(dict if form.cls is dict else tuple, form.detail, items)
    if isinstance(form, ScalarType):
        choices = (position + 1, 1, 2, 0) if form.dtype.kind in "iub" else (0.25 + position, 0.5, 2, 0)
        return form.cls(min(choices[style], 127))
    if isinstance(form, ArrayType):
        return _array(form, [sizes.get(dim, sizes[None]) for dim in form.shape], style, min(sizes.values()))
    assert isinstance(form, ObjectType)
    if form.cls is list:
        elements = runtime_lists.element_forms(b, form) * sizes[None]
        return [make(b, element, sizes, style, place) for place, element in enumerate(elements)]
    return of_object(b, form)


def of_object(b: Builder, type_: ObjectType) -> Any:
    if type_.detail is not None:
        return b.guesses.samples[type_.detail]
    return np.random.default_rng(0) if type_.cls is np.random.Generator else type_.cls(0)


def _array(type_: ArrayType, shape: Sequence[int], style: int, shortest: int) -> Any:
    sample = empty_in_order(shape, type_.dtype, type_.order)
    ramp = np.arange(sample.size).reshape(shape)
    if style == 0 and len(shape) > 1:  # Positive definite where square.
        sample[...] = np.eye(shape[-2], shape[-1]) + (0.01 if type_.dtype.kind in "fc" else 0)
    elif type_.dtype.kind in "iub":
        sample[...] = (ramp % max(1, shortest), 0, ramp + 1, 1)[style]
    else:  # Increasing, and summing to 1 in one style.
        sample[...] = (ramp + 1) / (max(1, (ramp + 1).sum()) if style == 1 else 1 + sample.size)
    sample.flags.writeable = type_.writable is not False
    return sample
