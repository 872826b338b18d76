"""The numerical stages of survey.yaml."""

import numpy as np

STEPS = 50


def weights_of(residuals):
    """Small for a reading that lies far from the line."""
    return 1 / (1 + (residuals / 0.5) ** 2)


def fit(day):
    """The slope and the offset of a line through a buoy's positions, which a few wild readings do not move."""
    east, north = day[:, 0], day[:, 1]
    weights = np.ones(len(day))
    slope = offset = 0.0
    for _ in range(STEPS):
        x, y = (weights * east).sum() / weights.sum(), (weights * north).sum() / weights.sum()
        slope = (weights * (east - x) * (north - y)).sum() / (weights * (east - x) ** 2).sum()
        offset = y - slope * x
        weights = weights_of(north - offset - slope * east)
    return np.array([slope, offset])


def relax(field, rates):
    """Let the field diffuse, at one rate along each axis, with its edges held."""
    u = field.copy()
    for _ in range(STEPS):
        middle = u[1:-1, 1:-1]
        down = u[2:, 1:-1] - 2 * middle + u[:-2, 1:-1]
        across = u[1:-1, 2:] - 2 * middle + u[1:-1, :-2]
        u[1:-1, 1:-1] = middle + rates[0] * down + rates[1] * across
    return u
