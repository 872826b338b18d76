"""The builder inside a function: its frame, its variables, and the walk over its syntax tree."""

from __future__ import annotations

import ast
import builtins
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from anfray.api.errors import MOVE_IT_OUT, CompileError, Location, Refusal
from anfray.boundary.structure import MISSING, UNBOUND, Cell
from anfray.frontend.builder import Builder
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import each
from anfray.frontend.flow.paths import Scope
from anfray.frontend.flow.shared_calls import SharedCalls
from anfray.frontend.guesses import RetryStatement
from anfray.frontend.library import polyfills
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.syntax.liveness import Liveness, liveness_of
from anfray.frontend.syntax.source import Code
from anfray.frontend.values.base import Ref, Union, Value, structure

if TYPE_CHECKING:
    from anfray.frontend.syntax.pauses import Pauses

Handler = TypeVar("Handler", bound=Callable[..., Any])
_HANDLERS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {}

_UNSUPPORTED: dict[type[ast.AST], tuple[str, str]] = {
    ast.Try: ("`try`", "test for the condition with `if`, where it often raises"),
    ast.TryStar: ("`try`", MOVE_IT_OUT),
    ast.Yield: ("`yield`", MOVE_IT_OUT),
    ast.YieldFrom: ("`yield from`", MOVE_IT_OUT),
    ast.AsyncFunctionDef: ("`async`", "use a plain function"),
    ast.Match: ("`match`", "use `if` and `elif`"),
    ast.ClassDef: ("a class definition", "define the class outside the function"),
}


def handles(*kinds: type[ast.AST]) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


@dataclass(eq=False)
class Frame:
    code: Code
    called_from: Location | None
    site: Hashable
    key: Hashable  # The form of the call. A call of the same form from inside it is true recursion.
    first_object: int  # Objects from this id on were made during the outermost call to the function.
    # The site of that call. If each depth made lists of its own kind, no two calls would be alike.
    first_site: Hashable
    is_shared: bool = False  # Whether it is compiled once, for many calls.
    recursion: Any = None  # Set while it is compiled as a recursive function.
    comprehension_names: list[str] = field(default_factory=list)
    stop_flag: Location | None = None  # Where the loop at hand tests one of the caller's flags to leave: see `flags`.


class Supervisor:
    """Stands between the interpreter and its statements. Subclasses leave some of them to Python."""

    def result_of_generator(self, refusal: CompileError, interpret: Callable[[], Value]) -> Value:
        raise refusal

    def run(self, it: Interpreter, statement: ast.stmt) -> None:
        it.run(statement)

    def liveness(self, it: Interpreter) -> Liveness:
        return liveness_of(it.code.definition)

    def stored(self, it: Interpreter, name: str, value: Value) -> None:
        """A local variable of the frame at hand has a new value."""

    def begin_trip(self, it: Interpreter) -> None:
        pass


