"""Polyfills for the methods of a Counter."""

from __future__ import annotations

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False
from anfray.frontend.library.polyfills import polyfill


@polyfill()
def count_into(counter, source, named):
    if isinstance(source, dict):
        is_empty = not counter
        for key, count in source.items():
            counter[key] = count if is_empty else count + counter.get(key, 0)
    elif source is not None:
        for key in source:
            counter[key] = counter.get(key, 0) + 1
    if named:
        count_into(counter, named, {})


@polyfill()
def most_common(counter, limit):
    ranked = sorted(counter.items(), key=lambda entry: entry[1], reverse=True)
    return ranked if limit is None else ranked[: max(limit, 0)]
