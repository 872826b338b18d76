"""Python's built-in functions, `math`, `operator` and `functools`, and anfray's own markers."""

from __future__ import annotations

import ast
import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anfray import summary
from anfray.errors import Refusal
from anfray.frontend import flow, numeric, sequences, text
from anfray.frontend.attributes import get_attribute, is_instance, is_plain_data, special_method
from anfray.frontend.builder import Builder
from anfray.frontend.control import each
from anfray.frontend.hints import NoRule
from anfray.frontend.inputs import builtin
from anfray.frontend.library import call_python
from anfray.frontend.numeric import apply_ufunc, as_index, convert, dtype_of, flavor
from anfray.frontend.operators import ABS, OPERATORS, Operator, operate, select, truth
from anfray.frontend.registry import rule, takes_unions
from anfray.frontend.values import (
    MISSING,
    UNBOUND,
    BuiltinMethod,
    Function,
    Method,
    Placed,
    Struct,
    Union,
    Value,
    class_name,
    class_of,
    is_array,
    is_known,
    is_numeric,
    is_scalar,
    scalar_type,
    type_of,
)
from anfray.ir.types import BOOL, COMPLEX, FLOAT, INT, Flavor, ScalarType
from anfray.ops import elementwise, python
from anfray.targets import on

# Numbers


def _as_python(b: Builder, value: Value, to: ScalarType) -> Value:
    """`int(value)`, `float(value)` or `complex(value)`."""
    if is_plain_data(value):
        return b.evaluate(to.cls, value)
    if (method := special_method(b, value, f"__{to}__")) is not MISSING:
        return b.call(method)
    if class_of(value) is str:
        raise NoRule
    if not is_numeric(value) or numeric.ndim(value) > 0:
        b.fail(TypeError(f"{to}() needs a number or an array of no axes, not this {class_name(value)}"))
    return convert(b, numeric.unwrap(b, value), to)


rule(int)(lambda b, value=0, /: _as_python(b, value, INT))
rule(float)(lambda b, value=0.0, /: _as_python(b, value, FLOAT))
rule(bool, operator.truth)(lambda b, value=False, /: truth(b, value))
rule(operator.not_)(lambda b, value, /: b.emit(python.not_, truth(b, value)))
rule(operator.index)(as_index)


@rule(complex)
def _complex(b: Builder, real: Value = 0, imag: Value = MISSING) -> Value:
    if imag is MISSING:
        return _as_python(b, real, COMPLEX)
    if any(is_numeric(part) and dtype_of(part).kind == "c" for part in (real, imag)):
        raise NoRule
    parts = (numeric.to_dtype(b, _as_python(b, part, FLOAT), numeric.FLOAT64) for part in (real, imag))
    return convert(b, b.emit(elementwise.make_complex, *parts), COMPLEX)


def _operator_rule(op: Operator) -> Callable[..., Value]:
    def apply(b: Builder, /, *operands: Value) -> Value:
        if len(operands) != op.ufunc.nin:
            raise NoRule
        return operate(b, op, *operands)

    return apply


for _op in (*OPERATORS.values(), ABS):
    rule(_op.function)(_operator_rule(_op))
rule(abs)(_operator_rule(ABS))
rule(divmod)(lambda b, x, y, /: (operate(b, "//", x, y), operate(b, "%", x, y)))


@rule(pow)
def _pow(b: Builder, base: Value, exp: Value, mod: Value = None) -> Value:
    if mod is None:
        return operate(b, OPERATORS[ast.Pow], base, exp)
    if any(type_of(value) != INT for value in (base, exp, mod)):
        raise NoRule
    return call_python(b, "pow", pow, [base, exp, mod], forms=[INT])


def _to_integer(ufunc: np.ufunc) -> Callable[[Builder, Value], Value]:
    def rounded(b: Builder, value: Value, /) -> Value:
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
        b.fail(TypeError(f"type {class_name(number)} doesn't define __round__ method"))
    if ndigits is None:
        return _to_integer(np.rint)(b, number)
    if flavor(number) is Flavor.EITHER:
        b.keep_apart()
    return call_python(
        b, "round", round, [number, ndigits], forms=[INT if type_of(number) == BOOL else scalar_type(number)]
    )


def _real(b: Builder, value: Value) -> Value:
    if class_of(value) is str:
        b.fail(TypeError("must be real number, not str"))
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
        return b.emit(op, *(_real(b, arg) for arg in args))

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

# Folds


@rule(sum)
def _sum(b: Builder, iterable: Value, /, start: Value = 0) -> Value:
    if sys.version_info >= (3, 12):
        return _compensated_sum(b, iterable, start)
    return flow.fold(b, iterable, start, functools.partial(operate, b, "+"))


