"""NumPy's elementwise operations, on arrays of one or more axes and on NumPy scalars. They broadcast."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from anfray.ir import terms
from anfray.ir.operation import Operation, Signature, Takes, always, never
from anfray.ir.types import ArrayType, DType, Numeric, ScalarType, array_type, result_order
from anfray.ops import arithmetic, installed
from anfray.ops.backward import Partials, Singular, same, scaled, silenced
from anfray.ops.scalar import FLOAT64, Complex, Real, ScalarForm, choose, for_all
from anfray.ops.shapes import alike, broadcast, broadcast_axes, broadcast_may_fail, same_axes


def _result(dtype: DType, *operands: Numeric) -> Numeric:
    if not any(isinstance(operand, ArrayType) for operand in operands):
        return ScalarType(dtype)
    shape = broadcast(*(operand.shape for operand in operands))
    return array_type(dtype, shape, result_order(len(shape), operands))


def _shapes_may_clash(*operands: Numeric) -> bool:
    return broadcast_may_fail(*(operand.shape for operand in operands))


def _primitive(op: str, on_bools: str | None = None) -> Callable[..., Real]:
    return lambda x, *others: x.apply(on_bools if on_bools and x.dtype.kind == "b" else op, *others)


def _rounding(op: str) -> Callable[[Real], Real]:
    return lambda x: x.apply(op) if x.dtype.kind == "f" else x


def _scaling(numerator: float, denominator: float) -> ScalarForm:
    return ScalarForm(lambda x: x * (x.like(numerator) / denominator))


def _ignoring_nan(op: str, on_bools: str) -> Callable[[Real, Real], Real]:
    return lambda x, y: x.isnan().choose(y, y.isnan().choose(x, _primitive(op, on_bools)(x, y)))


def _power(x: Real, y: Real) -> Real:
    # The root differs from `pow` at -0.0 and -inf.
    return x.apply("sqrt") if y.known == 0.5 and installed.power_takes_roots() else arithmetic.power(x, y)


def _reciprocal(x: Real) -> Real:
    return 1 / x if x.dtype.kind == "f" else (1 / x.cast(FLOAT64)).cast(x.dtype)


def _complex_reciprocal(x: Complex) -> Complex:
    result = arithmetic.complex_reciprocal(x)
    if not installed.complex_zero_has_an_infinite_reciprocal():
        return result
    return Complex(x.truth().choose(result.real, math.inf), result.imag)


def _sign(x: Real) -> Real:
    negative = (x < 0).choose(-1, x.eq(0).choose(0, x)) if x.dtype.kind != "u" else x
    return (x > 0).choose(1, negative)


def _complex_rint(x: Complex) -> Complex:
    return Complex(x.real.apply("rint"), x.imag.apply("rint"))


def _heaviside(x: Real, y: Real) -> Real:
    return x.eq(0).choose(y, (x < 0).choose(0, (x > 0).choose(1, x)))


def _next_after(x: Real, y: Real) -> Real:
    """Read as integers, the bits of floats of one sign count away from zero."""
    bits = x.bitcast(np.dtype(f"i{x.dtype.itemsize}"))
    neighbour = ((x < y) ^ (x < 0)).choose(bits + 1, bits - 1).bitcast(x.dtype)
    smallest = x.like(float(np.finfo(x.dtype).smallest_subnormal)).apply("copysign", y)
    return (x.isnan() | y.isnan()).choose(x + y, x.eq(y).choose(y, x.eq(0).choose(smallest, neighbour)))


def _half_if_tied(beats: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    return (
        lambda g, x, y: terms.where(x == y, g * 0.5, terms.where(beats(x, y), g, 0)),
        lambda g, x, y: terms.where(x == y, g * 0.5, terms.where(beats(x, y), 0, g)),
    )


def _power_by_base(x: Any, y: Any) -> Any:
    if y.node.graph is None:  # A constant.
        return y * x ** terms.where(y == 0, 1, y - 1)
    return terms.where((x == 0) & (y == 0), 0, y * x ** (y - 1))


def _absolute(g: Any, x: Any) -> Any:
    return scaled(g, np.sign(x) if x.dtype.kind != "c" else x / terms.where(x == 0, 1, abs(x)))


def _complex_sign(g: Any, x: Any, out: Any) -> Any:
    return silenced((g - out * (g * out.conj()).real) / terms.where(x == 0, np.inf, abs(x)), g == 0)


UFUNCS: dict[np.ufunc, Operation] = {}


def _ufunc(
    ufunc: np.ufunc,
    form: ScalarForm,
    *partials: Callable[..., Any] | None,
    is_flat: Callable[[Numeric], bool] = never,
    **options: Any,
) -> None:
    """Define the operation of a ufunc, by how one element is computed and by its `Partials`.

    The operands have the dtypes of one of the ufunc's own loops. No value makes it raise: the front end checks for an
    integer to a negative power.
    """

    def is_loop(*operands: Numeric) -> bool:
        dtypes = tuple(operand.dtype for operand in operands)
        try:
            return ufunc.resolve_dtypes((*dtypes, None))[:-1] == dtypes
        except TypeError:
            return False

    def infer(*operands: Numeric) -> Numeric:
        return _result(ufunc.resolve_dtypes((*(operand.dtype for operand in operands), None))[-1], *operands)

    signature = Signature(*[Takes.ELEMENTS] * ufunc.nin, requires=is_loop)
    gradient = Partials(*partials, **options) if partials else None
    rules: Any = {"scalar": form, "gradient": gradient, "is_flat": is_flat}
    UFUNCS[ufunc] = Operation(ufunc.__name__, signature, infer, ufunc, _shapes_may_clash, axes=broadcast_axes, **rules)


def _of_c(name: str) -> ScalarForm:
    """A function of the C library, for real numbers."""
    return ScalarForm(_primitive(name))


def _by_exponent(x: Any, out: Any) -> Any:
    return terms.where(x == 0, 0, out * np.log(x))


def _extreme(op: str, on_bools: str, keeps_nan: bool) -> ScalarForm:
    real = _primitive(op, on_bools) if keeps_nan else _ignoring_nan(op, on_bools)
    return ScalarForm(real, arithmetic.complex_extreme("ge" if op == "max" else "le", keeps_nan))


def _leg(side: Any, length: Any) -> Any:
    return side / terms.where(length == 0, 1, length)


_AT_ZERO, _ROOT_AT_ZERO = Singular(lambda x: x == 0, 0), Singular(lambda out: out == 0, 0)
_AT_ONE = Singular(lambda x: abs(x) == 1)
_OF_POWERS: Any = {"absorbing": [(0, 1), (0,)], "singular": _AT_ZERO}

# Arithmetic
_ufunc(np.add, ScalarForm(_primitive("add", "or"), operator.add), same, same)
_ufunc(np.subtract, for_all(operator.sub), same, lambda g: -g)
_ufunc(
    np.multiply, ScalarForm(_primitive("mul", "and"), operator.mul), lambda y: y, lambda x: x, absorbing=[(0,), (0,)]
)
_ufunc(
    np.divide,
    ScalarForm(operator.truediv, arithmetic.complex_divide),
    lambda y: 1 / y,
    lambda y, out: -out / y,
    absorbing=[(0,), ()],
    singular=Singular(lambda y: y == 0, 1),
)
_ufunc(np.floor_divide, ScalarForm(lambda x, y: arithmetic.floor_divmod(x, y)[0]), is_flat=always)
_ufunc(np.remainder, ScalarForm(lambda x, y: arithmetic.floor_divmod(x, y)[1]), same, lambda x, y: -(x // y))
_ufunc(np.fmod, ScalarForm(arithmetic.truncated_remainder), same, lambda x, y, out: -np.rint((x - out) / y))
_ufunc(np.power, ScalarForm(_power), _power_by_base, _by_exponent, **_OF_POWERS)
_ufunc(np.float_power, ScalarForm(arithmetic.power), _power_by_base, _by_exponent, **_OF_POWERS)
_ufunc(np.negative, for_all(operator.neg), lambda g: -g)
_ufunc(np.positive, for_all(lambda x: x), same)
_ufunc(np.absolute, for_all(abs), _absolute)
_ufunc(np.fabs, ScalarForm(abs), _absolute)
_ufunc(np.square, for_all(lambda x: x * x), lambda x: 2 * x)
_ufunc(np.sqrt, ScalarForm(_primitive("sqrt"), arithmetic.complex_sqrt), lambda out: 0.5 / out, singular=_ROOT_AT_ZERO)
_ufunc(np.cbrt, _of_c("cbrt"), lambda out: 1 / (3 * out * out), singular=_ROOT_AT_ZERO)
_ufunc(
    np.reciprocal,
    ScalarForm(_reciprocal, _complex_reciprocal),
    lambda out: -out * out,
    singular=Singular(lambda out: np.isinf(out), 0),
)
_ufunc(np.conjugate, ScalarForm(lambda x: x, lambda x: Complex(x.real, -x.imag)), lambda g: g.conj())

# Exponentials and logarithms
_ufunc(np.exp, ScalarForm(_primitive("exp"), arithmetic.complex_exp), lambda out: out)
_ufunc(np.exp2, _of_c("exp2"), lambda out: math.log(2) * out)
_ufunc(np.expm1, _of_c("expm1"), lambda x: np.exp(x))
_ufunc(np.log, _of_c("log"), lambda x: 1 / x, singular=_AT_ZERO)
_ufunc(np.log2, _of_c("log2"), lambda x: 1 / math.log(2) / x, singular=_AT_ZERO)
_ufunc(np.log10, _of_c("log10"), lambda x: 1 / math.log(10) / x, singular=_AT_ZERO)
_ufunc(np.log1p, _of_c("log1p"), lambda x: 1 / (1 + x), singular=Singular(lambda x: x == -1))
_ufunc(np.logaddexp, ScalarForm(arithmetic.log_add_exp), lambda x, out: np.exp(x - out), lambda y, out: np.exp(y - out))

# Angles
_ufunc(np.sin, _of_c("sin"), lambda x: np.cos(x))
_ufunc(np.cos, _of_c("cos"), lambda x: -np.sin(x))
_ufunc(np.tan, _of_c("tan"), lambda out: 1 + out * out)
_ufunc(np.sinh, _of_c("sinh"), lambda x: np.cosh(x))
_ufunc(np.cosh, _of_c("cosh"), lambda x: np.sinh(x))
_ufunc(np.tanh, _of_c("tanh"), lambda out: (1 - out) * (1 + out))
_ufunc(np.arcsin, _of_c("asin"), lambda x: 1 / np.sqrt((1 - x) * (1 + x)), singular=_AT_ONE)
_ufunc(np.arccos, _of_c("acos"), lambda x: -1 / np.sqrt((1 - x) * (1 + x)), singular=_AT_ONE)
_ufunc(np.arctan, _of_c("atan"), lambda x: 1 / (1 + x * x))
_ufunc(np.arcsinh, _of_c("asinh"), lambda x: 1 / np.sqrt(x * x + 1))
_ufunc(np.arccosh, _of_c("acosh"), lambda x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)), singular=_AT_ONE)
_ufunc(np.arctanh, _of_c("atanh"), lambda x: 1 / ((1 - x) * (1 + x)), singular=_AT_ONE)
_ufunc(
    np.arctan2,
    _of_c("atan2"),
    lambda x, y: y / (x * x + y * y),
    lambda x, y: -x / (x * x + y * y),
    singular=Singular(lambda x, y: (x == 0) & (y == 0)),
)
_ufunc(np.hypot, _of_c("hypot"), lambda x, out: _leg(x, out), lambda y, out: _leg(y, out))
for _to_radians, _to_degrees in (np.deg2rad, np.rad2deg), (np.radians, np.degrees):
    _ufunc(_to_radians, _scaling(np.pi, 180), lambda g: g * (math.pi / 180))
    _ufunc(_to_degrees, _scaling(180, np.pi), lambda g: g * (180 / math.pi))

# Rounding, signs and extremes
for _each in np.floor, np.ceil, np.trunc:
    _ufunc(_each, ScalarForm(_rounding(_each.__name__)), is_flat=always)
_ufunc(np.rint, ScalarForm(_primitive("rint"), _complex_rint), is_flat=always)
_ufunc(np.sign, ScalarForm(_sign), _complex_sign, is_flat=lambda result: result.dtype.kind != "c")
_ufunc(np.copysign, _of_c("copysign"), lambda x, out: np.sign(x) * np.sign(out), None)
_ufunc(np.nextafter, ScalarForm(_next_after), same, None)
_ufunc(np.heaviside, ScalarForm(_heaviside), None, lambda g, x: terms.where(x == 0, g, 0), chooses=True)
_ufunc(
    np.maximum, _extreme("max", "or", keeps_nan=True), *_half_if_tied(lambda x, y: (x > y) | np.isnan(x)), chooses=True
)
_ufunc(
    np.minimum, _extreme("min", "and", keeps_nan=True), *_half_if_tied(lambda x, y: (x < y) | np.isnan(x)), chooses=True
)
_ufunc(
    np.fmax, _extreme("max", "or", keeps_nan=False), *_half_if_tied(lambda x, y: (x > y) | np.isnan(y)), chooses=True
)
_ufunc(
    np.fmin, _extreme("min", "and", keeps_nan=False), *_half_if_tied(lambda x, y: (x < y) | np.isnan(y)), chooses=True
)

# Tests, logic and bits, which give no floats and so have no gradient
_ufunc(np.signbit, ScalarForm(lambda x: x.bitcast(np.dtype(f"i{x.dtype.itemsize}")) < 0))
_ufunc(np.isnan, for_all(lambda x: x.isnan()))
_ufunc(np.isinf, for_all(lambda x: x.isinf()))
_ufunc(np.isfinite, for_all(lambda x: x.isfinite()))
_ufunc(np.equal, ScalarForm(arithmetic.exact_comparison("eq"), Complex.eq))
_ufunc(np.not_equal, ScalarForm(arithmetic.exact_comparison("ne"), Complex.ne))
for _test, _name in (np.less, "lt"), (np.less_equal, "le"), (np.greater, "gt"), (np.greater_equal, "ge"):
    _ufunc(_test, ScalarForm(arithmetic.exact_comparison(_name), arithmetic.complex_order(_name)))
_ufunc(np.logical_and, for_all(lambda x, y: x.truth() & y.truth()))
_ufunc(np.logical_or, for_all(lambda x, y: x.truth() | y.truth()))
_ufunc(np.logical_xor, for_all(lambda x, y: x.truth() ^ y.truth()))
_ufunc(np.logical_not, for_all(lambda x: ~x.truth()))
_ufunc(np.bitwise_and, ScalarForm(operator.and_))
_ufunc(np.bitwise_or, ScalarForm(operator.or_))
_ufunc(np.bitwise_xor, ScalarForm(operator.xor))
_ufunc(np.invert, ScalarForm(operator.invert))
_ufunc(np.left_shift, ScalarForm(arithmetic.shift_left))
_ufunc(np.right_shift, ScalarForm(arithmetic.shift_right))


def _run_where(condition: Any, x: Any, y: Any) -> Any:
    chosen = np.where(condition, x, y)
    return chosen if chosen.ndim else chosen[()]


where = Operation(
    "where",
    Signature(*[Takes.ELEMENTS] * 3, requires=lambda c, x, y: c.dtype.kind == "b" and alike(x, y)),
    lambda c, x, y: _result(x.dtype, c, x, y),
    _run_where,
    _shapes_may_clash,
    scalar=for_all(choose, only_moves=True),
    axes=broadcast_axes,
    gradient=Partials(None, lambda g, x: terms.where(x, g, 0), lambda g, x: terms.where(x, 0, g), chooses=True),
)


def _run_cast(x: Any, *, dtype: DType) -> Any:
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        return x.astype(dtype)


def _infer_cast(x: Numeric, *, dtype: DType) -> Numeric:
    """NumPy casts an operand as it goes, so a repeated axis still has no say in the order of the result."""
    if isinstance(x, ArrayType):
        return array_type(dtype, x.shape, result_order(x.ndim, [x]), repeated=x.repeated)
    return ScalarType(dtype)


# `astype`: wraps, truncates, and drops an imaginary part.
cast = Operation(
    "cast",
    Signature(Takes.NUMPY, attributes="dtype"),
    _infer_cast,
    _run_cast,
    scalar=for_all(arithmetic.cast),
    axes=same_axes,
    gradient=Partials(same),
)


def _run_make_complex(real: Any, imag: Any) -> Any:
    result = np.add(np.zeros_like(real), np.zeros_like(imag), dtype=np.result_type(real, np.complex64))[...]
    result.real, result.imag = real, imag
    return result if result.ndim else result[()]


make_complex = Operation(
    "make_complex",
    Signature(Takes.ELEMENTS, Takes.ELEMENTS, requires=lambda x, y: alike(x, y) and x.dtype.char in "fd"),
    lambda real, imag: _result(np.result_type(real.dtype, np.complex64), real, imag),
    _run_make_complex,
    _shapes_may_clash,
    scalar=ScalarForm(Complex),
    axes=broadcast_axes,
    gradient=Partials(lambda g: g.real, lambda g: g.imag),
)
