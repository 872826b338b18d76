"""Plans memory: slots for small temporaries, and counts for the rest, each released after its last use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Block, Const, Handle, Value
from anfray.kernels.nests import Buffer, all_blocks, defines, inner_blocks, uses

MAX_SLOT = 16 << 10
ENTRY_SLOTS = 64 << 10
RECURSIVE_SLOTS = 1 << 10  # Every activation has its own.

Owners = dict[Value, None]  # A set that keeps its order, so that the same unit always gives the same code.


def reserve_slots(body: Block, budget: int) -> None:
    """Buffers of constant size whose owner goes nowhere need no count. Those in inner blocks choose first."""
    blocks, passed = all_blocks(body), set[Value]()
    for block in blocks:
        passed.update(block.exit.values if block.exit else ())
        for statement in block.statements:
            if isinstance(statement, loop_ir.Loop | loop_ir.Call | loop_ir.Callback):
                passed.update(uses(statement))
    slots: set[Value] = set()
    for block in reversed(blocks):
        for index, statement in enumerate(block.statements):
            if not isinstance(statement, loop_ir.Allocate) or statement.owner in passed:
                continue
            if isinstance(statement.size, Const) and statement.size.value <= min(MAX_SLOT, budget):
                budget -= max(statement.size.value, 64)
                block.statements[index] = loop_ir.Reserve(statement.pointer, statement.size.value)
                slots.add(statement.owner)
    nobody = Const(Handle.OWNER, None)
    for block in blocks:
        for statement in block.statements:
            for view in statement.views if isinstance(statement, loop_ir.Routine) else ():
                view.owner = nobody if view.owner in slots else view.owner


class Counting:
    """Adds Retain and Release. Using a pointer is a use of its buffer's owner."""

    def __init__(self, buffers: Mapping[Value, Buffer]) -> None:
        self.buffers = buffers
        self._used: dict[Any, set[Value]] = {}

    def _owners(self, values: Iterable[Value]) -> set[Value]:
        handles = (value for value in values if isinstance(value.kind, Handle))
        return {self.buffers[value].owner if value.kind is Handle.POINTER else value for value in handles}

    def _used_inside(self, statement: Any) -> set[Value]:
        if (found := self._used.get(statement)) is None:
            found = self._used[statement] = set()
            for block in inner_blocks(statement):
                found |= self._owners(block.exit.values if block.exit else ())
                for inner in block.statements:
                    found |= self._owners(uses(inner))
                    if inner_blocks(inner):
                        found |= self._used_inside(inner)
        return found

    def count(self, block: Block, owned: Owners, held: Owners) -> None:
        """The block disposes of the `owned` counts. Outer blocks of the same loop trip still need the `held` ones."""
        if not isinstance(block.exit, loop_ir.Yield):
            owned, held = held | owned, {}
        passed = block.exit.values if block.exit else ()
        last_use: dict[Value, int] = {}
        for index, statement in enumerate(block.statements):
            inside = self._used_inside(statement) if inner_blocks(statement) else set()
            last_use.update(dict.fromkeys(self._owners(uses(statement)) | inside, index))
        last_use.update(dict.fromkeys(self._owners(passed), len(block.statements)))
        deaths: dict[int, list[Value]] = {}
        for owner in owned:
            deaths.setdefault(last_use.get(owner, -1), []).append(owner)
        done: list[Any] = []

        def release(index: int) -> None:
            for owner in deaths.pop(index, ()):
                if owned.pop(owner, True) is None:
                    done.append(loop_ir.Release(owner))

        def hand_over(values: Sequence[Value], movable: Any) -> None:
            for value in values:
                if value.kind is Handle.OWNER and not isinstance(value, Const):
                    if value in owned and movable(value):
                        del owned[value]
                    else:
                        done.append(loop_ir.Retain(value))

        release(-1)
        for index, statement in enumerate(block.statements):
            dying = dict.fromkeys(deaths.get(index, ()))
            if isinstance(statement, loop_ir.If):
                for owner in dying:
                    del owned[owner]
                for arm in inner_blocks(statement):
                    self.count(arm, dict(dying), held | owned)
            elif isinstance(statement, loop_ir.Loop):
                hand_over(statement.args, (dying.keys() - self._used_inside(statement)).__contains__)
                self.count(statement.body, dict.fromkeys(p for p in statement.parameters if p.kind is Handle.OWNER), {})
            done.append(statement)
            for value in defines(statement):
                if value.kind is Handle.OWNER:
                    owned[value] = None
                    deaths.setdefault(last_use.get(value, index), []).append(value)
            if block.exit is not None or index + 1 < len(block.statements):
                release(index)
        if block.exit is not None:
            hand_over(passed, lambda owner: True)
            release(len(block.statements))
        block.statements = done
