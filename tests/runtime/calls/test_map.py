"""`rt.map`, in process and on Ray."""

import collections
import dataclasses
import functools
import itertools
import logging
import os
import signal
import threading
import time
import traceback
import warnings

import numpy as np
import pytest

import anfray as af
from anfray.runtime.maps.mapping import MOST_AHEAD
from calls.support import counting, eventually

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Box:
    items: list


def walk(seed, steps):
    rng, x = np.random.default_rng(seed), 0.0
    for _ in range(steps):
        x += rng.standard_normal()
    return x


def collatz(n):
    steps = 0
    while n != 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return steps


@af.jit
def pick(table, index):
    return table[index] * 2


@af.jit
def store(table, index):
    table[index] = 1


@af.jit
def spin(x):
    while x > 0:
        x = x % 7 + 1
    return x


def where(_):
    time.sleep(0.03)
    return os.getpid(), threading.get_ident() if threading.current_thread().name == "anfray-map" else None


def logged(folder, fails, item):
    with open(folder / "log", "a") as log:
        print(item, file=log)
    if item == fails and not (folder / "mended").exists():
        raise KeyError(item)
    return Point(np.full(2, item), {"item": item})


def runs(folder):
    return list(map(int, (folder / "log").read_text().split()))


def test_results_come_in_order_from_one_compilation(rt):
    with counting(rt) as change:
        assert list(rt.map(af.jit(collatz), range(1, 3000))) == list(map(collatz, range(1, 3000)))
    assert change["compiles"] == 1
    assert list(rt.map(collatz, [])) == []
    assert list(rt.map(lambda a, b: Box([a, b]), "abc", itertools.count())) == [
        Box([a, b]) for b, a in enumerate("abc")
    ]


def test_items_go_to_the_devices_that_are_asked_for(rt):
    eventually(lambda: len(set(rt.map(where, range(8)))) == 2)
    (pid, _), *others = set(rt.map(where, range(3), devices="CPU:1"))
    assert not others and pid == rt.devices[1].pid
    table = np.arange(6, dtype=np.float32).reshape(3, 2)
    assert np.array_equal(list(rt.map(pick, [table] * 3, range(3), devices=["Ascend:*"])), table * 2)
    with pytest.raises(af.DeviceError, match="there is no device CPU:5"):
        rt.map(abs, [1], devices=["CPU:5"])


def test_an_endless_iterable_is_taken_a_little_at_a_time(rt):
    source = itertools.count()
    assert list(itertools.islice(rt.map(abs, source), 3000)) == list(range(3000))
    assert next(source) <= 3000 + MOST_AHEAD


