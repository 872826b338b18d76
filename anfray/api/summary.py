"""Records for TensorBoard, under `$ANFRAY_LOG_DIR` or `runs/`.

These are plain functions. Compiled code calls the same ones, in the caller's process and in program order.
A step that is not given is the one after the tag's last, from 0.
"""

from __future__ import annotations

import operator
import os
import threading
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["histogram", "image", "scalar", "tensor"]

_BUCKETS = 30


def scalar(tag: str, value: ArrayLike, step: int | None = None) -> None:
    """Record one real number. TensorBoard keeps it as a float32."""
    array = _real("scalar", value)
    if array.size != 1:
        raise ValueError(f"summary.scalar takes one number, not an array of shape {array.shape}: try summary.histogram")
    with np.errstate(over="ignore"):
        _record(tag, step, {"simple_value": float(array.astype(np.float32).item())})


def tensor(tag: str, value: ArrayLike, step: int | None = None) -> None:
    """Record an array exactly, with its dtype and shape."""
    array = np.asarray(value)
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        raise TypeError(f"summary.tensor takes numbers of up to 64 bits a part, not {array.dtype}")
    _record(tag, step, _event_files().tensor(array))


def image(tag: str, value: ArrayLike, step: int | None = None) -> None:
    """Record a picture of shape (height, width), or (height, width, channels) for grey, RGB or RGBA.

    Integers run from 0 to 255, and floats and bools from 0 to 1. Values beyond that are clipped, and NaN is 0.
    """
    array = _real("image", value)
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise ValueError(f"summary.image takes (height, width) or (height, width, 1, 3 or 4), not shape {array.shape}")
    levels = np.nan_to_num(pixels.astype(np.float64))
    levels = levels.clip(0, 255) if pixels.dtype.kind in "iu" else np.rint(levels.clip(0, 1) * 255)
    _record(tag, step, _event_files().image(levels.astype(np.uint8)))


def histogram(tag: str, value: ArrayLike, step: int | None = None) -> None:
    """Record how the finite elements of an array are spread, in buckets of equal width."""
    values = _real("histogram", value).astype(np.float64).ravel()
    values = np.sort(values[np.isfinite(values)])
    low, high = (values[0], values[-1]) if values.size else (0.0, 0.0)
    with np.errstate(over="ignore"):
        # Weighing the ends, rather than stepping from one, copes with a range that overflows or is a few ULP wide.
        share = np.linspace(0, 1, _BUCKETS + 1)[1:]
        limits = np.unique(np.clip(low * (1 - share) + high * share, low, high))
        counts = np.diff(np.searchsorted(values, limits, side="right"), prepend=0)
        moments = {"min": low, "max": high, "num": values.size, "sum": values.sum(), "sum_squares": values @ values}
    _record(tag, step, {"histo": moments | {"bucket_limit": limits.tolist(), "bucket": counts.tolist()}})


def _event_files() -> ModuleType:
    return import_module("anfray.api.event_files")


def _real(function: str, value: ArrayLike) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"summary.{function} takes real numbers, not {array.dtype}")
    return array


class _Process:
    """What this process has recorded. A forked child carries on the steps, in event files of its own."""

    def __init__(self) -> None:
        self.next_steps: dict[tuple[str, str], int] = {}
        self.forget_files()

    def forget_files(self) -> None:
        self.lock = threading.Lock()
        self.files: dict[str, Any] = {}


_PROCESS = _Process()
os.register_at_fork(after_in_child=_PROCESS.forget_files)


def _directory() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("ANFRAY_LOG_DIR") or "runs"))


def _next_steps() -> dict[str, int]:
    """By tag. A checkpoint keeps them, for `_skip_to` in the process that resumes it."""
    directory = _directory()
    with _PROCESS.lock:
        return {tag: step for (folder, tag), step in _PROCESS.next_steps.items() if folder == directory}


def _skip_to(steps: dict[str, int]) -> None:
    directory = _directory()
    with _PROCESS.lock:
        for tag, step in steps.items():
            _PROCESS.next_steps[directory, tag] = max(step, _PROCESS.next_steps.get((directory, tag), step))


def _record(tag: str, step: int | None, content: dict[str, Any]) -> None:
    if not isinstance(tag, str):
        raise TypeError(f"a summary's tag is a string, not {type(tag).__name__}")
    if not tag:
        raise ValueError("a summary's tag cannot be empty")
    directory = _directory()
    with _PROCESS.lock:
        step = _PROCESS.next_steps.get((directory, tag), 0) if step is None else operator.index(step)
        if not -(2**63) <= step < 2**63:
            raise OverflowError("a summary's step must fit in 64 bits")
        if directory not in _PROCESS.files:
            _PROCESS.files[directory] = _event_files().EventFile(directory)
        _PROCESS.files[directory].append(tag, step, content)
        _PROCESS.next_steps[directory, tag] = step + 1
