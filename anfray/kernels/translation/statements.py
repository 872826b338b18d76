"""Translates the sunk form statement by statement. Each array step gets a buffer and a nest of its own."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from anfray.ir.types import INT
from anfray.kernels import arrays, loop_ir
from anfray.kernels.arrays import Formula, Operand
from anfray.kernels.builder import Diverted, LoopBuilder
from anfray.kernels.facts import LIMITS, MAX_ITEMS
from anfray.kernels.loop_ir import Handle, Value
from anfray.kernels.nests import values_of
from anfray.kernels.translation import indexing, lowering_for, regrouping, tiny_matrices
from anfray.kernels.translation.independence import independence_of
from anfray.kernels.translation.integers import Integers
from anfray.kernels.translation.lowerings import OperationUse
from anfray.kernels.translation.passing import Passing
from anfray.kernels.translation.selections import Rewritten, without_selections
from anfray.kernels.translation.small_ints import counting_of
from anfray.ops import host, python
from anfray.vm import sunk
from anfray.vm.sunk import Literal, Register, Step

_MAX_FORMULA_COST = 40  # Evaluating a formula recurses.


@dataclass(slots=True)
class _OpenLoop:
    registers: list[Register]  # The parameters that change.
    positions: list[int]
    initial: list[Value]  # Their parts on entry.
    varying: set[int]  # The parts that are passed round. The others are hoped to stay as they are.


def _compared_with_a_big_constant(step: Step) -> bool | None:
    """The answer, if all other ints have 64 bits."""
    if step.op not in python.COMPARISONS or any(arg.type != INT for arg in step.args):
        return None
    numbers = [getattr(arg, "value", 0) or 0 for arg in step.args]
    return None if all(python.INT_MIN <= x <= python.INT_MAX for x in numbers) else step.op.run(*numbers)


def translate(
    unit: sunk.Unit, usual_shapes: Sequence[sunk.UsualShape], has_routine: Callable[[str], bool], has_big_ints: bool
) -> tuple[loop_ir.Module, LoopBuilder]:
    """The ints that functions take and give are hoped to fit 64 bits, and indexed arrays to have their masks' shapes.

    If that is not certain, all is translated again.
    """
    fitting = {x for callee in unit.callees for x in (*callee.parameters, *callee.results) if x.type == INT}
    compressing: set[Step] = set()
    source = without_selections(unit, compressing)
    while True:
        lowering = _UnitLowering(source, has_routine, has_big_ints, fitting)
        module = lowering.module(usual_shapes)
        if not lowering.passing.misfits and not lowering.must_compress:
            return module, lowering.b
        fitting -= lowering.passing.misfits
        if lowering.must_compress:
            compressing |= lowering.must_compress
            source = without_selections(unit, compressing)


class _UnitLowering:
    def __init__(
        self, source: Rewritten, has_routine: Callable[[str], bool], has_big_ints: bool, fitting: set[Register]
    ) -> None:
        self.unit = unit = source.unit
        self.hopes, self.must_compress = source.hopes, set[Step]()
        self.b = LoopBuilder(has_routine)
        self.survey = source.survey
        self.b.lines = {} if unit.is_profiled else None
        self.integers = Integers(self.b) if has_big_ints else None
        self.passing = Passing(self.b, self.survey, self.integers, fitting)
        self.operands: dict[Register, Operand] = {}
        self.loops: list[_OpenLoop] = []
        self.varying: dict[sunk.Loop, set[int]] = defaultdict(set)
        self.functions = {procedure: self._declare(procedure) for procedure in unit.callees}

    def _new_parts(self, registers: Iterable[Register]) -> list[Value]:
        return [part for register in registers for part in self.passing.new_parts(register)]

    def _declare(self, procedure: sunk.Procedure) -> loop_ir.Function:
        kinds = tuple(part.kind for part in self._new_parts(procedure.results))
        return loop_ir.Function(procedure.name, tuple(self._new_parts(procedure.parameters)), kinds, loop_ir.Block())

    def module(self, usual_shapes: Sequence[sunk.UsualShape]) -> loop_ir.Module:
        b, entry = self.b, self.unit.entry
        for procedure, function in self.functions.items():
            with b.scope() as function.body:
                self._bind(procedure.parameters, function.parameters)
                function.body.exit = loop_ir.Yield(tuple(self._yielded(procedure.body, procedure.results)))
        outputs: tuple[loop_ir.Boxed, ...] = ()
        with b.scope() as body:
            inputs, operands = self.passing.receive(entry.parameters, self.unit.int64_inputs)
            for register, operand in zip(entry.parameters, operands, strict=True):
                self.operands[register] = operand
                self.passing.note_input(register, operand)
            for at, (low, high) in self.unit.input_ranges:
                b.facts.narrow(operands[at][0], low, high)  # type: ignore[index]
            values = self._entry(usual_shapes)
            outputs = tuple(self.passing.box(r.type, self._read(v)) for r, v in zip(entry.results, values, strict=True))
            body.exit = loop_ir.Yield(tuple(value for box in outputs for value in values_of(box)))
        return loop_ir.Module(inputs, body, outputs, tuple(self.functions.values()), b.lines)

    def _entry(self, usual_shapes: Sequence[sunk.UsualShape]) -> tuple[sunk.Operand, ...]:
        """With usual shapes, the body comes twice. Where they hold, short axes unroll and nothing may broadcast."""
        b, entry = self.b, self.unit.entry
        if not usual_shapes:
            return self._block(entry.body)
        given: dict[Register, Any] = {}
        named: dict[str, Value] = {}
        conditions = []
        for register, usual in zip(entry.parameters, usual_shapes, strict=True):
            for dim, length in zip(arrays.shape_of(self.operands[register]), usual, strict=True):
                given[register] = self.operands[register]
                if isinstance(length, sunk.Related):
                    name, shared = length.name, b.sub(dim, length.excess)
                    conditions.append(b.eq(shared, named[name]) if name in named else b.lt(1, shared))
                    named.setdefault(name, shared)
                elif length is not None:
                    conditions.append(b.eq(dim, length))

        def body() -> list[Value]:
            self.operands |= {register: self.passing.with_known_dims(register, a) for register, a in given.items()}
            return self._yielded(entry.body, entry.results)

        self._bind(entry.results, b.branch(b.all(*conditions), body, body))
        return entry.results

    def _read(self, operand: sunk.Operand) -> Operand:
        if isinstance(operand, Literal):
            return self.passing.constant(operand)
        found = self.operands[operand]
        if isinstance(found, tuple):
            return found
        shape = tuple(map(self.b.facts.resolve, found.shape))
        return found if shape == found.shape else replace(found, shape=shape)

    def _split(self, registers: Sequence[Register], values: Iterable[sunk.Operand]) -> list[Value]:
        pairs = zip(registers, values, strict=True)
        return [part for register, value in pairs for part in self.passing.split(register, self._read(value))]

    def _bind(self, registers: Iterable[Register], parts: Iterable[Value]) -> None:
        remaining = iter(parts)
        for register in registers:
            self.operands[register] = self.passing.join(register, remaining)

    def _block(self, block: sunk.Block) -> tuple[sunk.Operand, ...]:
        """Translates a block in place, and returns what it yields."""
        for statement in block.statements:
            self.b.location = statement.location
            match statement:
                case Step():
                    self._step(statement)
                case sunk.If():
                    self._if(statement)
                case sunk.Switch():
                    self._switch(statement)
                case sunk.Loop():
                    self._loop(statement)
                case sunk.Call():
                    self._call(statement)
        if isinstance(block.exit, sunk.Yield):
            return block.exit.values
        raise Diverted(None if block.exit is None else self._repeat(block.exit))

    def _yielded(self, block: sunk.Block, results: Sequence[Register]) -> list[Value]:
        return self._split(results, self._block(block))

    def _step(self, step: Step) -> None:
        if not self.integers and (answer := _compared_with_a_big_constant(step)) is not None:
            self.operands[step.results[0]] = (self.b.true if answer else self.b.false,)
            return
        b, args = self.b, list(map(self._read, step.args))
        if step in self.hopes:
            if not b.known(cast(arrays.Element, args[0])[0]):
                self.must_compress.add(self.hopes[step])
            return
        use = OperationUse(step.op, [arg.type for arg in step.args], step.result_type, step.attrs)
        if (lowering := lowering_for(use, b.has_routine)) is None or self._raises_a_big_int(step, args):
            args = regrouping.readable(b, args)
            results = tiny_matrices.inline(b, step, args, self._callback) or self._callback(step, args)
            self.operands.update(zip(step.results, results, strict=True))
            return
        result: Any = self._on_ints(step, args) or regrouping.lower_step(b, lowering, step, self._as_int64s(step, args))
        if result is None:
            return
        (register,) = step.results
        if register.type == INT and self.integers and len(result) == 1:
            result = *result, b.zero
        if isinstance(result, Formula):
            if b.lines is not None:  # Its reader will evaluate it.
                result.at = b.at(step.location)(result.at)
            result.order, result.memory = indexing.array_type_of(register).order, arrays.memory_of(register)
            if result.cost > _MAX_FORMULA_COST or not self.survey.may_be_formula(register):
                result = arrays.stored(b, result)
        self.operands[register] = result

    def _raises_a_big_int(self, step: Step, args: Sequence[Any]) -> bool:
        ints = (x for arg, x in zip(step.args, args, strict=True) if arg.type == INT)
        return step.op is host.fail and self.integers is not None and not all(map(self.integers.fits, ints))

    def _on_ints(self, step: Step, args: Sequence[Any]) -> Operand | None:
        if self.integers is None or not step.results:
            return None
        is_counter = step.op is python.lt and self.survey.is_small(step.args[0]) and self.integers.fits(args[0])
        if is_counter and step.args[1].type == INT:
            return self.integers.below(*args)
        emitted = len(self.b.statements)
        result = self.integers.lower(step, args, is_small=self.survey.is_small(step.results[0]))
        for statement in self.b.statements[emitted:] if self.survey.is_tally(step.results[0]) else ():
            if isinstance(statement, loop_ir.Check):
                statement.is_remote = True
        return result

    def _as_int64s(self, step: Step, args: Sequence[Any]) -> list[Operand]:
        """As the lowerings of all other operations take them."""
        pairs = zip(step.args, args, strict=True)
        return [(self.integers.clamped(x),) if self.integers and arg.type == INT else x for arg, x in pairs]

    def _callback(self, step: Step, args: Sequence[Operand]) -> list[Operand]:
        boxes = tuple(self.passing.box(arg.type, operand) for arg, operand in zip(step.args, args, strict=True))
        callback = loop_ir.Callback(step, boxes, ())
        self.b.statements.append(callback)
        callback.results, operands = self.passing.receive(
            step.results, counts=getattr(step.attrs.get("call"), "counts", ())
        )
        for position in getattr(step.attrs.get("call"), "indices", ()):  # The list has such an item.
            index: Any = args[position]
            if self.integers and step.args[position].type == INT and self.integers.fits(index):
                self.b.facts.narrow(index[0], -MAX_ITEMS, MAX_ITEMS)
        return operands

    def _if(self, statement: sunk.If) -> None:
        condition: Any = self._read(statement.condition)
        results = statement.results
        arms = (functools.partial(self._yielded, arm, results) for arm in (statement.then, statement.otherwise))
        parts = self.b.branch(condition[0], *arms)
        self._bind(results, parts)

    def _switch(self, statement: sunk.Switch) -> None:
        """Halves the arms until one is left."""
        selector: Any = self._read(statement.selector)
        results = statement.results

        def among(arms: range) -> list[Value]:
            if len(arms) == 1:
                return self._yielded(statement.arms[arms[0]], results)
            low, high = arms[: len(arms) // 2], arms[len(arms) // 2 :]
            self._bind(results, self.b.branch(self.b.lt(selector[0], high[0]), lambda: among(low), lambda: among(high)))
            return self._split(results, results)

        self._bind(results, among(range(len(statement.arms))))

    def _call(self, call: sunk.Call) -> None:
        procedure = call.procedure
        args, results = self._split(procedure.parameters, call.args), self._new_parts(procedure.results)
        self.b.statements.append(loop_ir.Call(self.functions[procedure], tuple(args), tuple(results), call.location))
        parts = iter(results)
        for register, declared in zip(call.results, procedure.results, strict=True):
            self.operands[register] = self.passing.join(declared, parts)

    def _loop(self, loop: sunk.Loop) -> None:
        """Dimensions, strides and excesses are taken to be invariant. If one is not, the body is translated again."""
        b = self.b
        directions = [self.survey.directions(loop, position) for position in range(len(loop.parameters))]
        positions = [position for position, changes in enumerate(directions) if changes]
        for register, arg in zip(loop.parameters, loop.args, strict=True):
            self.operands[register] = self._read(arg)
        counting = counting_of(loop)
        if self.integers and counting and self.survey.is_small(counting.counter):
            bounds: list[Any] = [self.operands[counting.counter], self._read(counting.stop)]
            self.operands[counting.counter] = self.integers.first_position(*bounds)
        registers = [loop.parameters[position] for position in positions]
        current = _OpenLoop(registers, positions, self._split(registers, registers), self.varying[loop])
        vectors = (at for at in positions if getattr(loop.parameters[at].type, "shape", ()) == (None,))
        growing = {loop.parameters[at] for at in vectors if self.survey.grows(loop, at)}
        outside = len(b.facts.ages)
        self.loops.append(current)
        assumed = None
        while assumed != current.varying:
            with b.scope() as body:
                parameters = self._enter(current, [directions[position] for position in positions], growing)
                assumed = set(current.varying)
                values = self._yielded(loop.body, loop.results)
                inner = dict.fromkeys(value for value in values if b.facts.ages.get(value, -1) >= outside)
                results = {v: b.value(v.kind, b.facts.range(v) if v.kind in LIMITS else None) for v in inner}
                body.exit = loop_ir.Yield(tuple(results))
        self.loops.pop()
        args = tuple(current.initial[index] for index in sorted(current.varying))
        ends = isinstance(body.exit, loop_ir.Yield)
        lowered = loop_ir.Loop(parameters, args, body, tuple(results.values()) if ends else (), loop.location)
        if counting and b.has_routine(loop_ir.SHARED_TRIPS):
            lowered.independence = independence_of(b, counting.trip, lowered, self.operands, outside)
        b.statements.append(lowered)
        if not ends:
            raise Diverted
        self._bind(loop.results, [results.get(value, value) for value in values])

    def _enter(self, loop: _OpenLoop, directions: Sequence[set[int]], growing: set[Register]) -> tuple[Value, ...]:
        """Binds a loop's parameters, and returns the values that its back edges assign."""
        parts: list[Value] = []
        for register, changes in zip(loop.registers, directions, strict=True):
            new = self.passing.new_parts(register)
            keeps_shape = new[0].kind is Handle.OWNER and register not in growing
            certain = 1 if register.type == INT else min(2, len(new)) if keeps_shape else len(new)
            loop.varying.update(range(len(parts), len(parts) + certain))
            excesses = range(len(parts) + 1, len(parts) + len(new))
            fits = all(at not in loop.varying and self.b.known(loop.initial[at]) == 0 for at in excesses)
            if register.type == INT and len(changes) == 1 and fits:
                start = loop.initial[len(parts)]
                low, high = (start, new[0]) if 1 in changes else (new[0], start)
                self.b.facts.order(low, high, 0)
            parts += new
        self._bind(loop.registers, (parts[i] if i in loop.varying else part for i, part in enumerate(loop.initial)))
        return tuple(parts[index] for index in sorted(loop.varying))

    def _repeat(self, edge: sunk.Repeat) -> loop_ir.Repeat:
        loop, resolve = self.loops[-1], self.b.facts.resolve
        parts = self._split(loop.registers, (edge.values[position] for position in loop.positions))
        loop.varying.update(i for i, part in enumerate(parts) if resolve(part) is not resolve(loop.initial[i]))
        return loop_ir.Repeat(tuple(parts[index] for index in sorted(loop.varying)))
