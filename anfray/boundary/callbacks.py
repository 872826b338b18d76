"""The Python that a running program calls. Devices and warm starts can import it without the compiler."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from anfray.boundary.reconstruct import Reconstruction, Sources
from anfray.boundary.schema import Form, has_form
from anfray.boundary.structure import leaves_of
from anfray.ir.types import ScalarType, TupleType
from anfray.ops import host


@dataclass(frozen=True, eq=False, repr=False)
class PythonCall(host.LibraryCall):
    name: str
    function: Callable[..., Any]
    arguments: Reconstruction  # Of (args, keyword pairs).
    forms: tuple[Form, ...]  # With several, the first result says which it is, and the others' leaves are dead.
    results: TupleType
    writes: tuple[int, ...]
    aliases: tuple[int, ...]
    listed: bool

    def __call__(self, *values: Any) -> tuple[Any, ...]:
        args, keywords = self.arguments.make(Sources(values))
        result = self.function(*args, **dict(keywords))
        for case, form in enumerate(self.forms):
            leaves: list[Any] = []
            if has_form(form, result, leaves):
                if len(self.forms) == 1:
                    return tuple(leaves)
                return (case, *(leaf for other in self.forms for leaf in (leaves if other is form else _dead(other))))
        found = f"{result.dtype} array of {result.ndim} axes" if type(result) is np.ndarray else type(result).__name__
        raise TypeError(
            f"{self.name} gave a {found}, but the type of its result must not depend on the values of its arguments;"
            " call it outside the compiled function"
        )


def _dead(form: Form) -> Iterator[Any]:
    return (type_.cls(0) if isinstance(type_, ScalarType) else None for type_ in leaves_of(form))


def call_method(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def order_of(keys: list[Any], reverse: bool) -> list[int]:
    """The positions of `keys`, in the order that sorts them."""
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)


_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def formatted(value: Any, conversion: int, spec: str) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion in _CONVERSIONS else value, spec)


def joined(*parts: str) -> str:
    return "".join(parts)


def print_to(stream: str, /, *args: Any, **kwargs: Any) -> None:
    print(*args, file=getattr(sys, stream), **kwargs)


def warn_at(message: Any, category: type[Warning], filename: str, line: int) -> None:
    """With the module's own record of what has been shown, as if its code had warned."""
    modules = (vars(module) for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    scope: Any = next((each for each in modules if each.get("__file__") == filename), {"__name__": "__main__"})
    shown = scope.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, filename, line, scope["__name__"], shown)


def first_of(result: Any, *updates: Any) -> Any:
    """A call's result, once the caller's objects have been updated."""
    return result
