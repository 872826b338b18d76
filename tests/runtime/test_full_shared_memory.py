"""Shared memory that runs out after Ray has started kills nobody."""

import subprocess
import sys

from prerequisites import missing, need_program

PROGRAM = """
import subprocess
import numpy as np
import anfray as af
from anfray.runtime.cluster.object_store import check_room_for

def mount(options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", "/dev/shm"], check=True)

def double(x, y):
    x *= 2
    print(end="")
    return x.sum() + y.sum()

mount("size=1t")
with af.Runtime(["CPU"]) as rt:
    check_room_for(ones := np.ones(4_000_000))
    mount("remount,size=16m")
    held, weight = rt.put(ones, "CPU"), af.Parameter(ones)
    held += 1
    print(af.jit(double)(held, ones), af.jit(double)(weight, held))
    try:
        check_room_for({"values": [ones]})
    except MemoryError as error:
        print(error)
"""
# In a mount namespace of its own, so that the machine's /dev/shm is left alone.
ISOLATED = "--map-root-user", "--mount", "--propagation=private"


def test_arrays_are_put_and_written_all_the_same(tmp_path):
    unshare = need_program("unshare")
    if subprocess.run([unshare, *ISOLATED, "mount", "-t", "tmpfs", "tmpfs", tmp_path], check=False).returncode:
        missing("the right to make a mount namespace")
    (tmp_path / "program.py").write_text(PROGRAM)
    command = unshare, *ISOLATED, sys.executable, tmp_path / "program.py"
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "20000000.0 24000000.0\n" in done.stdout
    assert "bytes of /dev/shm" in done.stdout
