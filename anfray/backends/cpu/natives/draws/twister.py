"""The Mersenne Twister, on the words of a `random.Random` or of NumPy's MT19937."""

from __future__ import annotations

from typing import NamedTuple

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import F64, I64, PTR, U32, U64, VOID
from anfray.backends.cpu.natives.draws.layouts import TWISTER_WORDS

_REACH, _TWIST = 397, 0x9908B0DF  # Matsumoto and Nishimura's m and a.
_LANES = 8


def _twist(f: LlvmFunction, words: LlvmValue) -> None:
    """Make the next 624 words. Each comes from itself, its neighbour and one that is `_REACH` further round."""

    def renew(at: LlvmValue, lanes: int, neighbour: int, far: int) -> None:
        own, following, distant = (f.load(U32.vector(lanes), words + (at + n) * 4) for n in (0, neighbour, far))
        joined = (own & 0x80000000) | (following & 0x7FFFFFFF)
        f.store(words + at * 4, distant ^ (joined >> 1) ^ (-(joined & 1) & _TWIST))

    turn, last = TWISTER_WORDS - _REACH, TWISTER_WORDS - 1
    for start, stop, far in (0, turn, _REACH), (turn, last, -turn):
        whole = stop - (stop - start) % _LANES
        for bounds, lanes in ((start, whole), _LANES), ((whole, stop), 1):
            with f.range(*bounds, lanes) as at:
                renew(at, lanes, 1, far)
    renew(f.const(I64, last), 1, -last, -turn)


class Twister(NamedTuple):
    """The addresses of its state."""

    words: LlvmValue
    position: LlvmValue

    def half_word(self) -> LlvmValue:
        """32 bits, in a uint64."""
        f = self.words.function
        position = f.variable(U32, f.load(U32, self.position))
        with f.when(position.get() >= TWISTER_WORDS, likely=False):
            f.call(f.module.separate("anfray.twist", VOID, [PTR], _twist), VOID, self.words)
            position.set(0)
        f.store(self.position, position.get() + 1)
        word = f.load(U32, self.words + position.get().to(I64) * 4)
        word ^= word >> 11
        word ^= (word << 7) & 0x9D2C5680
        word ^= (word << 15) & 0xEFC60000
        return (word ^ (word >> 18)).to(U64)

    def uniform(self) -> LlvmValue:
        """27 bits of one word, and then 26 of the next."""
        high, low = self.half_word() >> 5, self.half_word() >> 6
        return ((high << 26) | low).to(I64).to(F64) * 2.0**-53
