"""What a plan says of the exchanges in a segment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from anfray.api.errors import Location
from anfray.ir.types import product
from anfray.ops.exchange import exchange
from anfray.vm import sunk

_WORDS = {
    "halo": "halos move",
    "shift": "shifting rows between devices moves",
    "gather": "gathering moves",
    "broadcast": "a row that one device has moves",
    "reduction": "combining the devices' partial results moves",
    "test": "agreeing on the test moves",
}


def _exchanges(block: sunk.Block, is_repeated: bool) -> Iterator[tuple[sunk.Step, bool]]:
    for statement in block.statements:
        if isinstance(statement, sunk.Step) and statement.op is exchange:
            yield statement, is_repeated
        for inner in sunk.blocks_of(statement):
            yield from _exchanges(inner, is_repeated or isinstance(statement, sunk.Loop))


def movements(unit: sunk.Unit) -> Iterator[tuple[Location, str]]:
    """For each line and purpose, the bytes that all devices send together."""
    sizes: Counter[tuple[Location, str, bool]] = Counter()
    unknown = set()
    for procedure in (unit.entry, *unit.callees):
        for step, is_repeated in _exchanges(procedure.body, is_repeated=procedure is not unit.entry):
            if (words := _WORDS.get(step.attrs["purpose"])) and (rows := step.attrs["route"].rows_sent):
                key, row = (step.location, words, is_repeated), product(step.attrs["shape"][1:])
                sizes[key] += rows * (row or 0) * step.results[0].type.dtype.itemsize  # type: ignore[union-attr]
                unknown.update([key] * (row is None))
    for key, size in sizes.items():
        amount = "as many bytes as the data need" if key in unknown else f"{size:,} bytes"
        yield key[0], f"{key[1]} {amount}{' on each trip' * key[2]}"
