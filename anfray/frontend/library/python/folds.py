"""Built-ins that reduce an iterable to one value."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anfray.boundary.structure import MISSING, UNBOUND
from anfray.frontend.builder import Builder
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import Action, each
from anfray.frontend.library.polyfills import polyfill
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Union, Value
from anfray.frontend.values.iterators import Generator
from anfray.frontend.values.operators import operate, select
from anfray.frontend.values.protocols import truth
from anfray.frontend.values.queries import is_exactly, is_scalar
from anfray.frontend.values.types import class_of, flavor, type_of
from anfray.ir.types import BOOL, COMPLEX, FLOAT, INT, Flavor
from anfray.ops import installed, python

_REALS = (BOOL, INT, FLOAT)


@rule(sum)
def _sum(b: Builder, iterable: Value, /, start: Value = 0) -> Value:
    if class_of(start) in (str, bytes):
        b.fail(TypeError("sum() can't sum strings"))
    if installed.sum_compensates_floats():
        return _compensated_sum(b, iterable, start)
    return loops.fold(b, iterable, start, functools.partial(operate, b, "+"))


def _compensated_sum(b: Builder, iterable: Value, start: Value) -> Value:
    """`sum` carries the rounding error along for as long as it meets only Python's own numbers."""
    takes_all = installed.sum_compensates_all_numbers()

    def corrected(total: Value, error: Value) -> Value:
        is_exact = error is None or is_exactly(error, 0) or type_of(total) not in (FLOAT, COMPLEX)
        return total if is_exact else b.call(_corrected, total, error)

    def add(total: Value, error: Value, item: Value) -> Value:
        """An error of None means that the sum has left Python's numbers for good."""
        if type_of(item) == FLOAT and is_scalar(total) and flavor(total) is Flavor.EITHER and error is not None:
            b.guesses.keep_apart()
        kind, item_kind = type_of(total), type_of(item)
        if error is None:
            return operate(b, "+", total, item), None
        if takes_all and kind == COMPLEX and (item_kind in (*_REALS, COMPLEX) or class_of(item) is np.float64):
            return b.call(_add_to_complex, total, error, item)
        if kind in _REALS and item_kind in _REALS:
            is_carried = kind == FLOAT and (takes_all or item_kind == FLOAT)
            return b.call(_add_to_float, total, error, item) if is_carried else (operate(b, "+", total, item), error)
        new = operate(b, "+", corrected(total, error), item)
        return new, 0.0 if takes_all and type_of(new) == COMPLEX else None

    state = loops.fold(b, iterable, (start, 0.0), lambda state, item: each(b, (*state, item), add))
    return each(b, state, corrected)


@polyfill()
def _add_to_float(total: float, error: float, item: float) -> tuple[float, float]:
    item = float(item)
    new = total + item
    return new, error + ((total - new) + item if abs(total) >= abs(item) else (item - new) + total)


@polyfill()
def _add_to_complex(total: complex, error: complex, item: complex) -> tuple[complex, complex]:
    real, real_error = _add_to_float(total.real, error.real, item.real)
    imag, imag_error = total.imag, error.imag
    if isinstance(item, complex):
        imag, imag_error = _add_to_float(imag, imag_error, item.imag)
    return complex(real, imag), complex(real_error, imag_error)


@polyfill()
def _corrected(total: Any, error: Any) -> Any:
    real = _with_error(total.real, error.real)
    return complex(real, _with_error(total.imag, error.imag)) if isinstance(total, complex) else real


@polyfill()
def _with_error(total: float, error: float) -> float:
    return total + error if (error != 0.0) & math.isfinite(error) else total


rule(math.prod)(lambda b, iterable, /, *, start=1: loops.fold(b, iterable, start, functools.partial(operate, b, "*")))
rule(any)(lambda b, iterable, /: loops.search(b, iterable, functools.partial(truth, b)))


@rule(all)
def _all(b: Builder, iterable: Value, /) -> Value:
    return b.compute(python.not_, loops.search(b, iterable, lambda item: b.compute(python.not_, truth(b, item))))


def _without_start(b: Builder, iterable: Value, step: Callable[[Value, Value], Value], empty: Action) -> Any:
    """A fold that starts from the first item."""

    def either_way(total: Value, item: Value) -> Value:
        return each(b, [total], lambda total: item if total is UNBOUND else step(total, item))

    result = loops.fold(b, iterable, UNBOUND, either_way)
    may_be_empty = any(option is UNBOUND for option in (result.options if isinstance(result, Union) else [result]))
    return each(b, [result], lambda total: empty() if total is UNBOUND else total) if may_be_empty else result


def _extreme(name: str, beats: str) -> Callable[..., Value]:
    def apply(b: Builder, first: Value, /, *others: Value, key: Value = None, default: Value = MISSING) -> Value:
        def keyed(item: Value) -> Any:
            return item if key is None else (b.call(key, item), item)

        def step(best: Any, item: Any) -> Value:
            new, old = (item, best) if key is None else (item[0], best[0])
            return select(b, truth(b, operate(b, beats, new, old)), item, best)

        def empty() -> Value:
            if default is MISSING:
                b.fail(ValueError(f"{name}() arg is an empty sequence"))
            return default if key is None else (None, default)

        if others and default is not MISSING:
            b.fail(TypeError(f"Cannot specify a default for {name}() with multiple positional arguments"))
        if others:
            best = functools.reduce(step, map(keyed, (first, *others)))
        else:
            items = Generator(
                lambda take, assigned: loops.for_each(b, first, lambda x: take(keyed(x)), loops.LoopInfo(assigned))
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
        return loops.fold(b, iterable, initial, step)
    problem = "reduce() of empty iterable with no initial value"
    return _without_start(b, iterable, step, lambda: b.fail(TypeError(problem)))
