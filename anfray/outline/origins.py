"""What a checkpoint is of, in terms of the source: a function, or a part of one that Python runs."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from types import CodeType, SimpleNamespace
from typing import Any

from anfray.api.errors import Refusal
from anfray.frontend.fallback.ownership import Ownership
from anfray.frontend.fallback.pieces import Piece
from anfray.frontend.syntax.places import places_of
from anfray.frontend.syntax.source import Code, code_of
from anfray.outline.twin_code import ORIGINALS
from anfray.runtime.checkpoints.inputs import Origin, Part


class _Sources(Ownership):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._texts: dict[int, tuple[CodeType, str]] = {}  # By the id of the code.

    def original(self, code: CodeType) -> CodeType:
        return ORIGINALS.get(code, code)

    def text_of(self, code: CodeType, namespace: dict[str, Any]) -> str:
        if id(code) not in self._texts:
            self._texts[id(code)] = code, _text_of(code, namespace)
        return self._texts[id(code)][1]


def _text_of(code: CodeType, namespace: dict[str, Any]) -> str:
    try:
        definition = code_of(code, namespace).definition
    except Refusal:  # It has no source.
        constants = [_text_of(x, namespace) if isinstance(x, CodeType) else repr(x) for x in code.co_consts]
        return repr((code.co_code, code.co_names, constants))
    return "\n".join(_spelt(node) for node in (definition.arguments, *definition.body))


def _spelt(node: Any) -> str:
    """Like `ast.dump`, but the same in every release of Python. Those add fields that are empty or None."""
    if isinstance(node, list):
        return f"[{','.join(map(_spelt, node))}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (f"{name}={_spelt(value)}" for name, value in ast.iter_fields(node) if value not in (None, []))
    return f"{type(node).__name__}({','.join(fields)})"


def origin_of(function: Any, name: str) -> Origin:
    if not isinstance(function, Piece):
        return Origin(name, _Sources(function), function)
    entrance = function.entrance
    statements = [entrance.loop] if entrance.loop else entrance.statements
    return origin_of_part(entrance.code, statements, repr((bool(entrance.loop), function.inputs, function.shared)))


def origin_of_part(code: Code, statements: Sequence[ast.stmt], kind: str) -> Origin:
    assert code.compiled is not None
    nodes = [node for statement in statements for node in ast.walk(statement)]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    part = Part(code.compiled, code.namespace, frozenset((*names, *map(code.mangled, names))))
    first = places_of(code.definition).numbers[statements[0]]
    return Origin(code.name, _Sources(SimpleNamespace(__code__=code.compiled)), part, f"{first} {kind}")
