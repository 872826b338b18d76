"""What a call does, in process and on real Ray actors alike. One Ray runtime serves the whole file."""

import concurrent.futures
import contextlib
import copy
import gc
import os
import runpy
import signal
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import anfray as af

DEVICES = ["CPU", "CPU", {"kind": "Ascend", "memory": 64 << 20}]


@pytest.fixture(scope="module")
def cluster():
    with af.Runtime(DEVICES) as runtime:
        yield runtime


@pytest.fixture(params=["in process", "on Ray"])
def rt(request):
    if request.param == "on Ray":
        yield request.getfixturevalue("cluster")
    else:
        with af.Runtime(DEVICES, ray=None) as runtime:
            yield runtime


@contextlib.contextmanager
def counting(runtime):
    before, change = runtime.stats(), {}
    yield change
    change.update({key: value - before.get(key, 0) for key, value in runtime.stats().items()})


def eventually(holds, seconds=30):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def relax(x, tolerance):
    steps, change = 0, np.float32(1e9)
    while change > tolerance:
        with af.on("CPU", 1):
            y = x * 0.5 + 1
        with af.on("Ascend"):
            change = np.abs(y - x).max()
        x = y
        steps += 1
    return x, steps, change


@pytest.mark.parametrize("options", [{}, {"sink": False}, {"backend": "reference"}])
def test_a_loop_across_devices(rt, options):
    result, expected = af.jit(relax, **options)(floats(3, 4).T, 1e-3), relax(floats(3, 4).T, 1e-3)
    assert np.array_equal(result[0], expected[0]) and result[0].flags.f_contiguous and result[0].flags.writeable
    assert [(type(item), item) for item in result[1:]] == [(type(item), item) for item in expected[1:]]


def test_a_sunk_loop_is_one_external_and_a_program_is_loaded_once(rt):
    @af.jit(target="Ascend")
    def halve(x):
        while x.max() > 1:
            x = x / 2
        return x

    with counting(rt) as change:
        assert halve(floats(5)).max() == halve(floats(5) * 1024).max() == 1
    assert (change["externals"], change["compiles"], change["bytes_moved"]) == (2, 1, 4 * 20)
    assert change["Ascend:0.simulated_seconds"] > 0


def test_an_unchanged_value_goes_to_a_device_once(rt):
    @af.jit
    def accumulate(big, count):
        total = np.float32(0)
        for _ in range(count):
            with af.on("Ascend"):
                part = (big * total).max() * 0 + 1
            with af.on("CPU", 1):
                total = total + np.full(2, part).max()
        return total

    with counting(rt) as change:
        assert accumulate(floats(10_000), 20) == 20
    assert change["bytes_moved"] == 40_000


def shift(destination, source):
    for i in range(len(destination)):
        destination[i] = source[i] + 1
    return destination[::-2], source


@pytest.mark.parametrize("target", ["CPU:1", "Ascend"])
def test_overlapping_arguments_are_written_back_and_returned_as_views(rt, target):
    memory, expected = floats(20), floats(20)
    source = memory[:-2:2]
    view, same = af.jit(shift, target=target)(memory[2::2], source)
    shift(expected[2::2], expected[:-2:2])
    assert np.array_equal(memory, expected) and same is source
    assert view.__array_interface__ == memory[2::2][::-2].__array_interface__


@pytest.mark.parametrize("target", ["CPU:1", "Ascend"])
def test_results_share_memory_as_in_numpy(rt, target):
    @af.jit(target=target)
    def views(x):
        y = x + 1
        return x[1:, ::-1].T, y, y, y[0], x * 2

    x = floats(4, 8)[:, 1::2]
    of_input, y, again, row, apart = views(x)
    assert of_input.__array_interface__ == x[1:, ::-1].T.__array_interface__
    assert y is again and np.array_equal(y, x + 1) and np.array_equal(row, y[0])
    assert np.shares_memory(row, y) and not np.shares_memory(apart, y)


def test_prints_keep_their_order_and_show_the_moment(rt, capsys):
    def chatter(x, y, count):
        for i in range(count):
            with af.on("CPU", 1):
                x[0] += 1
                print(i, x)
            with af.on("Ascend"):
                y = y + 1
                print(y)

    chatter(np.zeros(20_000), floats(2), 150)
    expected = capsys.readouterr().out
    af.jit(chatter)(np.zeros(20_000), floats(2), 150)
    assert capsys.readouterr().out == expected


