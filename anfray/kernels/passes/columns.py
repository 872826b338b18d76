"""Runs a loop over the columns of matrices as one kernel, in which a few rows at a time go through all the trips.

Each line of the cache is then fetched once, and threads share the rows. A test ahead of the loop shows that no row
uses what another writes. As in `widening`, the loop itself stays, and starts where the kernel has ended.

A loop that updates whole arrays under a mask is of the same kind, with one element for a row. Its elements stay in the
nearest cache, and a backend may leave those that the mask no longer selects.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from anfray.kernels import arrays, loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.loop_ir import Block, Compute, Const, Handle, Value
from anfray.kernels.nests import Buffer, Footprint, Nest
from anfray.kernels.overlap import distance, is_harmless, runs_evenly
from anfray.kernels.passes.array_loops import ArrayLoop, accesses_of, kind_of, run_ahead
from anfray.kernels.passes.counted_loops import MOST_TRIPS, Irregular
from anfray.kernels.passes.loops import State, count

_CACHE_LINE = 64
_MOST_ACCESSES = 40  # They are compared in pairs.
# For a loop under a mask. Its scalar work is repeated for every few elements, and Ctrl-C waits for a kernel's trips.
_FEWEST_ELEMENTS, FEWEST_TRIPS_AT_ONCE, UPDATES_AT_ONCE = 1024, 16, 1 << 24
_CHEAP = frozenset(["add", "sub", "mul", "neg", "offset", "cast", "select", "eq", "ne", "lt", "le", "not", "and", "or"])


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
        if any(isinstance(statement, loop_ir.Store) for statement in loop.trip):
            raise Irregular
        self.rows, *others = map(self._positions_of, loop.nests)
        if b.one in (self.rows, loop.count) or loop.compares_addresses:
            raise Irregular
        loop.guards += [b.eq(rows, self.rows) for rows in others]
        made = {b.buffers[each.pointer]: each for each in loop.trip if isinstance(each, loop_ir.Allocate)}
        self.carried = self._carried(made)
        self.places: dict[Any, tuple[Buffer, _Place]] = {}
        self.footprints: dict[Any, Footprint] = {}
        for load in (each for each in loop.trip if isinstance(each, loop_ir.Load)):
            first, slope = loop.line(load.pointer)
            self.footprints[load] = Footprint(first, (slope, b.zero), kind_of(load).itemsize)
        for each in (each for nest in loop.nests for each in accesses_of(nest)):
            pointer, stride, buffer = each.access.pointer, each.access.strides[-1], b.buffers[each.access.pointer]
            if buffer not in made and buffer not in self.carried:
                first, slope = loop.line(pointer)
                self.footprints[each] = Footprint(first, (slope, stride), kind_of(each).itemsize)
            elif (offset := b.known(distance(b, pointer, buffer.root))) is not None:
                self.places[each] = buffer, _Place(offset, stride, kind_of(each))
            else:
                raise Irregular
        self.has_columns = any(map(self._is_column, self.footprints.values()))
        if len(self.footprints) > _MOST_ACCESSES or not (self.has_columns or self._is_masked_update()):
            raise Irregular
        self._check_places()

    def _positions_of(self, nest: Nest) -> Value:
        """How many it has. Several axes count as one, if every access runs evenly through them."""
        b = self.b
        if len(nest.extents) > 1 and any(isinstance(each, loop_ir.Position) for each in nest.elements()):
            raise Irregular
        for strides in (each.access.strides for each in accesses_of(nest)):
            is_even = all(runs_evenly(b, strides, nest.extents, axis) for axis in range(1, len(strides)))
            if not is_even or any(map(self.loop.changes, strides)):
                raise Irregular
        return functools.reduce(b.mul, nest.extents)

    def _is_masked_update(self) -> bool:
        loop = self.loop
        elements = [element for nest in loop.nests for element in nest.elements()]
        selected = {each.result for each in elements if isinstance(each, Compute) and each.op == "select"}
        slopes = (x.strides[0] for access, x in self.footprints.items() if not isinstance(access, loop_ir.Load))
        return (
            any(isinstance(each, loop_ir.Write) and each.value in selected for each in elements)
            and all(slope is self.b.zero for slope in slopes)
            and all(each.op in _CHEAP for each in loop.trip if isinstance(each, Compute))
        )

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
        b, loop, tests = self.b, self.loop, []
        writes = (footprint for access, footprint in self.footprints.items() if isinstance(access, loop_ir.Write))
        for write in dict.fromkeys(writes):
            for use in dict.fromkeys(self.footprints.values()):
                if b.buffers[use.pointer].may_overlap(b.buffers[write.pointer]):
                    apart = b.false if use == write else is_harmless(b, (loop.count, self.rows), use, write)
                    tests.append(b.any(apart, self._stay_in_their_rows(use, write)))
        if self.has_columns:
            loop.guards += tests
        elif b.all(*tests) is not b.true or b.false in loop.guards:  # A second kernel would most likely be wasted.
            raise Irregular
        else:
            starts_low = isinstance(loop.start, Const) and 0 <= loop.start.value < MOST_TRIPS
            if starts_low and not self.carried and b.all(*loop.guards[loop.guards_of_count :]) is b.true:
                loop.guards = []  # Any number of trips will do.
            loop.guards.append(b.lt(_FEWEST_ELEMENTS - 1, self.rows))
        return loop.unless_unsafe(self._kernel)

    def _column(self, root: Value, place: _Place) -> arrays.Array:
        b = self.b
        return arrays.Array(place.kind, (b.one, self.rows), (b.zero, place.stride), b.offset(root, place.offset))

    def _kernel(self) -> list[Value]:
        b, loop = self.b, self.loop
        ends = {loop.counter: b.max(loop.start, loop.stop)}
        for buffer, made in self.carried.items():  # Each is updated in a buffer of its own.
            owner, pointer = ends[buffer.owner], ends[buffer.root] = b.value(Handle.OWNER), b.value(Handle.POINTER)
            b.statements.append(loop_ir.Allocate(owner, pointer, made.size, made.location))
            b.add_buffer(owner, pointer, buffer.memory, fresh=True)
            for place in dict.fromkeys(place for other, place in self.places.values() if other is buffer):
                initial = self._column(loop.first_values[buffer.root], place)
                arrays.fill(b, self._column(pointer, place), initial, (0, 1))
        if self.has_columns:
            self._nest(loop.start, loop.count, ends)
        else:
            at_once = b.max(b.compute("quot", b.int(UPDATES_AT_ONCE), b.max(self.rows, 1)), FEWEST_TRIPS_AT_ONCE)

            def some_trips(first: Value, state: State) -> State:
                self._nest(first, b.min(b.sub(loop.stop, first), at_once), ends)
                return state

            count(b, loop.start, loop.stop, at_once, (), some_trips)
        return [ends[parameter] for parameter in loop.first_values]

    def _nest(self, first: Value, trips: Value, ends: dict[Value, Value]) -> None:
        b = self.b
        with arrays.nest_over(b, (trips, self.rows), (0, 1)) as point:
            assert b.open is not None
            b.open.nest.in_order = True
            held = self._trip(point, first, trips, ends)
            for buffer, made in self.carried.items():
                for (other, place), value in held.items():
                    if other.root is made.pointer:
                        arrays.write(b, self._column(ends[buffer.root], place), point, (value,))

    def _trip(
        self, point: arrays.Point, first: Value, trips: Value, ends: dict[Value, Value]
    ) -> dict[tuple[Buffer, _Place], Value]:
        """Emits its elements, and returns the numbers of the vectors that it makes."""
        b, loop, held = self.b, self.loop, {}
        values = {loop.counter: b.add(first, arrays.position(b, trips, point[0]))}
        for item in (item for each in loop.trip for item in (each.elements() if isinstance(each, Nest) else [each])):
            if isinstance(item, Compute) and item.op != "offset":
                args = (values.get(arg, arg) for arg in item.args)
                values[item.result] = b.compute(item.op, *args, kind=item.result.kind)
            elif isinstance(item, loop_ir.Position):
                values[item.result] = arrays.position(b, self.rows, point[1])
            elif isinstance(item, loop_ir.Read | loop_ir.Write | loop_ir.Load) and item in self.footprints:
                pointer, strides, *_ = self.footprints[item]
                pointer = b.offset(pointer, b.mul(b.sub(first, loop.start), strides[0]))
                array = arrays.Array(kind_of(item), (trips, self.rows), strides, pointer)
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
