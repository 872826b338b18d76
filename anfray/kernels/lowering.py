"""The passes from the sunk form to machine form, in order."""

from __future__ import annotations

from anfray.ir.nesting import room_to_recurse
from anfray.kernels import form
from anfray.kernels.closing import Closing
from anfray.kernels.fusion import fuse
from anfray.kernels.hoisting import hoist_arithmetic, reuse_array_work
from anfray.kernels.in_place import write_in_place
from anfray.kernels.nests import all_blocks, values_of
from anfray.kernels.ownership import ENTRY_SLOTS, RECURSIVE_SLOTS, Counting, reserve_slots
from anfray.kernels.recurrences import carry_recurrences
from anfray.kernels.swapping import swap_buffers
from anfray.kernels.sweep import bodies, sweep
from anfray.kernels.translation import Translation
from anfray.kernels.widening import widen_loops
from anfray.vm.sunk import Unit


def _blocks(module: form.Module) -> list[form.Block]:
    return [block for body in bodies(module) for block in all_blocks(body)]


@room_to_recurse()
def lower(unit: Unit) -> form.Module:
    translation = Translation(unit)
    module, b = translation.module(), translation.b
    sweep(module, b.buffers)
    for block in _blocks(module):
        fuse(block, b.buffers, b.zero)
    sweep(module, b.buffers)
    for body in bodies(module):
        hoist_arithmetic(body)
        swap_buffers(b, body)
        reuse_array_work(b, body)
        widen_loops(b, body)
        carry_recurrences(b, body)
        hoist_arithmetic(body)
    sweep(module, b.buffers)
    closing = Closing(b)
    for block in _blocks(module):
        write_in_place(b, block)
        closing.close(block)

    # The outputs leave the body as a function's results would.
    ends = module.body.exit is not None
    if ends:
        module.body.exit = form.Yield(tuple(value for box in module.outputs for value in values_of(box)))
    for body in bodies(module):
        reserve_slots(body, ENTRY_SLOTS if body is module.body else RECURSIVE_SLOTS)
        Counting(b.buffers).count(body, {}, {})
    if ends:
        module.body.exit = form.Yield(())
    return module
