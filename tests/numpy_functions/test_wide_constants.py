"""Constant Python ints that no int64 holds, where they meet arrays and NumPy's scalars."""

import numpy as np
import pytest
from against_numpy import cases_in, check, difference, function_of, outcome

import anfray as af

ELEMENTS = np.array([0, 5, 2**63 + 5, 2**64 - 1], np.uint64)

NATIVE = """
a < K, K <= a, a == K, K in a, a[1] > K, a * K, a & K, a[3] % K, np.minimum(a, K), np.logical_and(a, K)
np.clip(a, 1, K), np.clip(a, -K, K), a.clip(max=K), np.clip(a, 0.5, K), np.full(2, K, a.dtype), np.less(K, 1), a[K]
t = a.copy(); t[1:] = K; t
"""

# NumPy makes arrays of objects for these.
PYTHONS = "np.searchsorted(a, K), np.array([K, 1.5]).dtype, np.mean([K, 2]), np.linspace(0, K, 3), np.equal(a, [K])"


@pytest.mark.parametrize("number", [2**64 - 2, -(2**70), 10**30])
@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint64", "float32"])
def test_native_uses(number, dtype):
    backend = "native" if dtype == "uint64" else "reference"
    check(NATIVE.replace("K", f"({number})"), [{"a": ELEMENTS.astype(dtype)}], backend)


@pytest.mark.parametrize("case", cases_in(PYTHONS.replace("K", "10**30")))
@pytest.mark.with_python
@pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")
def test_uses_that_python_runs(case):
    plain = function_of([case], ["a"])
    (got, _), (expected, _) = (outcome(each, {"a": ELEMENTS}) for each in (af.jit(plain), plain))
    assert difference(got, expected) is None


def test_clip_ignores_a_run_time_bound_beyond_the_dtype():
    calls = [{"a": ELEMENTS.astype("uint8"), "n": n} for n in (-1, 4, 256, 2**63 - 1)]
    check("np.clip(a, -n, n), np.clip(a, 300.5, n), np.clip(a.astype('uint64'), -n, n)", calls)
