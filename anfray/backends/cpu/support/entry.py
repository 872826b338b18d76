"""The native `__call__` of a jitted function. It tries the function's entries in turn, and then Python."""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import I32, I64, PTR, VOID
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.objects import Object, drop_references, new_reference, new_tuple, none
from anfray.backends.cpu.support.records import Field, call, export

_ENTRIES = Field(Object.BYTES, PTR)  # A function's first slot: a tuple. Each entry is a tuple that starts with bytes.
_FASTCALL_WITH_KEYWORDS = 0x82
_LARGEST_ON_STACK = 8192  # Bytes, of registers and spans.
_MISSED = 1  # No object lies there.


class _Entry:
    """The start of an entry's bytes. The first register holds the keywords or None, and the next the arguments."""

    arguments = Field(0)
    register_bytes = Field(8)
    span_bytes = Field(16)  # The room in which steps sort spans lies before the first register.
    checks_end = Field(24)
    steps_end = Field(32)
    result = Field(40)
    STEPS = 48


def _follow(f: LlvmFunction, first: LlvmValue, end: LlvmValue, registers: LlvmValue) -> LlvmValue:
    """Whether no step fails."""
    step = f.variable(PTR, first)
    with f.loop() as loop:
        f.jump_if(step.get().eq(end) | step.get().eq(0), loop.done)
        step.set(f.call(f.load(PTR, step.get()), PTR, step.get(), registers))
    return step.get().ne(0)


def _try_entry(f: LlvmFunction, entry: LlvmValue, args: LlvmValue, keywords: LlvmValue) -> LlvmValue:
    """The result, or null with an exception set, or _MISSED."""
    size, spans = _Entry.register_bytes.get(entry), _Entry.span_bytes.get(entry)
    given = _Entry.arguments.get(entry) * WORD
    stack, heap = f.stack_of_size(f.intrinsic("smin", spans + size, _LARGEST_ON_STACK)), f.variable(PTR, 0)
    with f.when(spans + size > _LARGEST_ON_STACK, likely=False):
        heap.set(call(f, "malloc", PTR, spans + size))
        with f.when(heap.get().eq(0)):
            f.ret(f.const(I64, _MISSED).to(PTR))
    registers = heap.get().eq(0).select(stack, heap.get()) + spans
    filled, filled_bytes = registers + WORD + given, size - WORD - given
    f.store(registers, keywords.eq(0).select(none(f), keywords))
    call(f, "memcpy", PTR, registers + WORD, args, given)
    call(f, "memset", PTR, filled, f.const(I32, 0), filled_bytes)
    result, running = f.variable(PTR, f.const(I64, _MISSED).to(PTR)), entry + _Entry.checks_end.get(entry)
    holds = _follow(f, entry + _Entry.STEPS, running, registers)
    with f.when(holds & call(f, "PyErr_Occurred", PTR).eq(0)) as otherwise:
        with f.when(_follow(f, running, entry + _Entry.steps_end.get(entry), registers)) as has_failed:
            result.set(new_reference(f, f.load(PTR, registers + _Entry.result.get(entry))))
            has_failed()
            with f.when(call(f, "PyErr_Occurred", PTR).ne(0)):
                result.set(0)
        otherwise()
        call(f, "PyErr_Clear", VOID)
    drop_references(f, filled, filled_bytes)
    with f.when(heap.get().ne(0), likely=False):
        call(f, "free", VOID, heap.get())
    return result.get()


def _call_slowly(f: LlvmFunction, function: LlvmValue, args: LlvmValue, count: LlvmValue, keywords: LlvmValue) -> None:
    vector, failed, result = f.stack(3 * WORD, WORD), f.label(), f.variable(PTR, 0)
    positional, named = new_tuple(f, args, count), call(f, "PyDict_New", PTR)
    f.jump_if(positional.eq(0) | named.eq(0), failed)
    with f.when(keywords.ne(0)), f.range(0, Object.length.get(keywords) * WORD, WORD) as at:
        name, value = f.load(PTR, keywords + Object.TUPLE_ITEMS + at), f.load(PTR, args + count * WORD + at)
        f.jump_if(call(f, "PyDict_SetItem", I32, named, name, value).ne(0), failed)
    for number, each in enumerate((function, positional, named)):
        f.store(vector + number * WORD, each)
    result.set(
        call(f, "PyObject_VectorcallMethod", PTR, f.load(PTR, f.symbol("slow_name")), vector, 3, f.const(PTR, 0))
    )
    f.place(failed)
    call(f, "Py_DecRef", VOID, positional)
    call(f, "Py_DecRef", VOID, named)
    f.ret(result.get())


def _call(f: LlvmFunction, function: LlvmValue, args: LlvmValue, count: LlvmValue, keywords: LlvmValue) -> LlvmValue:
    total = f.variable(I64, count)
    with f.when(keywords.ne(0)):
        total.set(count + Object.length.get(keywords))
    entries = new_reference(f, _ENTRIES.get(function))  # Another thread, or a callback, may replace them meanwhile.
    with f.when(entries.ne(0)), f.range(0, Object.length.get(entries) * WORD, WORD) as at:
        entry = f.load(PTR, f.load(PTR, entries + Object.TUPLE_ITEMS + at) + Object.TUPLE_ITEMS) + Object.BYTES_ITEMS
        with f.when(_Entry.arguments.get(entry).eq(total.get())):
            result = call(f, "try_entry", PTR, entry, args, keywords)
            with f.when(result.to(I64).ne(_MISSED)):
                call(f, "Py_DecRef", VOID, entries)
                f.ret(result)
    call(f, "Py_DecRef", VOID, entries)
    return call(f, "call_slowly", PTR, function, args, count, keywords)


def write_entry(module: LlvmModule) -> None:
    module.zeros("slow_name", WORD)
    module.shared("try_entry", PTR, [PTR, PTR, PTR], _try_entry)
    module.shared("call_slowly", PTR, [PTR, PTR, I64, PTR], _call_slowly)
    module.shared("call", PTR, [PTR, PTR, I64, PTR], _call)

    @export(module, "new_call_method", PTR, PTR, PTR)
    def new_call_method(f: LlvmFunction, cls: LlvmValue, slow_name: LlvmValue) -> LlvmValue:
        f.store(f.symbol("slow_name"), new_reference(f, slow_name))
        method = f.symbol(module.zeros("call_method", 4 * WORD))  # A PyMethodDef.
        f.store(method, f.symbol(module.string("call_name", "__call__")))
        f.store(method + WORD, f.symbol("call"))
        f.store(method + 2 * WORD, f.const(I32, _FASTCALL_WITH_KEYWORDS))
        f.store(method + 3 * WORD, f.symbol(module.string("call_text", "__call__($self, /, *args, **kwargs)\n--\n\n")))
        return call(f, "PyDescr_NewMethod", PTR, cls, method)
