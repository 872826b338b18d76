"""Compares `abs(z)` with a constant without taking the square root. The answer is the same, bit for bit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from anfray.backends.cpu import host
from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.kernels import loop_ir
from anfray.kernels.nests import uses

_LIMITS = 1e-9, 1e9  # Far from where a square could overflow or lose bits.


def only_compared(sweeps: Sequence[loop_ir.Sweep]) -> dict[loop_ir.Value, float]:
    """Each `hypot` that is only tested to be under a constant, with the least sum of squares that fails the test."""
    users = Counter(value for sweep in sweeps for element in (*sweep.body, *sweep.after) for value in uses(element))
    found = {}
    for sweep in sweeps if host.processor().fma else ():
        computes = [each for each in sweep.body if isinstance(each, loop_ir.Compute)]
        radii = {each.result for each in computes if each.op == "hypot" and users[each.result] == 1}
        for test in computes:
            limit = test.args[-1]
            is_test = test.op in ("lt", "le") and test.args[0] in radii
            if is_test and isinstance(limit, loop_ir.Const) and _LIMITS[0] < limit.value < _LIMITS[1]:
                found[test.args[0]] = _least_failing(limit, test.op)
    return found


def _least_failing(limit: loop_ir.Const, op: str) -> float:
    assert not isinstance(limit.kind, loop_ir.Handle)
    radius = limit.kind.type(limit.value)
    square = radius * radius * (1 - 4 * np.finfo(limit.kind).eps)
    while np.sqrt(square) < radius or (op == "le" and np.sqrt(square) == radius):
        square = np.nextafter(square, limit.kind.type(np.inf))
    return float(square)


def squared(x: LlvmValue, y: LlvmValue) -> LlvmValue:
    """As the vector form of `hypot` has it."""
    return x.function.intrinsic("fma", x, x, y * y)
