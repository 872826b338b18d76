"""Strings, prints, and anfray's own markers."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anfray import summary
from anfray.errors import Refusal
from anfray.frontend import numeric, text
from anfray.frontend.builder import Builder
from anfray.frontend.inputs import builtin
from anfray.frontend.registry import rule, takes_unions
from anfray.frontend.values import (
    Value,
)
from anfray.targets import on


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
