"""NumPy's factorisations, and what follows from them and from products."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import numpy as np

from anfray.frontend.differentiable.table import stand_in
from anfray.frontend.differentiable.tools import adjoint, covered, floats, known, times, with_rule
from anfray.frontend.library.polyfills import polyfill


@polyfill()
def matrices(a):
    a = floats(a)
    covered(a.ndim > 1)
    return a


@polyfill()
def mirrored(a, lower=True):
    """The Hermitian matrices that one triangle stands for."""
    beside = np.tril(a, -1) if lower else np.triu(a, 1)
    return beside + adjoint(beside) + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


@polyfill()
def _total(x):
    return np.abs(x).sum((-2, -1), keepdims=True)


@polyfill()
def _is_noise(x, scale):
    return np.abs(x) <= 1e4 * float(np.finfo(x.dtype).eps) * scale


@polyfill()
def _onto_leading(basis, g, count):
    """The first columns of a unitary matrix, and their adjoint. The rest only follow, as the space that is left.

    Which basis of that space the library picks has no derivative, so a function that depends on it gets NaN.
    """
    leading, rest, by_rest = basis[..., :count], basis[..., count:], g[..., count:]
    pulls = adjoint(rest) @ by_rest
    found = g[..., :count] - rest @ (adjoint(by_rest) @ leading)
    return leading, np.where(_is_noise(_total(pulls - adjoint(pulls)), _total(by_rest)), found, np.nan)


@polyfill()
def _turning(left, s, right, by_left, by_right, has_say):
    """The part of an SVD's gradient that lies within the singular vectors, in their basis."""
    ours, theirs = adjoint(left) @ by_left, adjoint(right) @ by_right
    ours, theirs = ours - adjoint(ours), theirs - adjoint(theirs)
    row, column, is_own = s[..., None, :], s[..., None], np.eye(s.shape[-1], dtype=bool)
    is_close = np.abs(row - column) <= 4 * float(np.finfo(s.dtype).eps) * _total(row)
    turns = np.where(is_close, 0, ours * row + column * theirs) / np.where(is_close, 1, (row - column) * (row + column))
    turns = np.where(is_close & ~is_own & has_say, np.nan, turns)
    if left.dtype.kind != "c":
        return turns
    is_free_of_phase = _is_noise(ours + theirs, _total(by_left) + _total(by_right))
    return np.where(is_own, np.where(is_free_of_phase, times(ours, 0.5 / row, has_say), np.nan), turns)


@polyfill()
def _svd_backward(saved, g, say):
    (u, s, vh), (by_u, by_s, by_vh) = saved, g
    left_say, right_say = [(x[..., : s.shape[-1]] != 0).any(-2, keepdims=True) for x in (say[0], say[2].mT)]
    left, by_left = _onto_leading(u, by_u, s.shape[-1])
    right, by_right = _onto_leading(adjoint(vh), adjoint(by_vh), s.shape[-1])
    found = left @ _turning(left, s, right, by_left, by_right, left_say | right_say) + left * by_s[..., None, :]
    if left.shape[-2] > s.shape[-1]:
        found = found + times(by_left - left @ (adjoint(left) @ by_left), 1 / s[..., None, :], left_say)
    found = found @ adjoint(right)
    if right.shape[-2] > s.shape[-1]:
        found = found + left @ adjoint(
            times(by_right - right @ (adjoint(right) @ by_right), 1 / s[..., None, :], right_say)
        )
    return (found,)


@polyfill()
def with_saved_result(function, backward, a, is_singular=False):
    def forward(a):
        result = function(a)
        return result, result

    return with_rule(forward, backward, a, is_singular=is_singular)


