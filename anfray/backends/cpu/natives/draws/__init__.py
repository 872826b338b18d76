"""Random draws, made on the generator's own state, so that Python's next draw goes on from there.

`boundary.draws` says which calls these are. Every draw holds the GIL, and leaves to Python a generator whose lock is
taken. NumPy draws only with that lock, and `random` only with the GIL, so threads can share a generator as in Python.

site           One call: its arguments and its result.
layouts        Where a generator keeps its state, and where NumPy's C functions are.
sources        A generator of NumPy's as native code sees it.
distributions  Numbers from a distribution. Generator's are mostly NumPy's C functions.
ziggurat       The quick case of Generator's two commonest.
legacy         With `legacy_counts`, RandomState's own algorithms.
selection      Integers, choices and shuffles.
standard       The `random` module's generator. Its `twister` serves RandomState too.
"""

from __future__ import annotations

import random
from collections.abc import Sequence

from anfray.backends.cpu.natives.draws import distributions, layouts, selection, standard
from anfray.backends.cpu.natives.draws.site import Site
from anfray.backends.cpu.natives.registry import native
from anfray.backends.cpu.natives.step import NativeStep, Parts
from anfray.boundary.draws import native_draw
from anfray.kernels import OperationUse
from anfray.ops import host


def _is_covered(use: OperationUse) -> bool:
    if (found := native_draw(use.attrs["call"], use.args)) is None:
        return False
    if found.cls is random.Random:
        return layouts.has_usual_twister()
    if layouts.layout_of(found.cls) is None:
        return False
    if found.draw.method in selection.WRITERS:
        return all(map(layouts.function_address, selection.C_FUNCTIONS))
    return distributions.is_available(found.cls, found.draw.method)


@native(host.library, when=_is_covered)
def _draw(s: NativeStep, *args: Parts, call: host.LibraryCall) -> Sequence[Parts]:
    found = native_draw(call, [arg.type for arg in args])
    assert found is not None
    site = Site(s, args, found)
    if found.cls is random.Random:
        return [site.scalar(standard.WRITERS[found.draw.method](site))]
    return selection.WRITERS.get(found.draw.method, distributions.write)(site)
