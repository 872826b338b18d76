"""Which lines of the source a statement of loop IR stands for, in a unit that is profiled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from anfray.api.errors import Location
from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Value
from anfray.kernels.nests import Nest, defines

_SIMPLE = {"add", "sub", "mul", "neg", "abs", "min", "max", "fma", "muladd", "select", "cast", "offset"}
_SIMPLE |= {"and", "or", "xor", "not", "shl", "shr", "eq", "lt", "le"}
_OF_MEMORY, _OF_DIVISION, _OF_FUNCTION = 3, 4, 16  # Rough cycles for a vector.


def shares_of(nest: Nest, lines: Mapping[Value, Location]) -> tuple[tuple[Location, float], ...]:
    """The lines that have been fused into it, each with an estimate of its part of the time."""
    cycles = Counter[Location]()
    for element in nest.elements():
        value = element.value if isinstance(element, loop_ir.Write) else next(iter(defines(element)), None)
        cycles[lines.get(value, nest.location) if value else nest.location] += _cycles(element)
    return tuple((line, own / cycles.total()) for line, own in cycles.items()) or ((nest.location, 1.0),)


def _cycles(element: Any) -> int:
    if not isinstance(element, loop_ir.Compute):
        return _OF_FUNCTION if isinstance(element, loop_ir.Fold) else _OF_MEMORY
    return 1 if element.op in _SIMPLE else _OF_DIVISION if element.op in ("div", "sqrt") else _OF_FUNCTION
