"""Graphs as text and as Graphviz. The same source always prints the same way."""

from __future__ import annotations

import itertools
from collections import defaultdict

from anfray.ir.nodes import Apply, Constant, Graph, Node, Parameter, reachable
from anfray.ir.types import FUNCTION, NOTHING, TOKEN


class Names:
    """Unique names for one compilation's nodes and graphs, numbered from 0 for each prefix."""

    def __init__(self) -> None:
        self._names: dict[Node | Graph, str] = {}
        self._counts: dict[str, itertools.count[int]] = defaultdict(itertools.count)

    def __call__(self, item: Node | Graph) -> str:
        if isinstance(item, Constant):
            if isinstance(item.value, Graph):
                return self(item.value)
            return "dead" if item.value is None else repr(item.value)
        if item not in self._names:
            self._names[item] = self._fresh(item)
        return self._names[item]

    def _fresh(self, item: Node | Graph) -> str:
        given = item.name if isinstance(item, Graph | Parameter) and not item.name.startswith("#") else ""
        prefix = ("@" if isinstance(item, Graph) else "%") + given
        number = next(self._counts[prefix])
        return f"{prefix}{number}" if not given else f"{prefix}.{number}" if number else prefix


def _call_text(node: Apply, name: Names) -> str:
    arguments = [*map(name, node.inputs[1:]), *(f"{key}={_attribute(value)}" for key, value in node.attrs.items())]
    return f"{name(node.inputs[0])}({', '.join(arguments)})"


def _attribute(value: object) -> str:
    return value.__name__ if isinstance(value, type) else str(value)


def format_graphs(root: Graph) -> str:
    name = Names()
    lines = []
    for graph in reachable(root):
        parameters = ", ".join(f"{name(parameter)}: {parameter.type}" for parameter in graph.parameters)
        lines.append(f"{graph.kind.value} {name(graph)}({parameters}):")
        for node in graph.body:
            type_ = "" if node.type in (FUNCTION, TOKEN, NOTHING) else f": {node.type}"
            place = f" on {node.device}" if node.device else ""
            lines.append(f"  {name(node)}{type_} = {_call_text(node, name)}{place}  # line {node.location.line}")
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
            label = _quoted(f"{name(parameter)}: {parameter.type}")
            lines.append(f"    {_quoted(name(parameter))} [shape=ellipse, label={label}];")
        for node in graph.body:
            label = _quoted(
                f"{name(node)} = {_call_text(node, name)}\n{node.device or 'VM'}, line {node.location.line}"
            )
            lines.append(f"    {_quoted(name(node))} [label={label}];")
            for item in node.inputs:
                if not isinstance(item, Constant):
                    style = " [style=dashed]" if item.type is TOKEN else ""
                    edges.append(f"  {_quoted(name(item))} -> {_quoted(name(node))}{style};")
        lines.append("  }")
    return "\n".join([*lines, *edges, "}"])
