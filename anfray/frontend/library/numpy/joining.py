"""Joining, splitting, repeating and padding."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from anfray.frontend.arranging import in_fortran_order_if
from anfray.frontend.builder import Builder
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import indexing, numeric
from anfray.frontend.library.numeric import INT64, as_array, as_axis, as_dims, to_dtype
from anfray.frontend.library.numpy.common import (
    ALL,
    as_length,
    copied,
    dtype_or,
    empty_like,
    fortran_or_c,
    function_and_method,
    on_sizes,
    require,
)
from anfray.frontend.library.numpy.searching import take
from anfray.frontend.library.numpy.shapes import atleast_3d, expand_dims
from anfray.frontend.library.registry import rule
from anfray.frontend.library.runtime_lists import new_list
from anfray.frontend.values import containers
from anfray.frontend.values.base import Value
from anfray.frontend.values.queries import is_array, is_exactly, is_numeric, is_runtime_list, is_scalar
from anfray.frontend.values.types import class_of, dtype_of, ndim
from anfray.ir.terms import Int, Term, size_of
from anfray.ops import arrays, reductions, views

MAX_ROWS_JOINED = 64  # An array with more rows than this is not taken apart to be joined again.


def _parts(b: Builder, sequence: Value) -> list[Term]:
    if is_array(sequence):
        rows = sequence.dim(0) if sequence.ndim else None
        if not isinstance(rows, int) or rows > MAX_ROWS_JOINED:
            raise NoRule
    elif is_runtime_list(sequence) or not issubclass(class_of(sequence), tuple | list):
        raise NoRule
    parts = [as_array(b, item) for item in containers.all_items(b, sequence)]
    if not parts:
        b.fail(ValueError("need at least one array to concatenate"))
    return parts


def join(b: Builder, parts: Sequence[Term], axis: Value, dtype: Value = None) -> Value:
    if axis is None:
        parts, axis = [part.flat() for part in parts], 0
    if any(part.ndim == 0 for part in parts):
        b.fail(ValueError("zero-dimensional arrays cannot be concatenated"))
    chosen = as_axis(b, axis, ndim(parts[0]))
    if len(set(map(ndim, parts))) > 1:
        b.fail(ValueError("all the input arrays must have same number of dimensions"))
    common = dtype_or(b, dtype, numeric.result_dtype(b, *parts))
    if not all(np.can_cast(part.dtype, common, "same_kind") for part in parts):
        raise NoRule
    return b.emit(arrays.concatenate, *(to_dtype(b, part, common) for part in parts), axis=chosen)


@rule(np.concatenate)
def _concatenate(b: Builder, sequence: Value, /, axis: Value = 0, *, dtype: Value = None) -> Value:
    if axis is None and any(map(is_scalar, numeric.items_of(b, sequence) or ())):
        raise NoRule  # Python's scalars are weak here.
    return join(b, _parts(b, sequence), axis, dtype)


@rule(np.stack)
def _stack(b: Builder, arrays: Value, axis: Value = 0, *, dtype: Value = None) -> Value:
    parts = _parts(b, arrays)
    if len(set(map(ndim, parts))) > 1:
        b.fail(ValueError("all input arrays must have the same shape"))
    return join(b, [expand_dims(b, part, numeric.as_index(b, axis)) for part in parts], axis, dtype)


@rule(np.vstack)
def _vstack(b: Builder, tup: Value, *, dtype: Value = None) -> Value:
    return join(b, [part.at_least(2) for part in _parts(b, tup)], 0, dtype)


@rule(np.hstack)
def _hstack(b: Builder, tup: Value, *, dtype: Value = None) -> Value:
    parts = [part.at_least(1) for part in _parts(b, tup)]
    return join(b, parts, 0 if ndim(parts[0]) == 1 else 1, dtype)


@rule(np.dstack)
def _dstack(b: Builder, tup: Value) -> Value:
    return join(b, [atleast_3d(b, part) for part in _parts(b, tup)], 2)


@rule(np.column_stack)
def _column_stack(b: Builder, tup: Value) -> Value:
    return join(b, [part if part.ndim > 1 else part.at_least(1).along(1, None) for part in _parts(b, tup)], 1)


@rule(np.append)
def _append(b: Builder, arr: Value, values: Value, axis: Value = None) -> Value:
    return join(b, [as_array(b, arr), as_array(b, values)], axis)


# Splitting


def _split(b: Builder, ary: Value, sections: Value, axis: Value, even: bool = True) -> Value:
    array = as_array(b, ary)
    if not is_array(ary) or not -array.ndim <= numeric.known_index(b, axis, "an axis") < array.ndim:
        raise NoRule
    chosen = as_axis(b, axis, array.ndim)
    if is_numeric(sections) and ndim(sections) == 0:
        if dtype_of(sections).kind == "f" or (pieces := numeric.known_index(b, sections, "the number of pieces")) <= 0:
            raise NoRule
        each, extra = on_sizes(b, divmod, array.dim(chosen), pieces)
        if even:
            b.check(extra == 0, ValueError, "array split does not result in an equal division")
            extra = 0
        cuts = [each * i + on_sizes(b, min, i, extra) for i in range(1, pieces)]
    else:
        cuts = [numeric.as_index(b, cut) for cut in containers.all_items(b, sections)]
    return new_list(b, tuple(array.along(chosen, slice(*pair)) for pair in itertools.pairwise([None, *cuts, None])))


rule(np.split)(lambda b, ary, indices_or_sections, axis=0: _split(b, ary, indices_or_sections, axis))
rule(np.array_split)(lambda b, ary, indices_or_sections, axis=0: _split(b, ary, indices_or_sections, axis, even=False))


def _fixed_split(name: str, fewest_axes: int, axis: int) -> None:
    @rule(getattr(np, name))
    def split(b: Builder, ary: Value, indices_or_sections: Value) -> Value:
        if not is_array(ary) or ary.ndim < fewest_axes:
            raise NoRule
        return _split(b, ary, indices_or_sections, min(axis, ary.ndim - 1))


_fixed_split("hsplit", 1, 1)
_fixed_split("vsplit", 2, 0)
_fixed_split("dsplit", 3, 2)


# Repeating


def _repeated(b: Builder, array: Term, outer: Sequence[Int], inner: Sequence[Int]) -> Value:
    """Along each axis, the whole `outer` times and each element `inner` times."""
    triples = list(zip(outer, array.shape, inner, strict=True))
    # Axes that are certain to have length 1 are left out.
    factors = [(i == 1, n) for triple in triples for i, n in enumerate(triple) if i == 1 or not is_exactly(n, 1)]
    spread = array.view([ALL if is_own else None for is_own, _ in factors])
    copies = spread.broadcast_to([n for _, n in factors]).copy()
    return copies.reshape([size_of(triple) for triple in triples])


@rule(np.tile)
def _tile(b: Builder, A: Value, reps: Value) -> Value:
    times = [as_length(b, each) for each in as_dims(b, reps)]
    array = as_array(b, A).at_least(len(times))
    if all(is_exactly(each, 1) for each in times):
        return copied(b, array)
    return _repeated(b, array, [1] * (array.ndim - len(times)) + times, [1] * array.ndim)


@function_and_method("repeat")
def _repeat(b: Builder, a: Value, repeats: Value, axis: Value = None) -> Value:
    array, times = as_array(b, a).at_least(1), numeric.as_operand(b, repeats)
    if ndim(times) > 1 or not np.can_cast(dtype_of(times), INT64):
        raise NoRule
    if axis is None:
        array, axis = array.flat(), 0
    chosen, times = as_axis(b, axis, array.ndim), to_dtype(b, times, INT64)
    if is_scalar(times):
        inner = [as_length(b, times) if each == chosen else 1 for each in range(array.ndim)]
        return _repeated(b, array, [1] * array.ndim, inner)
    times = as_array(b, times).broadcast_to([array.dim(chosen)])
    require(b, times >= 0, ValueError, "repeats may not contain negative values.")
    total = numeric.as_index(b, times.reduce("add"))
    # An element of the result comes from the run that follows all those that have ended.
    ended = b.full(np.int64(0), [total + 1])
    b.emit(arrays.scatter, ended, np.int64(1), b.emit(reductions.scan, times, combine="add", axis=0), combine="add")
    return take(b, array, b.emit(reductions.scan, ended.along(0, slice(-1)), combine="add", axis=0), chosen)


@rule(np.roll)
def _roll(b: Builder, a: Value, shift: Value, axis: Value = None) -> Term:
    array = as_array(b, a)
    if axis is None:
        return _roll(b, array.flat(), shift, 0).reshape(array.shape)
    shifts, axes = (numeric.items_of(b, each) or (each,) for each in (shift, axis))
    if not all(is_scalar(each) and dtype_of(each).kind in "iu" for each in (*shifts, *axes)):
        raise NoRule
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise NoRule
    rolled = array
    for position in range(max(len(shifts), len(axes))):
        chosen = as_axis(b, axes[position % len(axes)], array.ndim)
        length = array.dim(chosen)
        distance = numeric.as_index(b, shifts[position % len(shifts)]) % on_sizes(b, max, length, 1)
        cut = length - distance
        source, rolled = rolled, empty_like(b, array, array.dtype)
        for to, start in (slice(distance, None), slice(cut)), (slice(distance), slice(cut, None)):
            b.emit(views.assign, rolled.along(chosen, to), source.along(chosen, start))
    return rolled


# Padding


def _mirrored(b: Builder, positions: Term, last: Int, period: Int) -> Term:
    phase = positions % on_sizes(b, max, period, 1)
    return cast(Term, numeric.apply_ufunc(b, np.minimum, phase, last - phase))


# For each mode, the elements that positions outside an axis of length n stand for.
_PAD_SOURCES: dict[str, Callable[[Builder, Term, Int], Term]] = {
    "edge": lambda b, positions, n: b.call(np.clip, positions, 0, n - 1),
    "wrap": lambda b, positions, n: positions % n,
    "reflect": lambda b, positions, n: _mirrored(b, positions, n * 2 - 2, n * 2 - 2),
    "symmetric": lambda b, positions, n: _mirrored(b, positions, n * 2 - 1, n * 2),
}


def _pairs(b: Builder, value: Value, axes: int) -> list[tuple[Any, ...]]:
    """Scalars, broadcast to a (before, after) pair for each axis."""
    rows = numeric.items_of(b, value) or (value,)
    table = [rows] if all(map(is_scalar, rows)) else [numeric.items_of(b, row) or () for row in rows]
    if len(table) not in (1, axes) or {len(row) for row in table} not in ({1}, {2}):
        raise NoRule
    if not all(is_scalar(item) for row in table for item in row):
        raise NoRule
    return [(row[0], row[-1]) for row in table] * (axes // len(table))


@rule(np.pad)
def _pad(b: Builder, array: Value, pad_width: Value, mode: Value = "constant", **options: Value) -> Value:
    core = as_array(b, array)
    if core.ndim == 0 or mode not in ("constant", *_PAD_SOURCES):
        raise NoRule
    constants = _pairs(b, options.pop("constant_values", 0) if mode == "constant" else 0, core.ndim)
    widths = _pairs(b, pad_width, core.ndim)
    if options or any(dtype_of(width).kind != "i" for pair in widths for width in pair):
        raise NoRule
    widths = [tuple(as_length(b, width, "index can't contain negative values") for width in pair) for pair in widths]
    shape = core.shape
    ends = [before + length for (before, _), length in zip(widths, shape, strict=True)]
    inside = [slice(before, end) for (before, _), end in zip(widths, ends, strict=True)]
    dims = [end + after for (_, after), end in zip(widths, ends, strict=True)]
    padded = in_fortran_order_if(b, b.empty(core.dtype, dims, fortran_or_c(core)), core)
    b.emit(views.assign, padded.view(inside), core)
    for axis, (before, after) in enumerate(widths):
        region = padded.view([ALL] * (axis + 1) + inside[axis + 1 :])
        borders = [region.along(axis, part) for part in (slice(before), slice(ends[axis], None))]
        if mode == "constant":
            for border, constant in zip(borders, constants[axis], strict=True):
                indexing.write(b, border, ..., to_dtype(b, constant, numeric.default_dtype(constant)))
        elif isinstance(before, Term) or isinstance(after, Term) or before or after:
            is_fine = (shape[axis] > 0) | (dims[axis] == 0)
            b.check(is_fine, ValueError, "can't extend empty axis {} using modes other than 'constant'", axis)
            firsts = 0 - before, shape[axis]
            for border, first, width in zip(borders, firsts, (before, after), strict=True):
                sources = _PAD_SOURCES[mode](b, b.iota(width) + first, shape[axis])
                b.emit(views.assign, border, take(b, region.along(axis, inside[axis]), sources, axis))
    return padded
