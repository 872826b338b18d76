"""Loop IR: scalars, pointers, counted buffers and loop nests, in SSA with nested control flow.

No arrays are left. An array has become an owner, a pointer, and int64 dimensions and byte strides; a complex number
has become two floats. float16 is only loaded, stored, selected and passed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

from anfray.api.errors import Location
from anfray.ir.conventions import HANDLE_MARK
from anfray.ir.types import DType, Type
from anfray.vm.sunk import Step


class Handle(Enum):
    POINTER = "pointer"
    OWNER = "owner"  # A counted reference to a buffer or a Python object. Null is allowed, and counts nothing.


Kind: TypeAlias = DType | Handle


@dataclass(eq=False, slots=True)
class Value:
    kind: Kind


@dataclass(eq=False, slots=True)
class Const(Value):
    """A Python bool, int or float. For a handle it is None: the null owner, or a dead array's pointer."""

    value: Any


# The parts that a backend may lack. It is asked for each by name, as for a routine.
FOLD, TALLY, IN_ORDER, SHARED_PASS, WHOLE_LOOP = "fold", "tally", "kernel in order", "shared pass", "loop to its end"
SHARED_TRIPS = "shared trips"
OPTIONAL = FOLD, TALLY, IN_ORDER, SHARED_PASS, WHOLE_LOOP, SHARED_TRIPS


@dataclass(eq=False, slots=True)
class Compute:
    """Pure and total: no operand traps, so it may be moved or speculated. Operands share a kind unless noted.

    any number    add sub mul neg (integers wrap); eq ne lt le gt ge (bool; only ne holds for NaN; bools too);
                  min max (NaN propagates)
    floats        div sqrt abs floor ceil trunc rint copysign fma, and the C library's functions by their double names:
                  exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh
                  atanh pow fmod hypot cbrt erf erfc; muladd (fma where the processor has it, or else mul and add)
    integers      quot rem (truncating; the divisor is never 0, nor -1 for signed ones, even where the result is unused)
                  shl shr (arithmetic if signed; the count is below the width)
                  ipow (wrapping; a negative exponent gives any value)
    int64         add_overflows sub_overflows mul_overflows (bool)
    bits, bools   and or xor not
    any kind      select(bool, x, y), but not of owners
    conversions   cast (to the result's kind, as NumPy's astype; never poison), bitcast
    pointers      offset(pointer, int64 bytes), address(pointer) -> int64
    """

    result: Value
    op: str
    args: tuple[Value, ...]


# A Python int of any size is `low + excess * 2**64`, in two int64s. So its excess is 0 just if it fits an int64, and
# its low part wraps as a C integer would. From 127 bits on, the excess is a handle: the int itself lies in a table of
# the call's. In a Boxed, an int is one word, which is a handle if the int does not fit or would look like one.
MOST_EXCESS = 2**62  # Any that is larger is a handle.
FLOAT_BITS = -(2**63)  # In place of an operand's excess: its low part is the bits of a float.


@dataclass(eq=False, slots=True)
class Excess(Value):
    """One that is passed round a loop. A backend may favour the trips on which it is 0."""


def is_own_word(number: int) -> bool:
    return -(2**63) <= number < 2**63 and (abs(number) < 2**62 or number % 2**32 != HANDLE_MARK)


@dataclass(eq=False, slots=True)
class Exact:
    """The results are `usual`, unless it is `needed` that Python's own arithmetic gives them.

    It fails only where a result is too large for memory. So one that nothing reads is dropped, like any temporary, and
    one whose result can dwarf its operands stays below the tests above it: see `nests.may_move`.

    An int among the args is its low part, then its excess.

    add sub mul and or xor floordiv mod lshift rshift pow   two ints -> the excess, and then the low part if wanted
    int (of a float), bit_length                            likewise, from one int
    constant                                                a Const that holds the whole int -> its excess
    lt le eq ne gt ge                                       two ints -> a bool
    truediv, float                                          two ints, or one -> a float64, and whether that overflowed
    clamp                                                   an int -> the nearest int64
    pack, unpack                                            an int -> its word; a word -> the excess and the low part
    """

    results: tuple[Value, ...]
    needed: Value
    op: str
    args: tuple[Value, ...]
    usual: tuple[Value, ...]


