"""Generator expressions that are not used up on the spot. Each becomes a lazy `map` of a function made from it."""

from __future__ import annotations

import ast
import itertools
from weakref import WeakKeyDictionary

from anfray.api.errors import Refusal
from anfray.frontend.expressions import closure
from anfray.frontend.hints import Retry
from anfray.frontend.interpreter import Interpreter, handles
from anfray.frontend.names import comprehension_names, definition_of
from anfray.frontend.values import Value

_steps: WeakKeyDictionary[ast.GeneratorExp, ast.FunctionDef] = WeakKeyDictionary()


def _gives_one_each(node: ast.GeneratorExp) -> bool:
    return len(node.generators) == 1 and not node.generators[0].ifs


def _step(node: ast.GeneratorExp) -> ast.FunctionDef:
    """A function from an item of the first iterable to its one result, or else to an iterable of its results."""
    first, *others = node.generators
    result = node.elt
    if not _gives_one_each(node):
        result = ast.GeneratorExp(node.elt, others) if others else ast.Tuple([node.elt], ast.Load())
        for test in reversed(first.ifs):
            result = ast.IfExp(test, result, ast.Tuple([], ast.Load()))
    (step,) = ast.parse("def step(item, /): pass").body
    assert isinstance(step, ast.FunctionDef)
    step.name, step.args.posonlyargs[0].arg = "<genexpr>", ".0"
    step.body = [ast.Assign([first.target], ast.Name(".0", ast.Load())), ast.Return(result)]
    return ast.fix_missing_locations(ast.copy_location(step, node))


@handles(ast.GeneratorExp)
def _generator(it: Interpreter, node: ast.GeneratorExp) -> Value:
    it.at(node)
    own, uses = comprehension_names(node)
    if uses.bound - own or uses.captured & own:
        raise Refusal("this generator expression has a `:=`, or a lambda that uses its variable", "write the loop out")
    if node not in _steps:
        _steps[node] = _step(node)
    definition = it.code.definition
    needed = definition_of(_steps[node]).free & {*definition.locals, *it.frames[-1].comprehension_names}
    captured = it.hints.captured.setdefault(definition, set())
    if not needed <= captured:
        captured |= needed
        raise Retry
    iterable = it.run(node.generators[0].iter)
    it.at(node)
    results = it.call(map, closure(it, _steps[node]), iterable)
    return results if _gives_one_each(node) else it.call(itertools.chain.from_iterable, results)
