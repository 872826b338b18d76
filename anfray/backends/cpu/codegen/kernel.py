"""Renders a Kernel as a vectorised function: `out_of_memory = kernel(arguments, results, start, stop)`.

Arguments and results lie in slots of eight bytes. The function does range(start, stop) of the split axis, and of each
cut axis the Span that follows its parameters. Each sweep has a main loop of whole vectors, entered when the run-time
strides along the row are unit, and a general loop for whatever that leaves.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

from anfray.backends.cpu.codegen import folds, reductions, scalars
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.ordered_tiles import TileInOrder
from anfray.backends.cpu.codegen.schedule import (
    ALIGNED_FROM,
    SHORT_ROW,
    KernelSchedule,
    Tiling,
    Widths,
    known,
    operands,
    size_of,
    subject,
)
from anfray.backends.cpu.codegen.trips import Trip
from anfray.backends.cpu.codegen.types import BOOL, I64, PTR, VOID, Type
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.launches import Span
from anfray.backends.cpu.support.records import CACHE_LINE, Owner, call
from anfray.kernels import loop_ir
from anfray.kernels.nests import reductions_in

_STRIP = 16  # Additions to one lane of a sum before it joins the compensated total. NumPy's pairwise leaves have 16.
_STACK_SCRATCH = 16 << 10


@dataclass(frozen=True)
class RenderedKernel:
    schedule: KernelSchedule
    function: LlvmFunction
    merge: LlvmFunction | None  # merge(results, more): for the results of two pieces.
    allocates: bool


def render_kernel(module: LlvmModule, schedule: KernelSchedule, in_pieces: bool) -> RenderedKernel:
    """Without `in_pieces`, the function takes no Spans, ignores its range and does everything."""
    f = module.function(module.fresh("kernel"), BOOL, [PTR, PTR, I64, I64], "noinline")
    writer = KernelWriter(f, schedule, in_pieces, schedule.widths, schedule.length)
    if schedule.may_have_short_rows:
        start, stop = writer.bounds[-1]
        with f.when(stop - start <= SHORT_ROW):
            KernelWriter(f, schedule, in_pieces, [Widths(1, 1)] * len(schedule.widths), SHORT_ROW).write()
    writer.write()
    merge = _render_merge(module, schedule) if in_pieces and schedule.kernel.results else None
    return RenderedKernel(schedule, f, merge, writer.allocates)


def _render_merge(module: LlvmModule, schedule: KernelSchedule) -> LlvmFunction:
    f = module.function(module.fresh("merge"), VOID, [PTR, PTR])
    combines = {each.result: each.combine for each in reductions_in(schedule.elements())}
    for number, result in enumerate(schedule.kernel.results):
        ours, theirs = (results + number * WORD for results in f.args)
        type_ = scalars.type_of_kind(result.kind)
        f.store(ours, reductions.combined(combines[result], f.load(type_, ours), f.load(type_, theirs)))
    return f


class KernelWriter:
    def __init__(
        self, f: LlvmFunction, schedule: KernelSchedule, in_pieces: bool, widths: list[Widths], longest: int | None
    ) -> None:
        self.f = f
        self.schedule = schedule
        self.widths = widths
        self.longest = longest  # A bound on the length of a row.
        self.kernel = kernel = schedule.kernel
        arguments, _, start, stop = f.args
        self.uniform: dict[loop_ir.Value, LlvmValue] = {  # The values that hold for the whole row.
            parameter: f.load(scalars.type_of_kind(parameter.kind), arguments + number * WORD)
            for number, parameter in enumerate(kernel.parameters)
        }
        self.bounds = [(f.const(I64, 0), self.scalar(extent)) for extent in kernel.extents]
        if in_pieces and schedule.split is not None:
            self.bounds[schedule.split] = start, stop
        for number, axis in enumerate(schedule.cut if in_pieces else ()):
            span = arguments + (len(kernel.parameters) * WORD + number * Span.BYTES)
            self.bounds[axis] = Span.start.get(span), Span.stop.get(span)
        self.position: list[LlvmValue] = []  # Along the outer axes.
        self.rows: dict[loop_ir.Access, LlvmValue] = {}
        self.scratch: dict[loop_ir.Value, LlvmValue] = {}
        self.totals: dict[loop_ir.Reduce, reductions.Total] = {}
        self.allocates = False

    def scalar(self, value: loop_ir.Value) -> LlvmValue:
        return scalars.constant(self.f, value) if isinstance(value, loop_ir.Const) else self.uniform[value]

    def write(self) -> None:
        f, schedule = self.f, self.schedule
        block = self._reserve_scratch()
        for sweep, widths in zip(self.kernel.sweeps, self.widths, strict=True):
            self._start_totals(sweep.body, widths.general, per_row=False)
            self._start_totals(sweep.after, 1, per_row=False)
        self._start_totals(list(reductions_in(schedule.folds)), 1, per_row=False)
        if schedule.tiling is not None:
            self._whole_tiles(schedule.tiling)
        with ExitStack() as loops:
            if schedule.tiling is not None:
                loops.enter_context(f.when(operator.lt(*self.bounds[-1])))
            self.position = [loops.enter_context(f.range(*bounds)) for bounds in self.bounds[:-1]]
            for number in range(len(self.kernel.sweeps)):
                self._sweep(number)
        results = {reduce.result: total for reduce, total in self.totals.items()}
        for number, result in enumerate(self.kernel.results):
            f.store(f.args[1] + number * WORD, results[result].result())
        if block is not None:
            call(f, "anfray.give", VOID, block)
        f.ret(False)

    def _whole_tiles(self, tiling: Tiling) -> None:
        """Leaves the bounds at the ends of the rows that are too narrow for a tile."""
        f, (start, stop), (top, bottom) = self.f, self.bounds[-1], self.bounds[tiling.axis]
        (sweep,), lanes = self.kernel.sweeps, min(self.widths[0].main, tiling.width)
        whole = start + ((stop - start) & -tiling.width)
        with ExitStack() as loops:
            others = (bounds for axis, bounds in enumerate(self.bounds[:-1]) if axis != tiling.axis)
            self.position = [loops.enter_context(f.range(*bounds)) for bounds in others]
            if tiling.height is not None:
                top = loops.enter_context(f.range(top, bottom, tiling.height))
                bottom = f.intrinsic("smin", top + tiling.height, bottom)
            left = loops.enter_context(f.range(start, whole, tiling.width))
            if self.kernel.in_order:
                TileInOrder(self, left, tiling.width, lanes).write()
            else:
                self.position.insert(tiling.axis, loops.enter_context(f.range(top, bottom)))
                body = self.begin_row(sweep, exists=None)
                self.place_rows(body)
                with f.range(left, left + tiling.width, lanes) if lanes < tiling.width else nullcontext(left) as index:
                    Trip(self, index, lanes, None, True, {}).run(body, [])
        self.bounds[-1] = whole, stop
        self.widths = [Widths(lanes, lanes) if self.schedule.is_heavy else Widths(1, 1)]

    def begin_row(self, sweep: loop_ir.Sweep, exists: LlvmValue | None) -> list[loop_ir.Element]:
        """Runs the elements that hold for the whole row, and returns the others, but for folds."""
        body: list[loop_ir.Element] = []
        for element in sweep.body:
            if not self.schedule.varies(element):
                self._once(element, exists)
            elif not isinstance(element, loop_ir.Fold):
                body.append(element)
        return body

    def place_rows(self, body: list[loop_ir.Element]) -> None:
        for element in body:
            if isinstance(element, loop_ir.Read | loop_ir.Write):
                self.rows[element.access] = self._row(element.access)

    def _reserve_scratch(self) -> LlvmValue | None:
        """Give each kept value a row, padded so that it needs no mask. Returns the block, if it is the pool's."""
        f, kept = self.f, self.schedule.kept
        if not kept:
            return None
        length = self.bounds[-1][1] if self.longest is None else f.const(I64, self.longest)
        padded, block = (length + 63) & -64, None
        size = padded * sum(map(size_of, kept))
        if size.constant is not None and size.constant <= _STACK_SCRATCH:
            place = f.stack(int(size.constant))
        else:
            self.allocates = True
            block = call(f, "anfray.take", PTR, size)
            with f.when(block.eq(0), likely=False):
                f.ret(True)
            place = block + Owner.BYTES
        for value in kept:
            self.scratch[value] = place
            place = place + padded * size_of(value)
        return block

    def _start_totals(self, elements: list[loop_ir.Element], lanes: int, per_row: bool) -> None:
        length = self.longest
        long = length is None or length > 2 * _STRIP * lanes or (not per_row and len(self.bounds) > 1)
        for element in elements:
            if isinstance(element, loop_ir.Reduce) and element.per_row == per_row:
                self.totals[element] = reductions.Total(self.f, element.combine, self.type_of(element, lanes), long)

    def type_of(self, reduce: loop_ir.Reduce, lanes: int) -> Type:
        return scalars.type_of_kind(reduce.result.kind).vector(1 if reduce.value in self.schedule.counted else lanes)

    def _row(self, access: loop_ir.Access) -> LlvmValue:
        pointer = self.scalar(access.pointer)
        for index, stride in zip(self.position, access.strides, strict=False):
            pointer = pointer + index * self.scalar(stride)
        return pointer

    def _once(self, element: loop_ir.Element, exists: LlvmValue | None = None) -> None:
        """Run an element for the whole row. Unless the row `exists`, it must neither touch its memory nor trap."""
        assert not isinstance(element, loop_ir.Fold | loop_ir.Tally)
        f = self.f
        args = [self.scalar(operand) for operand in operands(element)]
        type_ = scalars.type_of_kind(subject(element).kind)
        if isinstance(element, loop_ir.Compute):
            if exists is not None and element.op in ("quot", "rem") and args[1].constant is None:
                args[1] = exists.select(args[1], 1)
            self.uniform[element.result] = scalars.compute(f, element.op, args, type_)
        elif isinstance(element, loop_ir.Position):
            self.uniform[element.result] = self.position[element.axis]
        elif isinstance(element, loop_ir.Reduce):
            self.totals[element].absorb(args[0])
        elif isinstance(element, loop_ir.Write):
            pointer, value = self._row(element.access), args[0]
            if element.combine is not None:
                value = reductions.combined(element.combine, f.load(type_, pointer), value)
            f.store(pointer, value)
        else:
            pointer = self._row(element.access) if isinstance(element, loop_ir.Read) else args[0] + args[1]
            self.uniform[element.result] = f.load(
                type_, pointer if exists is None else exists.select(pointer, f.args[0])
            )

    def _sweep(self, number: int) -> None:
        schedule, sweep, widths = self.schedule, self.kernel.sweeps[number], self.widths[number]
        borrowed = schedule.borrowed[number]
        start, stop = self.bounds[-1]
        self._start_totals(sweep.body, widths.general, per_row=True)
        body = [schedule.varying[value] for value in borrowed if value not in self.scratch]
        body += self.begin_row(sweep, exists=None if schedule.length else start < stop)
        totals = {total: schedule.only_home(total) for fold in schedule.folds for total in fold.totals}
        stored = [loop_ir.Read(total, home.access) for total, home in totals.items() if home is not None]
        body = [*stored, *(element for element in body if element not in totals.values())]
        self.place_rows(body)
        unit = None
        for element in body:
            if isinstance(element, loop_ir.Read | loop_ir.Write):
                stride = element.access.strides[-1]
                if known(stride) is None:
                    matches = self.scalar(stride).eq(schedule.unit_stride(element))
                    unit = matches if unit is None else unit & matches
        kept = [value for value in borrowed if value in self.scratch]
        loops = _RowLoops(self, body, kept + [total for total, home in totals.items() if home is None])
        for each, ahead in schedule.fetched_during(number):
            row = self._row(each.access) + self.scalar(each.access.strides[-2]) * ahead
            loops.fetched.append((row, size_of(subject(each))))
        with self._folds_ahead(start, stop, totals) as (start, stop):
            if widths.main == 1 or schedule.tiling:
                loops.run(start, stop, widths.general, general=True, most=self.longest)
            elif widths.general > 1 and (anchor := schedule.anchor(body)) is not None:
                loops.run_aligned(start, stop, widths, unit, anchor)
            else:
                whole = (stop - start) & -widths.main
                middle = start + whole if unit is None else unit.select(start + whole, start)
                loops.run_main(start, middle, widths.main)
                loops.run(middle, stop, widths.general, general=True, most=widths.main if unit is None else None)
        for element in sweep.body:
            if isinstance(element, loop_ir.Reduce) and element.per_row:
                self.uniform[element.result] = self.totals[element].result()
        for element in sweep.after:
            self._once(element)

    @contextmanager
    def _folds_ahead(
        self, start: LlvmValue, stop: LlvmValue, totals: Mapping[loop_ir.Value, loop_ir.Write | None]
    ) -> Iterator[tuple[LlvmValue, LlvmValue]]:
        """If there are folds, goes through the row in tiles. A total that has no home goes in scratch."""
        if not totals:
            yield start, stop
            return
        f, rows = self.f, {total: self.rows[home.access] for total, home in totals.items() if home is not None}
        with f.range(start, stop, folds.TILE) as first:
            last = f.intrinsic("smin", first + folds.TILE, stop)
            for total in (total for total in totals if total not in rows):
                self.scratch[total] = f.stack(folds.TILE * size_of(total)) + first * -size_of(total)
            for fold in self.schedule.folds:
                folds.render(fold, first, last, self.scalar, self.scratch | rows, self.totals)
            yield first, last


