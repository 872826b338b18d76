"""Compiled code on disk. Any failure to read or write is a miss: the cache only ever saves time."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

try:
    from _blake2 import blake2b  # The very function that hashlib gives, without the time that it takes to load OpenSSL.
except ImportError:
    from hashlib import blake2b

MAX_BYTES = 256 << 20
_DIGEST_BYTES = 32
_BYTES_BETWEEN_TRIMS = 4 << 20
_BLOCK_BYTES = 4096  # What the smallest file takes up.


def folder() -> str:
    root = os.environ.get("ANFRAY_CACHE_DIR")
    if not root:
        default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        root = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(default), "anfray")
    return os.path.join(root, "code")


def key_of(*parts: str | bytes) -> str:
    digest = blake2b(digest_size=_DIGEST_BYTES)
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8) + data)
    return digest.hexdigest()


@functools.cache
def software_key() -> str:
    """It changes with the versions of Python, NumPy and llvmlite, and with anfray's own files."""
    import llvmlite

    package = os.path.dirname(os.path.dirname(__file__))
    return key_of(sys.version, np.__version__, np.__file__, llvmlite.__version__, repr(sorted(_sources(package))))


def _sources(package: str) -> Iterator[tuple[str, int, int]]:
    """Each file's size and time, which is what Python's own cache goes by. Reading them all would slow a first call."""
    with contextlib.suppress(OSError), os.scandir(package) as listing:
        for entry in listing:
            if entry.name.endswith((".py", ".pyc", ".json")):
                with contextlib.suppress(OSError):
                    status = entry.stat()
                    yield entry.path, status.st_size, status.st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)


def pickled(value: object) -> bytes | None:
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
        return None


def _seal(key: str, data: bytes) -> bytes:
    return blake2b(key.encode() + data, digest_size=_DIGEST_BYTES).digest()


class Lookups(threading.local):
    hits = misses = 0


LOOKUPS = Lookups()  # This thread's so far.


def read(key: str) -> Any:
    """The value, or None."""
    value = _read(key)
    LOOKUPS.hits += value is not None
    LOOKUPS.misses += value is None
    return value


def _read(key: str) -> Any:
    path = os.path.join(folder(), key)
    try:
        with open(path, "rb") as file:
            seal, data = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    if seal != _seal(key, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Trimming goes by the last use.
    try:
        return pickle.loads(data)
    except (ImportError, AttributeError):  # It names a library's function that has gone.
        return None


def write(key: str, value: object) -> None:
    data = pickled(value)
    if data is None:
        return
    path = os.path.join(folder(), key)
    partial = f"{path}.{os.getpid()}.{threading.get_ident()}"
    try:
        os.makedirs(folder(), mode=0o700, exist_ok=True)
        with open(partial, "wb") as file:
            file.write(_seal(key, data) + data)
        os.replace(partial, path)  # So that another process sees all of it or none.
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        return
    # Listing the folder is slow, and no process knows what the others wrote: chance spreads the duty among them.
    if int.from_bytes(os.urandom(4)) % _BYTES_BETWEEN_TRIMS < len(data) + _BLOCK_BYTES:
        trim()


def trim() -> None:
    """Remove the entries that were used longest ago, until the rest fit in MAX_BYTES."""
    entries = []
    with contextlib.suppress(OSError), os.scandir(folder()) as listing:
        for entry in listing:
            with contextlib.suppress(OSError):
                status = entry.stat()
                entries.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), entry.path))
    room = MAX_BYTES
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)
