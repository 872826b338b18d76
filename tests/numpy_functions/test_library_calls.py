"""NumPy's and SciPy's functions that have no rule, and random numbers."""

import math
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy
from against_numpy import arguments, calls_of, cases_in, check, define, difference, function_of, outcome
from numpy_cases import LIBRARY
from oracle import front_end_cases

import anfray as af


@pytest.mark.parametrize(("backend", "layout"), [("reference", "F"), ("native", "C")])
def test_library_functions(backend, layout):
    cases = cases_in(LIBRARY)
    # Each of these has a result whose dtype depends on the values, which multiplies the paths of what follows.
    varying = [case for case in cases if any(name in case for name in ("eig", "emath", "roots", "sqrtm", "_close"))]
    check([case for case in cases if case not in varying], calls_of(layout=layout), backend, native=False)
    for case in varying:
        check([case], calls_of(layout=layout), backend, native=False)


def test_the_plan_lists_the_lines_left_to_the_library():
    cases = ["s @ v", "np.linalg.pinv(s)", "np.sort(v)", "scipy.special.softmax(v)", "np.random.zipf(2, n)"]
    inputs = arguments(3, 4)
    assert af.jit(function_of(cases, inputs)).explain(*inputs.values()).numpy_calls == [3, 5, 6]


@pytest.mark.parametrize("matrix", [np.zeros((3, 3)), np.ones((2, 3)), np.ones(3)], ids=["singular", "wide", "vector"])
def test_an_error_reaches_the_caller_with_its_line(matrix):
    f = af.jit(
        define("def f(a, invert):\n    if invert:\n        return np.linalg.inv(a)\n    return a\n"), strict=True
    )
    assert f(matrix, False) is matrix
    with pytest.raises(np.linalg.LinAlgError, match=r"<case \d+>:3"):
        f(matrix, True)


def test_a_result_whose_type_depends_on_the_data():
    matrices = np.ones((2, 3)), np.array([[1.0, 2, 3], [-1, 2, 3]]), -np.ones((2, 3))
    check("np.cov(a[a[:, 0] > 0]), np.squeeze(a[a[:, 0] > 0])", [{"a": each} for each in matrices], native=False)
    polynomials = [{"c": np.array(each)} for each in ([2.0, -3, 1], [2.0, 0, 1], [1.0, 0, 0])]
    for case in "np.polynomial.polynomial.polyroots(c)", "np.roots(c)", "np.poly(c * 1j)":
        check([case], polynomials, native=False)


def test_options_that_are_known_only_at_run_time():
    cases = """
        np.median(c, i[0], keepdims=m[0, 0]), np.unique(i, return_counts=m[0, 1]), np.rot90(a, i[2])
        np.linalg.matrix_power(np.eye(2, dtype=int), i[2]), np.polyder(v, i[1]), np.median(range(i[0] + 1))
    """
    for case in cases_in(cases):
        check([case], calls_of(), "reference", native=False)


def test_a_count_is_not_compiled_in():
    power = af.jit(define("def f(a, n):\n    return np.linalg.matrix_power(a, n)\n"))
    saved = power.compile(np.array([[1, 1], [1, 0]]), 2)
    assert [saved(np.array([[1, 1], [1, 0]]), n)[0, 1] for n in (10, 1, -1)] == [55, 1, 1]


@front_end_cases((np.arange(4), 3), (np.arange(4, dtype="f4"), 2), (np.arange(4), 0))
def test_lists_that_grow_as_arguments(v, n):
    totals, rows = [], [v]
    for k in range(n):
        totals.append(v[k] if k else 0.5)
        rows.append(v * k)
    return np.unique(totals), np.median(rows, axis=0), np.vstack(rows), math.prod(totals), np.r_[totals, 1]


@front_end_cases((np.ones(2, "f4"), 0), (np.ones(2, "f4"), 2))
def test_a_scalar_that_is_pythons_on_one_path_and_numpys_on_another(v, n):
    scale = 1.5
    for _ in range(n):
        scale = np.sqrt(scale)
    return np.select([v > 0], [v], scale)


def test_an_output_is_the_result():
    f, out = define("def f(a, out):\n    return np.median(a, 0, out=out)\n"), np.zeros(3)
    assert af.jit(f, strict=True)(np.ones((2, 3)), out) is out
    assert out.tolist() == [1, 1, 1]


def test_a_write_follows_a_layout_that_is_not_promised():
    source = "def f(a):\n    t = scipy.linalg.solve(a, a.T) * 2\n    t.reshape(-1)[1] = 0\n    return t\n"
    plain, a = define(source), arguments(3, 4)["s"]
    np.testing.assert_array_equal(af.jit(plain, strict=True)(a), plain(a))


def test_compiling_runs_no_library_function():
    cases = [case for case in cases_in(LIBRARY) if "scipy" in case or "linalg" in case]
    inputs, entered = arguments(3, 4), set()
    assert not isinstance(outcome(function_of(cases, inputs), inputs)[0], Exception)  # That imports the modules too.
    compiled = [af.jit(function_of([case], inputs), backend="reference", strict=True) for case in cases]
    sys.setprofile(lambda frame, event, arg: entered.add((frame.f_globals.get("__name__"), frame.f_code.co_name)))
    try:
        for function in compiled:
            function.explain(*inputs.values())
    finally:
        sys.setprofile(None)
    assert any(module == "anfray.frontend.declared.scipy_linalg" for module, _ in entered)
    assert not {each for each in entered if str(each[0]).startswith(("scipy", "numpy.linalg"))}


