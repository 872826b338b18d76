"""What the host and a kernel say to each other: 64-bit words, laid out as `Message` and `State` in cuda/run.cuh."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from anfray.kernels.loop_ir import Handle, Kind, Statement, Value

NEAR_BUFFERS = 32  # So many fit in a message, and in each block's shared memory.
# relayed, reply, workspace, depth_limit, work_limit, buffer_count, far_buffers, stacks, stack_words
HEADER = struct.Struct("<QQQqqqQQq")
PROGRESS = struct.Struct("<qqq")  # site, depth, stack_top
BUFFER = struct.Struct("<Qqi4x")  # pointer, size, count
RELAY = struct.Struct("<11Q")  # The parameter of cuda/relay.cuh.
RELAY_CASES = 64  # The most products in one graph. The relay has a thread for each.

_FORMATS = {
    "b1": "?7x", "i1": "b7x", "i2": "h6x", "i4": "i4x", "i8": "q", "u1": "B7x", "u2": "H6x", "u4": "I4x", "u8": "Q",
    "f2": "e6x", "f4": "f4x", "f8": "d",
}  # fmt: skip


def _format(kind: Kind) -> str:
    if isinstance(kind, Handle):
        return "Q" if kind is Handle.POINTER else "i4x"
    return _FORMATS[f"{kind.kind}{kind.itemsize}"]


def words_of(values: Iterable[Value]) -> struct.Struct:
    """The layout of some values, one to a word."""
    return struct.Struct("<" + "".join(_format(value.kind) for value in values))


class Reason(Enum):
    """Why a kernel stopped, and what it then puts first among its words."""

    END = auto()  # The outputs.
    FAILED = auto()  # The details of a check.
    REST = auto()  # Nothing: its time slice is over.
    MEMORY = auto()  # The size of the buffer that it lacks.
    BLOCKS = auto()  # The work that it has too few blocks for.
    STACK = auto()  # Nothing: its calls are nested too deeply for its stack, or for the limit.
    LIBRARY = auto()  # The views of a routine. The host answers with one word.
    PYTHON = auto()  # The arguments of a callback. The host answers with its results.


class Site:
    """A place in the kernel where it may stop, with the values that it sends and those that it then expects."""

    def __init__(
        self, reason: Reason, statement: Statement | None, request: Sequence[Value], answer: Sequence[Value] = ()
    ) -> None:
        self.reason, self.statement, self.request, self.answer = reason, statement, request, answer
        self.request_words, self.answer_words = words_of(request), words_of(answer)


@dataclass(frozen=True)
class Layout:
    state_words: int
    frame_words: int
    near_buffers: int
    input_words: int

    @cached_property
    def buffers_offset(self) -> int:
        """Within the state."""
        return PROGRESS.size + 8 * (self.state_words + self.frame_words + 1)

    @cached_property
    def state_bytes(self) -> int:
        return self.buffers_offset + BUFFER.size * (self.near_buffers + 1)

    @cached_property
    def inputs_offset(self) -> int:
        return HEADER.size + self.state_bytes

    @cached_property
    def message_bytes(self) -> int:
        return self.inputs_offset + 8 * (self.input_words + 1)
