"""Replacing a file, so that a reader or a crash finds either the old one or the new one, whole."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A stream whose contents become the file if the block ends well. Folders are made, and links followed."""
    final = os.path.realpath(path)
    folder = os.path.dirname(final)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".anfray-{os.urandom(8).hex()}.part")
    try:
        with open(draft, "xb") as stream:
            with suppress(FileNotFoundError):
                mode = os.stat(final).st_mode
                if not stat.S_ISREG(mode):
                    raise OSError(f"{os.fspath(path)!r} is a folder or a device, not a file")
                os.chmod(draft, stat.S_IMODE(mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, final)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
