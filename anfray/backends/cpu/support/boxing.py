"""Moves values between Python objects and slots, as a signature describes them.

The conversions are interpreted from tables, so that a program compiles no code of its own for them.
"""

from __future__ import annotations

from anfray.backends.cpu import numpy_api
from anfray.backends.cpu import signature as tags
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import F64, I8, I32, I64, PTR, VOID
from anfray.backends.cpu.signature import RUN_TIME, WORD, WRITABLE
from anfray.backends.cpu.support import ints
from anfray.backends.cpu.support.buffers import IDLE_BYTES
from anfray.backends.cpu.support.objects import Array, DType, Object, drop_references, external, new_reference, none
from anfray.backends.cpu.support.records import Field, Owner, call, export
from anfray.ir.conventions import DEAD_BYTES

_CONTIGUOUS, _OWNS_DATA = 0x3, 0x4  # NumPy's flags.


class _Allocator:
    """NumPy's PyDataMem_Handler, then the capsule that wraps it."""

    version = Field(127, I8)
    FUNCTIONS = 136
    capsule = Field(168, PTR)
    BYTES = 176


class _Item:
    """One type of a signature. It ends with its dimensions."""

    tag = Field(0)
    slot_bytes = Field(8)
    dtype = Field(16, PTR)
    itemsize = Field(24)
    flags = Field(32)
    ndim = Field(40)
    SHAPE = 48


def _is_array(f: LlvmFunction, held: LlvmValue) -> LlvmValue:
    return call(f, "PyType_IsSubtype", I32, Object.cls.get(held), external(f, "PyArray_Type")).ne(0)


def _array_parts(item: LlvmValue, slots: LlvmValue) -> tuple[LlvmValue, LlvmValue, LlvmValue]:
    """The number of axes, and where the dimensions and the strides lie."""
    ndim = _Item.ndim.get(item)
    return ndim, slots + 2 * WORD, slots + (ndim + 2) * WORD


def _new_array(
    f: LlvmFunction,
    dtype: LlvmValue,
    ndim: LlvmValue,
    shape: LlvmValue,
    strides: LlvmValue,
    data: LlvmValue,
    flags: LlvmValue,
) -> LlvmValue:
    parts = new_reference(f, dtype), ndim.to(I32), shape, strides, data, flags.to(I32), f.const(PTR, 0)
    return call(f, "PyArray_NewFromDescr", PTR, external(f, "PyArray_Type"), *parts)


def _hand_over(f: LlvmFunction, owner: LlvmValue, holder: LlvmValue) -> None:
    """Make `holder`, an array on the whole buffer, the one that frees it. The owner takes the reference."""
    Array.flags.set(holder, Array.flags.get(holder) | _OWNS_DATA)
    Array.allocator.set(holder, new_reference(f, _Allocator.capsule.get(f.symbol("allocator"))))
    Owner.object.set(owner, holder)


def _return_if_same(f: LlvmFunction, item: LlvmValue, slots: LlvmValue, held: LlvmValue) -> None:
    """An array that comes back unchanged is the same object, as in Python."""
    ndim, shape, strides = _array_parts(item, slots)
    differs = f.label()
    f.jump_if(Array.data.get(held).ne(f.load(PTR, slots + WORD)) | Array.ndim.get(held).to(I64).ne(ndim), differs)
    f.jump_if(Array.dtype.get(held).ne(_Item.dtype.get(item)), differs)
    f.jump_if((Array.flags.get(held).to(I64) & WRITABLE) > _Item.flags.get(item), differs)
    with f.range(0, ndim * WORD, WORD) as at:
        dim = f.load(I64, shape + at)
        f.jump_if(f.load(I64, Array.shape.get(held) + at).ne(dim), differs)
        f.jump_if(f.load(I64, Array.strides.get(held) + at).ne(f.load(I64, strides + at)) & (dim > 1), differs)
    f.ret(new_reference(f, held))
    f.place(differs)


