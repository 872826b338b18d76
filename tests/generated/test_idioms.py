"""A fixed sample of programs of the idioms that the kernels' passes look for agrees with CPython."""

import random

import pytest

from . import idioms, oracle


@pytest.mark.parametrize(
    ("target", "kind"),
    [*(("CPU:0", kind) for kind in idioms.KINDS), pytest.param("GPU", "masks", marks=pytest.mark.gpu)],
)
def test_idioms_agree_with_cpython(target, kind):
    for turn in range(2):
        number = turn * len(idioms.KINDS) + list(idioms.KINDS).index(kind)
        tree, expected = idioms.program(random.Random(number), number, target)
        with idioms.in_small_bands():
            found = oracle.check(tree, expected, "native", [oracle.Variant(True, "both")])
        assert found is None, oracle.report(tree, found)
