"""What the compiler hands to a runtime for one call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from anfray.api.errors import Fault
from anfray.boundary.pauses import LongLoops
from anfray.boundary.reconstruct import Reconstruction
from anfray.vm.program import Program

if TYPE_CHECKING:
    from anfray.runtime.checkpoints.inputs import Origin

Remap: TypeAlias = tuple[tuple[str, str], ...]  # Pairs of kinds: (named in the source, used instead).


class Reconstructions(Protocol):
    """What `host` and `result` follow, for a runtime that must know what they will do."""

    actions: list[Any]
    result: Reconstruction
    long_loops: LongLoops


class Copied(NamedTuple):
    """An output that is a copy, though the program gave memory that it shares with an input or another output."""

    output: Any
    source: Any
    is_whole: bool


@dataclass(slots=True)
class Invocation:
    program: Program
    inputs: Sequence[Any]  # One per `program.inputs`: scalars, NumPy, resident and CuPy arrays, and objects.
    host: Callable[[int, tuple[Any, ...]], None]  # Runs a host action. An exception from it fails the call.
    result: Callable[[tuple[Any, ...]], Any]  # Builds the user's result from the outputs.
    error: Callable[[Fault], BaseException]  # Builds the exception to raise.
    # Its host actions change the caller's globals or containers, so later calls read their inputs after it ends.
    rebinds: bool = False
    reconstructions: Reconstructions | None = None
    deliveries: Mapping[int, Any] | None = None  # By output: see `device_files`.
    last_use: bool = False  # Of its resident inputs, so what it writes to them needs no backup.
    copies: list[Copied] | None = None  # If it is a list, it is told of them.
    pause_after: float | None = None  # The very object among the inputs that says when a slice pauses.
    on_start: Callable[[], None] | None = None  # Called when the devices have loaded the program.


class Compiled(Protocol):
    @property
    def _origin(self) -> Origin:
        """What its checkpoints are of."""

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any], remap: Remap) -> Invocation:
        """Compile if need be, with `remap` applied to every target, and gather the inputs."""
