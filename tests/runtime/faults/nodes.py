"""A Ray cluster of a head and two worker nodes on this machine, and ways to harm it."""

import contextlib
import os
import signal
import tempfile
import time
from unittest import mock

import psutil

DEVICES = [{"kind": "CPU", "resources": {"rack_a": 1}}, {"kind": "CPU", "resources": {"rack_b": 1}}]
RAY_CONFIG = {
    # A node that refuses connections is declared dead sooner, but not while it starts, when it refuses them too.
    "health_check_period_ms": 500,
    "health_check_initial_delay_ms": 25_000,
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
}


def is_on_loopback():
    """A cluster of Ray's own asks metadata addresses where it is, except under scripts/on-loopback."""
    return os.path.exists(os.path.expanduser("~/ray_bootstrap_config.yaml"))


class Nodes:
    def __init__(self, cluster):
        self.cluster, self.address = cluster, cluster.address
        self._racks = {"rack_a": [], "rack_b": []}
        for rack in self._racks:
            self.add(rack)

    def add(self, rack):
        """Ray allows this only on the main thread, so a spare node is added before the kill that needs it."""
        for tries_left in (2, 1, 0):
            try:
                return self._racks[rack].append(self.cluster.add_node(num_cpus=1, resources={rack: 8}))
            except Exception as error:  # A raylet gives its agents 15 seconds to start, however busy the machine is.
                if not tries_left or "timed out during startup" not in str(error):
                    raise

    def kill(self, rack):
        """Every process of the rack's oldest node at once, as in a power cut."""
        node = self._racks[rack].pop(0)
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        for process in (raylet, *raylet.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.cluster.remove_node(node, allow_graceful=False)


@contextlib.contextmanager
def three_nodes():
    from ray.cluster_utils import Cluster

    # In a folder of its own, so that nobody else's "auto" finds this cluster.
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, RAY_TMPDIR=folder),
    ):
        head = {
            "num_cpus": 1,
            "include_dashboard": False,
            "no_monitor": True,
            "include_log_monitor": False,
            "_system_config": RAY_CONFIG,
        }
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            yield Nodes(cluster)
        finally:
            cluster.shutdown()


def member(runtime, name):
    return next(each for each in (runtime.coordinator, *runtime.devices) if each.name == name)


def kill(runtime, name, how=signal.SIGKILL):
    """Dying takes a while, in which work that was sent ahead could reach the next kill, or the end of the call."""
    process = psutil.Process(member(runtime, name).pid)
    process.send_signal(how)
    with contextlib.suppress(psutil.NoSuchProcess):
        while how == signal.SIGKILL and (not has_ended(process) or process.num_threads() > 1):
            time.sleep(0.005)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until_ended(processes, seconds=90):
    deadline = time.monotonic() + seconds
    while left := [process for process in processes if not has_ended(process)]:
        assert time.monotonic() < deadline, f"still running: {left}"
        time.sleep(0.05)
