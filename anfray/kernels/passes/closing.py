"""Turns each nest into the launch of a kernel. Nests of equal structure share one."""

from __future__ import annotations

import itertools
from typing import Any

from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.lines import shares_of
from anfray.kernels.loop_ir import Block, Const, Value
from anfray.kernels.nests import Nest, defines, local_values, parts_of, substitute, uses
from anfray.kernels.overlap import distance, runs_evenly


class Closing:
    def __init__(self, b: LoopBuilder) -> None:
        self.b = b
        self.kernels: dict[Any, loop_ir.Kernel] = {}

    def close(self, block: Block) -> None:
        with self.b.scope() as closed:
            for statement in block.statements:
                if isinstance(statement, Nest):
                    self._collapse(statement)
                    statement = self._launch(statement)
                closed.statements.append(statement)
        block.statements = closed.statements

    def _collapse(self, nest: Nest) -> None:
        """Makes one axis of two neighbours wherever every access runs evenly through both."""
        elements = list(nest.elements())
        accesses = [element.access for element in elements if isinstance(element, loop_ir.Read | loop_ir.Write)]
        positions = [element for element in elements if isinstance(element, loop_ir.Position)]
        has_rows = len(nest.sweeps) > 1 or bool(nest.sweeps[0].after)
        for inner in range(len(nest.extents) - 1 - has_rows, nest.in_order, -1):
            extents = nest.extents
            if any(position.axis in (inner - 1, inner) for position in positions) or not all(
                runs_evenly(self.b, access.strides, extents, inner) for access in accesses
            ):
                continue
            joined = self.b.mul(*extents[inner - 1 : inner + 1])
            nest.extents = (*extents[: inner - 1], joined, *extents[inner + 1 :])
            for access in accesses:
                access.strides = access.strides[: inner - 1] + access.strides[inner:]
            for position in positions:
                position.axis -= position.axis > inner

    def _partners(self, elements: list[loop_ir.Element]) -> dict[Value, Value]:
        """The pointers of neighbouring accesses to floats that lie side by side, as a complex number's parts do."""
        found = {}
        for first, second in itertools.pairwise(elements):
            if isinstance(first, loop_ir.Read | loop_ir.Write) and isinstance(second, type(first)):
                kind = (first.result if isinstance(first, loop_ir.Read) else first.value).kind
                real, imaginary = first.access.pointer, second.access.pointer
                follows = kind in ("float32", "float64") and (real, self.b.int(kind.itemsize))
                if self.b.facts.operands(imaginary, "offset") == follows and not isinstance(real, Const):
                    found[real] = imaginary
        return found

    def _recurrences(self, nest: Nest) -> list[tuple[int, int]]:
        """The places of such reads and writes among its elements."""
        b, found, elements = self.b, [], list(enumerate(nest.elements() if nest.in_order else ()))
        writes = [(place, each) for place, each in elements if isinstance(each, loop_ir.Write)]
        for place, read in ((place, each) for place, each in elements if isinstance(each, loop_ir.Read)):
            pointer, strides = read.access.pointer, read.access.strides
            related = [pair for pair in writes if b.buffers[pair[1].access.pointer].may_overlap(b.buffers[pointer])]
            if len(related) != 1 or b.zero in strides:
                continue
            ((later, write),) = related
            is_alike = place < later and (write.access.strides, write.value.kind) == (strides, read.result.kind)
            with b.scope():
                if is_alike and distance(b, write.access.pointer, pointer) is strides[0]:
                    found.append((place, later))
        return found

    def _launch(self, nest: Nest) -> loop_ir.Launch:
        elements = list(nest.elements())
        inside = [value for element in elements for value in (*defines(element), *local_values(element))]
        used = dict.fromkeys((*nest.extents, *(value for element in elements for value in uses(element))))
        local = set(inside)
        args = [value for value in used if value not in local and not isinstance(value, Const)]
        numbers = {value: number for number, value in enumerate((*args, *inside))}

        def structure(element: Any) -> Any:
            details = (getattr(element, name, None) for name in ("op", "combine", "axis", "per_row"))
            values, parts = uses(element), tuple(map(structure, parts_of(element)))
            if isinstance(element, loop_ir.Fold):
                values = element.trips, element.bound, *element.terms
                parts += len(element.bounding), len(element.checking)
            return type(element), *details, parts, *(numbers.get(value, value) for value in values)

        partners, recurrences = self._partners(elements), self._recurrences(nest)
        key = (
            nest.in_order,
            tuple(recurrences),
            tuple((numbers[real], numbers[imaginary]) for real, imaginary in partners.items()),
            tuple(value.kind for value in numbers),
            tuple(numbers.get(extent, extent) for extent in nest.extents),
            *((tuple(map(structure, part.body)), tuple(map(structure, part.after))) for part in nest.sweeps),
        )
        if key not in self.kernels:
            copies = {value: Value(value.kind) for value in numbers}

            def copied(value: Value) -> Value:
                return copies.get(value, value)

            parts = (
                [[substitute(x, copied) for x in part] for part in (each.body, each.after)] for each in nest.sweeps
            )
            sweeps = tuple(loop_ir.Sweep(*both) for both in parts)
            parameters, extents, results = (tuple(map(copied, values)) for values in (args, nest.extents, nest.results))
            partners = {copied(real): copied(imaginary) for real, imaginary in partners.items()}
            body: list[Any] = sweeps[0].body if recurrences else []
            passed_on = {body[read]: body[write] for read, write in recurrences}
            self.kernels[key] = loop_ir.Kernel(parameters, extents, sweeps, results, nest.in_order, partners, passed_on)
        writes = (element for part in nest.sweeps for element in part.body if isinstance(element, loop_ir.Write))
        runs_to_end = any(self.b.buffers[each.access.pointer].memory.visible for each in writes if not each.combine)
        shares = () if self.b.lines is None else shares_of(nest, self.b.lines)
        return loop_ir.Launch(self.kernels[key], tuple(args), nest.results, nest.location, runs_to_end, shares)
