"""A plan: how a function would be split over devices, told in terms of its source.

flow finds what passes between segments, listing marks the source, and page and graph draw both as HTML.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.frontend.fallback.preview import Outlook
from anfray.ir.nodes import Graph, Node
from anfray.observe.plan.flow import Flow
from anfray.observe.plan.listing import Listing, device_list, locations_of, numpy_steps
from anfray.ops.host import fail
from anfray.vm.printing import format_program
from anfray.vm.program import Program
from anfray.vm.sunk import Step


class Line(int):
    """A line number that also knows its `filename`."""

    filename: str


def _lines(locations: Iterable[Location]) -> list[Line]:
    lines = []
    for filename, number in sorted({(location.filename, location.line) for location in locations}):
        lines.append(Line(number))
        lines[-1].filename = filename
    return lines


@dataclass(frozen=True)
class PlannedSegment:
    """The work that a device does at one request."""

    device: str
    lines: list[Line]
    sunk: bool  # The device runs the control flow in it by itself.


class Plan:
    """What `f.explain(...)` gives. `str(plan)` is the source, with each line's device, transfers and sunk regions."""

    def __init__(
        self,
        program: Program,
        vm_graphs: Sequence[Graph],
        notes: Mapping[Location, Sequence[str]],
        residents: Mapping[Node, Target],
        ir: str,
        dot: str,
        outlook: Outlook,
    ) -> None:
        self._program, self._vm_graphs, self._notes, self._residents = program, vm_graphs, notes, residents
        self.ir, self.dot, self._outlook = ir, dot, outlook
        self.python_lines = _lines(reason.args[2] for reason in outlook.reasons)
        self.segments = [PlannedSegment(str(x.target), _lines(locations_of(x)), x.sunk) for x in program.segments]
        steps = (step for segment in program.segments for step in numpy_steps(segment, program.backend))
        self.numpy_calls = _lines(step.location for step in steps)

    @property
    def code(self) -> str:
        return format_program(self._program)

    @property
    def html(self) -> str:
        """One page that needs no other file."""
        return self._page(self._program.name)

    def _repr_html_(self) -> str:
        from anfray.observe.plan.markup import in_a_frame

        return in_a_frame(self.html, self._listing.excerpts)

    def _page(self, title: str) -> str:
        from anfray.observe.plan.page import render

        return render(title, self._program, self._flow, self._listing)

    def _certain_failure(self) -> Step | None:
        """The first `fail` that no loop or branch encloses."""
        unconditional = (segment for segment, regions in self._flow.regions.items() if not regions)
        statements = (each for segment in unconditional for each in segment.unit.entry.body.statements)
        return next((each for each in statements if isinstance(each, Step) and each.op is fail), None)

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self._program, self._vm_graphs, self._residents)

    @cached_property
    def _listing(self) -> Listing:
        return Listing(self._program, self._vm_graphs, self._notes, self._flow, self._outlook)

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        if self.python_lines:
            later = "; each line with a device is compiled when it is reached, if that pays" * bool(self._outlook.later)
            in_a_runtime = ", unless a Runtime is open" * bool(self.segments)
            return f"{self._program.name}: runs in Python{in_a_runtime}{later}{self._listing}"
        count = len(self.segments)
        used = device_list(list(dict.fromkeys(segment.target for segment in self._program.segments)))
        return f"{self._program.name}: {count} segment{'s' * (count != 1)} on {used or 'no device'}{self._listing}"
