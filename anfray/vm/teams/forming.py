"""Finds the loops that span devices, and puts one member for each device in the place of the call."""

from __future__ import annotations

from collections.abc import Mapping

from anfray.api.targets import Target
from anfray.ir.nodes import (
    AliasClass,
    Apply,
    Constant,
    Graph,
    GraphKind,
    Node,
    callee_nodes,
    callees,
    is_call,
    projection,
    reachable,
)
from anfray.ir.primitive import MEMBER, TUPLE_GETITEM
from anfray.ir.types import INT, ArrayType, TupleType
from anfray.ops import python
from anfray.ops.host import clock
from anfray.partition.homes import Situation
from anfray.partition.placement import Placement
from anfray.partition.segments import Stretch
from anfray.passes.dead_arrays import maybe_dead_classes
from anfray.passes.families import is_visible, operation_of
from anfray.vm.sink import sink
from anfray.vm.sunk import Call, Literal, Step, Unit
from anfray.vm.teams import StaysWithVM
from anfray.vm.teams.projection import Projection
from anfray.vm.teams.shares import Shares
from anfray.vm.teams.timeline import Timeline

_GROWING = (python.add, python.sub, python.mul, python.power, python.lshift)


def form_teams(root: Graph, placement: Placement, situation: Situation) -> None:
    """The graphs are placed and ordered, and their tokens are gone. A loop that cannot sink may hold some that can."""
    former = _Former(root, placement.homes, situation)
    graphs = [root]
    for graph in graphs:
        for call in [node for node in graph.body if is_call(node) and node.device is None]:
            reason = placement.unsunk.get(call)
            try:
                if callees(call)[0].kind is GraphKind.LOOP and call is not graph.output and former.replace(call):
                    continue
            except StaysWithVM as obstacle:
                reason = f"{reason}, and {obstacle}" if reason else str(obstacle)
            is_its_loops_test = graph.kind is GraphKind.LOOP and call.location == graph.location
            if reason and not is_its_loops_test:
                situation.note(call.location, f"the VM runs this: {reason}")
            graphs += [callee for callee in dict.fromkeys(callees(call)) if callee not in graphs]
    placement.vm_graphs, placement.mesh = graphs, tuple(former.ranks)


class _Former:
    def __init__(self, root: Graph, homes: Mapping[AliasClass, Target], situation: Situation) -> None:
        self._root, self._homes, self._situation = root, homes, situation
        self.ranks: dict[Target, int] = {}

    def replace(self, call: Apply) -> bool:
        """False if the loop has fewer than two devices."""
        graph, placed = call.graph, _devices_inside(call)
        if len(members := sorted(set(placed.values()))) < 2:
            return False
        projections = [node for node in graph.body if node.primitive is TUPLE_GETITEM and projection(node)[0] is call]
        used = {item for node in (*graph.body, graph.return_) for item in node.inputs}
        nodes, results = [*callee_nodes(call), call, *projections], [node for node in projections if node in used]
        taken = (item for node in nodes for item in node.inputs if not isinstance(item, Constant) and item not in nodes)
        inputs, origins = list(dict.fromkeys(taken)), dict[Step, Apply]()
        whole = sink(Stretch(nodes, inputs, list(results)), self._root.name, origins)
        given = dict(zip(whole.entry.parameters, inputs, strict=True))
        devices = {step: placed.get(node) or _device_for(step, members) for step, node in origins.items()}
        dead = self._maybe_dead(inputs)
        shares = Shares(whole, devices, self._homes, [register for register, node in given.items() if node in dead])
        timeline = Timeline(shares, self._situation.usual)
        ranks = {member: rank for rank, member in enumerate(dict.fromkeys([*self.ranks, *shares.members]))}
        units = {member: Projection(shares, timeline.events, ranks, member).unit() for member in shares.members}
        for member, unit in units.items():
            self._check(member, unit)
        self.ranks = ranks

        added: list[Apply] = []
        for position, (member, unit) in enumerate(units.items()):
            attrs = {"unit": unit, "position": position, "count": len(units), "order": timeline.order}
            attrs["visible"] = any(map(is_visible, origins.values()))
            attrs["received"] = [message for message in timeline.messages if message.destination == member]
            type_ = TupleType(tuple(result.type for result in unit.entry.results))
            node = Apply([MEMBER, *map(given.__getitem__, unit.entry.parameters)], type_, graph, call.location, attrs)
            own = [result for result, giver in zip(results, shares.givers, strict=False) if giver == member]
            for at, result in enumerate(own):
                result.set_inputs([result.inputs[0], node, Constant(at, INT)])
            for each in (node, *own):
                each.device = member
                added.append(each)
        graph.body = [x for node in graph.body for x in (added if node is call else [] if node in nodes else [node])]
        return True

    def _maybe_dead(self, inputs: list[Node]) -> list[Node]:
        """Those that may be the option that a union does not hold."""
        graphs = reachable(self._root)
        classes = maybe_dead_classes(graphs)
        constants = (item for graph in graphs for node in graph.body for item in node.inputs)
        types = {item.type for item in constants if isinstance(item, Constant) and item.value is None}

        def is_doubtful(node: Node) -> bool:
            if node in self._root.parameters or (isinstance(node, Apply) and operation_of(node)):
                return False
            if isinstance(node.type, ArrayType):
                return node.memory in classes
            if isinstance(node, Apply) and node.primitive is TUPLE_GETITEM and operation_of(projection(node)[0]):
                return len(projection(node)[0].type.items) > 1  # type: ignore[union-attr]
            return node.type in types

        return list(filter(is_doubtful, inputs))

    def _check(self, member: Target, unit: Unit) -> None:
        abilities = self._situation.abilities(member.kind)
        for parameter in unit.entry.parameters:
            if not abilities.holds(parameter.type):
                raise StaysWithVM(f"{member.kind} cannot hold its {parameter.type}")
        for each in unit.statements():
            if isinstance(each, Call) and not abilities.recursion:
                raise StaysWithVM(f"{member.kind} has no call stack")
            types = [arg.type for arg in each.args] if isinstance(each, Step) else []
            if isinstance(each, Step) and (lack := abilities.lacks(each.op, types, each.result_type, each.attrs)):
                raise StaysWithVM(f"line {each.location.line} cannot be exchanged or repeated: {lack}")


def _devices_inside(call: Apply) -> dict[Apply, Target]:
    """For each operation that has one. Those in a region that is sunk already have the region's."""
    nodes = [node for graph in reachable(callees(call)[0]) for node in graph.body]
    if any(node.primitive is MEMBER for node in nodes):
        raise StaysWithVM("it calls a function whose own loop is sunk on several devices")
    devices = {node: node.device for node in nodes if node.device is not None and operation_of(node)}
    for node in nodes:
        if is_call(node) and node.device is not None:
            inner = (each for callee in callees(node) for graph in reachable(callee) for each in graph.body)
            devices |= {each: node.device for each in inner if operation_of(each)}
    return devices


def _device_for(step: Step, devices: list[Target]) -> Target | None:
    """For one that the VM would have run. None if every device can repeat it with the same result."""
    hosts = [device for device in devices if device.traits.is_host]
    if step.op is clock:
        return (hosts or devices)[0]
    # Only a CPU's ints have any size. A counter stays small.
    is_counting = step.op in (python.add, python.sub) and isinstance(step.args[1], Literal)
    may_grow = step.op in _GROWING and step.results[0].type == INT and not is_counting
    return hosts[0] if may_grow and 0 < len(hosts) < len(devices) else None
