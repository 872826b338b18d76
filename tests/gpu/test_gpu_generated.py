"""On a card: random programs, on arrays so large that many blocks share the work and a missing barrier would show.

GPU_TEST_SEEDS=100:400 runs others, and more.
"""

import os
import random

import numpy as np
import pytest
from generated import guards, oracle, programs
from kernels import random_array_programs

import anfray as af

pytestmark = pytest.mark.gpu
each_seed = pytest.mark.parametrize("seed", range(*map(int, os.environ.get("GPU_TEST_SEEDS", "0:8").split(":"))))


class LargeWriter(programs.Writer):
    def calls(self):
        return [(self.pick([2500, 8300]), self.pick([4, 9, 30]), *call[2:]) for call in super().calls()[:3]]


@each_seed
def test_generated_programs_on_large_arrays(seed, monkeypatch):
    monkeypatch.setattr(guards, "MOST", 1 << 20)
    below, expected = random.Random(seed).randrange, []
    while not any(outcome.error is None for outcome in expected):
        source = LargeWriter(below, ["GPU"]).module()
        expected = oracle.expected_outcomes(tree := oracle.parse(source)) if programs.length(source) <= 40 else []
    found = oracle.check(tree, expected, "native", [oracle.Variant(True, "both")])
    assert found is None, oracle.report(tree, found)


@each_seed
def test_random_views_writes_and_reductions(seed, tmp_path):
    source, scope = random_array_programs.Writer(seed).source, {"np": np}
    (path := tmp_path / "program.py").write_text(source)
    exec(compile(source, str(path), "exec"), scope)
    compiled, rng = af.jit(scope["program"], target="GPU", strict=True), random.Random(seed)
    for shape in rng.sample([(301, 300), (40, 700), (30_000, 5), (5, 9000), (2100, 2050), (130, 97)], 3):
        a, b = np.random.default_rng(seed).integers(-9, 10, (2, *shape))
        k = rng.choice((1, 2, 3))
        both = (oracle.observe(each, (a.copy(), b.copy(), b[0] - a[0], k)) for each in (scope["program"], compiled))
        found = oracle.difference(*both)
        assert found is None, f"{shape}, k={k}: {found}\n{source}"
