"""Joins products of one matrix with vectors, and the kernels between them, so that the matrix is fetched once.

It comes last, since nothing else looks inside a SharedPass.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.loop_ir import Block, Const, Value, VectorProduct, View
from anfray.kernels.nests import defines, uses

_LOOKED_AHEAD = 60  # Statements.
_MOVABLE = loop_ir.Compute | loop_ir.Allocate | loop_ir.Reserve | loop_ir.Check | loop_ir.Retain


class _Use(NamedTuple):
    pointer: Value
    writes: bool
    stride: Value | None  # From one row's element to the next one's. None if any row may use any element.


def share_passes(b: LoopBuilder, block: Block) -> None:
    statements, index = block.statements, 0
    while index < len(statements):
        if b.has_routine(loop_ir.SHARED_PASS) and (found := _as_product(b, statements[index])):
            taken, replacements = _joined(b, *found, statements[index + 1 : index + _LOOKED_AHEAD])
            if taken:
                statements[index : index + 1 + taken] = replacements
        index += 1


def _as_product(b: LoopBuilder, statement: Any) -> tuple[View, VectorProduct] | None:
    if not isinstance(statement, loop_ir.Routine) or statement.name != "matmul":
        return None
    out, left, right = statement.views
    if len(out.shape) != 2 or out.dtype.kind != "f" or b.one not in out.shape:
        return None
    if out.shape[1] is not b.one:
        out, left, right = map(_transposed, (out, right, left))
    out, vector = (View(x.owner, x.pointer, x.dtype, x.shape[:1], x.strides[:1]) for x in (out, right))
    for matrix, by_rows in (left, True), (_transposed(left), False):
        if b.known(matrix.strides[1]) == matrix.dtype.itemsize and b.one not in matrix.shape:
            return matrix, VectorProduct(statement, out, vector, by_rows)
    return None


def _transposed(view: View) -> View:
    return View(view.owner, view.pointer, view.dtype, view.shape[::-1], view.strides[::-1])


def _joined(b: LoopBuilder, matrix: View, first: VectorProduct, later: list[Any]) -> tuple[int, list[Any]]:
    """How many of the later statements a pass takes in, and what replaces them and the first."""
    before: list[Any] = []
    after: list[Any] = []
    stages: list[VectorProduct | loop_ir.Launch] = [first]
    used, unknown, best = _uses_of(matrix, first), set[Value](), (0, list[Any]())
    for count, statement in enumerate(later, 1):
        waits = not unknown.isdisjoint(uses(statement))
        if isinstance(statement, loop_ir.Release) or (waits and isinstance(statement, loop_ir.Compute)):
            after.append(statement)
            unknown.update(defines(statement))
            continue
        if waits:
            break
        if isinstance(statement, _MOVABLE):
            if isinstance(statement, loop_ir.Check) and any(
                x.writes and b.buffers[x.pointer].memory.visible for x in used
            ):
                break
            before.append(statement)
            continue
        if (stage := _as_stage(b, matrix, statement)) is None:
            break
        own = _uses_of(matrix, stage)
        if any(_clash(b, x, y) for x in used for y in own):
            break
        used += own
        stages.append(stage)
        unknown.update(defines(statement))
        if isinstance(stage, VectorProduct):
            best = count, [*before, loop_ir.SharedPass(matrix, tuple(stages), first.routine.location), *after]
    return best


def _as_stage(b: LoopBuilder, matrix: View, statement: Any) -> VectorProduct | loop_ir.Launch | None:
    if not isinstance(statement, loop_ir.Launch):
        other, product = _as_product(b, statement) or (matrix, None)
        is_same = (other.pointer, other.shape, other.strides) == (matrix.pointer, matrix.shape, matrix.strides)
        return product if is_same else None
    kernel = statement.kernel
    args, (sweep, *later) = dict(zip(kernel.parameters, statement.args, strict=True)), kernel.sweeps
    if later or sweep.after or [args.get(extent, extent) for extent in kernel.extents] != [matrix.shape[0]]:
        return None
    for element in sweep.body:
        is_reducing = isinstance(element, loop_ir.Write) and element.access.strides[0] is b.zero
        if is_reducing or isinstance(element, loop_ir.Fold | loop_ir.Tally):
            return None
    return statement


def _uses_of(matrix: View, stage: VectorProduct | loop_ir.Launch) -> list[_Use]:
    if isinstance(stage, VectorProduct):
        out, vector = stage.out, stage.vector
        return [
            _Use(matrix.pointer, False, None),
            _Use(out.pointer, True, out.strides[0] if stage.by_rows else None),
            _Use(vector.pointer, False, None if stage.by_rows else vector.strides[0]),
        ]
    args, found = dict(zip(stage.kernel.parameters, stage.args, strict=True)), []
    for element in stage.kernel.sweeps[0].body:
        if isinstance(element, loop_ir.Gather):
            found.append(_Use(args.get(element.pointer, element.pointer), False, None))
        elif isinstance(element, loop_ir.Read | loop_ir.Write):
            pointer, stride = (args.get(value, value) for value in (element.access.pointer, *element.access.strides))
            found.append(_Use(pointer, isinstance(element, loop_ir.Write), stride))
    return found


def _clash(b: LoopBuilder, x: _Use, y: _Use) -> bool:
    """Whether one row may use what another writes."""
    first, second = b.buffers[x.pointer], b.buffers[y.pointer]
    # A result that was written in place has the owner, and the address, of the temporary that it replaced.
    are_one = first.owner is second.owner and not isinstance(first.owner, Const)
    if not (x.writes or y.writes) or not (are_one or first.may_overlap(second)):
        return False
    start_together = x.pointer is y.pointer or (are_one and x.pointer is first.root and y.pointer is second.root)
    return not (start_together and x.stride is y.stride and x.stride not in (None, b.zero))
