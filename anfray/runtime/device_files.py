"""Files that a device's own process reads and writes, so that their arrays never lie in the caller's memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from anfray.api.targets import Target
from anfray.boundary.reconstruct import FromValues, Invoke, everything_in
from anfray.boundary.structure import Compound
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
    whole = reconstruction = None if invocation.reconstructions is None else invocation.reconstructions.result
    # The result comes before the changes to the caller's variables.
    if isinstance(reconstruction, Invoke) and reconstruction.args:
        reconstruction = reconstruction.args[0]
    if not isinstance(reconstruction, Compound) or reconstruction.cls is not tuple:
        return {}
    used = [part.position for part in everything_in(whole) if isinstance(part, FromValues)]
    outputs = {index: item.position for index, item in enumerate(reconstruction.items) if isinstance(item, FromValues)}
    arrays = {i: output for i, output in outputs.items() if isinstance(invocation.program.outputs[output], ArrayType)}
    return {output: wanted[index] for index, output in arrays.items() if index in wanted and used.count(output) == 1}


DELIVERED: Any = object()  # In place of an output that its device has written.
