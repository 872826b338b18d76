"""A head that is reached by SSH, and an operator's laptop, made of namespaces.

They share a network that holds only loopback. Each has its own home and /tmp/ray, and sees only its own processes,
so the `ray stop` that the launcher runs can end nobody else's.
"""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
import venv
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from outside_programs import ROOT, TOOLS, eventually, program, run, serving
from prerequisites import missing, need_module

# Runs as process 1, with the machine's folder and then a command. It stays, to reap orphans.
BOOT = """
set -e
mkdir -p /tmp/ray
mount --bind "$1/ray" /tmp/ray
mount --bind "$1/mnt" /mnt
mount --bind "$1/passwd" /etc/passwd
mount --bind -o ro "$2" "$2"
mount -t tmpfs tmpfs /run
mkdir /run/sshd
ip link set lo up
"${@:3}"
exit
"""

# `ray start` adds no node to a cluster that keeps to loopback. This is how Ray's own cluster_utils adds one.
ADD_NODES = """
import json, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

for resources in json.loads(sys.argv[1]):
    ports = dict(node_manager_port=0, min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=None)
    small = dict(num_cpus=1, object_store_memory=100 << 20, include_log_monitor=False)
    node = RayParams(gcs_address="127.0.0.1:6379", resources=resources, **ports, **small)
    Node(node, head=False, shutdown_at_exit=False, spawn_reaper=False)
"""

# A node dies unless its agents have done their imports in 15 seconds, a limit that no setting changes.
HURRY_AGENTS = """
import contextlib, os, sys, threading

def slow_down():
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, int(thread), 0)

if any(word.endswith(("/dashboard/agent.py", "/runtime_env/agent/main.py")) for word in sys.orig_argv[:3]):
    with contextlib.suppress(PermissionError):
        os.nice(-10)
    timer = threading.Timer(15, slow_down)
    timer.daemon = True
    timer.start()
"""


class Machine:
    def __init__(self, folder):
        self.folder, self.home, self.mnt = folder, folder / "home", folder / "mnt"
        for name in ("home/.ssh", "ray", "mnt", "tmp"):
            (folder / name).mkdir(parents=True)
        others = re.sub(r"^root:.*\n", "", Path("/etc/passwd").read_text(), flags=re.MULTILINE)
        (folder / "passwd").write_text(f"root:*:0:0::{self.home}:/bin/bash\n{others}")

    def booting(self, *command):
        namespaces = ["--pid", "--fork", "--kill-child", "--mount", "--mount-proc"]
        return ["unshare", *namespaces, "bash", "-c", BOOT, "boot", self.folder, sys.prefix, *command]


class Site:
    def __init__(self, folder):
        self.head, self.laptop = Machine(folder / "head"), Machine(folder / "laptop")
        self.checkout = self.laptop.home / "checkout"
        for name in ("anfray", "configs", "examples", "requirements"):
            shutil.copytree(ROOT / name, self.checkout / name, ignore=shutil.ignore_patterns("out", "__pycache__"))
        for name in ("pyproject.toml", "README.md", ".gitignore"):
            shutil.copy(ROOT / name, self.checkout)
        self.key = self.laptop.home / ".ssh/id_ed25519"
        self.network = None
        # There is no package index here. The head's pip finds the dependencies met, and installs anfray alone.
        self.environment = {
            "PYTHONPATH": os.pathsep.join([sysconfig.get_path("purelib"), str(TOOLS / "jobs")]),
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # To pip, 0 turns this one on.
            "PIP_NO_COMPILE": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # As scripts/on-loopback has it.
            "RAY_raylet_start_wait_time_s": "120",
            "RAY_worker_register_timeout_seconds": "300",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray takes loopback as the node's address.
        }

    def on_laptop(self, *command, code=0):
        own = {"HOME": str(self.laptop.home), "TMPDIR": str(self.laptop.folder / "tmp"), "LC_ALL": "C.UTF-8"}
        own["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin"])
        joined = ["nsenter", f"--net={self.network}", *self.laptop.booting(*command)]
        return run(*joined, code=code, cwd=self.checkout, env=self.environment | own)

    def on_head(self, script):
        unknown_host = ["-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"]
        return self.on_laptop("ssh", *unknown_host, "root@127.0.0.1", script)

    def check_isolation(self):
        """Before anything runs `ray stop`: neither side of the SSH has this process's namespaces."""
        links = ["/proc/self/ns/pid", "/proc/self/ns/net"]
        seen = self.on_laptop("readlink", *links).split() + self.on_head(shlex.join(["readlink", *links])).split()
        assert len(seen) == 4 and len(set(seen)) == 3 and not set(seen) & set(map(os.readlink, links)), seen

    def add_nodes(self, offers):
        """More Ray nodes on the head, with these resources. They start faster without the job server."""
        command = ["env", f"PYTHONPATH={sysconfig.get_path('purelib')}", "python", "-c", ADD_NODES, json.dumps(offers)]
        self.on_head(f"{shlex.join(command)} >nodes.log 2>&1 || ! cat nodes.log")

    def prepare_head(self):
        head = self.head
        for key in (self.key, head.folder / "host_key"):
            run(program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key)
        shutil.copy(f"{self.key}.pub", head.home / ".ssh/authorized_keys")
        # The environment borrows pip and Ray from this one, which is quicker than installing them.
        commands = head.home / "anfray-venv/bin"
        venv.create(commands.parent, symlinks=True)
        for name, module in {"pip": "pip", "ray": "ray.scripts.scripts"}.items():
            (commands / name).write_text(f'#!/bin/sh\nexec {commands}/python -m {module} "$@"\n')
            (commands / name).chmod(0o755)
        [packages] = commands.parent.glob("lib/*/site-packages")
        (packages / "hurry_agents.py").write_text(HURRY_AGENTS)
        (packages / "hurry_agents.pth").write_text("import hurry_agents\n")
        exports = [f"export {name}={shlex.quote(value)}\n" for name, value in self.environment.items()]
        (head.home / ".bashrc").write_text("".join(exports))
        (head.folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1\nHostKey {head.folder}/host_key\nPasswordAuthentication no\nStrictModes no\n"
        )


@contextmanager
def open_site(folder):
    """With sshd listening on the head, and anfray not installed there."""
    if os.geteuid():
        missing("root, to make namespaces")
    need_module("ray")
    if not find_spec("aiohttp") and not (TOOLS / "jobs").exists():
        missing("Ray's job server: `make tools`")
    for name in ("ip", "nsenter", "rsync", "ssh", "unshare"):
        program(name)
    site, log = Site(folder), folder / "sshd.log"
    site.prepare_head()
    sshd = [program("sshd"), "-D", "-e", "-f", site.head.folder / "sshd_config"]
    with serving("unshare", "--net", *site.head.booting(*sshd), log=log) as process:
        eventually(lambda: "Server listening" in log.read_text())
        site.network = f"/proc/{process.pid}/ns/net"
        yield site
