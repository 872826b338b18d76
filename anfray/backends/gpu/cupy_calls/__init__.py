"""The steps that CuPy does on the card while the kernel pauses. Choosing them needs no CuPy.

A function here may decline by returning None, and NumPy then does the step on copies. So each takes only the usual
case, and whatever NumPy would raise or warn of, or make of an odd value, comes from NumPy itself.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from anfray.boundary.classes import is_in
from anfray.ir.operation import Operation, Role
from anfray.ir.types import ArrayType, ScalarType, Type
from anfray.ops import solvers

_TRANSFORMS = [f"{kind}fft{axes}" for kind in ("", "i", "r", "ir") for axes in ("", "2", "n")]
_TRANSFORM_OPTIONS = {"n", "s", "axis", "axes", "norm"}


def is_covered(op: Operation, args: Sequence[Type], attrs: Mapping[str, Any]) -> bool:
    if op.role is Role.LIBRARY:
        return _is_transform(attrs["call"], args)
    if op in (solvers.solve, solvers.inv, solvers.det, solvers.slogdet):
        return True
    if op not in (solvers.solve_triangular, solvers.cholesky, solvers.eigvalsh):
        return False  # The signs of eigenvectors would not be LAPACK's, nor the ranks of least squares.
    matrix = args[0]
    assert isinstance(matrix, ArrayType)
    if op is solvers.solve_triangular:
        return matrix.dtype.char in "dD"  # CuPy's handle for cuBLAS may compute float32 as TF32.
    # cuSOLVER may not ignore a diagonal's imaginary parts, and CuPy finds a stack's eigenvalues by another method.
    return matrix.dtype.kind == "f" and (op is solvers.cholesky or matrix.ndim == 2)


def _is_transform(call: Any, args: Sequence[Type]) -> bool:
    """Of one array, with no `out` and none of SciPy's own options."""
    name = call.name.rpartition(".")[2]
    if not is_in(call.name, "numpy.fft", "scipy.fft") or name not in _TRANSFORMS or len(call.forms) != 1:
        return False
    if not args or not isinstance(args[0], ArrayType) or args[0].dtype.char == "e":
        return False
    positional, keywords = call.split_arguments()
    has_plain_options = len(positional) <= 4 and keywords.keys() <= _TRANSFORM_OPTIONS
    is_given_the_array = bool(positional) and getattr(positional[0], "position", None) == 0
    return has_plain_options and is_given_the_array and all(isinstance(arg, ScalarType) for arg in args[1:])
