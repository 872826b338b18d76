"""Launches a program's kernel, and answers it each time that it pauses, until it ends."""

from __future__ import annotations

import ctypes
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np
from cupy.cuda import driver

from anfray.backends.device import Context
from anfray.backends.gpu import boxes, flow, library, nvrtc, sizing
from anfray.backends.gpu.buffers import Buffers
from anfray.backends.gpu.card import OutOfMemory
from anfray.backends.gpu.messages import HEADER, NEAR_BUFFERS, PROGRESS, Layout, Reason, Site, Words
from anfray.backends.gpu.program import ENTRY, Source
from anfray.backends.reference import run_step
from anfray.errors import DeviceError, Fault
from anfray.ir.types import ArrayType, conform
from anfray.kernels.form import Allocate, Call, Callback, Check, Routine, Value, View
from anfray.ops import Role

if TYPE_CHECKING:
    from anfray.backends.gpu.device import GpuDevice

_MOST_MESSAGE_BYTES = 32764
_REMEMBERED_SHAPES = 64
_WORDS_OFFSET = HEADER.size + PROGRESS.size


class _Mailbox:
    """The message goes to the kernel as its parameter. The kernel writes its reply straight into pinned memory."""

    def __init__(self, layout: Layout) -> None:
        self._storage = ctypes.create_string_buffer(layout.message_bytes)
        self._address = ctypes.c_void_p(ctypes.addressof(self._storage))
        self.parameters = ctypes.addressof(self._address)
        self.message = memoryview(self._storage).cast("B")
        self.pinned = cupy.cuda.alloc_pinned_memory(layout.state_bytes)
        self.reply = np.frombuffer(self.pinned, np.uint8, layout.state_bytes).data


