"""The commands of docs/guides/operating.md, and the chart's job, on a cluster that Ray's launcher starts over SSH."""

import json
import runpy
import secrets
import shlex
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from machines import open_site
from outside_programs import CHART, ROOT, render

pytestmark = pytest.mark.timeout(600)

CLUSTER = "configs/ray-cluster.yaml"
SUBMIT_JOB = ("ray", "job", "submit", "--address", "http://127.0.0.1:8265")
DIVIDES_BY_ZERO = {
    "fails.py": "def ratio(n):\n    return 1 // n\n",
    "fails.yaml": "version: 1\ninputs: {n: 0}\noutputs: {y: y.json}\n"
    "stages: [{name: ratio, call: 'fails.py:ratio', args: [n], returns: [y]}]\n",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with open_site(tmp_path_factory.mktemp("site")) as site:
        cluster = site.checkout / CLUSTER
        text = cluster.read_text().replace("HEAD_ADDRESS", "127.0.0.1").replace("USER", "root")
        # The launcher shares SSH connections through a socket in /tmp that is named after the cluster. With a name in
        # common, its `ray stop` could travel down another cluster's connection, and so out of the namespaces.
        cluster.write_text(text.replace("cluster_name: anfray", f"cluster_name: test-{secrets.token_hex(8)}"))
        site.check_isolation()
        site.on_laptop("ray", "up", "--yes", CLUSTER)
        yield site


def assert_solved(x):
    a, b = np.load(ROOT / "configs/data/a.npy"), np.loadtxt(ROOT / "configs/data/b.csv", skiprows=1)
    np.testing.assert_allclose(np.load(x), np.linalg.solve(a, b), atol=1e-8)


def test_ray_submit(site):
    shown = site.on_laptop(
        "ray", "submit", CLUSTER, "examples/submit.py", "--", "solve.yaml", "--set", "outputs.x=y.npy"
    )
    assert "Transfers:" in shown and "exit code 0" in shown
    site.on_laptop("ray", "rsync-down", CLUSTER, "~/anfray-outputs/", "results")
    assert_solved(site.checkout / "results/y.npy")
    assert json.loads((site.checkout / "results/out/residual.json").read_text()) < 1e-8


def test_ray_submit_of_a_failing_pipeline(site):
    for name, text in DIVIDES_BY_ZERO.items():
        (site.checkout / "configs" / name).write_text(text)
    site.on_laptop("ray", "rsync-up", CLUSTER)
    shown = site.on_laptop("ray", "submit", CLUSTER, "examples/submit.py", "--", "fails.yaml", code=1)
    assert "ZeroDivisionError" in shown and "anfray ended with exit code 1" in shown
    assert not (site.head.home / "anfray-outputs/y.json").exists()


def test_ray_job_submit_through_a_tunnel(site):
    shutil.copytree(site.checkout / "configs", site.checkout / "mine")
    (site.checkout / "mine/solve.yaml").rename(site.checkout / "mine/mine.yaml")  # The head has never seen this one.
    script = f"""
    ray dashboard --port 8266 {CLUSTER} >tunnel.log 2>&1 &  # The head's own 8265 is on this network too.
    until ss --listening --tcp --numeric | grep -q ':8266 '; do
      kill -0 $! || {{ cat tunnel.log; exit 1; }}
      sleep 0.2
    done
    ray job submit --address http://127.0.0.1:8266 --working-dir mine -- \\
      anfray run mine.yaml --ray auto --output-dir '~/anfray-outputs/job'
    """
    site.on_laptop("bash", "-c", script)
    assert_solved(site.head.home / "anfray-outputs/job/out/x.npy")


def test_ray_job_submit_of_a_failing_pipeline(site):
    job = shlex.split("anfray run solve.yaml --ray auto --set a=absent.npy")
    shown = site.on_laptop(*SUBMIT_JOB, "--working-dir", "configs", "--", *job, code=1)
    assert "there is no file" in shown and "failed with exit code 2" in shown


def mount_config_map(resources, site):
    """As the kubelet lays one out: each name is a link into a hidden folder, which an update replaces."""
    folder = site.head.mnt / "pipeline"
    for link in filter(Path.is_symlink, list(folder.iterdir())):
        link.unlink()
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    (folder / "..data").symlink_to(version.name)
    for name, text in resources["ConfigMap", "demo-pipeline"]["data"].items():
        (version / name).write_text(text)
        (folder / name).symlink_to(f"..data/{name}")


OWN_PIPELINE = {
    "kind": "RayCluster",
    "pipeline": {
        "file": "pagerank.yaml",
        "files": {name: (ROOT / "configs" / name).read_text() for name in ("pagerank.yaml", "pagerank.py")},
        "set": ["links=/mnt/data/it's $HOME.csv"],
    },
    "workers": {"cpu": {"replicas": 1}, "ascend": {"replicas": 1}},
}


@pytest.fixture(scope="module")
def data_volume(site):
    """The cluster gains a node for each worker pod, with the resources that KubeRay would give it."""
    cluster = render(OWN_PIPELINE | {"workers": {"ascend": {"replicas": 1}}})["RayCluster", "demo"]["spec"]
    for name in ("pipeline", "data"):
        (site.head.mnt / name).mkdir()
    groups = cluster["workerGroupSpecs"]
    offers = [
        {name: int(n) for name, n in each["resources"].items()} for each in groups for _ in range(each["replicas"])
    ]
    site.on_head("mount --bind -o ro /mnt/pipeline /mnt/pipeline")
    site.add_nodes(offers)
    return site.head.mnt / "data"


def test_the_charts_job_runs_its_example(site, data_volume):
    resources = render({"pipeline": {"set": ["terms=1000"]}})
    mount_config_map(resources, site)
    site.on_laptop("bash", "-c", f"{shlex.join(SUBMIT_JOB)} -- {resources['RayJob', 'demo']['spec']['entrypoint']}")
    series = runpy.run_path(CHART / "example/series.py")
    for name in ("leibniz", "basel"):
        assert json.loads((data_volume / f"out/{name}.json").read_text()) == series[name](1000)
    assert 'anfray_externals_total{device="CPU:1"} 1.0' in (data_volume / "metrics.prom").read_text()


def test_the_charts_standing_cluster_runs_a_pipeline_of_ones_own(site, data_volume):
    mount_config_map(render(OWN_PIPELINE), site)
    links = shutil.copy(ROOT / "configs/data/links.csv", data_volume / "it's $HOME.csv")
    site.on_head("sh /mnt/pipeline/run.sh")
    stages = runpy.run_path(ROOT / "configs/pagerank.py")
    chances, start = stages["transitions"](np.loadtxt(links, np.int64, delimiter=",", skiprows=1), 8)
    rank, _ = stages["iterate"](chances, start, 0.85, 1e-6)
    np.testing.assert_allclose(np.loadtxt(data_volume / "out/rank.csv"), rank, rtol=1e-4)
    assert 'anfray_externals_total{device="Ascend:0"} 1.0' in (data_volume / "metrics.prom").read_text()


def test_ray_down(site):
    """Last, since it ends the cluster."""
    head_is_up = "ss --listening --tcp --numeric | grep -q ':6379 '"
    site.on_head(head_is_up)
    site.on_laptop("ray", "down", "--yes", CLUSTER)
    site.on_head(f"! {head_is_up}")
