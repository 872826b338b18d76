"""Calls on which the supported releases of NumPy disagree. Each must do what the installed one does."""

import functools

import numpy as np
import pytest
from against_numpy import check, difference, function_of

import anfray as af
from anfray.backends import cache
from anfray.frontend.library import probes

INPUTS = {
    "f": np.float32([4, 0.25, -0.0, -np.inf]),
    "i": np.int8([1, 0, 100]),
    "u": np.uint64([2**60 + 1, 0]),
    "c": np.array([0, 2j, complex(np.inf, 1)]),
    "m": np.array([True, False]),
    "one": np.array([1.5]),
    "none": np.zeros(0),
    "half": np.float64(0.5),
    "two": np.int64(2),
    "n": 300,
    "inf": np.inf,
}
CASES = {
    "powers": """
        f**half, f ** np.array(0.5), f**two, f ** -np.float64(1), f ** (half - half)
        f ** (half + half), f ** (half * 6), np.power(f, half)
        i**two, i ** (two + 1), i ** np.float32(two), m**2, m**2.0, m**two, np.power(f, 0.5), c**-1, np.reciprocal(c)
    """,
    "Python's scalars": """
        np.where(i, i, n), np.where(i, i, 300), np.where(u, u, -1), np.where(i, i, n - 200)
        np.add.outer(i, 1), np.add.outer(0.5, f), np.add.outer(i, n), np.add.outer(n, 1)
        t = i.copy(); np.add.at(t, [0, 0], n); t
        t = u.copy(); np.subtract.at(t, [0], 1); t
        t = f.copy(); np.multiply.at(t, [0, 0], 0.1); t
        t = f.copy(); np.copyto(t, 1, "no"); t
    """,
    "arrays as scalars": """
        float(one), int(one[None]), math.sqrt(one), float(f), np.float64(one), np.float64(f), bool(none), bool(one)
        t = f.copy(); t[0] = one; t
        t = f.copy(); t[0] = i; t
        t = c.copy(); t[0] = i; t
        t = m.copy(); t[1] = one; t
        [4, 5][m[0]], f[m[0] :]
    """,
    "sequences of no numbers": """
        np.dot((), i[:0]), np.dot(i[:0], []), np.inner([[]], f[:0]), np.inner(f[:0], ()), np.vdot([], m[:0])
        np.dot([none], i[:0]), np.dot((), two), np.dot(range(0), i[:0]), np.vdot(i[:0], ()), np.dot((), ())
        np.array(range(0)), np.sum(range(n, 0)), np.array([range(n - 300)]), i[range(n - 300)], np.array(range(n)) * 2
        t = [x for x in i if x > n]; np.dot(t, i[:0]), np.dot(i[:0], t)
        t = [x for x in f if x < n]; np.dot(t, m[[0, 0, 1, 1]])
    """,
    "others": """
        np.cross(i[:2], i), np.cross(f[:2], f[:2]), np.linspace(inf, inf, 3), np.linspace(-inf, inf, 3), +m
        np.linalg.norm(none, np.inf), np.interp(none, none, none), np.interp(one, none, none), np.count_nonzero(i)
        np.size(f, (0,)), np.take_along_axis(f, i[:2]), i.round()
    """,
}


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("group", CASES)
def test_the_installed_release_is_followed(group, backend):
    check(CASES[group], [INPUTS], backend, native=False)


@pytest.fixture
def later_release(monkeypatch):
    """The installed NumPy, as if it were later than any that was tested. Gives the record, to be changed."""
    record = dict(probes.recorded())
    monkeypatch.setattr(probes, "_is_untested", lambda: True)
    monkeypatch.setattr(probes, "recorded", lambda: record)
    monkeypatch.setattr(probes, "_has_changed", probes._has_changed.__wrapped__)
    monkeypatch.setattr(probes, "digest", functools.cache(probes.digest))
    return record


USES = {
    "numpy.where": "np.where(f, f, 1)",
    "numpy.percentile": "np.percentile(f, 50)",
    "numpy.exp": "np.exp(f)",
    "numpy.add.outer": "np.add.outer(f, f)",
    "numpy.random.Generator.poisson": "np.random.default_rng(1).poisson(f)",
    "numpy.lib._index_tricks_impl.nd_grid.__getitem__": "np.mgrid[0:3]",
    "ndarray.sum": "f.sum()",
    "ndarray.T": "f.T",
    "operator.pow": "f**2",
    "operator.getitem": "f[1:]",
    "builtins.float": "float(f[0])",
}


@pytest.mark.with_python
@pytest.mark.parametrize("name", USES)
def test_python_runs_what_a_later_release_has_changed(name, later_release, monkeypatch):
    monkeypatch.setattr("anfray.backends.cache.write", lambda key, value: None)
    inputs = {"f": np.array([1.0, 2.0])}
    assert name in later_release
    later_release.update({each: probes.digest(each) for each in (name, "operator.getitem")})
    check([USES[name]], [inputs], "reference")

    later_release[name] = "something else"
    function = function_of([USES[name]], inputs)
    with pytest.raises(af.CompileError, match=f"{name} does not behave in NumPy {np.__version__} as in"):
        af.jit(function, strict=True)(*inputs.values())
    assert difference(af.jit(function)(*inputs.values()), function(*inputs.values())) is None


def test_a_function_without_a_record_is_not_trusted_in_a_later_release(later_release):
    del later_release["numpy.sum"]
    with pytest.raises(af.CompileError, match=r"numpy\.sum does not behave"):
        af.jit(function_of(["np.sum(f)"], "f"), strict=True)(np.ones(2))


def test_the_record_is_of_the_newest_release_and_shows_how_older_ones_differ():
    is_newest = np.__version__ == probes.NEWEST_TESTED
    names = probes.recorded() if is_newest else ["numpy.tanh", "numpy.add.at", "numpy.linspace"]
    changed = [name for name in names if probes.digest(name) != probes.recorded()[name]]
    assert changed == ([] if is_newest else ["numpy.add.at", "numpy.linspace"]), "run scripts/record_probes.py"


def test_no_code_is_carried_to_another_release(monkeypatch):
    before = cache.software_key()
    monkeypatch.setattr(np, "__version__", "2.99.0")
    assert cache.software_key.__wrapped__() != before
