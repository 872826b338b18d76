"""Passing the variables of a twin's frame to a compiled piece, and back."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import CellType
from typing import Any

import numpy as np

from anfray.boundary.structure import UNBOUND
from anfray.frontend.fallback.pieces import BIG_INT, FIRST_KEPT_FLOAT, KEPT_CLASSES, RESULT, Piece

Cells = Sequence[CellType]
contents_of = operator.attrgetter("cell_contents")


def value_in(cell: CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return UNBOUND


def new_keepers(piece: Piece) -> list[Any]:
    count = len(piece.kept)
    return [np.zeros(2 * count + 2, np.int64), np.zeros(count + 1), [None] * count] if piece.keeps else []


def clear_keepers(ints: Any, floats: Any, big_ints: list[Any]) -> None:
    ints.fill(0)
    big_ints[:] = [None] * len(big_ints)


def _picker(positions: Sequence[int]) -> Callable[[Cells], Cells]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Wiring:
    """Which of a twin's cells hold the variables of a piece. `place` gives the position of a variable's cell."""

    def __init__(self, piece: Piece, place: Callable[[str], int], resume_at: Sequence[int]) -> None:
        self.inputs, self.shared = (_picker(list(map(place, names))) for names in (piece.inputs, piece.shared))
        self.keeps, self._kept, self.result = piece.keeps, list(map(place, piece.kept)), place(RESULT)
        slots = iter(range(3, 3 + sum(map(len, piece.stops.values()))))
        outputs = ([(next(slots), place(name)) for name in names] for names in piece.stops.values())
        self.stops = list(zip(resume_at, outputs, strict=True))

    def restore(self, cells: Cells, ints: Any, floats: Any, big_ints: list[Any]) -> None:
        """After a failure: give the frame what the piece had assigned by then."""
        for index, place in enumerate(self._kept):
            if (number := ints[2 * index]) == BIG_INT:
                cells[place].cell_contents = big_ints[index]
            elif number:
                value = floats[index] if number >= FIRST_KEPT_FLOAT else ints[2 * index + 1]
                cells[place].cell_contents = KEPT_CLASSES[number - 1](value)
