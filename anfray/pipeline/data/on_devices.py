"""Files that a device's own process reads, on its own node. The driver learns only the shapes of their arrays."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anfray.api.errors import Refusal
from anfray.api.resident import Resident
from anfray.api.targets import Target
from anfray.pipeline.data.array_files import ARRAY_FILES, Header, read_headers
from anfray.pipeline.data.inputs import TABLES, Source, show_remark, suffix_of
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
    source: Source  # Its path is absolute, as an actor has a working folder of its own.
    device: str

    def stand_in(self, target: Target) -> object:
        return self._whole({name: _StandIn(each, target) for name, each in self._headers(show_remark).items()})

    def show_remarks(self, runtime: Runtime) -> None:
        """Those that `stand_in` would, for a file that the device alone has."""
        for remark in ask(runtime, self.device, self._remarks) if suffix_of(self.source.path) in TABLES else ():
            show_remark(remark)

    def read(self, runtime: Runtime) -> object:
        has_names = self.source.member is None and suffix_of(self.source.path) in set(ARRAY_FILES) - {".npy"}
        names = ask(runtime, self.device, self._names) if has_names else [""]
        return self._whole({name: runtime._read_on(self.device, partial(self._read, name)) for name in names})

    def _whole(self, arrays: dict[str, Any]) -> object:
        return arrays.get(self.source.member or "", arrays.get("", arrays))

    def _headers(self, remark: Callable[[str], object] = lambda _: None) -> dict[str, Header]:
        """Of a binary file this reads nothing else. Text is read whole, so that its mistakes show at once."""
        path, dtype, keys, member = self.source
        if (suffix := suffix_of(require_file(path))) not in ARRAY_FILES or keys.given():
            array = self._read("", remark=remark)
            return {"": Header(array.shape, array.dtype)}
        headers = read_headers(path, suffix, member)
        return {name: each._replace(dtype=np.dtype(dtype or each.dtype)) for name, each in headers.items()}

    def _names(self) -> list[str]:
        return list(self._headers())

    def _remarks(self) -> list[str]:
        remarks: list[str] = []
        self._read("", remark=remarks.append)
        return remarks

    def _read(
        self, name: str, rows: slice | None = None, remark: Callable[[str], object] = lambda _: None
    ) -> NDArray[Any]:
        value = self.source._replace(member=name or self.source.member).read(remark, rows)
        if not isinstance(value, np.ndarray):
            raise Refusal(f"a device holds only arrays, and {str(self.source.path)!r} has none", "removing `device`.")
        return value
