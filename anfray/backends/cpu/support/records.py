"""The records that generated code and the support library share, and the few idioms that both are written in."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from anfray.backends.cpu import host
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import I32, I64, PTR, VOID, Type
from anfray.backends.cpu.signature import WORD as WORD
from anfray.ir.conventions import MAX_DETAILS

CACHE_LINE = 64


class Field(NamedTuple):
    offset: int
    type: Type = I64

    def get(self, record: LlvmValue) -> LlvmValue:
        return record.function.load(self.type, record + self.offset)

    def set(self, record: LlvmValue, value: Operand) -> None:
        record.function.store(record + self.offset, record.function.coerce(value, self.type))

    def add(self, record: LlvmValue, amount: Operand) -> LlvmValue:
        total = self.get(record) + amount
        self.set(record, total)
        return total

    def get_atomic(self, record: LlvmValue) -> LlvmValue:
        instruction = f"load atomic {self.type}, {record + self.offset} seq_cst, align {self.type.size}"
        return record.function.emit(self.type, instruction)

    def update_atomic(self, record: LlvmValue, operation: str, operand: Operand) -> LlvmValue:
        """Returns what it held before. The operation is LLVM's: add, and, xchg."""
        f = record.function
        operand = f.coerce(operand, self.type)
        return f.emit(self.type, f"atomicrmw {operation} {record + self.offset}, {operand} seq_cst")

    def unlock(self, record: LlvmValue) -> None:
        record.function.do(f"store atomic {self.type} 0, {record + self.offset} release, align 8")


class Owner:
    """The header in front of a buffer. One call uses it at a time, so its count needs no atomic instructions."""

    previous = Field(0, PTR)
    next = Field(8, PTR)  # In the call's ring of live owners, or in the pool's list.
    count = Field(16)
    object = Field(24, PTR)  # Once Python has seen the buffer, the array that frees it; or a foreign object.
    size = Field(32)  # FOREIGN if there is no buffer, and the header only holds `object`. Or CONTAINER.
    size_class = Field(40)
    capacity = Field(48)
    allocation = Field(56, PTR)  # What malloc gave.
    BYTES = 64
    FOREIGN, CONTAINER = -1, -2


class Header:
    """The owner of a list, a dict or the like that lies in memory of its own. These follow the fields of an Owner."""

    memory = Field(64, PTR)  # What malloc gave for the items.
    index = Field(72, PTR)  # Of a table: what malloc gave for its hash index.
    release_items = Field(80, PTR)  # Null, or a function of the call's state and this header.
    length = Field(88)
    ATTRIBUTES = 96  # An object has these in place of the fields below.
    items = Field(96, PTR)
    room = Field(104)  # How many items fit, from the first on.
    limit = Field(112)  # Of a deque: its `maxlen`, or -1.
    shift = Field(112)  # Of a table: a hash's top bits, from this one on, are its place in the index.
    used = Field(120)  # Of a table: its entries, removed ones too.
    BYTES = 64


class State:
    """One call. It starts like an Owner, as it is a member of the ring of its live owners."""

    fuel = Field(16)  # Work that may be done before the next poll.
    threads = Field(24)
    thread_state = Field(32, PTR)  # Null while the call holds the GIL.
    context = Field(40, PTR)
    callbacks = Field(48, PTR)
    next_signal_check = Field(56)
    # The results of the LIMITS callback. The first is null until it has run.
    cancelled = Field(64, PTR)
    handles_signals = Field(72)
    depth_limit = Field(80)
    stack_floor = Field(88)
    is_crowded = Field(96, PTR)  # Null if the call shares its device with no other.
    endpoint = Field(104, PTR)  # Null unless the call is a member of a team.
    loop_count = Field(112, PTR)  # The words of a LoopCount. Until LIMITS has run, those at UNREAD.
    gil_dropped_at = Field(120)  # By a poll.
    keeps_gil_until = Field(128)
    deferred = Field(136, PTR)  # The Deferred records, up to one whose size is 0.
    clock = Field(144)  # How many steps have been deferred since they were last run.
    scipy_errors = Field(152)  # What SciPy's error state was found to be, or 0 until a step has asked.
    # While library calls have NumPy's error state set aside: the token that brings it back, and its context variable.
    error_token = Field(160, PTR)
    error_variable = Field(168, PTR)
    big_ints = Field(176, PTR)  # Their table, or null until there is one.
    slots = Field(184, PTR)  # Those of the inputs and outputs.
    slot_bytes = Field(192)
    constants = Field(200, PTR)  # The addresses of the Python objects that the code uses.
    spare_owners = Field(208, PTR)  # A list of those that have held a Python object, for the next ones.
    UNREAD = 216
    EXACT = 240  # The two results of the last `ints.exactly`.
    # The arguments of the FAIL callback.
    status = Field(256)
    DETAILS = 264
    # For loops whose trips are shared: see `trips.py`.
    burnt = Field(DETAILS + MAX_DETAILS * WORD)  # The work done up to the last poll.
    pooled = Field(burnt.offset + 8)  # The work of kernels that keep the threads busy by themselves.
    reached = Field(burnt.offset + 16)  # The first trip that such a loop has left undone.
    crew = Field(burnt.offset + 24, PTR)  # Null, unless this is the state of one thread's share of the trips.
    marks = Field(crew.offset + 8, PTR)  # Two words, in which profiled code says what it is doing.
    UNWATCHED = marks.offset + 8  # Two such words that nobody reads.
    BYTES = UNWATCHED + 2 * WORD


class Deferred:
    """The latest arguments of a callback that only overwrites, so that all but the last call of it can be left out."""

    size = Field(0)  # In bytes.
    number = Field(8)
    time = Field(16)  # By the state's clock, or 0 if no call is due.
    SLOTS = 24


# Every program's first callbacks.
LIMITS, REST, BIG_INTS, FAIL = range(4)

# Work is counted in rough processor cycles.
FUEL = 1 << 17  # Between polls.
PARALLEL_WORK = 24_000  # Less than this is not worth other threads, nor giving up the GIL.
POOLED_WORK = 8 * PARALLEL_WORK  # A kernel of this much uses the threads well.


def export(module: LlvmModule, name: str, result: Type, *parameters: Type) -> Callable[[Callable[..., object]], None]:
    """Decorates `build(function, *args)`, and writes it at once as the exported function anfray.<name>."""

    def write(build: Callable[..., object]) -> None:
        module.shared(f"anfray.{name}", result, parameters, build).exported = True

    return write


def call(f: LlvmFunction, name: str, result: Type, *args: LlvmValue | int) -> LlvmValue:
    """`LlvmFunction.call` where a Python int is an int64."""
    return f.call(name, result, *(arg if isinstance(arg, LlvmValue) else f.const(I64, arg) for arg in args))


def pause(f: LlvmFunction) -> None:
    """Tell the processor that this is a spin loop."""
    if host.processor().x86:
        f.call("llvm.x86.sse2.pause", VOID)
    elif host.processor().triple.startswith(("aarch64", "arm64")):
        f.call("llvm.aarch64.hint", VOID, f.const(I32, 1))
