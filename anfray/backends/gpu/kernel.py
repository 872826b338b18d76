"""CUDA source, loaded on the current card. Its entry takes one parameter."""

from __future__ import annotations

import ctypes

import cupy
from cupy.cuda import driver

from anfray.backends.gpu import nvrtc
from anfray.backends.gpu.codegen.program import ENTRY


class LoadedKernel:
    def __init__(self, text: str, threads: int, architecture: str) -> None:
        self._module = cupy.cuda.function.Module()
        self._module.load(nvrtc.machine_code(text, architecture))
        self._function: int = self._module.get_function(ENTRY).ptr
        self._threads = threads

    def address_of(self, variable: str) -> int:
        return int(self._module.get_global_var(variable))

    def blocks_per_processor(self) -> int:
        return int(driver.occupancyMaxActiveBlocksPerMultiprocessor(self._function, self._threads, 0))

    def launch(self, blocks: int, parameter: ctypes.Array[ctypes.c_char], stream: int) -> None:
        """CUDA has copied the parameter by the time this returns."""
        address = ctypes.c_void_p(ctypes.addressof(parameter))
        args = self._function, blocks, 1, 1, self._threads, 1, 1, 0, stream, ctypes.addressof(address)
        if blocks == 1:
            driver.launchKernel(*args, 0)
        else:  # Blocks wait for one another, so all must be on the card at once. This makes sure of that.
            driver.launchCooperativeKernel(*args)
