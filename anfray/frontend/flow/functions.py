"""Calls to the user's functions. They are inlined, unless they recurse or are shared: see `shared_calls`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from anfray.api.errors import CompileError, Location
from anfray.boundary.structure import UNBOUND, fingerprint
from anfray.frontend.builder import Args, Kwargs
from anfray.frontend.flow import control, loops
from anfray.frontend.flow.merge import Merge
from anfray.frontend.flow.paths import Exit, Path, Scope, resume, subgraph
from anfray.frontend.guesses import RetryStatement, Unreachable
from anfray.frontend.syntax.interpreter import Frame, Interpreter
from anfray.frontend.syntax.source import Code
from anfray.frontend.values import containers
from anfray.frontend.values.base import Ref, Structure, Union, Value
from anfray.frontend.values.types import type_of
from anfray.ir.nodes import Apply, Graph, GraphKind, Node
from anfray.ir.types import NOTHING, ArrayType, ScalarType, TupleType

MAX_INLINE_DEPTH = 150


def call_function(it: Interpreter, function: Structure, args: Args, kwargs: Kwargs) -> Value:
    code = function.detail
    assert isinstance(code, Code)
    if not code.definition.yields:
        return _call(it, code, function, args, kwargs)
    line = min(node.lineno for node in code.definition.yields)
    location = Location(code.filename, line, code.name, it.location if it.frames else None)
    refusal = CompileError("a generator cannot be compiled", "append to a list and return it", location)
    return it.supervisor.result_of_generator(refusal, lambda: _call(it, code, function, args, kwargs))


def _call(it: Interpreter, code: Code, function: Structure, args: Args, kwargs: Kwargs) -> Value:
    definition = code.definition
    defaults, keyword_defaults, *cells = cast(Any, function.items)
    bound: dict[str, Any] = {}
    if not (it.pauses and it.pauses.is_resuming):
        bound = it.evaluate(definition.bind, code.name, defaults, keyword_defaults, args, kwargs)
        if (surplus := definition.arguments.kwarg) is not None:
            bound[surplus.arg] = containers.new_dict(it, bound[surplus.arg])
    names = sorted(bound)
    values = (tuple(cells), tuple(it.narrow(bound[name]) for name in names))

    enclosing = [frame for frame in it.frames if frame.code is code]
    first_own = enclosing[0].first_object if enclosing else next(it.heap.ids)
    called_from, first_site = it.location if it.frames else None, enclosing[0].site if enclosing else it.site
    key = (it.target, it.gradients, _form(values, first_own))
    frame = Frame(code, called_from, it.site, key, first_own, first_site)
    same = next((outer for outer in enclosing if outer.key == frame.key), None)
    if same is not None and same.recursion is None:
        it.guesses.recursive.add((code.definition, same.site))
        it.guesses.is_draft = True
        raise RetryStatement(depth=it.frames.index(same))
    if same is not None:
        return same.recursion.call_again(values)
    if len(it.frames) >= MAX_INLINE_DEPTH:
        raise control.unsettled("call of this function")
    if (code.definition, frame.site) in it.guesses.recursive:
        frame.recursion = Recursion(it, code.name, functools.partial(_run_body, it, frame, names))
        with it.real_loop(f"{code.name}() calls itself", math.inf):
            return frame.recursion.compile(values)

    def interpret(given: Value, is_shared: bool) -> Value:
        own = replace(frame, called_from=None, is_shared=True) if is_shared else frame
        return loops.until_return(it, functools.partial(_run_body, it, own, names, given))

    outer = it.variables
    if it.shared_calls is None or it.target or it.gradients or any(each.recursion for each in it.frames):
        result = interpret(values, False)
    else:
        result = it.shared_calls.call(it, code, values, interpret)
    it.variables, it.site = outer, frame.site
    return result


def _run_body(it: Interpreter, frame: Frame, names: Sequence[str], values: Any) -> None:
    code = frame.code
    cells, arguments = values
    if any(isinstance(cell, Union) for cell in cells):
        raise control.unsettled("call of this function")
    bound = dict(zip(names, arguments, strict=True))
    it.variables = dict(zip(code.free_names, cells, strict=True))
    captured = code.definition.cells | code.definition.locals.intersection(it.guesses.captured.get(code.definition, ()))
    for name in sorted(bound.keys() | captured):
        it.new_variable(name, bound.get(name, UNBOUND), name in captured)
    it.frames.append(frame)
    try:
        if it.pauses:
            it.pauses.begin_frame()
        it.block(code.definition.body)
    finally:
        it.frames.pop()


def _form(value: Value, first_own: int) -> Any:
    """What decides whether a call can share a graph: all but numbers, sizes, and objects made by the recursion."""
    type_ = type_of(value)
    if isinstance(type_, ScalarType | ArrayType):
        return type(type_), type_.dtype.name, type_.ndim
    if type(value) is tuple:
        return tuple(_form(item, first_own) for item in value)
    if isinstance(value, Structure):
        return value.cls, fingerprint(value.detail), _form(value.items, first_own)
    if isinstance(value, Union):
        return frozenset(_form(option, first_own) for option in value.options)
    if isinstance(value, Ref):
        return value if value.id < first_own else value.cls
    return type_ or fingerprint(value)


@dataclass
class Recursion:
    """A recursive function is compiled like a loop whose back edges return.

    Its graph is nested where it is first called. Whatever all its calls pass unchanged stays a free variable.
    """

    it: Interpreter
    name: str
    body: Callable[[Value], None]  # Interprets it, given what a call passes.
    calls: list[tuple[Path, Apply]] = field(default_factory=list)
    returned: Merge | None = None  # None until a path has been seen to return.
    graph: Graph = field(init=False)
    scope: Scope = field(init=False)

    def compile(self, values: Value) -> Value:
        it = self.it
        self.scope = scope = Scope.here(it)
        location, site, outer_exits = it.location, it.site, it.exits
        entry = Path(it.graph, {}, scope.start.objects, Exit.FALL, values)
        passed = Merge(it, scope, [entry])
        sizes: list[int] = []
        while True:
            it.graph, self.calls = entry.graph, []
            self.graph = subgraph(it, self.name, GraphKind.FUNCTION)
            self.graph.name = self.name
            head = passed.build(self.graph, list(map(self.graph.add_parameter, passed.types)))
            it.exits = []
            try:
                ends = control.attempt(it, head, functools.partial(self.body, head.value))
                returns = [replace(path, variables={}) for path in it.exits + ends]
            finally:
                it.exits, it.location = outer_exits, location
            if len(sizes) >= control.PLAIN_ROUNDS:
                returns = [control.with_objects_united(it, scope, path) for path in returns]
            before = passed, self.returned
            passed = Merge(it, scope, [entry, head, *(path for path, _ in self.calls)])
            if returns:
                self.returned = Merge(it, scope, self._earlier_returns() + returns)
            if passed.same_form(before[0]) and (not returns or (before[1] and self.returned.same_form(before[1]))):  # type: ignore[union-attr]
                break
            for merge in filter(None, (passed, self.returned)):
                it.heap.make_growing(merge.lists_with_lengths(3))
            sizes.append(passed.size + (self.returned.size if self.returned else 0))
            if control.never_settles(sizes):
                raise control.unsettled("call of this function")

        if self.returned is not None:
            positions = range(len(self.returned.paths) - len(returns), len(self.returned.paths))
            results = [(self.returned.paths[i].graph, self.returned.supplied_by(i, location)) for i in positions]
            control.close_paths(self.graph, results, TupleType(tuple(self.returned.types)))
        for position, (_, call) in enumerate(self.calls, 2):
            call.set_inputs([call.inputs[0], *passed.supplied_by(position, call.location, before=call)])
        resume(it, scope.start)
        it.site = site
        return self._after(self._emit_call(passed.supplied_by(0, location)))

    def _earlier_returns(self) -> list[Path]:
        """A path that stands for the last round's, so that the result only ever widens."""
        if self.returned is None:
            return []
        graph = Graph("earlier rounds", GraphKind.FUNCTION, self.graph.location, self.graph.parent)
        return [self.returned.build(graph, list(map(graph.add_parameter, self.returned.types)))]

    def call_again(self, values: Value) -> Value:
        it = self.it
        # Objects that this activation made are passed as copies, so neither side may change them afterwards.
        path = Path(it.graph, {}, it.heap.objects, Exit.FALL, values)
        for key in Merge(it, self.scope, [path]).new_objects_of(0):
            it.heap.freeze(key)
        call = self._emit_call([])
        self.calls.append((replace(path, objects=dict(it.heap.objects)), call))
        return self._after(call)

    def _emit_call(self, args: Sequence[Node]) -> Apply:
        type_ = TupleType(tuple(self.returned.types)) if self.returned else NOTHING
        return self.it.graph.add([self.graph, *args], type_, self.it.location)

    def _after(self, call: Apply) -> Value:
        it = self.it
        if self.returned is None:
            raise Unreachable
        own = {key: contents for key, contents in it.heap.objects.items() if key >= self.scope.first_new_object}
        result = self.returned.build(it.graph, it.graph.unpack(call), self.scope.start.objects | own)
        it.heap.objects = result.objects
        return result.value
