"""Results whose order of axes only the run time knows.

NumPy lays a result out by its operands' strides. A type says which order that gives, taking each run-time length to be
more than 1, and for some views and library results it only guesses. That is harmless until the order shows: to the
caller, to a library that looks, or in whether a write through `reshape` arrives. So rules note what each result
follows. If the finished graph has a doubt that shows, it is translated again with those results arranged at run time.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from anfray.ir.dimensions import Dimensions, Name
from anfray.ir.nodes import Apply, Graph, Node, projection, reachable
from anfray.ir.operation import Role
from anfray.ir.primitive import MAKE_TUPLE, TUPLE_GETITEM
from anfray.ir.types import ArrayType, Packing, array_type
from anfray.ops import arrays, host, views
from anfray.passes.aliases import find_aliases
from anfray.passes.families import CallGraph, operation_of

_MOST_LENGTHS = 6  # Of one operation, for which every case is tried.


class Result(NamedTuple):
    site: Hashable
    sources: Sequence[Node]  # The arrays whose strides decide its order.
    is_by_a_rule: bool  # Rather than by its operation's own type rule.
    is_a_guess: bool


@dataclass
class LayoutNotes:
    any_layout: bool = False  # Whether the program is for a file, and so for inputs that lie in another way too.
    results: dict[Node, list[Result]] = field(default_factory=lambda: defaultdict(list))
    taken_as_dense: list[Node] = field(default_factory=list)  # Arrays of which a copy in C's order was left out.

    def sites_to_arrange(self, root: Graph) -> tuple[set[Hashable], set[Hashable]]:
        """Those that always need it, and those that only need it for inputs that lie in another way."""
        graphs = reachable(root)
        applies = [node for graph in graphs for node in graph.body]
        doubts = self._doubts(applies) if self.results else []
        if not doubts and not (self.any_layout and self.results):
            return set(), set()
        find_aliases(root, ())
        forward, backward = defaultdict[Hashable, list[Hashable]](list), defaultdict[Hashable, list[Hashable]](list)
        for source, follower in self._flows(applies, CallGraph(graphs)):
            forward[source].append(follower)
            backward[follower].append(source)
        inside = list(_looked_at(applies, self.taken_as_dense))
        measured = [node.args[0] for node in applies if node.primitive is views.stride]  # As by a saved `arrange`.
        shown = _reached([*inside, *measured, *_handed_out(root, applies)], backward)
        of_inputs = _reached(root.parameters, forward) if self.any_layout else set()
        always = (_reached(doubts, forward) & shown) | (of_inputs & _reached(inside, backward))
        # Loading applies each operation's own type rule again, but not the front end's rules.
        by_a_rule = {result.site for result in self._results_of(of_inputs & shown) if result.is_by_a_rule}
        sites = {result.site for result in self._results_of(always)}
        # A file does not say whether its examples had gaps, so loading takes them to have had none.
        had_gaps = any(_may_have_gaps(node.type) for node in root.parameters)
        return (sites | by_a_rule, set()) if had_gaps else (sites, by_a_rule)

    def _results_of(self, nodes: set[Hashable]) -> Iterator[Result]:
        return (result for node in self.results.keys() & nodes for result in self.results[node])

    def _doubts(self, applies: Sequence[Apply]) -> list[Apply]:
        """The arrays that may lie in another order than their types say, though their operands do not."""
        dimensions, matrices = Dimensions(), [node for node in applies if has_an_order(node.type)]
        found = [node for node in matrices if self._is_in_doubt(node, dimensions)]
        # An array comes out of a container with the type of any that went in.
        held = [node for node in matrices if (call := _call_behind(node)) and not call.listed]
        put = [arg for node in applies if _may_keep(node) for arg in node.args]
        return found + held if found or any(is_unusual(node.type) for node in (*held, *put)) else found

    def _is_in_doubt(self, node: Apply, dimensions: Dimensions) -> bool:
        assert isinstance(node.type, ArrayType)
        for result in self.results.get(node, ()):
            if result.is_a_guess or (not result.is_by_a_rule and _lengths_decide(node, dimensions)):
                return True
        if node.type.packing is not Packing.STRIDED:
            return False
        if node.primitive in (views.reshape, views.diagonal):
            return is_unusual(node.args[0].type)
        if node.primitive is views.broadcast_to:
            pairs = zip(dimensions.of(node.args[0])[::-1], dimensions.of(node)[::-1], strict=False)
            return any(own and own != wanted for own, wanted in pairs)
        return node.primitive is arrays.arrange or bool((call := _call_behind(node)) and call.listed)

    def _flows(self, applies: Sequence[Apply], calls: CallGraph) -> Iterator[tuple[Hashable, Hashable]]:
        """Pairs of an array, or of a graph's result, and one whose layout follows from it."""
        for node in applies:
            yield from ((source, node) for result in self.results.get(node, ()) for source in result.sources)
            if node in calls.calls:
                for graph in calls.calls[node]:
                    yield from zip(node.args, graph.parameters, strict=True)
            elif node.primitive is MAKE_TUPLE and node.graph.output is node:
                yield from ((item, (calls.family(node.graph), position)) for position, item in enumerate(node.args))
            elif node.primitive is TUPLE_GETITEM and (read := projection(node))[0] in calls.calls:
                yield (calls.family(read[0]), read[1]), node
            elif (op := operation_of(node)) and op.role is Role.VIEW:
                yield node.args[0], node
            elif (call := _call_behind(node)) and call.listed and (call.aliases or has_an_order(node.type)):
                yield from ((arg, node) for arg in projection(node)[0].args)


