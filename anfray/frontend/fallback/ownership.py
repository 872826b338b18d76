"""Which files are the user's own. Only their functions get twins, and a reason is given only at their lines."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import site
import sysconfig
from typing import Any

from anfray.api.errors import MOVE_IT_OUT, CompileError

_ANFRAY = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_PACKAGES = {*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")}
_INSTALLED = sorted({*_PACKAGES, sysconfig.get_path("stdlib"), sysconfig.get_path("platlib")}, key=len, reverse=True)


def _package_of(filename: str) -> str | None:
    """The folder or file of the installed package that has this file, if any."""
    if filename.startswith((_ANFRAY + os.sep, "<frozen")):
        return _ANFRAY
    folder = next((each for each in _INSTALLED if filename.startswith(each + os.sep)), None)
    return folder and os.path.join(folder, filename[len(folder) + 1 :].partition(os.sep)[0])


class Ownership:
    """The user's files are those that are not installed, and those of the package that the jitted function is in."""

    def __init__(self, function: Any) -> None:
        while isinstance(function := inspect.unwrap(function), functools.partial):
            function = function.func
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        self._own = {None, code and _package_of(code.co_filename)} - {_ANFRAY}

    def is_users(self, filename: str) -> bool:
        return _package_of(filename) in self._own

    def in_users_terms(self, refusal: CompileError) -> CompileError:
        """What is wrong inside a library is nothing that its users can change, so this names their call of it."""
        for inner, outer in itertools.pairwise(refusal.args[2].stack()):
            if self.is_users(inner.filename):
                break
            if self.is_users(outer.filename):
                problem = f"{inner.function}() is a library's, and cannot be compiled"
                return CompileError(problem, MOVE_IT_OUT, outer)
        return refusal
