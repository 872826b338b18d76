"""The results of a library call, which has one of several forms."""

from __future__ import annotations

from collections.abc import Sequence

from anfray.backends.cpu.codegen.types import I64
from anfray.backends.cpu.natives.step import NativeStep, Parts, part_types
from anfray.backends.cpu.support.objects import external
from anfray.boundary.schema import Form
from anfray.boundary.structure import leaves_of
from anfray.ir.types import INT, ArrayType, Type


class Outcome:
    """Each path `give`s the leaves of one form, and `results` joins the paths. Those of the other forms are dead."""

    def __init__(self, s: NativeStep) -> None:
        self._f, self._types = s.f, s.result_types
        self.forms: Sequence[Form] = s.step.attrs["call"].forms
        self._variables = [list(map(s.f.variable, part_types(type_))) for type_ in self._types]
        self._end = s.f.label()

    def give(self, case: int, leaves: Sequence[Parts] = ()) -> None:
        results = [Parts(INT, (self._f.const(I64, case),))] * (len(self.forms) != 1)
        for number, form in enumerate(self.forms):
            results += leaves if number == case else map(self._dead, leaves_of(form))
        self.give_all(results)

    def _dead(self, type_: Type) -> Parts:
        values = [self._f.const(part, 0) for part in part_types(type_)]
        if isinstance(type_, ArrayType):
            values[1] = external(self._f, "anfray.dead")
        return Parts(type_, tuple(values))

    def give_all(self, results: Sequence[Parts]) -> None:
        for variables, result in zip(self._variables, results, strict=True):
            for variable, value in zip(variables, result.values, strict=True):
                variable.set(value)
        self._f.jump(self._end)

    def results(self) -> list[Parts]:
        self._f.terminate("unreachable")
        self._f.place(self._end)
        pairs = zip(self._types, self._variables, strict=True)
        return [Parts(type_, tuple(variable.get() for variable in variables)) for type_, variables in pairs]
