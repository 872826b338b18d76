"""Keeps a loop on the card although it needs cuBLAS, by answering its recurring pauses inside a CUDA graph.

The graph launches the kernel, then cuda/relay.cuh, then the captured product that the kernel asked for, and so on.
A captured product has fixed addresses and sizes, so only a request that agrees with it in every word chooses it.
Any other ends the graph, and reaches the host as a plain launch's would.
"""

from __future__ import annotations

import ctypes
import functools
import logging
import struct
from collections import Counter
from typing import TYPE_CHECKING

import cupy
import numpy as np
from cupy.cuda import runtime

from anfray.backends.gpu import blas
from anfray.backends.gpu.card import OutOfMemory
from anfray.backends.gpu.codegen import program
from anfray.backends.gpu.gemm import Gemm
from anfray.backends.gpu.graph import LoopGraph
from anfray.backends.gpu.kernel import LoadedKernel
from anfray.backends.gpu.messages import HEADER, RELAY, RELAY_CASES

if TYPE_CHECKING:
    from anfray.backends.gpu.runner import KernelRunner

PAUSES_PER_CASE = 8  # A graph is built once the host has answered this many for each product that it would capture.
_LOG = logging.getLogger("anfray")

Request = tuple[int, bytes]  # A site, and the words that it sent.


class Replay:
    """For one mailbox of a runner, at one number of blocks."""

    def __init__(self, blocks: int, hosts_reply: int) -> None:
        self._blocks, self._hosts_reply = blocks, hosts_reply
        self._captured: dict[Request, Gemm] = {}
        self._lately: Counter[tuple[Request, Gemm]] = Counter()
        self._loop: RelayedLoop | None = None

    def graph_for(self, runner: KernelRunner, request: Request, gemm: Gemm) -> RelayedLoop | None:
        """Call it when the host has answered `request` with `gemm`. Returns a graph that would have, if any."""
        if request in self._captured:
            return self._loop
        if runner.refuses_graphs:
            return None
        lately = self._lately
        lately[request, gemm] += 1
        if len(lately) > RELAY_CASES:
            del lately[next(iter(lately))]
        if lately[request, gemm] < PAUSES_PER_CASE:
            return None
        recurring = dict(product for product, count in lately.items() if count > 1)
        cases = dict([*self._captured.items(), *recurring.items()][-RELAY_CASES:])
        if lately.total() < PAUSES_PER_CASE * len(cases):
            return None
        lately.clear()
        try:
            self._loop, self._captured = RelayedLoop(runner, self._blocks, self._hosts_reply, cases), cases
        except OutOfMemory:
            return None
        except (ImportError, RuntimeError) as error:
            runner.refuses_graphs = True
            _LOG.warning("%s returns to the host for each large product of a loop: %s", runner.device.card.name, error)
        return self._loop if request in self._captured else None


class RelayedLoop:
    """A graph, and the memory that it uses. A graph fixes a kernel's parameter, so the message lies on the card."""

    def __init__(self, runner: KernelRunner, blocks: int, hosts_reply: int, cases: dict[Request, Gemm]) -> None:
        layout, self._stream = runner.source.layout, runner.device.card.stream.ptr
        rows = [[site, len(words) // 8, *struct.unpack(f"<{len(words) // 8}Q", words)] for site, words in cases]
        width = max(map(len, rows))
        self._table = runner.device.transfers.upload(np.array([row + [0] * (width - len(row)) for row in rows], "u8"))
        self._message, self._reply, self._deadline = (
            cupy.zeros(size, np.uint8).data for size in (layout.message_bytes, layout.state_bytes, 8)
        )
        self.reply_address: int = self._reply.ptr
        relay = _relay_kernel(runner.device.card.number, runner.device.card.architecture)

        def step(stream: int, again: int, choice: int) -> None:
            pointer_only = struct.pack("<Q", self._message.ptr).ljust(layout.message_bytes, b"\0")
            runner.kernel.launch(blocks, ctypes.create_string_buffer(pointer_only), stream)
            states = self._reply.ptr, self._message.ptr + HEADER.size, hosts_reply, layout.state_bytes // 8
            table, clock = (self._table.data.ptr, len(rows), width), (self._deadline.ptr, program.TIME_SLICE)
            relay.launch(1, ctypes.create_string_buffer(RELAY.pack(*states, *table, *clock, again, choice)), stream)

        self._graph = LoopGraph(step, [functools.partial(blas.multiply, gemm) for gemm in cases.values()])

    def launch(self, message: ctypes.Array[ctypes.c_char]) -> None:
        address, to_card = ctypes.addressof(message), runtime.memcpyHostToDevice
        runtime.memcpyAsync(self._message.ptr, address, len(message), to_card, self._stream)
        self._graph.launch(self._stream)


@functools.cache
def _relay_kernel(card: int, architecture: str) -> LoadedKernel:
    return LoadedKernel(program.relay_source(), RELAY_CASES, architecture)
