"""The heat equation on one plate that is spread over devices. Only the rows at the cuts move.

python examples/heat.py [DEVICES]
"""

import sys

import numpy as np

import anfray as af


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def main(count=4, size=514, steps=200):
    plate = np.zeros((size, size))
    plate[:, 0] = 100
    with af.Runtime(["CPU"] * count) as rt:
        spread = rt.put(plate, "CPU:*")
        af.jit(diffuse)(spread, steps)
        rows = rt.stats()["exchanges"] / steps
        result = np.asarray(spread)
    diffuse(plate, steps)
    print(f"{count} devices moved {rows:.1f} of the plate's {size} rows in each step")
    print(f"The largest difference from NumPy is {np.abs(result - plate).max():g}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
