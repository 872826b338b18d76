"""The sink protocol: running a region's stack code once, on registers, to record it in the sunk form.

No operation executes. Each arm of each switch is entered once, so the time is linear in the size of the code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from anfray.api.errors import Location
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, Parameter, projection
from anfray.ir.primitive import TUPLE_GETITEM
from anfray.ir.types import TupleType
from anfray.partition.segments import Stretch, split
from anfray.passes.aliases import unused_memory
from anfray.passes.families import operation_of
from anfray.vm import instructions as i
from anfray.vm import sunk
from anfray.vm.codegen import StackCode, generate
from anfray.vm.machine import Closure, Machine, closure_of
from anfray.vm.sunk import Block, Literal, Operand, Procedure, Register, Repeat, Unit, Yield


def sink(run: Stretch, name: str, origins: dict[sunk.Step, Apply] | None = None) -> Unit:
    """The sunk form of a run of applies, with every graph that they call. `origins` is told each step's apply."""
    entry = Graph(name, GraphKind.ROOT, (run.nodes[0].location if run.nodes else Location("", 0, name)))
    entry.parameters = list(run.inputs)  # type: ignore[arg-type]
    entry.body = list(run.nodes)
    entry.give(run.outputs)
    entry.result_memory = tuple(node.memory for node in run.outputs)
    code = generate(entry, lambda graph: split(graph.body, [graph.output], _lane), for_simulation=True)
    procedures: dict[int, Procedure] = {}
    pending: list[int] = []

    def procedure_at(address: int, results: TupleType) -> Procedure:
        if address not in procedures:
            graph = code.graphs[address]
            parameters = tuple(map(_register, graph.parameters))
            procedures[address] = Procedure(graph.name, parameters, _results(graph, results), Block())
            pending.append(address)
        return procedures[address]

    assert isinstance(entry.output.type, TupleType)
    procedure_at(0, entry.output.type)
    for address in pending:
        _Simulation(code, address, procedures[address], procedure_at, {} if origins is None else origins).record()
    first, *others = procedures.values()
    return Unit(first, tuple(others))


def _lane(node: Apply) -> str | None:
    producer = projection(node)[0] if node.primitive is TUPLE_GETITEM else node
    return "operations" if operation_of(producer) else None


def _register(node: Node) -> Register:
    name = node.name if isinstance(node, Parameter) and not node.name.startswith("#") else ""
    return Register(node.type, node.memory, name)


def _results(graph: Graph, type_: TupleType) -> tuple[Register, ...]:
    return tuple(Register(item, graph.result_memory[position]) for position, item in enumerate(type_.items))


Value = tuple[Operand, ...] | None  # What a graph gives. None: it repeats a loop or raises.


@dataclass
class _Branch:
    """A switch whose arms are being explored."""

    selector: Operand
    is_if: bool
    outside: Block
    height: int
    results: tuple[Register, ...]
    location: Location
    arms: list[Block] = field(default_factory=list)
    has_value: bool = False

    def end_arm(self, value: Value) -> None:
        if value is not None:
            self.arms[-1].exit, self.has_value = Yield(value), True

    def close(self, value: Value) -> Value:
        self.end_arm(value)
        results = self.results if self.has_value else ()
        if self.is_if:
            self.outside.statements.append(sunk.If(self.selector, self.arms[0], self.arms[1], results, self.location))
        else:
            self.outside.statements.append(sunk.Switch(self.selector, tuple(self.arms), results, self.location))
        return results if self.has_value else None


@dataclass
class _OpenLoop:
    loop: sunk.Loop
    outside: Block

    def close(self, value: Value) -> Value:
        if value is None:
            self.loop.results = ()
            return None
        self.loop.body.exit = Yield(value)
        return self.loop.results


