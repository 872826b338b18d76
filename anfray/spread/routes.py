"""Which rows go from which rank to which. It is all arithmetic on bounds, done while compiling."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anfray.ops.exchange import Route

ByRank: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]  # An int for each rank.

GROUP = 8  # The most partial results that a rank collects in one round of a reduction.


class Ranges(NamedTuple):
    """For each rank, a range of an array's rows, and the row that is first in the rank's buffer."""

    start: ByRank
    stop: ByRank
    origin: ByRank

    @staticmethod
    def between(bounds: Any) -> Ranges:
        edges = np.asarray(bounds, np.int64)
        return Ranges(edges[:-1], edges[1:], edges[:-1])

    @property
    def counts(self) -> ByRank:
        counts: ByRank = np.maximum(self.stop - self.start, 0)
        return counts


def route_between(has: Ranges, wants: Ranges) -> Route:
    first, last = np.maximum.outer(has.start, wants.start), np.minimum.outer(has.stop, wants.stop)
    source, destination = pairs = np.nonzero(first < last)
    first, last = first[pairs], last[pairs]
    columns = source, first - has.origin[source], destination, first - wants.origin[destination], last - first
    return Route.of(np.stack(columns, 1))


def route_to_all(bounds: Any) -> Route:
    has = Ranges.between(bounds)
    return route_between(has, Ranges(0 * has.start, 0 * has.stop + has.stop[-1], 0 * has.start))


def halo_route(bounds: Any, width: int, is_before: bool) -> Route:
    """Each rank offers its last `width` rows and gets those before its own, or else its first and those after."""
    own = Ranges.between(bounds)
    if is_before:
        offered, wanted = own.stop - width, own.start - width
    else:
        offered, wanted = own.start, own.stop
    has = Ranges(np.maximum(offered, own.start), np.minimum(offered + width, own.stop), offered)
    return route_between(has, Ranges(wanted, wanted + width, wanted))


def rounds_of_reduction(ranks: int) -> list[tuple[Route, ByRank]]:
    """Each with the number of partial results that each rank gets.

    Before a round, every rank has the total of its block of ranks. It gets that of each block in a group of them, in
    order, from some member of that block. So all ranks add the same numbers in the same order.
    """
    rounds, block, rank = [], 1, np.arange(ranks)[:, None]
    while block < ranks:
        firsts = rank - rank % (block * GROUP) + block * np.arange(GROUP)
        destination, place = pairs = np.nonzero(firsts < ranks)
        source = np.minimum(firsts + rank % block, ranks - 1)[pairs]
        moves = np.stack([source, 0 * place, destination, place, 0 * place + 1], 1)
        rounds.append((Route.of(moves), (firsts < ranks).sum(1)))
        block *= GROUP
    return rounds


def scattering_route(bounds: Any) -> Route:
    """Each rank gets its stretch of every rank's vector, in a row as long as the longest stretch."""
    own = Ranges.between(bounds)
    source, destination = np.indices((len(own.start),) * 2).reshape(2, -1)
    columns = source, own.start[destination], destination, source * own.counts.max(), own.counts[destination]
    return Route.of(np.stack(columns, 1))
