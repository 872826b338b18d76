"""The simulated clock. It only adds up configured costs: nothing waits, and wall time plays no part."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Costs:
    launch_seconds: float = 20e-6  # Starting one External.
    kernel_seconds: float = 2e-6  # Starting one task that touches an array's elements.
    transfer_seconds: float = 10e-6  # Starting one copy to or from the host.
    transfer_bytes_per_second: float = 25e9
    flops_per_second: float = 1e12

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_rate = name.endswith("_per_second")
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if not (is_number and (value > 0 if is_rate else 0 <= value < math.inf)):
                wanted = "above 0" if is_rate else "of at least 0"
                raise ValueError(f"the Ascend simulator's {name} must be a number {wanted}, not {value!r}")

    @classmethod
    def from_options(cls, options: Mapping[str, float]) -> Costs:
        known = [field.name for field in fields(cls)]
        for name in options:
            if name not in known:
                raise ValueError(f"the Ascend simulator has no option {name!r}: it has memory, {', '.join(known)}")
        return cls(**options)


class Clock:
    """Counts events, so that the time does not depend on the order in which threads add to it."""

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self._lock = threading.Lock()
        self._launches = self._kernels = self._flops = self._transfers = self._bytes = 0

    def launch(self) -> None:
        with self._lock:
            self._launches += 1

    def kernel(self, flops: int) -> None:
        with self._lock:
            self._kernels += 1
            self._flops += flops

    def transfer(self, size: int) -> None:
        with self._lock:
            self._transfers += 1
            self._bytes += size

    def stats(self) -> dict[str, float]:
        costs = self._costs
        with self._lock:
            launch = self._launches * costs.launch_seconds
            transfer = self._transfers * costs.transfer_seconds + self._bytes / costs.transfer_bytes_per_second
            compute = self._kernels * costs.kernel_seconds + self._flops / costs.flops_per_second
        return {
            "simulated_seconds": launch + transfer + compute,
            "simulated_launch_seconds": launch,
            "simulated_transfer_seconds": transfer,
            "simulated_compute_seconds": compute,
        }
