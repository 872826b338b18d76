"""A profile of a loop that spans devices, of which one has more to do."""

import numpy as np

import anfray as af


def settle(u, steps):
    total = 0.0
    for step in range(steps):
        waves = np.sin(u + step)
        total += waves.sum()
    return total


def test_it_names_the_device_that_the_other_waits_for(rt):
    u, first = np.ones((400, 500)), settle.__code__.co_firstlineno
    u[200:] = 1e22  # The sine of so large an angle takes much longer.
    compiled = af.jit(settle, target="CPU:*")
    compiled.profile(u, 1)
    profile = compiled.profile(u, 30)
    assert profile.causes[0].startswith(f"CPU:0 waited for CPU:1 at line {first + 4} for"), profile
    assert max(profile.seconds, key=profile.seconds.get) == first + 3
    assert profile.devices["CPU:1"].native > profile.devices["CPU:0"].native
