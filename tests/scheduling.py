"""The order in which the test files run, and which of them share one local Ray."""

import os
import sys

# With these first, no process is left to run a long file alone at the end.
SLOWEST = (
    "tests/operate/test_cluster_jobs.py",
    "tests/runtime/faults/",
    "tests/test_manual.py",
    "tests/pipeline/test_command_line.py",
    "tests/runtime/test_ray_sessions.py",
    "tests/test_install.py",
    "tests/test_gpt2.py",
    "tests/test_examples.py",
    "tests/test_workloads.py",
    "tests/operate/",
    "tests/pipeline/test_resuming.py",
    "tests/generated/",
    "tests/gpu/test_gpu_emulated.py",
    "tests/language/test_container_sequences.py",
)
# Ray takes seconds to start and to stop. These files run in a row, and their runtimes start only actors.
SHARING_RAY = (
    "tests/runtime/calls/",
    "tests/spread/",
    "tests/outline/test_any_function.py",
    "tests/pipeline/test_device_files.py",
    "tests/numpy_functions/test_library_calls.py",
    "tests/language/test_hard_cases.py",
    "tests/language/test_callers_objects.py",
    "tests/language/test_growing_lists.py",
    "tests/language/test_reports.py",
    "tests/gradients/test_gradient_devices.py",
    "tests/devices/test_ascend_programs.py",
    "tests/saved/test_saved_elsewhere.py",
)
# The folders of the remaining long files, so that the run ends on short ones.
SLOW = (
    "tests/numpy_functions/",
    "tests/gradients/",
    "tests/language/",
    "tests/kernels/",
    "tests/cpu/",
    "tests/outline/",
)


def place_of(item):
    groups = (*SLOWEST, *SHARING_RAY, *SLOW, "")
    return next(place for place, start in enumerate(groups) if item.nodeid.startswith(start))


def _inherited():
    """What actors get from the process that started their Ray."""
    return os.getcwd(), {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


def _local_session():
    """Or None if this process runs no Ray of its own. Asking imports nothing."""
    module = sys.modules.get("anfray.runtime.cluster.session")
    return module.SESSION if module and module.SESSION.started_here else None


class KeptRay:
    """Counts as one more user of a local Ray that a runtime has started, so that it outlives that runtime."""

    def __init__(self):
        self.is_wanted = False
        self._session = self._started_with = None

    def around(self, start):
        """Wraps `Runtime.start`."""

        def start_and_keep(runtime):
            if runtime._ray is not None and _inherited() != self._started_with:
                self.release()
            was_running = _local_session()
            started = start(runtime)
            if self.is_wanted and not was_running and (session := _local_session()):
                session.join("local")
                self._session, self._started_with = session, _inherited()
            return started

        return start_and_keep

    def release(self):
        session, self._session = self._session, None
        if session is not None:
            session.leave()
