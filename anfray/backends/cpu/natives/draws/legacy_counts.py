"""RandomState's discrete distributions. Generator's began as the same, but NumPy has since corrected those.

As in `legacy`, the order of operations is part of the stream, and so are the old inaccuracies.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, F64, I32, I64
from anfray.backends.cpu.natives.draws.legacy import exp, fabs, floor, gamma, log, log1p, sqrt
from anfray.backends.cpu.natives.draws.sources import Source, compiled_once
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.records import Field

# Of Stirling's series, to the digits that the stream depends on.
_STIRLING = (
    *(8.333333333333333e-02, -2.777777777777778e-03, 7.936507936507937e-04, -5.952380952380952e-04),
    *(8.417508417508418e-04, -1.917526917526918e-03, 6.410256410256410e-03, -2.955065359477124e-02),
    *(1.796443723688307e-01, -1.39243221690590e00),
)
_LOG_TAU = 1.8378770664093453


@compiled_once(I64)
def _geometric(source: Source, p: LlvmValue) -> LlvmValue:
    f, u = source.f, source.uniform()
    with f.when(p < 1 / 3):
        f.ret(f.intrinsic("ceil", log1p(-u) / log(1.0 - p)).to(I64))
    count, chance, total = f.variable(I64, 1), f.variable(F64, p), f.variable(F64, p)
    with f.loop() as loop:
        f.jump_if(u <= total.get(), loop.done)
        chance.set(chance.get() * (1.0 - p))
        total.set(total.get() + chance.get())
        count.set(count.get() + 1)
    return count.get()


def _log_factorial(k: LlvmValue) -> LlvmValue:
    """The series is used from 6! upwards, and smaller factorials are divided down from that."""
    f = k.function
    x = f.intrinsic("smax", k + 1, 7).to(F64)
    small = (1.0 / x) * (1.0 / x)
    series = f.const(F64, _STIRLING[-1])
    for coefficient in _STIRLING[-2::-1]:
        series = series * small + coefficient
    total = f.variable(F64, series / x + 0.5 * _LOG_TAU + (x - 0.5) * log(x) - x)
    with f.range(0, 6 - k) as step:
        total.set(total.get() - log((6 - step).to(F64)))
    return (k < 2).select(f.const(F64, 0), total.get())


@compiled_once(I64)
def _poisson(source: Source, mean: LlvmValue) -> LlvmValue:
    f = source.f
    with f.when(mean.eq(0.0)):
        f.ret(0)
    with f.when(~(mean >= 10.0)):  # Knuth's method: count uniform factors until their product is small.
        least, product, count = exp(-mean), f.variable(F64, 1), f.variable(I64, 0)
        with f.loop() as loop:
            product.set(product.get() * source.uniform())
            f.jump_if(~(product.get() > least), loop.done)
            count.set(count.get() + 1)
        f.ret(count.get())
    b = 0.931 + 2.53 * sqrt(mean)  # Hoermann's transformed rejection, with his letters.
    a = -0.059 + 0.02483 * b
    with f.loop() as loop:
        u, v = source.uniform() - 0.5, source.uniform()
        margin = 0.5 - fabs(u)
        candidate = floor((2.0 * a / margin + b) * u + mean + 0.43)
        f.jump_if(~((candidate >= 0.0) & (candidate < 2.0**63)), loop.again)
        k = candidate.to(I64)
        f.jump_if((margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2.0)), loop.done)
        f.jump_if((margin < 0.013) & (v > margin), loop.again)
        height = log(v) + log(1.1239 + 1.1328 / (b - 3.4)) - log(a / (margin * margin) + b)
        f.jump_if(height <= -mean + candidate * log(mean) - _log_factorial(k), loop.done)
    return k


# The binomial distribution. What depends only on its parameters is kept in the generator's binomial_t, just as NumPy's
# own code keeps it there and expects to find it. The names are those of Kachitvichyanukul and Schmeiser's paper.

_IS_SET = Field(0, I32)
_NAMES = ("p", "n", "r", "q", "fm", "m", "p1", "xm", "xl", "xr", "c", "laml", "lamr", "p2", "p3", "p4")
_KEPT = {name: Field(WORD * place, I64 if name in ("n", "m") else F64) for place, name in enumerate(_NAMES, 1)}


def _kept(
    source: Source, n: LlvmValue, p: LlvmValue, compute: Callable[..., dict[str, LlvmValue]]
) -> dict[str, LlvmValue]:
    record = source.generator + source.layout.binomial
    with source.f.when(_IS_SET.get(record).eq(0) | _KEPT["n"].get(record).ne(n) | _KEPT["p"].get(record).ne(p)):
        _IS_SET.set(record, 1)
        for name, value in (computed := {"n": n, "p": p, **compute(n, p)}).items():
            _KEPT[name].set(record, value)
    return {name: _KEPT[name].get(record) for name in computed}


def _for_search(n: LlvmValue, p: LlvmValue) -> dict[str, LlvmValue]:
    """Here `r` is the chance of no success, `c` the mean, and `m` the most that is believed."""
    q, mean = 1.0 - p, n.to(F64) * p
    most = n.function.intrinsic("smin", n, (mean + 10.0 * sqrt(mean * q + 1.0)).to(I64))
    return {"q": q, "r": exp(n.to(F64) * log(q)), "c": mean, "m": most}


@compiled_once(I64)
def _binomial_by_search(source: Source, n: LlvmValue, p: LlvmValue) -> LlvmValue:
    """Takes the chances of 0, 1, 2... from a uniform number, and starts again if that goes on for too long."""
    f, kept = source.f, _kept(source, n, p, _for_search)
    with f.loop() as attempts:
        left, chance, count = f.variable(F64, source.uniform()), f.variable(F64, kept["r"]), f.variable(I64, 0)
        with f.loop():
            f.jump_if(~(left.get() > chance.get()), attempts.done)
            count.set(k := count.get() + 1)
            f.jump_if(k > kept["m"], attempts.again)
            left.set(left.get() - chance.get())
            chance.set((n - k + 1).to(F64) * p * chance.get() / (k.to(F64) * kept["q"]))
    return count.get()


def _for_rejection(n: LlvmValue, p: LlvmValue) -> dict[str, LlvmValue]:
    """A triangle on the mode `m`, from `xl` to `xr`, two parallelograms and two tails. `p1` to `p4` sum their areas."""
    q, fm = 1.0 - p, n.to(F64) * p + p
    mode, p1 = floor(fm), floor(2.195 * sqrt(n.to(F64) * p * q) - 4.6 * q) + 0.5
    xm, c = mode + 0.5, 0.134 + 20.5 / (15.3 + mode)
    xl, xr = xm - p1, xm + p1
    laml, lamr = (a * (1.0 + a / 2.0) for a in ((fm - xl) / (fm - xl * p), (xr - fm) / (xr * q)))
    p2 = p1 * (1.0 + 2.0 * c)
    p3 = p2 + c / laml
    values = p, q, fm, mode.to(I64), p1, xm, xl, xr, c, laml, lamr, p2, p3, p3 + c / lamr
    return dict(zip(_NAMES[2:], values, strict=True))


@compiled_once(I64)
def _binomial_by_rejection(source: Source, n: LlvmValue, p: LlvmValue) -> LlvmValue:
    f, kept = source.f, _kept(source, n, p, _for_rejection)
    p1, p2, p3, c = (kept[name] for name in ("p1", "p2", "p3", "c"))
    place, height = f.variable(F64), f.variable(F64)
    with f.loop() as loop:
        u, v = source.uniform() * kept["p4"], source.uniform()
        with f.when(u <= p1):
            f.ret(floor(kept["xm"] - p1 * v + u).to(I64))
        with f.when(u <= p2) as in_a_tail:
            place.set(x := kept["xl"] + (u - p1) / c)
            height.set(v * c + 1.0 - fabs(kept["m"].to(F64) - x + 0.5) / p1)
            f.jump_if(height.get() > 1.0, loop.again)
            in_a_tail()
            is_left = u <= p3
            place.set(is_left.select(kept["xl"] + log(v) / kept["laml"], kept["xr"] - log(v) / kept["lamr"]))
            f.jump_if((place.get() < 0.0) | (floor(place.get()) > n.to(F64)), loop.again)
            height.set(v * (u - is_left.select(p2, p3)) * is_left.select(kept["laml"], kept["lamr"]))
        count = floor(place.get()).to(I64)
        f.jump_if(_is_under_the_curve(f, kept, count, height.get()), loop.done)
    return count


def _is_under_the_curve(f: LlvmFunction, kept: dict[str, LlvmValue], y: LlvmValue, height: LlvmValue) -> LlvmValue:
    """The curve is the chance of `y` successes, as a share of the mode's."""
    n, m, p, q = (kept[name] for name in ("n", "m", "r", "q"))
    low, high, variance = f.intrinsic("smin", y, m), f.intrinsic("smax", y, m), n.to(F64) * p * q
    steps, is_under = high - low, f.variable(BOOL)
    k = steps.to(F64)
    with f.when((steps > 20) & (k < variance / 2.0 - 1.0)) as near_or_far:
        estimate, level = (-steps * steps).to(F64) / (2.0 * variance), log(height)
        error = k / variance * ((k * (k / 3.0 + 0.625) + 1 / 6) / variance + 0.5)
        is_under.set(level < estimate - error)
        with f.when(~is_under.get() & ~(level > estimate + error)):
            is_under.set(~(level > _log_of_curve(kept, y)))
        near_or_far()
        odds, curve = p / q, f.variable(F64, 1)
        with f.range(low + 1, high + 1) as each:
            ratio = odds * (n + 1).to(F64) / each.to(F64) - odds
            curve.set((y > m).select(curve.get() * ratio, curve.get() / ratio))
        is_under.set(~(height > curve.get()))
    return is_under.get()


