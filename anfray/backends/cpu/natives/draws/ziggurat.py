"""The quick case of Generator's normal and exponential numbers, without a call or a branch on the sign.

NumPy splits a 64-bit word into a layer and a magnitude. Nearly always the number is the magnitude times the layer's
width. The widths are not exported, so they are measured by handing NumPy's function made-up words. Whatever lies beyond
the limit that has been checked for a layer goes to that function, with the word that was drawn.
"""

from __future__ import annotations

import ctypes
import functools
from typing import NamedTuple

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import F64, I64, PTR, U64
from anfray.backends.cpu.natives.draws.layouts import BITS_BYTES, function_address
from anfray.backends.cpu.natives.draws.sources import Bits, Source
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.records import Field

_LAYERS = 256


class Ziggurat(NamedTuple):
    function: str
    # Where in the word each part starts.
    layer: int
    sign: int | None
    magnitude: int
    magnitude_bits: int


NORMAL = Ziggurat("random_standard_normal", 0, 8, 9, 52)
EXPONENTIAL = Ziggurat("random_standard_exponential", 3, None, 11, 53)


@functools.cache
def _measure(shape: Ziggurat) -> tuple[list[float], list[int]] | None:
    """Each layer's width and limit, unless NumPy's function is not of this shape."""
    words: list[int] = []
    further: list[float] = []  # What it has drawn after its first word.

    def again(answer: float) -> float:
        further.append(answer)
        return answer

    next_word = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(lambda _: words.pop() if words else again(0))
    next_double = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(lambda _: again(0.5))
    functions = (ctypes.cast(each, ctypes.c_void_p) for each in (next_word, next_word, next_double, next_word))
    bits = (ctypes.c_void_p * 5)(None, *functions)
    function = ctypes.PYFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(function_address(shape.function))

    def number(layer: int, magnitude: int, spare_bits: int = 0) -> float:
        words[:] = [layer << shape.layer | magnitude << shape.magnitude | spare_bits]
        return float(function(bits))

    widths = [number(layer, 1) for layer in range(_LAYERS)]
    if min(widths) <= 0:
        return None
    # A number is accepted at once if it lies under the next narrower layer. The top layer has none.
    shares = (widths[layer - 1] / width for layer, width in enumerate(widths))
    limits = [int(share * (1 - 1e-9) * 2**shape.magnitude_bits) if share < 1 else 0 for share in shares]
    used = (_LAYERS - 1) << shape.layer | (2**shape.magnitude_bits - 1) << shape.magnitude
    further.clear()
    for layer, (width, limit) in enumerate(zip(widths, limits, strict=True)):
        most = (limit - 1) * width
        if limit and number(layer, limit - 1, 2**64 - 1 - used) != (most if shape.sign is None else -most):
            return None
    return None if further else (widths, limits)


def is_known(shape: Ziggurat) -> bool:
    return bool(function_address(shape.function)) and _measure(shape) is not None


class _Replay:
    """A bitgen_t that gives one word again, and then goes on with the real one."""

    real = Field(BITS_BYTES, PTR)
    word = Field(BITS_BYTES + WORD, U64)
    is_spent = Field(BITS_BYTES + 2 * WORD)
    BYTES = BITS_BYTES + 3 * WORD


def _replayed_word(f: LlvmFunction, replay: LlvmValue) -> LlvmValue:
    with f.when(_Replay.is_spent.get(replay).eq(0)):
        _Replay.is_spent.set(replay, 1)
        f.ret(_Replay.word.get(replay))
    return Bits.next(_Replay.real.get(replay), Bits.next_uint64, U64)


def _real_double(f: LlvmFunction, replay: LlvmValue) -> LlvmValue:
    return Bits.next(_Replay.real.get(replay), Bits.next_double, F64)


def _by_numpy(shape: Ziggurat, f: LlvmFunction, bits: LlvmValue, word: LlvmValue) -> LlvmValue:
    """It draws only words and doubles."""
    replay = f.stack(_Replay.BYTES, WORD)
    for field, build, result in (Bits.next_uint64, _replayed_word, U64), (Bits.next_double, _real_double, F64):
        field.set(replay, f.symbol(f.module.shared(build.__name__, result, [PTR], build).name))
    Bits.state.set(replay, replay)
    _Replay.real.set(replay, bits)
    _Replay.word.set(replay, word)
    _Replay.is_spent.set(replay, 0)
    f.module.imports[shape.function] = function_address
    return f.call(shape.function, F64, replay)


def draw(shape: Ziggurat, source: Source) -> LlvmValue:
    f, measured = source.f, _measure(shape)
    assert measured is not None
    widths = f.symbol(f.module.table(f"{shape.function}.widths", F64, measured[0]))
    limits = f.symbol(f.module.table(f"{shape.function}.limits", I64, measured[1]))
    word, found = source.word(), f.variable(F64)
    at = ((word >> shape.layer) & (_LAYERS - 1)).to(I64) * WORD
    magnitude = ((word >> shape.magnitude) & (2**shape.magnitude_bits - 1)).to(I64)
    with f.when(magnitude < f.load(I64, limits + at), likely=True) as otherwise:
        number = magnitude.to(F64) * f.load(F64, widths + at)
        found.set(number if shape.sign is None else (number.bitcast(U64) ^ (word >> shape.sign << 63)).bitcast(F64))
        otherwise()
        name = f.module.separate(f"anfray.{shape.function}", F64, [PTR, U64], functools.partial(_by_numpy, shape))
        found.set(f.call(name, F64, source.bits, word))
    return found.get()
