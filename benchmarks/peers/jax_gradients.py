"""The programs of scientific_gradients.py in JAX, with `scan` for their loops."""

import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")


def kalman_filter(theta, observations):
    drag, jolt, noise = jnp.exp(theta)
    move = jnp.eye(4) + 0.1 * jnp.eye(4, k=2) - drag * jnp.diag(jnp.array([0.0, 0.0, 0.1, 0.1]))
    see = jnp.eye(2, 4)

    def step(state, y):
        mean, covariance, total = state
        mean, covariance = move @ mean, move @ covariance @ move.T + jolt * jnp.eye(4)
        surprise, spread = y - see @ mean, see @ covariance @ see.T + noise * jnp.eye(2)
        gain = jnp.linalg.solve(spread, see @ covariance).T
        total += surprise @ jnp.linalg.solve(spread, surprise) + jnp.linalg.slogdet(spread)[1]
        return (mean + gain @ surprise, covariance - gain @ see @ covariance, total), None

    return jax.lax.scan(step, (jnp.zeros(4), jnp.eye(4), 0.0), observations)[0][2] / 2


def gaussian_process(theta, t, y):
    length, height, noise = jnp.exp(theta)
    kernel = height**2 * jnp.exp(-0.5 * ((t[:, None] - t) / length) ** 2) + noise**2 * jnp.eye(len(t))
    factor = jnp.linalg.cholesky(kernel)
    whitened = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
    return 0.5 * whitened @ whitened + jnp.log(jnp.diag(factor)).sum()


def spectral_solver(u, steps):
    k = jnp.arange(len(u) // 2 + 1.0)
    decay = jnp.exp(-1e-3 * 0.02 * k**2)

    def step(spectrum, _):
        return decay * (spectrum - 1e-3 * 0.5j * k * jnp.fft.rfft(jnp.fft.irfft(spectrum) ** 2)), None

    return jnp.mean(jnp.fft.irfft(jax.lax.scan(step, jnp.fft.rfft(u), length=steps)[0]) ** 2)


def _gradient(function, static=()):
    compiled = jax.jit(jax.value_and_grad(function), static_argnums=static)
    return lambda *args: jax.block_until_ready(compiled(*args))


GRADIENTS = {
    "kalman_filter": _gradient(kalman_filter),
    "gaussian_process": _gradient(gaussian_process),
    "spectral_solver": _gradient(spectral_solver, static=1),
}
