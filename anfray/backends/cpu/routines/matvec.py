"""Matrix-vector products of real dtypes, in vector loops.

They read each element once, so BLAS has no blocking to offer, and its calls and its threads cost more than ours. The
order of a sum depends on the shape alone: not on the number of threads, nor on where the arrays lie.
"""

from __future__ import annotations

from collections.abc import Callable

from anfray.backends.cpu import host
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.reductions import combined
from anfray.backends.cpu.codegen.types import BOOL, I64, PTR, VOID, Type
from anfray.backends.cpu.routines import views
from anfray.backends.cpu.routines.views import LlvmView

_MOST_LANES = 16
_STRIP_BYTES = 16384  # Of the vector that is used again and again: it stays in the first-level cache.
_TILE_BYTES = 1 << 18
_THREADED_BYTES = 1 << 20  # A smaller matrix stays in one core's own cache from call to call.
_ROWS_AT_ONCE = 4
_COLUMNS_AT_ONCE = 8
_LEAST_COLUMNS = 64  # For each partial sum, so that adding those up costs little.
_MOST_COLUMNS = 4096  # And so that it is accurate.


def by_rows(f: LlvmFunction, out: LlvmView, a: LlvmView, x: LlvmView, threads: LlvmValue) -> LlvmValue:
    """For contiguous rows, and at least one column: a dot product for each row. Returns whether memory ran out."""
    with f.when(_is_small(a)):
        views.call_helper(f, VOID, dot_rows, out, a, x)
        f.ret(False)
    tile = f.const(I64, _TILE_BYTES // a.dtype.itemsize)
    width = f.intrinsic("smin", a.shape[1], tile)
    height = (tile // width + (_ROWS_AT_ONCE - 1)) & -_ROWS_AT_ONCE
    return _in_tiles(f, dot_rows, out, a, x, height, width, threads)


def by_columns(f: LlvmFunction, out: LlvmView, a: LlvmView, x: LlvmView, threads: LlvmValue) -> LlvmValue:
    """For contiguous columns, and no dimension of 0: their weighted sum. Returns whether memory ran out."""
    rows, columns = a.shape
    height = f.intrinsic("smin", rows, _STRIP_BYTES // a.dtype.itemsize)
    with f.when(_is_small(a) & height.eq(rows) & (columns <= _MOST_COLUMNS) & out.is_unit(0)):
        views.call_helper(f, VOID, _sum_columns, out, a, x)
        f.ret(False)
    width = f.const(I64, _TILE_BYTES // a.dtype.itemsize) // height
    width = f.intrinsic("smin", f.intrinsic("smax", width, _LEAST_COLUMNS), _MOST_COLUMNS) & -_COLUMNS_AT_ONCE
    return _in_tiles(f, _sum_columns, out, a, x, height, width, _is_small(a).select(1, threads))


def _is_small(a: LlvmView) -> LlvmValue:
    return a.shape[0] * a.shape[1] < _THREADED_BYTES // a.dtype.itemsize


def _in_tiles(
    f: LlvmFunction,
    product: Callable[..., None],
    out: LlvmView,
    a: LlvmView,
    x: LlvmView,
    height: LlvmValue,
    width: LlvmValue,
    threads: LlvmValue,
) -> LlvmValue:
    """Each task multiplies one tile. Those that lie side by side give partial sums, which are then added."""
    rows, columns = a.shape
    across = views.ceiling(columns, width)
    scratch = f.variable(PTR, 0)
    with f.when((across > 1) | ~out.is_unit(0)):
        scratch.set(views.allocate(f, across * rows * a.dtype.itemsize))
        with f.when(scratch.get().eq(0), likely=False):
            f.ret(True)
    partial = views.dense(scratch.get().eq(0).select(out.pointer, scratch.get()), a.dtype, across, rows)

    def task(
        g: LlvmFunction,
        number: LlvmValue,
        partial: LlvmView,
        a: LlvmView,
        x: LlvmView,
        height: LlvmValue,
        width: LlvmValue,
    ) -> None:
        column, top = number % partial.shape[0], number // partial.shape[0] * height
        tile = a.part(0, top, height).part(1, column * width, width)
        views.call_helper(
            g, VOID, product, partial.row(column).part(0, top, height), tile, x.part(0, column * width, width)
        )

    views.in_tasks(f, threads, across * views.ceiling(rows, height), [partial, a, x, height, width], task)
    with f.when(scratch.get().ne(0)):
        add_partial_sums(f, out, partial)
        views.free(f, scratch.get())
    return f.const(BOOL, False)


def add_partial_sums(f: LlvmFunction, out: LlvmView, partial: LlvmView) -> None:
    wide, (count, rows) = views.vector_of(out.element, _MOST_LANES), partial.shape

    def step(index: LlvmValue, mask: LlvmValue | None) -> None:
        total = f.variable(wide, 0)
        with f.range(0, count) as number:
            total.set(_add(total.get(), f.load(wide, partial.at(number, index), mask)))
        f.store(partial.pointer + index * wide.size, total.get(), mask)

    views.each_vector(f, rows, wide.lanes, step)
    views.copy(f, out, partial.row(f.const(I64, 0)))


def _add(x: LlvmValue, y: LlvmValue) -> LlvmValue:
    return combined("add", x, y)


def _multiply_add(x: LlvmValue, y: LlvmValue, total: LlvmValue) -> LlvmValue:
    if x.type.kind == "f" and host.processor().fma:
        return x.function.intrinsic("fma", x, y, total)
    return _add(total, combined("mul", x, y))


def _skew(a: LlvmView) -> LlvmValue:
    """How far the rows of `a` start into a vector's worth of memory, if they all agree and are long.

    Loads that straddle cache lines are a third slower. To start early only rotates the lanes, which changes no sum.
    """
    wide = views.vector_of(a.element, _MOST_LANES)
    misalignment = wide.lanes * wide.size - 1
    worthwhile = (a.strides[0] & misalignment).eq(0) & (a.shape[1] >= 8 * wide.lanes)
    return worthwhile.select((a.pointer.to(I64) & misalignment) // wide.size, 0)


def dot_rows(f: LlvmFunction, out: LlvmView, a: LlvmView, x: LlvmView) -> None:
    """Strip by strip, which also keeps a long sum accurate."""
    width = _STRIP_BYTES // a.dtype.itemsize
    packed = f.stack(_STRIP_BYTES)
    with f.range(0, a.shape[1], width) as left:
        strip, piece = a.part(1, left, width), x.part(0, left, width)
        with f.when(~piece.is_unit(0)), f.range(0, piece.shape[0]) as index:
            f.store(packed + index * a.dtype.itemsize, f.load(a.element, piece.at(index)))
        vector = piece.is_unit(0).select(piece.pointer, packed)
        skew = _skew(strip)
        grouped = a.shape[0] & -_ROWS_AT_ONCE
        for start, stop, count in ((f.const(I64, 0), grouped, _ROWS_AT_ONCE), (grouped, a.shape[0], 1)):
            with f.range(start, stop, count) as top:
                sums = _dots(f, [strip.at(top + row) for row in range(count)], vector, strip.shape[1], skew, a.element)
                with f.when(left.eq(0)) as otherwise:
                    for row, total in enumerate(sums):
                        f.store(out.at(top + row), total)
                    otherwise()
                    for row, total in enumerate(sums):
                        f.store(out.at(top + row), _add(f.load(a.element, out.at(top + row)), total))


def _dots(
    f: LlvmFunction, rows: list[LlvmValue], vector: LlvmValue, length: LlvmValue, skew: LlvmValue, element: Type
) -> list[LlvmValue]:
    wide = views.vector_of(element, _MOST_LANES)
    totals = [f.variable(wide, 0) for _ in rows]

    def step(index: LlvmValue, mask: LlvmValue | None) -> None:
        offset = index * element.size
        factor = f.load(wide, vector + offset, mask)
        for row, total in zip(rows, totals, strict=True):
            total.set(_multiply_add(f.load(wide, row + offset, mask), factor, total.get()))

    views.each_vector(f, length, wide.lanes, step, skew)
    return _sum_lanes([total.get() for total in totals])


def _sum_lanes(vectors: list[LlvmValue]) -> list[LlvmValue]:
    """Each vector's sum. Halves are added until one lane is left, and two vectors share a register for each step."""
    count, lanes = len(vectors), vectors[0].type.lanes
    while lanes > 1:
        half = lanes // 2
        pairs = [(vectors[0], None)] if len(vectors) == 1 else list(zip(vectors[::2], vectors[1::2], strict=True))
        total_lanes = vectors[0].type.lanes * min(2, len(vectors))
        lower = [lane for lane in range(total_lanes) if lane % lanes < half]
        upper = [lane + half for lane in lower]
        vectors = [_add(first.shuffle(lower, second), first.shuffle(upper, second)) for first, second in pairs]
        lanes = half
    return [vector.lane(lane) for vector in vectors for lane in range(count // len(vectors))]


def _sum_columns(f: LlvmFunction, result: LlvmView, a: LlvmView, x: LlvmView) -> None:
    """The result is contiguous."""
    wide, out = views.vector_of(a.element, _MOST_LANES), result.pointer
    views.each_vector(f, a.shape[0], wide.lanes, lambda i, mask: f.store(out + i * wide.size, f.const(wide, 0), mask))
    add_columns_to(f, result, a, x)


def add_columns_to(f: LlvmFunction, result: LlvmView, a: LlvmView, x: LlvmView) -> None:
    out = result.pointer
    wide, size, (rows, columns) = views.vector_of(a.element, _MOST_LANES), a.dtype.itemsize, a.shape
    skew = _skew(a.transposed)

    def add_columns(left: LlvmValue, count: int) -> None:
        starts = [a.transposed.at(left + column) for column in range(count)]
        weights = [f.load(a.element, x.at(left + column)).splat(wide.lanes) for column in range(count)]

        def step(index: LlvmValue, mask: LlvmValue | None) -> None:
            offset, total = index * size, f.const(wide, 0)
            for start, weight in zip(starts, weights, strict=True):
                total = _multiply_add(f.load(wide, start + offset, mask), weight, total)
            f.store(out + offset, _add(f.load(wide, out + offset, mask), total), mask)

        views.each_vector(f, rows, wide.lanes, step, skew)

    grouped = columns & -_COLUMNS_AT_ONCE
    with f.range(0, grouped, _COLUMNS_AT_ONCE) as left:
        add_columns(left, _COLUMNS_AT_ONCE)
    with f.range(grouped, columns) as left:
        add_columns(left, 1)
