"""Calls of the library that have a gradient, by group. `operands` has what they are written in."""

import numpy as np
import scipy.fft
import scipy.integrate
import scipy.linalg
import scipy.signal
import scipy.sparse.linalg
import scipy.spatial.distance
import scipy.special
import scipy.stats
from differences import sample

SCOPE = {"np": np, "scipy": scipy, "la": np.linalg, "sl": scipy.linalg, "sf": scipy.special, "st": scipy.stats}
SCOPE |= {"sp": scipy.sparse, "spsolve": scipy.sparse.linalg.spsolve, "rng": np.random.default_rng}
SCOPE |= {"PATTERN": scipy.sparse.csr_array(np.triu(sample(3, 3)) + np.eye(3))}

TIED, SQUARE, STACK = 2 * np.eye(3) + 1, sample(3, 3) + np.diag([1, 2, 3]), sample(2, 3, 3) + np.diag([1, 2, 3])


def tied(matrices):
    """Symmetric ones whose eigenvalues are 2, 2 and 5 at `operands()`."""
    moved = matrices - (STACK if matrices.ndim > 2 else SQUARE).astype(matrices.dtype)
    return moved + moved.mT + TIED.astype(matrices.dtype)


def operands(dtype=float):
    """A square matrix, a tall one, a stack of wide ones, a stack of square ones, two vectors and a number."""
    square = {"a": SQUARE, "s": STACK}
    others = {"t": sample(4, 2), "w": sample(2, 2, 3), "u": sample(3), "v": sample(6)}
    return {name: each.astype(dtype) for name, each in (square | others).items()} | {"x": 0.63}


