"""The C library's functions, for float32 and float64 at any vector width.

A scalar calls the library itself, so that Python's `math` and `**` give CPython's very bits. A vector has its own form
where one is written, within 3 ULP, and a lane's result depends on neither its neighbours nor the vector's width.
"""

from __future__ import annotations

from collections.abc import Sequence

from anfray.backends.cpu import host
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.math import circular, exponential, libm, logarithm, power

_FAMILIES = {
    exponential: "exp exp2 expm1 sinh cosh tanh",
    logarithm: "log log2 log10 log1p asinh acosh atanh",
    circular: "sin cos tan asin acos atan atan2",
    power: "hypot cbrt fmod",
}
_VECTOR_FORMS = {name: getattr(family, name) for family, names in _FAMILIES.items() for name in names.split()}
_VECTOR_FORMS["pow"] = power.power
OPS = frozenset({*_VECTOR_FORMS, "erf", "erfc"})


def call(f: LlvmFunction, op: str, args: Sequence[LlvmValue]) -> LlvmValue:
    """One of OPS. The arguments have one type, which the result shares."""
    type_ = args[0].type
    if type_.lanes == 1:
        return libm.scalar(f, op, args)
    if op not in _VECTOR_FORMS or not host.processor().fma:  # The vector forms owe their accuracy to fused operations.
        return libm.each_lane(op, args)
    form = f.module.shared(
        f"math.{op}.{type_.suffix}", type_, [type_] * len(args), lambda _, *xs: _VECTOR_FORMS[op](*xs), "alwaysinline"
    )
    return f.call(form, type_, *args)
