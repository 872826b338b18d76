"""Where JAX can express the same function, the gradients agree."""

import json
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats
from differences import sample
from prerequisites import missing

import anfray as af


def attention(xp, x, w):
    g = 0.5 * x * (1.0 + xp.tanh(0.7978845608 * (x + 0.044715 * x**3)))
    scores = g @ w @ g.T
    e = xp.exp(scores - xp.max(scores, axis=1, keepdims=True))
    return xp.sum(xp.log(e / xp.sum(e, axis=1, keepdims=True)) * xp.tril(scores))


def recurrence(xp, x, w):
    h = x[0]
    for t in range(len(x)):
        h = xp.tanh(w @ h + x[t])
        if xp is not np:
            h = xp.where(h[0] > 0.93, h / xp.linalg.norm(h), h)
        elif h[0] > 0.93:
            h = h / xp.linalg.norm(h)
    return xp.var(h)


def corners(xp, x, w):
    tied = xp.round(x * 3) + x - x
    return xp.sum(xp.maximum(x, x[::-1]) * w[0]) + xp.max(tied * w[1, 1]) + xp.sort(x, axis=0)[1] @ xp.cumprod(w[2])


def stencil(xp, x, w):
    for _ in range(4):
        inner = 0.25 * (x[:-2, 1:-1] + x[2:, 1:-1] * x[1:-1, :-2] + x[1:-1, 2:]) * w[1, 1]
        if xp is np:
            x = x.copy()
            x[1:-1, 1:-1] = inner
        else:
            x = x.at[1:-1, 1:-1].set(inner)
    return xp.einsum("ij,jk,ik", x, w, x)


def libraries(xp, x, w):
    scipy_ = scipy if xp is np else sys.modules["jax"].scipy
    (values, vectors), (u, s, vh), (q, r) = xp.linalg.eigh(w @ w.T), xp.linalg.svd(x, False), xp.linalg.qr(x)
    factors = (
        (vectors * values**2) @ vectors.T + u.T @ q @ r @ vh.T * s + scipy_.linalg.expm(w) + xp.linalg.pinv(x) @ x**2
    )
    signal = xp.fft.irfft2(xp.fft.rfft2(x) ** 2) + scipy_.special.gammaln(x) * scipy_.stats.norm.cdf(x, w[0], w[1])
    return xp.sum(factors**2) + scipy_.special.logsumexp(signal) + xp.quantile(x, 0.3)


PROGRAMS = (attention, recurrence, corners, stencil, libraries)
ARGS = sample(5, 4), sample(4, 4)


def first_and_second(grad, xp, program):
    first = grad(program, (1, 2))
    if program is libraries:  # JAX takes long to compile the second.
        return [np.asarray(each).tolist() for each in first(xp, *ARGS)]

    def of_first(xp, x, w):
        return xp.sum(first(xp, x, w)[0] ** 2)

    return [np.asarray(each).tolist() for each in (*first(xp, *ARGS), grad(of_first, 2)(xp, *ARGS))]


def test_first_and_second_gradients():
    if not find_spec("jax"):
        missing("JAX: `make .venv/jax.stamp`")
    # JAX starts threads, which would stay in this process for the tests that fork.
    script = f"import sys; sys.path[:] = {sys.path!r}; import test_against_jax as here; here.print_those_of_jax()"
    theirs = json.loads(subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout)
    for program, expected in zip(PROGRAMS, theirs, strict=True):
        for found, wanted in zip(first_and_second(af.grad, np, program), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-12, err_msg=program.__name__)


def print_those_of_jax():
    import jax.scipy.stats

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")

    def grad(function, argnums):
        return jax.jit(jax.grad(function, argnums), static_argnums=0)

    print(json.dumps([first_and_second(grad, jax.numpy, program) for program in PROGRAMS]))
