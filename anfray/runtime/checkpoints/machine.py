"""The VM's state as plain data. What lies on devices appears in it by number."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from anfray.ir.types import SCALAR_TYPES
from anfray.vm import instructions as i
from anfray.vm.machine import Closure, Devices, Run
from anfray.vm.program import Program, Segment

Pause: TypeAlias = Callable[["PausingRun", Segment, list[Any]], None]


class PausingRun(Run):
    """Calls `pause(run, segment, inputs)` before each External. Only there may it be described."""

    def __init__(self, program: Program, inputs: list[Any], devices: Devices, depth_limit: int, pause: Pause) -> None:
        super().__init__(program, inputs, devices, depth_limit)
        self._pause, self._depth_limit = pause, depth_limit

    def external(self, instruction: i.External) -> None:
        self._pause(self, self.segments[instruction.segment], [self.stack[slot] for slot in instruction.inputs])
        super().external(instruction)

    def describe(self, number_of: Callable[[Any], int]) -> dict[str, Any]:
        pushed = {id(each.value): place for place, each in enumerate(self.code) if type(each) is i.Push}

        def spell(item: Any) -> tuple[Any, ...]:
            if item is None or type(item) in SCALAR_TYPES:
                return "scalar", item
            if type(item) is tuple:
                return "tuple", *map(spell, item)
            if type(item) is Closure:
                return "closure", item.address, *map(spell, item.bound)
            return ("pushed", pushed[id(item)]) if id(item) in pushed else ("value", number_of(item))

        assert self.pc is not None
        return {"pc": self.pc - 1, "stack": [spell(item) for item in self.stack], "returns": self.returns}

    def resume(self, state: Mapping[str, Any], values: Mapping[int, Any]) -> None:
        def read(spelt: tuple[Any, ...]) -> Any:
            form, *parts = spelt
            if form == "tuple":
                return tuple(map(read, parts))
            if form == "closure":
                return Closure(parts[0], tuple(map(read, parts[1:])))
            if form == "pushed":
                return self.code[parts[0]].value
            return values[parts[0]] if form == "value" else parts[0]

        self.pc, self.stack, self.returns = state["pc"], [read(item) for item in state["stack"]], state["returns"]
        self.calls_left = self._depth_limit - sum(counted for _, counted in self.returns)
