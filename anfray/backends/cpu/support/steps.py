"""The steps that an entry consists of: they check a call, run its program, and build its result.

A step is the address of one of these functions, followed by its operands. The function is given the step and the
call's registers, and returns the next step, or null if it fails. An operand that names a register is its offset. A
step that fills a register gives it a reference, which the entry drops at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import I32, I64, PTR, VOID
from anfray.backends.cpu.signature import EXACT_STRIDES, RUN_TIME, WORD, WRITABLE
from anfray.backends.cpu.support import spans
from anfray.backends.cpu.support.calls import LazyContext
from anfray.backends.cpu.support.objects import Array, DType, Object, external, new_reference, new_tuple, none
from anfray.backends.cpu.support.records import call, export
from anfray.backends.cpu.support.spans import Span
from anfray.ir.types import Packing


class _Step(NamedTuple):
    f: LlvmFunction
    start: LlvmValue
    registers: LlvmValue
    failed: str

    def number(self, operand: int) -> LlvmValue:
        return self.f.load(I64, self.after(operand))

    def object(self, operand: int) -> LlvmValue:
        return self.f.load(PTR, self.after(operand))

    def register(self, operand: int) -> LlvmValue:
        return self.registers + self.number(operand)

    def held(self, operand: int) -> LlvmValue:
        return self.f.load(PTR, self.register(operand))

    def listed(self, place: LlvmValue) -> LlvmValue:
        """The register that a word of the step's list names."""
        return self.registers + self.f.load(I64, place)

    def after(self, operands: int) -> LlvmValue:
        return self.start + (1 + operands) * WORD

    def fail_if(self, condition: LlvmValue) -> None:
        self.f.jump_if(condition, self.failed)

    def fill(self, operand: int, reference: LlvmValue) -> None:
        self.fail_if(reference.eq(0))
        self.f.store(self.register(operand), reference)


_STEPS: list[Callable[[_Step], LlvmValue]] = []
_step = _STEPS.append


# The state of the process


@_step
def holds(s: _Step) -> LlvmValue:
    """A count, then for each: a dict, a key, and the object that is there, or null for none."""
    end = s.after(1) + s.number(0) * (3 * WORD)
    with s.f.range(s.after(1).to(I64), end.to(I64), 3 * WORD) as at:
        mapping, key, value = (s.f.load(PTR, at.to(PTR) + word * WORD) for word in range(3))
        s.fail_if(call(s.f, "PyDict_GetItemWithError", PTR, mapping, key).ne(value))
    return end


@_step
def has_code(s: _Step) -> LlvmValue:
    """A function, and its code. It has no defaults."""
    s.fail_if(call(s.f, "PyFunction_GetCode", PTR, s.object(0)).ne(s.object(1)))
    s.fail_if(call(s.f, "PyFunction_GetDefaults", PTR, s.object(0)).ne(0))
    s.fail_if(call(s.f, "PyFunction_GetKwDefaults", PTR, s.object(0)).ne(0))
    return s.after(2)


@_step
def is_empty(s: _Step) -> LlvmValue:
    """A list."""
    s.fail_if(Object.length.get(s.object(0)).ne(0))
    return s.after(1)


@_step
def context_holds(s: _Step) -> LlvmValue:
    """A context variable, and a list whose one item is its value."""
    found = s.f.stack(WORD, WORD)
    s.fail_if(call(s.f, "PyContextVar_Get", I32, s.object(0), s.f.const(PTR, 0), found).ne(0))
    value, expected = s.f.load(PTR, found), s.f.load(PTR, Object.list_items.get(s.object(1)))
    call(s.f, "Py_DecRef", VOID, value)
    s.fail_if(value.ne(expected))
    return s.after(2)


# What registers hold


@_step
def is_object(s: _Step) -> LlvmValue:
    """A register, and an object."""
    s.fail_if(s.held(0).ne(s.object(1)))
    return s.after(2)


@_step
def has_class(s: _Step) -> LlvmValue:
    """A register, and a class."""
    s.fail_if(Object.cls.get(s.held(0)).ne(s.object(1)))
    return s.after(2)


@_step
def equals(s: _Step) -> LlvmValue:
    """A register, and an object of the same class."""
    s.fail_if(Object.cls.get(s.held(0)).ne(Object.cls.get(s.object(1))))
    s.fail_if(call(s.f, "PyObject_RichCompareBool", I32, s.held(0), s.object(1), s.f.const(I32, 2)).ne(1))  # Py_EQ
    return s.after(2)


@_step
def has_bits(s: _Step) -> LlvmValue:
    """A register, a float or NumPy scalar of the class that it is known to hold, and its size."""
    s.fail_if(call(s.f, "memcmp", I32, s.held(0) + Object.BYTES, s.object(1) + Object.BYTES, s.number(2)).ne(0))
    return s.after(3)


@_step
def is_int64(s: _Step) -> LlvmValue:
    """A register."""
    overflow = s.f.stack(WORD, WORD)
    s.fail_if(Object.cls.get(s.held(0)).ne(external(s.f, "PyLong_Type")))
    call(s.f, "PyLong_AsLongLongAndOverflow", I64, s.held(0), overflow)
    s.fail_if(s.f.load(I32, overflow).ne(0))
    return s.after(1)


