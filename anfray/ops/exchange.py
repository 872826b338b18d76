"""The one operation by which the members of a team pass values to each other, and the view of a member's rows.

Every member that a route names must reach the same exchange, and all reach their exchanges in one order.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from anfray.ir.indices import RUN_TIME, WHOLE, Slice
from anfray.ir.operation import Operation, Role, Signature, Takes
from anfray.ir.types import ArrayType, ScalarType, array_type
from anfray.ops import views
from anfray.ops.shapes import given_axes

BUFFERED = 16 << 10  # Bytes that one member can surely send to another before that one takes any.


class PeerStopped(Exception):
    """The member that an exchange waits for has failed or is lost, so this is never the error to report."""


class Move(NamedTuple):
    """So many rows, from a row of one rank's outgoing array to a row of another's result. The ranks may be one."""

    source: int
    source_row: int
    destination: int
    destination_row: int
    rows: int


@dataclass(frozen=True, slots=True)
class Route:
    """At most one move from each rank to each other. Ranks are positions in `Program.mesh`."""

    packed: bytes  # A gather has a move for each pair of devices, which is too many for Python's objects.

    @staticmethod
    def of(moves: Iterable[Move] | np.ndarray[Any, Any]) -> Route:
        table = np.array(moves if isinstance(moves, np.ndarray) else list(moves), np.int64).reshape(-1, 5)
        return Route(table[table[:, -1] > 0].tobytes())

    @property
    def moves(self) -> np.ndarray[Any, Any]:
        """A row for each, with the fields of `Move`."""
        return np.frombuffer(self.packed, np.int64).reshape(-1, 5)

    @property
    def rows_sent(self) -> int:
        """From one device to another, by all together."""
        source, _, destination, _, rows = self.moves.T
        return int(rows[source != destination].sum())

    def __repr__(self) -> str:
        return f"<{len(self.moves)} moves>"


def _cannot_run(*values: Any, **attrs: Any) -> NoReturn:
    raise RuntimeError("an exchange runs through the call's context")


# exchange(outgoing, *dims): a new array of `shape`, filled as the route says. Rows that no move reaches are arbitrary.
# `outgoing` is C-contiguous, and its rows are as large as the result's. A member waits until it has what it receives.
# `purpose` is for plans. With `lockstep`, all members raise each error of the program's at the same step, so the
# exchange fails only if the call's writes no longer matter.
exchange = Operation(
    "exchange",
    Signature(
        Takes.ARRAY,
        attributes="shape route purpose",
        optional="lockstep",
        requires=lambda outgoing, shape, **attrs: outgoing.c_contiguous and len(shape) > 0,
    ),
    lambda outgoing, *dims, shape, **attrs: array_type(outgoing.dtype, shape),
    _cannot_run,
    axes=given_axes,
    saved_as=None,
)


def _infer_rows(array: ArrayType, *numbers: ScalarType, axis: int, pace: int, length: int | None) -> Any:
    entry = Slice(RUN_TIME, RUN_TIME, pace) if length is None else Slice(0, length * pace, pace)
    if array.shape[axis] is None and length is not None:
        array = replace(array, shape=(*array.shape[:axis], length * pace + 2, *array.shape[axis + 1 :]))
    return views.view.infer(array, index=(*[WHOLE] * axis, entry, *[WHOLE] * (array.ndim - axis - 1)))


def _run_rows(array: Any, start: int, count: int, *, axis: int, pace: int, length: int | None) -> Any:
    return array[(*[slice(None)] * axis, slice(start, start + count * pace, pace))]


# rows(array, start, count): a slice of one axis that is known to lie inside it, so its length is `count` itself.
# `length` is the count too, if that is a constant.
rows = Operation(
    "rows",
    Signature(Takes.ARRAY, Takes.INT, Takes.INT, attributes="axis pace length"),
    _infer_rows,
    _run_rows,
    role=Role.VIEW,
    saved_as=None,
)
