"""Built-ins that reduce an iterable to one value."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from anfray.boundary.structure import MISSING, UNBOUND
from anfray.frontend.builder import Builder
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import Action, each
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Union, Value
from anfray.frontend.values.iterators import Generator
from anfray.frontend.values.operators import ABS, operate, select
from anfray.frontend.values.protocols import truth
from anfray.frontend.values.queries import is_exactly, is_scalar
from anfray.frontend.values.types import class_of, flavor, type_of
from anfray.ir.types import BOOL, FLOAT, INT, Flavor
from anfray.ops import python


@rule(sum)
def _sum(b: Builder, iterable: Value, /, start: Value = 0) -> Value:
    if class_of(start) in (str, bytes):
        b.fail(TypeError("sum() can't sum strings"))
    if sys.version_info >= (3, 12):
        return _compensated_sum(b, iterable, start)
    return loops.fold(b, iterable, start, functools.partial(operate, b, "+"))


def _compensated_sum(b: Builder, iterable: Value, start: Value) -> Value:
    """From Python 3.12 on, `sum` carries the rounding error along for as long as it meets only Python's own floats."""

    def corrected(total: Value, error: Value) -> Value:
        if error is None or is_exactly(error, 0):
            return total
        usable = b.compute(python.and_, b.compute(python.ne, error, 0.0), b.call(math.isfinite, error))
        return select(b, usable, operate(b, "+", total, error), total)

    def add(total: Value, error: Value, item: Value) -> Value:
        """An error of None means that the sum has left Python's floats for good."""
        if type_of(item) == FLOAT and is_scalar(total) and flavor(total) is Flavor.EITHER and error is not None:
            b.guesses.keep_apart()
        if error is None or any(type_of(x) not in (BOOL, INT, FLOAT) for x in (total, item)):
            return operate(b, "+", corrected(total, error) if type_of(total) == FLOAT else total, item), None
        new = operate(b, "+", total, item)
        if type_of(total) != FLOAT or type_of(item) != FLOAT:
            return new, error
        is_larger = operate(b, ">=", operate(b, ABS, total), operate(b, ABS, item))
        larger, smaller = select(b, is_larger, total, item), select(b, is_larger, item, total)
        return new, operate(b, "+", error, operate(b, "+", operate(b, "-", larger, new), smaller))

    state = loops.fold(b, iterable, (start, 0.0), lambda state, item: each(b, (*state, item), add))
    return each(b, state, lambda total, error: corrected(total, error) if type_of(total) == FLOAT else total)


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
