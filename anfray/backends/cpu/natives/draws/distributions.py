"""Numbers from NumPy's distributions: one, or an array of them, with parameters that may be arrays too."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import F32, F64, I64, Type, type_of
from anfray.backends.cpu.natives.draws import layouts, legacy, legacy_counts, ziggurat
from anfray.backends.cpu.natives.draws.site import Site
from anfray.backends.cpu.natives.draws.sources import Source, long_draw, open_source
from anfray.backends.cpu.natives.step import Parts
from anfray.backends.cpu.routines.views import LlvmView, each_index

_DRAW_WORK = 20  # Cycles.
_MOST_MEAN = 1e18  # Of a count. NumPy refuses means from a little under 2**63.


def _finite(x: LlvmValue) -> LlvmValue:
    return x.function.intrinsic("fabs", x) < math.inf


def _positive(x: LlvmValue) -> LlvmValue:
    return (x > 0.0) & (x < math.inf)


def _not_negative(x: LlvmValue) -> LlvmValue:
    """NumPy takes -0.0 for negative."""
    return (x.bitcast(I64) >= 0) & (x < math.inf)


def _probability(p: LlvmValue) -> LlvmValue:
    return _not_negative(p) & (p <= 1.0)


def _each(*tests: Callable[[LlvmValue], LlvmValue]) -> Callable[..., LlvmValue]:
    return lambda *values: functools.reduce(operator.and_, (test(x) for test, x in zip(tests, values, strict=True)))


def _urn(good: LlvmValue, bad: LlvmValue, taken: LlvmValue) -> LlvmValue:
    return ((good | bad | taken) >= 0) & (good < 10**9) & (bad < 10**9) & (taken <= good + bad)


# Parameters that NumPy is sure to accept. Python gets the others, whether they are errors or only odd, as NaN is.
_USUAL: dict[str, Callable[..., LlvmValue]] = {
    **dict.fromkeys(
        ("normal", "lognormal", "gumbel", "laplace", "logistic", "vonmises"), _each(_finite, _not_negative)
    ),
    **dict.fromkeys(("exponential", "rayleigh", "standard_gamma"), _not_negative),
    **dict.fromkeys(("chisquare", "standard_t", "pareto", "power", "weibull"), _positive),
    **dict.fromkeys(("beta", "f", "wald"), _each(_positive, _positive)),
    "gamma": _each(_not_negative, _not_negative),
    "noncentral_chisquare": _each(_positive, _not_negative),
    "noncentral_f": _each(_positive, _positive, _not_negative),
    "triangular": lambda left, mode, right: (left <= mode) & (mode <= right) & _positive(right - left),
    "uniform": lambda low, high: _not_negative(high - low),
    "binomial": _each(lambda n: (n >= 0) & (n < 2**53), _probability),
    "negative_binomial": lambda n, p: _positive(n) & _probability(p) & ((n + 100.0) / p < _MOST_MEAN / 100),
    "geometric": lambda p: (p > 1e-15) & (p <= 1.0),
    "logseries": lambda p: _not_negative(p) & (p < 1.0),
    "hypergeometric": _urn,
    "poisson": lambda lam: _not_negative(lam) & (lam < _MOST_MEAN),
    "zipf": lambda a: _positive(a - 1.0),
}
_FROM_ZIGGURATS: dict[str, tuple[ziggurat.Ziggurat, Callable[..., LlvmValue]]] = {
    "standard_normal": (ziggurat.NORMAL, lambda z: z),
    "normal": (ziggurat.NORMAL, lambda z, loc, scale: loc + scale * z),
    "standard_exponential": (ziggurat.EXPONENTIAL, lambda z: z),
    "exponential": (ziggurat.EXPONENTIAL, lambda z, scale: scale * z),
}
_COUNTS = {"binomial": 1, "hypergeometric": 3}  # How many of the first parameters are integers.
_C_NAMES = {"random": "standard_uniform", "random_f": "standard_uniform_f"}
_LEGACY = legacy.ALGORITHMS | legacy_counts.ALGORITHMS


def _c_name(method: str) -> str:
    return f"random_{_C_NAMES.get(method, method)}"


def is_available(cls: type, method: str) -> bool:
    if cls is np.random.RandomState and method in _LEGACY:
        return layouts.rounds_each_product()
    return bool(layouts.function_address(_c_name(method)))


def _has_quick_case(method: str) -> bool:
    return method in _FROM_ZIGGURATS and layouts.rounds_each_product() and ziggurat.is_known(_FROM_ZIGGURATS[method][0])


def _one(source: Source, method: str, result: Type, parameters: Sequence[LlvmValue]) -> LlvmValue:
    if source.is_legacy and method in _LEGACY:
        return _LEGACY[method](source, *parameters)
    if method == "random":
        return source.uniform()
    if _has_quick_case(method):
        shape, scale = _FROM_ZIGGURATS[method]
        return scale(ziggurat.draw(shape, source), *parameters)
    if method == "uniform" and layouts.rounds_each_product():
        return parameters[0] + (parameters[1] - parameters[0]) * source.uniform()
    if method == "uniform":
        parameters = parameters[0], parameters[1] - parameters[0]
    elif method == "binomial":
        parameters = parameters[1], parameters[0], source.generator + source.layout.binomial
    is_single = method.endswith("_f") and not parameters
    return source.in_numpy(_c_name(method), F32 if is_single else result, *parameters).to(result)


def _broadcast_dims(site: Site, views: Sequence[LlvmView]) -> list[LlvmValue]:
    dims = [site.f.const(I64, 1)] * site.draw.ndim
    for view in views:
        for axis in range(-len(view.shape), 0):
            dims[axis] = view.shape[axis].eq(1).select(dims[axis], view.shape[axis])
    return dims


def _stretched(site: Site, view: LlvmView, shape: Sequence[LlvmValue]) -> LlvmView:
    f, missing = site.f, len(shape) - len(view.shape)
    if missing < 0:
        site.s.python_if(f.const(I64, missing).ne(0))
    strides = [f.const(I64, 0)] * len(shape)
    for axis in range(-min(len(shape), len(view.shape)), 0):
        site.s.python_if(view.shape[axis].ne(shape[axis]) & view.shape[axis].ne(1))
        strides[axis] = view.shape[axis].eq(1).select(f.const(I64, 0), view.strides[axis])
    return LlvmView(view.pointer, view.dtype, tuple(shape), tuple(strides))


def write(site: Site) -> list[Parts]:
    f, s, draw = site.f, site.s, site.draw
    assert draw.dtype is not None
    method, element = draw.method, type_of(draw.dtype)
    views = {place: view for place, operand in enumerate(draw.operands) if (view := site.view(operand))}
    shape, count = site.shape(_broadcast_dims(site, list(views.values()))) if draw.size is None else site.size()
    views = {place: _stretched(site, view, shape) for place, view in views.items()}

    def parameters(indices: Sequence[LlvmValue]) -> list[LlvmValue]:
        def read(place: int, operand: Any) -> LlvmValue:
            type_, view = I64 if place < _COUNTS.get(method, 0) else F64, views.get(place)
            return f.load(view.element, view.at(*indices)).to(type_) if view else site.number(operand, type_)

        return [read(*each) for each in enumerate(draw.operands)]

    if views:
        s.python_if(count.eq(0))  # NumPy would still check the parameters.
    if draw.operands:
        strides = zip(*(view.strides for view in views.values()), strict=True)
        varies = [functools.reduce(operator.or_, along).ne(0) for along in strides]
        with each_index(f, [each.select(shape[axis], 1) for axis, each in enumerate(varies)]) as indices:
            s.python_if(~_USUAL[method](*parameters(indices)))
    if not site.gives_array:
        return [site.scalar(_one(open_source(site), method, element, parameters(())))]

    work = count * _DRAW_WORK
    source, result = open_source(site, work), site.new_array(shape)
    with long_draw(site, source, work), each_index(f, shape if views else [count]) as indices:
        place = result.view.at(*indices) if views else result.view.pointer + indices[0] * element.size
        f.store(place, _one(source, method, element, parameters(indices)))
    return [result]
