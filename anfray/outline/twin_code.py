"""Compiling a twin's statements to a code object that passes for the function's own."""

from __future__ import annotations
import __future__

import ast
import copy
import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from types import CodeType
from weakref import WeakKeyDictionary

from anfray.frontend.syntax.source import Code

ORIGINALS: WeakKeyDictionary[CodeType, CodeType] = WeakKeyDictionary()  # By the code of each twin.
_TWIN = "<twin>"
_FUTURE_FLAGS = __future__.annotations.compiler_flag


def compile_twin(code: Code, body: list[ast.stmt], sites: Collection[str]) -> CodeType:
    """Its free variables are the function's, and the sites."""
    original = code.compiled
    assert original is not None
    arguments = copy.copy(code.definition.arguments)
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    tree = ast.parse("class Owner:\n def scope():\n  def twin(): pass")
    owner, scope, twin = (each for each in ast.walk(tree) if isinstance(each, ast.ClassDef | ast.FunctionDef))
    vars(twin).update(name=_TWIN, args=arguments, body=body, lineno=original.co_firstlineno)
    twin.end_lineno = twin.lineno
    scope.args.args = [ast.arg(name) for name in (*original.co_freevars, *sites)]  # type: ignore[union-attr]
    owner.name = code.owner  # So that private names are mangled as they were.
    tree.body = [owner if code.owner else scope]
    with warnings.catch_warnings(action="ignore"):  # Python has warned about this source already.
        flags = original.co_flags & _FUTURE_FLAGS
        module = compile(ast.fix_missing_locations(tree), code.filename, "exec", flags, dont_inherit=True)
    made = next(each for each in _nested(module) if each.co_name == _TWIN)
    keys = Counter(map(_key, _nested(original)))  # Without columns, two lambdas of a line look alike.
    originals = {key: each for each in _nested(original) if keys[key := _key(each)] == 1}
    made = _renamed(made, made.co_qualname, original.co_qualname, originals).replace(co_name=original.co_name)
    ORIGINALS[made] = original
    return made


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _key(code: CodeType) -> Hashable:
    return code.co_name, code.co_firstlineno, code.co_freevars, frozenset(code.co_positions())


def _renamed(code: CodeType, old: str, new: str, originals: dict[Hashable, CodeType]) -> CodeType:
    """The functions and classes inside it get their original code, so that they are compiled once for all twins."""

    def constant(value: object) -> object:
        if isinstance(value, CodeType):
            return originals.get(_key(value)) or _renamed(value, old, new, originals)
        return value.replace(old, new, 1) if isinstance(value, str) and value.startswith(old) else value

    return code.replace(co_consts=tuple(map(constant, code.co_consts)), co_qualname=code.co_qualname.replace(old, new))
