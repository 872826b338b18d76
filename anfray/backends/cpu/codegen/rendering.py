"""What all the functions of one rendered module share."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from anfray.backends.cpu.codegen.callbacks import Callbacks
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule
from anfray.backends.cpu.codegen.kernel import RenderedKernel, render_kernel
from anfray.backends.cpu.codegen.marks import Marks
from anfray.backends.cpu.codegen.schedule import KernelSchedule
from anfray.backends.cpu.codegen.shared_trips import Lanes
from anfray.backends.cpu.failures import Site
from anfray.kernels import loop_ir


@dataclass
class Rendering:
    callbacks: Callbacks
    module: LlvmModule = field(default_factory=LlvmModule)
    sites: list[Site] = field(default_factory=list)  # By status, from FIRST_SITE.
    loops: list[str] = field(default_factory=list)  # The names of those that tell their progress.
    rare_parts: dict[loop_ir.Value, loop_ir.Value] = field(default_factory=dict)
    idle: set[loop_ir.Value] = field(default_factory=set)  # Parameters that are not passed.
    launches: Counter[loop_ir.Kernel] = field(default_factory=Counter)
    marks: Marks | None = None  # If the unit is profiled.
    has_crews: bool = False  # Whether any loop's trips may be shared among threads.
    lanes: dict[loop_ir.Loop, Lanes] = field(default_factory=dict)
    functions: dict[loop_ir.Function, LlvmFunction] = field(default_factory=dict)
    schedules: dict[loop_ir.Kernel, KernelSchedule] = field(default_factory=dict)
    kernels: dict[tuple[loop_ir.Kernel, bool], RenderedKernel] = field(default_factory=dict)

    def schedule(self, kernel: loop_ir.Kernel) -> KernelSchedule:
        if kernel not in self.schedules:
            self.schedules[kernel] = KernelSchedule(kernel)
        return self.schedules[kernel]

    def kernel(self, kernel: loop_ir.Kernel, in_pieces: bool) -> RenderedKernel:
        if (kernel, in_pieces) not in self.kernels:
            self.kernels[kernel, in_pieces] = render_kernel(self.module, self.schedule(kernel), in_pieces)
        return self.kernels[kernel, in_pieces]
