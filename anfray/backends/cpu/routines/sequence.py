"""scan and scatter, whose results depend on the order of their steps."""

from __future__ import annotations

import functools

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.reductions import combined
from anfray.backends.cpu.codegen.types import I64, VOID
from anfray.backends.cpu.routines.views import LlvmView, call_core, each_index, each_vector, vector_of


def emit_scan(f: LlvmFunction, out: LlvmView, a: LlvmView, combine: str) -> None:
    if len(out.shape) == 1:
        call_core(f, f"scan.{combine}", VOID, functools.partial(_scan, combine), out, a)
        return
    with each_index(f, out.shape[:-2]) as indices:
        rows = out.row(*indices), a.row(*indices)
        call_core(f, f"scan.rows.{combine}", VOID, functools.partial(_scan_rows, combine), *rows)


def emit_scatter(f: LlvmFunction, base: LlvmView, offsets: LlvmView, values: LlvmView, combine: str | None) -> None:
    with each_index(f, offsets.shape) as indices:
        target = base.pointer + f.load(I64, offsets.at(*indices))
        value = f.load(values.element, values.at(*indices))
        f.store(target, value if combine is None else combined(combine, f.load(base.element, target), value))


def _scan(combine: str, f: LlvmFunction, out: LlvmView, a: LlvmView) -> None:
    with f.when(a.shape[0] > 0):
        total = f.variable(out.element, f.load(a.element, a.pointer).to(out.element))
        f.store(out.pointer, total.get())
        with f.range(1, a.shape[0]) as index:
            total.set(combined(combine, total.get(), f.load(a.element, a.at(index)).to(out.element)))
            f.store(out.at(index), total.get())


def _scan_rows(combine: str, f: LlvmFunction, out: LlvmView, a: LlvmView) -> None:
    """Where the rows lie side by side in memory, they all advance together, in vectors."""
    rows, length = a.shape
    wide = vector_of(out.element, 16)
    with f.when(out.is_unit(0) & a.is_unit(0) & (rows >= wide.lanes)) as otherwise:
        with f.range(0, length) as column:
            target, source = out.transposed.at(column), a.transposed.at(column)

            def step(row: LlvmValue, mask: LlvmValue | None) -> None:
                place = target + row * out.dtype.itemsize
                value = f.load(a.element.vector(wide.lanes), source + row * a.dtype.itemsize, mask).to(wide)
                with f.when(column.eq(0)) as later:
                    f.store(place, value, mask)
                    later()
                    f.store(place, combined(combine, f.load(wide, place + -out.strides[1], mask), value), mask)

            each_vector(f, rows, wide.lanes, step)
        otherwise()
        with f.range(0, rows) as row:
            _scan(combine, f, out.row(row), a.row(row))
