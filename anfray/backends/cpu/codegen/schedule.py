"""Decides how a kernel runs: which values are vectors, how wide they are, and which axis threads share."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from anfray.backends.cpu import host, math
from anfray.backends.cpu.codegen import radii, scalars
from anfray.kernels import loop_ir
from anfray.kernels.nests import defines

ALIGNED_FROM = 8  # Vectors in a row.
CYCLES_FOR_A_TRIP = 2  # Of a fold, and to start one.
_MAX_LANES = 64
_FEW_ELEMENTS = 8
_LONG_ROW = 256
_CUT_FROM = 256  # A shorter axis of constant length keeps its constant bounds.
_CACHE_LINE = 64
_LINES_IN_CACHE = 512
_CROWDING_PITCH = 1024  # Lines that lie a multiple of this apart compete for a few places in the cache.
SHORT_ROW = 4  # Rows up to this long are scalar code: part of a vector is slow to store and then load.


def known(value: loop_ir.Value) -> int | None:
    return int(value.value) if isinstance(value, loop_ir.Const) else None


def operands(element: loop_ir.Element) -> tuple[loop_ir.Value, ...]:
    """The values that it computes with, as opposed to those that place an access."""
    if isinstance(element, loop_ir.Compute):
        return element.args
    if isinstance(element, loop_ir.Gather):
        return element.pointer, element.offset
    if isinstance(element, loop_ir.Tally):
        return element.offset, element.value
    return (element.value,) if isinstance(element, loop_ir.Write | loop_ir.Reduce) else ()


def size_of(value: loop_ir.Value) -> int:
    return scalars.type_of_kind(value.kind).size


def _is_float(value: loop_ir.Value) -> bool:
    return scalars.type_of_kind(value.kind).kind == "f"


def _is_heavy(elements: Iterable[loop_ir.Element]) -> bool:
    return any(isinstance(element, loop_ir.Compute) and element.op in math.OPS for element in elements)


def subject(element: loop_ir.Element) -> loop_ir.Value:
    """The value that it makes or writes."""
    return element.value if isinstance(element, loop_ir.Write | loop_ir.Tally) else defines(element)[0]


@dataclass(frozen=True)
class Widths:
    """The lanes of one sweep's loops."""

    main: int  # Several registers' worth where that gives a reduction independent chains.
    general: int  # For the tail and for unusual strides. With more than one lane, the loop is masked.


class Tiling(NamedTuple):
    """For accesses that cross the rows in memory: a few positions of a row are taken down another axis at a time."""

    axis: int
    width: int  # Positions of the row.
    height: int | None  # Positions of the other axis, if not all.


