"""A plan: how a function would be split over devices, told in terms of its source."""

from __future__ import annotations

import linecache
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from anfray import backends
from anfray.errors import Location
from anfray.ir.nodes import Apply, Graph
from anfray.ir.types import ArrayType
from anfray.ops import Operation
from anfray.targets import Target
from anfray.vm import sunk
from anfray.vm.printing import format_program
from anfray.vm.program import Program, Segment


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
    """One External: work that a device does at one request."""

    device: str
    lines: list[Line]
    sunk: bool  # The device runs the control flow in it by itself.


Place = tuple[str, int]
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Plan:
    """What `f.explain(...)` gives. `str(plan)` is the source, with each line's device, transfers and sunk regions."""

    def __init__(
        self, program: Program, vm_graphs: Sequence[Graph], notes: Mapping[Location, Sequence[str]], ir: str, dot: str
    ) -> None:
        self._program, self._root, self._notes = program, vm_graphs[0], notes
        self._vm_applies = [node for graph in vm_graphs for node in graph.body]  # Those in its segments included.
        self.ir, self.dot = ir, dot
        self.segments = [
            PlannedSegment(str(segment.target), _lines(_locations(segment)), segment.sunk)
            for segment in program.segments
        ]
        self.numpy_calls = _lines(
            step.location for segment in program.segments for step in self._left_to_numpy(segment)
        )

    @property
    def code(self) -> str:
        return format_program(self._program)

    def _left_to_numpy(self, segment: Segment) -> Iterator[sunk.Step]:
        calls_numpy = backends.abilities(self._program.backend, segment.target.kind).calls_numpy
        for step in segment.unit.statements():
            if isinstance(step, sunk.Step):
                types = [arg.type for arg in step.args]
                if calls_numpy(step.op, types, step.result_type, step.attrs):
                    yield step

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        devices: dict[Place, dict[str, None]] = defaultdict(dict)
        remarks: dict[Place, dict[str, None]] = defaultdict(dict)
        functions: dict[tuple[str, str], list[int]] = defaultdict(list)

        def mark(location: Location, device: str) -> None:
            for frame in reversed(location.stack()):
                devices[frame[:2]][device] = None
                functions[frame.filename, frame.function].append(frame.line)

        root = self._root.location
        functions[root.filename, root.function].append(root.line)
        for segment in self._program.segments:
            for location in _locations(segment):
                mark(location, _label(segment.target))
            for statement in segment.unit.statements():
                if isinstance(statement, sunk.Loop | sunk.Call):
                    remarks[statement.location[:2]][f"sunk on {segment.target}"] = None
            for statement in segment.unit.entry.body.statements:
                if isinstance(statement, sunk.If | sunk.Switch):
                    remarks[statement.location[:2]][f"sunk on {segment.target}"] = None
            for step in self._left_to_numpy(segment):
                remarks[step.location[:2]]["calls NumPy"] = None
        for node in self._vm_applies:
            if node.device is None and (node.primitive is None or isinstance(node.primitive, Operation)):
                mark(node.location, "VM")
        for location, move in self._transfers():
            remarks[location[:2]][move] = None
        for location, notes in self._notes.items():
            remarks[location[:2]].update(dict.fromkeys(notes))

        count = len(self.segments)
        used = ", ".join(dict.fromkeys(_label(segment.target) for segment in self._program.segments)) or "no device"
        text = [f"{self._program.name}: {count} segment{'s' * (count != 1)} on {used}"]
        width = max((len(", ".join(names)) for names in devices.values()), default=0)
        for (filename, function), numbers in functions.items():
            if filename.startswith(_PACKAGE) and not any(remarks.get((filename, number)) for number in numbers):
                continue  # anfray's own function that links a pipeline's stages.
            text += ["", f"{filename}, in {function}"]
            for number in range(min(numbers), max(numbers) + 1):
                source = linecache.getline(filename, number).rstrip()
                text.append(f"{number:>5}  {', '.join(devices.get((filename, number), ())):<{width}} | {source}")
                indent = " " * (len(source) - len(source.lstrip()))
                text += [f"{'':>5}  {'':<{width}} | {indent}^ {note}" for note in remarks.get((filename, number), ())]
        return "\n".join(text)

    def _transfers(self) -> Iterator[tuple[Location, str]]:
        made_on: dict[object, set[Target]] = defaultdict(set)
        applies = self._vm_applies
        for node in applies:
            if node.device is not None and node.memory is not None:
                made_on[node.memory].add(node.device)
        for node in applies:
            for array in node.args:
                if node.device is not None and isinstance(array.type, ArrayType):
                    own = array.device if isinstance(array, Apply) else None
                    for source in sorted(({own} if own else made_on[array.memory]) - {node.device}):
                        yield node.location, f"moves {array.type} from {source} to {node.device}"


def _locations(segment: Segment) -> Iterator[Location]:
    for statement in segment.unit.statements():
        yield statement.location
        yield from statement.fused if isinstance(statement, sunk.Step) else ()


def _label(target: Target) -> str:
    return f"{target} (simulator)" if target.kind == "Ascend" else str(target)
