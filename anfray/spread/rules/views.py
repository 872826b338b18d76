"""Views, dimensions and single elements. A slice of the split axis moves nothing: it only changes the bounds."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from anfray.ir.indices import RUN_TIME, WHOLE, Index, Slice, fill, numpy_index
from anfray.ir.nodes import Apply
from anfray.ir.terms import Term
from anfray.ops import views
from anfray.spread.rules.registry import spreads
from anfray.spread.shards import Base, Cut, Ragged, Row, Shard, Value
from anfray.spread.splitting import Splitter
from anfray.spread.writer import array_type_of, to_front, with_dim


def _viewed(value: Shard | Ragged, buffer: Term, axis: int, **changes: Any) -> Any:
    return replace(value, buffer=buffer, axis=axis, positions=None, **changes)


def _indexed(value: Value, bounds: tuple[Term, ...], index: Index) -> Any:
    if isinstance(value, Term):
        return NotImplemented
    if isinstance(value, Row):
        return Row(_indexed(value.shard, bounds, (WHOLE, *index)))
    at = [at for at, entry in enumerate(index) if entry is not None][value.axis]
    entry, entries = index[at], numpy_index(index, bounds)
    is_fixed = not isinstance(entry, Slice) or RUN_TIME not in (entry.start, entry.stop, entry.step)
    if entry != WHOLE and (isinstance(value, Ragged) or entry is RUN_TIME or not is_fixed):
        return NotImplemented
    buffer = value.buffer.view(with_dim(entries, at, slice(None, None, 1)))
    axis = sum(each is None or isinstance(each, Slice) for each in index[:at])
    if isinstance(value, Ragged):
        return _viewed(value, buffer, axis)
    picked = range(value.length)[entries[at]]
    rows = picked if isinstance(picked, range) else range(picked, picked + 1)
    if rows.step < 0 and len(rows) > 1:
        return NotImplemented
    step = value.step * (rows.step if len(rows) > 1 else 1)
    changes = {"offset": value.offset + rows.start * value.step, "step": step, "length": len(rows), "as_put": None}
    if isinstance(picked, range):
        return _viewed(value, buffer, axis, **changes)
    return Row(_viewed(value, to_front(buffer, axis), 0, **changes))


@spreads(views.view)
def _view(s: Splitter, node: Apply, value: Value, *bounds: Term, index: Index) -> Any:
    return _indexed(value, bounds, index)


@spreads(views.item)
def _item(s: Splitter, node: Apply, value: Value, *positions: Term, index: Index) -> Any:
    element = _indexed(value, positions, index)
    if element is NotImplemented and not isinstance(value, Term) and s.survey.is_rigid(node.args[0].memory):
        s.give_up(node.args[0], "takes elements at a position that only the run time knows")
    return element if element is NotImplemented else s.gather(element).operand()


@spreads(views.set_item)
def _set_item(s: Splitter, node: Apply, value: Value, number: Term, *positions: Term, index: Index) -> Any:
    element = _indexed(value, positions, index)
    return element if element is NotImplemented else s.own(element.shard).assign(number)


@spreads(views.dim)
def _dim(s: Splitter, node: Apply, value: Value, *, axis: int) -> Any:
    if isinstance(value, Term):
        return NotImplemented
    if isinstance(value, Row):
        return s.term(value.shard.buffer.dim(axis + 1))
    if axis != value.axis:
        return s.term(value.buffer.dim(axis))
    return s.term(value.length) if isinstance(value, Shard) else s.total_length(value)


@spreads(views.transpose)
def _transpose(s: Splitter, node: Apply, value: Value, *, axes: tuple[int, ...]) -> Any:
    if isinstance(value, Row):
        return Row(_transpose(s, node, value.shard, axes=(0, *(axis + 1 for axis in axes))))
    if isinstance(value, Term):
        return NotImplemented
    return _viewed(value, value.buffer.transpose(axes), axes.index(value.axis))


@spreads(views.part)
def _part(s: Splitter, node: Apply, value: Value, *, name: str) -> Any:
    if not isinstance(value, Shard | Ragged):
        return NotImplemented
    return _viewed(value, s.emit(views.part, value.buffer, name=name), value.axis)


@spreads(views.broadcast_to)
def _broadcast_to(s: Splitter, node: Apply, value: Value, *dims: Term, shape: Any) -> Any:
    if not isinstance(value, Shard) or shape[axis := value.axis + len(shape) - value.buffer.ndim] != value.length:
        return NotImplemented
    wanted = with_dim(fill(shape, dims), axis, value.buffer.dim(value.axis))
    return _viewed(value, value.buffer.broadcast_to(wanted), axis)


def _cut_after_reshape(old: Any, new: Any, cut: Cut) -> Cut | None:
    """Where as many elements lie before some new axis as before the split one, and each rank's rows make whole ones."""
    before, behind = math.prod(old[: cut.axis]), math.prod(old[cut.axis + 1 :])
    for axis in reversed(range(len(new))):
        row = math.prod(new[axis + 1 :])
        if math.prod(new[:axis]) == before and row and not any(bound * behind % row for bound in cut.bounds):
            return Cut(axis, tuple(bound * behind // row for bound in cut.bounds))
    return None


@spreads(views.reshape)
def _reshape(s: Splitter, node: Apply, value: Value, *dims: Term, shape: Any, **attrs: Any) -> Any:
    old, new = array_type_of(node.args[0]), array_type_of(node).shape
    if isinstance(value, Ragged) and value.axis == 0 and shape == (-1,) and not s.survey.is_rigid(node.memory):
        return Ragged(value.buffer.flat(), 0, value.selection if old.ndim == 1 else type(value.selection)())
    if not isinstance(value, Shard) or None in (*old.shape, *new) or not old.size:
        return NotImplemented
    if (cut := _cut_after_reshape(old.shape, new, value.cut)) is None:
        return NotImplemented
    own = s.own(value)
    is_view = old.c_contiguous and own.type.c_contiguous  # type: ignore[union-attr]
    if s.survey.is_rigid(node.memory) and not is_view and not s.survey.is_only_read_at_once(node):
        return NotImplemented
    return Shard.of(Base(own.reshape(with_dim(new, cut.axis, s.count(cut))), cut, 0, None))
