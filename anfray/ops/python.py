"""Python's own arithmetic on bool, int, float and complex, and conversions between scalars.

The scalar forms are for ints of 64 bits, which are all that a GPU has. `kernels.translation.integers` has the CPU's.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anfray.ir import terms
from anfray.ir.operation import Operation, Signature, Takes, always, never
from anfray.ir.types import BOOL, FLOAT, INT, Flavor, ScalarType
from anfray.ops import arithmetic, elementwise
from anfray.ops.backward import Partials, same
from anfray.ops.elementwise import UFUNCS
from anfray.ops.scalar import FLOAT64, INT64, UINT64, Complex, Real, Scalar, ScalarForm, choose, for_all
from anfray.ops.shapes import alike

INT_MIN, INT_MAX = -(2**63), 2**63 - 1
INT_OVERFLOW = "a Python int has 64 bits on this device, and the result does not fit: place this line on a CPU"
COMPLEX_POWER = "a negative float to a fractional power is complex: convert the base with complex() first"
INT_TOO_LARGE = "Python int too large for NumPy's integers"
INDEX_TOO_LARGE = "cannot fit 'int' into an index-sized integer"
NAN_IDENTITY = "a container finds a NaN only by its identity, which numbers lack here: test with math.isnan"
# Where compiled code fails with one of these, Python may go on: with a complex number, or an array of objects, say.
BEYOND_COMPILED_CODE = (INT_OVERFLOW, COMPLEX_POWER, INT_TOO_LARGE, INDEX_TOO_LARGE, NAN_IDENTITY)


def _same(x: ScalarType, *others: ScalarType) -> ScalarType:
    return x


def _quotient(x: ScalarType, y: ScalarType) -> ScalarType:
    return FLOAT if x == INT else x


def _of_a_part(x: ScalarType) -> ScalarType:
    return replace(x, dtype=np.finfo(x.dtype).dtype) if x.dtype.kind == "c" else x


def _on_ints(x: ScalarType, *others: ScalarType) -> bool:
    return x == INT


_NUMBER, _REAL, _BITS = Takes.INT | Takes.FLOAT | Takes.COMPLEX, Takes.INT | Takes.FLOAT, Takes.INT | Takes.BOOL


def _pair(kinds: Takes) -> Signature:
    return Signature(kinds, kinds, requires=alike)


def _define(
    name: str,
    signature: Signature,
    run: Callable[..., Any],
    may_raise: Callable[..., bool],
    form: ScalarForm,
    like: np.ufunc | None = None,
    infer: Callable[..., ScalarType] = _same,
) -> Operation:
    """It has the gradient of the ufunc that it is `like`."""
    rules = {} if like is None else {"gradient": UFUNCS[like].gradient, "is_flat": UFUNCS[like].is_flat}
    return Operation(name, signature, infer, run, may_raise, scalar=form, **rules)  # type: ignore[arg-type]


def _checked(op: str) -> ScalarForm:
    def form(x: Real, y: Real) -> Real:
        if x.dtype.kind == "i":
            x.apply(f"{op}_overflows", y).raises(OverflowError, INT_OVERFLOW)
        return x.apply(op, y)

    return ScalarForm(form, getattr(operator, op))


def _checked_unary(op: Callable[[Real], Real]) -> Callable[[Real], Real]:
    def form(x: Real) -> Real:
        if x.dtype.kind == "i":
            x.eq(INT_MIN).raises(OverflowError, INT_OVERFLOW)
        return op(x)

    return form


def _complex_abs_form(x: Complex) -> Real:
    size = abs(x)
    (size.isinf() & x.isfinite()).raises(OverflowError, "absolute value too large")
    return size


def _check_divisor(y: Scalar, op: Callable[[Any, Any], Any]) -> None:
    zero = 0j if isinstance(y, Complex) else 0 if y.dtype.kind == "i" else 0.0
    raise_like(~y.truth(), op, zero, zero)


def raise_like(failed: Real, run: Callable[..., Any], *example: Any) -> None:
    """Fail as `run(*example)` does: the words differ between versions of Python."""
    failed.builder.check(failed.value, _ErrorOf(run, example))


@dataclass(frozen=True, eq=False)
class _ErrorOf:
    run: Callable[..., Any]
    example: tuple[Any, ...]

    def __call__(self) -> Exception:
        try:
            self.run(*self.example)
        except (ArithmeticError, ValueError) as error:
            return error.with_traceback(None)
        raise AssertionError(f"{self} did not raise")


def _truediv_form(x: Any, y: Any) -> Scalar:
    _check_divisor(y, operator.truediv)
    if isinstance(x, Complex):
        return arithmetic.complex_divide(x, y, by_reciprocal=False)
    return arithmetic.rounded_ratio(x, y) if x.dtype.kind == "i" else x.apply("div", y)


def _floordiv_form(x: Real, y: Real) -> Real:
    _check_divisor(y, operator.floordiv)
    if x.dtype.kind == "i":
        (x.eq(INT_MIN) & y.eq(-1)).raises(OverflowError, INT_OVERFLOW)
    return arithmetic.floor_divmod(x, y)[0]


def _mod_form(x: Real, y: Real) -> Real:
    _check_divisor(y, operator.mod)
    return arithmetic.floor_divmod(x, y)[1]


def _power(base: Any, exponent: Any) -> Any:
    result = base**exponent
    if type(base) is float and type(result) is complex:
        raise ValueError(COMPLEX_POWER)
    return result


def _power_form(x: Real, y: Real) -> Scalar:
    if x.dtype.kind == "f":
        finite = x.isfinite() & y.isfinite()
        raise_like(x.eq(0) & (y < 0) & y.isfinite(), operator.pow, 0.0, -1.0)
        ((x < 0) & y.ne(y.apply("floor")) & finite).raises(ValueError, COMPLEX_POWER)
        result = arithmetic.power(x, y)
        raise_like(result.isinf() & finite, operator.pow, 1e300, 2.0)
        return result
    if y.known in (1, 2, 3, 4):
        product: Scalar = x
        for _ in range(y.known - 1):
            product = _checked("mul")(product, x)
        return product
    result, has_wrapped = wrapping_power(x, y)
    has_wrapped.raises(OverflowError, INT_OVERFLOW)
    return result


def wrapping_power(x: Real, y: Real) -> tuple[Real, Real]:
    """A result that has wrapped is at least 2**64 away from the true one, which a float is close enough to show."""
    result = arithmetic.power(x, y)
    return result, abs(result.cast(FLOAT64) - x.cast(FLOAT64).apply("pow", y.cast(FLOAT64))) > 2.0**62


def _complex_power_form(x: Complex, y: Complex) -> Complex:
    """As CPython's: by repeated squaring for whole exponents up to 100, else in polar form."""
    whole = y.imag.eq(0) & y.real.eq(y.real.apply("floor")) & (abs(y.real) <= 100)
    count, one = abs(y.real).cast(INT64), Complex(x.real.like(1), x.real.like(0))
    product, square = one, x
    for bit in range(7):
        product, square = choose((count & (1 << bit)).truth(), product * square, product), square * square
    by_zero = (y.real < 0) & ~product.truth()
    product = choose(y.real > 0, product, arithmetic.complex_divide(one, product, by_reciprocal=False))

    size, angle, twisted = abs(x), x.imag.apply("atan2", x.real), y.imag.truth()
    length = size.apply("pow", y.real) / twisted.choose((angle * y.imag).apply("exp"), 1)
    phase = twisted.choose(angle * y.real + y.imag * size.apply("log"), angle * y.real)
    polar = Complex(length * phase.apply("cos"), length * phase.apply("sin"))
    result: Complex = choose(whole, product, choose(x.truth(), polar, Complex(one.imag, one.imag)))
    undefined = x.truth().choose(phase.isinf(), twisted | (y.real < 0))
    raise_like(whole.choose(by_zero, undefined), operator.pow, 0j, -1 + 0j)
    result.isinf().raises(OverflowError, "complex exponentiation")
    return result


