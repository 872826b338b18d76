"""Closed graphs to stack code, and the link that gives them addresses."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, callees
from anfray.ir.primitive import MAKE_TUPLE, PARTIAL, SWITCH, SWITCH_LAYER
from anfray.ir.types import FUNCTION, ScalarType, TupleType
from anfray.partition.segments import Stretch
from anfray.vm import instructions as i


@dataclass
class StackCode:
    instructions: list[i.Instruction] = field(default_factory=list)
    runs: list[Stretch] = field(default_factory=list)  # By the numbers that Externals give.
    graphs: dict[int, Graph] = field(default_factory=dict)  # By address.


Pieces = Callable[[Graph], Sequence[Stretch | Apply]]


def generate(root: Graph, pieces_of: Pieces, *, for_simulation: bool) -> StackCode:
    """Emit `root`, then every graph that the code names, once each, and link them."""
    code = StackCode()
    addresses: dict[Graph, int] = {}
    switches = itertools.count() if for_simulation else None
    pending = [root]
    for graph in pending:
        if graph not in addresses:
            addresses[graph] = len(code.instructions)
            emitted = _Emitter(graph, code.runs, switches).emit(pieces_of(graph))
            pending += [instruction.graph for instruction in emitted if isinstance(instruction, i.Graph)]
            code.instructions += emitted
    code.graphs = {address: graph for graph, address in addresses.items()}
    code.instructions = [
        i.Push(i.Address(addresses[item.graph])) if isinstance(item, i.Graph) else item for item in code.instructions
    ]
    return code


class _Emitter:
    def __init__(self, graph: Graph, runs: list[Stretch], switches: itertools.count[int] | None) -> None:
        self.graph, self.runs, self.switches = graph, runs, switches
        self.code: list[i.Instruction] = []
        self.slots: dict[Node, int] = {node: slot for slot, node in enumerate(reversed(graph.parameters))}
        self.height = self.max_height = len(graph.parameters)
        self.last_use: dict[Node, Stretch | Apply] = {}

    def emit(self, pieces: Sequence[Stretch | Apply]) -> list[i.Instruction]:
        self.last_use = {node: piece for piece in (*pieces, self.graph.return_) for node in piece.inputs}
        for piece in pieces:
            if isinstance(piece, Stretch):
                external = i.External(len(self.runs), self.offsets(piece.inputs), release=self.released(piece))
                self.add(external, *piece.outputs)
                self.runs.append(piece)
            elif piece.primitive is None:
                self.call(piece)
            else:
                self.primitive(piece)
        if not self.code or not isinstance(self.code[-1], i.TailCall):
            (value,) = self.offsets([self.graph.output])
            self.code.append(i.Return(value, self.height))
        room = self.max_height - len(self.graph.parameters)
        return [i.PadStack(room), *self.code] if room > 0 else self.code

    def add(self, instruction: i.Instruction, *results: Node | None) -> None:
        self.code.append(instruction)
        for node in results:
            if node is not None:
                self.slots[node] = self.height
            self.height += 1
        self.max_height = max(self.max_height, self.height)

    def offsets(self, nodes: Sequence[Node]) -> tuple[int, ...]:
        """Constants are pushed first, as that moves everything else further from the top."""
        for node in nodes:
            if isinstance(node, Constant) and node not in self.slots:
                self.add(i.Graph(node.value) if isinstance(node.value, Graph) else i.Push(node.value, node.type), node)
        return tuple(self.slots[node] - self.height for node in nodes)

    def released(self, piece: Stretch | Apply) -> tuple[int, ...]:
        done = (node for node in dict.fromkeys(piece.inputs) if self.last_use[node] is piece)
        return self.offsets([x for x in done if not isinstance(x, Constant) and not isinstance(x.type, ScalarType)])

    def primitive(self, node: Apply) -> None:
        primitive = node.primitive
        assert primitive is not None
        if primitive in (SWITCH, SWITCH_LAYER) and self.switches is not None:
            self.explore(node, next(self.switches))
            return
        args = self.offsets(node.args)
        release = self.released(node)
        if primitive is PARTIAL:
            self.add(i.Partial(args[0], args[1:], release=release), node)
        elif primitive is SWITCH:
            self.add(i.Switch(args[0], args[1], args[2], release=release), node)
        elif primitive is SWITCH_LAYER:
            self.add(i.SwitchLayer(args[0], args[1], release=release), node)
        elif primitive is MAKE_TUPLE:
            self.add(i.Tuple(args, release=release), node)
        else:
            self.add(i.Prim(primitive, args, node.attrs, node.location, release=release), node)

    def explore(self, node: Apply, number: int) -> None:
        """Call every arm but the last, which is left for the program's own call."""
        args = self.offsets(node.args)
        call = self.last_use[node]
        assert isinstance(call, Apply) and isinstance(call.type, TupleType)
        if node.primitive is SWITCH:
            choices: list[i.Instruction] = [i.Switch(args[0], args[1], args[2], arm) for arm in (True, False)]
        else:
            choices = [i.SwitchLayer(args[0], args[1], arm) for arm in range(len(callees(call)))]
        for choice in choices[:-1]:
            self.code += [choice, i.Call(-1, node.location, False, call.type), i.SwitchReturn(number)]
        self.max_height = max(self.max_height, self.height + 2)
        self.add(choices[-1], node)

    def call(self, node: Apply) -> None:
        function, args = node.inputs[0], node.args
        assert function.type is FUNCTION and isinstance(node.type, TupleType)
        self.offsets([function, *args])
        for arg in reversed(args):
            self.add(i.Input(*self.offsets([arg])), None)
        (target,) = self.offsets([function])
        if node is self.graph.output:
            self.code.append(i.TailCall(target, self.height, len(args)))
            return
        counted = callees(node)[0].kind is GraphKind.FUNCTION
        instruction = i.Call(target, node.location, counted, node.type, release=self.released(node))
        self.height -= len(args)
        self.add(instruction, node)
