"""What one attempt at compiling learns for the next.

The interpreter is optimistic. When a guess proves wrong, it records why and starts again.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Hints:
    keep_apart: bool = False  # Paths that differ only in a scalar's flavor, or in writability, must not be merged.
    recursive: set[Hashable] = field(default_factory=set)  # Call sites whose callee calls itself.
    growing: dict[Hashable, list[Any]] = field(default_factory=dict)  # Where a run-time list is made -> its elements.
    constant_inputs: set[Hashable] = field(default_factory=set)  # Scalar inputs whose values the code depends on.


class Retry(Exception):
    """The hints have changed: compile again."""


class Unreachable(Exception):
    """Control never gets past this point of the path being interpreted."""


class Expand(Exception):
    """The loop with this counter must be expanded, so that its variable is known."""

    def __init__(self, counter: Any) -> None:
        self.counter = counter


class NoRule(Exception):
    """A NumPy function's rule does not cover these arguments, so the library itself must be called.

    A rule raises it before it has emitted any write.
    """
