"""The C loops of NumPy's and SciPy's ufuncs, and what must be known to call one without Python."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from anfray.ir.types import DTYPES, DType

_SPECIAL = "scipy.special"
# These report only through SciPy's error state. Many others, those from Boost above all, may raise or warn regardless.
_SILENT_NAMES = """
    airy beta betaln binom boxcox boxcox1p cbrt dawsn ellipe ellipk entr erf erfc erfcx erfi exp1 expi expit expm1
    exprel gamma gammainc gammaincc gammaln gammasgn huber i0 i0e i1 i1e iv ive j0 j1 jv jve k0 k0e k1 k1e kl_div kv kve
    log1p log_expit log_ndtr loggamma logit ndtr ndtri poch psi rel_entr rgamma wofz xlog1py xlogy y0 y1 yv yve
"""


class _Ufunc(ctypes.Structure):
    """What follows the object header in a PyUFuncObject."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *((name, ctypes.POINTER(ctypes.c_size_t)) for name in ("functions", "data")),
        ("ntypes", ctypes.c_int),
    )


class Loop(NamedTuple):
    """Names a loop in any process. In C it is `void loop(char **operands, intp *count, intp *steps, void *data)`."""

    module: str
    name: str
    dtypes: tuple[DType, ...]  # Of the inputs, and then of the outputs.

    @property
    def is_scipys(self) -> bool:
        return self.module == _SPECIAL

    @property
    def is_silent(self) -> bool:
        """Whether it never needs Python while SciPy's error state is the default, so that any thread may run it."""
        return not self.is_scipys or self.name in _SILENT_NAMES.split()


def loop_for(ufunc: Any, inputs: Sequence[DType]) -> Loop | None:
    """The one that takes exactly these dtypes, if native code can call it."""
    if not isinstance(ufunc, np.ufunc) or ufunc.signature or len(inputs) != ufunc.nin:
        return None
    name = ufunc.__name__
    module = next((each for each in ("numpy", _SPECIAL) if getattr(sys.modules.get(each), name, None) is ufunc), None)
    try:
        dtypes = ufunc.resolve_dtypes((*inputs, *[None] * ufunc.nout))
    except TypeError:
        return None
    if module is None or dtypes[: ufunc.nin] != tuple(inputs) or not all(dtype in DTYPES for dtype in dtypes):
        return None
    if (module == _SPECIAL and _may_truncate(ufunc, inputs)) or (ufunc is np.power and inputs[0].kind == "i"):
        return None
    loop = Loop(module, name, tuple(DTYPES[DTYPES.index(dtype)] for dtype in dtypes))
    return loop if any(addresses(loop)) else None


def _may_truncate(ufunc: np.ufunc, inputs: Sequence[DType]) -> bool:
    """Given a float where it has a loop for an integer, a function of SciPy's may warn, and must name the line."""
    integers = {at for types in ufunc.types for at, char in enumerate(types[: ufunc.nin]) if np.dtype(char).kind == "i"}
    return any(inputs[at].kind != "i" for at in integers)


@functools.cache
def addresses(loop: Loop) -> bytes:
    """Two words: the function and its data. They are null if this process's library has no such loop."""
    ufunc = getattr(import_module(loop.module), loop.name, None)
    if isinstance(ufunc, np.ufunc) and ufunc.__name__ == loop.name:  # Not if another has been patched in.
        fields = _Ufunc.from_address(id(ufunc) + object.__basicsize__)
        is_as_expected = (fields.nin, fields.nout, fields.ntypes) == (ufunc.nin, ufunc.nout, ufunc.ntypes)
        for number, types in enumerate(ufunc.types if is_as_expected and fields.functions else ()):
            if tuple(map(np.dtype, types.replace("->", ""))) == loop.dtypes and fields.functions[number]:
                return struct.pack("PP", fields.functions[number], fields.data[number] if fields.data else 0)
    return struct.pack("PP", 0, 0)


def scipys_error_state() -> tuple[Any, dict[str, str]]:
    """The function that gives the state, and what it gives if no loop would report more than a lack of memory."""
    geterr = import_module(_SPECIAL).geterr
    return geterr, {kind: "raise" if kind == "memory" else "ignore" for kind in geterr()}
