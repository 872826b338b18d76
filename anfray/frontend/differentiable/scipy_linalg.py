"""SciPy's dense linear algebra, by way of NumPy's."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import numpy as np
import scipy

from anfray.api.custom_gradients import stop_gradient
from anfray.frontend.differentiable import linalg
from anfray.frontend.differentiable.table import stand_in
from anfray.frontend.differentiable.tools import adjoint, covered, floats, known, reals, rearranged, times, with_rule
from anfray.frontend.library.polyfills import polyfill

LINALG = "scipy.linalg"


@polyfill()
def _finite(a, check_finite):
    a = floats(a)
    if check_finite and not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a


@polyfill()
def _matrices(a, check_finite):
    return linalg.matrices(_finite(a, check_finite))


@stand_in(LINALG, "expm")
def _expm(A):
    def backward(a, g):
        """The derivative is a corner of a larger exponential. A large `g` in there would cost accuracy."""
        size = stop_gradient(np.abs(g).max((-2, -1), keepdims=True, initial=0))
        size, n = np.where(size == 0, 1, size), a.shape[-1]
        back = adjoint(np.where((g == 0).all((-2, -1), keepdims=True) & ~np.isfinite(a), 0, a))
        rows = np.concatenate((back, g / size), -1), np.concatenate((np.zeros_like(back), back), -1)
        return (scipy.linalg.expm(np.concatenate(rows, -2))[..., :n, n:] * size,)

    return with_rule(lambda a: (scipy.linalg.expm(a), a), backward, linalg.matrices(A))


@stand_in(LINALG, "solve")
def _solve(a, b, lower=False, *, check_finite=True, assume_a=None):
    a, b = _matrices(a, check_finite), _finite(b, check_finite)
    covered(a.ndim == 2 and b.ndim in (1, 2))
    if assume_a in ("pos", "positive definite"):
        return scipy.linalg.cho_solve((np.linalg.cholesky(a, upper=not lower), lower), b, check_finite=False)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = linalg.mirrored(reals(a), known(lower))
    else:
        covered(assume_a is None or assume_a in ("gen", "general"))
    return np.linalg.solve(a, b)


@stand_in(LINALG, "inv")
def _inv(a, *, check_finite=True):
    return np.linalg.inv(_matrices(a, check_finite))


@stand_in(LINALG, "det")
def _det(a, *, check_finite=True):
    a = _matrices(a, check_finite)
    return np.linalg.det(a.astype(np.result_type(a.dtype, np.float64)))


@stand_in(LINALG, "cholesky")
def _cholesky(a, lower=False, *, check_finite=True):
    """In single precision, or of a stack."""
    return np.linalg.cholesky(_matrices(a, check_finite), upper=not lower)


@stand_in(LINALG, "cho_factor")
def _cho_factor(a, lower=False, *, check_finite=True):
    a = _matrices(a, check_finite)
    covered(a.ndim == 2)
    return _cholesky(a, lower, check_finite=False) + (np.triu(a, 1) if lower else np.tril(a, -1)), lower


@stand_in(LINALG, "solve_triangular")
def _solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False, *, check_finite=True):
    """Of a stack."""
    a, b = _matrices(a, check_finite), _finite(b, check_finite)
    covered(a.ndim > 2 and b.ndim > 1 and known(trans) in (0, 1, 2, "N", "T", "C"))
    a = np.tril(a) if lower else np.triu(a)
    a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a) if unit_diagonal else a
    return np.linalg.solve(a.mT if trans in (1, "T") else adjoint(a) if trans in (2, "C") else a, b)


@stand_in(LINALG, "eigh")
def _eigh(a, b=None, *, lower=True, eigvals_only=False, check_finite=True, subset_by_index=None):
    """SciPy may choose other signs for the vectors than NumPy does, so those are taken from it."""
    a = linalg.mirrored(reals(_matrices(a, check_finite)), known(lower))
    covered(a.ndim == 2)
    reduced, chosen = a, slice(None) if subset_by_index is None else slice(subset_by_index[0], subset_by_index[1] + 1)
    if subset_by_index is not None and not 0 <= subset_by_index[0] <= subset_by_index[1] < len(a):
        raise ValueError("Requested eigenvalue indices are not valid.")
    if b is not None:
        b = linalg.mirrored(reals(_matrices(b, check_finite)), known(lower))
        whitening = np.linalg.inv(np.linalg.cholesky(b))
        reduced = whitening @ a @ whitening.T
    if known(eigvals_only):
        return np.linalg.eigvalsh(reduced)[chosen]
    values, vectors = np.linalg.eigh(reduced)
    vectors = (vectors if b is None else whitening.T @ vectors)[:, chosen]
    fixed = stop_gradient((a, b))
    theirs = _own_eigh(fixed[0], fixed[1], lower, subset_by_index)
    signs = np.where(((theirs if b is None else fixed[1] @ theirs) * vectors).sum(0) < 0, -1, 1).astype(vectors.dtype)
    return values[chosen], vectors * signs


@polyfill()
def _own_eigh(a, b, lower, subset):
    # The stand-in has no `type`, and so leaves this call to SciPy.
    return scipy.linalg.eigh(a, b, lower=lower, type=1, subset_by_index=subset)[1]


@stand_in(LINALG, "eigvalsh")
def _eigvalsh(a, b=None, **options):
    return _eigh(a, b, eigvals_only=True, **options)


@stand_in(LINALG, "svd")
def _svd(a, full_matrices=True, compute_uv=True, *, check_finite=True):
    found = np.linalg.svd(_matrices(a, check_finite), full_matrices, compute_uv)
    return (found[0], found[1], found[2]) if known(compute_uv) else found


@stand_in(LINALG, "svdvals")
def _svdvals(a, *, check_finite=True):
    return linalg.singular_values(_matrices(a, check_finite))


@stand_in(LINALG, "qr")
def _qr(a, *, mode="full", check_finite=True):
    covered(mode in ("full", "economic", "r"))
    q, r = linalg.qr(_matrices(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@stand_in(LINALG, "pinv")
def _pinv(a, *, atol=None, rtol=None, check_finite=True):
    def inverse(a):
        return scipy.linalg.pinv(a, atol=atol, rtol=rtol, check_finite=check_finite)

    return linalg.pseudo_inverse(inverse, linalg.matrices(a))


@stand_in(LINALG, "lstsq")
def _lstsq(a, b, cond=None, *, check_finite=True):
    a, b = _matrices(a, check_finite), _finite(b, check_finite)
    x, residuals, rank, singular = np.linalg.lstsq(a, b, float(np.finfo(a.dtype).eps) if cond is None else cond)
    return x, residuals[0] if b.ndim == 1 and len(residuals) else residuals, int(rank), singular


@stand_in(LINALG, "norm")
def _norm(a, ord=None, axis=None, keepdims=False, check_finite=True):
    found = np.linalg.norm(_finite(a, check_finite), ord, axis, keepdims)
    is_by_blas = np.ndim(a) == 1 and axis is None and not keepdims and (ord is None or known(ord) == 2)
    return float(found) if is_by_blas else found


@stand_in(LINALG, "solve_banded")
def _solve_banded(l_and_u, ab, b, *, check_finite=True):
    (below, above), ab, b = l_and_u, floats(ab), floats(b)
    covered(ab.ndim == 2 and b.ndim in (1, 2))

    def forward(ab, b):
        x = scipy.linalg.solve_banded((below, above), ab, b, check_finite=check_finite)
        return x, (ab, x)

    def backward(saved, g):
        (ab, x), n = saved, len(g)
        rows = np.arange(n) + np.arange(-above, below + 1)[:, None]  # Of each element of the bands.
        is_inside, rows = (rows >= 0) & (rows < n), np.clip(rows, 0, n - 1)
        # The same bands in reverse order, each moved along by its distance from the diagonal, are the transpose's.
        columns = np.clip(np.arange(n) + np.arange(-below, above + 1)[:, None], 0, n - 1)
        transposed = np.conj(np.take_along_axis(ab[::-1], columns, 1))
        back = scipy.linalg.solve_banded((above, below), transposed, g, check_finite=False)
        products = times(back[rows], np.conj(x))
        return -np.where(is_inside, products if g.ndim == 1 else products.sum(-1), 0), back

    return with_rule(forward, backward, ab, b)


@stand_in(LINALG, "block_diag")
def _block_diag(*arrs):
    return rearranged(scipy.linalg.block_diag, *[np.asarray(each) for each in arrs])


@stand_in(LINALG, "toeplitz")
def _toeplitz(c, r=None):
    c = np.asarray(c)
    return rearranged(scipy.linalg.toeplitz, c, np.conj(c) if r is None else np.asarray(r))


@stand_in(LINALG, "circulant")
def _circulant(c):
    return rearranged(scipy.linalg.circulant, np.asarray(c))
