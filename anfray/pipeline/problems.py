"""A mistake in a pipeline or its files: where it is, what it is, and what to try."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class Place(NamedTuple):
    """A line of a file, or an option of the command line."""

    source: str
    line: int | None = None
    text: str = ""

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"


class PipelineError(Exception):
    def __init__(self, problem: str, advice: str, place: Place) -> None:
        super().__init__(problem, advice, place)
        self.place = place

    def __str__(self) -> str:
        problem, advice, place = self.args
        quoted = [f"    {brief(place.text.strip(), 160)}"] if place.text.strip() else []
        return "\n".join([f"{place}: {problem}", *quoted, f"Try: {advice}"])


class RunError(PipelineError):
    """The pipeline is sound, but running it fails."""


def brief(text: str, limit: int = 60) -> str:
    """A user's text, short enough for a message and with nothing in it that a terminal would obey."""
    shown = "".join(c if c.isprintable() or c == "\t" else repr(c)[1:-1] for c in text[:limit])
    return shown + "..." if len(text) > limit else shown


def nearest(word: str, known: Iterable[str]) -> str | None:
    spellings = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word[:100].casefold(), spellings, n=1)
    return spellings[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str], otherwise: str = "removing it") -> str:
    """Advice for a `word` that is none of the `known` ones."""
    names = list(known)
    if match := nearest(word, names):
        return f"{match!r}, if that is what you meant."
    if not names:
        return f"{otherwise}."
    return f"one of {', '.join(map(brief, names[:20]))}{', ...' if len(names) > 20 else '.'}"
