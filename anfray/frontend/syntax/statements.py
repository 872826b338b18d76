"""Statements."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import sys
from types import ModuleType
from typing import Any

import numpy as np

from anfray.api.errors import MOVE_IT_OUT, Refusal
from anfray.api.targets import on
from anfray.boundary.classes import is_library
from anfray.boundary.structure import UNBOUND
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import each
from anfray.frontend.flow.paths import Exit
from anfray.frontend.reconstruct import raise_error
from anfray.frontend.syntax import flags
from anfray.frontend.syntax.expressions import assign, assigned_value, closure, condition
from anfray.frontend.syntax.interpreter import Interpreter, handles
from anfray.frontend.syntax.names import uses_in
from anfray.frontend.values import opaque
from anfray.frontend.values.base import Value
from anfray.frontend.values.operators import OPERATORS, operate_in_place
from anfray.frontend.values.protocols import get_attribute, get_item, set_attribute, set_item
from anfray.frontend.values.types import class_name


@handles(ast.Pass, ast.Global, ast.Nonlocal)
def _nothing(it: Interpreter, node: ast.stmt) -> None:
    pass


@handles(ast.Expr)
def _expression(it: Interpreter, node: ast.Expr) -> None:
    it.run(node.value)


@handles(ast.Assign)
def _assign(it: Interpreter, node: ast.Assign) -> None:
    value = assigned_value(it, node.targets, node.value)
    for target in node.targets:
        assign(it, target, value)


@handles(ast.AnnAssign)
def _annotated(it: Interpreter, node: ast.AnnAssign) -> None:
    if node.value is not None:
        assign(it, node.target, it.run(node.value))


@handles(ast.AugAssign)
def _augmented(it: Interpreter, node: ast.AugAssign) -> None:
    def updated(old: Value) -> Value:
        operand = it.run(node.value)
        it.at(node)
        return operate_in_place(it, OPERATORS[type(node.op)], old, operand)

    target = node.target
    if isinstance(target, ast.Name):
        it.store(target.id, updated(it.load(target.id)))
    elif isinstance(target, ast.Attribute):
        owner, name = it.run(target.value), it.mangled(target.attr)
        set_attribute(it, owner, name, updated(get_attribute(it, owner, name)))
    else:
        owner, index = it.run(target.value), it.run(target.slice)
        it.at(node)
        set_item(it, owner, index, updated(get_item(it, owner, index)))


@handles(ast.Delete)
def _delete(it: Interpreter, node: ast.Delete) -> None:
    pending = list(reversed(node.targets))
    while pending:
        target = pending.pop()
        if isinstance(target, ast.Name):
            it.load(target.id)
            it.store(target.id, UNBOUND)
        elif isinstance(target, ast.Attribute):
            set_attribute(it, it.run(target.value), it.mangled(target.attr), UNBOUND)
        elif isinstance(target, ast.Subscript):
            it.call(get_attribute(it, it.run(target.value), "__delitem__"), it.run(target.slice))
        elif isinstance(target, ast.Tuple | ast.List):
            pending += reversed(target.elts)


@handles(ast.FunctionDef)
def _define(it: Interpreter, node: ast.FunctionDef) -> None:
    decorators = [it.run(decorator) for decorator in node.decorator_list]
    function = closure(it, node)
    it.store(node.name, functools.reduce(lambda inner, outer: it.call(outer, inner), reversed(decorators), function))


@handles(ast.Import, ast.ImportFrom)
def _import(it: Interpreter, node: ast.Import | ast.ImportFrom) -> None:
    def module(name: str) -> Any:
        """A module may do anything as it loads, so it is loaded now only if the call would do that first of all."""
        try:
            name = importlib.util.resolve_name(name, it.code.namespace.get("__package__"))
            is_quiet = is_library(name) or name.partition(".")[0] in sys.stdlib_module_names - {"this", "antigravity"}
            found = (
                importlib.import_module(name)
                if is_quiet or (it.graph is it.root and not it.root.body)
                else sys.modules.get(name)
            )
        except ImportError:
            found = None
        if not isinstance(found, ModuleType):
            raise Refusal(f"the module {name} is not loaded", "import it at the top of the file")
        it.rely_on(sys.modules, name)
        return found

    for alias in node.names:
        if isinstance(node, ast.Import):
            found, top = module(alias.name), alias.name.partition(".")[0]
            it.store(alias.asname or top, found if alias.asname else module(top))
            continue
        package = module("." * node.level + (node.module or ""))
        if alias.name not in vars(package) and not (is_library(package.__name__) and hasattr(package, alias.name)):
            module(f"{package.__name__}.{alias.name}")
        it.store(alias.asname or alias.name, get_attribute(it, package, alias.name))


@handles(ast.If)
def _if(it: Interpreter, node: ast.If) -> None:
    test = condition(it, node.test)
    it.at(node)
    live = it.liveness.after[node]
    loops.conditional(it, test, lambda: it.block(node.body), lambda: it.block(node.orelse), live)


def _loop_info(it: Interpreter, node: ast.While | ast.For, watch: loops.Watch | None) -> loops.LoopInfo:
    liveness = it.liveness
    assigned = uses_in([node.target if isinstance(node, ast.For) else node.test, *node.body]).bound
    orelse = functools.partial(it.block, node.orelse) if node.orelse else None
    return loops.LoopInfo(assigned, liveness.at_head[node], liveness.after[node], orelse, watch)


@handles(ast.While)
def _while(it: Interpreter, node: ast.While) -> None:
    with flags.refused_in_loop(it), it.watching(node) as watch:
        loops.while_loop(it, lambda: loop_test(it, node), lambda: it.block(node.body), _loop_info(it, node, watch))


def loop_test(it: Interpreter, node: ast.While) -> Value:
    flags.begin_round(it)
    return condition(it, node.test)


@handles(ast.For)
def _for(it: Interpreter, node: ast.For) -> None:
    def trip(item: Value) -> None:
        flags.begin_round(it)
        assign(it, node.target, item)
        it.block(node.body)

    iterable = it.run(node.iter)
    it.at(node)
    with flags.refused_in_loop(it), it.watching(node) as watch:
        loops.for_each(it, iterable, trip, _loop_info(it, node, watch))


@handles(ast.Break, ast.Continue)
def _jump(it: Interpreter, node: ast.Break | ast.Continue) -> None:
    loops.leave(it, Exit.BREAK if isinstance(node, ast.Break) else Exit.CONTINUE)


@handles(ast.Return)
def _return(it: Interpreter, node: ast.Return) -> None:
    loops.leave(it, Exit.RETURN, None if node.value is None else it.run(node.value))


@handles(ast.With)
def _with(it: Interpreter, node: ast.With) -> None:
    with contextlib.ExitStack() as placements:
        for item in node.items:
            manager, target = it.narrow(it.run(item.context_expr)), None
            if isinstance(manager, on):
                placements.enter_context(it.placed(manager._target))
            elif isinstance(manager, opaque.OpaqueValue | opaque.Progress):
                target, leave = opaque.enter(it, manager)
                placements.enter_context(loops.on_every_way_out(it, leave))
            elif manager is not np.errstate:
                raise Refusal(f"`with` on a {class_name(manager)} cannot be compiled", MOVE_IT_OUT)
            if item.optional_vars is not None:
                assign(it, item.optional_vars, target)
        it.block(node.body)


@handles(ast.Raise)
def _raise(it: Interpreter, node: ast.Raise) -> None:
    if node.exc is None:
        if not it.is_strict:
            raise Refusal("a bare `raise` needs the exception that Python is handling", "name the exception")
        it.fail(RuntimeError("No active exception to reraise"))
    with it.having("raising", (it.frames[-1].first_site, node.exc)):
        error = it.run(node.exc)
    if node.cause is not None and it.run(node.cause) is not None:
        raise Refusal("`raise ... from` an exception cannot be compiled", "leave out the `from` part")
    it.at(node)
    each(it, [error], functools.partial(raise_error, it))


@handles(ast.Assert)
def _assert(it: Interpreter, node: ast.Assert) -> None:
    def fails() -> None:
        error = it.call(AssertionError, *([it.run(node.msg)] if node.msg else []))
        it.at(node)
        raise_error(it, error)

    if __debug__:
        loops.conditional(it, condition(it, node.test), lambda: None, fails)
