"""Steps that have no lowering, but that the CPU can still run without the interpreter.

Each family's module registers writers with `@native`. A writer covers the usual case. For any other, such as an
argument that makes the step raise, it jumps to the step's meaning in Python, so no error is worded twice.
"""

from anfray.backends.cpu.natives.registry import writer_for

__all__ = ["writer_for"]
