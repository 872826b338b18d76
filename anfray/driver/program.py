"""`f.compile(...)`, `program.save` and `af.load`."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from anfray import runtime
from anfray.api.errors import CompileError, Location, Refusal
from anfray.boundary.checks import Invalid, require
from anfray.boundary.overlaps import overlapping_groups
from anfray.driver.function import CompiledFunction
from anfray.driver.settings import Settings
from anfray.frontend.caller import Options
from anfray.frontend.translate import translate
from anfray.ir.compiling import compiling
from anfray.ir.verifier import InvalidGraph, verify
from anfray.saved.arguments import signature_of
from anfray.saved.container import Unreadable, read_file, write_file
from anfray.saved.model import Stored
from anfray.saved.reading import read_document, without_paths
from anfray.saved.replay import run_stored, try_stored
from anfray.saved.weights import read_weights, write_weights
from anfray.saved.writing import write_program
from anfray.vm.printing import format_program


@dataclass(frozen=True)
class _StoredSettings(Settings):
    location: Location

    @property
    def where(self) -> Location:
        return self.location


class _Program(CompiledFunction[..., Any]):
    def compile(self, /, *args: Any, **kwargs: Any) -> Any:
        """A program for arguments like these, as `jit`'s functions give one."""
        return compile_program(self._settings, args, kwargs)


class SavedProgram(_Program):
    """A program that needs no source. It takes arguments like those it was compiled for, with arrays of any size."""

    _runs_uncompiled = False

    def __init__(self, document: dict[str, Any], weights: Sequence[Any], stored: Stored | None = None) -> None:
        self._document, self._weights = document, tuple(weights)
        stored = stored or read_document(document)
        function = functools.partial(run_stored, stored, self._weights)
        super().__init__(_StoredSettings(function, stored.target, stored.sink, stored.backend, True, stored.location))
        self.__name__ = self.__qualname__ = stored.location.function
        self.__signature__, self.__doc__ = signature_of(stored), None

    def __repr__(self) -> str:
        return f"<anfray program {self.__name__}{self.__signature__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedProgram, (self._document, self._weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program, with its weights as they are now. The file appears whole, or not at all."""
        try:
            stored_values, buffers = write_weights(self._weights)
        except Refusal as refusal:
            raise CompileError(refusal.problem, refusal.advice, self._settings.where) from None
        pairs = zip(self._document["weights"], stored_values, strict=True)
        weights = [each | {"value": value} for each, value in pairs]
        write_file(path, without_paths(self._document) | {"weights": weights}, buffers)


class _SourceProgram(_Program):
    """A function that compiles, but that the format cannot hold."""

    def __init__(self, settings: Settings, refusal: CompileError) -> None:
        super().__init__(settings)
        self._refusal: tuple[Any, ...] = refusal.args

    def __reduce__(self) -> tuple[Any, ...]:
        return _SourceProgram, (self._settings, CompileError(*self._refusal))

    def save(self, path: str | os.PathLike[str]) -> None:
        raise CompileError(*self._refusal)


@compiling()
def compile_program(settings: Settings, args: tuple[Any, ...], kwargs: dict[str, Any]) -> SavedProgram | _SourceProgram:
    translated = functools.partial(translate, settings.function, args, kwargs, settings.where)
    try:
        translation = translated(Options(run_time_dims=True, is_for_a_file=True))
    except CompileError:  # It may need some size to be known.
        translation = translated(Options(run_time_dims=False, is_for_a_file=True))
    overlapping = overlapping_groups(translation.scan.leaves)
    try:
        document, weights = write_program(translation, settings.function, len(args), overlapping, settings.target)
        program = SavedProgram(document | {"sink": settings.sink, "backend": settings.backend, "code": ""}, weights)
        linked = program._prepare(args, kwargs, runtime.current_remap()).program
    except CompileError as error:
        refusal = error
    except Invalid as error:
        refusal = CompileError(f"the program is beyond a saved file's limits: {error}", "simplify it", settings.where)
    else:
        program._document["code"] = format_program(linked)
        return program
    from_source = _SourceProgram(settings, refusal)
    from_source._prepare(args, kwargs, runtime.current_remap())
    return from_source


def load_program(path: str | os.PathLike[str]) -> SavedProgram:
    try:
        document, buffers = read_file(path)
        stored = read_document(document)
        require(document["locations"] == without_paths(document)["locations"], "a location has a path")
        weights = read_weights([each["value"] for each in document["weights"]], buffers)
        _try(stored, tuple(weights))
    except Unreadable as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    except Invalid as error:
        advice = "If a newer anfray saved it, upgrade; otherwise save the program again"
        raise ValueError(f"{os.fspath(path)}: this is not a valid saved program: {error}. {advice}") from None
    return SavedProgram(document, weights, stored)


@compiling()
def _try(stored: Stored, weights: tuple[Any, ...]) -> None:
    """Infer every type now, so that a wrong file is refused when it is loaded rather than when it is called."""
    try:
        verify(translate(try_stored, (stored, weights), {}, stored.location, Options(run_time_dims=False)).graph)
    except CompileError as error:
        raise Invalid(error.args[0]) from None
    except InvalidGraph as error:
        raise Invalid(str(error)) from None
