"""Describing values for their way out of compiled code: as a result, an exception or a library call's arguments."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import NoReturn

from anfray.api.errors import Refusal
from anfray.boundary.reconstruct import FromInputs, FromObjects, FromValues, Reconstruction, Shared
from anfray.frontend.builder import Builder
from anfray.frontend.guesses import Unreachable
from anfray.frontend.heap import copied_record
from anfray.frontend.values.base import Ref, Structure, Value, kind_of, structure
from anfray.frontend.values.types import class_of
from anfray.ir.nodes import Node
from anfray.ops import host


class Reconstructor:
    """Writes reconstructions that share one list of run-time leaves.

    With `inputs` and `objects`, the positions of the call's own leaves and mutable objects, they are for the caller's
    process, and refer to those rather than to copies. `original` finds a function, or an object whose identity
    is all that matters.
    """

    def __init__(
        self,
        b: Builder,
        inputs: Mapping[Node, int] | None = None,
        objects: Mapping[Ref, int] | None = None,
        original: Callable[[Ref | Structure], Reconstruction | None] | None = None,
    ) -> None:
        self.builder, self._inputs, self._objects, self.original = (
            b,
            inputs or {},
            objects or {},
            original or (lambda value: None),
        )
        self.is_for_python = original is not None  # For any code of the caller's, and not just for a library call.
        self.is_for_the_caller = inputs is not None  # Who may keep what it is given.
        self.leaves: dict[Node, int] = {}
        self._open: set[Ref] = set()
        self.every_input: Mapping[Node, int] = {}  # With the resident ones.
        self.is_for_a_pause = False

    def for_a_pause(self) -> Reconstructor:
        """For values that only compiled code will take again."""
        other = copy.copy(self)
        other._inputs, other.is_for_a_pause = self.every_input, True
        return other

    def describe(self, value: Value) -> Reconstruction:
        return kind_of(self.builder.narrow(value)).describe(self)

    def leaf(self, node: Node) -> Reconstruction:
        if self.is_for_the_caller:
            self.builder.maps.note_shown([node], self.builder.location)
        if node in self._inputs:
            return FromInputs(self._inputs[node])
        if self.is_for_the_caller:
            self.builder.guesses.need_writability(node.type)
        return FromValues(self.leaves.setdefault(node, len(self.leaves)))

    def object(self, ref: Ref) -> Reconstruction:
        if ref in self._objects:
            return FromObjects(self._objects[ref])
        if self.is_for_the_caller and self.builder.heap.is_record(ref):
            raise copied_record(self.builder)
        if self.is_for_the_caller:
            self.builder.heap.identities.note_handed_out(ref)
        if ref in self._open:
            raise Refusal(f"a {ref.name} that contains itself cannot leave compiled code", "break the cycle")
        self._open.add(ref)
        contents = self.describe(self.builder.heap.contents(ref))
        self._open.remove(ref)
        return Shared(ref.id, contents)


def raise_error(b: Builder, error: Value) -> NoReturn:
    """The program raises an exception that the caller's process will make."""
    if isinstance(error, type) and issubclass(error, BaseException):
        error = structure(error, ())
    if not issubclass(class_of(error), BaseException):
        b.fail(TypeError("exceptions must derive from BaseException"))
    reconstruction, leaves = b.leaving_with(error)
    with b.placed(None):
        b.emit(host.fail, *leaves, action=b.action(reconstruction))
    raise Unreachable
