"""Which of a function's variables may still be read, at each of its statements.

Dropping the others keeps paths that differ only in them from becoming Unions, and keeps them out of a piece's inputs.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from anfray.frontend.syntax.names import Definition, uses_in

Names = frozenset[str]
_NONE: Names = frozenset()


class _Jumps(NamedTuple):
    """What is live where each way of leaving a statement early leads."""

    on_break: Names = _NONE
    on_continue: Names = _NONE
    on_raise: Names = _NONE


class Liveness:
    """With `in_python`, it is for a frame that Python runs, where handlers, generators and `locals()` read too."""

    def __init__(self, definition: Definition, *, in_python: bool) -> None:
        self.before: dict[ast.stmt, Names] = {}
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}  # Of each loop.
        # For each `try` and `with`: what may be read once it has caught an exception.
        self.when_caught: dict[ast.stmt, Names] = {}
        self._variables, self._in_python = definition.locals, in_python
        self._exposed: dict[ast.stmt, Names] = {}
        always = definition.read_lazily if in_python else _NONE
        self._block(definition.body, always, _Jumps(on_raise=always))

    def _reads(self, *nodes: ast.AST | None) -> Names:
        return self._variables & uses_in(nodes).read

    def _block(self, body: Sequence[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        for statement in reversed(body):
            live = self.after[statement] = live | jumps.on_raise
            live = self.before[statement] = self._statement(statement, live, jumps) | jumps.on_raise
        return live

    def _statement(self, node: ast.stmt, live: Names, jumps: _Jumps) -> Names:
        match node:
            case ast.Break():
                return jumps.on_break
            case ast.Continue():
                return jumps.on_continue
            case ast.Return() | ast.Raise():
                return self._reads(node)
            case ast.If():
                return self._reads(node.test).union(
                    *(self._block(arm, live, jumps) for arm in (node.body, node.orelse))
                )
            case ast.Match():
                tests = self._reads(node.subject, *(part for case in node.cases for part in (case.pattern, case.guard)))
                return tests.union(live, *(self._block(case.body, live, jumps) for case in node.cases))
            case ast.With():
                self.when_caught[node] = live
                inside = jumps._replace(on_raise=live) if self._in_python else jumps
                return self._reads(*node.items) | self._block(node.body, live, inside)
            case ast.Try() | ast.TryStar():
                return self._try(node, live, jumps)
            case ast.While() | ast.For():
                return self._loop(node, live, jumps)
            case ast.Assign():
                live = live.difference(*map(_targets, node.targets))
            case ast.AnnAssign() if node.value is not None:
                live -= _targets(node.target)
            case ast.FunctionDef():
                live -= {node.name}
        return live | self._reads(node)

    def _try(self, node: ast.Try | ast.TryStar, live: Names, jumps: _Jumps) -> Names:
        if node.finalbody:
            # Every way out goes through it. What only the normal way needs afterwards need not survive an exception.
            cleanup = self._block(node.finalbody, _NONE, jumps)
            self._block(node.finalbody, live.union(*jumps), jumps)
            jumps = jumps._replace(on_raise=jumps.on_raise | cleanup)
        handled = (self._reads(each.type) | self._block(each.body, live, jumps) for each in node.handlers)
        caught = self.when_caught[node] = jumps.on_raise.union(*handled)
        return self._block(node.body, self._block(node.orelse, live, jumps), jumps._replace(on_raise=caught))

    def _loop(self, node: ast.While | ast.For, live: Names, jumps: _Jumps) -> Names:
        if node not in self._exposed:  # What a trip reads before writing it. Cached, or nesting would compound.
            exposed = self._block(node.body, _NONE, _Jumps())
            if isinstance(node, ast.For):
                self._exposed[node] = (exposed - _targets(node.target)) | self._reads(node.target)
            else:
                self._exposed[node] = exposed | self._reads(node.test)
        head = self.at_head[node] = self._exposed[node] | live | self._block(node.orelse, live, jumps)
        self._block(node.body, head, jumps._replace(on_break=live, on_continue=head))
        return head | self._reads(node.iter) if isinstance(node, ast.For) else head


def _targets(target: ast.expr) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return set().union(*map(_targets, target.elts))
    if isinstance(target, ast.Starred):
        return _targets(target.value)
    return {target.id} if isinstance(target, ast.Name) else set()


_found: WeakKeyDictionary[Definition, dict[bool, Liveness]] = WeakKeyDictionary()


def liveness_of(definition: Definition, *, in_python: bool = False) -> Liveness:
    found = _found.setdefault(definition, {})
    if in_python not in found:
        found[in_python] = Liveness(definition, in_python=in_python)
    return found[in_python]
