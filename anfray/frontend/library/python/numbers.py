"""Conversions, the numeric built-ins, `operator` and `math`."""

from __future__ import annotations

import ast
import math
import numbers
import operator
from collections.abc import Callable

import numpy as np

from anfray.api.errors import MOVE_IT_OUT, Refusal
from anfray.boundary.classes import has_own
from anfray.boundary.structure import MISSING
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow.control import each
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import apply_ufunc, as_index, convert
from anfray.frontend.library.registry import rule
from anfray.frontend.values import either
from anfray.frontend.values.base import Value, refuse_unsupported
from anfray.frontend.values.operators import ABS, OPERATORS, Operator, operate
from anfray.frontend.values.protocols import result_of, special_method, truth
from anfray.frontend.values.queries import (
    is_array,
    is_instance,
    is_known,
    is_numeric,
    is_plain_data,
    is_scalar,
    refuse_foreign,
)
from anfray.frontend.values.types import class_name, class_of, dtype_of, flavor, ndim, scalar_type, type_of
from anfray.ir.types import BOOL, COMPLEX, FLOAT, INT, Flavor, ScalarType
from anfray.ops import elementwise, installed, python


def _as_python(b: Builder, value: Value, to: ScalarType) -> Value:
    """`int(value)`, `float(value)` or `complex(value)`."""
    if (method := special_method(b, value, f"__{to}__")) is not MISSING:
        return _as_python(b, result_of(b, method, f"__{to}__", to.cls), to)
    is_simple = is_plain_data(value) or isinstance(value, numbers.Number)  # A bytearray, say, is read as text.
    if is_known(value) and (not is_simple or has_own(type(value), "__index__", "__int__", "__float__", "__complex__")):
        refuse_unsupported(value)
        raise Refusal(f"a {class_name(value)} cannot be converted here", MOVE_IT_OUT)
    if is_simple:
        return b.evaluate(to.cls, value)
    if class_of(value) is str:
        raise NoRule
    if is_array(value) and value.ndim > 0 and installed.single_elements_are_scalars():
        b.check(value.size == 1, TypeError, "only length-1 arrays can be converted to Python scalars")
        value = numeric.only_element(b, value)
    if not is_numeric(value) or ndim(value) > 0:
        refuse_foreign(value, "index", "int", "float", "complex")
        b.fail(TypeError(f"{to}() needs a number or an array of no axes, not this {class_name(value)}"))
    return convert(b, numeric.unwrap(b, value), to)


rule(int)(lambda b, value=0, /: _as_python(b, value, INT))
rule(float)(lambda b, value=0.0, /: _as_python(b, value, FLOAT))
rule(bool, operator.truth)(lambda b, value=False, /: truth(b, value))
rule(operator.not_)(lambda b, value, /: b.compute(python.not_, truth(b, value)))
rule(operator.index)(as_index)


@rule(complex)
def _complex(b: Builder, real: Value = 0, imag: Value = MISSING) -> Value:
    if imag is MISSING:
        return _as_python(b, real, COMPLEX)
    if any(is_numeric(part) and dtype_of(part).kind == "c" for part in (real, imag)):
        raise NoRule
    parts = (numeric.to_dtype(b, _as_python(b, part, FLOAT), numeric.FLOAT64) for part in (real, imag))
    return convert(b, b.compute(elementwise.make_complex, *parts), COMPLEX)


def _operator_rule(op: Operator) -> Callable[..., Value]:
    def apply(b: Builder, /, *operands: Value) -> Value:
        if len(operands) != op.ufunc.nin:
            raise NoRule
        return operate(b, op, *operands)

    return apply


for _op in (*OPERATORS.values(), ABS):
    rule(_op.function)(_operator_rule(_op))
rule(abs)(_operator_rule(ABS))


@rule(divmod)
def _divmod(b: Builder, x: Value, y: Value, /) -> Value:
    if class_of(x) is str or any(
        has_own(class_of(each), "__divmod__", "__rdivmod__") or is_instance(each) for each in (x, y)
    ):
        raise NoRule
    return operate(b, "//", x, y), operate(b, "%", x, y)


