"""Products and norms. LAPACK's work, such as `solve`, is left to the library."""

from __future__ import annotations

import numpy as np

from anfray.frontend import numeric
from anfray.frontend.builder import Builder
from anfray.frontend.hints import NoRule
from anfray.frontend.numeric import apply_ufunc, as_array, dtype_of, ndim
from anfray.frontend.numpy_rules.reductions import reduce, squared_magnitude
from anfray.frontend.operators import matmul
from anfray.frontend.registry import method, rule
from anfray.frontend.values import Value


@rule(np.dot)
@method(np.ndarray, "dot")
def _dot(b: Builder, x: Value, y: Value, /) -> Value:
    x, y = as_array(b, x), as_array(b, y)
    if ndim(x) == 0 or ndim(y) == 0:
        return apply_ufunc(b, np.multiply, x, y)
    if ndim(y) > 2:
        raise NoRule
    return matmul(b, x, y)


@rule(np.outer)
def _outer(b: Builder, x: Value, y: Value, /) -> Value:
    x, y = (numeric.flatten(b, as_array(b, value)) for value in (x, y))
    return apply_ufunc(b, np.multiply, numeric.view(b, x, [slice(None), None]), y)


@rule(np.linalg.norm)
def _norm(b: Builder, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Value:
    array = as_array(b, x)
    if dtype_of(array).kind not in "fc":
        array = numeric.to_dtype(b, array, numeric.FLOAT64)
    order = b.require_known(ord, "the order of a norm")
    count = ndim(array) if axis is None else len(numeric.as_axes(b, axis, ndim(array)))
    if ndim(array) == 0 or (count not in (1, 2) and (order, axis) != (None, None)):
        raise NoRule
    if order is None or (order, count) in ((2, 1), ("fro", 2)):
        return apply_ufunc(b, np.sqrt, reduce(b, np.add, squared_magnitude(b, array), axis, keepdims=keepdims))
    if count != 1 or order not in (1, np.inf, -np.inf):
        raise NoRule
    ufunc = np.add if order == 1 else np.maximum if order > 0 else np.minimum
    return reduce(b, ufunc, apply_ufunc(b, np.absolute, array), axis, keepdims=keepdims)
