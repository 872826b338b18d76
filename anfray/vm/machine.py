"""The VM: it runs the control flow that crosses devices, and hands everything else to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from anfray.vm.program import Program, Segment


class Devices(Protocol):
    """All that the VM knows of devices, for one call. It never looks into the values that they give it."""

    def external(self, segment: Segment, inputs: list[Any]) -> Sequence[Any]:
        """Start a segment and return its outputs, which may be pending. The VM drops each after its last use."""

    def scalar(self, value: Any) -> Any:
        """Wait for a scalar. A constant, or the result of a Prim, is given back as it is."""

    def finish(self) -> None:
        """Wait for every External so far, and raise the Fault of the earliest that failed."""

    def poll(self) -> None:
        """Called at back edges and calls: raise if the call is cancelled or has failed."""


def run(program: Program, inputs: Sequence[Any], devices: Devices, depth_limit: int) -> tuple[Any, ...]:
    """Run one call to its end, and return the outputs as `devices` gave them."""
    raise NotImplementedError
