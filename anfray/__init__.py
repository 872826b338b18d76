"""Compile plain Python and NumPy, control flow included, and run it on the devices that you name."""

from anfray import summary
from anfray.driver.jit import jit
from anfray.errors import CompileError, DeviceError
from anfray.runtime import DeviceArray, Parameter, Runtime
from anfray.targets import on

__all__ = ["CompileError", "DeviceArray", "DeviceError", "Parameter", "Runtime", "jit", "on", "summary"]