@dataclass(eq=False, slots=True)
class Load:
    result: Value
    pointer: Value


@dataclass(eq=False, slots=True)
class Store:
    pointer: Value
    value: Value


@dataclass(eq=False, slots=True)
class Check:
    """If `failed`, the call ends with Fault(error(*details), location), and its buffers are freed for it."""

    failed: Value
    error: Callable[..., BaseException]
    details: tuple[Value, ...]  # At most MAX_DETAILS numbers. They reach `error` as Python bools, ints and floats.
    location: Location
    may_wait: bool = False  # For later checks, and for work that is safe if it fails and that the caller cannot see.
    is_remote: bool = False  # It could fail only after weeks of counting.


@dataclass(eq=False, slots=True)
class Allocate:
    """A buffer, aligned to 64 bytes, with a count of 1. Failing to get it is an error at `location`."""

    owner: Value
    pointer: Value
    size: Value
    location: Location
    zeroed: bool = False  # It starts as zeros. Only a backend that offers this is asked for it.


@dataclass(eq=False, slots=True)
class Reserve:
    """A planned slot: uncounted memory of constant size for this activation, the same on every trip of a loop."""

    pointer: Value
    size: int


@dataclass(eq=False, slots=True)
class Retain:
    owner: Value


@dataclass(eq=False, slots=True)
class Release:
    owner: Value


@dataclass(eq=False, slots=True)
class View:
    owner: Value
    pointer: Value  # To the element whose indices are all 0. If there is none, it may lie outside the buffer.
    dtype: DType
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]


@dataclass(eq=False, slots=True)
class Boxed:
    """A value as Python sees it: a View, an object's owner, a scalar, or the two parts of a complex scalar.

    An array or object whose owner is null is dead, and is None. So an array that Python sees is never in a slot.
    When one is received, every Value in it that is not a Const is defined by that, and its owner counts 1.
    """

    type: Type
    parts: View | tuple[Value, ...]


# Kernels


@dataclass(eq=False, slots=True)
class Access:
    """An address for each position in a kernel's loop nest."""

    pointer: Value
    strides: tuple[Value, ...]  # In bytes, one per extent. Constant wherever that is certain.


@dataclass(eq=False, slots=True)
class Read:
    result: Value
    access: Access


@dataclass(eq=False, slots=True)
class Write:
    """With `combine`, memory becomes combine(memory, value), and outer axes of constant stride 0 are reduced."""

    access: Access
    value: Value
    combine: str | None = None  # add, mul, min, max, and, or.


@dataclass(eq=False, slots=True)
class Position:
    result: Value  # int64
    axis: int


@dataclass(eq=False, slots=True)
class Gather:
    """A read at a computed byte offset, which is valid at every position of the nest."""

    result: Value
    pointer: Value
    offset: Value


@dataclass(eq=False, slots=True)
class Reduce:
    """Combines `value` in any order, but with sums about as accurate as pairwise ones. Over nothing: the identity.

    Per row, the result is defined from the sweep's `after` on. Otherwise it is one of the kernel's results.
    """

    result: Value
    combine: str
    value: Value
    per_row: bool


@dataclass(eq=False, slots=True)
class Tally:
    """Adds `value` to an entry of a table, in a kernel of one axis. A backend may lack tallies.

    Each run of `1 << shift` positions, which is at least 256, has a table of its own, so runs are independent.
    """

    pointer: Value  # To the first table.
    offset: Value  # Of the entry in its table, in bytes.
    value: Value
    shift: Value
    pitch: Value  # The bytes from one table to the next.


