"""Files of arrays that are spread over devices. Each device's process reads or writes its own part, and no other."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anfray.api.targets import Target
from anfray.pipeline.data.array_files import HDF5, Header
from anfray.pipeline.data.extras import library_for
from anfray.runtime import DeviceArray, Runtime
from anfray.runtime.layout import dense_window
from anfray.runtime.spread_arrays import SpreadHolding, even_split

WRITTEN_IN_PARTS = (".npy", *HDF5, ".zarr")


def read_spread(
    runtime: Runtime, devices: tuple[Target, ...], header: Header, read_rows: Callable[[slice], NDArray[Any]]
) -> DeviceArray:
    split = even_split(header.shape, devices, 0)

    def shard(rank: int) -> Any:
        return runtime._read_on(str(devices[rank]), partial(read_rows, *split.rows_of(rank)))._holding

    with ThreadPoolExecutor(len(devices)) as threads:
        shards = list(threads.map(shard, range(len(devices))))
    form = dense_window(header.dtype, header.shape, header.order)
    return DeviceArray(form, SpreadHolding(runtime._usable().transport, form, split, shards), None)


def make_room(path: Path, suffix: str, name: str, header: Header) -> None:
    """A file for the whole array, with nothing in it yet."""
    if suffix in HDF5:
        with library_for(suffix).File(path, "w") as file:
            file.create_dataset(name, header.shape, header.dtype)
    elif suffix == ".zarr":
        zarr = library_for(suffix)
        zarr.create_array(zarr.storage.LocalStore(path), shape=header.shape, dtype=header.dtype, overwrite=True)
    else:
        np.lib.format.open_memmap(path, "w+", header.dtype, header.shape)
        if hasattr(os, "posix_fallocate"):  # Or a full disk would kill whoever writes through a mapping.
            with path.open("r+b") as stream:
                os.posix_fallocate(stream.fileno(), 0, path.stat().st_size)


def write_part(path: Path, suffix: str, name: str, where: tuple[slice, ...], part: NDArray[Any]) -> None:
    """One device at a time, since neighbours may share a chunk or a block of the file."""
    if suffix in HDF5:
        with library_for(suffix).File(path, "r+") as file:
            file[name][where] = part
    elif suffix == ".zarr":
        zarr = library_for(suffix)
        zarr.open_array(zarr.storage.LocalStore(path), mode="r+")[where] = part
    else:
        whole = np.lib.format.open_memmap(path, "r+")
        whole[where] = part
        whole.flush()
