"""A pipeline file, read and checked as far as can be before anything starts."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from anfray.driver.jit import jit
from anfray.errors import CompileError, DeviceError, Location, Refusal
from anfray.observe.exporter import ExportError
from anfray.observe.plan import Plan
from anfray.observe.runtime import Runtime
from anfray.pipeline.document import MAX_BYTES, Document, parse_yaml
from anfray.pipeline.files import read_text, require_file, resolve
from anfray.pipeline.inputs import read_input, with_arrays
from anfray.pipeline.link import WRONG_COUNT, Values, link
from anfray.pipeline.model import InputFile, PipelineModel, RuntimeSection, validate
from anfray.pipeline.numerals import is_number
from anfray.pipeline.outputs import Output, check_writable
from anfray.pipeline.overrides import apply_setting, assign
from anfray.pipeline.problems import PipelineError, Place
from anfray.pipeline.stages import check_known, ordered_stages
from anfray.runtime.specs import read_devices, read_remap, remapped
from anfray.targets import Target, parse_target


class Pipeline:
    """Reading it raises PipelineError for any mistake in the file, its functions' names or its inputs."""

    def __init__(
        self, path: Path, settings: Sequence[str] = (), ray: str | None = None, output_dir: Path | None = None
    ) -> None:
        document = self._document = _read_document(path, settings, ray)
        model = validate(document)
        self._runtime = model.runtime or RuntimeSection(ray=None)
        self._devices = _check_runtime(self._runtime, model, document)
        results = path.parent if output_dir is None else output_dir.expanduser()  # `ray job submit` quotes a ~.
        self._metrics = _metrics_arguments(self._runtime, document, results)
        self.stages = ordered_stages(model, document, path.parent)
        files = _input_files(model, document, path.parent)
        self.outputs = _outputs(model, document, results, [path, *files.values()])
        self.inputs: Values = {}
        for name, given in model.inputs.items():
            with document.at("inputs", name, "file"):
                if isinstance(given, InputFile):
                    self.inputs[name] = read_input(files[name], given.dtype, given.decimal)
                else:
                    self.inputs[name] = with_arrays(given)
        self.function = link(self.stages, [output.name for output in self.outputs])
        self._compiled = jit(self.function)

    @property
    def uses_ray(self) -> bool:
        return self._runtime.ray is not None

    def plan(self) -> Plan:
        """Compile as the pipeline's runtime will, without starting Ray or opening a device."""
        with Runtime(ray=None, remap=self._runtime.remap), self._in_users_terms():
            plan = self._compiled.explain(self.inputs)
        with self._document.at("runtime", "devices"):
            for segment in plan.segments:
                _check_listed(parse_target(segment.device), self._devices)
        return plan

    @contextmanager
    def runtime(self) -> Iterator[Runtime]:
        section = self._runtime
        try:
            with Runtime(section.devices, ray=section.ray, remap=section.remap, **self._metrics) as runtime:
                yield runtime
        except ExportError as error:
            with self._document.at("runtime", error.argument):
                raise error.refusal from None

    def run(self) -> Values:
        """The outputs' values, computed in the open runtime."""
        with self._in_users_terms():
            values: Values = self._compiled(self.inputs)
        return values

    @contextmanager
    def _in_users_terms(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if len(error.args) != 3 or str(error.args[0]) != WRONG_COUNT:
                raise
            stage, count = self.stages[error.args[1]], error.args[2]
            problem = f"the stage {stage.name!r} has {len(stage.returns)} names under `returns`, but gave {count}"
            raise PipelineError(problem, "a name for each value, or one for all.", stage.place) from None
        except CompileError as error:
            problem, advice, location = error.args
            raise self._with_hints(CompileError(problem, advice, self._without_link(location))) from None
        except TypeError as error:
            self._with_hints(error)
            raise

    def _without_link(self, location: Location) -> Location:
        """The user's own frames or, where a stage calls a library directly, the line of `stages`."""
        outer = None
        for frame in reversed(location.stack()[:-1]):
            outer = frame._replace(caller=outer)
        place = self._document.place("stages")
        return outer or Location(place.source, place.line or 0)

    def _with_hints(self, error: Exception) -> Exception:
        for name, value in self.inputs.items():
            if isinstance(value, str) and is_number(value):
                error.add_note(f"{self._document.place('inputs', name)}: quotes make {name!r} text, not a number")
        return error


def _read_document(path: Path, settings: Sequence[str], ray: str | None) -> Document:
    try:
        require_file(path)
    except Refusal as refusal:
        raise PipelineError(refusal.problem, refusal.advice, Place(str(path))) from None
    document = parse_yaml(read_text(path, MAX_BYTES, "keeping data in input files."))
    if not isinstance(document.data, dict):
        problem = "the file is empty" if document.data is None else "a pipeline is a mapping, and this file is not"
        raise PipelineError(problem, "the keys version, inputs, stages and outputs.", document.place())
    for setting in settings:
        apply_setting(document, setting)
    if ray is not None:
        assign(document, ("runtime", "ray"), ray, Place("--ray"))
    return document


def _check_runtime(runtime: RuntimeSection, model: PipelineModel, document: Document) -> list[Target] | None:
    """The devices that the runtime lists, if it lists any."""
    with document.at("runtime", "remap"), _as_refusal("a mapping of kinds, such as {GPU: CPU}."):
        remap = read_remap(runtime.remap)
    if runtime.devices is None:
        return None
    advice = "entries such as CPU or {kind: CPU, cores: 2}."
    with document.at("runtime", "devices"), _as_refusal(advice):
        specs = read_devices(runtime.devices)
    for index, spec in enumerate(specs):
        # Only a backend knows its options. Whether the hardware is there is for its own node to say.
        with document.at("runtime", "devices", index), _as_refusal(advice), suppress(DeviceError):
            if spec.options:
                spec.open("native", 0).close()
    devices = [spec.target for spec in specs]
    for index, stage in enumerate(model.stages):
        with document.at("stages", index, "target"):
            if stage.target is not None:
                _check_listed(remapped(parse_target(stage.target), remap), devices)
    return devices


def _metrics_arguments(runtime: RuntimeSection, document: Document, folder: Path) -> dict[str, Any]:
    arguments = runtime.model_dump(include={"metrics_port", "metrics_host", "metrics_file"}, exclude_none=True)
    for key, value in arguments.items():
        with document.at("runtime", key), _as_refusal("metrics_port: 9464, or metrics_file: out/job.prom."):
            arguments[key] = resolve(value, folder) if key == "metrics_file" else value
            Runtime(**{key: arguments[key]})  # It checks its arguments, and starts nothing.
    return arguments


@contextmanager
def _as_refusal(advice: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise Refusal(str(error), advice) from None


def _check_listed(target: Target, devices: list[Target] | None) -> None:
    if devices is not None and target not in devices:
        problem = f"the program uses {target}, and the runtime has only {', '.join(map(str, devices))}"
        stand_in = "" if target.kind == "CPU" else f", or `remap: {{{target.kind}: CPU}}`"
        raise Refusal(problem, f"adding it to `devices`{stand_in}.")


def _input_files(model: PipelineModel, document: Document, folder: Path) -> dict[str, Path]:
    files = {}
    for name, given in model.inputs.items():
        if isinstance(given, InputFile):
            with document.at("inputs", name, "file"):
                files[name] = require_file(resolve(given.file, folder))
    return files


def _outputs(model: PipelineModel, document: Document, folder: Path, protected: list[Path]) -> list[Output]:
    taken = dict.fromkeys(map(os.path.realpath, protected), "read by the pipeline, which never changes its inputs")
    outputs = []
    for name, given in model.outputs.items():
        with document.at("outputs", name, "file"):
            check_known(name, model)
            path = resolve(given if isinstance(given, str) else given.file, folder)
            check_writable(path)
            if (real := os.path.realpath(path)) in taken:
                raise Refusal(f"{str(path)!r} is {taken[real]}", "another path.")
        taken[real] = f"also the file of the output {name!r}"
        outputs.append(Output(name, path, document.place("outputs", name)))
    return outputs
