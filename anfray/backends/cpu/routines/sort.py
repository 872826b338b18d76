"""sort: values become unsigned keys, which `radix` sorts.

Values of 32 or 64 bits go to NumPy's own vectorised sort instead, unless there are threads enough to overtake it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import nan

from anfray.backends.cpu import numpy_api
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, U8, Type
from anfray.backends.cpu.routines import radix, views
from anfray.backends.cpu.routines.views import LlvmView

_WORK_PER_ELEMENT = 8
_THREADS_TO_OVERTAKE = 3


def emit(f: LlvmFunction, out: LlvmView, a: LlvmView, threads: LlvmValue) -> LlvmValue:
    return each_row(f, "sort", _with_scratch, [out, a], threads)


def each_row(
    f: LlvmFunction,
    name: str,
    build: Callable[..., LlvmValue],
    arrays: Sequence[LlvmView],
    threads: LlvmValue,
    uses_threads: bool = True,
) -> LlvmValue:
    """Call a core that sorts the second array's rows, on each. Returns whether memory ran out."""

    def on_a_row(g: LlvmFunction, *args: views.Argument) -> LlvmValue:
        return views.call_core(g, name, BOOL, build, *args)

    *batch, length = arrays[1].shape
    enough_rows = threads if uses_threads else 2
    return views.each_batch(f, len(batch), arrays, threads, length * _WORK_PER_ELEMENT, on_a_row, enough_rows)


def _with_scratch(f: LlvmFunction, out: LlvmView, a: LlvmView, threads: LlvmValue) -> LlvmValue:
    (n,) = a.shape
    in_place = out.is_unit(0)  # Then `out` is the second of the two buffers.
    with views.scratch(f, in_place.select(n, 2 * n) * a.dtype.itemsize) as memory:
        records = radix.Records(memory, Type("u", 8 * a.dtype.itemsize), indexed=False)
        _sort(f, out, a, records, in_place.select(out.pointer, records.at(n)), threads)
    return f.const(BOOL, False)


def _sort(
    f: LlvmFunction,
    out: LlvmView,
    a: LlvmView,
    records: radix.Records,
    spare: LlvmValue,
    threads: LlvmValue,
) -> None:
    (n,) = a.shape
    lossy = f.variable(BOOL, False)

    def inspected(value: LlvmValue) -> LlvmValue:
        if value.type.kind == "f":
            negative_zero = value.bitcast(value.type.integer).eq(1 << (value.type.bits - 1))
            lossy.set(lossy.get() | (negative_zero | value.ne(value)).any())
        return value

    done, numpys = f.label(), numpy_api.sorter_symbol("sort", a.dtype)
    if a.dtype.itemsize >= 4 and numpy_api.has_sorter("sort", a.dtype):
        f.module.imports[numpys] = numpy_api.sorter
        with f.when((threads < _THREADS_TO_OVERTAKE) | (n < radix.THREADED)):
            _convert(f, views.dense(spare, a.dtype, n), a, a.element, inspected)
            with f.when(n > 1):
                f.call(numpys, I32, spare, n, f.const(PTR, 0))
            with f.when(spare.ne(out.pointer)):
                views.copy(f, out, views.dense(spare, a.dtype, n))
            f.jump(done)
    _convert(f, views.dense(records.pointer, a.dtype, n), a, a.element, lambda value: key_of(inspected(value)))
    radix.sort(f, records, spare, spare, n, threads)
    _convert(f, out, views.dense(spare, a.dtype, n), records.key, lambda key: _value_of(key, a.element))
    f.place(done)
    if a.element.kind == "f":
        with f.when(lossy.get()):
            _restore_ties(f, out, a)


def _convert(
    f: LlvmFunction, to: LlvmView, source: LlvmView, element: Type, change: Callable[[LlvmValue], LlvmValue]
) -> None:
    wide = views.vector_of(element, 16)

    def step(index: LlvmValue, mask: LlvmValue | None) -> None:
        offset = index * element.size
        f.store(to.pointer + offset, change(f.load(wide, source.pointer + offset, mask)), mask)

    with f.when(to.is_unit(0) & source.is_unit(0)) as otherwise:
        views.each_vector(f, to.shape[0], wide.lanes, step)
        otherwise()
        with f.range(0, to.shape[0]) as index:
            f.store(to.at(index), change(f.load(element, source.at(index))))


def key_of(value: LlvmValue) -> LlvmValue:
    """Keys are in the values' order. Both zeros share one, and all NaNs the last."""
    type_ = value.type
    if type_.kind in "bu":
        return value.to(U8) if type_.kind == "b" else value
    top = 1 << (type_.bits - 1)
    if type_.kind == "i":
        return value.to(type_.unsigned) ^ top
    bits = (value + 0.0).bitcast(type_.integer)
    return value.ne(value).select(-1, bits ^ ((bits >> (type_.bits - 1)) | top)).to(type_.unsigned)


def _value_of(key: LlvmValue, type_: Type) -> LlvmValue:
    if type_.kind in "bu":
        return key.to(type_)
    top = 1 << (type_.bits - 1)
    bits = key.to(type_.integer)
    return bits ^ top if type_.kind == "i" else (bits ^ ((~bits >> (type_.bits - 1)) | top)).bitcast(type_)


def _restore_ties(f: LlvmFunction, out: LlvmView, a: LlvmView) -> None:
    """Zeros and NaNs may have lost their signs and their order. They are copied again."""
    (n,) = a.shape
    keys = [key_of(f.const(a.element, special)) for special in (0.0, nan)]
    slots = [f.variable(I64, 0) for _ in keys]
    with f.range(0, n) as index:
        key = key_of(f.load(a.element, a.at(index)))
        for special, slot in zip(keys, slots, strict=True):
            slot.set(slot.get() + (key < special).to(I64))
    with f.range(0, n) as index:
        value = f.load(a.element, a.at(index))
        for special, slot in zip(keys, slots, strict=True):
            with f.when(key_of(value).eq(special) & (slot.get() < n)):
                f.store(out.at(slot.get()), value)
                slot.set(slot.get() + 1)
