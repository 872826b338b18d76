"""What generators keep between draws goes to a device and back, and through checkpoints."""

import contextlib
import random

import numpy as np
import pytest

import anfray as af
from anfray.runtime.checkpoints import keeper
from calls.support import DEVICES, Output


class Cut(Exception):
    pass


def walk(own, new, steps):
    """Each generator keeps a spare normal number, or half a word, after every other step."""
    x, made = 0.0, random.Random(steps)
    for step in range(steps):
        with af.on("CPU", 0):
            x += random.gauss() + np.random.randn()
        with af.on("CPU", 1):
            x += own.gauss(random.random(), 2.0) + made.gauss() + new.integers(9)
            print(step)
    return float(x), made


compiled = af.jit(walk, strict=True)


def attempt(function, cut_at=None):
    """The steps printed, the result, and the generators' states."""

    def cut():
        raise Cut

    random.seed(1)
    np.random.seed(1)
    own, new = random.Random(2), np.random.default_rng(3)
    own.gauss()
    with contextlib.redirect_stdout(Output(cut_at, cut)) as output:
        x, made = function(own, new, 5)
    states = [each.getstate() for each in (random, own, made)], np.random.randn(3).tolist(), new.bit_generator.state
    return output.getvalue().split(), x, states


def test_states_come_back_from_devices(rt):
    assert attempt(compiled) == attempt(walk)


@pytest.mark.parametrize("ray", [None, "local"], ids=["in process", "on Ray"])
def test_a_resumed_call_goes_on_with_the_same_streams(ray, request, tmp_path, monkeypatch):
    if ray:
        request.getfixturevalue("cluster")
    monkeypatch.setattr(keeper, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(keeper, "WORK_PER_SAVE", 0)
    with af.Runtime(DEVICES, ray=ray, checkpoints=tmp_path):
        for step in (2, 3):
            with pytest.raises(Cut):
                attempt(compiled, step)
            printed, *resumed = attempt(compiled)
            assert resumed == list(attempt(walk)[1:])
            assert printed[0] != "0"
