"""Which names a function binds, which its inner functions capture, and where each is live."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

FunctionNode = ast.FunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Names = frozenset[str]


@dataclass
class Uses:
    """The names in some code, not counting those that belong to functions and comprehensions inside it."""

    read: set[str] = field(default_factory=set)
    bound: set[str] = field(default_factory=set)
    captured: set[str] = field(default_factory=set)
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
        elif isinstance(node, ast.FunctionDef | ast.Lambda):
            uses.captured |= definition_of(node).free
            pending += [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            if isinstance(node, ast.FunctionDef):
                uses.bound.add(node.name)
                pending += node.decorator_list
        elif isinstance(node, Comprehension):
            own, inner = comprehension_names(node)
            uses.read |= inner.read - own
            uses.bound |= inner.bound - own
            uses.captured |= inner.captured - own
            pending.append(node.generators[0].iter)
        else:
            if isinstance(node, ast.Global | ast.Nonlocal):
                (uses.globals if isinstance(node, ast.Global) else uses.nonlocals).update(node.names)
            elif isinstance(node, ast.alias):
                uses.bound.add(node.asname or node.name.partition(".")[0])
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                uses.read.add(node.target.id)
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


def parameters(arguments: ast.arguments) -> Iterator[str]:
    every = (*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg)
    return (argument.arg for argument in every if argument is not None)


class Definition:
    def __init__(self, node: FunctionNode) -> None:
        self.arguments = node.args
        self.line = node.lineno
        body = node.body
        self.body: list[ast.stmt] = body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
        uses = uses_in(self.body)
        self.yields = uses.yields
        self.globals = frozenset(uses.globals)
        self.locals = frozenset(uses.bound | set(parameters(node.args))) - uses.globals - uses.nonlocals
        self.receiver = next(parameters(node.args), None) if "super" in uses.read else None  # super() reads it.
        self.cells = self.locals & {*uses.captured, self.receiver}
        self.free = frozenset(uses.read | uses.captured | uses.nonlocals) - self.locals - uses.globals

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.body, self.locals)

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


def definition_of(node: FunctionNode) -> Definition:
    if node not in _definitions:
        _definitions[node] = Definition(node)
    return _definitions[node]


class Liveness:
    """The local variables that may still be read after each `if` and loop, and at the head of each loop.

    Dropping the others keeps paths that differ only in them from becoming Unions.
    """

    def __init__(self, body: Sequence[ast.stmt], variables: Names) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}
        self._variables = variables
        self._exposed: dict[ast.stmt, Names] = {}
        self._block(body, frozenset(), frozenset(), frozenset())

    def _reads(self, *nodes: ast.AST | None) -> Names:
        return self._variables & uses_in(nodes).read

    def _block(self, body: Sequence[ast.stmt], live: Names, on_break: Names, on_continue: Names) -> Names:
        for statement in reversed(body):
            live = self._statement(statement, live, on_break, on_continue)
        return live

    def _statement(self, node: ast.stmt, live: Names, on_break: Names, on_continue: Names) -> Names:
        if isinstance(node, ast.Break | ast.Continue):
            return on_break if isinstance(node, ast.Break) else on_continue
        if isinstance(node, ast.Return | ast.Raise):
            return self._reads(node)
        if isinstance(node, ast.If):
            self.after[node] = live
            arms = (self._block(arm, live, on_break, on_continue) for arm in (node.body, node.orelse))
            return self._reads(node.test).union(*arms)
        if isinstance(node, ast.With):
            return self._reads(*node.items) | self._block(node.body, live, on_break, on_continue)
        if isinstance(node, ast.While | ast.For):
            if node not in self._exposed:  # What a trip reads before writing it. Cached, or nesting would compound.
                nothing: Names = frozenset()
                exposed = self._block(node.body, nothing, nothing, nothing)
                if isinstance(node, ast.For):
                    self._exposed[node] = (exposed - _targets(node.target)) | self._reads(node.target)
                else:
                    self._exposed[node] = exposed | self._reads(node.test)
            head = self._exposed[node] | live | self._block(node.orelse, live, on_break, on_continue)
            self.after[node], self.at_head[node] = live, head
            self._block(node.body, head, live, head)
            return head | self._reads(node.iter) if isinstance(node, ast.For) else head
        if isinstance(node, ast.Assign):
            live = live.difference(*map(_targets, node.targets))
        elif isinstance(node, ast.AnnAssign) and node.value is not None:
            live -= _targets(node.target)
        elif isinstance(node, ast.FunctionDef):
            live -= {node.name}
        return live | self._reads(node)


def _targets(target: ast.expr) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return set().union(*map(_targets, target.elts))
    if isinstance(target, ast.Starred):
        return _targets(target.value)
    return {target.id} if isinstance(target, ast.Name) else set()
