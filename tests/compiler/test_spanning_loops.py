"""A loop whose work is on several devices sinks as a team, or says why it does not."""

import numpy as np
import pytest
from oracle import agree, marked_line
from stages import program_of

import anfray as af

X = np.arange(4, dtype=np.float32)


def members(function, *args, **options):
    return [str(segment.target) for segment in program_of(function, *args, **options).segments if segment.team]


def there_and_back(x, limit, second):
    trips, going = 0, True
    while going:  # here
        with af.on("CPU", 0):
            x = x + 2
        with af.on(second):
            x = (x.T - 1).T
            going = bool(x.max() < limit)
        trips += 1
    return x, trips


@pytest.mark.parametrize("second", ["CPU:1", "Ascend:0", pytest.param("GPU:0", marks=pytest.mark.gpu)])
def test_each_device_gets_one_request_however_many_trips_there_are(second):
    def f(x, limit):
        return there_and_back(x, limit, second)

    compiled = af.jit(f, strict=True)
    with af.Runtime(["CPU:0", second], ray=None) as rt:
        # The later shapes are run-time values, and the last is more than a channel holds.
        for shape in (2, 3), (3, 5), (1, 1), (700, 400):
            before = rt.stats()["externals"]
            agree(compiled, f, lambda shape=shape: (np.ones(shape, np.float32, order="F"), np.float32(9)))
            assert rt.stats()["externals"] == before + 2


def test_the_plan_shows_the_team_and_what_it_moves():
    def f(x):
        return there_and_back(x, 9, "CPU:1")

    plan = af.jit(f).explain(X)
    assert [(segment.device, segment.sunk) for segment in plan.segments] == [("CPU:0", True), ("CPU:1", True)]
    assert all(marked_line(there_and_back) in segment.lines for segment in plan.segments)
    for remark in "sunk on CPU:0", "sunk on CPU:1", "moves float32[4] from CPU:0 to CPU:1":
        assert remark in str(plan)
    assert "VM" not in str(plan) and not members(f, X, sink=False)


def test_a_line_that_runs_twice_in_a_trip_keeps_its_place():
    def f(a, b, first, second, third):
        total = 0.0
        for _ in range(3):
            for array, device, at in (a, 0, first), (b, 1, second), (a, 0, third):
                with af.on("CPU", device):
                    total = total + array[at]
        return total

    compiled = af.jit(f, strict=True)
    assert members(f, X, X[:3], 0, 0, 0)
    for _ in range(20):
        with pytest.raises(IndexError, match="index 8"):
            compiled(X, X[:3], 0, 8, 9)


def test_ints_of_any_size_cross():
    def f(n, trips):
        for _ in range(trips):
            with af.on("CPU", 0):
                n = n * -(2**31) + 1
            with af.on("CPU", 1):
                n = n - 2
        return n

    compiled = af.jit(f, strict=True)
    assert members(f, 1, 1) == ["CPU:0", "CPU:1"]
    for n in 0, 1, -1, 2**31, 2**62 - 1, -(2**62), 2**63 - 1:
        assert [compiled(n, trips) for trips in range(7)] == [f(n, trips) for trips in range(7)]


def test_a_loop_after_another_devices_failure_does_not_begin():
    def f(x, n):
        for _ in range(2):
            with af.on("CPU", 0):
                x = x + x[n]
            with af.on("CPU", 1):
                left = n
                while left != 0:
                    left -= 1
        return x, left

    assert members(f, X, 1)
    agree(af.jit(f, strict=True), f, lambda: (X, -9), error=IndexError)


def speaks_twice(x):
    for _ in range(3):
        with af.on("CPU", 0):
            print(x := x + 1)
        with af.on("CPU", 1):
            print(x := x * 2)


def returns_one_array_twice(x):
    p = q = kept = x * 1
    for trip in range(3):
        with af.on("CPU", 0):
            p = p + 1
        with af.on("CPU", 1):
            q = q * 2
        kept = p if trip % 2 else q
    return p, q, kept


def pipelined(x):
    total = 0.0
    for trip in range(3):
        with af.on("CPU", 0):
            row = np.sin(x + trip).reshape(-1, 1000).sum(axis=0)
        with af.on("CPU", 1):
            total = total + np.cos(x * row.max())[trip]
    return total


@pytest.mark.parametrize(
    ("function", "size", "reason"),
    [
        (speaks_twice, 4, "prints or calls a library on CPU:0, CPU:1"),
        (returns_one_array_twice, 4, "array itself, and not a copy"),
        (lambda x: there_and_back(x, 9, "CPU:1"), 100_000, "moves the large float32[100000]"),
        (pipelined, 100_000, "run trips ahead of CPU:1"),
    ],
)
def test_the_plan_says_why_a_loop_stays_with_the_vm(function, size, reason):
    plan = str(af.jit(function).explain(np.arange(size, dtype=np.float32)))
    assert "the VM runs this: it spans" in plan and reason in plan
