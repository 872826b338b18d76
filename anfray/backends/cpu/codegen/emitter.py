"""Writes LLVM assembly text: typed scalar and vector values, structured control flow and mutable variables.

`llvmlite.ir` does the same job several times slower, and has to be imported even when the code is already cached.
"""

from __future__ import annotations

import enum
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, U8, VOID, Type

_METADATA = """attributes #0 = { nounwind "min-legal-vector-width"="512" "no-builtins" "probe-stack"="inline-asm" }
!0 = !{!"branch_weights", i32 1, i32 4000}
!1 = !{!"branch_weights", i32 4000, i32 1}"""
_FOLDS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_, "ashr": operator.rshift}


def _spell(type_: Type, number: float) -> str:
    if type_.kind == "p":
        return "null" if type_.lanes == 1 else "zeroinitializer"
    if type_.kind == "f":
        number = float(number)
        if type_.bits == 32:
            try:
                (number,) = struct.unpack("f", struct.pack("f", number))
            except OverflowError:
                number *= float("inf")
        text = "0x" + struct.pack(">d", number).hex()
    elif type_.kind == "b":
        text = "true" if number else "false"
    else:
        half = 1 << (type_.bits - 1)
        text = str((int(number) + half) % (2 * half) - half)
    return text if type_.lanes == 1 else f"splat ({type_.scalar} {text})"


