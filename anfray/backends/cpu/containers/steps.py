"""The steps of one program that work on containers, each given to the module that writes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from anfray.backends.cpu.containers import attributes, sequences, sorting, tables
from anfray.backends.cpu.containers.attributes import Attributes
from anfray.backends.cpu.containers.exporting import Exporter
from anfray.backends.cpu.containers.layouts import Layouts
from anfray.backends.cpu.containers.requests import Request
from anfray.backends.cpu.containers.sequences import Row
from anfray.backends.cpu.containers.to_array import Conversion
from anfray.backends.cpu.interop import real_containers
from anfray.backends.cpu.natives.registry import Writer
from anfray.backends.cpu.natives.step import NativeStep, Parts
from anfray.boundary.containers import containers_in
from anfray.ir.types import BOOL, Type
from anfray.vm.sunk import Step


class ContainerSteps:
    def __init__(
        self, steps: Sequence[Step], inputs: Sequence[Type], outputs: Sequence[Type], place_of: Callable[[Any], int]
    ) -> None:
        self._layouts = Layouts(steps, inputs, outputs)
        self.export = Exporter(self._layouts, place_of).export

    def writer_for(self, step: Step) -> Writer | None:
        if (request := self._layouts.requests.get(step)) is None:
            return None
        if self._layouts.of(request.subject) is None:
            return real_containers.writer_for(request)
        return lambda s, *values, call: self._on_own_memory(s, request, values)

    def _on_own_memory(self, s: NativeStep, request: Request, values: Sequence[Parts]) -> list[Parts]:
        if request.name == "is":
            return [Parts(BOOL, (values[0].owner.eq(values[-1].owner),))]
        if request.name == "array":
            return Conversion(request, self._layouts.row_of).write(s, values[0])
        layout = self._layouts.of(request.subject)
        assert layout is not None
        if isinstance(layout, Row) and request.name in ("sort", "order"):
            positions = self._layouts.row_of(containers_in(request.forms)[0]) if request.name == "order" else None
            return sorting.write(s, request, layout, values, positions)
        if isinstance(layout, Row):
            return sequences.write(s, layout, request, values)
        if isinstance(layout, Attributes):
            return attributes.write(s, layout, request, values)
        return tables.write(s, layout, request, values)
