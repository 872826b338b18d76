"""The Python that native library calls use. Loading cached code imports this, and nothing else of the package."""

from __future__ import annotations

import importlib
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from anfray.api.errors import Fault, Location
from anfray.boundary.callbacks import PythonCall


def raise_at(error: BaseException, location: Location) -> NoReturn:
    raise Fault(error, location) if isinstance(error, Exception) else error


def results_of(call: PythonCall, location: Location, result: Any) -> tuple[Any, ...]:
    try:
        return call.take_apart(result)
    except Exception as error:
        raise Fault(error, location) from None


def error_state_variable() -> ContextVar[Any]:
    variable: ContextVar[Any] = importlib.import_module("numpy._core.umath")._extobj_contextvar
    return variable


def ignoring_errors() -> Any:
    """What `np.errstate(all="ignore")` puts in that variable."""
    with np.errstate(all="ignore"):
        return error_state_variable().get()
