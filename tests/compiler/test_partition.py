"""Targets, regions, ordering and segments. Plans need no device, so these name any."""

import numpy as np
import pytest
from oracle import agree, marked_line
from stages import instruction_names, program_of

import anfray as af

X = np.arange(4, dtype=np.float32)


def devices(function, *args, **options):
    return [segment.device for segment in af.jit(function, **options).explain(*args).segments]


def doubled(x):
    return x * 2


@af.on("Ascend")
def on_ascend(x):
    with af.on("CPU:2"):
        x = doubled(x)
    return doubled(x)


def test_callees_inherit_and_the_innermost_target_wins():
    def f(x):
        with af.on("CPU", 1):
            x = on_ascend(doubled(x))
        return doubled(x)

    assert devices(f, X) == ["CPU:1", "CPU:2", "Ascend:0", "CPU:0"]
    assert devices(f, X, target="GPU") == ["CPU:1", "CPU:2", "Ascend:0", "GPU:0"]
    assert af.jit(f)(X).tolist() == f(X).tolist()


def test_bookkeeping_and_control_flow_follow_the_work():
    def f(x, n):
        count = 0
        for i in range(n):
            if i % 3 == 0:
                continue
            with af.on("CPU", 1):
                x = x * 0.5 + i
            count += 1
        return x, count

    plan = af.jit(f).explain(X, 5)
    assert [(segment.device, segment.sunk) for segment in plan.segments] == [("CPU:1", True)]
    assert instruction_names(program_of(f, X, 5)) == ["PadStack", "External", "Tuple", "Return"]


def test_a_loop_sinks_although_later_work_is_elsewhere():
    def f(x, n):
        with af.on("CPU", 1):
            for _ in range(n):  # here
                x = x + 1
                if x[0] > 50:
                    return x
        return x * 2

    plan = af.jit(f).explain(X, 100)
    assert [segment.device for segment in plan.segments] == ["CPU:1", "CPU:0"]
    assert plan.segments[0].sunk
    assert marked_line(f) in plan.segments[0].lines
    assert "sunk on CPU:1" in str(plan)


def test_the_counter_of_a_loop_that_spans_devices_costs_no_trip():
    def f(x, n):
        for i in range(n):
            with af.on("CPU", 1):
                x = x + i
            with af.on("CPU", 2):
                x = x * 0.5
        return x

    with af.Runtime(ray=None) as rt:
        assert af.jit(f, sink=False)(X, 10).tolist() == f(X, 10).tolist()
        assert rt.stats()["externals"] == 20
    text = str(af.jit(f, sink=False).explain(X, 10))
    assert "moves float32[4] from CPU:1 to CPU:2" in text


def test_an_annotated_scalar_is_not_ignored():
    def f(n):
        with af.on("CPU", 1):
            m = n + 1
        with af.on("Ascend"):
            return m * 2

    assert devices(f, 1) == ["CPU:1", "Ascend:0"]


@pytest.mark.parametrize("count", [2, 3, 6])
def test_interleaved_work_is_gathered_for_any_number_of_devices(count):
    def f(parts):
        for _ in (1, 2, 3):
            for i in range(len(parts)):
                with af.on("CPU", i + 1):
                    parts[i] = np.tanh(parts[i])
        return parts

    def g(parts):
        return f(list(parts))

    assert sorted(devices(g, (X,) * count)) == [f"CPU:{i + 1}" for i in range(count)]


def test_placement_does_not_depend_on_earlier_compilations():
    def f(x, n):
        with af.on("Ascend"):
            y = x * 2
        with af.on("CPU", 1):
            z = x + n
        return (y, z[n], len(z)), y + z

    plans = [af.jit(f).explain(X, 1) for _ in range(4)]
    assert len({(plan.ir, plan.code, str(plan)) for plan in plans}) == 1


def test_a_summary_runs_where_its_value_is():
    def f(x):
        with af.on("CPU", 1):
            y = x * 2
        af.summary.histogram("y", y)
        return x + 1

    (segment,) = [s for s in af.jit(f).explain(X).segments if f.__code__.co_firstlineno + 3 in s.lines]
    assert segment.device == "CPU:1"


