"""Reading and writing arrays by subscript: basic, integer-array and mask indexing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from anfray.api.errors import Refusal
from anfray.frontend.arranging import Ranks, distances, following, voted
from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import without_unions
from anfray.frontend.guesses import NoRule
from anfray.frontend.layouts import is_unusual, lengths_may_decide
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import BOOL_DTYPE, INT64
from anfray.frontend.values.base import Operand, Structure, Value
from anfray.frontend.values.protocols import truth
from anfray.frontend.values.queries import is_array, is_numeric, is_scalar, is_structure, is_tuple, refuse_foreign
from anfray.frontend.values.types import array_type_of, class_name, class_of, dtype_of, ndim, shape_of
from anfray.ir.indices import split_index
from anfray.ir.nodes import Apply
from anfray.ir.terms import Int, Term, select, size_of
from anfray.ir.types import DType, product, result_order
from anfray.ops import arrays, installed, views

_ABOVE_ANY_STRIDE = 2**62
_VALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays are valid"
    " indices"
)


@dataclass
class Subscript:
    """A subscript with one entry per axis, and None for each new one. Index arrays have whole slices in `basic`."""

    basic: list[Any]
    indices: dict[int, Term]  # Index arrays, by the axis that they take in the basic view.
    adjacent: bool  # Whether they and the integers stand together, so that their axes stay in place.
    is_element: bool
    copies: bool  # An index array of no axes counts as an integer, but gives a copy.


def as_slice(b: Builder, value: Structure) -> slice:
    """With Python ints or None for bounds."""
    return slice(*(None if (bound := b.narrow(item)) is None else numeric.as_index(b, bound) for item in value.items))


def _entry(b: Builder, value: Value) -> Any:
    value = b.narrow(value)
    if value is None or value is Ellipsis:
        return value
    if is_structure(value, slice):
        return as_slice(b, value)
    if not is_numeric(value):
        try:
            value = numeric.as_array(b, value, INT64 if is_structure(value, range) else None)
        except NoRule:
            if isinstance(value, int):
                return int(value)
            refuse_foreign(value, "index", "array", *["getitem"] * (class_of(value) not in (str, dict)))
            b.fail(IndexError(_VALID))
        if value.dtype == numeric.FLOAT64:  # As it is for an empty list.
            b.check(size_of(shape_of(value)) == 0, IndexError, _VALID)
            value = numeric.to_dtype(b, value, INT64)
    if dtype_of(value).kind not in "biu":
        b.fail(IndexError(_VALID))
    if ndim(value) > 0:
        return value
    if numeric.is_wide_int(value):
        b.evaluate(np.empty(0).__getitem__, value)
    if dtype_of(value) == BOOL_DTYPE:
        raise Refusal("a single bool as an array's index is not supported", "convert it with int()")
    return numeric.as_index(b, value)


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if is_array(entry) and entry.dtype == BOOL_DTYPE else 1


def _parse(b: Builder, array: Term, index: Value) -> Subscript:
    index = b.narrow(index)
    given = (numeric.items_of(b, index) or ()) if is_tuple(index) else (index,)
    entries = [_entry(b, item) for item in given]
    taken = sum(map(_axes_taken, entries))
    ellipses = sum(entry is Ellipsis for entry in entries)
    if ellipses > 1:
        b.fail(IndexError("an index can only have a single ellipsis ('...')"))
    if taken > array.ndim:
        b.fail(IndexError(f"too many indices for array: array is {ndim(array)}-dimensional, but {taken} were indexed"))
    advanced = [position for position, entry in enumerate(entries) if is_numeric(entry)]
    adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    is_element = len(entries) == array.ndim and all(map(is_scalar, entries))
    subscript = Subscript([], {}, adjacent, is_element, copies=any(is_array(x) and x.ndim == 0 for x in given))
    for entry in entries if ellipses else [*entries, Ellipsis]:
        if entry is Ellipsis:
            subscript.basic += [slice(None)] * (array.ndim - taken)
        elif not is_array(entry):
            subscript.basic.append(entry)
        else:
            if entry.dtype == BOOL_DTYPE:
                _check_mask(b, array, entry, sum(item is not None for item in subscript.basic))
            for positions in nonzero(b, entry) if entry.dtype == BOOL_DTYPE else [entry]:
                axis = sum(not is_scalar(item) for item in subscript.basic)
                subscript.indices[axis] = numeric.to_dtype(b, positions, INT64)
                subscript.basic.append(slice(None))
    return subscript


def _check_mask(b: Builder, array: Term, mask: Term, first_axis: int) -> None:
    message = (
        "boolean index did not match indexed array along axis {}; size of axis is {} but size of corresponding"
        " boolean axis is {}"
    )
    for axis, given in enumerate(mask.shape, first_axis):
        size = array.dim(axis)
        b.check(size == given, IndexError, message, axis, size, given)


def nonzero(b: Builder, array: Term) -> list[Term]:
    flat = b.emit(arrays.nonzero, numeric.to_dtype(b, array, BOOL_DTYPE).flat())
    return unravel(b, flat, array.shape)


def unravel(b: Builder, flat: Any, dims: Sequence[Int]) -> list[Term]:
    """Positions in C order, as an index for each axis."""
    positions = []
    for size in reversed(dims[1:]):
        positions.append(flat % size)
        flat = flat // size
    return [flat, *reversed(positions)]


def _indexed_axes_first(b: Builder, array: Term, subscript: Subscript) -> tuple[Term, list[int]]:
    """The view that `gather` and `scatter` take, and how to transpose their selection into NumPy's."""
    window = array.view(subscript.basic)
    others = [axis for axis in array_type_of(window).copy_order if axis not in subscript.indices]
    count = max(map(ndim, subscript.indices.values()))
    place = min(subscript.indices) if subscript.adjacent else 0
    rest = [count + others.index(axis) for axis in sorted(others)]
    return window.transpose([*subscript.indices, *others]), [*rest[:place], *range(count), *rest[place:]]


