"""The front end's entry: a scanned call in, a typed graph out."""

from __future__ import annotations

import ast
import pkgutil
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from anfray.api.errors import CompileError, Location, Refusal
from anfray.boundary.guards import Guards
from anfray.boundary.pauses import SLICE, LongLoops, is_resumed
from anfray.boundary.reconstruct import FromObjects, Invoke, Reconstruction, first_of
from anfray.boundary.scan import UNLIMITED, Scan
from anfray.boundary.schema import Form
from anfray.boundary.structure import Fixed, attributes_of
from anfray.frontend.budget import Budget
from anfray.frontend.caller import Caller, Options
from anfray.frontend.constants import compile_sizes_in
from anfray.frontend.flow import control
from anfray.frontend.flow.merge import dead
from anfray.frontend.flow.paths import Scope
from anfray.frontend.flow.shared_calls import SharedCalls
from anfray.frontend.guesses import Guesses, Retry
from anfray.frontend.heap import Change
from anfray.frontend.library import indexing, kinds, numeric
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.syntax.interpreter import Interpreter, Supervisor
from anfray.frontend.syntax.pauses import Pauses
from anfray.frontend.syntax.source import Code, inner_code
from anfray.frontend.values.base import Ref, Value, structure
from anfray.frontend.values.opaque import call_in_gradient
from anfray.frontend.values.operators import operate
from anfray.frontend.values.protocols import usable
from anfray.frontend.values.queries import is_array
from anfray.frontend.values.types import type_of
from anfray.frontend.write_back import WriteBack
from anfray.ir.nodes import Graph, GraphKind, Node
from anfray.ir.patches import patched_builtins
from anfray.ir.terms import Term
from anfray.ir.types import BOOL, INT, NOTHING
from anfray.ops import host

# Importing these fills the tables of syntax, of kinds of value and of rules, so a new module needs no other mention.
for _package in "syntax", "values", "library.numpy", "library.python":
    for _module in pkgutil.iter_modules(import_module(f"anfray.frontend.{_package}").__path__):
        import_module(f"anfray.frontend.{_package}.{_module.name}")


@dataclass
class Translation:
    graph: Graph  # Its parameters are the scan's leaves.
    scan: Scan  # Of the call, then of the variables that the function reads.
    guards: Guards
    result: Reconstruction  # Makes the result from the graph's outputs, and updates the caller's objects.
    actions: list[Any]  # What `on_host` and `fail` make. For `fail` it may be an exception to copy.
    rebinds: bool  # Whether it changes the caller's globals or containers.
    has_markers: bool  # Of gradients.
    trusts_layout: bool
    list_forms: list[list[Form]]  # What each kind of run-time container may hold.
    scanned: int  # How many objects, items of them and globals each call must scan.
    long_loops: LongLoops


def translate(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], where: Location, options: Options
) -> Translation:
    guesses, budget = Guesses(), Budget(is_limited=options.room != UNLIMITED)
    while True:
        guesses.is_draft = False
        guesses.kinds.begin_translation()
        budget.refill()
        try:
            translation = _Translator(function, (args, kwargs), where, options, guesses, budget).translate()
            if not guesses.is_draft:
                return translation
        except Exception as error:
            # What goes wrong in a draft may be of its own making.
            if not budget.is_spent and (guesses.is_draft or isinstance(error, Retry)):
                continue
            if isinstance(error, RecursionError):
                raise CompileError("this function nests too deeply", "flatten its expressions or data", where) from None
            if not isinstance(error, Refusal | CompileError):
                raise
            if guesses.long_loops:  # It may compile if it need not pause.
                guesses.unsaved |= dict.fromkeys(guesses.long_loops, str(error.args[0]))
                guesses.long_loops = {}
            elif (other := guesses.after_running_out() if budget.is_spent else guesses.after_refusal()) is not None:
                guesses = other
            elif isinstance(error, Refusal):
                raise CompileError(error.problem, error.advice, where) from None
            else:
                raise


