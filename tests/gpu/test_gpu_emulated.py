"""On any machine with g++: a sample of the card's tests on the emulated one, and the faults that it must notice."""

import ctypes
import importlib
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from prerequisites import need_module, need_program

from benchmarks import gpu_report

HERE = Path(__file__).parent
SAMPLE = [
    "test_gpu_device.py::test_cupy_arrays_are_used_where_they_lie",
    "test_gpu_device.py::test_an_error_among_many_blocks_has_its_line[9-IndexError]",
    "test_gpu_device.py::test_out_of_memory_is_a_device_error_that_holds_no_memory",
    "test_gpu_device.py::test_the_stream_that_the_caller_uses_stays_in_use",
    "test_gpu_hardships.py",
    "test_gpu_libraries.py::test_fourier_transforms[c8-axes1]",
    "test_gpu_libraries.py::test_singular_and_odd_matrices_are_left_to_numpy",
    "test_gpu_libraries.py::test_a_malformed_sparse_matrix_raises_before_it_is_read",
    "test_gpu_two_cards.py::test_only_the_result_goes_to_the_host[GPU:1]",
    "test_gpu_spread.py::test_a_card_takes_its_share_of_a_workload[heat]",
    "test_gpu_order.py::test_sorts_put_every_nan_last_and_keep_subnormal_numbers[f4-shape0]",
    "test_gpu_order.py::test_running_sums_of_weights_never_fall_nor_rise_at_a_zero[f4]",
    "test_gpu_order.py::test_sums_into_bins_are_accurate_and_the_same_every_time",
    "test_gpu_results.py::test_own_float32_functions_are_within_1_ulp_of_the_rounded_value_over_the_whole_range",
    "test_gpu_results.py::test_float32_products_keep_every_bit_whatever_the_environment_says",
    "test_gpu_graphs.py::test_a_loop_of_products_returns_to_the_host_a_few_times_however_long_it_is",
    "test_gpu_graphs.py::test_loops_with_products[branches]",
    "test_gpu_results.py::test_array_work_of_every_shape[relaxed]",
    "test_gpu_results.py::test_a_kernel_may_pause_at_every_trip_and_call",
    "../numpy_functions/test_interp_and_nextafter.py::test_interp_gives_numpys_bits[GPU]",
]


@pytest.fixture
def emulated_card(monkeypatch):
    need_program("g++")
    monkeypatch.syspath_prepend(HERE / "emulator")
    return importlib.import_module("emulated_card")


def test_kernels_give_numpys_results(emulated_card):
    need_module("cuda.bindings")
    command = [sys.executable, "-m", "pytest", "--emulate-gpu", "-q", "-p", "no:cacheprovider", *SAMPLE]
    done = subprocess.run(command, cwd=HERE, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout[-5000:] + done.stderr


def test_the_report_gives_each_part_in_turn(emulated_card):
    need_module("cuda.bindings")
    command = [sys.executable, "-m", "benchmarks.gpu_report", "--emulate", "-k", "into_bins or test_memory_in_use"]
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    parts = r"test_gpu_order\.py +\| +1 \|", r"heat \(8\) +\| +\d", r"test_gpu_device\.py +\| +1 \|"
    assert re.search(".*".join(parts), done.stdout, re.DOTALL), done.stdout


def test_the_report_keeps_what_it_has_when_it_is_cut_short(tmp_path, capfd):
    (path := tmp_path / "test_sample.py").write_text(
        "import os, pytest, signal, time\n"
        "pytestmark = pytest.mark.gpu\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A background job starts with it ignored.
        "def test_fails(): assert 'this' == 'that'\n"
        "def test_hangs(): os.kill(os.getpid(), signal.SIGINT), time.sleep(60)\n"
    )
    command = [*gpu_report.tests([str(path)], SimpleNamespace(keyword="", emulate=False)), "-n0"]
    assert not gpu_report.run("Sample", command, time.monotonic() + 150, None)
    pattern = r"test_fails` failed.*'this' == 'that'.*All +\| +0 \| +1 \|.*test_hangs` did not end"
    assert re.search(pattern, capfd.readouterr().out, re.DOTALL)


_KERNEL = """
struct Message { char* numbers; };
__device__ char dead[1];
__shared__ int passed[64];
template <class T> T& at(char* pointer) { __builtin_assume(__isGlobal(pointer)); return *(T*)pointer; }
void program(const __grid_constant__ Message message) {
    const int me = threadIdx.x;
    %s
}
"""
_REVERSES = "passed[me] = me; %s; at<int>(message.numbers + 4 * me) = passed[63 - me];"


def run(emulated_card, body):
    """One block of 64 threads, with a number for each. The card's complaint, and the numbers."""
    card = emulated_card.card()
    kernel = ctypes.c_char.in_dll(emulated_card.load(emulated_card.build_kernel(_KERNEL % body, "90")), "kernel")
    message = ctypes.c_void_p(card.allocate(4 * 64))
    problem = card.launch(ctypes.byref(kernel), 1, 64, ctypes.byref(ctypes.pointer(message)))
    return problem.decode(), list((ctypes.c_int * 64).from_address(message.value))


def test_a_barrier_that_is_missing_gives_a_wrong_answer(emulated_card):
    assert run(emulated_card, _REVERSES % "__syncthreads()") == ("", list(range(63, -1, -1)))
    assert run(emulated_card, _REVERSES % "__syncwarp()")[1].count(-1) == 32


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("at<int>(message.numbers + 4 * me + 4) = 0;", "thread 63 of block 0 reaches outside"),
        ("at<int>(message.numbers + 2) = 0;", "misaligned"),
        ("if (me) __syncthreads();", "others never reach"),
        ("if (me) __syncthreads();\nelse __syncthreads();", "its neighbours at another"),
    ],
)
def test_a_faulty_kernel_is_stopped(emulated_card, body, problem):
    assert problem in run(emulated_card, body)[0]
