"""The user's own modules, for an actor that must import what a pickled function names. Its node may lack them."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any, NamedTuple

from anfray.boundary.digests import is_users_module


class Source(NamedTuple):
    file: str
    lines: list[str]
    folders: list[str] | None  # If it is a package.


def sources() -> dict[str, Source]:
    """Of those that this process has imported."""
    found = {}
    for name, module in list(sys.modules.items()):
        if name != "__main__" and type(module) is ModuleType and module.__name__ == name and is_users_module(name):
            file, folders = vars(module).get("__file__") or name, vars(module).get("__path__")
            linecache.checkcache(file)
            with suppress(OSError, SyntaxError):
                found[name] = Source(file, linecache.getlines(file), None if folders is None else list(folders))
    return found


class _Importer:
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (source := self.sources.get(name)) is None:
            return None
        loader: Any = self
        return spec_from_file_location(name, source.file, loader=loader, submodule_search_locations=source.folders)

    def create_module(self, spec: ModuleSpec) -> None:
        """The usual one will do."""

    def exec_module(self, module: ModuleType) -> None:
        file, lines, _ = self.sources[module.__name__]
        linecache.cache[file] = sum(map(len, lines)), None, lines, file  # The compiler and tracebacks look there.
        exec(compile("".join(lines), file, "exec", dont_inherit=True), vars(module))


_IMPORTER = _Importer()


def offer(given: Mapping[str, Source], path: list[str]) -> bool:
    """Let this process import them, and look along `path` for others. Gives whether any has changed since last time."""
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
    sys.path += [folder for folder in path if folder not in sys.path]
    has_changed = any(_IMPORTER.sources.get(name, source) != source for name, source in given.items())
    for name in _IMPORTER.sources if has_changed else ():  # All, since they hold each other's functions.
        sys.modules.pop(name, None)
    _IMPORTER.sources.update(given)
    return has_changed