class _Translator(Interpreter):
    def __init__(
        self, function: Any, call: tuple[Any, Any], where: Location, options: Options, guesses: Guesses, budget: Budget
    ) -> None:
        args, kwargs = call
        super().__init__(Graph(where.function, GraphKind.ROOT, where), guesses, budget)
        self.frames, self.heeds_flags = [], not options.is_strict and not is_resumed(kwargs)
        self.layouts.any_layout = options.is_for_a_file
        self.is_strict, self.supervisor = options.is_strict, options.supervisor or Supervisor()
        self.gradients_call_python = options.gradients_call_python
        self.shared_calls = SharedCalls() if options.shares_callees else None
        wanted = None if options.room == UNLIMITED else options.wanted | guesses.wanted
        growing = {*options.growing, *guesses.kinds.by_site, *guesses.uncopied}
        scan = Scan(growing, options.room, wanted, options.survey, is_only_one=options.is_for_a_file)
        guesses.uncopied.update({dict}.intersection(options.growing))
        scan.add_arguments(args, kwargs)
        self.caller = Caller(self, scan, options)
        self.caller.guards.wanted = wanted
        self.caller.is_own = kwargs[SLICE].is_own if is_resumed(kwargs) else {}
        self.write_back = WriteBack(self.caller)
        code = getattr(function, "__code__", None)
        names = code.co_varnames[: code.co_argcount] if code else ()
        self.args = [self.caller.read(scan.described[i], names[i] if i < len(names) else "") for i in range(len(args))]
        self.kwargs = {name: self.caller.read(scan.described[i], name) for i, name in enumerate(kwargs, len(args) + 1)}
        self.function = self.held_by(self.caller.variable({"": function}, "", owner=function))
        self._inner_codes: dict[Hashable, Code] = {}
        if SLICE in kwargs:
            self.pauses = Pauses(self, self.caller, kwargs[SLICE], self.kwargs.pop(SLICE))

    def translate(self) -> Translation:
        if names := patched_builtins():
            raise Refusal(f"the built-in {names[0]} is patched, and the compiler needs it", "patch it in your module")
        scope = Scope.here(self)
        paths = control.attempt(self, scope.start, self._call_function)
        result: Reconstruction = Fixed(None)
        if paths:
            self.location = self.root.location
            result, leaves = self.leaving_with(control.finish(self, scope, paths))
            self.root.give(leaves)
        else:  # Every path raises. The root never ends in a tail call, as a segment cannot hand one on.
            self.root.output = dead(NOTHING)
        self.maps.check(self.root)
        if self.caller.options.fixes_sizes:
            compile_sizes_in(self, self.caller.options.fixes_positions)
        if not self.guesses.is_draft:
            for container in self.heap.callers_containers:
                self.heap.identities.note_contents_handed_out(kinds.classes_in(self, container))
            self.heap.identities.check()
            self.guesses.arrange(*self.layouts.sites_to_arrange(self.root))
        scanned = self.caller.options.room - self.caller.scan.room + len(self.caller.guards.scanned)
        found = self.write_back.is_needed, self.has_markers, self.trusts_layout, self.guesses.kinds.forms
        long_loops = self.pauses.findings() if self.pauses else LongLoops()
        return Translation(
            self.root, self.caller.scan, self.caller.guards, result, self.actions, *found, scanned, long_loops
        )

    def _call_function(self) -> Value:
        if self.pauses:
            return self.pauses.call_root(self.function, self.args, self.kwargs)
        return self.call(self.function, *self.args, **self.kwargs)

    def call(self, function: Value, /, *args: Value, **kwargs: Value) -> Any:
        if self.gradients and self.gradients_call_python:
            return control.each(self, [function], lambda each: call_in_gradient(self, each, args, kwargs))
        return control.each(self, [function], lambda each: usable(each).call(self, args, kwargs))

    def operator(self, symbol: str, ufunc: np.ufunc, *operands: Any) -> Any:
        """Work on sizes and positions is bookkeeping."""
        with self.placed(None if all(type_of(x) in (INT, BOOL) for x in operands) else self.target):
            return operate(self, symbol, *operands)

    def ufunc(self, ufunc: np.ufunc, *operands: Any) -> Any:
        return numeric.apply_ufunc(self, ufunc, *operands)

    def subscript(self, array: Term, index: Any) -> Any:
        def entry(each: Any) -> Value:
            return structure(slice, (each.start, each.stop, each.step)) if isinstance(each, slice) else each

        return indexing.read(self, array, tuple(map(entry, index)) if isinstance(index, tuple) else entry(index))

    def capture(self, owner: Any, name: str) -> Value:
        return self.held_by(self.caller.variable(vars(owner), name, owner if isinstance(owner, type) else None))

    def global_cell(self, namespace: dict[str, Any], name: str) -> Ref:
        return self.caller.variable(namespace, name)

    def reconstructor(self) -> Reconstructor:
        return self.caller.reconstructor(as_numpy=True)

    def inner_code(self, node: ast.FunctionDef | ast.Lambda, free_names: tuple[str, ...]) -> Code:
        key = (self.code, node, free_names)
        if key not in self._inner_codes:
            self._inner_codes[key] = inner_code(*key)
        return self._inner_codes[key]

    def in_caller(self, function: Any, /, *args: Value, **kwargs: Value) -> None:
        reconstructor = Reconstructor(self, original=self.caller.original)
        if self.maps.inputs:  # `str` shows no class, but that of a container shows its items'.
            self.maps.note_shown(self.heap.nodes_in(tuple(x for x in args if not is_array(x))), self.location)
        items = tuple(map(reconstructor.describe, (*args, *kwargs.values())))
        self._on_host(Invoke(Fixed(function), items, tuple(kwargs)), reconstructor)

    def overwrite_in_caller(self, function: Any, /, *numbers: Value) -> None:
        reconstructor = Reconstructor(self, original=self.caller.original)
        self._on_host(
            Invoke(Fixed(function), tuple(map(reconstructor.describe, numbers))), reconstructor, overwrites=True
        )

    def want(self, owner: Ref, name: str) -> NoReturn:
        source, options = self.caller.sources[owner], self.caller.options
        assert isinstance(source, FromObjects)
        # If it is too large, it is refused here, at the statement that reads it.
        Scan(room=options.room // 4, wanted=(), survey=options.survey).describe(
            attributes_of(self.caller.scan.objects[source.position])[name]
        )
        self.guesses.wanted.add(name)
        raise Retry

    def rely_on(self, owner: Any, name: str) -> None:
        self.caller.rely_on(owner, name)

    def rely_on_no_nan(self, numbers: Sequence[Node]) -> bool:
        return self.caller.rely_on_no_nan(numbers)

    def leaving_with(self, value: Value) -> tuple[Reconstruction, list[Node]]:
        reconstructor = self.caller.reconstructor(as_numpy=True)
        made = reconstructor.describe(value)
        if refreshes := self.write_back.at_the_end(reconstructor):
            made = Invoke(Fixed(first_of), (made, *refreshes))
        return made, list(reconstructor.leaves)

    def changed(self, change: Change) -> None:
        if change.ref.is_callers or self.write_back.is_needed:
            reconstructor = self.caller.reconstructor(as_numpy=False)
            if (action := self.write_back.after(change, reconstructor)) is not None:
                self._on_host(action, reconstructor, keeps=True, overwrites=action.overwrites)

    def _on_host(self, reconstruction: Reconstruction, reconstructor: Reconstructor, **attrs: Any) -> None:
        with self.placed(None):
            self.emit(host.on_host, *reconstructor.leaves, action=self.action(reconstruction), **attrs)
