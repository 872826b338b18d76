"""The format's version, and the steps that bring older documents up to it.

Adding a name (an operation, an attribute, a library function) needs no new version: older releases refuse only the
files that use it. Renaming or removing one, or changing its meaning, does. Then append a step here, describe the change
in docs/saved.md, and add files of the new version to tests/saved/kept, whose old files are never changed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# The step at position n takes a document of version n + 1, which may be invalid, and gives one of version n + 2.
STEPS: list[Callable[[Any], Any]] = []


def current_version() -> int:
    return len(STEPS) + 1


def migrated(document: Any, version: int) -> Any:
    for step in STEPS[version - 1 :]:
        document = step(document)
    return document