@_step
def is_array(s: _Step) -> LlvmValue:
    """A register, a dtype, the writable flag, a packing or EXACT_STRIDES, and the count of axes.

    Then for each axis, from the fastest in memory: its offset in the shape, its length or RUN_TIME, and its stride.
    """
    f, array, wanted, ndim = s.f, s.held(0), s.number(3), s.number(4)
    s.fail_if(Object.cls.get(array).ne(external(f, "PyArray_Type")))
    dtype, like = Array.dtype.get(array), s.object(1)
    wrong = DType.cls.get(dtype).ne(DType.cls.get(like)) | DType.byte_order.get(dtype).ne(DType.byte_order.get(like))
    wrong |= (Array.flags.get(array).to(I64) & WRITABLE).ne(s.number(2)) | Array.ndim.get(array).to(I64).ne(ndim)
    s.fail_if(wrong)
    end, itemsize = s.after(5) + ndim * (3 * WORD), DType.itemsize.get(dtype)
    packing, size, covered = f.variable(I64, Packing.DENSE), f.variable(I64, 1), f.variable(I64, itemsize)
    with f.range(s.after(5).to(I64), end.to(I64), 3 * WORD) as at:
        axis, length, exact = (f.load(I64, at.to(PTR) + word * WORD) for word in range(3))
        dim, stride = f.load(I64, Array.shape.get(array) + axis), f.load(I64, Array.strides.get(array) + axis)
        s.fail_if((length.ne(RUN_TIME) & length.ne(dim)) | (wanted.eq(EXACT_STRIDES) & stride.ne(exact)))
        with f.when(dim.ne(1)):
            distance, is_first = f.intrinsic("smax", stride, -stride), size.get().eq(1)
            gapped = is_first.select(f.const(I64, Packing.STRIDED), Packing.UNIT)
            found = stride.eq(size.get() * itemsize).select(f.const(I64, Packing.DENSE), gapped)
            packing.set(f.intrinsic("smin", packing.get(), (distance >= covered.get()).select(found, EXACT_STRIDES)))
            covered.set(covered.get() + distance * (dim - 1))
            size.set(size.get() * dim)
    s.fail_if(wanted.ne(EXACT_STRIDES) & wanted.ne(size.get().eq(0).select(Packing.DENSE, packing.get())))
    return end


@_step
def are_same(s: _Step) -> LlvmValue:
    """Two registers."""
    s.fail_if(s.held(0).ne(s.held(1)))
    return s.after(2)


@_step
def are_distinct(s: _Step) -> LlvmValue:
    """A count, then so many registers."""
    f, count = s.f, s.number(0)
    first = s.registers + count * -Span.BYTES
    with f.range(0, count) as number:
        Span.start.set(first + number * Span.BYTES, f.load(I64, s.listed(s.after(1) + number * WORD)))
    spans.sort(f, first, count)
    with f.range(Span.BYTES, count * Span.BYTES, Span.BYTES) as at:
        s.fail_if(Span.start.get(first + at).eq(Span.start.get(first + (at - Span.BYTES))))
    return s.after(1) + count * WORD


@_step
def are_apart(s: _Step) -> LlvmValue:
    """A count, then for each array: its register, and twice its group plus whether it is written."""
    f, count = s.f, s.number(0)
    first = s.registers + count * -Span.BYTES
    with f.range(0, count) as number:
        claim, span = s.after(1) + number * (2 * WORD), first + number * Span.BYTES
        spans.measure(f, span, f.load(PTR, s.listed(claim)))
        Span.claim.set(span, f.load(I64, claim + WORD))
    spans.sort(f, first, count)
    spans.sweep(f, first, count, s.fail_if)
    return s.after(1) + count * (2 * WORD)


# Filling registers. The first operand is the one to fill, or the first of several.


@_step
def load_object(s: _Step) -> LlvmValue:
    """An object."""
    s.f.store(s.register(0), new_reference(s.f, s.object(1)))
    return s.after(2)


@_step
def look_up(s: _Step) -> LlvmValue:
    """A dict's register, and a key."""
    s.fill(0, new_reference(s.f, call(s.f, "PyDict_GetItemWithError", PTR, s.held(1), s.object(2))))
    return s.after(3)


@_step
def load_member(s: _Step) -> LlvmValue:
    """A register, a built-in descriptor of its class, and the C function that is the descriptor's `__get__`."""
    s.fill(0, s.f.call(s.object(3), PTR, s.object(2), s.held(1), s.f.const(PTR, 0)))
    return s.after(4)


@_step
def load_items(s: _Step) -> LlvmValue:
    """A register, the exact class of its tuple or list, and its length."""
    f, whole, length = s.f, s.held(1), s.number(3)
    s.fail_if(Object.cls.get(whole).ne(s.object(2)))
    s.fail_if(Object.length.get(whole).ne(length))
    items = f.variable(PTR, whole + Object.TUPLE_ITEMS)
    with f.when(s.object(2).eq(external(f, "PyList_Type"))):
        items.set(Object.list_items.get(whole))
    with f.range(0, length * WORD, WORD) as at:
        f.store(s.register(0) + at, new_reference(f, f.load(PTR, items.get() + at)))
    return s.after(4)


