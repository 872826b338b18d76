"""A library's warnings and prints in another process, which the caller's process issues in its place."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, TypeAlias

from anfray.boundary.callbacks import warn_at

Remark: TypeAlias = tuple[Any, ...]  # Plain data, since nothing on a link is unpickled.


def printed(stream: str, text: str) -> Remark:
    return stream, text


def warned(message: Warning | str, category: type[Warning], filename: str, line: int) -> Remark:
    return "warning", str(message), [(cls.__module__, cls.__qualname__) for cls in category.__mro__], filename, line


def _warning(text: str, classes: list[tuple[str, str]]) -> Warning:
    """Of the nearest class that this process has, and can make from the text."""
    for module, name in classes:
        if isinstance(cls := getattr(sys.modules.get(module), name, None), type) and issubclass(cls, Warning):
            with contextlib.suppress(TypeError, AttributeError):
                warning = cls.__new__(cls, text)
                if str(warning) == text:
                    return warning
    return Warning(text)


def _issue(remark: Remark) -> None:
    kind, text, *details = remark
    if kind == "warning":
        classes, filename, line = details
        warning = _warning(text, classes)
        warn_at(warning, type(warning), filename, line)
    elif (stream := sys.stdout if kind == "stdout" else sys.stderr) is not None:
        stream.write(text)


class Remarks:
    """Each is issued once, however many attempts make it.

    They are counted apart from host actions: a library may say something only once in a process, and that must not
    cost the program one of its own prints.
    """

    def __init__(self) -> None:
        self.reached = self._issued = 0
        self._failure: tuple[int, Exception] | None = None

    def __call__(self, remark: Remark) -> None:
        self.reached += 1
        if self.reached > self._issued:
            self._issued = self.reached
            try:
                _issue(remark)
            except Exception as error:
                self._failure = self.reached, error
        if self._failure is not None and self._failure[0] == self.reached:
            raise self._failure[1]

    def rewind(self) -> None:
        self.reached = 0