@dataclass(eq=False, slots=True)
class Break:
    """If the condition holds, `reports` take their values, and the totals of its Fold are arbitrary at any position."""

    condition: Value
    reports: list[Reduce]  # Their results are the kernel's.


@dataclass(eq=False, slots=True)
class Fold:
    """A loop at each position of a kernel of one axis, as over a ragged row. A backend may lack folds.

    Its three parts use only their own values and the kernel's parameters, so they may run ahead of the other elements.
    """

    totals: tuple[Value, ...]  # Of each term, combined in order.
    # `bounding` computes `bound` from `position`. A loop goes from its position's bound up to the next one's.
    position: Value
    bounding: list[Compute | Gather]
    bound: Value
    # `checking` comes before the loop, and has those two bounds.
    start: Value
    stop: Value
    checking: list[Compute | Break]
    # `body` computes `terms` from `index`.
    index: Value
    body: list[Compute | Gather | Break]
    terms: tuple[Value, ...]
    combine: str
    trips: Value  # About how many there are at all positions together.


Element: TypeAlias = Compute | Read | Write | Position | Gather | Reduce | Tally | Fold


@dataclass(eq=False, slots=True)
class Sweep:
    """One pass along the last extent, then the work that is done once for the row.

    A later sweep may use a value from the `body` of an earlier one; the backend keeps it for the row. In `after`,
    accesses ignore the last stride, and only parameters and values that hold for the whole row may be used.
    """

    body: list[Element]
    after: list[Element] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Kernel:
    """A closed loop nest of one or more axes, slowest first. Launches of equal structure share one Kernel object.

    Positions are independent, but for reductions: a position reads no memory that another one writes. Within one,
    elements run in the order listed. A kernel never fails.
    """

    parameters: tuple[Value, ...]
    extents: tuple[Value, ...]  # Parameters or constants. Any may be 0.
    sweeps: tuple[Sweep, ...]
    results: tuple[Value, ...]
    # The first of two axes is the trips of a loop, which keep their order. A backend may lack such kernels.
    in_order: bool = False
    # Pointers to real parts, and those to their imaginary parts. A backend may move both at once.
    partners: dict[Value, Value] = field(default_factory=dict)
    # In order: each Read that gets what a later Write stored on the trip before. A backend may pass that on directly.
    recurrences: dict[Read, Write] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Launch:
    kernel: Kernel
    args: tuple[Value, ...]
    results: tuple[Value, ...]
    location: Location
    # It writes the caller's memory at each position. Like one call of NumPy's, Ctrl-C must not leave that half done.
    runs_to_end: bool = False
    shares: tuple[tuple[Location, float], ...] = ()  # If the unit is profiled: see `lines.shares_of`.


@dataclass(eq=False, slots=True)
class Routine:
    """Array work that is no loop nest, which each backend does its own way. Shapes and indices are already checked.

    The first view is written, and overlaps no other. All may have any strides, and be empty.

    matmul       out[..., m, n], a[..., m, k], b[..., k, n], with equal batch dimensions; any dtype but float16
    add_product  out[m, n], a[m, k], b[k, n], x, y (no axes): out = x * (a @ b) + y * out. For real floats, where x and
                 y are finite and not 0, and each dimension is between 2 and 2**31. A backend may lack it
    sort         out, a: stable, along the last axis, NaN last; real dtypes but float16, as are the rest
    argsort      out (int64), a
    argmax       out[...] (int64), a[..., n], with n > 0: the first extreme, or the first NaN
    argmin       likewise
    scan         out, a: `combine` in sequence along the last axis
    rows_product out[m, ...], data, indices, indptr, x[n, ...]: a well-formed CSR matrix times a vector or a matrix. A
                 backend may lack it
    nonzero      out[count] (int64), mask[n]
    scatter      base (no axes), offsets (int64, in bytes), values (the same shape): writes or `combine`s each value
                 at base + offset, as if in C order
    """

    name: str
    views: tuple[View, ...]
    location: Location
    combine: str | None = None


