"""Random programs whose results show how they lie in memory. `python layout_programs.py FIRST COUNT` tries more."""

import random
import sys

import numpy as np
from against_numpy import define, difference, outcome

import anfray as af

SIDE = 3

# `x` and `y` stand for arrays, and `k` for a length that only the run time knows, which is 1 or the whole side.
STEPS = """
x + y; x * y[:k]; x.T + y[..., :k]; np.where(x > y, y, x); np.maximum(x, y); x * 2; x > y
x.astype(int) * y; np.clip(x, y, 9); np.repeat(x, 1, 0); np.take(x, [0], 0); abs(x)
x.T; x.T; x.swapaxes(0, -1); np.moveaxis(x, 0, -1); x[:k]; x[..., :k]; x[:k]; x[..., :k]; x[::-1]; x[None]; x[:, None]
x[np.arange(len(x)) < k]; x[..., np.arange(x.shape[-1]) < k]; x[(y * 0).astype(int)]; x[..., 0]; x.diagonal()
np.broadcast_to(x, y.shape); np.broadcast_to(x, (3, *x.shape)); x.reshape(x.shape[::-1])
x.reshape(-1, *x.shape[2:])[:3]; np.tril(x); x.reshape(1, *x.shape); np.gradient(x, axis=-1); x.sum(())
x.copy("K"); x.astype("f4"); np.array(x); np.zeros_like(x); x.copy(); np.ascontiguousarray(x); np.asfortranarray(x)
x.sum(0); x.max(-1, keepdims=True); x - x.mean(0); x.std(-1); x.cumsum(0); np.sort(x); np.median(x, 0); np.roll(x, 1, 0)
np.concatenate([x, y], -1)[..., :3]; np.stack([x, y], 1)[:, :1]; np.pad(x, 0); np.round(x, 1); np.nan_to_num(x)
np.einsum("...i,...j->...ji", x, y); np.einsum("i...,i...->...", x, y); x @ y; np.diff(x, axis=0)[:1]; np.isclose(x, y)
np.rollaxis(x, -1); np.fft.fft(x).real; np.nancumsum(x, 0); scipy.special.erf(x); np.ldexp(x, (y > 0) * 1); x.imag + y
(x if k > 1 else x.T); [x, x[:1] + x.T][k // 3]; np.array([x, y])[0]; np.tile(x, 1)
"""
ENDINGS = ["x", "x", "x", "x.ravel('K')", "x.flatten('A')", "written_through(x * 1)", "written_through(x.copy('K'))"]

PRELUDE = """
def written_through(array):
    array.reshape(-1)[:2] = 0
    return array.copy()
"""


def _arguments(choices, layouts):
    def array(seed, order, has_gaps, repeated):
        shape = [choices.choice([1, SIDE, SIDE, SIDE]) for _ in order]
        whole = np.random.default_rng(seed).integers(1, 9, [2 * dim if has_gaps else dim for dim in shape]) * 1.0
        made = whole[(slice(None, None, 1 + has_gaps),) * len(order)].transpose(order)
        return np.broadcast_to(made[:1], made.shape) if repeated else made

    arrays = {name: array(seed, *layout) for seed, (name, layout) in enumerate(layouts.items())}
    return arrays | {"k": choices.choice([1, SIDE])}


def _function(lines):
    return define(PRELUDE + "def f(a, b, c, k):\n" + "".join(f"    {line}\n" for line in lines))


def program(seed):
    """Its lines, and the arguments of several calls."""
    choices, steps = random.Random(seed), [step for line in STEPS.strip().splitlines() for step in line.split("; ")]
    orders = {name: choices.sample(range(count), count) for name, count in zip("abc", (2, 2, 3), strict=True)}
    layouts = {name: (order, choices.random() < 0.3, choices.random() < 0.15) for name, order in orders.items()}
    calls, names, lines = [_arguments(choices, layouts) for _ in range(4)], ["a", "b", "c"], []

    def filled(template):
        x, y = choices.choice([names[-1], names[-1], *names[-3:]]), choices.choice(names)
        return f"x, y = {x}, {y}; t{len(lines)} = {template}"

    for template in (*choices.choices(steps + steps[:3] * 10, k=5), choices.choice(ENDINGS)):
        line = filled(template)
        trial = _function([*lines, line, f"return t{len(lines)}"])
        results = [outcome(trial, call)[0] for call in calls]
        if all(isinstance(each, np.ndarray) and 0 < each.ndim < 5 for each in results):
            names.append(f"t{len(lines)}")
            lines.append(line)
    return [*lines, f"return {names[-1]}, {choices.choice(names)}"], calls


def complaint_about(seed, **options):
    lines, calls = program(seed)
    return _complaint(seed, lines, af.jit(_function(lines), strict=True, **options), calls)


def complaint_about_saved(seed):
    """It is compiled for arrays that lie in other ways than those that it then gets, unless it refuses them."""
    lines, calls = program(seed)
    others = {name: (x.copy(), x.copy("F"), x)[seed % 3] for name, x in calls[0].items() if name != "k"}
    saved = af.jit(_function(lines), backend="reference").compile(**calls[0] | others)
    taken = [call for call in calls if not isinstance(outcome(saved, call)[0], TypeError)]
    return _complaint(seed, lines, saved, taken)


def _complaint(seed, lines, compiled, calls):
    plain = _function(lines)
    for number, call in enumerate(calls):
        (got, got_args), (expected, expected_args) = outcome(compiled, call), outcome(plain, call)
        if problem := difference(got, expected, got_args, expected_args):
            given = {name: (x.shape, x.strides) if name != "k" else x for name, x in call.items()}
            return "\n    ".join([f"seed {seed}, call {number}: {problem}", str(given), *lines])
    return None


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    for each in range(first, first + count):
        if found := complaint_about(each, backend="reference" if each % 10 else "native"):
            print(found)
