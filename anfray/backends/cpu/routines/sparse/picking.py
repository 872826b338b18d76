"""A matrix's diagonal, and a dense product's elements where the matrix has its entries."""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL
from anfray.backends.cpu.routines.sparse.elements import Total, clear, load, store, times, width_of
from anfray.backends.cpu.routines.sparse.walking import each_entry, each_line, index_at, is_within, over_lines, require
from anfray.backends.cpu.routines.views import LlvmView


def sample(f: LlvmFunction, threads: LlvmValue, *arrays: LlvmView) -> LlvmValue:
    """The arrays: out, indices, indptr, the factor with a row for each line, and the other one."""
    out, _, indptr, by_line, _ = arrays
    used = index_at(indptr, by_line.shape[0])
    require(is_within(used, out.shape[0] + 1))
    clear(out.part(0, used, out.shape[0]))
    return over_lines(f, _sample_lines, by_line.shape[0], out.shape[0] * width_of(by_line), threads, *arrays)


def _sample_lines(f: LlvmFunction, first: LlvmValue, stop: LlvmValue, *arrays: LlvmView) -> LlvmValue:
    out, indices, indptr, by_line, by_place = arrays
    dtype = out.dtype
    with (
        each_line(indices, indptr, first, stop) as (line, start, end),
        each_entry(indices, start, end, by_place.shape[0]) as (entry, place),
    ):
        total = Total(f, dtype)
        with f.range(0, width_of(by_line)) as n:
            total.add(times(load(dtype, by_line.at(line), n), load(dtype, by_place.at(place), n)))
        store(dtype, out.pointer, entry, total.get())
    return f.const(BOOL, False)


def diagonal(f: LlvmFunction, threads: LlvmValue, length: LlvmValue, *arrays: LlvmView) -> LlvmValue:
    """For lines of this length. The arrays: out, with an item for each of the first lines, data, indices, indptr."""
    out, _, _, indptr = arrays
    return over_lines(f, _diagonal_lines, out.shape[0], index_at(indptr, out.shape[0]), threads, length, *arrays)


def _diagonal_lines(
    f: LlvmFunction, first: LlvmValue, stop: LlvmValue, length: LlvmValue, *arrays: LlvmView
) -> LlvmValue:
    out, data, indices, indptr = arrays
    with each_line(indices, indptr, first, stop) as (line, start, end):
        total = Total(f, out.dtype)
        with each_entry(indices, start, end, length) as (entry, place), f.when(place.eq(line)):
            total.add(load(out.dtype, data.pointer, entry))
        store(out.dtype, out.pointer, line, total.get())
    return f.const(BOOL, False)