def _right_shift_form(x: Real, count: Real) -> Real:
    (count < 0).raises(ValueError, "negative shift count")
    return arithmetic.shift_right(x, count)


def _left_shift_form(x: Real, count: Real) -> Real:
    result = arithmetic.shift_left(x, count)
    _right_shift_form(result, count).ne(x).raises(OverflowError, INT_OVERFLOW)
    return result


def _bit_length_form(x: Real) -> Real:
    """From the exponent of a float. Clearing the bit after each set one keeps that from rounding up."""
    size = abs(x).cast(UINT64)
    exponent = (size & ~(size >> 1)).cast(FLOAT64).bitcast(INT64) >> 52
    return (exponent - 1022).apply("max", 0)


add = _define("py_add", _pair(_NUMBER), operator.add, _on_ints, _checked("add"), np.add)
sub = _define("py_sub", _pair(_NUMBER), operator.sub, _on_ints, _checked("sub"), np.subtract)
mul = _define("py_mul", _pair(_NUMBER), operator.mul, _on_ints, _checked("mul"), np.multiply)
truediv = _define("py_truediv", _pair(_NUMBER), operator.truediv, always, for_all(_truediv_form), np.divide, _quotient)
floordiv = _define("py_floordiv", _pair(_REAL), operator.floordiv, always, ScalarForm(_floordiv_form), np.floor_divide)
mod = _define("py_mod", _pair(_REAL), operator.mod, always, ScalarForm(_mod_form), np.remainder)
# An int exponent is never negative.
power = _define("py_pow", _pair(_NUMBER), _power, always, ScalarForm(_power_form, _complex_power_form), np.power)
lshift = _define("py_lshift", _pair(Takes.INT), operator.lshift, always, ScalarForm(_left_shift_form))
rshift = _define("py_rshift", _pair(Takes.INT), operator.rshift, always, ScalarForm(_right_shift_form))
and_ = _define("py_and", _pair(_BITS), operator.and_, never, ScalarForm(operator.and_))
or_ = _define("py_or", _pair(_BITS), operator.or_, never, ScalarForm(operator.or_))
xor = _define("py_xor", _pair(_BITS), operator.xor, never, ScalarForm(operator.xor))
_NEGATION = ScalarForm(_checked_unary(operator.neg), operator.neg)
neg = _define("py_neg", Signature(_NUMBER), operator.neg, _on_ints, _NEGATION, np.negative)
invert = _define("py_invert", Signature(Takes.INT), operator.invert, never, ScalarForm(operator.invert))
_SIZE = ScalarForm(_checked_unary(abs), _complex_abs_form)
absolute = _define("py_abs", Signature(_NUMBER), abs, lambda x: x != FLOAT, _SIZE, np.absolute, _of_a_part)
bit_length = _define("py_bit_length", Signature(Takes.INT), int.bit_length, never, ScalarForm(_bit_length_form))
not_ = _define("py_not", Signature(Takes.BOOL), operator.not_, never, ScalarForm(operator.invert))


