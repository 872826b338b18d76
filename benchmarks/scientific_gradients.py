"""The gradients of three scientific programs, beside their forward calls and JAX's, and that of a very long loop."""

import functools
import tempfile

import numpy as np
import scipy.linalg

import anfray as af
from benchmarks.measure import Table, best_times, geometric_mean, in_new_process, ratio


def kalman_filter(theta, observations):
    """Minus the log-likelihood of a damped track in a plane, by the logarithms of its drag and of two noises."""
    drag, jolt, noise = np.exp(theta)
    move = np.eye(4) + 0.1 * np.eye(4, k=2) - drag * np.diag(np.array([0.0, 0.0, 0.1, 0.1]))
    see = np.eye(2, 4)
    mean, covariance, total = np.zeros(4), np.eye(4), 0.0
    for y in observations:
        mean, covariance = move @ mean, move @ covariance @ move.T + jolt * np.eye(4)
        surprise, spread = y - see @ mean, see @ covariance @ see.T + noise * np.eye(2)
        gain = np.linalg.solve(spread, see @ covariance).T
        total += surprise @ np.linalg.solve(spread, surprise) + np.linalg.slogdet(spread)[1]
        mean, covariance = mean + gain @ surprise, covariance - gain @ see @ covariance
    return total / 2


def gaussian_process(theta, t, y):
    """Minus the log evidence, by the logarithms of the kernel's length and height and of the noise."""
    length, height, noise = np.exp(theta)
    kernel = height**2 * np.exp(-0.5 * ((t[:, None] - t) / length) ** 2) + noise**2 * np.eye(len(t))
    factor = np.linalg.cholesky(kernel)
    whitened = scipy.linalg.solve_triangular(factor, y, lower=True)
    return 0.5 * whitened @ whitened + np.log(np.diag(factor)).sum()


def spectral_solver(u, steps):
    """The energy that Burgers' equation leaves, by the first state. It is stepped in Fourier space."""
    k = np.arange(len(u) // 2 + 1.0)
    decay, spectrum = np.exp(-1e-3 * 0.02 * k**2), np.fft.rfft(u)
    for _ in range(steps):
        spectrum = decay * (spectrum - 1e-3 * 0.5j * k * np.fft.rfft(np.fft.irfft(spectrum) ** 2))
    return np.mean(np.fft.irfft(spectrum) ** 2)


def long_stencil(u, steps):
    u = u.copy()
    for _ in range(steps):
        centre = u[1:-1, 1:-1]
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] = centre + 0.2 * (around - 4 * centre) + 1e-4 * centre * (1 - centre * centre)
    return np.sum(u * u)


def programs():
    generator, t = np.random.default_rng(0), np.linspace(0, 10, 500)
    return {
        kalman_filter: (np.array([-1.0, -3.0, -1.0]), generator.normal(size=(2000, 2)).cumsum(0) / 10),
        gaussian_process: (np.array([0.0, 0.0, -2.0]), t, np.sin(t) + 0.1 * generator.normal(size=len(t))),
        spectral_solver: (np.sin(np.linspace(0, 2 * np.pi, 1024, endpoint=False)), 500),
    }


def _jax_peer():
    try:
        from benchmarks.peers import jax_gradients
    except ImportError as error:
        print(f"\nJAX is left out: {error}")
        return None
    return jax_gradients


def compare(options):
    peer, rows = _jax_peer(), []
    table = Table(
        "Gradients of scientific programs: best times in ms",
        *("Program", "forward", "gradient", "JAX", "gradient / forward", "vs JAX"),
    )
    for function, args in programs().items():
        calls = {"forward": af.jit(function, strict=True), "gradient": af.value_and_grad(function)}
        calls |= {"jax": peer.GRADIENTS[function.__name__]} if peer else {}
        calls = {who: functools.partial(call, *args) for who, call in calls.items()}
        results = {who: call() for who, call in calls.items()}
        for ours, theirs in zip(results["gradient"], results.get("jax", ()), strict=False):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-7 * np.abs(theirs).max())
        times = best_times(calls, options.budget)
        forward, gradient, theirs = (ratio(times.get(who), 1e-3) for who in ("forward", "gradient", "jax"))
        rows.append((gradient / forward, ratio(theirs, gradient)))
        table.row(function.__name__, forward, gradient, theirs, *rows[-1])
    table.row("geometric mean", None, None, None, *map(geometric_mean, zip(*rows, strict=True)))


def long_loop(steps=10_000):
    table = Table(
        "The gradient of a nonlinear stencil on 512 x 512",
        *("Steps", "forward, s", "gradient, s", "gradient / forward", "peak MB"),
    )
    with tempfile.TemporaryDirectory() as cache:
        forward, gradient, peak = in_new_process("long_gradient", steps, cache=cache)
    table.row(f"{steps:,}", forward, gradient, gradient / forward, peak)
