"""by_hand.c, built for this machine with its C compiler."""

import ctypes
import os
import platform
import subprocess
import tempfile
from ctypes import c_double, c_long
from pathlib import Path

import numpy as np

FLAGS = ["-O3", "-march=native", "-fno-trapping-math", "-fno-math-errno", "-fopenmp", "-shared", "-fPIC"]
if platform.machine() == "x86_64":
    FLAGS.append("-mprefer-vector-width=512")

inputs = tuple


def _build():
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "by_hand.so")
        command = [os.environ.get("CC", "cc"), *FLAGS, Path(__file__).with_suffix(".c"), "-o", built, "-lm"]
        try:
            subprocess.run(command, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise ImportError("no C compiler with OpenMP") from error
        return ctypes.CDLL(str(built))


_library = _build()


def collatz(limit):
    return _library.collatz(c_long(limit))


def adaptive_ode(y, t_end, tol):
    out = np.empty_like(y)
    return out, _library.adaptive_ode(y.ctypes, out.ctypes, c_double(t_end), c_double(tol))


def conjugate_gradient(a, b, tol):
    out = np.empty_like(b)
    return out, _library.conjugate_gradient(a.ctypes, b.ctypes, out.ctypes, c_long(len(b)), c_double(tol))


def heat(u, tol):
    out = np.empty_like(u)
    return out, _library.heat(u.ctypes, out.ctypes, c_long(len(u)), c_double(tol))


def gelu_softmax(x):
    out = np.empty_like(x)
    _library.gelu_softmax(x.ctypes, out.ctypes, *map(c_long, x.shape))
    return out


def versions():
    return {f.__name__: f for f in (collatz, adaptive_ode, conjugate_gradient, heat, gelu_softmax)}
