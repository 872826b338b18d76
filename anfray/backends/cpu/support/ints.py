"""How programs and the support library reach the arithmetic of `big_ints`, which is loaded when first needed."""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import I32, I64, PTR
from anfray.backends.cpu.failures import CANCELLED, RAISED
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.records import BIG_INTS, State, call, export
from anfray.ir.conventions import HANDLE_MARK

COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")  # In CPython's order.
ARITHMETIC = ("add", "sub", "mul", "and", "or", "xor", "floordiv", "mod", "lshift", "rshift", "pow", "truediv")
# Those of `loop_ir.Exact`. Then: a borrowed int to its word, a word to a new reference, and freeing the table.
OPS = [*COMPARISONS, *ARITHMETIC, "int", "bit_length", "float", "clamp", "pack", "unpack", "constant"]
OPS += ["unbox", "box", "free"]


def exactly(state: LlvmValue, op: str, *args: Operand) -> LlvmValue:
    """Gives a status. The results are in the state."""
    f = state.function
    words = [f.coerce(arg, I64).to(I64) for arg in (*args, 0, 0, 0, 0)[:4]]
    return call(f, "anfray.exactly", I32, state, OPS.index(op), *words)


def looks_like_a_handle(word: LlvmValue) -> LlvmValue:
    return word.to(I32).eq(HANDLE_MARK) & ((word ^ (word << 1)) < 0)


def word_of_int64(state: LlvmValue, number: LlvmValue) -> LlvmValue:
    """In a function that returns a status."""
    return _unless_plain(state, number, "pack", 0)


def int64_of_word(state: LlvmValue, word: LlvmValue) -> LlvmValue:
    """Likewise. It is the low part of the int."""
    return _unless_plain(state, word, "unpack", WORD)


def _unless_plain(state: LlvmValue, given: LlvmValue, op: str, offset: int) -> LlvmValue:
    f = state.function
    result = f.variable(I64, given)
    with f.when(looks_like_a_handle(given), likely=False):
        with f.when((status := exactly(state, op, given)).ne(0)):
            f.ret(status)
        result.set(f.load(I64, state + (State.EXACT + offset)))
    return result.get()


def box(state: LlvmValue, word: LlvmValue) -> LlvmValue:
    """With the GIL: a new reference, or null with an exception set."""
    f = state.function
    made = f.variable(PTR, 0)
    with f.when(looks_like_a_handle(word), likely=False) as otherwise:
        made.set(exactly(state, "box", word).eq(0).select(f.load(PTR, state + State.EXACT), made.get()))
        otherwise()
        made.set(call(f, "PyLong_FromLongLong", PTR, word))
    return made.get()


def unbox(state: LlvmValue, number: LlvmValue, failure: int = RAISED) -> LlvmValue:
    """With the GIL: the word of a borrowed int. If there is no room for it, the function returns `failure`."""
    f, overflow = state.function, state + State.EXACT
    word = f.variable(I64, call(f, "PyLong_AsLongLongAndOverflow", I64, number, overflow))
    with f.when(f.load(I32, overflow).ne(0) | looks_like_a_handle(word.get()), likely=False):
        with f.when(exactly(state, "unbox", number).ne(0)):
            f.ret(failure)
        word.set(f.load(I64, state + State.EXACT))
    return word.get()


def write_ints(module: LlvmModule) -> None:
    module.zeros("big_ints", WORD)

    @export(module, "exactly", I32, PTR, *[I64] * 5)
    def forward(f: LlvmFunction, state: LlvmValue, *args: LlvmValue) -> LlvmValue:
        with f.when(State.crew.get(state).ne(0)):
            f.ret(CANCELLED)
        address = f.symbol("big_ints")
        with (
            f.when(f.load(I64, address).eq(0)),
            f.when(call(f, "anfray.callback", I32, state, BIG_INTS, address).ne(0)),
        ):
            f.ret(RAISED)
        return f.call(f.load(PTR, address), I32, state, *args)
