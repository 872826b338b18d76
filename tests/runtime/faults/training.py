"""Calls with every kind of effect. Their arithmetic is exact in any order of fusion, so NumPy gives the very bits."""

import contextlib
import io

import numpy as np

import anfray as af

CACHE_SIZE = 1 << 16  # Large enough that the calls which write it are recorded, where a small array is copied.


def train(x, weight, rng, steps):
    total = np.zeros(8)
    for step in range(steps):
        with af.on("CPU", 0):
            noise = rng.random(8)
            x[...] = x * 0.5 + noise
            y = x - 1
        with af.on("CPU", 1):
            weight += y
            total = total * 0.5 + weight
            if step % 10 == 0:
                print("step", step, total[0])
                af.summary.scalar("total", total[0])
    return total


def accumulate(cache, x, steps):
    for step in range(steps):
        with af.on("CPU", 0):
            x = x * 0.5 + step
        with af.on("CPU", 1):
            cache[8 * step : 8 * step + 8] += x
    return x


COMPILED = {function: af.jit(function) for function in (train, accumulate)}


class Training:
    """The state that the calls share: on a runtime's devices, or without one, in NumPy's arrays."""

    def __init__(self, runtime=None):
        self.x, self.rng, self.results = np.ones(8), np.random.default_rng(5), []
        self.weight, self.cache = np.zeros(8), np.zeros(CACHE_SIZE)
        self._train, self._accumulate = train, accumulate
        if runtime is not None:
            self.weight, self.cache = af.Parameter(self.weight, device="CPU:1"), runtime.put(self.cache, "CPU:1")
            self._train, self._accumulate = COMPILED[train], COMPILED[accumulate]

    def train(self, steps):
        self.results.append(self._train(self.x, self.weight, self.rng, steps))

    def accumulate(self, steps):
        self.results.append(self._accumulate(self.cache, self.x, steps))

    def bits(self):
        arrays = (self.x, self.weight, self.cache, *self.results)
        return [np.asarray(array).tobytes() for array in arrays], self.rng.bit_generator.state


class Printed(io.StringIO):
    """Stands in for stdout. A device waits for its prints, so what `at_line` does happens in the middle of a call."""

    def __init__(self, at_line):
        super().__init__()
        self._at_line = at_line

    def write(self, text):
        written = super().write(text)
        if self._at_line and text.endswith("\n"):
            self._at_line.pop(len(self.lines()), lambda: None)()
        return written

    def lines(self):
        return [line for line in self.getvalue().splitlines() if line.startswith("step")]


def outcome(training, work, at_line=None):
    """All that `work(training)` can be seen to have done. `at_line` maps a count of printed lines to an action."""
    at_line, before = dict(at_line or {}), af.summary._next_steps().get("total", 0)
    with contextlib.redirect_stdout(Printed(at_line)) as printed:
        work(training)
    assert not at_line, "too few lines were printed"
    return printed.lines(), af.summary._next_steps().get("total", 0) - before, training.bits()
