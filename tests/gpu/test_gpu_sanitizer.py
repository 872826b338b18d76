"""On a card: compute-sanitizer finds nothing in the workloads. Run as a script, this is what it watches."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from array_programs import CASES, whole
from prerequisites import need_program

import anfray as af
from benchmarks.cases import check, resized

# Each at two sizes, for constant and run-time dimensions, and for many blocks and one.
FACTORS = {
    "collatz": (0.002,),
    "quadrature": (0.01,),
    "adaptive_ode": (0.01,),
    "conjugate_gradient": (0.25, 0.02),
    "heat": (0.04, 0.002),
    "gelu_softmax": (0.1, 0.001),
    "tree_network": (0.02, 0.005),
}


@pytest.mark.gpu
@pytest.mark.not_emulated("compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_the_workloads_are_clean(tool):
    command = [need_program("compute-sanitizer"), "--tool", tool, "--error-exitcode", "9", sys.executable, __file__]
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": paths}, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[:5000] + done.stderr
    assert "all agree" in done.stdout and ("SUMMARY: 0 errors" in done.stdout or "SUMMARY: 0 hazards" in done.stdout)


if __name__ == "__main__":
    import cupy

    cupy.cuda.set_allocator(None)  # In a pool, a stray access would land in a neighbour and go unseen.
    for name, factors in FACTORS.items():
        compiled = af.jit(resized(name, factors[0])[0], target="GPU", strict=True)
        for factor in factors:
            function, args = resized(name, factor)
            check(name, compiled(*args), function(*args))
    for name, x in ("ordered", whole((2, 17_000))), ("picked", whole((150, 200), top=3)):  # Long sums, and long runs.
        function = CASES[name][0]
        check(name, af.jit(function, target="GPU", strict=True)(x), function(x))
    print("all agree")
