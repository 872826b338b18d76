"""A simulation script as people write them: options, a progress bar, snapshots and a plot, with one decorator.

python examples/simulation.py [--size 256] [--steps 4000] [--out out/gray_scott]

It needs tqdm and matplotlib. To see the time without anfray, set ANFRAY_DISABLE_JIT=1.
"""

import argparse
import json
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from tqdm import tqdm

import anfray as af


def laplacian(field):
    return field[:-2, 1:-1] + field[2:, 1:-1] + field[1:-1, :-2] + field[1:-1, 2:] - 4 * field[1:-1, 1:-1]


def seeded(size):
    rng = np.random.default_rng(0)
    u, v = np.ones((size, size)), np.zeros((size, size))
    for row, column in rng.integers(size // 8, size - size // 8, (12, 2)):
        u[row : row + 6, column : column + 6] = 0.5
        v[row : row + 6, column : column + 6] = 0.25
    return u, v


@af.jit
def main():
    parser = argparse.ArgumentParser(description="The Gray-Scott model of reaction and diffusion.")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--out", type=Path, default=Path("out/gray_scott"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    feed, kill = 0.035, 0.062
    u, v = seeded(options.size)
    began, means = time.perf_counter(), {}
    try:
        for step in tqdm(range(options.steps)):
            inner_u, inner_v = u[1:-1, 1:-1], v[1:-1, 1:-1]
            reaction = inner_u * inner_v * inner_v
            inner_u += 0.16 * laplacian(u) - reaction + feed * (1 - inner_u)
            inner_v += 0.08 * laplacian(v) + reaction - (feed + kill) * inner_v
            if step % 1000 == 0:
                np.savez(options.out / f"step{step:06}.npz", u=u, v=v)
                means[step] = round(float(v.mean()), 9)
    except KeyboardInterrupt:
        print(f"Stopped at step {step}.")
    seconds = time.perf_counter() - began

    with open(options.out / "means.json", "w") as file:
        json.dump(means, file)
    plt.imshow(v, cmap="magma")
    plt.title(f"v after {step + 1} steps")
    plt.savefig(options.out / "v.png")
    print(f"{step + 1} steps in {seconds:.2f} s. The mean of v is {v.mean():.9f}. See {options.out}.")


if __name__ == "__main__":
    main()
