"""Dense and sparse matrix products. One over the split axis is a partial result on each rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.ir.indices import fill
from anfray.ir.nodes import Apply
from anfray.ir.terms import Term
from anfray.ops import linalg, sparse
from anfray.spread.routes import Ranges
from anfray.spread.rules.registry import spreads
from anfray.spread.shards import Cut, Ragged, Shard, Value
from anfray.spread.splitting import Splitter
from anfray.spread.writer import array_type_of

_NEEDED_WHOLE = "each device's part of the product needs all of it"


def _size(node: Any) -> float:
    size = getattr(node.type, "size", 1)
    return np.inf if size is None else size


@spreads(linalg.matmul)
def _matmul(s: Splitter, node: Apply, a: Value, b: Value) -> Any:
    """The larger of the spread operands stays where it is."""
    left, right = node.args
    inner = array_type_of(left).ndim - 1, max(array_type_of(right).ndim - 2, 0)
    if not (sides := [side for side, value in enumerate((a, b)) if isinstance(value, Shard | Ragged)]):
        return NotImplemented
    side = max(sides, key=lambda side: _size(node.args[side]))
    value, other, ndim = (a, b)[side], node.args[1 - side], getattr(node.type, "ndim", 0)
    assert isinstance(value, Shard | Ragged)
    others, other_type = s.value(other), array_type_of(other)

    def product(own: Term, part: Term) -> Term:
        return s.emit(linalg.matmul, *((part, own) if side else (own, part)))

    if value.axis == inner[side]:
        axis = inner[1 - side]
        if isinstance(value, Ragged):
            is_alike = isinstance(others, Ragged) and (others.selection, others.axis) == (value.selection, axis)
            return s.all_reduce(product(value.buffer, others.buffer), "add") if is_alike else NotImplemented  # type: ignore[union-attr]
        if other_type.shape[axis] is None:
            return NotImplemented
        return s.all_reduce(product(s.own(value), s.part(other, Cut(axis, value.cut.bounds), other_type.ndim)), "add")
    from_end = value.buffer.ndim - value.axis
    if from_end <= 2 or other_type.ndim < from_end:
        axis = ndim - from_end + (other_type.ndim == 1 and from_end > 1)
        return s.computed(node, product(s.own(value), s.whole(other, _NEEDED_WHOLE)), s.split_like(value), axis)
    if isinstance(value, Ragged) or value.length != array_type_of(node).shape[ndim - from_end]:
        return NotImplemented
    cut = Cut(ndim - from_end, value.cut.bounds)
    return s.computed(node, product(s.own(value), s.part(other, cut, ndim)), cut)


@spreads(sparse.product)
def _sparse_product(
    s: Splitter, node: Apply, data: Value, indices: Value, indptr: Value, x: Value, *dims: Term, shape: Any, axis: int
) -> Any:
    """For a matrix that `Runtime.put` has split between its lines."""
    if not isinstance(indptr, Shard) or (entries := indptr.entries) is None:
        return NotImplemented
    if not all(isinstance(each, Shard) and each.length == entries[-1] for each in (data, indices)):
        return NotImplemented
    lines = Cut(0, tuple(np.minimum(indptr.cut.bounds, indptr.length - 1).tolist()))
    own, factor = Ranges.between(lines.bounds), node.args[3]
    if (shape[0] if axis == 0 else array_type_of(factor).shape[0]) != lines.bounds[-1]:
        return NotImplemented
    first = s.term(s.ranked(entries[:-1])).astype(indptr.buffer.dtype)

    def own_indptr(scope: object) -> Term:
        return s.fetch(indptr, own._replace(stop=own.stop + 1)) - first

    pointers = s.once(node.args[2].memory, (indptr, "own"), indptr.buffer.node.graph, own_indptr)
    matrix = *(s.part(arg, Cut(0, entries), 1) for arg in node.args[:2]), pointers
    if axis == 0:
        whole = s.whole(factor, _NEEDED_WHOLE)
        return s.computed(node, s.shaped(sparse.product, *matrix, whole, dims=[s.count(lines)], axis=0), lines)
    part = s.part(factor, lines, array_type_of(factor).ndim)
    return s.all_reduce(s.shaped(sparse.product, *matrix, part, dims=fill(shape, dims), axis=1), "add")