def test_an_exception_from_a_host_action_fails_the_call(rt, monkeypatch):
    @af.jit
    def talk(before, after):
        with af.on("CPU", 1):
            before[0] = 7
        print(before[0])
        with af.on("Ascend"):
            after[0] = 7

    class Broken:
        def write(self, text):
            raise BrokenPipeError("nobody is listening")

    before, after = floats(2), floats(2)
    with monkeypatch.context() as patch, pytest.raises(BrokenPipeError):
        patch.setattr(sys, "stdout", Broken())
        talk(before, after)
    assert (before[0], after[0]) == (7, 0)


def two_faults(x, log, index, divisor, spins):
    with af.on("CPU", 1):
        log[0] = 1
        slow = 0
        for i in range(spins):
            slow = (slow * 31 + i) % 1009
        first = x[index + slow * 0]
    with af.on("CPU", 0):
        second = len(x) // divisor + x.sum()
    with af.on("CPU", 1):
        log[1] = 1
    return first, second


@pytest.mark.parametrize(
    ("index", "divisor", "error", "line"), [(9, 0, IndexError, 6), (9, 1, IndexError, 6), (0, 0, ZeroDivisionError, 8)]
)
def test_the_earliest_failure_wins_and_only_earlier_writes_land(rt, index, divisor, error, line):
    compiled, log = af.jit(two_faults), np.zeros(2)
    with pytest.raises(error, match=f"test_calls.py:{two_faults.__code__.co_firstlineno + line}"):
        compiled(floats(3), log, index, divisor, 5_000_000)
    assert log.tolist() == [1, 0]
    assert compiled(floats(3), log, 1, 1, 1) == (1, 6) and log.tolist() == [1, 1]


def test_the_users_own_exception_and_runaway_recursion(rt):
    class Local(Exception):
        pass

    def down(x, n):
        if n == 0:
            raise Local(x.sum())
        with af.on("CPU", 1):
            x = x + 1
        return down(x, n - 1) + 1

    with pytest.raises(Local) as caught:
        af.jit(down)(floats(2), 3)
    assert caught.value.args == (7,)
    with pytest.raises(RecursionError):
        af.jit(down)(floats(2), -1)


def test_random_state_is_written_back(rt):
    def draw(generator):
        return generator.normal(size=3) + np.random.rand(3)

    def sequence(function):
        np.random.seed(1)
        generator = np.random.default_rng(2)
        return [*function(generator), *function(generator), generator.random(), np.random.rand()]

    assert sequence(af.jit(draw)) == sequence(draw)


def test_a_list_of_arrays_that_grows(rt):
    def powers(x, count):
        found = []
        for _ in range(count):
            with af.on("CPU", 1):
                x = x * 2
            found.append(x)
        return found

    assert np.array_equal(af.jit(powers)(floats(2), 4), powers(floats(2), 4))


@pytest.mark.parametrize("target", ["GPU", "CPU:2"])
def test_a_missing_device_fails_before_anything_runs(rt, target, capsys):
    @af.jit
    def wants(x):
        print("ran")
        with af.on(target):
            return x + 1

    with pytest.raises(af.DeviceError, match=r"(?s)test_calls.py:\d+: there is no device .*CPU:0, CPU:1, Ascend:0"):
        wants(floats(2))
    assert capsys.readouterr().out == ""
    with pytest.raises(af.DeviceError, match="no device"):
        rt.put(floats(2), target)


def test_running_out_of_device_memory_names_the_line(rt):
    total = af.jit(lambda x: x.sum(), target="Ascend")
    with pytest.raises(af.DeviceError, match=r"test_calls\.py"):
        total(np.ones(17 << 20, np.float32))
    with pytest.raises(af.DeviceError, match="Ascend"):
        rt.put(np.ones(17 << 20, np.float32), "Ascend")
    assert total(floats(4)) == 6


