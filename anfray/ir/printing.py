"""Graphs as text and as Graphviz. The same source always prints the same way."""

from __future__ import annotations

import itertools
from collections import defaultdict

from anfray.ir.dimensions import Dimensions, Name
from anfray.ir.nodes import Apply, Constant, Graph, Node, Parameter, reachable
from anfray.ir.types import FUNCTION, NOTHING, TOKEN, ArrayType


class Names:
    """Unique names for one compilation's nodes and graphs, numbered from 0 for each prefix."""

    def __init__(self) -> None:
        self._names: dict[Node | Graph, str] = {}
        self._full_names: dict[Node, str] = {}
        self._dimensions, self._lengths = Dimensions(), dict[Name, int]()
        self._counts: dict[str, itertools.count[int]] = defaultdict(itertools.count)

    def __call__(self, item: Node | Graph) -> str:
        if isinstance(item, Constant):
            if isinstance(item.value, Graph):
                return self(item.value)
            return "dead" if item.value is None else repr(item.value)
        if item not in self._names:
            self._names[item] = self._fresh(item)
        return self._names[item]

    def type_of(self, node: Node) -> str:
        """With a name for each run-time dimension, such as `float64[n0, n1]`."""
        text = str(node.type)
        for name in filter(None, self._dimensions.of(node)) if isinstance(node.type, ArrayType) else ():
            text = text.replace("?", f"n{self._lengths.setdefault(name, len(self._lengths))}", 1)
        return text

    def full(self, node: Node, scope: str = "") -> str:
        """Such as `solve/step/add-op3`. A constant belongs to no graph, so it takes the scope of a user."""
        if isinstance(node, Parameter):
            return node.name or self(node)
        if node not in self._full_names:
            prefix = f"{node.scope}/{node.primitive or 'call'}-op" if isinstance(node, Apply) else f"{scope}/data-"
            label = node.label if isinstance(node, Apply) else ""
            self._full_names[node] = label or f"{prefix}{next(self._counts[prefix])}"
        return self._full_names[node]

    def _fresh(self, item: Node | Graph) -> str:
        given = item.name if isinstance(item, Graph | Parameter) and not item.name.startswith("#") else ""
        prefix = ("@" if isinstance(item, Graph) else "%") + given
        number = next(self._counts[prefix])
        return f"{prefix}{number}" if not given else f"{prefix}.{number}" if number else prefix


def format_node(node: Node, depth: int = 1, name: Names | None = None) -> str:
    """A node, with its inputs written out to `depth` levels."""
    name = name or Names()
    if depth == 0 or not isinstance(node, Apply):
        return name(node)
    callee, *args = (format_node(item, depth - 1, name) for item in node.inputs)
    return f"{callee}({', '.join([*args, *(f'{key}={_attribute(value)}' for key, value in node.attrs.items())])})"


def _source(node: Apply, name: Names) -> str:
    numbers = sorted({location.line for location in (node.location, *node.fused)})
    return f"{name.full(node)}, line {' + '.join(map(str, numbers))}"


def _attribute(value: object) -> str:
    return value.__name__ if isinstance(value, type) else str(value)


def format_graphs(root: Graph) -> str:
    name = Names()
    lines = []
    for graph in reachable(root):
        parameters = ", ".join(f"{name(parameter)}: {name.type_of(parameter)}" for parameter in graph.parameters)
        lines.append(f"{graph.kind.value} {name(graph)}({parameters}):")
        for node in graph.body:
            type_ = "" if node.type in (FUNCTION, TOKEN, NOTHING) else f": {name.type_of(node)}"
            place = f" on {node.device}" if node.device else ""
            lines.append(f"  {name(node)}{type_} = {format_node(node, 1, name)}{place}  # {_source(node, name)}")
        lines.append(f"  return {name(graph.output)}")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def format_dot(root: Graph) -> str:
    name = Names()
    lines, edges = ["digraph program {", "  node [shape=box, fontname=monospace];"], []
    for graph in reachable(root):
        lines += [f"  subgraph {_quoted('cluster ' + name(graph))} {{", f"    label={_quoted(name(graph))};"]
        for parameter in graph.parameters:
            label = _quoted(f"{name(parameter)}: {name.type_of(parameter)}")
            lines.append(f"    {_quoted(name(parameter))} [shape=ellipse, label={label}];")
        for node in graph.body:
            place = f"{node.device or 'VM'}, {_source(node, name)}"
            label = _quoted(f"{name(node)} = {format_node(node, 1, name)}\n{place}")
            lines.append(f"    {_quoted(name(node))} [label={label}];")
            for item in node.inputs:
                if not isinstance(item, Constant):
                    style = " [style=dashed]" if item.type is TOKEN else ""
                    edges.append(f"  {_quoted(name(item))} -> {_quoted(name(node))}{style};")
        lines.append("  }")
    return "\n".join([*lines, *edges, "}"])
