"""Ufuncs that have no lowering run by their own C loops, with the library's types, layouts and errors."""

import math
import sys
import warnings

import numpy as np
import pytest
import scipy.special
from against_numpy import BROADCASTS, LAYOUTS, calls_of, check, define, numbers
from native_memory import live_buffers

import anfray as af
from anfray.boundary import ufunc_loops
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.library.registry import FUNCTIONS
from anfray.ir.types import array_type

CASES = """
    scipy.special.gammaln(a), scipy.special.erf(x), scipy.special.expit(z), scipy.special.jv(n, c), scipy.special.psi(3)
    scipy.special.xlogy(u[:, None], v), scipy.special.airy(a), scipy.special.beta(a, b.T.copy().T), scipy.special.erf(m)
    scipy.special.eval_legendre(i[:, None], v), scipy.special.betainc(2, 0.5, a), scipy.special.wofz(v * 1j)
    np.frexp(a), np.modf(x), np.ldexp(v, n), np.logaddexp2(a, 1), np.gcd(i, 6), np.bitwise_count(n), np.spacing(v[:0])
"""


def jit(function, **options):
    return af.jit(function, strict=True, **options)


def of(expression, parameters="x"):
    return define(f"def f({parameters}):\n    return {expression}\n")


def python_frames_in(compiled, *args):
    for _ in range(3):
        compiled(*args)
    frames = []
    sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_name) if event == "call" else None)
    try:
        compiled(*args)
    finally:
        sys.setprofile(None)
    return frames


@pytest.mark.parametrize(("dtype", "layout"), [("f8", "C"), ("f4", "F"), ("i2", "strided"), ("f8", "repeated rows")])
def test_results_are_the_librarys_to_the_bit(dtype, layout):
    check(CASES, calls_of(dtype, layout, [(3, 4), (5, 7), (1, 4)]), exact=True)


@pytest.mark.parametrize("dtype", ["c16", "c8", "f2"])
def test_numpys_ufuncs_on_dtypes_that_kernels_lack(dtype):
    check("np.sin(a), np.log(v[0]), np.arctanh(c[:, ::-1]), np.power(a, v), np.tanh(a.T)", calls_of(dtype), exact=True)


def test_every_ufunc_of_scipys_picks_the_loop_that_python_does():
    """Python's numbers are weak, so they leave the choice to the other arguments."""
    ufuncs = [name for name, each in vars(scipy.special).items() if isinstance(each, np.ufunc) and name[0] != "_"]
    rng, cases = np.random.default_rng(0), []
    for name in sorted(name for name in ufuncs if getattr(scipy.special, name).nin <= 3):
        cases.append(f"scipy.special.{name}({', '.join(rng.choice(list('nxhs'), getattr(scipy.special, name).nin))})")
    inputs = {"n": 2, "x": 0.5, "h": np.array([1, 3], "i2"), "s": np.array([0.25, 2], "f4")}
    for start in range(0, len(cases), 40):
        check(cases[start : start + 40], [inputs], "reference", exact=True)


@pytest.mark.parametrize("layout", [*LAYOUTS, *BROADCASTS])
def test_large_arrays_are_shared_out_whatever_their_strides(layout):
    function = of("scipy.special.xlogy(x, x[0] ** 2), scipy.special.erf(x[:, 1:])")
    x = (LAYOUTS | BROADCASTS)[layout](numbers((7, 41, 83)))
    np.testing.assert_equal(jit(function)(x), function(x))


def test_unaligned_arrays_and_shapes_that_clash():
    compiled, unaligned = jit(of("scipy.special.beta(x, y)", "x, y")), np.zeros(41, "u1")[1:].view("f8")
    unaligned[:] = 1, 2, 3, 4, 5
    np.testing.assert_equal(compiled(unaligned, unaligned), scipy.special.beta(unaligned, unaligned))
    for n in 4, 3:
        with pytest.raises(ValueError, match="broadcast"):
            compiled(np.ones(n), np.ones(2))


