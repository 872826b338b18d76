"""The chart against a real kube-apiserver and etcd. There is no operator and no kubelet, so nothing starts."""

import os
import secrets
from pathlib import Path

import pytest
import requests
import yaml
from outside_programs import CHART, ROOT, eventually, free_port, helm, program, render, run, serving
from prerequisites import missing

EVERYTHING = yaml.safe_load((ROOT / "tests/operate/every_value.yaml").read_text())


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def listed(item):
    return {"type": "array", "items": item}


TEXT = {"type": "string"}
TEXTS = {"type": "object", "additionalProperties": TEXT}
RULE = {
    "type": "object",
    "properties": {"alert": TEXT, "expr": TEXT, "for": TEXT, "labels": TEXTS, "annotations": TEXTS},
}
# Stand-ins for the Prometheus Operator's definitions, with only the fields that the chart sets.
MONITORING = {
    "PodMonitor": closed(
        selector=closed(matchLabels=TEXTS), podMetricsEndpoints=listed(closed(port=TEXT, interval=TEXT))
    ),
    "PrometheusRule": closed(groups=listed(closed(name=TEXT, rules=listed(RULE)))),
}


def definitions():
    folder = os.environ.get("KUBERAY_CRDS")
    files = [Path(folder or "", f"ray.io_{plural}.yaml") for plural in ("rayclusters", "rayjobs")]
    if not folder or not all(map(os.path.exists, files)):
        missing("KUBERAY_CRDS, a folder with KubeRay's ray.io_rayclusters.yaml and ray.io_rayjobs.yaml")
    texts = [file.read_text() for file in files]
    for kind, spec in MONITORING.items():
        group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": closed(spec=spec)}}
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [version],
            },
        }
        texts.append(yaml.safe_dump(definition))
    return texts


class Api(requests.Session):
    def __init__(self, folder):
        super().__init__()
        self.port, self.token, self.config = free_port(), secrets.token_hex(), folder / "kubeconfig"
        self.trust_env, self.verify = False, str(folder / "apiserver.crt")
        self.headers["Authorization"] = f"Bearer {self.token}"
        self.address = f"https://127.0.0.1:{self.port}"
        config = {
            "clusters": [{"name": "test", "cluster": {"server": self.address, "certificate-authority": self.verify}}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.write_text(yaml.safe_dump(config))
        self.config.chmod(0o600)

    def collection(self, version, kind):
        plural = f"{kind.lower()}s".replace("policys", "policies")
        return f"{self.address}/{'api' if version == 'v1' else 'apis'}/{version}/namespaces/default/{plural}"

    def names(self, version, kind):
        return [item["metadata"]["name"] for item in self.get(self.collection(version, kind)).json()["items"]]

    def objection(self, resource):
        """Why it would not be created, or the warning that it would get, or None."""
        options = {"dryRun": "All", "fieldValidation": "Strict"}
        reply = self.post(self.collection(resource["apiVersion"], resource["kind"]), json=resource, params=options)
        return reply.headers.get("Warning") if reply.ok else reply.json()["message"]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    etcd, server, texts = program("etcd"), program("kube-apiserver"), definitions()
    folder = tmp_path_factory.mktemp("kubernetes")
    api, store, key = Api(folder), f"http://127.0.0.1:{free_port()}", folder / "accounts.key"
    (folder / "tokens.csv").write_text(f"{api.token},test,1,system:masters\n")
    run(program("openssl"), "genrsa", "-out", key, "2048")
    etcd_options = [f"--data-dir={folder}/etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    server_options = [
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # It refuses a loopback address.
        f"--secure-port={api.port}",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--disable-admission-plugins=ServiceAccount",  # No controller makes the default account.
    ]
    with (
        serving(etcd, *etcd_options, f"--listen-peer-urls=http://127.0.0.1:{free_port()}", log=folder / "etcd.log"),
        serving(server, *server_options, log=folder / "server.log"),
    ):
        eventually(lambda: api.get(f"{api.address}/readyz").ok)
        for text in texts:
            where = f"{api.address}/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            reply = api.post(where, text.encode(), headers={"Content-Type": "application/yaml"})
            assert reply.ok, reply.text
        restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
        as_patch = {"Content-Type": "application/merge-patch+json"}
        eventually(lambda: api.patch(f"{api.address}/api/v1/namespaces/default", json=restricted, headers=as_patch).ok)
        eventually(lambda: api.get(api.collection("monitoring.coreos.com/v1", "PrometheusRule")).ok)
        yield api


def pods_of(resource):
    """KubeRay's definitions check only the shape of a template. As a pod it meets all of Kubernetes's own checks."""
    cluster = resource["spec"].get("rayClusterSpec", resource["spec"])
    templates = [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
    templates += filter(None, [resource["spec"].get("submitterPodTemplate")])
    return [
        each | {"apiVersion": "v1", "kind": "Pod", "metadata": each["metadata"] | {"name": "pod"}} for each in templates
    ]


@pytest.mark.parametrize("kind", ["RayJob", "RayCluster"])
@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_every_resource_and_pod_is_accepted(api, kind, values):
    resources = render(values | {"kind": kind})
    assert len(resources) == (10 if values else 5)
    for resource in [*resources.values(), *pods_of(resources[kind, "demo"])]:
        assert api.objection(resource) is None, resource["kind"]


def test_the_server_is_strict(api):
    job = render({"podSecurityContext": {"runAsNonRoot": False}})["RayJob", "demo"]
    assert "violates PodSecurity" in api.objection(pods_of(job)[0])
    job["spec"]["rayClusterSpec"]["authOptions"]["mod"] = "token"
    assert 'unknown field "spec.rayClusterSpec.authOptions.mod"' in api.objection(job)


def test_installing_again_keeps_the_data(api):
    claims = []
    for _ in range(2):
        assert "get rayjob again" in helm("install", "again", CHART, "--kubeconfig", api.config)
        assert api.names("ray.io/v1", "RayJob") == ["again"]
        helm("uninstall", "again", "--kubeconfig", api.config)
        assert api.names("ray.io/v1", "RayJob") == []
        claims.append(api.get(f"{api.collection('v1', 'PersistentVolumeClaim')}/again-data").json()["metadata"])
    assert claims[0]["uid"] == claims[1]["uid"] and "deletionTimestamp" not in claims[1]
