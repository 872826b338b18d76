"""anfray on a GPU, beside CuPy, torch.compile and JAX. Inputs are on the card already, and each call is waited for."""

import argparse
import json
import math
import os
import subprocess
import sys
import types
from functools import partial
from unittest import mock

import numpy as np

import anfray as af
from benchmarks import workloads
from benchmarks.cases import check, resized
from benchmarks.measure import ROOT, Table, best_times, describe_machine, geometric_mean, ratio, timed
from examples import gpt2

ROWS = (
    ("conjugate_gradient", 1),
    ("conjugate_gradient", 10),
    ("heat", 1),
    ("heat", 8),
    ("gelu_softmax", 16),
    ("adaptive_ode", 0.1),
)
# XLA reads its flags once, so each peer runs in a process of its own, with this environment.
PEERS = {
    "CuPy": {},
    "torch.compile": {},
    "JAX": {},
    "JAX, command buffers": {
        "XLA_FLAGS": "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE"
        " --xla_gpu_graph_min_graph_size=1"
    },
}
SMALL = 0.002
SECTIONS = ("workloads", "operations", "trips", "gpt2")
PROMPT, TOKENS = next(iter(gpt2.CONTINUATIONS)), 100


def random_gpt2(width=768, layers=6, vocabulary=50257, positions=1024):
    """Weights of distilgpt2's shapes."""
    rng = np.random.default_rng(0)

    def normal(scale, *shape):
        return rng.standard_normal(shape, np.float32) * np.float32(scale)

    def norm():
        return 1 + normal(0.1, width), normal(0.1, width)

    def linear(inputs, outputs):
        return normal(inputs**-0.5, inputs, outputs), normal(0.02, outputs)

    def layer():
        attention = {"attn.c_attn": linear(width, 3 * width), "attn.c_proj": linear(width, width)}
        perceptron = {"mlp.c_fc": linear(width, 4 * width), "mlp.c_proj": linear(4 * width, width)}
        return {"ln_1": norm(), "ln_2": norm(), **attention, **perceptron}

    embeddings = {"wte": normal(0.05, vocabulary, width), "wpe": normal(0.5, positions, width)}
    return {**embeddings, "layers": [layer() for _ in range(layers)], "ln_f": norm()}


