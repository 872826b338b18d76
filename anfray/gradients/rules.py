"""The derivatives of the operations that treat each element alike.

A rule names what it needs of `x` and `y` (the arguments), `out` (the result) and `g` (its adjoint), and only those are
saved. One that takes `g` gives the argument's adjoint. Any other gives the partial derivative.

The adjoint of a complex value holds the derivatives by its real and by its imaginary part.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anfray.gradients.terms import where
from anfray.ir.nodes import Apply
from anfray.ir.primitive import Primitive
from anfray.ops import elementwise, python

Rule = Callable[..., Any]


def _same(g: Any) -> Any:
    return g


def _opposite(g: Any) -> Any:
    return -g


def _half_if_tied(beats: Callable[[Any, Any], Any]) -> tuple[Rule, Rule]:
    return (
        lambda g, x, y: where(x == y, g * 0.5, where(beats(x, y), g, 0)),
        lambda g, x, y: where(x == y, g * 0.5, where(beats(x, y), 0, g)),
    )


def _power_by_base(x: Any, y: Any) -> Any:
    return y * x ** where(y == 0, 1, y - 1) if _is_known(y) else where((x == 0) & (y == 0), 0, y * x ** (y - 1))


def _is_known(term: Any) -> bool:
    return term.node.graph is None


def _absolute(g: Any, x: Any) -> Any:
    return g * (np.sign(x) if x.dtype.kind != "c" else x / where(x == 0, 1, abs(x)))


def _complex_sign(g: Any, x: Any, out: Any) -> Any:
    return (g - out * (g * out.conj()).real) / where(x == 0, np.inf, abs(x))


def _digamma(x: Any) -> Any:
    """By reflection to the right of 1/2, eight steps of its recurrence, and its asymptotic series."""
    is_left = x < 0.5
    z = where(is_left, 1 - x, x)
    far = z + 8
    r = 1 / (far * far)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r * (1 / 132 - r * 691 / 32760)))))
    right = np.log(far) - 0.5 / far - series - sum(1 / (z + step) for step in range(8))
    return right - where(is_left, math.pi / np.tan(math.pi * x), 0)


def _gaussian(x: Any) -> Any:
    return 2 / math.sqrt(math.pi) * np.exp(-x * x)


_POWER = (_power_by_base, lambda x, out: where(x == 0, 0, out * np.log(x)))
_UFUNCS: dict[np.ufunc, tuple[Rule | None, ...]] = {
    np.add: (_same, _same),
    np.subtract: (_same, _opposite),
    np.multiply: (lambda y: y, lambda x: x),
    np.divide: (lambda y: 1 / y, lambda y, out: -out / y),
    np.remainder: (_same, lambda x, y: -(x // y)),
    np.fmod: (_same, lambda x, y, out: -np.rint((x - out) / y)),
    np.power: _POWER,
    np.float_power: _POWER,
    np.negative: (_opposite,),
    np.positive: (_same,),
    np.absolute: (_absolute,),
    np.fabs: (_absolute,),
    np.sign: (_complex_sign,),
    np.square: (lambda x: 2 * x,),
    np.sqrt: (lambda out: 0.5 / out,),
    np.cbrt: (lambda out: 1 / (3 * out * out),),
    np.reciprocal: (lambda out: -out * out,),
    np.conjugate: (lambda g: g.conj(),),
    np.exp: (lambda out: out,),
    np.exp2: (lambda out: math.log(2) * out,),
    np.expm1: (lambda x: np.exp(x),),
    np.log: (lambda x: 1 / x,),
    np.log2: (lambda x: 1 / math.log(2) / x,),
    np.log10: (lambda x: 1 / math.log(10) / x,),
    np.log1p: (lambda x: 1 / (1 + x),),
    np.logaddexp: (lambda x, out: np.exp(x - out), lambda y, out: np.exp(y - out)),
    np.sin: (lambda x: np.cos(x),),
    np.cos: (lambda x: -np.sin(x),),
    np.tan: (lambda out: 1 + out * out,),
    np.sinh: (lambda x: np.cosh(x),),
    np.cosh: (lambda x: np.sinh(x),),
    np.tanh: (lambda out: (1 - out) * (1 + out),),
    np.arcsin: (lambda x: 1 / np.sqrt((1 - x) * (1 + x)),),
    np.arccos: (lambda x: -1 / np.sqrt((1 - x) * (1 + x)),),
    np.arctan: (lambda x: 1 / (1 + x * x),),
    np.arcsinh: (lambda x: 1 / np.sqrt(x * x + 1),),
    np.arccosh: (lambda x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)),),
    np.arctanh: (lambda x: 1 / ((1 - x) * (1 + x)),),
    np.arctan2: (lambda x, y: y / (x * x + y * y), lambda x, y: -x / (x * x + y * y)),
    np.hypot: (lambda x, out: x / where(out == 0, 1, out), lambda y, out: y / where(out == 0, 1, out)),
    np.copysign: (lambda x, out: np.sign(x) * np.sign(out), None),
    np.heaviside: (None, lambda g, x: where(x == 0, g, 0)),
    np.maximum: _half_if_tied(lambda x, y: (x > y) | np.isnan(x)),
    np.minimum: _half_if_tied(lambda x, y: (x < y) | np.isnan(x)),
    np.fmax: _half_if_tied(lambda x, y: (x > y) | np.isnan(y)),
    np.fmin: _half_if_tied(lambda x, y: (x < y) | np.isnan(y)),
    **dict.fromkeys((np.deg2rad, np.radians), (lambda g: g * (math.pi / 180),)),
    **dict.fromkeys((np.rad2deg, np.degrees), (lambda g: g * (180 / math.pi),)),
}
_LIKE_NUMPY = {
    python.add: np.add,
    python.sub: np.subtract,
    python.mul: np.multiply,
    python.truediv: np.divide,
    python.mod: np.remainder,
    python.power: np.power,
    python.neg: np.negative,
    python.absolute: np.absolute,
}
_NUMPY_NAMES = {"pow": "power"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
}
_ONLY_IN_MATH: dict[str, tuple[Rule | None, ...]] = {
    "erf": (_gaussian,),
    "erfc": (lambda x: -_gaussian(x),),
    "gamma": (lambda x, out: out * _digamma(x),),
    "lgamma": (_digamma,),
}
_CHOICE = (None, lambda g, x: where(x, g, 0), lambda g, x: where(x, 0, g))

ELEMENTWISE: dict[Primitive, tuple[Rule | None, ...]] = {
    **{elementwise.UFUNCS[ufunc]: rules for ufunc, rules in _UFUNCS.items()},
    **{op: _UFUNCS[ufunc] for op, ufunc in _LIKE_NUMPY.items()},
    **{
        op: _ONLY_IN_MATH.get(name := function.__name__) or _UFUNCS[getattr(np, _NUMPY_NAMES.get(name, name))]
        for function, op in python.MATH.items()
    },
    elementwise.where: _CHOICE,
    python.select: _CHOICE,
    elementwise.cast: (_same,),
    python.convert: (_same,),
    python.real: (_same,),
    python.imag: (lambda g: g * 1j,),
    elementwise.make_complex: (lambda g: g.real, lambda g: g.imag),
}

_STEPS = {python.floordiv, *(elementwise.UFUNCS[u] for u in (np.floor, np.ceil, np.trunc, np.rint, np.floor_divide))}


def is_flat(node: Apply) -> bool:
    """Whether the result is constant wherever it is continuous."""
    if node.primitive is elementwise.UFUNCS[np.sign]:
        return bool(node.type.dtype.kind != "c")  # type: ignore[union-attr]
    return node.primitive in _STEPS
