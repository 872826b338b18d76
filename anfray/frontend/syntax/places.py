"""Places in a function's source, as checkpoints name them, and what is needed to go on from one."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

from anfray.frontend.syntax.liveness import Liveness, Names
from anfray.frontend.syntax.names import Definition, blocks_of, uses_in

_LAZY = ast.Starred | ast.GeneratorExp | ast.ListComp  # What takes them may not ask for their value.


class Places:
    """Files hold these numbers, so the order must never change."""

    def __init__(self, definition: Definition) -> None:
        self.statements: list[ast.stmt] = []
        self._around: dict[ast.stmt, tuple[tuple[ast.stmt, list[ast.stmt]], ...]] = {}
        self._enter(definition.body, ())
        self.numbers = {statement: number for number, statement in enumerate(self.statements)}

    def _enter(self, block: Sequence[ast.stmt], around: tuple[tuple[ast.stmt, list[ast.stmt]], ...]) -> None:
        for statement in block:
            self.statements.append(statement)
            self._around[statement] = around
            for inner in blocks_of(statement):
                self._enter(inner, (*around, (statement, inner)))

    def holders(self, statement: ast.stmt) -> list[ast.stmt]:
        """Those in whose `body` it stands, from the outermost."""
        return [outer for outer, block in self._around[statement] if block is getattr(outer, "body", None)]

    def block_towards(self, outer: ast.stmt, statement: ast.stmt) -> list[ast.stmt] | None:
        """The block of `outer` that has the statement, at any depth."""
        return next((block for each, block in self._around[statement] if each is outer), None)


_found: WeakKeyDictionary[Definition, Places] = WeakKeyDictionary()


def places_of(definition: Definition) -> Places:
    if definition not in _found:
        _found[definition] = Places(definition)
    return _found[definition]


def expressions_in(node: ast.AST) -> Iterator[ast.expr]:
    """A statement's own, without those of its blocks or inside its f-strings, which Python's releases parse apart."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            yield child
        if not isinstance(child, ast.stmt | ast.JoinedStr):
            yield from expressions_in(child)


def operands_of(node: ast.AST) -> list[ast.expr]:
    """Those that are always evaluated, in that order, before anything else is done."""
    match node:
        case ast.Assign() | ast.Expr() | ast.Attribute() | ast.AugAssign(ast.Name()):
            return [node.value]
        case ast.AnnAssign() | ast.Return():
            return [node.value] if node.value else []
        case ast.BinOp(left, _, right) | ast.Compare(left, [_], [right]) | ast.Subscript(left, right):
            return [left, right]
        case ast.UnaryOp(_, operand):
            return [operand]
        case ast.Tuple(items) | ast.List(items):
            return items
        case ast.Call(function, args, keywords):
            return [function, *args, *(keyword.value for keyword in keywords)]
        case ast.For():
            return [node.iter]
        case ast.With():
            return [item.context_expr for item in node.items]
    return []


def waiting_for(call: ast.Call, node: ast.AST) -> list[ast.expr] | None:
    """The operands in `node` that have their values while `call` runs. None if more than those is under way."""
    if node is call:
        return [call.func]
    operands = [] if isinstance(node, ast.For | ast.With) else operands_of(node)
    for position, operand in enumerate(operands):
        if isinstance(operand, _LAZY):
            break
        if (inner := waiting_for(call, operand)) is not None:
            return [*operands[:position], *inner]
    return None


def live_after(call: ast.Call, statement: ast.stmt, waiting: Sequence[ast.expr], liveness: Liveness) -> Names:
    """The variables that may be read once the call has returned."""
    done = {part for node in (call, *waiting) for part in ast.walk(node)}
    names = (part for part in ast.walk(statement) if isinstance(part, ast.Name) and part not in done)
    is_augmented = isinstance(statement, ast.AugAssign)
    read = {part.id for part in names if is_augmented or isinstance(part.ctx, ast.Load)}
    later = frozenset() if isinstance(statement, ast.Return) else liveness.after[statement]
    return (later - uses_in(getattr(statement, "targets", ())).bound) | read


def is_one_pass_over_data(loop: ast.For | ast.While) -> bool:
    """Whether each trip indexes something by the loop's variable, so that there are no more trips than it has items."""
    if not (isinstance(loop, ast.For) and isinstance(loop.target, ast.Name)):
        return False
    simple = (node for each in loop.body if not any(blocks_of(each)) for node in ast.walk(each))
    indices = (node.slice for node in simple if isinstance(node, ast.Subscript))
    entries = (entry for index in indices for entry in (index.elts if isinstance(index, ast.Tuple) else [index]))
    return any(isinstance(entry, ast.Name) and entry.id == loop.target.id for entry in entries)
