"""Generated loops whose statements are placed at random agree with CPython."""

import random
import re
from dataclasses import replace

import pytest

from anfray.vm.teams.projection import Projection

from . import oracle
from .programs import Writer, indented, length


class SpanningWriter(Writer):
    """The function always has a loop, and most of a loop's statements are placed."""

    def main(self, scope):
        lines = super().main(scope)
        scope = replace(scope, variables={**scope.variables, "s": "num"}, result=lines[-1].removeprefix("    return "))
        return [*lines[:-1], *indented(self.pick([self.for_loop, self.while_loop])(scope, 1)), lines[-1]]

    def loop_body(self, header, scope, depth):
        counters = dict.fromkeys(re.findall(r"^for (n\d+)", header), "int")
        inner = replace(scope, variables={**scope.variables, **counters}, in_loop=True)
        forms = [self.pick([self.placed, self.placed, self.statement]) for _ in range(self.pick([2, 3]))]
        return indented([line for form in forms for line in form(inner, depth - 1)])


@pytest.mark.parametrize(
    ("backend", "targets", "count"),
    [
        ("reference", "CPU:0 CPU:1 CPU:2", 20),
        ("native", "CPU:0 CPU:1 Ascend", 5),
        pytest.param("native", "CPU:0 GPU", 2, marks=pytest.mark.gpu),
    ],
)
def test_generated_loops_that_span_devices_agree_with_cpython(monkeypatch, backend, targets, count):
    below, with_teams = random.Random(targets).randrange, set()
    project = Projection.unit
    monkeypatch.setattr(Projection, "unit", lambda self: with_teams.add(source) or project(self))
    for _ in range(100 * count):
        source = SpanningWriter(below, targets.split(), False).module()
        if length(source) <= 30 and (expected := oracle.expected_outcomes(tree := oracle.parse(source))):
            variant = oracle.Variant(True, ["constant", "run-time"][len(with_teams) % 2])
            found = oracle.check(tree, expected, backend, [variant])
            assert found is None, oracle.report(tree, found)
        if len(with_teams) == count:
            return
    pytest.fail("too few of the programs have a team")
