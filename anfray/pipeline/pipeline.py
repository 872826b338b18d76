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
from anfray.pipeline.data.inputs import doubtful_text, read_input, suffix_of, with_arrays
from anfray.pipeline.data.on_devices import DeviceInput
from anfray.pipeline.data.outputs import Draft, Output, check_writable, write_outputs
from anfray.pipeline.document import MAX_BYTES, Document, parse_yaml
from anfray.pipeline.files import read_text, require_file, resolve
from anfray.pipeline.functions import is_saved_program
from anfray.pipeline.link import WRONG_COUNT, link
from anfray.pipeline.model import InputFile, OutputFile, validate
from anfray.pipeline.overrides import apply_setting, assign
from anfray.pipeline.problems import PipelineError, Place, RunError
from anfray.pipeline.runtime_section import RuntimeArguments
from anfray.pipeline.stages import check_known, ordered_stages
from anfray.runtime import Runtime, current_remap

Values = dict[str, Any]
_READ = "read by the pipeline, which never changes its inputs"


class Pipeline:
    """Reading it raises PipelineError for any mistake in the file, its functions' names or its inputs."""

    def __init__(
        self, path: Path, settings: Sequence[str] = (), ray: str | None = None, output_dir: Path | None = None
    ) -> None:
        document = self._document = _read_document(path, settings, ray)
        model = self._model = validate(document)
        self._folder, self._output_dir = path.parent, output_dir or path.parent
        self._runtime = RuntimeArguments(model.runtime, document, self._output_dir)
        self.uses_ray = self._runtime.uses_ray
        self._taken = {os.path.realpath(path): _READ}  # What nothing may overwrite, and why.
        for index, stage in enumerate(model.stages):
            with document.at("stages", index, "target"):
                if stage.target is not None:
                    self._runtime.device(stage.target)
            with document.at("stages", index, "call"):
                if is_saved_program(stage.call):
                    self._taken[os.path.realpath(resolve(stage.call, self._folder))] = _READ
        self.stages = ordered_stages(model, document, self._folder)
        files = {name: self._find(name, given) for name, given in model.inputs.items() if isinstance(given, InputFile)}
        self.outputs = [self._output(name, given) for name, given in model.outputs.items()]
        self.inputs: Values = {}  # A DeviceInput stands for what a device has yet to read.
        for name, given in model.inputs.items():
            with document.at("inputs", name, "file"):
                if not isinstance(given, InputFile):
                    self.inputs[name] = with_arrays(given)
                elif given.device is None:
                    self.inputs[name] = read_input(files[name], given.dtype, given.table_keys())
                else:
                    self.inputs[name] = DeviceInput(
                        files[name].absolute(), given.device, given.dtype, given.table_keys()
                    )
        self._compiled = jit(link(self.stages, list(self.inputs), self.outputs))

    def _find(self, name: str, given: InputFile) -> Path:
        with self._document.at("inputs", name, "file"):
            path = resolve(given.file, self._folder)
            suffix_of(path if self._may_be_elsewhere(given.device, "inputs", name) else require_file(path))
        self._taken[os.path.realpath(path)] = _READ
        return path

    def _output(self, name: str, given: OutputFile | str) -> Output:
        file, device = (given, None) if isinstance(given, str) else (given.file, given.device)
        with self._document.at("outputs", name, "file"):
            check_known(name, self._model)
            path = resolve(file, self._output_dir)
            if suffix_of(path) in BUNDLES and device is not None:
                raise Refusal(f"a device writes one array, and {path.suffix} holds several", "a .npy for each.")
            if not self._may_be_elsewhere(device, "outputs", name):
                check_writable(path)
            self.claim(path, f"the file of the output {name!r}")
        return Output(name, path, self._document.place("outputs", name), device)

    def _may_be_elsewhere(self, device: str | None, section: str, name: str) -> bool:
        """Whether a file is for a device that may be on another node, with other disks."""
        if device is None:
            return False
        with self._document.at(section, name, "device"):
            self._runtime.device(device)
        return self._runtime.joins_cluster

    def claim(self, path: Path, purpose: str) -> None:
        """Refuse to write a file that the pipeline reads, or one that something else writes."""
        if (real := os.path.realpath(path)) in self._taken:
            raise Refusal(f"{str(path)!r} is {self._taken[real]}", "another path.")
        self._taken[real] = f"also {purpose}"

    @property
    def _unread(self) -> dict[str, DeviceInput]:
        return {name: value for name, value in self.inputs.items() if isinstance(value, DeviceInput)}

    @property
    def can_plan(self) -> bool:
        """Not if only another node has one of the inputs."""
        return all(os.path.exists(each.path) for each in self._unread.values())

    def _planned_inputs(self) -> list[Any]:
        inputs = dict(self.inputs)
        for name, unread in self._unread.items():
            with self._document.at("inputs", name, "file"):
                inputs[name] = unread.stand_in(self._runtime.device(unread.device))
        return list(inputs.values())

    def plan(self) -> Plan:
        """Compile as the pipeline's runtime will, without starting Ray or opening a device."""
        with self._runtime.for_planning(), self._in_users_terms():
            plan = self._compiled.explain(*self._planned_inputs())
        with self._document.at("runtime", "devices"):
            for segment in plan.segments:
                self._runtime.check_listed(parse_target(segment.device))
        return plan

    def check(self) -> Plan:
        """Plan, and raise what every run would, such as the error for shapes that do not fit."""
        plan = self.plan()
        if (step := plan._certain_failure()) is None:
            return plan
        if step.args:  # The exception is made of values that only a run has.
            place = Place(step.location.filename, step.location.line, step.location.text)
            raise RunError("every run raises an exception here", "running the pipeline, to see it.", place)
        with self._runtime.for_planning(), self._in_users_terms():
            invocation = self._compiled._prepare(tuple(self._planned_inputs()), {}, current_remap())
            raise invocation.error(Fault(UserRaise(step.attrs["action"], ()), step.location))

    def save(self, path: Path) -> None:
        """As a program from the inputs, in order, to the outputs. It keeps nothing of `runtime`, and no file's name."""
        outputs = [output._replace(device=None) for output in self.outputs]
        function = link(self.stages, list(self.inputs), outputs, bare=len(outputs) == 1)
        with self._runtime.for_planning(), self._in_users_terms():
            jit(function).compile(*self._planned_inputs()).save(path)

    def runtime(self) -> AbstractContextManager[Runtime]:
        return self._runtime.open()

    def run(self, runtime: Runtime) -> Values:
        """Have the devices read their inputs, compute, and write the outputs. Those that devices wrote are None."""

        def compute(drafts: list[Draft]) -> Values:
            was_planned = self.can_plan
            for name, unread in self._unread.items():
                with self._document.at("inputs", name, "file"):
                    if not was_planned:
                        unread.show_remarks(runtime)
                    self.inputs[name] = unread.read(runtime)
            writers = {i: (each.output.device, each.write) for i, each in enumerate(drafts) if each.output.device}
            with self._in_users_terms():
                return self._named(runtime._call_and_write(self._compiled, tuple(self.inputs.values()), writers))

        return write_outputs(self.outputs, compute, runtime)

    def evaluate(self, *, compiled: bool = True) -> Values:
        """The outputs' values, from the open runtime or from plain Python. No file is read or written."""
        with self._in_users_terms():
            return self._named((self._compiled if compiled else self._compiled._function)(*self.inputs.values()))

    def _named(self, values: Sequence[Any]) -> Values:
        return {output.name: value for output, value in zip(self.outputs, values, strict=True)}

    @contextmanager
    def _in_users_terms(self) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            problem, advice, location = error.args
            raise self._with_hints(CompileError(problem, advice, self._without_link(location))) from None
        except DeviceError as error:
            if remap := re.search(r"remap=\{'(\w+)': 'CPU'", str(error)):
                error.add_note(f"For a pipeline, that is --set runtime.remap.{remap[1]}=CPU")
            raise
        except Exception as error:
            if len(error.args) == 3 and str(error.args[0]) == WRONG_COUNT:
                stage, count = self.stages[error.args[1]], error.args[2]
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
