"""Masks and arrays of indices. Rows stay where they are if each rank's indices are known to be its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from anfray.ir.nodes import Apply, Constant, Node
from anfray.ir.operation import Role
from anfray.ir.terms import Term, select
from anfray.ir.types import INT, ArrayType
from anfray.ops import arrays
from anfray.passes.families import may_raise, operation_of
from anfray.spread.rules.reductions import own_with_an_extreme
from anfray.spread.rules.registry import spreads
from anfray.spread.shards import Base, Cut, Positions, Ragged, Selection, Shard, Value
from anfray.spread.splitting import Splitter
from anfray.spread.writer import array_type_of

_FEW_ROWS = 16


@spreads(arrays.nonzero)
def _nonzero(s: Splitter, node: Apply, mask: Value) -> Any:
    if not isinstance(mask, Shard):
        return NotImplemented
    local, bounds = s.emit(arrays.nonzero, s.own(mask)), mask.cut.bounds
    positions = None if s.survey.is_rigid(node.memory) else Positions(mask.length, bounds, local)
    selection = s.selections.setdefault((s.numbering.of(node.args[0]), bounds), Selection())
    return Ragged(local + s.term(s.ranked(bounds[:-1])).astype(local.dtype), 0, selection, positions)


def _leading_index(s: Splitter, indices: Sequence[Node]) -> Shard | Ragged | None:
    """A spread one that the others go with, if all have one shape and it is not known to be empty."""
    values = list(map(s.value, indices))
    first = next((value for value in values if isinstance(value, Shard | Ragged)), None)
    if (
        first is None
        or 0 in array_type_of(indices[0]).shape
        or len({array_type_of(index).shape for index in indices}) > 1
    ):
        return None
    if isinstance(first, Ragged):
        return first if s.fits(indices, first, first.buffer.ndim) else None
    return None if None in array_type_of(indices[0]).shape else first


def _check_everywhere(s: Splitter, array: Node, indices: Sequence[Node]) -> None:
    """Every device must raise if any has an index that is out of bounds."""
    for axis, index in enumerate(indices):
        value, held, dim = s.value(index), s.value(array), array_type_of(array).shape[axis]
        length: Any = dim if dim is not None else (held.buffer if isinstance(held, Shard) else s.whole(array)).dim(axis)
        known = getattr(value, "positions", None)
        if known is not None and dim is not None and known.limit <= dim:
            continue
        if isinstance(value, Shard | Ragged):
            ends = ((own_with_an_extreme(s, value, name == "maximum"), name) for name in ("minimum", "maximum"))
            lowest, highest = (s.all_reduce(own.reduce(name), name).converted(INT) for own, name in ends)
        else:
            lowest, highest = (s.whole(index).reduce(name).converted(INT) for name in ("minimum", "maximum"))
        holds = s.emit("py_and", highest < length, lowest + length >= 0)
        message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
        s.check(holds, IndexError, message, select(highest < length, lowest, highest), length)


def _own_indexing(s: Splitter, array: Node, indices: Sequence[Node], first: Shard | Ragged) -> list[Term] | None:
    """The array and the indices for a rank's part of the work, unless that needs other ranks' rows."""
    value, like, ndim = s.value(array), s.split_like(first), first.buffer.ndim
    if not isinstance(value, Shard) or value.axis >= len(indices):
        return None
    rows = s.value(indices[value.axis])
    known = getattr(rows, "positions", None)
    if known is None or known.bounds != value.cut.bounds or (isinstance(rows, Shard) and rows.cut != like):
        return None
    _check_everywhere(s, array, indices)
    return [s.own(value), *(known.local if at == value.axis else s.part(x, like, ndim) for at, x in enumerate(indices))]


def _aligned(s: Splitter, array: Node, indices: Sequence[Node]) -> Value:
    """The array, split as its first indices are if it is only read."""
    value, known = s.value(array), getattr(s.value(indices[0]), "positions", None)
    if not isinstance(value, Shard) or known is None or known.bounds is None:
        return value
    if (value.axis, value.length) != (0, known.limit) or (cut := Cut(0, known.bounds)) == value.cut:
        return value
    return Shard.of(Base(s.part(array, cut, value.buffer.ndim), cut, 0, None))


def _leaves_the_split_axis(array: Value, indices: Sequence[Value]) -> bool:
    is_beyond = isinstance(array, Shard | Ragged) and array.axis >= len(indices)
    return is_beyond and all(isinstance(index, Term) for index in indices)


def _known(s: Splitter, node: Node) -> Any:
    """The value of a small array that is made of constants, or None."""
    op = operation_of(node) if isinstance(node, Apply) else None
    if not isinstance(node, Apply) or op is None:
        return node.value if isinstance(node, Constant) else None
    if op.role is not Role.COMPUTE or op is arrays.empty or s.survey.is_rigid(node.memory) or may_raise(node):
        return None
    if isinstance(node.type, ArrayType) and not 0 < (node.type.size or 0) <= _FEW_ROWS:
        return None
    args = [_known(s, arg) for arg in node.args]
    return None if any(arg is None for arg in args) else s.evaluate(op.run, *args, **node.attrs)


def _few_rows(s: Splitter, shard: Shard, indices: Sequence[Node]) -> Term | None:
    """As `np.pad` takes them for an edge. Each is sent by the rank that has it."""
    wanted = _known(s, indices[0]) if len(indices) == 1 and shard.axis == 0 else None
    if wanted is None or wanted.ndim != 1 or not -shard.length <= wanted.min() <= wanted.max() < shard.length:
        return None
    offsets = (shard.offset + position % shard.length * shard.step for position in wanted.tolist())
    rows = (s.gather(replace(shard, offset=offset, step=1, length=1)) for offset in offsets)
    return s.emit(arrays.concatenate, *rows, axis=0)


@spreads(arrays.gather)
def _gather(s: Splitter, node: Apply, *values: Value) -> Any:
    array, *indices = node.args
    if _leaves_the_split_axis(values[0], values[1:]):
        value = values[0]
        assert isinstance(value, Shard | Ragged)
        axis = array_type_of(node).ndim - value.buffer.ndim + value.axis
        return s.computed(node, s.emit(arrays.gather, s.own(value), *values[1:]), s.split_like(value), axis)
    if isinstance(values[0], Shard) and (rows := _few_rows(s, values[0], indices)) is not None:
        return rows
    if (first := _leading_index(s, indices)) is None:
        return NotImplemented
    like = s.split_like(first)
    with s.having("values", s.values | {array: _aligned(s, array, indices)}):
        operands = _own_indexing(s, array, indices, first)
    if operands is None:
        table = s.whole(array, "its indices may name any device's rows")
        with s.having("values", s.values | {array: table}):
            _check_everywhere(s, array, indices)
        operands = [table, *(s.part(index, like, first.buffer.ndim) for index in indices)]
    return s.computed(node, s.emit(arrays.gather, *operands), like)


@spreads(arrays.scatter)
def _scatter(
    s: Splitter, node: Apply, to: Value, source: Value, *rest: Value, combine: str | None, **attrs: Any
) -> Any:
    array, given, *indices = node.args
    if isinstance(to, Shard) and _leaves_the_split_axis(to, rest):
        ndim = max(array_type_of(index).ndim for index in indices) + to.buffer.ndim - len(indices)
        part = s.part(given, Cut(ndim - to.buffer.ndim + to.axis, to.cut.bounds), ndim)
        s.emit(arrays.scatter, s.own(to), part, *rest, combine=combine)
        return None
    if (first := _leading_index(s, indices)) is None:
        return NotImplemented
    like, ndim = s.split_like(first), first.buffer.ndim + array_type_of(array).ndim - len(indices)
    if isinstance(like, Ragged) and not s.fits([given], like, ndim):
        return NotImplemented
    if (operands := _own_indexing(s, array, indices, first)) is not None:
        s.emit(arrays.scatter, operands[0], s.part(given, like, ndim), *operands[1:], combine=combine)
        return None
    if not isinstance(to, Term) or combine != "add":
        return NotImplemented
    _check_everywhere(s, array, indices)
    zero = to.dtype.type(0)
    sums = s.full(-zero if to.dtype.kind in "fc" else zero, to.shape)  # Adding -0.0 changes nothing, not even a -0.0.
    parts = (s.part(index, like, first.buffer.ndim) for index in indices)
    s.emit(arrays.scatter, sums, s.part(given, like, ndim), *parts, combine=combine, **attrs)
    to.assign(to + s.all_reduce(sums, combine))
    return None