def test_an_error_comes_in_its_place_and_names_its_item_and_line(rt):
    results = rt.map(functools.partial(pick, np.arange(5.0)), [0, 1, 4, 9, 2, 77])
    assert [next(results) for _ in range(3)] == [0, 2, 8]
    with pytest.raises(IndexError, match=r"(?s)index 9 .*item 3 of the map of pick") as caught:
        next(results)
    assert traceback.extract_tb(caught.tb)[-1].line == "return table[index] * 2"
    assert list(results) == []

    results = rt.map(abs, (1 // x for x in (1, -1, 0)))
    assert [next(results), next(results)] == [1, 1]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_writing_what_all_items_share_is_an_error(rt):
    table, rng = np.zeros(4), np.random.default_rng(0)
    for tables in itertools.repeat(table), [table] * 4, itertools.repeat(rt.put(table, "CPU:0")):
        with pytest.raises(ValueError, match="all items share"):
            list(rt.map(store, tables, range(4)))
    assert not table.any()
    for function in (
        functools.partial(list.append, []),
        functools.partial(lambda i, box: i < 300 or box.items.append(i), box=Box([])),
        functools.partial(lambda rng, _: rng.random(), rng),
        lambda _: rng.random(),
    ):
        with pytest.raises(ValueError, match="which all items share"):
            list(rt.map(function, range(301)))
    assert list(rt.map(lambda own: own.random(), rng.spawn(3))) == [
        x.random() for x in np.random.default_rng(0).spawn(3)
    ]


def test_maps_chain_and_an_abandoned_one_stops(rt):
    assert list(rt.map(collatz, rt.map(abs, range(-1, -50, -1)))) == list(map(collatz, range(1, 50)))
    results = rt.map(spin, [0, 1, 1, 1])
    assert next(results) == 0
    results.close()
    assert not [thread for thread in threading.enumerate() if thread.name == "anfray-map" and thread.join(9)]
    assert list(rt.map(spin, [0, -1])) == [0, -1]


@pytest.mark.with_python
def test_on_ray_python_runs_on_the_device_and_its_words_come_back(cluster, capsys):
    def talk(item):
        print("item", item)
        warnings.warn(f"careful {item}", stacklevel=1)
        return os.getpid()

    with pytest.warns(UserWarning, match="careful") as warned:
        assert set(cluster.map(talk, range(3))) <= {device.pid for device in cluster.devices}
    assert capsys.readouterr().out == "item 0\nitem 1\nitem 2\n" and len(warned) == 3
    assert list(cluster.map(af.jit(walk), range(3), [5] * 3)) == [walk(seed, 5) for seed in range(3)]
    for function, items in (lambda i: threading.Lock() if i == 2 else i, range(4)), (id, [0, 1, threading.Lock()]):
        with pytest.raises(TypeError, match=r"(?s)lock.*item 2"):
            list(cluster.map(function, items))


def test_shared_arguments_travel_once_to_each_device(cluster):
    table = np.arange(100_000.0)
    with counting(cluster) as change:
        assert list(cluster.map(pick, itertools.repeat(table), range(500))) == list(table[:500] * 2)
    assert table.nbytes <= change["bytes_moved"] <= 2 * table.nbytes


def test_a_lost_device_costs_only_its_running_item(cluster, tmp_path):
    def work(item):
        logged(tmp_path, None, item)
        time.sleep(0.03)
        if item == 5 and runs(tmp_path).count(5) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    assert list(cluster.map(work, range(12))) == list(range(12))
    assert sorted(runs(tmp_path)) == sorted([*range(12), 5])


def test_a_restarted_map_skips_what_was_finished(tmp_path, caplog):
    def attempt(items, function=functools.partial(logged, tmp_path, 6)):  # noqa: B008
        (tmp_path / "log").write_text("")
        with af.Runtime(ray=None, checkpoints=tmp_path / "saves") as runtime:
            return list(runtime.map(function, items))

    with pytest.raises(KeyError):
        attempt(range(7))
    (file,) = (tmp_path / "saves").iterdir()
    file.write_bytes(file.read_bytes() + b"\x40\0\0\0\0\0\0\0torn")
    (tmp_path / "mended").touch()
    attempt(range(3), functools.partial(logged, tmp_path, 7))
    assert runs(tmp_path) == [0, 1, 2]

    items = [0, 1, 2, 30, 4, 5, 6, 7]
    assert repr(attempt(items)) == repr([Point(np.full(2, item), {"item": item}) for item in items])
    assert runs(tmp_path) == [30, 6, 7] and not file.exists()
    with caplog.at_level(logging.WARNING, "anfray"):
        assert attempt([[1], [2]], Box) == [Box([1]), Box([2])]
    assert caplog.text.count("not a Box") == 1


def test_closing_finishes_a_map_that_nobody_has_read():
    with af.Runtime(["CPU", "CPU"], ray=None) as runtime:
        whole, endless = runtime.map(abs, range(3 * MOST_AHEAD)), runtime.map(abs, itertools.count())
        nested = runtime.map(lambda n: sum(runtime.map(abs, range(n))), range(5))
    assert list(whole) == list(range(3 * MOST_AHEAD)) and list(nested) == [0, 0, 1, 3, 6]
    with pytest.raises(af.DeviceError, match="closed before this item ran"):
        list(endless)
