"""Checks that graphs are well formed. Tests run it after every step of the compiler."""

from __future__ import annotations

import operator
from typing import TypeAlias

from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, callee_nodes, callees, is_call, reachable
from anfray.ir.operation import Operation
from anfray.ir.primitive import DEPEND, MAKE_TUPLE, PARTIAL, Primitive
from anfray.ir.printing import Names, format_node
from anfray.ir.types import TOKEN, ArrayType, ScalarType, TupleType, Type

Passed: TypeAlias = dict[int, tuple[object, ...]]  # For a node's id, all that its type was found to follow from.


class InvalidGraph(Exception):
    pass


def verify(root: Graph, passed: Passed | None = None) -> None:
    """With one `passed` for all steps of a compilation, a type rule is applied again only to what has changed."""
    passed = {} if passed is None else passed
    for graph in reachable(root):
        defined: set[Node] = set(graph.parameters)
        for node in (*graph.body, graph.return_):
            if problem := _problem(node, graph, defined, passed):
                raise InvalidGraph(f"{Names().full(node)} in {graph} {problem}: {format_node(node, depth=2)}")
            defined.add(node)


def _problem(node: Apply, graph: Graph, defined: set[Node], passed: Passed) -> str | None:
    if node.graph is not graph or node in defined:
        return "is listed in the wrong graph, or twice"
    for item in node.inputs:
        if not isinstance(item, Constant) and item not in defined and not _encloses(item.graph, graph):
            return "uses a node that is not defined before it"
    if any(item.type is TOKEN for item in node.inputs[1 : 1 + len(node.args)]) and node.type is not TOKEN:
        return "has a token before its data"
    if node is graph.return_:
        output = graph.output
        while isinstance(output, Apply) and output.primitive is DEPEND:
            output = output.inputs[1]
        if isinstance(output, Apply) and output.primitive not in (None, MAKE_TUPLE):
            return "gives something that is no tuple, tail call or dead value"
    return _call_problem(node) if is_call(node) else _type_problem(node, node.primitive, passed)


def _encloses(outer: Graph | None, graph: Graph) -> bool:
    inner = graph.parent
    while inner is not None and inner is not outer:
        inner = inner.parent
    return inner is not None


def _call_problem(call: Apply) -> str | None:
    partials = {item.inputs[1]: item.inputs[2:] for item in callee_nodes(call) if item.primitive is PARTIAL}
    bound = {function.value: args for function, args in partials.items() if isinstance(function, Constant)}
    for graph in callees(call):
        args = [*bound.get(graph, ()), *call.inputs[1:]]
        if len(args) != len(graph.parameters):
            return f"passes {len(args)} arguments to {graph}, which takes {len(graph.parameters)}"
        if not all(_fits(arg.type, parameter.type) for arg, parameter in zip(args, graph.parameters, strict=True)):
            return f"passes {graph} an argument of the wrong type"
        is_back_edge = graph.kind is GraphKind.LOOP and (graph is call.graph or _encloses(graph, call.graph))
        if graph.kind is not GraphKind.ARM and is_back_edge != (call.graph.output is call):
            return "must be a tail call exactly if it is a back edge"
    return None


def _type_problem(node: Apply, op: Primitive | None, passed: Passed) -> str | None:
    if not isinstance(op, Operation):
        return None
    types = [arg.type for arg in node.args]
    facts, before = (op, node.type, *types, *node.attrs, *node.attrs.values()), passed.get(node.id, ())
    if len(facts) == len(before) and all(map(operator.is_, facts, before)):
        return None
    if not op.signature.accepts(types, node.attrs):
        return f"does not fit its signature, with operands of ({', '.join(map(str, types))})"
    inferred = op.infer(*types, **node.attrs)
    if not _fits(inferred, node.type):
        return f"has type {node.type}, but its rule gives {inferred}"
    passed[node.id] = facts
    return None


def _fits(actual: Type, declared: Type) -> bool:
    if isinstance(actual, ScalarType) and isinstance(declared, ScalarType):
        return actual.cls is declared.cls
    if isinstance(actual, ArrayType) and isinstance(declared, ArrayType):
        dims = zip(declared.shape, actual.shape, strict=False)
        return (actual.dtype, actual.ndim) == (declared.dtype, declared.ndim) and all(d in (None, a) for d, a in dims)
    if isinstance(actual, TupleType) and isinstance(declared, TupleType):
        return len(actual.items) == len(declared.items) and all(map(_fits, actual.items, declared.items))
    return actual == declared
