"""Elementwise steps that have no lowering, by the library's own C code."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import F64, I32, I64, PTR, VOID
from anfray.backends.cpu.constants import Made
from anfray.backends.cpu.natives.registry import native
from anfray.backends.cpu.natives.step import NativeStep, Parts, load_parts, part_types, store_parts
from anfray.backends.cpu.routines import ufunc_loop
from anfray.backends.cpu.routines.views import LlvmView
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.objects import Object
from anfray.backends.cpu.support.records import State, call
from anfray.boundary import ufunc_loops
from anfray.boundary.callbacks import PythonCall
from anfray.boundary.reconstruct import FromValues
from anfray.boundary.structure import Compound, Fixed
from anfray.boundary.ufunc_loops import Loop
from anfray.ir.types import SCALAR_TYPES, ArrayType, Packing, ScalarType, Type, result_order
from anfray.kernels import OperationUse
from anfray.ops import elementwise, host, python

_CYCLES_PER_ELEMENT = 60
_UNKNOWN, _QUIET, _REPORTING = range(3)  # What a call has found SciPy's error state to be.


def _loop_of(ufunc: Any, inputs: Sequence[Any], results: Sequence[Any]) -> Loop | None:
    """If it needs no cast, and gives these results. A saved program may declare any."""
    if not all(isinstance(x, ArrayType) or (isinstance(x, ScalarType) and not x.python) for x in (*inputs, *results)):
        return None
    loop, axes = ufunc_loops.loop_for(ufunc, [x.dtype for x in inputs]), max((x.ndim for x in inputs), default=0)
    if loop is None or tuple(x.dtype for x in results) != loop.dtypes[len(inputs) :]:
        return None
    return loop if all(x.ndim == axes and isinstance(x, ArrayType) == (axes > 0) for x in results) else None


# NumPy's operations, on the dtypes that kernels lack


def _loop_of_operation(use: OperationUse) -> Loop | None:
    return _loop_of(use.op.run, use.args, [use.result])


@native(*elementwise.UFUNCS.values(), when=lambda use: _loop_of_operation(use) is not None)
def _operation(s: NativeStep, *args: Parts) -> list[Parts]:
    return _apply(s, s.step.op.run, args)


# Library calls


def _arguments(python_call: Any) -> Sequence[Any]:
    """Of a plain call of a ufunc, where each is a value of the program's or a known number. Otherwise none."""
    if not (isinstance(python_call, PythonCall) and isinstance(python_call.function, np.ufunc)):
        return ()
    whole = python_call.arguments
    if type(whole) is not Compound or len(whole.items) != 2 or any(type(x) is not Compound for x in whole.items):
        return ()
    given, keywords = (each.items for each in whole.items)
    are_plain = all(type(x) is FromValues or (type(x) is Fixed and type(x.value) in SCALAR_TYPES) for x in given)
    return given if are_plain and not keywords and len(python_call.forms) == 1 else ()


def is_ufunc_call(use: OperationUse) -> bool:
    python_call = use.attrs["call"]
    inputs = [use.args[x.position] if type(x) is FromValues else _type_of(x.value) for x in _arguments(python_call)]
    return bool(inputs) and _loop_of(python_call.function, inputs, python_call.results.items) is not None


def _type_of(number: Any) -> ScalarType:
    return SCALAR_TYPES[type(number)]


@native(host.library, when=is_ufunc_call)
def _library_call(s: NativeStep, *values: Parts, call: PythonCall) -> list[Parts]:
    args = [values[x.position] if type(x) is FromValues else _known(s, x.value) for x in _arguments(call)]
    return _apply(s, call.function, args)


def _known(s: NativeStep, number: Any) -> Parts:
    type_ = _type_of(number)
    parts = (number.real, number.imag) if type_.dtype.kind == "c" else (number,)
    numbers = [x.view(np.uint16) if x.dtype == np.float16 else x for x in parts]
    return Parts(type_, tuple(s.f.const(kind, x.item()) for kind, x in zip(part_types(type_), numbers, strict=True)))


# Calling a loop


def _apply(s: NativeStep, ufunc: Any, args: Sequence[Parts]) -> list[Parts]:
    f, loop = s.f, _loop_of(ufunc, [arg.type for arg in args], s.result_types)
    assert loop is not None
    record = s.constant(Made(ufunc_loops.addresses, (loop,))) + Object.BYTES_ITEMS
    s.python_if(f.load(PTR, record).eq(0))
    if loop.is_scipys:
        _leave_reports_to_python(s)
    inputs = [arg.view if isinstance(arg.type, ArrayType) else _in_memory(s, arg) for arg in args]
    for view in inputs:  # NumPy copies what is not aligned.
        bits = functools.reduce(operator.or_, view.strides, view.pointer.to(I64))
        s.python_if((bits & (view.dtype.alignment - 1)).ne(0))
    if any(view.shape for view in inputs):
        results = _on_arrays(s, loop, record, inputs, _order_of_result(s, args))
    else:
        outputs = [f.stack(2 * WORD, 2 * WORD) for _ in s.result_types]
        pointers = [*(view.pointer for view in inputs), *outputs]
        ufunc_loop.call_loop(f, record, pointers, f.const(I64, 1), [f.const(I64, x.itemsize) for x in loop.dtypes])
        results = [load_parts(place, [type_])[0] for place, type_ in zip(outputs, s.result_types, strict=True)]
    if not loop.is_silent:
        s.take_gil()
        _python_if_raised(s, call(f, "PyErr_Occurred", PTR).ne(0), results)
    return results


