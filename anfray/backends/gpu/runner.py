"""Launches a program's kernel, and answers it each time that it pauses, until it ends."""

from __future__ import annotations

import ctypes
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from anfray.api.errors import DeviceError, Fault
from anfray.backends.device import Context
from anfray.backends.gpu import boxes, cupy_calls, library
from anfray.backends.gpu.buffers import Buffers
from anfray.backends.gpu.card import OutOfMemory
from anfray.backends.gpu.codegen import flow, sizing
from anfray.backends.gpu.codegen.program import Source
from anfray.backends.gpu.cupy_calls import running
from anfray.backends.gpu.kernel import LoadedKernel
from anfray.backends.gpu.messages import HEADER, NEAR_BUFFERS, PROGRESS, Layout, Reason, Site, words_of
from anfray.backends.gpu.replay import RelayedLoop, Replay
from anfray.backends.reference import run_step
from anfray.ir.operation import Role
from anfray.ir.types import ArrayType, conform
from anfray.kernels.loop_ir import Allocate, Call, Callback, Check, Routine, View
from anfray.kernels.nests import values_of

if TYPE_CHECKING:
    from anfray.backends.gpu.device import GpuDevice

_MOST_MESSAGE_BYTES = 32764
_REMEMBERED_SHAPES = 64
_WORDS_OFFSET = HEADER.size + PROGRESS.size
_START = PROGRESS.pack(0, 0, 0)


class _Mailbox:
    """The message goes to the kernel as its parameter. The kernel writes its reply straight into pinned memory."""

    def __init__(self, layout: Layout) -> None:
        self.parameter = ctypes.create_string_buffer(layout.message_bytes)
        self.message = memoryview(self.parameter).cast("B")
        self.table = self.message[HEADER.size + layout.buffers_offset :]
        self._pinned = cupy.cuda.alloc_pinned_memory(layout.state_bytes)
        self.reply = np.frombuffer(self._pinned, np.uint8, layout.state_bytes).data
        self.reply_address: int = self._pinned.ptr
        self.replays: dict[int, Replay] = {}  # By the number of blocks.


