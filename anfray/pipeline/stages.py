"""A pipeline's stages: their functions found, their names checked, and their order decided."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from anfray.api.errors import Refusal
from anfray.pipeline.document import Document
from anfray.pipeline.functions import check_arguments, check_results, find_function
from anfray.pipeline.model import InputFile, PipelineModel, StageSection, is_every
from anfray.pipeline.problems import PipelineError, Place, suggest


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    function: Callable[..., Any]
    target: str | None
    positional: tuple[str, ...]
    keywords: tuple[tuple[str, str], ...]  # A parameter, and the name of its value.
    returns: tuple[str, ...]
    place: Place
    each: tuple[str, ...] = ()
    cache: bool = False
    depends: tuple[str, ...] = ()  # As written, since an earlier stage may make them.
    spreads: bool = False  # Its arguments or its results may lie on several devices.

    @property
    def stands_alone(self) -> bool:
        return bool(self.each or self.cache or self.spreads)

    @property
    def uses(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.positional, *(name for _, name in self.keywords)]))


def ordered_stages(model: PipelineModel, document: Document, folder: Path) -> list[Stage]:
    """Each stage comes after those whose results it uses, and otherwise keeps its place in the file."""
    producers = _producers(model, document)
    needs: dict[int, set[int]] = {}
    for index, section in enumerate(model.stages):
        needs[index] = set()
        for key, name in section.args.items() if isinstance(section.args, dict) else enumerate(section.args):
            with document.at("stages", index, "args", key):
                check_known(name, model)
            needs[index] |= {producers[name]} if name in producers else set()
    order = _sorted(needs, model, document)
    inputs = model.inputs.items()
    spread = {name for name, each in inputs if isinstance(each, InputFile) and each.file and is_every(each.device)}
    stages = []
    for stage in (_stage(model.stages[index], index, document, folder) for index in order):
        spreads = not stage.each and (is_every(stage.target) or not spread.isdisjoint(stage.uses))
        spread.update(stage.returns if spreads else ())
        stages.append(replace(stage, spreads=spreads))
    return stages


def check_known(name: str, model: PipelineModel) -> None:
    known = [*model.inputs, *(result for stage in model.stages for result in stage.returns)]
    if name not in known:
        raise Refusal(f"{name!r} is no input, and no stage returns it", suggest(name, known, "adding it to `inputs`"))


def _producers(model: PipelineModel, document: Document) -> dict[str, int]:
    producers: dict[str, int] = {}
    stage_names: set[str] = set()
    for index, section in enumerate(model.stages):
        if section.name in stage_names:
            place = document.place("stages", index, "name")
            raise PipelineError(f"two stages are named {section.name!r}", "another name for this one.", place)
        stage_names.add(section.name)
        for position, name in enumerate(section.returns):
            if name in model.inputs or name in producers:
                owner = "an input" if name in model.inputs else f"a result of {model.stages[producers[name]].name!r}"
                place = document.place("stages", index, "returns", position)
                raise PipelineError(f"{name!r} is already {owner}", "a new name: each stands for one value.", place)
            producers[name] = index
    return producers


def _sorted(needs: dict[int, set[int]], model: PipelineModel, document: Document) -> list[int]:
    sorter = TopologicalSorter(needs)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1]
        problem = f"the stages form a cycle: {' -> '.join(model.stages[index].name for index in cycle)}"
        advice = "an input for one of them to start from. A loop belongs inside a stage's function."
        raise PipelineError(problem, advice, document.place("stages", min(cycle), "args")) from None
    order: list[int] = []
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order


def _stage(section: StageSection, index: int, document: Document, folder: Path) -> Stage:
    positional, keywords = ([], section.args) if isinstance(section.args, dict) else (section.args, {})
    with document.at("stages", index, "call"):
        function = find_function(section.call, folder)
    with document.at("stages", index, "args"):
        check_arguments(function, len(positional), list(keywords))
    with document.at("stages", index, "returns"):
        check_results(function, len(section.returns))
    for position, name in enumerate(section.each):
        with document.at("stages", index, "each", position):
            if name not in (used := [*positional, *keywords.values()]):
                raise Refusal(f"{name!r} is not among the stage's `args`", suggest(name, used, "adding it there"))
    return Stage(
        name=section.name,
        function=function,
        target=section.target,
        positional=tuple(positional),
        keywords=tuple(keywords.items()),
        returns=tuple(section.returns),
        place=document.place("stages", index, "call"),
        each=tuple(dict.fromkeys(section.each)),
        cache=section.cache,
        depends=tuple(section.depends),
    )
