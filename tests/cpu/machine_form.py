"""Short ways to write machine form by hand, and to run it."""

import numpy as np

from anfray.backends.cpu.runner import compile_module
from anfray.backends.device import Context
from anfray.errors import Location
from anfray.ir.types import Packing, array_type
from anfray.kernels import form
from anfray.kernels.form import Handle, Value

HERE = Location("program.py", 7)
I64, F64, BOOL = np.dtype("i8"), np.dtype("f8"), np.dtype("?")


def const(number, kind=I64):
    return form.Const(kind, number)


def array_input(dtype, ndim):
    """An array of any shape and strides."""
    shape, strides = (tuple(Value(I64) for _ in range(ndim)) for _ in range(2))
    view = form.View(Value(Handle.OWNER), Value(Handle.POINTER), np.dtype(dtype), shape, strides)
    return form.Boxed(array_type(np.dtype(dtype), [None] * ndim, packing=Packing.STRIDED), view)


def scalar(type_, value=None):
    return form.Boxed(type_, (value or Value(type_.dtype),))


def emit(statements, op, *args, kind=None):
    statements.append(form.Compute(Value(kind or args[-1].kind), op, args))
    return statements[-1].result


def runner(inputs, statements, outputs, functions=(), threads=1):
    body = form.Block(statements, form.Yield(()))
    run = compile_module(form.Module(tuple(inputs), body, tuple(outputs), tuple(functions)), threads)
    return lambda *args, context=None: run(context or Context(print, 1000), *args)
