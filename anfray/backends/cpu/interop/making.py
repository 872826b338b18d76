"""Making real objects from a program's values, as a reconstruction describes them."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import I32, I64, PTR, VOID
from anfray.backends.cpu.constants import Made
from anfray.backends.cpu.natives.step import Parts, store_parts
from anfray.backends.cpu.signature import WORD, Signature, slot_bytes
from anfray.backends.cpu.support import ints
from anfray.backends.cpu.support.objects import Object, new_reference, none, raised_if
from anfray.backends.cpu.support.records import Owner, State, call
from anfray.boundary.reconstruct import FromValues, Invoke, Pick, Reconstruction, Shared, everything_in
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed, Identity, put_together, with_leaves
from anfray.ir.types import BOOL, COMPLEX, FLOAT, INT, ArrayType, ScalarType


def can_make(reconstruction: Reconstruction) -> bool:
    """Not if one object is in it twice, or if it has a function of the user's."""
    parts = list(everything_in(reconstruction))
    counts = Counter(part.id for part in parts if type(part) is Shared)
    is_plain = all(type(part.detail) in (tuple, NoneType) for part in parts if type(part) is Compound)
    is_plain &= all(type(part.function) is Fixed for part in parts if type(part) is Invoke)
    is_plain &= all(type(part.tag) is FromValues for part in parts if type(part) is Pick)
    return is_plain and max(counts.values(), default=1) == 1 and not any(type(part) is Identity for part in parts)


class Maker:
    """It needs the GIL, and writes into a function that returns a status. What it gives is a new reference."""

    def __init__(self, state: LlvmValue, place_of: Callable[[Any], int]) -> None:
        self.f, self.state, self._place_of = state.function, state, place_of

    def constant(self, value: Any) -> LlvmValue:
        """A borrowed reference."""
        return self.f.load(PTR, State.constants.get(self.state) + WORD * self._place_of(value))

    def new(self, function: str, *args: LlvmValue | int) -> LlvmValue:
        made = call(self.f, function, PTR, *args)
        raised_if(made.eq(0))
        return made

    def drop(self, *references: LlvmValue) -> None:
        for reference in references:
            call(self.f, "Py_DecRef", VOID, reference)

    def in_a_row(self, objects: Sequence[LlvmValue]) -> LlvmValue:
        row = self.f.stack(WORD * len(objects), WORD)
        for number, each in enumerate(objects):
            self.f.store(row + WORD * number, each)
        return row

    def call(self, function: LlvmValue, args: Sequence[LlvmValue], keywords: Sequence[str] = ()) -> LlvmValue:
        """The arguments are borrowed. Null if it raises."""
        names = self.constant(Made(tuple, (tuple(keywords),))) if keywords else self.f.const(PTR, 0)
        return call(self.f, "PyObject_Vectorcall", PTR, function, self.in_a_row(args), len(args) - len(keywords), names)

    def called(self, function: LlvmValue, args: Sequence[LlvmValue], keywords: Sequence[str] = ()) -> LlvmValue:
        """`call`, which takes over the references to the arguments."""
        result = self.call(function, args, keywords)
        self.drop(*args)
        raised_if(result.eq(0))
        return result

    def tuple_of(self, items: Sequence[LlvmValue]) -> LlvmValue:
        """It takes over their references."""
        made = self.new("PyTuple_New", len(items))
        for number, item in enumerate(items):
            self.f.store(made + Object.TUPLE_ITEMS + WORD * number, item)
        return made

    def make(self, reconstruction: Reconstruction, values: Sequence[Parts]) -> LlvmValue:
        f = self.f

        def each(parts: Sequence[Reconstruction]) -> list[LlvmValue]:
            return [self.make(part, values) for part in parts]

        match reconstruction:
            case FromValues(position):
                return self.leaf(values[position])
            case Fixed(value):
                return new_reference(f, self.constant(value))
            case Shared(_, contents):
                return self.make(contents, values)
            case Invoke(Fixed(function), args, keywords):
                return self.called(self.constant(function), each(args), keywords)
            case Pick(FromValues(position), options):
                chosen = f.variable(PTR, 0)
                for case, option in enumerate(options):
                    with f.when(values[position].value.eq(case)):
                        chosen.set(self.make(option, values))
                return chosen.get()
        assert isinstance(reconstruction, Compound), reconstruction
        cls, detail, items = reconstruction
        if cls is slice:
            return self.called(self.constant(slice), each(items))
        made = self.tuple_of(each(items))
        if cls is tuple:
            return made
        if issubclass(cls, tuple):
            return self.called(self.constant(tuple.__new__), [new_reference(f, self.constant(cls)), made])
        if cls is list:
            return self.called(self.constant(list), [made])
        return self.called(self.constant(Made(functools.partial, (put_together, cls, detail))), [made])

    def of_form(self, form: Form, leaves: Sequence[Parts]) -> LlvmValue:
        positions = itertools.count()
        return self.make(with_leaves(form, lambda _: FromValues(next(positions))), leaves)

    def leaf(self, leaf: Parts) -> LlvmValue:
        f, type_ = self.f, leaf.type
        if type_ == FLOAT:
            return self.new("PyFloat_FromDouble", leaf.value)
        if type_ == INT:
            raised_if((made := ints.box(self.state, leaf.value)).eq(0))
            return made
        if type_ == BOOL:
            return self.new("PyBool_FromLong", leaf.value.to(I64))
        if type_ == COMPLEX:
            return self.new("PyComplex_FromDoubles", *leaf.values)
        if isinstance(type_, ScalarType) and type_.dtype != np.bool_:  # NumPy's bools are two single objects.
            made = self.new("PyType_GenericAlloc", self.constant(type_.cls), 0)
            store_parts(made + Object.BYTES, [leaf])
            return made
        if not isinstance(type_, ScalarType | ArrayType):
            is_dead = leaf.owner.eq(0)
            held = f.variable(PTR, none(f))
            with f.when(~is_dead, likely=True):
                held.set(Owner.object.get(leaf.owner))
            return new_reference(f, held.get())
        slots = f.stack(slot_bytes(type_) + WORD, WORD)
        store_parts(slots + WORD, [leaf])
        signature = self.constant(Made(Signature, ((type_,),)))
        raised_if(call(f, "anfray.box", I32, self.state, signature, slots + WORD, slots).ne(0))
        return f.load(PTR, slots)
