"""Scalars of the loop IR as CUDA types and expressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from anfray.kernels.loop_ir import Compute, Const, Handle, Kind, Value

COMBINERS = {"add": "Add", "sub": "Sub", "mul": "Mul", "min": "Min", "max": "Max", "and": "And", "or": "Or"}
_OPERATORS = {
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
    "div": "/", "quot": "/", "rem": "%", "shr": ">>", "xor": "^",
}  # fmt: skip
# CUDA's float32 forms of these are 3 or 4 ULP off, which leaves no room for NumPy's own error.
_OWN = frozenset({"tan", "pow", "atan2", "hypot"})  # In cuda/elementary.cuh.
_THROUGH_DOUBLE = frozenset({"sinh", "asinh", "acosh", "atanh", "erfc"})
_LIBRARY = _OWN | _THROUGH_DOUBLE | {
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "asin", "acos", "atan", "cosh", "tanh",
    "fmod", "cbrt", "erf",
}  # fmt: skip


def c_type(kind: Kind) -> str:
    if isinstance(kind, Handle):
        return "char*" if kind is Handle.POINTER else "int"
    if kind.kind == "c":
        return f"Complex<f{kind.itemsize * 4}>"
    return "bool" if kind.kind == "b" else f"{kind.kind}{kind.itemsize * 8}"


def literal(kind: Kind, value: Any) -> str:
    if isinstance(kind, Handle):
        return "(char*)dead" if kind is Handle.POINTER else "0"
    if kind.kind == "b":
        return "true" if value else "false"
    if kind.kind != "f":
        return f"({c_type(kind)}){value if abs(value) < 2**31 else f'{value % 2**64}ull'}"
    with np.errstate(over="ignore"):
        number = kind.type(value)
    if kind.itemsize > 2 and math.isfinite(number):
        return f"({c_type(kind)}){float(number)!r}"
    return f"bits_as<{c_type(kind)}>({int(number.view(f'u{kind.itemsize}')):#x}ull)"


def identity(combine: str, kind: Kind) -> str:
    assert not isinstance(kind, Handle)
    if combine in ("min", "max") and kind.kind != "b":
        low, high = (-math.inf, math.inf) if kind.kind == "f" else (np.iinfo(kind).min, np.iinfo(kind).max)
        return literal(kind, high if combine == "min" else low)
    return literal(kind, {"add": 0, "or": 0, "max": 0, "mul": 1, "min": 1, "and": -1}[combine])


def weight(compute: Compute) -> int:
    """Roughly how many instructions it takes."""
    if compute.op in _LIBRARY:
        return 20 if compute.result.kind == np.float32 and compute.op not in _OWN | _THROUGH_DOUBLE else 80
    return 15 if compute.op in ("div", "sqrt", "quot", "rem", "ipow") else 1


class Names:
    """The variables of one CUDA function. Those in `framed` are members of its frame."""

    def __init__(self, framed: Iterable[Value] = ()) -> None:
        self._names = {value: f"frame.v{number}" for number, value in enumerate(framed)}

    def __call__(self, value: Value) -> str:
        if isinstance(value, Const):
            return literal(value.kind, value.value)
        return self._names.setdefault(value, f"v{len(self._names)}")

    def declarations(self, framed: bool) -> list[str]:
        names = {value: name for value, name in self._names.items() if name.startswith("frame.") == framed}
        return [f"{c_type(value.kind)} {name.removeprefix('frame.')};" for value, name in names.items()]

    def in_order(self, values: Iterable[Value]) -> list[Value]:
        """So that the same module always gives the same source. They must have been named."""
        return sorted(values, key=lambda value: int(self._names[value].rpartition("v")[2]))


def expression(compute: Compute, name: Callable[[Value], str]) -> str:
    op, args, kind = compute.op, [name(arg) for arg in compute.args], compute.result.kind
    result = c_type(kind)
    if op in COMBINERS:
        return f"{COMBINERS[op]}::combine<{result}>({', '.join(args)})"
    if op in _OPERATORS:
        return f"({result})({args[0]} {_OPERATORS[op]} {args[1]})"
    match op:
        case "select":
            return f"{args[0]} ? {args[1]} : {args[2]}"
        case "offset":
            return f"{args[0]} + {args[1]}"
        case "address":
            return f"(i64){args[0]}"
        case "bitcast":
            return f"bits_as<{result}>({args[0]})"
        case "cast":
            return _cast(args[0], c_type(compute.args[0].kind), result)
        case "not":
            return f"!{args[0]}" if result == "bool" else f"({result})~{args[0]}"
        case "neg":
            return f"-{args[0]}" if result[0] == "f" else f"Sub::combine<{result}>(0, {args[0]})"
        case "shl":
            return f"({result})((Wrapping<{result}>::Type){args[0]} << {args[1]})"
        case "ipow" | "add_overflows" | "sub_overflows" | "mul_overflows":
            return f"({result}){op}({', '.join(args)})"
    function = {"abs": "fabs", "muladd": "fma"}.get(op, op)
    if result == "f32" and op not in _THROUGH_DOUBLE:
        return f"{function}{'_f32' if op in _OWN else 'f'}({', '.join(args)})"
    return f"({result}){function}({', '.join(f'(f64){arg}' for arg in args)})"


def _cast(value: str, source: str, result: str) -> str:
    if source == "f16":
        value, source = f"from_half({value})", "f32"
    if result == "f16":
        return f"to_half({value if source == 'f64' else f'(f32){value}'})"
    if source[0] == "f" and result[0] in "iu":
        through = result if result in ("i64", "u64") else "i64" if result == "u32" else "i32"
        value = f"truncate_{through}({value})"
    return f"({result}){value}"