class KernelRunner:
    def __init__(self, device: GpuDevice, source: Source) -> None:
        card = device.card
        if source.layout.message_bytes > _MOST_MESSAGE_BYTES:
            raise DeviceError(f"{card.name} cannot take so many separate values at once: stack the arrays into fewer")
        self.device, self.source = device, source
        self._module = cupy.cuda.function.Module()
        self._module.load(nvrtc.machine_code(source.text, card.architecture))
        self.function: int = self._module.get_function(ENTRY).ptr
        self.dead: int = self._module.get_global_var("dead")
        self.resident = card.processors * driver.occupancyMaxActiveBlocksPerMultiprocessor(
            self.function, source.threads, 0
        )
        self.inputs = Words(flow.values_of(source.module.inputs))
        self.arrays = [i for i, boxed in enumerate(source.module.inputs) if isinstance(boxed.parts, View)]
        self.sizes: dict[tuple[int, ...], list[int]] = {}  # Of the input arrays -> of the buffers that were needed.
        self._mailboxes: list[_Mailbox] = []

    def __call__(self, context: Context, *inputs: Any) -> tuple[Any, ...]:
        return self.device.card.do(self._run, context, inputs)

    def _run(self, context: Context, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        try:
            mailbox = self._mailboxes.pop()
        except IndexError:
            mailbox = _Mailbox(self.source.layout)
        call = _Call(self, mailbox, context, inputs)
        try:
            return call.run()
        except BaseException:
            self.device.card.stream.synchronize()  # Ctrl-C may come between a launch and the wait for it.
            call.abandon()
            raise
        finally:
            self._mailboxes.append(mailbox)


class _Call:
    def __init__(self, runner: KernelRunner, mailbox: _Mailbox, context: Context, inputs: tuple[Any, ...]) -> None:
        self.runner, self.mailbox, self.context, self.inputs = runner, mailbox, context, inputs
        source = runner.source
        self.key = tuple([0 if inputs[i] is None else inputs[i].size for i in runner.arrays]) if source.varies else ()
        self.blocks, self.work_limit = self.grid(max((source.work, *self.key)))
        self.workspace = cupy.cuda.alloc(source.workspace_bytes) if source.workspace_bytes else None
        self.buffers = Buffers(runner.sizes.get(self.key, ()))
        self.lacked: set[Allocate] = set()
        self.far_buffers: Any = None
        self.stacks: Any = None
        self.lent: Any = None  # An array of the host's that the next launch reads.

    def abandon(self) -> None:
        """A traceback keeps this object alive, and must not keep its memory."""
        self.buffers = Buffers(())
        self.workspace = self.far_buffers = self.stacks = self.lent = None

    def grid(self, work: int) -> tuple[int, int]:
        return sizing.grid_for(work, self.runner.device.card.processors, self.runner.resident)

    def run(self) -> tuple[Any, ...]:
        runner, message, reply = self.runner, self.mailbox.message, self.mailbox.reply
        source = runner.source
        words: dict[Value, Any] = {}
        for number, (boxed, value) in enumerate(zip(source.module.inputs, self.inputs, strict=True)):
            boxes.unbox(boxed, value, ~number, runner.dead, words)
        runner.inputs.write(message, source.layout.inputs_offset, words)
        PROGRESS.pack_into(message, HEADER.size, 0, 0, 0)
        while True:
            self.launch()
            number, depth, _ = PROGRESS.unpack_from(reply)
            site = source.sites[number]
            words = site.request.read(reply, PROGRESS.size)
            if site.reason is Reason.END:
                break
            self.answer(site, words, depth)
        if self.lacked:
            if len(runner.sizes) >= _REMEMBERED_SHAPES:
                runner.sizes.clear()
            runner.sizes[self.key] = self.buffers.worth_starting_with()
        return tuple([boxes.box(boxed, words, self.memory_of) for boxed in source.module.outputs])

    def memory_of(self, owner: int) -> Any:
        return (self.inputs[~owner].data if owner < 0 else self.buffers.pointers[owner - 1]).mem

    def launch(self) -> None:
        runner, mailbox = self.runner, self.mailbox
        device, source, count = runner.device, runner.source, len(self.buffers.sizes)
        table = self.buffers.pack()
        if count > NEAR_BUFFERS:
            self.far_buffers = device.transfers.upload(np.tile(np.frombuffer(table, np.uint8), (self.blocks, 1)))
        else:
            start = HEADER.size + source.layout.buffers_offset
            mailbox.message[start : start + len(table)] = table
        HEADER.pack_into(
            mailbox.message,
            0,
            mailbox.pinned.ptr,
            0 if self.workspace is None else self.workspace.ptr,
            self.context.depth_limit,
            self.work_limit,
            count,
            0 if self.far_buffers is None else self.far_buffers.data.ptr,
            *((0, 0) if self.stacks is None else (self.stacks.data.ptr, self.stacks.shape[1])),
        )
        # Blocks wait for one another, so all must be on the card at once. A cooperative launch makes sure of that.
        launch = driver.launchKernel if self.blocks == 1 else driver.launchCooperativeKernel
        stream, last = device.card.stream, (0,) if self.blocks == 1 else ()
        launch(runner.function, self.blocks, 1, 1, source.threads, 1, 1, 0, stream.ptr, mailbox.parameters, *last)
        device.launches += 1
        stream.synchronize()

    def answer(self, site: Site, words: dict[Value, Any], depth: int) -> None:
        statement, reply, device = site.statement, self.mailbox.reply, self.runner.device
        assert statement is not None
        if isinstance(statement, Check):
            raise Fault(statement.error(*(words[detail] for detail in statement.details)), statement.location)
        if self.context.cancelled.value:
            raise CancelledError
        end = self.runner.source.layout.buffers_offset
        self.mailbox.message[HEADER.size : HEADER.size + end] = reply[:end]
        self.lent = None
        try:
            if site.reason is Reason.LIBRARY:  # Before the bookkeeping, which the library's work then hides.
                self.call_library(site, words)
            far = self.far_buffers
            self.buffers.read_counts(reply[end:] if far is None else device.transfers.download(far[0]).data)
            match site.reason, statement:
                case Reason.BLOCKS, _:
                    self.blocks, self.work_limit = self.grid(*words.values())
                    if self.stacks is not None:
                        self.move_stacks(self.stacks.shape[1])
                case Reason.MEMORY, Allocate():
                    # Sizes that change tend to grow, so the second time there is room to spare.
                    size = max(words[statement.size], 512)
                    self.buffers.add(size + min(size // 2, 64 << 20) if statement in self.lacked else size)
                    self.lacked.add(statement)
                case Reason.STACK, Call():
                    if depth >= self.context.depth_limit:
                        raise Fault(RecursionError("maximum recursion depth exceeded"), statement.location)
                    self.move_stacks(self.runner.source.call_words * 4 * (depth + 64))
                case Reason.PYTHON, Callback():
                    self.reply(site, self.call_back(statement, words))
        except (OutOfMemory, DeviceError) as error:
            location = (statement.step if isinstance(statement, Callback) else statement).location  # type: ignore[union-attr]
            failure = error if isinstance(error, DeviceError) else device.card.out_of_memory(error)
            raise Fault(failure.with_traceback(None), location) from None

    def call_library(self, site: Site, words: dict[Value, Any]) -> None:
        routine = site.statement
        assert isinstance(routine, Routine)
        self.lent = library.run(routine.name, [_operand(view, words) for view in routine.views])
        if self.lent is not None:
            self.reply(site, {site.answer.values[0]: self.lent.data.ptr})

    def reply(self, site: Site, words: dict[Value, Any]) -> None:
        site.answer.write(self.mailbox.message, _WORDS_OFFSET, words)

    def move_stacks(self, words: int) -> None:
        stacks = cupy.empty((self.blocks, words), np.uint64)
        if self.stacks is not None:
            stacks[:, : self.stacks.shape[1]] = self.stacks[0]
        self.stacks = stacks

    def call_back(self, callback: Callback, words: dict[Value, Any]) -> dict[Value, Any]:
        transfers = self.runner.device.transfers
        args = [boxes.box(boxed, words, self.memory_of) for boxed in callback.args]
        copies = [transfers.download(arg) if isinstance(arg, cupy.ndarray) else arg for arg in args]
        with np.errstate(all="ignore"):
            results = run_step(callback.step, copies, self.context)
        if callback.step.op.role is Role.WRITE:
            args[0][...] = transfers.upload(copies[0])
        answer: dict[Value, Any] = {}
        for boxed, result in zip(callback.results, results, strict=True):
            owner = 0
            if isinstance(boxed.type, ArrayType):
                result = conform(transfers.upload(result), boxed.type)
                owner = self.buffers.adopt(result.data, result.nbytes, 1)
            boxes.unbox(boxed, result, owner, self.runner.dead, answer)
        return answer


def _operand(view: View, words: dict[Value, Any]) -> library.Operand:
    (address,) = boxes.read((view.pointer,), words)
    return library.Operand(address, view.dtype, boxes.read(view.shape, words), boxes.read(view.strides, words))
