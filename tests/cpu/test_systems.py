"""Systems other than the one that the tests run on, simulated: containers with a quota, macOS and Windows."""

import os
import subprocess
import sys

import pytest

from anfray.backends.cpu import cores, open_device


def version_1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": f"{quota}\n", f"cpu/{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, 8),
        ("0::/", {"cpu.max": "1000 100000\n"}, 1),
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": "6400000 100000\n"}, 8),
        ("0::/a:b/job", {"a:b/cpu.max": "30000 10000\n", "a:b/job/cpu.max": "500000 100000\n"}, 3),
        ("0::/job", {"other/cpu.max": "100000 100000\n"}, 8),
        ("3:cpuset:/\n2:cpu,cpuacct:/job\n0::/", version_1(".", -1) | version_1("job", 400000), 4),
        ("2:cpu,cpuacct:/docker/1f2e", version_1(".", 200000), 2),
    ],
)
def test_threads_keep_within_a_quota(tmp_path, monkeypatch, memberships, files, expected):
    for name, text in {"own": memberships + "\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    assert open_device(0).cores == expected


def run_as(platform, lacks, code, folder):
    """The libraries are imported first, since they would look for the other system's own modules."""
    pretend = f"""
import os, sys, sysconfig, numpy, typer, psutil, llvmlite.binding
sysconfig.get_config_vars()
sys.platform = {platform!r}
for name in {lacks!r}.split():
    delattr(os, name)
"""
    (script := folder / "script.py").write_text(pretend + code)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=False)


def test_without_linuxs_own_calls_a_function_runs_and_the_devices_are_listed(tmp_path):
    code = """
import anfray as af, anfray.cli
from anfray.backends.cpu import cores

cores.OWN_GROUPS /= "absent"
print(af.jit(lambda x: (x * x).sum(), strict=True)(numpy.arange(4.0)))
anfray.cli.app(["devices"])
"""
    done = run_as("darwin", "sched_getaffinity", code, tmp_path)
    assert done.stdout.startswith(f"14.0\nCPU     {os.cpu_count()} cores") and done.returncode == 0, done.stderr


def test_windows_is_told_what_it_lacks(tmp_path):
    done = run_as("win32", "sched_getaffinity register_at_fork fork sysconf", "import anfray", tmp_path)
    assert "ImportError: anfray does not run on Windows" in done.stderr and "WSL" in done.stderr


def test_free_threaded_python_is_told_what_it_lacks(tmp_path):
    done = run_as(sys.platform, "", "sys.abiflags = 't'; import anfray", tmp_path)
    assert "ImportError: anfray does not run on free-threaded Python" in done.stderr
