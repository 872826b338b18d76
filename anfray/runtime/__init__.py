"""Runs linked programs, in this process or on Ray actors. Importing it imports neither Ray nor a backend."""

from anfray.runtime.arrays import DeviceArray, Parameter
from anfray.runtime.invocation import Compiled, Invocation
from anfray.runtime.runtime import Runtime, current, current_remap, devices_of, run_here

__all__ = [
    "Compiled",
    "DeviceArray",
    "Invocation",
    "Parameter",
    "Runtime",
    "current",
    "current_remap",
    "devices_of",
    "run_here",
]
