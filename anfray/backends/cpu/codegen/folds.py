"""Renders a Fold as scalar loops that fill part of a row, from which the rest of the kernel reads whole vectors.

The loops are a function of their own. Inside a kernel they would have too few registers, and be a quarter slower.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from anfray.backends.cpu.codegen import reductions, scalars
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import I64
from anfray.backends.cpu.signature import WORD
from anfray.kernels import loop_ir
from anfray.kernels.nests import parts_of, uses

TILE = 256  # The positions that folds run ahead by. A multiple of any vector's lanes, and small for any cache.


def render(
    fold: loop_ir.Fold,
    first: LlvmValue,
    stop: LlvmValue,
    outside: Callable[[loop_ir.Value], LlvmValue],
    rows: Mapping[loop_ir.Value, LlvmValue],
    reported: Mapping[loop_ir.Reduce, reductions.Total],
) -> None:
    """Stores each total at its position in its row."""
    f, breaks = first.function, [part for part in parts_of(fold) if isinstance(part, loop_ir.Break)]
    parameters = [value for value in dict.fromkeys(uses(fold)) if not isinstance(value, loop_ir.Const)]
    reports = f.stack(WORD * max((len(each.reports) for each in breaks), default=1), WORD)
    args = [first, stop, reports, *map(outside, parameters), *(rows[total] for total in fold.totals)]
    loops = f.module.function(f.module.fresh("fold"), I64, [arg.type for arg in args], "noinline")
    _write_loops(loops, fold, [*parameters, *fold.totals], breaks)
    taken = f.call(loops, I64, *args)
    for number, each in enumerate(breaks):
        with f.when(taken.eq(number), likely=False):
            for place, report in enumerate(each.reports):
                reported[report].absorb(f.load(scalars.type_of_kind(report.value.kind), reports + WORD * place))


def _write_loops(
    f: LlvmFunction, fold: loop_ir.Fold, parameters: Sequence[loop_ir.Value], breaks: Sequence[loop_ir.Break]
) -> None:
    """They return the number of the Break that ended them, or -1. A total's parameter is its row."""
    first, stop, reports, *args = f.args
    values = dict(zip(parameters, args, strict=True))
    values |= {value: scalars.constant(f, value) for value in uses(fold) if isinstance(value, loop_ir.Const)}

    def run(elements: Sequence[loop_ir.Compute | loop_ir.Gather | loop_ir.Break]) -> None:
        for element in elements:
            operands = [values[value] for value in uses(element)]
            if isinstance(element, loop_ir.Break):
                with f.when(operands[0], likely=False):
                    for place, value in enumerate(operands[1:]):
                        f.store(reports + WORD * place, value)
                    f.ret(breaks.index(element))
                continue
            type_ = scalars.type_of_kind(element.result.kind)
            if isinstance(element, loop_ir.Gather):
                values[element.result] = f.load(type_, operands[0] + operands[1])
            else:
                values[element.result] = scalars.compute(f, element.op, operands, type_)

    def bound_at(position: LlvmValue) -> LlvmValue:
        values[fold.position] = position
        run(fold.bounding)
        return values[fold.bound]

    types, previous = [scalars.type_of_kind(total.kind) for total in fold.totals], f.variable(I64, bound_at(first))
    with f.range(first, stop) as position:
        values[fold.start], values[fold.stop] = previous.get(), bound_at(position + 1)
        previous.set(values[fold.stop])
        run(fold.checking)
        partials = [f.variable(type_, reductions.identity(f, fold.combine, type_)) for type_ in types]
        for index in _each_index(values[fold.start], values[fold.stop]):
            values[fold.index] = index
            run(fold.body)
            for partial, term in zip(partials, fold.terms, strict=True):
                partial.set(reductions.combined(fold.combine, partial.get(), values[term]))
        for total, partial in zip(fold.totals, partials, strict=True):
            f.store(values[total] + position * partial.type.size, partial.get())
    f.ret(-1)


def _each_index(start: LlvmValue, stop: LlvmValue) -> Iterator[LlvmValue]:
    """A loop whose body is written twice. With one copy, its speed varies by a third with where the code lies."""
    f = start.function
    done = f.label()
    with f.range(start, stop, 2) as index:
        yield index
        f.jump_if((stop - index).eq(1), done)
        yield index + 1
    f.place(done)