def has_an_order(type_: object) -> bool:
    return isinstance(type_, ArrayType) and sum(dim != 1 for dim in type_.shape) > 1


def _may_have_gaps(type_: object) -> bool:
    return isinstance(type_, ArrayType) and has_an_order(type_) and type_.packing is not Packing.DENSE


def is_unusual(type_: object) -> bool:
    """Whether the results of an array of this type may be in another order than C's."""
    return isinstance(type_, ArrayType) and (bool(type_.repeated) or list(type_.order) != sorted(type_.order))


def lengths_may_decide(operands: Sequence[ArrayType]) -> bool:
    return len(operands) > 1 and any(map(is_unusual, operands)) and any(None in each.shape for each in operands)


def _lengths_decide(node: Apply, dimensions: Dimensions) -> bool:
    """Whether the order is another if some of the operands' run-time lengths are 1."""
    op, usual = operation_of(node), node.type
    if not any(is_unusual(arg.type) for arg in node.args):
        return False
    assert op is not None and isinstance(usual, ArrayType)
    names = {name for arg in node.args if isinstance(arg.type, ArrayType) for name in dimensions.of(arg) if name}

    def narrowed(arg: Node, short: Name) -> Any:
        if not isinstance(type_ := arg.type, ArrayType):
            return type_
        shape = [
            1 if name and name <= short else dim for dim, name in zip(type_.shape, dimensions.of(arg), strict=True)
        ]
        return replace(type_, shape=tuple(shape))

    def differs(chosen: Sequence[Name]) -> bool:
        try:
            found: Any = op.infer(*(narrowed(arg, Name().union(*chosen)) for arg in node.args), **node.attrs)
        except ValueError:
            return False
        return bool(array_type(found.dtype, found.shape, usual.order).order != found.order)

    cases = (chosen for count in range(len(names)) for chosen in itertools.combinations(names, count + 1))
    return len(names) > _MOST_LENGTHS or any(map(differs, cases))


def _call_behind(node: Apply) -> host.LibraryCall | None:
    return projection(node)[0].attrs.get("call") if node.primitive is TUPLE_GETITEM else None


def _may_keep(node: Apply) -> bool:
    """Whether it may put its arguments in a container."""
    return node.primitive is host.library and not (call := node.attrs["call"]).listed and bool(call.aliases)


def _looked_at(applies: Sequence[Apply], taken_as_dense: Sequence[Node]) -> Iterator[Node]:
    """The arrays whose layout may decide what the program computes."""
    viewed_or_copied = list(taken_as_dense)
    for node in applies:
        if node.primitive is views.reshape:
            viewed_or_copied.append(node.args[0])
        elif node.primitive is host.library:
            viewed_or_copied += (node.args[position] for position in node.attrs["call"].aliases)
            yield from node.args if node.attrs["call"].sight else ()
    yield from (array for array in viewed_or_copied if array.memory and array.memory.written)


def _handed_out(root: Graph, applies: Sequence[Apply]) -> Iterator[Node]:
    yield from root.output.args if isinstance(root.output, Apply) else ()
    for node in applies:
        if node.attrs.get("keeps") or node.primitive is host.fail or _may_keep(node):
            yield from node.args


def _reached(starts: Iterable[Hashable], edges: dict[Hashable, list[Hashable]]) -> set[Hashable]:
    found, pending = set(), list(starts)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += edges.get(item, ())
    return found
