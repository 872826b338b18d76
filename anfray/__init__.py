"""Compile plain Python and NumPy, control flow included, and run it on the devices that you name."""

import sys

if sys.platform == "win32":
    raise ImportError(
        "anfray does not run on Windows: its native code and its runtime need POSIX threads, memory maps and file "
        "locks.\nTry: Linux under WSL 2."
    )
if "t" in sys.abiflags:
    raise ImportError(
        "anfray does not run on free-threaded Python: its native code counts on the GIL as it reads and writes lists, "
        "dicts and random generators.\nTry: the usual build of this Python."
    )

from anfray.api import summary
from anfray.api.custom_gradients import custom_vjp, stop_gradient
from anfray.api.errors import CompileError, DeviceError, PerformanceWarning
from anfray.api.targets import on
from anfray.driver.gradient import grad, hessian, jacobian, value_and_grad
from anfray.driver.jit import jit, load
from anfray.driver.vmap import vmap
from anfray.observe.runtime import Runtime
from anfray.runtime import DeviceArray, Parameter
from anfray.runtime.checkpoints.reading import read_checkpoint

__all__ = [
    "CompileError",
    "DeviceArray",
    "DeviceError",
    "Parameter",
    "PerformanceWarning",
    "Runtime",
    "custom_vjp",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "load",
    "on",
    "read_checkpoint",
    "stop_gradient",
    "summary",
    "value_and_grad",
    "vmap",
]
