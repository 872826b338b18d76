"""The CPU backend: loop IR rendered as LLVM text, compiled for the host, and entered from Python."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from anfray.backends.cpu.cores import available_cores
from anfray.backends.device import HostMemoryDevice, Runner
from anfray.ir.operation import Operation, Role
from anfray.ir.types import Type
from anfray.ops.host import fail, on_host
from anfray.partition.abilities import Abilities
from anfray.vm.sunk import Unit


def has_routine(name: str) -> bool:
    from anfray.kernels.loop_ir import OPTIONAL

    if name in OPTIONAL:  # Every program asks, and few need the routines.
        return True
    from anfray.backends.cpu import blas
    from anfray.backends.cpu.routines.catalog import ROUTINES

    return blas.find() is not None if name == "add_product" else name in ROUTINES


def _calls_numpy(op: Operation, args: Sequence[Type], result: Type, attrs: Mapping[str, Any]) -> bool:
    from anfray.backends.cpu.natives import writer_for
    from anfray.kernels import OperationUse, lowering_for

    use = OperationUse(op, args, result, attrs)
    if op in (on_host, fail) or (op.role is Role.LIBRARY and not attrs["call"].listed):
        return False
    return not (lowering_for(use, has_routine) or writer_for(use))


ABILITIES = Abilities(calls_numpy=_calls_numpy)


class CpuDevice(HostMemoryDevice):
    cores: int

    def __init__(self, cores: int) -> None:
        self.cores = cores

    def compile(self, unit: Unit) -> Runner:
        from anfray.backends.cpu.runner import compile_unit

        return compile_unit(unit, self.cores)


def open_device(index: int, cores: int | None = None) -> CpuDevice:
    """By default, large kernels use every core that the process can keep busy."""
    if cores is None:
        return CpuDevice(available_cores())
    if operator.index(cores) < 1:
        raise ValueError(f"a CPU device needs at least one core, got {cores}")
    from anfray.backends.cpu import blas

    blas.limit_threads(cores)
    return CpuDevice(cores)