def test_weights_and_caches_stay_on_their_devices(rt):
    def generate(shards, x, count):
        for position in range(count):
            for index, (weight, cache) in enumerate(shards):
                with af.on("CPU", index):
                    cache[position] = np.tanh(weight @ x)
                    x = cache[: position + 1].sum(axis=0) / (position + 1)
        return x

    random = np.random.default_rng(0)
    shards = [(random.normal(size=(768, 768)) / 25, np.zeros((24, 768))) for _ in range(2)]
    placed = [rt.put(shard, f"CPU:{index}") for index, shard in enumerate(shards)]
    with counting(rt) as change:
        result = af.jit(generate)(placed, np.ones(768), 24)
    np.testing.assert_allclose(result, generate(shards, np.ones(768), 24), atol=1e-9)
    np.testing.assert_allclose(np.asarray(placed[1][1]), shards[1][1], atol=1e-9)
    assert change["bytes_moved"] <= 50 * 768 * 8  # In, 47 hops, one more sent on a guess as the loop ends, and out.


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize(("lies", "used"), [("Ascend", "Ascend"), ("Ascend", "CPU:1"), ("CPU:1", "Ascend")])
def test_a_device_array_is_read_and_written_from_any_device(rt, lies, used, backend):
    def bump(x, y):
        with af.on(used):
            x += y * 2
            return x[0], y

    x, y = rt.put([floats(2, 3).T, floats(3, 2)], lies)
    for part in af.jit(bump, backend=backend)(x, y):
        assert type(part) is np.ndarray
        part[...] = -1
    assert np.array_equal(x, floats(2, 3).T + floats(3, 2) * 2) and np.array_equal(y, floats(3, 2))
    assert x.device.startswith(lies) and np.asarray(x).flags.f_contiguous


def test_a_dropped_device_array_is_freed(rt):
    def in_use():
        rt.put(floats(0), "Ascend")
        return rt.stats()["Ascend:0.simulated_memory_bytes"]

    array = rt.put(floats(1 << 20), "Ascend")
    af.jit(lambda x: x.sum(), target="Ascend")(array)
    held = in_use()
    del array
    eventually(lambda: in_use() <= held - (4 << 20))


def test_a_parameter_stays_where_it_is_first_used(rt):
    weight = af.Parameter(floats(1000), name="weight")

    @af.jit
    def score(x):
        with af.on("CPU", 1):
            x = x + 1
        with af.on("Ascend"):
            return (weight * x).sum()

    assert score(floats(1)) == 499_500 and weight.device == "Ascend:0"
    with counting(rt) as change:
        score(floats(1))
    assert change["bytes_moved"] < 100
    weight[:] = 1
    weight *= 2
    assert score(floats(1)) == 2000 and weight.device == "Ascend:0" and type(weight) is af.Parameter
    with pytest.raises(ValueError, match="read-only"):
        weight[:5][0] = 1
    assert copy.deepcopy(weight).sum() == 2000


@af.jit
def forever(x):
    with af.on("CPU", 1):
        while x[0] >= 0:
            x[1] += 1


@af.jit
def forever_across(x):
    while x[0] >= 0:
        with af.on("CPU", 1):
            x = x + 1
        with af.on("Ascend"):
            x = x * 1


@af.jit
def append_digit(x, digit):
    with af.on("CPU", 1):
        x[0] = x[0] * 10 + digit
        return x[0]


@pytest.mark.parametrize("resident", [False, True])
def test_calls_that_write_the_same_array_run_in_order(rt, resident):
    x = rt.put(np.zeros(1, np.int64), "CPU:1") if resident else np.zeros(1, np.int64)
    futures = [rt.submit(append_digit, x, digit) for digit in range(1, 10)]
    assert [future.result() for future in futures] == [int("123456789"[: n + 1]) for n in range(9)]
    assert x[0] == 123456789


@pytest.mark.parametrize("endless", [forever, forever_across])
def test_other_calls_overlap_an_endless_one_until_it_is_cancelled(rt, endless):
    x = floats(2)
    running = rt.submit(endless, x)
    eventually(running.running)
    behind = rt.submit(append_digit, x, 1)
    assert append_digit(np.ones(1), 2) == 12 and not behind.done()
    assert running.cancel() and running.cancelled()
    assert behind.result() == 1
    assert concurrent.futures.wait([running], timeout=30).done


def test_calls_from_many_threads(rt):
    compiled = af.jit(relax)
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        steps = list(pool.map(lambda scale: compiled(floats(3) * scale, 1e-3)[1], range(60)))
    assert steps == [relax(floats(3) * scale, 1e-3)[1] for scale in range(60)]


def test_ctrl_c_stops_the_work(rt):
    def interrupt(signum, frame):
        raise KeyboardInterrupt

    x = floats(2)
    forever(floats(2) - 1)
    previous = signal.signal(signal.SIGUSR1, interrupt)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGUSR1))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            forever(x)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert append_digit(x, 3) == 3  # It writes x too, so it runs only once the endless call has ended.


# On Ray alone.


