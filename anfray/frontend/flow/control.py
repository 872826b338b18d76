"""Branches and loops as graphs.

A branch or a loop is an ordinary call that returns its live values and an exit code. Only back edges, and the switches
on the way to them, are tail calls.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias

from anfray.api.errors import Refusal
from anfray.boundary.classes import is_plain_class
from anfray.frontend.builder import Builder
from anfray.frontend.flow.alternatives import choices_among_objects, narrowed
from anfray.frontend.flow.merge import Merge, dead
from anfray.frontend.flow.paths import Exit, Path, Scope, fork, fork_many, path_here, resume, subgraph, undo
from anfray.frontend.guesses import Unconverted, Unreachable
from anfray.frontend.values.base import Ref, Union, Value
from anfray.frontend.values.queries import is_runtime_list, is_structure, parts_of
from anfray.frontend.values.types import type_of
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, Parameter
from anfray.ir.terms import Int, Term
from anfray.ir.types import INT, NOTHING, TupleType
from anfray.ops import python

MAX_ROUNDS = 24  # Of widening the types at the head of a loop or of a recursive function.
PLAIN_ROUNDS = 3  # After so many, the objects that a value may be are united: see `with_objects_united`.
MAX_GROWTH = 200  # Values by which widening may enlarge the state. A tree would double with each round.
MAX_LIST_LENGTHS = 5  # A list with this many possible lengths after a branch becomes a run-time list.


Action: TypeAlias = Callable[[], Value]


def attempt(b: Builder, path: Path, action: Action) -> list[Path]:
    """Continue `path` with `action`. Gives the path at its end, if control gets there."""
    resume(b, path)
    try:
        value = action()
    except Unreachable:
        return []
    return [path_here(b, Exit.FALL, value)]


def close_paths(top: Graph, results: Sequence[tuple[Graph, Sequence[Node]]], type_: TupleType) -> None:
    """Give each open graph its results, and the tail calls from `top` down to it their type."""
    for graph, nodes in results:
        graph.give(nodes)
        while graph is not top and graph.parent is not None and graph.parent.output.type is not type_:
            graph = graph.parent
            graph.output.type = type_


def join(b: Builder, scope: Scope, paths: Sequence[Path]) -> list[Path]:
    """Bring paths back to the graph where they parted. Gives one path for each way of exit among them."""
    top = scope.start.graph
    if not paths or paths[0].graph is top:
        return list(paths)
    merges = [Merge(b, scope, group) for exit_ in Exit if (group := [path for path in paths if path.exit is exit_])]
    has_code = len(merges) > 1
    results = []
    for code, merge in enumerate(merges):
        b.heap.make_growing(merge.lists_with_lengths(MAX_LIST_LENGTHS))
        for position, path in enumerate(merge.paths):
            nodes: list[Node] = [Constant(code, INT)] * has_code
            for other in merges:
                nodes += merge.supplied_by(position, b.location) if other is merge else map(dead, other.types)
            results.append((path.graph, nodes))
    close_paths(top, results, TupleType((INT,) * has_code + tuple(t for merge in merges for t in merge.types)))

    call = top.output
    assert isinstance(call, Apply)
    top.output = Constant(None, NOTHING)
    remaining = iter(top.unpack(call))
    exit_code = next(remaining) if has_code else None
    joined = [merge.build(top, [next(remaining) for _ in merge.types]) for merge in merges]
    b.graph = top
    for code, path in enumerate(joined[:-1]):
        with b.placed(None):
            taken, other_ways = fork(b, b.emit(python.eq, exit_code, code))
        path.graph, b.graph = taken.graph, other_ways.graph
    joined[-1].graph = b.graph
    return joined


def finish(b: Builder, scope: Scope, paths: Sequence[Path]) -> Any:
    """Join paths that all exit the same way, continue from there, and give their merged value."""
    if not paths:
        raise Unreachable
    (path,) = join(b, scope, paths)
    resume(b, path)
    return path.value


def branch(b: Builder, condition: Value, then: Action, otherwise: Action) -> Any:
    """`then() if condition else otherwise()`, for a Python bool."""
    if not isinstance(condition, Term):
        return then() if condition else otherwise()
    scope = Scope.here(b)
    taken, not_taken = fork(b, condition)
    return finish(b, scope, attempt(b, taken, then) + attempt(b, not_taken, otherwise))


def switch(b: Builder, selector: Int, cases: Sequence[Action]) -> Value:
    """`cases[selector]()`, for a Python int in range."""
    if len(cases) == 1:
        return cases[0]()
    if not isinstance(selector, Term):
        return cases[selector]()
    if len(cases) == 2:
        with b.placed(None):
            is_first = b.compute(python.eq, selector, 0)
        return branch(b, is_first, *cases)
    scope = Scope.here(b)
    arms = fork_many(b, selector, len(cases))
    return finish(b, scope, [path for arm, case in zip(arms, cases, strict=True) for path in attempt(b, arm, case)])


def impossible(b: Builder) -> NoReturn:
    b.fail(SystemError("anfray took a path that it had ruled out"))


def cases(b: Builder, union: Union, action: Callable[[Value], Value]) -> Any:
    """`action` on whichever option of `union` holds."""
    possible = b.possible(union)
    if len(possible) == 1:
        return action(*possible.values())
    arms = {case: functools.partial(action, option) for case, option in possible.items()}
    return switch(b, union.tag, [arms.get(case, lambda: impossible(b)) for case in range(len(union.options))])


def each(b: Builder, values: Sequence[Value], action: Callable[..., Value]) -> Any:
    """`action(*values)`, on one path for each combination of the options of the Unions among them."""
    for position, value in enumerate(values):
        if isinstance(value, Union):
            before, after = values[:position], values[position + 1 :]
            return cases(b, value, lambda option: each(b, (*before, option, *after), action))  # noqa: B023
    return action(*(map(b.narrow, values) if b.guesses.is_draft else values))


def _parts(b: Builder, value: Value, seen: set[Ref]) -> Iterator[Value]:
    """The value and all that is in it, down to Unions."""
    value = b.narrow(value)
    if isinstance(value, Ref) and value not in seen and (value.cls in (list, dict) or is_plain_class(value.cls)):
        seen.add(value)
        value = b.heap.contents(value)
    yield value
    for item in () if isinstance(value, Union) else parts_of(value):
        yield from _parts(b, item, seen)


def without_unions(b: Builder, values: Sequence[Value], action: Action) -> Any:
    """Run `action` on paths where `b.narrow` resolves every Union in `values`, at any depth.

    If it turns a run-time list or a range among them into an array, it starts again for each type of that array.
    """
    lists = []
    for part in _parts(b, tuple(values), set()):
        if isinstance(part, Union):
            return cases(b, part, lambda option: without_unions(b, values, action))
        lists += [part] if is_runtime_list(part) or is_structure(part, range) else []
    if not lists:
        return action()
    take_back = undo(b)
    try:
        return action()
    except Unconverted as raised:
        if raised.key[0] not in lists:
            raise
        request = raised
    take_back()

    def with_array(array: Term) -> Value:
        b.memo.converted[request.key] = array
        try:
            return without_unions(b, values, action)
        finally:
            del b.memo.converted[request.key]

    return each(b, [request.convert()], with_array)


def with_objects_united(b: Builder, scope: Scope, path: Path) -> Path:
    """Where a value is one or another of the objects made in `scope`, make it one object with merged contents.

    Parting the path and joining it again does that. Objects that something else tells apart stay apart.
    """
    kept = 0
    while kept < len(choices := choices_among_objects(path, scope.first_new_object)):
        union, b.graph = choices[kept], path.graph
        arms = fork_many(b, union.tag, len(union.options))
        parted = [replace(narrowed(path, union.tag, case), graph=arm.graph) for case, arm in enumerate(arms)]
        (path,) = join(b, replace(scope, start=replace(scope.start, graph=path.graph)), parted)
        kept += len(choices_among_objects(path, scope.first_new_object)) >= len(choices)
        if kept > MAX_ROUNDS:
            break
    return path


def never_settles(sizes: Sequence[int]) -> bool:
    """Given the size of the state after each round. The first two may make large structures that stay as they are."""
    return len(sizes) >= MAX_ROUNDS or sizes[-1] > MAX_GROWTH + 4 * max(sizes[:2])


def unsettled(what: str) -> Refusal:
    advice = "keep the same tuple lengths, dict keys and strings throughout, and hold what grows in a list or an array"
    return Refusal(f"the structure of a value keeps changing from one {what} to the next", advice)


def loop(b: Builder, assigned: Iterable[str], trip: Callable[[], list[Path]], on_growth: Action) -> list[Path]:
    """Compile a real loop, widening the types at its head until a trip changes nothing. Gives the paths out of it.

    `trip` interprets one trip and gives its paths; those that CONTINUE are back edges. `on_growth` is told first if a
    structure grows with each trip.
    """
    scope, location = Scope.here(b), b.location
    entry = scope.start
    changing = {name: type_ for name in sorted(assigned) if (type_ := type_of(entry.variables.get(name)))}
    # An enclosing loop is interpreted several times. Starting from the last answer keeps that from compounding.
    site = (b.site, tuple(changing.items()))
    elsewhere = Graph("earlier trips", GraphKind.LOOP, location, entry.graph)
    guess = {name: b.term(Parameter(type_, elsewhere)) for name, type_ in b.memo.settled.get(site, changing).items()}
    merge = Merge(b, scope, [entry, replace(entry, variables=entry.variables | guess)])
    sizes: list[int] = []
    while True:
        b.graph = entry.graph
        graph = subgraph(b, "loop", GraphKind.LOOP)
        head = merge.build(graph, list(map(graph.add_parameter, merge.types, merge.names)))
        resume(b, head)
        paths = trip()
        b.location = location
        if len(sizes) >= PLAIN_ROUNDS:
            paths = [with_objects_united(b, scope, path) if path.exit is Exit.CONTINUE else path for path in paths]
        previous, merge = merge, Merge(b, scope, [entry, head, *(p for p in paths if p.exit is Exit.CONTINUE)])
        if merge.same_form(previous):
            break
        if grown := merge.lists_with_lengths(3):
            on_growth()
            b.heap.make_growing(grown)
        sizes.append(merge.size)
        if never_settles(sizes):
            on_growth()
            raise unsettled("trip of this loop")
    b.memo.settled[site] = {name: type_of(head.variables[name]) or type_ for name, type_ in changing.items()}
    for position, path in enumerate(merge.paths):
        if path is not head:
            path.graph.output = path.graph.add([graph, *merge.supplied_by(position, location)], NOTHING, location)
    exits = [path for path in paths if path.exit is not Exit.CONTINUE]
    if not exits:
        entry.graph.output = Constant(None, NOTHING)  # The call that enters a loop is never a tail call.
    return join(b, scope, exits)


def pick(b: Builder, items: Sequence[Value], position: Int) -> Value:
    """The item at a position that is in range."""
    if not items or (isinstance(position, int) and position >= len(items)):
        impossible(b)
    return switch(b, position, [functools.partial(lambda item: item, item) for item in items])
