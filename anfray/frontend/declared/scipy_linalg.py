"""`scipy.linalg`, distances, and the solvers of `scipy.optimize` that take no function."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools
import inspect

from anfray.frontend.declared import linalg
from anfray.frontend.declared.arguments import (
    covered,
    dim,
    dtype_of,
    either,
    equals,
    fails_unless,
    flag,
    has_size,
    is_array,
    is_complex,
    is_length,
    known,
    ndim,
    numeric,
    writes,
)
from anfray.frontend.declared.results import (
    F4,
    F8,
    I4,
    I8,
    as_complex,
    common,
    double,
    like,
    new,
    one_or_tuple,
    only_if,
    read_only,
    real,
    shared,
    some_float,
    value,
    vector,
)
from anfray.frontend.declared.table import declare
from anfray.ir.types import FLOAT, INT
from anfray.ops.installed import is_at_least

in_linalg = functools.partial(declare, "scipy.linalg")


def _lapack(*arrays):
    covered(ndim(*arrays) <= 2, "it is given a stack of matrices")
    return some_float(*arrays)


def _matrix(a, *others, order="F"):
    """LAPACK's results are in Fortran's order."""
    covered(all(ndim(each) == 2 for each in (a, *others) if each is not None), "it is given no single matrix")
    return new(_lapack(a, *others), 2, order)


def _factor(a, order):
    """Some releases give the factors of an empty matrix its own dtype."""
    factor = _matrix(a, order=order)
    return either(factor, like(a)) if factor.dtype != dtype_of(a) and has_size(a, 0) else factor


def _solution(b, *matrices):
    covered(ndim(b), "its right-hand side is a scalar")
    return new(_lapack(b, *matrices), ndim(b), "F?")


def _must_be_writable(*arrays):
    """Older releases change nothing in these, but refuse them if they are read-only."""
    if not is_at_least("scipy", "1.17"):
        writes(*filter(is_array, arrays))


def _pair(both):
    covered(isinstance(both, tuple | list) and len(both) == 2, "its factors are no pair")
    return both


def _stackable(*names):
    """SciPy applies the function to each matrix of a stack in these parameters, and stacks each of its results."""

    def stacked(result, axes):
        if isinstance(result, tuple):
            results = [stacked(each, axes) for each in result]
            return either(results if len(results) > 1 else results[0], tuple(results))
        return new(result, result.ndim + axes, "?")

    def decorate(declaration):
        @functools.wraps(declaration)
        def over_stacks(*args, **kwargs):
            call = inspect.signature(declaration).bind(*args, **kwargs)
            stacks = {name: each for name, each in call.arguments.items() if name in names and ndim(each) > 2}
            if not stacks:
                return declaration(*args, **kwargs)
            covered(is_at_least("scipy", "1.17"), "it is given a stack of matrices")
            covered(not any(has_size(each, 0) for each in stacks.values()), "its stack may be empty")
            call.arguments.update({name: new(each, 2) for name, each in stacks.items()})
            return stacked(declaration(*call.args, **call.kwargs), ndim(*stacks.values()) - 2)

        return over_stacks

    return decorate


# Solving


@in_linalg("solve")
@_stackable("a", "b")
def _solve(a, b, lower=False, overwrite_a=False, overwrite_b=False, check_finite=True, assume_a=None, transposed=False):
    covered(ndim(a) == 2, "it is given no single matrix")
    x = like(_solution(b, a), order="?")
    return either(x, read_only(x)) if flag(overwrite_b) else x


@in_linalg("solve_triangular")
@_stackable("a", "b")
def _solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=True):
    return _solution(b, a)


@in_linalg("solve_banded")
def _solve_banded(l_and_u, ab, b, overwrite_ab=False, overwrite_b=False, check_finite=True):
    return _solution(b, ab)


@in_linalg("solveh_banded")
def _solveh_banded(ab, b, overwrite_ab=False, overwrite_b=False, lower=False, check_finite=True):
    return _solution(b, ab)


@in_linalg("solve_toeplitz")
def _solve_toeplitz(c_or_cr, b, check_finite=True):
    sides = c_or_cr if type(c_or_cr) is tuple else [c_or_cr]
    covered(ndim(*sides) == 1 and 0 < ndim(b) < 3, "it is given a stack of matrices")
    _must_be_writable(b, *sides)
    return new(double(b, *sides), ndim(b), "?")


@in_linalg("lstsq")
def _lstsq(a, b, cond=None, overwrite_a=False, overwrite_b=False, check_finite=True, lapack_driver=None):
    """There are residues only for a tall matrix of full rank, and for one right-hand side they are a scalar."""
    x = _solution(b, a)
    is_empty = has_size(a, 0) or has_size(b, 0)
    sums, singular = real(some_float(b) if is_empty else x), either(real(x), F8) if is_empty else real(x)
    residues = either(vector(F8), vector(real(x)), vector(x), value(sums, ndim(b) - 1))
    effective = either(INT, value(I8)) if is_at_least("scipy", "1.18") else INT
    x = either(x, read_only(x)) if flag(overwrite_b) else x
    return x, residues, effective, None if known(lapack_driver) == "gelsy" and not is_empty else vector(singular)


@in_linalg("inv")
def _inv(a, overwrite_a=False, check_finite=True, *, assume_a=None, lower=False):
    return new(some_float(a), ndim(a), "?")


@in_linalg("pinv")
@_stackable("a")
def _pinv(a, *, atol=None, rtol=None, return_rank=False, check_finite=True):
    return one_or_tuple(_matrix(a, order="F?"), *only_if(return_rank, value(I8)))


@in_linalg("det")
def _det(a, overwrite_a=False, check_finite=True):
    """For a stack of single elements, it is a view of them."""
    fails_unless(ndim(a) > 1)
    result = value(some_float(a, F8), ndim(a) - 2)
    if not result.ndim or not is_length(dim(a, -1), 1):
        return result
    covered(is_at_least("scipy", "1.17"), "it may squeeze its result")
    return shared(result, a)


@in_linalg("norm")
def _norm(a, ord=None, axis=None, keepdims=False, check_finite=True):
    """BLAS computes the length of a vector, and LAPACK some norms of a contiguous matrix. Both give Python's float."""
    result = linalg.norm(a, ord, axis, keepdims)
    if axis is not None or result.ndim or dtype_of(a).char not in "fdFD" or has_size(a, 0):
        return result
    if ndim(a) == 1:
        return FLOAT if ord is None or equals(ord, 2) else result
    return either(result, FLOAT) if ndim(a) == 2 and ord is not None else result


