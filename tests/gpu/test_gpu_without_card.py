"""What holds on any machine: plans, kernels that NVRTC accepts, and an error that says what is missing."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from array_programs import CASES
from gradient_programs import CASES as GRADIENTS
from hard_cases import CASES as HARD_CASES
from prerequisites import missing, need_module

import anfray as af
from anfray.api.targets import Target
from anfray.backends import open_device
from anfray.backends.gpu import has_routine
from anfray.backends.gpu.codegen.program import relay_source, render
from anfray.backends.gpu.gemm import describe
from anfray.backends.gpu.messages import Reason
from anfray.backends.gpu.nvrtc import OPTIONS
from anfray.kernels import lower
from benchmarks.cases import WORKLOADS, resized


@pytest.fixture(scope="module")
def to_ptx():
    """Through NVRTC's wheel, which needs neither CuPy nor a driver."""
    roots = [Path(root) for root in need_module("nvidia").__path__]
    found = [path for name in ("-builtins", "") for root in roots for path in root.rglob(f"libnvrtc{name}.so.*")]
    if not found:
        missing("the package nvidia-cuda-nvrtc")
    *_, nvrtc = [ctypes.CDLL(str(path)) for path in found]  # NVRTC looks for its built-ins among what is loaded.

    def fetch(program, what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        getattr(nvrtc, f"nvrtcGet{what}")(program, text := ctypes.create_string_buffer(size.value))
        return text.value.decode()

    def compile_(text, architecture=90, gives="PTX"):
        program = ctypes.c_void_p()
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"anfray.cu", 0, None, None)
        options = [
            option.encode() for option in (*OPTIONS, "--ptxas-options=-v", f"--gpu-architecture=sm_{architecture}")
        ]
        failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        assert not failed, fetch(program, "ProgramLog")
        found = fetch(program, gives)
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
        return found

    return compile_


def sources(function, *calls):
    """The kernels for the last of these calls."""
    compiled = af.jit(function, target="GPU", strict=True)
    for args in calls:
        program = compiled._prepare(args, {}, ()).program
    return [
        render(lower(segment.unit, has_routine=has_routine, has_big_ints=False))
        for segment in program.segments
        if segment.target.kind == "GPU"
    ]


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_is_one_kernel_that_asks_the_host_for_no_work(name, to_ptx):
    function, args = resized(name, 0.5)
    plan = af.jit(function, target="GPU", strict=True).explain(*args)
    assert [(segment.device, segment.sunk) for segment in plan.segments] == [("GPU:0", True)]
    assert not plan.numpy_calls
    (source,) = sources(function, args)
    assert not {Reason.PYTHON, Reason.BLOCKS} & {site.reason for site in source.sites}
    assert to_ptx(source.text).count(".entry") == 1
    assert sources(function, args)[0].text == source.text  # Or the disk cache would never be hit.


@pytest.mark.parametrize("name", ["rows", "middle", "centred in place", "product", "ordered", "picked", "halving"])
def test_kernels_for_run_time_sizes_compile(name, to_ptx):
    function, makers = CASES[name]
    (source,) = sources(function, makers[0](), makers[1]())
    assert source.varies and ".entry" in to_ptx(source.text)


@pytest.mark.parametrize("name", ["print_then_write", "negative_floordiv_mod", "unsigned_wraps"])
def test_kernels_compile_for_an_older_card(name, to_ptx):
    function, make = HARD_CASES[name]
    (source,) = sources(function, make())
    assert ".target sm_75" in to_ptx(source.text, 75)


@pytest.mark.parametrize("name", GRADIENTS)
def test_a_gradient_is_one_kernel_with_its_tapes_on_the_card(name):
    function, positions, calls = GRADIENTS[name]
    (segment,) = (
        af.grad(af.jit(function, target="GPU", strict=True), positions)._prepare(calls[0], {}, ()).program.segments
    )
    assert segment.target.kind == "GPU"
    assert Reason.PYTHON not in {
        site.reason for site in render(lower(segment.unit, has_routine=has_routine, has_big_ints=False)).sites
    }


def layers(x, w, trips):
    x = x @ w
    for _ in range(trips):
        x = np.tanh(x @ w)
    return x


def test_the_kernels_of_a_graph_compile(to_ptx):
    (source,) = sources(layers, (np.ones((1024, 1024)), np.ones((1024, 1024)), 3))
    products = [number for number, site in enumerate(source.sites) if site.reason is Reason.LIBRARY]
    assert len(products) == 2 and source.looped_products == {products[1]}
    assert ".entry" in to_ptx(source.text)
    assert "cudaGraphSetConditional" in to_ptx(relay_source())


def exact(x, y):
    return np.sqrt(x * y + x) / y


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_arithmetic_is_neither_fused_nor_approximate(dtype, to_ptx):
    (source,) = sources(exact, (np.ones(999, dtype), np.ones(999, dtype)))
    operations = set(re.findall(r"\b(?:fma|mad|mul|add|div|sqrt|rcp)\S*\.f(?:32|64)", to_ptx(source.text)))
    assert operations == {f"{name}.rn.f{8 * int(dtype[1])}" for name in ("mul", "add", "div", "sqrt")}


def without_doubles(x, y):
    return x**y, np.arctan2(x, y), np.hypot(x, y)


