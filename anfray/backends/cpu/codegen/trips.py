"""Renders one trip of a kernel's innermost loop: its elements, for one vector's worth of positions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from anfray.backends.cpu.codegen import radii, reductions, scalars, skipping, strides
from anfray.backends.cpu.codegen.emitter import LlvmValue, StackSlot
from anfray.backends.cpu.codegen.schedule import operands, size_of, subject
from anfray.backends.cpu.codegen.types import I64, Type
from anfray.kernels import loop_ir

if TYPE_CHECKING:
    from anfray.backends.cpu.codegen.kernel import KernelWriter


class Trip:
    def __init__(
        self,
        writer: KernelWriter,
        index: LlvmValue,
        lanes: int,
        mask: LlvmValue | None,
        general: bool,
        partials: dict[loop_ir.Reduce, StackSlot],
    ) -> None:
        self.f = writer.f
        self.writer = writer
        self.index = index
        self.lanes = lanes
        self.mask = mask
        self.general = general  # Otherwise the run-time strides are unit.
        self.partials = partials
        self.values: dict[loop_ir.Value, LlvmValue] = {}

    def run(self, body: list[loop_ir.Element], kept: list[loop_ir.Value]) -> None:
        f, scratch = self.f, self.writer.scratch
        for value in kept:
            self.values[value] = f.load(self._type(value), scratch[value] + self.index * size_of(value))
        for stretch in skipping.stretches(body, {*scratch, *self.writer.schedule.counted}):
            if stretch.guard is None:
                self._elements(stretch.elements)
            else:
                self._unless_idle(stretch, *stretch.guard)

    def any_lane(self, condition: loop_ir.Value, holds: bool) -> LlvmValue:
        lanes = self._vector(condition)
        return (lanes if holds else ~lanes).any()

    def _unless_idle(self, stretch: skipping.Stretch, condition: loop_ir.Value, holds: bool) -> None:
        f = self.f
        before, results = dict(self.values), {value: f.variable(self._type(value), 0) for value in stretch.results}
        with f.when(self.any_lane(condition, holds)):
            self._elements(stretch.elements)
            for value, variable in results.items():
                variable.set(self.values[value])
        self.values = before | {value: variable.get() for value, variable in results.items()}

    def _elements(self, elements: list[loop_ir.Element]) -> None:
        pending = elements[::-1]
        while pending:
            element = pending.pop()
            if pending and self.lanes > 1 and self.writer.schedule.pairs.get(element) is pending[-1]:
                self._pair(element, pending.pop())
            elif (result := self._element(element)) is not None:
                self._define(subject(element), result)

    def _define(self, value: loop_ir.Value, result: LlvmValue) -> None:
        self.values[value] = result
        if (row := self.writer.scratch.get(value)) is not None:
            self.f.store(row + self.index * size_of(value), result)

    def _pair(self, real: loop_ir.Element, imaginary: loop_ir.Element) -> None:
        assert isinstance(real, loop_ir.Read | loop_ir.Write)
        parts, type_ = (subject(real), subject(imaginary)), self._type(subject(real))
        first, stride = self._place(real)
        if isinstance(real, loop_ir.Write):
            strides.write_pairs(first, stride, self._vector(parts[0]), self._vector(parts[1]), self.mask)
            return
        for part, result in zip(parts, strides.read_pairs(first, stride, type_, self.mask), strict=True):
            self._define(part, result)

    def _tally(self, tally: loop_ir.Tally, offsets: LlvmValue, amounts: LlvmValue) -> None:
        """Lane by lane, since several may name one entry."""
        f, (pointer, shift, pitch) = self.f, map(self.writer.scalar, (tally.pointer, tally.shift, tally.pitch))
        table = pointer + (self.index >> shift) * pitch
        if self.mask is not None:
            amounts = self.mask.select(amounts, 0)
        for lane in range(self.lanes):
            entry = table + offsets.lane(lane)
            f.store(entry, f.load(amounts.type.scalar, entry) + amounts.lane(lane))

    def _type(self, value: loop_ir.Value) -> Type:
        return scalars.type_of_kind(value.kind).vector(self.lanes)

    def _vector(self, value: loop_ir.Value) -> LlvmValue:
        if value not in self.values:
            self.values[value] = self.writer.scalar(value).splat(self.lanes)
        return self.values[value]

    def _element(self, element: loop_ir.Element) -> LlvmValue | None:
        assert not isinstance(element, loop_ir.Fold)
        f, mask = self.f, self.mask
        args = [self._vector(operand) for operand in operands(element)]
        type_ = self._type(subject(element))
        if isinstance(element, loop_ir.Compute):
            if element.result in self.writer.schedule.counted:
                return args[0]
            if self.lanes > 1 and element.result in self.writer.schedule.radii:
                return radii.squared(*args)
            if self.lanes > 1 and (square := self.writer.schedule.radii.get(element.args[0])) is not None:
                return args[0] < square
            if mask is not None and element.op in ("quot", "rem") and args[1].constant is None:
                args[1] = mask.select(args[1], 1)
            return scalars.compute(f, element.op, args, type_.scalar)
        if isinstance(element, loop_ir.Position):
            return f.lanes_of(I64, range(self.lanes)) + self.index
        if isinstance(element, loop_ir.Gather):
            if (run := self.writer.schedule.as_run(element)) is None:
                return f.load(type_, args[0] + args[1], mask)
            pointer, first, stride = map(self.writer.scalar, (element.pointer, *run))
            return strides.read(pointer + (first + self.index * stride), stride, type_, mask)
        if isinstance(element, loop_ir.Read):
            return self._read(element, type_)
        if isinstance(element, loop_ir.Write):
            value = args[0]
            if element.combine is not None:
                value = reductions.combined(element.combine, self._read(element, type_), value)
            strides.write(*self._place(element), value, mask)
        elif isinstance(element, loop_ir.Tally):
            self._tally(element, *args)
        elif element.value in self.writer.schedule.counted:
            partial = self.partials[element]
            partial.set(partial.get() + (args[0] if mask is None else args[0] & mask).count())
        else:
            partial = self.partials[element]
            merged = reductions.combined(element.combine, args[0].to(partial.type), partial.get())
            partial.set(merged if mask is None else mask.select(merged, partial.get()))
        return None

    def _place(self, element: loop_ir.Read | loop_ir.Write) -> tuple[LlvmValue, LlvmValue]:
        """The address of the first lane, and the stride."""
        stride = self.writer.scalar(element.access.strides[-1])
        if stride.constant is None and not self.general:
            stride = stride.like(self.writer.schedule.unit_stride(element))
        return self.writer.rows[element.access] + self.index * stride, stride

    def _read(self, element: loop_ir.Read | loop_ir.Write, type_: Type) -> LlvmValue:
        return strides.read(*self._place(element), type_, self.mask)
