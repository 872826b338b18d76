"""Comparing a compiled call with the same call in CPython: result, arguments afterwards, prints and exception."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import io
import traceback
import types
import warnings

import numpy as np
import pytest

import anfray as af

# Sunk and on the VM natively, and sunk on NumPy.
MODES = [{}, {"sink": False}, {"backend": "reference"}]


def assert_same(actual, expected, where="result", rtol=0):
    assert type(actual) is type(expected), f"{where}: {actual!r} is not of the type of {expected!r}"
    if isinstance(expected, np.ndarray | np.generic | float | complex):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
        if expected.dtype.kind in "fc":
            np.testing.assert_allclose(
                actual, expected, rtol=max(rtol, 8 * np.finfo(expected.dtype).eps), err_msg=where
            )
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=where)
    elif isinstance(expected, tuple | list):
        assert len(actual) == len(expected), where
        for position, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{where}[{position}]", rtol)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()), where, rtol)
    elif dataclasses.is_dataclass(expected) or isinstance(expected, types.SimpleNamespace):
        assert_same(vars(actual), vars(expected), where, rtol)
    elif not callable(expected):
        assert actual == expected, where


def observe(function, args, kwargs=None):
    printed = io.StringIO()
    result = error = None
    with contextlib.redirect_stdout(printed), warnings.catch_warnings(action="ignore"):
        try:
            result = function(*args, **(kwargs or {}))
        except af.CompileError:
            raise
        except Exception as raised:
            error = raised
    return types.SimpleNamespace(result=result, error=error, printed=printed.getvalue(), args=args)


def users_line(error, function):
    filename = inspect.unwrap(function).__code__.co_filename
    return [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename][-1]


class raises(tuple):
    """The arguments of a call that is meant to raise: `raises(IndexError, x, 3)`."""

    def __new__(cls, error, *args):
        call = super().__new__(cls, args)
        call.error = error
        return call


def agree(compiled, function, make_args, kwargs=None, error=None):
    """A call that raises has no result to compare, so it must declare its `error`."""
    expected, actual = observe(function, make_args(), kwargs), observe(compiled, make_args(), kwargs)
    if not isinstance(expected.error, error or type(None)):
        raise AssertionError(f"CPython raises {expected.error!r}, but the case declares {error}") from expected.error
    if type(actual.error) is not type(expected.error):
        raise AssertionError(f"expected {expected.error!r}, got {actual.error!r}") from actual.error
    if expected.error is not None:
        assert users_line(actual.error, function) == users_line(expected.error, function)
    assert_same(actual.result, expected.result)
    assert_same(actual.args, expected.args, "arguments")
    assert actual.printed == expected.printed
    return actual


def check(function, *calls, modes=MODES, some_raise=()):
    """Each call is a tuple of arguments. One compiled function takes them all, so later ones test its reuse.

    For a grid of arguments, `some_raise` declares the errors of all the calls at once. At least one must then return.
    """
    for options in modes:
        compiled, errors = af.jit(function, **{"strict": True} | options), []
        for args in calls or [()]:
            declared = getattr(args, "error", (*some_raise, type(None)))
            errors.append(agree(compiled, function, lambda args=args: copy.deepcopy(tuple(args)), error=declared).error)
        assert not some_raise or None in errors, "every call raises, so no result was compared"


def cases(*calls, **options):
    """Turns a program into a test of itself: `@cases((1,), (2,))` on `def test_x(n): ...`."""

    def decorate(function):
        def test():
            check(function, *calls, **options)

        return test

    return decorate


# For what only the front end could get wrong. Native code would take ten times as long to compile.
front_end_cases = functools.partial(cases, modes=[{"backend": "reference"}])


def marked_line(function, mark="# here"):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if mark in line)


def refused(function, *args, match):
    """The call is refused at the line marked `# here`, with its source and something to try."""
    with pytest.raises(af.CompileError, match=match) as caught:
        af.jit(function, strict=True)(*args)
    error = caught.value
    assert (error.filename, error.lineno) == (function.__code__.co_filename, marked_line(function))
    assert "# here" in str(error)
    assert "Try: " in str(error)
