"""The main table: warm calls, against NumPy and the peers, with every result checked."""

import functools

import anfray as af
from benchmarks.cases import ALL_WORKLOADS, check, other_size
from benchmarks.measure import Table, best_times, geometric_mean, ratio
from benchmarks.peers import load_peer

LABELS = {"anfray": "anfray", "numpy": "NumPy", "numba": "Numba", "jax": "JAX", "c": "C", "best": "best JIT"}
LABELS["resized"] = "any size"  # anfray again, after a call at another size, so with sizes as run-time values.


@functools.cache
def available_peer(name):
    try:
        return load_peer(name)
    except ImportError as error:
        print(f"\n{LABELS[name]} is left out: {error}.")
        return None


def checked_calls(name, contenders):
    """Each contender's call of the workload, compiled and known to give NumPy's result."""
    function, args = ALL_WORKLOADS[name]()
    expected = function(*args)
    calls = {}
    for contender in contenders:
        if contender in ("anfray", "numpy"):
            call = functools.partial(af.jit(function) if contender == "anfray" else function, *args)
        elif contender == "resized":
            if (small := other_size(name)) is None:
                continue
            call = functools.partial(af.jit(function), *args)
            call.func(*small)
        elif version := (peer := load_peer(contender)).versions().get(name):
            call = functools.partial(version, *peer.inputs(args))
        else:
            continue
        try:
            check(name, call(), expected)
        except Exception as error:
            error.add_note(f"from {LABELS[contender]} on {name}")
            raise
        calls[contender] = call
    return calls


def compare(title, names, options):
    peers = [peer for peer in options.peers if peer == "numpy" or available_peer(peer)]
    contenders = ("anfray", "resized", *peers)
    versus = [*peers, "best"] if {"numba", "jax"} <= set(peers) else peers
    table = Table(
        f"{title}: best time in ms, and anfray's speed-up",
        "Workload",
        *(LABELS[contender] for contender in contenders),
        *(f"vs {LABELS[peer]}" for peer in versus),
    )
    speedups = []
    for name in names:
        times = best_times(checked_calls(name, contenders), options.budget)
        times["best"] = min((times[peer] for peer in ("numba", "jax") if peer in times), default=None)
        speedups.append([ratio(times.get(peer), times["anfray"]) for peer in versus])
        table.row(name, *(ratio(times.get(contender), 1e-3) for contender in contenders), *speedups[-1])
    table.row("geometric mean", *(None for _ in contenders), *map(geometric_mean, zip(*speedups, strict=True)))
