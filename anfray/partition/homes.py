"""Where operations must run: where they were asked to, if the device can, and at the home of the memory they write.

Each written alias class gets one home device. Its views and writes run there; a remote reader gets a copy of its
window, and a remote writer sends the values. So whatever crosses devices is never written.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from anfray.api.errors import Location
from anfray.api.targets import CPU0, Target
from anfray.ir.manager import Manager
from anfray.ir.nodes import AliasClass, Apply, Graph, GraphKind, Node, is_apply, projection
from anfray.ir.operation import Role
from anfray.ir.primitive import LOAD, TUPLE_GETITEM
from anfray.ir.types import ArrayType, ObjectType, Packing, ScalarType, TupleType
from anfray.ops import arrays, host, views
from anfray.partition.abilities import Abilities
from anfray.partition.snapshots import copy_of, give_snapshots
from anfray.passes.dead_arrays import dead_inputs
from anfray.passes.families import operation_of

# These take a small part of an array, so they are best run where it lies.
WINDOWS = (views.view, views.item, views.dim, views.stride, views.diagonal)


class UsualSizes(NamedTuple):
    """Guesses at what only the run time knows, from the arguments of the call that is being compiled."""

    longest: int = 1  # Of an axis.
    largest: int = 1  # Of an array, in elements.

    @staticmethod
    def of(inputs: Sequence[object]) -> UsualSizes:
        """Without arrays, any int may be a length."""
        shapes = [shape for each in inputs if (shape := getattr(each, "shape", ()))]
        if shapes:
            return UsualSizes(max(map(max, shapes)), max(map(math.prod, shapes)))
        longest = min(max([1, *(each for each in inputs if type(each) is int)]), sys.maxsize)
        return UsualSizes(longest, longest**2)

    def elements(self, type_: ArrayType) -> int:
        guess = math.prod(self.longest if dim is None else dim for dim in type_.shape)
        return min(guess, self.largest) if type_.size is None else guess


@dataclass
class Situation:
    default: Target
    abilities: Callable[[str], Abilities]
    residents: dict[Node, Target]  # The inputs that already lie on a device.
    notes: dict[Location, list[str]] = field(default_factory=dict)  # Why a line does not run as asked.
    usual: UsualSizes = field(default_factory=UsualSizes)

    def lacks(self, target: Target, node: Apply) -> str | None:
        op = operation_of(node)
        if op is None:
            return None
        reason: str | None = self.abilities(target.kind).lacks(
            op, [arg.type for arg in node.args], node.type, node.attrs
        )
        return reason

    def note(self, location: Location, text: str) -> None:
        notes = self.notes.setdefault(location._replace(caller=None), [])
        if text not in notes:
            notes.append(text)


def loop_depths(graphs: Sequence[Graph]) -> dict[Graph | None, int]:
    depths: dict[Graph | None, int] = {None: 0}
    for graph in graphs:
        depths[graph] = depths[graph.parent] + (graph.kind in (GraphKind.LOOP, GraphKind.FUNCTION))
    return depths


def only_scalars(node: Apply) -> bool:
    results = node.type.items if isinstance(node.type, TupleType) else (node.type,)
    return all(isinstance(type_, ScalarType) for type_ in (*results, *(arg.type for arg in node.args)))


# A `raise` goes where its arrays are, so that the exception holds them and not copies.
_NO_WORK = (*WINDOWS, host.fail)


def _asked(node: Apply, situation: Situation) -> Target | None:
    """None for bookkeeping, which may follow the work around it."""
    op = operation_of(node)
    assert op is not None
    is_work = op.role is Role.LIBRARY or (op.role is Role.COMPUTE and op not in _NO_WORK and not only_scalars(node))
    target = node.target or (situation.default if is_work else None)
    if target is not None and (reason := situation.lacks(target, node)):
        situation.note(node.location, f"runs on {CPU0}, not {target}: {reason}")
        return CPU0
    return target


def _bound_memory(node: Apply) -> AliasClass | None:
    """The written memory that an operation needs in place, rather than as a copy."""
    op = operation_of(node)
    assert op is not None
    if op.role in (Role.LIBRARY, Role.HOST):
        call = node.attrs.get("call")
        shared = {*call.aliases, *call.writes} if call else ()
        needed = [arg for i, arg in enumerate(node.args) if i in shared or isinstance(arg.type, ObjectType)]
    else:
        needed = node.args[:1] if op.role is not Role.COMPUTE or op in WINDOWS else []
    return next((arg.memory for arg in needed if arg.memory and arg.memory.written), None)


def pin(root: Graph, situation: Situation) -> dict[AliasClass, Target]:
    """Set `device` on every operation that is not free to move, and give the homes."""
    manager = Manager(root)
    depths = loop_depths(manager.graphs)
    operations = [node for node in manager.applies() if operation_of(node)]
    for node in operations:
        node.device = _asked(node, situation)
        if node.primitive in (views.view, views.item) and not depths[node.graph]:
            lies_on = situation.residents.get(node.args[0])
            node.device = lies_on if lies_on and not situation.lacks(lies_on, node) else node.device
    uncopied = _laid_out_at_run_time(manager)
    homes = _choose_homes(manager, depths, situation, uncopied)
    values = (AliasClass(number, written=False, visible=False) for number in itertools.count(-2, -1))
    give_snapshots(manager, homes, values)
    for node in manager.applies():
        if node.primitive is LOAD:
            assert node.memory is not None
            node.device = homes[node.memory]
        elif operation_of(node) and (memory := _bound_memory(node)):
            if node.primitive not in WINDOWS and node.target not in (None, homes[memory]):
                situation.note(node.location, f"its array is kept on {homes[memory]}, so the write or view runs there")
            node.device = homes[memory]
        elif operation_of(node) and node.device is None:
            # A host action follows what it shows.
            lies_on = next((homes[arg.memory] for arg in node.args if arg.memory in homes), None)
            node.device = lies_on and (CPU0 if situation.lacks(lies_on, node) else lies_on)
    for node in manager.applies():
        # A copy would not do for these, so they are made at home.
        if node.memory in homes and (isinstance(node.type, ObjectType) or node in uncopied):
            producer = projection(node)[0] if is_apply(node, TUPLE_GETITEM) else node
            if operation_of(producer):
                producer.device = homes[node.memory]
    _revive_what_is_shown(manager, homes)
    _copy_across_devices(manager, homes, values)
    return homes


def _laid_out_at_run_time(manager: Manager) -> dict[Node, Apply]:
    """The new arrays whose order of axes shows, and is not surely that of their types. Each has its producer."""
    shown = {node.args[0].memory for node in manager.applies() if is_apply(node, views.stride, views.reshape)}
    found: dict[Node, Apply] = {node: node for node in manager.applies() if node.primitive is arrays.arrange}
    for node in manager.applies():
        is_loose = isinstance(node.type, ArrayType) and node.type.ndim > 1 and node.type.packing is Packing.STRIDED
        if is_loose and node.memory in shown and node.primitive is TUPLE_GETITEM and operation_of(projection(node)[0]):
            found[node] = projection(node)[0]
    return found


def _choose_homes(
    manager: Manager, depths: dict[Graph | None, int], situation: Situation, uncopied: dict[Node, Apply]
) -> dict[AliasClass, Target]:
    votes: dict[AliasClass, Counter[Target]] = defaultdict(Counter)
    bound: dict[AliasClass, list[Apply]] = defaultdict(list)
    members: dict[AliasClass, list[Node]] = defaultdict(list)
    for node in itertools.chain(manager.root.parameters, manager.applies()):
        if node.memory and node.memory.written:
            members[node.memory].append(node)
            bound[node.memory] += [uncopied[node]] if node in uncopied else []
        if isinstance(node, Apply) and (op := operation_of(node)):
            if memory := _bound_memory(node):
                bound[memory].append(node)
            for item in (node, *node.args):
                if item.memory and item.memory.written and node.device:
                    votes[item.memory][node.device] += 8 ** depths[node.graph] * (2 if op.role is Role.WRITE else 1)

    def suits(target: Target, memory: AliasClass) -> bool:
        holds = situation.abilities(target.kind).holds
        reasons = [(node, reason) for node in bound[memory] if (reason := situation.lacks(target, node))]
        for node, reason in reasons[:1]:
            situation.note(node.location, f"its array cannot be kept on {target}: {reason}")
        return not reasons and all(holds(member.type) for member in members[memory])

    homes = {}
    for memory, nodes in members.items():
        lying = [situation.residents[node] for node in nodes if node in situation.residents]
        candidates = [*lying, *(target for target, _ in votes[memory].most_common()), situation.default]
        homes[memory] = next((target for target in dict.fromkeys(candidates) if suits(target, memory)), CPU0)
    return homes


def _revive_what_is_shown(manager: Manager, homes: dict[AliasClass, Target]) -> None:
    """A print or a `raise` is given every option of a union. Those that are copied to its device must exist."""
    operations = ((x, op) for x in manager.applies() if (op := operation_of(x)))
    shown = (x for x, op in operations if op.role in (Role.HOST, Role.LIBRARY) or op is host.fail)
    copied = {x.memory for node in shown for x in node.args if x.memory in homes and homes[x.memory] != node.device}
    if copied:
        for dead in dead_inputs(manager.graphs):
            if (memory := dead.memory) and memory in copied:
                array = dead.revive()
                array.memory, array.device = memory, homes[memory]
        manager.refresh()


def _copy_across_devices(manager: Manager, homes: dict[AliasClass, Target], values: Iterator[AliasClass]) -> None:
    def copies_after(node: Apply) -> Iterator[Apply]:
        if node.memory is None or node.memory not in homes or not isinstance(node.type, ArrayType):
            return
        home, value = homes[node.memory], next(values)
        producer = projection(node)[0] if is_apply(node, TUPLE_GETITEM) else node
        if node.primitive is LOAD and any(user.device != home for user, _ in manager.users[node]):
            yield (window := copy_of(node, value, home))
            manager.redirect(node, window, where=lambda user: user.device != home)
        elif operation_of(producer) and producer.device != home:
            copy, node.memory = copy_of(node, node.memory, home), value
            manager.redirect(node, copy)
            yield from [copy] if manager.users[node] else []

    for graph in manager.graphs:
        graph.body = [each for node in graph.body for each in (node, *copies_after(node))]
    manager.refresh()