in_linalg("cho_solve", lambda c_and_lower, b, overwrite_b=False, check_finite=True: _solution(b, _pair(c_and_lower)[0]))
in_linalg(
    "lu_solve", lambda lu_and_piv, b, trans=0, overwrite_b=False, check_finite=True: _solution(b, _pair(lu_and_piv)[0])
)
in_linalg("solve_sylvester", lambda a, b, q: _matrix(a, b, q, order="C"))


# Decompositions


@in_linalg("cholesky")
@_stackable("a")
def _cholesky(a, lower=False, overwrite_a=False, check_finite=True):
    return _matrix(a, order="?" if is_at_least("scipy", "1.18") else "F")


@in_linalg("cho_factor")
def _cho_factor(a, lower=False, overwrite_a=False, check_finite=True):
    covered(not is_array(lower), "its flag is an array")
    covered(ndim(a) == 2, "it is given no single matrix")
    return _cholesky(a), like(lower) if is_at_least("scipy", "1.18") else numeric(lower)


@in_linalg("lu_factor")
@_stackable("a")
def _lu_factor(a, overwrite_a=False, check_finite=True):
    return _factor(a, "F"), vector(I4)


@in_linalg("lu")
@_stackable("a")
def _lu(a, permute_l=False, overwrite_a=False, check_finite=True, p_indices=False):
    factor = _matrix(a, order="?")
    if flag(permute_l):
        return factor, factor
    if flag(p_indices):
        return vector(either(I4, I8)), factor, factor
    is_own = is_complex(a) and either(False, True)  # For one element or none, the permutation is complex too.
    return new(factor if is_own else real(factor), 2, "?"), factor, factor


@in_linalg("qr")
@_stackable("a")
def _qr(a, overwrite_a=False, lwork=None, mode="full", pivoting=False, check_finite=True):
    factor = _factor(a, "F?")
    first = {"r": (), "raw": ((factor, vector(factor)),)}.get(known(mode), (factor,))
    return *first, factor, *only_if(pivoting, vector(I4))


@in_linalg("svd")
@_stackable("a")
def _svd(a, full_matrices=True, compute_uv=True, overwrite_a=False, check_finite=True, lapack_driver="gesdd"):
    vectors = _matrix(a, order="F?")
    return (vectors, vector(real(vectors)), vectors) if flag(compute_uv) else vector(real(vectors))


@in_linalg("schur")
def _schur(a, output="real", lwork=None, overwrite_a=False, sort=None, check_finite=True):
    factor = _matrix(a) if known(output) in ("real", "r") else like(a, as_complex(_matrix(a)), "F")
    return factor, factor, *only_if(sort is not None, INT)


