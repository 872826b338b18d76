"""A program's digest follows what it computes, and nothing else."""

import os
import subprocess
import sys

SCRIPT = """
import anfray as af, numpy as np
from anfray.vm.digest import digest

def depth(n):
    return 0 if n < 2 else 1 + depth(n // 2)

def make(rate, device):
    def work(a, x, rng):
        history = []
        while x.sum() < 100:
            with af.on(device):
                x = np.linalg.solve(a, x) * np.add.reduceat(x, [0])[0] + rng.random()
            history.append((x.max(), "step"))
        return x + 0.5 if rate else x + 0.25, history, depth(len(history))
    return work

for rate, device in (("yes", "CPU:1"), ("yes", "CPU:1"), ("", "CPU:1"), ("yes", "CPU:2")):
    args = np.eye(3), np.ones(3), np.random.default_rng(0)
    print(digest(af.jit(make(rate, device))._prepare(args, {}, ()).program))
"""


def test_it_is_the_same_in_another_process_and_file_and_differs_with_the_work(tmp_path):
    def digests(seed):
        path = tmp_path / f"script_{seed}.py"
        path.write_text("# A comment.\n" * seed + SCRIPT)
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        return subprocess.check_output([sys.executable, path], env=environment, text=True).split()

    first, again, other_constant, other_device = found = digests(1)
    assert digests(2) == found
    assert first == again
    assert len({first, other_constant, other_device}) == 3
