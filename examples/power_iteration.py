"""One loop over three kinds of device: the leading eigenvector of a matrix whose halves lie on a GPU and an Ascend.

python examples/power_iteration.py [--gpu]

The Ascend is a simulator. Without --gpu, the CPU stands in for the card.
"""

import sys

import numpy as np

import anfray as af


@af.jit
def power_iteration(top, bottom, x, tol):
    change = np.inf
    while change > tol:
        with af.on("GPU"):
            upper = top @ x
        with af.on("Ascend"):
            lower = bottom @ x
        y = np.concatenate((upper, lower))
        y /= np.linalg.norm(y)
        change, x = np.abs(y - x).max(), y
    return x


def main():
    matrix = np.random.default_rng(0).random((256, 256), dtype=np.float32)
    start = np.ones(256, dtype=np.float32)
    with af.Runtime(remap=None if "--gpu" in sys.argv else {"GPU": "CPU"}) as rt:
        top, bottom = rt.put(matrix[:128], "GPU"), rt.put(matrix[128:], "Ascend")
        print(power_iteration.explain(top, bottom, start, 1e-6))
        x = power_iteration(top, bottom, start, 1e-6)
    print(f"\nThe eigenvalue is {x @ matrix @ x:.2f}; LAPACK finds {np.abs(np.linalg.eigvals(matrix)).max():.2f}")


if __name__ == "__main__":
    main()
