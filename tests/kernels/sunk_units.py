"""Builds sunk units by hand, and runs them natively beside the reference backend."""

import gc
from collections import Counter
from dataclasses import replace

import numpy as np
from native_memory import live_buffers

from anfray import backends
from anfray.api.errors import Fault, Location
from anfray.api.targets import Target
from anfray.backends.device import Context
from anfray.ir.nodes import AliasClass
from anfray.ir.operation import Role
from anfray.ir.types import SCALAR_TYPES, ArrayType, TupleType, type_of_array, with_run_time_dims
from anfray.kernels import lower
from anfray.kernels.nests import all_blocks
from anfray.ops.elementwise import UFUNCS
from anfray.vm import sunk


def type_of(value, run_time_dims=False):
    if isinstance(value, np.ndarray):
        return with_run_time_dims(type_of_array(value)) if run_time_dims else type_of_array(value)
    return SCALAR_TYPES[type(value)]


class Sketch:
    """`sketch(op, *args, **attrs)` adds a step. Each new array is a class of its own, which `written` can mark."""

    def __init__(self):
        self.statements, self.registers = [], []

    def register(self, type_, like=None):
        memory = like.memory if like else AliasClass(len(self.registers), written=False, visible=False)
        self.registers.append(sunk.Register(type_, memory if isinstance(type_, ArrayType) else None))
        return self.registers[-1]

    def written(self, *arrays):
        """Puts the arrays, and all that share memory with them, in one written class."""
        numbers = {array.memory.number for array in arrays}
        for register in self.registers:
            if register.memory and register.memory.number in numbers:
                register.memory = AliasClass(min(numbers), written=True, visible=True)

    def __call__(self, op, *args, **attrs):
        op = UFUNCS.get(op, op)
        args = tuple(arg if isinstance(arg, sunk.Operand) else sunk.Literal(arg, type_of(arg)) for arg in args)
        result = op.infer(*(arg.type for arg in args), **attrs)
        types = result.items if isinstance(result, TupleType) else (result,)
        results = tuple(self.register(type_, args[0] if op.role is Role.VIEW else None) for type_ in types)
        if op.role is Role.WRITE:
            self.written(args[0])
        self.statements.append(sunk.Step(op, args, attrs, results, Location("sketch", len(self.statements) + 1)))
        return results[0] if results else None


def unit_of(build, args, run_time_dims=False):
    sketch = Sketch()
    parameters = tuple(sketch.register(type_of(arg, run_time_dims)) for arg in args)
    outputs = tuple(build(sketch, *parameters))
    body = sunk.Block(sketch.statements, sunk.Yield(outputs))
    return sunk.Unit(sunk.Procedure("sketch", parameters, tuple(map(replace, outputs)), body), ())


def runner(backend, unit):
    run = backends.open_device(backend, Target("CPU", 0)).compile(unit)

    def outcome(*args):
        try:
            return run(Context(lambda action, values: None, 100), *args)
        except Fault as fault:
            return fault

    return outcome


def assert_same(actual, expected, ulps=0, label=""):
    """Equal types and values. With no tolerance, zeros have equal signs too."""
    assert type(actual) is type(expected), (label, actual, expected)
    if isinstance(expected, Fault):
        assert (type(actual.error), actual.location) == (type(expected.error), expected.location), (
            label,
            actual,
            expected,
        )
    elif isinstance(expected, tuple):
        for number, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, ulps, f"{label} output {number}")
    elif type(expected) is int:
        assert actual == expected, label
    else:
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
        if ulps and expected.dtype.kind in "fc":
            limits = np.finfo(expected.dtype)
            with np.errstate(all="ignore"):
                np.testing.assert_allclose(
                    actual, expected, ulps * limits.eps, ulps * limits.smallest_subnormal, err_msg=label
                )
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=label)
            if expected.dtype.kind == "f":
                zeros = expected == 0
                np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), err_msg=label)


def check_unit(unit, *makers, ulps=0):
    """Each maker gives fresh arguments. Results, errors and the arguments afterwards agree, and nothing leaks."""
    native, reference = runner("native", unit), runner("reference", unit)
    for make in makers:
        before = live_buffers()
        ours, theirs = make(), make()
        assert_same(native(*ours), reference(*theirs), ulps, label=repr(make())[:200])
        assert_same(tuple(ours), tuple(theirs), ulps)
        if live_buffers() != before:
            gc.collect()
            assert live_buffers() <= before


def check(build, make, ulps=0):
    """`check_unit`, with constant dimensions and with run-time ones."""
    for run_time_dims in (False, True):
        check_unit(unit_of(build, make(), run_time_dims), make, ulps=ulps)


def census(unit):
    """How many statements of each class the unit lowers to."""
    module = lower(unit)
    bodies = (module.body, *(function.body for function in module.functions))
    return Counter(type(s).__name__ for body in bodies for block in all_blocks(body) for s in block.statements)
