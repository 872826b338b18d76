"""Renders a module of loop IR as LLVM text: `status = main(state, slots)`, and a function per recursive one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import cast

from anfray.api.errors import Location
from anfray.backends.cpu import support
from anfray.backends.cpu.codegen import scalars
from anfray.backends.cpu.codegen.array_work import ArrayWorkWriter
from anfray.backends.cpu.codegen.callbacks import Callbacks
from anfray.backends.cpu.codegen.counting_loops import bounds_of, tell
from anfray.backends.cpu.codegen.emitter import Effort, LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.lanes import LaneWriter
from anfray.backends.cpu.codegen.marks import Marks
from anfray.backends.cpu.codegen.narrow_trips import early_exacts
from anfray.backends.cpu.codegen.pieces import PieceFrame, Sizes
from anfray.backends.cpu.codegen.recursion import idle_parameters, levels_to_inline, tail_calls
from anfray.backends.cpu.codegen.rendering import Rendering
from anfray.backends.cpu.codegen.shared_trips import captured_by, choose_lanes, run_trips, uses_threads
from anfray.backends.cpu.codegen.types import I32, I64, PTR, U64, VOID
from anfray.backends.cpu.codegen.writer_base import SIZE, Target
from anfray.backends.cpu.failures import CANCELLED, Site, too_deep
from anfray.backends.cpu.natives.step import Parts
from anfray.backends.cpu.signature import WORD, slot_bytes
from anfray.backends.cpu.support import counting, ints
from anfray.backends.cpu.support.records import PARALLEL_WORK, Owner, State, call
from anfray.backends.cpu.support.trips import NEVER, work_done
from anfray.kernels import loop_ir
from anfray.kernels.nests import all_statements, values_of

_STACK_SLOTS = 16 << 10  # Of one activation. The rest of its planned slots lie in one pooled block.
_LONGEST_COPY = 200  # Statements.
_MANY_TERMS, _LONGEST_PACKED = 64, 20_000  # Of small products in one loop; statements in all.


def render(source: loop_ir.Module) -> Rendering:
    bodies = (source.body, *(function.body for function in source.functions))
    statements = [statement for body in bodies for statement in all_statements(body)]
    steps = [statement.step for statement in statements if isinstance(statement, loop_ir.Callback)]
    inputs, outputs = ([boxed.type for boxed in boxes] for boxes in (source.inputs, source.outputs))
    rendering = Rendering(Callbacks(steps, inputs, outputs), rare_parts=_rare_parts(statements))
    rendering.lanes, rendering.has_crews = choose_lanes(statements), any(map(uses_threads, statements))
    rendering.marks = None if source.lines is None else Marks(source, source.lines)
    rendering.launches.update(each.kernel for each in statements if isinstance(each, loop_ir.Launch))
    module = rendering.module
    if len(statements) <= _LONGEST_PACKED and any(map(_multiplies_small_matrices, statements)):
        module.effort = Effort.THOROUGH
    support.link(module)
    for function in source.functions:
        rendering.idle |= idle_parameters(function)
        parameters = [scalars.type_of_kind(each.kind) for each in function.parameters if each not in rendering.idle]
        rendering.functions[function] = module.function(module.fresh("function"), I32, [PTR, PTR, I64, *parameters])
    for function, f in rendering.functions.items():
        _FunctionWriter(rendering, f, Sizes(function.body), PieceFrame(f)).write_function(function)
    main = module.function("main", I32, [PTR, PTR])
    main.exported = True
    _FunctionWriter(rendering, main, Sizes(source.body), PieceFrame(main)).write_main(source)
    return rendering


def _rare_parts(statements: Sequence[loop_ir.Statement]) -> dict[loop_ir.Value, loop_ir.Value]:
    """A check in an arm that has become a select fails on `arm and fault`. Testing `fault` first is nearly free."""
    computes = [each for each in statements if isinstance(each, loop_ir.Compute)]
    arms = {each.args[0] for each in computes if each.op == "select"}
    arms |= {each.result for each in computes if each.op == "not" and each.args[0] in arms}
    conjunctions = (each for each in computes if each.op == "and" and len(arms.intersection(each.args)) == 1)
    return {each.result: arg for each in conjunctions for arg in each.args if arg not in arms}


def _multiplies_small_matrices(statement: loop_ir.Statement) -> bool:
    inside = all_statements(statement.body) if isinstance(statement, loop_ir.Loop) else ()
    return sum(isinstance(each, loop_ir.Compute) and each.op == "muladd" for each in inside) >= _MANY_TERMS


def _is_short_and_scalar(loop: loop_ir.Loop) -> bool:
    statements = all_statements(loop.body)
    return len(statements) <= _LONGEST_COPY and not any(isinstance(each, loop_ir.Reserve) for each in statements)


def _places(boxes: Sequence[loop_ir.Boxed], start: int = 0) -> Iterator[tuple[loop_ir.Value, int]]:
    """Each part of the values, and its offset in their slots."""
    for boxed in boxes:
        for number, part in enumerate(values_of(boxed)):
            yield part, start + number * scalars.type_of_kind(part.kind).size
        start += slot_bytes(boxed.type)


def _bytes_of(boxes: Sequence[loop_ir.Boxed]) -> int:
    return sum(slot_bytes(boxed.type) for boxed in boxes)


class _FunctionWriter(ArrayWorkWriter):
    def __init__(self, rendering: Rendering, f: LlvmFunction, sizes: Sizes, frame: PieceFrame) -> None:
        super().__init__(rendering, f, frame)
        self.sizes = sizes
        self.depth = f.const(I64, 0)  # How many more calls may nest.
        self.is_outermost = False  # Whether no loop or recursion lies around this function.
        self.starts_over: dict[loop_ir.Exact, str] = {}  # Where the trip is begun again, if one of these is needed.
        # If the function is a loop that threads may share: that, the work at which it leaves off, and its counter then.
        self.shared: loop_ir.Loop | None = None
        self.until = f.const(I64, NEVER)
        self.reached = f.variable(I64)
        self.function: loop_ir.Function | None = None
        self.inlines = 0  # How many more levels of its calls to itself are written in place.
        self.jumps: dict[loop_ir.Call, Target] = {}  # Where its tail calls go.
        self.is_brief = False  # While the plain copy of such a loop is written.

    def write_main(self, source: loop_ir.Module) -> None:
        slots, self.is_outermost = self.f.args[1], True
        self._receive(source.inputs, slots)
        if self.rendering.marks is not None:
            self.marks = self._get(values_of(source.inputs[-1])[0]).to(PTR)
            State.marks.set(self.state, self.marks)
        if source.functions:
            self.pass_on(call(self.f, "anfray.fetch_limits", I32, self.state))
            self.depth = State.depth_limit.get(self.state)
        self.rendering.callbacks.begin(self)
        self._body(source.body, ())
        if self.f.reachable:
            for output in source.outputs:
                self.rendering.callbacks.export(self.state, self._parts(output))
            self._send(source.outputs, slots + _bytes_of(source.inputs))
            self.f.ret(0)
        self.frame.close()

    def write_function(self, function: loop_ir.Function) -> None:
        _, results, self.depth, *passed = self.f.args
        args = [self.f.const(PTR, 0) if each in self.rendering.idle else passed.pop(0) for each in function.parameters]
        self.inlines = levels_to_inline(function)
        self._burn(4 * self.sizes[function.body] * (1 + self.inlines))
        for number, value in enumerate(self._activation(function, args)):
            self.f.store(results + number * WORD, value)
        self.f.ret(0)
        self.frame.close()

    def _activation(self, function: loop_ir.Function, args: Sequence[LlvmValue]) -> list[LlvmValue]:
        """Writes its body, as a loop if it has tail calls. Returns its results."""
        self.function = function
        self.values.update(zip(function.parameters, args, strict=True))
        if calls := tail_calls(function):
            head = self._target([*(parameter.kind for parameter in function.parameters), SIZE])
            self._go(head, [*args, self.depth])
            self._arrive(head, (*function.parameters, depth := loop_ir.Value(SIZE)))
            self.depth, self.jumps = self.values[depth], dict.fromkeys(calls, head)
        return self._body(function.body, function.results)

    def write_trips(self, loop: loop_ir.Loop, captured: Sequence[loop_ir.Value]) -> None:
        assert loop.sharing is not None
        f, (_, environment, start, stop, self.until) = self.f, self.f.args
        self._load_all(captured, environment)
        self.depth = f.load(I64, environment + WORD * len(captured))
        # The caller holds these throughout, and threads must not count them.
        self.values.update((value, f.const(PTR, 0)) for value in captured if value.kind is loop_ir.Handle.OWNER)
        self.shared, self.values[loop.sharing.limit] = loop, stop
        block = self._place_slots(loop.body)
        self.reached.set(stop)
        self._loop_in_place(loop, [start])
        if block is not None:
            call(f, "anfray.release", VOID, self.state, block)
        State.reached.set(self.state, self.reached.get())
        f.ret(0)
        self.frame.close()

    def _body(self, body: loop_ir.Block, kinds: Sequence[loop_ir.Kind]) -> list[LlvmValue]:
        block = self._place_slots(body)
        end = self._target(kinds)
        self._block(body, end)
        if body.exit is None:
            return []
        self.f.place(end.label)
        if block is not None:
            call(self.f, "anfray.release", VOID, self.state, block)
        return [variable.get() for variable in end.variables]

    def _place_slots(self, body: loop_ir.Block) -> LlvmValue | None:
        """Place the planned slots, the smallest on the stack. Returns the owner of the others."""
        statements = all_statements(body)
        elsewhere = {each for loop in statements if uses_threads(loop) for each in all_statements(loop.body)}  # type: ignore[union-attr]
        own = (each for each in statements if isinstance(each, loop_ir.Reserve) and each not in elsewhere)
        slots = sorted(own, key=lambda slot: slot.size)
        stacked, pooled, offsets = 0, 0, {}
        for slot in slots:
            size = (slot.size + 63) & -64
            if stacked + size <= _STACK_SLOTS:
                stacked += size
                self.values[slot.pointer] = self.f.stack(size)
            else:
                offsets[slot.pointer] = pooled
                pooled += size
        if not pooled:
            return None
        location = next((each.location for each in statements if hasattr(each, "location")), Location("<unknown>", 0))
        owner = self.new_buffer(self.f.const(I64, pooled), location)
        self.values |= {pointer: owner + (Owner.BYTES + offset) for pointer, offset in offsets.items()}
        return owner

    def _receive(self, boxes: Sequence[loop_ir.Boxed], slots: LlvmValue) -> None:
        for part, offset in _places(boxes):
            if not isinstance(part, loop_ir.Const):
                self.values[part] = self.f.load(scalars.type_of_kind(part.kind), slots + offset)

    def _send(self, boxes: Sequence[loop_ir.Boxed], slots: LlvmValue) -> None:
        for part, offset in _places(boxes):
            self.f.store(slots + offset, self._get(part))

    # Statements

    def _statement(self, statement: loop_ir.Statement | list[loop_ir.Statement]) -> None:
        """Each class of statement has a method of its name."""
        self.work += 1
        if isinstance(statement, list):
            self._piece(statement)
        elif not isinstance(statement, loop_ir.Reserve):  # Those are placed when the function starts.
            self._mark(statement)
            getattr(self, f"_{type(statement).__name__.lower()}")(statement)

    def _piece(self, statements: list[loop_ir.Statement]) -> None:
        inner = _FunctionWriter(self.rendering, self.frame.open_piece(), self.sizes, self.frame)
        inner.depth, inner.may_poll = inner.f.args[2], self.may_poll
        inner.is_outermost = self.is_outermost and not self.loops
        for statement in statements:
            inner._statement(statement)
        self.work += inner.work
        self.pass_on(self.frame.call_piece(inner.f, inner.values, self.values, self.state, self.depth))

    def _block(self, block: loop_ir.Block, end: Target) -> None:
        for statement in self.sizes.grouped(block):
            self._statement(statement)
        if isinstance(block.exit, loop_ir.Repeat):
            self._burn(1 + self.work - self.loops[-1].work_before)
            self._go(self.loops[-1], self._all(block.exit.values))
        elif block.exit is not None:
            self._go(end, self._all(block.exit.values))
        self.f.terminate("unreachable")

    def _if(self, statement: loop_ir.If) -> None:
        end, then = self._target([result.kind for result in statement.results]), self.f.label()
        self.f.jump_if(self._get(statement.condition), then)
        self._block(statement.otherwise, end)
        self.f.place(then)
        self._block(statement.then, end)
        self._arrive(end, statement.results)

    def _loop(self, loop: loop_ir.Loop) -> None:
        if loop.runs_to_end and self.may_poll:
            self.spend(self.f.const(I64, PARALLEL_WORK))  # Which gives up the GIL.
            self.may_poll = False
            self._loop(loop)
            self.may_poll = True
            return
        if loop.sharing is None or not uses_threads(loop) or self.is_brief:
            self._loop_in_place(loop, self._all(loop.args))
        elif isinstance(loop.sharing.is_brief, loop_ir.Const) or not _is_short_and_scalar(loop):
            self._loop_apart(loop)
        else:  # A call would cost a brief loop as much as its trips do, so it gets a plain copy.
            with self.f.when(self._get(loop.sharing.is_brief)) as otherwise:
                self.is_brief = True
                self._loop_in_place(loop, self._all(loop.args))
                self.is_brief = False
                otherwise()
                self._loop_apart(loop)

    def _loop_apart(self, loop: loop_ir.Loop) -> None:
        assert loop.sharing is not None
        f, captured = self.f, captured_by(loop)
        trips = f.module.function(f.module.fresh("trips"), I32, [PTR, PTR, I64, I64, I64], "noinline")
        _FunctionWriter(self.rendering, trips, self.sizes, PieceFrame(trips)).write_trips(loop, captured)
        environment = f.stack(WORD * (len(captured) + 1), WORD)
        for number, value in enumerate([*self._all(captured), self.depth]):
            f.store(environment + number * WORD, value)
        bounds = self._get(loop.args[0]), self._get(loop.sharing.limit)
        grain = self.rendering.lanes[loop].width if loop in self.rendering.lanes else 1
        may_share = self._get(loop.sharing.on_threads)
        self.pass_on(run_trips(self.state, trips, environment, bounds, may_share, grain, loop))

    def _on_lanes(self, loop: loop_ir.Loop, start: LlvmValue) -> LlvmValue:
        """Runs whole vectors of trips. Returns where the loop goes on."""
        assert loop.sharing is not None
        f, (lanes, variation), stop = self.f, self.rendering.lanes[loop], self._get(loop.sharing.limit)
        counter = f.variable(I64, start)
        with f.when(self._get(loop.sharing.on_lanes) & (start < stop)), f.loop() as vectors:
            f.jump_if((stop - counter.get()).to(U64) < lanes, vectors.done)
            self._leave_off(loop, counter.get(), vectors.done)
            LaneWriter(f, variation, lanes, self._get, self._burn, self._mark, vectors.done).write(
                loop.parameters[0], counter.get()
            )
            counter.set(counter.get() + lanes)
        return counter.get()

    def _leave_off(self, loop: loop_ir.Loop, counter: LlvmValue, label: str) -> None:
        """Before a trip: lets the threads take over, once the loop has proved long."""
        if loop is self.shared:
            with self.f.when(
                work_done(self.state, None if self.fuel is None else self.fuel.get()) > self.until, likely=False
            ):
                self.reached.set(counter)
                self.f.jump(label)

    def _loop_in_place(self, loop: loop_ir.Loop, args: Sequence[LlvmValue]) -> None:
        spends = loop_ir.Launch | loop_ir.Routine | loop_ir.SharedPass | loop_ir.Call
        in_register = self.fuel is None and not self.sizes.is_long(loop.body)
        in_register = in_register and not any(
            isinstance(x, spends) or uses_threads(x) for x in all_statements(loop.body)
        )
        if in_register:
            self.fuel = self.f.variable(I64, State.fuel.get(self.state))
        if loop in self.rendering.lanes and not self.is_brief:
            args = [self._on_lanes(loop, args[0])]
        head = self._target([parameter.kind for parameter in loop.parameters])
        end = self._target([result.kind for result in loop.results])
        if early := early_exacts(loop):
            # The trips come twice. The first copy takes every int to fit 64 bits, and leaves the rest to the second.
            narrow = replace(head, label=self.f.label())
            self._go(narrow, args)
            self._arrive(narrow, loop.parameters)
            for excess in (each for each in loop.parameters if isinstance(each, loop_ir.Excess)):
                self.f.jump_if(self.values[excess].ne(0), head.label, likely=False)
                self.values[excess] = self.f.const(I64, 0)
            self.starts_over = dict.fromkeys(early, head.label)
            self._trips(loop, narrow, end)
            self.starts_over, head.work_before = {}, self.work
        else:
            self._go(head, args)
        self._arrive(head, loop.parameters)
        self._trips(loop, head, end)
        self._arrive(end, loop.results)
        if self.is_outermost and not self.loops and self.rendering.loops:
            tell(self.state, self.f.const(I64, 0))
        if in_register and self.fuel is not None:
            State.fuel.set(self.state, self.fuel.get())
            self.fuel = None

    def _trips(self, loop: loop_ir.Loop, head: Target, end: Target) -> None:
        if loop.sharing is not None:
            self._leave_off(loop, self.values[loop.parameters[0]], end.label)
        self.loops.append(head)
        with self._telling_progress(loop):
            self._block(loop.body, end)
        self.loops.pop()

    @contextmanager
    def _telling_progress(self, loop: loop_ir.Loop) -> Iterator[None]:
        """A loop of scalar work tells it only when it polls, so that its trips cost what they did."""
        if not self.is_outermost or len(self.loops) > 1 or (bounds := bounds_of(loop)) is None:
            yield
            return
        self.rendering.loops.append(f"{loop.location.function}, line {loop.location.line}")
        counts = (self._get(each) - bounds.start for each in (bounds.counter, bounds.stop))
        progress = self.f.const(I64, len(self.rendering.loops)), *counts
        if self.fuel is None:
            tell(self.state, *progress)
        else:
            self.progress = progress
        yield
        self.progress = ()

    def _call(self, statement: loop_ir.Call) -> None:
        if statement in self.jumps:
            self._jump(statement)
            return
        if statement.function is self.function and self.inlines:
            self._call_in_place(statement)
            return
        f, results = self.f, self.area(WORD * len(statement.results))
        exhausted = (self.depth <= 0) | (results < State.stack_floor.get(self.state).to(PTR))
        with f.when(exhausted, likely=False):
            with f.when(State.crew.get(self.state).ne(0)):  # The caller's thread may have more room.
                f.ret(CANCELLED)
            self._fail(Site(too_deep, (), statement.location), ())
        callee = self.rendering.functions[statement.function]
        pairs = zip(statement.args, statement.function.parameters, strict=True)
        args = [self._get(arg) for arg, parameter in pairs if parameter not in self.rendering.idle]
        self.pass_on(f.call(callee, I32, self.state, results, self.depth - 1, *args))
        self._load_all(statement.results, results)

    def _jump(self, call: loop_ir.Call) -> None:
        """A tail call takes no stack, but counts toward Python's limit as any other does."""
        self.fail_if(self.depth <= 0, Site(too_deep, (), call.location))
        self._burn(4 * self.sizes[call.function.body] * (1 + self.inlines))
        self._go(self.jumps[call], [*self._all(call.args), self.depth - 1])
        self.values.update((each, self.f.const(scalars.type_of_kind(each.kind), 0)) for each in call.results)

    def _call_in_place(self, statement: loop_ir.Call) -> None:
        """Most calls of a short recursive function then cost only the test of their depth."""
        self.fail_if(self.depth <= 0, Site(too_deep, (), statement.location))
        inner = _FunctionWriter(self.rendering, self.f, self.sizes, self.frame)
        inner.inlines, inner.depth, inner.areas = self.inlines - 1, self.depth - 1, self.areas
        results = inner._activation(statement.function, self._all(statement.args))
        self.values.update(zip(statement.results, results, strict=True))

    def _compute(self, statement: loop_ir.Compute) -> None:
        type_ = scalars.type_of_kind(statement.result.kind)
        self.values[statement.result] = scalars.compute(self.f, statement.op, self._all(statement.args), type_)

    def _exact(self, statement: loop_ir.Exact) -> None:
        f = self.f
        if statement in self.starts_over:
            with self._rarely(statement.needed):
                f.jump(self.starts_over[statement])
            self.values.update(zip(statement.results, self._all(statement.usual), strict=True))
            return
        variables = [f.variable(value.type, value) for value in self._all(statement.usual)]
        with self._rarely(statement.needed):
            if statement.op == "constant":
                place = self.constant(cast(loop_ir.Const, statement.args[0]).value)
                args = [f.load(PTR, State.constants.get(self.state) + WORD * place)]
            else:
                args = self._all(statement.args)
            self.pass_on(ints.exactly(self.state, statement.op, *args))
            for number, variable in enumerate(variables):
                variable.set(f.load(variable.type, self.state + (State.EXACT + number * WORD)))
        self.values.update(zip(statement.results, (variable.get() for variable in variables), strict=True))

    @contextmanager
    def _rarely(self, condition: loop_ir.Value) -> Iterator[None]:
        with ExitStack() as tests:
            if (rare := self.rendering.rare_parts.get(condition)) in self.values:
                tests.enter_context(self.f.when(self._get(rare), likely=False))
                self.f.do('call void asm sideeffect "", ""()')  # Keeps LLVM from joining the two tests again.
            tests.enter_context(self.f.when(self._get(condition), likely=False))
            yield

    def _load(self, statement: loop_ir.Load) -> None:
        type_ = scalars.type_of_kind(statement.result.kind)
        self.values[statement.result] = self.f.load(type_, self._get(statement.pointer))

    def _store(self, statement: loop_ir.Store) -> None:
        self.f.store(self._get(statement.pointer), self._get(statement.value))

    def _check(self, check: loop_ir.Check) -> None:
        dtypes = tuple(SIZE if isinstance(each.kind, loop_ir.Handle) else each.kind for each in check.details)
        with self._rarely(check.failed):
            self._fail(Site(check.error, dtypes, check.location), self._all(check.details))

    def _allocate(self, statement: loop_ir.Allocate) -> None:
        owner = self.new_buffer(self._get(statement.size), statement.location, statement.zeroed)
        self.values[statement.owner], self.values[statement.pointer] = owner, owner + Owner.BYTES

    def _retain(self, statement: loop_ir.Retain) -> None:
        counting.retain(self._get(statement.owner))

    def _release(self, statement: loop_ir.Release) -> None:
        counting.release(self.state, self._get(statement.owner))

    def _parts(self, boxed: loop_ir.Boxed) -> Parts:
        return Parts(boxed.type, tuple(self._all(values_of(boxed))))

    def _callback(self, callback: loop_ir.Callback) -> None:
        if self.rendering.has_crews:
            with self.f.when(State.crew.get(self.state).ne(0), likely=False):
                self.f.ret(CANCELLED)
        args, types = list(map(self._parts, callback.args)), [boxed.type for boxed in callback.results]
        results = self.rendering.callbacks.write(self, callback.step, args, types)
        if self.rendering.marks is not None and self.rendering.callbacks.runs_python(callback.step, args):
            self.rendering.marks.note_python(callback)
        for boxed, result in zip(callback.results, results, strict=True):
            pairs = zip(values_of(boxed), result.values, strict=True)
            self.values.update((part, value) for part, value in pairs if not isinstance(part, loop_ir.Const))
