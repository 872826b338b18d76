"""Questions about statements of the sunk form."""

from __future__ import annotations

from anfray.api.targets import Target
from anfray.ir.operation import Role
from anfray.ir.types import INT, ScalarType
from anfray.ops import python
from anfray.vm.sunk import (
    Block,
    Call,
    If,
    Literal,
    Loop,
    Operand,
    Procedure,
    Register,
    Repeat,
    Statement,
    Step,
    Switch,
    blocks_of,
    walk,
)

_EXACT_ON_A_CPU = (python.add, python.sub, python.mul, python.neg, python.absolute)


def operands_of(statement: Statement) -> tuple[Operand, ...]:
    if isinstance(statement, If):
        return (statement.condition,)
    return (statement.selector,) if isinstance(statement, Switch) else statement.args


def inside(statement: Statement) -> list[Statement]:
    """Itself and all that it may run, in the procedures that it calls too."""
    found = list(walk(Block([statement])))
    entered: set[Procedure] = set()
    for each in found:
        if isinstance(each, Call) and each.procedure not in entered:
            entered.add(each.procedure)
            found += walk(each.procedure.body)
    return found


def may_raise(step: Step) -> bool:
    return step.op.may_raise(*(arg.type for arg in step.args), **step.attrs)


def repeats_outer_loop(statement: Statement) -> bool:
    arms = () if isinstance(statement, Loop) else blocks_of(statement)
    return any(isinstance(arm.exit, Repeat) or any(map(repeats_outer_loop, arm.statements)) for arm in arms)


def taken_from_outside(statement: Statement) -> list[Register]:
    used: list[Operand] = []
    own: set[Register] = set()
    for each in walk(Block([statement])):
        used += operands_of(each)
        used += (value for block in blocks_of(each) if block.exit for value in block.exit.values)
        own.update(each.results, each.parameters if isinstance(each, Loop) else ())
    return [each for each in dict.fromkeys(used) if isinstance(each, Register) and each not in own]


def gives_int64(step: Step) -> bool:
    source = step.args[0].type if step.args else None
    is_signed = isinstance(source, ScalarType) and not source.python and source.dtype.kind in "bi"
    return step.op.role is Role.SHAPE or (step.op is python.convert and is_signed)


def may_fail(statement: Statement, runner: Target) -> bool:
    if not isinstance(statement, Step):
        return isinstance(statement, Call)
    is_exact = runner.traits.is_host and statement.op in _EXACT_ON_A_CPU and statement.results[0].type == INT
    return may_raise(statement) and not is_exact


def speaks(statement: Statement) -> bool:
    """A library may warn or print."""
    role = statement.op.role if isinstance(statement, Step) else None
    return role is Role.HOST or (
        isinstance(statement, Step) and role is Role.LIBRARY and statement.attrs["call"].listed
    )


def writes_for_the_caller(statement: Statement) -> bool:
    if not isinstance(statement, Step) or statement.op.role not in (Role.WRITE, Role.LIBRARY):
        return False
    positions = (0,) if statement.op.role is Role.WRITE else statement.attrs["call"].writes
    memories = (getattr(statement.args[position], "memory", None) for position in positions)
    return any(memory is not None and memory.visible for memory in memories)


def may_not_end(steps: list[Statement]) -> bool:
    return any(isinstance(each, Call) or (isinstance(each, Loop) and not _is_counted(each)) for each in steps)


def _is_counted(loop: Loop) -> bool:
    """Whether it ends once a parameter, which each trip makes greater, reaches a bound from outside."""
    test, branch = (*loop.body.statements, None, None)[:2]
    if not (isinstance(test, Step) and test.op is python.lt and isinstance(branch, If)):
        return False
    counter, bound = test.args
    if branch.condition is not test.results[0] or counter not in loop.parameters or bound in loop.parameters:
        return False
    steps = (each for each in walk(branch.then) if isinstance(each, Step) and each.op is python.add)
    nexts = [
        x.results[0] for x in steps if x.args[0] is counter and isinstance(x.args[1], Literal) and x.args[1].value > 0
    ]
    position = loop.parameters.index(counter)
    return (
        counter.type == INT
        and not _back_edges(branch.otherwise)
        and all(each.values[position] in nexts for each in _back_edges(loop.body))
    )


def _back_edges(block: Block) -> list[Repeat]:
    arms = (arm for each in block.statements if not isinstance(each, Loop) for arm in blocks_of(each))
    return [*([block.exit] if isinstance(block.exit, Repeat) else []), *(x for arm in arms for x in _back_edges(arm))]
