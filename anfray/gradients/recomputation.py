"""Keeping a long loop's tapes within a budget.

The loop is taped as usual until the tapes are full. From then on each trip's frames are discarded, and the loop's state
is saved at the start of each *stretch*. The backward pass runs each stretch again, last first, to tape it. A stretch
tapes as much as all the saved states take, so memory grows with the square root of the number of trips.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from anfray.boundary.callbacks import push_copies
from anfray.boundary.structure import Fixed
from anfray.gradients.calls import Arguments, as_tuple, call_python
from anfray.gradients.primals import Primals
from anfray.gradients.replay import Replay
from anfray.gradients.tape import Entry, Tapes
from anfray.gradients.variables import Variable, when
from anfray.gradients.writer import Insertion
from anfray.ir.nodes import Apply, Graph, Node, callees
from anfray.ir.terms import Term, select, where
from anfray.ir.types import INT, ArrayType, ObjectType, ScalarType

BUDGET = 128 << 20  # Bytes on the tapes, after which a loop recomputes.
LEAST_STRETCH = 32 << 20


def _larger(x: Term, y: float) -> Term:
    return where(x > y, x, y)


def _narrow(count: Variable) -> Term:
    """So that its arithmetic needs no code for big ints."""
    return count.get().operand()


def let_it_recompute(primals: Primals, call: Apply, backward: Apply, trips: Variable, is_for_a_file: bool) -> None:
    """If it can. `call` enters a loop of the top graph, and `backward` its mirror. Both passes are complete."""
    replay = Replay(call, primals.memories, primals.tapes.variables)
    if replay.is_possible() and not (is_for_a_file and replay.generators):  # A file cannot copy those.
        _Recomputation(primals, replay, backward, trips).build()


def may_be_long(tapes: Tapes, call: Apply) -> bool:
    """A loop that tapes nothing, or counts up to a small constant, is not worth a second copy of its code."""
    return sum(count * dtype.itemsize for (dtype, _), count in tapes.most_used_by(call).items()) > BUDGET


class _Recomputation:
    def __init__(self, primals: Primals, replay: Replay, backward: Apply, trips: Variable) -> None:
        self.w, self.top, self.devices, self.tapes = primals.w, primals.region.top, primals.devices, primals.tapes
        self.replay, self.backward, self.trips, (self.mirror,) = replay, backward, trips, callees(backward)
        self.states = Tapes(self.w, primals.region)
        self.first = self._int()  # The trip at which the stretch at hand began, or 0 while none has.
        self.kept = {stack.used: self._int() for stack in self.tapes.stacks.values()}  # How much is never discarded.
        self.saved: list[Entry] = []  # `first` as it was, the variables, and then the parameters and arrays.
        self.draws: Node | None = None  # A list of copies of the generators.

    def _int(self) -> Variable:
        return Variable(self.w, INT, self.top)

    @contextmanager
    def _inserting(self, graph: Graph, position: int) -> Iterator[None]:
        with self.w.at(block := Insertion(graph)), self.w.placed(None):
            yield
        graph.body[position:position] = block.nodes

    def build(self) -> None:
        w, call = self.w, self.replay.call
        mark, spent = (Variable(w, ScalarType(np.dtype(float)), self.top) for _ in range(2))  # In bytes.
        with w.for_(call):
            with self._inserting(self.top, self.top.body.index(call)):
                mark.set(_larger(self.tapes.bytes_used(), BUDGET))
                if self.replay.generators:
                    ((self.draws,),) = call_python(w, "stack", list, Arguments(), [], forms=[ObjectType(list)])
            with self._inserting(self.top, self.top.body.index(call) + 1):
                self.tapes.is_discarding.set(0)
            # It is placed last, so that the loop is copied without it.
            with w.at(head := Insertion(self.replay.loop)), w.placed(None):
                when(w, mark.get() < self.tapes.bytes_used(), lambda: self._discard(mark, spent))
        with w.for_(self.backward):
            self._reload_when_needed()
        self.replay.loop.body[:0] = head.nodes

    def _discard(self, mark: Variable, spent: Variable) -> None:
        def begin() -> None:
            for used, kept in self.kept.items():
                kept.set(used.get())
            mark.set(self.w.term(np.float64(-1)))
            self.tapes.is_discarding.set(1)

        def new_stretch() -> None:
            self._save_state()
            self.first.set(self.trips.get())
            spent.set(-_larger(self.states.bytes_used(), LEAST_STRETCH))

        when(self.w, self.first.get() == 0, begin)
        before = self.tapes.bytes_used()
        self._rewind()
        spent.set(spent.get() + before - self.tapes.bytes_used())
        when(self.w, spent.get() >= 0, new_stretch)

    def _rewind(self) -> None:
        for used, kept in self.kept.items():
            used.set(kept.get())

    def _save_state(self) -> None:
        w, replay = self.w, self.replay
        numbers = [each.get().node for each in (self.first, *replay.variables)]
        self.saved = [self._entry(node) for node in (*numbers, *replay.parameters, *replay.arrays)]
        with self._inserting(self.top, self.top.body.index(replay.call)):
            self.states.open()
        self.states.push_trip(replay.loop)
        if self.draws is not None:
            given = Arguments()
            args = [given.add(each) for each in (self.draws, *replay.generators)]
            call_python(w, "push_copies", push_copies, given, args, forms=[Fixed(None)], changes=True)

    def _entry(self, node: Node) -> Entry:
        loop = self.replay.loop
        device = self.devices.of(node, loop) or self.devices.around(loop)
        dims = [dim if isinstance(dim, int) else self._entry(dim.node) for dim in self.w.term(node).shape]
        return self.states.entry(node, device, list(dims), loop, self.mirror)

    def _reload_when_needed(self) -> None:
        w, left, taped_from = self.w, self._int(), self._int()

        def reload() -> None:
            self._rewind()
            taped_from.set(self.first.get())
            when(w, self.first.get() > 0, lambda: self._run_stretch(_narrow(left) - _narrow(self.first)))

        with self._inserting(self.top, self.top.body.index(self.backward)):
            left.set(self.trips.get() + 1)
            taped_from.set(select(self.first.get() > 0, left.get(), 0))
        with self._inserting(self.mirror, 0):
            when(w, left.get() == taped_from.get(), reload)
            left.set(left.get() - 1)

    def _run_stretch(self, trips: Term) -> None:
        w, replay = self.w, self.replay
        self.states.pop(replay.loop)
        values = []
        for entry in self.saved:
            with w.placed(entry.tape[1]):
                value = entry.popped.get()
                values.append(value.copy(value.order) if isinstance(value.type, ArrayType) else value)
        count = 1 + len(replay.variables)
        state = {entry.node: value.node for entry, value in zip(self.saved[count:], values[count:], strict=True)}
        if self.draws is not None:
            given, form = Arguments(), as_tuple([each.type for each in replay.generators])
            (copies,) = call_python(w, "pop", list.pop, given, [given.add(self.draws)], forms=[form], changes=True)
            state |= dict(zip(replay.generators, copies, strict=True))
        self.first.set(values[0])
        replay.emit(w, trips, state, values[1:count])
