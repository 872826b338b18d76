"""Derive the polynomials of the CPU backend's vector functions.

    python scripts/fit_polynomials.py > anfray/backends/cpu/math/polynomials.json

A weighted least-squares fit at Chebyshev nodes comes close to the minimax polynomial. Coefficients are rounded one at
a time, lowest first, and the rest fitted again, so that they make up for the rounding.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 80
NODES = 120


class Fit(NamedTuple):
    """`exact(x)` is to be `head(x) + factor(x) * P(variable(x))`, with the least relative error."""

    formula: str
    exact: Callable
    head: Callable
    factor: Callable
    squared: bool  # P's variable is x * x, and only positive x are sampled.
    bound: float
    terms: dict[int, int]  # By the width of the float.


def twice_atanh(x):
    return 2 * mp.atanh(x)


HALF_LN2 = mp.ln2 / 2
LOG_BOUND = 3 - 2 * mp.sqrt(2)  # (m - 1) / (m + 1) at the square root of 2.
QUARTER_PI = mp.pi / 4 + 0.01  # The quadrant of a large angle is found with some error.

# fmt: off
FITS = {
    "EXP": Fit("exp(x) = 1 + x + x^2 P(x)", mp.exp, lambda x: 1 + x, lambda x: x**2, False, HALF_LN2, {32: 5, 64: 10}),
    "EXPM1": Fit("expm1(x) = x + x^2 P(x)", mp.expm1, lambda x: x, lambda x: x**2, False, HALF_LN2, {32: 6, 64: 11}),
    "EXP2": Fit("2^x = 1 + x P(x)", lambda x: 2**x, lambda x: 1, lambda x: x, False, 0.5, {32: 6, 64: 11}),
    "X_COTH": Fit("x coth(x) = 1 + x^2 P(x^2)", lambda x: x * mp.coth(x), lambda x: 1, lambda x: x**2, True,
                  HALF_LN2 / 2, {32: 2, 64: 5}),
    "ATANH": Fit("2 atanh(x) = 2x + x^3 P(x^2)", twice_atanh, lambda x: 2 * x, lambda x: x**3, True,
                 LOG_BOUND, {32: 3, 64: 7}),
    "ATANH_TAIL": Fit("2 atanh(x) = 2x + 2x^3 / 3 + x^5 P(x^2)", twice_atanh, lambda x: 2 * x + 2 * x**3 / 3,
                      lambda x: x**5, True, LOG_BOUND, {32: 3, 64: 7}),
    "SIN": Fit("sin(x) = x + x^3 P(x^2)", mp.sin, lambda x: x, lambda x: x**3, True, QUARTER_PI, {32: 3, 64: 6}),
    "COS": Fit("cos(x) = 1 + x^2 P(x^2)", mp.cos, lambda x: 1, lambda x: x**2, True, QUARTER_PI, {32: 4, 64: 7}),
    "X_COT": Fit("x cot(x) = 1 + x^2 P(x^2)", lambda x: x * mp.cot(x), lambda x: 1, lambda x: x**2, True,
                 QUARTER_PI, {32: 4, 64: 9}),
    "ATAN": Fit("atan(x) = x + x^3 P(x^2)", mp.atan, lambda x: x, lambda x: x**3, True, 1, {32: 9, 64: 20}),
    "ASIN": Fit("asin(x) = x + x^3 P(x^2)", mp.asin, lambda x: x, lambda x: x**3, True, 0.5, {32: 5, 64: 12}),
}
CONSTANTS = {"LN2": mp.ln2, "LOG2_E": 1 / mp.ln2, "LOG10_E": 1 / mp.ln10, "LOG10_2": mp.log10(2), "HALF_PI": mp.pi / 2,
             "TWO_THIRDS": mp.mpf(2) / 3}
# fmt: on


def rounded(number, bits):
    return float(np.float32(number)) if bits == 32 else float(number)


def solve(fit, bits):
    """The coefficients, and the largest relative error at the nodes."""
    turn = mp.pi / 2 if fit.squared else mp.pi
    nodes = [fit.bound * mp.cos(turn * (i + 0.5) / NODES) for i in range(NODES)]
    residual = [1 - fit.head(x) / fit.exact(x) for x in nodes]
    step = 2 if fit.squared else 1
    columns = [[fit.factor(x) * x ** (step * n) / fit.exact(x) for x in nodes] for n in range(fit.terms[bits])]
    coefficients = []
    while columns:
        gram = mp.matrix([[mp.fdot(left, right) for right in columns] for left in columns])
        lowest = rounded(mp.lu_solve(gram, [mp.fdot(column, residual) for column in columns])[0], bits)
        coefficients.append(lowest)
        residual = [left - lowest * term for left, term in zip(residual, columns.pop(0), strict=True)]
    return tuple(coefficients), max(map(abs, residual))


def split(number, bits):
    parts = []
    for _ in range(3):
        parts.append(rounded(number - mp.fsum(parts), bits))
    return tuple(parts)


def main():
    table = {}
    for name, number in CONSTANTS.items():
        table[name] = {"about": "a constant, as the sum of its parts", 32: split(number, 32), 64: split(number, 64)}
    for name, fit in FITS.items():
        solved = {bits: solve(fit, bits) for bits in fit.terms}
        errors = " and ".join(f"{float(error):.1e}" for _, error in solved.values())
        table[name] = {"about": f"{fit.formula} for |x| <= {float(fit.bound):.4g}, within {errors}"}
        table[name] |= {bits: coefficients for bits, (coefficients, _) in solved.items()}
    print("{", ",\n".join(f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in table.items()), "}", sep="\n")


if __name__ == "__main__":
    main()
