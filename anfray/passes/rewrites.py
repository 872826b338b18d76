"""Local simplifications, each a named pattern. None of them moves a read past a write or drops a check."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from anfray.ir.dimensions import Dimensions
from anfray.ir.indices import WHOLE, Slice
from anfray.ir.manager import Manager
from anfray.ir.nodes import Apply, Graph, Node
from anfray.ir.patterns import Bindings, Pattern, SeqVar, Var, match, substitute
from anfray.ir.primitive import SWITCH
from anfray.ir.types import INT, ScalarType
from anfray.ops import python, views

MAX_ROUNDS = 32


@dataclass(frozen=True)
class Rewrite:
    name: str
    pattern: Pattern
    build: Callable[[Apply, Bindings], Node | None]  # None: it does not apply after all.


REWRITES: list[Rewrite] = []


def rewrite(*inputs: Any) -> Callable[[Callable[[Apply, Bindings], Node | None]], Rewrite]:
    def register(build: Callable[[Apply, Bindings], Node | None]) -> Rewrite:
        REWRITES.append(Rewrite(build.__name__, Pattern(*inputs), build))
        return REWRITES[-1]

    return register


X, Y, Z, INNER = map(Var, ("x", "y", "z", "inner"))
XS, YS = SeqVar("xs"), SeqVar("ys")


@rewrite(python.not_, Pattern(python.not_, X))
def double_negation(node: Apply, found: Bindings) -> Node:
    return substitute(X, found, node)


@rewrite(SWITCH, Pattern(python.not_, X), Y, Z)
def negated_condition(node: Apply, found: Bindings) -> Node:
    return substitute(Pattern(SWITCH, X, Z, Y), found, node)


@rewrite(python.convert, Pattern(python.convert, X, as_=INNER))
def conversion_there_and_back(node: Apply, found: Bindings) -> Node | None:
    start, middle = found[X].type, found[INNER].type
    assert isinstance(node.type, ScalarType)
    return found[X] if start.cls is node.type.cls and start.dtype == middle.dtype else None


@rewrite(views.transpose, Pattern(views.transpose, X, as_=INNER))
def transpose_of_transpose(node: Apply, found: Bindings) -> Node:
    axes = tuple(found[INNER].attrs["axes"][axis] for axis in node.attrs["axes"])
    return substitute(Pattern(views.transpose, X), found, node, attrs={"axes": axes})


@rewrite(views.item, Pattern(views.view, X, XS, as_=INNER), YS)
def element_of_a_row(node: Apply, found: Bindings) -> Node | None:
    """`a[i][j]` is `a[i, j]`, so that a device that lacks `a` fetches one element."""
    leading = [entry for entry in found[INNER].attrs["index"] if entry != WHOLE]
    if any(entry is None or isinstance(entry, Slice) for entry in leading):
        return None
    if list(found[INNER].attrs["index"][: len(leading)]) != leading:
        return None
    return substitute(Pattern(views.item, X, XS, YS), found, node, attrs={"index": (*leading, *node.attrs["index"])})


def _dimension_from_its_origin(dimensions: Dimensions, node: Apply, found: Bindings) -> Node | None:
    """So that nothing waits for an array, or for its device, just to know its size."""
    if found[X].type.shape[node.attrs["axis"]] is not None:
        return None
    origin, axis = dimensions.origin(found[X], node.attrs["axis"])
    return origin if axis is None else None if origin is found[X] else node.derive([views.dim, origin], INT, axis=axis)


def simplify(root: Graph, rewrites: Sequence[Rewrite] = REWRITES) -> Counter[str]:
    """Apply the rewrites until none fires. Gives how often each did."""
    by_callee: dict[Any, list[Rewrite]] = defaultdict(list)
    for each in rewrites:
        by_callee[each.pattern.inputs[0]].append(each)
    manager, hits = Manager(root), Counter[str]()
    for _ in range(MAX_ROUNDS):
        by_name = functools.partial(_dimension_from_its_origin, Dimensions())
        by_callee[views.dim] = [Rewrite("dimension_from_its_origin", Pattern(views.dim, X), by_name)]
        fired = Counter[str]()
        replaced: set[Node] = set()
        needed: set[Node] = set()
        with manager.transaction() as transaction:
            for node in manager.applies():
                # A replacement is listed through its uses. One without any would be lost, and its check with it.
                for each in by_callee.get(node.primitive, ()) if manager.users[node] else ():
                    found = match(each.pattern, node)
                    new = None if found is None else each.build(node, found)
                    if new is None:
                        continue
                    # A replacement reaches only the uses that there were, so no new use may name a replaced node.
                    used = [*node.inputs, new, *(new.inputs if isinstance(new, Apply) else ())]
                    if replaced.isdisjoint(used) and node not in needed:
                        needed.update(used)
                        if isinstance(new, Apply):
                            new.absorb(node)
                        transaction.replace(node, new)
                        replaced.add(node)
                        fired[each.name] += 1
                        break
        if not fired:
            return hits
        hits += fired
        for graph in manager.graphs:  # What replaces a check makes the same check.
            graph.body = [node for node in graph.body if node not in replaced]
        manager.refresh()
    raise RuntimeError(f"rewriting does not converge: still firing are {', '.join(sorted(fired))}")