@in_linalg("eig")
@_stackable("a", "b")
def _eig(
    a,
    b=None,
    left=False,
    right=True,
    overwrite_a=False,
    overwrite_b=False,
    check_finite=True,
    homogeneous_eigvals=False,
):
    """The eigenvectors of a real matrix are real if all its eigenvalues are."""
    dtype = _matrix(a, b).dtype
    if b is not None and has_size(a, 0):  # Then `b` may be ignored.
        dtype = either(dtype, _matrix(a).dtype)
    values = new(as_complex(dtype), 1 + flag(homogeneous_eigvals))
    vectors = new(either(dtype, as_complex(dtype)), 2, "F?")
    return one_or_tuple(values, *only_if(left, vectors), *only_if(right, vectors))


@in_linalg("eigvals")
def _eigvals(a, b=None, overwrite_a=False, *, overwrite_b=False, check_finite=True, homogeneous_eigvals=False):
    """The last three are covered only as keywords, since their positions have changed between releases."""
    return _eig(a, b, right=False, homogeneous_eigvals=homogeneous_eigvals)


_EIGH_OPTIONS = {"lower", "type", "check_finite", "subset_by_index", "subset_by_value", "driver"}


@in_linalg("eigh")
@_stackable("a", "b")
def _eigh(a, b=None, *, eigvals_only=False, overwrite_a=False, overwrite_b=False, **options):
    covered(options.keys() <= _EIGH_OPTIONS, "it is given an unusual keyword")
    vectors = _matrix(a, b)
    return vector(real(vectors)) if flag(eigvals_only) else (vector(real(vectors)), vectors)


@in_linalg("eigvalsh")
def _eigvalsh(a, b=None, *, overwrite_a=False, overwrite_b=False, **options):
    return _eigh(a, b, eigvals_only=True, **options)


@in_linalg("eigh_tridiagonal")
def _eigh_tridiagonal(
    d, e, eigvals_only=False, select="a", select_range=None, check_finite=True, tol=0.0, lapack_driver="auto"
):
    covered(ndim(d) == ndim(e) == 1, "it is given a stack of matrices")
    dtype = dtype_of(d) if is_length(dim(d, 0), 1) else _lapack(d, e)  # One element is its own eigenvalue.
    return vector(dtype) if flag(eigvals_only) else (vector(dtype), new(dtype, 2, "F?"))


in_linalg("svdvals", lambda a, overwrite_a=False, check_finite=True: _svd(a, compute_uv=False))
in_linalg("null_space orth", lambda A, rcond=None: _matrix(A, order="F?"))


# Functions of a matrix, and special matrices


@in_linalg("expm")
def _expm(A):
    covered(ndim(A) > 1, "it is given no matrix")
    dtype = some_float(A)
    return new(either(dtype, A) if dtype != dtype_of(A) and has_size(A, 0) else dtype, ndim(A))


@in_linalg("sqrtm logm")
@_stackable("A")
def _sqrtm(A):
    covered(dtype_of(A) in (F4, F8, I8) or is_at_least("scipy", "1.16"), "it may give an unusual precision")
    _must_be_writable(A)
    dtype = _matrix(A).dtype if real(A) == F8 else either(_matrix(A).dtype, double(A))
    return new(either(dtype, as_complex(dtype)), 2, "?")


@in_linalg("toeplitz hankel")
def _toeplitz(c, r=None):
    covered(ndim(c, r) < 2, "it makes a stack of matrices")
    return new(common(c, r), 2)


in_linalg("circulant", lambda c: _toeplitz(c))
in_linalg("block_diag", lambda *arrs: new(common(*arrs) if arrs else F8, max(2, ndim(*arrs))))


# Distances and optimisation

_in_distance = functools.partial(declare, "scipy.spatial.distance")
_in_distance("cdist", lambda XA, XB, metric="euclidean", *, out=None, **options: new(F8, 2))
_in_distance("pdist", lambda X, metric="euclidean", *, out=None, **options: vector(F8))
_in_distance("squareform", lambda X, force="no", checks=True: new(X, 2 if ndim(X) < 2 else 1))
declare("scipy.optimize", "linear_sum_assignment", lambda cost_matrix, maximize=False: (vector(I8), vector(I8)))


@declare("scipy.optimize", "nnls")
def _nnls(A, b, maxiter=None):
    return vector(F8), FLOAT if is_at_least("scipy", "1.17") else either(FLOAT, value(F8))
