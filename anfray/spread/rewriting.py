"""Copies a program's graphs, with each operation on a spread array replaced as its rule says.

A *junction* is a parameter of a graph, or a position among the results of a family of graphs. All arrays that flow into
one must have one form: whole, or a base with one cut.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from anfray.api.resident import Split
from anfray.api.targets import Target
from anfray.ir.nodes import AliasClass, Apply, Constant, Graph, GraphKind, Node, projection
from anfray.ir.operation import Operation, Role
from anfray.ir.primitive import MAKE_TUPLE, RETURN, TUPLE_GETITEM
from anfray.ir.terms import Term
from anfray.ir.types import NOTHING, ArrayType, TupleType, Type, array_type
from anfray.ops import host
from anfray.passes.families import operation_of, written_positions
from anfray.spread.guesses import Guesses
from anfray.spread.rules import rule_for
from anfray.spread.rules.elementwise import want_cut
from anfray.spread.shards import Cut, Ragged, Row, Shard, Value
from anfray.spread.splitting import Demand, Splitter
from anfray.spread.survey import Survey, is_dead
from anfray.spread.writer import array_type_of


class Share(NamedTuple):
    """An input of which each device is given only its rows."""

    cut: Cut
    margin: int  # It is given with that many further rows on each side.

    def split(self, devices: Sequence[Target]) -> Split:
        return Split(tuple(devices), *self.cut)


def _blank_copy(graph: Graph, parent: Graph | None) -> Graph:
    new = copy.copy(graph)
    new.parent, new.parameters, new.body, new.result_memory = parent, [], [], ()
    new.return_ = Apply([RETURN, Constant(None, NOTHING)], NOTHING, new, graph.location)
    return new


def _stand_in(type_: Type, memory: AliasClass | None) -> Node:
    """For a junction, where a node's type and class are asked for."""
    node = Node(type_, None)
    node.memory = memory
    return node


