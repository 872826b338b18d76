"""The workloads rewritten with `lax` loops. JAX cannot express the two that recurse on their data."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

jax.config.update("jax_enable_x64", True)


def collatz(limit):
    def step(s):
        return jnp.where(s[0] % 2 == 0, s[0] // 2, 3 * s[0] + 1), s[1] + 1

    def chain(start, best):
        return jnp.maximum(best, lax.while_loop(lambda s: s[0] != 1, step, (start, 0))[1])

    return lax.fori_loop(1, limit, chain, 0)


def adaptive_ode(y, t_end, tol):
    def f(y):
        return jnp.array([10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])

    def step(s):
        t, h, y, n = s
        h = jnp.minimum(h, t_end - t)
        k1 = f(y)
        k2 = f(y + 0.5 * h * k1)
        k3 = f(y + 0.75 * h * k2)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = jnp.max(jnp.abs(h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * f(new)) / 72))
        ok = error <= tol
        grow = jnp.clip(0.9 * (tol / (error + 1e-300)) ** (1 / 3), 0.2, 5.0)
        return jnp.where(ok, t + h, t), h * grow, jnp.where(ok, new, y), n + ok

    return lax.while_loop(lambda s: s[0] < t_end, step, (0.0, 1e-3, y, 0))[2:]


def conjugate_gradient(a, b, tol):
    def step(s):
        x, r, p, rr, n = s
        ap = a @ p
        alpha = rr / (p @ ap)
        r = r - alpha * ap
        new = r @ r
        return x + alpha * p, r, r + new / rr * p, new, n + 1

    s = lax.while_loop(lambda s: s[3] > tol * tol, step, (jnp.zeros_like(b), b, b, b @ b, 0))
    return s[0], s[4]


def heat(u, tol):
    def step(s):
        u, _, n = s
        new = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return u.at[1:-1, 1:-1].set(new), jnp.max(jnp.abs(new - u[1:-1, 1:-1])), n + 1

    s = lax.while_loop(lambda s: s[1] > tol, step, (u, jnp.inf, 0))
    return s[0], s[2]


def gelu_softmax(x):
    g = 0.5 * x * (1.0 + jnp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))
    e = jnp.exp(g - jnp.max(g, axis=1, keepdims=True))
    return e / jnp.sum(e, axis=1, keepdims=True)


def _waited_for(function):
    compiled = jax.jit(function)
    return lambda *args: jax.block_until_ready(compiled(*args))


def versions():
    return {f.__name__: _waited_for(f) for f in (collatz, adaptive_ode, conjugate_gradient, heat, gelu_softmax)}


def inputs(args):
    return [jax.device_put(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
