"""The port and the text file, read without Prometheus."""

import errno
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import numpy as np
import psutil
import pytest
from outside_programs import ROOT, eventually
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

import anfray as af
from anfray.observe.metrics import MAX_PROGRAMS, Metrics
from anfray.runtime.events import CallEnded


@af.jit
def split(x, divisor):
    with af.on("Ascend"):
        y = x * 2
    return y.sum() + 1 // divisor


@af.jit
def spin(x):
    while x > 0:
        x = x / 2 + 1
    return x


X = np.ones(8, np.float32)


def samples(text):
    """{(name without its prefix, *label values in the order of their names): value}"""
    return {
        (sample.name.removeprefix("anfray_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def scrape(runtime, query=""):
    with urlopen(f"http://127.0.0.1:{runtime.metrics_port}/metrics{query}") as page:
        return samples(page.read().decode())


def listening():
    return {tuple(each.laddr) for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN}


def anfray_run(*args):
    command = [sys.executable, "-m", "anfray", "run", ROOT / "configs/solve.yaml", *args]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_calls_from_many_threads_are_counted_as_stats_counts_them():
    with af.Runtime(ray=None, metrics_port=0) as runtime, ThreadPoolExecutor(4) as pool:
        with pytest.raises(ZeroDivisionError):
            split(X, 0)
        assert list(pool.map(lambda _: split(X, 1), range(40))) == [17] * 40
        seen, stats = scrape(runtime), runtime.stats()
    assert [seen["calls_total", outcome, "split"] for outcome in ("returned", "raised", "cancelled")] == [40, 1, 0]
    assert seen["call_duration_seconds_count", "split"] == 41 and seen["calls_in_flight",] == 0
    assert seen["externals_total", "Ascend:0"] == 41
    assert seen["externals_total", "Ascend:0"] + seen["externals_total", "CPU:0"] == stats["externals"]
    assert seen["transferred_bytes_total", "Ascend:0", "host"] == 41 * X.nbytes
    assert sum(value for key, value in seen.items() if key[0] == "transferred_bytes_total") == stats["bytes_moved"]
    assert (seen["cache_lookups_total", "memory", "miss"], seen["cache_lookups_total", "memory", "hit"]) == (1, 40)
    assert not [key for key in seen if key[0].endswith("_created")]


def test_a_second_process_hits_the_cache_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("ANFRAY_CACHE_DIR", str(tmp_path / "cache"))
    found = []
    for _ in range(2):
        done = anfray_run("--output-dir", tmp_path, "--set=runtime.ray=none", "--set=runtime.metrics_file=job.prom")
        assert done.returncode == 0, done.stderr
        seen = samples((tmp_path / "job.prom").read_text())
        found.append([seen["cache_lookups_total", "disk", result] > 0 for result in ("hit", "miss")])
    assert found == [[False, True], [True, False]]


def test_a_busy_device_is_seen_in_process_and_the_file_shows_it_at_rest(tmp_path):
    with af.Runtime(ray=None, metrics_port=0, metrics_file=tmp_path / "job.prom") as runtime:
        held, future = runtime.put(np.ones(1 << 18, np.float32), "Ascend"), runtime.submit(spin, 1.0)
        try:
            eventually(lambda: scrape(runtime).get(("device_queued_externals", "CPU:0")) == 1)
            seen = scrape(runtime)
        finally:
            future.cancel()
    assert seen["device_busy_seconds_total", "CPU:0"] > 0 and seen["calls_in_flight",] == 1
    assert seen["device_memory_bytes", "CPU:0"] > seen["device_memory_bytes", "Ascend:0"] >= held.nbytes
    assert seen["externals_total", "Ascend:0"] == seen["restarts_total", "Ascend:0"] == 0
    left = samples((tmp_path / "job.prom").read_text())
    assert left["device_queued_externals", "CPU:0"] == left["calls_in_flight",] == 0
    assert left["calls_total", "cancelled", "spin"] == 1


def test_each_runtime_has_its_own_counts_and_a_port_on_loopback_while_it_is_open():
    before = listening()
    with af.Runtime(ray=None, metrics_port=0) as outer:
        with af.Runtime(ray=None, metrics_port=0, metrics_host="127.0.0.2") as inner:
            assert listening() - before == {("127.0.0.1", outer.metrics_port), ("127.0.0.2", inner.metrics_port)}
            split(X, 1)
        assert scrape(outer)["compiles_total",] == 0
        port = outer.start().metrics_port
    assert listening() == before and outer.metrics_port is None
    with af.Runtime(ray=None, metrics_port=port) as again:
        assert scrape(again)["recoveries_total",] == 0


def test_a_scrape_may_name_the_series_that_it_wants():
    with af.Runtime(ray=None, metrics_port=0) as runtime:
        split(X, 1)
        everything, names = scrape(runtime), ("calls_total", "call_duration_seconds_count", "calls_created", "absent")
        named = scrape(runtime, "?" + "&".join(f"name[]=anfray_{name}" for name in names))
    assert named == {key: value for key, value in everything.items() if key[0] in names}
    assert named["calls_total", "returned", "split"] == named["call_duration_seconds_count", "split"] == 1


def test_a_port_in_use_is_an_error_before_ray_starts(taken_port):
    children = psutil.Process().children()
    with pytest.raises(OSError, match=f"port {taken_port} of 127.0.0.1: Address already in use\nTry: another") as info:
        af.Runtime(metrics_port=taken_port).start()
    assert info.value.errno == errno.EADDRINUSE and psutil.Process().children() == children


def test_a_failed_start_gives_the_port_back(tmp_path):
    before = listening()
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"cannot write metrics to .*file/job\.prom"):
        af.Runtime(ray=None, metrics_port=0, metrics_file=tmp_path / "file/job.prom").start()
    with pytest.raises(af.DeviceError):
        af.Runtime(["GPU:99"], ray=None, metrics_port=0).start()
    assert listening() == before


@pytest.mark.parametrize(
    "arguments",
    [
        {"metrics_port": "9464"},
        {"metrics_port": True},
        {"metrics_port": 65536},
        {"metrics_host": "", "metrics_port": 0},
        {"metrics_file": "results.npy"},
    ],
    ids=str,
)
def test_wrong_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=f"^{next(iter(arguments))} is"):
        af.Runtime(ray=None, **arguments)


def test_program_names_stay_text_and_are_bounded():
    names = [f'größe"}} {number}\n\\' for number in range(MAX_PROGRAMS + 7)]
    metrics = Metrics()
    for name in [*names, names[0]]:
        metrics(CallEnded(name, "returned", 0.5))
    seen = samples(generate_latest(metrics).decode())
    counts = {key[2]: value for key, value in seen.items() if key[:2] == ("calls_total", "returned")}
    assert counts == dict.fromkeys(names[:MAX_PROGRAMS], 1) | {names[0]: 2, "(other)": 7}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_the_port_and_the_file_alone(tmp_path):
    with af.Runtime(ray=None, metrics_port=0, metrics_file=tmp_path / "job.prom") as runtime:
        split(X, 1)
        if (child := os.fork()) == 0:
            runtime.close()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert scrape(runtime)["compiles_total",] == 1
        assert samples((tmp_path / "job.prom").read_text())["compiles_total",] == 0


def test_a_runtime_left_open_at_exit_leaves_its_file_and_others_import_nothing(tmp_path):
    (tmp_path / "job.py").write_text(
        "import sys, anfray as af\n"
        "@af.jit\ndef double(x):\n    return 2 * x\n"
        "af.Runtime(ray=None).start().close()\n"
        "assert 'prometheus_client' not in sys.modules\n"
        "af.Runtime(ray=None, metrics_file='~/new/job.prom').start()\n"
        "double(1)\n"
    )
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)}, check=True)
    assert samples((tmp_path / "new/job.prom").read_text())["calls_total", "returned", "double"] == 1
    assert os.listdir(tmp_path / "new") == ["job.prom"]


def test_a_failed_pipeline_leaves_its_file(tmp_path):
    settings = ["runtime.ray=none", "runtime.metrics_file=job.prom", "stages.verify.call=numpy.linalg:cholesky"]
    settings += ["stages.verify.args=[bad]", "inputs={a: [[1.0]], b: [1.0], tol: 1.0, bad: [[-1.0]]}"]
    done = anfray_run("--output-dir", tmp_path, *(f"--set={each}" for each in settings))
    assert done.returncode == 1 and "not positive definite" in done.stderr, done.stderr
    assert samples((tmp_path / "job.prom").read_text())["calls_total", "raised", "pipeline"] == 1


@pytest.mark.parametrize(
    ("setting", "problem"),
    [("metrics_port=TAKEN", "Address already in use"), ("metrics_file=solver.py", "ends in .prom")],
)
def test_a_pipeline_names_the_setting_at_fault(setting, problem, taken_port, tmp_path):
    setting = f"runtime.{setting.replace('TAKEN', str(taken_port))}"
    done = anfray_run("--output-dir", tmp_path, "--set", setting)
    assert done.returncode == 2 and re.search(f"--set {setting}: .*{problem}", done.stderr), done.stderr
    assert os.listdir(tmp_path) == []
