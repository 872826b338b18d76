"""Renders the statements that work on whole arrays: launches of kernels, routines and shared passes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.schedule import CYCLES_FOR_A_TRIP
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR
from anfray.backends.cpu.codegen.writer_base import WriterBase
from anfray.backends.cpu.failures import Site, out_of_memory
from anfray.backends.cpu.routines import shared_pass
from anfray.backends.cpu.routines.views import LlvmView
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.launches import OUT_OF_MEMORY, Span
from anfray.backends.cpu.support.records import State, call
from anfray.kernels import loop_ir
from anfray.kernels.nests import defines


def _product(factors: Sequence[LlvmValue], start: LlvmValue) -> LlvmValue:
    return functools.reduce(operator.mul, factors, start)


class ArrayWorkWriter(WriterBase):
    def _launch(self, launch: loop_ir.Launch) -> None:
        f, kernel = self.f, launch.kernel
        schedule = self.rendering.schedule(kernel)
        args = dict(zip(kernel.parameters, launch.args, strict=True))
        *outer, length = extents = [self._get(args.get(extent, extent)) for extent in kernel.extents]
        work = _product(outer, (length * schedule.cycles_per_64() >> 6) + schedule.cycles_per_row())
        for fold in schedule.folds:
            work += self._get(args.get(fold.trips, fold.trips)) * CYCLES_FOR_A_TRIP
        in_pieces = not self._is_small(work)
        rendered, cut = self.rendering.kernel(kernel, in_pieces), schedule.cut if in_pieces else []

        size = WORD * (len(launch.args) + len(launch.results)) + Span.BYTES * len(cut)
        if not in_pieces and self.loops and schedule.is_short and self.rendering.launches[kernel] == 1:
            rendered.function.attributes, arguments = "alwaysinline", f.stack(size, WORD)  # Which become registers.
        else:
            arguments = self.area(size)
        spans = arguments + WORD * len(launch.args)
        results = spans + Span.BYTES * len(cut)
        for number, arg in enumerate(launch.args):
            f.store(arguments + number * WORD, self._get(arg))
        for number, axis in enumerate(cut):
            Span.start.set(spans + number * Span.BYTES, 0)
            Span.stop.set(spans + number * Span.BYTES, extents[axis])

        def run(is_large: bool) -> None:
            extent = f.const(I64, 1) if schedule.split is None else extents[schedule.split]
            if is_large:
                merge = f.const(PTR, 0) if rendered.merge is None else f.symbol(rendered.merge.name)
                code = f.symbol(rendered.function.name), merge, arguments, spans, results, WORD * len(launch.results)
                grain = f.const(I64, schedule.grain)
                for tally in schedule.tallies:
                    grain = f.intrinsic("smax", grain, f.const(I64, 1) << self._get(args.get(tally.shift, tally.shift)))
                pieces = extent, grain, work, f.const(BOOL, self.may_poll and not launch.runs_to_end)
                status = call(f, "anfray.launch", I32, self.state, *code, *pieces)
                failed = status.eq(OUT_OF_MEMORY)
            else:
                failed = f.call(rendered.function, BOOL, arguments, results, f.const(I64, 0), extent)
            if rendered.allocates:
                self.fail_if(failed, Site(out_of_memory, (), launch.location))
            if is_large:
                self.pass_on(status)

        self.spend(work, run)
        self._load_all(launch.results, results)

    def _view(self, view: loop_ir.View) -> LlvmView:
        return LlvmView(self._get(view.pointer), view.dtype, (*self._all(view.shape),), (*self._all(view.strides),))

    def _routine(self, routine: loop_ir.Routine) -> None:
        from anfray.backends.cpu.routines import catalog

        views = list(map(self._view, routine.views))
        self.spend(functools.reduce(operator.add, (_product(view.shape, self.f.const(I64, 1)) for view in views)))
        failed = catalog.emit(self.f, routine.name, views, routine.combine, State.threads.get(self.state))
        if failed is not None:
            self.fail_if(failed, Site(out_of_memory, (), routine.location))

    def _sharedpass(self, shared: loop_ir.SharedPass) -> None:
        f, matrix = self.f, self._view(shared.matrix)
        results = [result for stage in shared.stages for result in defines(stage)]

        def together() -> None:
            stages = list(map(self._stage, shared.stages))
            self.spend(matrix.shape[0] * matrix.shape[1])
            failed = shared_pass.emit(f, matrix, stages, State.threads.get(self.state))
            self.fail_if(failed, Site(out_of_memory, (), shared.location))
            for stage, made in zip(shared.stages, stages, strict=True):
                if isinstance(made, shared_pass.KernelCall):
                    self._load_all(defines(stage), made.results)

        def in_turn() -> None:
            for stage in shared.stages:
                if isinstance(stage, loop_ir.Launch):
                    self._mark(stage)
                    self._launch(stage)
                else:
                    self._mark(stage.routine)
                    self._routine(stage.routine)

        if isinstance(worthwhile := shared_pass.is_worthwhile(matrix), bool):
            (together if worthwhile else in_turn)()
            return
        end = self._target([result.kind for result in results])
        with f.when(worthwhile):
            together()
            self._go(end, self._all(results))
        in_turn()
        self._go(end, self._all(results))
        self._arrive(end, results)

    def _stage(self, stage: loop_ir.VectorProduct | loop_ir.Launch) -> shared_pass.Stage:
        if isinstance(stage, loop_ir.VectorProduct):
            return shared_pass.Product(self._view(stage.out), self._view(stage.vector), stage.by_rows)
        arguments = self.f.stack(WORD * (len(stage.args) + len(stage.results)), WORD)
        for number, arg in enumerate(stage.args):
            self.f.store(arguments + number * WORD, self._get(arg))
        rendered, results = self.rendering.kernel(stage.kernel, in_pieces=True), arguments + WORD * len(stage.args)
        return shared_pass.KernelCall(rendered.function, rendered.merge, arguments, results, WORD * len(stage.results))
