"""What one attempt at compiling learns for the next.

The interpreter is optimistic. When a guess proves wrong, it records why and starts again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

from anfray.api.errors import Refusal


class ListKinds:
    """Which lists are run-time lists. Those of one kind have one type, and may hold items of the same forms."""

    def __init__(self) -> None:
        self.by_site: dict[Hashable, int] = {}  # A site is where lists are made, or a list of the caller's.
        self.forms: list[list[Any]] = []

    def kind(self, site: Hashable) -> int:
        if site not in self.by_site:
            self.by_site[site] = len(self.forms)
            self.forms.append([])
        return self.by_site[site]

    def unite(self, kinds: Collection[int]) -> None:
        """Forms name kinds, so all of them must then be learnt again."""
        self.by_site = {site: min(kinds) if kind in kinds else kind for site, kind in self.by_site.items()}
        self.forms = [[] for _ in self.forms]


@dataclass
class Hints:
    keep_apart: bool = False  # Paths that differ only in a scalar's flavor, or in writability, must not be merged.
    recursive: set[Hashable] = field(default_factory=set)  # Call sites whose callee calls itself.
    lists: ListKinds = field(default_factory=ListKinds)
    constant_inputs: set[Hashable] = field(default_factory=set)  # Scalar inputs whose values the code depends on.
    captured: dict[Hashable, set[str]] = field(default_factory=dict)  # Each function's variables that generators read.
    samples: dict[Hashable, Any] = field(default_factory=dict)  # An object of each kind that library calls make.
    sample_numbers: dict[Any, int] = field(default_factory=dict)  # The kinds, by place and class.
    flags: set[Hashable] = field(default_factory=set)  # The inputs that are Python bools.
    may_prefer_growing: bool = True
    preferred_growing: bool = False  # Whether some list is a run-time list only because that seemed better.

    def after_refusal(self) -> Hints | None:
        """Other guesses, with which what was refused may not be reached."""
        if self.preferred_growing:
            return Hints(constant_inputs=self.constant_inputs, may_prefer_growing=False)
        if not self.flags <= self.constant_inputs:
            return Hints(constant_inputs=self.constant_inputs | self.flags)
        return None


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


class Unconverted(Refusal):
    """A run-time list is needed as an array, whose type depends on what is in it. See `control.without_unions`."""

    def __init__(self, key: tuple[Any, str], convert: Callable[[], Any]) -> None:
        super().__init__("a list that grows in a loop cannot be used here", "convert it with np.array() first")
        self.key, self.convert = key, convert
