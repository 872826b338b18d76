"""What checkpoints cost `heat`, in a run that is long enough for several saves.

python -m benchmarks.checkpoints [seconds for each run]
"""

import sys
import tempfile

import numpy as np

import anfray as af
from anfray.runtime.events import Checkpointed
from benchmarks.measure import Table, describe_machine, timed


@af.jit(strict=True)
def heat(u, steps):
    """That of `workloads`, for a given number of trips."""
    u, change = u.copy(), np.inf
    for _ in range(steps):
        new = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        change = np.max(np.abs(new - u[1:-1, 1:-1]))
        u[1:-1, 1:-1] = new
    return u, change


def run(plate, steps, folder):
    """The seconds, and the count of saves."""
    events = []
    with af.Runtime(ray=None, checkpoints=folder) as runtime:
        runtime._subscribe(events.append)
        _, seconds = timed(lambda: heat(plate, steps))
    return seconds, sum(isinstance(event, Checkpointed) for event in events)


def main(seconds=8.0):
    print(describe_machine())
    table = Table("Checkpoints", "Cells a side", "Without, s", "With, s", "Saves", "Cost, %")
    for side in (64, 1024):
        plate, steps = np.random.default_rng(0).random((side, side)), 400_000_000 // side**2
        run(plate, 1, None)
        steps = round(steps * seconds / run(plate, steps, None)[0])
        with tempfile.TemporaryDirectory() as folder:
            run(plate, round(steps * 3 / seconds), folder)  # It compiles the version that goes on after a save.
            runs = [(run(plate, steps, None)[0], run(plate, steps, folder)) for _ in range(2)]
        plain, (saving, saves) = (min(column) for column in zip(*runs, strict=True))
        table.row(f"{side:,}", plain, saving, str(saves), 100 * (saving / plain - 1))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
