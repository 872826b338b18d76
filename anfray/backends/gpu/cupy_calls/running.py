"""Running a covered step on the card's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cupy
import cupyx
import numpy as np

from anfray.api.errors import DeviceError
from anfray.backends.gpu.cupy_calls import fourier, linalg
from anfray.ir.operation import Role
from anfray.vm.sunk import Step

FEW = 4096  # With fewer elements, NumPy on copies should take less time than CuPy's dozen launches.


def run(step: Step, args: Sequence[Any]) -> Any:
    """The step's one result, or None if it is left to NumPy."""
    sizes = [arg.size for arg in args if isinstance(arg, cupy.ndarray)]
    if sum(sizes) < FEW or 0 in sizes:
        return None
    try:
        try:
            return _attempt(step, args)
        except RuntimeError:  # cuFFT's plans and cuSOLVER's handles cannot take the memory that lies idle in the pool.
            cupy.get_default_memory_pool().free_all_blocks()
        return _attempt(step, args)
    except (ImportError, RuntimeError) as error:
        raise DeviceError(f"CuPy could not run {step.op.title_with(step.attrs)}: {error}") from None


def _attempt(step: Step, args: Sequence[Any]) -> Any:
    if step.op.role is Role.LIBRARY:
        return fourier.transform(step.attrs["call"], args)
    try:
        with cupyx.errstate(linalg="raise"):  # Otherwise CuPy ignores what cuSOLVER reports.
            return linalg.run(step.op, *args, **step.attrs)
    except np.linalg.LinAlgError:
        return None
