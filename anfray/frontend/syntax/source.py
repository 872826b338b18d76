"""Finding a function's syntax tree, and making sure that it is the code that Python would run."""

from __future__ import annotations
import __future__

import ast
import functools
import itertools
import linecache
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from anfray.api.errors import Refusal
from anfray.frontend.syntax.names import Definition, FunctionNode, definition_of

_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
_PYTESTS_REWRITER = "_pytest.assertion.rewrite"  # It changes each `assert` of a test before Python compiles it.
_NOT_REWRITTEN: Any = object()


@dataclass(frozen=True, eq=False)
class Code:
    """What all closures of one function share. Its source is looked for only if it is called."""

    filename: str
    name: str
    free_names: tuple[str, ...]
    namespace: dict[str, Any] = field(repr=False)
    owner: str  # The class whose private names it mangles, if any.
    compiled: CodeType | None
    tree: FunctionNode | None = None
    lacks: set[str] = field(default_factory=set)  # What a real function that is made from it would be without.

    def mangled(self, name: str) -> str:
        private = self.owner and name.startswith("__") and not name.endswith("__")
        return f"_{self.owner.lstrip('_')}{name}" if private else name

    def constant_set(self, items: tuple[Any, ...]) -> frozenset[Any]:
        """The one that Python compiled for this literal, if any: the order of its items depends on the release."""
        codes = (self.compiled, *_nested(self.compiled)) if self.compiled else ()
        made = frozenset(items)
        equal = (each for code in codes for each in code.co_consts if type(each) is frozenset and each == made)
        return next((each for each in equal if sorted(map(repr, each)) == sorted(map(repr, made))), made)

    @functools.cached_property
    def definition(self) -> Definition:
        if self.tree is not None:
            return definition_of(self.tree)
        assert self.compiled is not None
        return definition_of(_find(self.compiled, self.namespace))


def code_of(code: CodeType, namespace: dict[str, Any]) -> Code:
    pairs = itertools.pairwise(code.co_qualname.split("."))
    classes = [outer for outer, inner in pairs if "<locals>" not in (outer, inner)]
    return Code(code.co_filename, code.co_name, code.co_freevars, namespace, classes[-1] if classes else "", code)


def inner_code(outer: Code, node: FunctionNode, free_names: tuple[str, ...]) -> Code:
    """The code of a function that is defined inside compiled code."""
    name = getattr(node, "name", "<lambda>")
    inside = _nested(outer.compiled) if outer.compiled else ()
    twins = [code for code in inside if code.co_firstlineno == _first_line(node) and code.co_name == name]
    compiled = twins[0] if len(twins) == 1 and set(twins[0].co_freevars) <= set(free_names) else None
    annotations = [each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg)]
    parts = [part for each in (*annotations, getattr(node, "returns", None)) if each for part in ast.walk(each)]
    are_evaluated = sys.version_info < (3, 14) and not (outer.compiled and outer.compiled.co_flags & _LAZY_ANNOTATIONS)
    if are_evaluated and any(isinstance(part, ast.Call | ast.NamedExpr) for part in parts):
        raise Refusal("an annotation that calls a function cannot be compiled", "put it in quotes")
    lacks = {"its annotations"} if parts else set()
    return Code(outer.filename, name, free_names, outer.namespace, outer.owner, compiled, node, lacks)


def _first_line(node: FunctionNode) -> int:
    return min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))


@functools.lru_cache(maxsize=64)
def _parse(source: str, filename: str) -> dict[int, list[tuple[FunctionNode, int]]]:
    """A file's functions by their first line, each with the position of the top-level statement that holds it."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source, filename)
    found: dict[int, list[tuple[FunctionNode, int]]] = {}
    for position, statement in enumerate(tree.body):
        for node in ast.walk(statement):
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                found.setdefault(_first_line(node), []).append((node, position))
    return found


@functools.lru_cache(maxsize=64)
def _compile(source: str, filename: str, flags: int, position: int | None, pytests_config: Any) -> list[CodeType]:
    """The functions of the whole source, or of the top-level statement at `position` compiled by itself."""
    with warnings.catch_warnings(action="ignore"):
        unit: Any = source
        if position is not None or pytests_config is not _NOT_REWRITTEN:
            unit = ast.parse(source, filename)
            unit.body = unit.body if position is None else [unit.body[position]]
        if pytests_config is not _NOT_REWRITTEN:
            sys.modules[_PYTESTS_REWRITER].rewrite_asserts(unit, source.encode(), filename, pytests_config)
        return list(_nested(compile(unit, filename, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)))


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _gives(source: str, position: int, code: CodeType, namespace: dict[str, Any]) -> bool:
    """Whether Python makes just this code from the source: the same instructions, jumps, names, constants and columns.

    A function's code depends on the imports that were compiled with it, and a notebook compiles each statement alone.
    """
    flags, config = code.co_flags & _LAZY_ANNOTATIONS, _NOT_REWRITTEN
    if _PYTESTS_REWRITER in sys.modules and any("@pytest_ar" in each.co_names for each in (code, *_nested(code))):
        config = getattr(namespace.get("__loader__"), "config", None)
    return any(code in _compile(source, code.co_filename, flags, part, config) for part in (None, position))


def _typed_lines(code: CodeType) -> list[str]:
    """What was typed at the prompt, or given to `python -c`. Since 3.13.3, Python keeps that apart from files."""
    return getattr(linecache, "_getlines_from_code", lambda code: [])(code)


def _find(code: CodeType, namespace: dict[str, Any]) -> FunctionNode:
    for refresh in (False, True):
        if refresh:
            linecache.checkcache(code.co_filename)
        source = "".join(linecache.getlines(code.co_filename, namespace) or _typed_lines(code))
        try:
            on_line = _parse(source, code.co_filename).get(code.co_firstlineno, [])
            named = {node: at for node, at in on_line if getattr(node, "name", "<lambda>") == code.co_name}
            if any(_gives(source, position, code, namespace) for position in set(named.values())):
                return next(iter(named)) if len(named) == 1 else _among_lambdas(code, list(named))
        except (SyntaxError, ValueError):  # It is half written.
            continue
    if not source:
        problem = f"the source of {code.co_name}() cannot be found"
        raise Refusal(problem, "define it in a file or a notebook cell, or at the prompt of Python 3.13 or later")
    problem = f"{code.co_name}() is async, or its source has changed since it was imported"
    raise Refusal(problem, "use a plain function, and reload its module or restart Python after editing it")


def _among_lambdas(code: CodeType, candidates: list[FunctionNode]) -> FunctionNode:
    """The innermost lambda whose body holds all the code's instructions."""
    spans = [
        ((line, column), (last_line, last_column))
        for line, last_line, column, last_column in code.co_positions()
        if line and last_line and column is not None and last_column
    ]

    def holds(body: ast.expr) -> bool:
        first, last = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
        return all(first <= start and end <= last for start, end in spans)

    holding = [node for node in candidates if isinstance(node, ast.Lambda) and holds(node.body)]
    if not holding or not spans:
        raise Refusal("this lambda cannot be told from others on its line", "put it on a line of its own, or use def")
    return max(holding, key=lambda node: node.col_offset)
