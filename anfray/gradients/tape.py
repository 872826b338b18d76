"""The tapes: for each device and dtype, one flat array that grows by doubling, used as a stack.

What a graph's backward pass needs of its values is its *frame*. A trip of a loop, or a call of a function, pushes the
frames of all the arms that it went through as it ends, the outermost last. So the backward pass can pop each graph's
frame as it enters the graph, and finds there which arm comes next.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from anfray.api.targets import Target
from anfray.gradients.region import Region
from anfray.gradients.variables import Variable, when
from anfray.gradients.writer import Insertion, Writer
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, callees, is_apply, reachable
from anfray.ir.terms import Int, Term, select, size_of
from anfray.ir.types import BOOL, INT, ArrayType, DType, ScalarType, array_type
from anfray.ops import arrays, python
from anfray.ops.markers import fresh_like
from anfray.passes.families import is_tail

FIRST_CAPACITY = 1024
SMALL_TAPE = 1 << 17  # A tape this short grows faster, as copying it costs more than its spare memory.
Key: TypeAlias = tuple[DType, Target]


@dataclass(eq=False)
class Entry:
    node: Node
    tape: Key
    dims: list[int | Node | Entry]  # A node is one that the backward pass sees as it is.
    popped: Variable

    @property
    def fixed_size(self) -> int | None:
        return self.node.type.size if isinstance(self.node.type, ArrayType) else 1

    @property
    def is_large(self) -> bool:
        return self.fixed_size is None or self.fixed_size > FIRST_CAPACITY


class Stack(NamedTuple):
    array: Variable
    used: Variable  # How much of it.


class Tapes:
    def __init__(self, w: Writer, region: Region) -> None:
        self.w, self.region = w, region
        self.frames: dict[Graph, dict[tuple[Node, Target], Entry]] = defaultdict(dict)
        self.stacks: dict[Key, Stack] = {}
        self.snapshots: dict[Node, Apply] = {}  # Copies that are made only to be kept, each with the next write.
        self._may_discard = False
        self.is_discarding = Variable(w, INT, region.top)  # While it is, large entries need not be written.

    def entry(self, node: Node, device: Target, dims: list[int | Node | Entry], graph: Graph, backward: Graph) -> Entry:
        """Keep `node` in the frame of `graph`, for the graph `backward` to pop."""
        frame = self.frames[graph]
        if (node, device) not in frame:
            assert isinstance(node.type, ScalarType | ArrayType)
            dtype = INT.dtype if node.type.dtype.kind == "b" and isinstance(node.type, ScalarType) else node.type.dtype
            frame[node, device] = Entry(node, (dtype, device), dims, Variable(self.w, fresh_like(node.type), backward))
        return frame[node, device]

    def most_used_by(self, call: Apply) -> dict[Key, float]:
        """How many elements a loop pushes on each tape, as far as it counts up to a constant."""
        loop, *inside = reachable(callees(call)[0])
        bounds = [node.args[1] for node in loop.body if is_apply(node, python.lt) and node.args[0] in loop.parameters]
        is_flat, trips = all(graph.kind is GraphKind.ARM for graph in inside), math.inf
        if is_flat and len(bounds) == 1 and isinstance(bounds[0], Constant) and bounds[0].type == INT:
            trips = max(bounds[0].value, 0) + 1
        used: dict[Key, float] = defaultdict(float)
        for entry in (entry for graph in (loop, *inside) for entry in self.frames.get(graph, {}).values()):
            used[entry.tape] += math.inf if entry.fixed_size is None else entry.fixed_size and entry.fixed_size * trips
        return used

    def open(self, loops: Sequence[Apply] = ()) -> None:
        """Make the tapes that the frames need. A small one starts with room for these loops, if that is known."""
        needs = list(map(self.most_used_by, loops))
        w, top = self.w, self.region.top
        for tape in dict.fromkeys(entry.tape for frame in self.frames.values() for entry in frame.values()):
            self.stacks[tape] = Stack(Variable(w, array_type(tape[0], [None]), top), Variable(w, INT, top))
            known = sum(int(each[tape]) for each in needs if each[tape] <= 8 * SMALL_TAPE)
            with w.placed(tape[1]):
                self.stacks[tape].array.set(w.empty(tape[0], [w.term(FIRST_CAPACITY + known)]))
                self.stacks[tape].used.set(0)

    @property
    def variables(self) -> list[Variable]:
        return [self.is_discarding, *(each for stack in self.stacks.values() for each in stack)]

    def bytes_used(self) -> Term:
        """As a float, since Python's ints need much code for when they outgrow 64 bits."""
        sizes = [stack.used.get().astype(np.dtype(float)) * dtype.itemsize for (dtype, _), stack in self.stacks.items()]
        return sum(sizes[1:], sizes[0])

    def record(self, backward: dict[Graph, Insertion], loops: Sequence[Apply] = (), may_discard: bool = False) -> None:
        """Add the pushes and the pops, once the frames are complete."""
        w, region, self._may_discard = self.w, self.region, may_discard
        self._share_with_floats()
        with w.at(region.start(region.top)):
            self.open(loops)
        for graph, block in backward.items():
            if graph is region.top:
                continue
            last = graph.output
            if isinstance(last, Apply) and (last.primitive is not None or region.is_back_edge(last)):
                with w.at(region.before(last)), w.for_(last):
                    self.push_trip(graph)
            with w.at(pops := Insertion(block.graph)), w.for_(region.entries[graph], block.graph.location):
                self.pop(graph)
            block.nodes[:0] = pops.nodes

    def _share_with_floats(self) -> None:
        """Conditions go among the floats, as each tape takes much code, and many loops then need none for ints."""
        entries = [entry for frame in self.frames.values() for entry in frame.values()]
        floats = {entry.tape[1]: entry.tape for entry in entries if entry.tape[0].char in "fd"}
        for entry in entries:
            if entry.node.type == BOOL:
                entry.tape = floats.get(entry.tape[1], entry.tape)

    @staticmethod
    def _pieces(entries: Sequence[Entry]) -> list[list[Entry]]:
        """In the order popped: those of fixed size together for each tape, as they hold the others' dimensions."""
        fixed: dict[Key, list[Entry]] = defaultdict(list)
        for entry in entries:
            if entry.fixed_size is not None:
                fixed[entry.tape].append(entry)
        return [*fixed.values(), *([entry] for entry in entries if entry.fixed_size is None)]

    def push_trip(self, graph: Graph) -> None:
        pieces: dict[Key, list[list[Entry]]] = defaultdict(list)
        last = graph
        while True:
            for piece in reversed(self._pieces(list(self.frames[graph].values()))):
                pieces[piece[0].tape].append(piece)
            if not is_tail(entry := self.region.entries[graph]):
                break
            graph = entry.graph
        for tape, own in pieces.items():
            with self.w.placed(tape[1]):
                self._push(tape, own, last)

    def _direct_entries(self, entries: Sequence[Entry], graph: Graph) -> list[Entry]:
        """The large snapshots that can be made on the tape itself, if the trip takes its room as its last arm begins.

        For that, its size must be fixed, and nothing else may push meanwhile.
        """
        is_flat = all(node.primitive is not None for node in self.region.bodies[graph] if node is not graph.output)
        if not is_flat or any(entry.fixed_size is None for entry in entries):
            return []
        return [each for each in entries if each.is_large and each.node in self.snapshots and each.node.graph is graph]

    def _push(self, tape: Key, pieces: list[list[Entry]], graph: Graph) -> None:
        w, entries = self.w, [entry for piece in pieces for entry in piece]
        direct = self._direct_entries(entries, graph)
        with w.at(self.region.start(graph) if direct else w.block):
            places = self._take_room(tape, pieces)
        for entry, place in zip(entries, places, strict=True):
            write = functools.partial(place.assign, w.term(entry.node))
            if entry in direct:
                with w.at(self.region.before(self.snapshots[entry.node])):  # There it joins the kernel that is due.
                    write()
            elif self._may_discard and entry.is_large:
                when(w, self.is_discarding.get() == 0, write)
            else:
                write()

    def _take_room(self, tape: Key, pieces: list[list[Entry]]) -> list[Term]:
        w = self.w
        array, used = self.stacks[tape]
        dims = {entry: w.term(entry.node).shape for piece in pieces for entry in piece}
        start = used.get()
        stop = start + sum(size_of(each) for each in dims.values())

        def grow() -> None:
            larger = w.empty(tape[0], [stop * select(stop < SMALL_TAPE, 8, 2)])
            larger[:start].assign(array.get()[:start])
            array.set(larger)

        when(w, stop > array.get().dim(0), grow)
        used.set(stop)
        found = []
        for piece in pieces:
            places, length = _places(array.get(), start, [(entry, dims[entry]) for entry in piece])
            found += places
            start = start + length
        return found

    def pop(self, graph: Graph) -> None:
        w, entries = self.w, list(self.frames[graph].values())
        popped: dict[Entry, Term] = {}

        def dim(given: int | Node | Entry) -> Int:
            return popped[given] if isinstance(given, Entry) else w.term(given) if isinstance(given, Node) else given

        for piece in self._pieces(entries):
            array, used = self.stacks[piece[0].tape]
            shaped = [(entry, list(map(dim, entry.dims))) for entry in piece]
            with w.placed(piece[0].tape[1]):
                start = used.get() - sum(size_of(dims) for _, dims in shaped)
                used.set(start)
                for entry, place in zip(piece, _places(array.get(), start, shaped)[0], strict=True):
                    type_ = entry.node.type
                    if isinstance(type_, ScalarType):
                        place = place.operand().converted(type_)
                    elif not place.ndim:
                        place = w.emit(arrays.copy, place, order=())
                    popped[entry] = place
                    entry.popped.set(place)


def _places(array: Term, start: Int, entries: Sequence[tuple[Entry, Sequence[Int]]]) -> tuple[list[Term], Int]:
    """A view for each entry, and their total size. One check of the whole piece's length serves for them all."""
    length = sum(size_of(dims) for _, dims in entries)
    piece, offset, places = array.view([slice(start, start + length)]).reshape([length]), 0, []
    for entry, dims in entries:
        order = entry.node.type.order if isinstance(entry.node.type, ArrayType) else ()
        if not dims:
            places.append(piece.view([offset]))
        else:
            own = piece if len(entries) == 1 else piece.view([slice(offset, offset + size_of(dims))])
            places.append(own.laid_out(dims, order))
        offset += entry.fixed_size or 0
    return places, length
