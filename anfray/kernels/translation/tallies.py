"""Histograms in one pass that threads share: each run of positions fills a table, and the tables are then added up.

The runs depend on the sizes alone, so the number of threads changes no sum.
"""

from __future__ import annotations

from anfray.kernels import arrays, loop_ir
from anfray.kernels.arrays import TEMPORARY, Array, Formula, Operand
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import BOOL, INT64
from anfray.kernels.loop_ir import Value
from anfray.kernels.nests import Touch
from anfray.ops.scalar import FLOAT64, UINT64, Real

_SHORTEST_RUN = 4096
_TERMS_PER_ENTRY = 4  # In a run, at least, so that its table costs little to clear and to add.
_MOST_RUNS = 64
_ENTRIES_PER_LINE = 8  # No two tables share a line of the cache.


def is_worthwhile(b: LoopBuilder, totals: Array, positions: Array | Formula) -> Value:
    """Where the positions are still to be computed, a test at run time would cost more, as it keeps that work apart."""
    (entries,), (terms,) = totals.shape, positions.shape
    are_few = b.lt(entries, b.compute("quot", terms, b.int(_TERMS_PER_ENTRY)))
    return b.true if isinstance(positions, Formula) and are_few is not b.false else are_few


def _bit_length(b: LoopBuilder, number: Value) -> Value:
    exponent: Value = ((Real(b, number).cast(FLOAT64).bitcast(INT64) >> 52) - 1022).value
    return exponent


def add_to(b: LoopBuilder, totals: Array, positions: Array | Formula, amounts: Operand) -> None:
    (entries,), (terms,), dtype = totals.shape, positions.shape, totals.dtype
    fair_share = b.compute("quot", terms, b.int(_MOST_RUNS))
    shift = _bit_length(b, b.max(b.max(fair_share, b.mul(entries, _TERMS_PER_ENTRY)), _SHORTEST_RUN))
    runs = b.add(b.compute("shr", terms, shift), 1)
    padded = b.add(b.compute("or", entries, b.int(_ENTRIES_PER_LINE - 1)), 1)
    tables = arrays.allocate(b, dtype, (runs, padded), (0, 1), TEMPORARY)
    arrays.fill(b, tables, (b.constant(0, dtype),), (0, 1))
    with arrays.nest_over(b, (terms,), (0,)) as point:
        assert b.open is not None
        (index,), (amount,) = (arrays.read(b, each, point) for each in (positions, amounts))
        is_inside = (Real(b, index).cast(UINT64) < Real(b, entries).cast(UINT64)).value
        offset = b.select(is_inside, b.mul(index, dtype.itemsize), 0)
        b.open.add(loop_ir.Tally(tables.pointer, offset, amount, shift, tables.strides[0]))
        b.open.add(loop_ir.Reduce(all_inside := b.value(BOOL), "and", is_inside, per_row=False))
        b.open.nest.touches.append(Touch(b.buffers[tables.pointer], writes=True))
    b.refuse(b.not_(all_inside), IndexError, "an index is out of bounds for axis 0 with size {}", entries)
    shape = runs, entries
    with arrays.nest_over(b, shape, (0, 1)) as point:
        subtotal = arrays.read(b, Array(dtype, shape, tables.strides, tables.pointer), point)
        arrays.write(b, Array(dtype, shape, (b.zero, *totals.strides), totals.pointer), point, subtotal, "add")
