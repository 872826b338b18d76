"""What checkpoints cost `heat`, in two parts: two long runs differ by more than that on a shared machine.

python -m benchmarks.checkpoints
"""

import statistics
import tempfile

import numpy as np

import anfray as af
from anfray.runtime.events import Checkpointed, Ran
from benchmarks.measure import Table, describe_machine, timed

PAIRS, SHORT_SECONDS, LONG_SECONDS = 60, 0.1, 12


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
    """The seconds of the call, those of its native code, and the count of saves."""
    events = []
    with af.Runtime(ray=None, checkpoints=folder) as runtime:
        runtime._subscribe(events.append)
        _, seconds = timed(lambda: heat(plate, steps))
    native = sum(event.seconds for event in events if isinstance(event, Ran))
    return seconds, native, sum(isinstance(event, Checkpointed) for event in events)


def main():
    print(describe_machine())
    table = Table("Checkpoints", "Cells a side", "Saves", "Slower loop, %", "Outside the loop, %", "In all, %")
    for side in (64, 1024):
        plate, steps = np.random.default_rng(0).random((side, side)), 400_000_000 // side**2
        run(plate, 1, None)
        rate = steps / run(plate, steps, None)[0]
        with tempfile.TemporaryDirectory() as folder:
            run(plate, round(rate * 4), folder)  # It compiles the version that goes on after a save.
            short = round(rate * SHORT_SECONDS)
            slower = statistics.median(run(plate, short, folder)[1] / run(plate, short, None)[1] for _ in range(PAIRS))
            seconds, native, saves = run(plate, round(rate * LONG_SECONDS), folder)
        shares = slower, seconds / native, slower * seconds / native
        table.row(f"{side:,}", str(saves), *(f"{100 * (share - 1):.1f}" for share in shares))


if __name__ == "__main__":
    main()
