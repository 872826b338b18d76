"""What library calls make, such as a sparse matrix or a random generator. Only other library calls look into it."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from anfray.boundary.schema import Form
from anfray.boundary.structure import MISSING, BuiltinMethod
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.fallback import samples
from anfray.frontend.fallback.probe import call_on_object
from anfray.frontend.library.calls import call_builtin_method
from anfray.frontend.values.base import Precedence, RunTime, Value, kind_of_class, structure
from anfray.frontend.values.operators import Operator
from anfray.frontend.values.text import AnyString
from anfray.frontend.values.types import object_type
from anfray.ir.terms import Int
from anfray.ir.types import SCALAR_TYPES


@kind_of_class(where=lambda cls: cls not in (list, np.ndarray, *SCALAR_TYPES))
class LibraryObject(RunTime):
    precedence = Precedence.LIBRARY

    @property
    def is_of_a_library(self) -> bool:
        return True

    def attribute(self, b: Builder, name: str) -> Value:
        if callable(getattr(self.python_class, name, None)):
            return structure(BuiltinMethod, (self,), name)
        is_there = hasattr(samples.of_object(b, object_type(self)), name)
        return call_on_object(b, getattr, self, name) if is_there else MISSING

    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        return call_builtin_method(b, self, "__call__", args, kwargs)

    def get_item(self, b: Builder, index: Value) -> Value:
        return call_on_object(b, operator.getitem, self, index)

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        call_on_object(b, operator.setitem, self, index, value)

    def open(self, b: Builder) -> Value:
        if not issubclass(self.python_class, tuple):
            return super().open(b)
        return tuple(self.get_item(b, i) for i in range(len(samples.of_object(b, object_type(self)))))

    def truth(self, b: Builder) -> Int:
        found: Int = call_on_object(b, bool, self)
        return found

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        return call_on_object(b, op.function, *operands)

    def operate_in_place(self, b: Builder, op: Operator, operand: Value) -> Value:
        return call_on_object(b, getattr(operator, f"i{op.name}"), self, operand)

    def item_form(self, b: Builder) -> Form:
        return object_type(self)


@kind_of_class(str)
class RuntimeString(AnyString, LibraryObject):
    pass