def _gather(b: Builder, window: Term, indices: list[Term], axes: Sequence[int]) -> Any:
    """Where single elements are picked, the result is laid out like the indices. `axes` puts it in NumPy's shape."""
    count, types = max(map(ndim, indices)), list(map(array_type_of, indices))
    order, size = result_order(count, types), product(array_type_of(window).shape[len(indices) :])
    if size != 1 or order == tuple(range(count)):
        picked = b.emit(arrays.gather, window, *indices)
    else:
        turned = [index.view([None] * (count - index.ndim)).transpose(order) for index in indices]
        picked = b.emit(arrays.gather, window, *turned)
        picked = picked.transpose([*map(order.index, range(count)), *range(count, picked.ndim)])

    def ranks() -> Ranks:
        is_single = size_of(window.shape[len(indices) :]) == 1
        by_indices = enumerate(voted([distances(b, index, count) for index in indices]))
        leading = [select(is_single, place, count - axis) + _ABOVE_ANY_STRIDE for axis, place in by_indices]
        found = [*leading, *distances(b, window)[len(indices) :]]
        return [found[axis] for axis in axes]

    is_a_guess = count > 1 and (lengths_may_decide(types) or (size is None and any(map(is_unusual, types))))
    is_ordered = picked.ndim - count > 1  # With one axis beside the indices', the array's own order has no say.
    sources = [*[window] * is_ordered, *indices * (count > 1)]
    return following(b, picked.transpose(axes), sources, ranks, is_a_guess=is_a_guess)


def read(b: Builder, array: Term, index: Value) -> Any:
    def narrowed() -> Value:
        subscript = _parse(b, array, index)
        if subscript.is_element:
            spec, values = split_index(subscript.basic)
            return b.emit(views.item, array, *values, index=spec)
        if subscript.indices:
            window, axes = _indexed_axes_first(b, array, subscript)
            return _gather(b, window, list(subscript.indices.values()), axes)
        window = array.view(subscript.basic)
        return window.copy() if subscript.copies else window

    return without_unions(b, [index], narrowed)


def _as_array(b: Builder, value: Value, array: Term) -> Term:
    try:
        return numeric.as_array(b, value, array.dtype)
    except NoRule:
        advice = "convert it with int(), float() or np.asarray(), and use np.nan for a missing value"
        raise Refusal(f"a {class_name(b.narrow(value))} cannot be stored in an array", advice) from None


