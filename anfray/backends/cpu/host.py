"""The processor that code is compiled for."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    features: frozenset[str]  # As LLVM spells those that are on: "avx2", "fma", "avx512f".
    flags: str  # All of them, on or off, for LLVM.

    @property
    def x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def smallest_masked(self) -> int:
        """The size of the smallest elements that it can load and store under a mask. 16 means none."""
        return 1 if "avx512bw" in self.features else 4 if "avx2" in self.features else 16

    @property
    def fma(self) -> bool:
        return "fma" in self.features or not self.x86


@functools.cache
def processor() -> Processor:
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot tell on some systems. The processor's name then implies them.
        features = llvm.FeatureMap()
    present = frozenset(name for name, on in features.items() if on)
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), present, features.flatten())


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