class Rewriter(Splitter):
    def __init__(self, demand: Demand, survey: Survey, guesses: Guesses) -> None:
        original = survey.manager.root
        super().__init__(_blank_copy(original, None), demand, survey, guesses)
        self.shares: dict[int, Share] = {}  # By the input's position.
        self.result_cuts: dict[int, Cut] = {}
        self.returned: dict[int, int] = {}
        self._graphs, self._written = {original: self.root}, {original}
        with self.writing(self.root):
            for position, parameter in enumerate(original.parameters):
                self.values[parameter] = self._input(position, parameter)
                self._describe(parameter, f"{parameter.name or 'an input'} is")
            self._copy_body(original)
        self.root.parameters += self.by_rank.values()

    def _copy_of(self, graph: Graph) -> Graph:
        if graph not in self._graphs:
            self._graphs[graph] = _blank_copy(graph, graph.parent and self._copy_of(graph.parent))
        return self._graphs[graph]

    def _describe(self, node: Node, subject: str) -> None:
        if isinstance(value := self.values[node], Shard) and value.is_base:
            halo = f", with halos of {value.base.margin}" * bool(value.base.margin)
            self.note(f"{subject} split along axis {value.axis}{halo}")

    # The border with the caller

    def _input(self, position: int, node: Any) -> Value:
        split, is_rigid = self.demand.splits.get(node), self.survey.is_rigid(node.memory)
        cut = Cut(split.axis, split.bounds) if split else self.free_cut(node)
        if cut is not None and (reason := self.guesses.whole.get(node.memory)) and node.memory.written:
            self.note(f"{node.name} is {'gathered by the caller' if split else 'not split'}: {reason}")
            cut = None
        if cut is None or node in self.guesses.also_whole:
            whole = self.term(self.root.add_parameter(node.type, node.name))
            return whole if cut is None else self._both_ways(node, whole, cut)
        # A copy with margins would not be known for the caller's own array, if it came back.
        is_staged = node.memory.written or node.memory in self.survey.identified
        margin = self.margin_of(node) if is_staged else 0
        self.shares[position] = Share(cut, margin)
        buffer = self.term(self.root.add_parameter(self.buffer_type(node, cut, margin), node.name))
        shard = self.base(node, buffer, cut, margin)
        if reason := self.guesses.whole.get(node.memory):
            return self.whole(node, reason, shard)
        if margin != self.margin_of(node):
            shard = self.new_shard(node, self.own(shard), cut)
        shard.as_put = None if is_rigid else split
        self.made_freely.update([node] * (split is None and not is_rigid))
        return shard

    def _both_ways(self, node: Node, whole: Term, cut: Cut) -> Shard:
        own = self.part(node, cut, whole.ndim, whole)
        shard = self.new_shard(node, own, cut) if self.margin_of(node) else self.base(node, own, cut, 0)
        self.scopes[-1].fetched.setdefault(node.memory, {})[shard] = whole
        return shard

    def _result(self, position: int, node: Node) -> Node:
        value, inputs = self.value(node), self.survey.manager.root.parameters
        if node in inputs and inputs.index(node) in self.shares:
            self.returned[position] = inputs.index(node)
            return self.node(False)
        if isinstance(value, Term):
            return value.node
        if node.memory in self.survey.identified and not (isinstance(value, Shard) and value.is_base):
            self.give_up(node, "returns a view of it")
        if not isinstance(value, Shard):
            return self.whole(node, "its length is known only at run time" * isinstance(value, Ragged)).node
        cut = self.result_cuts[position] = value.cut
        if node.memory in self.survey.maybe_dead:
            return value.buffer.node
        if self.demand.keeps_results:  # Later calls then have no halos to pay for its history.
            cut = self.result_cuts[position] = self.even(node, value.axis) or cut
        return self.part(node, cut, value.buffer.ndim).node

    # Junctions

    def _cut_at(self, junction: Hashable, place: Node) -> Cut | None:
        if junction not in self.guesses.cuts or place.memory in self.guesses.whole:
            return None
        return self.required_cut(place) or self.guesses.cuts[junction]

    def _type_at(self, junction: Hashable, place: Node) -> Type:
        cut = self._cut_at(junction, place)
        return place.type if cut is None else self.buffer_type(place, cut, self.margin_of(place))

    def _arrive(self, junction: Hashable, place: Node, node: Node) -> Value:
        cut = self._cut_at(junction, place)
        return self.term(node) if cut is None else self.base(place, self.term(node), cut, self.margin_of(place))

    def _flow(self, junction: Hashable, place: Node, node: Node) -> Node:
        if is_dead(node):
            return Constant(None, self._type_at(junction, place))
        value = self.value(node)
        if isinstance(value, Shard) and self.even(place, value.axis) and place.memory not in self.guesses.whole:
            self.guesses.learn(self.guesses.cuts, junction, value.cut)
        cut = self._cut_at(junction, place)
        if cut is None and isinstance(value, Term):
            return value.node
        if cut is not None and isinstance(value, Shard) and self.is_kept_as(value, place, cut):
            return value.buffer.node
        if self.survey.is_rigid(place.memory):
            if cut is not None and place.memory not in self.guesses.axes:
                self.guesses.learn(self.guesses.axes, place.memory, cut.axis)
            elif not self.guesses.is_draft:
                self.give_up(place, "passes it on as a view, or in several shapes")
        if cut is None:
            return self.whole(node, "its shape changes from trip to trip, or from branch to branch").node
        want_cut(self, node, cut, array_type_of(place).ndim)
        return self.new_shard(place, self.part(node, cut, array_type_of(place).ndim), cut, is_view=True).buffer.node

    def _result_places(self, graph: Graph) -> list[tuple[Hashable, Node]]:
        family = self.survey.calls.family(graph)
        types = self.survey.result_types.get(family, NOTHING).items
        return [((family, at), _stand_in(item, graph.result_memory[at])) for at, item in enumerate(types)]

    # Graphs

    def _copy_body(self, graph: Graph) -> None:
        self.numbering.note_jump()
        for node in graph.body:
            self.location = node.location
            self.values[node] = self._copy_node(node)
        if isinstance(graph.output, Apply):
            self.graph.output = self.whole(graph.output).node
        else:
            self.graph.output = graph.output

    def _copy_node(self, node: Apply) -> Any:
        if (op := operation_of(node)) is not None:
            return self._operate(node, op)
        if node in self.survey.calls.calls:
            return self._call(node)
        if node is node.graph.output:
            if node.graph.kind is GraphKind.ROOT:
                items = [self._result(position, item) for position, item in enumerate(node.args)]
            else:
                places = self._result_places(node.graph)
                items = [self._flow(*place, item) for place, item in zip(places, node.args, strict=False)]
            return self.term(self.add([MAKE_TUPLE, *items], TupleType(tuple(item.type for item in items))))
        inputs = list(map(self._plain, node.inputs))
        if node.primitive is TUPLE_GETITEM and (read := projection(node))[0] in self.survey.calls.calls:
            junction = self.survey.calls.family(read[0]), read[1]
            return self._arrive(junction, node, self._like(node, inputs, self._type_at(junction, node)))
        return self.term(self._like(node, inputs, node.type))

    def _plain(self, node: Node) -> Node:
        if isinstance(node, Constant):
            return Constant(self._copy_of(node.value)) if isinstance(node.value, Graph) else node
        return self.whole(node).node

    def _like(self, node: Apply, inputs: list[Node], type_: Type) -> Apply:
        new = self.add(inputs, type_, node.attrs)
        new.fused, new.label = node.fused, node.label
        return new

    def _call(self, node: Apply) -> Term:
        callees = self.survey.calls.calls[node]
        pairs = zip(callees[0].parameters, node.args, strict=True)
        args = [self._flow(parameter, parameter, arg) for parameter, arg in pairs]
        for graph in callees:
            if graph not in self._written:
                self._written.add(graph)
                with self.writing(self._copy_of(graph)):
                    for x in graph.parameters:
                        self.values[x] = self._arrive(x, x, self.graph.add_parameter(self._type_at(x, x), x.name))
                    self._copy_body(graph)
        self.location = node.location
        places = self._result_places(callees[0]) if node.type != NOTHING else []
        call = self._like(
            node, [self._plain(node.inputs[0]), *args], TupleType(tuple(self._type_at(*x) for x in places))
        )
        self.note_call()
        self.numbering.note_jump()
        return self.term(call)

    # Operations

    def _operate(self, node: Apply, op: Operation) -> Any:
        values, rule = list(map(self.value, node.args)), rule_for(op)
        self.numbering.note_operation(node, op)
        is_free = all(isinstance(value, Term) for value in values)
        added = len(self.graph.body), self.graph.body
        if is_free and node in self.guesses.also_whole and (cut := self.free_cut(node)):
            return self._both_ways(node, self._replicate(node, op), cut)
        if op is host.clock:  # Each device reads its own.
            return self.from_first(self._replicate(node, op), "test")
        result = NotImplemented if rule is None else rule(self, node, *values, **node.attrs)
        if result is NotImplemented:
            result = self._replicate(node, op)
        elif added[1][added[0] :]:
            added[1][-1].fused |= node.fused
        for position in written_positions(node):
            self.note_write(node.args[position].memory)
            self.numbering.note_write(node.args[position].memory)
        if op.role is not Role.COMPUTE or not isinstance(node.type, ArrayType):
            return result
        self.values[node] = self._as_its_class_needs(node, result)
        if is_free and isinstance(self.values[node], Shard):
            self.made_freely.update([node] * (not self.survey.is_rigid(node.memory)))
            self._describe(node, "its new array is")
        return self.values[node]

    def _as_its_class_needs(self, node: Apply, result: Value) -> Value:
        declared = array_type_of(node)
        if node.memory in self.guesses.whole and not isinstance(result, Term):
            return self.whole(node, self.guesses.whole[node.memory], result)
        if node.memory not in self.guesses.whole and (cut := self.required_cut(node)) is not None:
            return self.recut(node, result, cut)
        if isinstance(result, Term) and result.type != declared:
            dense = array_type(declared.dtype, result.type.shape, declared.order)
            return result if result.type == dense else result.copy(declared.order)
        return result

    def _replicate(self, node: Apply, op: Operation) -> Term:
        """Every device does all of the work."""
        title = op.title_with(node.attrs)
        if node.args and not isinstance(first := self.value(node.args[0]), Term):
            if op.role is Role.WRITE:
                self.give_up(node.args[0], "writes it at positions that any device may have")
            elif op.role is Role.VIEW and self.survey.is_rigid(node.memory):
                would_gather_often = len(node.args) > 1 and not isinstance(first, Row)  # Its bounds change.
                if would_gather_often or not self.survey.is_only_read_at_once(node):
                    self.give_up(node, "takes a view that no device has by itself")
        why = "Python is given it" if op.role in (Role.HOST, Role.LIBRARY) else f"this {title} needs all of it"
        args = [self.whole(arg, why).node for arg in node.args]
        return self.term(self._like(node, [node.inputs[0], *args], node.type))
