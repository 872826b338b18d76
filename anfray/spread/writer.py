"""Writes the program with a rank: ints that differ between ranks, a shard's rows, and everything that moves."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anfray.api.resident import even_bounds
from anfray.ir.builder import GraphBuilder
from anfray.ir.indices import inverse
from anfray.ir.nodes import AliasClass, Apply, Graph, GraphKind, Node, Parameter
from anfray.ir.terms import Int, Term, where
from anfray.ir.types import INT, ArrayType, ScalarType
from anfray.ops import arrays, elementwise
from anfray.ops.exchange import Route, exchange, rows
from anfray.spread import routes
from anfray.spread.guesses import Guesses
from anfray.spread.routes import ByRank, Ranges
from anfray.spread.shards import Base, Ragged, Row, Shard, Spread
from anfray.spread.survey import Survey

_SCATTERED_FROM = 64 << 10  # Bytes. Of a larger partial result, each rank combines only a stretch.
_INT64 = np.dtype(np.int64)


@dataclass(eq=False)
class Scope:
    """A graph that is being written. Its body is kept in pieces, so that work can still be added to an earlier one."""

    graph: Graph
    pieces: list[list[Apply]] = field(default_factory=lambda: [[], []])
    # By a base's buffer or by a written class: the piece after which it is as it is now.
    settled: dict[Hashable, int] = field(default_factory=dict)
    after_call: int = 0
    fetched: dict[AliasClass | None, dict[Hashable, Any]] = field(default_factory=dict)  # Halos and gathered arrays.


def to_front(array: Term, axis: int) -> Term:
    return array.transpose([axis, *(other for other in range(array.ndim) if other != axis)])


def from_front(array: Term, axis: int) -> Term:
    return array.transpose(inverse([axis, *(other for other in range(array.ndim) if other != axis)]))


def with_dim(dims: Sequence[Any], axis: int, dim: Any) -> list[Any]:
    return [*dims[:axis], dim, *dims[axis + 1 :]]


class ShardWriter(GraphBuilder):
    def __init__(self, root: Graph, ranks: int, survey: Survey, guesses: Guesses) -> None:
        super().__init__(root)
        self.root, self.ranks, self.survey, self.guesses = root, ranks, survey, guesses
        self.by_rank: dict[tuple[int, ...], Parameter] = {}  # Further inputs, which each device is given its own of.
        self.scopes: list[Scope] = []

    # Where nodes go

    @contextmanager
    def writing(self, graph: Graph) -> Iterator[None]:
        self.scopes.append(scope := Scope(graph))
        graph.body = scope.pieces[-1]
        with self.having("graph", graph):
            yield
        graph.body = [node for piece in self.scopes.pop().pieces for node in piece]

    @contextmanager
    def _earlier(self, scope: Scope, piece: int) -> Iterator[None]:
        latest, scope.graph.body = scope.graph.body, scope.pieces[piece]
        with self.having("graph", scope.graph):
            yield
        scope.graph.body = latest

    def _end_piece(self) -> int:
        scope = self.scopes[-1]
        scope.graph.body = []
        scope.pieces.append(scope.graph.body)
        return len(scope.pieces) - 2

    def note_base(self, base: Base) -> None:
        self.scopes[-1].settled[base] = self._end_piece()

    def note_write(self, memory: AliasClass | None) -> None:
        self.scopes[-1].settled[memory] = self._end_piece()
        self.scopes[-1].fetched.pop(memory, None)

    def note_call(self) -> None:
        scope = self.scopes[-1]
        scope.after_call = self._end_piece()
        scope.fetched = {memory: known for memory, known in scope.fetched.items() if self._is_steady(memory)}

    def _is_steady(self, memory: AliasClass | None) -> bool:
        return memory is not None and not memory.written and memory not in self.survey.maybe_dead

    def _reach(self, memory: AliasClass | None) -> list[Scope]:
        """The scopes in which what was fetched of a class still holds, the outermost first."""
        starts = [at for at, scope in enumerate(self.scopes) if scope.graph.kind is GraphKind.FUNCTION]
        return self.scopes[max(starts, default=0) if self._is_steady(memory) else -1 :]

    def once(self, memory: AliasClass | None, key: Hashable, since: Graph | None, fetch: Callable[[Scope], Any]) -> Any:
        """What `fetch` gives, unless it has already. It comes before any loop in which its source cannot change."""
        reach = self._reach(memory)
        for scope in reach:
            if key in scope.fetched.get(memory, ()):
                return scope.fetched[memory][key]
        reach = reach[next((at for at, scope in enumerate(reach) if scope.graph is since), 0) :]
        loops = (outer for outer, inner in itertools.pairwise(reach) if inner.graph.kind is GraphKind.LOOP)
        scope = next(loops, reach[-1])
        with self._earlier(scope, -1):
            found = scope.fetched.setdefault(memory, {})[key] = fetch(scope)
        return found

    # Rows

    def ranked(self, values: Any) -> Int:
        """An int that has one of these values on each rank."""
        key = tuple(np.asarray(values).tolist())
        if len(set(key)) == 1:
            return int(key[0])
        if key not in self.by_rank:
            self.by_rank[key] = Parameter(INT, self.root)
        return self.term(self.by_rank[key])

    def rows(self, array: Term, axis: int, starts: ByRank, counts: ByRank, step: int = 1) -> Term:
        used = starts[counts > 0]
        starts = np.where(counts > 0, starts, used[0] if len(set(used.tolist())) == 1 else 0)
        length = count if isinstance(count := self.ranked(counts), int) else None
        return self.emit(rows, array, self.ranked(starts), count, axis=axis, pace=step, length=length)

    def window(self, shard: Shard, wanted: Ranges) -> Term:
        """Rows that lie in each rank's buffer."""
        first = np.array(shard.base.cut.bounds[:-1]) - shard.base.margin
        starts = shard.offset + wanted.start * shard.step - first
        return self.rows(shard.buffer, shard.axis, starts, wanted.counts, shard.step)

    def own(self, value: Shard | Ragged) -> Term:
        if isinstance(value, Ragged):
            return value.buffer
        made_here = isinstance(value.buffer.node, Apply) and value.buffer.node.graph is self.graph
        if value.is_base and not value.base.margin and (made_here or value.buffer.type.shape[value.axis] is not None):
            return value.buffer  # A view would keep it from being fused with its reader.
        return self.window(value, Ranges.between(value.cut.bounds))

    def fetch(self, shard: Shard, wanted: Ranges) -> Term:
        """Any rows for each rank. Those near its own come into its margins, so that the rest need not be copied."""
        base, own, takes = shard.base, Ranges.between(shard.base.cut.bounds), wanted.counts > 0
        before = int((own.start - (shard.offset + wanted.start * shard.step))[takes].max(initial=0))
        after = int((shard.offset + (wanted.stop - 1) * shard.step + 1 - own.stop)[takes].max(initial=0))
        if not before and not after:
            return self.window(shard, wanted)
        width = max(before, after)
        if base.node is not None and width <= max(int(own.counts.max()) // 2, 2):
            self.guesses.need_margin(base.node.memory, width)
            if width <= base.margin:
                for is_before, rows_needed in (True, before), (False, after):
                    self._fill_margin(base, rows_needed, is_before)
                return self.window(shard, wanted)
        route = routes.route_between(Ranges.between(shard.cut.bounds), wanted)
        moved = self.exchange(to_front(self.own(shard), shard.axis), self.ranked(wanted.counts), route, "shift")
        return from_front(moved, shard.axis)

    def _fill_margin(self, base: Base, width: int, is_before: bool) -> None:
        """As early as can be: in the middle of an expression it would cut one kernel in two."""
        assert base.node is not None
        memory, axis, counts = base.node.memory, base.cut.axis, Ranges.between(base.cut.bounds).counts

        def fill(scope: Scope) -> None:
            since = max(scope.after_call, scope.settled.get(base, 0), scope.settled.get(memory, 0))
            offered, filled = (counts - width, 0 * counts - width) if is_before else (0 * counts, counts)
            with self._earlier(scope, since):
                edge, margin = (self.rows(base.buffer, axis, base.margin + x, 0 * x + width) for x in (offered, filled))
                route = routes.halo_route(base.cut.bounds, width, is_before)
                margin.assign(from_front(self.exchange(to_front(edge, axis).copy(), width, route, "halo"), axis))

        known = (key for scope in self._reach(memory) for key in scope.fetched.get(memory, ()))
        if width > max((x[2] for x in known if isinstance(x, tuple) and x[:2] == (base, is_before)), default=0):
            self.once(memory, (base, is_before, width), base.buffer.node.graph, fill)

    # Collectives

    def exchange(self, outgoing: Term, count: Int, route: Route, purpose: str) -> Term:
        assert isinstance(outgoing.type, ArrayType)
        outgoing = outgoing if outgoing.type.c_contiguous else outgoing.copy()
        dims = count, *outgoing.shape[1:]
        return self.shaped(exchange, outgoing, dims=dims, route=route, purpose=purpose, lockstep=True)

    def gather(self, value: Spread) -> Term:
        """The whole array, in any layout."""
        if isinstance(value, Row):
            return self.gather(value.shard).view([0])
        own = to_front(self.own(value), value.axis)
        if isinstance(value, Shard):
            purpose = "gather" if value.length > 1 else "broadcast"
            whole = self.exchange(own, value.length, routes.route_to_all(value.cut.bounds), purpose)
            return from_front(whole, value.axis)
        # Routes are fixed, so each rank sends as many rows as the fullest has, and the filling is then left out.
        counts = self.from_each(self.term(own.dim(0)).astype(_INT64), "gather")
        most = counts.reduce("maximum").converted(INT)
        padded = self.empty(own.dtype, [most, *own.shape[1:]])
        padded.view([slice(own.dim(0))]).assign(own)
        is_real = self.iota(most) < counts.on_axis(0, 2)
        stacked = self.from_each(padded, "gather").reshape([self.ranks * most, *own.shape[1:]])
        return from_front(self.emit(arrays.gather, stacked, self.emit(arrays.nonzero, is_real.flat())), value.axis)

    def _as_one_row(self, value: Term) -> Term:
        return value.view([None]) if value.ndim else self.full(value.operand(), [1])

    def from_each(self, value: Term, purpose: str) -> Term:
        """Every rank's value, along a new first axis."""
        return self.exchange(self._as_one_row(value), self.ranks, routes.route_to_all(range(self.ranks + 1)), purpose)

    def from_first(self, value: Term, purpose: str) -> Term:
        """The first rank's value of a scalar."""
        assert isinstance(value.type, ScalarType)
        route = routes.route_to_all([0, *[1] * self.ranks])
        return self.exchange(self._as_one_row(value), 1, route, purpose)[0].converted(value.type)

    def all_reduce(self, partial: Term, combine: str) -> Term:
        """Every rank gets the same bits, and the same on every run."""
        size, op = getattr(partial.type, "size", 1), elementwise.UFUNCS[getattr(np, combine)]
        if self.ranks > 2 and size and size * partial.dtype.itemsize >= _SCATTERED_FROM:
            bounds = even_bounds(size, self.ranks)
            longest = int(Ranges.between(bounds).counts.max())
            parts = self.exchange(partial.flat(), self.ranks * longest, routes.scattering_route(bounds), "reduction")
            stretch = parts.reshape([self.ranks, longest]).reduce(combine, [0])
            return self.exchange(stretch, size, routes.route_to_all(bounds), "reduction").reshape(partial.shape)
        for route, counts in routes.rounds_of_reduction(self.ranks):
            parts = self.exchange(self._as_one_row(partial), int(counts.max()), route, "reduction")

            def add(total: Term, place: int, parts: Term = parts, counts: ByRank = counts) -> Term:
                more, exists = self.emit(op, total, parts[place]), self.ranked(counts) > place
                return more if place < counts.min() else where(self.term(exists), more, total)

            partial = functools.reduce(add, range(1, int(counts.max())), parts[0])
        return partial

    def total_length(self, value: Ragged) -> Term:
        known = value.selection.total
        if (scope := next((each for each in self.scopes if each in known), None)) is None:
            own = self.term(value.buffer.dim(value.axis)).astype(_INT64)
            known[scope := self.scopes[-1]] = self.all_reduce(own, "add").converted(INT)
        return known[scope]


def array_type_of(node: Node) -> ArrayType:
    assert isinstance(node.type, ArrayType)
    return node.type
