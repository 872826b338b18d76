"""Programs whose VM code only passes values to one segment and back, so that a call can do without the VM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from anfray.backends.device import Context, Runner
from anfray.ir.types import SCALAR_TYPES
from anfray.vm import instructions as i
from anfray.vm.machine import Machine
from anfray.vm.program import Program


class Wiring(NamedTuple):
    """Values are numbered: the program's inputs, then the constants, then what the segment computes."""

    runner: Runner | None  # None if there is nothing to compute.
    constants: Sequence[Any]
    taken: Sequence[int]  # By the segment.
    computed: int  # How many.
    outputs: Sequence[int]

    def run(self, context: Context, *inputs: Any) -> tuple[Any, ...]:
        values = [*inputs, *self.constants]
        if self.runner:
            values += self.runner(context, *[values[at] for at in self.taken])
        return tuple([values[at] for at in self.outputs])


def wiring_of(program: Program, runners: Sequence[Runner]) -> Wiring | None:
    """Besides direct programs, it covers those that leave an array unused, which must not be sent anywhere."""
    count = len(program.inputs)
    if program.resident_outputs or program.mesh:
        return None
    if program.direct:
        return Wiring(runners[0], (), range(count), len(program.outputs), range(count, count + len(program.outputs)))
    constants = [each.value for each in program.code if isinstance(each, i.Push)]
    if len(runners) > 1 or not all(each is None or type(each) in SCALAR_TYPES for each in constants):
        return None
    machine, wiring = Machine(program.code, range(count)), Wiring(None, constants, (), 0, ())
    constant_numbers, first_computed = iter(range(count, count + len(constants))), count + len(constants)
    for instruction, following in zip(program.code, program.code[1:], strict=False):
        if isinstance(instruction, i.Push):
            machine.stack.append(next(constant_numbers))
        elif isinstance(instruction, i.External):
            taken, computed = machine.take(instruction, instruction.inputs), program.segments[0].unit.entry.results
            wiring = wiring._replace(runner=runners[0], taken=taken, computed=len(computed))
            machine.stack += range(first_computed, first_computed + len(computed))
        elif isinstance(instruction, i.Tuple) and isinstance(following, i.Return) and following.value == -1:
            return wiring._replace(outputs=machine.take(instruction, instruction.items))
        elif not isinstance(instruction, i.PadStack):
            break
    return None
