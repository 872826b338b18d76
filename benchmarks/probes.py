"""Measurements that need a process of their own. Each imports only what it measures, and prints its answer as JSON."""

import functools
import importlib
import json
import sys
import time
from pathlib import Path


def import_time():
    importlib.import_module("numpy")
    start = time.perf_counter()
    importlib.import_module("anfray")
    return time.perf_counter() - start


def first_call(contender, name):
    """Seconds to import the library, and from decorating the function to its first result, with what that imports."""
    from importlib import import_module

    from benchmarks.cases import ALL_WORKLOADS, check
    from benchmarks.measure import timed
    from benchmarks.peers import load_peer

    function, args = ALL_WORKLOADS[name]()
    library, importing = timed(lambda: import_module(contender))
    if contender == "anfray":
        result, seconds = timed(lambda: library.jit(function)(*args))
    else:
        peer = load_peer(contender)
        if (version := peer.versions().get(name)) is None:
            return None, None
        inputs = peer.inputs(args)
        result, seconds = timed(lambda: version(*inputs))
    check(name, result, function(*args))
    return importing, seconds


def _megabytes(field):
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def _restart_peak():
    """The MB in use, from which the peak starts again."""
    import ctypes

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _megabytes("VmRSS")


def gradient_memory(t_end):
    """The steps of adaptive_ode until `t_end`, and the MB that its gradient adds."""
    import numpy as np

    import anfray as af
    from benchmarks.gradients import summed
    from benchmarks.workloads import adaptive_ode

    gradient, y = af.grad(summed(adaptive_ode)), np.ones(3)
    gradient(y, 0.1, 1e-8)
    before = _restart_peak()
    gradient(y, t_end, 1e-8)
    added = _megabytes("VmHWM") - before
    return af.jit(adaptive_ode)(y, t_end, 1e-8)[1], added


def long_gradient(steps):
    """The seconds of long_stencil and of its gradient, and the process's peak in MB."""
    import numpy as np

    import anfray as af
    from benchmarks.measure import timed
    from benchmarks.scientific_gradients import long_stencil

    u, calls = np.random.default_rng(0).uniform(-1, 1, (512, 512)), (af.jit(long_stencil), af.grad(long_stencil))
    for call in calls:
        call(u, 100)
    return *(timed(functools.partial(call, u, steps))[1] for call in calls), _megabytes("VmHWM")


def peak_memory(contender, name, factor, budget):
    """The MB that a call adds at its peak, the process's peak then, and the best time within `budget` seconds."""
    from benchmarks.cases import resized
    from benchmarks.peers import load_peer

    function, args = resized(name, factor)
    if contender == "anfray":
        import anfray as af

        function = af.jit(function)
    elif contender == "c" and (function := load_peer("c").versions().get(name)) is None:
        return None
    # Small inputs of two sizes compile all that there is to compile, and leave no large buffer in a pool.
    for small in (0.01, 0.02):
        function(*resized(name, small)[1])
    return _memory_and_time(function, args, budget)


def container(contender, name, size, budget):
    """As `peak_memory`."""
    from benchmarks.containers import CONTAINERS

    function = CONTAINERS[name]
    if contender == "anfray":
        import anfray as af

        function = af.jit(function, strict=True)
    assert function(100) == CONTAINERS[name](100)
    return _memory_and_time(function, (size,), budget)


def _memory_and_time(function, args, budget):
    from benchmarks.measure import timed

    before = _restart_peak()
    times = [timed(lambda: function(*args))[1]]
    peak = _megabytes("VmHWM")
    while sum(times) < budget:
        times.append(timed(lambda: function(*args))[1])
    return peak - before, peak, min(times)


if __name__ == "__main__":
    probe, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[probe](*arguments)))
