"""The interpreter's position and state, and the emission of nodes there."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np

from anfray.api.errors import Location, Refusal
from anfray.api.targets import Target
from anfray.frontend.hints import Expand, Hints, Retry, Unreachable
from anfray.frontend.values import Cell, Identity, Ref, Struct, Text, Union, Value, fingerprint, type_of, with_keywords
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node
from anfray.ir.operation import Operation, Role
from anfray.ir.primitive import MAKE_TUPLE, SWITCH, SWITCH_LAYER
from anfray.ir.types import FUNCTION, INT, NOTHING, ScalarType, TupleType, Type
from anfray.ops import host, python

PROGRAM_ERRORS = (ArithmeticError, LookupError, TypeError, ValueError, AttributeError)
MAX_EXPANSION = 256  # Trips of a loop that is expanded to make its variable known.
MAX_COPIES = 512  # Of the innermost body, where nested loops are expanded by choice.


class Exit(IntEnum):
    FALL = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


@dataclass(slots=True)
class Path:
    """One way through the code so far: the graph that is still open, and the state at its end."""

    graph: Graph
    variables: dict[str, Value]
    heap: dict[int, Value]
    exit: Exit = Exit.FALL
    value: Value = None


@dataclass(slots=True)
class Counter:
    """The counter of a loop that is being compiled as a real loop, and could be expanded instead."""

    bounds: tuple[Value, Value]
    copies: int  # How often enclosing loops that are expanded repeat it.


@dataclass
class Tables:
    """Facts about nodes, good for one attempt at compiling."""

    emitted: dict[Hashable, Apply] = field(default_factory=dict)  # Pure operations, to reuse.
    ruled_out: dict[Graph, dict[Node, frozenset[int]]] = field(default_factory=dict)  # Tags impossible in a graph.
    counters: dict[Node, Counter] = field(default_factory=dict)
    scalar_inputs: dict[Node, Hashable] = field(default_factory=dict)
    sites: dict[int, tuple[Hashable, ...]] = field(default_factory=dict)  # Where each list may have been made.
    settled: dict[Hashable, dict[str, Type]] = field(default_factory=dict)  # The last types at each loop's head.
    converted: dict[Hashable, Value] = field(default_factory=dict)  # Run-time lists as arrays, for the rule at hand.
    imported: dict[int, Value] = field(default_factory=dict)  # The caller's objects, as they are when it calls.


class Builder(ABC):
    def __init__(self, root: Graph, hints: Hints) -> None:
        self.root = self.graph = root
        self.hints = hints
        self.variables: dict[str, Value] = {}
        self.heap: dict[int, Value] = {}
        self.exits: list[Path] = []  # Those that left by break, continue or return, and wait to be joined.
        self.location: Location = root.location
        self.site: Hashable = None  # The expression being evaluated, with the calls that led to it.
        self.target: Target | None = None
        self.copies = 1  # How often the loops that are being expanded repeat the code at hand.
        self.gradients = 0  # How many enclose the code at hand.
        self.has_markers = False  # Whether the graphs need `gradients.expand`.
        self.trusts_layout = False  # Whether a copy was left out because of the order of an array's axes.
        self.tables = Tables()
        self.actions: list[Any] = []  # What `fail` and `on_host` do in the caller's process.
        self.object_ids = itertools.count(1)

    @abstractmethod
    def call(self, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        """Interpret a call to any value."""

    @abstractmethod
    def capture(self, owner: Any, name: str) -> Value:
        """A variable of a module or a class, or UNBOUND. Each call checks that it has not changed."""

    @abstractmethod
    def in_caller(self, function: Any, /, *args: Value, **kwargs: Value) -> None:
        """Have the caller's process call a real function, in program order."""

    @abstractmethod
    def changed(self, ref: Ref) -> None:
        """An object has new contents, which the caller may be able to see."""

    # Nodes

    def node(self, value: Value) -> Node:
        if isinstance(value, Node):
            return value
        type_ = type_of(value)
        assert type_ is not None, f"{value!r} is no run-time value"
        return Constant(self.evaluate(python.fit_int, value), type_)

    def evaluate(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Compute something now. If it raises, so does the program when it gets here."""
        try:
            with np.errstate(all="ignore"):
                return function(*args, **kwargs)
        except PROGRAM_ERRORS as error:
            self.fail(error)

    def emit(self, op: Operation, *args: Value, type_: Type | None = None, **attrs: Any) -> Value:
        """The result of an operation: a node, a known scalar, or a tuple of nodes. `type_` may refine the rule's."""
        result = type_ or self.evaluate(op.infer, *map(type_of, args), **attrs)
        if op.role is Role.COMPUTE and isinstance(result, ScalarType) and not any(isinstance(a, Node) for a in args):
            return self.evaluate(op.run, *args, **attrs)
        inputs = [self.node(arg) for arg in args]
        key = None
        if op.role is Role.SHAPE or all(isinstance(t, ScalarType) for t in (result, *(i.type for i in inputs))):
            operands = tuple(arg if isinstance(arg, Node) else fingerprint(arg) for arg in args)
            key = (op, operands, tuple(attrs.items()), result, self.target)
            earlier = self.tables.emitted.get(key)
            if earlier is not None and self._sees(earlier):
                return earlier
        node = Apply([op, *inputs], result, self.graph, self.location, attrs, self.target)
        self.graph.body.append(node)
        if key is not None:
            self.tables.emitted[key] = node
        return tuple(self.graph.unpack(node)) if isinstance(result, TupleType) else node

    def _sees(self, node: Apply) -> bool:
        graph: Graph | None = self.graph
        for _ in range(8):  # Looking further up would make deep nesting quadratic.
            if graph is None or graph is node.graph:
                break
            graph = graph.parent
        return graph is node.graph

    def action(self, action: Any) -> int:
        self.actions.append(action)
        return len(self.actions) - 1

    def fail(self, error: BaseException) -> NoReturn:
        """The program raises `error` here."""
        self.emit(host.fail, action=self.action(error.with_traceback(None)))
        raise Unreachable

    def check(self, holds: Value, error: type[Exception], message: str, *details: Value) -> None:
        if holds is False and not any(isinstance(detail, Node) for detail in details):
            self.fail(error(message.format(*details)))
        if holds is not True:
            self.emit(host.check, holds, *details, error=error, message=message)

    @contextmanager
    def placed(self, target: Target | None) -> Iterator[None]:
        """None is for the compiler's own bookkeeping, which may run wherever it is needed."""
        outer, self.target = self.target, target
        try:
            yield
        finally:
            self.target = outer

    # The heap

    def allocate(self, contents: Struct) -> Ref:
        ref = Ref(next(self.object_ids), contents.cls)
        self.heap[ref.id] = contents
        self.tables.sites[ref.id] = (self.site,)
        return ref

    def contents(self, ref: Ref) -> Value:
        return self.narrow(self.heap[ref.id] if ref.id in self.heap else self.tables.imported[ref.id])

    def update(self, ref: Ref, old: Struct, new: Struct) -> None:
        if old.frozen:
            if ref.cls is list:
                self.make_growing([ref.id])
            what = "captured variable" if ref.cls is Cell else ref.cls.__name__
            raise Refusal(
                f"this {what} is changed after it was put in a growing list or passed to a recursive call",
                "build it completely first, or use a list or an array",
            )
        if ref.id < 0 and ref.cls is list and len(new.items) != len(old.items):
            self.prefer_growing(ref)  # Or else each call would find a new length, and be compiled again.
        self.heap[ref.id] = new
        self.changed(ref)

    def make_growing(self, lists: Iterable[int]) -> None:
        """Compile again, with these lists as run-time lists."""
        sites = [site for key in lists for site in self.tables.sites[key]]
        if new := [site for site in sites if site not in self.hints.lists.by_site]:
            for site in new:
                self.hints.lists.kind(site)
            raise Retry
        if any(isinstance(site, Identity) for site in sites):
            raise Refusal(
                "this list of the caller's changes at run time, but holds objects or too many kinds of item",
                "keep only numbers, arrays, and tuples, lists or dicts of them in it",
            )
        if sites:
            raise Refusal("this list, made by a library call, cannot grow", "copy it with list(items) first")

    def prefer_growing(self, ref: Ref) -> None:
        """Make it a run-time list, unless that has been tried."""
        if self.hints.may_prefer_growing and set(self.tables.sites[ref.id]) - self.hints.lists.by_site.keys():
            self.hints.preferred_growing = True
            self.make_growing([ref.id])

    def freeze(self, ref: Ref) -> None:
        contents = self.heap.get(ref.id) or self.tables.imported[ref.id]
        self.heap[ref.id] = frozen(contents)

    # Paths

    def path(self, exit_: Exit = Exit.FALL, value: Value = None) -> Path:
        return Path(self.graph, dict(self.variables), dict(self.heap), exit_, value)

    def resume(self, path: Path) -> None:
        self.graph, self.variables, self.heap = path.graph, dict(path.variables), dict(path.heap)

    def undo(self) -> Callable[[], None]:
        """A function that takes back all that is emitted from now on."""
        start, count, output, exits = self.path(), len(self.graph.body), self.graph.output, len(self.exits)

        def take_back() -> None:
            dropped = set(start.graph.body[count:])
            self.tables.emitted = {key: node for key, node in self.tables.emitted.items() if node not in dropped}
            del start.graph.body[count:], self.exits[exits:]
            start.graph.output = output
            self.resume(start)

        return take_back

    def subgraph(self, name: str, kind: GraphKind) -> Graph:
        graph = Graph(f"{self.location.function}:{self.location.line}:{name}", kind, self.location, self.graph)
        if self.graph in self.tables.ruled_out:
            self.tables.ruled_out[graph] = self.tables.ruled_out[self.graph]
        return graph

    def fork(self, condition: Node) -> tuple[Path, Path]:
        """End the open graph with a switch on a Python bool. Joining its paths later reopens the graph."""
        then, otherwise = self.subgraph("then", GraphKind.ARM), self.subgraph("else", GraphKind.ARM)
        self._enter(self.graph.add([SWITCH, condition, then, otherwise], FUNCTION, self.location))
        self._learn(condition, then, otherwise)
        return Path(then, self.variables, self.heap), Path(otherwise, self.variables, self.heap)

    def fork_many(self, selector: Node, count: int) -> list[Path]:
        """Likewise on a Python int in range(count)."""
        arms = [self.subgraph(f"case{index}", GraphKind.ARM) for index in range(count)]
        branches = self.graph.add([MAKE_TUPLE, *arms], FUNCTION, self.location)
        self._enter(self.graph.add([SWITCH_LAYER, selector, branches], FUNCTION, self.location))
        for index, arm in enumerate(arms):
            self._rule_out(arm, selector, set(range(count)) - {index})
        return [Path(arm, self.variables, self.heap) for arm in arms]

    def _enter(self, function: Apply) -> None:
        self.graph.output = self.graph.add([function], NOTHING, self.location)

    def _learn(self, condition: Node, then: Graph, otherwise: Graph) -> None:
        if not isinstance(condition, Apply):
            return
        if condition.primitive is python.not_:
            self._learn(condition.args[0], otherwise, then)
        elif condition.primitive is python.eq:
            tag, case = condition.args
            if tag.type == INT and isinstance(case, Constant) and case.type == INT:
                self._rule_out(otherwise, tag, {case.value})
                self._rule_out(then, tag, set(range(16)) - {case.value})

    def _rule_out(self, graph: Graph, tag: Node, cases: set[int]) -> None:
        known = self.tables.ruled_out.get(graph, {})
        self.tables.ruled_out[graph] = known | {tag: known.get(tag, frozenset()) | cases}

    def possible(self, union: Union) -> Mapping[int, Value]:
        """The options that the tests passed so far leave open."""
        impossible = self.tables.ruled_out.get(self.graph, {}).get(union.tag, ())
        left = {case: option for case, option in enumerate(union.options) if case not in impossible}
        return left or {0: union.options[0]}

    def narrow(self, value: Value) -> Value:
        if isinstance(value, Union) and len(options := self.possible(value)) == 1:
            return next(iter(options.values()))
        return value

    # Values that are needed at compile time

    def takes_any_size(self) -> bool:
        """Whether an input has a run-time dimension. A call that is then refused is compiled again for its sizes."""
        return any(None in getattr(parameter.type, "shape", ()) for parameter in self.root.parameters)

    def keep_apart(self) -> NoReturn:
        assert not self.hints.keep_apart
        self.hints.keep_apart = True
        raise Retry

    def require_known(self, value: Value, what: str) -> Value:
        """`value` as a Python object, compiling again with inputs fixed or loops expanded if that is what it takes."""
        value = self.narrow(value)
        if type(value) is tuple:
            return tuple(self.require_known(item, what) for item in value)
        if isinstance(value, Struct) and value.cls is Text:
            function, *parts = self.require_known(value.items, what)
            return self.evaluate(with_keywords, function, value.keys, parts)
        if isinstance(value, Node):
            self._make_known([value], fix_inputs=True)
        if isinstance(value, Node | Struct | Ref | Union):
            raise Refusal(f"{what} must be known when the function is compiled", "use a constant or a plain argument")
        return value

    def prefer_known(self, value: Value) -> None:
        """Expand the short loops that `value` depends on, if that makes it known."""
        self._make_known([value], fix_inputs=False)

    def _make_known(self, values: Sequence[Value], fix_inputs: bool) -> None:
        pending, seen = list(values), set()
        inputs, counters = [], []
        while pending:
            node = pending.pop()
            if type(node) is tuple or (isinstance(node, Struct) and node.cls is Text):
                pending += node.items if isinstance(node, Struct) else node
                continue
            if not isinstance(node, Node) or isinstance(node, Constant) or node in seen:
                continue
            seen.add(node)
            if fix_inputs and node in self.tables.scalar_inputs:
                inputs.append(self.tables.scalar_inputs[node])
            elif (counter := self.tables.counters.get(node)) is not None:
                start, stop = counter.bounds
                if isinstance(start, Node) or isinstance(stop, Node):
                    pending += counter.bounds
                elif stop - start > MAX_EXPANSION or (not fix_inputs and (stop - start) * counter.copies > MAX_COPIES):
                    return
                else:
                    counters.append(counter)
            elif isinstance(node, Apply) and isinstance(node.primitive, Operation):
                pending += node.args
                if not all(isinstance(item.type, ScalarType) for item in (node, *node.args)):
                    return
            else:
                return
        if inputs:
            self.hints.constant_inputs.update(inputs)
            raise Retry
        if counters:
            raise Expand(counters[0])


def frozen(contents: Value) -> Value:
    if isinstance(contents, Union):
        return Union(contents.tag, tuple(map(frozen, contents.options)))
    return replace(contents, frozen=True) if isinstance(contents, Struct) else contents
