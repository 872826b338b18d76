"""Views, and joining, splitting and repeating arrays."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools
from dataclasses import replace

import numpy as np

from anfray.frontend.declared.arguments import (
    chosen,
    count,
    covered,
    dim,
    dtype_of,
    fails_unless,
    flag,
    is_array,
    is_length,
    is_python,
    is_sequence,
    items,
    known,
    ndim,
    numeric,
    parts_of,
    rank,
)
from anfray.frontend.declared.results import (
    axes_of,
    axis_of,
    common,
    flat_or_like,
    like,
    new,
    new_unless_empty,
    one_or_tuple,
    order_of,
    ordered,
    overlapping,
    promoted,
    read_only,
    scalar_if_no_axes,
    shared,
    vector,
    view,
)
from anfray.frontend.declared.table import declare, sees_layouts
from anfray.ir.types import BOOL, INT

in_numpy, in_both = functools.partial(declare, "numpy"), functools.partial(declare, "numpy ndarray")


def _permuted(a, axes):
    """The view whose axes are these of `a`."""
    fails_unless(sorted(axes) == list(range(ndim(a))))
    return view(a, order=[axes.index(axis) for axis in order_of(a)])


def _transpose(a, axes=None):
    if axes is None or not isinstance(axes, tuple | list):
        return _permuted(a, list(reversed(range(ndim(a))))) if axes is None else view(a, order="?")
    return _permuted(a, axes_of(axes, ndim(a)))


@in_both("swapaxes")
def _swapaxes(a, axis1, axis2):
    first, second = axis_of(axis1, ndim(a)), axis_of(axis2, ndim(a))
    return _permuted(a, [{first: second, second: first}.get(axis, axis) for axis in range(ndim(a))])


@in_numpy("rot90")
def _rot90(m, k=1, axes=(0, 1)):
    if not isinstance(k, int) or not isinstance(axes, tuple | list) or len(axes) != 2:
        return view(m, order="?")
    return _swapaxes(m, *axes) if k % 2 else view(m)


@declare("ndarray", "squeeze")
def _squeeze(a, axis=None):
    if axis is None:
        return view(a, sum(not is_length(length, 1) for length in numeric(a).shape))
    return view(a, max(0, ndim(a) - rank(axis)))


@sees_layouts
def _reshape(a, /, shape, order="C", *, copy=None):
    axes = ndim(a) if shape is None else rank(shape)
    return shared(new(a, axes, ordered(order or "C", a)), a)


def _of_the_method(declaration):
    """A NumPy scalar answers these functions by its own method, and so gives a scalar where it can."""

    @functools.wraps(declaration)
    def function(a, *args, **options):
        result = declaration(a, *args, **options)
        return result if is_array(a) or ndim(a) or is_python(a) else scalar_if_no_axes(result)

    return function


def _at_least(axes):
    return lambda *arys: one_or_tuple(*(view(each, max(axes, ndim(each))) for each in arys))


def _one_or_several(arguments):
    return arguments[0] if len(arguments) == 1 else arguments


@in_numpy("broadcast_arrays")
def _broadcast_arrays(*args, subok=False):
    """NumPy warns of a write to those that it has stretched, and even of asking whether one is allowed."""
    shapes = {numeric(each).shape for each in args}
    if len(shapes) < 2 and not any(None in shape for shape in shapes):
        return tuple(map(view, args))
    return tuple(replace(view(each, ndim(*args)), writable=None) for each in args)


@declare("numpy.lib.stride_tricks", "sliding_window_view")
def _windows(x, window_shape, axis=None, *, subok=False, writeable=False):
    windows = view(x, ndim(x) + rank(window_shape), "?")
    return overlapping(windows) if flag(writeable) else read_only(windows)


@declare("numpy.lib.stride_tricks", "as_strided")
@sees_layouts
def _as_strided(x, shape=None, strides=None, subok=False, writeable=True):
    strided = view(x, ndim(x) if shape is None else count(shape), "?")
    return overlapping(strided) if flag(writeable) else read_only(strided)


for _name, _declaration in ("transpose", _transpose), ("squeeze", _squeeze), ("reshape", _reshape):
    in_numpy(_name, _of_the_method(_declaration))
declare("ndarray", "transpose", lambda a, *axes: _transpose(a, _one_or_several(axes) if axes else None))
declare("ndarray", "reshape", lambda a, *shape, order="C", copy=None: _reshape(a, _one_or_several(shape), order))
declare("numpy numpy.linalg", "matrix_transpose", lambda x, /: _swapaxes(x, -1, -2))
in_numpy("moveaxis", _of_the_method(lambda a, source, destination: view(a, order="?")))
in_numpy("rollaxis", lambda a, axis, start=0: view(a, order="?"))
in_numpy("expand_dims", lambda a, axis: view(a, ndim(a) + rank(axis)))
in_numpy("flip", lambda m, axis=None: scalar_if_no_axes(view(m)))
in_numpy("fliplr flipud", lambda m: view(m))
in_both("ravel", sees_layouts(lambda a, order="C": shared(vector(a), a)))
declare("ndarray", "flatten", sees_layouts(lambda a, order="C": vector(a)))
in_both("diagonal", lambda a, offset=0, axis1=0, axis2=1: read_only(view(a, ndim(a) - 1, "?")))
declare("numpy.linalg", "diagonal", lambda x, /, *, offset=0: read_only(view(x, ndim(x) - 1, "?")))
in_numpy("broadcast_to", lambda array, shape, subok=False: read_only(view(array, rank(shape))))
in_numpy("broadcast_shapes", lambda *args: (INT,) * max(map(rank, args), default=0))
in_numpy("atleast_1d", _at_least(1))
in_numpy("atleast_2d", _at_least(2))
in_numpy("atleast_3d", _at_least(3))
in_numpy("may_share_memory shares_memory", sees_layouts(lambda a, b, /, max_work=None: BOOL))
in_numpy("isfortran", sees_layouts(lambda a: BOOL))
in_numpy("iterable", lambda y: BOOL)


@in_numpy("trim_zeros")
def _trim_zeros(filt, trim="fb", axis=None):
    covered(is_array(filt) and ndim(filt), "it is given no array")
    return view(filt)


# Joining


def _joined(arrays, least=0, added=0, dtype=None):
    parts = items(arrays)
    fails_unless(parts)
    return new(chosen(dtype, common(*parts)), max(least, ndim(*parts)) + added, order_of(*parts))


@in_numpy("concatenate")
def _concatenate(arrays, /, axis=0, out=None, *, dtype=None, casting="same_kind"):
    parts = items(arrays)
    fails_unless(parts and (axis is None or ndim(*parts)))
    return vector(chosen(dtype, promoted(*parts))) if axis is None else _joined(arrays, dtype=dtype)


@in_numpy("block")
def _block(arrays):
    def depth(level):
        return 1 + max(map(depth, level), default=0) if isinstance(level, list) else 0

    blocks = [part for part in parts_of(arrays) if not isinstance(part, list)]
    covered(all(is_array(each) or not ndim(each) for each in blocks), "its blocks are not in lists of a fixed length")
    fails_unless(blocks)
    covered(depth(arrays) < 2 or len(set(map(dtype_of, blocks))) < 3, "its blocks have more than two dtypes")
    return _joined(blocks, depth(arrays))


@in_numpy("stack")
def _stack(arrays, axis=0, out=None, *, dtype=None, casting="same_kind"):
    return _joined(arrays, added=1, dtype=dtype)


in_numpy("hstack", lambda tup, *, dtype=None, casting="same_kind": _joined(tup, 1, dtype=dtype))
in_numpy("vstack", lambda tup, *, dtype=None, casting="same_kind": _joined(tup, 2, dtype=dtype))
in_numpy("dstack", lambda tup: _joined(tup, 3))
in_numpy("column_stack", lambda tup: _joined(tup, 2))
in_numpy("append", lambda arr, values, axis=None: flat_or_like(arr, axis, common(arr, values)))
in_numpy("insert", lambda arr, obj, values, axis=None: flat_or_like(arr, axis))
in_numpy("delete", lambda arr, obj, axis=None: flat_or_like(arr, axis, order="?" if ndim(obj) else None))


# Splitting and repeating


@in_numpy("split array_split")
def _split(ary, indices_or_sections, axis=0):
    cuts = indices_or_sections
    pieces = count(cuts) + 1 if is_sequence(cuts) else known(cuts)
    covered(isinstance(pieces, int | np.integer), "its number of sections is no integer")
    return [view(ary)] * int(pieces)


in_numpy("hsplit vsplit dsplit", lambda ary, indices_or_sections: _split(ary, indices_or_sections))


@in_numpy("unstack")
def _unstack(x, /, *, axis=0):
    length = dim(x, axis_of(axis, ndim(x)))
    covered(length is not None, "the number of its results is known only at run time")
    return (scalar_if_no_axes(view(x, ndim(x) - 1)),) * (length or 0)


in_numpy("tile", lambda A, reps: new_unless_empty(new(A, max(ndim(A), rank(reps))), A))
in_both("repeat", lambda a, repeats, axis=None: flat_or_like(a, axis, order="C"))
in_numpy("resize", lambda a, new_shape: new(a, rank(new_shape)))
in_numpy("roll", lambda a, shift, axis=None: like(a, order="C" if axis is None else None))
in_numpy("pad", lambda array, pad_width, mode="constant", **options: like(array))
declare("numpy.fft scipy.fft", "fftshift ifftshift", lambda x, axes=None: like(x))
