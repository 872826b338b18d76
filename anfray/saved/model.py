"""A document once it has been read and checked."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.boundary.reconstruct import Reconstruction
from anfray.boundary.schema import Form


@dataclass(eq=False, slots=True)
class SavedStep:
    op: str
    inputs: tuple[Reconstruction, ...]
    outputs: tuple[int, ...] | None  # None: the graph ends with this step.
    location: Location
    target: Target | None
    attributes: dict[str, Any] = field(default_factory=dict)
    graphs: tuple[SavedGraph, ...] = ()


@dataclass(eq=False, slots=True)
class SavedGraph:
    name: str
    parameters: tuple[int, ...]
    steps: list[SavedStep] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class SavedArgument:
    name: str
    by_position: bool
    by_keyword: bool
    form: Form


@dataclass(eq=False, repr=False)
class Stored:
    location: Location  # Of the function, with its name.
    target: Target
    sink: bool
    backend: str
    any_layout: bool  # Whether an array that it only reads may lie in memory in any way.
    differentiable: bool
    parameters: tuple[SavedArgument, ...]
    weights: tuple[Form, ...]
    lists: tuple[tuple[Form, ...], ...]  # What each kind of run-time list may hold.
    root: SavedGraph  # It takes the leaves of the parameters' forms, then the weights.
    size: int  # Its steps.
