"""Loops whose trips are independent, against `jax.vmap` and Numba's `prange`, and what a profile costs."""

import functools

import numpy as np

import anfray as af
from benchmarks.measure import Table, best_times, ratio
from benchmarks.peers import load_peer
from benchmarks.speed import available_peer
from benchmarks.workloads import WORKLOADS, adaptive_ode


def orbits(rates, steps):
    last = np.empty(len(rates))
    for i in range(len(rates)):
        x = 0.5
        for _ in range(steps):
            x = rates[i] * x * (1 - x)
        last[i] = x
    return last


def escape_times(xs, ys, limit):
    times = np.empty((len(ys), len(xs)), np.int64)
    for i in range(len(ys)):
        for j in range(len(xs)):
            x, y, n = 0.0, 0.0, 0
            while n < limit and x * x + y * y <= 4:
                x, y, n = x * x - y * y + xs[j], 2 * x * y + ys[i], n + 1
            times[i, j] = n
    return times


def layers(x, first, second):
    return second @ np.tanh(first @ x)


def _with_prange(function):
    """The same source, with its outermost loop made parallel."""
    import inspect

    import numba

    scope = {"np": np, "numba": numba}
    exec(inspect.getsource(function).replace("for i in range", "for i in numba.prange", 1), scope)
    return numba.njit(scope[function.__name__], parallel=True)


def _numba_odes(starts, t_end, tol):
    import numba

    solve = load_peer("numba").versions()["adaptive_ode"]

    @numba.njit(parallel=True)
    def solve_all(starts, t_end, tol):
        ends, steps = np.empty_like(starts), np.empty(len(starts), np.int64)
        for i in numba.prange(len(starts)):
            ends[i], steps[i] = solve(starts[i], t_end, tol)
        return ends, steps

    return functools.partial(solve_all, starts, t_end, tol)


def _jax_call(function, *args):
    import jax

    compiled, args = jax.jit(jax.vmap(function, (0, None, None))), load_peer("jax").inputs(args)
    return lambda: jax.block_until_ready(compiled(*args))


def _jax_layers(x, first, second):
    import jax.numpy as jnp

    return second @ jnp.tanh(first @ x)


def _rows():
    """Each with anfray's call, and what makes its peers'."""
    random = np.random.default_rng(0).random
    odes = 1 + random((1000, 3)), 1.0, 1e-8
    network = random((4000, 256)) - 0.5, (random((256, 256)) - 0.5) / 8, random((16, 256))
    yield (
        "vmap of adaptive_ode",
        functools.partial(af.vmap(adaptive_ode, (0, None, None)), *odes),
        {"jax": lambda: _jax_call(load_peer("jax").adaptive_ode, *odes), "numba": lambda: _numba_odes(*odes)},
    )
    yield (
        "vmap of two layers",
        functools.partial(af.vmap(layers, (0, None, None)), *network),
        {"jax": lambda: _jax_call(_jax_layers, *network)},
    )
    plane = np.linspace(-2, 0.5, 600), np.linspace(-1.1, 1.1, 400), 200
    for function, args in ((orbits, (np.linspace(2.5, 3.5, 2000), 500)), (escape_times, plane)):
        parallel = functools.partial(lambda f, args: functools.partial(_with_prange(f), *args), function, args)
        yield function.__name__, functools.partial(af.jit(function), *args), {"numba": parallel}


def compare(options):
    title = "Independent trips: best time in ms, and anfray's speed-up"
    table = Table(title, "Program".ljust(20), "anfray", "Numba", "JAX", "vs Numba", "vs JAX")
    for name, own, makers in _rows():
        calls = {peer: make() for peer, make in makers.items() if peer in options.peers and available_peer(peer)}
        for call in calls.values():
            ours, theirs = (x[0] if isinstance(x, tuple) else x for x in (own(), call()))
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)
        times = best_times({"anfray": own, **calls}, options.budget)
        peers = [times.get("numba"), times.get("jax")]
        table.row(
            name, *(ratio(x, 1e-3) for x in (times["anfray"], *peers)), *(ratio(x, times["anfray"]) for x in peers)
        )


def profiles(names, options):
    table = Table("Profiles: best time in ms", "Workload", "plain", "profiled", "ratio")
    for name in names:
        function, args = WORKLOADS[name]()
        compiled = af.jit(function)
        calls = {"plain": functools.partial(compiled, *args), "profiled": functools.partial(compiled.profile, *args)}
        for call in calls.values():
            call()
        times = best_times(calls, options.budget)
        table.row(name, times["plain"] * 1e3, times["profiled"] * 1e3, times["profiled"] / times["plain"])
