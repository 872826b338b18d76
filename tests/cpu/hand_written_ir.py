"""Short ways to write loop IR by hand, and to run it."""

import numpy as np

from anfray.api.errors import Location
from anfray.backends.cpu import linker
from anfray.backends.cpu.runner import _compile, _new_runner
from anfray.backends.device import Context
from anfray.ir.types import Packing, ScalarType, array_type
from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Handle, Value

HERE = Location("program.py", 7)
I64, F64, BOOL = np.dtype("i8"), np.dtype("f8"), np.dtype("?")


def const(number, kind=I64):
    return loop_ir.Const(kind, number)


def array_input(dtype, ndim):
    """An array of any shape and strides."""
    shape, strides = (tuple(Value(I64) for _ in range(ndim)) for _ in range(2))
    view = loop_ir.View(Value(Handle.OWNER), Value(Handle.POINTER), np.dtype(dtype), shape, strides)
    return loop_ir.Boxed(array_type(np.dtype(dtype), [None] * ndim, packing=Packing.STRIDED), view)


def scalar(type_, value=None):
    return loop_ir.Boxed(type_, (value or Value(type_.dtype),))


def emit(statements, op, *args, kind=None):
    statements.append(loop_ir.Compute(Value(kind or args[-1].kind), op, args))
    return statements[-1].result


def runner(inputs, statements, outputs, functions=(), threads=1):
    body = loop_ir.Block(statements, loop_ir.Yield(()))
    run = compile_module(loop_ir.Module(tuple(inputs), body, tuple(outputs), tuple(functions)), threads)
    return lambda *args, context=None: run(context or Context(print, 1000), *args)


def kernel_runner(dtypes, ndim, build, length=None, threads=1):
    """`build(*accesses)` gives the sweeps and the results of a kernel over the first array's shape."""
    inputs = [array_input(dtype, ndim) for dtype in dtypes]
    views = [boxed.parts for boxed in inputs]
    extents = views[0].shape if length is None else (*views[0].shape[:-1], const(length))
    parameters = (*views[0].shape, *(part for view in views for part in (view.pointer, *view.strides)))
    sweeps, results = build(*(loop_ir.Access(view.pointer, view.strides) for view in views))
    kernel = loop_ir.Kernel(parameters, extents, tuple(sweeps), tuple(results))
    launch = loop_ir.Launch(kernel, parameters, tuple(Value(result.kind) for result in results), HERE)
    return runner(inputs, [launch], [scalar(ScalarType(each.kind), each) for each in launch.results], threads=threads)


def read(body, access, dtype):
    body.append(loop_ir.Read(Value(np.dtype(dtype)), access))
    return body[-1].result


def reduce(body, combine, value, per_row=False):
    body.append(loop_ir.Reduce(Value(value.kind), combine, value, per_row))
    return body[-1].result


def total_runner(dtype, combines, ndim=1, threads=1):
    def build(x):
        body = []
        value = read(body, x, dtype)
        return [loop_ir.Sweep(body)], [reduce(body, combine, value) for combine in combines]

    return kernel_runner([dtype], ndim, build, threads=threads)


def compile_module(module, threads):
    image, interface = _compile(module, [])
    return _new_runner(linker.load(image), interface, [], threads)
