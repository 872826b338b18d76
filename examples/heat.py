"""The heat equation on a plate that is cut into bands of rows, one to a device. Only the rows at the cuts move.

python examples/heat.py [DEVICES]
"""

import sys
from itertools import pairwise

import numpy as np

import anfray as af


def step(u):
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


@af.jit
def diffuse(bands, steps):
    for _ in range(steps):
        for i, band in enumerate(bands):
            with af.on("CPU", i):
                step(band)
        for i in range(1, len(bands)):  # Each band's first and last rows are copies of its neighbours'.
            bands[i][0] = bands[i - 1][-2]
            bands[i - 1][-1] = bands[i][1]


def cut(runtime, plate, count):
    edges = np.linspace(1, len(plate) - 1, count + 1).astype(int)
    return [runtime.put(plate[low - 1 : high + 1], f"CPU:{i}") for i, (low, high) in enumerate(pairwise(edges))]


def main(count=4, size=514, steps=200):
    plate = np.zeros((size, size))
    plate[:, 0] = 100
    with af.Runtime(["CPU"] * count) as rt:
        bands = cut(rt, plate, count)
        before = rt.stats()["bytes_moved"]
        diffuse(bands, steps)
        moved = rt.stats()["bytes_moved"] - before
        inner = np.concatenate([np.asarray(band)[1:-1] for band in bands])
    for _ in range(steps):
        step(plate)
    print(f"{count} devices moved {moved / steps / plate[0].nbytes:.1f} of the plate's {size} rows in each step")
    print(f"The largest difference from NumPy is {np.abs(inner - plate[1:-1]).max():g}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
