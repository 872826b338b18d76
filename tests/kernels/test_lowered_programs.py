"""Whole programs: what they lower to, and that they still do what Python does."""

import linecache
import os

import numpy as np
import pytest
from random_array_programs import Writer, arguments
from sunk_units import assert_same

import anfray as af
from anfray.backends.cpu.support import live_buffers

SEEDS = range(*map(int, os.environ.get("KERNEL_TEST_SEEDS", "0:60").split(":")))


def outcome(function, args):
    try:
        with np.errstate(all="ignore"):
            result = function(*args)
    except (IndexError, ValueError, ArithmeticError) as error:
        result = type(error).__name__
    return result, tuple(args)


def agree(function, *makers, ulps=0):
    compiled = af.jit(function)
    for make in makers:
        before = live_buffers()
        assert_same(outcome(compiled, make()), outcome(function, make()), ulps)
        assert live_buffers() <= before


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed):
    source, name = Writer(seed).source, f"<random program {seed}>"
    print(source)
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope = {"np": np}
    exec(compile(source, name, "exec"), scope)
    agree(scope["program"], *arguments(seed))
