"""Dense and sparse matrix products. One over the split axis is a partial result on each rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.api.resident import Bounds
from anfray.ir.indices import fill
from anfray.ir.nodes import Apply, Node
from anfray.ir.terms import Term
from anfray.ops import linalg, sparse
from anfray.spread.routes import Ranges
from anfray.spread.rules.reductions import widened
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

    def total(own: Term, part: Term) -> Term:
        return s.all_reduce(product(widened(own), widened(part)), "add").astype(own.dtype)

    if value.axis == inner[side]:
        axis = inner[1 - side]
        if isinstance(value, Ragged):
            is_alike = isinstance(others, Ragged) and (others.selection, others.axis) == (value.selection, axis)
            return total(value.buffer, others.buffer) if is_alike else NotImplemented  # type: ignore[union-attr]
        if other_type.shape[axis] is None:
            return NotImplemented
        return total(s.own(value), s.part(other, Cut(axis, value.cut.bounds), other_type.ndim))
    from_end = value.buffer.ndim - value.axis
    if from_end <= 2 or other_type.ndim < from_end:
        axis = ndim - from_end + (other_type.ndim == 1 and from_end > 1)
        return s.computed(node, product(s.own(value), s.whole(other, _NEEDED_WHOLE)), s.split_like(value), axis)
    if isinstance(value, Ragged) or value.length != array_type_of(node).shape[ndim - from_end]:
        return NotImplemented
    cut = Cut(ndim - from_end, value.cut.bounds)
    return s.computed(node, product(s.own(value), s.part(other, cut, ndim)), cut)


def _counted_from(s: Splitter, node: Node, positions: Shard, rows: Ranges, firsts: Any) -> Term:
    """Each rank's rows of an unchanging input, less the rank's own number."""

    def subtract(scope: object) -> Term:
        return s.fetch(positions, rows) - s.term(s.ranked(firsts)).astype(positions.buffer.dtype)

    found: Term = s.once(node.memory, (positions, "counted"), positions.buffer.node.graph, subtract)
    return found


def _reach(indices: Shard, entries: Bounds, x: Shard) -> Ranges | None:
    """The rows of the factor that each rank's entries multiply. For a banded matrix they are its own and a halo."""
    if indices.as_put is None or indices.as_put.reach is None or indices.cut.bounds != entries or x.axis:
        return None
    start, stop = map(np.array, indices.as_put.reach)
    return Ranges(start, stop, start) if start.min() >= 0 and stop.max() <= x.length else None


@spreads(sparse.product)
def _sparse_product(
    s: Splitter, node: Apply, data: Value, indices: Value, indptr: Value, x: Value, *dims: Term, shape: Any, axis: int
) -> Any:
    """For a matrix that `Runtime.put` has split between its lines."""
    if not isinstance(indptr, Shard) or indptr.as_put is None or (entries := indptr.as_put.entries) is None:
        return NotImplemented
    if not all(isinstance(each, Shard) and each.length == entries[-1] for each in (data, indices)):
        return NotImplemented
    lines = Cut(0, tuple(np.minimum(indptr.cut.bounds, indptr.length - 1).tolist()))
    own, factor = Ranges.between(lines.bounds), node.args[3]
    if (shape[0] if axis == 0 else array_type_of(factor).shape[0]) != lines.bounds[-1]:
        return NotImplemented
    pointers = _counted_from(s, node.args[2], indptr, own._replace(stop=own.stop + 1), entries[:-1])
    matrix = [*(s.part(arg, Cut(0, entries), 1) for arg in node.args[:2]), pointers]
    if axis == 0:
        if isinstance(indices, Shard) and isinstance(x, Shard) and (reach := _reach(indices, entries, x)):
            matrix[1] = _counted_from(s, node.args[1], indices, Ranges.between(entries), reach.start)
            needed = s.fetch(x, reach)
        else:
            needed = s.whole(factor, _NEEDED_WHOLE)
        return s.computed(node, s.shaped(sparse.product, *matrix, needed, dims=[s.count(lines)], axis=0), lines)
    part = s.part(factor, lines, array_type_of(factor).ndim)
    return s.all_reduce(s.shaped(sparse.product, *matrix, part, dims=fill(shape, dims), axis=1), "add")
