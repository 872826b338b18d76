"""Helpers for tests of functions that Python runs, with compiled pieces."""

import collections
import contextlib
import linecache
import os
import sys
from unittest import mock

from anfray.api.errors import LeftToPython
from anfray.driver import lenient
from anfray.driver.outlined import Outlined
from anfray.frontend.fallback import gain
from anfray.outline import plans


class Bag(set):
    """Only Python can use one."""


class CompilerFailed(BaseException):
    """No handler in the program under test catches it."""


def _raise(where):
    raise CompilerFailed(where)


@contextlib.contextmanager
def every_piece_pays(*, even_with_calls_of_python=False):
    """Each piece is compiled when it is first reached, however small, and a fault of the compiler's is not hidden."""
    free = {"_ENTERING": 0, "_WORTH_COMPILING": 0, "cost_of_scanning": lambda items: 0}
    with (
        mock.patch.multiple(plans, **free),
        mock.patch.object(gain, "_CALL_OF_PYTHON", 0 if even_with_calls_of_python else gain._CALL_OF_PYTHON),
        mock.patch.object(lenient, "_log_failure", _raise),
    ):
        yield


@contextlib.contextmanager
def pieces_entered():
    """Gives a count of the entries into compiled pieces, by the text of the line where each starts."""
    entries, compile_piece = collections.Counter(), Outlined.compile

    def counted(self, piece, *options):
        compiled = compile_piece(self, piece, *options)

        def run(*args):
            try:
                return compiled(*args)
            except LeftToPython:
                entries[piece.entrance.location.text] -= 1
                raise
            finally:
                entries[piece.entrance.location.text] += 1

        return run

    with mock.patch.object(Outlined, "compile", counted):
        yield entries


def python_visits(function, *args, mark="# hot"):
    """The call's result, and how often the interpreter came to the lines with this mark, in any of their forms."""
    visits = 0

    def trace(frame, event, argument):
        nonlocal visits
        visits += event == "line" and mark in linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        return trace if frame.f_code.co_filename.startswith(os.path.dirname(__file__)) else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        return function(*args), visits
    finally:
        sys.settrace(earlier)
