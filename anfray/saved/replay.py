"""A saved program as a function that the front end can call: its steps are emitted again, for the arguments at hand.

So every type comes from the operations' own rules, and sizes that are known are compiled in, as they are from source.
A dead array, the inactive side of a union, is replayed as None, and so a use of one is checked like any other union's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from anfray.api.errors import Location, Refusal
from anfray.boundary.checks import Invalid, require
from anfray.boundary.reconstruct import FromObjects, FromValues, Invoke, Pick, Reconstruction, Shared, Sources
from anfray.boundary.structure import Compound, Fixed, Text, leaves_of
from anfray.frontend.arranging import following
from anfray.frontend.fallback.python_calls import emit_call
from anfray.frontend.flow import control
from anfray.frontend.flow.functions import Recursion
from anfray.frontend.flow.paths import Exit, Path, Scope, fork, fork_many, path_here, resume
from anfray.frontend.guesses import Unreachable
from anfray.frontend.library import numeric
from anfray.frontend.library.registry import rule, takes_unions
from anfray.frontend.reconstruct import raise_error
from anfray.frontend.syntax.interpreter import Interpreter
from anfray.frontend.values.base import Structure, Union, Value, structure
from anfray.frontend.values.queries import is_array, is_scalar
from anfray.frontend.values.sparse import holds_a_matrix
from anfray.frontend.values.types import type_of
from anfray.ir.indices import fill, numpy_index, run_time_entries, split_index, split_shape
from anfray.ir.operation import Role
from anfray.ir.terms import Handle, Int, Term
from anfray.ir.types import BOOL, INT
from anfray.ops import arrays, host, python, views
from anfray.saved import operations
from anfray.saved.arguments import Matching
from anfray.saved.model import SavedGraph, SavedStep, Stored

MAX_REPLAYS = 200  # Of each step, on average. A loop is replayed until its types settle.


def run_stored(stored: Stored, weights: tuple[Any, ...], /, *args: Any, **kwargs: Any) -> Any:
    raise RuntimeError("a saved program has no source, and can only run compiled")


def try_stored(stored: Stored, weights: tuple[Any, ...]) -> Any:
    """Compiling this replays the program for the widest arguments that it takes."""
    raise RuntimeError("this is only for compiling")


@rule(run_stored)
@takes_unions
def _run(it: Interpreter, stored: Stored, weights: tuple[Value, ...], /, *args: Value, **kwargs: Value) -> Value:
    if it.gradients and not stored.differentiable:
        problem = "this saved program has used gradients or their rules, so it cannot be differentiated"
        raise Refusal(problem, "take the gradient before saving")
    # What is saved with this one inside it has the same limits.
    it.has_markers |= not stored.differentiable
    it.trusts_layout |= not stored.any_layout

    def call() -> Value:
        matching = Matching(it, stored)
        matching.bind(args, kwargs)
        return _Replay(it, matching).run(weights)

    return control.without_unions(it, (*args, *kwargs.values()), call)


@rule(try_stored)
def _try(it: Interpreter, stored: Stored, weights: tuple[Value, ...]) -> Value:
    matching = Matching(it, stored)
    matching.assume_arguments()
    return _Replay(it, matching).run(weights)


class _Replay:
    def __init__(self, it: Interpreter, matching: Matching) -> None:
        self.it, self.matching, self.stored = it, matching, matching.stored
        self.location, self.site, self.target = it.location, it.site, it.target
        self.values: dict[int, Any] = {}
        self.recursions: dict[SavedGraph, Recursion] = {}
        self.locations: dict[Location | None, Location | None] = {None: it.location if it.frames else None}
        self.budget = MAX_REPLAYS * (self.stored.size + 100)

    def run(self, weights: Sequence[Value]) -> Value:
        it, root = self.it, self.stored.root
        for form, weight in zip(self.stored.weights, weights, strict=True):
            self.matching.match(form, weight, "a weight")
        variables, it.variables = it.variables, {}
        scope = Scope.here(it)
        try:
            results = control.finish(it, scope, self.paths(root, self.matching.leaves, scope.start))
        finally:
            it.variables, it.target = variables, self.target
        require(_is_row(results, 1), "the program does not give one result")
        it.location, it.site = self.location, self.site
        return results[0]

    def located(self, location: Location | None) -> Location | None:
        """With the line that called the saved program as the outermost caller."""
        if location not in self.locations:
            assert location is not None
            self.locations[location] = location._replace(caller=self.located(location.caller))
        return self.locations[location]

    def paths(self, graph: SavedGraph, args: Sequence[Value], start: Path) -> list[Path]:
        """Replay a graph. Its paths CONTINUE if they repeat a loop, and else FALL with a tuple of its results."""
        it = self.it
        resume(it, start)
        self.values.update(zip(graph.parameters, args, strict=True))
        try:
            for step in graph.steps:
                self.enter(step)
                if step.outputs is None:
                    return self.ending(step)
                results = self.results(step)
                require(_is_row(results, len(step.outputs)), f"{step.op} gives another number of results")
                self.values.update(zip(step.outputs, results, strict=True))
            control.impossible(it)
        except Unreachable:
            return []

    def enter(self, step: SavedStep) -> None:
        self.spend()
        self.it.location = self.located(step.location) or self.location
        self.it.site, self.it.target = (self.site, step), step.target

    def spend(self) -> None:
        self.budget -= 1
        require(self.budget > 0, "its types do not settle")

    def operands(self, step: SavedStep) -> list[Any]:
        return [self.values[x.position] if isinstance(x, FromValues) else x.make(Sources(())) for x in step.inputs]

    def ending(self, step: SavedStep) -> list[Path]:
        it = self.it
        if step.graphs:
            return self.arms(step)
        if step.op == "repeat":
            return [replace(path_here(it, Exit.CONTINUE), variables=_variables(self.operands(step)))]
        if step.op == "return":
            is_plain = all(isinstance(each, FromValues | Fixed) for each in step.inputs)
            results = self.operands(step) if is_plain else self.expressions(step.inputs)
            return [replace(path_here(it, Exit.FALL, tuple(results)), variables={})]
        self.raise_(step)

    def raise_(self, step: SavedStep) -> NoReturn:
        (error,) = step.inputs
        if step.op == "raise":
            control.each(self.it, self.expressions([error]), functools.partial(raise_error, self.it))
        match error:
            case Compound(cls, _, items) if issubclass(cls, Exception) and all(map(_is_constant, items)):
                self.it.fail(self.it.evaluate(error.make, Sources(())))
        raise Invalid("fail takes an exception that is made of constants")

    def arms(self, step: SavedStep) -> list[Path]:
        it, (selector,) = self.it, self.operands(step)
        require(type_of(selector) == (BOOL if step.op == "if" else INT), f"{step.op} cannot choose by this type")
        if isinstance(selector, Term) and step.op == "switch":
            is_inside = (selector >= 0) & (selector < len(step.graphs))
            it.check(is_inside, SystemError, "the saved program chose an arm that it lacks")
        if not isinstance(selector, Term):
            chosen = not selector if step.op == "if" else selector
            if not 0 <= chosen < len(step.graphs):
                control.impossible(it)
            return self.paths(step.graphs[chosen], (), path_here(it))
        starts = fork(it, selector) if step.op == "if" else fork_many(it, selector, len(step.graphs))
        return [path for graph, start in zip(step.graphs, starts, strict=True) for path in self.paths(graph, (), start)]

    def results(self, step: SavedStep) -> Any:
        it = self.it
        if step.op in operations.SAVED:
            return control.each(it, self.operands(step), functools.partial(self.operation, step))
        if step.op == "library":
            return self.library(step)
        if step.op == "effect":
            args, kwargs = _split(self.expressions(step.inputs), step.attributes["keywords"])
            it.in_caller(step.attributes["function"], *args, **kwargs)
            return ()
        if step.op == "call":
            return self.call(step.graphs[0], tuple(self.operands(step)))
        it.variables = _variables(self.operands(step)) if step.op == "loop" else {}
        if step.op != "loop":
            return control.finish(it, Scope.here(it), self.arms(step))
        names = list(it.variables)

        def trip() -> list[Path]:
            args = [it.variables[name] for name in names]
            return self.paths(step.graphs[0], args, replace(path_here(it), variables={}))

        with it.real_loop("a saved program has no source to name its place by", math.inf):
            ends = control.loop(it, names, trip, lambda: None)
        if not ends:
            raise Unreachable
        resume(it, ends[0])
        return ends[0].value

    def call(self, graph: SavedGraph, args: tuple[Value, ...]) -> Value:
        if graph in self.recursions:
            return self.recursions[graph].call_again(args)

        def body(passed: Any) -> None:
            ends = self.paths(graph, passed, path_here(self.it))
            self.it.exits += [replace(path, exit=Exit.RETURN) for path in ends]
            raise Unreachable

        recursion = self.recursions[graph] = Recursion(self.it, graph.name, body)
        try:
            return recursion.compile(args)
        finally:
            del self.recursions[graph]

    def operation(self, step: SavedStep, *args: Any) -> tuple[Value, ...]:
        it, op, attributes = self.it, operations.SAVED[step.op], step.attributes
        self.spend()
        if any(arg is None for arg in args):
            control.impossible(it)
        operations.check_operands(op, list(map(type_of, args)), attributes)
        if op is views.dim:
            return (args[0].dim(attributes["axis"]),)
        if op is python.select and not isinstance(args[0], Term):
            return (args[1] if args[0] else args[2],)
        if op is host.check:
            it.check(args[0], attributes["error"], attributes["message"], *args[1:])
            return ()
        if op is arrays.arrange and attributes:
            return (self.arranged_if_needed(step, *args),)
        if op.role is Role.WRITE:
            numeric.check_writable(it, args[0])
        if count := run_time_entries(attributes):  # Those that are now known become part of the attribute.
            args, entries = args[:-count], args[-count:]
            known: tuple[Any, ...]
            if "shape" in attributes:
                key, (known, left) = "shape", split_shape(fill(attributes["shape"], entries))
            else:
                key, (known, left) = "index", split_index(numpy_index(attributes["index"], entries))
            args, attributes = (*args, *left), attributes | {key: known}
            operations.check_operands(op, list(map(type_of, args)), attributes)
        # Work on scalars alone follows the work around it.
        is_work = not all(map(is_scalar, args)) or "shape" in attributes
        it.target = step.target or (self.target if is_work else None)
        result = it.compute(op, *args, **attributes)
        return result if type(result) is tuple else (result,)

    def arranged_if_needed(self, step: SavedStep, array: Term, *ranks: Int) -> Value:
        self.it.target = step.target or self.target
        inputs = list(filter(is_array, self.matching.leaves))
        return following(self.it, array, inputs, lambda: list(ranks), is_a_guess=not self.matching.lie_alike)

    def library(self, step: SavedStep) -> tuple[Value, ...]:
        it, details = self.it, step.attributes
        args, kwargs = _split(self.expressions(step.inputs), details["keywords"])
        written = {
            x.node for number in details["writes"] for x in _options(self.values[number]) if isinstance(x, Handle)
        }
        forms = tuple(map(self.matching.form, details["results"]))
        it.target = step.target or self.target
        options = {"writes": written.__contains__, "aliases": details["aliases"], "listed": details["listed"]}
        results = emit_call(it, details["name"], details["function"], args, kwargs, forms=forms, **options)
        if len(forms) == 1:
            return results
        tag, *leaves = results
        cases = [case for case, form in enumerate(forms) for _ in leaves_of(form)]
        return tag, *(
            leaf if is_scalar(leaf) else Union(tag, tuple(leaf if n == case else None for n in range(len(forms))))
            for case, leaf in zip(cases, leaves, strict=True)
        )

    def expressions(self, reconstructions: Sequence[Reconstruction]) -> tuple[Value, ...]:
        it, made = self.it, dict[int, Value]()

        def value(reconstruction: Reconstruction) -> Value:
            match reconstruction:
                case FromValues(number):
                    return _without_dead(self.values[number])
                case FromObjects(number):
                    require(number < len(self.matching.containers), "the arguments have no such container")
                    return self.matching.containers[number]
                case Compound(cls, keys, items):
                    parts = tuple(map(value, items))
                    return parts if cls is tuple else structure(cls, parts, keys)
                case Invoke(Fixed(function), args, keywords):
                    if holds_a_matrix(it, parts := tuple(map(value, args))):  # SciPy's loops would trust its indices.
                        raise Refusal("a saved program cannot make text of a sparse matrix", "show its arrays")
                    return structure(Text, (function, *parts), keywords)
                case Pick(tag, options):
                    return picked(value(tag), options)
                case Shared(number, contents):
                    if number not in made:
                        made[number] = allocated(value(contents))
                    return made[number]
            return reconstruction.make(Sources(()))

        def picked(tag: Any, options: Sequence[Reconstruction]) -> Value:
            require(type_of(tag) == INT, "pick cannot choose by this type")
            if not isinstance(tag, Term):  # Within an option that does not hold, it may be anything.
                return value(options[tag]) if 0 <= tag < len(options) else None
            union = Union(tag, tuple(map(value, options)))
            is_nested = any(isinstance(option, Union) for option in union.options)
            return control.cases(it, union, lambda option: option) if is_nested else union

        def allocated(contents: Value) -> Value:
            structs = _options(contents)
            require(all(isinstance(each, Structure) for each in structs), "only a structure can be shared")
            ref = it.heap.allocate(structs[0])
            it.heap.objects[ref.id] = contents
            return ref

        return tuple(map(value, reconstructions))


def _variables(values: Sequence[Value]) -> dict[str, Value]:
    return {f"#{position:06}": value for position, value in enumerate(values)}


def _split(values: tuple[Value, ...], keywords: Sequence[str]) -> tuple[tuple[Value, ...], dict[str, Value]]:
    count = len(values) - len(keywords)
    return values[:count], dict(zip(keywords, values[count:], strict=True))


def _is_row(results: Value, length: int) -> bool:
    return type(results) is tuple and len(results) == length


def _is_constant(part: Reconstruction) -> bool:
    return all(map(_is_constant, part.items)) if isinstance(part, Compound) else isinstance(part, Fixed)


def _options(value: Value) -> tuple[Any, ...]:
    return value.options if isinstance(value, Union) else (value,)


def _without_dead(value: Any) -> Value:
    """For an expression, which only looks at a value where it is alive."""
    alive = [option for option in _options(value) if option is not None]
    if len(alive) < 2:
        return alive[0] if alive else None
    return Union(value.tag, tuple(alive[0] if option is None else option for option in value.options))
