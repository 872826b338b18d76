"""Every routine, by its name."""

from __future__ import annotations

from collections.abc import Sequence

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.routines import argsort, matmul, search, sequence, sort
from anfray.backends.cpu.routines.views import ROUTINES, LlvmView

__all__ = ["ROUTINES", "emit"]


def emit(
    f: LlvmFunction, name: str, views: Sequence[LlvmView], combine: str | None, threads: LlvmValue
) -> LlvmValue | None:
    """Returns whether memory ran out, or None for a routine that needs none."""
    match name, views, combine:
        case "matmul", [out, a, b], None:
            return matmul.emit(f, out, a, b, threads)
        case "add_product", [out, a, b, x, y], None:
            return matmul.emit_sum(f, out, a, b, *(f.load(each.element, each.pointer) for each in (x, y)))
        case "sort", [out, a], None:
            return sort.emit(f, out, a, threads)
        case "argsort", [out, a], None:
            return argsort.emit(f, out, a, threads, stable=True)
        case "argmax" | "argmin", [out, a], None:
            search.emit_extreme(f, name, out, a, threads)
        case "nonzero", [out, mask], None:
            search.emit_nonzero(f, out, mask)
        case "scan", [out, a], str(combine):
            sequence.emit_scan(f, out, a, combine)
        case "scatter", [base, offsets, values], _:
            sequence.emit_scatter(f, base, offsets, values, combine)
        case _:
            ROUTINES[name](f, *views, threads)
    return None
