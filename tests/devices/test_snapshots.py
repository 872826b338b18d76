"""An inner loop that only reads an array which is written elsewhere still sinks, and sees the right contents."""

import numpy as np
import pytest
from oracle import MODES, agree

import anfray as af


def descend(w, x, depth):
    return x if depth == 0 else descend(w[::-1], x * 0.5 + w, depth - 1) - w[0]


def shared_weights(w, trips):
    for _ in range(3):
        with af.on("CPU", 0):
            a = descend(w, w, trips)
        with af.on("Ascend"):
            b, row = w * 0, w[1:]
            for _ in range(trips):
                b = b * 0.5 + w + row[0]
        with af.on("CPU", 1):
            c = descend(w, b, trips)
        w -= (a + c) / 64
    return w


def gives_the_array_back(w, trips):
    for _ in range(3):
        with af.on("CPU", 0):
            a = descend(w, w, trips)
        with af.on("CPU", 1):
            kept = w * 2
            for k in range(trips):
                kept = w if k % 2 else kept + w
        w -= a / 64
        kept += 1
    return kept


def may_be_none(w, trips):
    other = w * 2 if trips % 2 else None
    for _ in range(3):
        with af.on("CPU", 0):
            for _ in range(trips):
                if other is not None:
                    other += w
        with af.on("CPU", 1):
            total = w * 0
            for _ in range(trips):
                total = total + (w + 0 if other is None else other + 1)
    return total


def start():
    return np.arange(4, dtype=np.float32)


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize("program", [shared_weights, gives_the_array_back, may_be_none])
def test_it_agrees_with_cpython(program, options):
    compiled = af.jit(program, **options)
    for trips in (0, 1, 4):
        agree(compiled, program, lambda trips=trips: (start(), trips))


def test_the_externals_do_not_grow_with_the_inner_trips():
    def externals(trips):
        with af.Runtime(ray=None) as runtime:
            af.jit(shared_weights)(start(), trips)
            return runtime.stats()["externals"]

    assert externals(2) == externals(50)
