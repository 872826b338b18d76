"""One run of a pipeline. Stages link into as few programs as they can: some stand alone.

Those are the ones with `each` or `cache`, and those that spread: a program spreads whole or not at all, so no other
stage's Python or device must get in its way.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from anfray.api.errors import LeftToPython, PerformanceWarning
from anfray.driver.jit import jit
from anfray.pipeline.cache import ABSENT, StageCache
from anfray.pipeline.data.inputs import show_remark
from anfray.pipeline.data.outputs import Draft, Output, write_outputs
from anfray.pipeline.each import lists_of, run_each
from anfray.pipeline.items import Failed, Items, as_items, read_item
from anfray.pipeline.link import link
from anfray.pipeline.stages import Stage
from anfray.runtime import DeviceArray, Runtime
from anfray.runtime.arrays import jit_disabled

if TYPE_CHECKING:
    from anfray.pipeline.pipeline import Pipeline

Values = dict[str, Any]
_MOST_LISTED = 20  # Of the items that failed.


def steps_of(stages: Sequence[Stage]) -> list[list[Stage]]:
    """The last is always a linked one, if need be with no stage, since it has the devices write their outputs."""
    steps: list[list[Stage]] = [[]]
    for stage in stages:
        if stage.stands_alone:
            steps += [[stage], []]
        else:
            steps[-1].append(stage)
    return [*filter(None, steps[:-1]), steps[-1]]


class Run:
    def __init__(self, pipeline: Pipeline, runtime: Runtime) -> None:
        self._pipeline, self._runtime = pipeline, runtime
        self._values: Values = {}
        self._written: Values = {}  # The paths of each output that has a file for each item.
        self._failures: list[tuple[str, BaseException]] = []

    def perform(self) -> Values:
        whole = [output for output in self._pipeline.outputs if output.template is None]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "none of ", PerformanceWarning)  # A stage may be any Python.
            return write_outputs(whole, self._compute, self._runtime) | self._written

    def _compute(self, drafts: list[Draft]) -> Values:
        self._values = self._pipeline.read_on_devices(self._runtime)
        *steps, last = steps_of(self._pipeline.stages)
        for stages in steps:
            if stages[0].each:
                self._run_each(stages[0])
            elif not self._failures:
                self._run_cached(stages[0]) if stages[0].cache else self._run_linked(stages)
        if self._failures:
            raise self._first_failure()
        self._run_last(last, drafts, is_only=not steps)
        for draft in drafts:
            if draft.output.is_spread:
                draft.write_spread(self._value(draft.output.name), self._runtime)
        for output in self._pipeline.outputs:
            if output.template is not None and output.name not in self._written:
                items = as_items(output.name, self._values[output.name], output.place)
                for index, each in enumerate(self._outputs_for(output, items)):
                    self._write_item(each, read_item(items.values[index]))
        return {x.output.name: None if x.output.device else self._value(x.output.name) for x in drafts}

    def _value(self, name: str) -> Any:
        return value.whole() if isinstance(value := self._values[name], Items) else value

    def _is_used(self, name: str, besides: Sequence[Stage]) -> bool:
        return any(name in stage.uses for stage in self._pipeline.stages if stage not in besides)

    def _ends(self, stages: list[Stage]) -> tuple[list[str], list[str]]:
        """The names that these stages take from others, and those that they give to others."""
        made = [name for stage in stages for name in stage.returns]
        taken = dict.fromkeys(name for stage in stages for name in stage.uses if name not in made)
        outputs = {output.name for output in self._pipeline.outputs}
        return list(taken), [name for name in made if name in outputs or self._is_used(name, stages)]

    def _run_linked(self, stages: list[Stage], given: Sequence[str] | None = None, *, may_keep: bool = True) -> None:
        taken, needed = self._ends(stages)
        given, first = needed if given is None else given, stages[0]
        program = jit(link(stages, taken, [(name, False) for name in given]), resident=first.spreads and may_keep)
        with self._pipeline.in_users_terms():
            if first.spreads and first.target is None and not self._compiles(program, taken):
                # A library expects NumPy's own arrays.
                self._values.update({name: _fetched(self._values[name], spread_too=True) for name in taken})
            results = program(*map(self._value, taken))
        self._values.update(zip(given, _fetched(results, spread_too=False) if first.spreads else results, strict=True))

    def _compiles(self, program: Any, taken: list[str]) -> bool:
        try:
            return jit_disabled() or bool(program._prepare(tuple(map(self._value, taken)), {}, self._runtime._remap))
        except LeftToPython:
            return False

    def _run_last(self, stages: list[Stage], drafts: list[Draft], *, is_only: bool) -> None:
        pipeline = self._pipeline
        outputs, program, taken = pipeline.outputs, pipeline.compiled, list(pipeline.inputs)
        if not is_only:
            taken, given = self._ends(stages)
            outputs = [output for output in outputs if output.name in given or (output.device and not output.is_spread)]
            taken += [output.name for output in outputs if output.name not in (*given, *taken)]
            program = jit(link(stages, taken, [(output.name, bool(output.device)) for output in outputs]))
        writes = {draft.output.name: draft.write for draft in drafts}
        writers = {
            at: (each.device, writes[each.name])
            for at, each in enumerate(outputs)
            if each.device and not each.is_spread
        }
        if stages or outputs:
            args = tuple(map(self._value, taken))
            with pipeline.in_users_terms():
                results = self._runtime._call_and_write(program, args, writers)
            for output, result in zip(outputs, results, strict=True):
                if not isinstance(self._values.get(output.name), Items):  # Those keep their files' names.
                    self._values[output.name] = result

    def _cache_of(self, stage: Stage) -> StageCache:
        return StageCache(stage, self._pipeline.path, self._runtime._remap)

    def _run_cached(self, stage: Stage) -> None:
        cache, args = self._cache_of(stage), list(map(self._value, stage.uses))
        if (results := cache.read(key := cache.key(args))) is not ABSENT:
            show_remark(f"Skipping {stage.name}: nothing that it uses has changed")
            self._values.update(zip(stage.returns, results, strict=True))
            return
        self._run_linked([stage], stage.returns, may_keep=False)
        if cache.key(args) != key:  # Skipping it would lose those writes.
            cache.remark("it changes an argument, a global variable or a file under `depends`")
        else:
            cache.write(key, [self._values[name] for name in stage.returns])
        cache.drop_unused()

    def _run_each(self, stage: Stage) -> None:
        """After a failure it still runs for the items that are sound, unless it needs what is missing."""
        others = [name for name in stage.uses if name not in stage.each]
        if not self._values.keys() >= set(stage.uses) or any(map(self._has_failed, others)):
            return
        lists = lists_of(stage, self._values)
        named = next((each for each in lists if each.files), lists[0])
        gaps = [Failed(LookupError("an earlier stage failed"))] * len(named.values)
        results = [Items(list(gaps), named.files) for _ in stage.returns]
        by_name = {output.name: output for output in self._pipeline.outputs}
        files = {x: self._outputs_for(by_name[x], named) for x in stage.returns if x in by_name and by_name[x].template}
        # What only goes to files is not kept, so all the results together may be larger than memory.
        kept = {x for x in stage.returns if self._is_used(x, ()) or (x in by_name and x not in files)}
        cache, failures = self._cache_of(stage) if stage.cache else None, len(self._failures)
        for index, parts in run_each(stage, lists, {x: self._value(x) for x in others}, self._runtime, cache):
            try:
                if isinstance(parts, Failed):
                    with self._pipeline.in_users_terms():
                        raise parts.error
                for name, items, part in zip(stage.returns, results, parts, strict=True):
                    items.values[index] = part if name in kept else None
                    if name in files:
                        self._write_item(files[name][index], part)
            except (Exception, SystemExit) as error:
                self._failures.append((f"{stage.name} failed for {named.label(index)}", error))
        self._values.update(zip(stage.returns, results, strict=True))
        if cache and len(self._failures) == failures == 0:
            cache.drop_unused()

    def _has_failed(self, name: str) -> bool:
        return isinstance(value := self._values[name], Items) and any(isinstance(x, Failed) for x in value.values)

    def _outputs_for(self, output: Output, items: Items) -> list[Output]:
        self._written[output.name] = []
        return [output._replace(path=path) for path in self._pipeline.claim_files(output, items)]

    def _write_item(self, output: Output, value: Any) -> None:
        write_outputs([output], lambda _: {output.name: value}, self._runtime)
        self._written[output.name].append(output.path)

    def _first_failure(self) -> BaseException:
        (title, error), *others = self._failures
        error.add_note(f"The stage {title}.")
        for title, other in others[:_MOST_LISTED]:
            error.add_note(f"The stage {title} too: {(str(other).splitlines() or [''])[0] or type(other).__name__}")
        if len(others) > _MOST_LISTED:
            error.add_note(f"And so on, {len(others) + 1:,} times in all.")
        if count := sum(map(len, self._written.values())):
            error.add_note(f"The files of the items that finished are written: {count:,} in all.")
        return error


def _fetched(value: Any, *, spread_too: bool) -> Any:
    """With NumPy arrays for the resident ones. Lists and dicts are changed in place, as others may hold them too."""
    if isinstance(value, DeviceArray) and (spread_too or value._split is None):
        return np.array(value)
    if type(value) in (list, dict):
        for key in list(value) if type(value) is dict else range(len(value)):
            value[key] = _fetched(value[key], spread_too=spread_too)
    elif isinstance(value, tuple) and not isinstance(value, Items):
        items = [_fetched(item, spread_too=spread_too) for item in value]
        return tuple.__new__(type(value), items) if any(map(operator.is_not, items, value)) else value
    return value
