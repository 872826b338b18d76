"""On a card: the cases that hold the CPU's operations to NumPy."""

import functools
import itertools

import numpy as np
import pytest
from numpy_functions.against_numpy import LAYOUTS, calls_of, cases_in, check
from numpy_functions.numpy_cases import ARITHMETIC, MOVES, PROMOTIONS, RANGES, SIGNED, SPECIAL

import anfray as af

pytestmark = pytest.mark.gpu

GROUPS = MOVES | ARITHMETIC | {"signed": SIGNED, "ranges": RANGES}
KINDS = itertools.islice(itertools.cycle(itertools.product(["f8", "i4", "f4"], LAYOUTS)), 3, None, 5)


@pytest.fixture(autouse=True)
def on_gpu(monkeypatch):
    monkeypatch.setattr(af, "jit", functools.partial(af.jit, target="GPU", strict=True))


def check_in_pieces(text, calls, **how):
    """NVRTC's time grows faster than a kernel's length."""
    cases = cases_in(text)
    for start in range(0, len(cases), 16):
        check(cases[start : start + 16], calls, native=False, **how)


@pytest.mark.parametrize(("group", "kind"), list(zip(GROUPS, KINDS, strict=False)), ids=list(GROUPS))
def test_numpys_functions(group, kind):
    check_in_pieces(GROUPS[group], calls_of(*kind), exact=group in MOVES or group == "ranges")


@pytest.mark.parametrize("dtype", ["u1", "u8"])
def test_promotion(dtype):
    check_in_pieces(PROMOTIONS, calls_of(dtype)[:1])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_values(dtype):
    values = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2.5, -0.75, 1e-40, 3e38], dtype)
    check_in_pieces(SPECIAL, [dict(zip("ab", np.meshgrid(values, values), strict=True), n=2, x=1.5)], exact=True)
