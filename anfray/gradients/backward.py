"""The backward pass: each graph's applies in reverse, inside control flow that mirrors the forward pass's."""

from __future__ import annotations

from collections.abc import Sequence

from anfray.api.errors import CompileError, Location
from anfray.boundary.schema import Form
from anfray.gradients.activity import Activity
from anfray.gradients.adjoints import Adjoints, numeric_type
from anfray.gradients.containers import is_followed
from anfray.gradients.devices import AdjointDevices
from anfray.gradients.handovers import Handovers
from anfray.gradients.memory import Memories
from anfray.gradients.primals import Primals
from anfray.gradients.recomputation import let_it_recompute, may_be_long
from anfray.gradients.region import Region
from anfray.gradients.says import Says
from anfray.gradients.shadows import Shadows
from anfray.gradients.step import RuleStep
from anfray.gradients.variables import Variable, count_down, end, enter, for_each_below, new_graph
from anfray.gradients.writer import Insertion, Writer
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, callees, reachable
from anfray.ir.primitive import MAKE_TUPLE
from anfray.ir.terms import Term
from anfray.ir.types import INT, NOTHING, ArrayType, ScalarType
from anfray.ops import arrays, markers
from anfray.passes.families import is_tail, operation_of


def backward_location(location: Location) -> Location:
    """The same line, under a name that tells errors, plans and traces which pass it is."""
    caller = location.caller and backward_location(location.caller)
    return location._replace(function=f"gradient of {location.function}", caller=caller)