def test_a_call_to_numpy_imports_no_scipy(tmp_path):
    script = tmp_path / "median.py"
    script.write_text(
        "import sys, numpy as np, anfray as af\n"
        "def middle(v):\n    return np.median(v)\n"
        "print(af.jit(middle, backend='reference', strict=True)(np.arange(3.0)), 'scipy' in sys.modules)\n"
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True).stdout == "1.0 False\n"


class Noisy:
    calls = 0

    def __call__(self, x):
        Noisy.calls += 1
        return x


REFUSED = [
    "np.save(path, v)",
    "v.tofile(path)",
    "scipy.io.savemat(path, {'v': v})",
    "np.seterr(all='raise')",
    "np.set_printoptions(precision=1)",
    "np.apply_over_axes(lambda a, axis: a, v, 0)",
    "scipy.integrate.quad(noisy, 0, 1)",
    "np.vectorize(noisy)(v)",
    "np.nditer(v)",
    "np.sqrt(v, out=1)",
    "v.sum(nothing=1)",
    "np.sort(v.astype(str))",
    "np.piecewise(v, [v > 0], [noisy])",
    "scipy.spatial.distance.cdist([v], [v], np.negative)",
    "scipy.sparse.csr_array((v, [0, 1, 2, 3], [0, 4])) @ v",
    "scipy.interpolate.CubicSpline(v, v)(1.5)",
    "own.pdf(v)",
    "np.get_printoptions()",
    "own.rvs(3)",
    "scipy.cluster.vq.kmeans(v, 2)",
]


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_not_declared_is_refused_and_has_no_effect(case, tmp_path):
    own = scipy.stats.norm()
    own.random_state = np.random.default_rng(0)

    def state():
        return np.geterr(), np.get_printoptions(), str(np.random.get_state()), own.random_state.bit_generator.state

    before = state()
    f = define(f"def f(v):\n    return {case}\n", path=str(tmp_path / "out"), noisy=Noisy(), own=own)
    with pytest.raises(af.CompileError) as caught:
        af.jit(f, strict=True)(np.arange(4.0))
    assert caught.value.lineno == 2
    assert state() == before and not list(tmp_path.iterdir()) and Noisy.calls == 0


RANDOM = """
def f(v, n, rng, legacy):
    total = np.random.rand() + np.random.randn(n).sum() + np.random.sample()
    for _ in range(n):
        v += np.random.normal(0, 1, v.shape) + rng.standard_normal(len(v)) + SHARED.uniform(-1, n)
        if rng.random() < 0.5:
            total += legacy.randint(10) + np.random.choice(v)
    np.random.shuffle(v)
    rng.shuffle(v[1:])
    rng.random(out=v[:2])
    names = [1, 2, 3, n]
    np.random.shuffle(names)
    own = np.random.default_rng(n)
    same = np.random.default_rng(own)
    other = np.random.Generator(np.random.PCG64(n))
    drawn = own.integers(0, 9, size=(n, 2)), same.permutation(n), own.random(), other.choice(5, 2, p=np.full(5, 0.2))
    fitted = scipy.stats.norm.rvs(size=n), scipy.stats.expon.rvs(size=2, random_state=rng)
    if n > 3:
        np.random.seed(n)
    return total, names, drawn, fitted, np.random.permutation(v), rng.multivariate_normal(v[:2], np.eye(2))
"""


def draws(wrap):
    """Results, written arguments, and what each generator gives afterwards."""
    np.random.seed(1)
    rng, legacy, shared = np.random.default_rng(2), np.random.RandomState(3), np.random.default_rng(4)
    f, seen = wrap(define(RANDOM, SHARED=shared)), []
    for size, n in (4, 3), (4, 5), (6, 2):
        v = np.zeros(size)
        seen.append((f(v, n, rng, legacy), v, np.random.randn(), rng.random(), legacy.randn(), shared.random()))
    return seen


@pytest.fixture(autouse=True)
def global_generator_restored():
    state = np.random.get_state()
    yield
    np.random.set_state(state)


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_random_numbers_are_those_of_uncompiled_code(backend):
    assert difference(draws(af.jit(backend=backend, strict=True)), draws(lambda f: f)) is None


def test_generators_come_back_from_ray():
    with af.Runtime(["CPU"]):
        assert difference(draws(af.jit(strict=True)), draws(lambda f: f)) is None


def test_compiling_draws_nothing():
    rng, legacy, shared = np.random.default_rng(2), np.random.RandomState(3), np.random.default_rng(4)

    def states():
        return str([np.random.get_state(), rng.bit_generator.state, legacy.get_state(), shared.bit_generator.state])

    before = states()
    af.jit(define(RANDOM, SHARED=shared), strict=True).explain(np.zeros(4), 5, rng, legacy)
    assert states() == before


def test_the_callers_error_state_is_back_whenever_its_python_runs():
    """Library calls ignore floating-point errors, and a loop of them sets that only once."""
    seen, before = [], np.geterr()

    def stop(*args):
        seen.append(np.geterr())
        raise KeyboardInterrupt

    @af.jit(strict=True)
    def spin(x, trips):
        y = np.unwrap(x)[1]
        while trips != 0:
            trips, y = max(trips - 1, -1), y * 0.5 + 1
        return np.linalg.pinv(x.reshape(2, 2)), y

    with warnings.catch_warnings(action="error"):
        af.jit(lambda x: [np.unwrap(x) for _ in range(3)], strict=True)(np.array([np.inf, np.inf]))
    spin(np.ones(4), 3)
    seen.append(np.geterr())
    with pytest.raises(np.linalg.LinAlgError):
        spin(np.full(4, np.nan), 3)
    seen.append(np.geterr())
    earlier = signal.signal(signal.SIGVTALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            spin(np.ones(4), -1)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
    assert seen == [before] * 3
