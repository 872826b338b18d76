"""A pipeline's `runtime`: the arguments of af.Runtime, checked before anything starts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from anfray.api.errors import DeviceError, Refusal
from anfray.api.targets import Target, parse_target
from anfray.observe.exporter import ExportError
from anfray.observe.runtime import Runtime
from anfray.pipeline.data.outputs import check_folder
from anfray.pipeline.document import Document
from anfray.pipeline.files import resolve
from anfray.pipeline.model import RuntimeSection
from anfray.runtime.calls.transport import Member
from anfray.runtime.specs import read_devices, read_remap, remapped


class RuntimeArguments:
    def __init__(self, section: RuntimeSection | None, document: Document, folder: Path) -> None:
        """What the runtime writes goes under `folder`."""
        self._section, self._document = section or RuntimeSection(ray=None), document
        self.uses_ray = self._section.ray is not None
        self.joins_cluster = self._section.ray not in (None, "local")
        with document.at("runtime", "remap"), _as_refusal("a mapping of kinds, such as {GPU: CPU}."):
            self._remap = read_remap(self._section.remap)
        self._devices = self._listed_devices()
        self._options = self._metrics(folder)
        self._options["start_timeout"] = self._section.start_timeout
        if self._section.checkpoints is not None:
            with document.at("runtime", "checkpoints"):
                check_folder(checkpoints := resolve(self._section.checkpoints, folder))
            self._options["checkpoints"] = checkpoints

    def _listed_devices(self) -> list[Target] | None:
        if self._section.devices is None:
            return None
        advice = "entries such as CPU or {kind: CPU, cores: 2}."
        with self._document.at("runtime", "devices"), _as_refusal(advice):
            specs = read_devices(self._section.devices)
        for index, spec in enumerate(specs):
            # Only a backend knows its options. Whether the hardware is there is for its own node to say.
            with self._document.at("runtime", "devices", index), _as_refusal(advice), suppress(DeviceError):
                if spec.options:
                    spec.open("native", 0).close()
        return [spec.target for spec in specs]

    def _metrics(self, folder: Path) -> dict[str, Any]:
        options = self._section.model_dump(include={"metrics_port", "metrics_host", "metrics_file"}, exclude_none=True)
        for key, value in options.items():
            with self._document.at("runtime", key), _as_refusal("metrics_port: 9464, or metrics_file: out/job.prom."):
                options[key] = resolve(value, folder) if key == "metrics_file" else value
                Runtime(**{key: options[key]})  # It checks its arguments, and starts nothing.
        return options

    def devices(self, name: str) -> tuple[Target, ...]:
        """Those that do the work placed on `name`. The runtime must have them."""
        target = remapped(parse_target(name, may_be_every=True), self._remap)
        if target.is_every and (listed := sorted(each for each in self._devices or () if each.kind == target.kind)):
            return tuple(listed)
        self.check_listed(target := Target(target.kind) if target.is_every else target)
        return (target,)

    def check_listed(self, target: Target) -> None:
        if self._devices is not None and target not in self._devices:
            problem = f"the program uses {target}, and the runtime has only {', '.join(map(str, self._devices))}"
            stand_in = "" if target.traits.is_host else f", or `remap: {{{target.kind}: CPU}}`"
            raise Refusal(problem, f"adding it to `devices`{stand_in}.")

    @contextmanager
    def for_planning(self) -> Iterator[None]:
        """A runtime that compiles as the real one will, but needs no Ray and opens no device."""
        with Runtime(ray=None, remap=self._section.remap) as runtime:
            runtime._usable().transport.members |= {each: Member(str(each), "", 0) for each in self._devices or ()}
            yield

    @contextmanager
    def open(self) -> Iterator[Runtime]:
        section = self._section
        try:
            with Runtime(section.devices, ray=section.ray, remap=section.remap, **self._options) as runtime:
                yield runtime
        except ExportError as error:
            with self._document.at("runtime", error.argument):
                raise error.refusal from None


@contextmanager
def _as_refusal(advice: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise Refusal(str(error), advice) from None