def _box_array(f: LlvmFunction, item: LlvmValue, slots: LlvmValue) -> LlvmValue:
    owner, data = f.load(PTR, slots), f.load(PTR, slots + WORD)
    ndim, shape, strides = _array_parts(item, slots)
    flags, held = f.variable(I64, _Item.flags.get(item)), Owner.object.get(owner)
    with f.when(held.ne(0)), f.when(_is_array(f, held)):
        _return_if_same(f, item, slots, held)
        flags.set(flags.get() & Array.flags.get(held).to(I64))
    view = _new_array(f, _Item.dtype.get(item), ndim, shape, strides, data, flags.get())
    with f.when(view.eq(0)):
        f.ret(0)
    with f.when(held.eq(0)):
        size, start = f.variable(I64, _Item.itemsize.get(item)), owner + Owner.BYTES
        with f.range(0, ndim * WORD, WORD) as at:
            size.set(size.get() * f.load(I64, shape + at))
        whole = data.eq(start) & size.get().eq(Owner.size.get(owner)) & (Array.flags.get(view) & _CONTIGUOUS).ne(0)
        with f.when(whole & flags.get().ne(0)):
            _hand_over(f, owner, view)
            f.ret(new_reference(f, view))
        one, writable, length = f.const(I64, 1), f.const(I64, WRITABLE), owner + Owner.size.offset
        holder = _new_array(f, external(f, "byte_dtype"), one, length, f.const(PTR, 0), start, writable)
        with f.when(holder.eq(0)):
            call(f, "Py_DecRef", VOID, view)
            f.ret(0)
        _hand_over(f, owner, holder)
    call(f, "PyArray_SetBaseObject", I32, view, new_reference(f, Owner.object.get(owner)))
    return view


def _box_one(f: LlvmFunction, state: LlvmValue, item: LlvmValue, slots: LlvmValue) -> LlvmValue:
    tag = _Item.tag.get(item)
    with f.when(tag <= tags.OBJECT):
        owner = f.load(PTR, slots)
        with f.when(owner.eq(0)):
            f.ret(new_reference(f, none(f)))
        with f.when(tag.eq(tags.OBJECT)):
            f.ret(new_reference(f, Owner.object.get(owner)))
        f.ret(call(f, "box_array", PTR, item, slots))
    with f.when(tag.eq(tags.BOOL)):
        f.ret(call(f, "PyBool_FromLong", PTR, f.load(I8, slots).to(I64)))
    with f.when(tag.eq(tags.INT)):
        f.ret(ints.box(state, f.load(I64, slots)))
    with f.when(tag.eq(tags.FLOAT)):
        f.ret(call(f, "PyFloat_FromDouble", PTR, f.load(F64, slots)))
    with f.when(tag.eq(tags.COMPLEX)):
        f.ret(call(f, "PyComplex_FromDoubles", PTR, f.load(F64, slots), f.load(F64, slots + WORD)))
    return call(f, "PyArray_Scalar", PTR, slots, _Item.dtype.get(item), f.const(PTR, 0))


def _unbox_int(f: LlvmFunction, state: LlvmValue, slots: LlvmValue, number: LlvmValue) -> None:
    f.store(slots, ints.unbox(state, number, failure=-1))
    f.ret(0)


