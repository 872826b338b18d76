"""NumPy's functions that build or rearrange arrays, and a few of elements."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import numpy as np

from anfray.frontend.differentiable.table import stand_in
from anfray.frontend.differentiable.tools import covered, elementwise, floats, known, part, reals, rearranged, unwrapped
from anfray.frontend.library.polyfills import polyfill

# Rearranging


@stand_in("numpy", "block")
def _block(arrays):
    return rearranged(np.block, arrays)


@stand_in("RClass CClass", "__getitem__")
def _joined(joiner, key):
    items = key if isinstance(key, tuple) else (key,)
    joined = rearranged(lambda items: joiner[items], items)
    return joined.astype(np.result_type(*[each if np.isscalar(each) else np.asarray(each) for each in items]))


@stand_in("numpy", "delete")
def _delete(arr, obj, axis=None):
    return rearranged(lambda places: np.delete(places, obj, axis), np.asarray(arr))


@stand_in("numpy", "insert")
def _insert(arr, obj, values, axis=None):
    arr = np.asarray(arr)
    return rearranged(lambda old, new: np.insert(old, obj, new, axis), arr, np.asarray(values, arr.dtype))


@stand_in("numpy", "pad")
def _pad(array, pad_width, mode="constant"):
    covered(mode in ("constant", "edge", "reflect", "symmetric", "wrap"))
    return rearranged(lambda places: np.pad(places, pad_width, mode), np.asarray(array))


@stand_in("numpy", "resize")
def _resize(a, new_shape):
    return rearranged(lambda places: np.resize(places, new_shape), np.asarray(a))


@stand_in("numpy", "diagflat")
def _diagflat(v, k=0):
    return np.diag(np.ravel(v), k)


@stand_in("numpy", "select")
def _select(condlist, choicelist, default=0):
    covered(len(condlist) == len(choicelist) > 0)
    for position in range(len(condlist) - 1, -1, -1):
        default = np.where(condlist[position], choicelist[position], default)
    return default


# Lists that grow


@stand_in("ndarray", "tolist")
def _tolist(array):
    covered(array.ndim in (1, 2) and array.dtype.kind == "f")
    return [float(item) for item in array] if array.ndim == 1 else [[float(item) for item in row] for row in array]


@stand_in("numpy", "stack")
def _stack(arrays, axis=0):
    covered(isinstance(arrays, list))
    if not arrays:
        raise ValueError("need at least one array to stack")
    return np.moveaxis(np.array(arrays), 0, axis).copy() if np.ndim(arrays[0]) else np.array(arrays)


@polyfill()
def _end_to_end(arrays, shaped, axis):
    """Of a list, whose items `shaped` gives the axes that they need."""
    covered(isinstance(arrays, list))
    if not arrays:
        raise ValueError("need at least one array to concatenate")
    first, length = shaped(arrays[0]), 0
    axis = known(axis(first))
    covered(-first.ndim <= axis < first.ndim)
    position, empty = axis % first.ndim, part(first, axis, slice(0)).copy()
    for item in arrays:
        # This gives the errors and the dtype.
        empty = np.concatenate((empty, part(shaped(item), axis, slice(0))), axis)
        length += shaped(item).shape[axis]
    result, start = np.empty((*first.shape[:position], length, *first.shape[position + 1 :]), empty.dtype), 0
    for item in arrays:
        stop = start + shaped(item).shape[axis]
        part(result, axis, slice(start, stop))[...] = shaped(item)
        start = stop
    return result


@stand_in("numpy", "concatenate")
def _concatenate(arrays, /, axis=0):
    return _end_to_end(arrays, np.ravel if axis is None else np.asarray, lambda first: axis or 0)


@stand_in("numpy", "vstack")
def _vstack(tup):
    return _end_to_end(tup, np.atleast_2d, lambda first: 0)


@stand_in("numpy", "hstack")
def _hstack(tup):
    return _end_to_end(tup, np.atleast_1d, lambda first: int(first.ndim > 1))


@stand_in("numpy", "column_stack")
def _column_stack(tup):
    return _end_to_end(tup, lambda item: np.atleast_2d(item).T if np.ndim(item) < 2 else np.asarray(item), lambda _: 1)


# Building


@stand_in("numpy", "kron")
def _kron(a, b):
    a, b = np.asarray(a), np.asarray(b)
    axes = max(a.ndim, b.ndim)
    covered(axes > 0)
    a, b = a[(None,) * (axes - a.ndim)], b[(None,) * (axes - b.ndim)]
    product = a[(slice(None), None) * axes] * b[(None, slice(None)) * axes]
    return product.copy().reshape([a.shape[axis] * b.shape[axis] for axis in range(axes)])


@stand_in("numpy", "vander")
def _vander(x, N=None, increasing=False):
    x = np.asarray(x)
    covered(x.ndim == 1 and x.dtype.kind in "fc")
    factors = np.where(np.arange(len(x) if N is None else N) > 0, x[:, None], 1)
    powers = np.cumprod(factors.astype(np.result_type(x.dtype, np.int64)), 1)
    return powers if increasing else powers[:, ::-1].copy()


@stand_in("numpy", "logspace")
def _logspace(start, stop, num=50, endpoint=True, base=10.0):
    covered(np.ndim(base) == 0)
    return np.power(base, np.linspace(start, stop, num, endpoint))


@stand_in("numpy", "ediff1d")
def _ediff1d(ary):
    return np.diff(np.ravel(ary))


@stand_in("numpy", "polyder")
def _polyder(p, m=1):
    p = np.asarray(p)
    covered(p.ndim == 1 and known(m) > 0)
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@stand_in("numpy.polynomial.polynomial", "polyval")
def _rising_polyval(x, c):
    covered(np.ndim(c) == 1)
    return np.polyval(floats(c)[::-1], x)


@stand_in("numpy", "convolve")
def _convolve(a, v, mode="full"):
    """Of complex numbers."""
    a, v = np.asarray(a), np.asarray(v)
    covered(a.ndim == v.ndim == 1 and np.result_type(a.dtype, v.dtype).kind == "c")
    real = np.convolve(a.real, v.real, mode) - np.convolve(a.imag, v.imag, mode)
    return real + 1j * (np.convolve(a.real, v.imag, mode) + np.convolve(a.imag, v.real, mode))


# Elements


@stand_in("numpy scipy.special", "sinc")
def _sinc(x):
    def derivative(x, out):
        """Near zero the difference would lose its digits, so a series takes over."""
        is_small, square = np.abs(x) < 0.03, (np.pi * x) ** 2
        series = np.pi**2 * x * (-1 / 3 + square * (1 / 30 - square * (1 / 840 - square / 45360)))
        return np.where(is_small, series, (np.cos(np.pi * x) - out) / np.where(is_small, 1, x))

    return elementwise(np.sinc, derivative, unwrapped(reals(x)), is_singular=False)


@stand_in("numpy", "vecdot")
def _vecdot(x1, x2, /, *, axis=-1):
    x1, x2 = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    return unwrapped((np.conj(x1)[..., None, :] @ x2[..., None])[..., 0, 0])