def test_deeply_nested_code_reaches_the_actors(cluster, tmp_path):
    arms = "".join(f"    elif x == {number}:\n        return {number * 3}\n" for number in range(1, 300))
    (tmp_path / "chain.py").write_text(f"def chain(x):\n    if x == 0:\n        return 0\n{arms}    return -1\n")
    assert af.jit(runpy.run_path(str(tmp_path / "chain.py"))["chain"])(298) == 894


def members(runtime):
    return [psutil.Process(member.pid) for member in (runtime.coordinator, *runtime.devices)]


def test_each_device_is_a_process_of_its_own(cluster):
    assert [device.name for device in cluster.devices] == ["CPU:0", "CPU:1", "Ascend:0"]
    assert len({os.getpid(), *(process.pid for process in members(cluster))}) == 5


def test_the_callers_own_ray_calls_use_the_same_cluster_and_home(cluster):
    import ray

    look = ray.remote(num_cpus=0)(lambda: (ray.get_runtime_context().get_node_id(), os.environ["HOME"]))
    assert ray.get(look.remote()) == (cluster.coordinator.node, os.environ["HOME"])


def test_print_compiles_after_ray_has_wrapped_it(cluster, monkeypatch, capsys):
    from ray.experimental import tqdm_ray

    monkeypatch.setattr("builtins.print", tqdm_ray.safe_print)
    af.jit(lambda x: print(x + 1))(1)
    assert capsys.readouterr().out == "2\n"


def test_a_local_ray_listens_on_loopback_and_has_no_cause_to_ask_where_it_is(cluster):
    processes = psutil.Process().children(recursive=True)
    listening = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
    assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    (head,) = [process for process in processes if any(part.endswith("dashboard.py") for part in process.cmdline())]
    home = head.environ()["HOME"]
    assert home != os.environ["HOME"] and os.path.exists(f"{home}/ray_bootstrap_config.yaml")


def test_devices_work_at_once(cluster):
    @af.jit
    def race(x, index):
        with af.on("CPU", 0):
            first = x[index]
            while first >= 0:
                first = first * 1
        with af.on("CPU", 1):
            second = x.sum()
            while second >= 0:
                second = second * 1
        return first, second

    with counting(cluster) as change:
        running = cluster.submit(race, floats(2), 0)
        workers = members(cluster)[1:3]
        began = [process.cpu_times().user for process in workers]
        eventually(lambda: all(p.cpu_times().user > then + 1 for p, then in zip(workers, began, strict=True)), 60)
        running.cancel()
        concurrent.futures.wait([running])
    assert change["externals"] == 2
    with pytest.raises(IndexError):  # The second loop may have begun, and must not hold the error up.
        race(floats(2), 5)


def test_a_long_vm_loop_runs_in_constant_memory(cluster):
    @af.jit
    def stream(x, count):
        total = x
        for _ in range(count):
            with af.on("CPU", 0):
                x = x + 1
            with af.on("CPU", 1):
                total = total + x
        return total

    stream(np.zeros(128), 2000)
    before = [process.memory_info().rss for process in members(cluster)]
    assert (stream(np.zeros(128), 100_000) == sum(range(100_001))).all()
    assert all(p.memory_info().rss - rss < 4 << 20 for p, rss in zip(members(cluster), before, strict=True))


def test_a_forked_child_cannot_use_the_runtime_or_harm_it(cluster):
    array = cluster.put(floats(2), "CPU:1")
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(af.DeviceError, match="fork"):
                append_digit(np.ones(1), 2)
            del array
            gc.collect()
            cluster.close()
            os._exit(0 if append_digit(np.ones(1), 2) == 12 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert append_digit(array, 4) == 4


@pytest.mark.parametrize("name", ["coordinator", "CPU:1"])
def test_a_dead_actor_ends_its_calls_and_is_replaced(cluster, name):
    (victim,) = [member for member in (cluster.coordinator, *cluster.devices) if member.name == name]
    array, old = cluster.put(floats(2), "CPU:1"), victim.pid
    forever_across(floats(2) - 1)
    running, before = cluster.submit(forever_across, floats(2)), cluster.stats()["externals"]
    time.sleep(0.3)
    os.kill(old, signal.SIGKILL)
    with pytest.raises(af.DeviceError, match=f"{name} .*was lost"):
        running.result(timeout=60)
    assert cluster.stats()["externals"] >= before
    assert append_digit(np.ones(1), 2) == 12 and victim.pid != old
    if name == "coordinator":
        assert append_digit(array, 5) == 5
    else:
        with pytest.raises(af.DeviceError, match="lost"):
            append_digit(array, 5)
