"""Adding one adjoint to several shifted windows of an array in a single pass, as a stencil's backward step does."""

from __future__ import annotations

from collections.abc import Sequence

from anfray.ir.indices import numpy_index
from anfray.ir.nodes import Apply, Node
from anfray.ir.terms import Term
from anfray.ir.types import ArrayType
from anfray.ops import views

LEAST_WINDOWS = 3  # Fewer take no more passes one by one.
_LEAST_SIZE, _MOST_MARGIN = 4096, 8


def corner_of(view: Node) -> tuple[int, ...] | None:
    """Where a large view begins, if it is all of its array but for narrow margins."""
    if not isinstance(view, Apply) or view.primitive is not views.view or len(view.args) > 1:
        return None
    assert isinstance(view.type, ArrayType)
    index = numpy_index(view.attrs["index"], [])
    if (view.type.size or _LEAST_SIZE) < _LEAST_SIZE or not all(isinstance(entry, slice) for entry in index):
        return None
    margins = [margin for entry in index for margin in (entry.start or 0, -(entry.stop or 0))]
    is_plain = all(entry.step in (None, 1) and entry.stop != 0 for entry in index)
    return tuple(margins[::2]) if is_plain and all(0 <= margin <= _MOST_MARGIN for margin in margins) else None


def add_at_corners(whole: Term, g: Term, corners: Sequence[tuple[int, ...]]) -> None:
    """With zeros around `g`, each element of the array can gather its share."""
    margins = list(map(max, zip(*corners, strict=True)))
    padded = g.builder.empty(g.dtype, [dim + margin for dim, margin in zip(whole.shape, margins, strict=True)], g.order)
    inside = [slice(margin, margin + dim) for margin, dim in zip(margins, g.shape, strict=True)]
    padded.view(inside).assign(g)
    for axis, span in enumerate(inside):
        for outside in slice(span.start), slice(span.stop, None):
            padded.along(axis, outside).assign(0)
    total = whole
    for corner in corners:
        places = zip(margins, corner, strict=True)
        total = total + padded.view([slice(margin - start, -start or None) for margin, start in places])
    whole.assign(total)
