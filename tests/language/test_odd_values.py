"""Every use of every odd value is either refused, with no effect, or does what Python does."""

import contextlib
import inspect
import io
import re
import types
import warnings

import pytest
from odd_values import EVENTS, USES, VALUES

import anfray as af

IMMUTABLE = (int, str, bytes, tuple, range, slice, types.MethodType)  # An equal one will do for these.


def described(value):
    """Text that is the same for the two runs' own objects."""
    return type(value), re.sub("0x[0-9a-f]{6,}", "", repr(value))


def outcome(function, make):
    value, printed = make(), io.StringIO()
    EVENTS.count = 0
    with contextlib.redirect_stdout(printed), warnings.catch_warnings(action="ignore"):
        try:
            result = function(value, 1)
        except af.CompileError:
            return None if not EVENTS.count else "it ran the program's code and then refused"
        except Exception as error:
            result = TypeError if isinstance(error, TypeError) else type(error)
    is_itself = result is value and not isinstance(value, IMMUTABLE)
    return EVENTS.count, is_itself, described(result), described(printed.getvalue()), described(value)


@pytest.mark.parametrize("name", VALUES)
def test_every_use(name):
    faults = []
    for use in USES:
        actual = outcome(af.jit(use, strict=True, backend="reference"), VALUES[name])
        if actual is not None and actual != (expected := outcome(use, VALUES[name])):
            faults.append(f"{inspect.getsource(use).splitlines()[0].strip()} gave {actual}, not {expected}")
    assert not faults, "\n".join(faults)