class LlvmValue:
    """An SSA value. Operators emit instructions; a Python number or a scalar takes its partner's type and lanes."""

    __slots__ = ("constant", "function", "text", "type")

    def __init__(self, function: LlvmFunction, type_: Type, text: str, constant: float | None = None) -> None:
        self.function = function
        self.type = type_
        self.text = text
        self.constant = constant  # The number in every lane, where that is known.

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth value while compiling")

    def like(self, number: Operand) -> LlvmValue:
        return self.function.coerce(number, self.type)

    def _binary(self, other: Operand, signed: str, unsigned: str, floating: str = "", swap: bool = False) -> LlvmValue:
        x, y = self.function.unify(other, self) if swap else self.function.unify(self, other)
        op = floating if x.type.kind == "f" else signed if x.type.kind == "i" else unsigned
        if op in _FOLDS and x.type == I64:  # So that arithmetic on constant shapes stays known.
            if x.constant is not None and y.constant is not None:
                return self.function.const(I64, (_FOLDS[op](int(x.constant), int(y.constant)) + 2**63) % 2**64 - 2**63)
            if y.constant == {"mul": 1, "and": -1}.get(op, 0):
                return x
            if op == "mul" and 0 in (x.constant, y.constant):
                return self.function.const(I64, 0)
        return self.function.emit(BOOL.vector(x.type.lanes) if "cmp" in op else x.type, f"{op} {x}, {y.text}")

    def __add__(self, other: Operand) -> LlvmValue:
        """For a pointer, the address so many bytes further."""
        if self.type.kind != "p":
            return self._binary(other, "add", "add", "fadd")
        offset = other if isinstance(other, LlvmValue) else self.function.const(I64, other)
        if offset.constant == 0 and offset.type.lanes == 1:
            return self
        lanes = max(self.type.lanes, offset.type.lanes)
        return self.function.emit(PTR.vector(lanes), f"getelementptr i8, {self}, {offset}")

    def __radd__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "add", "add", "fadd", swap=True)

    def __sub__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "sub", "sub", "fsub")

    def __rsub__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "sub", "sub", "fsub", swap=True)

    def __mul__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "mul", "mul", "fmul")

    def __rmul__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "mul", "mul", "fmul", swap=True)

    def __truediv__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "", "", "fdiv")

    def __rtruediv__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "", "", "fdiv", swap=True)

    def __floordiv__(self, other: Operand) -> LlvmValue:
        """Truncates, as C does."""
        return self._binary(other, "sdiv", "udiv")

    def __mod__(self, other: Operand) -> LlvmValue:
        """Has the sign of the dividend, as in C."""
        return self._binary(other, "srem", "urem", "frem")

    def __and__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "and", "and")

    def __or__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "or", "or")

    def __xor__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "xor", "xor")

    def __lshift__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "shl", "shl")

    def __rshift__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "ashr", "lshr")

    def __invert__(self) -> LlvmValue:
        return self ^ -1

    def __neg__(self) -> LlvmValue:
        return self.function.emit(self.type, f"fneg {self}") if self.type.kind == "f" else 0 - self

    def __lt__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "icmp slt", "icmp ult", "fcmp olt")

    def __le__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "icmp sle", "icmp ule", "fcmp ole")

    def __gt__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "icmp sgt", "icmp ugt", "fcmp ogt")

    def __ge__(self, other: Operand) -> LlvmValue:
        return self._binary(other, "icmp sge", "icmp uge", "fcmp oge")

    def eq(self, other: Operand) -> LlvmValue:
        return self._binary(other, "icmp eq", "icmp eq", "fcmp oeq")

    def ne(self, other: Operand) -> LlvmValue:
        """True for NaN."""
        return self._binary(other, "icmp ne", "icmp ne", "fcmp une")

    def select(self, then: Operand, otherwise: Operand) -> LlvmValue:
        x, y = self.function.unify(then, otherwise)
        lanes = max(self.type.lanes, x.type.lanes)
        x, y = x.splat(lanes), y.splat(lanes)
        return self.function.emit(x.type, f"select {self}, {x}, {y}")

    def to(self, type_: Type) -> LlvmValue:
        """C's conversion, keeping the lanes. A float out of an integer's range gives poison."""
        old, new = self.type, type_.vector(self.type.lanes)
        if old.kind != "b" and new.kind == "b":
            return self.ne(0)
        if old.bits == new.bits and (old.kind == new.kind or {old.kind, new.kind} == {"i", "u"}):
            return LlvmValue(self.function, new, self.text, self.constant if old == new else None)
        if "p" in (old.kind, new.kind):
            op = "ptrtoint" if old.kind == "p" else "inttoptr"
        elif old.kind == "f" and new.kind == "f":
            op = "fpext" if new.bits > old.bits else "fptrunc"
        elif old.kind == "f":
            op = "fptosi" if new.kind == "i" else "fptoui"
        elif new.kind == "f":
            op = "sitofp" if old.kind == "i" else "uitofp"
        else:
            op = "trunc" if new.bits < old.bits else "sext" if old.kind == "i" else "zext"
        return self.function.emit(new, f"{op} {self} to {new}")

    def bitcast(self, type_: Type) -> LlvmValue:
        """The same bits. A scalar type of the lanes' size means that type in each lane."""
        if type_.bits == self.type.bits:
            type_ = type_.vector(self.type.lanes)
        return self.function.emit(type_, f"bitcast {self} to {type_}")

    def splat(self, lanes: int) -> LlvmValue:
        if self.type.lanes == lanes:
            return self
        assert self.type.lanes == 1, f"{self} does not have {lanes} lanes"
        wide = self.type.vector(lanes)
        if self.constant is not None:
            return self.function.const(wide, self.constant)
        first = self.function.emit(wide, f"insertelement {wide} poison, {self}, i32 0")
        return self.function.emit(wide, f"shufflevector {first}, {wide} poison, {I32.vector(lanes)} zeroinitializer")

    def lane(self, index: LlvmValue | int) -> LlvmValue:
        if self.type.lanes == 1:
            return self
        position = index if isinstance(index, LlvmValue) else f"i32 {index}"
        return self.function.emit(self.type.scalar, f"extractelement {self}, {position}")

    def with_lane(self, index: LlvmValue | int, value: LlvmValue) -> LlvmValue:
        if self.type.lanes == 1:
            return value
        position = index if isinstance(index, LlvmValue) else f"i32 {index}"
        return self.function.emit(self.type, f"insertelement {self}, {value}, {position}")

    def shuffle(self, indices: Sequence[int], other: LlvmValue | None = None) -> LlvmValue:
        """Lanes of this vector followed by `other`."""
        if len(indices) == 1:
            source = other if other is not None and indices[0] >= self.type.lanes else self
            return source.lane(indices[0] % self.type.lanes)
        order = self.function.lanes_of(I32, indices)
        second = f"{self.type} poison" if other is None else other
        return self.function.emit(self.type.vector(len(indices)), f"shufflevector {self}, {second}, {order}")

    def any(self) -> LlvmValue:
        return self if self.type.lanes == 1 else self.bitcast(Type("u", self.type.lanes)).ne(0)

    def count(self) -> LlvmValue:
        """How many lanes are true."""
        bits = self if self.type.lanes == 1 else self.bitcast(Type("u", self.type.lanes))
        return self.function.intrinsic("ctpop", bits.to(I64))

    def all(self) -> LlvmValue:
        return self if self.type.lanes == 1 else self.bitcast(Type("u", self.type.lanes)).eq(-1)


