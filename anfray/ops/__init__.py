"""Each operation once, in its family's module: its signature, meaning, type and shape rules, gradient and saved name.

The front end resolves promotion, defaults and negative axes, so operations are strict: operands already have the
dtypes that the operation computes in. Whatever is known at compile time is an attribute.
docs/internals/operations.md shows how to add one.
"""

from anfray.ops import (
    arrays,
    elementwise,
    exchange,
    host,
    linalg,
    markers,
    python,
    reductions,
    searching,
    signals,
    solvers,
    sparse,
    views,
)

__all__ = [
    "arrays",
    "elementwise",
    "exchange",
    "host",
    "linalg",
    "markers",
    "python",
    "reductions",
    "searching",
    "signals",
    "solvers",
    "sparse",
    "views",
]
