"""Values on a link or in a checkpoint: `boundary.codec` in msgpack, with the raw bytes of arrays beside it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import msgpack
import numpy as np

from anfray.boundary.checks import typed, unexpected
from anfray.boundary.classes import is_named_tuple
from anfray.boundary.codec import Codec, bits_of, generator_name
from anfray.ir.indices import inverse
from anfray.ir.types import DTYPES, DType
from anfray.runtime.calls.stand_ins import is_member, member, name_of, named_tuple, spell_member
from anfray.runtime.layout import Array, order_of

_ALIGNMENT = 64
_DTYPES = {dtype.str: dtype for dtype in DTYPES}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_PLAIN = frozenset((type(None), bool, float, str, bytes))
_INT64 = range(-(2**63), 2**63)
_ARRAY, _OTHER = range(2)  # msgpack's extension types.


class Box:
    """A program's value inside a message. It arrives unboxed, with exactly its type."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Wire(Codec):
    """Spells the messages of one frame at a time, and notes where each array goes in its payload."""

    containers = (*Codec.containers, set, frozenset)
    _classes: ClassVar = {cls.__name__: cls for cls in containers}

    def __init__(self) -> None:
        self._arrays: list[tuple[int, Array]] = []  # Offsets, and arrays whose axes are in memory order.
        self._size = 0
        self._packer = msgpack.Packer(default=self._write_box)

    def pack(self, messages: Sequence[Any]) -> tuple[bytes, list[tuple[int, Array]], int]:
        """The body, the arrays, and the size of the payload."""
        try:
            return self._packer.pack(messages), self._arrays, self._size
        finally:
            self._arrays, self._size = [], 0

    def unpack(self, body: bytes | bytearray, payload: Array | None) -> list[Any]:
        read_box = functools.partial(self._read_box, payload)
        messages: list[Any] = msgpack.unpackb(body, ext_hook=read_box, strict_map_key=False)
        return messages

    def _write_box(self, box: Box) -> Any:
        spelt = self.write(box.value)
        return msgpack.ExtType(_OTHER, msgpack.packb(spelt)) if type(spelt) is list else spelt

    def _read_box(self, payload: Array | None, code: int, data: bytes) -> Any:
        if code != _ARRAY:
            return self.read(self.unpack(data, payload))
        dtype, shape, back, offset = _read_array_form(data)
        memory = bytearray(1) if payload is None else payload  # Empty arrays need none.
        array = np.ndarray(shape, dtype, memory, offset)  # NumPy checks that it fits.
        return array if back is None else array.transpose(back)

    # Tuples, lists and dicts are most of what is sent, so they skip the steps that only stored programs need.

    def write(self, value: Any) -> Any:
        if (cls := type(value)) is tuple or cls is list:
            return ["make", cls.__name__, (), self._write_each(value)]
        if cls is dict:
            return ["make", "dict", self._write_each(value), self._write_each(value.values())]
        return super().write(value)

    def _write_each(self, values: Iterable[Any]) -> list[Any]:
        return [x if type(x) in _PLAIN or (type(x) is int and x in _INT64) else self.write(x) for x in values]

    def read(self, data: Any, depth: int = 0) -> Any:
        if type(data) is list and len(data) == 4 and data[0] == "make" and data[1] in ("tuple", "list", "dict"):
            items = self._read_each(data[3])
            if data[1] == "dict":
                return dict(zip(self._read_each(data[2]), items, strict=True))
            return items if data[1] == "list" else tuple(items)
        return data if type(data) is np.ndarray else super().read(data, depth)

    def _read_each(self, data: Any) -> list[Any]:
        return [x if type(x) in _PLAIN or type(x) is int else self.read(x) for x in typed(data, list)]

    def class_name(self, cls: type) -> str:
        if (name := cls.__name__ if cls in self.containers else generator_name(cls)) is None:
            raise TypeError(f"a {cls.__name__} cannot be sent to another process")
        return name

    def named_class(self, name: Any) -> Any:
        return self._classes[name]

    def write_other(self, value: Any) -> Any:
        cls = type(value)
        if isinstance(value, np.ndarray) and value.dtype in _NAMES:
            order = None if value.flags.c_contiguous else order_of(value)
            turned = value if order is None else value.transpose(order)
            return self._add_to_payload(turned, order)
        if is_member(value):
            return ["member", *map(self.write, spell_member(value))]
        if is_named_tuple(cls):
            return ["named", *name_of(cls), *map(self.write, value)]
        self.class_name(cls)  # Only generators are left. Their seeds go too, as `spawn` uses them.
        seeds = getattr(bits_of(value), "seed_seq", None)
        return [*self.write_generator(value), self.write(getattr(seeds, "state", None))]

    def _add_to_payload(self, turned: Any, order: tuple[int, ...] | None) -> Any:
        offset = self._size + -self._size % _ALIGNMENT
        self._arrays.append((offset, turned))
        self._size = offset + turned.nbytes
        return _spell_array(turned.dtype, turned.shape, order, offset)

    def read_other(self, data: Any) -> Any:
        match data:
            case ["named", module, name, *spelt]:
                return named_tuple(module, name, map(self.read, spelt))
            case ["member", *spelt]:
                return member(*map(self.read, spelt))
            case ["generator", name, state, spelt]:
                seeds = self.read(spelt)
                return self.read_generator(name, state, 0 if seeds is None else np.random.SeedSequence(**seeds))
        raise unexpected(data, "a value")


# A loop sends arrays of the same few forms again and again.
@functools.lru_cache(maxsize=1024)
def _spell_array(dtype: DType, shape: tuple[int, ...], order: tuple[int, ...] | None, offset: int) -> Any:
    return msgpack.ExtType(_ARRAY, msgpack.packb((_NAMES[dtype], shape, order, offset)))


@functools.lru_cache(maxsize=1024)
def _read_array_form(data: bytes) -> tuple[DType, list[int], list[int] | None, int]:
    name, shape, order, offset = msgpack.unpackb(data)
    return _DTYPES[name], shape, order and inverse(order), offset
