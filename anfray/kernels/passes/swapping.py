"""Where a loop computes a temporary and copies it over most of an array, it swaps two buffers instead.

The array gets a twin. The temporary is computed straight into the twin's window, and the two change roles where the
copy was. Outside the window they stay equal, as the loop's other writes go to both. The values return to the
array's own buffer when the loop ends, and before an error if the caller could look.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from anfray.kernels import arrays, loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import Block, Const, Value
from anfray.kernels.nests import Buffer, Nest, all_blocks, defines, uses, written_pointer
from anfray.kernels.passes.loops import State, carry, handles, items, trip_statements

_MOST_TRIED = 16  # In one loop, as each try reads all of it.
_BORDER = 8  # How much narrower than the array the window may be along an axis of unknown length.


@dataclass(frozen=True)
class _CopyBack:
    block: Block
    nest: Nest
    read: loop_ir.Read
    write: loop_ir.Write


def swap_buffers(b: LoopBuilder, body: Block) -> None:
    for block in all_blocks(body):
        with b.scope() as rewritten:
            for statement in block.statements:
                endings = []
                if isinstance(statement, loop_ir.Loop):
                    for copy in list(_copies(statement.body))[:_MOST_TRIED]:
                        if _may_swap(b, statement, copy):
                            swap = _Swap(b, copy)
                            endings.append((swap, swap.rewrite_loop(statement)))
                rewritten.statements.append(statement)
                for swap, twins in endings:
                    if twins:
                        swap.restore(twins)
        block.statements = rewritten.statements


def _copies(body: Block) -> Iterator[_CopyBack]:
    for block, nest in trip_statements(body):
        elements = nest.sweeps[-1].body if isinstance(nest, Nest) else []
        reads = {element.result: element for element in elements if isinstance(element, loop_ir.Read)}
        for element in elements:
            if isinstance(element, loop_ir.Write) and element.combine is None and element.value in reads:
                yield _CopyBack(block, nest, reads[element.value], element)


def _writes_to(b: LoopBuilder, array: Buffer, statement: Any) -> list[Any]:
    return [item for item in items(statement) if (pointer := written_pointer(item)) and b.buffers[pointer] is array]


def _may_swap(b: LoopBuilder, loop: loop_ir.Loop, copy: _CopyBack) -> bool:
    window, source = copy.write.access, copy.read.access
    array, temporary = b.buffers[window.pointer], b.buffers[source.pointer]
    if copy.write not in copy.nest.sweeps[-1].body:  # Another swap has rewritten it.
        return False
    if not temporary.fresh or array is temporary or not _covers_most(b, array, copy):
        return False
    changing = {*loop.parameters, *(value for item in items(loop) for value in defines(item))}
    if not changing.isdisjoint((window.pointer, *window.strides, *copy.nest.extents)):
        return False

    # The temporary lives and dies in the copy's block, where nests use it just as the copy does.
    statements: list[Any] = copy.block.statements
    if not any(temporary.root in defines(statement) for statement in statements):
        return False
    life = statements[: statements.index(copy.nest) + 1]
    life = life[next(index for index, each in enumerate(life) if each is copy.nest or _writes_to(b, temporary, each)) :]
    if [write for statement in life for write in _writes_to(b, array, statement)] != [copy.write]:
        return False
    nests = (nest for nest in life if isinstance(nest, Nest) and nest.extents == copy.nest.extents)
    accesses = (x for nest in nests for x in nest.elements() if isinstance(x, loop_ir.Read | loop_ir.Write))
    alike = {x for x in accesses if (x.access.pointer, x.access.strides) == (temporary.root, source.strides)}

    # When one of these fails, the call's writes are dropped. So they are if there is no memory for what it sends.
    exchanges = [x for x in items(loop) if isinstance(x, loop_ir.Callback) and x.step.attrs.get("lockstep")]
    harmless = {temporary.root, *(value for each in exchanges for value in uses(each))}
    for item in items(loop):
        acts = isinstance(item, loop_ir.Call | loop_ir.Callback | loop_ir.Allocate)
        may_fail_or_look = acts and item not in exchanges and harmless.isdisjoint(defines(item))
        as_large = isinstance(item, Nest) and item is not copy.nest and _is_about_as_large(b, item, copy.nest)
        if (may_fail_or_look and array.memory.visible) or (as_large and _writes_to(b, array, item)):
            return False
        for handle in handles(item):
            buffer = b.buffers.get(handle)
            if (buffer is temporary and item not in alike) or handle in (array.owner, temporary.owner):
                return False
            if buffer is not None and buffer.may_overlap(array) and (buffer is not array or not _may_follow(item)):
                return False
    return True


def _is_about_as_large(b: LoopBuilder, nest: Nest, other: Nest) -> bool:
    most, least = (math.prod(b.facts.range(x)[end] for x in each.extents) for each, end in ((nest, 1), (other, 0)))
    return len(nest.extents) >= len(other.extents) and 4 * most > least


def _may_follow(item: Any) -> bool:
    """Whether a use of the array can be pointed at either twin."""
    if isinstance(item, loop_ir.Write):
        return item.combine is None
    return isinstance(item, loop_ir.Compute | loop_ir.Load | loop_ir.Store | loop_ir.Read | loop_ir.Gather)


def _covers_most(b: LoopBuilder, array: Buffer, copy: _CopyBack) -> bool:
    if array.whole is None or array.root is b.null or array.whole.dtype != copy.write.value.kind:
        return False
    dims = {stride: dim for dim, stride in zip(array.whole.shape, array.whole.strides, strict=True) if dim is not b.one}
    if set(dims) != set(copy.write.access.strides):
        return False
    share = 1.0
    for extent, stride in zip(copy.nest.extents, copy.write.access.strides, strict=True):
        dim = dims[stride]
        if isinstance(dim, Const) and (least := b.facts.range(extent)[0]) > 0:
            share *= least / dim.value
        elif not b.facts.at_most(dim, (b.facts.operands(extent, "max") or [extent])[0], _BORDER):
            return False
    return share >= 0.5


class _Swap:
    """The state that it carries is the owner and pointer of the twin in use, then those of the spare one."""

    def __init__(self, b: LoopBuilder, copy: _CopyBack) -> None:
        self.b, self.copy, self.window = b, copy, copy.write.access
        self.array, self.temporary = b.buffers[self.window.pointer], b.buffers[copy.read.access.pointer]

    def _copy_whole(self, to: Value, source: Value, unless_at: Value) -> None:
        b, whole = self.b, self.array.whole
        assert whole is not None
        to_array, from_array = (arrays.Array(whole.dtype, whole.shape, whole.strides, at) for at in (to, source))

        def copy() -> list[Value]:
            with arrays.nest_over(b, whole.shape, whole.order) as point:
                arrays.write(b, to_array, point, arrays.read(b, from_array, point))
            return []

        b.location = self.copy.nest.location
        b.branch(b.ne(*(b.compute("address", pointer, kind=INT64) for pointer in (source, unless_at))), copy, list)

    def restore(self, twins: State) -> None:
        self._copy_whole(self.array.root, twins[1], unless_at=self.array.root)

    def rewrite_loop(self, loop: loop_ir.Loop) -> State:
        b, array, whole = self.b, self.array, self.array.whole
        assert whole is not None
        b.location = self.copy.nest.location
        spare = arrays.allocate(b, whole.dtype, whole.shape, whole.order, array.memory).pointer
        self._copy_whole(spare, array.root, unless_at=b.null)  # The loop will not touch a dead array.
        self.copy.nest.sweeps[-1].body.remove(self.copy.write)
        return carry(b, loop, (array.owner, array.root, b.buffers[spare].owner, spare), array.memory, self._rewrite)

    def _moved(self, pointer: Value, root: Value) -> Value:
        """The place in the buffer at `root` that matches a pointer into the array."""
        offset = self.b.facts.operands(pointer, "offset")
        return root if offset is None else self.b.offset(self._moved(offset[0], root), offset[1])

    def _redirected(self, item: Any, current: Value, spare: Value) -> list[Any]:
        """What replaces an element, a load or a store."""
        buffers = [self.b.buffers.get(handle) for handle in handles(item)]
        if self.temporary in buffers:
            return [replace(item, access=loop_ir.Access(self._moved(self.window.pointer, spare), self.window.strides))]
        if self.array not in buffers:
            return [item]
        (pointer,) = handles(item)
        roots = (current, spare) if isinstance(item, loop_ir.Write | loop_ir.Store) else (current,)
        moved = [self._moved(pointer, root) for root in roots]
        if isinstance(item, loop_ir.Read | loop_ir.Write):
            return [replace(item, access=loop_ir.Access(place, item.access.strides)) for place in moved]
        return [replace(item, pointer=place) for place in moved]

    def _rewrite(self, statement: Any, twins: State) -> State:
        b, replacements = self.b, [statement]
        if isinstance(statement, loop_ir.Load | loop_ir.Store):
            replacements = self._redirected(statement, *twins[1::2])
        elif isinstance(statement, Nest):
            for sweep in statement.sweeps:
                for part in (sweep.body, sweep.after):
                    part[:] = [new for old in part for new in self._redirected(old, *twins[1::2])]
        elif isinstance(statement, loop_ir.Check) and self.array.memory.visible:
            with b.scope() as failing:
                self.restore(twins)
                failing.statements.append(replace(statement, failed=b.true))
            replacements = [loop_ir.If(statement.failed, failing, Block([], loop_ir.Yield(())), ())]
        b.statements += replacements
        return twins[2:] + twins[:2] if statement is self.copy.nest else twins
