"""Patterns over applies: matching, and building new applies from what matched."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from anfray.ir.nodes import Apply, Constant, Graph, Node, constant_key
from anfray.ir.primitive import Primitive
from anfray.ir.types import Type


@dataclass(frozen=True, eq=False)
class Var:
    """Matches one item. Where it is repeated, it must match the same item."""

    name: str
    accepts: Callable[[Any], bool] = lambda item: True


@dataclass(frozen=True, eq=False)
class SeqVar:
    """Matches zero or more consecutive inputs."""

    name: str


class Pattern:
    """An apply: its inputs, then optionally a variable for the apply itself."""

    def __init__(self, *inputs: Any, as_: Var | None = None) -> None:
        self.inputs, self.as_ = inputs, as_


Bindings = dict[Var | SeqVar, Any]


def match(pattern: Any, item: Any) -> Bindings | None:
    bindings: Bindings = {}
    return bindings if _match(pattern, item, bindings) else None


def _match(pattern: Any, item: Any, bindings: Bindings) -> bool:
    if isinstance(pattern, Var | SeqVar):
        if pattern in bindings:
            return _same(bindings[pattern], item)
        bindings[pattern] = item
        return isinstance(pattern, SeqVar) or pattern.accepts(item)
    if not isinstance(pattern, Pattern):
        return _same(pattern, item) or (isinstance(item, Constant) and _same(pattern, item.value))
    if not isinstance(item, Apply):
        return False
    inputs: list[Any] = list(item.inputs)
    starts = [position for position, each in enumerate(pattern.inputs) if isinstance(each, SeqVar)]
    if len(starts) > 1:
        raise ValueError("a list of inputs can be matched by only one SeqVar")
    for start in starts if (length := len(inputs) - len(pattern.inputs) + 1) >= 0 else ():
        inputs[start : start + length] = [tuple(inputs[start : start + length])]
    pairs = [*zip(pattern.inputs, inputs, strict=False), (pattern.as_, item)]
    return len(inputs) == len(pattern.inputs) and all(part is None or _match(part, x, bindings) for part, x in pairs)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Constant) and isinstance(second, Constant):
        return constant_key(first) == constant_key(second)
    if type(first) is tuple and type(second) is tuple:
        return len(first) == len(second) and all(map(_same, first, second))
    return first is second or (type(first) is type(second) and not isinstance(first, Node) and first == second)


def substitute(
    template: Any, bindings: Bindings, like: Apply, type_: Type | None = None, attrs: Mapping[str, Any] | None = None
) -> Node:
    """The node that `template` describes. A new apply takes the metadata of `like`, and by default its type."""
    if not isinstance(template, Pattern):
        found = bindings[template] if isinstance(template, Var) else template
        if isinstance(found, Primitive | Graph):
            return Constant(found)
        if not isinstance(found, Node):
            raise TypeError(f"an apply's input must be a node, not {found!r}")
        return found
    inputs: list[Node] = []
    for item in template.inputs:
        inputs += bindings[item] if isinstance(item, SeqVar) else [substitute(item, bindings, like)]
    return like.derive(inputs, type_ or like.type, **(like.attrs if attrs is None else attrs))
