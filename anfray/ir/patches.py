"""Keeping the compiler itself from being changed by a program that patches NumPy or the standard library.

The compiler builds its tables from these modules, and computes with them. While it runs, a patched module gives
anfray's own code what it held at first. Other code, and `vars`, still see the patch.
"""

from __future__ import annotations

import builtins
import cmath
import functools
import itertools
import logging
import math
import operator
import sys
import warnings
from operator import is_ as _is
from types import ModuleType
from typing import Any

import numpy as np

_WHOLE = (np, np.linalg, math, cmath, operator, functools, itertools)
_LOGGING = ("debug", "info", "warning", "error", "critical", "log")
_ORIGINALS: dict[ModuleType, dict[str, Any]] = {
    **{module: {name: x for name, x in vars(module).items() if name[0] != "_"} for module in _WHOLE},
    warnings: {"warn": warnings.warn},
    logging: {name: getattr(logging, name) for name in _LOGGING},
}
_BUILTINS = dict(vars(builtins))
# Tools replace these, and the compiler calls none of them.
_NOT_RELIED_ON = frozenset(("print", "input", "open", "help", "exit", "quit", "breakpoint", "display", "get_ipython"))


def original(module: ModuleType, name: str, *default: Any) -> Any:
    """What it held when anfray was imported, if it is one that the compiler relies on. Otherwise what it holds."""
    originals = _BUILTINS if module is builtins else _ORIGINALS.get(module, {})
    return originals[name] if name in originals else getattr(module, name, *default)


class _Shielded(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if name in _ORIGINALS[self] and sys._getframe(1).f_globals.get("__name__", "").startswith("anfray."):
            return _ORIGINALS[self][name]
        return super().__getattribute__(name)


def _patched(module: ModuleType, originals: dict[str, Any]) -> list[str]:
    now = vars(module)
    if all(map(_is, map(now.get, originals), originals.values())):  # Three times as quick, and every compile asks.
        return []
    return [name for name, value in originals.items() if now.get(name) is not value]


def shield() -> None:
    for module, originals in _ORIGINALS.items():
        if type(module) is ModuleType and _patched(module, originals):
            module.__class__ = _Shielded


def unshield() -> None:
    for module in _ORIGINALS:
        if type(module) is _Shielded:
            module.__class__ = ModuleType  # type: ignore[assignment]


def patched_builtins() -> list[str]:
    """Nothing can hide these from the compiler."""
    names = _patched(builtins, _BUILTINS)
    return [name for name in names if name.islower() and name[0] != "_" and name not in _NOT_RELIED_ON]
