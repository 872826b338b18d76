"""Finding an attribute as quickly as the interpreter does.

The dicts of one class's instances share their keys, and each has only a row of values. So where the value of a name
lies in one such row, it lies in all. That place is found by trying, as the row's layout differs between Pythons.
"""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import F64, I32, I64, PTR, VOID
from anfray.backends.cpu.natives.step import NativeStep
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.objects import Object, new_reference
from anfray.backends.cpu.support.records import Field, call


class _Dict:
    """PyDictObject."""

    keys = Field(Object.BYTES + 16, PTR)
    values = Field(Object.BYTES + 24, PTR)  # Null unless the keys are shared.


class _Memo:
    keys = Field(0, PTR)
    offset = Field(8)
    BYTES = 16


def place_of_value(s: NativeStep, entries: LlvmValue, name: LlvmValue) -> LlvmValue:
    """The address of the reference that a dict holds for a name. Null if it has none, or does not share its keys."""
    f = s.f
    finder = f.module.shared("place_of_value", PTR, [PTR] * 3, _place_of_value, "alwaysinline")
    return f.call(finder, PTR, s.around.zeroed(_Memo.BYTES), entries, name)


def _place_of_value(f: LlvmFunction, memo: LlvmValue, entries: LlvmValue, name: LlvmValue) -> LlvmValue:
    with f.when((values := _Dict.values.get(entries)).eq(0)):
        f.ret(0)
    with f.when(_Dict.keys.get(entries).ne(_Memo.keys.get(memo)), likely=False):
        f.ret(f.call(f.module.shared("look_for_value", PTR, [PTR] * 3, _look_for_value), PTR, memo, entries, name))
    place = values + _Memo.offset.get(memo)
    return f.load(PTR, place).eq(0).select(f.const(PTR, 0), place)


def _look_for_value(f: LlvmFunction, memo: LlvmValue, entries: LlvmValue, name: LlvmValue) -> LlvmValue:
    """For a moment the value is replaced by a new object, which no other attribute can be."""
    with f.when((value := call(f, "PyDict_GetItem", PTR, entries, name)).eq(0)):
        f.ret(0)
    with f.when((marker := call(f, "PyFloat_FromDouble", PTR, f.const(F64, 0))).eq(0)):
        call(f, "PyErr_Clear", VOID)
        f.ret(0)
    new_reference(f, value)
    call(f, "PyDict_SetItem", I32, entries, name, marker)
    values, offset = _Dict.values.get(entries), f.variable(I64, 0)
    with f.when(values.ne(0)), f.loop() as search:
        f.jump_if(f.load(PTR, values + offset.get()).eq(marker), search.done)
        offset.set(offset.get() + WORD)
    call(f, "PyDict_SetItem", I32, entries, name, value)
    call(f, "Py_DecRef", VOID, value)
    call(f, "Py_DecRef", VOID, marker)
    with f.when(values.eq(0)):
        f.ret(0)
    _Memo.keys.set(memo, _Dict.keys.get(entries))
    _Memo.offset.set(memo, offset.get())
    return values + offset.get()
