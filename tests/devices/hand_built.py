"""Units written out in the sunk form, so that a device can be tested without the compiler."""

import numpy as np

from anfray.api.errors import Location
from anfray.backends.device import Context
from anfray.ir.nodes import AliasClass
from anfray.ir.operation import Role
from anfray.ir.types import BOOL, INT, SCALAR_TYPES, ArrayType, TupleType, array_type
from anfray.ops import elementwise, python
from anfray.vm.sunk import Block, If, Literal, Loop, Procedure, Register, Repeat, Step, Unit, Yield

F32 = np.dtype("float32")
VECTOR = array_type(F32, (None,))
VALUES = AliasClass(0, written=False, visible=False)
WRITTEN = AliasClass(1, written=True, visible=True)
ADD, MULTIPLY, LESS = (elementwise.UFUNCS[ufunc] for ufunc in (np.add, np.multiply, np.less))


def line(number):
    return Location("program.py", number, "program")


def context(host=None):
    return Context(host=host, depth_limit=100)


def register(type_, memory=VALUES):
    return Register(type_, memory if isinstance(type_, ArrayType) else None)


def operands(*values):
    return tuple(v if isinstance(v, Register | Literal) else Literal(v, SCALAR_TYPES[type(v)]) for v in values)


def step(block, op, *args, at=1, **attrs):
    """Add a step to `block`, and return its result if it has one."""
    args = operands(*args)
    type_ = op.infer(*(arg.type for arg in args), **attrs)
    memory = args[0].memory if op.role is Role.VIEW else VALUES
    results = () if isinstance(type_, TupleType) else (register(type_, memory),)
    block.statements.append(Step(op, args, attrs, results, line(at)))
    return results[0] if results else None


def unit(parameters, body, *outputs):
    body.exit = Yield(operands(*outputs))
    results = tuple(register(output.type, getattr(output, "memory", VALUES)) for output in body.exit.values)
    return Unit(Procedure("program", tuple(parameters), results, body), ())


def swapping_loop():
    """`while n > 0: a, b, n = b, a + b, n - 1`, which gives `a`. A negative `n` never ends."""
    inputs = register(VECTOR), register(VECTOR), register(INT)
    a, b, n = register(VECTOR), register(VECTOR), register(INT)
    body, again = Block(), Block()
    again.exit = Repeat((b, step(again, ADD, a, b, at=3), step(again, python.sub, n, 1, at=3)))
    left, result = register(VECTOR), register(VECTOR)
    goes_on = step(body, python.ne, n, 0, at=2)
    assert goes_on.type == BOOL
    body.statements.append(If(goes_on, again, Block([], Yield((a,))), (left,), line(2)))
    body.exit = Yield((left,))
    return unit(inputs, Block([Loop((a, b, n), inputs, body, (result,), line(2))]), result)
