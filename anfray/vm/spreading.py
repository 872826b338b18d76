"""Linking a program with a rank: one team, whose members all run the same unit."""

from __future__ import annotations

from collections.abc import Container, Sequence

from anfray.api.targets import Target
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, Parameter
from anfray.ir.primitive import MAKE_TUPLE
from anfray.ir.types import INT, ArrayType, TupleType
from anfray.partition.segments import Stretch
from anfray.spread.program import RankProgram
from anfray.spread.rewriting import Share
from anfray.vm.codegen import generate
from anfray.vm.program import Input, Padding, Program, Segment, Spreading, Team
from anfray.vm.sink import sink


def _is_written(parameter: Node) -> bool:
    is_writable = not isinstance(parameter.type, ArrayType) or parameter.type.writable is not False
    return parameter.memory is not None and parameter.memory.visible and is_writable


def _as_the_caller_sees_it(original: Node, own: Node, position: int, is_split: bool, first: Target) -> Input:
    """A split input is a group of its own, since its shards are copies that could not overlap anything."""
    memory = original.memory if is_split else own.memory
    if not (original.memory and original.memory.written) and not (memory and memory.written):
        return Input(original.type)
    assert memory is not None
    group = -2 - position if is_split else memory.number
    return Input(original.type, first, group, _is_written(original if is_split else own))


def _as_a_device_sees_it(original: Node, own: Node, share: Share | None, rank: int, device: Target) -> Input:
    """Every device writes a copy of its own of an input that is not split, and only the first one's comes back."""
    if own.memory is None or not (own.memory.written or (share and share.margin)):
        return Input(own.type)
    if share is None:
        return Input(own.type, device, own.memory.number, written=not rank and _is_written(own))
    assert isinstance(own.type, ArrayType)
    axis, bounds = share.cut
    rows = bounds[rank + 1] - bounds[rank]
    padding = Padding(axis, share.margin, rows, own.type.shape[axis] or rows)
    return Input(own.type, device, own.memory.number, _is_written(original), padding)


def link_team(
    original: Graph, spread: RankProgram, devices: Sequence[Target], backend: str, int64s: Container[Node]
) -> tuple[Program, Graph]:
    """`spread.root` is closed, and its tokens are gone. Also gives the graph that the VM runs."""
    root, count = spread.root, len(original.parameters)
    results = root.output.args if isinstance(root.output, Apply) else []
    nodes = [node for node in root.body if node is not root.output]
    used = {item for node in root.body for item in node.inputs}
    taken = [at for at, parameter in enumerate(root.parameters) if parameter in used]
    unit = sink(Stretch(nodes, [root.parameters[at] for at in taken], results), root.name)
    unit.int64_inputs = tuple(
        place for place, at in enumerate(taken) if at >= count or original.parameters[at] in int64s
    )
    ranked = ((place, spread.by_rank[at - count]) for place, at in enumerate(taken) if at >= count)
    unit.input_ranges = tuple((place, (min(values), max(values))) for place, values in ranked)

    graph = Graph(root.name, GraphKind.ROOT, root.location)
    inputs: list[Input] = []
    sources: list[tuple[int, int | None]] = []
    everyones: dict[int, Parameter] = {}

    def operand(at: int, rank: int) -> Node:
        if at >= count:
            return Constant(spread.by_rank[at - count][rank], INT)
        parameter, share = root.parameters[at], spread.shares.get(at)
        is_private = bool(share or (parameter.memory and parameter.memory.written))
        if not is_private and at in everyones:
            return everyones[at]
        inputs.append(_as_a_device_sees_it(original.parameters[at], parameter, share, rank, devices[rank]))
        sources.append((at, rank if is_private else None))
        everyones[at] = graph.add_parameter(parameter.type, parameter.name)
        return everyones[at]

    runs, type_ = [], TupleType(tuple(result.type for result in results))
    for rank, device in enumerate(devices):
        operands = [operand(at, rank) for at in taken]
        member = graph.add([MAKE_TUPLE, *operands], type_)
        runs.append(Stretch([member], operands, list(graph.unpack(member))))
        for node in (member, *graph.body[len(graph.body) - len(results) :]):
            node.device = device
    given = [run.outputs[at] for at in range(len(results)) for run in runs[: None if at in spread.results else 1]]
    graph.give(given)
    code = generate(graph, lambda graph: [*runs, graph.body[-1]], for_simulation=False)
    team = Team(range(len(devices)), lockstep=True)
    segments = (
        Segment(rank, device, unit, root.location, True, True, True, team) for rank, device in enumerate(devices)
    )
    declared = tuple(
        _as_the_caller_sees_it(*pair, at, at in spread.shares, devices[0])
        for at, pair in enumerate(zip(original.parameters, root.parameters, strict=False))
    )
    splits = {at: share.split(devices) for at, share in spread.shares.items()}
    spreading = Spreading(
        tuple(inputs), tuple(sources), splits, tuple(x.type for x in given), spread.results, spread.returned
    )
    assert isinstance(original.output.type, TupleType)
    parts = declared, original.output.type.items, tuple(code.instructions), tuple(segments)
    return Program(root.name, backend, *parts, direct=False, mesh=tuple(devices), spreading=spreading), graph
