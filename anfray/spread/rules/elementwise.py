"""Work that treats each element alike, new arrays, and writes to a whole view."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.ir.indices import Slice, fill
from anfray.ir.nodes import Apply, Constant, Node
from anfray.ir.operation import Operation
from anfray.ir.terms import Term
from anfray.ir.types import ArrayType, ScalarType
from anfray.ops import arrays, elementwise, views
from anfray.ops.shapes import broadcast_axes
from anfray.passes.families import operation_of
from anfray.spread.routes import Ranges
from anfray.spread.rules.registry import spreads
from anfray.spread.shards import Cut, Positions, Ragged, Row, Shard, Value
from anfray.spread.splitting import Splitter
from anfray.spread.writer import array_type_of, with_dim


def is_elementwise(op: Operation | None) -> bool:
    return op is not None and (op.axes is broadcast_axes or op in (elementwise.cast, arrays.copy))


def _may_raise_for_some_elements(node: Apply, op: Operation) -> bool:
    """Then one device would raise and the others go on."""
    last = node.args[-1]
    if op.name == "power" and isinstance(last, Constant) and last.value.real >= 0:
        return False
    return op.may_raise(*(ScalarType(arg.type.dtype) for arg in node.args), **node.attrs)  # type: ignore[union-attr]


def want_cut(s: Splitter, node: Node, cut: Cut, ndim: int) -> None:
    """Have an expression computed where its user needs it. Then only the arrays that it reads need halos."""
    pending = [(node, cut.axis - ndim)]
    while pending:
        node, from_end = pending.pop()
        if isinstance(node, Apply) and is_elementwise(operation_of(node)) and node not in s.guesses.cuts:
            shape, value = getattr(node.type, "shape", ()), s.values.get(node)
            wanted = Cut(len(shape) + from_end, cut.bounds)
            is_alike = isinstance(value, Shard) and (value.axis, value.length) == (wanted.axis, cut.bounds[-1])
            if isinstance(value, Shard) and is_alike and value.cut != wanted:
                s.guesses.learn(s.guesses.cuts, node, wanted)
                pending += [(arg, from_end) for arg in node.args]


def _split_of_result(s: Splitter, node: Apply) -> Cut | Ragged | None:
    result = array_type_of(node)
    found: list[tuple[Any, Cut]] = []
    for arg in node.args:
        if isinstance(value := s.value(arg), Shard | Ragged):
            axis = value.axis + result.ndim - value.buffer.ndim
            if isinstance(value, Ragged):
                like = Ragged(value.buffer, axis, value.selection)
                return like if s.fits(node.args, like, result.ndim) else None
            if value.length == result.shape[axis]:
                found.append(((array_type_of(arg).size or 0, value.is_base), Cut(axis, value.cut.bounds)))
    if found:
        return s.required_cut(node) or s.guesses.cuts.get(node) or max(found, key=lambda each: each[0])[1]
    operands = [arg.type for arg in node.args if isinstance(arg.type, ArrayType)]
    grows = all(each.repeated or (each.size or 0) < (result.size or 0) for each in operands)
    return s.free_cut(node) if grows or s.required_cut(node) else None


def treat_alike(s: Splitter, node: Apply, *values: Value, **attrs: Any) -> Any:
    op = operation_of(node)
    assert op is not None
    if not isinstance(node.type, ArrayType) or _may_raise_for_some_elements(node, op):
        return NotImplemented
    if (like := _split_of_result(s, node)) is None:
        return NotImplemented
    for arg in node.args if isinstance(like, Cut) else ():
        want_cut(s, arg, like, node.type.ndim)  # type: ignore[arg-type]
    parts = [s.part(arg, like, node.type.ndim) for arg in node.args]
    positions = _positions(s, op, values)
    if positions is not None and positions.bounds is None:  # A remainder is the same, counted from any row's start.
        parts[0] = values[0].positions.local  # type: ignore[union-attr, assignment]
    result = s.computed(node, s.emit(op, *parts, **attrs), like)
    if isinstance(result, Ragged):
        result.positions = positions
    return result


def _positions(s: Splitter, op: Operation, values: tuple[Value, ...]) -> Positions | None:
    """The positions that a mask of several axes picks are counted flat, and then divided into one for each axis."""
    known = values[0].positions if isinstance(values[0], Ragged) else None
    divisor = values[-1].node if isinstance(values[-1], Term) else None
    if known is None or known.bounds is None or not isinstance(divisor, Constant) or divisor.value <= 0:
        return None
    if op.name not in ("floor_divide", "remainder") or any(bound % divisor.value for bound in known.bounds):
        return None
    if op.name == "remainder":
        return Positions(int(divisor.value))
    bounds = tuple(bound // int(divisor.value) for bound in known.bounds)
    return Positions(bounds[-1], bounds, s.emit(op, known.local, divisor))


@spreads(arrays.empty, arrays.full, arrays.iota)
def _create(s: Splitter, node: Apply, *values: Term, shape: Any, **attrs: Any) -> Any:
    if (cut := s.free_cut(node)) is None:
        return NotImplemented
    op, given = operation_of(node), len(values) - shape.count(None)
    assert op is not None
    dims, margin = fill(shape, values[given:]), s.margin_of(node)
    if op is not arrays.iota and margin:
        dims = with_dim(dims, cut.axis, s.buffer_type(node, cut, margin).shape[cut.axis])  # type: ignore[assignment]
        return s.base(node, s.shaped(op, *values[:given], dims=dims, **attrs), cut, margin)
    own = s.shaped(op, *values[:given], dims=with_dim(dims, cut.axis, s.count(cut)), **attrs)
    if op is not arrays.iota:
        return s.new_shard(node, own, cut)
    result = s.new_shard(node, own + s.term(s.ranked(cut.bounds[:-1])).astype(own.dtype), cut)
    result.positions = None if s.survey.is_rigid(node.memory) else Positions(result.length, cut.bounds, own)
    return result


@spreads(arrays.concatenate)
def _concatenate(s: Splitter, node: Apply, *values: Value, axis: int) -> Any:
    result, shards = array_type_of(node), [value for value in values if isinstance(value, Shard)]
    if not shards or any(None in array_type_of(arg).shape for arg in node.args):
        return NotImplemented
    if (largest := max(shards, key=lambda shard: shard.length)).axis != axis:
        parts = [s.part(arg, largest.cut, result.ndim) for arg in node.args]
        return s.computed(node, s.emit(arrays.concatenate, *parts, axis=axis), largest.cut)
    cut, start = s.even(node, axis), 0
    assert cut is not None
    own = s.empty(result.dtype, with_dim(result.shape, axis, s.count(cut)), result.order)
    for arg in node.args:
        length: Any = array_type_of(arg).shape[axis]
        bounds = np.clip(np.array(cut.bounds) - start, 0, length)
        here = Ranges.between(bounds)
        place = s.rows(own, axis, here.start + start - cut.bounds[:-1], here.counts)
        place.assign(s.part(arg, Cut(axis, tuple(bounds.tolist())), result.ndim))
        start += length
    return s.new_shard(node, own, cut)


def _split_the_destination(s: Splitter, destination: Node, axis: int) -> None:
    """Spread values are written to an array that is whole so far. It is better split too."""
    while isinstance(destination, Apply) and destination.primitive in (views.view, views.transpose):
        if destination.primitive is views.transpose:
            axis = destination.attrs["axes"][axis]
        else:
            index = destination.attrs["index"]
            at = [at for at, entry in enumerate(index) if entry is None or isinstance(entry, Slice)][axis]
            if index[at] is None:
                return
            axis = at - index[:at].count(None)
        destination = destination.args[0]
    is_view = getattr(destination, "primitive", None) in (views.reshape, views.strided, views.diagonal, views.part)
    if not is_view and destination not in s.demand.residents and s.even(destination, axis):
        s.guesses.learn(s.guesses.axes, destination.memory, axis)


@spreads(views.assign)
def _assign(s: Splitter, node: Apply, to: Value, source: Value) -> Any:
    destination, given = node.args
    ndim = array_type_of(destination).ndim
    if isinstance(to, Term):
        if isinstance(source, Shard) and source.length > 1:
            _split_the_destination(s, destination, source.axis + ndim - source.buffer.ndim)
        return NotImplemented
    if isinstance(to, Row):
        if isinstance(source, Row) and source.shard.buffer.ndim == to.shard.buffer.ndim:
            s.own(to.shard).assign(s.fetch(source.shard, Ranges.between(to.shard.cut.bounds)))
        else:
            s.own(to.shard).assign(s.whole(given, "it is written to one row"))
        return None
    if isinstance(to, Ragged) and not s.fits([given], to, ndim):
        return NotImplemented
    if isinstance(to, Shard):
        want_cut(s, given, to.cut, ndim)
    part = s.part(given, s.split_like(to), ndim)
    s.own(to).assign(part)
    return None
