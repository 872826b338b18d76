"""Takes a few positions of a kernel in order through all its trips."""

from __future__ import annotations

from typing import TYPE_CHECKING

from anfray.backends.cpu.codegen import skipping
from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.scalars import type_of_kind
from anfray.backends.cpu.codegen.schedule import known, size_of
from anfray.backends.cpu.codegen.trips import Trip
from anfray.backends.cpu.codegen.types import BOOL
from anfray.backends.cpu.support.records import CACHE_LINE
from anfray.kernels import loop_ir
from anfray.kernels.facts import INT64

if TYPE_CHECKING:
    from anfray.backends.cpu.codegen.kernel import KernelWriter

_LONGEST_FETCHED = 16 << 10  # The bytes of a row. The processor follows longer ones by itself.


class TileInOrder:
    def __init__(self, writer: KernelWriter, left: LlvmValue, width: int, lanes: int) -> None:
        self.f, self.writer = writer.f, writer
        self.left, self.width, self.lanes = left, width, lanes
        self.top, self.bottom = writer.bounds[0]

    def write(self) -> None:
        f, writer, (sweep,) = self.f, self.writer, self.writer.kernel.sweeps
        guard = skipping.while_busy(sweep.body) if writer.schedule.stays_in_place else None
        done = f.label()
        f.jump_if(self.top >= self.bottom, done)
        passed = {read: self._pass_on(read) for read in writer.kernel.recurrences}
        streams = self._streams([each for each in sweep.body if each not in passed])
        with f.range(self.top, self.bottom) as trip:
            for first, step, lines in streams:
                for line in range(lines):
                    f.prefetch(first + ((trip - self.top) * step + line * CACHE_LINE))
            writer.position = [trip]
            body = writer.begin_row(sweep, exists=None)
            writer.place_rows(body)
            for read, access in passed.items():
                body[body.index(read)] = loop_ir.Read(read.result, access)
                body.append(loop_ir.Write(access, writer.kernel.recurrences[read].value))
            is_busy = f.variable(BOOL, guard is None)
            with f.range(self.left, self.left + self.width, self.lanes) as index:
                (vector := Trip(writer, index, self.lanes, None, True, {})).run(body, [])
                if guard is not None:
                    is_busy.set(is_busy.get() | vector.any_lane(*guard))
            f.jump_if(~is_busy.get(), done)
        f.place(done)

    def _address(self, access: loop_ir.Access, trip: LlvmValue, position: LlvmValue) -> LlvmValue:
        pointer, slope, pitch = map(self.writer.scalar, (access.pointer, *access.strides))
        return pointer + (trip * slope + position * pitch)

    def _pass_on(self, read: loop_ir.Read) -> loop_ir.Access:
        """Where one trip leaves its values for the next, side by side. They start as what the first one reads."""
        f, size = self.f, size_of(read.result)
        zero, unit = (loop_ir.Const(INT64, each) for each in (0, size))
        access = loop_ir.Access(loop_ir.Value(loop_ir.Handle.POINTER), (zero, unit))
        row = self.writer.rows[access] = f.stack(self.width * size) + self.left * -size
        with f.range(self.left, self.left + self.width) as index:
            f.store(
                row + index * size, f.load(type_of_kind(read.result.kind), self._address(read.access, self.top, index))
            )
        return access

    def _streams(self, body: list[loop_ir.Element]) -> list[tuple[LlvmValue, LlvmValue, int]]:
        """Short rows side by side defeat the processor's prefetching, so each trip fetches its share of the next tile.

        For each matrix: where that starts, the bytes for each trip, and the lines that hold them.
        """
        accesses = (each.access for each in body if isinstance(each, loop_ir.Read | loop_ir.Write))
        streams, trips = [], self.bottom - self.top
        for access in {(each.pointer, each.strides): each for each in accesses}.values():
            slope, pitch = known(access.strides[0]) or 0, self.writer.scalar(access.strides[1])
            if 0 < abs(slope) < CACHE_LINE and pitch.constant != 0:
                covered = trips * abs(slope)
                is_dense = (covered <= pitch) & (pitch <= covered + (covered >> 2)) & (pitch <= _LONGEST_FETCHED)
                lowest = self.top if slope > 0 else self.bottom - 1
                first = self._address(access, lowest, is_dense.select(self.left + self.width, self.left))
                step = self.width * abs(slope)
                streams.append((first, is_dense.select(trips.like(step), 0), -(-step // CACHE_LINE)))
        return streams
