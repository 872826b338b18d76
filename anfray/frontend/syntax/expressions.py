"""Expressions."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from anfray.api.errors import Refusal
from anfray.boundary.callbacks import formatted, joined
from anfray.boundary.containers import MAPPINGS
from anfray.boundary.structure import MISSING, UNBOUND, BuiltinMethod, Cell, Function
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import Action, branch
from anfray.frontend.guesses import Retry
from anfray.frontend.library.runtime_lists import new_list
from anfray.frontend.syntax import flags
from anfray.frontend.syntax.interpreter import Interpreter, handles
from anfray.frontend.syntax.names import Comprehension, comprehension_names, definition_of, uses_in
from anfray.frontend.values import containers, text
from anfray.frontend.values.base import Ref, Structure, Union, Value, structure
from anfray.frontend.values.iterators import Generator
from anfray.frontend.values.operators import OPERATORS, identical, operate
from anfray.frontend.values.protocols import get_attribute, get_item, set_attribute, set_item, truth
from anfray.frontend.values.queries import is_plain_data, is_runtime_list, is_scalar
from anfray.frontend.values.types import class_of
from anfray.ops import python

# These take a generator expression item by item. Others that use all of one at once are given a list instead.
_FOLDS = (sum, any, all, max, min, math.prod)
_CONSUMERS = (list, tuple, sorted, dict, math.fsum)


@handles(ast.Constant)
def _constant(it: Interpreter, node: ast.Constant) -> Value:
    return node.value


@handles(ast.Name)
def _name(it: Interpreter, node: ast.Name) -> Value:
    it.at(node)
    value = it.load(node.id)
    flags.note_read(it, node, it.cell_of(node.id), value)
    return value


@handles(ast.NamedExpr)
def _named(it: Interpreter, node: ast.NamedExpr) -> Value:
    value = it.run(node.value)
    it.store(node.target.id, value)
    return value


@handles(ast.BinOp)
def _binary(it: Interpreter, node: ast.BinOp) -> Value:
    left, right = it.run(node.left), it.run(node.right)
    it.at(node)
    return operate(it, OPERATORS[type(node.op)], left, right)


@handles(ast.UnaryOp)
def _unary(it: Interpreter, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return it.compute(python.not_, condition(it, node.operand))
    operand = it.run(node.operand)
    it.at(node)
    return operate(it, OPERATORS[type(node.op)], operand)


def condition(it: Interpreter, node: ast.expr) -> Value:
    """The truth of an expression whose value is not needed."""
    if isinstance(node, ast.BoolOp):
        return _short_circuit(it, node, node.values, condition)
    value = it.run(node)
    it.at(node)
    return truth(it, value)


def _short_circuit(it: Interpreter, node: ast.BoolOp, operands: list[ast.expr], run: Callable[..., Value]) -> Value:
    first = run(it, operands[0])
    if len(operands) == 1:
        return first
    it.at(node)
    is_and = isinstance(node.op, ast.And)
    arms = (
        lambda: _short_circuit(it, node, operands[1:], run),
        lambda: not is_and if run is condition else first,
    )
    return branch(it, truth(it, first), *(arms if is_and else arms[::-1]))


@handles(ast.BoolOp)
def _boolean(it: Interpreter, node: ast.BoolOp) -> Value:
    return _short_circuit(it, node, node.values, Interpreter.run)


@handles(ast.IfExp)
def _choice(it: Interpreter, node: ast.IfExp) -> Value:
    return branch(it, condition(it, node.test), lambda: it.run(node.body), lambda: it.run(node.orelse))


@handles(ast.Compare)
def _compare(it: Interpreter, node: ast.Compare) -> Value:
    def chain(left: Value, position: int) -> Value:
        op, operand = node.ops[position], node.comparators[position]
        is_set = isinstance(operand, ast.Set) and isinstance(op, ast.In | ast.NotIn)
        right = tuple(_spread(it, operand.elts)) if is_set else it.run(operand)  # type: ignore[attr-defined]
        it.at(node)
        if isinstance(op, ast.Is | ast.IsNot):
            result = identical(it, left, right)
        elif isinstance(op, ast.In | ast.NotIn):
            result = containers.contains(it, right, left)
        else:
            result = operate(it, OPERATORS[type(op)], left, right)
        if isinstance(op, ast.IsNot | ast.NotIn):
            with it.placed(None):
                result = it.compute(python.not_, result)
        if position + 1 == len(node.ops):
            return result
        return branch(it, truth(it, result), lambda: chain(right, position + 1), lambda: result)

    return chain(it.run(node.left), 0)


@handles(ast.Attribute)
def _attribute(it: Interpreter, node: ast.Attribute) -> Value:
    owner = it.run(node.value)
    it.at(node, node.end_lineno)
    value = get_attribute(it, owner, it.mangled(node.attr))
    flags.note_read(it, node, owner, value)
    return value


@handles(ast.Subscript)
def _subscript(it: Interpreter, node: ast.Subscript) -> Value:
    owner, index = it.run(node.value), it.run(node.slice)
    it.at(node)
    value = get_item(it, owner, index)
    flags.note_read(it, node, owner, value)
    return value


@handles(ast.Slice)
def _slice(it: Interpreter, node: ast.Slice) -> Value:
    return structure(slice, tuple(part and it.run(part) for part in (node.lower, node.upper, node.step)))


def _spread(it: Interpreter, nodes: Sequence[ast.expr]) -> list[Value]:
    values: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            iterable = _consumed(it, node.value)
            it.at(node)
            values += containers.all_items(it, iterable)
        else:
            values.append(it.run(node))
    return values


def _consumed(it: Interpreter, node: ast.expr) -> Value:
    """An iterable that is used up at once, so that a generator expression may be a list."""
    return _list_comprehension(it, node) if isinstance(node, ast.GeneratorExp) else it.run(node)


@handles(ast.Tuple)
def _tuple(it: Interpreter, node: ast.Tuple) -> Value:
    return tuple(_spread(it, node.elts))


@handles(ast.List)
def _list(it: Interpreter, node: ast.List) -> Value:
    items: list[Value] = []
    for position, element in enumerate(node.elts):
        if not isinstance(element, ast.Starred):
            items.append(it.run(element))
        elif is_runtime_list(iterable := _consumed(it, element.value)):
            it.at(node)
            result = it.call(list, tuple(items))
            it.call(list.extend, result, iterable)
            for later in node.elts[position + 1 :]:
                added = _consumed(it, later.value) if isinstance(later, ast.Starred) else (it.run(later),)
                it.call(list.extend, result, added)
            return result
        else:
            it.at(element)
            items += containers.all_items(it, iterable)
    it.at(node)
    return new_list(it, tuple(items))


@handles(ast.Dict)
def _dict(it: Interpreter, node: ast.Dict) -> Value:
    it.at(node)
    result = containers.empty_dict(it)
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            if class_of(source := it.narrow(it.run(value))) not in MAPPINGS:
                containers.all_entries(it, source)
            it.call(get_attribute(it, result, "update"), source)
        else:
            set_item(it, result, it.run(key), it.run(value))
    return result


@handles(ast.Set)
def _set(it: Interpreter, node: ast.Set) -> Value:
    items = tuple(_spread(it, node.elts))
    it.at(node)
    # Python builds a literal of constants by way of a frozenset, which may give another order.
    is_literal = len(items) > 2 and not any(isinstance(part, ast.Name) for part in ast.walk(node))
    return it.call(set, it.code.constant_set(items) if is_literal and is_plain_data(items) else items)


@handles(ast.JoinedStr)
def _f_string(it: Interpreter, node: ast.JoinedStr) -> Value:
    return text.text(it, joined, *map(it.run, node.values))


@handles(ast.FormattedValue)
def _field(it: Interpreter, node: ast.FormattedValue) -> Value:
    value = it.run(node.value)
    return text.text(it, formatted, value, node.conversion, it.run(node.format_spec) if node.format_spec else "")


@handles(ast.Lambda)
def closure(it: Interpreter, node: ast.Lambda | ast.FunctionDef) -> Value:
    arguments = node.args
    defaults = tuple(map(it.run, arguments.defaults))
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    keywords = tuple((argument.arg, it.run(default)) for argument, default in pairs if default)
    held = {name: it.variables.get(name) for name in sorted(definition_of(node).free)}
    cells = {name: value for name, value in held.items() if isinstance(value, Ref) and value.cls is Cell}
    return structure(Function, (defaults, keywords, *cells.values()), it.inner_code(node, tuple(cells)))


@handles(ast.Call)
def _call(it: Interpreter, node: ast.Call) -> Value:
    function = it.run(node.func)
    if it.pauses and it.pauses.is_sought(node):
        it.at(node)
        return it.pauses.call(node, function, (), {})
    first = node.args[0] if node.args else None
    if isinstance(first, ast.GeneratorExp) and any(function is fold for fold in _FOLDS):
        args = [_generator(it, first), *_spread(it, node.args[1:])]
    elif isinstance(first, ast.ListComp) and _only_reduces(it, function, node, first):
        args = [_numbers_of(it, first)]
    elif first is not None and not isinstance(first, ast.Starred) and _consumes(function):
        args = [_consumed(it, first), *_spread(it, node.args[1:])]
    elif function is super and first is None and it.code.definition.receiver and "__class__" in it.variables:
        args = [it.load("__class__"), it.load(it.code.definition.receiver)]
    else:
        args = _spread(it, node.args)
    kwargs: dict[str, Value] = {}
    for keyword in node.keywords:
        value = it.run(keyword.value)
        it.at(node)
        for name, item in (containers.all_entries(it, value) if keyword.arg is None else {keyword.arg: value}).items():
            if not isinstance(name, str):
                it.fail(TypeError("keywords must be strings"))
            if name in kwargs:
                called = getattr(getattr(function, "detail", None), "name", "the function")
                it.fail(TypeError(f"{called}() got multiple values for keyword argument '{name}'"))
            kwargs[name] = item
    it.at(node, node.func.end_lineno if isinstance(node.func, ast.Attribute) else None)
    return it.pauses.call(node, function, args, kwargs) if it.pauses else it.call(function, *args, **kwargs)


def _only_reduces(it: Interpreter, function: Value, call: ast.Call, items: ast.ListComp) -> bool:
    """Whether the function takes every item, and runs none of the user's code in between."""
    own, uses = comprehension_names(items)
    is_plain = len(call.args) == 1 and not call.keywords and uses.bound <= own and items not in it.guesses.listed
    return is_plain and any(function is fold for fold in (sum, max, min, math.prod))


