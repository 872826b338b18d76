"""Buffers of zeros.

Writing zeros over a block that is in memory is several times as fast as getting new pages. But an array of which a
program uses little must cost little, as NumPy's does. So once the pool holds more than it may keep between calls,
pages that are not in memory yet stay so, and those that hold zeros already are not written.
"""

from __future__ import annotations

import mmap
import sys

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, U8, VOID
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.buffers import IDLE_BYTES, held_bytes, is_new, own
from anfray.backends.cpu.support.records import PARALLEL_WORK, Field, Owner, State, call, export

BYTES_PER_CYCLE = 32
_PART_BYTES = 128 << 10  # One thread's task. A smaller buffer is simply written.
_ASKED_FROM = 8 << 20  # For a smaller block that is reused, asking the system would cost a good part of writing it.
_SAMPLES = 4


class _Clearing:
    data = Field(0, PTR)
    size = Field(8)
    spares_zeros = Field(16, BOOL)
    BYTES = 24


def _clear(f: LlvmFunction, data: LlvmValue, size: LlvmValue) -> None:
    call(f, "memset", PTR, data, f.const(I32, 0), size)


def _clear_part(f: LlvmFunction, clearing: LlvmValue, part: LlvmValue) -> None:
    data = _Clearing.data.get(clearing) + part * _PART_BYTES
    size = f.intrinsic("smin", _Clearing.size.get(clearing) - part * _PART_BYTES, _PART_BYTES)
    # A page that has only been read counts as in memory, but takes up none until it is written.
    may_be_clear = _Clearing.spares_zeros.get(clearing) & f.load(U8, data).eq(0)
    with f.when(may_be_clear), f.when(call(f, "memcmp", I32, data, data + 1, size - 1).eq(0)):
        f.ret()
    _clear(f, data, size)


def _page_at(address: LlvmValue) -> LlvmValue:
    return (address.to(I64) & -mmap.PAGESIZE).to(PTR)


def _discard(f: LlvmFunction, block: LlvmValue) -> LlvmValue:
    """If most of the block is not in memory, have the system zero it page by page when used. Returns whether so."""
    data, size = block + Owner.BYTES, Owner.size.get(block)
    flag, present = f.stack(1, 1), f.variable(I64, 0)
    with f.range(1, _SAMPLES + 1) as sample:
        f.store(flag, f.const(U8, 1))
        call(f, "mincore", I32, _page_at(data + size // (_SAMPLES + 1) * sample), 1, flag)
        present.set(present.get() + (f.load(U8, flag) & 1).to(I64))
    with f.when(present.get() > _SAMPLES // 2):
        f.ret(False)
    # The pages at the two ends are shared with other data.
    first, last = _page_at(data + mmap.PAGESIZE), _page_at(data + Owner.capacity.get(block))
    with f.when(call(f, "madvise", I32, first, last.to(I64) - first.to(I64), f.const(I32, mmap.MADV_DONTNEED)).ne(0)):
        f.ret(False)
    _clear(f, data, first.to(I64) - data.to(I64))
    _clear(f, last, f.intrinsic("smax", (data + size).to(I64) - last.to(I64), 0))
    return f.const(BOOL, True)


def write_zeros(module: LlvmModule) -> None:
    module.shared("clear_part", VOID, [PTR, I64], _clear_part)
    module.shared("discard", BOOL, [PTR], _discard)

    @export(module, "allocate_zeros", PTR, PTR, I64)
    def allocate_zeros(f: LlvmFunction, state: LlvmValue, size: LlvmValue) -> LlvmValue:
        block = call(f, "anfray.take_for", PTR, state, size)
        with f.when(block.eq(0), likely=False):
            f.ret(block)
        is_unused, data = is_new(block), block + Owner.BYTES
        own(state, block)
        with f.when(size < _PART_BYTES):
            _clear(f, data, size)
            f.ret(block)
        is_sparing = (held_bytes(f) > IDLE_BYTES) & (is_unused | (size >= _ASKED_FROM))
        if sys.platform == "linux":  # Elsewhere a discarded page may keep its contents.
            with f.when(is_sparing), f.when(f.call("discard", BOOL, block)):
                f.ret(block)
        clearing = f.stack(_Clearing.BYTES, WORD)
        _Clearing.data.set(clearing, data)
        _Clearing.size.set(clearing, size)
        _Clearing.spares_zeros.set(clearing, is_sparing)
        threads = (size < PARALLEL_WORK * BYTES_PER_CYCLE).select(1, State.threads.get(state))
        call(f, "anfray.parallel", VOID, threads, (size - 1) // _PART_BYTES + 1, f.symbol("clear_part"), clearing)
        return block
