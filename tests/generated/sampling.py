"""Has Hypothesis draw a number of unlike programs from a seed."""

import contextlib
import itertools

import hypothesis

from . import oracle
from .programs import programs

_BATCH = 100


class _Enough(BaseException):
    """Hypothesis lets it through, and so stops drawing."""


def draw_programs(count, seed, targets, python=False):
    """Each program's syntax tree and CPython's outcomes. A program with no specified call does not count."""
    drawn = []

    def keep(source):
        if expected := oracle.expected_outcomes(tree := oracle.parse(source)):
            drawn.append((tree, expected))
        if len(drawn) == count:
            raise _Enough

    for batch in itertools.count():
        if (start := len(drawn)) == count:
            return
        with contextlib.suppress(_Enough):
            _draw_batch(f"{seed}/{batch}", targets, python, keep)
        yield from drawn[start:]


def _draw_batch(seed, targets, python, keep):
    known_lines = set()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=_BATCH,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs(targets, python))
    def collect(source):
        # Most of Hypothesis's examples vary an earlier one slightly. They are not worth a compile.
        lines = set(map(str.strip, source[: source.index("def arguments")].splitlines()))
        if known_lines and len(lines - known_lines) >= 5:
            keep(source)
        known_lines.update(lines)

    collect()
