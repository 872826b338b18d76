"""Takes a band of rows through several trips of a loop while it is in the cache, and then the next band.

A statement may use rows within some *reach* of the one that it writes. So each works on a window that lies that much
higher than the window of the statement before it, and finds every row that it uses just as it would have.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import Block, Compute, Handle, Value
from anfray.kernels.nests import Nest, defines, substitute, uses
from anfray.kernels.overlap import distance
from anfray.kernels.passes.array_loops import ArrayLoop, accesses_of, kind_of, recomputed, run_ahead
from anfray.kernels.passes.counted_loops import Irregular
from anfray.kernels.passes.loops import State, count, items

FEWEST_BYTES = 24 << 20  # Less than this may well stay in the cache as it is.
BAND_BYTES = 6 << 20
_TRIPS_AT_ONCE = 16  # Ctrl-C waits for these.
_MOST_ACCESSES = 120


def run_loops_in_bands(b: LoopBuilder, body: Block) -> None:
    if b.has_routine(loop_ir.WHOLE_LOOP):
        run_ahead(b, body, lambda loop: loop.unless_unsafe(_BandedLoop(b, loop).emit))


class _Access(NamedTuple):
    root: Value
    offset: Value | None  # None if it moves from trip to trip.
    strides: tuple[Value, ...]
    itemsize: int
    writes: bool


@dataclass
class _Action:
    """A nest, or a store with the loads that feed it."""

    accesses: list[_Access]
    extents: tuple[Value, ...]
    first_row: Value
    has_rows: bool = False  # Whether its first axis goes down them. Otherwise it all counts as one row.


class _BandedLoop:
    def __init__(self, b: LoopBuilder, loop: ArrayLoop) -> None:
        self.b, self.loop = b, loop
        self.made = {each.pointer: each for each in loop.trip if isinstance(each, loop_ir.Allocate)}
        if any(loop.changes(each.size) for each in self.made.values()):
            raise Irregular
        self.groups = self._groups()
        self.actions = self._actions()
        accesses = [(action, access) for action in self.actions.values() for access in action.accesses]
        written = {self._group(access.root) for _, access in accesses if access.writes}
        if len(accesses) > _MOST_ACCESSES or any(
            x.offset is None and self._group(x.root) in written for _, x in accesses
        ):
            raise Irregular
        self.pitches: dict[Value, Value] = {}  # Of each written group.
        for action, access in sorted(accesses, key=lambda pair: -len(pair[0].extents)):
            if self._group(access.root) in written:
                self.pitches.setdefault(self._group(access.root), access.strides[0] if action.extents else b.zero)
        self._require_size(accesses)
        self._require_apart(accesses)
        self.reach = self._reach()
        self.lag = b.mul(self.reach, len(self.actions))  # Of one trip.
        loop.guards += [b.lt(self.lag, self.height), b.lt(loop.stop, 2**62)]

    # What the trips use

    def _groups(self) -> dict[Value, Value]:
        """Buffers that take each other's places from trip to trip have one of them as their group."""
        b, loop, groups = self.b, self.loop, dict[Value, Value]()
        for parameter, passed in loop.next_values.items():
            if parameter.kind is Handle.POINTER:
                if passed not in self.made and passed not in loop.next_values:
                    raise Irregular
                members = (parameter, passed, b.buffers[loop.first_values[parameter]].root)
                joined = {groups.setdefault(member, member) for member in members}
                groups |= {member: parameter for member, group in groups.items() if group in joined}
        return groups

    def _group(self, root: Value) -> Value:
        return self.groups.get(root, root)

    def _access(self, pointer: Value, strides: tuple[Value, ...], item: Any) -> _Access:
        b, loop, root = self.b, self.loop, self.b.buffers[pointer].root
        if any(map(loop.changes, strides)):
            raise Irregular
        offsets = []
        while args := loop.offset_in_trip(pointer):
            pointer = args[0]
            offsets.append(args[1])
        is_fixed = not any(map(loop.changes, offsets))
        offset = functools.reduce(b.add, offsets, distance(b, pointer, root)) if is_fixed else None
        return _Access(root, offset, strides, kind_of(item).itemsize, isinstance(item, loop_ir.Write | loop_ir.Store))

    def _actions(self) -> dict[Any, _Action]:
        """What a trip loads from changing memory is right only in the band that stores it."""
        b, actions, loads = self.b, dict[Any, _Action](), list[_Access]()
        loaded, stale = set[Value](), set[Value]()
        for statement in self.loop.trip:
            used = {value for item in items(statement) for value in uses(item)}
            if not stale.isdisjoint(used) or (isinstance(statement, Nest) and loads):
                raise Irregular
            if isinstance(statement, Nest):
                own = [self._access(x.access.pointer, x.access.strides, x) for x in accesses_of(statement)]
                actions[statement] = _Action(own, statement.extents, b.zero)
            elif isinstance(statement, loop_ir.Store):
                actions[statement] = _Action([*loads, self._access(statement.pointer, (), statement)], (), b.zero)
                loads, stale = [], stale | loaded
            elif isinstance(statement, loop_ir.Load) and self._may_change(statement.pointer):
                loads.append(self._access(statement.pointer, (), statement))
                loaded.add(statement.result)
            elif isinstance(statement, Compute) and not loaded.isdisjoint(used):
                loaded.add(statement.result)
        if not loaded.isdisjoint(self.loop.next_values.values()):
            raise Irregular
        return actions

    def _may_change(self, pointer: Value) -> bool:
        buffer = self.b.buffers[pointer]
        return buffer.memory.written or buffer.root in self.made or buffer.root in self.groups

    def _span(self, access: _Access, extents: Sequence[Value], start: Value) -> tuple[Value, Value]:
        """The bytes that it covers along its last axes."""
        b = self.b
        low, high = start, b.add(start, access.itemsize)
        for extent, stride in zip(reversed(extents), reversed(access.strides), strict=False):
            length = b.mul(b.sub(extent, 1), stride)
            low, high = b.add(low, b.min(length, 0)), b.add(high, b.max(length, 0))
        return low, high

    def _hull(self, spans: Sequence[tuple[Value, Value]]) -> tuple[Value, Value]:
        lows, highs = zip(*spans, strict=True)
        return functools.reduce(self.b.min, lows), functools.reduce(self.b.max, highs)

    # The guards

    def _require_size(self, accesses: Sequence[tuple[_Action, _Access]]) -> None:
        b, deepest = self.b, max(self.actions.values(), key=lambda action: len(action.extents))
        pitches = {x.root: x.strides[0] for action, x in accesses if len(action.extents) == len(deepest.extents)}
        row_bytes = functools.reduce(b.add, (b.max(pitch, 0) for pitch in pitches.values()), b.zero)
        self.height = b.compute("quot", b.int(BAND_BYTES), b.max(row_bytes, 1))
        self.loop.guards.append(b.lt(FEWEST_BYTES, b.mul(row_bytes, deepest.extents[0])))
        self.loop.guards += [b.lt(0, pitch) for pitch in self.pitches.values()]
        if b.false in self.loop.guards:
            raise Irregular

    def _require_apart(self, accesses: Sequence[tuple[_Action, _Access]]) -> None:
        """No two arrays that the loop starts with may overlap, if it writes either."""
        b, loop = self.b, self.loop
        parameters = [each for each in loop.first_values if each.kind is Handle.POINTER]
        roots = [root for root in dict.fromkeys([*parameters, *(x.root for _, x in accesses)]) if root not in self.made]

        def span_of(root: Value) -> tuple[Value, Value]:
            own = [(action, x) for action, x in accesses if self._group(x.root) is self._group(root)]
            if not own or any(x.offset is None for _, x in own):
                raise Irregular
            return self._hull([self._span(x, action.extents, x.offset or b.zero) for action, x in own])

        for pair in itertools.combinations(roots, 2):
            first, second = (loop.first_values.get(root, root) for root in pair)
            is_written = any(self._group(root) in self.pitches for root in pair)
            if is_written and b.buffers[first].may_overlap(b.buffers[second]):
                gap, (low, high), (other_low, other_high) = distance(b, second, first), *map(span_of, pair)
                overlap = b.all(b.lt(low, b.add(gap, other_high)), b.lt(b.add(gap, other_low), high))
                loop.guards.append(b.not_(overlap))

    def _reach(self) -> Value:
        """Also settles the rows of each action."""
        b, spans = self.b, {group: list[tuple[Value, Value]]() for group in self.pitches}
        for action in self.actions.values():
            shared = [(x, self.pitches[self._group(x.root)]) for x in action.accesses if self._group(x.root) in spans]
            write, pitch = next(pair for pair in shared if pair[0].writes)
            action.has_rows = bool(write.strides) and write.strides[0] is pitch
            action.first_row = b.compute("quot", write.offset or b.zero, b.max(pitch, 1))
            for access, pitch in shared:
                if action.has_rows:
                    self.loop.guards.append(b.eq(access.strides[0], pitch))
                start = b.sub(access.offset or b.zero, b.mul(action.first_row, pitch))
                spans[self._group(access.root)].append(self._span(access, action.extents[action.has_rows :], start))
        reach = b.zero
        for group, own in spans.items():
            low, high = self._hull(own)
            reach = b.max(reach, b.compute("quot", b.sub(b.sub(high, low), 1), b.max(self.pitches[group], 1)))
        return reach

    # The loops

    def emit(self) -> list[Value]:
        b, loop = self.b, self.loop
        parameters = [each for each in loop.first_values if each is not loop.counter]
        rings = {made: self._ring(made) for made in self.made.values()}
        initial = (*(loop.first_values[each] for each in parameters), *(x for ring in rings.values() for x in ring))
        rows = [(x.first_row, b.add(x.first_row, x.extents[0] if x.has_rows else 1)) for x in self.actions.values()]
        top, bottom = self._hull(rows)

        def trip(window: Value, counter: Value, state: State) -> State:
            values, spares = dict(zip([loop.counter, *parameters], [counter, *state], strict=False)), list[Value]()
            for made, ring in rings.items():
                start = len(parameters) + len(spares)
                values[made.owner], values[made.pointer], *others = state[start : start + len(ring)]
                spares += [*others, values[made.owner], values[made.pointer]]
            self._trip(values, window)
            return (*(values.get(passed, passed) for passed in map(loop.next_values.__getitem__, parameters)), *spares)

        def trips_at_once(first: Value, state: State) -> State:
            stop = b.add(first, b.min(b.sub(loop.stop, first), _TRIPS_AT_ONCE))

            def band(row: Value, _: State) -> State:
                """Every band goes through the same trips, from the same state."""
                return count(b, first, stop, 1, state, lambda t, now: trip(b.sub(row, self._lag_of(t, first)), t, now))

            ends = count(b, top, b.add(bottom, self._lag_of(stop, first)), self.height, state, band)
            b.statements[-1].runs_to_end = True  # Until then, the rows are at different trips.
            return ends

        ends = count(b, loop.start, loop.stop, _TRIPS_AT_ONCE, initial, trips_at_once)
        final = dict(zip([loop.counter, *parameters], [loop.stop, *ends], strict=False))
        return [final[parameter] for parameter in loop.first_values]

    def _lag_of(self, counter: Value, first: Value) -> Value:
        return self.b.mul(self.b.sub(counter, first), self.lag)

    def _ring(self, made: loop_ir.Allocate) -> list[Value]:
        """The owners and pointers of the buffers that it takes by turns: one for each trip that a result lives in."""
        b, ring, holders = self.b, [], [made.pointer]
        while holders:
            ring += [b.value(Handle.OWNER), b.value(Handle.POINTER)]
            b.statements.append(loop_ir.Allocate(ring[-2], ring[-1], made.size, made.location))
            b.add_buffer(ring[-2], ring[-1], b.buffers[made.pointer].memory, fresh=True)
            holders = [parameter for parameter, passed in self.loop.next_values.items() if passed in holders]
        return ring

    def _trip(self, values: dict[Value, Value], window: Value) -> None:
        b = self.b

        def new(value: Value) -> Value:
            return values.get(value, value)

        for statement in self.loop.trip:
            if isinstance(statement, Compute):
                values[statement.result] = recomputed(b, statement, map(new, statement.args))
            elif isinstance(statement, loop_ir.Load):
                values[statement.result] = b.value(statement.result.kind)
                b.statements.append(loop_ir.Load(values[statement.result], new(statement.pointer)))
            elif (action := self.actions.get(statement)) is not None:
                start = b.sub(window, action.first_row)
                skipped, stop = (
                    b.max(start, 0),
                    b.min(b.add(start, self.height), action.extents[0] if action.has_rows else 1),
                )
                with b.scope() as inside:
                    if isinstance(statement, Nest):
                        self._nest(statement, values, (skipped, b.sub(stop, skipped)) if action.has_rows else None)
                    else:
                        b.statements.append(loop_ir.Store(new(statement.pointer), new(statement.value)))
                inside.exit = loop_ir.Yield(())
                b.statements.append(loop_ir.If(b.lt(skipped, stop), inside, Block([], loop_ir.Yield(())), ()))
                window = b.sub(window, self.reach)

    def _nest(self, nest: Nest, outside: dict[Value, Value], rows: tuple[Value, Value] | None) -> None:
        """`rows` are how many it skips, and how many it does."""
        b, values, body = self.b, dict(outside), list[loop_ir.Element]()

        def new(value: Value) -> Value:
            return values.get(value, value)

        for element in nest.elements():
            values.update({result: b.value(result.kind) for result in defines(element)})
            copy = substitute(element, new)
            if rows and isinstance(copy, loop_ir.Read | loop_ir.Write):
                copy.access.pointer = _moved(b, copy.access.pointer, b.mul(rows[0], copy.access.strides[0]))
            elif rows and isinstance(copy, loop_ir.Position) and copy.axis == 0:
                body.append(loop_ir.Position(in_window := b.value(INT64), 0))
                copy = Compute(copy.result, "add", (in_window, rows[0]))
            body.append(copy)
        extents = nest.extents if rows is None else (rows[1], *nest.extents[1:])
        b.statements.append(Nest(extents, nest.location, [loop_ir.Sweep(body)]))


def _moved(b: LoopBuilder, pointer: Value, size: Value) -> Value:
    """A constant offset stays outermost, so that the parts of a complex number are still seen to be neighbours."""
    args = b.facts.operands(pointer, "offset")
    if args is not None and b.known(args[1]) is not None:
        return b.offset(_moved(b, args[0], size), args[1])
    return b.offset(pointer, size)