def test_common_float32_functions_need_no_float64(to_ptx):
    (source,) = sources(without_doubles, (np.ones(999, "f4"), np.ones(999, "f4")))
    assert not re.findall(r"\S*\.f64", to_ptx(source.text))


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (lambda x: x[0, 0], (False, 7, 0)),
        (lambda x: x[0, 0].T, (True, 7, 0)),
        (lambda x: x[..., 1:, 2:], (False, 7, 35)),
        (lambda x: x[:, :1, ::2], (False, 14, 105)),
        (lambda x: x[0, 0, :, 2:3], (False, 7, 0)),
        (lambda x: np.broadcast_to(x[0, 0], (2, 3, 5, 7)), (False, 7, 0)),
        (lambda x: np.broadcast_to(x[0], (2, 3, 5, 7)), None),
        (lambda x: np.broadcast_to(x[0, 0, 0], (5, 7)), None),
        (lambda x: x[:, :2], None),
        (lambda x: x[..., ::2], None),
        (lambda x: x[..., ::-1, :], None),
    ],
)
def test_which_layouts_cublas_takes_without_a_copy(view, expected):
    array = view(np.zeros((2, 3, 5, 7), np.float32))
    assert describe(array.shape, array.strides, 4) == expected


def with_library_call(a):
    values = np.linalg.svdvals(a * 2)
    return values + 1


def test_a_library_call_is_cut_to_the_cpu():
    plan = af.jit(with_library_call, target="GPU", strict=True).explain(np.eye(40))
    assert [segment.device for segment in plan.segments] == ["GPU:0", "CPU:0", "GPU:0"]


def test_planning_never_imports_cupy():
    code = (
        "import sys, anfray, benchmarks.workloads as w\n"
        "print(anfray.jit(w.collatz, target='GPU').explain(9).segments[0].device, 'cupy' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout == "GPU:0 False\n", done.stderr


def test_without_cupy_a_call_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(af.DeviceError, match=r"(?s)GPU:7 needs CuPy.*anfray\[cuda13\].*remap"):
        af.jit(exact, target="GPU:7", strict=True)(np.ones(3), np.ones(3))


def fake_cupy(runtime, version="14.1.0"):
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime), __version__=version)


def test_a_cupy_whose_sorts_can_return_corrupt_data_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy(SimpleNamespace(getDeviceCount=lambda: 1), "14.0.1"))
    with pytest.raises(af.DeviceError, match=r"needs CuPy 14\.1 or later, and found 14\.0\.1"):
        open_device("native", Target("GPU"))


def no_driver():
    raise OSError("cudaErrorInsufficientDriver")


@pytest.mark.parametrize(
    ("count", "message"),
    [(no_driver, "needs an NVIDIA GPU and its driver .cudaErrorInsufficient"), (lambda: 1, "sees 1 NVIDIA GPU$")],
)
def test_a_missing_driver_or_card_is_named(monkeypatch, count, message):
    runtime = SimpleNamespace(getDeviceCount=count, CUDARuntimeError=OSError)
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy(runtime))
    with pytest.raises(af.DeviceError, match=message):
        open_device("native", Target("GPU", 1))


def test_a_missing_library_is_named(monkeypatch):
    runtime = SimpleNamespace(getDeviceCount=lambda: 1, CUDARuntimeError=OSError)
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy(runtime))
    monkeypatch.setitem(sys.modules, "anfray.backends.gpu.device", None)
    with pytest.raises(af.DeviceError, match=r"GPU:0 needs CUDA's libraries, which anfray\[cuda13\]"):
        open_device("native", Target("GPU"))


def test_the_plan_says_why_a_call_is_cut_to_the_cpu():
    def noisy(x, rng):
        kept = []
        while len(kept) < x[0]:
            kept.append(rng.normal())
        return np.unwrap(x * kept[0])

    plan = str(af.jit(noisy, target="GPU").explain(np.ones(3), np.random.default_rng(0)))
    assert "normal is native only on a CPU" in plan
    assert "list.append works on an object that only a CPU can hold" in plan
    assert "unwrap is a library call" in plan
    assert "Python" not in plan


def test_a_sparse_product_is_part_of_the_kernel(to_ptx):
    def smooth(a, x):
        return a @ np.tanh(a @ x)[:, 0]

    (source,) = sources(smooth, (scipy.sparse.eye_array(900, format="csr"), np.ones((900, 2))))
    assert not {Reason.PYTHON, Reason.LIBRARY} & {site.reason for site in source.sites}
    assert ".entry" in to_ptx(source.text)


@pytest.mark.parametrize(
    ("function", "dtype", "reason"),
    [
        (lambda a: np.fft.irfft2(np.fft.rfft2(a)) @ np.linalg.inv(a), "f4", None),
        (lambda a: np.fft.fft(a), "f2", "fft is a library call"),
        (lambda a: np.fft.fft(a, out=a), "c16", "fft is a library call"),
        (lambda a: np.linalg.eigh(a), "f8", "eigh is native only on a CPU"),
        (lambda a: np.linalg.cholesky(a), "c16", "cholesky is native only on a CPU"),
    ],
)
def test_what_cupy_cannot_give_as_numpy_does_is_cut_to_the_cpu(function, dtype, reason):
    plan = af.jit(function, target="GPU", strict=True).explain(np.ones((9, 9), dtype))
    assert reason in str(plan) if reason else "CPU:0" not in str(plan)


def test_products_with_a_vector_leave_registers_for_the_code_around_them(to_ptx):
    def decode(x, layers, embeddings, steps):
        for _ in range(steps):
            for weights in layers:
                x = np.tanh(x @ weights)
            x = embeddings[np.argmax(embeddings @ x)] + x
        return x

    x, weights, embeddings = (np.zeros(shape, "f4") for shape in (768, (768, 768), (50_000, 768)))
    (source,) = sources(decode, (x, [weights.copy() for _ in range(5)], embeddings, 3))
    assert int(re.search(r"Used (\d+) registers", to_ptx(source.text, gives="ProgramLog"))[1]) <= 104
