"""What libraries warn and print on a device actor. It belongs to the call that the thread is running, if any."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TextIO

from anfray.runtime.calls.remarks import Remark, printed, warned

_HIDDEN_BY_DEFAULT = DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning


class _Listener(threading.local):
    hear: Callable[[Remark], None] | None = None


LISTENER = _Listener()


class _Stream:
    def __init__(self, name: str) -> None:
        self._name, self._own = name, getattr(sys, name)

    def write(self, text: str) -> int:
        if LISTENER.hear is None or not isinstance(text, str):
            return int(self._own.write(text))
        LISTENER.hear(printed(self._name, str(text)))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)


def redirect() -> None:
    """For the whole process and for good: filters and streams cannot be changed for one thread."""
    show = warnings.showwarning

    def relay(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        if LISTENER.hear is not None:
            LISTENER.hear(warned(message, category, filename, lineno))
        elif not issubclass(category, _HIDDEN_BY_DEFAULT):
            show(message, category, filename, lineno, file, line)

    warnings.simplefilter("always")  # The caller's filters decide.
    warnings.showwarning = relay
    for name in "stdout", "stderr":
        setattr(sys, name, _Stream(name))