@stand_in("numpy.linalg", "svdvals")
def singular_values(x):
    def forward(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return s, (u, vh)

    return with_rule(forward, lambda saved, g: ((saved[0] * g[..., None, :]) @ saved[1],), matrices(x))


@stand_in("numpy.linalg", "svd")
def _svd(a, full_matrices=True, compute_uv=True, hermitian=False):
    covered(not hermitian)
    if not known(compute_uv):
        return singular_values(a)
    return with_saved_result(lambda a: np.linalg.svd(a, full_matrices), _svd_backward, matrices(a), is_singular=True)


@polyfill()
def _qr_backward(saved, g):
    """The columns beyond a square are only projected."""
    count = min(saved[0].shape[-2], saved[1].shape[-1])
    q, by_q = _onto_leading(saved[0], g[0], count)
    r, by_r = saved[1][..., :count, :], np.triu(g[1][..., :count, :])
    by_q = by_q + q @ (r[..., count:] @ adjoint(by_r[..., count:]))
    square = r[..., :count]
    pulled = by_q + q @ mirrored(square @ adjoint(by_r[..., :count]) - adjoint(by_q) @ q)
    # Dependent columns have no derivative, and solving for them would raise.
    is_singular = (np.diagonal(square, 0, -2, -1) == 0).any(-1)[..., None, None]
    found = adjoint(np.linalg.solve(np.where(is_singular, np.eye(count, dtype=r.dtype), square), adjoint(pulled)))
    return (np.concatenate((np.where(is_singular & (pulled != 0), np.nan, found), q @ by_r[..., count:]), -1),)


@stand_in("numpy.linalg", "qr")
def qr(a, mode="reduced"):
    covered(mode in ("reduced", "complete", "r"))
    factors = with_saved_result(
        lambda a: np.linalg.qr(a, "reduced" if mode == "r" else mode), _qr_backward, matrices(a)
    )
    return factors[1] if mode == "r" else factors


@polyfill()
def pseudo_inverse(function, a):
    """The rank is taken to stay as it is."""

    def forward(a):
        inverse = function(a)
        return inverse, (a, inverse)

    def backward(saved, g):
        (a, inverse), back = saved, adjoint(saved[1])
        by_columns, by_rows = adjoint(g) @ (inverse @ back), back @ (inverse @ adjoint(g))
        return (by_columns - a @ (inverse @ by_columns) + by_rows - by_rows @ inverse @ a - back @ (g @ back),)

    return with_rule(forward, backward, a)


@stand_in("numpy.linalg", "pinv")
def _pinv(a, rcond=None, hermitian=False, **options):
    a = mirrored(matrices(a)) if known(hermitian) else matrices(a)
    return pseudo_inverse(lambda a: np.linalg.pinv(a, rcond, hermitian, **options), a)


@polyfill()
def _before_scaling(vectors, g):
    """LAPACK gives each vector a length of one, and turns it so that its largest element is real."""
    pull = (np.conj(vectors) * g).sum(-2, keepdims=True)
    if vectors.dtype.kind != "c":
        return g - pull * vectors
    largest = np.argmax(np.where(vectors.imag == 0, np.abs(vectors), 0), -2, keepdims=True)
    is_pinned = np.arange(vectors.shape[-2])[:, None] == largest
    return g - pull.real * vectors - np.where(is_pinned, 1j * pull.imag / np.where(is_pinned, vectors.real, 1), 0)


@polyfill()
def _eig_backward(saved, g, say):
    (values, vectors), is_own = saved, np.eye(saved[0].shape[-1], dtype=bool)
    gaps = np.conj(values[..., None, :] - values[..., None])
    is_close = np.abs(gaps) <= 4 * float(np.finfo(gaps.dtype).eps) * _total(values[..., None])
    turns = np.where(is_close, 0, adjoint(vectors) @ _before_scaling(vectors, g[1])) / np.where(is_close, 1, gaps)
    turns = np.where(is_close & (say[1] != 0).any(-2, keepdims=True), np.nan, turns)
    return (np.linalg.solve(adjoint(vectors), np.where(is_own, g[0][..., None], turns) @ adjoint(vectors)),)


@stand_in("numpy.linalg", "eig")
def _eig(a):
    return with_saved_result(np.linalg.eig, _eig_backward, matrices(a), is_singular=True)


@stand_in("numpy.linalg", "eigvals")
def _eigvals(a):
    def backward(vectors, g):
        return (np.linalg.solve(adjoint(vectors), g[..., None] * adjoint(vectors)),)

    return with_rule(lambda a: tuple(np.linalg.eig(a)), backward, matrices(a))


@stand_in("numpy.linalg", "norm")
def _norm(x, ord=None, axis=None, keepdims=False):
    """Those of matrices that the singular values give."""
    x, order = floats(x), known(ord)
    axes = (0, 1) if axis is None else known(axis)
    covered(order in (2, -2, "nuc") and isinstance(axes, tuple) and (axis is not None or x.ndim == 2))
    s = singular_values(np.moveaxis(x, axes, (-2, -1)))
    found = s.sum(-1) if order == "nuc" else s.max(-1) if order == 2 else s.min(-1)
    return np.expand_dims(found, axes) if known(keepdims) else found


@stand_in("numpy.linalg", "matrix_norm")
def _matrix_norm(x, /, *, keepdims=False, ord="fro"):
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


@stand_in("numpy.linalg", "vector_norm")
def _vector_norm(x, /, *, axis=None, keepdims=False, ord=2):
    covered(not isinstance(axis, tuple) and not (axis is None and keepdims))
    return np.linalg.norm(np.ravel(x) if axis is None else x, ord, axis, keepdims)


@stand_in("numpy.linalg", "cond")
def _cond(x, p=None):
    covered(p is None or p == 2)
    s = singular_values(x)
    return s[..., 0] / s[..., -1]


@stand_in("numpy.linalg", "matrix_power")
def _matrix_power(a, n):
    """By squaring."""
    a = np.asarray(a)
    covered(a.ndim > 1 and a.dtype.kind in "fc" and isinstance(n, int | np.integer))
    if a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    square, left = np.linalg.inv(a) if n < 0 else a.copy(), abs(int(n))
    result = np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    while left:
        if left % 2:
            result = result @ square
        left //= 2
        if left:
            square = square @ square
    return result


@stand_in("numpy.linalg", "multi_dot")
def _multi_dot(arrays):
    covered(len(arrays) > 1)
    product = arrays[0]
    for array in arrays[1:]:
        product = np.dot(product, array)
    return product


@stand_in("numpy", "polyfit")
def _polyfit(x, y, deg, rcond=None, full=False, w=None, cov=False):
    covered(not full and not cov)
    x, y = floats(x), floats(y)
    basis = np.vander(x, deg + 1)
    if w is not None:
        basis, y = basis * floats(w)[:, None], (y.T * floats(w)).T
    scale = np.sqrt((basis * basis).sum(0))
    cutoff = len(x) * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    return (np.linalg.lstsq(basis / scale, y, cutoff)[0].T / scale).T
