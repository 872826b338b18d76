"""The user's source, with each line's devices and what there is to say about it."""

from __future__ import annotations

import ast
import linecache
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from anfray import backends
from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.frontend.fallback.preview import Outlook
from anfray.ir.nodes import Graph, is_call
from anfray.observe.plan.exchanges import movements
from anfray.observe.plan.flow import Flow
from anfray.passes.families import operation_of
from anfray.vm import sunk
from anfray.vm.program import Program, Segment

_PACKAGE = os.path.dirname(os.path.dirname(backends.__file__)) + os.sep
# Stands for anfray's own Python, such as the function that links a pipeline's stages.
NO_LINE = Location("", 0, "outside your code")

_MOST_NAMED = 4

Topic = Literal["sunk", "unsunk", "placement", "transfer", "numpy", "python"]


@dataclass
class Marks:
    devices: dict[Target | None, None] = field(default_factory=dict)  # None is the VM.
    segments: set[int] = field(default_factory=set)
    remarks: dict[str, Topic] = field(default_factory=dict)


class SourceLine(NamedTuple):
    number: int
    text: str
    marks: Marks


class Excerpt(NamedTuple):
    filename: str
    function: str
    lines: list[SourceLine]


def device_label(target: Target | None) -> str:
    return "VM" if target is None else f"{target} (simulator)" if target.traits.is_simulated else str(target)


def device_list(targets: Sequence[Target | None]) -> str:
    labels = list(map(device_label, targets))
    return ", ".join(labels) if len(labels) <= _MOST_NAMED else f"{labels[0]} and {len(labels) - 1} more"


def locations_of(segment: Segment) -> Iterator[Location]:
    for statement in segment.unit.statements():
        yield statement.location
        yield from statement.fused if isinstance(statement, sunk.Step) else ()


def is_users(location: Location) -> bool:
    return not location.filename.startswith(_PACKAGE)


def users_line(location: Location) -> Location:
    """The innermost frame outside anfray's own Python. A stage that names a library function has none."""
    return next(filter(is_users, location.stack()), NO_LINE)


def users_lines(segment: Segment) -> list[Location]:
    """Each of a segment's lines once, with the function that it starts in first."""
    frames = dict.fromkeys(users_line(location)._replace(caller=None) for location in locations_of(segment))
    frames.pop(NO_LINE, None)
    functions = list(dict.fromkeys((frame.filename, frame.function) for frame in frames))
    return sorted(frames, key=lambda each: (functions.index((each.filename, each.function)), each)) or [NO_LINE]


def numpy_steps(segment: Segment, backend: str) -> Iterator[sunk.Step]:
    calls_numpy = backends.abilities(backend, segment.target.kind).calls_numpy
    for step in segment.unit.statements():
        if isinstance(step, sunk.Step) and calls_numpy(
            step.op, [arg.type for arg in step.args], step.result_type, step.attrs
        ):
            yield step


class Listing:
    def __init__(
        self,
        program: Program,
        vm_graphs: Sequence[Graph],
        notes: Mapping[Location, Sequence[str]],
        flow: Flow,
        outlook: Outlook,
    ) -> None:
        self._marks: dict[tuple[str, int], Marks] = defaultdict(Marks)
        root = vm_graphs[0].location
        self._shown: dict[Location, None] = {root: None} if is_users(root) else {}
        for segment in flow.regions:
            self._mark_segment(segment, program.backend)
        in_vm = [node for graph in vm_graphs for node in graph.body if node.device is None]
        for node in in_vm:
            if is_call(node) or operation_of(node):
                self._mark(node.location, None)
        for (source, destination, type_, location), _ in flow.transfers:
            if source.device and destination.device:
                self._remark(location, f"moves {type_} from {source.device} to {destination.device}", "transfer")
        regions = {node.location[:2] for node in in_vm if is_call(node)}
        for location, texts in notes.items():
            for text in texts:
                self._remark(location, text, "unsunk" if location[:2] in regions else "placement")
        for location, target in outlook.later.items():
            self._marks[location[:2]].devices[target] = self._shown[location] = None
        for problem, advice, location in (reason.args for reason in outlook.reasons):
            self._remark(location, f"runs in Python: {problem}. Try: {advice}", "python")
        self.excerpts = list(excerpts_of(self._shown, self._marks))

    def _mark_segment(self, segment: Segment, backend: str) -> None:
        for location in locations_of(segment):
            self._mark(location, segment)
        is_lockstep = segment.team is not None and segment.team.lockstep
        outermost = set(segment.unit.entry.body.statements)
        for each in segment.unit.statements():
            if isinstance(each, sunk.Loop | sunk.Call) or (each in outermost and not isinstance(each, sunk.Step)):
                self._remark(each.location, f"sunk on {'each device' if is_lockstep else segment.target}", "sunk")
        if not segment.is_muted:
            for location, text in movements(segment.unit):
                self._remark(location, text, "transfer")
        for step in numpy_steps(segment, backend):
            self._remark(step.location, "calls NumPy", "numpy")

    def _mark(self, location: Location, segment: Segment | None) -> None:
        for frame in list(filter(is_users, reversed(location.stack()))) or [NO_LINE]:
            marks = self._marks[frame[:2]]
            marks.devices[None if segment is None else segment.target] = None
            marks.segments.update([segment.number] if segment else [])
            self._shown[frame._replace(caller=None)] = None

    def _remark(self, location: Location, text: str, topic: Topic) -> None:
        frame = users_line(location)
        self._marks[frame[:2]].remarks[text] = topic
        self._shown[frame._replace(caller=None)] = None

    def __str__(self) -> str:
        def devices(line: SourceLine) -> str:
            return device_list(list(line.marks.devices))

        width = max((len(devices(line)) for excerpt in self.excerpts for line in excerpt.lines), default=0)
        text = [""]
        for filename, function, lines in self.excerpts:
            text += ["", f"{filename}, in {function}" if filename else function]
            for line in lines:
                text.append(f"{line.number or '':>5}  {devices(line):<{width}} | {line.text}")
                indent = " " * (len(line.text) - len(line.text.lstrip()))
                text += [f"{'':>5}  {'':<{width}} | {indent}^ {remark}" for remark in line.marks.remarks]
        return "\n".join(text)


def excerpts_of(shown: Collection[Location], marks: Mapping[tuple[str, int], Marks]) -> Iterator[Excerpt]:
    """Each function once, and whole. One that is nested in another that is shown is part of that."""
    definitions = {filename: _definitions(filename) for filename in {frame.filename for frame in shown}}
    spans: dict[tuple[str, int, int], str] = {}
    for filename, line, function, _ in shown:
        around = ((first, last) for name, first, last in definitions[filename] if name == function)
        first, last = max(((first, last) for first, last in around if first <= line <= last), default=(line, line))
        spans.setdefault((filename, first, last), function)
    for span, name in spans.items():
        filename, first, last = span
        if any(other != span and other[0] == filename and other[1] <= first <= last <= other[2] for other in spans):
            continue
        lines = [
            SourceLine(number, linecache.getline(filename, number).rstrip(), marks[filename, number])
            for number in range(first, last + 1)
        ]
        yield Excerpt(filename, name, lines)


def _definitions(filename: str) -> list[tuple[str, int, int]]:
    """The name, first line and last line of each function of a file."""
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return []
    found = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return [(f.name, min([f.lineno, *(d.lineno for d in f.decorator_list)]), f.end_lineno or 0) for f in found]
