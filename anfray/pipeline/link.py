"""Stages as one plain Python function, which anfray compiles like any other. No source is generated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anfray.pipeline.stages import Stage
from anfray.targets import on

Values = dict[str, Any]


class WrongResultCount(ValueError):
    """Its arguments are the stage's position in the program, and how many values it returned."""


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
            if len(returns) > 1 and len(result) != len(returns):
                raise WrongResultCount(index, len(result))
            for position, name in enumerate(returns):
                values[name] = result if len(returns) == 1 else result[position]
        return {name: values[name] for name in wanted}

    return pipeline
