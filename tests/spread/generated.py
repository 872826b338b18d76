"""Random array programs with randomly spread arguments, each compared with CPython.

python -m tests.spread.generated --first 0 --count 500 [--backend native]
"""

import argparse
import contextlib
import copy
import io
import linecache
import random
import warnings

import numpy as np

import anfray as af

DEVICES = 11  # More than one round of a reduction combines.


def source_of(rng, n, m):
    """Over `a` and `b` (n by m), `v` and `w` (n), `c` (m), a number `s` and a list `out`."""

    def pick(*options):
        option = rng.choice(options)
        return option() if callable(option) else option

    def windows(length, count):
        """Slices that are equally long."""
        step = rng.choice([1, 1, 1, 2, 3, -1])
        size = rng.randint(1, (length - 1) // abs(step) + 1)
        starts = [rng.randint(0, length - 1 - (size - 1) * abs(step)) for _ in range(count)]
        spans = [(start, start + (size - 1) * abs(step)) for start in starts]
        return [
            f"{low}:{high + 1}:{step}" if step > 0 else f"{high}:{low - 1 if low else ''}:-1" for low, high in spans
        ]

    def row():
        return rng.randrange(-n, n)

    def grid(depth=2):
        if not depth:
            return pick("a", "b")
        x, y, vec = grid(depth - 1), grid(depth - 1), vector(depth - 1)
        return pick(
            x,
            f"({x} {pick('+', '-')} 0.5 * {y})",
            f"np.where({x} > {y}, {x}, c)",
            f"np.roll({x}, {rng.randint(-n, n)}, {pick(0, 0, 1)})",
            f"({x} - {vec}[:, None])",
            f"np.outer({vec}, c)",
            f"({x} - {y}.mean(axis=0))",
            f"({x}.T + {y}[{row()}][:, None]).T",
            f"(np.cumsum({x}, axis={pick(0, 1)}) / 8)",
            f"np.sort({x}, axis={pick(0, 1)})",
            f"{x}[::-1]",
            f"({x} @ ({x}.T @ {y}) / 64)",
            f"np.pad({x}, 1, {rng.choice(['constant', 'edge', 'wrap'])!r})[{pick(':-2', '1:-1', '2:')}, :-2]",
            f"{x}[:, {rng.choices(range(m), k=m)}]",
            f"np.concatenate(({x}[1:], {y}[:1]))",
            f"np.broadcast_to({vec}[:, None], a.shape)",
            f"({x}.reshape(-1) * 0.5).reshape({n}, {m})",
            f"np.full(({n}, {m}), s)",
        )

    def vector(depth=2):
        if not depth:
            return pick("v", "w")
        x, y, g = vector(depth - 1), vector(depth - 1), grid(depth - 1)
        return pick(
            x,
            f"np.maximum({x}, {y})",
            f"({g} @ c / 4)",
            f"{g}.{pick('sum', 'max')}(axis=1)",
            f"{g}[:, {rng.randrange(m)}]",
            f"np.roll({x}, {rng.randint(-3, 3)})",
            f"np.diff({x}, prepend=0.0)",
            f"{g}[np.arange({n}), {g}.argmax(axis=1)]",
            f"c[({x} > 0).astype(int) - 1]",
            f"{x}[np.argsort({y}, kind='stable')]",
            f"np.linspace(0, {n - 1}, {n})",
        )

    def number():
        x, g = vector(1), grid(1)
        return pick(
            f"{g}.sum()",
            f"{g}.min()",
            f"{x} @ w / 8",
            f"{g}[{row()}, {rng.randrange(m)}]",
            f"{x}[i % {n}]",
            f"{x}[v > 0].sum()",
            f"{g}[b < 1].sum()",
            f"{g}[w < 1].sum(axis=0)[0]",
            f"{x}[w > {pick(-1, 0, 3)}].max()",
            f"len({x}[v > 0])",
            f"np.sum({x}[v > 0] * w[v > 0])",
            f"{g}.argmax()",
            f"{g}.argmin(axis=0).sum()",
            f"np.count_nonzero({g} > 0)",
            f"({x} > 0).any() + 0.5",
            f"np.bincount(({x} > 0).astype(int), minlength=2)[1]",
            f"c[({x} * 2).astype(int)].sum()",
        )

    def statement(depth):
        g, x, (r0, r1, r2), (k0, k1, k2) = pick("a", "b"), pick("v", "w"), windows(n, 3), windows(m, 3)
        return pick(
            lambda: [f"{g} = {grid()} + 0"],
            lambda: [f"{x} = {vector()} + 0"],
            lambda: [f"{g} {pick('+=', '-=')} 0.25 * {grid()}"],
            lambda: [f"{x}[:] = {vector()}"],
            lambda: [f"{g}[{r0}, {k0}] = 0.5 * (a[{r1}, {k1}] + {grid(1)}[{r2}, {k2}])"],
            lambda: [f"{x}[{r0}] -= 0.5 * {vector(1)}[{r1}]"],
            lambda: [f"{g}[{row()}] = {pick('c', '1.5', f'a[{row()}]', f'2 * b[{row()}]')}"],
            lambda: [f"{g}[{row()}, {rng.randrange(m)}] += 1"],
            lambda: [f"{g}[:, {rng.randrange(m)}] = {vector(1)}"],
            lambda: [f"{g}[{pick('v', 'w')} > 0] {pick('=', '*=')} 0.5"],
            lambda: [f"{g}[:, [1, 0]] = {grid(1)}[:, :2]"],
            lambda: [f"{g}[v > 0] = 0.5 * {grid(1)}[v > 0][:, {rng.choices(range(m), k=m)}]"],
            lambda: [f"{x}[i % {n}] = s"],
            lambda: [f"view = {g}[{r0}]", "view *= 0.5"],
            lambda: [f"c {pick('= c +', '+=')} {pick(f'{g}.sum(axis=0)', f'{x} @ {g}', f'{g}[{row()}]')} / 64"],
            lambda: [f"s = float({number()}) % 4"],
            lambda: [f"s = float({number()}) % 4"],
            lambda: [f"out.append(float({number()}))"],
            lambda: [f"print(({vector(1)} > 0).sum(), {x}[{r0}] > 0)"],
            lambda: [pick("a, b = b, a", "v, w = w, v", "b = a.copy()", "w = v")],
            lambda: [f"assert {number()} < 5"],
            lambda: [f"if {number()} > 0:", *block(depth - 1), "else:", *block(depth - 1)] if depth else ["pass"],
            lambda: [f"for i in range({pick(0, 2, 'steps')}):", *block(depth - 1)] if depth else ["pass"],
            lambda: ["for i in range(steps):", *block(depth - 1)] if depth else ["pass"],
        )

    def block(depth):
        return [f"    {line}" for _ in range(rng.randint(1, 3)) for line in statement(depth)]

    results = rng.sample(["a", "b", "v", "s", "c", "w[v > 0]", "a[1:]", grid(1), vector(1)], 2)
    head = ["def program(a, b, v, w, c, s, out, steps):", "    i = 0"]
    return "\n".join([*head, *block(2), *block(2), f"    return {', '.join(results)}", ""])


def outcome(function, args):
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(action="ignore"):
        try:
            result, error = function(*args), None
        except (IndexError, ValueError, AssertionError) as raised:
            result, error = (), type(raised)
    return error, printed.getvalue(), [np.asarray(each) for each in (*result, *args)]


def check(rt, seed, backend="reference"):
    """Gives the number of exchanges. The data are short binary fractions, so that no order of sums changes a test."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    n, m = rng.choice([1, 2, 4, 8, 16, 32]), rng.choice([2, 4])
    source, name = source_of(rng, n, m), f"<spread program {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), scope := {"np": np})
    arrays = [numbers.integers(-8, 9, shape) / 4 for shape in [(n, m), (n, m), n, n, m]]
    args = [*(np.asarray(x, order=rng.choice("CCF")) for x in arrays), 0.5, [0.0], 3]
    cpus = [each.name for each in rt.devices if each.name.startswith("CPU")]
    devices = rng.sample(cpus, min(len(cpus), rng.choice([1, 2, 3, 3, 5, DEVICES])))
    axes = [
        rng.choice([0, 0, 0, 1]),
        *(rng.choice([0, 0, 0, None, -1]) for _ in range(3)),
        rng.choice([None] * 5 + [0]),
    ]
    given = copy.deepcopy(args)
    given[:5] = [x if axis is None else rt.put(x, devices, axis) for x, axis in zip(given, axes, strict=False)]
    compiled, before = af.jit(scope["program"], strict=True, backend=backend, resident=rng.random() < 0.3), rt.stats()
    try:
        *expected, wanted = outcome(scope["program"], args)
        *actual, found = outcome(compiled, given)
        assert actual == expected
        for x, y in zip(found, wanted, strict=True):
            np.testing.assert_allclose(x, y, rtol=1e-9, atol=1e-9, strict=True)
    except BaseException as error:
        error.add_note(f"seed {seed}, {n} by {m}, on {devices}, along {axes}\n{source}")
        raise
    return rt.stats()["exchanges"] - before["exchanges"]


def main():
    import traceback

    from anfray.driver import compiler
    from anfray.ir.verifier import verify

    parser = argparse.ArgumentParser()
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--backend", default="reference")
    parser.add_argument("--ray", default=None)
    options, failed = parser.parse_args(), []
    compiler.OBSERVERS.append(lambda step, graph: verify(graph))
    with af.Runtime(["CPU"] * (3 if options.ray else DEVICES), ray=options.ray) as rt:
        for seed in range(options.first, options.first + options.count):
            try:
                check(rt, seed, options.backend)
            except Exception:
                traceback.print_exc(limit=-3)
                failed.append(seed)
    print(f"{len(failed)} of {options.count} failed: {failed}")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
