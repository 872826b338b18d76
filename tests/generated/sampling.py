"""Has Hypothesis draw a number of unlike programs from a seed."""

import itertools

import hypothesis

from . import oracle
from .programs import programs

_BATCH = 100


def draw_programs(count, seed, targets, python=False):
    """Each program's syntax tree and CPython's outcomes. A program with no specified call does not count."""
    trees = (
        oracle.parse(source) for batch in itertools.count() for source in _batch(f"{seed}/{batch}", targets, python)
    )
    return itertools.islice(((tree, expected) for tree in trees if (expected := oracle.expected_outcomes(tree))), count)


def _batch(seed, targets, python):
    sources, known_lines = [], set()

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
            sources.append(source)
        known_lines.update(lines)

    collect()
    return sources
