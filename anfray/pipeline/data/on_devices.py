"""Files that a device's own process reads, on its own node. The driver learns only the shapes of their arrays."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anfray.api.errors import Refusal
from anfray.api.resident import Resident
from anfray.api.targets import Target
from anfray.pipeline.data.array_files import ARRAY_FILES, BUNDLES, Header, read_headers
from anfray.pipeline.data.inputs import TABLES, read_input, show_remark, suffix_of
from anfray.pipeline.data.tables import TableKeys
from anfray.pipeline.files import require_file
from anfray.runtime import Runtime


def ask(runtime: Runtime, device: str, question: Callable[[], object]) -> Any:
    """What `question` gives in the device's process. A device hands back only arrays, so JSON travels as one."""
    return json.loads(np.asarray(runtime._read_on(device, partial(_as_array, question))).tobytes())


def _as_array(question: Callable[[], object]) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(question()).encode(), np.uint8)


class _StandIn(Resident):
    """All that the compiler needs to know of an array that its device has yet to read."""

    def __init__(self, header: Header, target: Target) -> None:
        self.shape, self.dtype, self._target = header.shape, header.dtype, target
        axes = tuple(range(len(header.shape)))
        self._order = axes[::-1] if header.by_columns else axes


class DeviceInput(NamedTuple):
    path: Path  # Absolute, as an actor has a working folder of its own.
    device: str
    dtype: str | None
    keys: TableKeys

    def stand_in(self, target: Target) -> object:
        """Of a binary file this reads only the headers. Text is read whole, so that its mistakes show at once."""
        suffix = suffix_of(require_file(self.path))
        if suffix in ARRAY_FILES and not self.keys.given():
            headers = read_headers(self.path, suffix)
        else:
            array = self._read(remark=show_remark)
            headers = {"": Header(array.shape, array.dtype, by_columns=False)}
        stand_ins = {
            name: _StandIn(header._replace(dtype=np.dtype(self.dtype or header.dtype)), target)
            for name, header in headers.items()
        }
        return stand_ins if suffix in BUNDLES else stand_ins[""]

    def show_remarks(self, runtime: Runtime) -> None:
        """Those that `stand_in` would, for a file that the device alone has."""
        for remark in ask(runtime, self.device, self._remarks) if suffix_of(self.path) in TABLES else ():
            show_remark(remark)

    def read(self, runtime: Runtime) -> object:
        if suffix_of(self.path) not in BUNDLES:
            return runtime._read_on(self.device, self._read)
        names = ask(runtime, self.device, self._names)
        return {name: runtime._read_on(self.device, partial(self._read, name)) for name in names}

    def _names(self) -> list[str]:
        return list(read_headers(self.path, suffix_of(require_file(self.path))))

    def _remarks(self) -> list[str]:
        remarks: list[str] = []
        self._read(remark=remarks.append)
        return remarks

    def _read(self, member: str | None = None, remark: Callable[[str], object] = lambda _: None) -> NDArray[Any]:
        value = read_input(self.path, self.dtype, self.keys, member, remark)
        if not isinstance(value, np.ndarray):
            raise Refusal(f"a device holds only arrays, and {str(self.path)!r} has none", "removing `device`.")
        return value
