"""Catching `w[i], w[j] = w[j], w[i]` on views of a resident array, which would lose a row.

NumPy's `shuffle` does that to whatever is no `ndarray`, and offers no way to be given the array instead.
"""

from __future__ import annotations

from typing import Any, NamedTuple
from weakref import ReferenceType, ref

import numpy as np

from anfray.runtime.layout import Array


class _Row(NamedTuple):
    position: int
    view: ReferenceType[Array]  # A strong reference would keep a Parameter from moving.


class RowSwaps:
    def __init__(self) -> None:
        self._taken: tuple[_Row, ...] = ()  # The last two views of rows.
        self._overwritten: Array | None = None  # What the second showed, once the first has been stored over it.

    def taken(self, index: Any, item: Any) -> None:
        is_row = isinstance(index, int | np.integer) and type(item) is np.ndarray and item.flags.writeable
        self._taken, self._overwritten = (*self._taken[-1:], _Row(index, ref(item))) if is_row else (), None

    def check_store(self, index: Any, value: Any) -> None:
        """The second store of a swap undoes the first, and raises."""
        taken, overwritten, self._taken, self._overwritten = self._taken, self._overwritten, (), None
        if len(taken) < 2 or not isinstance(index, int | np.integer) or taken[0].position == taken[1].position:
            return
        first, second = taken
        if (view := second.view()) is None:
            return
        if overwritten is None and index == second.position and value is first.view():
            self._taken, self._overwritten = taken, view.copy()
        elif overwritten is not None and index == first.position and value is view:
            view[...] = overwritten
            advice = "write w[[i, j]] = w[[j, i]] or, to shuffle, w[...] = rng.permutation(w)"
            raise ValueError(f"swapping two rows through their views would lose one of them: {advice}")
