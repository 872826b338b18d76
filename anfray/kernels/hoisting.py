"""Moves out of a loop the arithmetic that does not change in it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from anfray.kernels import form
from anfray.kernels.form import Block, Value
from anfray.kernels.nests import defines, inner_blocks, may_move


def hoist(block: Block) -> None:
    done: list[Any] = []
    for statement in block.statements:
        for inner in inner_blocks(statement):
            hoist(inner)
        if isinstance(statement, form.Loop):
            done += _invariants(statement.body, set(statement.parameters))
        done.append(statement)
    block.statements = done


def _invariants(block: Block, changing: set[Value]) -> Iterator[form.Compute]:
    """Takes them out of the block and its branches. Inner loops have given theirs up already."""
    kept = []
    for statement in block.statements:
        if isinstance(statement, form.Compute) and changing.isdisjoint(statement.args) and may_move(statement):
            yield statement
            continue
        if isinstance(statement, form.If):
            yield from _invariants(statement.then, changing)
            yield from _invariants(statement.otherwise, changing)
        changing.update(defines(statement))
        kept.append(statement)
    block.statements = kept
