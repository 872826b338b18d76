"""Files that a device's own process reads, on its own node. The driver learns only the shapes of their arrays."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anfray.api.errors import Refusal
from anfray.api.resident import Resident, Split
from anfray.api.targets import Target
from anfray.pipeline.data.array_files import ARRAY_FILES, Header, read_headers
from anfray.pipeline.data.inputs import TABLES, Source, show_remark, suffix_of
from anfray.pipeline.data.spread_files import read_spread
from anfray.pipeline.files import require_file
from anfray.runtime import Runtime
from anfray.runtime.arrays import jit_disabled
from anfray.runtime.spread_arrays import even_split


def ask(runtime: Runtime, device: str, question: Callable[[], object]) -> Any:
    """What `question` gives in the device's process, or the first's. Only arrays come back, so JSON travels as one."""
    first = str(runtime._named(device)[0])
    return json.loads(np.asarray(runtime._read_on(first, partial(_as_array, question))).tobytes())


def _as_array(question: Callable[[], object]) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(question()).encode(), np.uint8)


class _StandIn(Resident):
    """All that the compiler needs to know of an array that its devices have yet to read."""

    def __init__(self, header: Header, devices: tuple[Target, ...]) -> None:
        self.shape, self.dtype, self._order = header.shape, header.dtype, header.order
        self._devices = devices
        self._target = None if self._split else devices[0]

    @property
    def _split(self) -> Split | None:
        return even_split(self.shape, self._devices, 0) if self.shape and len(self._devices) > 1 else None


class DeviceInput(NamedTuple):
    source: Source  # Its path is absolute, as an actor has a working folder of its own.
    device: str

    def stand_in(self, devices: tuple[Target, ...]) -> object:
        return self._whole({name: _StandIn(each, devices) for name, each in self._headers(show_remark).items()})

    def show_remarks(self, runtime: Runtime) -> None:
        """Those that `stand_in` would, for a file that the device alone has."""
        for remark in ask(runtime, self.device, self._remarks) if suffix_of(self.source.path) in TABLES else ():
            show_remark(remark)

    def read(self, runtime: Runtime) -> object:
        devices = runtime._named(self.device)
        is_spread = len(devices) > 1 and not jit_disabled()
        if not is_spread and (self.source.member or suffix_of(self.source.path) not in ARRAY_FILES):
            return runtime._read_on(str(devices[0]), partial(self._read, ""))
        arrays = {}
        for name, shape, dtype, by_columns in ask(runtime, self.device, self._spelt_headers):
            read, header = partial(self._read, name), Header(tuple(shape), np.dtype(dtype), by_columns)
            if is_spread and shape:
                arrays[name] = read_spread(runtime, devices, header, read)
            else:
                arrays[name] = runtime._read_on(str(devices[0]), read)
        return self._whole(arrays)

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

    def _spelt_headers(self) -> list[Any]:
        return [(name, each.shape, each.dtype.str, each.by_columns) for name, each in self._headers().items()]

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
