"""RandomState's continuous distributions, which NumPy does not export.

NumPy has frozen their streams, so each rounds as NumPy's does: the order of operations matters, and the functions are
the C library's.
"""

from __future__ import annotations

from collections.abc import Callable

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import F64, I32
from anfray.backends.cpu.math import libm
from anfray.backends.cpu.natives.draws.sources import Source, compiled_once
from anfray.backends.cpu.signature import WORD


def _of_libm(name: str) -> Callable[..., LlvmValue]:
    return lambda *args: libm.scalar(args[0].function, name, args)


def _of_llvm(name: str) -> Callable[[LlvmValue], LlvmValue]:
    return lambda x: x.function.intrinsic(name, x)


fabs, floor, sqrt = map(_of_llvm, ("fabs", "floor", "sqrt"))
exp, log, log1p, power = map(_of_libm, ("exp", "log", "log1p", "pow"))


@compiled_once(F64)
def normal(source: Source) -> LlvmValue:
    """Marsaglia's polar method. It makes two, and the generator keeps one for the next draw."""
    f, spare = source.f, source.generator + source.layout.spare_normal
    with f.when(f.load(I32, spare).ne(0)):
        kept = f.load(F64, spare + WORD)
        f.store(spare, f.const(I32, 0))
        f.store(spare + WORD, f.const(F64, 0))
        f.ret(kept)
    with f.loop() as loop:
        x, y = (2.0 * source.uniform() - 1.0 for _ in range(2))
        square = x * x + y * y
        f.jump_if((square < 1.0) & square.ne(0.0), loop.done)
    stretch = sqrt(-2.0 * log(square) / square)
    f.store(spare, f.const(I32, 1))
    f.store(spare + WORD, stretch * x)
    return stretch * y


def exponential(source: Source) -> LlvmValue:
    return -log(1.0 - source.uniform())


@compiled_once(F64)
def gamma(source: Source, shape: LlvmValue) -> None:
    f = source.f
    with f.when(shape.eq(1.0)):
        f.ret(exponential(source))
    with f.when(shape.eq(0.0)):
        f.ret(0.0)
    with f.when(shape < 1.0), f.loop() as loop:  # By rejection from a power law with an exponential tail.
        u, allowance = source.uniform(), exponential(source)
        with f.when(u <= 1.0 - shape):
            near = power(u, 1.0 / shape)
            f.jump_if(~(near <= allowance), loop.again)
            f.ret(near)
        excess = -log((1.0 - u) / shape)
        far = power(1.0 - shape + shape * excess, 1.0 / shape)
        with f.when(far <= allowance + excess):
            f.ret(far)
    d = shape - 1.0 / 3.0  # Marsaglia and Tsang's method, with their letters.
    c = 1.0 / sqrt(9.0 * d)
    with f.loop() as loop:
        x = normal(source)
        root = 1.0 + c * x
        f.jump_if(root <= 0.0, loop.again)
        v, u = root * root * root, source.uniform()
        f.jump_if(u < 1.0 - 0.0331 * (x * x) * (x * x), loop.done)
        f.jump_if(log(u) < 0.5 * x * x + d * (1.0 - v + log(v)), loop.done)
    f.ret(d * v)


@compiled_once(F64)
def _beta(source: Source, a: LlvmValue, b: LlvmValue) -> LlvmValue:
    f = source.f
    with f.when((a > 1.0) | (b > 1.0)):
        first = gamma(source, a)
        f.ret(first / (first + gamma(source, b)))
    with f.loop() as loop:  # Joehnk's method.
        u, v = source.uniform(), source.uniform()
        x = power(u, 1.0 / a)
        total = x + power(v, 1.0 / b)
        f.jump_if(total <= 1.0, loop.done)
    with f.when(total > 0.0):
        f.ret(x / total)
    logs = log(u) / a, log(v) / b  # Both powers have underflowed.
    larger = (logs[0] > logs[1]).select(*logs)
    own, other = (each - larger for each in logs)
    return exp(own - log(exp(own) + exp(other)))


def _chisquare(source: Source, df: LlvmValue) -> LlvmValue:
    return 2.0 * gamma(source, df / 2.0)


def _student(source: Source, df: LlvmValue) -> LlvmValue:
    return sqrt(df / 2.0) * normal(source) / sqrt(gamma(source, df / 2.0))


def _wald(source: Source, mean: LlvmValue, scale: LlvmValue) -> LlvmValue:
    """Michael, Schucany and Haas: one of the two roots of a quadratic."""
    z = normal(source)
    y = mean * z * z
    root = mean + mean / (2.0 * scale) * (y - sqrt(4.0 * scale * y + y * y))
    return (source.uniform() <= mean / (mean + root)).select(root, mean * mean / root)


def _above_zero(source: Source) -> LlvmValue:
    with source.f.loop() as loop:
        u = source.uniform()
        source.f.jump_if(u > 0.0, loop.done, likely=True)
    return u


def _laplace(source: Source, loc: LlvmValue, scale: LlvmValue) -> LlvmValue:
    u = _above_zero(source)
    offset = scale * log((u < 0.5).select(u + u, 2.0 - u - u))
    return (u < 0.5).select(loc + offset, loc - offset)


def _logistic(source: Source, loc: LlvmValue, scale: LlvmValue) -> LlvmValue:
    u = _above_zero(source)
    return loc + scale * log(u / (1.0 - u))


def _triangular(source: Source, left: LlvmValue, mode: LlvmValue, right: LlvmValue) -> LlvmValue:
    u, width = source.uniform(), right - left
    rising, falling = left + sqrt(u * ((mode - left) * width)), right - sqrt((1.0 - u) * ((right - mode) * width))
    return (u <= (mode - left) / width).select(rising, falling)


# Each takes the source and the parameters. Python evaluates operands from the left, so the draws come in that order.
ALGORITHMS: dict[str, Callable[..., LlvmValue]] = {
    "standard_normal": normal,
    "standard_exponential": exponential,
    "standard_gamma": gamma,
    "standard_cauchy": lambda source: normal(source) / normal(source),
    "standard_t": _student,
    "normal": lambda source, loc, scale: loc + scale * normal(source),
    "lognormal": lambda source, mean, sigma: exp(mean + sigma * normal(source)),
    "exponential": lambda source, scale: scale * exponential(source),
    "gamma": lambda source, shape, scale: scale * gamma(source, shape),
    "beta": _beta,
    "chisquare": _chisquare,
    "f": lambda source, above, below: _chisquare(source, above) * below / (_chisquare(source, below) * above),
    "pareto": lambda source, a: exp(exponential(source) / a) - 1.0,
    "weibull": lambda source, a: power(exponential(source), 1.0 / a),
    "power": lambda source, a: power(1.0 - exp(-exponential(source)), 1.0 / a),
    "rayleigh": lambda source, scale: scale * sqrt(-2.0 * log1p(-source.uniform())),
    "wald": _wald,
    "laplace": _laplace,
    "logistic": _logistic,
    "gumbel": lambda source, loc, scale: loc - scale * log(-log(1.0 - _above_zero(source))),
    "triangular": _triangular,
}