def _unbox_one(
    f: LlvmFunction, state: LlvmValue, item: LlvmValue, slots: LlvmValue, given: LlvmValue, lender: LlvmValue
) -> None:
    """Returns 0, or -1 with an exception set. `lender` is room for an owner that outlives the call, or null."""
    tag, cls, mismatch = _Item.tag.get(item), Object.cls.get(given), f.label()
    with f.when(given.eq(none(f))):
        call(f, "memset", PTR, slots, f.const(I32, 0), _Item.slot_bytes.get(item))
        with f.when(tag.eq(tags.ARRAY)):
            f.store(slots + WORD, f.symbol(f.module.zeros("anfray.dead", DEAD_BYTES, exported=True)))
        f.ret(0)
    with f.when(tag.eq(tags.INT)):
        with f.when((number := call(f, "PyNumber_Long", PTR, given)).eq(0)):
            f.ret(-1)
        status = call(f, "unbox_int", I32, state, slots, number)
        call(f, "Py_DecRef", VOID, number)
        f.ret(status)
    with f.when(tag > tags.OBJECT):
        is_float = tag.eq(tags.FLOAT) & cls.eq(external(f, "PyFloat_Type"))
        with f.when(is_float | cls.eq(DType.cls.get(_Item.dtype.get(item)))):
            call(f, "memcpy", PTR, slots, given + Object.BYTES, DType.itemsize.get(_Item.dtype.get(item)))
            f.ret(0)
        f.ret(call(f, "PyArray_Pack", I32, _Item.dtype.get(item), slots, given))
    with f.when(tag.eq(tags.ARRAY)):
        ndim, shape, strides = _array_parts(item, slots)
        with f.when(cls.ne(external(f, "PyArray_Type"))):
            f.jump_if(~_is_array(f, given), mismatch)
        f.jump_if(Array.ndim.get(given).to(I64).ne(ndim), mismatch)
        dtypes = Array.dtype.get(given), _Item.dtype.get(item)
        with f.when(dtypes[0].ne(dtypes[1])):
            f.jump_if(call(f, "PyArray_EquivTypes", I8, *dtypes).eq(0), mismatch)
        f.store(slots + WORD, Array.data.get(given))
        with f.range(0, ndim * WORD, WORD) as at:
            dim, declared = f.load(I64, Array.shape.get(given) + at), f.load(I64, item + _Item.SHAPE + at)
            f.jump_if(declared.ne(RUN_TIME) & declared.ne(dim), mismatch)
            f.store(shape + at, dim)
            f.store(strides + at, f.load(I64, Array.strides.get(given) + at))
    with f.when(lender.ne(0)):  # Nothing releases this first count, so it needs neither the ring nor a reference.
        Owner.count.set(lender, 1)
        Owner.size.set(lender, Owner.FOREIGN)
        Owner.object.set(lender, given)
        f.store(slots, lender)
        f.ret(0)
    owner = call(f, "anfray.allocate", PTR, state, 0)
    with f.when(owner.eq(0)):
        call(f, "PyErr_NoMemory", PTR)
        f.ret(-1)
    Owner.size.set(owner, Owner.FOREIGN)
    Owner.object.set(owner, new_reference(f, given))
    f.store(slots, owner)
    f.ret(0)
    f.place(mismatch)
    message = f.module.string("mismatch", "compiled code was given a value of another type or shape than it expects")
    call(f, "PyErr_SetString", VOID, f.load(PTR, external(f, "PyExc_TypeError")), f.symbol(message))
    f.ret(-1)


class _Walk:
    """A place in a signature, and in the slots that it describes."""

    def __init__(self, signature: LlvmValue, slots: LlvmValue) -> None:
        f = signature.function
        self.count = f.load(I64, signature)
        self._item, self._slots = f.variable(PTR, signature + WORD), f.variable(PTR, slots)

    def step(self) -> tuple[LlvmValue, LlvmValue]:
        item, slots = self._item.get(), self._slots.get()
        self._item.set(item + _Item.SHAPE + _Item.ndim.get(item) * WORD)
        self._slots.set(slots + _Item.slot_bytes.get(item))
        return item, slots