Operand: TypeAlias = LlvmValue | float


class StackSlot:
    """A mutable local. It ends up in a register."""

    def __init__(self, function: LlvmFunction, type_: Type) -> None:
        self.type = type_
        self._function = function
        self._slot = function.emit_at_entry(PTR, f"alloca {type_}")

    def get(self) -> LlvmValue:
        return self._function.emit(self.type, f"load {self.type}, {self._slot}")

    def set(self, value: Operand) -> None:
        self._function.do(f"store {self._function.coerce(value, self.type)}, {self._slot}")


class LlvmLoop(NamedTuple):
    """The labels of an open loop, for `LlvmFunction.jump` and `LlvmFunction.jump_if`."""

    again: str
    done: str


class LlvmFunction:
    def __init__(
        self, module: LlvmModule, name: str, result: Type, parameters: Sequence[Type], attributes: str
    ) -> None:
        self.module = module
        self.name = name
        self.result = result
        self.args = [LlvmValue(self, type_, f"%a{number}") for number, type_ in enumerate(parameters)]
        self.exported = False
        self.reachable = True  # False after a jump or return, until the next label.
        self.attributes = attributes
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def __str__(self) -> str:
        ending = [] if not self.reachable else ["ret void" if self.result == VOID else "unreachable"]
        linkage = "" if self.exported else "internal "
        head = f"define {linkage}{self.result} @{self.name}({', '.join(map(str, self.args))}) #0 {self.attributes} {{"
        return "\n".join([head, *self._entry, *self._lines, *ending, "}"])

    # Values

    def do(self, instruction: str) -> None:
        if not self.reachable:
            self.place(self.label())
        self._lines.append(instruction)

    def emit(self, type_: Type, instruction: str) -> LlvmValue:
        self._names += 1
        name = f"%v{self._names}"
        self.do(f"{name} = {instruction}")
        return LlvmValue(self, type_, name)

    def emit_at_entry(self, type_: Type, instruction: str, name: str = "") -> LlvmValue:
        self._names += 1
        name = name or f"%v{self._names}"
        self._entry.append(f"{name} = {instruction}")
        return LlvmValue(self, type_, name)

    def do_at_entry(self, instruction: str) -> None:
        self._entry.append(instruction)

    def const(self, type_: Type, number: float) -> LlvmValue:
        return LlvmValue(self, type_, _spell(type_, number), number)

    def lanes_of(self, type_: Type, numbers: Sequence[float]) -> LlvmValue:
        """A constant vector."""
        scalar = type_.scalar
        if len(numbers) == 1:
            return self.const(scalar, numbers[0])
        items = ", ".join(f"{scalar} {_spell(scalar, number)}" for number in numbers)
        return LlvmValue(self, scalar.vector(len(numbers)), f"<{items}>")

    def symbol(self, name: str) -> LlvmValue:
        """The address of a function or global."""
        return LlvmValue(self, PTR, f"@{name}")

    def coerce(self, operand: Operand, type_: Type) -> LlvmValue:
        return operand.splat(type_.lanes) if isinstance(operand, LlvmValue) else self.const(type_, operand)

    def unify(self, *operands: Operand) -> list[LlvmValue]:
        """All with the type of the first value among them, and the most lanes."""
        types = [operand.type for operand in operands if isinstance(operand, LlvmValue)]
        type_ = types[0].vector(max(each.lanes for each in types))
        return [self.coerce(operand, type_) for operand in operands]

    def variable(self, type_: Type, initial: Operand | None = None) -> StackSlot:
        variable = StackSlot(self, type_)
        if initial is not None:
            variable.set(initial)
        return variable

    # Memory. Nothing is assumed to be aligned. A bool is a byte, and any byte but 0 is true.

    def stack(self, size: int, align: int = 64, name: str = "") -> LlvmValue:
        """Memory for the whole activation. With a name, it may be used before its size is known."""
        return self.emit_at_entry(PTR, f"alloca [{size} x i8], align {align}", name)

    def stack_of_size(self, size: LlvmValue) -> LlvmValue:
        """Memory until the function returns, so not for use in a loop."""
        return self.emit(PTR, f"alloca i8, {size}, align 16")

    def load(self, type_: Type, pointer: LlvmValue, mask: LlvmValue | None = None) -> LlvmValue:
        """Adjacent lanes, or a gather if `pointer` is a vector. Lanes that are off in `mask` are 0, and not read."""
        if type_.kind == "b":
            return self.load(U8.vector(type_.lanes), pointer, mask).ne(0)
        if mask is None and pointer.type.lanes == 1:
            return self.emit(type_, f"load {type_}, {pointer}, align 1")
        how = "load" if pointer.type.lanes == 1 else "gather"
        mask = self.const(BOOL.vector(type_.lanes), True) if mask is None else mask
        name = f"llvm.masked.{how}.{type_.suffix}.{pointer.type.suffix}"
        return self.call(name, type_, pointer, self.const(I32, 1), mask, self.const(type_, 0))

    def store(self, pointer: LlvmValue, value: LlvmValue, mask: LlvmValue | None = None) -> None:
        if value.type.kind == "b":
            value = value.to(U8)
        if mask is None and pointer.type.lanes == 1:
            self.do(f"store {value}, {pointer}, align 1")
            return
        how = "store" if pointer.type.lanes == 1 else "scatter"
        mask = self.const(BOOL.vector(value.type.lanes), True) if mask is None else mask
        name = f"llvm.masked.{how}.{value.type.suffix}.{pointer.type.suffix}"
        self.call(name, VOID, value, pointer, self.const(I32, 1), mask)

    def prefetch(self, pointer: LlvmValue) -> None:
        """Starts to fetch its line into the nearest cache. Any address will do."""
        self.call(
            "llvm.prefetch.p0", VOID, pointer, *(self.const(I32, each) for each in (0, 3, 1))
        )  # Read, keep, data.

    # Calls

    def call(self, callee: str | LlvmFunction | LlvmValue, result: Type, *args: LlvmValue) -> LlvmValue:
        """Call a function of the module, a pointer, or a name, which is declared if the module does not define it."""
        if isinstance(callee, str):
            self.module.declare(callee, result, [arg.type for arg in args])
            target = f"@{callee}"
        else:
            target = callee.text if isinstance(callee, LlvmValue) else f"@{callee.name}"
        instruction = f"call {result} {target}({', '.join(map(str, args))})"
        if result != VOID:
            return self.emit(result, instruction)
        self.do(instruction)
        return LlvmValue(self, VOID, "")

    def intrinsic(self, name: str, *operands: Operand) -> LlvmValue:
        """One whose operands and result share a type: fma, sqrt, fabs, copysign, floor, rint, smin, maximum..."""
        args = self.unify(*operands)
        return self.call(f"llvm.{name}.{args[0].type.suffix}", args[0].type, *args)

    # Control flow

    def label(self) -> str:
        self._names += 1
        return f"b{self._names}"

    def place(self, label: str) -> None:
        """Start a block. The one before falls into it."""
        self.jump(label)
        self._lines.append(f"{label}:")
        self.reachable = True

    def terminate(self, instruction: str) -> None:
        if self.reachable:
            self._lines.append(instruction)
        self.reachable = False

    def jump(self, label: str) -> None:
        self.terminate(f"br label %{label}")

    def jump_if(self, condition: LlvmValue, label: str, likely: bool | None = None) -> None:
        onward = self.label()
        weights = "" if likely is None else f", !prof !{int(likely)}"
        self.terminate(f"br {condition}, label %{label}, label %{onward}{weights}")
        self.place(onward)

    def ret(self, value: Operand | None = None) -> None:
        self.terminate("ret void" if value is None else f"ret {self.coerce(value, self.result)}")

    @contextmanager
    def when(self, condition: LlvmValue, likely: bool | None = None) -> Iterator[Callable[[], None]]:
        """`with f.when(x) as otherwise:`. What follows a call of `otherwise()` in the block is the other arm."""
        then, other, done = self.label(), self.label(), self.label()
        weights = "" if likely is None else f", !prof !{int(likely)}"
        self.terminate(f"br {condition}, label %{then}, label %{other}{weights}")
        self.place(then)
        pending = [other]

        def otherwise() -> None:
            self.jump(done)
            self.place(pending.pop())

        yield otherwise
        if pending:
            otherwise()
        self.place(done)

    @contextmanager
    def loop(self) -> Iterator[LlvmLoop]:
        """Repeats the block until it jumps to `done`."""
        loop = LlvmLoop(self.label(), self.label())
        self.place(loop.again)
        yield loop
        self.jump(loop.again)
        self.place(loop.done)

    @contextmanager
    def range(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[LlvmValue]:
        """Counts up in int64."""
        counter = self.variable(I64, start)
        with self.loop() as loop:
            index = counter.get()
            self.jump_if(index >= stop, loop.done)
            yield index
            counter.set(self.emit(I64, f"add nsw {index}, {self.coerce(step, I64).text}"))


class Effort(enum.Enum):
    """How hard LLVM works on a module."""

    HURRIED = enum.auto()  # Seven times faster than usual, to code that may be half as fast.
    USUAL = enum.auto()
    THOROUGH = enum.auto()  # Up to twice as slow, with LLVM's own passes, which pack scalar work into vectors.


class LlvmModule:
    def __init__(self) -> None:
        self.functions: dict[str, LlvmFunction] = {}
        self.declared: dict[str, str] = {}
        self.imports: dict[str, Callable[[str], int]] = {}  # See linker.Image. No address is ever in the text.
        self.libraries: dict[str, Callable[[LlvmModule], object]] = {}  # Modules that it links to, by name.
        self.effort = Effort.USUAL
        self._globals: dict[str, str] = {}
        self._exported_data: set[str] = set()

    @property
    def exports(self) -> tuple[str, ...]:
        return (*sorted(self._exported_data), *(name for name, f in self.functions.items() if f.exported))

    def __str__(self) -> str:
        declared = (text for name, text in self.declared.items() if name not in self.functions)
        return "\n".join([*self._globals.values(), *declared, *map(str, self.functions.values()), _METADATA])

    def function(self, name: str, result: Type, parameters: Sequence[Type], attributes: str = "") -> LlvmFunction:
        """A new function, private unless its `exported` is set. Attributes are LLVM's: alwaysinline, noinline, cold."""
        assert name not in self.functions, f"{name} is already defined"
        function = self.functions[name] = LlvmFunction(self, name, result, parameters, attributes)
        return function

    def shared(
        self, name: str, result: Type, parameters: Sequence[Type], build: Callable[..., object], attributes: str = ""
    ) -> LlvmFunction:
        """The function of this name. The first time, `build(function, *args)` writes it, and may return its result."""
        if name not in self.functions:
            function = self.function(name, result, parameters, attributes)
            value = build(function, *function.args)
            if isinstance(value, LlvmValue) and result != VOID:
                function.ret(value)
        return self.functions[name]

    def separate(self, name: str, result: Type, parameters: Sequence[Type], build: Callable[..., object]) -> str:
        """Like `shared`, for a large function: it is compiled by itself, once per machine. Returns the name to call."""

        def write(library: LlvmModule) -> None:
            library.shared(name, result, parameters, build).exported = True

        self.libraries.setdefault(name, write)
        return name

    def fresh(self, stem: str) -> str:
        """An unused name for a function."""
        return f"{stem}.{len(self.functions)}"

    def declare(self, name: str, result: Type, parameters: Sequence[Type]) -> None:
        if name not in self.declared:
            self.declared[name] = f"declare {result} @{name}({', '.join(map(str, parameters))})"

    def table(self, name: str, type_: Type, numbers: Sequence[float]) -> str:
        """Define a constant array, once. Returns its name, for `LlvmFunction.symbol`."""
        if name not in self._globals:
            items = ", ".join(f"{type_} {_spell(type_, number)}" for number in numbers)
            self._globals[name] = f"@{name} = private constant [{len(numbers)} x {type_}] [{items}], align 64"
        return name

    def string(self, name: str, text: str) -> str:
        """Define a C string, once. Returns its name."""
        return self.table(name, U8, [*text.encode(), 0])

    def zeros(self, name: str, size: int, exported: bool = False) -> str:
        """Define zeroed, writable memory, once. Returns its name."""
        linkage = "" if exported else "internal "
        self._globals.setdefault(name, f"@{name} = {linkage}global [{size} x i8] zeroinitializer, align 64")
        if exported:
            self._exported_data.add(name)
        return name

    def external(self, name: str) -> str:
        """Declare data that lies elsewhere, such as a Python type. Returns its name."""
        self.declared.setdefault(name, f"@{name} = external global i8")
        return name
