"""Strings, prints, and anfray's own markers."""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Callable

import numpy as np

from anfray.api import summary
from anfray.api.errors import Refusal
from anfray.api.targets import KINDS, on
from anfray.boundary.callbacks import print_to, warn_at
from anfray.boundary.classes import builtin
from anfray.frontend.builder import Builder
from anfray.frontend.constants import require_known
from anfray.frontend.library import numeric
from anfray.frontend.library.registry import method, rule, takes_unions
from anfray.frontend.values import text
from anfray.frontend.values.base import Value
from anfray.frontend.values.types import class_of


def _text_rule(function: Callable[..., str]) -> None:
    rule(function)(takes_unions(lambda b, *args: text.text(b, function, *args)))


def _string_method(name: str) -> None:
    method(str, name)(takes_unions(lambda b, /, *args, **kwargs: text.text(b, getattr(str, name), *args, **kwargs)))


for _function in str, repr, format, chr, bin, oct, hex:
    _text_rule(_function)
# The methods of a string that give another.
for _name in "format", "join", "center", "ljust", "rjust", "zfill", "lower", "upper", "replace", "strip":
    _string_method(_name)

rule(ord)(lambda b, character, /: b.evaluate(ord, require_known(b, character, "the character")))


@rule(builtin("print"))
@takes_unions
def _print(b: Builder, /, *args: Value, file: Value = None, **options: Value) -> None:
    if file is None or file is sys.stdout or file is sys.stderr:
        b.in_caller(print_to, "stderr" if file is sys.stderr else "stdout", *args, **options)
    else:
        b.in_caller(print, *args, file=file, **options)


@rule(warnings.warn)
def _warn(b: Builder, message: Value, category: Value = None, stacklevel: Value = 1) -> None:
    if issubclass(class_of(message), Warning):
        category = class_of(message)
    callers = b.location.stack()
    line = callers[max(1, min(numeric.known_index(b, stacklevel, "stacklevel"), len(callers))) - 1]
    b.in_caller(warn_at, message, UserWarning if category is None else category, line.filename, line.line)


def _logging_rule(function: Callable[..., None]) -> None:
    rule(function)(takes_unions(lambda b, /, *args, **kwargs: b.in_caller(function, *args, **kwargs)))


for _name in "debug", "info", "warning", "error", "critical", "log":
    _logging_rule(getattr(logging, _name))
    _logging_rule(getattr(logging.Logger, _name))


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
    name, number = require_known(b, target, "a target"), numeric.known_index(b, index, "a device's index")
    try:
        return on(name, number)
    except (TypeError, ValueError) as error:
        raise Refusal(str(error), f"name one of {', '.join(map(repr, KINDS))}") from None


@rule(np.errstate)
def _errstate(b: Builder, **settings: Value) -> Value:
    if any(setting not in ("ignore", "warn") for setting in settings.values()):
        raise Refusal("compiled code does not trap floating-point errors", "test the result with np.isfinite")
    return np.errstate
