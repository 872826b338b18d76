"""Which arrays are split and how, and the changes from one form to another. Rules are written against this."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from anfray.api.errors import Location
from anfray.api.resident import Split, even_bounds
from anfray.api.targets import Target
from anfray.ir.nodes import Constant, Graph, Node
from anfray.ir.terms import Term
from anfray.ir.types import ArrayType, array_type
from anfray.spread.guesses import Guesses
from anfray.spread.numbering import Numbering
from anfray.spread.routes import Ranges
from anfray.spread.shards import Base, Cut, Ragged, Row, Selection, Shard, Spread, Value
from anfray.spread.survey import Survey
from anfray.spread.writer import ShardWriter, array_type_of, with_dim

LARGE = 1 << 14  # Elements. Work on fewer takes about as long as an exchange between nodes.
_FEWEST_ROWS = 8  # For each device, or another axis is split, if one is longer.
_BORDER = 8  # An array that is this much shorter or longer than a spread argument is taken to go with it.


@dataclass
class Demand:
    """What a call asks for."""

    devices: tuple[Target, ...]
    splits: dict[Node, Split]  # Of the inputs that are spread over just these devices.
    residents: set[Node]  # The inputs that lie on any device.
    is_default: bool  # Whether the function's own target is all devices of a kind.
    is_asked: bool  # Whether that of any of its work is.
    keeps_results: bool
    notes: dict[Location, list[str]]  # For the plan. Spreading adds to them.


class Splitter(ShardWriter):
    def __init__(self, root: Graph, demand: Demand, survey: Survey, guesses: Guesses) -> None:
        super().__init__(root, len(demand.devices), survey, guesses)
        self.demand = demand
        self.notes: dict[Location, dict[str, None]] = {}
        self.values: dict[Node, Value] = {}
        self.numbering = Numbering()
        self.selections: dict[Hashable, Selection] = {}  # By the mask's number.
        self.made_freely: set[Node] = set()  # Split by choice: they could as well be had whole.

    def value(self, node: Node) -> Value:
        return self.term(node) if isinstance(node, Constant) else self.values[node]

    def note(self, text: str) -> None:
        self.notes.setdefault(self.location._replace(caller=None), {})[text] = None

    # Choices

    def even(self, node: Node, axis: int | None) -> Cut | None:
        shape = array_type_of(node).shape
        length = None if axis is None or axis >= len(shape) else shape[axis]
        return None if axis is None or length is None else Cut(axis, even_bounds(length, self.ranks))

    def required_cut(self, node: Node) -> Cut | None:
        """That of a new array whose class is split evenly."""
        return self.even(node, self.guesses.axes.get(node.memory)) if isinstance(node.type, ArrayType) else None

    def free_cut(self, node: Node) -> Cut | None:
        """For an array that no spread one goes into."""
        if not isinstance(node.type, ArrayType) or node.memory in self.guesses.whole:
            return None
        if cut := self.required_cut(node) or self.guesses.cuts.get(node):
            return cut
        shape, target = node.type.shape, getattr(node, "target", None)
        for split in self.demand.splits.values() if node not in self.demand.residents else ():
            dim, length = shape[split.axis] if split.axis < len(shape) else None, split.bounds[-1]
            if dim is not None and dim > 1 and abs(dim - length) <= min(_BORDER, length // 4):
                return self.even(node, split.axis)
        is_input = node in self.survey.manager.root.parameters
        is_asked = self.demand.is_asked if is_input else target.is_every if target else self.demand.is_default
        if not is_asked or math.prod(dim or 1 for dim in shape) < LARGE:
            return None
        long = (axis for axis in node.type.order if (shape[axis] or 0) >= _FEWEST_ROWS * self.ranks)
        return self.even(node, next(long, max(node.type.order, key=lambda axis: shape[axis] or 0)))

    def give_up(self, node: Node, reason: str) -> None:
        """Every device will have all arrays of the node's class whole."""
        self.guesses.learn(self.guesses.whole, node.memory, f"line {self.location.line} {reason}")

    # New arrays

    def margin_of(self, node: Node) -> int:
        return self.guesses.margins.get(node.memory, 0)

    def buffer_type(self, node: Node, cut: Cut, margin: int) -> ArrayType:
        """With margins, every rank's is as long, so that the code knows its strides."""
        whole, counts = array_type_of(node), Ranges.between(cut.bounds).counts
        length = int(counts.max()) + 2 * margin if margin or counts.min() == counts.max() else None
        return array_type(whole.dtype, with_dim(whole.shape, cut.axis, length), whole.order)

    def base(self, node: Node, buffer: Term, cut: Cut, margin: int) -> Shard:
        base = Base(buffer, cut, margin, None if node.memory in self.survey.maybe_dead else node)
        self.note_base(base)
        return Shard.of(base)

    def new_shard(self, node: Node, own: Term, cut: Cut, is_view: bool = False) -> Shard:
        """From each rank's rows, as the node's class keeps its arrays."""
        margin = self.margin_of(node)
        wanted = self.buffer_type(node, cut, margin)
        if not margin and own.type == wanted and not is_view:
            return self.base(node, own, cut, margin)
        dims = with_dim(own.shape, cut.axis, wanted.shape[cut.axis] if margin else self.count(cut))
        buffer = self.empty(own.dtype, dims, wanted.order)
        if margin:
            counts = Ranges.between(cut.bounds).counts
            self.rows(buffer, cut.axis, 0 * counts + margin, counts).assign(own)
        else:
            buffer.assign(own)
        return self.base(node, buffer, cut, margin)

    def count(self, cut: Cut) -> Term | int:
        return self.ranked(np.diff(cut.bounds))

    def computed(self, node: Node, own: Term, like: Cut | Ragged, axis: int | None = None) -> Shard | Ragged:
        """The result of work on each rank's rows."""
        axis = like.axis if axis is None else axis
        if isinstance(like, Ragged):
            return Ragged(own, axis, like.selection)
        return self.new_shard(node, own, Cut(axis, like.bounds))

    def recut(self, node: Node, value: Value, cut: Cut) -> Shard:
        """A copy, unless it is such a base already."""
        if isinstance(value, Shard) and self.is_kept_as(value, node, cut):
            return value
        return self.new_shard(node, self.part(node, cut, array_type_of(node).ndim, value), cut, is_view=True)

    def is_kept_as(self, shard: Shard, node: Node, cut: Cut) -> bool:
        is_alike = shard.is_base and (shard.cut, shard.base.margin) == (cut, self.margin_of(node))
        return is_alike and shard.buffer.type == self.buffer_type(node, cut, shard.base.margin)

    # Operands

    def whole(self, node: Node, why: str = "", value: Value | None = None) -> Term:
        """The node's value on every device: a copy, if it is spread."""
        spread = self.value(node) if value is None else value
        if isinstance(spread, Term):
            return spread
        if node in self.made_freely:
            self.guesses.learn(self.guesses.also_whole, node, None)
        if why and not isinstance(spread, Row) and node not in self.guesses.also_whole:
            self.note(f"{getattr(node, 'name', '') or 'an array'} is gathered: {why}")
        since = (spread.shard if isinstance(spread, Row) else spread).buffer.node.graph
        gathered: Term = self.once(node.memory, spread, since, lambda scope: self._gathered(node, spread))
        return gathered

    def _gathered(self, node: Node, spread: Spread) -> Term:
        whole, wanted = self.gather(spread), array_type_of(node)
        is_laid_out = whole.type == array_type(wanted.dtype, whole.type.shape, wanted.order)
        return whole if is_laid_out else whole.copy(wanted.order)

    def part(self, node: Node, like: Cut | Ragged, ndim: int, value: Value | None = None) -> Term:
        """What each rank needs of an operand that is broadcast to an array of `ndim` axes, which is split like that."""
        value = self.value(node) if value is None else value
        shape = getattr(node.type, "shape", ())
        axis = like.axis - (ndim - len(shape))
        if isinstance(like, Ragged):
            return value.buffer if isinstance(value, Ragged) else self.whole(node, value=value)
        if axis < 0 or shape[axis] == 1 != like.bounds[-1]:
            return self.whole(node, "it is broadcast along the split axis", value)
        wanted = Ranges.between(like.bounds)
        if isinstance(value, Shard) and value.axis == axis:
            return self.own(value) if value.cut.bounds == like.bounds else self.fetch(value, wanted)
        whole = self.whole(node, "another operand is split along another axis", value)
        if shape[axis] is None:
            whole = whole.broadcast_to(with_dim(whole.shape, axis, like.bounds[-1]))
        return self.rows(whole, axis, wanted.start, wanted.counts)

    def fits(self, nodes: Sequence[Node], like: Ragged, ndim: int) -> bool:
        """Whether `part` can take each of these operands."""

        def one(node: Node) -> bool:
            value, shape = self.value(node), getattr(node.type, "shape", ())
            axis = like.axis - (ndim - len(shape))
            if isinstance(value, Ragged):
                return value.selection is like.selection and value.axis == axis
            return axis < 0 or shape[axis] == 1

        return all(map(one, nodes))

    def split_like(self, value: Shard | Ragged) -> Cut | Ragged:
        return value.cut if isinstance(value, Shard) else value