@dataclass(eq=False, slots=True)
class VectorProduct:
    """A `matmul` of a SharedPass's matrix and a vector."""

    routine: Routine
    out: View
    vector: View
    by_rows: bool  # It is `matrix @ vector`. Otherwise it is `vector @ matrix`.


@dataclass(eq=False, slots=True)
class SharedPass:
    """Does what its stages do in turn, but may take a few rows of the matrix through all of them at a time.

    The rows are contiguous, and each launch is over one axis, with a position for each row. A backend may lack it.
    """

    matrix: View
    stages: tuple[VectorProduct | Launch, ...]
    location: Location


@dataclass(eq=False, slots=True)
class Callback:
    """A step that has no lowering: the backend runs it in Python. Arguments are borrowed."""

    step: Step
    args: tuple[Boxed, ...]
    results: tuple[Boxed, ...]


# Control flow, as in the sunk form


@dataclass(eq=False, slots=True)
class If:
    condition: Value
    then: Block
    otherwise: Block
    results: tuple[Value, ...]


@dataclass(eq=False, slots=True)
class Independence:
    """Of a loop that counts up by one. If this `holds`, no trip uses memory that another one writes."""

    holds: Value
    is_repeatable: bool  # No trip reads what it writes outside itself, so running one again changes nothing.
    is_seen: bool  # The caller could see those writes after an error.


@dataclass(eq=False, slots=True)
class Sharing:
    """How the trips of an independent loop may run at once. A backend may ignore it.

    The loop's only parameter is its counter, and it has no results. Its body tests `counter < limit`, and has the trip
    in the first arm of an If. Nothing else uses `limit`, so that a part of the range can be run.

    A trip *gives up* where it needs an Exact or a Callback. It and all later ones are then run again, in order. On
    lanes, so is a trip that fails. On threads, the failure of the earliest trip is the loop's.
    """

    limit: Value
    on_threads: Value
    on_lanes: Value  # The trip has only scalar statements, branches and loops, unless this is constantly false.
    is_brief: Value  # It is certain to end before any of this could pay. False for a loop that is entered only once.


@dataclass(eq=False, slots=True)
class Loop:
    parameters: tuple[Value, ...]
    args: tuple[Value, ...]
    body: Block
    results: tuple[Value, ...]
    location: Location
    independence: Independence | None = None
    sharing: Sharing | None = None
    runs_to_end: bool = False  # As a Launch may. A backend may lack such loops.


@dataclass(eq=False, slots=True)
class Call:
    function: Function
    args: tuple[Value, ...]
    results: tuple[Value, ...]
    location: Location


@dataclass(eq=False, slots=True)
class Yield:
    values: tuple[Value, ...]


@dataclass(eq=False, slots=True)
class Repeat:
    values: tuple[Value, ...]


Statement: TypeAlias = (
    Compute | Exact | Load | Store | Check | Allocate | Reserve | Retain | Release | Launch | Routine | Callback
) | (SharedPass | If | Loop | Call)


@dataclass(eq=False, slots=True)
class Block:
    statements: list[Statement] = field(default_factory=list)
    exit: Yield | Repeat | None = None


@dataclass(eq=False, slots=True)
class Function:
    """Counts are explicit: a backend changes one only at Allocate, Retain and Release, and where Python is met.

    Owners among the parameters are borrowed. Each owner among the results carries one count to the caller.
    """

    name: str
    parameters: tuple[Value, ...]
    results: tuple[Kind, ...]
    body: Block


@dataclass(eq=False, slots=True)
class Module:
    """A lowered Unit. The backend receives `inputs`, runs `body`, and boxes `outputs` if it yields.

    The body borrows the inputs' owners and yields nothing. Outputs are made of values that are visible at its end,
    and each output's owner carries one count.
    """

    inputs: tuple[Boxed, ...]
    body: Block
    outputs: tuple[Boxed, ...]
    functions: tuple[Function, ...]
    lines: dict[Value, Location] | None = None  # If the unit is profiled, where each value comes from.