def _compensated_sum(b: Builder, iterable: Value, start: Value) -> Value:
    """From Python 3.12 on, `sum` carries the rounding error along for as long as it meets only Python's own floats."""

    def corrected(total: Value, error: Value) -> Value:
        if error is None or (is_known(error) and error == 0):
            return total
        usable = b.emit(python.and_, b.emit(python.ne, error, 0.0), b.call(math.isfinite, error))
        return select(b, usable, operate(b, "+", total, error), total)

    def add(total: Value, error: Value, item: Value) -> Value:
        """An error of None means that the sum has left Python's floats for good."""
        if type_of(item) == FLOAT and is_scalar(total) and flavor(total) is Flavor.EITHER and error is not None:
            b.keep_apart()
        if error is None or any(type_of(x) not in (BOOL, INT, FLOAT) for x in (total, item)):
            return operate(b, "+", corrected(total, error) if type_of(total) == FLOAT else total, item), None
        new = operate(b, "+", total, item)
        if type_of(total) != FLOAT or type_of(item) != FLOAT:
            return new, error
        is_larger = operate(b, ">=", operate(b, ABS, total), operate(b, ABS, item))
        larger, smaller = select(b, is_larger, total, item), select(b, is_larger, item, total)
        return new, operate(b, "+", error, operate(b, "+", operate(b, "-", larger, new), smaller))

    state = flow.fold(b, iterable, (start, 0.0), lambda state, item: each(b, (*state, item), add))
    return each(b, state, lambda total, error: corrected(total, error) if type_of(total) == FLOAT else total)


rule(math.prod)(lambda b, iterable, /, *, start=1: flow.fold(b, iterable, start, functools.partial(operate, b, "*")))
rule(any)(lambda b, iterable, /: flow.search(b, iterable, functools.partial(truth, b)))


@rule(all)
def _all(b: Builder, iterable: Value, /) -> Value:
    return b.emit(python.not_, flow.search(b, iterable, lambda item: b.emit(python.not_, truth(b, item))))


def _without_start(
    b: Builder, iterable: Value, step: Callable[[Value, Value], Value], empty: Callable[[], Value]
) -> Value:
    """A fold that starts from the first item."""

    def either_way(total: Value, item: Value) -> Value:
        return each(b, [total], lambda total: item if total is UNBOUND else step(total, item))

    result = flow.fold(b, iterable, UNBOUND, either_way)
    may_be_empty = result is UNBOUND or (isinstance(result, Union) and UNBOUND in result.options)
    return each(b, [result], lambda total: empty() if total is UNBOUND else total) if may_be_empty else result


def _extreme(name: str, beats: str) -> Callable[..., Value]:
    def apply(b: Builder, first: Value, /, *others: Value, key: Value = None, default: Value = MISSING) -> Value:
        def keyed(item: Value) -> Value:
            return item if key is None else (b.call(key, item), item)

        def step(best: Value, item: Value) -> Value:
            new, old = (item, best) if key is None else (item[0], best[0])
            return select(b, truth(b, operate(b, beats, new, old)), item, best)

        def empty() -> Value:
            if default is MISSING:
                b.fail(ValueError(f"{name}() arg is an empty sequence"))
            return default if key is None else (None, default)

        if others:
            best = functools.reduce(step, map(keyed, (first, *others)))
        else:
            items = sequences.Generator(
                lambda take, assigned: flow.for_each(b, first, lambda x: take(keyed(x)), flow.LoopInfo(assigned))
            )
            best = _without_start(b, items, step, empty)
        return best if key is None else best[1]

    return apply


rule(max)(_extreme("max", ">"))
rule(min)(_extreme("min", "<"))


@rule(functools.reduce)
def _reduce(b: Builder, function: Value, iterable: Value, initial: Value = MISSING, /) -> Value:
    step = functools.partial(b.call, function)
    if initial is not MISSING:
        return flow.fold(b, iterable, initial, step)
    return _without_start(
        b, iterable, step, lambda: b.fail(TypeError("reduce() of empty iterable with no initial value"))
    )


# Sequences


@rule(len)
def _len(b: Builder, value: Value, /) -> Value:
    if (method := special_method(b, value, "__len__")) is not MISSING:
        return as_index(b, b.call(method))
    numeric.refuse_unsupported(value)
    if not hasattr(class_of(value), "__len__") or (is_array(value) and numeric.ndim(value) == 0):
        b.fail(TypeError(f"object of type '{class_name(value)}' has no len()"))
    return sequences.length(b, sequences.opened(b, value))


@rule(range)
def _range(b: Builder, first: Value, stop: Value = MISSING, step: Value = 1, /) -> Value:
    with b.placed(None):
        bounds = tuple(as_index(b, bound) for bound in ((0, first, step) if stop is MISSING else (first, stop, step)))
        b.check(b.emit(python.ne, bounds[2], 0), ValueError, "range() arg 3 must not be zero")
    return Struct(range, bounds)


@rule(slice)
def _slice(b: Builder, first: Value, stop: Value = MISSING, step: Value = None, /) -> Value:
    return Struct(slice, (None, first, None) if stop is MISSING else (first, stop, step))


