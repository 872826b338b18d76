"""Work along an axis. Along the split one, each rank makes a partial result, and all combine those in one order."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.ir.nodes import Apply
from anfray.ir.terms import Term
from anfray.ir.types import DType
from anfray.ops import arrays, reductions, searching
from anfray.passes.families import operation_of
from anfray.spread.rules.registry import spreads
from anfray.spread.shards import Ragged, Shard, Value
from anfray.spread.splitting import Splitter
from anfray.spread.writer import with_dim

_INT64 = np.dtype(np.int64)


def _never_chosen(dtype: DType, is_maximum: bool) -> Any:
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if is_maximum else np.iinfo(dtype).max)
    far = -np.inf if is_maximum else np.inf
    return dtype.type(not is_maximum if dtype.kind == "b" else complex(far, far) if dtype.kind == "c" else far)


def own_with_an_extreme(s: Splitter, value: Shard | Ragged, is_maximum: bool) -> Term:
    """A rank's rows. If it may have none, a row that cannot win follows them."""
    own = s.own(value)
    if isinstance(value, Shard) and np.diff(value.cut.bounds).all():
        return own
    filler = s.full(_never_chosen(own.dtype, is_maximum), with_dim(own.shape, value.axis, 1))
    return s.emit(arrays.concatenate, own, filler, axis=value.axis)


def widened(own: Term) -> Term:
    """NumPy totals float16s as float32s, so a total may fit a float16 though a partial result does not."""
    return own.astype(np.dtype(np.float32)) if own.dtype == np.float16 else own


@spreads(reductions.reduce)
def _reduce(s: Splitter, node: Apply, value: Value, *, combine: str, axes: tuple[int, ...], keepdims: bool) -> Any:
    if not isinstance(value, Shard | Ragged):
        return NotImplemented
    if value.axis not in axes:
        axis = value.axis - sum(each < value.axis for each in axes if not keepdims)
        return s.computed(node, s.own(value).reduce(combine, axes, keepdims), s.split_like(value), axis)
    own = s.own(value)
    if combine in ("maximum", "minimum"):
        if isinstance(value, Ragged):
            message = f"zero-size array to reduction operation {combine} which has no identity"
            s.check(s.total_length(value) > 0, ValueError, message)
        own = own_with_an_extreme(s, value, combine == "maximum")
    else:
        own = widened(own)
    return s.all_reduce(own.reduce(combine, axes, keepdims), combine).astype(value.buffer.dtype)


@spreads(searching.arg_reduce)
def _arg_reduce(s: Splitter, node: Apply, value: Value, *, function: str) -> Any:
    if not isinstance(value, Shard) or value.axis < value.buffer.ndim - 1:
        return _along_another_axis(s, node, value, function=function)
    # An empty rank's filler wins only if all elements equal it and the rank is the first, so its position is right.
    own = own_with_an_extreme(s, value, function == "argmax")
    start = s.term(s.ranked(value.cut.bounds[:-1])).astype(_INT64)
    positions = s.from_each(s.emit(searching.arg_reduce, own, function=function) + start, "reduction")
    extremes = s.from_each(own.reduce("maximum" if function == "argmax" else "minimum", [value.axis]), "reduction")
    winner = s.emit(searching.arg_reduce, extremes.transpose([*range(1, own.ndim), 0]), function=function)
    is_winner = s.iota(s.ranks).on_axis(0, own.ndim) == winner
    return (positions * is_winner.astype(_INT64)).reduce("add", [0])


@spreads(reductions.scan, searching.sort, searching.argsort, searching.quick_argsort, searching.middles)
def _along_another_axis(s: Splitter, node: Apply, value: Value, **attrs: Any) -> Any:
    """Those that have no `axis` work along the last."""
    op = operation_of(node)
    if op is None or not isinstance(value, Shard | Ragged) or value.axis == attrs.get("axis", value.buffer.ndim - 1):
        return NotImplemented
    return s.computed(node, s.emit(op, s.own(value), **attrs), s.split_like(value))