SCOPE |= {"tied": tied}
GROUPS = {
    "eigenvalues": """
        tuple(la.eigh(s)); la.eigvalsh(s, "U"); la.eigh(a, "U")[1]; la.eigh(a + 1j * a.T)[1]
        la.eigh(a + 1j * a.T, "U")[1]; la.eigvalsh(s + 1j * a); la.lstsq(t, v[:4]); la.lstsq(t.T, t[:2] ** 2)[::3]
        la.lstsq(t + 1j * t[::-1], t**2)[:2]; la.det(np.outer(u, [1, 2, 4]) * [[1], [0], [1]] + a * [[1], [0], [0]])
    """,
    "stacks": """
        la.solve(s, w.mT); la.solve(s, u); la.inv(s); la.det(s); la.slogdet(s)[1]; la.cholesky(s @ s.mT)
        sl.solve_triangular(s, w.mT); la.eigh(s + s.mT)[1] ** 2; la.eigvalsh(s + s.mT); la.svd(w.mT, False)[0] ** 2
        tuple(la.qr(w.mT)); la.pinv(s); la.eigvals(s @ s.mT).real.sum(); la.matrix_power(s, 3); np.fft.rfft(w)
        st.multivariate_normal.logpdf(w, u, a @ a.T); np.gradient(s, x, axis=2); np.trapezoid(s, u); np.polyval(u, s)
    """,
    "ties": """
        np.log(la.eigvalsh(tied(s))).sum(); (la.eigh(tied(s))[0] ** 3).sum(); np.exp(la.svd(tied(s))[1]).sum()
        la.svdvals(tied(a)).prod(); la.norm(tied(a), "nuc"); sl.expm(tied(s)); la.pinv(tied(a)); la.cholesky(tied(a))
        (la.eigvals(tied(a)) ** 2).sum().real; sl.eigh(tied(a), eigvals_only=True).prod()
    """,
    "factors": """
        tuple(la.svd(t, False)); tuple(la.svd(w)); la.svd(s, compute_uv=False); tuple(la.qr(t)); tuple(la.qr(w))
        la.pinv(w); sl.expm(s)
    """,
    "more factors": """
        la.qr(s, "r"); tuple(la.qr(t[:3], "complete")); tuple(la.qr(t + 1j * t[::-1])); la.pinv(t + 1j * t[::-1])
        la.pinv(np.outer(u, v), 1e-5); la.pinv(a, hermitian=True); la.norm(w, "nuc", (1, 2)); la.norm(t, 2); la.cond(a)
        (lambda f: f.U @ f.Vh)(la.svd(t + 1j * t[::-1], False)); sl.expm(1j * a); la.matrix_power(a, -3)
        la.multi_dot([t.T, t, w[0]]); np.polyfit(v, v**4, 2, w=v); la.matrix_norm(s); la.vector_norm(t)
        abs(la.eigvals(a - a.T * x * 3) + 1j); la.eig(s)[1] + 0j
        la.eig(a + 1j * a.T * x)[1]; la.pinv(s + s.mT, hermitian=True)
    """,
    "scipy.linalg": """
        sl.solve(a, u); sl.solve(a, a.T, assume_a="pos"); sl.solve(a, u, True, assume_a="sym"); sl.inv(a); sl.det(a)
        sl.eigh(a)[1] ** 2; sl.eigh(s[0], a, subset_by_index=[0, 1])[1] ** 2; sl.eigvalsh(a, lower=False); sl.svd(a)
        sl.svdvals(t)
        sl.qr(t, mode="economic"); sl.pinv(t); sl.lstsq(t, v[:4]); sl.norm(u); sl.block_diag(a, t); sl.toeplitz(u, v)
        sl.solve_banded((1, 0), v.reshape(2, 3) + 1, a); sl.solve_banded((1, 1), a + 1, u); sl.circulant(u)
        sl.solve(a @ a.T, u, assume_a="pos"); sl.eigh(a + a.T)[1] ** 2
    """,
    "fourier": """
        np.fft.fft(v); np.fft.ifft(t + 1j * t**2, 6, 0, "ortho"); np.fft.rfft(v, 5); np.fft.irfft(u + 1j * u**2)
        np.fft.rfft2(t, norm="forward"); np.fft.irfftn(s + 1j * a, (4, 7), (0, 2)); np.fft.fftshift(w, 2)
    """,
    "more fourier": """
        np.fft.hfft(u + 1j * u**2, 5); np.fft.ihfft(v); np.fft.fftn(w); np.fft.ifft2(t, (3, 3)); np.fft.rfftn(w)
        np.fft.irfft2(t); np.fft.ifftshift(a); np.fft.fftfreq(5, x); np.fft.rfftfreq(4, x); scipy.fft.fft(v, 4)
        scipy.fft.dct(v); scipy.fft.dct(v, 1); scipy.fft.idct(t, 2, 3, 0, "ortho"); scipy.fft.dst(v, 3)
        scipy.fft.idstn(t, 2); scipy.fft.dctn(t, 4, norm="forward"); scipy.fft.dct(v, 1, norm="ortho")
    """,
    "samples": """
        np.quantile(v, 0.3); np.quantile(s, u, (0, 2), keepdims=True); np.percentile(t, [10, 60], 0, method="higher")
        np.median(s, (1, 2)); np.cov(t.T); np.cov(v); np.corrcoef(v, v**3); np.nanmean(np.where(t > 0.8, np.nan, t), 0)
        np.nanstd(v, ddof=1); np.nanmin(t, 1); np.convolve(v + 1j, u, "same"); scipy.signal.fftconvolve(v, u, "same")
        scipy.signal.convolve2d(a, t[:2], "valid"); scipy.signal.correlate(v, u[:2], "same")
        scipy.integrate.cumulative_trapezoid(t, v[:4], axis=0, initial=0); scipy.integrate.trapezoid(v, dx=x)
        scipy.spatial.distance.cdist(t, t); scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(t))
    """,
    "arrays": """
        np.block([[a, u[:, None]], [u, x]]); np.r_[x, 1, v]; np.c_[u, a]; np.delete(t, 1, 0); np.insert(v, 2, x)
        np.resize(u, 5); np.diagflat(u); np.select([v < 0.4, v < 0.7], [v, v**2], x); np.kron(t, u); np.vander(u, 4)
        np.logspace(x, 2, 4); np.polyder(v, 2); np.polynomial.polynomial.polyval(t, u); np.sinc(v - v[0])
        np.vecdot(s, u)
    """,
    "special": """
        sf.erf(v); sf.gammaln(x); sf.expit(t); sf.ndtr(v); sf.logsumexp(w, 1); sf.softmax(t, 0); st.norm.cdf(x)
        st.norm.pdf(t, x, v[:2]); st.norm.logpdf(v, loc=x, scale=u[0])
    """,
    "more special": """
        sf.erfc(v); sf.erfcx(v); sf.erfinv(v); sf.erfcinv(v); sf.wofz(v + 1j * x); sf.dawsn(v); sf.log_ndtr(-20 * v)
        sf.ndtri(v); sf.loggamma(v); sf.gamma(v); sf.digamma(v); sf.log_expit(v); sf.logit(v); sf.log1p(v); sf.expm1(v)
        sf.entr(v); sf.exp1(v); sf.expi(v); sf.j0(v); sf.y0(v); sf.k0(v); sf.i0(v); sf.i0e(v); sf.j1(v); sf.y1(v)
        sf.k1(v); sf.i1(v); sf.kv(1.5, v); sf.jv([[0], [2]], v); sf.gammainc(2.5, v); sf.gammaincc(2, x)
        sf.xlogy(x, v); sf.xlog1py(t, v[:2]); sf.rel_entr(u, a); sf.betaln(x, u); sf.log_softmax(t)
        sf.logsumexp(t, b=v[:2], keepdims=True); sf.i1e(v - 0.5)
    """,
    "distributions": """
        st.norm.logcdf(v, x); st.norm.sf(v); st.norm.logsf(v); st.norm.ppf(v, x, u[0]); st.expon.logpdf(v, scale=x)
        st.laplace.pdf(v, x); st.cauchy.logpdf(v, x); st.halfnorm.pdf(v); st.t.logpdf(v, 3 + x, x); st.lognorm.pdf(v, x)
        st.gamma.logpdf(v, a=x, scale=u[0]); st.weibull_min.pdf(v, x); st.beta.logpdf(v, x, u[0])
        st.poisson.logpmf([0, 1, 4], u); st.binom.pmf([0, 1, 4], 4, u); st.norm(x, u[0]).cdf(v)
        st.multivariate_normal.logpdf(w[0], u, a); st.multivariate_normal(u, x).pdf(v[:3])
    """,
    "draws": """
        rng(0).normal(x, u[0]); rng(0).normal(u, a); rng(0).uniform(-x, u, (2, 3)); rng(0).exponential(u)
        rng(0).lognormal(u, x); rng(0).laplace(x, u); rng(0).logistic(x, 2.0, 3); rng(0).gumbel(u)
        rng(0).gamma(2.0, u); np.random.RandomState(1).normal(x, u); st.norm.rvs(x, u[0], size=3, random_state=rng(0))
        rng(0).multivariate_normal(u, a @ a.T, 2, method="cholesky"); rng(0).rayleigh(x, 2)
    """,
    "sparse": """
        spsolve(PATTERN, u); spsolve(sp.csr_array((v + 1, PATTERN.indices, PATTERN.indptr), (3, 3)), a)
        spsolve(sp.diags([u[1:], u + 2, -1], [-1, 0, 1], format="csc"), u)
    """,
    "more sparse": """
        sp.coo_array((v, ([0, 1, 1, 2, 0, 0], [0, 1, 1, 2, 2, 0]))).tocsc() @ u; sp.kron(sp.eye(2), PATTERN * x) @ v
        (PATTERN.T @ sp.diags_array(u) @ PATTERN - x * sp.eye_array(3)).toarray(); spsolve(PATTERN * (1 + 1j * x), u)
    """,
}


def cases_in(group):
    return [case.strip() for line in GROUPS[group].strip().splitlines() for case in line.split(";")]