def moved(value, move):
    if isinstance(value, dict):
        return {key: moved(item, move) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(moved(item, move) for item in value)
    return move(value) if getattr(value, "ndim", 0) else value


def on_cupy(function):
    """The same code, with CuPy in the place of NumPy."""
    import cupy

    scope = {**function.__globals__, "np": cupy}
    for name, value in scope.items():
        if isinstance(value, types.FunctionType) and value.__module__ == function.__module__:
            scope[name] = types.FunctionType(value.__code__, scope, name)

    def waited_for(*args):
        result = scope[function.__name__](*args)
        cupy.cuda.get_current_stream().synchronize()
        return result

    return waited_for


def peer_call(peer, function, args):
    if peer.startswith("JAX"):
        from benchmarks.peers import with_jax

        version, args = with_jax.versions()[function.__name__], with_jax.inputs(args)
    elif function is workloads.adaptive_ode:
        return None  # Stepping three numbers from the host takes seconds.
    elif peer == "CuPy":
        import cupy

        version, args = on_cupy(function), moved(args, cupy.asarray)
    else:
        from benchmarks.peers import with_torch

        version, args = with_torch.versions()[function.__name__], with_torch.inputs(args)
    return lambda: version(*args)


def best_seconds(call, budget):
    call()
    return best_times({"": call}, budget)[""]


def time_peer(peer, budget):
    calls = (peer_call(peer, *workloads.WORKLOADS[name](scale)) for name, scale in ROWS)
    print(json.dumps([call and best_seconds(call, budget) for call in calls]))


def peer_times(peer, budget):
    command = [sys.executable, "-m", "benchmarks.gpu", "--only", peer, "--budget", str(budget)]
    environment = {**os.environ, **PEERS[peer], "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"{peer} did not run: {done.stderr.strip().splitlines()[-1]}")
        return [None] * len(ROWS)
    return json.loads(done.stdout.splitlines()[-1])


def compare_workloads(peers, budget, small):
    import cupy

    theirs = {peer: peer_times(peer, budget) for peer in peers}
    table = Table(
        "Best times in ms", "Workload (scale)", *peers, "anfray", "First call", "JAX ÷ anfray", "Best ÷ anfray"
    )
    speedups = []
    for row, (name, scale) in enumerate(ROWS):
        function, args = resized(name, scale * SMALL) if small else workloads.WORKLOADS[name](scale)
        compiled, on_card = af.jit(function, target="GPU", strict=True), moved(args, cupy.asarray)
        result, first = timed(partial(compiled, *on_card))
        large = name == "heat" and not small  # NumPy takes half a minute over that field.
        expected = moved(on_cupy(function)(*on_card), cupy.asnumpy) if large else function(*args)
        check(name, moved(result, cupy.asnumpy), expected)
        own = best_seconds(partial(compiled, *on_card), budget)
        times = {peer: theirs[peer][row] for peer in peers}
        speedups.append(ratio(times.get("JAX"), own))
        best = min(filter(None, times.values()), default=None)
        milliseconds = [seconds and seconds * 1e3 for seconds in (*times.values(), own, first)]
        table.row(f"{name} ({scale})", *milliseconds, speedups[-1], ratio(best, own))
    table.row("Geometric mean", *[None] * (len(peers) + 2), geometric_mean(speedups), None)


def running_sum(x, places):
    return np.cumsum(x)


def histogram(x, places):
    return np.bincount(places, x, 16)


def sort(x, places):
    return np.sort(x)


def power(x, places):
    return x**x


def compare_operations(budget, size):
    """Single operations that are hard to share out, or to round well."""
    import cupy

    table = Table(f"One operation on {size:,} float32s, in ms", "Operation", "CuPy", "anfray")
    rng = np.random.default_rng(0)
    args = rng.random(size, np.float32), rng.integers(0, 16, size)
    on_card = moved(args, cupy.asarray)
    for function in running_sum, histogram, sort, power:
        calls = partial(on_cupy(function), *on_card), partial(af.jit(function, target="GPU", strict=True), *on_card)
        np.testing.assert_allclose(calls[1]().get(), function(args[0].astype(float), args[1]), rtol=1e-5)
        table.row(function.__name__.replace("_", " "), *(best_seconds(call, budget / 3) * 1e3 for call in calls))


def mirrored(x, trips):
    """Each trip needs what other blocks wrote on the one before."""
    for _ in range(trips):
        x = x[::-1] + 1
    return x


def layers(x, w, trips):
    for _ in range(trips):
        x = np.tanh(x @ w)
    return x


def compare_trips(budget, trips=500):
    """What keeping a loop on the card costs, and what cuBLAS does, in a graph and from the host."""
    import cupy

    table = Table("One trip of a loop, in µs", "Loop".ljust(56), "Time")

    def row(label, call):
        table.row(label, best_seconds(call, budget / 3) / trips * 1e6)

    try:
        from benchmarks.peers.with_cuda_graph import empty_loop

        for kernels in (1, 2, 4):
            row(f"CUDA graph, WHILE node, {kernels} empty kernel{'s' * (kernels > 1)}", empty_loop(kernels, trips))
    except (ImportError, RuntimeError) as error:
        print(f"The CUDA graph did not run: {error}")
    for size in (1000, 100_000):
        row(
            f"anfray, x = x[::-1] + 1 on {size:,} elements",
            partial(af.jit(mirrored, target="GPU", strict=True), cupy.zeros(size), trips),
        )
    for size in (128, 1024):
        x, w = cupy.asarray(np.random.default_rng(0).standard_normal((2, size, size), np.float32) / size**0.5)
        work, compiled = f"x = tanh(x @ w) at {size} by {size}", af.jit(layers, target="GPU", strict=True)
        row(f"CuPy, {work}", partial(on_cupy(layers), x, w, trips))
        with mock.patch("anfray.backends.gpu.replay.PAUSES_PER_CASE", math.inf):  # First, since a graph is kept.
            row(f"anfray without graphs, {work}", partial(compiled, x, w, trips))
        row(f"anfray, {work}", partial(compiled, x, w, trips))


def compare_gpt2(budget):
    import cupy

    model, prompt = random_gpt2(), np.array(PROMPT)
    expected, seconds = timed(lambda: gpt2.generate(model, prompt, TOKENS))
    args = moved((model, prompt, TOKENS), cupy.asarray)
    table = Table(f"GPT-2, {TOKENS} tokens", "Run by", "Tokens a second", "First call, s")
    table.row("NumPy, on the CPU", (len(expected) - len(prompt)) / seconds, None)
    for label, generate in (
        ("CuPy", on_cupy(gpt2.generate)),
        ("anfray", af.jit(gpt2.generate, target="GPU", strict=True)),
    ):
        tokens, first = timed(partial(generate, *args))
        np.testing.assert_array_equal(tokens.get(), expected, err_msg=label)
        table.row(label, (len(expected) - len(prompt)) / best_seconds(partial(generate, *args), budget), first)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("-s", "--sections", nargs="*", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("-p", "--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("-b", "--budget", type=float, default=0.5, help="seconds of timing for each figure")
    parser.add_argument("--small", action="store_true", help=argparse.SUPPRESS)  # For the emulator, without peers.
    parser.add_argument("--only", choices=PEERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        return time_peer(options.only, options.budget)
    try:
        af.Runtime(["GPU"], ray=None).start().close()
    except af.DeviceError as error:
        return str(error)
    import cupy
    from cupy.cuda import nvrtc

    card, version = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), nvrtc.getVersion()
    print(f"\n{card}; NVRTC {version[0]}.{version[1]}, CuPy {cupy.__version__}; {describe_machine()}")
    if "workloads" in options.sections:
        compare_workloads(options.peers, options.budget, options.small)
    if "operations" in options.sections:
        compare_operations(options.budget, 10_000_000)
    if "trips" in options.sections:
        compare_trips(options.budget)
    if "gpt2" in options.sections:
        compare_gpt2(options.budget)
    return None


if __name__ == "__main__":
    sys.exit(main())
