"""The calls on a CPU device keep to its cores, and none waits for ever."""

import concurrent.futures
import contextlib
import itertools
import threading
import time

import psutil
import pytest

import anfray as af
from anfray.runtime import turns
from anfray.runtime.turns import Turns
from calls.support import eventually

ONE_CORE = [{"kind": "CPU", "cores": 1}]


@pytest.fixture(params=["in process", "on Ray"])
def one_core(request):
    if request.param == "on Ray":
        request.getfixturevalue("cluster")
    with af.Runtime(ONE_CORE, ray=None if request.param == "in process" else "auto") as runtime:
        yield runtime


@af.jit
def spin(n):
    total = 0
    while n != 0:
        total, n = (total * 31 + n) % 1009, n - 1
    return total


def test_calls_run_one_at_a_time_but_endless_ones_hold_up_none_and_share_the_core(one_core):
    spans = []
    one_core._subscribe(lambda event: spans.append(event) if hasattr(event, "began") else None, spans=True)
    spin(1)
    concurrent.futures.wait([one_core.submit(spin, 2_000_000) for _ in range(12)])
    times = sorted((span.began, span.ended) for span in spans)
    assert len(times) == 13 and all(first[1] < second[0] + 1e-3 for first, second in itertools.pairwise(times))

    endless = [one_core.submit(spin, -1) for _ in range(2)]
    try:
        eventually(lambda: one_core.stats()["externals"] == 15)
        process = psutil.Process(one_core.devices[0].pid)
        began, used = time.monotonic(), process.cpu_times().user
        assert spin(2) == 63
        assert process.cpu_times().user - used < 1.3 * (time.monotonic() - began)
    finally:
        assert all(each.cancel() for each in endless)


def test_a_call_that_waits_can_be_cancelled_and_one_inside_another_does_not_wait(monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE_SECONDS", 3600)

    with af.Runtime(ONE_CORE, ray=None) as runtime:
        endless = runtime.submit(spin, -1)
        eventually(lambda: runtime.stats()["externals"] == 1)
        waiting = runtime.submit(spin, 1)
        assert waiting.cancel() and concurrent.futures.wait([waiting], timeout=60).done
        assert runtime.stats()["externals"] == 1 and endless.cancel()

        class Calling:
            def write(self, text):
                results.append(spin(2))

        results = []
        with contextlib.redirect_stdout(Calling()):
            af.jit(lambda x: print(x + 1), strict=True)(1)
        assert set(results) == {63}


def test_turns_are_given_in_order(monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE_SECONDS", 3600)
    device, order = Turns(1), []

    def call(number):
        device.take(bool)
        order.append(number)
        device.leave()

    device.take(bool)
    threads = [threading.Thread(target=call, args=(number,)) for number in range(5)]
    for count, thread in enumerate(threads, 1):
        thread.start()
        eventually(lambda count=count: len(device._waiting) == count)
    device.leave()
    for thread in threads:
        thread.join()
    assert order == [0, 1, 2, 3, 4]
