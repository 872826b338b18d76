"""How an item lies in a container's own memory: the leaves of its form, and then which form it has."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I8, I64
from anfray.backends.cpu.containers.requests import normal_form
from anfray.backends.cpu.interop.outcome import Outcome
from anfray.backends.cpu.natives.step import NativeStep, Parts, owners_among, part_types
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support import counting
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, leaves_of
from anfray.ir.types import ArrayType, ScalarType
from anfray.ops.scalar import Message


def _bytes_of(form: Form) -> int:
    return sum(part.size for leaf in leaves_of(form) for part in part_types(leaf))


class Cells:
    def __init__(self, forms: Iterable[Form]) -> None:
        self.forms = list(dict.fromkeys(forms))
        self._tag = max(map(_bytes_of, self.forms), default=0)
        size = max(1, self._tag + (len(self.forms) > 1))
        self.size = size if size <= 2 else size + -size % min(8, 1 << (size - 1).bit_length())
        self.has_owners = any(not isinstance(leaf, ScalarType) for form in self.forms for leaf in leaves_of(form))

    def store(self, cell: LlvmValue, form: Form, leaves: Sequence[Parts]) -> None:
        """Over a cell that holds nothing. It counts as one more holder of each leaf."""
        f, offset = cell.function, 0
        for value in (value for leaf in leaves for value in leaf.values):
            f.store(cell + offset, value)
            offset += value.type.size
        if len(self.forms) > 1:
            f.store(cell + self._tag, f.const(I8, self.forms.index(form)))
        for owner in owners_among(leaves):
            counting.retain(owner)

    def load_whole(self, cell: LlvmValue) -> LlvmValue:
        """All its bytes, as one value."""
        return cell.function.load(I8.vector(self.size) if self.size % WORD else I64.vector(self.size // WORD), cell)

    def cases(self, cell: LlvmValue, among: Iterable[Form] | None = None) -> Iterator[tuple[Form, list[Parts]]]:
        """Each form with its leaves. What is written meanwhile runs only if the cell has that form."""
        f = cell.function
        forms = list(dict.fromkeys(self.forms if among is None else among))
        tag = f.load(I8, cell + self._tag) if len(forms) > 1 else None
        for form in forms:
            with nullcontext() if tag is None else f.when(tag.eq(self.forms.index(form))):
                offset, leaves = 0, []
                for leaf in leaves_of(form):
                    sizes = list(itertools.accumulate((part.size for part in part_types(leaf)), initial=offset))
                    leaves.append(Parts(leaf, tuple(map(f.load, part_types(leaf), (cell + at for at in sizes[:-1])))))
                    offset = sizes[-1]
                yield form, leaves

    def owners(self, cell: LlvmValue) -> Iterator[LlvmValue]:
        for _, leaves in self.cases(cell) if self.has_owners else ():
            yield from owners_among(leaves)

    def release(self, state: LlvmValue, cell: LlvmValue) -> None:
        for owner in self.owners(cell):
            counting.release(state, owner)


def give(s: NativeStep, outcome: Outcome, form: Form, leaves: Sequence[Parts], *, is_taken: bool = False) -> None:
    """An item as the step's result. Unless it is taken from its cell, there is one more holder of it."""
    expected = list(map(normal_form, outcome.forms))
    fitting = [expected.index(form)] if form in expected else [n for n, x in enumerate(expected) if _fits(form, x)]
    if not fitting:  # It shares its layout with another kind, which alone holds such items.
        s.fail_if(s.f.const(BOOL, True), Message(TypeError, "a container has an item that it was not compiled for"))
        return
    for owner in () if is_taken else owners_among(leaves):
        counting.retain(owner)
    outcome.give(fitting[0], leaves)


def _fits(form: Form, expected: Form) -> bool:
    if isinstance(form, Compound) and isinstance(expected, Compound):
        is_alike = form[:2] == expected[:2] and len(form.items) == len(expected.items)
        return is_alike and all(map(_fits, form.items, expected.items))
    if isinstance(form, ArrayType) and isinstance(expected, ArrayType):
        allowed = expected.writable in (form.writable, None, False)
        return allowed and (form.dtype, form.shape, form.packing) == (expected.dtype, expected.shape, expected.packing)
    return form == expected