def _as_source(b: Builder, value: Value, array: Term, axes: int) -> Operand:
    """What is assigned, in the array's dtype, and without leading axes of length 1 that the destination lacks."""
    value = b.narrow(value)
    if is_scalar(value):
        return cast(Operand, numeric.to_element(b, value, array.dtype))
    source = _as_array(b, value, array)
    surplus = max(0, source.ndim - axes)
    for axis in range(surplus):
        message = "could not broadcast input array into a shape with fewer axes"
        b.check(source.dim(axis) == 1, ValueError, message)
    return numeric.unwrap(b, source.view([0] * surplus))


def write(b: Builder, array: Term, index: Value, value: Value, combine: str | None = None) -> None:
    """`array[index] = value`; or with `combine`, for index arrays alone, that ufunc's `at`."""

    def narrowed() -> None:
        numeric.check_writable(b, array)
        mask = b.narrow(index)
        is_whole_mask = is_array(mask) and mask.dtype == BOOL_DTYPE and mask.ndim == array.ndim > 0
        if is_array(mask) and is_whole_mask and combine is None and is_scalar(b.narrow(value)):
            _check_mask(b, array, mask, 0)
            source = numeric.to_dtype(b, b.narrow(value), array.dtype)
            b.emit(views.assign, array, numeric.where(b, mask, source, array))
            return
        if is_whole_mask and combine is None and ndim(_as_array(b, value, array)) > 1:
            b.fail(TypeError("NumPy boolean array indexing assignment requires a 0 or 1-dimensional input"))
        subscript = _parse(b, array, index)
        if subscript.indices:
            _scatter(b, array, subscript, value, combine)
        elif combine is not None:
            raise NoRule
        elif subscript.is_element:
            _write_element(b, array, subscript, b.narrow(value))
        else:
            window = array.view(subscript.basic)
            if not is_numeric(b.narrow(value)) and ndim(_as_array(b, value, array)) > window.ndim:
                b.fail(ValueError("setting an array element with a sequence."))
            if not _is_same_view(window, value):
                b.emit(views.assign, window, _as_source(b, value, array, window.ndim))

    without_unions(b, [index, value], narrowed)


def _is_same_view(window: Term, value: Value) -> bool:
    """Whether the write is the idle last step of `a[i:j] += x`."""
    if window is value:
        return True
    x, y = window.node, value.node if isinstance(value, Term) else None
    if not (isinstance(x, Apply) and isinstance(y, Apply) and x.primitive is y.primitive is views.view):
        return False
    return x.attrs == y.attrs and x.args == y.args


def _as_one_element(b: Builder, source: Term, dtype: DType) -> Value:
    """An array of one element may stand for a scalar."""
    if dtype.kind == "b":
        return truth(b, source)
    error = TypeError if dtype.kind == "c" else ValueError
    b.check(source.size == 1, error, "setting an array element with a sequence.")
    return numeric.only_element(b, source)


def _write_element(b: Builder, array: Term, subscript: Subscript, value: Value) -> None:
    if is_array(value) and value.ndim > 0 and (array.dtype.kind == "b" or installed.single_elements_are_scalars()):
        value = _as_one_element(b, value, array.dtype)
    if (is_array(value) and value.ndim > 0) or numeric.items_of(b, value) is not None:
        sample = np.zeros(2) if is_array(value) else [0, 0]
        b.evaluate(np.zeros(1, array.dtype).__setitem__, 0, sample)  # The error's class depends on the dtype.
        raise Refusal("a sequence is stored in one element of an array", "store one of its items")
    spec, values = split_index(subscript.basic)
    if is_scalar(value) and array.dtype.kind in "iu" and not np.can_cast(dtype_of(value), array.dtype):
        b.emit(views.item, array, *values, index=spec)  # A bad index is reported before a value that does not fit.
    b.emit(views.set_item, array, _as_source(b, value, array, 0), *values, index=spec)


def _scatter(b: Builder, array: Term, subscript: Subscript, value: Value, combine: str | None) -> None:
    window, axes = _indexed_axes_first(b, array, subscript)
    if is_scalar(value := b.narrow(value)):
        source = numeric.to_dtype(b, value, array.dtype)
    else:
        source = _as_source(b, value, array, len(axes))
    if is_array(source) and axes != sorted(axes):
        padded = source.view([None] * (len(axes) - source.ndim))
        source = padded.transpose([axes.index(axis) for axis in range(len(axes))])
    b.emit(arrays.scatter, window, source, *subscript.indices.values(), combine=combine)
