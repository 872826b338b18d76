"""What Helm alone can tell of the chart."""

import json
import os
import re
import shlex
import tomllib

import pytest
import yaml
from outside_programs import CHART, ROOT, helm, render, run

from anfray.runtime.cluster.placement import Node, choose_nodes
from anfray.runtime.specs import read_devices

EVERYTHING = yaml.safe_load((ROOT / "tests/operate/every_value.yaml").read_text())


@pytest.mark.parametrize(
    "values", [{}, EVERYTHING, EVERYTHING | {"kind": "RayCluster"}], ids=["plain", "job", "cluster"]
)
def test_lint(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=values)


@pytest.mark.parametrize(
    "setting",
    [
        "kind=Job",
        "worker.cpu.replicas=1",
        "workers.tpu.replicas=1",
        "workers.cpu.replicas=0",
        "workers.gpu.replicas=-1",
        "workers.gpu.replicas=two",
        "head.resources.limits.memory=4GB",
        "image.repository=anfray:1",
        "image.pullPolicy=always",
        "rayVersion=2.51.0",
        "auth.enabled=false",
        "metrics.port=8265",
        "metrics.podMonitor.interval=15",
        "volumes.data.size=10",
        "pipeline.set={tol}",
        "pipeline.file=../other.yaml",
        r"pipeline.files.run\.sh=true",
        r"pipeline.files.data/a\.csv=text",
        "pipeline.files.solver.py=text",
    ],
)
def test_the_schema_refuses(setting):
    assert "specifications of the schema" in helm("template", "demo", CHART, "--set", setting, code=1)


def test_mistakes_that_no_schema_can_see():
    assert "has only a.py" in helm("template", "demo", CHART, values={"pipeline": {"files": {"a.py": ""}}}, code=1)
    for name in ("a" * 48, "1st", "v1.2"):
        assert "KubeRay needs a release name" in helm("template", name, CHART, code=1)


def test_files_and_settings_stay_text(tmp_path):
    awkward = 'it\'s "$(touch made)" `touch made` \\ {{ .Values }} <no value> größe\n---\n\t# \n\n'
    files, settings = {"pipeline.yaml": awkward, "1": "1", "empty.py": ""}, [f"note={awkward}", "--ray=none"]
    data = render({"pipeline": {"files": files, "set": settings}})["ConfigMap", "demo-pipeline"]["data"]
    script = data.pop("run.sh")
    assert data == files
    (tmp_path / "anfray").write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    (tmp_path / "anfray").chmod(0o755)
    shown = run("sh", "-c", script, "run.sh", "--json", cwd=tmp_path, env={"PATH": f"{tmp_path}:{os.defpath}"})
    assert shown.split("\0")[-4:-1] == [*(f"--set={each}" for each in settings), "--json"]
    assert os.listdir(tmp_path) == ["anfray"]


def test_each_worker_pod_offers_what_one_device_asks_for():
    resources = render(EVERYTHING)
    groups = resources["RayJob", "demo"]["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    words = shlex.split(resources["ConfigMap", "demo-pipeline"]["data"]["run.sh"])
    devices = json.loads(next(word for word in words if "runtime.devices" in word).split("=", 2)[2])
    offers = [(group["groupName"], *group["resources"]) for group in groups for _ in range(group["replicas"])]
    assert [(device["kind"].lower(), *device["resources"]) for device in devices] == offers
    assert [name for name, _ in offers] == ["ascend", "cpu", "cpu", "cpu", "gpu", "gpu"]


@pytest.mark.parametrize("replicas", [2, 3, 7])
def test_with_its_defaults_a_job_outlives_all_but_one_worker_pod(replicas):
    resources = render({"workers": {"cpu": {"replicas": replicas}}})
    job = resources["RayJob", "demo"]["spec"]
    (group,) = job["rayClusterSpec"]["workerGroupSpecs"]
    words = shlex.split(resources["ConfigMap", "demo-pipeline"]["data"]["run.sh"])
    settings = dict(word.split("=", 2)[1:] for word in words if word.startswith("--set="))
    specs = read_devices(json.loads(settings["runtime.devices"]))
    offer = {"CPU": 2} | {name: int(amount) for name, amount in group["resources"].items()}

    def places(pods):
        return choose_nodes(specs, {"head": Node({})} | {pod: Node(offer) for pod in pods}, "head", ())

    assert sorted(places(list("abcdefg"[:replicas]))) == list("abcdefg"[:replicas])
    assert places(["a"]) == ["a"] * replicas
    kept_for = {each["key"]: each["tolerationSeconds"] for each in group["template"]["spec"]["tolerations"]}
    assert kept_for["node.kubernetes.io/unreachable"] < 300 < int(settings["runtime.start_timeout"])
    assert job["backoffLimit"] > 0


def test_selectors_and_ports_find_their_pods():
    resources = render(EVERYTHING)
    job = resources["RayJob", "demo"]["spec"]
    head = job["rayClusterSpec"]["headGroupSpec"]["template"]
    pods = [
        head,
        job["submitterPodTemplate"],
        *(each["template"] for each in job["rayClusterSpec"]["workerGroupSpecs"]),
    ]

    def selected(labels):
        return [pod for pod in pods if labels.items() <= pod["metadata"]["labels"].items()]

    service, monitor = resources["Service", "demo-metrics"]["spec"], resources["PodMonitor", "demo"]["spec"]
    policy = resources["NetworkPolicy", "demo"]["spec"]
    assert selected(service["selector"]) == selected(monitor["selector"]["matchLabels"]) == [head]
    assert selected(policy["podSelector"]["matchLabels"]) == pods
    ports = {port["name"]: port["containerPort"] for port in head["spec"]["containers"][0]["ports"]}
    assert ports[service["ports"][0]["targetPort"]] == ports[monitor["podMetricsEndpoints"][0]["port"]] == 9100
    assert [rule["ports"] for rule in policy["ingress"][1:]] == [[{"port": ports["dashboard"]}], [{"port": 9100}]]
    assert "metrics_port=9100" in resources["ConfigMap", "demo-pipeline"]["data"]["run.sh"]


def test_the_head_keeps_its_cache_on_a_claim():
    resources = render({"kind": "RayCluster", "volumes": {"cache": {"enabled": True}}})
    head = resources["RayCluster", "demo"]["spec"]["headGroupSpec"]["template"]["spec"]
    (container,) = head["containers"]
    mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    folder = next(each["value"] for each in container["env"] if each["name"] == "ANFRAY_CACHE_DIR")
    claim = next(each["persistentVolumeClaim"] for each in head["volumes"] if each["name"] == mounts[folder])
    assert ("PersistentVolumeClaim", claim["claimName"]) in resources


def test_an_empty_list_of_peers_admits_nobody():
    policy = render({"networkPolicy": {"jobClients": [], "scrapers": []}})["NetworkPolicy", "demo"]["spec"]
    assert policy["ingress"] == [{"from": [{"podSelector": policy["podSelector"]}]}]


def test_the_chart_agrees_with_the_image():
    chart, values = (yaml.safe_load((CHART / name).read_text()) for name in ("Chart.yaml", "values.yaml"))
    assert chart["appVersion"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert f"ray=={values['rayVersion']}" in (ROOT / "requirements/dev.txt").read_text().split()
    user = re.search(r"^USER (\d+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1]
    assert int(user) == values["podSecurityContext"]["runAsUser"]
