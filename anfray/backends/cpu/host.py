"""The processor that code is compiled for, and everything else on this machine that compiled code depends on."""

from __future__ import annotations

import functools
from typing import NamedTuple

from anfray.backends import cache

_IDENTITY = (b"vendor_id", b"cpu family", b"model", b"flags", b"Features", b"CPU implementer", b"CPU part")


class Processor(NamedTuple):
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
    def fast_masked_stores(self) -> bool:
        """AVX2's cost more than storing each lane by itself, above all on AMD's processors."""
        return "avx512bw" in self.features

    @property
    def converts_int64_vectors(self) -> bool:
        """Whether it has instructions between them and vectors of floats."""
        return "avx512dq" in self.features or not self.x86

    @property
    def fma(self) -> bool:
        return "fma" in self.features or not self.x86


@functools.cache
def processor() -> Processor:
    """LLVM's description. Where the system can tell processors apart, it is cached to save importing LLVM."""
    identity = _identity()
    key = cache.key_of(cache.software_key(), identity)
    found: Processor | None = cache.read(key) if identity else None
    if found is None:
        found = _ask_llvm()
        cache.write(key, found)
    return found


def _identity() -> bytes:
    try:
        with open("/proc/cpuinfo", "rb") as file:
            first = file.read(8192).partition(b"\n\n")[0]
    except OSError:
        return b""
    return b"\n".join(line for line in first.splitlines() if line.startswith(_IDENTITY))


def _ask_llvm() -> Processor:
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot tell on some systems. The processor's name then implies them.
        features = llvm.FeatureMap()
    if "sse4a" in features:
        features["sse4a"] = False  # LLVM would shuffle bytes with `insertq`, which takes tens of cycles.
    present = frozenset(name for name, on in features.items() if on)
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), present, features.flatten())


def compiler_key() -> str:
    """It changes with the processor, with the versions of Python, NumPy and LLVM, and with anfray's own source."""
    return cache.key_of(cache.software_key(), processor().triple, processor().name, processor().flags)
