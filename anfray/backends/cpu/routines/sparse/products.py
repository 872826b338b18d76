"""`out = matrix @ x`, for a vector or a dense matrix. The `arrays` are out, data, indices, indptr and x.

Each sum takes its terms in the order in which they are stored, as SciPy's does, except where `by_columns` has parts.
"""

from __future__ import annotations

from collections.abc import Callable

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I64
from anfray.backends.cpu.routines.sparse.elements import Total, add_to, clear, load, plus, store, times, width_of
from anfray.backends.cpu.routines.sparse.walking import (
    MOST_TASKS,
    TASK_WORK,
    call,
    each_entry,
    each_line,
    in_tasks,
    index_at,
    is_within,
    over_lines,
    require,
    share,
)
from anfray.backends.cpu.routines.views import LlvmView

_NARROW = 4  # Up to so many columns of `x` stay in registers.
_WIDE = 64  # From so many on, an entry's arithmetic costs more than having every thread look at its index.
_MOST_BANDS = 4  # For a narrow `x`. Each reads all the indices, which is a loss if its thread is not free.
_BLOCK = 128  # The columns that a thread skips together, if none has an entry in its band.
_LANES = 8
_PROBES, _PROBE_GAP, _NEAR = 32, 7, 32
_MOST_PARTS = 16
_ENTRIES_FOR_A_PART = 4  # For each row, so that clearing a partial result and adding it cost little.


def _for_each_width(x: LlvmView, narrow: Callable[[int], None], wide: Callable[[], None]) -> LlvmValue:
    f = x.pointer.function
    if len(x.shape) == 1:
        narrow(1)
        return f.const(BOOL, False)
    for width in range(1, _NARROW + 1):
        with f.when(x.shape[1].eq(width)):
            narrow(width)
            f.ret(False)
    wide()
    return f.const(BOOL, False)


def by_rows(f: LlvmFunction, threads: LlvmValue, *arrays: LlvmView) -> LlvmValue:
    """For a matrix that is stored in rows. Its product with a vector is a kernel instead."""
    out, data = arrays[:2]
    return over_lines(f, _multiply_rows, out.shape[0], (data.shape[0] + out.shape[0]) * width_of(out), threads, *arrays)


def _multiply_rows(f: LlvmFunction, first: LlvmValue, stop: LlvmValue, *arrays: LlvmView) -> LlvmValue:
    out, data, indices, indptr, x = arrays
    dtype = out.dtype

    def narrow(width: int) -> None:
        with each_line(indices, indptr, first, stop) as (row, start, end):
            totals = [Total(f, dtype) for _ in range(width)]
            with each_entry(indices, start, end, x.shape[0]) as (entry, column):
                value = load(dtype, data.pointer, entry)
                for n, total in enumerate(totals):
                    total.add(times(value, load(dtype, x.pointer, column * width + n)))
            for n, total in enumerate(totals):
                store(dtype, out.pointer, row * width + n, total.get())

    def wide() -> None:
        with each_line(indices, indptr, first, stop) as (row, start, end):
            clear(out.row(row))
            with each_entry(indices, start, end, x.shape[0]) as (entry, column):
                add_to(dtype, out.at(row), x.at(column), x.shape[1], load(dtype, data.pointer, entry))

    return _for_each_width(x, narrow, wide)


