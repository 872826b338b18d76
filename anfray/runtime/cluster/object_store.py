"""Whether Ray's object store can take more.

It is a sparse file, usually in /dev/shm, whose room Ray checks only as it starts. If others have used that room since,
the process that writes an object is killed by SIGBUS.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
import threading
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle

_INLINE_BELOW = 90 << 10  # Ray sends arguments and results of up to 100 KB inside its messages.
_MARGIN = 8 << 20  # For what others write meanwhile.
_putting = threading.Lock()  # Or two threads could count on the same room.


@functools.cache
def _folder(node: str, job: str) -> str | None:
    """Every process of Ray's maps the store as it connects."""
    mapped = re.search(r" (/.*)/plasma\w+ \(deleted\)$", Path("/proc/self/maps").read_text(errors="replace"), re.M)
    return mapped and mapped[1]


def _shortage(size: int) -> str | None:
    context = ray.get_runtime_context()
    folder = _folder(context.get_node_id(), context.get_job_id())
    if folder is None or not os.path.isdir(folder) or (free := shutil.disk_usage(folder).free) >= size + _MARGIN:
        return None
    return f"Ray's object store needs {size + _MARGIN:,} bytes of {folder}, which has {free:,} free"


def put_if_room(value: Any, size: int) -> Any:
    """A reference, or None."""
    with _putting:
        return None if _shortage(size) else ray.put(value)


def check_room_for(value: Any) -> None:
    """Before it goes to an actor's method, or comes from one: Ray puts a large one in the store."""
    buffers: list[Any] = []
    size = len(cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append))
    size += sum(memoryview(buffer).nbytes for buffer in buffers)
    if size >= _INLINE_BELOW and (shortage := _shortage(size)):
        raise MemoryError(f"{shortage}: make room there")
