"""Settings for the whole suite. Markers and the time limit of a test are declared in pyproject.toml."""

import functools
import gc
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from scheduling import SHARING_RAY, KeptRay, place_of

EMULATOR = str(Path(__file__).parent / "gpu" / "emulator")
CANNOT_HAVE_RAY = sys.version_info >= (3, 15) and find_spec("ray") is None


def pytest_addoption(parser):
    parser.addoption("--emulate-gpu", action="store_true", help="run the GPU's tests on an emulated card (needs g++)")
    parser.addoption("--slowest-first", action="store_true", help="order the files as tests/scheduling.py does")
    parser.addoption("--code-cache", metavar="FOLDER", help="share compiled code with other runs, through this folder")


def pytest_configure(config):
    if config.getoption("emulate_gpu"):
        sys.path.insert(0, EMULATOR)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [EMULATOR, os.environ.get("PYTHONPATH")]))
        os.environ["RAY_OVERRIDE_RESOURCES"] = '{"GPU": 1}'


def pytest_collection_modifyitems(config, items):
    if config.getoption("slowest_first"):
        items.sort(key=place_of)


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory, pytestconfig):
    """No test, and no process that one starts, sees the user's compiled code or writes beside the user's logs."""
    own = tmp_path_factory.getbasetemp()
    cache = (
        pytestconfig.getoption("code_cache") or (own.parent if hasattr(pytestconfig, "workerinput") else own) / "cache"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANFRAY_CACHE_DIR", str(cache))
        patch.setenv("ANFRAY_LOG_DIR", str(tmp_path_factory.mktemp("logs")))
        patch.delenv("ANFRAY_DISABLE_JIT", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def verified_graphs():
    """Every compilation in the suite is verified after each step."""
    from anfray.driver import compiler
    from anfray.ir.verifier import verify

    passed = {}

    def after(step, graph):
        verify(graph, passed)
        if step == "erasure":  # The last.
            passed.clear()

    compiler.OBSERVERS.append(after)


@pytest.fixture(scope="session")
def kept_ray():
    from anfray.runtime.runtime import Runtime

    kept = KeptRay()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runtime, "start", kept.around(Runtime.start))
        yield kept
    kept.release()


@pytest.fixture(scope="module", autouse=True)
def between_files(request, kept_ray):
    kept_ray.is_wanted = request.node.nodeid.startswith(SHARING_RAY)
    if not kept_ray.is_wanted:
        kept_ray.release()
    # Otherwise each full collection walks every test and library loaded so far, for up to a second.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def compiled_whole(request, monkeypatch):
    """A test of compiled code would prove nothing if Python ran its function. One that means it to must say so."""
    from anfray.driver.jit import Jitted

    reasons, outline = [], Jitted._outline

    def noted(self, key, reason):
        reasons.append(str(reason))
        return outline(self, key, reason)

    monkeypatch.setattr(Jitted, "_outline", noted)
    yield
    if reasons and not request.node.get_closest_marker("with_python"):
        pytest.fail(f"left to Python: pass strict=True, or mark the test with_python\n{reasons[0]}", pytrace=False)


@functools.cache
def has_gpu():
    # Asked in another process: once CUDA has started in this one, its forked children cannot use the card.
    probe = "import cupy; assert cupy.cuda.runtime.getDeviceCount()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True, check=False).returncode == 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs CuPy and an NVIDIA GPU")
    if (marker := item.get_closest_marker("not_emulated")) and item.config.getoption("emulate_gpu"):
        pytest.skip(f"the emulated card has no {marker.args[0]}")


def skipped_if_it_needs_ray(report):
    """Ray has no release for Python 3.15. There, a test skips as it, or a process that it starts, asks for Ray."""
    if CANNOT_HAVE_RAY and report.failed:
        errors = [*re.findall(r"^E .*", report.longreprtext, re.MULTILINE), report.capstderr]
        if re.search(r"Ray is not installed|No module named 'ray'", "".join(errors)):
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, "needs Ray, which this Python cannot have")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_if_it_needs_ray((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_if_it_needs_ray((yield))