def by_columns(
    f: LlvmFunction, threads: LlvmValue, scratch: LlvmValue, parts: LlvmValue, *arrays: LlvmView
) -> LlvmValue:
    """For a matrix that is stored in columns, any of which may add to any row of the result.

    Either each thread takes a *band* of the result's rows, and picks out the entries that belong there. Or there are
    several `parts`: each takes some columns and gives a partial result. The first is `out`; `scratch` has the rest.
    """
    out, data, indices, _, x = arrays
    zero, width = f.const(I64, 0), width_of(out)
    with f.when(parts > 1):
        require(~in_tasks(f, threads, parts, [scratch, *arrays], _make_part))
        tasks = f.intrinsic("smin", out.shape[0] * width * parts // (4 * TASK_WORK) + 1, MOST_TASKS)
        f.ret(in_tasks(f, threads, tasks, [out, scratch, parts], _add_parts))
    bands = f.intrinsic("umin", data.shape[0] * width // TASK_WORK, threads)
    with f.when(bands > 1), f.when((width >= _WIDE) | _is_banded(out, indices)):
        bands = (width < _WIDE).select(f.intrinsic("smin", bands, _MOST_BANDS), bands)
        f.ret(in_tasks(f, threads, bands, arrays, _fill_band))
    clear(out)
    return call(f, _add_columns, zero, x.shape[0], zero, out.shape[0], *arrays)


def count_parts(f: LlvmFunction, out: LlvmView, indices: LlvmView) -> LlvmValue:
    """For `by_columns`. Parts change the order of sums, so the number of threads has no say in this."""
    entries = indices.shape[0]
    for_a_row = f.intrinsic("smax", width_of(out), _ENTRIES_FOR_A_PART)  # So the parts are smaller than the matrix.
    entries_for_one = f.intrinsic("umin", out.shape[0] * for_a_row, entries) + TASK_WORK
    parts = f.intrinsic("smin", entries // entries_for_one, _MOST_PARTS) & -2
    with f.when(parts.eq(0)):
        f.ret(1)
    return _is_banded(out, indices).select(f.const(I64, 1), parts)


def _is_banded(out: LlvmView, indices: LlvmView) -> LlvmValue:
    """Picking out a band's entries is cheap if they come in long runs, as those of a stencil or a mesh do."""
    f = out.pointer.function
    step, far = (indices.shape[0] - _PROBE_GAP) // _PROBES, f.variable(I64, 0)
    with f.range(0, step * _PROBES, step) as entry:
        one, other = index_at(indices, entry), index_at(indices, entry + _PROBE_GAP)
        distance = f.intrinsic("smax", one - other, other - one)
        far.set(far.get() + (distance > out.shape[0] // _NEAR).to(I64))
    return far.get() < _PROBES // 8


def _add_columns(
    f: LlvmFunction, first: LlvmValue, stop: LlvmValue, top: LlvmValue, height: LlvmValue, *arrays: LlvmView
) -> LlvmValue:
    """Adds what these columns give to the `height` rows from `top`."""
    out, data, indices, indptr, x = arrays
    dtype, band = out.dtype, out.at(top)

    def each_in_band(start: LlvmValue, end: LlvmValue, add: Callable[[LlvmValue, list[LlvmValue]], None]) -> None:
        with f.range(start, end) as entry:
            row = index_at(indices, entry)
            with f.when(is_within(row - top, height), likely=True) as otherwise:
                add(row - top, load(dtype, data.pointer, entry))
                otherwise()
                require(is_within(row, out.shape[0]))

    def narrow(width: int) -> None:
        def add(row: LlvmValue, value: list[LlvmValue]) -> None:
            for n, weight in enumerate(weights):
                store(dtype, band, row * width + n, plus(load(dtype, band, row * width + n), times(value, weight)))

        with each_line(indices, indptr, first, stop) as (column, start, end):
            weights = [load(dtype, x.pointer, column * width + n) for n in range(width)]
            each_in_band(start, end, add)

    def wide() -> None:
        def add(row: LlvmValue, value: list[LlvmValue]) -> None:
            add_to(dtype, band + row * out.strides[0], x.at(column), x.shape[1], value)

        with each_line(indices, indptr, first, stop) as (column, start, end):
            each_in_band(start, end, add)

    return _for_each_width(x, narrow, wide)


def _fill_band(f: LlvmFunction, task: LlvmValue, tasks: LlvmValue, *arrays: LlvmView) -> LlvmValue:
    out, _, indices, indptr, x = arrays
    top, bottom = share(out.shape[0], task, tasks)
    clear(out.part(0, top, bottom - top))
    with f.range(0, x.shape[0], _BLOCK) as first:
        stop = f.intrinsic("smin", first + _BLOCK, x.shape[0])
        span = index_at(indptr, first), index_at(indptr, stop)
        with f.when(~call(f, _is_for_others, *span, top, bottom, out.shape[0], indices)):
            require(~call(f, _add_columns, first, stop, top, bottom - top, *arrays))
    return f.const(BOOL, False)


def _is_for_others(
    f: LlvmFunction,
    start: LlvmValue,
    end: LlvmValue,
    top: LlvmValue,
    bottom: LlvmValue,
    rows: LlvmValue,
    indices: LlvmView,
) -> LlvmValue:
    """Whether these entries all lie in other bands. If so, one of those will check their columns."""
    with f.when((start < 0) | (end > indices.shape[0]) | (end < start) | (end - start < _LANES)):
        f.ret(False)
    wide = indices.element.vector(_LANES)
    first = f.load(wide, indices.pointer + start * wide.size)
    with f.when((first.lane(0).to(I64) >= top) & (first.lane(0).to(I64) < bottom)):
        f.ret(False)
    least, most = f.variable(wide, first), f.variable(wide, first)
    with f.range(start, end, _LANES) as entry:
        places = f.load(wide, indices.pointer + f.intrinsic("smin", entry, end - _LANES) * wide.size)
        least.set(f.intrinsic("smin", least.get(), places))
        most.set(f.intrinsic("smax", most.get(), places))
    low, high = least.get().to(I64), most.get().to(I64)
    return ((low >= 0) & (high < rows) & ((high < top) | (low >= bottom))).all()


def _make_part(f: LlvmFunction, part: LlvmValue, parts: LlvmValue, scratch: LlvmValue, *arrays: LlvmView) -> LlvmValue:
    out, *others = arrays
    size = out.shape[0] * width_of(out) * out.dtype.itemsize
    out = out._replace(pointer=part.eq(0).select(out.pointer, scratch + (part - 1) * size))
    clear(out)
    return call(f, _add_columns, *share(others[-1].shape[0], part, parts), f.const(I64, 0), out.shape[0], out, *others)


def _add_parts(
    f: LlvmFunction, task: LlvmValue, tasks: LlvmValue, out: LlvmView, scratch: LlvmValue, parts: LlvmValue
) -> LlvmValue:
    size, itemsize = out.shape[0] * width_of(out), out.dtype.itemsize
    first, stop = share(size, task, tasks)
    with f.range(0, parts - 1) as part:
        add_to(out.dtype, out.pointer + first * itemsize, scratch + (part * size + first) * itemsize, stop - first)
    return f.const(BOOL, False)
