"""How values are spelt on a link or in a checkpoint: msgpack, with the raw bytes of arrays beside it. No pickle."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np

from anfray.ir.indices import inverse
from anfray.ir.types import DTYPES, DType
from anfray.runtime.layout import Array, order_of

_ALIGNMENT = 64
_DTYPES = {dtype.str: dtype for dtype in DTYPES}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_ARRAY, _OTHER = range(2)  # msgpack's extension types.
_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Box:
    """A program's value inside a message. It arrives unboxed, with exactly its type."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Encoder:
    """Spells the messages of one frame at a time, and notes where each array goes in its payload."""

    def __init__(self) -> None:
        self._arrays: list[tuple[int, Array]] = []  # Offsets, and arrays whose axes are in memory order.
        self._size = 0
        self._packer = msgpack.Packer(default=self._unbox)

    def pack(self, messages: Sequence[Any]) -> tuple[bytes, list[tuple[int, Array]], int]:
        """The body, the arrays, and the size of the payload."""
        try:
            return self._packer.pack(messages), self._arrays, self._size
        finally:
            self._arrays, self._size = [], 0

    def _unbox(self, box: Box) -> Any:
        spelt = self._spell(box.value)
        return msgpack.ExtType(_OTHER, msgpack.packb(spelt)) if type(spelt) is list else spelt

    def _spell(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray) and value.dtype in _NAMES:
            order = None if value.flags.c_contiguous else order_of(value)
            turned = value if order is None else value.transpose(order)
            offset = self._size + -self._size % _ALIGNMENT
            self._arrays.append((offset, turned))
            self._size = offset + value.nbytes
            return _spell_array(value.dtype, turned.shape, order, offset)
        if isinstance(value, np.generic) and value.dtype in _NAMES:
            return ["scalar", _NAMES[value.dtype], value.tobytes()]
        if kind is int:
            return value if -(2**63) <= value < 2**64 else ["int", hex(value)]
        if value is None or kind in (bool, float, str, bytes):
            return value
        if kind is complex:
            return ["complex", value.real, value.imag]
        if kind is dict:
            return ["dict", *map(self._spell, value.items())]
        if kind in _CONTAINERS.values():
            return [kind.__name__, *map(self._spell, value)]
        if isinstance(value, tuple) and hasattr(kind, "_make"):
            return ["named", kind.__module__, kind.__qualname__, *map(self._spell, value)]
        return ["random", self._spell(_describe_generator(value))]


# A loop sends arrays of the same few forms again and again.
@functools.lru_cache(maxsize=1024)
def _spell_array(dtype: DType, shape: tuple[int, ...], order: tuple[int, ...] | None, offset: int) -> Any:
    return msgpack.ExtType(_ARRAY, msgpack.packb((_NAMES[dtype], shape, order, offset)))


@functools.lru_cache(maxsize=1024)
def _read_array_form(data: bytes) -> tuple[DType, list[int], list[int] | None, int]:
    name, shape, order, offset = msgpack.unpackb(data)
    return _DTYPES[name], shape, order and inverse(order), offset


def unpack(body: bytes | bytearray, payload: Array | None) -> list[Any]:
    messages: list[Any] = msgpack.unpackb(body, ext_hook=functools.partial(_unbox, payload), strict_map_key=False)
    return messages


def _unbox(payload: Array | None, code: int, data: bytes) -> Any:
    if code != _ARRAY:
        return _read(unpack(data, payload))
    dtype, shape, back, offset = _read_array_form(data)
    memory = bytearray(1) if payload is None else payload  # Empty arrays need none.
    array = np.ndarray(shape, dtype, memory, offset)  # NumPy checks that it fits.
    return array if back is None else array.transpose(back)


def _read(spelt: Any) -> Any:
    if type(spelt) is not list:
        return spelt
    tag, *parts = spelt
    if tag == "scalar":
        return np.frombuffer(parts[1], _DTYPES[parts[0]])[0]
    if tag == "int":
        return int(parts[0], 16)
    if tag == "complex":
        return complex(*parts)
    items = [_read(part) for part in parts]
    if tag == "random":
        return _build_generator(*items[0])
    if tag == "named":
        return _named_tuple(*items)
    return dict(items) if tag == "dict" else _CONTAINERS[tag](items)


def _named_tuple(module: str, name: str, *items: Any) -> Any:
    """A link imports nothing. Where the class is not loaded, the items go on as a plain tuple."""
    kind = getattr(sys.modules.get(module), name, None)
    return tuple.__new__(kind, items) if isinstance(kind, type) and issubclass(kind, tuple) else items


def _describe_generator(value: Any) -> tuple[str, dict[str, Any], dict[str, Any] | None]:
    if type(value) is np.random.RandomState:
        holder, state, seeds = "RandomState", value.get_state(legacy=False), None
    else:
        holder = "Generator" if type(value) is np.random.Generator else "bare"
        bits = value.bit_generator if holder == "Generator" else value
        if not isinstance(bits, np.random.BitGenerator):
            raise TypeError(f"a {type(value).__name__} cannot be sent to another process")
        state, seeds = dict(bits.state), getattr(bits.seed_seq, "state", None)
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise TypeError(f"the bit generator {state['bit_generator']} cannot be sent to another process")
    return holder, state, seeds


def _build_generator(holder: str, state: dict[str, Any], seeds: dict[str, Any] | None) -> Any:
    kind = _BIT_GENERATORS[_BIT_GENERATORS.index(state["bit_generator"])]
    bits = getattr(np.random, kind)(0 if seeds is None else np.random.SeedSequence(**seeds))
    if holder == "RandomState":
        legacy = np.random.RandomState(bits)
        legacy.set_state(state)
        return legacy
    bits.state = state
    return np.random.Generator(bits) if holder == "Generator" else bits


def restore(original: Any, changed: Any) -> None:
    """Give the caller's object the state that its copy ended with."""
    if isinstance(original, np.random.RandomState):
        original.set_state(changed.get_state(legacy=False))
    elif isinstance(original, np.random.Generator):
        original.bit_generator.state = changed.bit_generator.state
    elif isinstance(original, np.random.BitGenerator):
        original.state = changed.state
    elif isinstance(original, list):
        original[:] = changed
    elif isinstance(original, dict | set):
        original.clear()
        original.update(changed)


def array_bytes(value: Any) -> int:
    """The bytes of the arrays in a value."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(array_bytes, value)) if isinstance(value, list | tuple) else 0