class Interpreter(Builder):
    frames: list[Frame]
    raising: Hashable = None  # The site of the expression that a `raise` is evaluating.
    supervisor = Supervisor()
    shared_calls: SharedCalls | None = None
    is_strict = True  # Whether a refusal is the end, or else Python takes over.
    heeds_flags = False  # See `flags`.
    pauses: Pauses | None = None  # For a call with checkpoints.

    @abstractmethod
    def global_cell(self, namespace: dict[str, Any], name: str) -> Ref: ...

    @abstractmethod
    def reconstructor(self) -> Reconstructor:
        """For values that go to the caller's process."""

    @abstractmethod
    def inner_code(self, node: ast.FunctionDef | ast.Lambda, free_names: tuple[str, ...]) -> Code: ...

    @property
    def code(self) -> Code:
        return self.frames[-1].code

    @property
    def liveness(self) -> Liveness:
        return self.supervisor.liveness(self)

    def begin_trip(self) -> None:
        self.supervisor.begin_trip(self)

    def real_loop(self, watch: loops.Watch | str | None, trips: float) -> AbstractContextManager[None]:
        return nullcontext() if self.pauses is None else self.pauses.real_loop(watch, trips)

    def watching(self, node: ast.For | ast.While, *hidden: str) -> AbstractContextManager[loops.Watch | None]:
        """Around a loop statement, whose iterable has been evaluated. A pause keeps the `hidden` variables too."""
        return nullcontext() if self.pauses is None else self.pauses.watching(node, hidden)

    def at(self, node: ast.expr | ast.stmt, line: int | None = None) -> None:
        """What is emitted next belongs to `node`."""
        frame = self.frames[-1]
        if polyfills.is_polyfill(frame.code):
            self.location = frame.called_from or self.root.location
        else:
            self.location = Location(frame.code.filename, line or node.lineno, frame.code.name, frame.called_from)
        self.site = (frame.first_site, node)

    def run(self, node: ast.expr | ast.stmt) -> Value:
        self.spend(1, node)
        handler = _HANDLERS.get(type(node))
        if handler is None:
            self.at(node)
            usual = f"this {type(node).__name__} construct", "use a plain function"
            what, advice = _UNSUPPORTED.get(type(node), usual)
            raise Refusal(f"{what} cannot be compiled", advice)
        return handler(self, node) if self.pauses is None else self.pauses.run(node, handler)

    def block(self, statements: Sequence[ast.stmt]) -> None:
        scope, mark = Scope.here(self) if len(statements) > loops.MAX_NESTED_EXITS else None, len(self.exits)
        try:
            for statement in statements if self.pauses is None else self.pauses.remaining(statements):
                self._statement(statement)
                if scope is not None:
                    loops.keep_shallow(self, scope, mark)
        except Refusal as refusal:
            raise CompileError(refusal.problem, refusal.advice, self.location) from None

    def _statement(self, node: ast.stmt) -> None:
        """In a draft, what it did before a wrong guess is not all taken back: that graph is never used."""
        state, depth = (self.graph, self.variables, self.heap.objects, self.exits, len(self.exits)), len(self.frames)
        while True:
            self.at(node)
            try:
                self.supervisor.run(self, node)
                return
            except RetryStatement as retry:
                if depth > retry.depth:
                    raise
            self.graph, self.variables, self.heap.objects, self.exits, exits = state
            del self.exits[exits:]

    def mangled(self, name: str) -> str:
        return self.code.mangled(name)

    def new_variable(self, name: str, value: Value, captured: bool) -> None:
        self.variables[name] = self.heap.allocate(structure(Cell, (value,))) if captured else value

    def cell_of(self, name: str) -> Ref | None:
        """Where a captured or global variable is kept."""
        held = self.variables.get(name if name in self.variables else self.mangled(name), MISSING)
        if isinstance(held, Ref) and held.cls is Cell:
            return held
        is_local = name in self.code.definition.locals or name in self.frames[-1].comprehension_names
        return None if is_local else self.global_cell(self.code.namespace, self.mangled(name))

    def load(self, name: str) -> Value:
        cell = self.cell_of(name)
        value = self.narrow(self.variables.get(name, UNBOUND) if cell is None else self.held_by(cell))

        def bound(value: Value) -> Value:
            if value is not UNBOUND:
                return value
            if name in self.code.definition.locals:
                problem = f"cannot access local variable '{name}' where it is not associated with a value"
                self.fail(UnboundLocalError(problem))
            if name not in self.variables and (found := self.capture(builtins, name)) is not UNBOUND:
                return found
            self.fail(NameError(f"name '{name}' is not defined"))

        may_be_unbound = isinstance(value, Union) and any(option is UNBOUND for option in value.options)
        return each(self, [value], bound) if may_be_unbound else bound(value)

    def held_by(self, cell: Ref) -> Value:
        return each(self, [self.heap.contents(cell)], lambda contents: contents.items[0])

    def store(self, name: str, value: Value) -> None:
        cell = self.cell_of(name)
        if cell is None:
            self.variables[name] = value
            self.supervisor.stored(self, name, value)
        else:
            each(self, [self.heap.contents(cell)], lambda old: self.heap.update(cell, old, structure(Cell, (value,))))