def _comparison(name: str) -> Operation:
    """Of two numbers of one type, or of an int with a float, exactly."""
    kinds = Takes.PYTHON_NUMBER if name in ("eq", "ne") else _REAL | Takes.BOOL
    signature = Signature(kinds, kinds, requires=lambda x, y: x == y or {x, y} == {INT, FLOAT})
    form = ScalarForm(arithmetic.exact_comparison(name), getattr(Complex, name, None))
    return _define(f"py_{name}", signature, getattr(operator, name), never, form, infer=lambda x, y: BOOL)


COMPARISONS = eq, ne, lt, le, gt, ge = tuple(map(_comparison, ("eq", "ne", "lt", "le", "gt", "ge")))


def _range_length(start: int, stop: int, step: int) -> int:
    return -((start - stop) // step) if range(start, stop, step) else 0


def unsigned_range_length(start: Real, stop: Real, step: Real) -> Real:
    """As an int64 that has the bits of a uint64. The step is not 0."""
    low, high = (step < 0).choose(stop, start), (step < 0).choose(start, stop)
    steps = arithmetic.floor_divmod((high - low - 1).cast(UINT64), abs(step).cast(UINT64))[0]
    return (low < high).choose(steps.cast(INT64) + 1, 0)


def _range_length_form(start: Real, stop: Real, step: Real) -> Real:
    raise_like(step.eq(0), range, 0, 0, 0)
    length = unsigned_range_length(start, stop, step)
    (length < 0).raises(OverflowError, INT_OVERFLOW)
    return length


# The number of values in range(start, stop, step).
_BOUNDS = Signature(Takes.INT, Takes.INT, Takes.INT)
range_length = _define("range_length", _BOUNDS, _range_length, always, ScalarForm(_range_length_form))

select = Operation(
    "select",
    Signature(Takes.BOOL, Takes.SCALAR, Takes.SCALAR, requires=lambda condition, x, y: x.cls is y.cls),
    lambda condition, x, y: x,
    lambda condition, x, y: x if condition else y,
    scalar=for_all(choose, only_moves=True),
    gradient=elementwise.where.gradient,
)


def _part(name: str, adjoint: Callable[..., Any]) -> Operation:
    get = operator.attrgetter(name)
    signature = Signature(Takes.SCALAR, requires=lambda x: x.dtype.kind == "c")
    return Operation(f"scalar_{name}", signature, _of_a_part, get, scalar=for_all(get), gradient=Partials(adjoint))


# Of a complex scalar, Python's or NumPy's.
real, imag = _part("real", same), _part("imag", lambda g: g * 1j)


def _run_convert(value: Any, *, to: ScalarType) -> Any:
    if to.dtype.kind in "iu" and not to.python:
        limits = np.iinfo(to.dtype)
        if type(value) is int and not INT_MIN <= value <= max(INT_MAX, limits.max):
            raise OverflowError(INT_TOO_LARGE)
        if not limits.min <= (value := int(value)) <= limits.max:
            raise OverflowError(f"Python integer {value} out of bounds for {to.dtype}")
    return to.cls(value)


def _convert_form(x: Scalar, *, source: ScalarType, to: ScalarType) -> Scalar:
    if source == INT and to.dtype.kind in "fc":  # NumPy takes a Python int to float32 by way of float64.
        x = arithmetic.cast(x, FLOAT64)
    if isinstance(x, Complex) or to.dtype.kind not in "iu" or np.can_cast(x.dtype, to.dtype):
        return arithmetic.cast(x, to.dtype)
    limits = np.iinfo(to.dtype)
    if x.dtype.kind == "f":
        raise_like(x.isnan(), int, math.nan)
        raise_like(x.isinf(), int, math.inf)
        x = x.apply("trunc")
        outside = (x < limits.min) | (x >= limits.max + 1)
    else:
        own = np.iinfo(x.dtype)
        outside = (x < max(limits.min, own.min)) | (x > min(limits.max, own.max))
    if to.python:
        outside.raises(OverflowError, INT_OVERFLOW)
    else:
        digits = "{:.0f}" if x.dtype.kind == "f" else "{}"
        outside.raises(OverflowError, f"Python integer {digits} out of bounds for {to.dtype}", x)
    return x.cast(to.dtype)


def _convert_may_raise(source: ScalarType, *, to: ScalarType) -> bool:
    if to.flavor is Flavor.EITHER or to.dtype.kind == "b":  # The first is there only for the uses that need it.
        return False
    if INT in (source, to):
        return source.dtype.kind == "f" or to != INT
    return to.dtype.kind in "iu" and not np.can_cast(source.dtype, to.dtype)


# Any scalar as another, the way `int(x)` or `np.uint8(300)` does it: a float is truncated, NaN is a ValueError,
# and a value that an integer type cannot hold is an OverflowError.
convert = Operation(
    "convert",
    Signature(Takes.SCALAR, attributes="to", requires=lambda x, to: x.dtype.kind != "c" or to.dtype.kind in "bc"),
    lambda source, *, to: to,
    _run_convert,
    _convert_may_raise,
    scalar=for_all(_convert_form),
    gradient=Partials(same),
)

# The math module, from floats to a float, with its ValueError and OverflowError.
_UNARY_MATH = """
    sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
    erf erfc gamma lgamma
"""
_MAY_OVERFLOW = ("exp", "exp2", "expm1", "sinh", "cosh", "pow")


def _math_form(name: str, x: Real, *others: Real) -> Real:
    result = x.apply(name, *others)
    if name in ("sqrt", "log", "log2", "log10"):
        (x < 0 if name == "sqrt" else x <= 0).raises(ValueError, "math domain error")
    elif name not in ("cbrt", "atan", "atan2", "tanh", "asinh", "erf", "erfc", "hypot"):
        y = others[0] if others else x
        undefined = result.isnan() & ~x.isnan() & ~y.isnan()
        infinite = result.isinf() & x.isfinite() & y.isfinite()
        overflows = infinite & x.ne(0) & (name in _MAY_OVERFLOW)
        overflows.raises(OverflowError, "math range error")
        (undefined | infinite).raises(ValueError, "math domain error")
    return result


def _digamma(x: Any) -> Any:
    """By reflection to the right of 1/2, eight steps of its recurrence, and its asymptotic series."""
    is_left = x < 0.5
    z = terms.where(is_left, 1 - x, x)
    far = z + 8
    r = 1 / (far * far)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r * (1 / 132 - r * 691 / 32760)))))
    right = np.log(far) - 0.5 / far - series - sum(1 / (z + step) for step in range(8))
    return right - terms.where(is_left, math.pi / np.tan(math.pi * x), 0)


def _gaussian(x: Any) -> Any:
    return 2 / math.sqrt(math.pi) * np.exp(-x * x)


_NOT_IN_NUMPY = {
    "erf": Partials(_gaussian),
    "erfc": Partials(lambda x: -_gaussian(x)),
    "gamma": Partials(lambda x, out: out * _digamma(x)),
    "lgamma": Partials(_digamma),
}


def _math(name: str, arity: int) -> Operation:
    form = None if name.endswith("gamma") else ScalarForm(functools.partial(_math_form, name))
    # NumPy 2 knows the inverse functions by C's names too.
    gradient = _NOT_IN_NUMPY.get(name) or UFUNCS[getattr(np, name)].gradient
    signature = Signature(*[Takes.FLOAT] * arity)
    return Operation(f"math_{name}", signature, _same, getattr(math, name), always, scalar=form, gradient=gradient)


MATH: dict[Callable[..., float], Operation] = {
    getattr(math, name): _math(name, arity)
    for arity, names in ((1, _UNARY_MATH), (2, "pow atan2 fmod hypot"))
    for name in names.split()
}
