"""What the interpreter guesses, and what it learns when a guess proves wrong.

It is optimistic: containers keep their structure, functions do not recurse, and no argument must be a constant. A wrong
guess spoils the graph so far, but starting again for each one would take quadratic time. So the translation becomes a
*draft*: it goes on as if it had known, to find the other wrong guesses too, and is then done again with all of them.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from anfray.api.errors import Refusal
from anfray.boundary.schema import Form


class Kinds:
    """Which containers are run-time containers. Those of one kind have one type, and may hold the same forms."""

    def __init__(self) -> None:
        self.by_site: dict[
            Hashable, int
        ] = {}  # A site is where they are made, a container of the caller's, or a class.
        self.forms: list[list[Form]] = []
        self.read: set[int] = set()  # The kinds whose forms this translation has relied on.
        self.alike: list[set[int]] = []  # Kinds that it has found must be one.

    def kind(self, site: Hashable) -> int:
        if site not in self.by_site:
            self.by_site[site] = len(self.forms)
            self.forms.append([])
        return self.by_site[site]

    def begin_translation(self) -> None:
        self.read.clear()
        while self.alike:
            kinds = self.alike.pop()
            self.by_site = {site: min(kinds) if kind in kinds else kind for site, kind in self.by_site.items()}
            self.alike = [{min(kinds) if kind in kinds else kind for kind in others} for others in self.alike]
            self.forget_forms()  # They name kinds.

    def forget_forms(self) -> None:
        self.forms = [[] for _ in self.forms]


@dataclass
class Guesses:
    is_draft: bool = False  # Whether this translation has made a wrong guess.
    is_apart: bool = False  # Paths that differ only in a scalar's flavor, or in writability, must not be merged.
    recursive: set[Hashable] = field(default_factory=set)  # Call sites whose callee calls itself.
    kinds: Kinds = field(default_factory=Kinds)
    constant_inputs: set[Hashable] = field(default_factory=set)  # Scalar inputs whose values the code depends on.
    captured: dict[Hashable, set[str]] = field(default_factory=dict)  # Variables that lazy generators read after all.
    wanted: set[str] = field(default_factory=set)  # Attributes that the scan must not skip.
    flags: set[Hashable] = field(default_factory=set)  # The inputs that are Python bools.
    # The classes whose objects a run-time container must hold themselves, as copies of them would show.
    uncopied: set[type] = field(default_factory=set)
    listed: set[ast.AST] = field(default_factory=set)  # Comprehensions that a reduction cannot take item by item.
    arranged: set[Hashable] = field(default_factory=set)  # Sites whose results the run time lays out: see `layouts`.
    arranged_if_needed: set[Hashable] = field(default_factory=set)  # Likewise, for a saved program's other inputs.
    long_loops: dict[ast.AST, None] = field(default_factory=dict)  # Those that must be able to pause: see `pauses`.
    unsaved: dict[ast.AST, str] = field(default_factory=dict)  # The loops and calls that cannot, with the reason.
    may_prefer_growing: bool = True
    expands_containers: bool = True  # Whether a loop may be compiled for each item of a container of arrays.
    has_expanded: bool = False
    most_opaque_axes: int = 2  # Of an array that Python computes inside a gradient: see `values.opaque`.
    has_guessed_axes: bool = False
    preferred_growing: bool = False  # Whether some container is a run-time one only because that seemed better.

    def keep_apart(self) -> NoReturn:
        assert not self.is_apart
        self.is_apart = True
        raise Retry

    def need_writability(self, type_: object) -> None:
        """Translate again if that may tell whether an array of this type can be written."""
        if getattr(type_, "writable", True) is None and not self.is_apart:
            self.keep_apart()

    def arrange(self, sites: set[Hashable], if_needed: set[Hashable]) -> None:
        self.is_draft = not (sites <= self.arranged and if_needed <= self.arranged_if_needed)
        self.arranged |= sites
        self.arranged_if_needed |= if_needed

    def hold_uncopied(self, cls: type) -> None:
        """Translate again, unless that has been tried."""
        if cls not in self.uncopied:
            self.uncopied.add(cls)
            self.kinds.forget_forms()
            raise Retry

    def after_running_out(self) -> Guesses | None:
        """Other guesses, with which the translation may fit its budget."""
        may_help = self.has_expanded and self.expands_containers and self.may_prefer_growing
        return Guesses(constant_inputs=self.constant_inputs, expands_containers=False) if may_help else None

    def after_refusal(self) -> Guesses | None:
        """Other guesses, with which what was refused may not be reached."""
        if self.preferred_growing:
            return Guesses(constant_inputs=self.constant_inputs, may_prefer_growing=False)
        if self.has_guessed_axes and self.most_opaque_axes:
            return replace(self, most_opaque_axes=self.most_opaque_axes - 1)
        if not self.flags <= self.constant_inputs:
            return Guesses(constant_inputs=self.constant_inputs | self.flags)
        return None


class Retry(Exception):
    """The guesses have changed: translate again."""


class RetryStatement(Retry):
    """The translation is now a draft, which can go on from the start of the statement at hand.

    With a `depth`, that is the innermost statement in so many frames.
    """

    def __init__(self, depth: float = math.inf) -> None:
        self.depth = depth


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
    """A run-time list or range is needed as an array, whose type depends on its items. See `control.without_unions`."""

    def __init__(self, key: tuple[Any, str], convert: Callable[[], Any]) -> None:
        super().__init__("a list that grows in a loop cannot be used here", "convert it with np.array() first")
        self.key, self.convert = key, convert
