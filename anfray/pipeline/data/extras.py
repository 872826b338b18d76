"""The libraries behind the formats that anfray does not install by default."""

from __future__ import annotations

import importlib
from importlib.util import find_spec
from typing import Any

from anfray.api.errors import Refusal

# By suffix: the extra that brings the library, and its module.
_EXTRAS = {
    ".parquet": ("parquet", "pyarrow.parquet"),
    ".h5": ("hdf5", "h5py"),
    ".hdf5": ("hdf5", "h5py"),
    ".zarr": ("zarr", "zarr"),
}
EXTRA_SUFFIXES = tuple(_EXTRAS)


def check_installed(suffix: str) -> None:
    if suffix in _EXTRAS:
        extra, module = _EXTRAS[suffix]
        if find_spec(package := module.partition(".")[0]) is None:
            raise Refusal(f"{suffix} files need {package}, which is not installed", f'`pip install "anfray[{extra}]"`.')


def library_for(suffix: str) -> Any:
    check_installed(suffix)
    return importlib.import_module(_EXTRAS[suffix][1])
