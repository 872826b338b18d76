"""Writing back only the elements that a call changed, since other threads may have written the rest meanwhile."""

from __future__ import annotations

import numpy as np

from anfray.runtime.layout import Array, order_of

_PIECE_BYTES = 256 << 10  # What has just been compared is then still in the cache.


def bits(array: Array) -> Array:
    """A view whose elements are equal only if their bits are, as NaNs and zeros need. A complex number is two."""
    if array.dtype.kind == "c":
        return array[..., None].view(f"u{array.itemsize // 2}")
    return array.view(f"u{array.itemsize}")


def write_changes(destination: Array, before: Array, after: Array) -> None:
    """Give `destination` the elements in which `after` differs from `before`."""
    order = order_of(destination)
    _write_pieces(*(bits(array.transpose(order)) for array in (destination, before, after)))


def _write_pieces(destination: Array, before: Array, after: Array) -> None:
    if destination.nbytes > _PIECE_BYTES:
        rows = _PIECE_BYTES * len(destination) // destination.nbytes
        for first in range(0, len(destination), rows or 1):
            piece = slice(first, first + rows) if rows else first
            _write_pieces(destination[piece], before[piece], after[piece])
        return
    changed = before != after
    if (count := np.count_nonzero(changed)) == destination.size:
        destination[...] = after
    elif count:
        np.copyto(destination, after, where=changed)
