"""Stages as one plain Python function, which anfray compiles like any other. No source is generated."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from anfray.api.targets import on
from anfray.pipeline.stages import Stage

_SEQUENCES = (tuple, list, np.ndarray)

# The first argument of a ValueError, whose others are the stage's name and how many values it returned.
WRONG_COUNT = "a stage returned the wrong number of values"


def link(
    stages: Sequence[Stage], inputs: Sequence[str], outputs: Sequence[tuple[str, bool]], *, bare: bool = False
) -> Callable[..., Any]:
    """It takes the inputs in order, and returns a tuple of the outputs or, with `bare`, the only one.

    Each output is a name, and whether it must be an array, as for a device to write it.
    """
    placed = [on(x.target)(x.function) if x.target and not x.each else x.function for x in stages]
    steps = tuple((f, x.positional, x.keywords, x.returns, x.each) for f, x in zip(placed, stages, strict=True))
    given, names = tuple(inputs), tuple(stage.name for stage in stages)
    # No bool is captured, as the compiler would leave its value to run time.
    wanted = tuple((name, "array" if is_array else "") for name, is_array in outputs)
    only = outputs[0][0] if bare else None

    # The compiler expands these loops and dissolves the dict, so that the stages are left calling one another.
    def pipeline(*arguments: Any) -> Any:
        values = {name: arguments[position] for position, name in enumerate(given)}
        for index, (function, positional, keywords, returns, each) in enumerate(steps):
            if each:
                parts = _for_each(function, positional, keywords, returns, each, values, names[index])
            else:
                result = function(*[values[x] for x in positional], **{key: values[x] for key, x in keywords})
                parts = parts_of(result, returns, names[index])
            for position, name in enumerate(returns):
                values[name] = parts[position]
        results = tuple([np.asarray(values[name]) if form else values[name] for name, form in wanted])
        return results if only is None else results[0]

    with suppress(ValueError):  # A saved program then takes its inputs by name too, if Python allows those names.
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in inputs]
        vars(pipeline)["__signature__"] = inspect.Signature(parameters)
    return pipeline


def parts_of(result: Any, returns: tuple[str, ...], stage: str) -> Any:
    """Something with an item for each name."""
    if len(returns) <= 1:
        return (result,)
    count = len(result) if isinstance(result, _SEQUENCES) else 1
    if count != len(returns):
        raise ValueError(WRONG_COUNT, stage, count)
    return result


def _for_each(function: Any, positional: Any, keywords: Any, returns: Any, each: Any, values: Any, stage: str) -> Any:
    """What a stage with `each` means, for plans and saved programs. A run shares its items among the devices."""
    rows = []
    for item in range(len(values[each[0]])):
        args = [values[name][item] if name in each else values[name] for name in positional]
        result = function(
            *args, **{key: values[name][item] if name in each else values[name] for key, name in keywords}
        )
        rows.append(parts_of(result, returns, stage))
    return [[row[position] for row in rows] for position, _ in enumerate(returns)]
