"""Which names a function binds, and which its inner functions capture."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

FunctionNode = ast.FunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass
class Uses:
    """The names in some code, not counting those that belong to functions and comprehensions inside it."""

    read: set[str] = field(default_factory=set)
    bound: set[str] = field(default_factory=set)
    captured: set[str] = field(default_factory=set)
    read_lazily: set[str] = field(default_factory=set)  # By a generator expression, whenever that is advanced.
    globals: set[str] = field(default_factory=set)
    nonlocals: set[str] = field(default_factory=set)
    yields: list[ast.expr] = field(default_factory=list)


def uses_in(nodes: Iterable[ast.AST | None]) -> Uses:
    uses = Uses()
    pending = [node for node in nodes if node is not None]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                uses.read.add(node.id)
            if not isinstance(node.ctx, ast.Load):
                uses.bound.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            uses.captured |= definition_of(node).free
            pending += [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            if not isinstance(node, ast.Lambda):
                uses.bound.add(node.name)
                annotations = (argument.annotation for argument in ast.walk(node.args) if isinstance(argument, ast.arg))
                pending += [*node.decorator_list, *filter(None, (*annotations, node.returns))]
        elif isinstance(node, ast.ClassDef):
            inner = uses_in(node.body)
            uses.bound.add(node.name)
            uses.captured |= inner.read | inner.captured | inner.nonlocals
            pending += [*node.decorator_list, *node.bases, *node.keywords]
        elif isinstance(node, Comprehension):
            own, inner = comprehension_names(node)
            uses.read |= inner.read - own
            uses.bound |= inner.bound - own
            uses.captured |= inner.captured - own
            uses.read_lazily |= (inner.read if isinstance(node, ast.GeneratorExp) else inner.read_lazily) - own
            pending.append(node.generators[0].iter)
        else:
            if isinstance(node, ast.Global | ast.Nonlocal):
                (uses.globals if isinstance(node, ast.Global) else uses.nonlocals).update(node.names)
            elif isinstance(node, ast.alias):
                uses.bound.add(node.asname or node.name.partition(".")[0])
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                uses.read.add(node.target.id)
            elif isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
                uses.bound.add(node.name)
            elif isinstance(node, ast.MatchMapping) and node.rest:
                uses.bound.add(node.rest)
            elif isinstance(node, ast.Yield | ast.YieldFrom):
                uses.yields.append(node)
            pending += ast.iter_child_nodes(node)
    return uses


def comprehension_names(node: Comprehension) -> tuple[set[str], Uses]:
    """Its own variables, and the names in all of it but the first iterable, which belongs outside."""
    parts: list[ast.AST] = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    for position, clause in enumerate(node.generators):
        parts += [clause.target, *clause.ifs, *([clause.iter] if position else [])]
    return uses_in(clause.target for clause in node.generators).bound, uses_in(parts)


def blocks_of(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    """Those that run in the same frame."""
    if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        clauses = (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
        yield from (getattr(statement, name, []) for name in ("body", "orelse"))
        yield from (clause.body for clause in clauses)
        yield getattr(statement, "finalbody", [])


def is_read_of_frame(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("locals" | "vars" | "dir" | "breakpoint"), []) | ast.Call(ast.Name("eval" | "exec")):
            return True
    return False


_CONSUMERS = frozenset(
    ["all", "any", "dict", "fromiter", "fsum", "join", "list", "max", "min", "prod", "set", "sorted", "sum", "tuple"]
)


def _unconsumed_generators(body: list[ast.stmt]) -> list[ast.AST]:
    nodes = [node for top in body for node in ast.walk(top)]
    calls = (node for node in nodes if isinstance(node, ast.Call) and node.args)
    consumed = {
        call.args[0] for call in calls if getattr(call.func, "id", getattr(call.func, "attr", "")) in _CONSUMERS
    }
    return [node for node in nodes if isinstance(node, ast.GeneratorExp) and node not in consumed]


def parameters(arguments: ast.arguments) -> Iterator[str]:
    every = (*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg)
    return (argument.arg for argument in every if argument is not None)


class Definition:
    def __init__(self, node: FunctionNode | ast.AsyncFunctionDef) -> None:
        self.arguments = node.args
        self.line = node.lineno
        body = node.body
        self.body: list[ast.stmt] = body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
        uses = uses_in(self.body)
        self.yields = uses.yields
        self.globals = frozenset(uses.globals)
        self.locals = frozenset(uses.bound | set(parameters(node.args))) - uses.globals - uses.nonlocals
        reads_frame = any(map(is_read_of_frame, (node for top in self.body for node in ast.walk(top))))
        self.read_lazily = self.locals if reads_frame else self.locals & uses.read_lazily
        # What a generator expression may read after this function has raised.
        self.escaping = (
            self.locals & uses_in(_unconsumed_generators(self.body)).read_lazily if uses.read_lazily else frozenset()
        )
        self.receiver = next(parameters(node.args), None) if "super" in uses.read else None  # super() reads it.
        self.cells = self.locals & {*uses.captured, self.receiver}
        self.free = frozenset(uses.read | uses.captured | uses.nonlocals) - self.locals - uses.globals

    @cached_property
    def _binder(self) -> CodeType:
        """The code of a function with these parameters, which gives their values."""
        bare = copy.copy(self.arguments)
        bare.defaults, bare.kw_defaults = [], [None] * len(bare.kwonlyargs)
        values = ast.Tuple([ast.Name(name, ast.Load()) for name in parameters(bare)], ast.Load())
        tree = ast.fix_missing_locations(ast.Expression(ast.Lambda(bare, values)))
        return next(each for each in compile(tree, "<parameters>", "eval").co_consts if isinstance(each, CodeType))

    def bind(self, name: str, defaults: Any, keyword_defaults: Any, args: Any, kwargs: Any) -> dict[str, Any]:
        """The value of each parameter. Python itself finds them, and raises its own TypeError."""
        binder = FunctionType(self._binder, {}, name, defaults)
        binder.__qualname__, binder.__kwdefaults__ = name, dict(keyword_defaults)
        return dict(zip(parameters(self.arguments), binder(*args, **kwargs), strict=True))


_definitions: WeakKeyDictionary[ast.AST, Definition] = WeakKeyDictionary()


def definition_of(node: FunctionNode | ast.AsyncFunctionDef) -> Definition:
    if node not in _definitions:
        _definitions[node] = Definition(node)
    return _definitions[node]
