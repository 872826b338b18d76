"""The rule of every operation agrees with finite differences. The NumPy cases are those that test the forward pass."""

import math
import re

import numpy as np
import pytest
from differences import slope, weighted
from numpy_functions.against_numpy import arguments, cases_in, define, function_of
from numpy_functions.numpy_cases import ARITHMETIC, MOVES, SIGNED

import anfray as af
from anfray.ir.types import FLOAT
from anfray.ops import elementwise, installed, python

FLOATS = "abvucszx"
# Single precision is too coarse for differences. Lists that grow, and a write to what may be a copy, are refused.
UNFIT = re.compile(r"float32|tolist|ndindex|ndenumerate|t\.T\.reshape")


def disagreement(cases, calls, backend):
    results, names = function_of(cases, calls[0]), list(calls[0])

    def loss(*args):
        return weighted(results(*args))

    positions = tuple(names.index(name) for name in names if name in FLOATS)
    compiled = af.grad(af.jit(loss, backend=backend), positions)
    for args in (tuple(call.values()) for call in calls):
        for position, gradient in zip(positions, compiled(*args), strict=True):
            direction = np.random.default_rng(position).normal(size=np.shape(gradient))
            found, expected = np.sum(gradient * direction), slope(loss, args, position, direction, 1e-5)
            if not math.isclose(found, expected, rel_tol=1e-6, abs_tol=1e-6):
                return f"by {names[position]}: {found} instead of {expected}"
    return None


def check(cases, calls, backend="reference"):
    """All at once, and then one by one if that fails."""
    if problem := disagreement(cases, calls, backend):
        alone = [f"{case}: {found}" for case in cases if (found := disagreement([case], calls, backend))]
        pytest.fail("\n".join(alone) or problem)


def positive_arguments(rows, columns):
    made = arguments(rows, columns)
    return made | {name: np.array(abs(made[name]) / 4 + 0.3) for name in FLOATS if name != "x"} | {"x": 1.37}


GROUPS = {**MOVES, **ARITHMETIC, "signed": SIGNED}


@pytest.mark.parametrize("group", GROUPS)
def test_numpy_functions(group):
    cases = [case for case in cases_in(GROUPS[group]) if not UNFIT.search(case)]
    if not installed.cross_takes_two_components():
        cases = [case for case in cases if not ("np.cross" in case and ":2]" in case)]
    check(cases, [positive_arguments(3, 4), positive_arguments(5, 7)])


def operands(dtype=float):
    generator = np.random.default_rng(0)
    shapes = {"a": (3, 4), "b": (3, 4), "v": (4,), "u": (4,)}
    return {name: generator.uniform(0.2, 0.9, shape).astype(dtype) for name, shape in shapes.items()} | {"x": 0.63}


DIFFERENTIABLE = [ufunc for ufunc, op in elementwise.UFUNCS.items() if op.gradient]


def ufunc_case(ufunc, first, second):
    first = f"{first} + 1" if ufunc is np.arccosh else first
    return f"np.{ufunc.__name__}({', '.join([first, second][: ufunc.nin])})"


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_every_ufunc(backend):
    check([ufunc_case(ufunc, "a", "v") for ufunc in DIFFERENTIABLE], [operands()], backend)


def test_every_ufunc_on_negative_numbers():
    with np.errstate(all="ignore"):
        defined = [ufunc for ufunc in DIFFERENTIABLE if np.isfinite(ufunc(*[-0.5] * ufunc.nin))]
    check([ufunc_case(ufunc, "-a", "v - 0.55") for ufunc in defined], [operands()])


def test_every_ufunc_on_complex_numbers():
    taking = [ufunc for ufunc in DIFFERENTIABLE if any(types.startswith("D") for types in ufunc.types)]
    ordering = (np.maximum, np.minimum, np.fmax, np.fmin)
    cases = [ufunc_case(ufunc, "a + 1j * b", "v - 1j * u") for ufunc in taking if ufunc not in ordering]
    cases += ["(a + 1j * b) @ (v * 1j + u)", "np.prod(a + 1j * b, 0)", "np.cumprod(v + 1j * u)", "np.angle(a + 1j * b)"]
    cases += ["np.vdot(v + 1j * u, u + 1j * x)", "abs(complex(x, v[0]) ** 2)", "complex(x, v[1]).imag"]
    check(cases, [operands()])


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_math_and_python_operators(backend):
    pairs = ("atan2", "pow", "hypot", "fmod", "copysign", "remainder")
    names = [function.__name__ for function in python.MATH]
    cases = [f"math.{name}(x + {int(name == 'acosh')}{', float(v[0])' * (name in pairs)})" for name in names]
    cases += [f"x {operator} float(v[1])" for operator in ("+", "-", "*", "/", "//", "%", "**")]
    cases += ["-x", "abs(-x)", "max(x, v[0])", "min(x, v[0], 9)", "math.lgamma(-3 * x)", "divmod(x, 0.2)", "x**3"]
    check(cases, [operands()], backend)


def test_ufunc_at_and_accumulate():
    names = ("add", "subtract", "multiply", "maximum", "minimum")
    cases = [f"t = v.copy(); np.{name}.at(t, [1, 0, 1, 1], u); t" for name in names]
    cases += [f"np.{name}.accumulate(a, 1)" for name in names if name != "subtract"]
    check(cases, [operands()])


def test_a_product_with_zeros():
    for zeros in ([], [1], [0, 2]):
        call = operands()
        call["v"][zeros] = 0
        check(["v.prod()", "np.cumprod(v)", "v**2", "v**0"], [call])


def test_ties_share_the_gradient():
    f = define("def f(v): return v.max() + np.minimum(v[0], v[1]) + abs(v[2])")
    np.testing.assert_array_equal(af.grad(f)(np.array([3.0, 3.0, 0.0])), [1, 1, 0])


def test_every_ufunc_that_can_give_floats_has_a_rule_or_is_flat():
    floats = [op for ufunc, op in elementwise.UFUNCS.items() if any(types.endswith("d") for types in ufunc.types)]
    assert [op for op in floats if not op.gradient and not op.is_flat(FLOAT)] == []
