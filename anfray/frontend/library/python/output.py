"""Strings, prints, and anfray's own markers."""

from __future__ import annotations

import builtins
import functools
import logging
import sys
import warnings
from collections.abc import Callable
from enum import Enum

import numpy as np

from anfray.api import summary
from anfray.api.errors import Refusal
from anfray.api.targets import KINDS, on
from anfray.boundary.callbacks import print_to, report_from
from anfray.frontend.builder import Builder
from anfray.frontend.constants import require_known
from anfray.frontend.flow.control import each
from anfray.frontend.library import numeric
from anfray.frontend.library.registry import method, rule, takes_unions
from anfray.frontend.trials import require_no_effects
from anfray.frontend.values import text
from anfray.frontend.values.base import Ref, Value
from anfray.frontend.values.queries import is_known
from anfray.frontend.values.types import class_name
from anfray.ir.patches import original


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


def _needs_compiling(b: Builder, shown: Value) -> bool:
    """An object that stands for itself is shown by its own code, as the caller's process has the real one."""
    return (not is_known(shown) or isinstance(shown, Enum)) and text.has_users_objects(b, shown)


@rule(original(builtins, "print"))
@takes_unions
def _print(b: Builder, /, *args: Value, file: Value = None, **options: Value) -> None:
    def to(file: Value) -> None:
        if file is None or file is sys.stdout or file is sys.stderr:
            b.in_caller(print_to, "stderr" if file is sys.stderr else "stdout", *args, **options)
        elif is_known(file):
            b.in_caller(original(builtins, "print"), *args, file=file, **options)
        else:
            raise Refusal(f"printing to a {class_name(file)} cannot be compiled", "call its write() method")

    args = tuple(text.text(b, str, arg) if _needs_compiling(b, arg) else arg for arg in args)
    each(b, [file], to)


def _report(function: Callable[..., None], b: Builder, /, *args: Value, **kwargs: Value) -> None:
    """A warning or a log record. Python turns its arguments into strings only if somebody wants them."""
    if require_known(b, kwargs.get("stack_info", False), "stack_info"):
        raise Refusal("compiled code has no frames for stack_info to show", "leave it out")
    for arg in args:
        if _needs_compiling(b, arg):
            for convert in str, repr:
                shown = functools.partial(text.text, b, convert, arg)
                require_no_effects(b, shown, "showing this argument", on_a_device=False)
    b.in_caller(report_from, b.location, function, *(_itself_if_up_to_date(b, arg) for arg in args), **kwargs)


def _itself_if_up_to_date(b: Builder, value: Value) -> Value:
    """An object of the caller's is, unless it holds an array, whose latest elements a device may have."""
    return text.itself(value) if isinstance(value, Ref) and value.is_callers and not b.heap.nodes_in(value) else value


@rule(warnings.warn)
@takes_unions
def _warn(b: Builder, message: Value, category: Value = None, stacklevel: Value = 1) -> None:
    _report(warnings.warn, b, message, category, stacklevel=stacklevel)


for _name in "debug", "info", "warning", "error", "critical", "log":
    for _logs in getattr(logging, _name), getattr(logging.Logger, _name):
        rule(_logs)(takes_unions(functools.partial(_report, _logs)))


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
    warns_of_underflow = settings.get("under", settings.get("all")) == "warn"  # By default, NumPy does not.
    if warns_of_underflow or any(setting not in ("ignore", "warn") for setting in settings.values()):
        raise Refusal("compiled code does not trap floating-point errors", "test the result with np.isfinite")
    return np.errstate
