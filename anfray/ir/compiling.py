"""The interpreter's settings while any thread compiles.

The compiler's recursion follows the nesting of the user's code, so it needs a higher limit. The collector is paused:
graphs and the compiler's modules are many small objects that stay alive, and walking them is a third of the time.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from anfray.ir import patches

_COMPILER_LIMIT = 12_000  # About ten Python calls for each level, as in a chain of a thousand `elif`s.
_lock = threading.Lock()
_users: list[tuple[int, bool]] = []  # The user's limit and whether the collector ran, once for each block that is open.


def _age_all_objects() -> None:
    """Without a walk over them, which the next collection would make. This way would also thaw a user's frozen ones."""
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()


@contextmanager
def compiling() -> Iterator[None]:
    modules = len(sys.modules)
    with _lock:
        _users.append(_users[0] if _users else (sys.getrecursionlimit(), gc.isenabled()))
        sys.setrecursionlimit(max(_users[0][0], _COMPILER_LIMIT))
        gc.disable()
        if len(_users) == 1:
            patches.shield()
    try:
        yield
    finally:
        with _lock:
            limit, was_collecting = _users.pop()
            if was_collecting and len(sys.modules) > modules:  # Most new objects are then those of modules.
                _age_all_objects()
            if not _users:
                patches.unshield()
                sys.setrecursionlimit(limit)
                if was_collecting:
                    gc.enable()
