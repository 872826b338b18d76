"""Writes an entry: the steps by which native code checks a call, runs a program and builds the result.

`support/steps.py` says what each step does. Like `runner.py`, this imports neither LLVM nor the lowering.
"""

from __future__ import annotations

import array
import ctypes
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, NamedTuple, NewType

import numpy as np

from anfray.api.errors import Fault
from anfray.backends.cpu import linker
from anfray.backends.cpu.signature import EXACT_STRIDES, RUN_TIME, WORD, WRITABLE
from anfray.backends.device import Context, Runner
from anfray.ir.types import Packing, Shape

Register = NewType("Register", int)  # Its number.
ABSENT = object()  # What a dict holds under a key that it lacks.
MAX_REGISTERS = 1 << 16
SPAN_WORDS = 3  # Of what a step sorts, for each array or object.
_LIBRARY = "entry"
_HEADER_WORDS = 6
_DESCRIPTOR_GET = 54  # Py_tp_descr_get


class Inexpressible(Exception):
    """No steps can do this, so such calls are left to Python."""


class Entry(NamedTuple):
    words: bytes
    checks: bytes  # Equal for two entries that admit the same calls.
    kept: list[object]  # The objects whose addresses are among the words.


@functools.cache
def native_call(cls: type, slow_method: str) -> Any:
    """A `__call__` for a class whose one slot is a tuple of entries. If none admits a call, it goes to the method."""
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)
    return new(linker.library(_LIBRARY)["anfray.new_call_method"])(cls, sys.intern(slow_method))


_get_slot = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))


def load_library(may_import_llvm: bool) -> bool:
    """Whether entries can be written. Their steps rely on the GIL."""

    def build() -> linker.Image:
        if not may_import_llvm and "llvmlite.binding" not in sys.modules:
            raise linker.Missing(_LIBRARY)
        from anfray.backends.cpu import engine, support

        return engine.build_library(support.write_entry_library)

    try:
        return "t" not in sys.abiflags and bool(linker.library(_LIBRARY, build))
    except linker.Missing:
        return False


def is_native(runner: Runner) -> bool:
    """Whether it is one of this backend's."""
    return type(runner) is BuiltinFunctionType