class _Simulation(Machine):
    def __init__(
        self,
        code: StackCode,
        address: int,
        procedure: Procedure,
        procedure_at: Callable[[int, TupleType], Procedure],
        origins: dict[sunk.Step, Apply],
    ) -> None:
        super().__init__(code.instructions, procedure.parameters)
        self.pc, self.linked, self.procedure, self.procedure_at = address, code, procedure, procedure_at
        self.block, self.origins = procedure.body, origins
        self.branches: list[_Branch] = []  # Those that have arms left to enter.
        self.last_arm: _Branch | None = None  # The one whose last arm the next call enters.
        # For each frame: where it returns to, and what ends when it does.
        self.returns: list[tuple[int | None, list[_Branch | _OpenLoop]]] = [(None, [])]

    def record(self) -> None:
        value = self.execute()
        if value is not None:
            self.procedure.body.exit = Yield(value)

    def take(self, instruction: i.Instruction, slots: Sequence[int]) -> list[Any]:
        return [self.stack[slot] for slot in slots]

    def push(self, instruction: i.Push) -> None:
        value = instruction.value
        self.stack.append(value if isinstance(value, i.Address) else Literal(value, instruction.type))

    def prim(self, instruction: i.Prim) -> None:
        items, position = self.take(instruction, instruction.args)
        self.stack.append(items[position.value])

    def external(self, instruction: i.External) -> None:
        run = self.linked.runs[instruction.segment]
        values: dict[Node, Any] = dict(zip(run.inputs, self.take(instruction, instruction.inputs), strict=True))
        for node in run.nodes:
            op = operation_of(node)
            if op is None:
                producer, position = projection(node)
                values[node] = values[producer][position]
                values[node].memory = node.memory
                continue
            args = tuple(Literal(x.value, x.type) if isinstance(x, Constant) else values[x] for x in node.args)
            if isinstance(node.type, TupleType):
                values[node] = results = tuple(Register(item, unused_memory(item)) for item in node.type.items)
            else:
                values[node] = _register(node)
                results = (values[node],)
            self.block.statements.append(step := sunk.Step(op, args, node.attrs, results, node.location, node.fused))
            self.origins[step] = node
        self.stack.extend(values[node] for node in run.outputs)

    def switch(self, instruction: i.Switch) -> None:
        condition, *arms = self.take(instruction, (instruction.condition, instruction.then, instruction.otherwise))
        self.enter_arm(condition, arms, 0 if instruction.explore else 1, is_if=True)

    def switch_layer(self, instruction: i.SwitchLayer) -> None:
        assert instruction.explore is not None
        selector, arms = self.take(instruction, (instruction.index, instruction.branches))
        self.enter_arm(selector, arms, instruction.explore, is_if=False)

    def switch_return(self, instruction: i.SwitchReturn) -> None:
        branch = self.branches[-1]
        branch.end_arm(self.stack[-1])
        del self.stack[branch.height :]

    def enter_arm(self, selector: Operand, arms: Sequence[Any], arm: int, *, is_if: bool) -> None:
        if arm == 0:
            call = self.code[self.pc or 0]
            assert isinstance(call, i.Call)
            results = _results(self.linked.graphs[closure_of(arms[0]).address], call.results)
            self.branches.append(_Branch(selector, is_if, self.block, len(self.stack), results, call.location))
        self.block = Block()
        self.branches[-1].arms.append(self.block)
        if arm == len(arms) - 1:
            self.last_arm = self.branches.pop()
        self.stack.append(arms[arm])

    def pop_arguments(self, count: int) -> tuple[Operand, ...]:
        return tuple(self.stack.pop() for _ in range(count))

    def call(self, instruction: i.Call) -> None:
        closure = closure_of(self.stack[instruction.function])
        graph = self.linked.graphs[closure.address]
        args = self.pop_arguments(len(graph.parameters) - len(closure.bound))
        if graph.kind is GraphKind.FUNCTION:
            procedure = self.procedure_at(closure.address, instruction.results)
            results = _results(graph, instruction.results)
            self.block.statements.append(sunk.Call(procedure, (*closure.bound, *args), results, instruction.location))
            self.stack.append(results)
            return
        self.returns.append((self.pc, []))
        if graph.kind is GraphKind.LOOP:
            parameters = tuple(map(_register, graph.parameters[len(closure.bound) :]))
            loop = sunk.Loop(parameters, args, Block(), _results(graph, instruction.results), instruction.location)
            self.block.statements.append(loop)
            self.returns[-1][1].append(_OpenLoop(loop, self.block))
            self.block = loop.body
            self.stack.extend(reversed(parameters))
        self.enter(closure)

    def tail_call(self, instruction: i.TailCall) -> None:
        closure = closure_of(self.stack[instruction.function])
        self.drop_frame(instruction.height, instruction.count)
        if self.linked.graphs[closure.address].kind is GraphKind.LOOP:
            self.block.exit = Repeat(self.pop_arguments(instruction.count))
            self.leave(None)
        else:
            self.enter(closure)

    def enter(self, closure: Closure) -> None:
        if self.last_arm is not None:
            self.returns[-1][1].append(self.last_arm)
            self.last_arm = None
        self.jump(closure)

    def return_(self, instruction: i.Return) -> None:
        value = self.stack[instruction.value]
        self.drop_frame(instruction.height, 0)
        self.leave(None if isinstance(value, Literal) else value)

    def leave(self, value: Value) -> None:
        self.pc, ending = self.returns.pop()
        for construct in reversed(ending):
            value = construct.close(value)
            self.block = construct.outside
        self.stack.append(value)
