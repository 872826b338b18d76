"""Recover the Lorenz system's three parameters by differentiating an adaptive solver's `while` loop.

python examples/fit_lorenz.py

Each of two device actors integrates one trajectory, forward and backward. The loss goes to runs/, for TensorBoard.
"""

import numpy as np

import anfray as af

TRUTH = np.array([10.0, 28.0, 8.0 / 3.0])
STARTS = (np.array([1.0, 1.0, 1.0]), np.array([-5.0, 2.0, 20.0]))
INTERVAL, OBSERVATIONS = 0.1, 4


def lorenz(y, p):
    return np.array([p[0] * (y[1] - y[0]), y[0] * (p[1] - y[2]) - y[1], y[0] * y[1] - p[2] * y[2]])


def adaptive_ode(y, p, t_end, tol):
    """Bogacki-Shampine 3(2). The number of steps depends on the parameters."""
    t, h = 0.0, 1e-3
    while t < t_end:
        h = min(h, t_end - t)
        k1 = lorenz(y, p)
        k2 = lorenz(y + 0.5 * h * k1, p)
        k3 = lorenz(y + 0.75 * h * k2, p)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = lorenz(new, p)
        error = np.max(np.abs(h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72))
        if error <= tol:
            t, y = t + h, new
        h = h * min(5.0, max(0.2, 0.9 * (tol / (error + 1e-300)) ** (1 / 3)))
    return y


def trajectory(y, p, count):
    points = np.empty((count, 3))
    for k in range(count):
        y = adaptive_ode(y, p, INTERVAL, 1e-6)
        points[k] = y
    return points


def misfit(p, observed):
    with af.on("CPU", 0):
        first = np.mean((trajectory(STARTS[0], p, len(observed[0])) - observed[0]) ** 2)
    with af.on("CPU", 1):
        second = np.mean((trajectory(STARTS[1], p, len(observed[1])) - observed[1]) ** 2)
    return first + second


@af.jit
def fit(p, observed, steps):
    velocity = np.zeros_like(p)
    for step in range(steps):
        loss, gradient = af.value_and_grad(misfit)(p, observed)
        af.summary.scalar("lorenz/loss", loss, step)
        if step % 50 == 0:
            print(f"step {step}: loss {loss:.3g}")
        velocity = 0.8 * velocity - 0.02 * gradient
        p = p + velocity
    return p


def main():
    observed = [trajectory(start, TRUTH, OBSERVATIONS) for start in STARTS]
    with af.Runtime(["CPU", "CPU"]):
        found = fit(np.array([7.0, 22.0, 1.5]), observed, 301)
    print("found", found.round(3), "for", TRUTH.round(3))


if __name__ == "__main__":
    main()
