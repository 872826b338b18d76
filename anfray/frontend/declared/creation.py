"""Making arrays, and converting them."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools
import re

from anfray.boundary.structure import MISSING
from anfray.frontend.declared.arguments import (
    chosen,
    count,
    covered,
    dtype_of,
    either,
    equals,
    flag,
    has_size,
    is_array,
    is_complex,
    is_python,
    known,
    ndim,
    rank,
    vouch_for,
)
from anfray.frontend.declared.results import (
    B1,
    F8,
    I8,
    U1,
    common,
    double,
    elementwise,
    flat_or_like,
    like,
    new,
    ordered,
    overlapping,
    promoted,
    read_only,
    real,
    shared,
    value,
    vector,
    view,
)
from anfray.frontend.declared.table import declare, into, may_refuse_a_layout, sees_layouts
from anfray.ir.types import FLOAT

in_numpy = functools.partial(declare, "numpy")


def _shaped(dtype, shape, order="C"):
    return new(dtype, rank(shape), ordered(order))


def _like(a, dtype=None, order="K", subok=True, shape=None, *, device=None):
    axes = ndim(a) if shape is None else rank(shape)
    return new(chosen(dtype, a), axes, ordered(order, a))


in_numpy("empty zeros ones", lambda shape, dtype=None, order="C", *, device=None: _shaped(chosen(dtype), shape, order))
in_numpy("empty_like zeros_like ones_like", _like)
in_numpy(
    "full_like", lambda a, fill_value, dtype=None, order="K", subok=True, shape=None: _like(a, dtype, order, 0, shape)
)
in_numpy("full", lambda shape, fill_value, dtype=None, order="C": _shaped(chosen(dtype, fill_value), shape, order))
in_numpy("eye", lambda N, M=None, k=0, dtype=float, order="C": new(chosen(dtype), 2, ordered(order)))
in_numpy("identity", lambda n, dtype=None: new(chosen(dtype), 2))
in_numpy("tri", lambda N, M=None, k=0, dtype=float: new(chosen(dtype), 2))
in_numpy("tril triu", lambda m, k=0: new(m, max(2, ndim(m))))
in_numpy("diagflat", lambda v, k=0: new(v, 2))
in_numpy("diag", lambda v, k=0: new(v, 2) if ndim(v) == 1 else read_only(view(v, 1)))
in_numpy("vander", lambda x, N=None, increasing=False: new(common(x, I8), 2))
in_numpy("bartlett blackman hamming hanning", lambda M: vector(F8))
in_numpy("kaiser", lambda M, beta: vector(F8))


# Converting


def _converted(a, dtype, order, copy, ndmin=0):
    """With `copy=None` it is copied only if it must be."""
    result = new(chosen(dtype, a), max(ndim(a), known(ndmin)), ordered(order, a))
    return result if result.dtype != dtype_of(a) or (copy is not None and flag(copy)) else shared(result, a)


@in_numpy("array")
@may_refuse_a_layout
def _array(object, dtype=None, *, copy=True, order="K", subok=False, ndmin=0):
    return _converted(object, dtype, order, copy, ndmin)


@in_numpy("asarray asanyarray")
@may_refuse_a_layout
def _asarray(a, dtype=None, order=None, *, copy=None):
    return _converted(a, dtype, order, copy)


@in_numpy("require")
@sees_layouts
def _require(a, dtype=None, requirements=None):
    asked = {str(each)[:1].upper() for each in known(requirements) or ()}
    return _converted(a, dtype, "F" if "F" in asked else "C" if "C" in asked else "A", None)


@declare("ndarray", "astype")
def _astype(a, dtype, order="K", casting="unsafe", subok=True, copy=True):
    return _converted(a, chosen(dtype), order, flag(copy))


@in_numpy("astype")
def _astype_function(x, dtype, /, *, copy=True, device=None):
    return _astype(x, dtype, copy=copy) if is_array(x) else value(chosen(dtype))


@declare("ndarray", "view")
@sees_layouts
def _view(a, dtype=MISSING):
    return view(a, dtype=a if dtype is MISSING else chosen(dtype))


@declare("ndarray", "byteswap")
def _byteswap(a, inplace=False):
    return into(a) if flag(inplace) else like(a, order=ordered("A", a))


in_numpy("asarray_chkfinite", lambda a, dtype=None, order=None: _converted(a, dtype, order, None))
in_numpy("ascontiguousarray", lambda a, dtype=None: _converted(a, dtype, "C", None, 1))
in_numpy("asfortranarray", lambda a, dtype=None: _converted(a, dtype, "F", None, 1))
in_numpy("copy", lambda a, order="K", subok=False: like(a, order=ordered(order, a)))
declare("ndarray", "copy", lambda a, order="C": like(a, order=ordered(order or "C", a)))
in_numpy("packbits", lambda a, /, axis=None, bitorder="big": flat_or_like(a, axis, U1, "C"))
in_numpy("unpackbits", lambda a, /, axis=None, count=None, bitorder="big": flat_or_like(a, axis, U1, "C"))


# Ranges and grids


@in_numpy("arange")
def _arange(start=None, stop=None, step=None, dtype=None):
    return vector(chosen(dtype, functools.reduce(common, (start, stop, step), I8)))


def _spaced(dtype, axis, *ends):
    """The samples are computed along the first axis, which is then moved."""
    return new(dtype, ndim(*ends) + 1, "C" if equals(axis, 0) else "?")


@in_numpy("linspace")
def _linspace(start, stop, num=50, endpoint=True, retstep=False, dtype=None, axis=0):
    exact = promoted(start, stop, 1.0)
    samples = _spaced(chosen(dtype, exact), axis, start, stop)
    if not flag(retstep):
        return samples
    has_step = not equals(num, 0) and not (flag(endpoint) and equals(num, 1))
    return samples, elementwise(exact, start, stop) if has_step else FLOAT


@in_numpy("logspace")
def _logspace(start, stop, num=50, endpoint=True, base=10.0, dtype=None, axis=0):
    if not is_python(base) and ndim(base):  # Then all three are made arrays.
        start, stop = like(start), like(stop)
    samples = _spaced(chosen(dtype, promoted(promoted(start, stop, 1.0), base)), axis, start, stop, base)
    return new(samples, samples.ndim, "?") if ndim(base) else samples


@in_numpy("geomspace")
def _geomspace(start, stop, num=50, endpoint=True, dtype=None, axis=0):
    return _spaced(chosen(dtype, double(start, stop)), axis, start, stop)


@in_numpy("meshgrid")
def _meshgrid(*xi, copy=True, sparse=False, indexing="xy"):
    grids = [new(x, len(xi)) if flag(copy) else shared(new(x, len(xi)), x) for x in xi]
    grids = grids if flag(copy) or flag(sparse) else list(map(overlapping, grids))
    return list(grids) if not flag(copy) and flag(sparse) and either(True, False) else tuple(grids)


@in_numpy("indices")
def _indices(dimensions, dtype=int, sparse=False):
    covered(dtype is not None, "its dtype is None")
    axes = count(dimensions)
    return (new(chosen(dtype), axes),) * axes if flag(sparse) else new(chosen(dtype), axes + 1)


@in_numpy("ix_")
def _ix(*args):
    def index(x):
        is_made = dtype_of(x) == B1 or (not is_array(x) and has_size(x, 0))
        return new(I8, len(args)) if is_made else view(x, len(args))

    return tuple(map(index, args))


def _bounds(key):
    """The numbers of a slice that decide its dtype. An imaginary step is a count."""
    step = key.step
    if is_complex(step):
        step = FLOAT if is_python(step) else value(real(step))
    return [each for each in (key.start, key.stop, step) if each is not None]


@declare("nd_grid", "__getitem__")
def _grid(grid, key):
    vouch_for(grid)
    keys = key if type(key) is tuple else (key,)
    covered(keys and all(isinstance(each, slice) for each in keys), "it is given something other than slices")
    bounds = [bound for each in keys for bound in _bounds(each)]
    covered(not ndim(*bounds), "its bounds are arrays")
    if key is not keys and not is_complex(key.step):
        return _arange(key.start, key.stop, key.step)
    dtype = promoted(0, *bounds)
    is_scaled = (key is not keys or grid.sparse) and any(is_complex(each.step) for each in keys)
    covered(not is_scaled or all(dtype_of(each) in (I8, F8) for each in bounds), "it counts steps in mixed precision")
    if key is not keys:
        return vector(dtype)
    return (new(dtype, len(keys)),) * len(keys) if grid.sparse else new(dtype, len(keys) + 1)


@declare("AxisConcatenator", "__getitem__")
def _concatenated(joiner, key):
    """`np.r_` and `np.c_`. A leading string gives the axis, and then the least number of axes."""
    vouch_for(joiner)
    keys, least = key if type(key) is tuple else (key,), joiner.ndmin
    if keys and isinstance(keys[0], str):
        covered(re.fullmatch(r"-?\d+(, *\d+(, *-?\d+)?)?", keys[0]), "it makes a matrix")
        least, keys = int([*keys[0].split(","), least][1]), keys[1:]
    covered(keys and not joiner.matrix, "it is given nothing to join")

    def part(each):
        if not isinstance(each, slice):
            return each
        if each.step is not None and is_complex(each.step):
            return _linspace(0 if each.start is None else each.start, each.stop)
        return _arange(each.start, each.stop, each.step)

    parts = list(map(part, keys))
    return new(promoted(*parts), max(least, ndim(*parts)), "C" if joiner.ndmin == least and not joiner.axis else "?")
