"""Cuts the trips of an independent loop into stages. A *round* of trips goes through one stage before the next.

That serves two ends. A product of each trip's vector with one matrix becomes one product of matrices. And where only a
total or a maximum is passed from trip to trip, it gets a stage of its own, in order, and threads share the rest.

A stage that needs a value of an earlier one defines that same Value again: by computing it, or by loading it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from anfray.kernels import arrays, loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import BOOL, INT64
from anfray.kernels.loop_ir import Block, Compute, Const, Exact, Handle, Value, View
from anfray.kernels.nests import Nest, defines, inner_blocks, uses
from anfray.kernels.passes.counted_loops import Line
from anfray.kernels.passes.foresight import Foresight
from anfray.kernels.passes.loops import items
from anfray.kernels.passes.shared_trips import LEAST_FOR_THREADS, work_of
from anfray.kernels.ranges import Range, back_edges, is_plain_range, line_of, range_of
from anfray.ops.scalar import UINT64

_LONGEST_ROUND = 4096  # Trips.
_ROUND_BYTES = 2 << 20  # What a round may keep between its stages, if that is enough for `_SHORTEST_ROUND`.
_SHORTEST_ROUND, _LARGEST_TRIP = 32, 1 << 20  # The second is in bytes. Such trips are taken one by one.
_SMALLEST_MATRIX = 1024  # Elements.
_LONGEST_TRIP = 1000  # Statements and elements.
_CHEAP = frozenset(("add", "sub", "mul", "offset", "lt", "eq", "not", "and", "or", "select", "cast", "min", "max"))
_HEAVY = loop_ir.Loop | loop_ir.Call | loop_ir.Routine | Nest


def distribute_loops(b: LoopBuilder, block: Block, repeats: bool) -> None:
    with b.scope() as rewritten:
        for statement in block.statements:
            is_loop = isinstance(statement, loop_ir.Loop)
            if not is_loop or not _distribute(b, statement, repeats):
                for inner in inner_blocks(statement):
                    distribute_loops(b, inner, repeats or is_loop)
                b.statements.append(statement)
    block.statements = rewritten.statements


def _distribute(b: LoopBuilder, loop: Any, repeats: bool) -> bool:
    """Emits what replaces the loop, if anything does."""
    if loop.independence is None or (counted := range_of(loop)) is None or not is_plain_range(loop, counted):
        return False
    if back_edges(loop.body) != [counted.trip.exit] or work_of(b, loop) < LEAST_FOR_THREADS:
        return False
    if any(isinstance(each.kind, Handle) for each in loop.parameters) or len(list(items(loop))) > _LONGEST_TRIP:
        return False
    b.location, rounds = loop.location, _Rounds(b, loop, counted)
    return rounds.around_products() if len(loop.parameters) == 1 else not repeats and rounds.before_totals()


def _used(statements: Iterable[Any]) -> list[Value]:
    found: list[Value] = []
    for item in (item for statement in statements for item in items(statement)):
        found += item.values if isinstance(item, loop_ir.Yield | loop_ir.Repeat) else uses(item)
    return found


def _is_arithmetic(item: Any) -> bool:
    """Whether it makes no difference when it runs."""
    return isinstance(item, Compute | Exact | loop_ir.If | loop_ir.Yield) or getattr(item, "is_remote", False)


class _Rounds:
    def __init__(self, b: LoopBuilder, loop: loop_ir.Loop, counted: Range) -> None:
        self.b, self.loop, self.counted = b, loop, counted
        self.trip: list[Any] = [*counted.header, *counted.trip.statements]
        self.definitions = {value: statement for statement in self.trip for value in defines(statement)}
        self.stages: list[list[Any]] = []
        self.products: list[loop_ir.Routine] = []  # One after each stage but the last, or none.
        # What is kept for each trip of a round: a value, or the pointer of a buffer. With its bytes, and its place.
        self.sizes: dict[Value, Value] = {}
        self.places: dict[Value, Value] = {}
        self.first = b.value(INT64)  # The counter at the start of a round.

    def _changes(self, value: Value) -> bool:
        return value in self.definitions or value in self.loop.parameters

    # The two ways to cut

    def before_totals(self) -> bool:
        carried, head, tail = set(self.loop.parameters) - {self.counted.counter}, list[Any](), list[Any]()
        for statement in self.trip:
            is_carried = not carried.isdisjoint(_used([statement]))
            (tail if is_carried else head).append(statement)
            carried.update(defines(statement) if is_carried else ())
        if not all(_is_arithmetic(item) for statement in tail for item in items(statement)):
            return False
        inside = [item for statement in head for item in items(statement)]
        if not any(isinstance(x, _HEAVY) for x in inside) or any(isinstance(x, loop_ir.Callback) for x in head):
            return False
        self.stages = [head, tail]
        return self._write(self.b.true)

    def around_products(self) -> bool:
        b, self.stages = self.b, [[]]
        for statement in self.trip:
            if self._may_batch(statement):
                self.products.append(statement)
                self.stages.append([])
            else:
                self.stages[-1].append(statement)
        if not self.products or self.loop.independence is None:
            return False
        may_reorder = b.all(self.loop.independence.holds, b.not_(Foresight(b, self.loop).may_fail))
        return may_reorder is not b.false and self._write(may_reorder)

    def _may_batch(self, statement: Any) -> bool:
        if (
            not isinstance(statement, loop_ir.Routine)
            or statement.name != "matmul"
            or len(statement.views[0].shape) > 2
        ):
            return False
        b, (out, left, right) = self.b, statement.views
        vector, matrix, axis = (right, left, 1) if self._changes(right.pointer) else (left, right, 0)
        sizes = [value for view in statement.views for value in (*view.shape, *view.strides)]
        if b.known(vector.shape[axis]) != 1 or any(map(self._changes, (matrix.pointer, *sizes))):
            return False
        shape = arrays.constant_shape(matrix.shape)
        with b.scope():
            has_lines = all(self._line(view.pointer) for view in (out, vector))
        return has_lines and out.dtype.kind == "f" and (shape is None or shape[0] * shape[1] >= _SMALLEST_MATRIX)

    def _line(self, pointer: Value) -> Line | None:
        """From the start of a round."""

        def known(value: Value) -> Line | None:
            definition = self.definitions.get(value)
            if isinstance(definition, loop_ir.Allocate) and not self._changes(definition.size):
                return Line(self.places.get(value, value), self.sizes.get(value, definition.size))
            if value is self.counted.counter:
                return Line(self.first, self.b.one)
            return None if self._changes(value) else Line(value, self.b.zero)

        computes = {
            value: (each.op, each.args) for value, each in self.definitions.items() if isinstance(each, Compute)
        }
        return line_of(self.b, pointer, known, computes)

    # What crosses between the stages

    def _inherited(self, own: Sequence[Any], wanted: Iterable[Value]) -> list[Any]:
        """The statements of other stages whose results are needed, in their order."""
        needed, pending = set(own), list(wanted)
        for value in pending:
            if (statement := self.definitions.get(value)) is not None and statement not in needed:
                needed.add(statement)
                pending += uses(statement) if _is_repeated(statement) else ()
        return [statement for statement in self.trip if statement in needed and statement not in own]

    def _wanted(self, stage: list[Any]) -> list[Value]:
        assert self.counted.trip.exit is not None
        return [*_used(stage), *(self.counted.trip.exit.values if stage is self.stages[-1] else ())]

    def _plan(self) -> bool:
        """Finds what must be kept, and whether it can be."""
        b = self.b
        for own, wanted in [*((x, self._wanted(x)) for x in self.stages), ([], _used(self.products))]:
            inherited = self._inherited(own, wanted)
            needed = {*wanted, *_used(filter(_is_repeated, inherited))}
            for statement in (each for each in inherited if not _is_repeated(each)):
                for value in (value for value in defines(statement) if value in needed):
                    if isinstance(statement, loop_ir.Allocate) and value is statement.pointer:
                        if self._changes(statement.size) or statement.zeroed:
                            return False
                        self.sizes[value] = statement.size
                    elif isinstance(value.kind, Handle) or self._may_be_an_excess(value):
                        return False
                    else:
                        self.sizes[value] = b.int(value.kind.itemsize)
        owners = {getattr(self.definitions[value], "owner", None) for value in self.sizes}
        return owners.isdisjoint(_used(self.trip))

    def _may_be_an_excess(self, value: Value) -> bool:
        """That may be the handle of a big int, which nothing would find in a buffer: see `loop_ir.MOST_EXCESS`."""
        definitions = {x: item for item in items(self.loop) for x in (*defines(item), *getattr(item, "parameters", ()))}
        pending = [value]
        for each in pending:
            source = definitions.get(each)
            if each.kind is not INT64 or isinstance(each, Const):
                continue
            if isinstance(each, loop_ir.Excess) or source is None or isinstance(source, loop_ir.Call):
                return True
            if isinstance(source, Exact) and each is source.results[0]:
                return True
            if isinstance(source, Compute) and source.op == "select":
                pending += (arg for arg in source.args if arg not in pending)
            elif isinstance(source, loop_ir.If | loop_ir.Loop) and each in source.results:
                exits = [block.exit for block in inner_blocks(source) if isinstance(block.exit, loop_ir.Yield)]
                pending += (exit.values[source.results.index(each)] for exit in exits)
        return False

    # The new loops

    def _write(self, may_reorder: Value) -> bool:
        if not self._plan():
            return False
        b, loop, counted = self.b, self.loop, self.counted
        length = self._allocate(may_reorder)
        position = loop.parameters.index(counted.counter)
        state = tuple(self.first if x is counted.counter else b.value(x.kind, cls=type(x)) for x in loop.parameters)
        with b.scope() as body:
            is_below = b.lt(self.first, counted.stop)
            with b.scope() as trips:
                left = b.compute("cast", b.sub(counted.stop, self.first), kind=UINT64)
                count = b.compute("cast", b.compute("min", left, b.compute("cast", length, kind=UINT64)), kind=INT64)
                for stage, product in zip(self.stages, [*self.products, None, None], strict=False):
                    ended = self._write_stage(stage, b.add(self.first, count), state)
                    if product is not None:
                        b.statements.append(self._batched(product, count))
                trips.exit = loop_ir.Repeat((*ended[:position], b.add(self.first, count), *ended[position + 1 :]))
            b.statements.append(loop_ir.If(is_below, trips, Block([], loop_ir.Yield(())), ()))
            body.exit = loop_ir.Yield(self._results(dict(zip(loop.parameters, state, strict=True))))
        b.statements.append(loop_ir.Loop(state, loop.args, body, loop.results, loop.location))
        return True

    def _results(self, renamed: dict[Value, Value]) -> tuple[Value, ...]:
        test, ending = self.counted.test, self.loop.body.exit
        assert ending is not None and test.otherwise.exit is not None
        chosen = dict(zip(test.results, test.otherwise.exit.values, strict=True))
        for statement in self.counted.header:
            args = tuple(renamed.get(arg, arg) for arg in statement.args)
            renamed[statement.result] = self.b.value(statement.result.kind)
            self.b.statements.append(Compute(renamed[statement.result], statement.op, args))
        return tuple(renamed.get(value, value) for value in (chosen.get(each, each) for each in ending.values))

    def _allocate(self, may_reorder: Value) -> Value:
        """Returns the length of a round."""
        b, total = self.b, self.b.one
        for size in self.sizes.values():
            total = b.add(total, b.min(b.max(size, 0), _LARGEST_TRIP))
        length = b.min(b.max(b.compute("quot", b.int(_ROUND_BYTES), total), _SHORTEST_ROUND), _LONGEST_ROUND)
        length = b.select(b.all(may_reorder, b.lt(total, _LARGEST_TRIP)), length, 1)
        has_trips = b.lt(self.counted.start, self.counted.stop)
        for value, size in self.sizes.items():
            owner, self.places[value] = b.value(Handle.OWNER), b.value(Handle.POINTER)
            bytes_ = b.select(has_trips, b.mul(b.max(size, 0), length), 0)
            b.statements.append(loop_ir.Allocate(owner, self.places[value], bytes_, b.location))
            b.add_buffer(owner, self.places[value], arrays.TEMPORARY, fresh=True)
            if value.kind is Handle.POINTER:  # Every pointer into the trip's buffer shares this record.
                buffer = b.buffers[self.places[value]] = b.buffers[value]
                buffer.owner, buffer.root, buffer.whole = owner, self.places[value], None
        return length

    def _write_stage(self, stage: list[Any], stop: Value, state: tuple[Value, ...]) -> tuple[Value, ...]:
        """Returns what its loop ends with."""
        b, loop, counter = self.b, self.loop, self.counted.counter
        carries = stage is self.stages[-1] and len(state) > 1
        with b.scope() as trip:
            for statement in self._inherited(stage, self._wanted(stage)):
                self._place(statement, is_own=False)
            for statement in stage:
                self._place(statement, is_own=True)
            following = b.value(INT64)
            b.statements.append(Compute(following, "add", (counter, b.one)))
            trip.exit = self.counted.trip.exit if carries else loop_ir.Repeat((following,))
        parameters, args = (loop.parameters, state) if carries else ((counter,), (self.first,))
        yielded, is_below = parameters if carries else (), b.value(BOOL)
        test = [Compute(is_below, "lt", (counter, stop)), loop_ir.If(is_below, trip, Block([], loop_ir.Yield(())), ())]
        results = tuple(b.value(value.kind) for value in yielded)
        independence = None if carries or loop.independence is None else self._independence(stage, loop.independence)
        body = Block(list[Any](test), loop_ir.Yield(yielded))
        b.statements.append(loop_ir.Loop(parameters, args, body, results, loop.location, independence))
        return results

    def _independence(self, stage: list[Any], whole: loop_ir.Independence) -> loop_ir.Independence:
        """A buffer that passes through a stage may be changed in place there, which must not happen twice."""
        return replace(whole, is_repeatable=whole.is_repeatable and stage is self.stages[0])

    def _place(self, statement: Any, is_own: bool) -> None:
        b, kept = self.b, [value for value in defines(statement) if value in self.sizes]
        if _is_repeated(statement):
            b.statements.append(replace(statement))
            return
        if is_own and not (kept and isinstance(statement, loop_ir.Allocate)):
            b.statements.append(statement)
        for value in kept:
            offset = b.mul(b.sub(self.counted.counter, self.first), self.sizes[value])
            if value.kind is Handle.POINTER:
                b.statements.append(Compute(value, "offset", (self.places[value], offset)))
            else:
                place = b.offset(self.places[value], offset)
                b.statements.append(loop_ir.Store(place, value) if is_own else loop_ir.Load(value, place))

    def _batched(self, product: loop_ir.Routine, count: Value) -> loop_ir.Routine:
        out, vector, matrix = product.views
        if self._changes(matrix.pointer):  # A matrix times a column is that row times the transpose.
            out, matrix, vector = (replace(x, shape=x.shape[::-1], strides=x.strides[::-1]) for x in product.views)

        def stacked(view: View) -> View:
            line = self._line(view.pointer)
            assert line is not None
            owner = self.b.buffers[line.first].owner
            return View(owner, line.first, view.dtype, (count, view.shape[1]), (line.slope, view.strides[1]))

        return replace(product, views=(stacked(out), stacked(vector), matrix))


def _is_repeated(statement: Any) -> bool:
    """Whether a later stage runs it again, rather than keep its results."""
    return isinstance(statement, Exact) or (isinstance(statement, Compute) and statement.op in _CHEAP)