@_step
def load_values(s: _Step) -> LlvmValue:
    """A dict's register and its length, then its keys in order. They are strings."""
    f, whole, length = s.f, s.held(1), s.number(2)
    s.fail_if(Object.cls.get(whole).ne(external(f, "PyDict_Type")))
    s.fail_if(call(f, "PyDict_Size", I64, whole).ne(length))
    position, key, value = (f.stack(WORD, WORD) for _ in range(3))
    f.store(position, f.const(I64, 0))
    with f.range(0, length * WORD, WORD) as at:
        call(f, "PyDict_Next", I32, whole, position, key, value)
        found, wanted = f.load(PTR, key), f.load(PTR, s.after(3) + at)
        with f.when(found.ne(wanted)):
            s.fail_if(Object.cls.get(found).ne(Object.cls.get(wanted)))
            s.fail_if(call(f, "PyUnicode_Compare", I32, found, wanted).ne(0))
        f.store(s.register(0) + at, new_reference(f, f.load(PTR, value)))
    return s.after(3) + length * WORD


# Running a program, and its result. These fail with an exception, unless the call is to start over.


def _gathered(s: _Step, operand: int) -> tuple[LlvmValue, LlvmValue, LlvmValue]:
    """For a count and so many registers: the count, their objects side by side, and what follows the list."""
    count, listed = s.number(operand), s.after(operand + 1)
    objects = s.f.stack_of_size(count * WORD)
    with s.f.range(0, count * WORD, WORD) as at:
        s.f.store(objects + at, s.f.load(PTR, s.listed(listed + at)))
    return count, objects, listed + count * WORD


@_step
def run_program(s: _Step) -> LlvmValue:
    """A plan, a function that makes a context, the class Fault and a function that raises one; then the inputs.

    It fills a register with the context, or None if the program never asked for one, and then one for each output.
    A Fault is passed on with a tuple of the registers up to the context's.
    """
    f, lazy = s.f, s.f.stack(LazyContext.BYTES, WORD)
    LazyContext.made.set(lazy, 0)
    LazyContext.maker.set(lazy, s.object(2))
    LazyContext.args.set(lazy, s.registers)
    LazyContext.count.set(lazy, s.number(0) >> 3)
    count, inputs, end = _gathered(s, 5)
    status = call(f, "anfray.run", I32, s.object(1), lazy, inputs, count, s.register(0) + WORD)
    f.store(s.register(0), LazyContext.made.get(lazy))
    with f.when(LazyContext.made.get(lazy).eq(0)):
        f.store(s.register(0), new_reference(f, none(f)))
    with f.when(status.ne(0)):
        s.fail_if(call(f, "PyErr_ExceptionMatches", I32, s.object(3)).eq(0))
        kind, fault, traceback = f.stack(WORD, WORD), f.stack(2 * WORD, WORD), f.stack(WORD, WORD)
        parts = kind, fault, traceback
        call(f, "PyErr_Fetch", VOID, *parts)
        call(f, "PyErr_NormalizeException", VOID, *parts)
        registers = new_tuple(f, s.registers, (s.number(0) >> 3) + 1)
        f.store(fault + WORD, registers)
        with f.when(registers.ne(0)):
            call(f, "PyObject_VectorcallDict", PTR, s.object(4), fault, 2, f.const(PTR, 0))
        for part in (*parts, fault + WORD):
            call(f, "Py_DecRef", VOID, f.load(PTR, part))
        f.jump(s.failed)
    return end


@_step
def make_tuple(s: _Step) -> LlvmValue:
    """The items."""
    count, items, end = _gathered(s, 1)
    s.fill(0, new_tuple(s.f, items, count))
    return end


@_step
def choose(s: _Step) -> LlvmValue:
    """The register of an index, then the options."""
    index = call(s.f, "PyNumber_AsSsize_t", I64, s.held(1), s.f.const(PTR, 0))
    s.fail_if(index < 0)
    s.fill(0, new_reference(s.f, s.f.load(PTR, s.listed(s.after(3) + index * WORD))))
    return s.after(3) + s.number(2) * WORD


@_step
def call_python(s: _Step) -> LlvmValue:
    """A function, which is given all the registers before the one to fill."""
    s.fill(0, call(s.f, "PyObject_VectorcallDict", PTR, s.object(1), s.registers, s.number(0) >> 3, s.f.const(PTR, 0)))
    return s.after(2)


def write_steps(module: LlvmModule) -> None:
    for body in _STEPS:

        @export(module, f"step.{body.__name__}", PTR, PTR, PTR)
        def write(f: LlvmFunction, start: LlvmValue, registers: LlvmValue) -> None:
            step = _Step(f, start, registers, f.label())
            f.ret(body(step))  # noqa: B023 - it is written at once.
            f.place(step.failed)
            f.ret(0)