def test_a_remote_reader_gets_only_its_window():
    def f(field):
        with af.on("CPU", 1):
            field[1:] += 1
            fresh = field * 2
        with af.on("CPU", 2):
            return field[-1] + fresh[0]

    text = str(af.jit(f).explain(np.ones((100, 5))))
    assert text.count("moves") == 1
    assert "moves float64[5] from CPU:1 to CPU:2" in text


def test_a_write_that_is_moved_to_its_home_is_explained():
    def f(x, n):
        with af.on("CPU", 2):
            x[0] = 5
        with af.on("CPU", 1):
            for _ in range(n):
                x *= 2

    assert "its array is kept on CPU:1" in str(af.jit(f).explain(X.copy(), 2))


def show(tag, x):
    print(tag, x)


def test_effects_keep_their_order_across_devices_and_calls():
    def f(x, y, n):
        for i in range(n):
            with af.on("Ascend"):
                x += 1
                show("x", x)
            with af.on("CPU", 1):
                y[i] = x[0]
                show("y", y)

    for sink in True, False:
        agree(af.jit(f, sink=sink), f, lambda: (X.copy(), np.zeros(3), 3))
        agree(af.jit(f, sink=sink), f, lambda: (X.copy(), np.zeros(2), 3), error=IndexError)


def test_the_earliest_failure_wins_and_later_writes_do_not_happen():
    def f(x, y, i, j):
        with af.on("CPU", 1):
            first = x * 2
        with af.on("CPU", 2):
            y[0] = 7
            second = (x + 1)[i]
        with af.on("CPU", 1):
            third = 1 // j + first
            x[0] = 9
        return second + third

    for i, j, error in (9, 0, IndexError), (0, 0, ZeroDivisionError), (9, 1, IndexError), (0, 1, None):
        agree(af.jit(f), f, lambda i=i, j=j: (X.copy(), X.copy(), i, j), error=error)


def test_a_segment_waits_for_a_write_that_gives_it_no_value():
    """The order comes from tokens alone, so extracting a segment must not lose them."""

    def f(x):
        with af.on("CPU", 1):
            before = x + 0
        with af.on("Ascend"):
            x[:] = 3
            x[1:] *= 2
        with af.on("CPU", 1):
            return before, x + 0

    agree(af.jit(f), f, lambda: (X.copy(),))


LARGE = np.zeros(1 << 20)


def test_long_work_does_not_wait_for_an_input_that_only_later_work_needs():
    def f(a, b):
        with af.on("CPU", 1):
            q = np.sin(b).sum()
        r = q * 2
        p = np.cos(a).sum()  # here
        return p + r

    first, second, third = af.jit(f).explain(LARGE, LARGE.copy()).segments
    assert [each.device for each in (first, second, third)] == ["CPU:1", "CPU:0", "CPU:0"]
    assert second.lines == [marked_line(f)]
    assert devices(f, X, X.copy()) == ["CPU:1", "CPU:0"]


def test_long_work_does_not_hold_back_what_another_device_waits_for():
    def f(a, b):
        scale = a[:8].max()  # here
        p = np.cos(a * scale).sum()
        with af.on("CPU", 1):
            return np.sin(b * scale).sum() + p

    segments = af.jit(f).explain(LARGE, LARGE.copy()).segments
    assert [each.device for each in segments] == ["CPU:0", "CPU:0", "CPU:1", "CPU:1"]
    assert segments[0].lines == [marked_line(f)]


def test_long_work_does_not_wait_for_a_check_that_only_a_write_needs():
    def f(a, b, at):
        a[at] = np.cos(a).sum()
        with af.on("CPU", 1):
            b[0] = np.sin(b).sum()

    assert devices(f, LARGE, LARGE.copy(), 1) == ["CPU:0", "CPU:1", "CPU:1"]


def test_cheap_work_stays_fused_with_what_waits():
    def f(a, b):
        with af.on("CPU", 1):
            q = np.sin(b)
        return a * 2 + q

    assert devices(f, LARGE, LARGE.copy()) == ["CPU:1", "CPU:0"]
