"""Paths: the ways through the code so far, and how they part."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from anfray.frontend.builder import Builder
from anfray.frontend.values.base import Value
from anfray.ir.nodes import Graph, GraphKind
from anfray.ir.primitive import MAKE_TUPLE, SWITCH, SWITCH_LAYER
from anfray.ir.terms import Term
from anfray.ir.types import FUNCTION, NOTHING


class Exit(IntEnum):
    FALL = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


@dataclass(slots=True)
class Path:
    """One way through the code so far: the graph that is still open, and the state at its end."""

    graph: Graph
    variables: dict[str, Value]
    objects: dict[int, Value]
    exit: Exit = Exit.FALL
    value: Value = None


@dataclass(slots=True)
class Scope:
    """Where paths part. Its graph sees the nodes, and its heap holds the objects, from before that."""

    start: Path
    first_new_object: int

    @staticmethod
    def here(b: Builder) -> Scope:
        return Scope(path_here(b), next(b.heap.ids))


def path_here(b: Builder, exit_: Exit = Exit.FALL, value: Value = None) -> Path:
    return Path(b.graph, dict(b.variables), dict(b.heap.objects), exit_, value)


def resume(b: Builder, path: Path) -> None:
    b.graph, b.variables, b.heap.objects = path.graph, dict(path.variables), dict(path.objects)


def undo(b: Builder) -> Callable[[], None]:
    """A function that takes back all that is emitted from now on."""
    start, count, output, exits = path_here(b), len(b.graph.body), b.graph.output, len(b.exits)

    def take_back() -> None:
        dropped = set(start.graph.body[count:])
        b.memo.emitted = {key: node for key, node in b.memo.emitted.items() if node not in dropped}
        b.memo.objects = {key: made for key, made in b.memo.objects.items() if made.node not in dropped}
        del start.graph.body[count:], b.exits[exits:]
        start.graph.output = output
        resume(b, start)

    return take_back


def subgraph(b: Builder, name: str, kind: GraphKind) -> Graph:
    graph = Graph(f"{b.location.function}:{b.location.line}:{name}", kind, b.location, b.graph)
    b.spend(4)
    b.tags.inherit(graph, b.graph)
    return graph


def fork(b: Builder, condition: Term) -> tuple[Path, Path]:
    """End the open graph with a switch on a Python bool. Joining its paths later reopens the graph."""
    then, otherwise = subgraph(b, "then", GraphKind.ARM), subgraph(b, "else", GraphKind.ARM)
    b.graph.output = b.add([b.add([SWITCH, condition.node, then, otherwise], FUNCTION)], NOTHING)
    b.tags.learn(condition.node, then, otherwise)
    return Path(then, b.variables, b.heap.objects), Path(otherwise, b.variables, b.heap.objects)


def fork_many(b: Builder, selector: Term, count: int) -> list[Path]:
    """Likewise on a Python int in range(count)."""
    arms = [subgraph(b, f"case{index}", GraphKind.ARM) for index in range(count)]
    chosen = b.add([SWITCH_LAYER, selector.node, b.add([MAKE_TUPLE, *arms], FUNCTION)], FUNCTION)
    b.graph.output = b.add([chosen], NOTHING)
    for index, arm in enumerate(arms):
        b.tags.rule_out(arm, selector.node, set(range(count)) - {index})
    return [Path(arm, b.variables, b.heap.objects) for arm in arms]