def in_a_loop(xs):
    total = 0.0
    for x in xs:
        total += scipy.special.gammaln(x) + scipy.special.erfinv(x / 9) + math.lgamma(x) + abs(np.sin(x * 1j))
        total += scipy.special.j0(xs)[0]
    return total


def test_a_loop_runs_no_python():
    xs, compiled = np.linspace(0.5, 3, 50), af.jit(in_a_loop)
    assert compiled(xs) == pytest.approx(in_a_loop(xs), rel=1e-14)
    assert not compiled.explain(xs).numpy_calls
    assert len(python_frames_in(compiled, xs)) < len(xs)


@pytest.mark.parametrize("x", [0.0, np.arange(20_000.0)[::-1].copy()], ids=["scalar", "threaded"])
def test_scipys_error_state_is_honoured_at_every_call(x):
    compiled = jit(of("scipy.special.gammaln(x)"))
    python_frames_in(compiled, x)
    before = live_buffers()
    with scipy.special.errstate(singular="raise"), pytest.raises(scipy.special.SpecialFunctionError):
        compiled(x)
    with scipy.special.errstate(singular="warn"), pytest.warns(scipy.special.SpecialFunctionWarning) as caught:
        compiled(x)
    assert caught[0].filename.startswith("<case") and live_buffers() == before
    np.testing.assert_equal(compiled(x), scipy.special.gammaln(x))


def test_a_loop_that_warns_by_itself_names_the_line():
    with pytest.warns(RuntimeWarning, match="truncated") as caught:
        jit(of("scipy.special.yn(x, 1.0)"))(1.5)
    assert caught[0].filename.startswith("<case")


@pytest.mark.parametrize("x", [1.5, np.full(1, 1.5)], ids=["scalar", "array"])
def test_an_exception_from_a_loop_is_raised(x, monkeypatch):
    monkeypatch.setattr(ufunc_loops, "_may_truncate", lambda ufunc, inputs: False)
    compiled = jit(of("scipy.special.kn(x, 2.0)"))
    assert not compiled.explain(x).numpy_calls
    before = live_buffers()
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="truncated"):
        compiled(x)
    assert live_buffers() == before


@pytest.mark.parametrize("name", ["gamma", "lgamma"])
def test_the_gamma_functions_are_cpythons(name):
    values = [*np.random.default_rng(0).normal(0, 20, 50).tolist(), 1 + 1e-9, 0.0, -3.0, 1e308, math.inf, math.nan]
    check(f"math.{name}(x)", [{"x": x} for x in values[:51]], exact=True)
    check(f"math.{name}(x)", [{"x": x} for x in values[51:]], exact=True)


def mixed(x):
    return scipy.special.jv(2, x), np.frexp(x), scipy.special.gammaln(x[0])


@pytest.mark.parametrize("options", [{"sink": False}, {"backend": "reference"}, {"target": "Ascend"}])
def test_they_run_wherever_they_are_placed(options):
    np.testing.assert_equal(jit(mixed, **options)(np.arange(5, dtype="f4")), mixed(np.arange(5, dtype="f4")))


def test_they_are_saved_and_loaded(tmp_path):
    jit(mixed).compile(np.arange(3)).save(tmp_path / "mixed")
    np.testing.assert_equal(af.load(tmp_path / "mixed")(np.arange(7)), mixed(np.arange(7)))


@pytest.mark.parametrize(
    "declared", [("f4", [None]), ("f8", [2]), ("f8", [None, None])], ids=["dtype", "length", "axes"]
)
def test_a_call_that_declares_another_result_does_not_reach_the_loop(declared):
    """A saved program may declare anything, and the loop would write as much as its operands have."""
    form = array_type(np.dtype(declared[0]), declared[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FUNCTIONS, np.vander, lambda b, x: call_python(b, "erf", scipy.special.erf, [x], forms=[form]))
        compiled = jit(of("np.vander(x)[0]"))
        for x in np.ones(3), np.ones(4000):
            with pytest.raises((TypeError, ValueError)):
                compiled(x)