class KernelRunner:
    def __init__(self, device: GpuDevice, source: Source) -> None:
        card, module = device.card, source.module
        if source.layout.message_bytes > _MOST_MESSAGE_BYTES:
            raise DeviceError(f"{card.name} cannot take so many separate values at once: stack the arrays into fewer")
        self.device, self.source = device, source
        self.kernel = LoadedKernel(source.text, source.threads, card.architecture)
        self.dead = self.kernel.address_of("dead")
        self.resident = card.processors * self.kernel.blocks_per_processor()
        self.least_grid = self.grid(source.work)

        inputs = flow.values_of(module.inputs)
        self.input_words, self.unbox = words_of(inputs), boxes.unboxer(module.inputs, inputs, self.dead)
        self.input_owners = [~number for number in range(len(module.inputs))]
        self.outputs = [boxes.boxer(boxed, source.sites[0].request) for boxed in module.outputs]
        self.operands = {
            site: [library.operand_reader(view, site.request) for view in site.statement.views]
            for site in source.sites
            if site.reason is Reason.LIBRARY and isinstance(site.statement, Routine)
        }
        self.for_cupy = {
            site.statement
            for site in source.sites
            if isinstance(site.statement, Callback)
            and cupy_calls.is_covered((step := site.statement.step).op, [arg.type for arg in step.args], step.attrs)
        }
        self.arrays = [i for i, boxed in enumerate(module.inputs) if isinstance(boxed.parts, View)]
        self.sizes: dict[tuple[int, ...], list[int]] = {}  # Of the input arrays -> of the buffers that were needed.
        self.refuses_graphs = False
        self._mailboxes: list[_Mailbox] = []

    def __call__(self, context: Context, *inputs: Any) -> tuple[Any, ...]:
        return self.device.card.do(self._run, context, inputs)

    def grid(self, work: int) -> tuple[int, int]:
        return sizing.grid_for(work, self.device.card.processors, self.resident)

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
    workspace: Any = None
    far_buffers: Any = None
    stacks: Any = None
    lent: Any = None  # An array of the host's that the next launch reads.
    loop: RelayedLoop | None = None  # Once a graph knows one of its products, the call goes on through that.
    lacked: frozenset[Allocate] = frozenset()
    key: tuple[int, ...] = ()

    def __init__(self, runner: KernelRunner, mailbox: _Mailbox, context: Context, inputs: tuple[Any, ...]) -> None:
        self.runner, self.mailbox, self.context, self.inputs = runner, mailbox, context, inputs
        source = runner.source
        self.blocks, self.work_limit = runner.least_grid
        if source.varies:
            self.key = tuple([0 if inputs[i] is None else inputs[i].size for i in runner.arrays])
            self.blocks, self.work_limit = runner.grid(max((source.work, *self.key)))
        if source.workspace_bytes:
            self.workspace = cupy.cuda.alloc(source.workspace_bytes)
        self.buffers = Buffers(runner.sizes.get(self.key, ()))

    def abandon(self) -> None:
        """A traceback keeps this object alive, and must not keep its memory."""
        self.buffers = Buffers(())
        self.workspace = self.far_buffers = self.stacks = self.lent = None

    def run(self) -> tuple[Any, ...]:
        runner, message, reply = self.runner, self.mailbox.message, self.mailbox.reply
        source = runner.source
        numbers = runner.unbox(self.inputs, runner.input_owners)
        runner.input_words.pack_into(message, source.layout.inputs_offset, *numbers)
        message[HEADER.size : _WORDS_OFFSET] = _START
        while True:
            self.launch()
            number, depth, _ = PROGRESS.unpack_from(reply)
            site = source.sites[number]
            request = site.request_words.unpack_from(reply, PROGRESS.size)
            if not number:
                break
            self.answer(site, request, depth)
        if self.lacked:
            if len(runner.sizes) >= _REMEMBERED_SHAPES:
                runner.sizes.clear()
            runner.sizes[self.key] = self.buffers.worth_starting_with()
        return tuple([box(request, self.memory_of) for box in runner.outputs])

    def memory_of(self, owner: int) -> Any:
        return (self.inputs[~owner].data if owner < 0 else self.buffers.pointers[owner - 1]).mem

    def launch(self) -> None:
        runner, mailbox, blocks = self.runner, self.mailbox, self.blocks
        device, count = runner.device, len(self.buffers.sizes)
        if count > NEAR_BUFFERS:
            table = bytearray(self.buffers.table_bytes())
            self.buffers.write(table)
            self.far_buffers = device.transfers.upload(np.tile(np.frombuffer(table, np.uint8), (blocks, 1)))
        else:
            self.buffers.write(mailbox.table)
        reply = mailbox.reply_address if self.loop is None else self.loop.reply_address
        workspace = 0 if self.workspace is None else self.workspace.ptr
        far_buffers = 0 if self.far_buffers is None else self.far_buffers.data.ptr
        stacks = (0, 0) if self.stacks is None else (self.stacks.data.ptr, self.stacks.shape[1])
        limits = self.context.depth_limit, self.work_limit
        HEADER.pack_into(mailbox.message, 0, 0, reply, workspace, *limits, count, far_buffers, *stacks)
        stream = device.card.stream
        if self.loop is None:
            runner.kernel.launch(blocks, mailbox.parameter, stream.ptr)
        else:
            self.loop.launch(mailbox.parameter)
        device.launches += 1
        stream.synchronize()

    def answer(self, site: Site, request: tuple[Any, ...], depth: int) -> None:
        statement, reply, runner = site.statement, self.mailbox.reply, self.runner
        assert statement is not None
        if isinstance(statement, Check):
            raise Fault(statement.error(*request), statement.location)
        if self.context.cancelled.value:
            raise CancelledError
        end = runner.source.layout.buffers_offset
        self.mailbox.message[HEADER.size : HEADER.size + end] = reply[:end]
        self.lent = None
        try:
            if site.reason is Reason.LIBRARY:  # Before the bookkeeping, which the library's work then hides.
                self.call_library(site, request)
            far = self.far_buffers
            self.buffers.read_counts(reply[end:] if far is None else runner.device.transfers.download(far[0]).data)
            match site.reason, statement:
                case Reason.BLOCKS, _:
                    self.blocks, self.work_limit = runner.grid(*request)
                    self.loop = None  # A graph has its number of blocks built in.
                    if self.stacks is not None:
                        self.move_stacks(self.stacks.shape[1])
                case Reason.MEMORY, Allocate():
                    # Sizes that change tend to grow, so the second time there is room to spare.
                    size = max(*request, 512)
                    self.buffers.add(size + min(size // 2, 64 << 20) if statement in self.lacked else size)
                    self.lacked |= {statement}
                case Reason.STACK, Call():
                    if depth >= self.context.depth_limit:
                        raise Fault(RecursionError("maximum recursion depth exceeded"), statement.location)
                    self.move_stacks(runner.source.call_words * 4 * (depth + 64))
                case Reason.PYTHON, Callback():
                    self.call_back(site, statement, request)
        except (OutOfMemory, DeviceError) as error:
            location = (statement.step if isinstance(statement, Callback) else statement).location  # type: ignore[union-attr]
            failure = error if isinstance(error, DeviceError) else runner.device.card.out_of_memory(error)
            raise Fault(failure.with_traceback(None), location) from None

    def call_library(self, site: Site, request: tuple[Any, ...]) -> None:
        assert isinstance(site.statement, Routine)
        operands = [read(request) for read in self.runner.operands[site]]
        if site.statement.name == "matmul":
            self.multiply(site, operands)
            return
        try:
            self.lent = library.run(site.statement.name, operands)
        except MemoryError as error:  # CuPy's sorts raise the plain one. Its traceback holds their arrays.
            raise self.runner.device.card.out_of_memory(error.with_traceback(None)) from None
        if self.lent is not None:
            site.answer_words.pack_into(self.mailbox.message, _WORDS_OFFSET, self.lent.data.ptr)

    def multiply(self, site: Site, operands: list[library.Operand]) -> None:
        mailbox, gemm = self.mailbox, library.multiply(*operands)
        number = PROGRESS.unpack_from(mailbox.reply)[0]
        if gemm is None or number not in self.runner.source.looped_products:
            return
        if self.blocks not in mailbox.replays:
            mailbox.replays[self.blocks] = Replay(self.blocks, mailbox.reply_address)
        words = bytes(mailbox.reply[PROGRESS.size : PROGRESS.size + site.request_words.size])
        self.loop = mailbox.replays[self.blocks].graph_for(self.runner, (number, words), gemm) or self.loop

    def move_stacks(self, words: int) -> None:
        stacks = cupy.empty((self.blocks, words), np.uint64)
        if self.stacks is not None:
            stacks[:, : self.stacks.shape[1]] = self.stacks[0]
        self.stacks = stacks

    def call_back(self, site: Site, callback: Callback, request: tuple[Any, ...]) -> None:
        args = [boxes.boxer(boxed, site.request)(request, self.memory_of) for boxed in callback.args]
        found = running.run(callback.step, args) if callback in self.runner.for_cupy else None
        results = self.call_on_copies(site, callback, request, args) if found is None else [found]
        owners = [0] * len(results)
        for number, boxed in enumerate(callback.results):
            if isinstance(boxed.type, ArrayType):
                array = self.runner.device.transfers.upload(results[number]) if found is None else found
                results[number] = array = conform(array, boxed.type)
                owners[number] = self.buffers.adopt(array.data, array.nbytes, 1)
        numbers = boxes.unboxer(callback.results, site.answer, self.runner.dead)(results, owners)
        site.answer_words.pack_into(self.mailbox.message, _WORDS_OFFSET, *numbers)

    def call_on_copies(self, site: Site, callback: Callback, request: tuple[Any, ...], args: list[Any]) -> list[Any]:
        transfers = self.runner.device.transfers
        copies = [transfers.download(arg) if isinstance(arg, cupy.ndarray) else arg for arg in args]
        if held := self.context.note_copies(callback.step, self.runner.device, args, copies):
            self.buffers.hold(
                callback, boxes.picker([values_of(callback.args[at])[0] for at in held], site.request)(request)
            )
        with np.errstate(all="ignore"):
            results = list(run_step(callback.step, copies, self.context))
        if callback.step.op.role is Role.WRITE:
            args[0][...] = transfers.upload(copies[0])
        return results