class Backward:
    def __init__(
        self, region: Region, overlapping: dict[Node, int], devices: AdjointDevices, list_forms: list[list[Form]]
    ) -> None:
        self.region = region
        self.blocks = {region.top: Insertion(region.top)}  # The backward graph of each forward one.
        self.w = Writer(self.blocks[region.top])
        self.w.is_differentiated = region.marker.attrs["level"] > 1
        self.memories = Memories(region, overlapping)
        self.activity = Activity(region, self.memories)
        self.primals = Primals(self.w, region, self.memories, self.blocks, devices)
        self.adjoints = Adjoints(self.primals, self.activity)
        self.says = Says(self.adjoints)
        self._flows = [Handovers(each) for each in (self.adjoints, self.says.marks)[: 1 + bool(self.says.singular)]]
        self._shadows = [Shadows(flow.adjoints, list_forms) for flow in self._flows]
        self._outer_loops: list[tuple[Apply, Apply]] = []  # The calls of the top graph's loops, and of their mirrors.
        self._trips: dict[Graph, Variable] = {}

    def build(self, is_nested: bool, is_for_a_file: bool) -> list[Node]:
        """Add the backward pass to the graphs, and give the gradient or the Jacobian for each variable."""
        w, region, whole = self.w, self.region, self.w.block
        type_, tapes = numeric_type(region.result), self.primals.tapes
        long_loops: list[tuple[Apply, Apply]] = []  # A Jacobian has none, as it reads its tapes many times.
        if is_for_a_file and self.activity.containers:
            problem = "a gradient through a container that grows cannot be saved"
            raise CompileError(problem, "write to an array instead", region.marker.location)
        with w.for_(region.marker):
            if type_.ndim:
                found = self._jacobians()
            else:
                self.adjoints.add(region.result, w.term(type_.dtype.type(1)))
                self.says.marks.whole.add(region.result)
                self._reverse(region.top)
                found = [self._gradient(variable) for variable in region.variables]
                long_loops = [pair for pair in self._outer_loops if not is_nested and may_be_long(tapes, pair[0])]
                tapes.record(self.blocks, [call for call, _ in self._outer_loops], may_discard=bool(long_loops))
        region.splice(whole)
        for call, mirror in long_loops:
            let_it_recompute(self.primals, call, mirror, self._trips[callees(call)[0]], is_for_a_file)
        return found

    def _jacobians(self) -> list[Node]:
        """The backward pass is the body of a loop over the result's elements."""
        w, region, tapes = self.w, self.region, self.primals.tapes
        result, found = w.term(region.result), []
        for variable in region.variables:
            with self.adjoints.near(variable):
                found.append(w.empty(w.term(variable).dtype, [result.dim(0), *self.primals.dims(variable)]))

        def row(index: Term) -> None:
            self.blocks[region.top] = w.block
            self.adjoints.add(region.result, (w.iota(result.dim(0)) == index).astype(result.dtype))
            self._reverse(region.top)
            for variable, rows in zip(region.variables, found, strict=True):
                with self.adjoints.near(variable):
                    rows.view([index]).assign(self.adjoints.take_or_zeros(variable))

        for_each_below(w, result.dim(0), row)
        tapes.record(self.blocks)
        with w.at(region.before(region.marker)):
            ends = {stack.used: stack.used.get() for stack in tapes.stacks.values()}
        with w.at(rewinding := Insertion(self.blocks[region.top].graph)):
            for used, length in ends.items():
                used.set(length)
        self.blocks[region.top].nodes[:0] = rewinding.nodes
        return [rows.node for rows in found]

    def _gradient(self, variable: Node) -> Node:
        with self.adjoints.near(variable):
            g, type_ = self.adjoints.take_or_zeros(variable), numeric_type(variable)
            if isinstance(type_, ScalarType):
                return g.converted(type_).node
            copy = self.w.emit(arrays.copy, g.array(), order=type_.order).node
            if isinstance(copy, Apply) and isinstance(g.node, Apply):
                copy.location = g.node.location  # It will be fused with the work that it copies.
            return copy

    def _reverse(self, graph: Graph) -> None:
        outer = self.adjoints.graph
        self.adjoints.graph = self.says.marks.graph = graph
        ends = graph is self.region.top or not isinstance(graph.output, Constant)
        for node in reversed(self.region.bodies[graph]) if ends else ():
            with self.w.for_(node, backward_location(node.location)):
                self._reverse_apply(node)
        for flow in self._flows:
            flow.leave(graph)
        self.adjoints.graph = self.says.marks.graph = outer

    def _reverse_apply(self, node: Apply) -> None:
        entered = self.region.calls.calls.get(node)
        if entered is not None and entered[0] in self.activity.graphs:
            self._reverse_call(node, entered)
        elif node.primitive is MAKE_TUPLE:
            for flow in self._flows:
                flow.receive(node)
        elif is_followed(node):
            for shadows in self._shadows:
                shadows.reverse(node)
        elif node in self.activity.nodes and (op := operation_of(node)):
            step = RuleStep(node, self.adjoints, self.says)
            if op is markers.custom:
                self._apply_custom_rule(step)
            else:
                assert op.gradient is not None, f"{op} has no gradient"
                op.gradient(step)
            self.says.reverse(node, step.taken)

    def _reverse_call(self, call: Apply, entered: Sequence[Graph]) -> None:
        region, callee = self.region, entered[0]
        for flow in self._flows:
            flow.enter(call, callee)
        if callee.kind is GraphKind.ARM:
            self._reverse_branch(call, entered)
            return
        if callee.kind is GraphKind.FUNCTION:
            self._reverse_function(call, callee)
        elif is_tail(call):
            with self.w.at(region.before(call)):
                self._trips[callee].set(self._trips[callee].get() + 1)
        else:
            self._reverse_loop(call, callee)
        for flow in self._flows:
            flow.receive(call)

    def _mirror(self, graph: Graph) -> Insertion:
        self.blocks[graph] = new_graph(self.w, f"gradient of {graph.name}", graph.kind)
        return self.blocks[graph]

    def _reverse_branch(self, call: Apply, arms: Sequence[Graph]) -> None:
        for arm in arms:
            with self.w.at(self._mirror(arm)):
                self._reverse(arm)
        merged = [flow.merged(arms) for flow in self._flows]
        for arm in arms:
            end(self.blocks[arm])
        switch = call.inputs[0]
        assert isinstance(switch, Apply)
        enter(self.w, self.primals.unchanged(switch.args[0]), [self.blocks[arm] for arm in arms])
        for flow, variables in zip(self._flows, merged, strict=True):
            for node, variable in variables.items():
                with flow.adjoints.near(node):
                    flow.adjoints.add(node, variable.get())

    def _reverse_loop(self, call: Apply, loop: Graph) -> None:
        w = self.w
        trips = self._trips[loop] = Variable(w, INT, call.graph)
        with w.at(self.region.before(call)):
            trips.set(0)
        with w.at(self.region.after(call)):
            back_edges = trips.get()
        count_down(w, self._mirror(loop), self.primals.unchanged(back_edges.node), lambda _: self._reverse(loop))
        if call.graph is self.region.top:
            self._outer_loops.append((call, w.block.nodes[-1]))

    def _reverse_function(self, call: Apply, function: Graph) -> None:
        if function not in self.blocks:
            with self.w.at(self._mirror(function)):
                self._reverse(function)
            end(self.blocks[function])
        self.w.add([self.blocks[function].graph], NOTHING)

    def _apply_custom_rule(self, step: RuleStep) -> None:
        """Move the rule's code here from the forward pass."""
        marker = step.node
        count, rule, outputs = marker.attrs["inputs"], marker.attrs["rule"], self.region.results[marker]
        given = list(map(step.take, outputs))
        if rule not in self.region.rules or all(g is None for g in given):
            return
        here, graphs = self.w.block, reachable(rule)
        values: dict[Node, Node] = {}
        for parameter in rule.parameters:
            is_say, position = divmod(int(parameter.name), len(outputs))
            g, output = given[position], outputs[position]
            adjoint = (
                self.adjoints.zeros(output) if g is None else step.has_say(output).astype(g.dtype) if is_say else g
            )
            values[parameter] = self._private(adjoint, parameter)
        own = set(graphs)
        for node in (node for graph in graphs for node in graph.body):
            for item in node.inputs:
                if item.graph is not None and item.graph not in own and item not in values:
                    value = self.primals.value(item, marker)
                    may_be_written = item.memory is not None and item.memory.written and self.region.has(item)
                    values[item] = self._private(value, item) if may_be_written else value.node
            node.set_inputs([values.get(item, item) for item in node.inputs])
        for graph in graphs[1:]:
            graph.parent = here.graph if graph.parent is rule else graph.parent
            assert graph.parent is not None
            graph.depth = graph.parent.depth + 1
        for node in rule.body:
            node.graph = here.graph
        here.nodes += rule.body
        if isinstance(returned := rule.output, Apply) and returned.primitive is MAKE_TUPLE:
            here.nodes.remove(returned)
            for argument, found in zip(marker.args[len(outputs) :][:count], returned.args, strict=True):
                self.adjoints.add(argument, self.w.term(found).snapshot())

    def _private(self, value: Term, like: Node) -> Node:
        """A copy that the user's code may do with as it likes."""
        if not isinstance(like.type, ArrayType):  # An adjoint is NumPy's number, where the rule may expect Python's.
            return (value.converted(like.type) if isinstance(like.type, ScalarType) else value).node
        return self.w.emit(arrays.copy, value.array(), order=like.type.order).node
