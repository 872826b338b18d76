"""Nodes that can reach each other only through a network, which can fail without a word."""

import os
import secrets
import subprocess
import sys
import tempfile

import pytest
from prerequisites import missing, need_program

from faults.nodes import is_on_loopback


@pytest.mark.timeout(500)
def test_a_call_survives_a_cut_cable_between_network_namespaces():
    need_program("ip")
    if not is_on_loopback() or os.geteuid():
        missing("scripts/on-loopback, and root")
    namespaces = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:
        for_ray = {"RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        environment = {**os.environ, **for_ray, "PYTHONPATH": os.pathsep.join(sys.path)}
        del environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # It would keep every node to its own loopback.
        command = [*namespaces, sys.executable, "-m", "faults.namespaces"]
        ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=480)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "networks: 3\n" in ended.stdout and "networks: 2 recoveries: 1\n" in ended.stdout
