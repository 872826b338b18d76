"""Comparing gradients with finite differences of the uncompiled function."""

import copy
import warnings

import numpy as np
from oracle import MODES

import anfray as af

REFERENCE = [{"backend": "reference"}]


def is_float(value):
    return isinstance(value, float | np.floating) or (isinstance(value, np.ndarray) and value.dtype.kind == "f")


def moved(value, step):
    """A copy that keeps the type and the layout."""
    if not isinstance(value, np.ndarray):
        return type(value)(value + step)
    result = value.copy(order="K")
    result += step
    return result


def slope(function, args, position, direction, step=1e-4):
    """Of the fourth order."""

    def at(distance):
        shifted = list(copy.deepcopy(args))
        shifted[position] = moved(args[position], distance * step * direction)
        with warnings.catch_warnings(action="ignore"):
            return function(*shifted)

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def differences(function, args, position, step=1e-4):
    shape = np.shape(args[position])
    units = np.eye(np.size(args[position])).reshape(np.size(args[position]), *shape)
    return np.reshape([slope(function, args, position, unit, step) for unit in units], shape)


def check_gradient(function, *calls, modes=MODES, oracle=None):
    """With respect to every float argument. Later calls of other sizes test run-time dimensions."""
    oracle = oracle or function
    positions = tuple(i for i, arg in enumerate(calls[0]) if is_float(arg))
    expected = [[differences(oracle, args, position) for position in positions] for args in calls]
    for options in modes:
        compiled = af.value_and_grad(af.jit(function, **options), positions)
        for args, wanted in zip(calls, expected, strict=True):
            ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
            value, gradients = compiled(*ours)
            with warnings.catch_warnings(action="ignore"):
                np.testing.assert_allclose(value, oracle(*theirs), rtol=1e-11, atol=1e-12)
            for after, expected_after in zip(ours, theirs, strict=True):
                np.testing.assert_allclose(after, expected_after, rtol=1e-11, atol=1e-12)
            for position, gradient, difference in zip(positions, gradients, wanted, strict=True):
                assert type(gradient) is type(args[position])
                assert np.shape(gradient) == difference.shape
                np.testing.assert_allclose(gradient, difference, rtol=1e-6, atol=1e-7, err_msg=f"{position} {options}")


def check_second_gradient(function, *calls, modes=REFERENCE):
    """The gradient of a function of the gradient, against differences of the first gradient."""
    positions = tuple(i for i, arg in enumerate(calls[0]) if is_float(arg))

    def of_gradient(*args):
        return sum(np.sum(np.arcsinh(g + 0.3)) for g in af.grad(function, positions)(*args))

    check_gradient(of_gradient, *calls, modes=modes, oracle=af.jit(of_gradient, backend="reference"))


def gradient_cases(*calls, second=True):
    """Turns a program into a test of its own gradients."""

    def decorate(function):
        def test():
            check_gradient(function, *calls)
            if second:
                check_second_gradient(function, calls[0])

        return test

    return decorate


def sample(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.2, 0.9, shape)


def weighted(value):
    """One real number, in which each float in the value counts differently."""
    if isinstance(value, dict):
        return weighted(tuple(value.values()))
    if isinstance(value, tuple | list):
        return sum([weighted(item) * (1 + position / 7) for position, item in enumerate(value)], 0.0)
    if value is None:
        return 0.0
    if isinstance(value, str | np.dtype):
        return 0.0
    flat = np.asarray(value).flatten()
    if not np.issubdtype(flat.dtype, np.inexact):
        return 0.0
    weights = np.cos(np.arange(len(flat)))
    return flat.real @ weights + np.sum(flat.imag * (weights + 2)) if flat.dtype.kind == "c" else flat @ weights
