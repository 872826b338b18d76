"""Matrix-vector products of real dtypes, in vector loops.

They read each element once, so BLAS has no blocking to offer, and its calls and its threads cost more than ours. The
order of a sum depends on the shape alone: not on the number of threads, nor on where the arrays lie.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anfray.backends.cpu import host
from anfray.backends.cpu.emitter import BOOL, I64, VOID, Function, Type, Value
from anfray.backends.cpu.parallel import parallel_for
from anfray.backends.cpu.routines.views import (
    Argument,
    View,
    allocate,
    call_helper,
    ceiling,
    dense,
    each_vector,
    flatten,
    free,
    regroup,
    vector_of,
)

_MOST_LANES = 16
_STRIP_BYTES = 16384  # Of the vector that every row of a strip meets: it stays in the first-level cache.
_TASK_BYTES = 1 << 18  # Of the matrix.
_THREADED_BYTES = 1 << 20  # A smaller matrix stays in one core's own cache from call to call.
_ROWS_AT_ONCE = 4
_COLUMNS_AT_ONCE = 8
_LEAST_COLUMNS = 64  # For each partial sum, so that adding those up costs little.
_MOST_COLUMNS = 4096  # And so that it is accurate.


def multiply_add(x: Value, y: Value, total: Value) -> Value:
    if x.type.kind == "b":
        return total | (x & y)
    if x.type.kind == "f" and host.processor().fma:
        return x.function.intrinsic("fma", x, y, total)
    return total + x * y


def _add(x: Value, y: Value) -> Value:
    return x | y if x.type.kind == "b" else x + y


def _in_tasks(f: Function, threads: Value, tasks: Value, args: Sequence[Argument], body: Callable[..., object]) -> None:
    parallel_for(f, threads, tasks, flatten(args), lambda g, task, *values: body(g, task, *regroup(args, values)))


def _bytes(a: View) -> Value:
    return a.shape[0] * a.shape[1] * a.dtype.itemsize


def _skew(a: View) -> Value:
    """How far the rows of `a` start into a vector's worth of memory, if they all agree and are long.

    Loads that straddle cache lines are a third slower. To start early only rotates the lanes, which changes no sum.
    """
    wide = vector_of(a.element, _MOST_LANES)
    misalignment = wide.lanes * wide.size - 1
    worthwhile = (a.strides[0] & misalignment).eq(0) & (a.shape[1] >= 8 * wide.lanes)
    return worthwhile.select((a.pointer.to(I64) & misalignment) // wide.size, 0)


# A matrix whose rows are contiguous: one dot product for each.


def by_rows(f: Function, out: View, a: View, x: View, threads: Value) -> None:
    with f.when(_bytes(a) < _THREADED_BYTES) as otherwise:
        call_helper(f, VOID, _dot_rows, out, a, x)
        otherwise()
        height = ceiling(f.const(I64, _TASK_BYTES // out.dtype.itemsize), a.shape[1])
        height = (height + (_ROWS_AT_ONCE - 1)) & -_ROWS_AT_ONCE

        def task(g: Function, number: Value, out: View, a: View, x: View, height: Value) -> None:
            top = number * height
            call_helper(g, VOID, _dot_rows, out.part(0, top, height), a.part(0, top, height), x)

        _in_tasks(f, threads, ceiling(a.shape[0], height), [out, a, x, height], task)


def _dot_rows(f: Function, out: View, a: View, x: View) -> None:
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


def _dots(f: Function, rows: list[Value], vector: Value, length: Value, skew: Value, element: Type) -> list[Value]:
    wide = vector_of(element, _MOST_LANES)
    totals = [f.variable(wide, 0) for _ in rows]

    def step(index: Value, mask: Value | None) -> None:
        offset = index * element.size
        factor = f.load(wide, vector + offset, mask)
        for row, total in zip(rows, totals, strict=True):
            total.set(multiply_add(f.load(wide, row + offset, mask), factor, total.get()))

    each_vector(f, length, wide.lanes, step, skew)
    return _sum_lanes([total.get() for total in totals])


def _sum_lanes(vectors: list[Value]) -> list[Value]:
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


# A matrix whose columns are contiguous: a weighted sum of them.


def by_columns(f: Function, out: View, a: View, x: View, threads: Value) -> Value:
    """Returns whether memory ran out. Each task sums some columns of one strip, and the partial sums are then added."""
    size, (rows, columns) = out.dtype.itemsize, a.shape
    height = _STRIP_BYTES // size
    with f.when((rows <= height) & (_bytes(a) < _THREADED_BYTES) & (columns <= _MOST_COLUMNS) & out.is_unit(0)):
        call_helper(f, VOID, _sum_columns, out.pointer, a, x)
        f.ret(False)

    width = f.const(I64, _TASK_BYTES // size) // f.intrinsic("smin", rows, height)
    width = f.intrinsic("smin", f.intrinsic("smax", width, _LEAST_COLUMNS), _MOST_COLUMNS) & -_COLUMNS_AT_ONCE
    groups = ceiling(columns, width)
    partial = dense(allocate(f, groups * rows * size), out.dtype, groups, rows)
    with f.when(partial.pointer.eq(0), likely=False):
        f.ret(True)

    def task(g: Function, number: Value, partial: View, a: View, x: View, width: Value) -> None:
        group, top = number % partial.shape[0], number // partial.shape[0] * height
        tile = a.part(0, top, height).part(1, group * width, width)
        call_helper(g, VOID, _sum_columns, partial.at(group, top), tile, x.part(0, group * width, width))

    threads = (_bytes(a) < _THREADED_BYTES).select(1, threads)
    _in_tasks(f, threads, groups * ceiling(rows, height), [partial, a, x, width], task)

    wide = vector_of(out.element, _MOST_LANES)

    def gather(index: Value, mask: Value | None) -> None:
        total = f.variable(wide, 0)
        with f.range(0, groups) as group:
            total.set(_add(total.get(), f.load(wide, partial.at(group, index), mask)))
        with f.when(out.is_unit(0)) as otherwise:
            f.store(out.pointer + index * size, total.get(), mask)
            otherwise()
            with f.range(0, f.intrinsic("smin", rows - index, wide.lanes)) as lane:
                f.store(out.at(index + lane), total.get().lane(lane))

    each_vector(f, rows, wide.lanes, gather)
    free(f, partial.pointer)
    return f.const(BOOL, False)


def _sum_columns(f: Function, out: Value, a: View, x: View) -> None:
    wide, size, (rows, columns) = vector_of(a.element, _MOST_LANES), a.dtype.itemsize, a.shape
    each_vector(f, rows, wide.lanes, lambda index, mask: f.store(out + index * size, f.const(wide, 0), mask))
    skew = _skew(a.transposed)

    def add_columns(left: Value, count: int) -> None:
        starts = [a.transposed.at(left + column) for column in range(count)]
        weights = [f.load(a.element, x.at(left + column)).splat(wide.lanes) for column in range(count)]

        def step(index: Value, mask: Value | None) -> None:
            offset, total = index * size, f.const(wide, 0)
            for start, weight in zip(starts, weights, strict=True):
                total = multiply_add(f.load(wide, start + offset, mask), weight, total)
            f.store(out + offset, _add(f.load(wide, out + offset, mask), total), mask)

        each_vector(f, rows, wide.lanes, step, skew)

    grouped = columns & -_COLUMNS_AT_ONCE
    with f.range(0, grouped, _COLUMNS_AT_ONCE) as left:
        add_columns(left, _COLUMNS_AT_ONCE)
    with f.range(grouped, columns) as left:
        add_columns(left, 1)
