"""Local simplifications of an operation on the result of another. None moves a read past a write, or drops a check."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, cast

from anfray.ir.dimensions import Dimensions
from anfray.ir.indices import WHOLE, Slice
from anfray.ir.nodes import Apply, Constant, Graph, Node, reachable
from anfray.ir.primitive import SWITCH, Primitive
from anfray.ir.types import FUNCTION, ArrayType, Packing, ScalarType
from anfray.ops import arrays, python, views

# It takes an apply and its first argument. It gives what replaces the apply, which may be itself once changed, or None.
Rewrite: TypeAlias = Callable[[Apply, Apply], Node | None]
REWRITES: dict[tuple[Primitive | None, Primitive | None], Rewrite] = {}


def _rewrite(outer: Primitive, inner: Primitive) -> Callable[[Rewrite], Rewrite]:
    return lambda function: REWRITES.setdefault((outer, inner), function)


def _changed(node: Apply, *args: Node, **attrs: Any) -> Apply:
    node.set_inputs([node.inputs[0], *args])
    node.attrs = attrs
    return node


@_rewrite(python.not_, python.not_)
def double_negation(node: Apply, inner: Apply) -> Node:
    return inner.args[0]


@_rewrite(SWITCH, python.not_)
def negated_condition(node: Apply, inner: Apply) -> Node:
    return _changed(node, inner.args[0], node.args[2], node.args[1])


@_rewrite(python.convert, python.convert)
def conversion_there_and_back(node: Apply, inner: Apply) -> Node | None:
    start, middle, end = (cast(ScalarType, each.type) for each in (inner.args[0], inner, node))
    return inner.args[0] if start.cls is end.cls and start.dtype == middle.dtype else None


@_rewrite(views.transpose, views.transpose)
def transpose_of_transpose(node: Apply, inner: Apply) -> Node:
    return _changed(node, inner.args[0], axes=tuple(inner.attrs["axes"][axis] for axis in node.attrs["axes"]))


@_rewrite(views.item, views.view)
def element_of_a_row(node: Apply, inner: Apply) -> Node | None:
    """`a[i][j]` is `a[i, j]`, so that a device that lacks `a` fetches one element."""
    leading = tuple(entry for entry in inner.attrs["index"] if entry != WHOLE)
    if any(isinstance(entry, Slice | None) for entry in leading) or inner.attrs["index"][: len(leading)] != leading:
        return None
    return _changed(node, *inner.args, *node.args[1:], index=(*leading, *node.attrs["index"]))


def _is_surely_copied(array: Node, reshaped: Node) -> bool:
    """For a reshape that gives a view only of what is C-contiguous."""
    given, result = cast(ArrayType, array.type), cast(ArrayType, reshaped.type)
    return (
        given.packing is Packing.DENSE and bool(given.size) and not given.c_contiguous and given.shape == result.shape
    )


def _simpler(node: Apply, dimensions: Dimensions) -> Node | None:
    first = node.inputs[1] if len(node.inputs) > 1 else None
    if node.primitive is views.dim and first and cast(ArrayType, first.type).shape[node.attrs["axis"]] is None:
        # Ask where the size comes from, so that nothing waits for an array, or for its device, just to know it.
        origin, axis = dimensions.origin(first, node.attrs["axis"])
        return origin if axis is None else None if origin is first else _changed(node, origin, axis=axis)
    if node.primitive is views.reshape and first and node.attrs.get("dense") and _is_surely_copied(first, node):
        node.set_inputs(
            [Constant(arrays.copy, FUNCTION), first]
        )  # Which fuses, and which a gradient can follow through writes.
        node.attrs = {"order": tuple(range(cast(ArrayType, node.type).ndim))}
        return node
    if isinstance(first, Apply) and (rewrite := REWRITES.get((node.primitive, first.primitive))):
        return rewrite(node, first)
    return None


def simplify(root: Graph) -> None:
    """One sweep is enough, since each node comes after its arguments, and each graph after the one around it."""
    dimensions, replaced = Dimensions(), dict[Node, Node]()
    for graph in reachable(root):
        for node in graph.body:
            if not replaced.keys().isdisjoint(node.inputs):
                node.set_inputs([replaced.get(item, item) for item in node.inputs])
            while (new := _simpler(node, dimensions)) is node:
                pass
            if new is not None:
                replaced[node] = new = replaced.get(new, new)
                if isinstance(new, Apply):
                    new.absorb(node)
        graph.body = [node for node in graph.body if node not in replaced]
