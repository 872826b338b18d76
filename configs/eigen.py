"""The stages of eigen.yaml."""

import numpy as np

import anfray as af


def iterate(top, bottom, tol):
    x = np.ones(top.shape[1], np.float32)
    while True:
        with af.on("GPU"):
            upper = top @ x
        with af.on("Ascend"):
            lower = bottom @ x
        y = np.concatenate((upper, lower))
        length = np.linalg.norm(y)
        previous, x = x, y / length
        if np.abs(x - previous).max() < tol:
            return x, length


def sharpen(weights):
    """Let the largest weights take over."""
    while weights.max() < 0.5:
        weights = weights**2 / (weights**2).sum()
    return weights
