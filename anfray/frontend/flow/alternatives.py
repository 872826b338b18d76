"""Values that are one new object or another, such as a dict that an inner loop may have rebuilt.

A merge keeps the objects of one path apart, so each trip of the outer loop would add one more for ever.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from anfray.frontend.flow.paths import Path
from anfray.frontend.values.base import Ref, Union, Value, kind_of
from anfray.frontend.values.queries import parts_of
from anfray.ir.terms import Term


def choices_among_objects(path: Path, first_new_object: int) -> list[Union]:
    """The Unions in the path's state that have two new objects of one class."""
    seen: set[int] = set()

    def unions(value: Value) -> Iterator[Union]:
        if isinstance(value, Ref) and value.id >= first_new_object and value.id not in seen:
            seen.add(value.id)
            yield from unions(path.objects[value.id])
        if isinstance(value, Union):
            classes = [each.cls for each in value.options if isinstance(each, Ref) and each.id >= first_new_object]
            if len(set(classes)) < len(classes):
                yield value
        for part in parts_of(value):
            yield from unions(part)

    older = (contents for key, contents in path.objects.items() if key < first_new_object)
    return list(unions((*path.variables.values(), path.value, *older)))


def narrowed(path: Path, tag: Term, case: int) -> Path:
    """The state where `tag` has this value. What does not depend on it stays the same object."""

    def narrow(value: Value) -> Value:
        if isinstance(value, Union) and value.tag is tag:
            return narrow(value.options[case])
        before = parts_of(value)
        parts = tuple(map(narrow, before))
        if all(new is old for new, old in zip(parts, before, strict=True)):
            return value
        return kind_of(value).with_parts(parts)

    variables = {name: narrow(value) for name, value in path.variables.items()}
    objects = {key: narrow(contents) for key, contents in path.objects.items()}
    return replace(path, variables=variables, objects=objects, value=narrow(path.value))
