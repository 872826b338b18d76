"""Removes what nothing needs: unused values, and writes to new buffers that are never read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Block, Value
from anfray.kernels.nests import Buffer, Nest, conditions_of, defines, inner_blocks, uses, written_pointer


def sweep(body: Block, buffers: Mapping[Value, Buffer]) -> None:
    graph = _Needs(buffers)
    graph.add_block(body, None, None)
    graph.roots += body.exit.values if body.exit else ()
    _prune(body, graph.live(), None, None)


class _Needs:
    """Which statements, elements and values each one keeps alive."""

    def __init__(self, buffers: Mapping[Value, Buffer]) -> None:
        self.buffers = buffers
        self.roots: list[Any] = []
        self.needs: dict[Any, list[Any]] = defaultdict(list)

    def _add(self, item: Any, parent: Any) -> None:
        needs = self.needs
        needs[item] += (parent, *uses(item))
        for value in defines(item):
            needs[value].append(item)
        if (pointer := written_pointer(item)) is not None:
            buffer = self.buffers[pointer]
            (needs[buffer.root] if buffer.fresh else self.roots).append(item)
        elif isinstance(item, loop_ir.Check | loop_ir.Callback | loop_ir.Call | loop_ir.Loop):
            self.roots.append(item)

    def _flow(self, values: Sequence[Value], targets: Sequence[Value]) -> None:
        for target, value in zip(targets, values, strict=True):
            self.needs[target].append(value)

    def add_block(self, block: Block, parent: Any, loop: loop_ir.Loop | None) -> None:
        statement: Any
        for statement in block.statements:
            if isinstance(statement, loop_ir.Loop):
                self.roots.append(statement)
                self.needs[statement] += (parent, *conditions_of(statement))
                self._flow(statement.args, statement.parameters)
                self.add_block(statement.body, statement, statement)
                continue
            self._add(statement, parent)
            for inner in inner_blocks(statement):
                self.add_block(inner, statement, loop)
            if isinstance(statement, Nest):
                for element in statement.elements():
                    self._add(element, statement)
        if isinstance(block.exit, loop_ir.Repeat) and loop is not None:
            self._flow(block.exit.values, loop.parameters)
        if not isinstance(block.exit, loop_ir.Yield):
            self.roots.append(parent)
        elif parent is not None:
            self._flow(block.exit.values, parent.results)

    def live(self) -> set[Any]:
        live, pending = set(), self.roots
        while pending:
            if (item := pending.pop()) not in live:
                live.add(item)
                pending += self.needs.get(item, ())
                if item in self.buffers:
                    pending.append(self.buffers[item].owner)
        return live


def _kept(values: Sequence[Value], targets: Sequence[Value], live: set[Any]) -> tuple[Value, ...]:
    return tuple(value for value, target in zip(values, targets, strict=True) if target in live)


def _prune(block: Block, live: set[Any], parent: Any, loop: loop_ir.Loop | None) -> None:
    block.statements = [statement for statement in block.statements if statement in live]
    statement: Any
    for statement in block.statements:
        is_loop = isinstance(statement, loop_ir.Loop)
        for inner in inner_blocks(statement):
            _prune(inner, live, statement, statement if is_loop else loop)
        if is_loop:
            statement.args = _kept(statement.args, statement.parameters, live)
            statement.parameters = _kept(statement.parameters, statement.parameters, live)
        if is_loop or isinstance(statement, loop_ir.If):
            statement.results = _kept(statement.results, statement.results, live)
        elif isinstance(statement, Nest):
            for part in statement.sweeps:
                part.body, part.after = ([e for e in elements if e in live] for elements in (part.body, part.after))
            statement.sweeps = [part for part in statement.sweeps if part.body or part.after]
    if isinstance(block.exit, loop_ir.Repeat) and loop is not None:
        block.exit = loop_ir.Repeat(_kept(block.exit.values, loop.parameters, live))
    elif isinstance(block.exit, loop_ir.Yield) and parent is not None:
        block.exit = loop_ir.Yield(_kept(block.exit.values, parent.results, live))
