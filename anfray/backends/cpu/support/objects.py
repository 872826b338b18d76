"""How CPython's and NumPy's objects lie in memory, and the idioms for handling them."""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import I8, I32, I64, PTR, VOID
from anfray.backends.cpu.failures import RAISED
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.records import Field, call


class Object:
    BYTES = object.__basicsize__  # The value of a float or of a NumPy scalar follows.
    cls = Field(BYTES - WORD, PTR)
    length = Field(BYTES)  # Of a tuple or a list.
    list_items = Field(BYTES + WORD, PTR)
    TUPLE_ITEMS = tuple.__basicsize__
    BYTES_ITEMS = bytes.__basicsize__ - 1


class Array:
    """PyArrayObject."""

    data = Field(Object.BYTES, PTR)
    ndim = Field(Object.BYTES + 8, I32)
    shape = Field(Object.BYTES + 16, PTR)
    strides = Field(Object.BYTES + 24, PTR)
    dtype = Field(Object.BYTES + 40, PTR)
    flags = Field(Object.BYTES + 48, I32)
    allocator = Field(Object.BYTES + 72, PTR)


class DType:
    """PyArray_Descr."""

    cls = Field(Object.BYTES, PTR)  # Of its scalars.
    byte_order = Field(Object.BYTES + 10, I8)
    itemsize = Field(Object.BYTES + 24)


def external(f: LlvmFunction, name: str) -> LlvmValue:
    return f.symbol(f.module.external(name))


def none(f: LlvmFunction) -> LlvmValue:
    return external(f, "_Py_NoneStruct")


def new_reference(f: LlvmFunction, held: LlvmValue) -> LlvmValue:
    """It may be null."""
    call(f, "Py_IncRef", VOID, held)
    return held


def drop_references(f: LlvmFunction, objects: LlvmValue, size: LlvmValue) -> None:
    """Those in `size` bytes. Any may be null."""
    with f.range(0, size, WORD) as at:
        call(f, "Py_DecRef", VOID, f.load(PTR, objects + at))


def new_tuple(f: LlvmFunction, objects: LlvmValue, count: LlvmValue) -> LlvmValue:
    """Or null with an exception set."""
    return call(f, "new_tuple", PTR, objects, count)


def write_objects(module: LlvmModule) -> None:
    def tuple_of(f: LlvmFunction, objects: LlvmValue, count: LlvmValue) -> LlvmValue:
        made = call(f, "PyTuple_New", PTR, count)
        with f.when(made.ne(0)), f.range(0, count * WORD, WORD) as at:
            f.store(made + Object.TUPLE_ITEMS + at, new_reference(f, f.load(PTR, objects + at)))
        return made

    module.shared("new_tuple", PTR, [PTR, I64], tuple_of)


def raised_if(failed: LlvmValue) -> None:
    """The function returns, with Python's exception set."""
    with failed.function.when(failed, likely=False):
        failed.function.ret(RAISED)