@rule(pow)
def _pow(b: Builder, base: Value, exp: Value, mod: Value = None) -> Value:
    if mod is None:
        return operate(b, OPERATORS[ast.Pow], base, exp)
    if any(type_of(value) != INT for value in (base, exp, mod)):
        raise NoRule
    return call_python(b, "pow", pow, [base, exp, mod], forms=[INT])


def _to_integer(ufunc: np.ufunc) -> Callable[[Builder, Value], Value]:
    def rounded(b: Builder, value: Value, /) -> Value:
        refuse_foreign(value, "floor", "ceil", "trunc")
        if either.is_either(value) and dtype_of(value).kind != "f":
            return each(b, [either.apart(b, value)], lambda x: rounded(b, x))
        if is_scalar(value) and dtype_of(value).kind in "biu" and (ufunc is np.rint or flavor(value) is Flavor.PYTHON):
            return convert(b, value, INT)
        return convert(b, apply_ufunc(b, ufunc, _real(b, value)), INT)

    return rounded


rule(math.floor)(_to_integer(np.floor))
rule(math.ceil)(_to_integer(np.ceil))
rule(math.trunc)(_to_integer(np.trunc))


@rule(round)
def _round(b: Builder, number: Value, ndigits: Value = None) -> Value:
    if not is_scalar(number):
        refuse_foreign(number, "round")
        b.fail(TypeError(f"type {class_name(number)} doesn't define __round__ method"))
    if ndigits is None:
        return _to_integer(np.rint)(b, number)
    if either.is_either(number):
        return each(b, [either.apart(b, number)], lambda x: _round(b, x, ndigits))
    return call_python(
        b, "round", round, [number, ndigits], forms=[INT if type_of(number) == BOOL else scalar_type(number)]
    )


def _real(b: Builder, value: Value) -> Value:
    if issubclass(class_of(value), str | bytes):
        b.fail(TypeError(f"must be real number, not {class_name(value)}"))
    return _as_python(b, value, FLOAT)


def _math_rule(function: Callable[..., float]) -> Callable[..., Value]:
    def apply(b: Builder, /, *args: Value) -> Value:
        op = python.MATH[function]
        if is_plain_data(args):
            return b.evaluate(function, *args)
        if function is math.log and len(args) == 2:
            return operate(b, "/", apply(b, args[0]), apply(b, args[1]))
        if len(args) != op.arity:
            raise NoRule
        if (
            function in (math.log, math.log2, math.log10) and type_of(args[0]) == INT
        ):  # It may be too large for a float.
            surplus = b.call(max, 0, operate(b, "-", b.compute(python.bit_length, args[0]), 1023))
            head = b.compute(op, _real(b, operate(b, ">>", args[0], surplus)))
            return operate(b, "+", head, operate(b, "*", surplus, function(2)))
        return b.compute(op, *(_real(b, arg) for arg in args))

    return apply


def _by_ufunc(ufunc: np.ufunc, to: ScalarType) -> Callable[..., Value]:
    def apply(b: Builder, /, *args: Value) -> Value:
        if len(args) != ufunc.nin:
            raise NoRule
        return convert(b, apply_ufunc(b, ufunc, *(_real(b, arg) for arg in args)), to)

    return apply


for _function in python.MATH:
    rule(_function)(_math_rule(_function))
for _name in "isnan", "isinf", "isfinite":
    rule(getattr(math, _name))(_by_ufunc(getattr(np, _name), BOOL))
for _name in "fabs", "copysign":
    rule(getattr(math, _name))(_by_ufunc(getattr(np, _name), FLOAT))
rule(math.radians)(lambda b, x, /: operate(b, "*", _real(b, x), math.pi / 180))
rule(math.degrees)(lambda b, x, /: operate(b, "*", _real(b, x), 180 / math.pi))
