"""Takes a few rows of a matrix at a time through several products with vectors, and the kernels between them.

Each task has a band of rows, and partial results of its own. The bands depend on the shape alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, VOID
from anfray.backends.cpu.routines import matvec, views
from anfray.backends.cpu.routines.views import LlvmView

_TILE_BYTES = 1 << 16
_FEWEST_BYTES = 1 << 20  # A smaller matrix stays in the cache anyway.
_LONGEST_ROW = 1 << 18  # In bytes.
_ROWS_AT_ONCE = 8
_BANDS = 32
_BAND_ROWS = 64, 4096  # Enough that adding up partial results costs little, and few enough that they are accurate.


class Product(NamedTuple):
    out: LlvmView
    vector: LlvmView
    by_rows: bool


class KernelCall(NamedTuple):
    kernel: LlvmFunction
    merge: LlvmFunction | None
    arguments: LlvmValue
    results: LlvmValue
    result_bytes: int


Stage = Product | KernelCall


def is_worthwhile(matrix: LlvmView) -> bool | LlvmValue:
    def holds(rows: Any, columns: Any) -> Any:
        row_bytes = columns * matrix.dtype.itemsize
        return (rows >= 4 * _BAND_ROWS[0]) & (row_bytes <= _LONGEST_ROW) & (rows * row_bytes >= _FEWEST_BYTES)

    constants = [dim.constant for dim in matrix.shape]
    answer: bool | LlvmValue = holds(*matrix.shape) if None in constants else holds(*constants)
    return answer


def emit(f: LlvmFunction, matrix: LlvmView, stages: Sequence[Stage], threads: LlvmValue) -> LlvmValue:
    """Returns whether memory ran out."""
    rows, columns = matrix.shape
    band = f.intrinsic("smin", f.intrinsic("smax", rows // _BANDS, _BAND_ROWS[0]), _BAND_ROWS[1]) & -_ROWS_AT_ONCE
    tasks, sizes = views.ceiling(rows, band), [_partial_bytes(f, matrix, stage) for stage in stages]
    memory = views.allocate(f, tasks * sum(sizes[1:], sizes[0]) + 1)
    with f.when(memory.ne(0)):
        partials, captures = [memory], list[views.Argument]()
        for stage, size in zip(stages, sizes, strict=True):
            captures += [partials[-1], *(stage[:2] if isinstance(stage, Product) else [stage.arguments] * 2)]
            partials.append(partials[-1] + tasks * size)
        views.in_tasks(f, threads, tasks, [matrix, band, *captures], lambda g, *args: _task(g, stages, *args))
        for stage, partial, size in zip(stages, partials, sizes, strict=False):
            if isinstance(stage, Product) and not stage.by_rows:
                sums = LlvmView(partial, matrix.dtype, (tasks, columns), (size, matrix.strides[1]))
                views.call_core(f, "add_partial_sums", VOID, matvec.add_partial_sums, stage.out, sums)
            elif isinstance(stage, KernelCall) and stage.merge is not None:
                with f.range(1, tasks) as task:
                    f.call(stage.merge, VOID, partial, partial + task * size)
                f.call("memcpy", PTR, stage.results, partial, f.const(I64, stage.result_bytes))
        views.free(f, memory)
    return memory.eq(0)


def _partial_bytes(f: LlvmFunction, matrix: LlvmView, stage: Stage) -> LlvmValue:
    """Of one task, in whole lines of the cache."""
    if isinstance(stage, KernelCall):
        return f.const(I64, (stage.result_bytes + 63) & -64)
    return f.const(I64, 0) if stage.by_rows else (matrix.shape[1] * matrix.dtype.itemsize + 63) & -64


def _task(
    f: LlvmFunction, stages: Sequence[Stage], task: LlvmValue, matrix: LlvmView, band: LlvmValue, *captures: Any
) -> None:
    """Each stage has three captures: the partial results, and then its two views or its arguments."""
    fitting = f.const(I64, _TILE_BYTES // matrix.dtype.itemsize) // matrix.shape[1]
    height = f.intrinsic("smax", fitting & -_ROWS_AT_ONCE, _ROWS_AT_ONCE)
    first, last = task * band, f.intrinsic("smin", (task + 1) * band, matrix.shape[0])
    with f.range(first, last, height) as top:
        count = f.intrinsic("smin", height, last - top)
        tile = matrix.part(0, top, count)
        for number, stage in enumerate(stages):
            partials, given, vector = captures[3 * number : 3 * number + 3]
            size = _partial_bytes(f, matrix, stage)
            own = partials + task * size
            if isinstance(stage, KernelCall):
                more = f.stack(max(stage.result_bytes, 1))
                f.call(stage.kernel, BOOL, given, top.eq(first).select(own, more), top, top + count)
                if stage.merge is not None:
                    with f.when(top.ne(first)):
                        f.call(stage.merge, VOID, own, more)
            elif stage.by_rows:
                views.call_core(f, "dot_rows", VOID, matvec.dot_rows, given.part(0, top, count), tile, vector)
            else:
                with f.when(top.eq(first)):
                    f.call("memset", PTR, own, f.const(I32, 0), size)
                sums, weights = views.dense(own, matrix.dtype, matrix.shape[1]), vector.part(0, top, count)
                views.call_core(f, "add_columns", VOID, matvec.add_columns_to, sums, tile.transposed, weights)
