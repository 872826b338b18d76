"""The front end's entry: a scanned call in, a typed graph out."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from anfray.api.errors import CompileError, Location, Refusal
from anfray.frontend import calls, control, generators, numpy_rules, python_rules, statements
from anfray.frontend.caller import Caller, Dependencies, Options
from anfray.frontend.forms import Form
from anfray.frontend.hints import Hints, Retry
from anfray.frontend.inputs import Scan
from anfray.frontend.interpreter import Interpreter
from anfray.frontend.merge import Scope, dead
from anfray.frontend.recipes import Cookbook, Invoke, Itself, Recipe
from anfray.frontend.source import Code, inner_code
from anfray.frontend.values import Ref, Value
from anfray.ir.nodes import Graph, GraphKind
from anfray.ir.types import NOTHING
from anfray.ops import host

_REGISTERED = (
    generators,
    numpy_rules,
    python_rules,
    statements,
)  # Importing them fills the tables of rules and handlers.


@dataclass
class Translation:
    graph: Graph  # Its parameters are the scan's leaves.
    scan: Scan  # Of the call, then of the variables that the function reads.
    argument_tokens: int  # How many of its tokens are the call's.
    dependencies: Dependencies
    result: Recipe  # Makes the result from the graph's outputs, and updates the caller's objects.
    actions: list[Any]  # For `on_host`, a recipe. For `fail`, a recipe for the user's exception, or one to copy.
    rebinds: bool  # Whether it changes the caller's globals or containers.
    has_markers: bool  # Of gradients.
    trusts_layout: bool
    list_forms: list[list[Form]]  # What each kind of run-time list may hold.


def translate(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], where: Location, options: Options
) -> Translation:
    hints = Hints()
    while True:
        try:
            return _Translator(function, args, kwargs, where, options, hints).translate()
        except Retry:
            continue
        except (Refusal, CompileError) as refusal:
            if (other := hints.after_refusal()) is not None:
                hints = other
            elif isinstance(refusal, Refusal):
                raise CompileError(refusal.problem, refusal.advice, where) from None
            else:
                raise


class _Translator(Interpreter):
    def __init__(
        self,
        function: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        where: Location,
        options: Options,
        hints: Hints,
    ) -> None:
        super().__init__(Graph(where.function, GraphKind.ROOT, where), hints)
        self.frames = []
        self.rebinds = False
        scan = Scan({*options.growing, *hints.lists.by_site})
        scan.add_arguments(args, kwargs)
        self.argument_tokens = len(scan.tokens)
        self.caller = Caller(self, scan, options)
        code = getattr(function, "__code__", None)
        names = code.co_varnames[: code.co_argcount] if code else ()
        self.args = [self.caller.read(names[i] if i < len(names) else "") for i in range(len(args))]
        self.kwargs = {name: self.caller.read(name) for name in self.caller.read()} if kwargs else {}
        self.function = self.contents(self.caller.variable({"": function}, "", owner=function)).items[0]
        self._inner_codes: dict[Hashable, Code] = {}

    def translate(self) -> Translation:
        scope = Scope.here(self)
        paths = control.attempt(self, scope.start, lambda: self.call(self.function, *self.args, **self.kwargs))
        result: Recipe = Itself(None)
        if paths:
            self.location = self.root.location
            value = control.finish(self, scope, paths)
            cookbook = self.caller.cookbook(as_numpy=True)
            result = cookbook.recipe(value)
            if updates := [self.caller.write_back(ref, cookbook) for ref in self.caller.changed_objects()]:
                result = Invoke(Itself(_first), (result, *updates))
            self.root.give(list(cookbook.leaves))
        else:  # Every path raises. The root never ends in a tail call, as a segment cannot hand one on.
            self.root.output = dead(NOTHING)
        return Translation(
            self.root,
            self.caller.scan,
            self.argument_tokens,
            self.caller.dependencies,
            result,
            self.actions,
            self.rebinds,
            self.has_markers,
            self.trusts_layout,
            self.hints.lists.forms,
        )

    def call(self, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        return calls.call(self, function, args, kwargs)

    def capture(self, owner: Any, name: str) -> Value:
        return self.held_by(self.caller.variable(vars(owner), name, owner if isinstance(owner, type) else None))

    def global_cell(self, namespace: dict[str, Any], name: str) -> Ref:
        return self.caller.variable(namespace, name)

    def inner_code(self, node: ast.FunctionDef | ast.Lambda, free_names: tuple[str, ...]) -> Code:
        key = (self.code, node, free_names)
        if key not in self._inner_codes:
            self._inner_codes[key] = inner_code(*key)
        return self._inner_codes[key]

    def in_caller(self, function: Any, /, *args: Value, **kwargs: Value) -> None:
        cookbook = Cookbook(self)
        items = tuple(map(cookbook.recipe, (*args, *kwargs.values())))
        self._on_host(Invoke(Itself(function), items, tuple(kwargs)), cookbook)

    def changed(self, ref: Ref) -> None:
        """The result updates the object too. This is for the caller to see the change if the program then raises."""
        self.rebinds |= ref.id < 0
        for holder in self.caller.holders(ref) if self.rebinds else ():
            cookbook = self.caller.cookbook(as_numpy=False)
            self._on_host(self.caller.write_back(holder, cookbook), cookbook)

    def _on_host(self, recipe: Recipe, cookbook: Cookbook) -> None:
        with self.placed(None):
            self.emit(host.on_host, *cookbook.leaves, action=self.action(recipe))


def _first(result: Any, *updates: None) -> Any:
    return result
