"""Strings, prints, and anfray's own markers."""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from anfray.api import summary
from anfray.api.errors import Refusal
from anfray.api.targets import on
from anfray.frontend import numeric, text
from anfray.frontend.builder import Builder
from anfray.frontend.inputs import builtin
from anfray.frontend.registry import rule, takes_unions
from anfray.frontend.values import Value, class_of


def _text_rule(function: Callable[..., str]) -> None:
    rule(function)(takes_unions(lambda b, *args: text.text(b, function, *args)))


for _function in str, repr, format, chr, bin, oct, hex:
    _text_rule(_function)
rule(ord)(lambda b, character, /: b.evaluate(ord, b.require_known(character, "the character")))


def _print_to(stream: str, /, *args: Any, **kwargs: Any) -> None:
    print(*args, file=getattr(sys, stream), **kwargs)


@rule(builtin("print"))
@takes_unions
def _print(b: Builder, /, *args: Value, file: Value = None, **options: Value) -> None:
    if file is None or file is sys.stdout or file is sys.stderr:
        b.in_caller(_print_to, "stderr" if file is sys.stderr else "stdout", *args, **options)
    else:
        b.in_caller(print, *args, file=file, **options)


@rule(warnings.warn)
def _warn(b: Builder, message: Value, category: Value = None, stacklevel: Value = 1) -> None:
    if issubclass(class_of(message), Warning):
        category = class_of(message)
    callers = b.location.stack()
    line = callers[max(1, min(numeric.known_index(b, stacklevel, "stacklevel"), len(callers))) - 1]
    b.in_caller(_warn_at, message, category or UserWarning, line.filename, line.line)


def _warn_at(message: Any, category: type[Warning], filename: str, line: int) -> None:
    """With the module's own record of what has been shown, as if its code had warned."""
    modules = (vars(module) for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    scope: dict[str, Any] = next(
        (each for each in modules if each.get("__file__") == filename), {"__name__": "__main__"}
    )
    shown = scope.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, filename, line, scope["__name__"], shown)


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
