"""Finding the function that a stage calls, and checking that the stage fits it."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import inspect
import linecache
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from anfray.api.errors import Refusal
from anfray.driver.jit import load
from anfray.pipeline.files import require_file, resolve
from anfray.pipeline.problems import PipelineError, Place, suggest

SAVED_SUFFIX = ".anfray"


def is_saved_program(call: str) -> bool:
    return call.lower().endswith(SAVED_SUFFIX)


def find_function(call: str, folder: Path) -> Callable[..., Any]:
    """`call` is `file.py:function`, `package.module:function` or `file.anfray`."""
    if is_saved_program(call):
        try:
            return load(require_file(resolve(call, folder)))
        except (OSError, ValueError) as error:
            raise Refusal(str(error), "compiling it again, or a fresh copy of the file.") from None
    where, _, name = (part.strip() for part in call.rpartition(":"))
    with _reporting_import(where):
        if where.endswith(".py"):
            found: Any = _import_file(require_file(resolve(where, folder)))
        else:
            _search_first(folder)
            found = importlib.import_module(where)
    for part in name.split("."):
        if not hasattr(found, part):
            known = [key for key in dir(found) if not key.startswith("_") and callable(getattr(found, key, None))]
            raise Refusal(f"{where} has no function {name!r}", suggest(part, known, "defining it there"))
        found = getattr(found, part)
    if not callable(found):
        raise Refusal(f"{name!r} is a {type(found).__name__}, not a function", "the name of a function.")
    function: Callable[..., Any] = found
    return function


def _search_first(folder: Path) -> None:
    """Let the user's code import its neighbours, as it could if Python ran it as a script."""
    if (entry := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, entry)


def _import_file(path: Path) -> ModuleType:
    """Each file runs once, under its own name if that is free, so that its neighbours' imports find the same module."""
    path = path.resolve()
    _search_first(path.parent)
    name = path.stem
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


@contextmanager
def _reporting_import(where: str) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except SyntaxError as error:
        place = Place(error.filename or where, error.lineno, error.text or "")
        raise PipelineError(f"invalid Python: {error.msg}", "correcting this line.", place) from None
    except (Exception, SystemExit) as error:
        problem = f"importing {where} raised {type(error).__name__}: {error}"
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        if not frames:
            raise Refusal(problem, "installing the module, or the form file.py:function for a file.") from None
        filename, line = frames[0].filename, frames[0].lineno or 1
        advice = 'correcting this line, or moving a script\'s own work under `if __name__ == "__main__":`.'
        raise PipelineError(problem, advice, Place(filename, line, linecache.getline(filename, line))) from None


def check_arguments(function: Callable[..., Any], positional: int, keywords: list[str]) -> None:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return  # Some built-in functions do not say what they take.
    try:
        signature.bind(*range(positional), **dict.fromkeys(keywords))
    except TypeError as error:
        name = getattr(function, "__name__", "the function")
        if unknown := [keyword for keyword in keywords if keyword not in signature.parameters]:
            raise Refusal(
                f"{name} has no parameter {unknown[0]!r}", suggest(unknown[0], signature.parameters)
            ) from None
        raise Refusal(f"cannot call {name}: {error}", f"args that fit {name}{signature}.") from None


def check_results(function: Callable[..., Any], names: int) -> None:
    """Refuse a count of `returns` that the function's source rules out. Other mistakes show when it runs."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return
    if not isinstance(definition, ast.FunctionDef) or hasattr(function, "__wrapped__") or names == 0:
        return
    results = list(_returned(definition))
    if not results:
        raise Refusal(f"{definition.name} returns nothing", "removing `returns`, or a return statement.")
    lengths = set(map(_length, results))
    if names > 1 and None not in lengths and names not in lengths:
        count = lengths.pop()
        raise Refusal(f"{definition.name} returns {count} values, not {names}", f"{count} names under `returns`.")


def _returned(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) and child.value is not None:
            yield child.value
        elif not isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield from _returned(child)


def _length(result: ast.expr) -> int | None:
    if isinstance(result, ast.Tuple) and not any(isinstance(item, ast.Starred) for item in result.elts):
        return len(result.elts)
    return None
