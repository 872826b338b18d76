"""Stages as one plain Python function, which anfray compiles like any other. No source is generated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anfray.pipeline.stages import Stage
from anfray.targets import on

Values = dict[str, Any]
_SEQUENCES = (tuple, list, np.ndarray)

# The first argument of a ValueError, whose others are the stage's position and how many values it returned.
WRONG_COUNT = "a stage returned the wrong number of values"


def link(stages: list[Stage], outputs: list[str]) -> Callable[[Values], Values]:
    steps = tuple(
        (
            on(stage.target)(stage.function) if stage.target else stage.function,
            stage.positional,
            stage.keywords,
            stage.returns,
        )
        for stage in stages
    )
    wanted = tuple(outputs)

    # The compiler expands these loops and dissolves the dict, so that the stages are left calling one another.
    def pipeline(inputs: Values) -> Values:
        values = {**inputs}
        for index, (function, positional, keywords, returns) in enumerate(steps):
            result = function(*[values[name] for name in positional], **{key: values[name] for key, name in keywords})
            if len(returns) > 1:
                count = len(result) if isinstance(result, _SEQUENCES) else 1
                if count != len(returns):
                    raise ValueError(WRONG_COUNT, index, count)
            for position, name in enumerate(returns):
                values[name] = result if len(returns) == 1 else result[position]
        return {name: values[name] for name in wanted}

    return pipeline
