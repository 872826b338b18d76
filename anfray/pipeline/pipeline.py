"""A pipeline file, read and checked as far as can be before anything starts."""

from __future__ import annotations

import inspect
import os
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from anfray.api.errors import CompileError, DeviceError, Fault, Location, Refusal, UserRaise
from anfray.api.targets import parse_target
from anfray.driver.jit import jit
from anfray.observe.plan import Plan
from anfray.pipeline.data.array_files import BUNDLES
from anfray.pipeline.data.extras import check_installed
from anfray.pipeline.data.inputs import Source, doubtful_text, suffix_of, with_arrays
from anfray.pipeline.data.on_devices import DeviceInput
from anfray.pipeline.data.outputs import Output, check_writable
from anfray.pipeline.data.spread_files import WRITTEN_IN_PARTS
from anfray.pipeline.document import MAX_BYTES, Document, parse_yaml
from anfray.pipeline.files import is_store, matching, read_text, require_file, resolve
from anfray.pipeline.functions import is_saved_program
from anfray.pipeline.items import Items, Template, read_item
from anfray.pipeline.link import WRONG_COUNT, link
from anfray.pipeline.model import InputFile, OutputFile, is_every, validate
from anfray.pipeline.overrides import apply_setting, assign
from anfray.pipeline.problems import PipelineError, Place, RunError, brief
from anfray.pipeline.running import Run, Values, steps_of
from anfray.pipeline.runtime_section import RuntimeArguments
from anfray.pipeline.stages import check_known, ordered_stages
from anfray.runtime import Runtime, current_remap

_READ = "read by the pipeline, which never changes its inputs"


