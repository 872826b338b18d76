"""A real Prometheus scrapes a runtime on Ray, through a long call, the death of an actor and a checkpoint."""

import json
import os
import re
import signal
import time
from contextlib import contextmanager

import numpy as np
import pytest
import requests
import yaml
from outside_programs import CHART, ROOT, eventually, free_port, program, run, serving

import anfray as af

ALERTS, DASHBOARD = CHART / "monitoring/alerts.yaml", CHART / "monitoring/dashboard.json"
X = np.ones(1000, np.float32)


@af.jit(sink=False)
def relay(x, count):
    for _ in range(count):
        with af.on("Ascend"):
            x = x + 2
        with af.on("CPU"):
            x = x - 1
    return x


class Prometheus(requests.Session):
    def __init__(self):
        super().__init__()
        self.trust_env, self.address = False, f"127.0.0.1:{free_port()}"

    def ask(self, what, **params):
        reply = self.get(f"http://{self.address}/api/v1/{what}", params=params)
        if reply.status_code == 503:
            raise ConnectionError("Prometheus is starting")
        assert reply.ok, reply.text
        return reply.json()["data"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.ask("query", query=query)["result"]]

    def total(self, query):
        return sum(self.values(query))

    def catch_up(self):
        now = time.time()
        eventually(lambda: self.values(f"timestamp(anfray_calls_in_flight) > {now}"))


@contextmanager
def scraping(port, folder):
    config = {
        "global": {"scrape_interval": "250ms", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "anfray", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    prometheus = Prometheus()
    options = [f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/data"]
    with serving(program("prometheus"), *options, f"--web.listen-address={prometheus.address}", log=folder / "log"):
        yield prometheus


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    program("prometheus")
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    runtime = af.Runtime(["CPU", "Ascend"], metrics_port=port, checkpoints=folder / "checkpoints")
    with scraping(port, folder) as prometheus, runtime:
        prometheus.catch_up()
        assert np.array_equal(relay(X, 5), X + 5)
        assert list(runtime.map(abs, range(-3, 0))) == [3, 2, 1]
        yield prometheus, runtime


def assert_agree(prometheus, runtime):
    prometheus.catch_up()
    names = {"bytes_moved": "transferred_bytes"}
    stats = {key: value for key, value in runtime.stats().items() if "." not in key}
    assert {key: prometheus.total(f"anfray_{names.get(key, key)}_total") for key in stats} == stats


def test_counts_equal_stats(job):
    prometheus, runtime = job
    assert_agree(prometheus, runtime)
    assert prometheus.total('anfray_externals_total{device="Ascend:0"}') >= 5
    assert len(prometheus.values("anfray_compile_seconds_total > 0")) == 2
    assert prometheus.values('anfray_progress_done{program="abs", unit="items"}') == [3]
    assert prometheus.total('anfray_cache_lookups_total{cache="disk"}') > 0
    assert prometheus.total('anfray_transferred_bytes_total{source="Ascend:0", destination="CPU:0"}') >= 5 * X.nbytes


def test_a_call_is_seen_while_it_runs(job):
    prometheus, runtime = job
    began, future = time.time(), runtime.submit(relay, X, 10**12)
    try:
        prometheus.catch_up()
        assert prometheus.values("anfray_calls_in_flight") == [1]
        for name in ("externals", "device_busy_seconds", "transfers", "vm_instructions"):
            so_far = prometheus.total(f"anfray_{name}_total")
            eventually(lambda: prometheus.values(f"sum(anfray_{name}_total) > {so_far}"))  # noqa: B023
        eventually(lambda: prometheus.total("anfray_device_queued_externals"))
        eventually(lambda: len(prometheus.values(f"anfray_device_memory_bytes >= {X.nbytes}")) == 2)
        eventually(
            lambda: prometheus.values(
                f"anfray_checkpoints_total > 0 and anfray_last_checkpoint_timestamp_seconds > {began}"
            )
        )
        assert began < prometheus.total("anfray_last_checkpoint_timestamp_seconds") < time.time()
    finally:
        future.cancel()
    eventually(lambda: prometheus.total('anfray_calls_total{outcome="cancelled"}') == 1)
    assert_agree(prometheus, runtime)
    assert prometheus.values("anfray_calls_in_flight") == [0]
    eventually(lambda: prometheus.values("anfray_device_queued_externals") == [0, 0])


def test_counters_survive_the_death_of_an_actor(job):
    prometheus, runtime = job
    prometheus.catch_up()
    before = prometheus.total('anfray_externals_total{device="Ascend:0"}')
    os.kill(runtime.devices[1].pid, signal.SIGKILL)
    assert np.array_equal(relay(X, 5), X + 5)
    assert_agree(prometheus, runtime)
    assert prometheus.total('anfray_externals_total{device="Ascend:0"}') >= before + 5
    assert prometheus.values('anfray_restarts_total{member="Ascend:0"}') == [1]
    assert prometheus.values("anfray_recoveries_total") == [1]
    assert prometheus.total("anfray_restarts_total") == 1
    assert prometheus.total("resets(anfray_externals_total[1h])") == 0


def test_every_query_of_the_dashboard_has_an_answer(job):
    prometheus, _ = job
    prometheus.catch_up()
    dashboard = json.loads(DASHBOARD.read_text())
    chosen = {"__rate_interval": "5m"}
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"], chosen)).groups()
        [chosen[variable["name"]]] = prometheus.ask(f"label/{label}/values", **{"match[]": series})
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert [query for query in queries if not np.isfinite(prometheus.values(filled(query, chosen))).any()] == []


def filled(query, variables):
    return re.sub(r"\$(\w+)", lambda match: variables[match[1]], query)


def test_the_rules_the_dashboard_and_the_manual_name_the_metrics_that_exist(job):
    prometheus, _ = job

    def names(text):
        return {re.sub("_(bucket|count|sum)$", "", name) for name in re.findall(r"\banfray_\w+", text)}

    served = names(" ".join(prometheus.ask("label/__name__/values")))
    manual = re.findall(r"^\| `anfray_\w+", (ROOT / "docs/guides/operating.md").read_text(), re.MULTILINE)
    assert names(ALERTS.read_text()) <= served == names(DASHBOARD.read_text()) == names(" ".join(manual))
    eventually(lambda: {rule["health"] for rule in prometheus.ask("rules")["groups"][0]["rules"]} == {"ok"})


def test_promtool_passes_the_metrics(job):
    prometheus, runtime = job
    page = prometheus.get(f"http://127.0.0.1:{runtime.metrics_port}/metrics").text
    assert 'anfray_externals_total{device="CPU:0"}' in page
    run(program("promtool"), "check", "metrics", input=page)


def test_promtool_passes_a_test_of_every_rule():
    cases = ROOT / "tests/operate/alerts_test.yaml"
    run(program("promtool"), "test", "rules", cases)
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == set(
        re.findall(r"alert: (\w+)", ALERTS.read_text())
    )
