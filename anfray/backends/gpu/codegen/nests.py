"""A loop nest as a CUDA function, which every thread of a crew calls.

A team of threads takes one row at a time, or one segment of a row where nothing is reduced along it. In each round a
thread takes several elements, a team apart: first it reads them all, then it computes, then it writes. Outer axes that
a write reduces are *folded*: one team walks them in order, or several do, each into a partial result of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from anfray.backends.gpu.codegen.scalars import COMBINERS, Names, c_type, expression, identity, weight
from anfray.backends.gpu.codegen.sizing import ALONE_WORK, constant_product, power_of_two, typical_blocks
from anfray.backends.gpu.codegen.text import SourceText
from anfray.kernels.loop_ir import Access, Compute, Element, Gather, Kernel, Position, Read, Reduce, Value, Write
from anfray.kernels.nests import may_move, uses

PARTIALS = 1 << 19  # The most partial results that one write may have.
KEPT_BYTES = 128  # What a thread may hold in registers from one sweep for the next.

_Valued = Compute | Read | Position | Gather  # The elements that give a value at each position. A GPU has no folds.


def elements_of(kernel: Kernel) -> list[Element]:
    return [element for sweep in kernel.sweeps for element in (*sweep.body, *sweep.after)]


def _definitions(elements: Iterable[Element]) -> dict[Value, Element]:
    return {element.result: element for element in elements if isinstance(element, _Valued)}


def kept_for(kernel: Kernel, number: int) -> dict[Value, Element]:
    """The values that a sweep takes from the bodies of earlier ones."""
    earlier = _definitions(element for sweep in kernel.sweeps[:number] for element in sweep.body)
    used = {value for element in kernel.sweeps[number].body for value in uses(element)}
    return {value: element for value, element in earlier.items() if value in used}


def _itemsize(value: Value) -> int:
    return value.kind.itemsize if isinstance(value.kind, np.dtype) else 8


def longest_kept_row(kernel: Kernel, threads: int) -> int:
    """The longest row, of constant length, whose values stay in registers from sweep to sweep."""
    kept = max(sum(map(_itemsize, kept_for(kernel, number))) for number in range(len(kernel.sweeps)))
    return threads * max(1, KEPT_BYTES // power_of_two(max(kept, 4)))


class Nest:
    """`largest` is the work that decides the size of the program's grid. `bases` traces each pointer to its array's."""

    def __init__(self, kernel: Kernel, threads: int, largest: int, bases: Mapping[Value, Value]) -> None:
        self.kernel, self._bases = kernel, bases
        elements = elements_of(kernel)
        self.totals = sorted(
            (element for element in elements if isinstance(element, Reduce) and not element.per_row),
            key=lambda total: kernel.results.index(total.result),
        )
        self.writes = [element for element in elements if isinstance(element, Write)]
        self.sources = [e.access.pointer for e in elements if isinstance(e, Read)]
        self.sources += [e.pointer for e in elements if isinstance(e, Gather)]
        self.weight = sum(weight(element) if isinstance(element, Compute) else 2 for element in elements)

        self._by_rows = len(kernel.sweeps) > 1 or any(
            sweep.after or any(isinstance(element, Reduce) and element.per_row for element in sweep.body)
            for sweep in kernel.sweeps
        )
        self._keeps = any(kept_for(kernel, number) for number in range(len(kernel.sweeps)))
        self._outer = range(len(kernel.extents) - 1)
        reduced = {write: self._reduced_axes(write) for write in self.writes if write.combine}
        self._folded = sorted({axis for axes in reduced.values() for axis in axes})
        splits = self._folded and all(axes == self._folded for axes in reduced.values())
        self._split = list(reduced) if splits else []
        self.scratch_bytes = len(self._split) * PARTIALS * 8

        work = constant_product(kernel.extents)
        alone = work is not None and work <= ALONE_WORK and not self.writes
        self._blocks = 1 if alone else typical_blocks(largest)
        self._each = self._elements_a_round(work, threads)
        self._arrays = _definitions(element for sweep in kernel.sweeps for element in sweep.body)
        self._names = Names()
        self._out = SourceText(1)

    def _reduced_axes(self, write: Write) -> list[int]:
        strides = write.access.strides
        return [axis for axis in self._outer if constant_product([strides[axis]]) == 0]

    def _elements_a_round(self, work: int | None, threads: int) -> int:
        """Enough to keep memory busy, but no more than there is work for, or than compiles quickly."""
        loaded = sum(_itemsize(e.result) for e in elements_of(self.kernel) if isinstance(e, Read | Gather))
        most = 1 if self.weight > 400 else 2 if self.weight > 150 else 4 if loaded > (48 if work else 16) else 8
        length = constant_product(self.kernel.extents[-1:])
        if length is None:
            return most
        least = 1
        if self._keeps and length <= longest_kept_row(self.kernel, threads):
            least = power_of_two(-(-length // threads))
        plenty = most if work is None else power_of_two(-(-work // (self._blocks * threads)))
        return max(least, min(most, plenty, power_of_two(-(-length // 32)) if length > 32 else 4, power_of_two(length)))

    def render(self) -> tuple[str, str]:
        """The function's parameters and body. It returns each thread's share of the kernel's results."""
        out, name, kernel = self._out, self._names, self.kernel
        parameters = [f"{c_type(value.kind)} {name(value)}" for value in kernel.parameters]
        kept = [axis for axis in self._outer if axis not in self._folded]
        out(f"constexpr int EACH = {self._each};")
        out(f"const i64 n = {name(kernel.extents[-1])}, rows = {self._size(kept)}, folds = {self._size(self._folded)};")
        for total in self.totals:
            self._start(total)
        shares = ", ".join(f"bits_as<u64>({name(total.result)}_sum)" for total in self.totals)
        out(f"if (rows == 0 || folds == 0{'' if self._by_rows else ' || n == 0'}) return {{{shares}}};")
        self._divide()
        out("const i64 items = splits * rows * segments;")
        with out.braces("for (i64 lead = seat.first; lead < items; lead += seat.teams)"):
            out("i64 rest = lead + seat.place;", "const i64 segment = peel(rest, segments);")
            out(f"const i64 row = {'peel(rest, rows), split = rest' if self._split else 'rest, split = 0'};")
            self._indices("row", kept)
            with out.braces("for (i64 folded = 0; folded < folds; folded += splits)"):
                out("const i64 fold = folded + split;", "const bool live = lead + seat.place < items && fold < folds;")
                if not self._by_rows:  # Then no barrier needs a team that has nothing to do.
                    out("if (!live) break;")
                self._indices("fold", self._folded)
                out(*(f"{c_type(value.kind)} {name(value)}[EACH];" for value in self._arrays))
                for number in range(len(kernel.sweeps)):
                    self._sweep(number)
        if self._split:
            with out.braces("if (splits > 1)"):
                out("grid_barrier();")
                for write in self._split:
                    self._gather_partials(write, kept)
        out(f"return {{{shares}}};")
        return ", ".join(["Crew crew", *(["char* scratch"] if self._split else []), *parameters]), str(out)

    @staticmethod
    def accumulator(total: Reduce) -> str:
        # A thread adds its elements one after another, which in float32 would be far worse than a pairwise sum.
        return "f64" if total.combine == "add" and total.result.kind == np.float32 else c_type(total.result.kind)

    def _size(self, axes: Iterable[int]) -> str:
        return " * ".join(self._names(self.kernel.extents[axis]) for axis in axes) or "1"

    def _divide(self) -> None:
        out = self._out
        team = f"covering_team(n, EACH, {'THREADS' if self._keeps else 32})"
        if self._by_rows:
            # A constant number of blocks lets the compiler fold the team's size into every address.
            blocks = "crew.blocks" if constant_product(self.kernel.extents) is None else self._blocks
            team = f"row_team(crew, {blocks}, rows{' * folds' if self._split else ''}, n, {team})"
        out(f"const int team = {team};", "const Seat seat(crew, team);")
        out(f"const i64 span = (i64)team * EACH, segments = {'1' if self._by_rows else 'ceil_div(n, span)'};")
        # Where rounds are known to be whole, their elements need no test each.
        out(f"const bool whole = {'false' if constant_product(self.kernel.extents[-1:]) is None else 'n % span == 0'};")
        if self._split:
            room = f"{PARTIALS} / (rows * maximum<i64>(n, 1))"
            out(f"const i64 most = minimum(folds / 4, minimum(seat.teams / (rows * segments), {room}));")
            out("const i64 splits = maximum<i64>(most, 1);")
        else:
            out("const i64 splits = 1;")

    def _indices(self, position: str, axes: list[int]) -> None:
        if axes:
            peeled = [f"i{axis} = peel(rest, {self._names(self.kernel.extents[axis])})" for axis in reversed(axes[1:])]
            self._out(f"rest = {position};", f"const i64 {', '.join([*peeled, f'i{axes[0]} = rest'])};")

    def _start(self, total: Reduce) -> None:
        start = identity(total.combine, total.result.kind)
        self._out(f"{self.accumulator(total)} {self._names(total.result)}_sum = {start};")

    def _name(self, value: Value) -> str:
        return f"{self._names(value)}[u]" if value in self._arrays else self._names(value)

    def _address(self, access: Access, axes: Iterable[int], along_row: bool) -> str:
        # In this form, all but one addition is shared by the elements of a round.
        steps = [(f"i{axis} * {{}}", access.strides[axis]) for axis in axes]
        steps += [("first * {0} + u * (team * {0})", access.strides[-1])] * along_row
        terms = [term.format(self._name(step)) for term, step in steps if constant_product([step]) != 0]
        return " + ".join([self._name(access.pointer), *terms])

    def _value(self, element: _Valued, along_row: bool) -> str:
        guard = "inside" if along_row else "live"
        if isinstance(element, Compute):
            value = expression(element, self._name)
            return value if may_move(element) else f"{guard} ? {value} : 0"
        if isinstance(element, Position):
            return f"i{element.axis}" if element.axis in self._outer else "j"
        if isinstance(element, Read):
            address = self._address(element.access, self._outer, along_row)
        else:
            address = f"{self._name(element.pointer)} + {self._name(element.offset)}"
        kind = c_type(element.result.kind)
        return f"{guard} ? load<{kind}>({address}) : {kind}{{}}"

    def _sweep(self, number: int) -> None:
        out, name, sweep = self._out, self._names, self.kernel.sweeps[number]
        reductions = [element for element in sweep.body if isinstance(element, Reduce)]
        for total in reductions:
            if total.per_row:
                self._start(total)
        loop = "for (i64 start = 0; start < n; start += span)"
        with out.braces(loop if self._by_rows else ""):
            if not self._by_rows:
                out("const i64 start = segment * span;")
            out("const i64 first = start + seat.lane;", "const int left = within_int(n - first);")
            if kept := kept_for(self.kernel, number):
                with out.braces("if (n > span)"):  # The row took several rounds, so the registers hold only the last.
                    self._round(self._behind(kept))
            for total in reductions:
                part = f"{c_type(total.result.kind)} {name(total.result)}_part"
                out(f"{part} = {identity(total.combine, total.result.kind)};")
            for stage in _stages(sweep.body, self._bases):
                self._round(stage)
            for total in reductions:
                out(self._accumulate(total, f"{name(total.result)}_part"))
        for total in reductions:
            if total.per_row:
                kind, result = c_type(total.result.kind), name(total.result)
                start = identity(total.combine, total.result.kind)
                out(f"const {kind} {result} = reduce<{COMBINERS[total.combine]}, {kind}>(team, {result}_sum, {start});")
        self._after(sweep.after)

    def _behind(self, values: Iterable[Value]) -> list[Element]:
        """The elements that compute these values, in order."""
        needed = set(values)
        for value, element in reversed(self._arrays.items()):
            if value in needed:
                needed.update(uses(element))
        return [element for value, element in self._arrays.items() if value in needed]

    def _accumulate(self, total: Reduce, value: str) -> str:
        variable = f"{self._names(total.result)}_sum"
        return f"{variable} = {COMBINERS[total.combine]}::combine<{self.accumulator(total)}>({variable}, {value});"

    @contextmanager
    def _each_element(self) -> Iterator[None]:
        self._out("#pragma unroll")
        with self._out.braces("for (int u = 0; u < EACH; u++)"):
            self._out("const i64 j = first + u * team;", "const bool inside = live && (whole || u * team < left);")
            yield

    def _round(self, elements: list[Element]) -> None:
        out = self._out
        writes = [element for element in elements if isinstance(element, Write)]
        reads = [element for element in elements if isinstance(element, Read)]
        combining = {write: f"old{self.writes.index(write)}" for write in writes if write.combine}
        out(*(f"{c_type(write.value.kind)} {old}[EACH];" for write, old in combining.items()))
        if reads or combining:
            with self._each_element():
                out(*(f"{self._name(read.result)} = {self._value(read, True)};" for read in reads))
                out(*(f"if (inside) {old}[u] = {self._so_far(write, True)};" for write, old in combining.items()))
        with self._each_element():
            for element in elements:
                if isinstance(element, Reduce):
                    part, combiner = f"{self._names(element.result)}_part", COMBINERS[element.combine]
                    out(f"if (inside) {part} = {combiner}::combine({part}, {self._name(element.value)});")
                elif isinstance(element, Compute | Position | Gather):
                    out(f"{self._name(element.result)} = {self._value(element, True)};")
        if writes:
            with self._each_element():
                out(*(f"if (inside) {self._store(write, f'{combining.get(write)}[u]', True)}" for write in writes))

    def _after(self, elements: list[Element]) -> None:
        """Every thread of the team computes what holds for the row, and the first one writes it."""
        out = self._out
        for element in elements:
            if isinstance(element, Reduce):
                out(f"if (live && seat.lane == 0) {self._accumulate(element, self._name(element.value))}")
            elif isinstance(element, Write):
                rereads = any(isinstance(e, Read | Gather) for sweep in self.kernel.sweeps for e in sweep.after)
                barrier = ["team_barrier(team);"] * rereads
                store = self._store(element, self._so_far(element, False) if element.combine else "", False)
                out(*barrier, f"if (live && seat.lane == 0) {store}", *barrier)
            else:
                assert isinstance(element, _Valued)
                out(
                    f"const {c_type(element.result.kind)} {self._name(element.result)} = {self._value(element, False)};"
                )

    def _partial(self, write: Write, position: str) -> str:
        return f"scratch + {self._split.index(write) * PARTIALS * 8} + ({position}) * {_itemsize(write.value)}"

    def _destination(self, write: Write, along_row: bool) -> str:
        address = self._address(write.access, self._outer, along_row)
        if write not in self._split:
            return address
        position = "(split * rows + row) * n + j" if along_row else "split * rows + row"
        return f"splits > 1 ? {self._partial(write, position)} : {address}"

    def _so_far(self, write: Write, along_row: bool) -> str:
        assert write.combine is not None
        value = f"load<{c_type(write.value.kind)}>({self._destination(write, along_row)})"
        start = identity(write.combine, write.value.kind)
        return f"splits > 1 && fold == split ? {start} : {value}" if write in self._split else value

    def _store(self, write: Write, old: str, along_row: bool) -> str:
        kind, value = c_type(write.value.kind), self._name(write.value)
        if write.combine:
            value = f"{COMBINERS[write.combine]}::combine<{kind}>({old}, {value})"
        return f"store<{kind}>({self._destination(write, along_row)}, {value});"

    def _gather_partials(self, write: Write, kept: list[int]) -> None:
        assert write.combine is not None
        out, kind, combiner = self._out, c_type(write.value.kind), COMBINERS[write.combine]
        along_row = any(write in sweep.body for sweep in self.kernel.sweeps)
        with out.braces():
            out(f"const i64 width = {'n' if along_row else '1'}, places = rows * width;")
            out("const int team = row_team(crew, crew.blocks, places, splits, 1);", "const Seat seat(crew, team);")
            with out.braces("for (i64 lead = seat.first; lead < places; lead += seat.teams)"):
                out("const i64 place = lead + seat.place, count = place < places ? splits : 0;")
                out(f"const {kind} start = {identity(write.combine, write.value.kind)};", f"{kind} total = start;")
                out("#pragma unroll 8", "for (i64 split = seat.lane; split < count; split += team)")
                partial = self._partial(write, "split * places + place")
                out(f"    total = {combiner}::combine(total, load<{kind}>({partial}));")
                out(f"total = reduce<{combiner}>(team, total, start);", "i64 rest = place;")
                out("const i64 first = peel(rest, width), row = rest, u = 0;")
                self._indices("row", kept)
                out(f"char* address = {self._address(write.access, kept, along_row)};")
                out(f"if (seat.lane == 0 && count) store(address, {combiner}::combine(load<{kind}>(address), total));")


def _stages(body: list[Element], bases: Mapping[Value, Value]) -> Iterator[list[Element]]:
    """Cuts a body wherever it may read what it has written. Fusion allows that only through one array."""
    stage: list[Element] = []
    for element in body:
        if isinstance(element, Read) or (isinstance(element, Write) and element.combine):
            written = [bases.get(earlier.access.pointer) for earlier in stage if isinstance(earlier, Write)]
            if bases.get(element.access.pointer) in written:
                yield stage
                stage = []
        stage.append(element)
    yield stage
