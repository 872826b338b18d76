"""Which writer gives the native code for a step."""

from __future__ import annotations

import functools
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from anfray.ir.operation import Operation, always
from anfray.kernels import OperationUse

if TYPE_CHECKING:
    from anfray.backends.cpu.natives.step import Parts

# It takes a NativeStep, the arguments and the attributes, and returns the results.
Writer: TypeAlias = Callable[..., Sequence["Parts"]]
W = TypeVar("W", bound=Writer)

_WRITERS: dict[Operation, list[tuple[Callable[[OperationUse], bool], Writer]]] = defaultdict(list)


def native(*ops: Operation, when: Callable[[OperationUse], bool] = always) -> Callable[[W], W]:
    """No two writers of one operation may cover the same use."""

    def register(writer: W) -> W:
        for op in ops:
            _WRITERS[op].append((when, writer))
        return writer

    return register


@functools.cache
def _import_families() -> None:
    for module in pkgutil.iter_modules(import_module(__package__).__path__):
        import_module(f"{__package__}.{module.name}")


def writer_for(use: OperationUse) -> Writer | None:
    _import_families()
    return next((writer for covers, writer in _WRITERS.get(use.op, ()) if covers(use)), None)
