"""argsort of a row without equal elements, which has only one answer.

The leading bits of each key, with its index below them, make one number, and NumPy sorts numbers several times faster
than it sorts indices. A row that turns out to have a tie is left to NumPy's argsort, and rows stop trying if many do.
"""

from __future__ import annotations

import functools
import operator

import numpy as np

from anfray.backends.cpu import numpy_api
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, U64, Type
from anfray.backends.cpu.routines import radix, views
from anfray.backends.cpu.routines.sort import key_of
from anfray.backends.cpu.routines.views import LlvmView
from anfray.backends.cpu.support.records import Field
from anfray.ir.types import DType

_SHORTEST = 32
_LONGEST_NARROW = 2048  # Up to this, 32 bits leave enough of a key.
_FEWEST_ROWS = 8  # So that one wasted try costs little.
_CREDIT = Field(0)  # A success adds 1, and a failure takes the penalty. Rows try while it is positive.
_PENALTY, _MOST_CREDIT = 4, 16


def suits(dtype: DType) -> bool:
    return dtype.itemsize >= 4 and all(numpy_api.has_sorter("sort", np.dtype(name)) for name in ("u4", "u8"))


def new_credit(out: LlvmView) -> LlvmView:
    """One number, which every row sees."""
    f, rows = out.pointer.function, functools.reduce(operator.mul, out.shape[:-1])
    credit = f.stack(64)
    _CREDIT.set(credit, f.intrinsic("smin", rows // _FEWEST_ROWS, _MOST_CREDIT))
    return out._replace(pointer=credit, strides=tuple(f.const(I64, 0) for _ in out.strides))


def return_if_sorted(f: LlvmFunction, out: LlvmView, a: LlvmView, credit: LlvmValue) -> None:
    """The rows have no gaps."""
    (n,) = a.shape
    with f.when((_CREDIT.get_atomic(credit) > 0) & (n >= _SHORTEST)):
        is_sorted = f.variable(BOOL)
        with f.when(n <= _LONGEST_NARROW) as otherwise:
            is_sorted.set(views.call_helper(f, BOOL, _in_32_bits, out, a))
            otherwise()
            is_sorted.set(views.call_helper(f, BOOL, _in_64_bits, out, a))
        with f.when(is_sorted.get()):
            with f.when(_CREDIT.get_atomic(credit) < _MOST_CREDIT):
                _CREDIT.update_atomic(credit, "add", 1)
            f.ret(False)
        _CREDIT.update_atomic(credit, "add", -_PENALTY)


def _in_32_bits(f: LlvmFunction, out: LlvmView, a: LlvmView) -> LlvmValue:
    return _argsort(f, out, a, Type("u", 32))


def _in_64_bits(f: LlvmFunction, out: LlvmView, a: LlvmView) -> LlvmValue:
    return _argsort(f, out, a, U64)


def _argsort(f: LlvmFunction, out: LlvmView, a: LlvmView, record: Type) -> LlvmValue:
    """Returns whether it succeeded. The records lie at the end of `out`."""
    (n,), lanes = a.shape, views.vector_of(U64).lanes
    records = out.pointer + n * (8 - record.size)

    def keys_at(index: LlvmValue, lanes: int = 1) -> LlvmValue:
        return key_of(f.load(a.element.vector(lanes), a.pointer + index * a.dtype.itemsize)).to(U64)

    lowest, highest = (f.variable(U64.vector(lanes), keys_at(n - lanes, lanes)) for _ in range(2))
    with f.range(0, n - lanes, lanes) as index:
        keys = keys_at(index, lanes)
        lowest.set(f.intrinsic("umin", lowest.get(), keys))
        highest.set(f.intrinsic("umax", highest.get(), keys))
    least, greatest = (
        f.call(f"llvm.vector.reduce.{name}.{each.type.suffix}", U64, each.get())
        for name, each in (("umin", lowest), ("umax", highest))
    )
    index_bits = radix.bit_length(n - 1)
    dropped = f.intrinsic("smax", radix.bit_length(greatest - least) + index_bits - record.bits, 0).to(U64)
    with f.range(0, n, lanes) as index:
        first = f.intrinsic("smin", index, n - lanes)
        indices = f.lanes_of(U64, range(lanes)) + first.to(U64)
        packed = (keys_at(first, lanes) - least) >> dropped << index_bits.to(U64) | indices
        f.store(records + first * record.size, packed.to(record))
    symbol = numpy_api.sorter_symbol("sort", np.dtype(f"u{record.size}"))
    f.module.imports[symbol] = numpy_api.sorter
    f.call(symbol, I32, records, n, f.const(PTR, 0))

    # Neighbours whose leading bits are equal are put in order by their whole keys.
    mask, moves = ((f.const(I64, 1) << index_bits) - 1).to(record), f.variable(I64, 0)
    with f.range(1, n) as index:
        place, moving = f.variable(I64, index), f.load(record, records + index * record.size)
        with f.loop() as loop:
            earlier = f.load(record, records + (place.get() - 1) * record.size)
            f.jump_if((earlier ^ moving) > mask, loop.done, likely=True)
            before, key = (keys_at((each & mask).to(I64)) for each in (earlier, moving))
            f.jump_if(before < key, loop.done)
            moves.set(moves.get() + 1)
            with f.when(before.eq(key) | (moves.get() > n)):
                f.ret(False)
            f.store(records + place.get() * record.size, earlier)
            place.set(place.get() - 1)
            f.store(records + place.get() * record.size, moving)
            f.jump_if(place.get().eq(0), loop.done)

    def unpack(index: LlvmValue, lanes_on: LlvmValue | None) -> None:
        packed = f.load(record.vector(lanes), records + index * record.size, lanes_on)
        f.store(out.pointer + index * 8, (packed & mask).to(I64), lanes_on)

    views.each_vector(f, n, lanes, unpack)
    return f.const(BOOL, True)
