"""Taking and putting elements, sorting, searching and sets."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools

from anfray.frontend.declared.arguments import covered, dtype_of, flag, items, known, ndim, rank, writes
from anfray.frontend.declared.results import (
    B1,
    C8,
    C16,
    F8,
    I8,
    common,
    elementwise,
    flat_or_like,
    like,
    named,
    new,
    one_or_tuple,
    only_if,
    promoted,
    together,
    value,
    vector,
)
from anfray.frontend.declared.table import declare

in_numpy, in_both = functools.partial(declare, "numpy"), functools.partial(declare, "numpy ndarray")
INDICES = vector(I8)


@in_both("take")
def _take(a, indices, axis=None, out=None, mode="raise"):
    return value(a, ndim(indices) + (0 if axis is None else max(ndim(a) - 1, 0)))


@in_both("choose")
def _choose(a, choices, out=None, mode="raise"):
    covered(out is None, "it may give a copy of its output")
    return value(promoted(*items(choices)), ndim(a, *items(choices)))


in_numpy("take_along_axis", lambda arr, indices, axis=-1: like(indices, arr, "?"))
in_numpy("compress", lambda condition, a, axis=None, out=None: flat_or_like(a, axis, order="C"))
declare("ndarray", "compress", lambda a, condition, axis=None, out=None: flat_or_like(a, axis, order="C"))
in_numpy("extract", lambda condition, arr: vector(arr))

in_numpy("put", lambda a, ind, v, mode="raise": writes(a))
declare("ndarray", "put", lambda a, indices, values, mode="raise": writes(a))
in_numpy("putmask", lambda a, /, mask, values: writes(a))
in_numpy("place", lambda arr, mask, vals: writes(arr))
in_numpy("put_along_axis", lambda arr, indices, values, axis: writes(arr))
in_numpy("fill_diagonal", lambda a, val, wrap=False: writes(a))
in_numpy("copyto", lambda dst, src, casting="same_kind", where=True: writes(dst))
declare("ndarray", "fill", lambda a, value: writes(a))

# Indices. Those of `nonzero` are the columns of one array.

in_both("nonzero", lambda a: (INDICES,) * max(1, ndim(a)))
in_numpy("flatnonzero", lambda a: INDICES)
in_numpy("argwhere", lambda a: new(I8, 2, "F?"))
in_numpy("tril_indices triu_indices", lambda n, k=0, m=None: (INDICES, INDICES))
in_numpy("tril_indices_from triu_indices_from", lambda arr, k=0: (INDICES, INDICES))
in_numpy("diag_indices", lambda n, ndim=2: (together(vector(common(n, I8))),) * known(ndim))
in_numpy("diag_indices_from", lambda arr: (together(INDICES),) * ndim(arr))
in_numpy("unravel_index", lambda indices, shape, order="C": (value(I8, ndim(indices), "?"),) * rank(shape))


@in_numpy("ravel_multi_index")
def _ravel_multi_index(multi_index, dims, mode="raise", order="C"):
    covered(rank(dims), "it is given no dimensions")
    return elementwise(I8, *items(multi_index))


# Sorting and searching

in_numpy("sort", lambda a, axis=-1, kind=None, *, stable=None: flat_or_like(a, axis))
declare("ndarray", "sort", lambda a, axis=-1, kind=None, *, stable=None: writes(a))
in_both("argsort", lambda a, axis=-1, kind=None, *, stable=None: flat_or_like(a, axis, I8, "C"))
in_numpy("partition", lambda a, kth, axis=-1, kind="introselect": flat_or_like(a, axis))
declare("ndarray", "partition", lambda a, kth, axis=-1, kind="introselect": writes(a))
in_both("argpartition", lambda a, kth, axis=-1, kind="introselect": flat_or_like(a, axis, I8, "C"))
in_numpy("sort_complex", lambda a: like(a, C8 if dtype_of(a).char in "bBhHF" else C16))
in_numpy("lexsort", lambda keys, axis=-1: value(I8, ndim(*items(keys))))
in_both("searchsorted", lambda a, v, side="left", sorter=None: value(I8, ndim(v)))
in_numpy("digitize", lambda x, bins, right=False: value(I8, ndim(x)))

# Sets


@in_numpy("unique")
def _unique(
    ar, return_index=False, return_inverse=False, return_counts=False, axis=None, *, equal_nan=True, sorted=True
):
    inverse = only_if(return_inverse, like(ar, I8, "C") if axis is None else INDICES)
    values = flat_or_like(ar, axis, order="?")
    return one_or_tuple(values, *only_if(return_index, INDICES), *inverse, *only_if(return_counts, INDICES))


@in_numpy("intersect1d")
def _intersect1d(ar1, ar2, assume_unique=False, return_indices=False):
    covered(common(ar1, ar2) != F8 or "f" in (dtype_of(ar1).kind, dtype_of(ar2).kind), "it mixes signs at 64 bits")
    return one_or_tuple(vector(common(ar1, ar2)), *only_if(return_indices, INDICES, INDICES))


in_numpy("unique_values", lambda x: vector(x))
in_numpy("unique_counts", lambda x: named("UniqueCounts", vector(x), INDICES))
in_numpy("unique_inverse", lambda x: named("UniqueInverse", vector(x), like(x, I8, "C")))
in_numpy("unique_all", lambda x: named("UniqueAll", vector(x), INDICES, like(x, I8, "C"), INDICES))
in_numpy("union1d", lambda ar1, ar2: vector(promoted(ar1, ar2)))
in_numpy(
    "setxor1d",
    lambda ar1, ar2, assume_unique=False: vector(common(ar1, ar2) if not flag(assume_unique) else promoted(ar1, ar2)),
)
in_numpy("setdiff1d", lambda ar1, ar2, assume_unique=False: vector(ar1))
in_numpy("isin", lambda element, test_elements, assume_unique=False, invert=False, *, kind=None: like(element, B1, "C"))