class KernelSchedule:
    def __init__(self, kernel: loop_ir.Kernel) -> None:
        self.kernel = kernel
        self.inner = len(kernel.extents) - 1
        self.length = known(kernel.extents[-1])
        # Values that differ along a row, and what defines them.
        self.varying: dict[loop_ir.Value, loop_ir.Element] = {}
        # For each sweep, the varying values that it has from earlier ones.
        self.borrowed: list[list[loop_ir.Value]] = []
        for sweep in kernel.sweeps:
            used = dict.fromkeys(value for element in sweep.body for value in operands(element))
            self.borrowed.append([value for value in used if value in self.varying])
            for element in sweep.body:
                if not isinstance(element, loop_ir.Write | loop_ir.Reduce | loop_ir.Tally) and self.varies(element):
                    self.varying |= dict.fromkeys(defines(element), element)
        self.folds = [element for element in self.elements() if isinstance(element, loop_ir.Fold)]
        self.tallies = [element for element in self.elements() if isinstance(element, loop_ir.Tally)]
        self.pairs = self._pairs()
        self.kept = [value for value in self.varying if self._needs_keeping(value)]
        self.counted = self._counted()
        self.radii = {key: square for key, square in radii.only_compared(kernel.sweeps).items() if key in self.varying}
        self.widths = [self._widths(number) for number in range(len(kernel.sweeps))]
        self.tiling = self._tiling()
        self.split = self._split_axis()
        # The other axes that a very long launch may do in parts, one after another. A row is fastest whole.
        lengths = {axis: known(extent) for axis, extent in enumerate(kernel.extents[:-1]) if axis != self.split}
        self.cut = [axis for axis, length in lengths.items() if length is None or length >= _CUT_FROM]

    def elements(self) -> Iterator[loop_ir.Element]:
        for sweep in self.kernel.sweeps:
            yield from sweep.body
            yield from sweep.after

    def varies(self, element: loop_ir.Element) -> bool:
        """Whether an element of a body runs at each position. The others run once for the row, before it."""
        if self.length == 1 and isinstance(element, loop_ir.Read | loop_ir.Gather):
            return True  # It may follow a write to the same place.
        if isinstance(element, loop_ir.Read):
            return known(element.access.strides[-1]) != 0
        if isinstance(element, loop_ir.Position):
            return element.axis == self.inner
        acts = isinstance(element, loop_ir.Write | loop_ir.Reduce | loop_ir.Tally | loop_ir.Fold)
        return acts or any(arg in self.varying for arg in operands(element))

    def _pairs(self) -> dict[loop_ir.Element, loop_ir.Element]:
        """Each access to real parts, and the one to their imaginary parts that follows it at once."""
        return {
            first: second
            for sweep in self.kernel.sweeps
            for first, second in itertools.pairwise(sweep.body)
            if isinstance(first, loop_ir.Read | loop_ir.Write) and isinstance(second, type(first))
            if self.kernel.partners.get(first.access.pointer) is second.access.pointer
            if first.access.strides == second.access.strides and subject(first).kind == subject(second).kind
            if not any(getattr(each, "combine", None) for each in (first, second))
            if (stride := known(first.access.strides[-1])) is None or abs(stride) >= 2 * size_of(subject(first))
        }

    def unit_stride(self, access: loop_ir.Read | loop_ir.Write) -> int:
        """Its stride along a row that has no gaps."""
        return size_of(subject(access)) * (2 if access in self.pairs or access in self.pairs.values() else 1)

    def _tiling(self) -> Tiling | None:
        sweep, *later = self.kernel.sweeps
        if later or sweep.after or self.folds or any(isinstance(each, loop_ir.Reduce) for each in sweep.body):
            return None
        lanes = self.widths[0].main
        accesses = [each for each in sweep.body if isinstance(each, loop_ir.Read | loop_ir.Write)]
        if self.stays_in_place:
            return Tiling(0, _MAX_LANES, None)
        if self.kernel.in_order:
            pitches = (known(each.access.strides[-1]) for each in accesses)
            may_crowd = any(pitch is None or (pitch and pitch % _CROWDING_PITCH == 0) for pitch in pitches)
            return Tiling(0, (4 if may_crowd else 8) * (1 + self.is_heavy), None)
        if any(getattr(each, "combine", None) for each in accesses):
            return None
        for each in accesses:
            *across, along = (None if (size := known(x)) is None else abs(size) for x in each.access.strides)
            dense = [axis for axis, stride in enumerate(across) if stride and stride <= 2 * size_of(subject(each))]
            if not dense or (along is not None and along < _CACHE_LINE):
                continue
            if along is not None and along % _CROWDING_PITCH == 0 and (self.length or 64) >= 64:
                return Tiling(dense[0], max(lanes, 8), 64)
            if self.length is None or self.length > _LINES_IN_CACHE:
                return Tiling(dense[0], 64, 64)
        return None

    def as_run(self, gather: loop_ir.Gather) -> tuple[loop_ir.Value, loop_ir.Value] | None:
        """The first offset and the stride, if it just walks along a row, as when whole rows are picked by index."""
        if gather.pointer in self.varying:
            return None
        first, steps = self._split_off("add", gather.offset, 0)
        stride, position = self._split_off("mul", steps, 1)
        return (first, stride) if isinstance(self.varying.get(position), loop_ir.Position) else None

    def _split_off(self, op: str, value: loop_ir.Value, neutral: int) -> tuple[loop_ir.Value, loop_ir.Value]:
        """`value` as op(something that holds for the whole row, the rest)."""
        definition = self.varying.get(value)
        if isinstance(definition, loop_ir.Compute) and definition.op == op:
            uniform, rest = sorted(definition.args, key=self.varying.__contains__)
            if uniform not in self.varying:
                return uniform, rest
        return loop_ir.Const(value.kind, neutral), value

    def _needs_keeping(self, value: loop_ir.Value) -> bool:
        """Whether it goes in a row of scratch memory for a later sweep, which otherwise reads or counts it again."""
        if not any(value in borrowed for borrowed in self.borrowed):
            return False
        if isinstance(self.varying[value], loop_ir.Read):
            *early, _ = self.kernel.sweeps
            return any(isinstance(element, loop_ir.Write) for sweep in early for element in (*sweep.body, *sweep.after))
        return not isinstance(self.varying[value], loop_ir.Position)

    def _counted(self) -> set[loop_ir.Value]:
        """Bools that are widened only to be added up. They stay bools, and the true lanes of a vector are counted."""
        users = Counter(value for element in self.elements() for value in operands(element))
        sums = (e.value for e in self.elements() if isinstance(e, loop_ir.Reduce) and e.combine == "add")
        return {
            value
            for value in sums
            if isinstance(cast := self.varying.get(value), loop_ir.Compute) and cast.op == "cast"
            if cast.args[0].kind == "bool" and value.kind == "int64" and users[value] == 1
            if not any(value in borrowed for borrowed in self.borrowed)
        }

    def _vector_elements(self, number: int) -> list[loop_ir.Element]:
        return [element for element in self.kernel.sweeps[number].body if self.varies(element)]

    def _widths(self, number: int) -> Widths:
        elements, processor = self._vector_elements(number), host.processor()
        elements = [e for e in elements if self.counted.isdisjoint((subject(e), *operands(e)))]
        values = [*map(subject, elements), *self.borrowed[number]]
        heavy = _is_heavy(elements)
        if self.length is not None and self.length <= (1 if heavy else SHORT_ROW):
            return Widths(1, 1)
        divisions = [e for e in elements if isinstance(e, loop_ir.Compute) and e.op in ("quot", "rem")]
        if not heavy and any(size_of(division.result) == 8 for division in divisions):
            return Widths(1, 1)  # Vectors have no such instruction, and taking their lanes apart is slow.
        lanes = processor.vector_bytes // max(map(size_of, values), default=8)
        while self.length is not None and lanes >= 2 * self.length:
            lanes //= 2
        main = lanes
        if not heavy and any(isinstance(element, loop_ir.Reduce) for element in elements):
            main = min(_MAX_LANES, lanes * (4 if len(elements) <= 6 else 2 if len(elements) <= 24 else 1))
            while self.length is not None and main > max(lanes, self.length // 2):
                main //= 2
        if heavy:
            main = lanes * self._side_by_side(elements)
        if self.tallies and not heavy:  # Finding a bin is one long chain, so several vectors do it side by side.
            main = min(_MAX_LANES, lanes * 4)
        if not heavy and any(isinstance(element, loop_ir.Write) and element.combine for element in elements):
            # The next row loads what this one stores, which is slow after a masked store.
            while self.length is not None and lanes > self.length:
                lanes //= 2
            return Widths(lanes, 1)
        accessed = [size_of(subject(each)) for each in elements if isinstance(each, loop_ir.Read | loop_ir.Write)]
        # Without masked instructions a heavy tail is still a vector, so that its lanes get the same bits as the rest.
        maskable = heavy or min(accessed, default=8) >= processor.smallest_masked
        return Widths(main, lanes if maskable else 1)

    def _side_by_side(self, elements: list[loop_ir.Element]) -> int:
        """How many vectors go through a heavy sweep together, since one alone is a long chain of waits.

        It takes longer to compile, so it is for kernels that are known to be large. Wide masks are slow.
        """
        size = prod(known(extent) or _LONG_ROW for extent in self.kernel.extents)
        functions = sum(_is_heavy([element]) for element in elements)
        is_plain = len(elements) <= 24 and not any(subject(element).kind == "bool" for element in elements)
        is_large = (self.length or 0) >= _LONG_ROW and size >= _LONG_ROW**2 and not self.kernel.in_order
        return max(1, 4 // functions**2) if is_plain and is_large and host.processor().vector_bytes == 32 else 1

    def fetched_during(self, number: int) -> list[tuple[loop_ir.Read | loop_ir.Write, int]]:
        """What a heavy sweep prefetches, so that memory works meanwhile: accesses, and how many rows ahead.

        The first such sweep has the writes of later ones, and the last has the next row of the reads.
        """
        sweeps = self.kernel.sweeps
        heavy = [each for each in range(len(sweeps)) if _is_heavy(self._vector_elements(each))]
        if len(sweeps) < 2 or self.inner == 0 or number not in heavy:
            return []
        writes = (x for sweep in sweeps[number + 1 :] for x in sweep.body if isinstance(x, loop_ir.Write))
        reads = (x for x in sweeps[0].body if isinstance(x, loop_ir.Read) and known(x.access.strides[-2]) != 0)
        found: list[tuple[loop_ir.Read | loop_ir.Write, int]] = [(x, 0) for x in writes if number == heavy[0]]
        found += [(x, 1) for x in reads if number == heavy[-1]]
        return [(x, ahead) for x, ahead in found if known(x.access.strides[-1]) == size_of(subject(x))]

    def unrolled(self, body: list[loop_ir.Element], lanes: int) -> int:
        """The lanes of a loop ahead of the main one, where a trip does so little that its count and branch matter."""
        accesses = [element for element in body if isinstance(element, loop_ir.Read | loop_ir.Write)]
        computes = [element for element in body if isinstance(element, loop_ir.Compute)]
        is_light = len(accesses) + len(computes) == len(body) <= _FEW_ELEMENTS and not _is_heavy(body)
        is_dense = all(known(each.access.strides[-1]) in (None, self.unit_stride(each)) for each in accesses)
        return min(4 * lanes, max(lanes, _MAX_LANES)) if is_light and is_dense and not self.kept else lanes

    def only_home(self, total: loop_ir.Value) -> loop_ir.Write | None:
        """The write of a fold's total, if the fold may as well store it there: nothing else here uses that array."""
        accesses = [element for element in self.elements() if isinstance(element, loop_ir.Read | loop_ir.Write)]
        pointers = Counter(each.access.pointer for each in accesses)
        writes = (each for each in accesses if isinstance(each, loop_ir.Write) and each.value is total)
        dense = (each for each in writes if each.combine is None and known(each.access.strides[-1]) == size_of(total))
        return next((each for each in dense if pointers[each.access.pointer] == 1), None)

    def anchor(self, body: list[loop_ir.Element]) -> loop_ir.Write | None:
        """The write that is worth aligning the main loop to, if any.

        Not where floats are added or multiplied together, as their rounding would then depend on an address.
        """
        writes = [
            e for e in body if isinstance(e, loop_ir.Write) and known(e.access.strides[-1]) in (None, size_of(e.value))
        ]
        if (
            not writes
            or self.pairs
            or self.kept
            or self.folds
            or self.tallies
            or self.kernel.in_order
            or _is_heavy(body)
        ):
            return None
        if any(isinstance(e, loop_ir.Reduce) and e.combine in ("add", "mul") and _is_float(e.value) for e in body):
            return None
        row_bytes = None if self.length is None else self.length * size_of(writes[0].value)
        return writes[0] if row_bytes is None or row_bytes >= ALIGNED_FROM * host.processor().vector_bytes else None

    def _split_axis(self) -> int | None:
        """The axis whose pieces may run at once: the slowest of those that are long enough to share."""
        if self.kernel.in_order:
            return self.inner
        candidates = list(range(self.inner))
        sweep, *later = self.kernel.sweeps
        if not later and not sweep.after and not any(isinstance(e, loop_ir.Reduce) and e.per_row for e in sweep.body):
            candidates.append(self.inner)
        writes = [element for element in self.elements() if isinstance(element, loop_ir.Write)]
        candidates = [axis for axis in candidates if all(known(w.access.strides[axis]) != 0 for w in writes)]

        def length(axis: int) -> int:
            extent = known(self.kernel.extents[axis])
            return 16 if extent is None else min(extent, 16)

        return max(candidates, key=length, default=None)

    @property
    def is_heavy(self) -> bool:
        return _is_heavy(self.varying.values())

    @property
    def is_short(self) -> bool:
        """Whether it is so little code that a loop may as well hold it as call it."""
        elements = list(self.elements())
        return self.inner == 0 and len(elements) <= 2 * _FEW_ELEMENTS and not self.folds and not _is_heavy(elements)

    @property
    def stays_in_place(self) -> bool:
        """Whether it is in order, and each position uses the same elements on every trip."""
        accesses = (each for each in self.elements() if isinstance(each, loop_ir.Read | loop_ir.Write))
        return self.kernel.in_order and all(known(x.access.strides[0]) == 0 for x in accesses if self.varies(x))

    @property
    def may_have_short_rows(self) -> bool:
        """Whether it needs a scalar version too, for when its many rows turn out to be short."""
        return self.length is None and self.inner > 0 and not self.tiling and not self.is_heavy

    @property
    def grain(self) -> int:
        """Pieces of the split axis are multiples of this, so that parts of a row are whole vectors and long runs."""
        if self.split != self.inner:
            return 32 if self.tiling and self.tiling.axis == self.split else 1
        if self.stays_in_place:
            return _MAX_LANES
        return 16 if self.folds or self.kernel.in_order else 256  # There, a few positions may be much work.

    def cycles_per_row(self) -> int:
        totals = sum(isinstance(element, loop_ir.Reduce) for sweep in self.kernel.sweeps for element in sweep.body)
        return 4 + 4 * sum(len(sweep.after) for sweep in self.kernel.sweeps) + 12 * totals

    def cycles_per_64(self) -> int:
        """Roughly what 64 positions of a row cost."""
        total = 0
        for number, widths in enumerate(self.widths):
            vectors = 64 // (widths.general if widths.general > 1 else widths.main)
            for element in self._vector_elements(number):
                if isinstance(element, loop_ir.Compute):
                    total += vectors * scalars.cycles(element.op) // 2
                elif isinstance(element, loop_ir.Read | loop_ir.Write):
                    size = size_of(subject(element))
                    total += 2 * size if known(element.access.strides[-1]) in (None, size, 2 * size) else 64
                elif isinstance(element, loop_ir.Gather):
                    total += 2 * size_of(element.result) if self.as_run(element) else 64
                elif isinstance(element, loop_ir.Fold | loop_ir.Tally):
                    total += 64 * CYCLES_FOR_A_TRIP
                else:
                    total += vectors
        return max(total, 1)
