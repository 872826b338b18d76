"""Arithmetic on which the supported releases of Python disagree. It must be that of the one that is running."""

import itertools
import operator
from math import inf, nan

import pytest
from oracle import observe

import anfray as af

REALS = 0.0, -0.0, 2.5, inf, nan
COMPLEXES = 0j, complex(-0.0, -0.0), 1j, 1.5 - 2j, complex(inf, 1), complex(nan, inf), complex(1e308, 1e308)


def differences(function, calls):
    """By `repr`, which shows the sign of a zero."""

    def shown(function, args):
        seen = observe(function, args)
        return repr(seen.result), type(seen.error)

    compiled = af.jit(function, strict=True)
    return [(args, got) for args in calls if (got := shown(compiled, args)) != shown(function, args)]


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_complex_numbers_with_zeros_and_infinities(op):
    pairs = itertools.product([*REALS, -3, *COMPLEXES], repeat=2)
    assert differences(lambda x, y: op(x, y), [pair for pair in pairs if complex in map(type, pair)]) == []


def test_whole_powers_of_complex_numbers():
    assert differences(lambda x, n: x**n, itertools.product(COMPLEXES, [-3, 0, 2, 5])) == []


def test_sum_carries_rounding_errors_as_python_does():
    calls = itertools.product([2**53 + 1, 1e100, 1e100 + 1e100j], [1, 0.3, 1 + 1j])
    assert differences(lambda x, y: sum([0.1, x, y, 0.2, -x]), calls) == []