def _numbers_of(it: Interpreter, node: ast.ListComp) -> Generator:
    """Its items one by one, with no list. Only numbers will do: a later item's code could change any other."""
    first = it.run(node.generators[0].iter)

    def number() -> Value:
        item = it.narrow(it.run(node.elt))
        if not all(map(is_scalar, item.options if isinstance(item, Union) else [item])):
            it.guesses.listed.add(node)
            raise Retry
        return item

    return Generator(lambda take, assigned: _clauses(it, node, first, lambda: take(number()), assigned, False))


def _consumes(function: Value) -> bool:
    if isinstance(function, Structure):
        return function.cls is BuiltinMethod and function.detail in ("extend", "join", "update")
    return any(function is consumer for consumer in _CONSUMERS)


# Comprehensions run in the enclosing function's frame, with its variables of the same names set aside.


@contextmanager
def _own_variables(it: Interpreter, node: Comprehension) -> Iterator[set[str]]:
    """Gives the enclosing function's variables that the comprehension assigns."""
    own, uses = comprehension_names(node)
    frame = it.frames[-1]
    outer = {name: it.variables.get(name, MISSING) for name in own}
    for name in sorted(own):
        it.new_variable(name, UNBOUND, name in {*uses.captured, *it.guesses.captured.get(frame.code.definition, ())})
    for name in (uses.bound - own) & frame.code.definition.locals:
        it.variables.setdefault(name, UNBOUND)
    frame.comprehension_names += own
    try:
        yield uses.bound - own
    finally:
        del frame.comprehension_names[len(frame.comprehension_names) - len(own) :]
    for name, value in outer.items():
        it.variables.pop(name, None)
        if value is not MISSING:
            it.variables[name] = value


