"""What scalar forms are written in: numbers whose arithmetic emits the primitives of `kernels.form.Compute`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from anfray.ir.types import DType

BOOL, INT64, UINT64, FLOAT64 = (np.dtype(name) for name in ("bool", "int64", "uint64", "float64"))


class ScalarBuilder(Protocol):
    """Its values are opaque, but for their dtype, which is their `kind`."""

    def constant(self, value: Any, kind: DType) -> Any: ...

    def compute(self, op: str, *args: Any, kind: DType | None = None) -> Any: ...

    def known(self, value: Any) -> Any:
        """The Python number that the value is certain to be, or None."""

    def check(self, failed: Any, error: Callable[..., BaseException], *details: Any) -> None: ...

    def branch(self, condition: Any, then: Callable[[], list[Any]], otherwise: Callable[[], list[Any]]) -> list[Any]:
        """Runs one arm only. Like `check`, it is not for forms that may be applied to arrays."""


@dataclass(frozen=True)
class Message:
    """Builds a built-in error from the numbers that are known when it is raised."""

    error: type[Exception]
    template: str

    def __call__(self, *details: Any) -> Exception:
        return self.error(self.template.format(*details))


def _operator(op: str, reflected: bool = False) -> Callable[[Real, Real | float], Real]:
    if reflected:
        return lambda x, y: x.like(y).apply(op, x)
    return lambda x, y: x.apply(op, y)


class Real:
    """A bool, integer or float. A Python number beside it takes its dtype. Integers wrap."""

    __slots__ = ("builder", "value")

    def __init__(self, builder: ScalarBuilder, value: Any) -> None:
        self.builder = builder
        self.value = value

    @property
    def dtype(self) -> DType:
        dtype: DType = self.value.kind
        return dtype

    @property
    def known(self) -> Any:
        return self.builder.known(self.value)

    def like(self, other: Real | float) -> Real:
        return other if isinstance(other, Real) else Real(self.builder, self.builder.constant(other, self.dtype))

    def apply(self, op: str, *others: Real | float) -> Real:
        return Real(self.builder, self.builder.compute(op, self.value, *(self.like(other).value for other in others)))

    def cast(self, dtype: DType) -> Real:
        return Real(self.builder, self.builder.compute("cast", self.value, kind=dtype))

    def bitcast(self, dtype: DType) -> Real:
        return Real(self.builder, self.builder.compute("bitcast", self.value, kind=dtype))

    def choose(self, x: Real | float, y: Real | float) -> Real:
        """`x if self else y`, with both computed. At least one is a Real."""
        model = x if isinstance(x, Real) else y
        assert isinstance(model, Real)
        return self.apply("select", model.like(x), model.like(y))

    def branch(self, then: Callable[[], Real], otherwise: Callable[[], Real]) -> Real:
        (value,) = self.builder.branch(self.value, lambda: [then().value], lambda: [otherwise().value])
        return Real(self.builder, value)

    def raises(self, error: type[Exception], template: str, *details: Real) -> None:
        """The program fails where this condition holds."""
        self.builder.check(self.value, Message(error, template), *(detail.value for detail in details))

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    eq, ne = _operator("eq"), _operator("ne")

    def __neg__(self) -> Real:
        return self.apply("neg")

    def __invert__(self) -> Real:
        return self.apply("not")

    def __abs__(self) -> Real:
        if self.dtype.kind == "f":
            return self.apply("abs")
        return (self < 0).choose(-self, self) if self.dtype.kind == "i" else self

    def __bool__(self) -> bool:
        raise TypeError("a scalar form cannot test a run-time value: use `choose`")

    def isnan(self) -> Real:
        return self.ne(self)

    def isinf(self) -> Real:
        return abs(self).eq(np.inf) if self.dtype.kind == "f" else self.isnan()

    def isfinite(self) -> Real:
        return abs(self) < np.inf if self.dtype.kind == "f" else ~self.isnan()

    def truth(self) -> Real:
        return self if self.dtype.kind == "b" else self.ne(0)


@dataclass(frozen=True, slots=True)
class Complex:
    real: Real
    imag: Real

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __abs__(self) -> Real:
        return self.real.apply("hypot", self.imag)

    def eq(self, other: Complex) -> Real:
        return self.real.eq(other.real) & self.imag.eq(other.imag)

    def ne(self, other: Complex) -> Real:
        return ~self.eq(other)

    def isnan(self) -> Real:
        return self.real.isnan() | self.imag.isnan()

    def isinf(self) -> Real:
        return self.real.isinf() | self.imag.isinf()

    def isfinite(self) -> Real:
        return self.real.isfinite() & self.imag.isfinite()

    def truth(self) -> Real:
        return self.real.truth() | self.imag.truth()


Scalar: TypeAlias = Real | Complex


def choose(condition: Real, x: Any, y: Any) -> Any:
    if isinstance(x, Complex):
        return Complex(condition.choose(x.real, y.real), condition.choose(x.imag, y.imag))
    return condition.choose(x, y)


@dataclass(frozen=True)
class ScalarForm:
    """How one element is computed. Each function takes the operands, then the attributes as keywords."""

    real: Callable[..., Scalar]
    complex: Callable[..., Scalar] | None = None  # Used if any operand is complex. Without it, Python is called.
    only_moves: bool = False  # No arithmetic, so float16 will do.

    def __call__(self, *operands: Scalar, **attrs: Any) -> Scalar:
        form = self.complex if any(isinstance(operand, Complex) for operand in operands) else self.real
        assert form is not None
        return form(*operands, **attrs)


def for_all(form: Callable[..., Scalar], only_moves: bool = False) -> ScalarForm:
    """One function for real and complex operands."""
    return ScalarForm(form, form, only_moves)