def _in_memory(s: NativeStep, number: Parts) -> LlvmView:
    assert isinstance(number.type, ScalarType)
    place = s.f.stack(2 * WORD, 2 * WORD)
    store_parts(place, [number])
    return LlvmView(place, number.type.dtype, (), ())


def _python_if_raised(s: NativeStep, raised: LlvmValue, results: Sequence[Parts] = ()) -> None:
    """Python does the step again, so that the error has the line and the traceback of any other."""
    with s.f.when(raised, likely=False):
        call(s.f, "PyErr_Clear", VOID)
        for each in results:
            if isinstance(each.type, ArrayType):
                s.release(each.owner)
    s.python_if(raised)


def _leave_reports_to_python(s: NativeStep) -> None:
    """SciPy's error state belongs to one thread, and has no C interface. A call asks once, as it cannot change it."""
    f = s.f
    with f.when(State.scipy_errors.get(s.state).eq(_UNKNOWN), likely=False):
        s.take_gil()
        pair = s.constant(Made(ufunc_loops.scipys_error_state)) + Object.TUPLE_ITEMS
        state = call(f, "PyObject_CallNoArgs", PTR, f.load(PTR, pair))
        _python_if_raised(s, state.eq(0))
        is_quiet = call(f, "PyObject_RichCompareBool", I32, state, f.load(PTR, pair + WORD), f.const(I32, 2)).eq(1)
        call(f, "Py_DecRef", VOID, state)
        State.scipy_errors.set(s.state, is_quiet.select(f.const(I64, _QUIET), _REPORTING))
    s.python_if(State.scipy_errors.get(s.state).ne(_QUIET))


def _order_of_result(s: NativeStep, args: Sequence[Parts]) -> tuple[int, ...]:
    """Where the result's type promises no layout, it still has NumPy's."""
    declared = s.result_types[0]
    assert isinstance(declared, ArrayType)
    if declared.packing is not Packing.STRIDED:
        return declared.order
    arrays = [(arg.type, arg.view) for arg in args if isinstance(arg.type, ArrayType)]
    for type_, view in arrays if len(arrays) > 1 else ():
        for known, dim in zip(type_.shape, view.shape, strict=True):
            if known is None:  # An axis of length 1 has no say in the order, which the types took it to have.
                s.python_if(dim.eq(1))
    for type_, view in arrays:
        axes = [axis for axis in type_.order if type_.shape[axis] != 1 and axis not in type_.repeated]
        if type_.packing is Packing.STRIDED and len(axes) > 1:  # Its own order may be a guess.
            distances = [s.f.intrinsic("smax", view.strides[axis], -view.strides[axis]) for axis in axes]
            for slower, faster in itertools.pairwise([*distances, s.f.const(I64, 0)]):
                s.python_if(slower <= faster)
    return result_order(declared.ndim, [type_ for type_, _ in arrays])


def _on_arrays(
    s: NativeStep, loop: Loop, record: LlvmValue, inputs: Sequence[LlvmView], order: tuple[int, ...]
) -> list[Parts]:
    zero, one = s.f.const(I64, 0), s.f.const(I64, 1)
    padded = [(one,) * (len(order) - len(view.shape)) + view.shape for view in inputs]
    shape = [functools.reduce(lambda x, y: x.eq(1).select(y, x), dims) for dims in zip(*padded, strict=True)]
    for dims in padded:
        for dim, length in zip(dims, shape, strict=True):
            s.python_if(dim.ne(1) & dim.ne(length))
    types = [_laid_out(s, type_, shape, order) for type_ in s.result_types]
    results = [s.new_array(type_, shape) for type_ in types]

    def stretched(view: LlvmView) -> LlvmView:
        strides = [zero] * (len(order) - len(view.shape))
        strides += (dim.eq(1).select(zero, stride) for dim, stride in zip(view.shape, view.strides, strict=True))
        return view._replace(shape=tuple(shape[axis] for axis in order), strides=tuple(strides[axis] for axis in order))

    s.spend(functools.reduce(operator.mul, shape) * _CYCLES_PER_ELEMENT)
    operands = list(map(stretched, (*inputs, *(result.view for result in results))))
    ufunc_loop.emit(s.f, record, s.threads if loop.is_silent else one, operands)
    return results


def _laid_out(s: NativeStep, declared: Type, shape: Sequence[LlvmValue], order: tuple[int, ...]) -> ArrayType:
    assert isinstance(declared, ArrayType)
    for known, length in zip(declared.shape, shape, strict=True):
        if known is not None:
            s.python_if(length.ne(known))
    return replace(declared, order=order) if declared.packing is Packing.STRIDED else declared


# The gamma functions are CPython's own, and those of the C library differ from them by far more than rounding.


@native(*(op for op in python.MATH.values() if op.scalar is None))
def _of_math(s: NativeStep, x: Parts) -> list[Parts]:
    f = s.f
    s.take_gil()
    boxed = call(f, "PyFloat_FromDouble", PTR, x.value)
    _python_if_raised(s, boxed.eq(0))
    result = call(f, "PyObject_CallOneArg", PTR, s.constant(Made(getattr, (s.step.op, "run"))), boxed)
    call(f, "Py_DecRef", VOID, boxed)
    _python_if_raised(s, result.eq(0))
    value = f.load(F64, result + Object.BYTES)
    call(f, "Py_DecRef", VOID, result)
    return [Parts(s.result_types[0], (value,))]
