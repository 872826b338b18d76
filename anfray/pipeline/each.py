"""Running a stage with `each`: its items are shared among the devices, and one that fails stops no other."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from anfray.boundary.scan import JitWrapper
from anfray.driver.jit import jit
from anfray.pipeline.cache import ABSENT, StageCache
from anfray.pipeline.data.inputs import Source, contents_digest, show_remark
from anfray.pipeline.items import Failed, Items, as_items, read_item
from anfray.pipeline.link import parts_of
from anfray.pipeline.problems import PipelineError
from anfray.pipeline.stages import Stage
from anfray.runtime import Runtime


def lists_of(stage: Stage, values: dict[str, Any]) -> list[Items]:
    lists = [as_items(name, values[name], stage.place) for name in stage.each]
    if len({len(each.values) for each in lists}) > 1:
        counts = " and ".join(f"{name!r} has {len(each.values)}" for name, each in zip(stage.each, lists, strict=True))
        raise PipelineError(
            f"the lists under `each` differ in length: {counts}", "one item in each for a call.", stage.place
        )
    return lists


def _caller(stage: Stage) -> Callable[..., tuple[Any, ...]]:
    function = stage.function if isinstance(stage.function, JitWrapper) else jit(stage.function)
    name, each, positional, keywords, returns = stage.name, stage.each, stage.positional, stage.keywords, stage.returns

    def call(own: tuple[Any, ...] | Failed, stamps: object, /, **shared: Any) -> tuple[Any, ...]:
        """In the process of a device. The `stamps` are for checkpoints, which know an item by its arguments."""
        if isinstance(own, Failed):
            raise own.error
        values = shared | dict(zip(each, map(read_item, own), strict=True))
        result = function(*[values[x] for x in positional], **{key: values[x] for key, x in keywords})
        return tuple(parts_of(result, returns, name)[: len(returns)])

    return call


def run_each(
    stage: Stage, lists: list[Items], shared: dict[str, Any], runtime: Runtime, cache: StageCache | None
) -> Iterator[tuple[int, tuple[Any, ...] | Failed]]:
    """Each item's position, with a value for each name under `returns`. Those that failed before are left out."""
    rows = list(zip(*(each.values for each in lists), strict=True))
    stage_key = cache.key(shared) if cache else None
    keys: dict[int, str | None] = {}  # Of the items that must run.
    for index, row in enumerate(rows):
        if any(isinstance(each, Failed) for each in row):
            continue
        try:
            key = cache.item_key(stage_key, _described(row)) if cache else None
        except PipelineError as error:
            yield index, Failed(error)
            continue
        if cache and (result := cache.read(key)) is not ABSENT:
            yield index, result
        else:
            keys[index] = key
    if cache and rows and len(keys) < len(rows) and not any(isinstance(x, Failed) for row in rows for x in row):
        some = f"Running {stage.name} for {len(keys):,} of its {len(rows):,} items: the others' results are kept"
        show_remark(some if keys else f"Skipping {stage.name}: nothing that it uses has changed")

    def prepared(index: int) -> tuple[Any, ...] | Failed:
        try:
            pairs = zip(rows[index], lists, strict=True)
            return tuple(_for_a_device(value, each, runtime) for value, each in pairs)
        except PipelineError as error:
            return Failed(error)

    def stamps(index: int) -> object:
        try:
            return _described([x for x in rows[index] if isinstance(x, Source)]) if runtime._checkpoints else None
        except PipelineError:
            return None

    call = partial(_caller(stage), **shared)
    work = runtime._map(call, [map(prepared, keys), map(stamps, keys)], stage.target, stage.name, len(keys))
    with closing(work.outcomes()) as outcomes:
        for (index, key), (result, failure, _) in zip(keys.items(), outcomes, strict=True):
            if cache and failure is None:
                cache.write(key, result)
            yield index, result if failure is None else Failed(failure)


def _for_a_device(value: Any, items: Items, runtime: Runtime) -> Any:
    if isinstance(value, Source):
        return value if items.are_on_devices else read_item(value)
    return copy.deepcopy(value) if runtime._ray is None else value  # The item may write it, as it may on Ray.


def _described(row: Any) -> list[Any]:
    return [(x.path.suffix, contents_digest(x.path), *x[1:]) if isinstance(x, Source) else x for x in row]
