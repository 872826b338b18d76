"""The passes from the sunk form to loop IR, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anfray.ir.compiling import compiling
from anfray.ir.operation import never
from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.nests import all_blocks, all_statements
from anfray.kernels.passes.bands import run_loops_in_bands
from anfray.kernels.passes.closing import Closing
from anfray.kernels.passes.columns import interchange_column_loops
from anfray.kernels.passes.distribution import distribute_loops
from anfray.kernels.passes.fusion import fuse
from anfray.kernels.passes.hoisting import hoist_arithmetic, reuse_array_work
from anfray.kernels.passes.in_place import write_in_place
from anfray.kernels.passes.ownership import ENTRY_SLOTS, RECURSIVE_SLOTS, Counting, reserve_slots
from anfray.kernels.passes.recurrences import carry_recurrences
from anfray.kernels.passes.scaled_products import fold_into_products
from anfray.kernels.passes.shared_passes import share_passes
from anfray.kernels.passes.shared_trips import share_trips
from anfray.kernels.passes.swapping import swap_buffers
from anfray.kernels.passes.sweep import sweep
from anfray.kernels.passes.widening import widen_loops
from anfray.kernels.passes.zeroing import settle_zeros
from anfray.kernels.translation.statements import translate
from anfray.vm.sunk import Unit, UsualShape


@compiling()
def lower(
    unit: Unit,
    usual_shapes: Sequence[UsualShape] = (),
    has_routine: Callable[[str], bool] = never,
    allocator_zeroes: bool = False,
    has_big_ints: bool = True,
) -> loop_ir.Module:
    module, b = translate(unit, usual_shapes, has_routine, has_big_ints)
    closing = Closing(b)
    for body in (module.body, *(function.body for function in module.functions)):
        _optimize(b, body, is_recursive=body is not module.body)
        for block in all_blocks(body):
            write_in_place(b, block)
            settle_zeros(b, block, allocator_zeroes)
            closing.close(block)
        reserve_slots(body, ENTRY_SLOTS if body is module.body else RECURSIVE_SLOTS)
        Counting(b.buffers).count(body, {}, {})
        for block in all_blocks(body):
            share_passes(b, block)
    if module.body.exit is not None:
        # The passes saw the outputs as the body's results.
        module.body.exit = loop_ir.Yield(())
    return module


def _optimize(b: LoopBuilder, body: loop_ir.Block, is_recursive: bool) -> None:
    sweep(body, b.buffers)
    for block in all_blocks(body):
        fuse(block, b.buffers, b.zero)
    sweep(body, b.buffers)
    for block in all_blocks(body):
        fold_into_products(b, block)
    if any(isinstance(statement, loop_ir.Loop) for statement in all_statements(body)):
        hoist_arithmetic(body)
        swap_buffers(b, body)
        reuse_array_work(b, body)
        interchange_column_loops(b, body)
        run_loops_in_bands(b, body)
        widen_loops(b, body)
        carry_recurrences(b, body)
        hoist_arithmetic(body)
        sweep(body, b.buffers)
        distribute_loops(b, body, is_recursive)
        share_trips(b, body, is_recursive)
        hoist_arithmetic(body)
        sweep(body, b.buffers)
