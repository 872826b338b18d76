"""The objects that only library calls look into: random generators with their parts, and strings made at run time."""

from __future__ import annotations

import operator
import random

import numpy as np

from anfray.boundary.classes import is_generator_class, is_in
from anfray.boundary.schema import Form
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.library.numpy import random as numpy_random
from anfray.frontend.library.registry import Rule
from anfray.frontend.values.base import RunTime, Value, kind_of_class
from anfray.frontend.values.queries import is_scalar, is_structure
from anfray.frontend.values.text import AnyString
from anfray.frontend.values.types import object_type
from anfray.ir.terms import Int
from anfray.ir.types import BOOL, ObjectType

# The last is the base class, which stands for those of other packages.
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64", "BitGenerator")


@kind_of_class(where=lambda cls: is_in(cls.__module__, "numpy.random"))
class RandomObject(RunTime):
    def attribute(self, b: Builder, name: str) -> Value:
        if name != "bit_generator" or self.python_class is not np.random.Generator:
            return super().attribute(b, name)
        forms = [ObjectType(getattr(np.random, each)) for each in _BIT_GENERATORS]
        return call_python(b, "Generator.bit_generator", getattr, [self, name], forms=forms, aliases=True)

    def method_rule(self, name: str) -> tuple[Rule | None, str]:
        rule, label = super().method_rule(name)
        return numpy_random.RULES.get(name) if is_generator_class(self.python_class) else rule, label

    def item_form(self, b: Builder) -> Form:
        return object_type(self)


@kind_of_class(random.Random)
class StandardGenerator(RunTime):
    def method_rule(self, name: str) -> tuple[Rule | None, str]:
        return super().method_rule(name)[0], "random.Random"

    def item_form(self, b: Builder) -> Form:
        return object_type(self)


@kind_of_class(str)
class RuntimeString(AnyString, RunTime):
    def get_item(self, b: Builder, index: Value) -> Value:
        if not is_scalar(index) and not is_structure(index, slice):
            return super().get_item(b, index)
        return call_python(b, "str.__getitem__", operator.getitem, [self, index], forms=[object_type(self)])

    def truth(self, b: Builder) -> Int:
        is_filled: Int = call_python(b, "str.__ne__", operator.ne, [self, ""], forms=[BOOL])
        return is_filled

    def item_form(self, b: Builder) -> Form:
        return object_type(self)
