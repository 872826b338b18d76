"""Loops that end on a flag of the caller's, which a signal handler or another thread may set while they run.

Compiled code reads the caller's variables once, when it is entered. So such a loop is left to Python, which runs it as
a compiled piece in short slices, and reads the flag again between them.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from anfray.api.errors import CompileError
from anfray.frontend.guesses import Unreachable
from anfray.frontend.syntax.interpreter import Interpreter
from anfray.frontend.syntax.names import Definition, blocks_of
from anfray.frontend.values.base import Ref, Value
from anfray.frontend.values.queries import is_numeric, is_plain_data
from anfray.frontend.values.types import type_of
from anfray.ir.terms import Term
from anfray.ir.types import BOOL


class _Deciding(NamedTuple):
    """The expressions of a function that have a say in whether one of its loops is left."""

    parts: set[ast.AST]  # A bool that any of them reads is a flag.
    tested: set[ast.AST]  # These are tested for truth, or compared with a literal, so anything that they read is one.
    compared: set[ast.AST]  # These are compared with something else, which makes a flag of all but a number.


_found: WeakKeyDictionary[Definition, _Deciding] = WeakKeyDictionary()


def _deciding_in(definition: Definition) -> _Deciding:
    if definition not in _found:
        found = _found[definition] = _Deciding(set(), set(), set())
        for loop in (
            node for top in definition.body for node in ast.walk(top) if isinstance(node, ast.For | ast.While)
        ):
            for expression in _deciding_expressions(loop):
                found.parts.update(ast.walk(expression))
                _classify(expression, found)
    return _found[definition]


def _deciding_expressions(loop: ast.For | ast.While) -> list[ast.expr]:
    """The tests on the way to a `break` or a `return`, and in turn what sets the variables that those test."""

    def with_tests(
        block: list[ast.stmt], tests: tuple[ast.expr, ...]
    ) -> Iterator[tuple[ast.stmt, tuple[ast.expr, ...]]]:
        for statement in block:
            yield statement, tests
            for inner in blocks_of(statement):
                yield from with_tests(inner, (*tests, statement.test) if isinstance(statement, ast.If) else tests)

    found = [loop.test] if isinstance(loop, ast.While) else []
    setting: dict[str, list[ast.expr]] = {}
    for statement, tests in with_tests(loop.body, ()):
        match statement:
            case ast.Break() | ast.Return():
                found += tests
            case ast.Raise():
                found += tests[-1:]
            case ast.Assign([ast.Name(name)], value) | ast.AugAssign(ast.Name(name), ast.BitOr() | ast.BitAnd(), value):
                setting.setdefault(name, []).extend((*tests, value))
    for expression in found:
        _classify(expression, own := _Deciding(set(), set(), set()))
        found += (each for node in own.tested if isinstance(node, ast.Name) for each in setting.pop(node.id, ()))
    return found


def _classify(test: ast.expr, found: _Deciding) -> None:
    match test:
        case ast.UnaryOp(ast.Not(), inner) | ast.Call(ast.Name("bool"), [inner]):
            _classify(inner, found)
        case ast.BoolOp(_, operands):
            for operand in operands:
                _classify(operand, found)
        case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.Is() | ast.IsNot() | ast.In() | ast.NotIn()], [right]):
            (found.tested if isinstance(right, ast.Constant) else found.compared).add(left)
        case _:
            found.tested.add(test)


def note_read(it: Interpreter, node: ast.expr, owner: Value, value: Value) -> None:
    """`node` found `value` in `owner`, which is a cell, an object or a container."""
    if not it.heeds_flags:
        return
    if isinstance(value, Ref):  # A list or a dict that is still as the caller gave it.
        is_callers = value.is_callers and value.cls in (list, dict) and value.id not in it.heap.objects
    else:
        is_callers = owner.is_callers if isinstance(owner, Ref) else isinstance(owner, ModuleType | type)
        is_callers &= value.node in it.memo.scalar_inputs if isinstance(value, Term) else is_plain_data(value)
    if not is_callers:
        return
    frame, deciding = it.frames[-1], _deciding_in(it.code.definition)
    is_compared = node in deciding.compared and not is_numeric(value)
    if node in deciding.tested or is_compared or (type_of(value) == BOOL and node in deciding.parts):
        frame.stop_flag = it.location
    elif type_of(value) == BOOL:  # In a function or a property that such an expression calls.
        for outer, inner in itertools.pairwise(it.frames):
            if isinstance(inner.site, tuple) and inner.site[-1] in _deciding_in(outer.code.definition).parts:
                outer.stop_flag = inner.called_from


def begin_round(it: Interpreter) -> None:
    """A loop is interpreted until its types settle. A flag that it sets itself is its own from the second round on."""
    it.frames[-1].stop_flag = None


@contextmanager
def refused_in_loop(it: Interpreter) -> Iterator[None]:
    frame = it.frames[-1]
    outer, frame.stop_flag = frame.stop_flag, None
    try:
        yield
    except Unreachable:
        _refuse_flag(it)
        raise
    else:
        _refuse_flag(it)
    finally:
        frame.stop_flag = outer


def _refuse_flag(it: Interpreter) -> None:
    if (found := it.frames[-1].stop_flag) is not None and not it.gradients:
        problem = "Python reads this flag again every few milliseconds, as a handler or a thread may set it"
        raise CompileError(problem, "if it never changes, copy it to a local variable before the loop", found)
