"""Runs a loop over the columns of matrices as one kernel, in which a few rows at a time go through all the trips.

Each line of the cache is then fetched once, and threads share the rows. A test ahead of the loop shows that no row
uses what another writes. As in `widening`, the loop itself stays, and starts where the kernel has ended.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from anfray.kernels import arrays, loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.loop_ir import Block, Compute, Handle, Value
from anfray.kernels.nests import Buffer, Footprint, Nest
from anfray.kernels.overlap import distance, is_harmless
from anfray.kernels.passes.array_loops import ArrayLoop, accesses_of, kind_of, run_ahead
from anfray.kernels.passes.counted_loops import Irregular

_CACHE_LINE = 64
_MOST_ACCESSES = 40  # They are compared in pairs.


def interchange_column_loops(b: LoopBuilder, body: Block) -> None:
    if b.has_routine(loop_ir.IN_ORDER):
        run_ahead(b, body, lambda loop: _ColumnLoop(b, loop).run())


class _Place(NamedTuple):
    """Where each row has a number in a vector that a trip makes, or that it is passed."""

    offset: int
    stride: Value
    kind: Any


class _ColumnLoop:
    def __init__(self, b: LoopBuilder, loop: ArrayLoop) -> None:
        self.b, self.loop = b, loop
        if any(len(nest.extents) != 1 for nest in loop.nests) or any(isinstance(s, loop_ir.Store) for s in loop.trip):
            raise Irregular
        (self.rows,) = loop.nests[0].extents
        if b.one in (self.rows, loop.count) or loop.compares_addresses:
            raise Irregular
        loop.guards += [b.eq(nest.extents[0], self.rows) for nest in loop.nests]
        made = {b.buffers[each.pointer]: each for each in loop.trip if isinstance(each, loop_ir.Allocate)}
        self.carried = self._carried(made)
        self.places: dict[Any, tuple[Buffer, _Place]] = {}
        self.footprints: dict[Any, Footprint] = {}
        for load in (each for each in loop.trip if isinstance(each, loop_ir.Load)):
            first, slope = loop.line(load.pointer)
            self.footprints[load] = Footprint(first, (slope, b.zero), kind_of(load).itemsize)
        for each in (each for nest in loop.nests for each in accesses_of(nest)):
            pointer, (stride,), buffer = each.access.pointer, each.access.strides, b.buffers[each.access.pointer]
            if loop.changes(stride):
                raise Irregular
            if buffer not in made and buffer not in self.carried:
                first, slope = loop.line(pointer)
                self.footprints[each] = Footprint(first, (slope, stride), kind_of(each).itemsize)
            elif (offset := b.known(distance(b, pointer, buffer.root))) is not None:
                self.places[each] = buffer, _Place(offset, stride, kind_of(each))
            else:
                raise Irregular
        if len(self.footprints) > _MOST_ACCESSES or not any(map(self._is_column, self.footprints.values())):
            raise Irregular
        self._check_places()

    def _carried(self, made: dict[Buffer, loop_ir.Allocate]) -> dict[Buffer, loop_ir.Allocate]:
        """The vectors that are passed round the loop, each with the new one that a trip passes on in its place."""
        b, loop, carried = self.b, self.loop, dict[Buffer, loop_ir.Allocate]()
        for parameter, passed in loop.next_values.items():
            if parameter.kind is Handle.POINTER:
                new = made.get(b.buffers[passed])
                if new is None or new.pointer is not passed or loop.changes(new.size) or new in carried.values():
                    raise Irregular
                carried[b.buffers[parameter]] = new
        expected = {loop.counter, *(value for buffer in carried for value in (buffer.owner, buffer.root))}
        if not expected.issuperset(loop.next_values) or any(buffer.memory.written for buffer in carried):
            raise Irregular
        return carried

    def _is_column(self, footprint: Footprint) -> bool:
        slope, stride = map(self.b.known, footprint.strides)
        return 0 < abs(slope or 0) < _CACHE_LINE and (stride is None or abs(stride) >= _CACHE_LINE)

    def _check_places(self) -> None:
        """Each row must read only its own numbers, after they have been written."""
        written: set[tuple[Buffer, _Place]] = set()
        for access, (buffer, place) in self.places.items():
            if isinstance(access, loop_ir.Write):
                if any(other is buffer and at.stride is not place.stride for other, at in written):
                    raise Irregular
                written.add((buffer, place))
            elif buffer not in self.carried and (buffer, place) not in written:
                raise Irregular
        for buffer, place in self.places.values():
            if buffer in self.carried and (self.b.buffers[self.carried[buffer].pointer], place) not in written:
                raise Irregular

    def _stay_in_their_rows(self, use: Footprint, write: Footprint) -> Value:
        """Whether all that the trips do in one row lies within the distance between rows."""
        b, ends = self.b, []
        for footprint, first in (use, distance(self.b, use.pointer, write.pointer)), (write, b.zero):
            last = b.add(first, b.mul(b.sub(self.loop.count, 1), footprint.strides[0]))
            ends.append((b.min(first, last), b.add(b.max(first, last), footprint.itemsize)))
        width, pitch = b.sub(b.max(ends[0][1], ends[1][1]), b.min(ends[0][0], ends[1][0])), write.strides[1]
        return b.all(b.eq(use.strides[1], pitch), b.not_(b.lt(b.max(pitch, b.sub(0, pitch)), width)))

    def run(self) -> tuple[Value, ...]:
        """Emits the test and the kernel, and returns what the loop starts from."""
        b, loop = self.b, self.loop
        writes = (footprint for access, footprint in self.footprints.items() if isinstance(access, loop_ir.Write))
        for write in dict.fromkeys(writes):
            for use in dict.fromkeys(self.footprints.values()):
                if b.buffers[use.pointer].may_overlap(b.buffers[write.pointer]):
                    apart = b.false if use == write else is_harmless(b, (loop.count, self.rows), use, write)
                    loop.guards.append(b.any(apart, self._stay_in_their_rows(use, write)))
        return loop.unless_unsafe(self._kernel)

    def _column(self, root: Value, place: _Place) -> arrays.Array:
        b = self.b
        return arrays.Array(place.kind, (b.one, self.rows), (b.zero, place.stride), b.offset(root, place.offset))

    def _kernel(self) -> list[Value]:
        b, loop = self.b, self.loop
        ends = {loop.counter: loop.stop}
        for buffer, made in self.carried.items():  # Each is updated in a buffer of its own.
            owner, pointer = ends[buffer.owner], ends[buffer.root] = b.value(Handle.OWNER), b.value(Handle.POINTER)
            b.statements.append(loop_ir.Allocate(owner, pointer, made.size, made.location))
            b.add_buffer(owner, pointer, buffer.memory, fresh=True)
            for place in dict.fromkeys(place for other, place in self.places.values() if other is buffer):
                initial = self._column(loop.first_values[buffer.root], place)
                arrays.fill(b, self._column(pointer, place), initial, (0, 1))
        with arrays.nest_over(b, (loop.count, self.rows), (0, 1)) as point:
            assert b.open is not None
            b.open.nest.in_order = True
            held = self._trip(point, ends)
            for buffer, made in self.carried.items():
                for (other, place), value in held.items():
                    if other.root is made.pointer:
                        arrays.write(b, self._column(ends[buffer.root], place), point, (value,))
        return [ends[parameter] for parameter in loop.first_values]

    def _trip(self, point: arrays.Point, ends: dict[Value, Value]) -> dict[tuple[Buffer, _Place], Value]:
        """Emits its elements, and returns the numbers of the vectors that it makes."""
        b, loop, held = self.b, self.loop, {}
        values = {loop.counter: b.add(loop.start, arrays.position(b, loop.count, point[0]))}
        for item in (item for each in loop.trip for item in (each.elements() if isinstance(each, Nest) else [each])):
            if isinstance(item, Compute) and item.op != "offset":
                args = (values.get(arg, arg) for arg in item.args)
                values[item.result] = b.compute(item.op, *args, kind=item.result.kind)
            elif isinstance(item, loop_ir.Position):
                values[item.result] = arrays.position(b, self.rows, point[1])
            elif isinstance(item, loop_ir.Read | loop_ir.Write | loop_ir.Load) and item in self.footprints:
                pointer, strides, *_ = self.footprints[item]
                array = arrays.Array(kind_of(item), (loop.count, self.rows), strides, pointer)
                if isinstance(item, loop_ir.Write):
                    arrays.write(b, array, point, (values.get(item.value, item.value),))
                else:
                    (values[item.result],) = arrays.read(b, array, point)
            elif isinstance(item, loop_ir.Write):
                held[self.places[item]] = values.get(item.value, item.value)
            elif isinstance(item, loop_ir.Read):
                buffer, place = self.places[item]
                if buffer in self.carried:
                    (held[buffer, place],) = arrays.read(b, self._column(ends[buffer.root], place), point)
                values[item.result] = held[buffer, place]
        return held
