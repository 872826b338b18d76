"""What the passes over loops share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from anfray.ir.nodes import AliasClass
from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import Block, Handle, Value
from anfray.kernels.nests import Nest, inner_blocks, uses

State = tuple[Value, ...]


def items(statement: Any) -> Iterator[Any]:
    """The statement and all that it holds: statements, elements and exits."""
    yield statement
    if isinstance(statement, Nest):
        yield from statement.elements()
    for block in inner_blocks(statement):
        for inner in block.statements:
            yield from items(inner)
        yield block.exit


def handles(item: Any) -> list[Value]:
    """The owners and pointers that one of `items` uses."""
    values = item.values if isinstance(item, loop_ir.Yield | loop_ir.Repeat) else uses(item)
    return [value for value in values if isinstance(value.kind, Handle)]


def trip_statements(block: Block) -> Iterator[tuple[Block, Any]]:
    """The statements of a loop's body and its branches, in order, each with its block. Inner loops are not entered."""
    for statement in block.statements:
        if isinstance(statement, loop_ir.If):
            yield from trip_statements(statement.then)
            yield from trip_statements(statement.otherwise)
        yield block, statement


def new_state(b: LoopBuilder, model: State, memory: AliasClass) -> State:
    """New values of the same kinds. Each pointer follows its owner."""
    state = tuple(b.value(value.kind) for value in model)
    for index, value in enumerate(state):
        if value.kind is Handle.POINTER:
            b.add_buffer(state[index - 1], value, memory)
    return state


def carry(
    b: LoopBuilder, loop: loop_ir.Loop, initial: State, memory: AliasClass, rewrite: Callable[[Any, State], State]
) -> State:
    """Passes more values round a loop, and returns those that it ends with: none, if it never ends.

    `rewrite(statement, state)` emits what replaces a plain statement, and returns the state after it. That must not
    change inside an inner loop.
    """

    def visit(block: Block, state: State, own_loop: bool) -> State:
        with b.scope() as rewritten:
            for statement in block.statements:
                if isinstance(statement, loop_ir.If):
                    state = visit_arms(statement, state, own_loop)
                elif isinstance(statement, loop_ir.Loop):
                    visit(statement.body, state, own_loop=False)
                else:
                    state = rewrite(statement, state)
                    continue
                rewritten.statements.append(statement)
        block.statements = rewritten.statements
        if own_loop and isinstance(block.exit, loop_ir.Repeat):
            block.exit.values += state
        return state

    def visit_arms(statement: loop_ir.If, state: State, own_loop: bool) -> State:
        ends = [(arm.exit, visit(arm, state, own_loop)) for arm in inner_blocks(statement)]
        yields = [(exit, last) for exit, last in ends if isinstance(exit, loop_ir.Yield)]
        if all(last == state for _, last in yields):
            return state
        for exit, last in yields:
            exit.values += last
        merged = new_state(b, initial, memory)
        statement.results += merged
        return merged

    parameters = new_state(b, initial, memory)
    loop.args += initial
    loop.parameters += parameters
    last = visit(loop.body, parameters, own_loop=True)
    if not isinstance(loop.body.exit, loop_ir.Yield):
        return ()
    final = new_state(b, initial, memory)
    loop.body.exit.values += last
    loop.results += final
    return final


def count(
    b: LoopBuilder, start: Value, stop: Value, step: Value | int, state: State, trip: Callable[[Value, State], State]
) -> State:
    """Emits a counted loop, and returns the state that it ends with."""

    def like_state() -> State:
        values = tuple(b.value(value.kind) for value in state)
        for place, (value, model) in enumerate(zip(values, state, strict=True)):
            if value.kind is Handle.POINTER:
                b.add_buffer(values[place - 1], value, b.buffers[model].memory)
        return values

    counter, parameters, results = b.value(INT64), like_state(), like_state()
    with b.scope() as body:
        goes_on = b.lt(counter, stop)
        with b.scope() as then:
            passed = trip(counter, parameters)
            then.exit = loop_ir.Repeat((b.add(counter, step), *passed))
        b.statements.append(loop_ir.If(goes_on, then, Block([], loop_ir.Yield(())), ()))
        body.exit = loop_ir.Yield(parameters)
    b.statements.append(loop_ir.Loop((counter, *parameters), (start, *state), body, results, b.location))
    return results


def without_trips(b: LoopBuilder, loop: loop_ir.Loop) -> list[loop_ir.Loop]:
    """What is left to compile of a counted loop that is certain to start where it ends."""
    test, *others = (each for each in loop.body.statements if not isinstance(each, loop_ir.Compute))
    assert isinstance(test, loop_ir.If)
    test.condition, test.then, loop.independence = b.false, Block([], loop_ir.Repeat(loop.parameters)), None
    just_ends = all(isinstance(block.exit, loop_ir.Yield) for block in (loop.body, test.otherwise))
    return [] if just_ends and not (loop.results or others or test.otherwise.statements) else [loop]