class Pipeline:
    """Reading it raises PipelineError for any mistake in the file, its functions' names or its inputs."""

    def __init__(
        self, path: Path, settings: Sequence[str] = (), ray: str | None = None, output_dir: Path | None = None
    ) -> None:
        document = self._document = _read_document(path, settings, ray)
        model = self._model = validate(document)
        self.path, self._folder, self._output_dir = path, path.parent, output_dir or path.parent
        self._runtime = RuntimeArguments(model.runtime, document, self._output_dir)
        self.uses_ray = self._runtime.uses_ray
        self._taken = {os.path.realpath(path): _READ}  # What nothing may overwrite, and why.
        for index, stage in enumerate(model.stages):
            with document.at("stages", index, "target"):
                if stage.target is not None:
                    self._runtime.devices(stage.target)
            with document.at("stages", index, "call"):
                if is_saved_program(stage.call):
                    self._taken[os.path.realpath(resolve(stage.call, self._folder))] = _READ
        self.stages = ordered_stages(model, document, self._folder)
        found = {name: self._find(name, given) for name, given in model.inputs.items() if isinstance(given, InputFile)}
        self._has_items = any(isinstance(x, Items) for x in found.values()) or any(x.each for x in self.stages)
        self.outputs = [self._output(name, given) for name, given in model.outputs.items()]
        self._check_files_of_items({name: each for name, each in found.items() if isinstance(each, Items)})
        self.inputs: Values = {}  # A DeviceInput or Items stands for what is yet to be read.
        for name, given in model.inputs.items():
            with document.at("inputs", name, "file"):
                value = found[name] if name in found else with_arrays(given)
                self.inputs[name] = value.read() if isinstance(value, Source) else value
        self.compiled = jit(link(self.stages, list(self.inputs), [(x.name, bool(x.device)) for x in self.outputs]))

    def _find(self, name: str, given: InputFile) -> Source | DeviceInput | Items:
        def source(path: Path) -> Source:
            suffix_of(path)
            self._taken[os.path.realpath(path)] = _READ
            return Source(path, given.dtype, given.table_keys(), given.key)

        is_elsewhere = self._may_be_elsewhere(given.device, "inputs", name)
        if given.file is not None:
            with self._document.at("inputs", name, "file"):
                path = resolve(given.file, self._folder)
                if given.device is None:
                    return source(require_file(path))
                return DeviceInput(source((path if is_elsewhere else require_file(path)).absolute()), given.device)
        paths: set[Path] = set()
        for position, pattern in enumerate(given.files):
            with self._document.at("inputs", name, "files", position):
                matches = [path for path in matching(pattern, self._folder) if is_store(path) or not path.is_dir()]
                if not matches:
                    raise Refusal(f"{brief(pattern)!r} matches only folders", "a pattern such as data/*.csv.")
                for path in matches:
                    check_installed(suffix_of(path))
                paths.update(matches)
        files = sorted(paths, key=str)
        sources = [source(path.absolute() if is_elsewhere else path) for path in files]
        return Items(sources, files, is_elsewhere or not self._runtime.joins_cluster)

    def _output(self, name: str, given: OutputFile | str) -> Output:
        file, device = (given, None) if isinstance(given, str) else (given.file, given.device)
        with self._document.at("outputs", name, "file"):
            check_known(name, self._model)
            path, place = resolve(file, self._output_dir), self._document.place("outputs", name)
            if suffix_of(path) in BUNDLES and device is not None:
                raise Refusal(f"a device writes one array, and {path.suffix} holds several", "a .npy for each.")
            if is_every(device) and suffix_of(path) not in WRITTEN_IN_PARTS:
                raise Refusal(f"several devices cannot share the writing of a {path.suffix}", ".npy, .h5 or .zarr.")
            if self._has_items and (template := Template.read(file, self._output_dir)) is not None:
                if device is not None:
                    raise Refusal("a file for each item is written by the caller", "removing `device`.")
                check_installed(suffix_of(path))
                return Output(name, path, place, template=template)
            if not self._may_be_elsewhere(device, "outputs", name):
                check_installed(suffix_of(path))
                check_writable(path)
            self.claim(path, f"the file of the output {name!r}")
        return Output(name, path, place, device)

    def _check_files_of_items(self, lists: dict[str, Items]) -> None:
        """Where the items' names are known already, find now what would otherwise waste a run."""
        for stage in self.stages:
            if known := [lists[name] for name in stage.each if name in lists]:
                lists |= dict.fromkeys(stage.returns, known[0])
        for output in self.outputs:
            if output.template is not None and output.name in lists:
                self.claim_files(output, lists[output.name])

    def claim_files(self, output: Output, items: Items) -> list[Path]:
        """The output's file for each of these items."""
        assert output.template is not None
        paths = []
        with self._document.at("outputs", output.name, "file"):
            for index in range(len(items.values)):
                paths.append(path := output.template.path(index, items.files[index] if items.files else None))
                purpose = f"the file of the output {output.name!r} for {items.label(index)}"
                if self._taken.get(os.path.realpath(path)) != f"also {purpose}":
                    check_writable(path)
                    self.claim(path, purpose, "another path, or {index} in it.")
        return paths

    def _may_be_elsewhere(self, device: str | None, section: str, name: str) -> bool:
        """Whether a file is for a device that may be on another node, with other disks."""
        if device is None:
            return False
        with self._document.at(section, name, "device"):
            self._runtime.devices(device)
        return self._runtime.joins_cluster

    def claim(self, path: Path, purpose: str, advice: str = "another path.") -> None:
        """Refuse to write a file that the pipeline reads, or one that something else writes."""
        real = Path(os.path.realpath(path))
        for each in (real, *real.parents):  # A Zarr store is a folder.
            if str(each) in self._taken:
                raise Refusal(
                    f"{str(path)!r} is {'' if each is real else 'in what is '}{self._taken[str(each)]}", advice
                )
        if is_store(path) and real.is_dir() and any(each.startswith(f"{real}{os.sep}") for each in self._taken):
            raise Refusal(f"{str(path)!r} would be replaced, and holds another file of the pipeline's", advice)
        self._taken[str(real)] = f"also {purpose}"

    @property
    def _unread(self) -> dict[str, DeviceInput]:
        return {name: value for name, value in self.inputs.items() if isinstance(value, DeviceInput)}

    @property
    def _has_every_file(self) -> bool:
        return all(os.path.exists(each.source.path) for each in self._unread.values())

    @property
    def can_plan(self) -> bool:
        """Whether a run is one program, which can be compiled before any device has read its inputs."""
        return self._has_every_file and len(steps_of(self.stages)) == 1

    def _planned_inputs(self) -> list[Any]:
        """Of a list that stages take only item by item, the first stands for all."""
        inputs = dict(self.inputs)
        for name, value in inputs.items():
            if isinstance(value, DeviceInput):
                with self._document.at("inputs", name, "file"):
                    inputs[name] = value.stand_in(self._runtime.devices(value.device))
            elif isinstance(value, Items):
                inputs[name] = [read_item(value.values[0])] if self._only_by_item(name) else value.whole()
        return list(inputs.values())

    def _only_by_item(self, name: str) -> bool:
        users = [stage for stage in self.stages if name in stage.uses]
        return all(stage.each == (name,) and all(map(self._only_by_item, stage.returns)) for stage in users)

    def plan(self) -> Plan:
        """Compile as the pipeline's runtime will, without starting Ray or opening a device."""
        with self._runtime.for_planning(), self.in_users_terms():
            plan = self.compiled.explain(*self._planned_inputs())
        with self._document.at("runtime", "devices"):
            for segment in plan.segments:
                self._runtime.check_listed(parse_target(segment.device))
        return plan

    def check(self) -> Plan:
        """Plan, and raise what every run would, such as the error for shapes that do not fit."""
        for items in self.inputs.values():
            for each in items.values if isinstance(items, Items) else ():
                read_item(each)
        plan = self.plan()
        if (step := plan._certain_failure()) is None:
            return plan
        if step.args:  # The exception is made of values that only a run has.
            place = Place(step.location.filename, step.location.line, step.location.text)
            raise RunError("every run raises an exception here", "running the pipeline, to see it.", place)
        with self._runtime.for_planning(), self.in_users_terms():
            invocation = self.compiled._prepare(tuple(self._planned_inputs()), {}, current_remap())
            raise invocation.error(Fault(UserRaise(step.attrs["action"], ()), step.location))

    def save(self, path: Path) -> None:
        """As a program from the inputs, in order, to the outputs. It keeps nothing of `runtime`, and no file's name."""
        for stage in self.stages:
            if stage.each:
                raise PipelineError(
                    "a saved program cannot have a stage with `each`", "a loop in the stage's function.", stage.place
                )
        outputs = [(output.name, False) for output in self.outputs]
        function = link(self.stages, list(self.inputs), outputs, bare=len(outputs) == 1)
        with self._runtime.for_planning(), self.in_users_terms():
            jit(function).compile(*self._planned_inputs()).save(path)

    def runtime(self) -> AbstractContextManager[Runtime]:
        return self._runtime.open()

    def run(self, runtime: Runtime) -> Values:
        """Read, compute, and write the outputs. Those that devices wrote are None."""
        return Run(self, runtime).perform()

    def read_on_devices(self, runtime: Runtime) -> Values:
        """All the inputs, once the devices have read theirs."""
        was_planned = self.can_plan
        for name, unread in self._unread.items():
            with self._document.at("inputs", name, "file"):
                if not was_planned:
                    unread.show_remarks(runtime)
                self.inputs[name] = unread.read(runtime)
        return dict(self.inputs)

    def evaluate(self, *, compiled: bool = True) -> Values:
        """The outputs' values, from the open runtime or from plain Python. No file is read or written."""
        inputs = [each.whole() if isinstance(each, Items) else each for each in self.inputs.values()]
        with self.in_users_terms():
            values = (self.compiled if compiled else self.compiled._function)(*inputs)
        return {output.name: value for output, value in zip(self.outputs, values, strict=True)}

    @contextmanager
    def in_users_terms(self) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            problem, advice, location = error.args
            raise self._with_hints(CompileError(problem, advice, self._without_link(location))) from None
        except PipelineError:
            raise
        except DeviceError as error:
            if remap := re.search(r"remap=\{'(\w+)': 'CPU'", str(error)):
                error.add_note(f"For a pipeline, that is --set runtime.remap.{remap[1]}=CPU")
            raise
        except Exception as error:
            if len(error.args) == 3 and str(error.args[0]) == WRONG_COUNT:
                stage, count = next(each for each in self.stages if each.name == error.args[1]), error.args[2]
                problem = f"the stage {stage.name!r} has {len(stage.returns)} names under `returns`, but gave {count}"
                raise PipelineError(problem, "a name for each value, or one for all.", stage.place) from None
            *_, (frame, line) = traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename != link.__code__.co_filename:
                if isinstance(error, TypeError):
                    self._with_hints(error)
                raise
            message = str(error).removesuffix(f" ({frame.f_code.co_filename}:{line})")
            advice = "checking the values that its `args` name."
            problem = f"a stage raised {type(error).__name__}: {message}"
            raise self._with_hints(RunError(problem, advice, self._library_stage())) from None

    def _without_link(self, location: Location) -> Location:
        """The user's own frames or, where there are none, a line of the pipeline."""
        outer = None
        for frame in reversed([each for each in location.stack() if each.filename != link.__code__.co_filename]):
            outer = frame._replace(caller=outer)
        place = self._library_stage()
        return outer or Location(place.source, place.line or 0)

    def _library_stage(self) -> Place:
        """A stage that names a library's function has no line of Python. If several do, any may be the one."""
        places = [stage.place for stage in self.stages if not inspect.isfunction(stage.function)]
        return places[0] if len(places) == 1 else self._document.place("stages")

    def _with_hints(self, error: Exception) -> Exception:
        for name, value in self.inputs.items():
            if remark := doubtful_text(value):
                error.add_note(f"{self._document.place('inputs', name)}: in the input {name!r}, {remark}")
        return error


def _read_document(path: Path, settings: Sequence[str], ray: str | None) -> Document:
    try:
        require_file(path)
    except Refusal as refusal:
        raise PipelineError(refusal.problem, refusal.advice, Place(str(path))) from None
    if path.suffix.lower() == ".py" or is_saved_program(path.name):
        call = path.name if is_saved_program(path.name) else f"{path.name}:function"
        advice = f"a YAML file that names its inputs and outputs, and has a stage with `call: {call}`."
        raise PipelineError("this is code, not a pipeline", advice, Place(str(path)))
    document = parse_yaml(read_text(path, MAX_BYTES, "keeping data in input files."))
    if not isinstance(document.data, dict):
        problem = "the file is empty" if document.data is None else "a pipeline is a mapping, and this file is not"
        raise PipelineError(problem, "the keys version, inputs, stages and outputs.", document.place())
    for setting in settings:
        apply_setting(document, setting)
    if ray is not None:
        assign(document, ("runtime", "ray"), ray, Place("--ray"))
    return document
