"""From placed graphs to a linked program."""

from __future__ import annotations

from collections.abc import Container, Mapping

from anfray.api.targets import Target
from anfray.ir.nodes import AliasClass, Apply, Graph, Node, callees, is_call, reachable
from anfray.ir.primitive import MEMBER
from anfray.ir.types import ArrayType, ScalarType, TupleType
from anfray.partition.cuts import lanes
from anfray.partition.segments import Stretch, split
from anfray.passes.families import is_visible, may_raise, operation_of
from anfray.vm.codegen import generate
from anfray.vm.program import Input, Program, Segment, Team
from anfray.vm.sink import sink


def link(
    root: Graph, homes: Mapping[AliasClass, Target], backend: str, *, sunk: bool, int64s: Container[Node] = ()
) -> Program:
    """The graphs are closed, placed and ordered, and their tokens are gone. `int64s` are inputs that fit 64 bits."""
    root_pieces = pieces_of(root)
    direct = _hand_over_directly(root, root_pieces)
    code = generate(root, lambda graph: root_pieces if graph is root else pieces_of(graph), for_simulation=False)
    segments: list[Segment] = []
    for run in code.runs:
        is_member = run.nodes[0].primitive is MEMBER
        segments.append(
            _member(run, segments) if is_member else _segment(len(segments), run, root.name, sunk and direct)
        )
    for segment, run in zip(segments, code.runs, strict=True):
        segment.unit.int64_inputs = tuple(at for at, node in enumerate(run.inputs) if node in int64s)
    inputs = tuple(_input(parameter, homes) for parameter in root.parameters)
    assert isinstance(root.output.type, TupleType)
    outputs, instructions = root.output.type.items, tuple(code.instructions)
    return Program(root.name, backend, inputs, outputs, instructions, tuple(segments), direct)


def pieces_of(graph: Graph) -> list[Stretch | Apply]:
    return split(graph.body, [graph.output], lanes(graph.body).__getitem__)


def _hand_over_directly(root: Graph, pieces: list[Stretch | Apply]) -> bool:
    """If the program is one segment, give that the program's own inputs and outputs."""
    if len(pieces) != 2 or not isinstance(run := pieces[0], Stretch) or not isinstance(result := pieces[1], Apply):
        return False
    used = set(run.inputs)
    if result is not root.output or is_call(result) or set(result.args) != set(run.outputs):
        return False
    if not all(parameter in used or isinstance(parameter.type, ScalarType) for parameter in root.parameters):
        return False  # An array that it does not need should not be sent to the device.
    run.inputs, run.outputs = list(root.parameters), result.args
    return True


def _segment(number: int, run: Stretch, name: str, is_whole_program: bool) -> Segment:
    entered = [graph for node in run.nodes if is_call(node) for graph in callees(node)]
    inner = dict.fromkeys(found for graph in entered for found in reachable(graph))
    operations = [node for node in (*run.nodes, *(n for graph in inner for n in graph.body)) if operation_of(node)]
    target = run.nodes[0].device
    assert target is not None
    first = next((node for node in operations if node.target == target), run.nodes[0])
    sunk, may_fail = bool(entered) or is_whole_program, bool(entered) or any(map(may_raise, operations))
    return Segment(number, target, sink(run, name), first.location, sunk, may_fail, any(map(is_visible, operations)))


def _member(run: Stretch, earlier: list[Segment]) -> Segment:
    node, *results = run.nodes
    unit, number, attrs = node.attrs["unit"], len(earlier), node.attrs
    assert node.device is not None and results == run.outputs
    team = earlier[-1].team if attrs["position"] else Team(range(number, number + attrs["count"]), order=attrs["order"])
    return Segment(number, node.device, unit, node.location, True, True, attrs["visible"], team)


def _input(parameter: Node, homes: Mapping[AliasClass, Target]) -> Input:
    memory, type_ = parameter.memory, parameter.type
    if memory is None or not memory.written:
        return Input(type_)
    writable = not isinstance(type_, ArrayType) or type_.writable is not False
    return Input(type_, homes[memory], memory.number, written=memory.visible and writable)
