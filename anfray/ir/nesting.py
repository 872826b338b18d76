"""Room for the compiler's own recursion, which follows the nesting of the user's code."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_COMPILER_LIMIT = 12_000  # About ten Python calls for each level, as in a chain of a thousand `elif`s.
_lock = threading.Lock()
_users_limits: list[int] = []  # The user's own limit, once for each thread that is compiling.


@contextmanager
def room_to_recurse() -> Iterator[None]:
    with _lock:
        _users_limits.append(_users_limits[0] if _users_limits else sys.getrecursionlimit())
        sys.setrecursionlimit(max(_users_limits[0], _COMPILER_LIMIT))
    try:
        yield
    finally:
        with _lock:
            limit = _users_limits.pop()
            if not _users_limits:
                sys.setrecursionlimit(limit)
