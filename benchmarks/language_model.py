"""Text generation by examples/gpt2.py, with the real weights."""

import functools

import numpy as np

import anfray as af
from benchmarks.measure import Table, best_times, timed
from examples import gpt2


def generation(options):
    model = gpt2.load()
    ((prompt, continuation),) = gpt2.CONTINUATIONS.items()
    calls = {
        who: functools.partial(generate, model, np.array(prompt), len(continuation))
        for who, generate in (("anfray", af.jit(gpt2.generate)), ("NumPy", gpt2.generate))
    }
    first = {}
    for who, call in calls.items():
        tokens, first[who] = timed(call)
        np.testing.assert_array_equal(tokens, prompt + continuation, err_msg=who)
    times = best_times(calls, options.budget)
    table = Table(
        f"distilgpt2: {len(continuation)} tokens after a prompt of {len(prompt)}",
        *("Runs in", "Tokens/s", "vs NumPy", "First call, s"),
    )
    for who, seconds in times.items():
        table.row(who, len(continuation) / seconds, times["NumPy"] / seconds, first[who])
