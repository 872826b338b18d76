"""NumPy's functions and methods, in terms of the operations. Importing a module registers its rules."""

from anfray.frontend.library.numpy import (
    creation,
    einsum,
    elementwise,
    iteration,
    joining,
    linalg,
    matrices,
    ranges,
    reductions,
    searching,
    shapes,
    statistics,
    ufuncs,
)

__all__ = [
    "creation",
    "einsum",
    "elementwise",
    "iteration",
    "joining",
    "linalg",
    "matrices",
    "ranges",
    "reductions",
    "searching",
    "shapes",
    "statistics",
    "ufuncs",
]
