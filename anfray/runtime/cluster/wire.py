"""How values are spelt on a link: msgpack, with the bytes of arrays in a raw payload beside it. Nothing is pickled."""

from __future__ import annotations

from typing import Any

import msgpack
import numpy as np

from anfray.ir.types import DTYPES
from anfray.runtime.layout import Array, inverse, order_of

_ALIGNMENT = 64
_DTYPES = {dtype.str: dtype for dtype in DTYPES}
_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Box:
    """A program's value inside a message. It arrives unboxed, with exactly its type."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Encoder:
    """Spells the messages of one frame, and notes where each array goes in its payload."""

    def __init__(self) -> None:
        self.arrays: list[tuple[int, Array]] = []  # Offsets, and arrays whose axes are in memory order.
        self.size = 0

    def pack(self, messages: list[Any]) -> bytes:
        body: bytes = msgpack.packb(messages, default=self._unbox)
        return body

    def _unbox(self, box: Box) -> Any:
        value = box.value
        if value is None or type(value) in (bool, float):
            return value
        return msgpack.ExtType(0, msgpack.packb(self._spell(value)))

    def _spell(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray) and value.dtype.str in _DTYPES:
            order = order_of(value)
            turned = value.transpose(order)
            offset = self.size + -self.size % _ALIGNMENT
            self.arrays.append((offset, turned))
            self.size = offset + value.nbytes
            return ["array", value.dtype.str, turned.shape, order, offset]
        if isinstance(value, np.generic) and value.dtype.str in _DTYPES:
            return ["scalar", value.dtype.str, value.tobytes()]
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
        return ["random", self._spell(_describe_generator(value))]


def unpack(body: bytes | bytearray, payload: Array | None) -> list[Any]:
    def unbox(code: int, data: bytes) -> Any:
        return _read(msgpack.unpackb(data), payload)

    messages: list[Any] = msgpack.unpackb(body, ext_hook=unbox, strict_map_key=False)
    return messages


def _read(spelt: Any, payload: Array | None) -> Any:
    if type(spelt) is not list:
        return spelt
    tag, *parts = spelt
    if tag == "array":
        dtype, shape, order, offset = parts
        if 0 in shape:
            return np.empty(shape, _DTYPES[dtype]).transpose(inverse(order))
        if payload is None:
            raise ValueError("an array came without its bytes")
        array: Array = np.ndarray(shape, _DTYPES[dtype], payload, offset)  # NumPy checks that it fits.
        return array if len(order) < 2 else array.transpose(inverse(order))
    if tag == "scalar":
        return np.frombuffer(parts[1], _DTYPES[parts[0]])[0]
    if tag == "int":
        return int(parts[0], 16)
    if tag == "complex":
        return complex(*parts)
    items = [_read(part, payload) for part in parts]
    if tag == "random":
        return _build_generator(*items[0])
    return dict(items) if tag == "dict" else _CONTAINERS[tag](items)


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
