"""Merges the nests of a block. Each waits, moving down past independent statements, for later ones to join it.

A read of what the nest has just written takes the written value instead. If that was the buffer's only reader,
sweeping then removes the write and the buffer. A check that may wait moves down with the nest whose result it tests.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Block, Value
from anfray.kernels.nests import Buffer, Nest, Touch, defines, reductions_in, substitute, uses

_MAX_WAITING = 8
_MAX_ELEMENTS = 400
_MAX_TOUCHES = 48
# Work that is done once a row is not vectorised, so the C library's functions keep a nest of their own.
_SLOW_NAMES = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
_SLOW_IN_SCALARS = frozenset((*_SLOW_NAMES.split(), "pow"))


class _Group:
    def __init__(self, nest: Nest, zero: Value) -> None:
        self.nest = Nest(nest.extents, nest.location)
        self.zero = zero
        self.results: set[Value] = set()
        self.checks: list[loop_ir.Check] = []  # Of its results. They follow it.
        self.size = 0
        self.written: dict[Any, tuple[loop_ir.Write, list[loop_ir.Element]]] = {}
        self.computed: dict[Any, Value] = {}  # In the last sweep's body. An earlier sweep's value costs a row buffer.
        self.row_values: set[Value] = set()  # Those that exist only once the last sweep is over.
        self.add(nest)

    def depends(self, values: Sequence[Value], touches: Sequence[Touch]) -> bool:
        """Whether a statement must come after the group."""
        conflicts = (touch.conflicts(own) for touch in touches for own in self.nest.touches)
        return not self.results.isdisjoint(values) or any(conflicts) or self._must_check_before(touches)

    def _must_check_before(self, touches: Sequence[Touch]) -> bool:
        return bool(self.checks) and _writes_visibly(touches)

    def accepts(self, nest: Nest, used: Sequence[Value]) -> bool:
        if self.size > _MAX_ELEMENTS or len(self.nest.touches) > _MAX_TOUCHES or not self.results.isdisjoint(used):
            return False
        if self._must_check_before(nest.touches):
            return False
        return all(t.aligned(own) or not t.conflicts(own) for t in nest.touches for own in self.nest.touches)

    def as_row_work(self, nest: Nest) -> Nest | None:
        """A nest over the group's rows, as work to do after each."""
        (only,) = nest.sweeps
        if nest.extents != self.nest.extents[:-1] or not self.row_values or not all(map(_suits_a_row, only.body)):
            return None
        after = [substitute(element, lambda value: value) for element in only.body]
        for element in after:
            if isinstance(element, loop_ir.Read | loop_ir.Write):
                element.access.strides += (self.zero,)
        touches = [
            Touch(buffer, writes, footprint and footprint._replace(strides=(*footprint.strides, self.zero)))
            for buffer, writes, footprint in nest.touches
        ]
        return Nest(self.nest.extents, nest.location, [loop_ir.Sweep([], after)], touches)

    def add(self, nest: Nest) -> None:
        (only,) = nest.sweeps
        forwarded = (self.written.get(_place(e)) for e in only.body if isinstance(e, loop_ir.Read))
        if any(found and found[0].value in self.row_values for found in forwarded):
            self.nest.sweeps.append(loop_ir.Sweep([]))
            self.computed, self.row_values = {}, set()
        last = self.nest.sweeps[-1]
        renamed: dict[Value, Value] = {}
        for element in only.body:
            self._place(substitute(element, lambda v: renamed.get(v, v)), last.body, self.computed, renamed)
        for element in only.after:
            self._place(substitute(element, lambda v: renamed.get(v, v)), last.after, {}, renamed)
            self.row_values.update(defines(element))
        self.nest.touches += [touch for touch in nest.touches if touch not in self.nest.touches]

    def _place(self, element: Any, into: list[loop_ir.Element], computed: dict[Any, Value], renamed: Any) -> None:
        key: Any = None
        if isinstance(element, loop_ir.Write) and element.combine is None:
            if (earlier := self.written.get(_place(element))) is not None:
                earlier[1].remove(earlier[0])
            self.written[_place(element)] = (element, into)
        elif isinstance(element, loop_ir.Read):
            key = _place(element)
            if key in self.written:
                renamed[element.result] = self.written[key][0].value
                return
        elif isinstance(element, loop_ir.Compute):
            key = (element.op, element.result.kind, element.args)
        for reduce in reductions_in([element]):
            (self.row_values if reduce.per_row else self.results).add(reduce.result)
        if key is not None and computed.setdefault(key, element.result) is not element.result:
            renamed[element.result] = computed[key]
            return
        into.append(element)
        self.size += 1


def _writes_visibly(touches: Sequence[Touch]) -> bool:
    return any(touch.writes and touch.buffer.memory.visible for touch in touches)


def _place(element: loop_ir.Read | loop_ir.Write) -> Any:
    value = element.result if isinstance(element, loop_ir.Read) else element.value
    return element.access.pointer, element.access.strides, value.kind


def _suits_a_row(element: loop_ir.Element) -> bool:
    if isinstance(element, loop_ir.Compute):
        return element.op not in _SLOW_IN_SCALARS
    return isinstance(element, loop_ir.Read) or (isinstance(element, loop_ir.Write) and element.combine is None)


def _touches(statement: Any, buffers: Mapping[Value, Buffer]) -> list[Touch]:
    if isinstance(statement, loop_ir.Load | loop_ir.Store):
        return [Touch(buffers[statement.pointer], isinstance(statement, loop_ir.Store))]
    if isinstance(statement, loop_ir.Routine):
        return [Touch(buffers[view.pointer], index == 0) for index, view in enumerate(statement.views)]
    return []


def fuse(block: Block, buffers: Mapping[Value, Buffer], zero: Value) -> None:
    done: list[Any] = []
    waiting: list[_Group] = []  # None depends on another.

    def emit(groups: Sequence[_Group]) -> None:
        for group in groups:
            waiting.remove(group)
            done.extend((group.nest, *group.checks))

    def place(nest: Nest) -> None:
        used = [*nest.extents, *(value for element in nest.elements() for value in uses(element))]
        needed = [group for group in waiting if group.depends(used, nest.touches)]
        for group in needed + waiting:
            joining = nest if nest.extents == group.nest.extents else group in needed and group.as_row_work(nest)
            if joining and group.accepts(joining, used):
                emit([other for other in needed if other is not group])
                group.add(joining)
                return
        emit(needed)
        waiting.append(_Group(nest, zero))
        emit(waiting[:-_MAX_WAITING])

    for statement in block.statements:
        if isinstance(statement, Nest):
            place(statement)
            continue
        if isinstance(statement, loop_ir.If | loop_ir.Loop | loop_ir.Call | loop_ir.Callback):
            emit(waiting[:])
        elif waiting:
            values, touches = uses(statement), _touches(statement, buffers)
            if isinstance(statement, loop_ir.Check):
                emit([group for group in waiting if _writes_visibly(group.nest.touches)])
                if statement.may_wait and (tested := [group for group in waiting if group.depends(values, ())]):
                    emit(tested[1:])
                    tested[0].checks.append(statement)
                    continue
            emit([group for group in waiting if group.depends(values, touches)])
        done.append(statement)
    if block.exit is not None:
        emit(waiting[:])
    else:  # The last statement never returns, and whatever still waits can have no effect.
        waiting.clear()
    block.statements = done
