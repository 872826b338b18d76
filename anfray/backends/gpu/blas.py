"""cuBLAS, called directly: CuPy's wrappers refuse to be captured in a graph, and `cupy.matmul` may choose TF32."""

from __future__ import annotations

import ctypes
import functools
import threading
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

import cupy
import numpy as np
from cuda import pathfinder

from anfray.api.errors import DeviceError
from anfray.backends.gpu.gemm import Gemm

try:
    _LIBRARY = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
except pathfinder.DynamicLibNotFoundError as missing:
    raise ImportError(str(missing)) from None
_LIBRARY.cublasGetStatusName.restype = ctypes.c_char_p

_WORKSPACE_BYTES = 32 << 20  # As NVIDIA advises for an H100. Without one, a captured product would allocate.
# In its default mode, the environment can tell cuBLAS to multiply float32 as TF32. The pedantic mode ignores that.
_DEFAULT_MATH, _PEDANTIC_MATH = 0, 2
_PREFIXES = {"f": "S", "d": "D", "F": "C", "D": "Z"}
_FACTORS = {char: np.array([1, 0], char) for char in _PREFIXES}  # Of the product, and of what `out` held.
_ADDRESSES = {char: (pair.ctypes.data, pair[1:].ctypes.data) for char, pair in _FACTORS.items()}


def _check(status: int, function: Any, args: Any) -> int:
    if status:
        raise DeviceError(f"{function.__name__} failed: {_LIBRARY.cublasGetStatusName(status).decode()}")
    return status


def _declare(name: str, *parameters: Any) -> Any:
    function: Any = _LIBRARY[f"cublas{name}"]
    function.argtypes, function.errcheck = parameters, _check
    return function


def _declare_products(name: str, matrix: tuple[Any, ...], *last: Any) -> dict[str, Any]:
    parameters = (c_void_p, *[c_int] * 5, c_void_p, *matrix, *matrix, c_void_p, *matrix, *last)
    return {char: _declare(prefix + name, *parameters) for char, prefix in _PREFIXES.items()}


_create = _declare("Create_v2", c_void_p)
_set_stream = _declare("SetStream_v2", c_void_p, c_void_p)
_set_math_mode = _declare("SetMathMode", c_void_p, c_int)
_set_workspace = _declare("SetWorkspace_v2", c_void_p, c_void_p, c_size_t)
_SINGLE = _declare_products("gemm_v2", (c_void_p, c_int))
_BATCHED = _declare_products("gemmStridedBatched", (c_void_p, c_int, c_longlong), c_int)
_LOCK = threading.Lock()  # Threads share a card's handle and workspace.


@functools.cache
def _handle_and_workspace(card: int) -> tuple[c_void_p, Any]:
    """They last as long as the process, since graphs refer to them."""
    cupy.get_default_memory_pool().free_all_blocks()  # Neither of these can take what lies idle in the pool.
    workspace = cupy.cuda.Memory(_WORKSPACE_BYTES)  # Not from the pool, where it could pin a far larger block.
    _create(ctypes.byref(handle := c_void_p()))
    return handle, workspace


def multiply(gemm: Gemm, stream: int) -> None:
    """Queues the product on a stream of the current card."""
    char, turns, sizes, a, b, out, batches = gemm
    one, zero = _ADDRESSES[char]
    with _LOCK:
        handle, workspace = _handle_and_workspace(cupy.cuda.runtime.getDevice())
        _set_stream(handle, stream)  # This forgets the workspace.
        _set_workspace(handle, workspace.ptr, _WORKSPACE_BYTES)
        _set_math_mode(handle, _PEDANTIC_MATH if char in "fF" else _DEFAULT_MATH)
        if batches == 1:
            _SINGLE[char](handle, *turns, *sizes, one, *a[:2], *b[:2], zero, *out[:2])
        else:
            _BATCHED[char](handle, *turns, *sizes, one, *a, *b, zero, *out, batches)
