"""Where a loop computes a temporary and copies it over most of an array, it swaps two buffers instead.

The array gets a twin. The temporary is computed straight into the twin's window, and the two change roles where the
copy was. Outside the window they stay equal, as the loop's other writes go to both. The values return to the
array's own buffer when the loop ends, and before an error if the caller could look.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from anfray.kernels import arrays, form
from anfray.kernels.builder import Builder
from anfray.kernels.facts import INT64
from anfray.kernels.form import Block, Const, Handle, Value
from anfray.kernels.nests import Buffer, Nest, all_blocks, defines, inner_blocks, uses, written_pointer

_BORDER = 8  # How much narrower than the array the window may be along an axis of unknown length.


class _Twins(NamedTuple):
    owner: Value
    pointer: Value
    spare_owner: Value
    spare: Value

    def swapped(self) -> _Twins:
        return _Twins(self.spare_owner, self.spare, self.owner, self.pointer)


@dataclass(frozen=True)
class _CopyBack:
    block: Block
    nest: Nest
    read: form.Read
    write: form.Write


def swap_buffers(b: Builder, body: Block) -> None:
    for block in all_blocks(body):
        with b.scope() as rewritten:
            for statement in block.statements:
                swaps = []
                if isinstance(statement, form.Loop):
                    for copy in list(_copies(statement.body)):
                        if _may_swap(b, statement, copy):
                            swaps.append(_Swap(b, statement, copy))
                            swaps[-1].rewrite_loop()
                rewritten.statements.append(statement)
                for swap in swaps if isinstance(statement, form.Loop) and statement.results else ():
                    swap.restore(swap.final)
        block.statements = rewritten.statements


def _copies(block: Block) -> Iterator[_CopyBack]:
    for statement in block.statements:
        if isinstance(statement, form.If):
            yield from _copies(statement.then)
            yield from _copies(statement.otherwise)
        elif isinstance(statement, Nest):
            body = statement.sweeps[-1].body
            reads = {element.result: element for element in body if isinstance(element, form.Read)}
            for element in body:
                if isinstance(element, form.Write) and element.combine is None and element.value in reads:
                    yield _CopyBack(block, statement, reads[element.value], element)


def _items(statement: Any) -> Iterator[Any]:
    """The statement and all that it holds: statements, elements and exits."""
    yield statement
    if isinstance(statement, Nest):
        yield from statement.elements()
    for block in inner_blocks(statement):
        for inner in block.statements:
            yield from _items(inner)
        yield block.exit


def _handles(item: Any) -> Iterator[Value]:
    values = item.values if isinstance(item, form.Yield | form.Repeat) else uses(item)
    return (value for value in values if isinstance(value.kind, Handle))


def _writes_to(b: Builder, array: Buffer, statement: Any) -> list[Any]:
    return [item for item in _items(statement) if (pointer := written_pointer(item)) and b.buffers[pointer] is array]


def _may_swap(b: Builder, loop: form.Loop, copy: _CopyBack) -> bool:
    window, source = copy.write.access, copy.read.access
    array, temporary = b.buffers[window.pointer], b.buffers[source.pointer]
    if not temporary.fresh or array is temporary or not _covers_most(b, array, copy):
        return False
    changing = {*loop.parameters, *(value for item in _items(loop) for value in defines(item))}
    if not changing.isdisjoint((window.pointer, *window.strides, *copy.nest.extents)):
        return False

    # The temporary lives and dies in the copy's block, where nests use it just as the copy does.
    statements: list[Any] = copy.block.statements
    start = next((index for index, made in enumerate(statements) if temporary.root in defines(made)), len(statements))
    life = statements[start : statements.index(copy.nest) + 1]
    if [write for statement in life for write in _writes_to(b, array, statement)] != [copy.write]:
        return False
    alike = {
        element
        for nest in life
        if isinstance(nest, Nest) and nest.extents == copy.nest.extents
        for element in nest.elements()
        if isinstance(element, form.Read | form.Write)
        and (element.access.pointer, element.access.strides) == (temporary.root, source.strides)
    }

    for item in _items(loop):
        may_fail_or_look = isinstance(item, form.Call | form.Callback | form.Allocate) and item is not life[0]
        as_large = isinstance(item, Nest) and item is not copy.nest and len(item.extents) >= len(copy.nest.extents)
        if (may_fail_or_look and array.memory.visible) or (as_large and _writes_to(b, array, item)):
            return False
        for handle in _handles(item):
            buffer = b.buffers.get(handle)
            if (buffer is temporary and item not in alike) or handle in (array.owner, temporary.owner):
                return False
            if buffer is not None and buffer.may_overlap(array) and (buffer is not array or not _may_follow(item)):
                return False
    return True


def _may_follow(item: Any) -> bool:
    """Whether a use of the array can be pointed at either twin."""
    if isinstance(item, form.Write):
        return item.combine is None
    return isinstance(item, form.Compute | form.Load | form.Store | form.Read | form.Gather)


def _covers_most(b: Builder, array: Buffer, copy: _CopyBack) -> bool:
    if array.whole is None or array.root is b.null or array.whole.dtype != copy.write.value.kind:
        return False
    dims = {stride: dim for dim, stride in zip(array.whole.shape, array.whole.strides, strict=True) if dim is not b.one}
    if set(dims) != set(copy.write.access.strides):
        return False
    share = 1.0
    for extent, stride in zip(copy.nest.extents, copy.write.access.strides, strict=True):
        dim = dims[stride]
        if isinstance(dim, Const) and isinstance(extent, Const):
            share *= extent.value / dim.value
        elif not b.facts.at_most(dim, (b.facts.operands(extent, "max") or [extent])[0], _BORDER):
            return False
    return share >= 0.5


class _Swap:
    def __init__(self, b: Builder, loop: form.Loop, copy: _CopyBack) -> None:
        self.b, self.loop, self.copy = b, loop, copy
        self.array, self.temporary = b.buffers[copy.write.access.pointer], b.buffers[copy.read.access.pointer]
        self.window = copy.write.access
        self.final = self._new_twins()

    def _new_twins(self) -> _Twins:
        twins = _Twins(*map(self.b.value, (Handle.OWNER, Handle.POINTER) * 2))
        self.b.add_buffer(twins.owner, twins.pointer, self.array.memory)
        self.b.add_buffer(twins.spare_owner, twins.spare, self.array.memory)
        return twins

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

    def restore(self, twins: _Twins) -> None:
        self._copy_whole(self.array.root, twins.pointer, unless_at=self.array.root)

    def rewrite_loop(self) -> None:
        b, loop, whole = self.b, self.loop, self.array.whole
        assert whole is not None
        b.location = self.copy.nest.location
        spare = arrays.allocate(b, whole.dtype, whole.shape, whole.order, self.array.memory).pointer
        self._copy_whole(spare, self.array.root, unless_at=b.null)  # A dead array, which the loop will not touch.
        self.copy.nest.sweeps[-1].body.remove(self.copy.write)
        parameters = self._new_twins()
        loop.args += (self.array.owner, self.array.root, b.buffers[spare].owner, spare)
        loop.parameters += parameters
        last = self._rewrite(loop.body, parameters, own_loop=True)
        if isinstance(loop.body.exit, form.Yield):
            loop.body.exit.values += last
            loop.results += self.final

    def _moved(self, pointer: Value, root: Value) -> Value:
        """The place in the buffer at `root` that matches a pointer into the array."""
        offset = self.b.facts.operands(pointer, "offset")
        return root if offset is None else self.b.offset(self._moved(offset[0], root), offset[1])

    def _redirected(self, item: Any, twins: _Twins) -> list[Any]:
        """What replaces an element, a load or a store."""
        buffers = [self.b.buffers.get(handle) for handle in _handles(item)]
        if self.temporary in buffers:
            return [
                replace(item, access=form.Access(self._moved(self.window.pointer, twins.spare), self.window.strides))
            ]
        if self.array not in buffers:
            return [item]
        (pointer,) = _handles(item)
        roots = (twins.pointer, twins.spare) if isinstance(item, form.Write | form.Store) else (twins.pointer,)
        moved = [self._moved(pointer, root) for root in roots]
        if isinstance(item, form.Read | form.Write):
            return [replace(item, access=form.Access(place, item.access.strides)) for place in moved]
        return [replace(item, pointer=place) for place in moved]

    def _rewrite(self, block: Block, twins: _Twins, own_loop: bool) -> _Twins:
        """Returns the twins' roles at the end of the block."""
        b = self.b
        with b.scope() as rewritten:
            for statement in block.statements:
                if isinstance(statement, form.Load | form.Store):
                    replacements = self._redirected(statement, twins)
                    rewritten.statements += replacements
                    continue
                if isinstance(statement, Nest):
                    for sweep in statement.sweeps:
                        sweep.body = [new for old in sweep.body for new in self._redirected(old, twins)]
                        sweep.after = [new for old in sweep.after for new in self._redirected(old, twins)]
                    twins = twins.swapped() if statement is self.copy.nest else twins
                elif isinstance(statement, form.If):
                    twins = self._rewrite_if(statement, twins, own_loop)
                elif isinstance(statement, form.Loop):
                    self._rewrite(statement.body, twins, own_loop=False)
                elif isinstance(statement, form.Check) and self.array.memory.visible:
                    with b.scope() as failing:
                        self.restore(twins)
                        failing.statements.append(replace(statement, failed=b.true))
                    statement = form.If(statement.failed, failing, Block([], form.Yield(())), ())
                rewritten.statements.append(statement)
        block.statements = rewritten.statements
        if own_loop and isinstance(block.exit, form.Repeat):
            block.exit.values += twins
        return twins

    def _rewrite_if(self, statement: form.If, twins: _Twins, own_loop: bool) -> _Twins:
        ends = [(arm.exit, self._rewrite(arm, twins, own_loop)) for arm in inner_blocks(statement)]
        yields = [(exit, last) for exit, last in ends if isinstance(exit, form.Yield)]
        if all(last == twins for _, last in yields):
            return twins
        for exit, last in yields:
            exit.values += last
        merged = self._new_twins()
        statement.results += merged
        return merged