def write_boxing(module: LlvmModule) -> None:
    module.imports |= dict.fromkeys(numpy_api.NAMES, numpy_api.address)
    _write_allocator(module)
    module.shared("box_array", PTR, [PTR, PTR], _box_array)
    module.shared("box_one", PTR, [PTR] * 3, _box_one)
    module.shared("unbox_int", I32, [PTR] * 3, _unbox_int)
    module.shared("unbox_one", I32, [PTR] * 5, _unbox_one)

    @export(module, "box", I32, PTR, PTR, PTR, PTR)
    def box(f: LlvmFunction, state: LlvmValue, signature: LlvmValue, slots: LlvmValue, objects: LlvmValue) -> None:
        """Fills `objects` with references and returns 0, or leaves none there and returns -1 with an exception set."""
        walk = _Walk(signature, slots)
        with f.range(0, walk.count * WORD, WORD) as at:
            value = call(f, "box_one", PTR, state, *walk.step())
            with f.when(value.eq(0)):
                drop_references(f, objects, at)
                call(f, "memset", PTR, objects, f.const(I32, 0), at)
                f.ret(-1)
            f.store(objects + at, value)
        f.ret(0)

    @export(module, "unbox", I32, PTR, PTR, PTR, PTR, I64, PTR)
    def unbox(
        f: LlvmFunction,
        state: LlvmValue,
        signature: LlvmValue,
        slots: LlvmValue,
        objects: LlvmValue,
        count: LlvmValue,
        lenders: LlvmValue,
    ) -> None:
        """Returns 0, or -1 with an exception set. If the objects outlive the call, `lenders` has an Owner for each."""
        walk = _Walk(signature, slots)
        with f.when(count.ne(walk.count)):
            message = module.string("miscount", "compiled code was given the wrong number of values")
            call(f, "PyErr_SetString", VOID, f.load(PTR, external(f, "PyExc_TypeError")), f.symbol(message))
            f.ret(-1)
        with f.range(0, count * WORD, WORD) as at:
            lender = lenders.eq(0).select(lenders, lenders + at * (Owner.BYTES // WORD))
            failed = call(f, "unbox_one", I32, state, *walk.step(), f.load(PTR, objects + at), lender) < 0
            with f.when(failed):
                f.ret(-1)
        f.ret(0)

    @export(module, "release_slots", VOID, PTR, PTR, PTR)
    def release_slots(f: LlvmFunction, state: LlvmValue, signature: LlvmValue, slots: LlvmValue) -> None:
        walk = _Walk(signature, slots)
        with f.range(0, walk.count):
            item, place = walk.step()
            with f.when(_Item.tag.get(item) <= tags.OBJECT):
                call(f, "anfray.release", VOID, state, f.load(PTR, place))


def _write_allocator(module: LlvmModule) -> None:
    """NumPy frees and resizes the arrays that own our buffers through these, so they behave like any fresh array."""
    module.zeros("allocator", _Allocator.BYTES)

    def malloc(f: LlvmFunction, _: LlvmValue, size: LlvmValue) -> LlvmValue:
        block = call(f, "anfray.take", PTR, size)
        return block.eq(0).select(block, block + Owner.BYTES)

    def calloc(f: LlvmFunction, unused: LlvmValue, count: LlvmValue, itemsize: LlvmValue) -> LlvmValue:
        data = call(f, "array_malloc", PTR, unused, count * itemsize)
        with f.when(data.ne(0)):
            call(f, "memset", PTR, data, f.const(I32, 0), count * itemsize)
        return data

    def realloc(f: LlvmFunction, unused: LlvmValue, old: LlvmValue, size: LlvmValue) -> LlvmValue:
        data = call(f, "array_malloc", PTR, unused, size)
        with f.when(data.ne(0) & old.ne(0)):
            call(f, "memcpy", PTR, data, old, f.intrinsic("smin", size, Owner.size.get(old + -Owner.BYTES)))
            call(f, "array_free", VOID, unused, old, 0)
        return data

    def free(f: LlvmFunction, _: LlvmValue, data: LlvmValue, size: LlvmValue) -> None:
        with f.when(data.ne(0)):
            call(f, "anfray.give", VOID, data + -Owner.BYTES)
            call(f, "anfray.trim", VOID, IDLE_BYTES)

    functions = [
        module.shared("array_malloc", PTR, [PTR, I64], malloc),
        module.shared("array_calloc", PTR, [PTR, I64, I64], calloc),
        module.shared("array_realloc", PTR, [PTR, PTR, I64], realloc),
        module.shared("array_free", VOID, [PTR, PTR, I64], free),
    ]

    @export(module, "start_allocator", VOID)
    def start_allocator(f: LlvmFunction) -> None:
        allocator, name = f.symbol("allocator"), "anfray"
        call(f, "memcpy", PTR, allocator, f.symbol(module.string("allocator_name", name)), len(name))
        _Allocator.version.set(allocator, 1)
        for number, function in enumerate(functions):
            f.store(allocator + (_Allocator.FUNCTIONS + number * WORD), f.symbol(function.name))
        capsule_name = f.symbol(module.string("capsule_name", "mem_handler"))
        _Allocator.capsule.set(allocator, call(f, "PyCapsule_New", PTR, allocator, capsule_name, f.const(PTR, 0)))
