"""Choosing the regions that sink, and giving what is free to move the device of the work around it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from anfray.api.targets import CPU0, Target
from anfray.ir.manager import Manager
from anfray.ir.nodes import AliasClass, Apply, Graph, GraphKind, Node, callee_nodes, is_apply, projection
from anfray.ir.operation import Role
from anfray.ir.primitive import DEPEND, LOAD, MAKE_TUPLE, PARTIAL, TUPLE_GETITEM
from anfray.ir.types import FUNCTION, TOKEN, ArrayType, ObjectType, ScalarType
from anfray.partition.homes import WINDOWS, Situation, loop_depths, only_scalars
from anfray.passes.families import CallGraph, operation_of

HEAVY = "heavy"  # Of a graph: it loops, or works on more than scalars, so the VM should not run it needlessly.


@dataclass(frozen=True)
class Obstacle:
    """Why a graph cannot run on a kind of device."""

    kind: str
    reason: str


class Regions:
    def __init__(self, root: Graph, situation: Situation, homes: dict[AliasClass, Target], sink: bool) -> None:
        self.root, self.situation, self.homes, self.sink = root, situation, homes, sink
        self.manager = Manager(root)
        self.calls = CallGraph(self.manager.graphs)
        pinned = {node.device for node in self.manager.applies() if node.device}
        self.kinds = {target.kind for target in (*pinned, *situation.residents.values(), situation.default)}
        self.facts = self.calls.gathered({graph: set(self._own_facts(graph)) for graph in self.manager.graphs})
        self.unsunk: dict[Apply, str] = {}  # Why each of these calls is left to the VM.
        self.made_on = self._where_arrays_are_made()

    def _own_facts(self, graph: Graph) -> Iterable[Hashable]:
        """The targets that it needs, its obstacles, and whether it is heavy."""
        if graph.kind in (GraphKind.LOOP, GraphKind.FUNCTION):
            yield HEAVY
        for kind in self.kinds:
            if graph.kind is GraphKind.FUNCTION and not self.situation.abilities(kind).recursion:
                yield Obstacle(kind, f"{kind} has no call stack, so recursion stays with the VM")
        for node in graph.body:
            if node.device is not None:
                yield node.device
            elif op := operation_of(node):
                if op.role is Role.HOST or not only_scalars(node):
                    yield HEAVY
                for kind in self.kinds:
                    if reason := self.situation.lacks(Target(kind), node):
                        yield Obstacle(kind, f"line {node.location.line}: {reason}")
            elif node in self.calls.calls or is_apply(node, MAKE_TUPLE, PARTIAL):
                for passed in node.args:
                    if passed.memory in self.homes:
                        yield self.homes[passed.memory]
                    for kind in self.kinds if isinstance(passed.type, ArrayType | ObjectType) else ():
                        if not self.situation.abilities(kind).holds(passed.type):
                            yield Obstacle(kind, f"{kind} cannot hold its {passed.type}")

    def _where_arrays_are_made(self) -> dict[AliasClass | None, Target]:
        """For each alias class, the device of its busiest producer."""
        depths = loop_depths(self.manager.graphs)
        made_on = {node.memory: target for node, target in self.situation.residents.items()}
        for node in sorted(self.manager.applies(), key=lambda node: depths[node.graph]):
            producer = projection(node)[0] if node.primitive is TUPLE_GETITEM else node
            op = operation_of(producer)
            if node.memory and op and op.role is not Role.VIEW and producer.device:
                made_on[node.memory] = producer.device
        return made_on

    def _facts_of(self, call: Apply) -> set[Hashable]:
        return set().union(*(self.facts[graph] for graph in self.calls.calls[call]))

    def _obstacle(self, node: Apply, target: Target) -> str | None:
        if node not in self.calls.calls:
            return self.situation.lacks(target, node)
        return _first_obstacle(self._facts_of(node), target)

    def place(self) -> list[Graph]:
        """Set `device` on the applies of the graphs that the VM runs, and give those graphs."""
        if self.sink and (target := self._target_of_all()) is not None:
            for node in self.root.body:
                node.device = None if node is self._root_tuple() else target
            return [self.root]
        found = {self.root: None}
        pending = [self.root]
        while pending:
            graph = pending.pop()
            self._place_graph(graph)
            for node in graph.body:
                for entered in self.calls.calls.get(node, ()) if node.device is None else ():
                    if entered not in found:
                        found[entered] = None
                        pending.append(entered)
        return list(found)

    def _root_tuple(self) -> Node:
        output = self.root.output
        return output.inputs[1] if isinstance(output, Apply) and output.primitive is DEPEND else output

    def _target_of_all(self) -> Target | None:
        targets = _targets(self.facts[self.root])
        for node in self.root.body:
            # A loop of nothing but scalars is work in its own right, unless it is part of other work.
            if node in self.calls.calls and not _targets(facts := self._facts_of(node)) and HEAVY in facts:
                targets.add(self.situation.default)
        (target, *others) = sorted(targets or {self.situation.default, *self.situation.residents.values()})
        return None if others or _first_obstacle(self.facts[self.root], target) else target

    def _place_graph(self, graph: Graph) -> None:
        """Two passes: forwards, things follow their inputs; backwards, what is left follows its users."""
        undecided = []
        for node in graph.body:
            if node.primitive is TUPLE_GETITEM:
                node.device = projection(node)[0].device
            elif node in self.calls.calls and not self.sink:
                continue
            elif node in self.calls.calls and (targets := _targets(self._facts_of(node))):
                self._place_region(node, targets)
            elif node in self.calls.calls or self._is_movable(node):
                self._settle(node, self._near_inputs(node))
                if node.device is None:
                    undecided.append(node)
        for node in reversed(undecided):
            heavy = HEAVY in self._facts_of(node) if node in self.calls.calls else not self._suits_vm(node)
            users = {user.device for user in self._users(node)}
            self._settle(node, users.pop() if len(users) == 1 else None)
            for fallback in (self.situation.default, CPU0) if heavy else ():
                if node.device is None:
                    self._settle(node, fallback)
        for node in graph.body:
            if node.primitive is TUPLE_GETITEM:
                node.device = projection(node)[0].device

    def _place_region(self, call: Apply, targets: set[Target]) -> None:
        if len(targets) > 1:
            self.unsunk[call] = f"it spans {', '.join(map(str, sorted(targets)))}"
        elif obstacle := self._obstacle(call, *targets):
            self.unsunk[call] = obstacle
        else:
            self._settle(call, *targets)

    def _settle(self, node: Apply, target: Target | None) -> None:
        if target is not None and not self._obstacle(node, target):
            for part in (node, *(callee_nodes(node) if node in self.calls.calls else ())):
                part.device = target

    def _is_movable(self, node: Apply) -> bool:
        if node.primitive in WINDOWS:
            return node.args[0].memory not in self.homes
        return node.device is None and operation_of(node) is not None

    @staticmethod
    def _suits_vm(node: Apply) -> bool:
        op = operation_of(node)
        return op is not None and op.role is not Role.HOST and only_scalars(node)

    def _near_inputs(self, node: Apply) -> Target | None:
        parts = callee_nodes(node) if node in self.calls.calls else []
        inputs = [item for part in (*parts, node) for item in part.args if item.type is not FUNCTION]
        op = operation_of(node)
        if op is not None and op.role is Role.VIEW and op not in WINDOWS:
            return None  # The whole array is needed, so it is better moved once than on every trip of a loop.
        for item in inputs:
            found = (item.device if isinstance(item, Apply) else None) or self.made_on.get(item.memory)
            if found and not isinstance(item.type, ScalarType):
                return found
        if op is not None and not only_scalars(node):
            return None
        return next((item.device for item in inputs if isinstance(item, Apply) and item.device), None)

    def _users(self, node: Node) -> list[Apply]:
        found = []
        for user, _ in self.manager.users[node]:
            if user.primitive in (TUPLE_GETITEM, LOAD):
                found += self._users(user)
            elif user.type is not TOKEN:
                found.append(user)
        return found


def _targets(facts: Iterable[Hashable]) -> set[Target]:
    return {fact for fact in facts if isinstance(fact, Target)}


def _first_obstacle(facts: Iterable[Hashable], target: Target) -> str | None:
    return min((fact.reason for fact in facts if isinstance(fact, Obstacle) and fact.kind == target.kind), default=None)
