"""The VM's instructions. Slots are offsets from the top of the stack (-1) when the instruction starts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from anfray.errors import Location
from anfray.ir.primitive import Primitive


@dataclass(frozen=True, slots=True)
class Instruction:
    def __str__(self) -> str:
        shown = [getattr(self, field.name) for field in fields(self) if field.repr]
        return " ".join([type(self).__name__, *(str(value) for value in shown if value not in (None, (), {}))])
