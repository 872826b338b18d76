"""A card and a CPU share an array."""

import numpy as np
import pytest
from oracle import assert_same

import anfray as af
from benchmarks.spread_workloads import SPREAD

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", SPREAD)
def test_a_card_takes_its_share_of_a_workload(name):
    function, args, positions = SPREAD[name](0.01)
    args = (*args[:-1], 3)
    with af.Runtime(["GPU", "CPU"], ray=None) as rt:
        given = [rt.put(x, ["GPU", "CPU"]) if at in positions else x for at, x in enumerate(args)]
        result = af.jit(function, strict=True)(*given)
        assert rt.stats()["exchanges"] and rt.stats()["GPU:0.launches"]
        assert_same(result, function(*args), rtol=1e-9)
        assert_same([np.asarray(x) for x in given], [np.asarray(x) for x in args], rtol=1e-9)
