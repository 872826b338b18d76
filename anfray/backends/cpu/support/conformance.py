"""The code that follows the tables of `cpu.conformance`. It holds the GIL, and runs no Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from anfray.backends.cpu import conformance as tests
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import BOOL, F32, F64, I32, I64, PTR, VOID
from anfray.backends.cpu.signature import WORD, WRITABLE
from anfray.backends.cpu.support.objects import Array, DType, Object, external
from anfray.backends.cpu.support.records import Field, call, export

_DEEPEST = 200  # Containers within containers, as in a chain of objects.
_C_CONTIGUOUS, _EQUAL = 1, 2  # NumPy's flag, and Py_EQ.


class _Node:
    """A form, or a kind of container."""

    test = Field(0)  # Of a kind: how its items are reached.
    object = Field(8, PTR)  # A class, or the one value. Of a kind: any factory.
    count = Field(16)  # Of its parts, its axes or its forms.
    detail = Field(24, PTR)  # The row of those parts or forms, an array's dtype and flags, or a container's kind.
    stamp = Field(32)  # Of the last check in which an item had this form.

    @staticmethod
    def part(node: LlvmValue, number: Operand) -> LlvmValue:
        return node.function.load(PTR, _Node.detail.get(node) + number * WORD)


class _Walk:
    shared = Field(0, PTR)  # By id: the kind of each container that something else refers to as well.
    stamp = Field(8)
    unseen = Field(16)  # How many forms no item has had yet.
    has_nan = Field(24, BOOL)
    items = Field(32)
    depth = Field(40)
    BYTES = 48


def _fails_unless(holds: LlvmValue) -> None:
    with holds.function.when(~holds, likely=False):
        holds.function.ret(False)


def _has_form(f: LlvmFunction, walk: LlvmValue, node: LlvmValue, item: LlvmValue) -> LlvmValue:
    """Numbers are most of the items, so this part is inlined."""
    test = _Node.test.get(node)
    _fails_unless((test > tests.TUPLE) | Object.cls.get(item).eq(_Node.object.get(node)))
    _Walk.items.add(walk, 1)
    for number_test, type_ in (tests.FLOAT64, F64), (tests.FLOAT32, F32):
        with f.when(test.eq(number_test)):
            number = f.load(type_, item + Object.BYTES)
            with f.when(number.ne(number), likely=False):
                _Walk.has_nan.set(walk, True)
            f.ret(True)
    with f.when(test.eq(tests.CLASS) | test.eq(tests.ANY)):
        f.ret(True)
    return call(f, "has_other_form", BOOL, walk, node, item)


def _has_other_form(f: LlvmFunction, walk: LlvmValue, node: LlvmValue, item: LlvmValue) -> LlvmValue:
    test, count, own = _Node.test.get(node), _Node.count.get(node), _Node.object.get(node)
    with f.when(test.eq(tests.TUPLE)):
        _fails_unless(Object.length.get(item).eq(count))
        with f.range(0, count) as number:
            part = f.load(PTR, item + Object.TUPLE_ITEMS + number * WORD)
            _fails_unless(call(f, "has_form", BOOL, walk, _Node.part(node, number), part))
        f.ret(True)
    with f.when(test > tests.TUPLE):
        with f.when(
            item.ne(own) & test.eq(tests.WORD_OF_TEXT) & Object.cls.get(item).eq(external(f, "PyUnicode_Type"))
        ):
            _Walk.items.add(walk, 15)  # It takes as long as so many numbers.
            f.ret(call(f, "PyObject_RichCompareBool", I32, item, own, f.const(I32, _EQUAL)).eq(1))
        f.ret(item.eq(own))
    with f.when(test.eq(tests.ARRAY)):
        dtype, flags = Array.dtype.get(item), Array.flags.get(item).to(I64)
        is_native = DType.byte_order.get(dtype).ne(ord(np.dtype(float).newbyteorder().byteorder))
        is_alike = DType.cls.get(dtype).eq(_Node.part(node, 0)) & (flags & WRITABLE).eq(_Node.part(node, 1).to(I64))
        _fails_unless(is_native & is_alike & Array.ndim.get(item).to(I64).eq(count))
        with f.when((flags & _C_CONTIGUOUS).eq(0)):  # A vector may have gaps, but must not repeat one element.
            f.ret(count.eq(1) & f.load(I64, Array.strides.get(item)).ne(0))
        f.ret(True)
    kind = test.eq(tests.CONTAINER).select(_Node.detail.get(node), f.const(PTR, 0))
    with f.when(f.load(I32, item).ne(1)):  # Its count of references.
        _Walk.items.add(walk, 30)
        key, size = call(f, "PyLong_FromVoidPtr", PTR, item), call(f, "PyDict_Size", I64, _Walk.shared.get(walk))
        value = call(f, "PyLong_FromVoidPtr", PTR, kind)
        _fails_unless(key.ne(0) & value.ne(0))
        noted = call(f, "PyDict_SetDefault", PTR, _Walk.shared.get(walk), key, value)
        _fails_unless(noted.ne(0))
        is_same = call(f, "PyLong_AsVoidPtr", PTR, noted).eq(kind)
        call(f, "Py_DecRef", VOID, key)
        call(f, "Py_DecRef", VOID, value)
        with f.when(call(f, "PyDict_Size", I64, _Walk.shared.get(walk)).eq(size) & (kind.ne(0) | ~is_same)):
            f.ret(is_same)
    with f.when(kind.ne(0)):
        _fails_unless(_Walk.depth.add(walk, 1) < _DEEPEST)
        holds = call(f, "holds_forms", BOOL, walk, kind, item)
        _Walk.depth.add(walk, -1)
        f.ret(holds)
    _fails_unless(call(f, "PyDict_Size", I64, item).eq(count))
    position = f.variable(I64, 0)
    for key, value in _entries(f, item):
        _fails_unless(_is_entry(walk, _Node.part(node, position.get()), key, value))
        position.set(position.get() + 1)
    return f.const(BOOL, True)


def _entries(f: LlvmFunction, entries: LlvmValue) -> Iterator[tuple[LlvmValue, LlvmValue]]:
    cursor = f.stack(3 * WORD, WORD)
    f.store(cursor, f.const(I64, 0))
    with f.loop() as loop:
        f.jump_if(call(f, "PyDict_Next", I32, entries, cursor, cursor + WORD, cursor + 2 * WORD).eq(0), loop.done)
        yield f.load(PTR, cursor + WORD), f.load(PTR, cursor + 2 * WORD)


def _is_entry(walk: LlvmValue, node: LlvmValue, key: LlvmValue, value: LlvmValue) -> LlvmValue:
    f = walk.function
    holds = f.variable(BOOL, False)
    with f.when(call(f, "has_form", BOOL, walk, _Node.part(node, 0), key)):
        holds.set(call(f, "has_form", BOOL, walk, _Node.part(node, 1), value))
    return holds.get()


def _holds_forms(f: LlvmFunction, walk: LlvmValue, kind: LlvmValue, container: LlvmValue) -> LlvmValue:
    reach, count, option = _Node.test.get(kind), _Node.count.get(kind), f.variable(I64, 0)

    def require_some_form(fits: Callable[[LlvmValue], LlvmValue]) -> None:
        """It begins with the form of the item before."""
        found = f.label()
        with f.range(0, count):
            node = _Node.part(kind, option.get())
            with f.when(fits(node), likely=True):
                with f.when(_Node.stamp.get(node).ne(_Walk.stamp.get(walk)), likely=False):
                    _Node.stamp.set(node, _Walk.stamp.get(walk))
                    _Walk.unseen.add(walk, -1)
                f.jump(found)
            option.set((option.get() + 1 < count).select(option.get() + 1, 0))
        f.ret(False)
        f.place(found)

    with f.when(_Node.object.get(kind).ne(0)):
        factory = call(
            f, "PyObject_GetAttrString", PTR, container, f.symbol(f.module.string("name", "default_factory"))
        )
        call(f, "Py_DecRef", VOID, factory)
        _fails_unless(factory.eq(_Node.object.get(kind)))
    with f.when(reach >= tests.DICT):
        entries = f.variable(PTR, container)
        with f.when(reach.eq(tests.OBJECT)):
            entries.set(call(f, "PyObject_GenericGetDict", PTR, container, f.const(PTR, 0)))
            call(f, "Py_DecRef", VOID, entries.get())  # The object keeps it.
            _fails_unless(entries.get().ne(0))
        for key, value in _entries(f, entries.get()):
            _Walk.items.add(walk, 2)
            require_some_form(functools.partial(_is_entry, walk, key=key, value=value))
        f.ret(True)
    with f.when(reach.eq(tests.ITERABLE)):  # In a list, its items have one more reference, which only costs time.
        _fails_unless((items := call(f, "PySequence_List", PTR, container)).ne(0))
        as_list = f.stack(5 * WORD, WORD)
        call(f, "memcpy", PTR, as_list, kind, 5 * WORD)
        _Node.test.set(as_list, tests.LIST)
        holds = call(f, "holds_forms", BOOL, walk, as_list, items)
        call(f, "Py_DecRef", VOID, items)
        f.ret(holds)
    position = f.variable(I64, 0)
    with f.loop() as loop:
        f.jump_if(position.get() >= Object.length.get(container), loop.done)
        item = f.load(PTR, Object.list_items.get(container) + position.get() * WORD)
        require_some_form(lambda node: call(f, "has_form", BOOL, walk, node, item))
        position.set(position.get() + 1)
    return f.const(BOOL, True)


def write_conformance(module: LlvmModule) -> None:
    module.shared("has_form", BOOL, [PTR] * 3, _has_form, "alwaysinline")
    module.shared("has_other_form", BOOL, [PTR] * 3, _has_other_form)
    module.shared("holds_forms", BOOL, [PTR] * 3, _holds_forms)

    @export(module, "conforms", I64, PTR, PTR, PTR, I64, I64, I64)
    def conforms(
        f: LlvmFunction, container: LlvmValue, shared: LlvmValue, kind: LlvmValue, *rest: LlvmValue
    ) -> LlvmValue:
        """About how many items there are, or -1 unless they have just these forms, with a NaN among them or none."""
        (stamp, options, has_nan), walk = rest, f.stack(_Walk.BYTES, WORD)
        f.store(walk, f.const(I64.vector(_Walk.BYTES // WORD), 0))
        for field, value in (_Walk.shared, shared), (_Walk.stamp, stamp), (_Walk.unseen, options):
            field.set(walk, value)
        holds = call(f, "holds_forms", BOOL, walk, kind, container)
        is_exact = _Walk.unseen.get(walk).eq(0) & _Walk.has_nan.get(walk).eq(has_nan.ne(0))
        return (holds & is_exact).select(_Walk.items.get(walk), -1)
