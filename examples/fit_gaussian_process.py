"""Fit a Gaussian process to noisy samples, by handing SciPy's optimiser the gradient of the evidence.

python examples/fit_gaussian_process.py
"""

import numpy as np
import scipy.linalg
import scipy.optimize

import anfray as af

NOISE = 0.1


def kernel(theta, first, second):
    length, height = np.exp(theta[:2])
    return height**2 * np.exp(-0.5 * ((first[:, None] - second) / length) ** 2)


def factor(theta, t):
    return np.linalg.cholesky(kernel(theta, t, t) + np.exp(2 * theta[2]) * np.eye(len(t)))


def misfit(theta, t, y):
    """Minus the log evidence. `theta` holds the logarithms of the kernel's length and height, and of the noise."""
    lower = factor(theta, t)
    whitened = scipy.linalg.solve_triangular(lower, y, lower=True)
    return 0.5 * whitened @ whitened + np.log(np.diag(lower)).sum()


def main():
    generator = np.random.default_rng(0)
    t = np.sort(generator.uniform(0, 10, 200))
    y = np.sin(t) + generator.normal(0, NOISE, len(t))

    fit = scipy.optimize.minimize(af.value_and_grad(misfit), np.zeros(3), args=(t, y), jac=True)
    length, height, noise = np.exp(fit.x)
    print(f"length {length:.2f}, height {height:.2f} and noise {noise:.3f}, after {fit.nfev} gradients")

    grid = np.linspace(0, 10, 50)
    mean = kernel(fit.x, grid, t) @ scipy.linalg.cho_solve((factor(fit.x, t), True), y)
    print(f"the mean is within {np.abs(mean - np.sin(grid)).max():.3f} of the curve")


if __name__ == "__main__":
    main()
