"""Loads an x86-64 ELF object of position-independent code.

LLVM's own linker does the same on every system, but importing it takes longer than all the rest of a first call whose
code is cached.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
from collections.abc import Callable
from typing import NamedTuple

_SYMBOLS, _RELOCATIONS, _ZEROS = 2, 4, 8  # Kinds of section.
_WRITABLE, _LOADED = 1, 2
_ABSOLUTE, _RELATIVE, _CALL, _THROUGH_TABLE = 1, 2, 4, (9, 41, 42)  # Kinds of relocation.
_GLOBAL = 1
# Other code may be further away than 32 bits reach, so each symbol has a stub: `jmp [rip + 2]`, then its address.
_JUMP = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"
_STUB_BYTES = 16


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def _round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def load(code: bytes, resolve: Callable[[str], int]) -> tuple[mmap.mmap, dict[str, int]]:
    """The memory, which is unmapped when it is dropped, and the addresses of the global symbols in it."""
    table, count = struct.unpack_from("<Q12xH", code, 0x28)
    sections = list(map(_Section._make, struct.iter_unpack("<IIQQQQIIQQ", code[table : table + 64 * count])))

    def contents(section: _Section) -> bytes:
        return code[section.offset : section.offset + section.size]

    symbol_table = next(section for section in sections if section.kind == _SYMBOLS)
    symbols = list(struct.iter_unpack("<IBBHQQ", contents(symbol_table)))
    names = contents(sections[symbol_table.link])

    # Stubs, code and constants come first. Writable data starts on a page of its own.
    size, offsets, read_only = _STUB_BYTES * len(symbols), {}, 0
    for wanted in (_LOADED, _LOADED | _WRITABLE):
        for number, section in enumerate(sections):
            if section.flags & (_LOADED | _WRITABLE) == wanted:
                offsets[number] = _round_up(size, max(1, section.alignment))
                size = offsets[number] + section.size
        size = _round_up(size, mmap.PAGESIZE)
        read_only = read_only or size
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for number, offset in offsets.items():
        if sections[number].kind != _ZEROS:
            memory[offset : offset + sections[number].size] = contents(sections[number])

    addresses, exports = [], {}
    for number, (name_at, info, _, home, value, _) in enumerate(symbols):
        name = names[name_at : names.index(0, name_at)].decode()
        address = base + offsets[home] + value if home in offsets else resolve(name) if name and not home else 0
        if home in offsets and info >> 4 == _GLOBAL:
            exports[name] = address
        addresses.append(address)
        struct.pack_into("<8sQ", memory, number * _STUB_BYTES, _JUMP, address)

    for section in sections:
        if section.kind == _RELOCATIONS and section.info in offsets:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", contents(section)):
                place, target, stub = offsets[section.info] + offset, addresses[symbol], base + symbol * _STUB_BYTES
                if kind == _ABSOLUTE:
                    struct.pack_into("<Q", memory, place, target + addend)
                    continue
                if kind in _THROUGH_TABLE:
                    target = stub + len(_JUMP)
                elif kind == _CALL and not base <= target < base + size:
                    target = stub
                elif kind not in (_CALL, _RELATIVE):
                    raise NotImplementedError(f"ELF relocation {kind}")
                struct.pack_into("<i", memory, place, target + addend - base - place)

    protect = ctypes.CDLL(None, use_errno=True).mprotect
    if protect(ctypes.c_void_p(base), ctypes.c_size_t(read_only), mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), f"cannot make compiled code executable: {os.strerror(ctypes.get_errno())}")
    return memory, exports
