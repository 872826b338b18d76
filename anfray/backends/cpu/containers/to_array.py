"""`np.array` of a list that lies in memory of its own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import NoneType
from typing import Any, TypeAlias

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmValue, Operand
from anfray.backends.cpu.codegen.types import BOOL, F64, I64
from anfray.backends.cpu.containers.requests import Request
from anfray.backends.cpu.containers.sequences import Row
from anfray.backends.cpu.interop.outcome import Outcome
from anfray.backends.cpu.natives.step import NativeStep, Parts, load_parts, part_types
from anfray.backends.cpu.routines.views import each_index
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support import ints
from anfray.backends.cpu.support.records import Header, State
from anfray.boundary.containers import containers_in
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed, leaves_of
from anfray.ir.types import FLOAT, INT, ArrayType, DType, ObjectType, ScalarType, array_type
from anfray.ops.python import INT_TOO_LARGE
from anfray.ops.scalar import Message

_RAGGED = Message(
    ValueError, "setting an array element with a sequence. The requested array has an inhomogeneous shape"
)
_TOO_LARGE = Message(OverflowError, INT_TOO_LARGE)
_MOST_DTYPES = 3
_FLOAT64 = np.dtype("float64")

Rows: TypeAlias = Callable[[ObjectType], Row | None]  # The layout of a kind, unless it is real.


class Conversion:
    """Its dtype depends on which items are there. So one pass finds that and the shape, and another fills the array."""

    def __init__(self, request: Request, rows: Rows) -> None:
        self._subject, self._rows, self._forms = request.subject, rows, request.forms
        self._dtypes: dict[DType, int] = {}  # Each with its bit.
        self._ndim = self._axes(request.subject) if request.subject.cls is list else None
        dtype = request.keywords.get("dtype")
        self._asked = dtype.value if isinstance(dtype, Fixed) else ...
        self._is_plain = not request.args and {*request.keywords} == {"dtype", "order"}

    @property
    def is_possible(self) -> bool:
        if not self._is_plain or self._ndim is None or len(self._dtypes) > _MOST_DTYPES:
            return False
        if not isinstance(self._asked, np.dtype | NoneType) or not all(_converts(x, self._asked) for x in self._dtypes):
            return False
        results = set(self._results().values())
        types = {array_type(self._empty, [None]), *(array_type(dtype, [None] * self._ndim) for dtype in results)}
        dtypes = {*self._dtypes, *results}  # Halves and complex numbers can only be moved.
        return types <= {*self._forms} and (len(dtypes) == 1 or all(dtype.char not in "eFD" for dtype in dtypes))

    @property
    def _empty(self) -> DType:
        return self._asked if isinstance(self._asked, np.dtype) else _FLOAT64

    def _axes(self, form: Form, depth: int = 0) -> int | None:
        if isinstance(form, ScalarType | ArrayType):
            self._dtypes.setdefault(form.dtype, 1 << len(self._dtypes))
            return form.ndim
        row = self._rows(form) if isinstance(form, ObjectType) and form.cls is list else None
        is_tuple = isinstance(form, Compound) and issubclass(form.cls, tuple)
        items = row.cells.forms if row else form.items if is_tuple else ()  # type: ignore[union-attr]
        counts = {self._axes(item, depth + 1) for item in items}
        # An empty list inside would have fewer axes than its neighbours.
        if len(counts) != 1 or (count := counts.pop()) is None or (row and depth and count):
            return None
        return count + 1

    def _results(self) -> dict[int, DType]:
        """For each set of bits. It is the empty set only if the list holds nothing but empty lists."""
        row, results = self._rows(self._subject), {}
        for bits in range(not (row and containers_in(row.cells.forms)), 1 << len(self._dtypes)):
            present = [dtype for dtype, bit in self._dtypes.items() if bits & bit]
            results[bits] = np.result_type(*present) if present and self._asked is None else self._empty
        return results

    def write(self, s: NativeStep, subject: Parts) -> list[Parts]:
        f, outcome, ndim = s.f, Outcome(s), self._ndim or 0
        with f.when(Header.length.get(subject.owner).eq(0)):
            type_ = array_type(self._empty, [None])
            outcome.give(self._forms.index(type_), [s.new_array(type_, [0])])
        s.around.use_fuel(Header.length.get(subject.owner))
        dims, bits = [f.variable(I64, -1) for _ in range(ndim)], f.variable(I64, 0)

        def note_length(axis: int, length: Operand) -> None:
            s.fail_if((dims[axis].get() >= 0) & dims[axis].get().ne(length), _RAGGED)
            dims[axis].set(length)

        for axis, leaf in self._walk(self._subject, [subject], 0, note_length):
            assert isinstance(leaf.type, ScalarType | ArrayType)
            bits.set(bits.get() | self._dtypes[leaf.type.dtype])
            for inner, length in enumerate(leaf.view.shape if isinstance(leaf.type, ArrayType) else (), axis):
                note_length(inner, length)
        results = self._results()
        for dtype in dict.fromkeys(results.values()):
            tests = (bits.get().eq(each) for each, its in results.items() if its == dtype)
            with f.when(functools.reduce(operator.or_, tests)):
                type_ = array_type(dtype, [None] * ndim)
                array = s.new_array(type_, [dim.get() for dim in dims])
                self._fill(s, array, subject)
                outcome.give(self._forms.index(type_), [array])
        return outcome.results()

    def _fill(self, s: NativeStep, array: Parts, subject: Parts) -> None:
        f, dtype = subject.owner.function, array.view.dtype
        place = f.variable(array.view.pointer.type, array.view.pointer)

        def put(number: Parts) -> None:
            parts = part_types(ScalarType(dtype))
            for offset, (value, part) in enumerate(zip(number.values, parts, strict=False)):
                f.store(place.get() + offset * part.size, value.to(part))
            place.set(place.get() + dtype.itemsize)

        for _, leaf in self._walk(self._subject, [subject], 0, lambda axis, length: None):
            if isinstance(leaf.type, ScalarType):
                put(self._number(s, leaf.value) if leaf.type == INT else leaf)
                continue
            with each_index(f, leaf.view.shape) as indices:
                put(*load_parts(leaf.view.at(*indices), [ScalarType(leaf.view.dtype)]))

    def _number(self, s: NativeStep, word: LlvmValue) -> Parts:
        """An int as a float if a dtype of floats was asked for, and otherwise as an int64."""
        f, exact = s.f, s.state + State.EXACT
        as_float = self._empty.kind == "f" and self._asked is not None
        number = f.variable(F64, word.to(F64)) if as_float else f.variable(I64, word)
        with f.when(ints.looks_like_a_handle(word), likely=False):
            s.around.pass_on(ints.exactly(s.state, "unpack", word))
            excess, low = f.load(I64, exact), f.load(I64, exact + WORD)
            if as_float:
                s.around.pass_on(ints.exactly(s.state, "float", low, excess))
            s.fail_if(f.load(BOOL, exact + WORD) if as_float else excess.ne(0), _TOO_LARGE)
            number.set(f.load(F64, exact) if as_float else low)
        return Parts(FLOAT if as_float else INT, (number.get(),))

    def _walk(
        self, form: Form, leaves: Sequence[Parts], axis: int, note_length: Callable[[int, Operand], None]
    ) -> Iterator[tuple[int, Parts]]:
        """The numbers and arrays in C order, each with the number of axes above it, inside the loops that reach it."""
        if isinstance(form, Compound):
            note_length(axis, len(form.items))
            remaining = iter(leaves)
            for item in form.items:
                yield from self._walk(item, [next(remaining) for _ in leaves_of(item)], axis + 1, note_length)
        elif isinstance(form, ObjectType) and (row := self._rows(form)):
            note_length(axis, Header.length.get(leaves[0].owner))
            for cell in row.each_cell(leaves[0].owner):
                for item, its_leaves in row.cells.cases(cell):
                    yield from self._walk(item, its_leaves, axis + 1, note_length)
        else:
            yield axis, leaves[0]


def _converts(own: DType, asked: Any) -> bool:
    """Whether C's conversion is NumPy's, and cannot fail."""
    return asked is None or np.can_cast(own, asked) or (own.kind, asked.kind) == ("f", "f")
