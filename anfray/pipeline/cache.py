"""The results of stages with `cache`, kept beside the user's compiled code, and trusted as that is."""

from __future__ import annotations

import functools
import hashlib
import os
import pickle
import site
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from anfray.api.errors import Refusal
from anfray.atomic import replacing
from anfray.backends import cache
from anfray.boundary.digests import Indescribable, digest
from anfray.pipeline.data.inputs import contents_digest, show_remark
from anfray.pipeline.files import matching
from anfray.pipeline.problems import PipelineError
from anfray.pipeline.stages import Stage

ABSENT: Any = object()
_SEAL = hashlib.sha256().digest_size


@functools.cache
def _installed_packages() -> list[str]:
    """All of them, with their versions, since a library's results depend on those that it calls."""
    names: list[str] = []
    # Not along `sys.path`, to which a library may add its private copies as it is imported.
    for folder in (
        *site.getsitepackages(),
        site.getusersitepackages(),
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    ):
        with suppress(OSError):
            names += (name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))
    return sorted(set(names))


class StageCache:
    """One stage's, in one run. It keeps only the results that the latest whole run used."""

    def __init__(self, stage: Stage, pipeline: Path, remap: object) -> None:
        self._stage, self._pipeline, self._remap = stage, pipeline, remap
        # Not the real path, which Kubernetes changes whenever it mounts the file.
        whose = cache.key_of(os.path.abspath(pipeline), stage.name)[:32]
        self._folder = Path(cache.folder()).with_name("stages") / whose
        self._used: set[str] = set()
        self._has_remarked = False

    def key(self, arguments: object) -> str | None:
        """Of all that the stage's result depends on, as it is now. None if that cannot be known."""
        stage = self._stage
        try:
            paths = [path for written in stage.depends for path in matching(written, self._pipeline.parent)]
        except Refusal as refusal:
            raise PipelineError(f"`depends`: {refusal.problem}", refusal.advice, stage.place) from None
        files = [(os.path.abspath(path), contents_digest(path)) for path in paths]
        wiring = stage.positional, stage.keywords, len(stage.returns), stage.each, stage.target, self._remap
        return self._digest((stage.function, arguments, files, wiring, sys.version, _installed_packages()))

    def item_key(self, key: str | None, item: object) -> str | None:
        return key and self._digest((key, item))

    def _digest(self, value: object) -> str | None:
        try:
            return digest(value).hex()
        except Indescribable as error:
            self.remark(str(error))
            return None

    def remark(self, why: str) -> None:
        if not self._has_remarked:
            self._has_remarked = True
            show_remark(f"{self._stage.place}: the stage {self._stage.name!r} will run again next time: {why}")

    def read(self, key: str | None) -> Any:
        """The result, or ABSENT. A damaged file is only a miss."""
        if key is not None:
            self._used.add(key)
            with suppress(Exception):
                data = memoryview((self._folder / key).read_bytes())
                if hashlib.sha256(data[_SEAL:]).digest() == data[:_SEAL]:
                    return pickle.loads(data[_SEAL:])
        return ABSENT

    def write(self, key: str | None, result: object) -> None:
        if key is None:
            return
        try:
            data = pickle.dumps(result, protocol=5)
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._folder / key) as stream:
                stream.writelines([hashlib.sha256(data).digest(), data])
        except Exception as error:
            self.remark(f"its result cannot be kept: {error}")

    def drop_unused(self) -> None:
        with suppress(OSError):
            for name in set(os.listdir(self._folder)) - self._used:
                (self._folder / name).unlink()
