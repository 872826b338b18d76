"""A document once it has been read and checked."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from anfray.errors import Location
from anfray.frontend.forms import Form
from anfray.frontend.recipes import Recipe
from anfray.targets import Target


@dataclass(eq=False, slots=True)
class Step:
    op: str
    inputs: tuple[Recipe, ...]
    outputs: tuple[int, ...] | None  # None: the graph ends with this step.
    location: Location
    target: Target | None
    attributes: dict[str, Any] = field(default_factory=dict)
    graphs: tuple[Graph, ...] = ()


@dataclass(eq=False, slots=True)
class Graph:
    name: str
    parameters: tuple[int, ...]
    steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Parameter:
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
    parameters: tuple[Parameter, ...]
    weights: tuple[Form, ...]
    lists: tuple[tuple[Form, ...], ...]  # What each kind of run-time list may hold.
    root: Graph  # It takes the leaves of the parameters' forms, then the weights.
    size: int  # Its steps.
