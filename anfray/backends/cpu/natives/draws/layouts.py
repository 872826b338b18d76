"""Where generators keep their state, and where NumPy's C functions are.

Neither NumPy nor CPython promises these layouts, so they are found in generators of our own. What is not found as
expected is left to the library.
"""

from __future__ import annotations

import ctypes
import functools
import random
import struct
from typing import Any, NamedTuple

import numpy as np

from anfray.backends.cpu.signature import WORD

TWISTER_WORDS = 624
TWISTER_POSITION = object.__basicsize__  # In a `random.Random`: an int32, which its words follow.
BITS_BYTES = 5 * WORD  # A bitgen_t.


class Layout(NamedTuple):
    """Offsets in a Generator or a RandomState."""

    bits: int  # Its copy of the bit generator's bitgen_t, which NumPy's C functions take.
    binomial: int  # Its binomial_t: what `binomial` has worked out for the last parameters.
    lock: int
    is_taken: int  # In the lock, a word that is 0 while it is free.
    spare_normal: int  # Of a RandomState: an int32 that says whether there is one, and in the next word its value.


def _memory(value: Any) -> bytes:
    return ctypes.string_at(id(value), type(value).__basicsize__)


def _offset(value: Any, contents: bytes) -> int:
    if (memory := _memory(value)).count(contents) != 1:
        raise LookupError
    return memory.index(contents)


def _taken_word(lock: Any) -> int:
    def zeros() -> set[int]:
        memory = _memory(lock)
        return {at for at in range(object.__basicsize__, len(memory), WORD) if memory[at : at + WORD] == bytes(WORD)}

    free = zeros()
    with lock:
        free -= zeros()
    return sorted(free & zeros())[0]


def lock_class() -> type:
    return type(np.random.PCG64(0).lock)


@functools.cache
def layout_of(cls: Any) -> Layout | None:
    bits = np.random.PCG64(0)
    generator = cls(bits)
    generator.binomial(77, 0.25)
    try:
        spare_normal = 0
        if cls is np.random.RandomState:
            generator.standard_normal()
            spare_normal = _offset(generator, struct.pack("i4xd", 1, generator.get_state(legacy=False)["gauss"]))
        binomial = _offset(generator, struct.pack("i4xdq", 1, 0.25, 77))
        if struct.unpack_from("32xd8xq32xd", _memory(generator), binomial) != (
            0.75,
            58,
            19.25,
        ):  # 1 - p, a bound, the mean.
            return None
        return Layout(
            _offset(generator, ctypes.string_at(bits.ctypes.bit_generator.value, BITS_BYTES)),
            binomial,
            _offset(generator, struct.pack("P", id(bits.lock))),
            _taken_word(bits.lock),
            spare_normal,
        )
    except (LookupError, struct.error):
        return None


@functools.cache
def has_usual_twister() -> bool:
    generator = random.Random(0)
    generator.random()
    *words, position = generator.getstate()[1]
    return _memory(generator).startswith(struct.pack(f"i{TWISTER_WORDS}I", position, *words), TWISTER_POSITION)


@functools.cache
def twister_function(symbol: str) -> int:
    """MT19937's `next_double`, by which it is told from other bit generators. 1 if its state is not as expected."""
    bits = np.random.MT19937(0)
    state = bits.state["state"]
    expected = struct.pack(f"{TWISTER_WORDS}Ii", *state["key"], state["pos"])
    is_usual = _memory(bits).startswith(expected, bits.ctypes.state_address - id(bits))
    return (is_usual and ctypes.cast(bits.ctypes.next_double, ctypes.c_void_p).value) or 1


@functools.cache
def rounds_each_product() -> bool:
    """Whether NumPy's C compiler has left sums of products alone, rather than fusing them, as it may on Arm."""
    plain, scaled = (np.random.RandomState(0) for _ in range(2))
    return np.array_equal(scaled.normal(0.1, 0.3, 64), 0.1 + 0.3 * plain.standard_normal(64))


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(np.random._generator.__file__)


def function_address(name: str) -> int:
    """Of one of the distributions that Generator is made of, or 0."""
    return (hasattr(_library(), name) and ctypes.cast(_library()[name], ctypes.c_void_p).value) or 0