def _clauses(
    it: Interpreter, node: Comprehension, first: Value, body: Action, assigned: Iterable[str], eager: bool
) -> None:
    def clause(position: int, changed: set[str]) -> None:
        if position == len(node.generators):
            body()
            return
        generator = node.generators[position]
        iterable = it.run(generator.iter) if position else first

        def tests(remaining: Sequence[ast.expr]) -> None:
            if remaining:
                loops.conditional(it, condition(it, remaining[0]), lambda: tests(remaining[1:]), lambda: None)
            else:
                clause(position + 1, changed)

        def trip(item: Value) -> None:
            assign(it, generator.target, item)
            tests(generator.ifs)

        live = it.variables.keys() - uses_in(later.target for later in node.generators[position:]).bound
        it.at(generator.iter)
        loops.for_each(it, iterable, trip, loops.LoopInfo(changed, live, live), eager=eager)

    with _own_variables(it, node) as walruses:
        clause(0, {*assigned, *walruses})


def _generator(it: Interpreter, node: ast.GeneratorExp) -> Generator:
    own, uses = comprehension_names(node)
    if uses.bound - own:
        raise Refusal("`:=` in a generator expression cannot be compiled", "write the loop out")
    first = it.run(node.generators[0].iter)
    return Generator(lambda take, assigned: _clauses(it, node, first, lambda: take(it.run(node.elt)), assigned, False))


