"""Making exceptions. Python makes the real one only when it leaves compiled code, and runs the user's `__init__` then.

That is in time for `raise Error(...)`. Anywhere else, it must not matter when `__init__` runs, or how often.
"""

from __future__ import annotations

import ast
from typing import Any

from anfray.api.errors import Refusal
from anfray.boundary.classes import has_own, is_users
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.syntax.interpreter import Interpreter
from anfray.frontend.syntax.names import parameters
from anfray.frontend.syntax.source import code_of
from anfray.frontend.values.base import Value, structure
from anfray.frontend.values.queries import is_plain_data, is_scalar
from anfray.frontend.values.types import class_of

_HOOKS = ("__new__", "__del__", "__setattr__")
_HARMLESS = ("super", "str", "repr", "len", "float", "int", "abs", "round")


def new_exception(b: Builder, cls: type[BaseException], args: Args, kwargs: Kwargs) -> Value:
    for base in filter(is_users, cls.__mro__):
        for name in ("__init__", *_HOOKS):
            b.rely_on(base, name)
    is_raised = isinstance(b, Interpreter) and b.site == b.raising
    if not is_raised and not _can_wait(cls, args, kwargs):
        problem = f"a {cls.__name__} does more than keep its arguments, so it can only be raised at once"
        raise Refusal(problem, f"write `raise {cls.__name__}(...)`")
    return structure(cls, (*args, *kwargs.values()), tuple(kwargs))


def _can_wait(cls: type, args: Args, kwargs: Kwargs) -> bool:
    if not has_own(cls, "__init__", *_HOOKS):  # Keywords may be wrong, and an error number chooses a subclass.
        return not kwargs and not (cls is OSError and len(args) > 1)
    are_settled = all(is_scalar(x) or is_plain_data(x) or class_of(x) is str for x in (*args, *kwargs.values()))
    return are_settled and not has_own(cls, *_HOOKS) and all(map(_only_keeps_arguments, cls.__mro__))


def _only_keeps_arguments(cls: type) -> bool:
    """Whether its own `__init__` reads only its parameters, and does nothing but set attributes and call `super`'s."""
    if not is_users(cls) or (initialiser := vars(cls).get("__init__")) is None:
        return True
    if not hasattr(initialiser, "__code__"):
        return False
    definition = code_of(initialiser.__code__, initialiser.__globals__).definition
    own, *others = parameters(definition.arguments)
    harmless = set(_HARMLESS) - initialiser.__globals__.keys()

    def is_inert(node: Any) -> bool:
        if isinstance(node, ast.Name):
            return node.id in {own, *others, *definition.locals, *harmless}
        if isinstance(node, ast.Call):
            return getattr(node.func, "id", None) in harmless or getattr(node.func, "attr", None) == "__init__"
        return not isinstance(node, ast.stmt) or isinstance(
            node, ast.Assign | ast.AnnAssign | ast.Expr | ast.If | ast.Pass
        )

    return all(is_inert(node) for statement in definition.body for node in ast.walk(statement))
