"""The stages of pipeline.yaml. Each adds its smallest terms first, so that they are not rounded away."""

import math


def leibniz(terms):
    total = 0.0
    for k in range(terms, 0, -1):
        total = 4 / (2 * k - 1) - total
    return total


def basel(terms):
    total = 0.0
    for k in range(terms, 0, -1):
        total += 6 / k / k
    return math.sqrt(total)
