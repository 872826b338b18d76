"""Builds and loads the emulated card, and kernels for it. The modules beside this one give it CUDA's interfaces."""

import ctypes
import functools
import os
import re
import subprocess
import tempfile
from pathlib import Path

from anfray.backends import cache

HERE = Path(__file__).parent
PROCESSORS = int(os.environ.get("EMULATED_PROCESSORS", "3"))
BLOCKS_PER_PROCESSOR = 2
MEMORY_BYTES = 8 << 30
ARRAYS = ("dead", "part_slots")  # The variables that a kernel also reads as it does arrays.

# The fortified longjmp refuses to change stacks.
_COMPILER = ("g++", "-std=c++17", "-shared", "-fPIC", "-w", "-U_FORTIFY_SOURCE", "-Wl,-Bsymbolic", "-xc++", "-")
_FOR_KERNELS = ("-O1", "-nostdinc++", "-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing", "-includedialect.h")
# In the words of the functions that hold them.
_INSTRUCTIONS = {
    "atom.add.release.gpu.u32": "old = arrive(counter, amount);",
    "ld.acquire.gpu.u32": "value = poll_counter(counter);",
    "mov.u64": "now = read_clock();",
    "cvt.f32.f16": "result = __builtin_bit_cast(_Float16, x);",
    "cvt.rn.f16.f32": "result = __builtin_bit_cast(f16, (_Float16)x);",
    "cvt.rn.f16.f64": "result = __builtin_bit_cast(f16, (_Float16)x);",
    "min.NaN.f32": "x = x != x || y != y ? NAN : x < y || (x == y && __builtin_signbit(x)) ? x : y;",
    "max.NaN.f32": "x = x != x || y != y ? NAN : x > y || (x == y && __builtin_signbit(y)) ? x : y;",
}
_EXPORTS = """
void enter(const void* parameter) { program(*(const %(type)s*)parameter); }
Kernel kernel = {sizeof(%(type)s), enter, __start_shared, __stop_shared};
"""


def _build(source, *options):
    with tempfile.TemporaryDirectory() as folder:
        command = [*_COMPILER, *options, f"-I{HERE}", "-o", built := Path(folder, "built.so")]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(done.stderr[:4000])
        return built.read_bytes()


def build_kernel(source, architecture):
    source = re.sub(r'asm(?: volatile)?\("(\S+) .*;', lambda found: _INSTRUCTIONS[found[1]], source)
    exports = _EXPORTS % {"type": re.search(r"__grid_constant__ (\w+)", source)[1]}
    exports += "".join(f"unsigned long {name}_bytes = sizeof {name};" for name in ARRAYS if f" {name}[" in source)
    source = re.sub(r"__grid_constant__ (\w+)", r"\1&", source)
    return _build(source + exports, *_FOR_KERNELS, f"-D__CUDA_ARCH__={architecture}0")


def load(code, mode=ctypes.RTLD_LOCAL):
    """From a new path each time, so that it has variables of its own."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "loaded.so")).write_bytes(code)
        return ctypes.CDLL(str(path), mode)


def _built(name, *options):
    source = (HERE / name).read_text()
    if (code := cache.read(key := cache.key_of(source, *options))) is None:
        cache.write(key, code := _build(source, "-O2", *options))
    return code


def stand_in_for(name, **callbacks):
    """Loads libraries.cpp under this name. Whoever asks for the real library then gets it."""
    library = load(_built("libraries.cpp", f"-Wl,-soname,{name}"))
    for variable, callback in callbacks.items():
        ctypes.c_void_p.in_dll(library, variable).value = ctypes.cast(callback, ctypes.c_void_p).value


@functools.cache
def card():
    library, address, size = load(_built("card.cpp"), ctypes.RTLD_GLOBAL), ctypes.c_void_p, ctypes.c_size_t
    for function, result, *parameters in (
        (library.admit, None, address, size),
        (library.allocate, address, size),
        (library.release, None, address),
        (library.is_allocated, ctypes.c_bool, address, size),
        (library.launch, ctypes.c_char_p, address, ctypes.c_int, ctypes.c_int, address),
    ):
        function.restype, function.argtypes = result, parameters
    return library


def require_on_card(address, size):
    assert not size or card().is_allocated(address, size), f"{size} bytes at {address:#x} lie in no allocation"
