"""Short ways to write machine form by hand, and to run it."""

import numpy as np

from anfray.backends.cpu.runner import compile_module
from anfray.backends.device import Context
from anfray.errors import Location
from anfray.ir.types import Packing, ScalarType, array_type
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


def kernel_runner(dtypes, ndim, build, length=None, threads=1):
    """`build(*accesses)` gives the sweeps and the results of a kernel over the first array's shape."""
    inputs = [array_input(dtype, ndim) for dtype in dtypes]
    views = [boxed.parts for boxed in inputs]
    extents = views[0].shape if length is None else (*views[0].shape[:-1], const(length))
    parameters = (*views[0].shape, *(part for view in views for part in (view.pointer, *view.strides)))
    sweeps, results = build(*(form.Access(view.pointer, view.strides) for view in views))
    kernel = form.Kernel(parameters, extents, tuple(sweeps), tuple(results))
    launch = form.Launch(kernel, parameters, tuple(Value(result.kind) for result in results), HERE)
    return runner(inputs, [launch], [scalar(ScalarType(each.kind), each) for each in launch.results], threads=threads)


def read(body, access, dtype):
    body.append(form.Read(Value(np.dtype(dtype)), access))
    return body[-1].result


def reduce(body, combine, value, per_row=False):
    body.append(form.Reduce(Value(value.kind), combine, value, per_row))
    return body[-1].result


def total_runner(dtype, combines, ndim=1, threads=1):
    def build(x):
        body = []
        value = read(body, x, dtype)
        return [form.Sweep(body)], [reduce(body, combine, value) for combine in combines]

    return kernel_runner([dtype], ndim, build, threads=threads)
