"""What stand-ins are written with."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.frontend.builder import Builder
from anfray.frontend.constants import require_known
from anfray.frontend.library import derivatives, numeric
from anfray.frontend.library.polyfills import polyfill
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.queries import is_numeric
from anfray.ir.terms import Int


def covered(condition: Any) -> None:
    """The stand-in declines the call unless this is known to hold."""


@rule(covered)
def _covered(b: Builder, condition: Value) -> None:
    if not require_known(b, condition, "this option"):
        raise Refusal("these arguments have no rule for their gradient", "give the call one with af.custom_vjp")


def known(option: Any) -> Any:
    """An option's value while compiling. One that is an argument makes a version of the function for each value."""


@rule(known)
def _known(b: Builder, option: Value) -> Value:
    items = numeric.items_of(b, option)
    return require_known(b, option if items is None else items, "this option")


def with_rule(forward: Any, backward: Any, *args: Any, reach: str | None = "all", is_singular: bool = False) -> Any:
    """The result of `forward(*args)`, as with `custom_vjp`. Options are best captured.

    `reach` is as `markers.custom` has it. If the derivative `is_singular` somewhere, `backward` is also given a value
    like the adjoint, which is zero only where the result was dropped.
    """


@rule(with_rule)
def _with_rule(
    b: Builder, forward: Value, backward: Value, *args: Value, reach: Any = "all", is_singular: Any = False
) -> Value:
    if not b.gradients:
        return b.call(forward, *args)[0]
    return derivatives.call_custom(b, (None, forward, backward), args, {}, reach, is_singular)


def rearranged(function: Any, *data: Any) -> Any:
    """`function(*data)`, where that only copies elements to a new array and fills the rest with zeros."""


@rule(rearranged)
def _rearranged(b: Builder, function: Value, *data: Value) -> Value:
    """The library is given the elements' numbers in their place."""
    leaves = derivatives.leaves(b, data)
    _covered(b, all(map(is_numeric, leaves)))
    arrays = [numeric.as_array(b, leaf) for leaf in leaves]
    dtype = np.result_type(*(array.dtype for array in arrays))
    numbers = []
    start: Int = 1
    for array in arrays:
        numbers.append(numeric.unwrap(b, b.call(np.reshape, b.iota(array.size) + start, array.shape)))
        start = start + array.size
    remaining = iter(numbers)
    places = b.call(function, *derivatives.mapped(b, data, lambda leaf: next(remaining)))
    parts = (b.full(dtype.type(0), [1]), *(numeric.to_dtype(b, array.flat(), dtype) for array in arrays))
    return b.call(np.take, b.call(np.concatenate, parts), places)


@polyfill()
def floats(values):
    array = np.asarray(values)
    return array if array.dtype.kind in "fc" else array.astype(float)


@polyfill()
def reals(values):
    array = floats(values)
    covered(array.dtype.kind == "f")
    return array


@polyfill()
def unwrapped(array):
    return array if array.ndim else array[()]


@polyfill()
def times(g, derivative, say=None):
    """A value that was dropped has no say, whatever its derivative."""
    product = g * derivative
    return np.where(np.isnan(product) & ((g if say is None else say) == 0), 0, product)


@polyfill()
def elementwise(function, derivative, x, is_singular=True):
    """`derivative` is given the argument and the result."""

    def forward(x):
        out = function(x)
        return out, (x, out)

    def backward(saved, g, say=None):
        return (times(g, np.conj(derivative(*saved)), say),)

    return with_rule(forward, backward, x, reach="own", is_singular=is_singular)


@polyfill()
def part(array, axis, piece):
    return array[(*(slice(None),) * (axis % array.ndim), piece)]


@polyfill()
def along(vector, axis, ndim):
    """So that it broadcasts against that axis of an array."""
    return vector[(slice(None), *(None,) * (ndim - 1 - axis % ndim))]


@polyfill()
def adjoint(matrices):
    return np.conj(matrices).mT if matrices.dtype.kind == "c" else matrices.mT