class Steps:
    """Checks come first, and then `end_checks`. Methods are named after their steps."""

    def __init__(self, arguments: int) -> None:
        self._library = linker.library(_LIBRARY)
        self._words: list[int] = []
        self._kept: list[object] = []
        self._registers = self._spans = self._checks = 0
        self.keywords, *self.arguments = self._new_registers(1 + arguments)

    def end_checks(self) -> None:
        self._checks = len(self._words)

    def finish(self, result: Register) -> Entry:
        sizes = (
            self._registers,
            SPAN_WORDS * self._spans,
            _HEADER_WORDS + self._checks,
            _HEADER_WORDS + len(self._words),
            result,
        )
        header = [len(self.arguments), *(size * WORD for size in sizes)]  # The fields of support.entry._Entry.
        words = array.array("q", header + self._words)
        return Entry(words.tobytes(), words[_HEADER_WORDS : _HEADER_WORDS + self._checks].tobytes(), self._kept)

    def _step(self, name: str, *operands: int) -> None:
        self._words += self._library[f"anfray.step.{name}"], *operands

    def _address(self, value: object) -> int:
        self._kept.append(value)
        return 0 if value is ABSENT else id(value)

    def _new_registers(self, count: int) -> list[Register]:
        self._registers += count
        if self._registers > MAX_REGISTERS:
            raise Inexpressible("there are too many values")
        return list(map(Register, range(self._registers - count, self._registers)))

    def _fill(self, count: int, name: str, *operands: int) -> list[Register]:
        self._step(name, self._registers * WORD, *operands)
        return self._new_registers(count)

    # The state of the process

    def holds(self, variables: Sequence[tuple[dict[Any, Any], object, object]]) -> None:
        self._step("holds", len(variables), *(self._address(part) for variable in variables for part in variable))

    def has_code(self, function: FunctionType, code: object) -> None:
        self._step("has_code", self._address(function), self._address(code))

    def is_empty(self, items: list[Any]) -> None:
        self._step("is_empty", self._address(items))

    def context_holds(self, variable: ContextVar[Any], cell: list[Any]) -> None:
        self._step("context_holds", self._address(variable), self._address(cell))

    # What registers hold

    def is_object(self, register: Register, value: object) -> None:
        self._step("is_object", register * WORD, self._address(value))

    def has_class(self, register: Register, cls: type) -> None:
        self._step("has_class", register * WORD, self._address(cls))

    def equals(self, register: Register, value: object) -> None:
        self._step("equals", register * WORD, self._address(value))

    def has_bits(self, register: Register, value: float | complex | np.generic) -> None:
        self.has_class(register, type(value))
        self._step("has_bits", register * WORD, self._address(value), np.dtype(type(value)).itemsize)

    def is_int64(self, register: Register) -> None:
        self._step("is_int64", register * WORD)

    def is_array(
        self,
        register: Register,
        like: np.ndarray[Any, Any],
        shape: Shape,
        order: Sequence[int],
        packing: Packing | None,
    ) -> None:
        """Its long axes lie in this order, and it cannot overlap itself. With no packing, it has those of `like`."""
        words = [WRITABLE * like.flags.writeable, EXACT_STRIDES if packing is None else packing, like.ndim]
        for axis in reversed(order):
            dim = shape[axis]
            words += axis * WORD, RUN_TIME if dim is None else dim, like.strides[axis] if packing is None else 0
        dtype = np.dtype(like.dtype.char)  # NumPy's own instance, so that equal checks have equal words.
        self._step(
            "is_array", register * WORD, self._address(dtype if like.dtype.byteorder in "=|" else like.dtype), *words
        )

    def are_same(self, one: Register, other: Register) -> None:
        self._step("are_same", one * WORD, other * WORD)

    def are_distinct(self, registers: Sequence[Register]) -> None:
        if len(registers) > 1:
            self._spans = max(self._spans, len(registers))
            self._step("are_distinct", *_listed(registers))

    def are_apart(self, claims: Sequence[tuple[Register, int, bool]]) -> None:
        """Of arrays, each with its group and whether it is written: see `boundary.overlaps.Claim`."""
        self._spans = max(self._spans, len(claims))
        tagged = ((register * WORD, 2 * group + written) for register, group, written in claims)
        self._step("are_apart", len(claims), *(word for pair in tagged for word in pair))

    # Filling registers

    def load_object(self, value: object) -> Register:
        return self._fill(1, "load_object", self._address(value))[0]

    def look_up(self, mapping: Register, key: str) -> Register:
        return self._fill(1, "look_up", mapping * WORD, self._address(key))[0]

    def load_member(self, owner: Register, cls: type, name: str) -> Register:
        """An attribute that the class, which has been checked, defines in C or as a slot."""
        descriptor = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
        if type(descriptor) not in (MemberDescriptorType, GetSetDescriptorType):
            raise Inexpressible(f"Python code computes {name}")
        get = _get_slot(type(descriptor), _DESCRIPTOR_GET)
        return self._fill(1, "load_member", owner * WORD, self._address(descriptor), get)[0]

    def load_items(self, whole: Register, cls: type, length: int) -> list[Register]:
        return self._fill(length, "load_items", whole * WORD, self._address(cls), length)

    def load_values(self, whole: Register, like: Mapping[str, object]) -> list[Register]:
        if not set(map(type, like)) <= {str}:
            raise Inexpressible("a key is no string")
        return self._fill(len(like), "load_values", whole * WORD, len(like), *map(self._address, like))

    # Running a program, and its result

    def run_program(
        self,
        runner: Any,
        inputs: Sequence[Register],
        outputs: int,
        make_context: Callable[..., Context],
        fail: Callable[[Fault, Sequence[Any]], None],
    ) -> tuple[Register, list[Register]]:
        """Gives the registers of the context, if any, and of the outputs. `make_context` takes all earlier ones."""
        self._kept.append(runner)
        plan, objects = runner.__self__[0], map(self._address, (make_context, Fault, fail))
        context, *values = self._fill(1 + outputs, "run_program", plan, *objects, *_listed(inputs))
        return context, values

    def make_tuple(self, items: Sequence[Register]) -> Register:
        return self._fill(1, "make_tuple", *_listed(items))[0]

    def choose(self, index: Register, options: Sequence[Register]) -> Register:
        return self._fill(1, "choose", index * WORD, *_listed(options))[0]

    def call_python(self, function: Callable[..., Any]) -> Register:
        return self._fill(1, "call_python", self._address(function))[0]


def _listed(registers: Sequence[Register]) -> list[int]:
    return [len(registers), *(register * WORD for register in registers)]