class _RowLoops:
    """The loops of one sweep along one row."""

    def __init__(self, writer: KernelWriter, body: list[loop_ir.Element], kept: list[loop_ir.Value]) -> None:
        self.f = writer.f
        self.writer = writer
        self.body = body
        self.kept = kept
        self.fetched: list[tuple[LlvmValue, int]] = []  # Rows that the main loop prefetches, with their strides.
        self.reduces = [element for element in body if isinstance(element, loop_ir.Reduce)]

    def run(self, start: LlvmValue, stop: LlvmValue, lanes: int, general: bool, most: int | None = None) -> None:
        """`most` bounds a length that is known only at run time."""
        f = self.f
        length = (stop - start).constant
        if length is not None and length <= 0:
            return
        if length is None and most == lanes > 1:
            with f.when(start < stop):
                self._strip(start, stop, lanes, general, once=True)
            return
        length = length or most
        sums = any(reductions.rounds(r.combine, scalars.type_of_kind(r.result.kind)) for r in self.reduces)
        if sums and (length is None or length > _STRIP * lanes):
            with f.range(start, stop, _STRIP * lanes) as first:
                self._strip(first, f.intrinsic("smin", first + _STRIP * lanes, stop), lanes, general)
        else:
            self._strip(start, stop, lanes, general)

    def run_main(self, start: LlvmValue, stop: LlvmValue, lanes: int) -> None:
        """The length is a multiple of `lanes`."""
        wide, longest = self.writer.schedule.unrolled(self.body, lanes), self.writer.longest
        if wide > lanes and (longest is None or longest >= 2 * wide):
            middle = start + ((stop - start) & -wide)
            self.run(start, middle, wide, general=False)
            start = middle
        self.run(start, stop, lanes, general=False)

    def run_aligned(
        self, start: LlvmValue, stop: LlvmValue, widths: Widths, unit: LlvmValue | None, anchor: loop_ir.Write
    ) -> None:
        """The general loop also does a head, so that the main loop's writes to `anchor` straddle no cache lines."""
        f, size = self.f, size_of(anchor.value)
        address = (self.writer.rows[anchor.access] + start * size).to(I64)
        head = (-address & (widths.general * size - 1)) >> (size.bit_length() - 1)
        first = f.variable(I64, start)
        end = (stop - start >= ALIGNED_FROM * widths.general).select(start + head, start)
        enters = stop - start >= 2 * widths.main
        last = f.variable(I64, (enters if unit is None else enters & unit).select(end, stop))
        with f.loop() as loop:
            self.run(first.get(), last.get(), widths.general, general=True)
            f.jump_if(last.get().eq(stop), loop.done)
            first.set(last.get() + ((stop - last.get()) & -widths.main))
            self.run_main(last.get(), first.get(), widths.main)
            last.set(stop)

    def _strip(self, start: LlvmValue, stop: LlvmValue, lanes: int, general: bool, once: bool = False) -> None:
        f = self.f
        partials = {}
        for reduce in self.reduces:
            type_ = reductions.held_as(self.writer.type_of(reduce, lanes))
            partials[reduce] = f.variable(type_, reductions.identity(f, reduce.combine, type_))

        def trip(index: LlvmValue) -> None:
            for row, stride in () if general else self.fetched:
                for line in range(0, lanes * stride, CACHE_LINE):
                    f.prefetch(row + (index * stride + line))
            mask = self._mask(stop - index, lanes) if general and lanes > 1 else None
            Trip(self.writer, index, lanes, mask, general, partials).run(self.body, self.kept)

        length = lanes if once else (stop - start).constant
        if length is not None and length <= (SHORT_ROW if lanes == 1 else lanes):
            for step in range(0, int(length), lanes):
                trip(start + step)
        else:
            with f.range(start, stop, lanes) as index:
                trip(index)
        for reduce, partial in partials.items():
            self.writer.totals[reduce].absorb(partial.get())

    def _mask(self, remaining: LlvmValue, lanes: int) -> LlvmValue:
        f = self.f
        if remaining.constant is not None:
            return f.lanes_of(BOOL, [lane < remaining.constant for lane in range(lanes)])
        narrow = Type("i", 32 if lanes <= 16 else 8)
        return f.lanes_of(narrow, range(lanes)) < f.intrinsic("smin", remaining, lanes).to(narrow)
