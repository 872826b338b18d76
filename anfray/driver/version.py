"""One compiled version of a function: when it may be reused, and how its results reach the caller."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from anfray.api.errors import Fault, UserRaise, name_line, traceback_at
from anfray.driver.overlaps import overlap
from anfray.driver.shapes import usual_shapes
from anfray.frontend.inputs import Leaf, Scan, Token
from anfray.frontend.recipes import FromValues, Ingredients, Recipe
from anfray.frontend.values import UNBOUND, fingerprint
from anfray.ir.types import ArrayType, ObjectType, ScalarType, Shape, array_type, covers, with_run_time_dims
from anfray.runtime.invocation import Invocation, Remap

if TYPE_CHECKING:
    from anfray.driver.compiler import Compilation


def _fits(compiled: Token, given: Token) -> bool:
    """Whether code for the first token, with run-time dimensions, can take the second."""
    if not isinstance(compiled, Leaf) or not isinstance(given, Leaf) or not isinstance(compiled.type, ArrayType):
        return compiled == given
    if not isinstance(given.type, ArrayType) or compiled.device != given.device:
        return False
    wide, narrow = with_run_time_dims(compiled.type), given.type
    if wide.writable != narrow.writable or not covers(wide, narrow):
        return False
    fitted = array_type(narrow.dtype, narrow.shape, wide.order, repeated=wide.repeated)
    return narrow.size == 0 or (fitted.order, fitted.repeated) == (narrow.order, narrow.repeated)


def _same(compiled: Token, given: Token) -> bool:
    if isinstance(compiled, Leaf) and isinstance(given, Leaf):
        return compiled.type == given.type and compiled.device == given.device
    return compiled == given


def _match(compiled: Sequence[Token], given: Sequence[Token], any_size: bool) -> bool:
    return compiled == given or (
        len(compiled) == len(given) and all(map(_fits if any_size else _same, compiled, given))
    )


class _Call:
    """The caller's side of one call."""

    __slots__ = ("leaves", "objects", "originals", "version")

    def __init__(self, version: Version, leaves: Sequence[Any], objects: Sequence[Any]) -> None:
        self.version, self.leaves, self.objects = version, leaves, objects
        self.originals: dict[int, list[Any]] = {}

    def host(self, action: int, values: tuple[Any, ...]) -> None:
        self._make(self.version.actions[action], values)

    def result(self, values: tuple[Any, ...]) -> Any:
        recipe = self.version.result
        return values[recipe.position] if type(recipe) is FromValues else self._make(recipe, values)

    def _make(self, recipe: Recipe, values: tuple[Any, ...]) -> Any:
        return recipe.make(Ingredients(values, self.leaves, self.objects, self.originals))


class Version:
    def __init__(self, compilation: Compilation, remap: Remap, run_time_dims: bool) -> None:
        translation = compilation.translation
        self.program = compilation.program
        self.remap, self.run_time_dims = remap, run_time_dims
        self.argument_tokens = translation.scan.tokens[: translation.argument_tokens]
        self.variable_tokens = translation.scan.tokens[translation.argument_tokens :]
        self.actions, self.result = translation.actions, translation.result
        # What a list holds is part of the scan, so later calls must not be scanned while this one changes it.
        lists = (each for each in self.program.inputs if isinstance(each.type, ObjectType) and each.type.cls is list)
        self.rebinds = translation.rebinds or any(each.written for each in lists)
        dependencies = translation.dependencies
        self.fixed = [(variable.namespace, variable.name, value) for variable, value in dependencies.fixed]
        self.fixed_keys = [variable.key for variable, _ in dependencies.fixed]
        self.functions, self.scanned = dependencies.functions, dependencies.scanned
        self.constants = [(i, fingerprint(translation.scan.leaves[i])) for i in dependencies.constants]
        inputs = [(i, each) for i, each in enumerate(self.program.inputs) if not isinstance(each.type, ScalarType)]
        self.must_not_overlap = [
            (i, j)
            for i, written in inputs
            if written.written
            for j, other in inputs
            if other.group != written.group and (i < j or not other.written)
        ]

    def takes_arguments(self, scan: Scan, remap: Remap, *, any_size: bool = False) -> bool:
        return remap == self.remap and _match(self.argument_tokens, scan.tokens, any_size or self.run_time_dims)

    def admit(self, arguments: Scan, *, any_size: bool = False) -> Scan | None:
        """Given arguments that it takes: the scan of all its inputs, if all else that it assumed still holds."""
        scan = arguments
        if self.scanned:
            scan = arguments.continued()
            for variable in self.scanned:
                scan.add_variable(variable.key, variable.get())
            if not _match(self.variable_tokens, scan.tokens, any_size or self.run_time_dims):
                return None
        return scan if self.holds(scan.leaves) else None

    def holds(self, leaves: Sequence[Any]) -> bool:
        """Given inputs of the right types: whether its variables, constants and overlaps are as it assumed."""
        for namespace, name, value in self.fixed:
            if namespace.get(name, UNBOUND) is not value:
                return False
        for function, code in self.functions:
            if function.__code__ is not code or function.__defaults__ or function.__kwdefaults__:
                return False
        for position, expected in self.constants:
            if fingerprint(leaves[position]) != expected:
                return False
        for first, second in self.must_not_overlap:  # noqa: SIM110 - a generator would slow every call.
            if overlap(leaves[first], leaves[second]):
                return False
        return True

    def favour_shapes_like(self, earlier: Version) -> None:
        """Tell the backend what this call's shapes have in common with an earlier one's."""
        if self.program.direct:
            self.program.segments[0].unit.usual_shapes = usual_shapes(self._shapes(), earlier._shapes())

    def _shapes(self) -> list[Shape]:
        tokens = (*self.argument_tokens, *self.variable_tokens)
        return [getattr(token.type, "shape", ()) for token in tokens if isinstance(token, Leaf)]

    def changed_variables(self) -> list[Hashable]:
        return [
            key
            for key, (namespace, name, value) in zip(self.fixed_keys, self.fixed, strict=True)
            if namespace.get(name, UNBOUND) is not value
        ]

    def invocation(self, leaves: Sequence[Any], objects: Sequence[Any]) -> Invocation:
        call = _Call(self, leaves, objects)
        return Invocation(self.program, leaves, call.host, call.result, self.error, self.rebinds, self)

    def error(self, fault: Fault) -> BaseException:
        error = fault.error
        if isinstance(error, UserRaise):
            action = self.actions[error.action]
            is_users = isinstance(action, Recipe)
            error = action.make(Ingredients(error.values)) if is_users else name_line(copy.copy(action), fault.location)
        else:
            name_line(error, fault.location)
        return error.with_traceback(traceback_at(fault.location))
