"""The operations of `loop_ir.Exact`: in 128 bits and without the GIL where they can, and otherwise on Python's ints."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from anfray.backends.cpu import host, support
from anfray.backends.cpu.big_ints import table
from anfray.backends.cpu.big_ints.table import Entry
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue, Operand
from anfray.backends.cpu.codegen.scalars import OPERATORS
from anfray.backends.cpu.codegen.types import BOOL, F64, I32, I64, PTR, U32, U64, VOID, Type
from anfray.backends.cpu.failures import RAISED
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.ints import COMPARISONS, OPS, looks_like_a_handle
from anfray.backends.cpu.support.objects import external, new_reference, none, raised_if
from anfray.backends.cpu.support.records import FUEL, Field, State, call, export
from anfray.kernels.loop_ir import FLOAT_BITS, MOST_EXCESS
from anfray.ops.python import INT_MAX, INT_MIN

_I128, _I256 = Type("i", 128), Type("i", 256)
_COUNT = Field(0)
_MOST_BITS = 126  # Of an int that has no handle.
_DIGITS, _DIGIT_BITS = int.__basicsize__, sys.int_info.bits_per_digit  # Where an int's lie, and their size.
_BINARY = {"add": "Add", "sub": "Subtract", "mul": "Multiply", "and": "And", "or": "Or", "xor": "Xor"}
_BINARY |= {"floordiv": "FloorDivide", "mod": "Remainder", "lshift": "Lshift", "rshift": "Rshift"}
_BINARY |= {"truediv": "TrueDivide"}


@contextmanager
def _case(op: LlvmValue, *names: str) -> Iterator[None]:
    """They are neighbours in OPS."""
    with op.function.when((op - OPS.index(names[0])).to(U64) < len(names)):
        yield


def _give(state: LlvmValue, *results: LlvmValue) -> None:
    for number, result in enumerate(results):
        state.function.store(state + (State.EXACT + number * WORD), result)
    state.function.ret(0)


def _joined(low: LlvmValue, excess: LlvmValue) -> LlvmValue:
    return (excess.to(_I128) << 64) + low.to(_I128)


def _parts(number: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    """The excess and the low part."""
    return ((number - number.to(I64).to(number.type)) >> 64).to(I64), number.to(I64)


def _give_if_it_fits(state: LlvmValue, number: LlvmValue) -> None:
    with state.function.when((number >> _MOST_BITS).eq(number >> (number.type.bits - 1)), likely=True):
        _give(state, *_parts(number.to(_I128)))


def _in_128_bits(state: LlvmValue, op: LlvmValue, x: LlvmValue, y: LlvmValue) -> None:
    """Falls through if Python must do it."""
    f = state.function
    with _case(op, "mul"):
        _give_if_it_fits(state, x.to(_I256) * y.to(_I256))
    with _case(op, "add", "sub"):
        _give_if_it_fits(state, x + op.eq(OPS.index("add")).select(y, -y))
    if host.processor().x86:  # Others have no instruction for it.
        with _case(op, "floordiv", "mod"), f.when((y > 0) & (y < 2**64)):
            quotient, rest = _divided(x ^ (x >> 127), y.to(U64))  # Flipping every bit makes it round down.
            is_mod, rest = op.eq(OPS.index("mod")), (x < 0).select(y - 1 - rest, rest)
            _give(state, *_parts(is_mod.select(rest, quotient ^ (x >> 127))))
    with _case(op, *COMPARISONS):
        holds = sum((op.eq(OPS.index(name)) & OPERATORS[name](x, y)).to(I64) for name in COMPARISONS)
        _give(state, f.coerce(holds, I64))
    for name in "and", "or", "xor":
        with _case(op, name):
            _give(state, *_parts(getattr(operator, f"__{name}__")(x, y)))
    with _case(op, "lshift"), f.when(y < 128):
        _give_if_it_fits(state, x.to(_I256) << y.to(_I256))
    with _case(op, "rshift"):
        _give(state, *_parts(x >> (y < 127).select(y, 127)))
    with _case(op, "clamp"):
        _give(state, (x < 0).select(f.const(I64, INT_MIN), INT_MAX))


def _divided(x: LlvmValue, divisor: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    """For an `x` that is not negative."""
    f, high = x.function, (x >> 64).to(U64)
    above, carried = f.variable(U64, 0), f.variable(U64, high)
    with f.when(high >= divisor):
        above.set(high // divisor)
        carried.set(high % divisor)
    pair, operands = "{i64, i64}", f"{x.to(U64)}, {carried.get()}, {divisor}"
    both = f.emit(U64, f'call {pair} asm sideeffect "divq $4", "={{ax}},={{dx}},0,1,r,~{{flags}}"({operands})').text
    below, rest = (f.emit(U64, f"extractvalue {pair} {both}, {number}").to(_I128) for number in (0, 1))
    return (above.get().to(_I128) << 64) | below, rest


def _as_object(f: LlvmFunction, state: LlvmValue, low: LlvmValue, excess: LlvmValue) -> LlvmValue:
    """A new reference, or null."""
    with f.when(excess > MOST_EXCESS):
        f.ret(new_reference(f, Entry.object.get(table.entry_of(state, excess))))
    with f.when(excess.eq(0)):
        f.ret(call(f, "PyLong_FromLongLong", PTR, low))
    with f.when(excess.eq(FLOAT_BITS)):
        f.ret(call(f, "PyFloat_FromDouble", PTR, low.bitcast(F64)))
    f.store(memory := f.stack(2 * WORD, WORD), _joined(low, excess))
    return call(f, "_PyLong_FromByteArray", PTR, memory, 2 * WORD, f.const(I32, 1), f.const(I32, 1))


def _measured(number: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    """Of a Python int: the length of its magnitude in bits, and its lowest 128, which its first digits give."""
    f, bits = number.function, call(number.function, "_PyLong_NumBits", I64, number)
    lowest = f.variable(_I128, 0)
    for place in range(0, 128, _DIGIT_BITS):
        with f.when(bits > place, likely=True):
            digit = f.load(U32, number + (_DIGITS + place // _DIGIT_BITS * 4))
            lowest.set(lowest.get() | (digit.to(_I128) << place))
    return bits, (call(f, "_PyLong_Sign", I32, number) < 0).select(-lowest.get(), lowest.get())


def _new_entry(state: LlvmValue, number: LlvmValue, bits: LlvmValue, lowest: LlvmValue) -> LlvmValue:
    """Takes over the reference, and gives its handle."""
    f = state.function
    with f.when((position := call(f, "add_entry", I64, state, number, bits)) < 0):
        f.ret(RAISED)
    handle, (excess, low) = table.handle_of(position), _parts(lowest)
    Entry.low.set(table.entry_of(state, handle), low)
    Entry.excess.set(table.entry_of(state, handle), (bits > _MOST_BITS).select(handle, excess))
    return handle


def _give_int(state: LlvmValue, number: LlvmValue) -> None:
    """Takes over the reference."""
    bits, lowest = _measured(number)
    with state.function.when(bits <= _MOST_BITS):
        call(state.function, "Py_DecRef", VOID, number)
        _give(state, *_parts(lowest))
    _give(state, _new_entry(state, number, bits, lowest), lowest.to(I64))


def _give_word(f: LlvmFunction, state: LlvmValue, number: LlvmValue) -> None:
    """Takes over the reference."""
    sign = (call(f, "_PyLong_Sign", I32, number) < 0).to(I64) * (INT_MIN + 2**62)
    with f.when((known := call(f, "PyDict_GetItem", PTR, table.words_of(state), number)).ne(0)):
        call(f, "Py_DecRef", VOID, number)
        _give(state, table.handle_of(call(f, "PyLong_AsLongLong", I64, known)) ^ sign)
    handle = _new_entry(state, number, *_measured(number))
    raised_if((position := call(f, "PyLong_FromLongLong", PTR, table.position_of(handle))).eq(0))
    failed = call(f, "PyDict_SetItem", I32, table.words_of(state), number, position).ne(0)
    call(f, "Py_DecRef", VOID, position)
    raised_if(failed)
    Entry.has_word.set(table.entry_of(state, handle), True)
    _give(state, handle ^ sign)


def _give_float(state: LlvmValue, number: Operand, has_failed: LlvmValue) -> None:
    f = state.function
    with f.when(has_failed):
        raised_if(call(f, "PyErr_ExceptionMatches", I32, f.load(PTR, external(f, "PyExc_OverflowError"))).eq(0))
        call(f, "PyErr_Clear", VOID)
    _give(state, f.coerce(number, F64), has_failed)


def _on_objects(f: LlvmFunction, state: LlvmValue, op: LlvmValue, x: LlvmValue, y: LlvmValue) -> None:
    """They are borrowed."""
    result = f.variable(PTR, 0)
    for name, function in _BINARY.items():
        with _case(op, name):
            result.set(call(f, f"PyNumber_{function}", PTR, x, y))
    with _case(op, *COMPARISONS):
        raised_if((holds := call(f, "PyObject_RichCompareBool", I32, x, y, op.to(I32))) < 0)
        _give(state, holds)
    with _case(op, "pow"):
        result.set(call(f, "PyNumber_Power", PTR, x, y, none(f)))
    with _case(op, "int"):
        result.set(call(f, "PyNumber_Long", PTR, x))
    with _case(op, "truediv"):
        with f.when(result.get().eq(0)):
            _give_float(state, 0.0, f.const(BOOL, True))
        ratio = call(f, "PyFloat_AsDouble", F64, result.get())
        call(f, "Py_DecRef", VOID, result.get())
        _give_float(state, ratio, f.const(BOOL, False))
    with _case(op, "float"):
        _give_float(state, call(f, "PyLong_AsDouble", F64, x), call(f, "PyErr_Occurred", PTR).ne(0))
    with _case(op, "bit_length"):
        _give(state, f.const(I64, 0), call(f, "_PyLong_NumBits", I64, x))
    with _case(op, "clamp"):
        _give(state, (call(f, "_PyLong_Sign", I32, x) < 0).select(f.const(I64, INT_MIN), INT_MAX))
    with _case(op, "pack"):
        f.ret(call(f, "give_word", I32, state, new_reference(f, x)))
    raised_if(result.get().eq(0))
    _give_int(state, result.get())


def _with_the_gil(f: LlvmFunction, state: LlvmValue, op: LlvmValue, *operands: LlvmValue) -> LlvmValue:
    with _case(op, "box"):
        _give(state, new_reference(f, Entry.object.get(table.entry_of(state, operands[0]))))
    with _case(op, "free"):
        call(f, "close_table", VOID, state)
        f.ret(0)
    with f.when(State.thread_state.get(state).ne(0), likely=False):
        call(f, "anfray.take_gil", VOID, state)
    with f.when(State.big_ints.get(state).eq(0), likely=False):
        raised_if(call(f, "open_table", BOOL, state))
    with f.when(table.is_due(state), likely=False):
        with f.when(op.ne(OPS.index("unbox"))):  # Fuel cannot tell how long these take, so this is the time to poll.
            with f.when((status := call(f, "anfray.poll", I32, state)).ne(0)):
                f.ret(status)
            _COUNT.add(f.symbol(f.module.external("anfray.work_done")), -FUEL)  # No fuel has run out.
            call(f, "anfray.take_gil", VOID, state)
        call(f, "collect", VOID, state)
    with _case(op, "constant"):
        _give_int(state, new_reference(f, operands[0].to(PTR)))
    with _case(op, "unbox"):
        f.ret(call(f, "give_word", I32, state, new_reference(f, operands[0].to(PTR))))
    _COUNT.add(f.symbol(f.module.zeros("anfray.on_objects", WORD, exported=True)), 1)
    x, y = (call(f, "as_object", PTR, state, *parts) for parts in (operands[:2], operands[2:]))
    outcome = f.variable(I32, RAISED)
    with f.when(x.ne(0) & y.ne(0), likely=True):
        outcome.set(call(f, "on_objects", I32, state, op, x, y))
    call(f, "Py_DecRef", VOID, x)
    call(f, "Py_DecRef", VOID, y)
    return outcome.get()


def write_library(module: LlvmModule) -> None:
    support.link(module)
    table.write_table(module)
    module.shared("as_object", PTR, [PTR, I64, I64], _as_object, "alwaysinline")
    module.shared("give_word", I32, [PTR, PTR], _give_word)
    module.shared("on_objects", I32, [PTR, I64, PTR, PTR], _on_objects, "alwaysinline")
    module.shared("with_the_gil", I32, [PTR, *[I64] * 5], _with_the_gil, "noinline")

    @export(module, "big_ints", I32, PTR, *[I64] * 5)
    def big_ints(f: LlvmFunction, state: LlvmValue, op: LlvmValue, *operands: LlvmValue) -> LlvmValue:
        with _case(op, "pack", "unpack"), f.when(operands[1].eq(0) & ~looks_like_a_handle(operands[0])):
            _give(state, op.eq(OPS.index("pack")).select(operands[0], 0), operands[0])  # It only has the mark.
        with _case(op, "unpack"):
            entry = table.entry_of(state, operands[0])
            _give(state, Entry.excess.get(entry), Entry.low.get(entry))
        are_numbers = [(excess + MOST_EXCESS).to(U64) <= 2 * MOST_EXCESS for excess in operands[1::2]]
        with f.when(are_numbers[0] & are_numbers[1]):
            _in_128_bits(state, op, _joined(*operands[:2]), _joined(*operands[2:]))
        return call(f, "with_the_gil", I32, state, op, *operands)
