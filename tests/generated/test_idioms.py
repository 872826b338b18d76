"""A fixed sample of programs of the idioms that the kernels' passes look for agrees with CPython."""

import random

import pytest

from . import idioms, oracle


@pytest.mark.parametrize(("target", "count"), [("CPU:0", 24), pytest.param("GPU", 1, marks=pytest.mark.gpu)])
def test_idioms_agree_with_cpython(target, count):
    for number in range(count):
        tree, expected = idioms.program(random.Random(number), number, target)
        with idioms.in_small_bands():
            found = oracle.check(tree, expected, "native", [oracle.Variant(True, "both")])
        assert found is None, oracle.report(tree, found)
