"""The Compute operations of loop IR, on scalars and on vectors alike."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence

from anfray.backends.cpu import host, math
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, F64, I32, I64, PTR, U64, Type, type_of
from anfray.kernels import loop_ir

_BY_PYTHONS_NAME = "add sub mul neg and or xor lt le gt ge"
OPERATORS: dict[str, Callable[..., LlvmValue]] = {
    **{name: getattr(LlvmValue, f"__{name}__") for name in _BY_PYTHONS_NAME.split()},
    **{name: getattr(LlvmValue, name) for name in ("eq", "ne", "select")},
    **{"div": operator.truediv, "quot": operator.floordiv, "rem": operator.mod, "offset": operator.add},
    **{"shl": operator.lshift, "shr": operator.rshift, "not": operator.invert},
}
_INTRINSICS = {"abs": "fabs", "muladd": "fmuladd"}
_INTRINSICS |= {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")}
_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
CHECKED = {"add_overflows": "add", "sub_overflows": "sub", "mul_overflows": "mul"}


def type_of_kind(kind: loop_ir.Kind) -> Type:
    return PTR if isinstance(kind, loop_ir.Handle) else type_of(kind)


def constant(f: LlvmFunction, const: loop_ir.Const) -> LlvmValue:
    if const.kind is loop_ir.Handle.POINTER:
        return f.symbol(f.module.external("anfray.dead"))
    if const.kind is loop_ir.Handle.OWNER:
        return f.const(PTR, 0)
    assert not isinstance(const.kind, loop_ir.Handle)
    if const.kind.char == "e":
        return f.const(type_of(const.kind), int(const.kind.type(const.value).view("u2")))
    return f.const(type_of(const.kind), const.value)


def cycles(op: str) -> int:
    """Roughly what one vector instruction's worth of it costs."""
    return 16 if op in math.OPS or op in ("quot", "rem", "ipow") else 4 if op in ("div", "sqrt") else 1


def compute(f: LlvmFunction, op: str, args: Sequence[LlvmValue], result: Type) -> LlvmValue:
    """The arguments have equal lanes. `result` is the scalar type of the result."""
    first = args[0]
    if first.type.kind == "b":
        op = _ON_BOOLS.get(op, op)
    if op in OPERATORS:
        return OPERATORS[op](*args)
    if op in _INTRINSICS:
        return f.intrinsic(_INTRINSICS[op], *args)
    if op in ("min", "max"):
        return _extreme(op, *args)
    if op in CHECKED:
        return checked(CHECKED[op], *args)[1]
    if op == "cast":
        return _cast(first, result)
    if op == "bitcast":
        return first.bitcast(result)
    if op == "address":
        return first.to(I64)
    if op == "ipow":
        power = f.module.shared(f"ipow.{first.type.suffix}", first.type, [first.type] * 2, _ipow)
        return f.call(power, first.type, *args)
    assert op in math.OPS, f"no such operation in loop IR: {op}"
    return math.call(f, op, args)


def checked(op: str, x: LlvmValue, y: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    """The wrapped result of a signed add, sub or mul, and whether it overflowed."""
    f, flag = x.function, BOOL.vector(x.type.lanes)
    name, pair = f"llvm.s{op}.with.overflow.{x.type.suffix}", f"{{{x.type}, {flag}}}"
    f.module.declared.setdefault(name, f"declare {pair} @{name}({x.type}, {x.type})")
    both = f.emit(x.type, f"call {pair} @{name}({x}, {y})").text
    return f.emit(x.type, f"extractvalue {pair} {both}, 0"), f.emit(flag, f"extractvalue {pair} {both}, 1")


def _extreme(op: str, x: LlvmValue, y: LlvmValue) -> LlvmValue:
    if x.type.kind != "f":
        return x.function.intrinsic(("s" if x.type.kind == "i" else "u") + op, x, y)
    # Of equal zeros it gives the second, as NumPy does. llvm.maximum orders them, and takes twice the instructions.
    chosen = (x > y if op == "max" else x < y).select(x, y)
    return x.ne(x).select(x, chosen)


def _cast(x: LlvmValue, target: Type) -> LlvmValue:
    if x.type.lanes > 1 and x.type.kind == "b" and target.kind == "f":
        return x.select(x.function.const(target, 1), 0)  # LLVM would go by way of narrow integers.
    if x.type.lanes > 1 and not host.processor().converts_int64_vectors:
        if (x.type.scalar, target) == (I64, F64):
            return _floats_of(x)
        if (x.type.scalar, target) == (F64, I64):
            return _ints_of(x)
    return _convert(x, target)


def _floats_of(x: LlvmValue) -> LlvmValue:
    """Each half goes into the low bits of a float, and the two are added, which rounds once."""
    low = ((x & 0xFFFFFFFF) | _bits_of(2.0**52)).bitcast(F64)
    high = ((x.to(U64) >> 32) ^ _bits_of(2.0**84 + 2.0**63)).bitcast(F64)
    return (high - (2.0**84 + 2.0**63 + 2.0**52)) + low


def _ints_of(x: LlvmValue) -> LlvmValue:
    """Added to a large float, a whole number below 2**51 appears in its low bits."""
    f, large = x.function, 1.5 * 2.0**52
    result = f.variable(I64.vector(x.type.lanes), (f.intrinsic("trunc", x) + large).bitcast(I64) - _bits_of(large))
    with f.when(~(f.intrinsic("fabs", x) < 2.0**51).all(), likely=False):
        result.set(_convert(x, I64))
    return result.get()


def _bits_of(number: float) -> int:
    return int.from_bytes(struct.pack("<d", number), "little")


def _convert(x: LlvmValue, target: Type) -> LlvmValue:
    if x.type.kind != "f" or target.kind in "fb":
        return x.to(target)
    # Out of range, NumPy gives whatever the processor's conversion does. Narrow integers go by way of int32.
    wide = target if target.bits >= 32 else I32
    if not host.processor().x86:
        result = wide.vector(x.type.lanes)
        name = f"llvm.fpto{'s' if wide.kind == 'i' else 'u'}i.sat.{result.suffix}.{x.type.suffix}"
        return x.function.call(name, result, x).to(target)
    top = 1 << (wide.bits - 1)

    def signed(y: LlvmValue) -> LlvmValue:
        return (x.function.intrinsic("fabs", y) < top).select(y.to(wide.integer), -top)

    return (signed(x) if wide.kind == "i" else (x >= top).select(signed(x - top) ^ top, signed(x))).to(target)


def _ipow(f: LlvmFunction, base: LlvmValue, exponent: LlvmValue) -> LlvmValue:
    square, result = f.variable(base.type, base), f.variable(base.type, 1)
    bits = f.variable(base.type.unsigned, exponent.to(base.type.unsigned))
    with f.loop() as loop:
        f.jump_if(bits.get().eq(0).all(), loop.done)
        result.set((bits.get() & 1).ne(0).select(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return result.get()
