"""Files that a device's own process reads and writes, so that their arrays never lie in the caller's memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from anfray.api.targets import Target
from anfray.frontend.recipes import Assemble, FromValues, Invoke, Recipe
from anfray.ir.types import ArrayType
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import Array

# Both travel pickled through Ray, and may be called again after a fault.
Reader: TypeAlias = Callable[[], Array]
Writer: TypeAlias = Callable[[Array], object]


class Delivery(NamedTuple):
    target: Target
    write: Writer


def deliverable(invocation: Invocation, wanted: Mapping[int, Delivery]) -> dict[int, Delivery]:
    """`wanted` is by item of the result. This is by output, for items that are an output which nothing else needs."""
    whole = recipe = None if invocation.recipes is None else invocation.recipes.result
    if isinstance(recipe, Invoke) and recipe.args:  # The result, then the changes to the caller's variables.
        recipe = recipe.args[0]
    if not isinstance(recipe, Assemble) or recipe.cls is not tuple:
        return {}
    used = list(_outputs_in(whole))
    return {
        item.position: wanted[index]
        for index, item in enumerate(recipe.items)
        if index in wanted
        and isinstance(item, FromValues)
        and used.count(item.position) == 1
        and isinstance(invocation.program.outputs[item.position], ArrayType)
    }


def _outputs_in(part: Any) -> Iterator[int]:
    if isinstance(part, FromValues):
        yield part.position
    elif isinstance(part, Recipe) and dataclasses.is_dataclass(part):
        yield from _outputs_in(tuple(getattr(part, field.name) for field in dataclasses.fields(part)))
    elif type(part) is tuple:
        for item in part:
            yield from _outputs_in(item)


DELIVERED: Any = object()  # In place of an output that its device has written.
