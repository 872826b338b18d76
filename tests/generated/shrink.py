"""Makes a failing program small. It edits the syntax tree, as Hypothesis's own shrinker needs too many compiles."""

import ast
import time

from . import guards, oracle

_KEPT = ("sample", "arguments", "opaque")


def _places(node):
    """Each list of statements or expressions, and each lone expression, outermost first."""
    pending = [item for item in node.body if isinstance(item, ast.FunctionDef) and item.name not in _KEPT][::-1]
    for parent in pending:
        for name, child in ast.iter_fields(parent):
            children = child if isinstance(child, list) else [child]
            pending += [item for item in children if isinstance(item, ast.AST)]
            if name != "func" and children and isinstance(children[0], ast.stmt | ast.expr):
                yield parent, name, child


def _simpler_expressions(node, parent):
    if not isinstance(node, ast.expr) or isinstance(getattr(node, "ctx", None), ast.Store):
        return []
    if isinstance(parent, ast.Dict | ast.withitem) or isinstance(node, ast.Name | ast.Constant | ast.Slice):
        return []
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Name) and node.func.id in guards.GUARDS:
            return []
        parts = [*node.args, *([node.func.value] if isinstance(node.func, ast.Attribute) else [])]
    inner = [part for part in parts if isinstance(part, ast.expr) and not isinstance(part, ast.Slice)]
    return [*inner, ast.Constant(1), ast.Name("a", ast.Load())]


def _statement_edits(tree):
    for place, item in enumerate(tree.body):
        if isinstance(item, ast.FunctionDef) and item.name not in (*_KEPT, "main"):
            yield tree, "body", tree.body[:place] + tree.body[place + 1 :]
    calls = tree.body[-1].value
    for parent, name, items in [(calls, "elts", calls.elts), *_places(tree)]:
        if isinstance(items, list) and (name in ("elts", "decorator_list") or isinstance(items[0], ast.stmt)):
            for place, item in reversed(list(enumerate(items))):
                blocks = [getattr(item, part, None) for part in ("body", "orelse") if isinstance(item, ast.stmt)]
                for inner in [[], *filter(None, blocks)]:
                    rest = items[:place] + inner + items[place + 1 :]
                    yield parent, name, rest if rest or name != "body" else [ast.Pass()]


def _expression_edits(tree):
    for parent, name, child in _places(tree):
        for place, item in enumerate(child if isinstance(child, list) else [child]):
            for simpler in _simpler_expressions(item, parent):
                yield parent, name, [*child[:place], simpler, *child[place + 1 :]] if item is not child else simpler


def shrink(tree, found, backend, seconds):
    """A smaller program that differs from CPython in the same way, and its difference."""
    deadline, tried = time.monotonic() + seconds, {ast.unparse(tree)}

    def still_fails(source):
        try:
            candidate = oracle.parse(source)
        except (SyntaxError, SyntaxWarning):
            return None
        expected = oracle.expected_outcomes(candidate)
        if any(isinstance(outcome.error, NameError | AttributeError) for outcome in expected):
            return None
        again = oracle.check(candidate, expected, backend, [found.variant])
        return again if again and again.kind == found.kind else None

    def improve(edits):
        """Keeps each edit that helps. The edits are listed anew after one, and go on from the same position."""
        nonlocal found
        position, improved = 0, False
        while position < len(listed := list(edits(tree))) and time.monotonic() < deadline:
            parent, name, new = listed[position]
            old = getattr(parent, name)
            setattr(parent, name, new)
            source = ast.unparse(tree)
            if source not in tried and (again := still_fails(source)):
                found, improved = again, True
            else:
                setattr(parent, name, old)
                position += 1
            tried.add(source)
        return improved

    while improve(_statement_edits) | improve(_expression_edits):
        pass
    return tree, found