@handles(ast.ListComp)
def _list_comprehension(it: Interpreter, node: ast.ListComp | ast.GeneratorExp) -> Value:
    first = it.run(node.generators[0].iter)
    it.at(node)
    result = new_list(it, ())
    _clauses(it, node, first, lambda: it.call(list.append, result, it.run(node.elt)), (), isinstance(result, Ref))
    return result


@handles(ast.DictComp)
def _dict_comprehension(it: Interpreter, node: ast.DictComp) -> Value:
    first = it.run(node.generators[0].iter)
    it.at(node)
    result = containers.empty_dict(it)

    def store() -> None:
        set_item(it, result, it.run(node.key), it.run(node.value))

    _clauses(it, node, first, store, (), isinstance(result, Ref))
    return result


@handles(ast.SetComp)
def _set_comprehension(it: Interpreter, node: ast.SetComp) -> Value:
    first = it.run(node.generators[0].iter)
    it.at(node)
    result = it.call(set)
    _clauses(it, node, first, lambda: it.call(get_attribute(it, result, "add"), it.run(node.elt)), (), False)
    return result


def assign(it: Interpreter, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        it.store(target.id, value)
    elif isinstance(target, ast.Subscript):
        owner, index = it.run(target.value), it.run(target.slice)
        it.at(target)
        set_item(it, owner, index, value)
    elif isinstance(target, ast.Attribute):
        owner = it.run(target.value)
        it.at(target)
        set_attribute(it, owner, it.mangled(target.attr), value)
    else:
        assert isinstance(target, ast.Tuple | ast.List)
        star = next((position for position, item in enumerate(target.elts) if isinstance(item, ast.Starred)), None)
        it.at(target)
        for item, part in zip(target.elts, containers.unpack(it, value, len(target.elts), star), strict=True):
            assign(it, item.value if isinstance(item, ast.Starred) else item, part)


def assigned_value(it: Interpreter, targets: Sequence[ast.expr], node: ast.expr) -> Value:
    unpacked = len(targets) == 1 and isinstance(targets[0], ast.Tuple | ast.List)
    return _consumed(it, node) if unpacked else it.run(node)
