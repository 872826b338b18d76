"""The public `vmap`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from anfray.api.targets import CPU0
from anfray.boundary.mapping import MAPPING_MAKERS, Axes, call_mapped
from anfray.driver.function import CompiledFunction
from anfray.driver.jit import Jitted
from anfray.driver.settings import Settings


class Mapped(Jitted[..., Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        from anfray.driver.pickling import with_sources

        return with_sources(self, self._settings)


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Jitted[..., Any]:
    """A function that calls `fn` for each index along an axis of its arguments, and stacks the results.

    `in_axes` is that axis, None for an argument that every call gets whole, or a tuple with an entry for each
    positional argument. `out_axes` is where the new axis lies in the results. Both may nest as the values do. Keyword
    arguments are mapped along their first axis. The function is compiled, with the options of `fn` if that is.
    """
    if not callable(fn):
        raise TypeError(f"vmap takes a function, not {type(fn).__name__}")
    return (_remembered if isinstance(fn, Hashable) else _new)(fn, Axes.read(in_axes, out_axes))


def _new(fn: Any, axes: Axes) -> Mapped:
    mapped = functools.update_wrapper(functools.partial(call_mapped, fn, axes), fn, updated=())
    settings = (
        fn._settings
        if isinstance(fn, CompiledFunction)
        else Settings(fn, CPU0, True, "native", False, follows_data=True)
    )
    return Mapped(replace(settings, function=mapped))


_remembered = functools.lru_cache(maxsize=32)(_new)  # So that `vmap(f)(x)` in a Python loop compiles once.
MAPPING_MAKERS.append(vmap)
