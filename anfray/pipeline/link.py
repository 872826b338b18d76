"""Stages as one plain Python function, which anfray compiles like any other. No source is generated."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from anfray.api.targets import on
from anfray.pipeline.data.outputs import Output
from anfray.pipeline.stages import Stage

_SEQUENCES = (tuple, list, np.ndarray)

# The first argument of a ValueError, whose others are the stage's position and how many values it returned.
WRONG_COUNT = "a stage returned the wrong number of values"


def link(stages: list[Stage], inputs: list[str], outputs: list[Output], *, bare: bool = False) -> Callable[..., Any]:
    """It takes the inputs in order, and returns a tuple of the outputs or, with `bare`, the only one."""
    placed = [on(stage.target)(stage.function) if stage.target else stage.function for stage in stages]
    steps = tuple((function, x.positional, x.keywords, x.returns) for function, x in zip(placed, stages, strict=True))
    given = tuple(inputs)
    # No bool is captured, as the compiler would leave its value to run time.
    wanted = tuple((output.name, output.device) for output in outputs)
    only = outputs[0].name if bare else None

    # The compiler expands these loops and dissolves the dict, so that the stages are left calling one another.
    def pipeline(*arguments: Any) -> Any:
        values = {name: arguments[position] for position, name in enumerate(given)}
        for index, (function, positional, keywords, returns) in enumerate(steps):
            result = function(*[values[name] for name in positional], **{key: values[name] for key, name in keywords})
            if len(returns) > 1:
                count = len(result) if isinstance(result, _SEQUENCES) else 1
                if count != len(returns):
                    raise ValueError(WRONG_COUNT, index, count)
            for position, name in enumerate(returns):
                values[name] = result if len(returns) == 1 else result[position]
        # A device writes only arrays.
        results = tuple([np.asarray(values[name]) if device else values[name] for name, device in wanted])
        return results if only is None else results[0]

    with suppress(ValueError):  # A saved program then takes its inputs by name too, if Python allows those names.
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in inputs]
        vars(pipeline)["__signature__"] = inspect.Signature(parameters)
    return pipeline
