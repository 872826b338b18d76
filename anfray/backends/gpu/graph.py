"""A CUDA graph of one shape: `do { step; switch (choice) { cases } } while (again)`, built by capturing streams."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import cupy

from anfray.api.errors import DeviceError

_OLDEST_DRIVER = 12_080  # CUDA 12.8, the first with SWITCH nodes.


def _checked(function: Any, *args: Any) -> Any:
    status, *results = function(*args)
    if status:
        raise DeviceError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None


class LoopGraph:
    def __init__(self, step: Callable[[int, int, int], None], cases: Sequence[Callable[[int], None]]) -> None:
        """`step(stream, again, choice)` queues kernels that set those two conditions. A case queues on `stream` too.

        Raises ImportError or RuntimeError where the bindings or the driver cannot make such a graph.
        """
        from cuda.bindings import driver

        self._driver, self._stream = driver, cupy.cuda.Stream(non_blocking=True)  # The default one cannot capture.
        if _checked(driver.cuDriverGetVersion) < _OLDEST_DRIVER:
            raise DeviceError("the driver is older than CUDA 12.8")
        self._context = _checked(driver.cuCtxGetCurrent)
        graph = _checked(driver.cuGraphCreate, 0)
        weakref.finalize(self, driver.cuGraphDestroy, graph)
        kinds = driver.CUgraphConditionalNodeType

        again = self._condition(graph, 1)
        (body,) = self._append(graph, kinds.CU_GRAPH_COND_TYPE_WHILE, again, 1)
        choice = self._condition(body, len(cases))
        self._capture(body, lambda stream: step(stream, int(again), int(choice)))
        branches = self._append(body, kinds.CU_GRAPH_COND_TYPE_SWITCH, choice, len(cases))
        for branch, case in zip(branches, cases, strict=True):
            self._capture(branch, case)

        self._executable = _checked(driver.cuGraphInstantiate, graph, 0)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._executable)

    def launch(self, stream: int) -> None:
        _checked(self._driver.cuGraphLaunch, self._executable, stream)

    def _condition(self, graph: Any, at_launch: int) -> Any:
        driver = self._driver
        flags = driver.CU_GRAPH_COND_ASSIGN_DEFAULT
        return _checked(driver.cuGraphConditionalHandleCreate, graph, self._context, at_launch, flags)

    def _append(self, graph: Any, kind: Any, condition: Any, bodies: int) -> list[Any]:
        """Adds a conditional node that follows all the others of `graph`. Returns its bodies, which are empty."""
        driver = self._driver
        node = driver.CUgraphNodeParams()
        node.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        conditional = node.conditional
        conditional.type, conditional.handle, conditional.size, conditional.ctx = kind, condition, bodies, self._context
        *_, count = driver.cuGraphGetNodes(graph, 0)
        earlier = _checked(driver.cuGraphGetNodes, graph, count) if count else None
        add_node = getattr(driver, "cuGraphAddNode_v2", driver.cuGraphAddNode)  # CUDA 13 dropped the suffix.
        edges = [driver.CUgraphEdgeData() for _ in range(count)]  # Plain ones. CUDA 12's bindings want them spelt out.
        _checked(add_node, graph, earlier, edges, count, node)
        return [conditional.phGraph_out[number] for number in range(bodies)]

    def _capture(self, graph: Any, queue: Callable[[int], None]) -> None:
        driver, stream = self._driver, self._stream.ptr
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED  # Other threads may go on allocating.
        _checked(driver.cuStreamBeginCaptureToGraph, stream, graph, None, None, 0, relaxed)
        try:
            queue(stream)
        finally:
            _checked(driver.cuStreamEndCapture, stream)
