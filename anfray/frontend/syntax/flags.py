"""Loops that end on a flag of the caller's, which a signal handler or another thread may set while they run.

Compiled code reads the caller's variables once, when it is entered. So such a loop is left to Python, which runs it as
a compiled piece in short slices, and reads the flag again between them.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

from anfray.api.errors import CompileError
from anfray.frontend.guesses import Unreachable
from anfray.frontend.syntax.interpreter import Interpreter
from anfray.frontend.values.base import Ref, Value
from anfray.frontend.values.types import type_of
from anfray.ir.terms import Term
from anfray.ir.types import BOOL, INT


def note_read(it: Interpreter, node: ast.expr, owner: Value, value: Value) -> None:
    """`node` found `value` in `owner`, which is a cell, an object or a container."""
    if value is None or type_of(value) in (BOOL, INT):
        is_callers = owner.is_callers if isinstance(owner, Ref) else isinstance(owner, ModuleType | type)
        if is_callers and (not isinstance(value, Term) or value.node in it.memo.scalar_inputs):
            it.callers_reads.append((node, type_of(value) == BOOL))


def leaves_loop(node: ast.If) -> bool:
    return any(isinstance(each, ast.Break | ast.Return | ast.Raise) for each in (*node.body, *node.orelse))


def test_for_leaving(it: Interpreter, test: ast.expr, evaluate: Callable[[], Value]) -> Value:
    """Any bool counts as a flag. An int or None counts only if it is all that is tested."""
    before, location = len(it.callers_reads), it.location
    found = evaluate()
    match test:
        case ast.UnaryOp(ast.Not(), alone) | ast.Compare(alone, [ast.Is() | ast.IsNot()], [ast.Constant()]):
            test = alone
    if any(is_bool or node is test for node, is_bool in it.callers_reads[before:]):
        it.frames[-1].stop_flag = location
    return found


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
    if (found := it.frames[-1].stop_flag) is not None and not it.is_strict and not it.gradients:
        problem = "Python reads this flag again every few milliseconds, as a handler or a thread may set it"
        raise CompileError(problem, "if it never changes, copy it to a local variable before the loop", found)
