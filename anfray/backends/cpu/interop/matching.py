"""Taking a real object apart into a program's values, if it has one of the forms that are expected."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import I32, I64, PTR, VOID
from anfray.backends.cpu.interop.outcome import Outcome
from anfray.backends.cpu.natives.step import NativeStep, Parts, load_parts
from anfray.backends.cpu.signature import WORD, WRITABLE
from anfray.backends.cpu.support import counting, ints
from anfray.backends.cpu.support.objects import Array, DType, Object, external
from anfray.backends.cpu.support.records import call
from anfray.boundary.containers import is_container
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed
from anfray.ir.types import BOOL, INT, ArrayType, ObjectType, Packing, ScalarType

_C_CONTIGUOUS, _F_CONTIGUOUS = 1, 2  # NumPy's flags.
_EQUAL = 2  # Py_EQ


def match(s: NativeStep, found: LlvmValue, outcome: Outcome, done: Callable[[], None] = lambda: None) -> None:
    """Give the outcome if the borrowed object plainly has one of its forms, and otherwise fall through.

    `has_form` is the definition. This may miss, as with an array that must be copied into its declared layout.
    """
    for case, form in enumerate(outcome.forms):
        test = _Test(s)
        test.require_form(form, found)
        leaves = [take() for take in test.leaves]
        done()
        outcome.give(case, leaves)
        s.f.place(test.failed)


class _Test:
    def __init__(self, s: NativeStep) -> None:
        self.s, self.f, self.failed = s, s.f, s.f.label()
        self.leaves: list[Callable[[], Parts]] = []  # Nothing is held before the whole form has matched.

    def require(self, holds: LlvmValue) -> None:
        self.f.jump_if(~holds, self.failed)

    def require_class(self, found: LlvmValue, cls: type) -> None:
        self.require(Object.cls.get(found).eq(self.s.constant(cls)))

    def require_form(self, form: Form, found: LlvmValue) -> None:
        if isinstance(form, Fixed):
            self._fixed(form.value, found)
        elif isinstance(form, Compound):
            self.require_class(found, form.cls)
            for item, part in zip(form.items, self._parts(form, found), strict=True):
                self.require_form(item, part)
        elif isinstance(form, ScalarType):
            self._scalar(form, found)
        elif isinstance(form, ArrayType):
            self._array(form, found)
        else:
            self._object(form, found)

    def _fixed(self, value: object, found: LlvmValue) -> None:
        expected = self.s.constant(value)
        if type(value) is not str:
            self.require(found.eq(expected))
            return
        self.require_class(found, str)
        self.require(call(self.f, "PyObject_RichCompareBool", I32, found, expected, self.f.const(I32, _EQUAL)).eq(1))

    def _parts(self, form: Compound, found: LlvmValue) -> list[LlvmValue]:
        f, count = self.f, len(form.items)
        if issubclass(form.cls, tuple | list):
            self.require(Object.length.get(found).eq(count))
            items = Object.list_items.get(found) if form.cls is list else found + Object.TUPLE_ITEMS
            return [f.load(PTR, items + WORD * number) for number in range(count)]
        if form.cls is not dict:
            if any("__slots__" in vars(base) for base in form.cls.__mro__ if base is not SimpleNamespace):
                f.jump(self.failed)
                return [found] * count
            found = call(f, "PyObject_GenericGetDict", PTR, found, f.const(PTR, 0))
            call(f, "Py_DecRef", VOID, found)  # The object keeps it.
            self.require(found.ne(0))
        self.require(call(f, "PyDict_Size", I64, found).eq(count))
        cursor, values = f.stack(3 * WORD, WORD), []
        f.store(cursor, f.const(I64, 0))
        for key in form.detail:
            call(f, "PyDict_Next", I32, found, cursor, cursor + WORD, cursor + 2 * WORD)
            values.append(f.load(PTR, cursor + 2 * WORD))
            self._fixed(key, f.load(PTR, cursor + WORD))
        return values

    def _scalar(self, form: ScalarType, found: LlvmValue) -> None:
        f = self.f
        self.require_class(found, form.cls)
        if form == INT:
            number = Parts(form, (ints.unbox(self.s.state, found),))
        elif form == BOOL:
            number = Parts(form, (found.eq(external(f, "_Py_TrueStruct")),))
        else:
            (number,) = load_parts(found + Object.BYTES, [form])
        self.leaves.append(lambda: number)

    def _array(self, form: ArrayType, found: LlvmValue) -> None:
        f, axes = self.f, tuple(range(form.ndim))
        self.require_class(found, np.ndarray)
        dtype = Array.dtype.get(found)
        is_native = DType.byte_order.get(dtype).ne(ord(np.dtype(float).newbyteorder().byteorder))
        self.require(Array.ndim.get(found).eq(form.ndim) & DType.cls.get(dtype).eq(self.s.constant(form.dtype.type)))
        flags = WRITABLE * bool(form.writable)
        if form.packing is not Packing.STRIDED:
            flags |= {axes[::-1]: _F_CONTIGUOUS, axes: _C_CONTIGUOUS}.get(form.order, -1)
        self.require(is_native & (Array.flags.get(found) & flags).eq(flags))
        shape, strides = ([f.load(I64, x.get(found) + WORD * n) for n in axes] for x in (Array.shape, Array.strides))
        for dim, known in zip(shape, form.shape, strict=True):
            if known is not None:
                self.require(dim.eq(known))
        self.leaves.append(lambda: Parts(form, (self._held(found), Array.data.get(found), *shape, *strides)))

    def _object(self, form: ObjectType, found: LlvmValue) -> None:
        if is_container(form) or form.cls is str:
            self.require_class(found, form.cls)
        elif form.cls is not object:
            self.require(call(self.f, "PyType_IsSubtype", I32, Object.cls.get(found), self.s.constant(form.cls)).ne(0))
        self.leaves.append(lambda: Parts(form, (self._held(found),)))

    def _held(self, found: LlvmValue) -> LlvmValue:
        owner = counting.hold(self.s.state, found)
        self.s.fail_for_memory_if(owner.eq(0))
        return owner
