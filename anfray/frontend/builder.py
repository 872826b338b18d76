"""Where the interpreter is, and the emission of nodes there."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np

from anfray.boundary.reconstruct import Reconstruction
from anfray.boundary.structure import fingerprint
from anfray.frontend import arranging
from anfray.frontend.budget import Budget
from anfray.frontend.guesses import Guesses, Unreachable
from anfray.frontend.heap import Change, Heap
from anfray.frontend.layouts import LayoutNotes, has_an_order
from anfray.frontend.memory_maps import MemoryMaps
from anfray.frontend.tags import Tags
from anfray.frontend.values.base import Kind, Ref, RunTime, Union, Value, class_of_type, kind_for
from anfray.frontend.values.queries import is_known
from anfray.ir.builder import GraphBuilder
from anfray.ir.nodes import Apply, Constant, Graph, Inputs, Node
from anfray.ir.operation import Operation, Role
from anfray.ir.terms import Int, Term
from anfray.ir.types import ScalarType, TupleType, Type
from anfray.ops import host

if TYPE_CHECKING:
    from anfray.frontend.flow.paths import Path

T = TypeVar("T")

# Of a call that is being compiled.
Args: TypeAlias = Sequence[Value]
Kwargs: TypeAlias = dict[str, Value]
PROGRAM_ERRORS = (ArithmeticError, LookupError, TypeError, ValueError, AttributeError)
_LOOK_UP = 8  # Enclosing graphs that are searched for a node to reuse. With no limit, deep nesting would be quadratic.


@dataclass(slots=True, eq=False)
class Counter:
    """The counter of a loop that is being compiled as a real loop, and could be expanded instead."""

    bounds: tuple[Int, Int]
    copies: int  # How often enclosing loops that are expanded repeat it.


class ScalarInput(NamedTuple):
    place: Hashable  # Names it in every translation.
    value: Any  # In the call at hand.


@dataclass
class Memo:
    """What one translation remembers of its nodes."""

    emitted: dict[Hashable, Apply] = field(default_factory=dict)  # Pure operations, to reuse.
    counters: dict[Node, Counter] = field(default_factory=dict)
    scalar_inputs: dict[Node, ScalarInput] = field(default_factory=dict)
    settled: dict[Hashable, dict[str, Type]] = field(default_factory=dict)  # The last types at each loop's head.
    converted: dict[Hashable, Term] = field(default_factory=dict)  # Lists and ranges as arrays, for the rule at hand.
    objects: dict[Any, Any] = field(default_factory=dict)  # For what has been a key: see `values.keys`.
    passed_on: set[Node] = field(default_factory=set)  # Those that other nodes may stand for: see `values.nans`.
    values: dict[Node, RunTime] = field(default_factory=dict)
    sides: dict[Node, Any] = field(default_factory=dict)  # Of scalars that have either flavor: see `values.either`.


class Builder(GraphBuilder, ABC):
    def __init__(self, root: Graph, guesses: Guesses, budget: Budget) -> None:
        super().__init__(root)
        self.root, self.guesses, self.budget = root, guesses, budget
        self.heap, self.tags, self.memo = Heap(self), Tags(), Memo()
        self.maps, self.layouts = MemoryMaps(), LayoutNotes()
        self.variables: dict[str, Value] = {}
        self.exits: list[Path] = []  # Those that left by break, continue or return, and wait to be joined.
        self.site: Hashable = None  # The expression being evaluated, with the calls that led to it.
        self.copies = 1  # How often the loops that are being expanded repeat the code at hand.
        self.gradients = 0  # How many enclose the code at hand.
        self.gradients_call_python = False  # For what cannot be compiled: see `values.opaque`.
        self.is_on_the_host = True  # Whether work that is not placed runs on a CPU.
        self.has_markers = False  # Whether the graphs need `gradients.expand`.
        self.trusts_layout = False  # Whether a copy was left out because of the order of an array's axes.
        self.actions: list[Any] = []  # What `fail` and `on_host` do in the caller's process.

    @abstractmethod
    def call(self, function: Value, /, *args: Value, **kwargs: Value) -> Any:
        """Interpret a call to any value."""

    @abstractmethod
    def capture(self, owner: Any, name: str) -> Value:
        """A variable of a module or a class, or UNBOUND. Each call checks that it has not changed."""

    @abstractmethod
    def rely_on(self, owner: Any, name: str) -> None:
        """Each call checks that this variable still holds the very same object, or still none."""

    @abstractmethod
    def rely_on_no_nan(self, numbers: Sequence[Node]) -> bool:
        """Each call checks that the caller's NaNs cannot reach all of these. False if this call's can."""

    @abstractmethod
    def leaving_with(self, value: Value) -> tuple[Reconstruction, list[Node]]:
        """How the caller's process makes the call's result or exception, and from which nodes."""

    @abstractmethod
    def in_caller(self, function: Any, /, *args: Value, **kwargs: Value) -> None:
        """Have the caller's process call a real function, in program order."""

    @abstractmethod
    def overwrite_in_caller(self, function: Any, /, *numbers: Value) -> None:
        """Likewise, where each call undoes the one before, so that only the last needs to be made."""

    @abstractmethod
    def changed(self, change: Change) -> None:
        """An object has new contents, which the caller may be able to see."""

    @abstractmethod
    def want(self, owner: Ref, name: str) -> NoReturn:
        """Translate again, with an attribute of the caller's object that the scan has skipped."""

    @abstractmethod
    def begin_trip(self) -> None:
        """A real loop's body begins here."""

    @abstractmethod
    def real_loop(self, watch: Any, trips: float) -> AbstractContextManager[None]:
        """Around compiling a loop of so many trips, or a recursive function. `watch` may say why it cannot pause."""

    def add(self, inputs: Inputs, type_: Type, attrs: Mapping[str, Any] | None = None) -> Apply:
        self.spend(2)
        return super().add(inputs, type_, attrs)

    def spend(self, steps: float, syntax: ast.AST | None = None) -> None:
        if self.target is None:  # Placed work is worth its wait.
            self.budget.spend(steps, syntax)

    def term(self, value: object) -> Any:
        """The value that stands for a node: a constant's own, a tuple of an operation's results, or a RunTime."""
        if not isinstance(node := self.node(value), Constant) and node not in self.memo.values:
            if isinstance(node, Apply) and isinstance(node.type, TupleType):
                return tuple(map(self.term, self.graph.unpack(node)))
            self.memo.values[node] = kind_for(RunTime, class_of_type(node.type))(self, node)
        return node.value if isinstance(node, Constant) else self.memo.values[node]

    def evaluate(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """If it raises, so does the program when it gets here."""
        try:
            with np.errstate(all="ignore"):
                return function(*args, **kwargs)
        except PROGRAM_ERRORS as error:
            self.fail(error)

    def emit(self, op: Operation | str, *args: object, type_: Type | None = None, **attrs: Any) -> Term:
        result = super().emit(op, *args, type_=type_, **attrs)
        return arranging.after(self, result) if isinstance(result, Term) and has_an_order(result.type) else result

    def compute(self, op: Operation, *args: Value, **attrs: Any) -> Any:
        """`emit`, where the operands may all be known. The result is then a number and no term."""
        return self.emit(op, *args, **attrs)

    def apply(self, op: Operation, args: Sequence[Node], type_: Type, attrs: Mapping[str, Any]) -> Apply:
        if op.role is not Role.SHAPE and not all(isinstance(t, ScalarType) for t in (type_, *(a.type for a in args))):
            return super().apply(op, args, type_, attrs)
        operands = tuple(fingerprint(arg.value) if isinstance(arg, Constant) else arg for arg in args)
        key = (op, operands, tuple(attrs.items()), type_, self.target)
        if (earlier := self.memo.emitted.get(key)) is None or not self.sees(earlier):
            self.memo.emitted[key] = super().apply(op, args, type_, attrs)
        return self.memo.emitted[key]

    def sees(self, node: Node) -> bool:
        graph: Graph | None = self.graph
        for _ in range(_LOOK_UP):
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
        if holds is False and is_known(details):
            self.fail(error(message.format(*details)))
        super().check(holds, error, message, *details)

    def possible(self, union: Union) -> Mapping[int, Value]:
        """The options that the tests passed so far leave open."""
        return self.tags.possible(self.graph, union)

    def narrow(self, value: Value) -> Value:
        """The value as far as it is known here."""
        if isinstance(value, Union) and len(options := self.possible(value)) == 1:
            (value,) = options.values()
        return value.in_draft(self) if self.guesses.is_draft and isinstance(value, Kind) else value

    def takes_any_size(self) -> bool:
        """Whether an input has a run-time dimension. A call that is then refused is compiled again for its sizes."""
        return any(None in getattr(parameter.type, "shape", ()) for parameter in self.root.parameters)