@rule(enumerate)
def _enumerate(b: Builder, iterable: Value, start: Value = 0) -> Value:
    return b.allocate(Struct(enumerate, (sequences.opened(b, iterable), as_index(b, start))))


@rule(zip)
def _zip(b: Builder, /, *iterables: Value, strict: Value = False) -> Value:
    sources = tuple(sequences.opened(b, iterable) for iterable in iterables)
    return b.allocate(Struct(zip, sources, bool(b.require_known(strict, "zip's strict"))))


@rule(map)
def _map(b: Builder, function: Value, first: Value, /, *others: Value) -> Value:
    return b.allocate(Struct(map, (function, *(sequences.opened(b, iterable) for iterable in (first, *others)))))


@rule(reversed)
def _reversed(b: Builder, sequence: Value, /) -> Value:
    if class_of(sequence) in sequences.ITERATORS:
        b.fail(TypeError(f"'{class_name(sequence)}' object is not reversible"))
    source = sequences.opened(b, sequence)
    return b.allocate(Struct(reversed, (source, sequences.length(b, source))))


# Objects


@rule(type)
def _type(b: Builder, value: Value, /) -> Value:
    numeric.refuse_unsupported(value)
    if is_scalar(value) and flavor(value) is Flavor.EITHER:
        b.keep_apart()
    cls = class_of(value)
    if cls.__module__.startswith("anfray.frontend"):
        raise NoRule
    return cls


@rule(isinstance)
def _isinstance(b: Builder, value: Value, classes: Value, /) -> Value:
    return b.evaluate(issubclass, _type(b, value), b.require_known(classes, "a class"))


@rule(callable)
def _callable(b: Builder, value: Value, /) -> Value:
    if isinstance(value, Struct) and value.cls in (Function, Method, BuiltinMethod, Placed):
        return True
    return callable(value) if is_known(value) else any("__call__" in vars(cls) for cls in class_of(value).__mro__)


@rule(getattr)
def _getattr(b: Builder, owner: Value, name: Value, default: Value = MISSING, /) -> Value:
    return get_attribute(b, owner, b.require_known(name, "an attribute's name"), default)


rule(hasattr)(lambda b, owner, name, /: _getattr(b, owner, name, UNBOUND) is not UNBOUND)


@rule(functools.partial)
@takes_unions
def _partial(b: Builder, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return Struct(functools.partial, (function, *args, *kwargs.values()), tuple(kwargs))


@rule(functools.update_wrapper)
def _update_wrapper(b: Builder, wrapper: Value, wrapped: Value) -> Value:
    return wrapper  # Compiled code cannot read a function's attributes, so it cannot miss them.


rule(functools.wraps)(lambda b, wrapped: _partial(b, functools.update_wrapper, wrapped=wrapped))


@rule(dataclasses.replace)
def _replace(b: Builder, instance: Value, /, **changes: Value) -> Value:
    if not is_instance(instance) or not dataclasses.is_dataclass(instance.cls):
        raise NoRule
    names = [field.name for field in dataclasses.fields(instance.cls) if field.init]
    return b.call(instance.cls, **{name: get_attribute(b, instance, name) for name in names} | changes)


# Text and output


def _text_rule(function: Callable[..., str]) -> None:
    rule(function)(takes_unions(lambda b, *args: text.text(b, function, *args)))


_text_rule(str)
_text_rule(repr)
_text_rule(format)


def _print_to(stream: str, /, *args: Any, **kwargs: Any) -> None:
    print(*args, file=getattr(sys, stream), **kwargs)


@rule(builtin("print"))
@takes_unions
def _print(b: Builder, /, *args: Value, file: Value = None, **options: Value) -> None:
    if file is None or file is sys.stdout or file is sys.stderr:
        b.in_caller(_print_to, "stderr" if file is sys.stderr else "stdout", *args, **options)
    else:
        b.in_caller(print, *args, file=file, **options)


def _summary_rule(function: Callable[..., None]) -> None:
    @rule(function)
    @takes_unions
    def record(b: Builder, /, tag: Value, value: Value, step: Value = None) -> None:
        b.in_caller(function, tag, value, step)
        if isinstance(tag, str):
            b.graph.body[-1].label = f"{tag}[:{function.__name__.title()}]"


for _name in "scalar", "tensor", "image", "histogram":
    _summary_rule(getattr(summary, _name))


@rule(on)
def _on(b: Builder, target: Value, index: Value = 0) -> Value:
    name, number = b.require_known(target, "a target"), numeric.known_index(b, index, "a device's index")
    try:
        return on(name, number)
    except (TypeError, ValueError) as error:
        raise Refusal(str(error), "name one of 'CPU', 'GPU' and 'Ascend'") from None


@rule(np.errstate)
def _errstate(b: Builder, **settings: Value) -> Value:
    if any(setting not in ("ignore", "warn") for setting in settings.values()):
        raise Refusal("compiled code does not trap floating-point errors", "test the result with np.isfinite")
    return np.errstate
