"""Generator expressions that are not used up on the spot. Each becomes a lazy `map` of a function made from it."""

from __future__ import annotations

import ast
import itertools
from weakref import WeakKeyDictionary

from anfray.api.errors import Refusal
from anfray.boundary.structure import UNBOUND, Cell
from anfray.frontend.syntax.expressions import closure
from anfray.frontend.syntax.interpreter import Interpreter, handles
from anfray.frontend.syntax.names import comprehension_names, definition_of
from anfray.frontend.values.base import Value
from anfray.frontend.values.types import class_of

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
    captured = it.guesses.captured.setdefault(definition, set())
    if not needed <= captured:
        captured |= needed
        it.guesses.is_draft = True
        for name in needed:  # In the next translation, they are in cells from the start.
            if class_of(held := it.variables.get(name, UNBOUND)) is not Cell:
                it.new_variable(name, held, captured=True)
    iterable = it.run(node.generators[0].iter)
    it.at(node)
    results = it.call(map, closure(it, _steps[node]), iterable)
    return results if _gives_one_each(node) else it.call(itertools.chain.from_iterable, results)