def _log_of_curve(kept: dict[str, LlvmValue], y: LlvmValue) -> LlvmValue:
    def correction(x: LlvmValue) -> LlvmValue:
        series = x.like(140.0)
        for coefficient in 99.0, 132.0, 462.0, 13680.0:
            series = coefficient - series / (x * x)
        return series / x / 166320.0

    n, m = kept["n"], kept["m"]
    f1, z, x1, w = (each.to(F64) for each in (m + 1, n + 1 - m, y + 1, n - y + 1))
    terms = [kept["xm"] * log(f1 / x1), ((n - m).to(F64) + 0.5) * log(z / w)]
    terms += [(y - m).to(F64) * log(w * kept["r"] / (x1 * kept["q"])), *map(correction, (f1, z, x1, w))]
    return functools.reduce(operator.add, terms)


def _binomial(source: Source, n: LlvmValue, p: LlvmValue) -> LlvmValue:
    """It counts whichever outcome is the rarer."""
    f, is_flipped = source.f, p > 0.5
    rare, count = is_flipped.select(1.0 - p, p), f.variable(I64)
    with f.when(rare * n.to(F64) <= 30.0) as otherwise:
        count.set(_binomial_by_search(source, n, rare))
        otherwise()
        count.set(_binomial_by_rejection(source, n, rare))
    return is_flipped.select(n - count.get(), count.get())


ALGORITHMS: dict[str, Callable[..., LlvmValue]] = {
    "geometric": _geometric,
    "poisson": _poisson,
    "binomial": _binomial,
    "negative_binomial": lambda source, n, p: _poisson(source, (1.0 - p) / p * gamma(source, n)),
}
