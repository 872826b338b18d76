"""Compile plain Python and NumPy, control flow included, and run it on the devices that you name."""

from anfray import summary
from anfray.driver.jit import jit
from anfray.driver.load import load
from anfray.errors import CompileError, DeviceError
from anfray.observe.runtime import Runtime
from anfray.runtime import DeviceArray, Parameter
from anfray.targets import on

__all__ = ["CompileError", "DeviceArray", "DeviceError", "Parameter", "Runtime", "jit", "load", "on", "summary"]
