"""The cache, the linkers and the thread pool, as other processes and threads meet them."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hand_written_ir import total_runner

from anfray.backends import cache
from anfray.backends.cpu import engine, linker
from anfray.backends.cpu.codegen.emitter import LlvmModule
from anfray.backends.cpu.codegen.types import F64

ROOT = Path(__file__).parents[2]
PROGRAM = """
import sys
import numpy as np
import anfray as af

def work(a, n):
    for _ in range(n):
        a = np.tanh(a @ a) + np.nanmedian(a) * SCALE
    return a, a[n].sum()

SCALE = float(sys.argv[1])
a = np.linspace(0, 0.01, 90_000).reshape(300, 300)
compiled = af.jit(work)
kept = compiled(a, 3)
np.testing.assert_allclose(kept[0], work(a, 3)[0])
try:
    compiled(a[:], -301)
except IndexError as error:
    print("llvmlite.binding" in sys.modules)
"""


def run_script(tmp_path, source, *args, folder=None):
    script = tmp_path / "script.py"
    if not script.exists():
        script.write_text(source)
    environment = os.environ | {"ANFRAY_CACHE_DIR": str(folder or tmp_path / "cache"), "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, script, *args], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_new_process_uses_the_cache_and_rebuilds_what_is_damaged(tmp_path):
    def compiles(scale="1"):
        return {"True": True, "False": False}[run_script(tmp_path, PROGRAM, scale)]

    (tmp_path / "script.py").write_text(PROGRAM)
    with ThreadPoolExecutor(2) as racing:
        assert any(list(racing.map(compiles, "12")))
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        assert not compiles()
    for number, entry in enumerate(sorted((tmp_path / "cache" / "code").iterdir())):
        data = entry.read_bytes()
        entry.write_bytes([data[: len(data) // 2], b"", data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]][number % 3])
    assert compiles()


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ANFRAY_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert total_runner("i2", ["add"])(np.ones(5, "i2")) == (5,)


def test_trimming_keeps_the_entries_that_were_used_last(tmp_path, monkeypatch):
    monkeypatch.setenv("ANFRAY_CACHE_DIR", str(tmp_path))
    for age, key in enumerate("abcd"):
        cache.write(key, bytes(10_000))
        os.utime(Path(cache.folder(), key), (age, age))
    cache.read("a")
    monkeypatch.setattr(cache, "MAX_BYTES", 25_000)
    cache.trim()
    assert sorted(os.listdir(cache.folder())) == ["a", "d"]


def test_llvms_own_linker_loads_the_same_code():
    module = LlvmModule()
    f = module.function("go", F64, [F64])
    f.exported = True
    halve = module.separate("test.halve", F64, [F64], lambda _, x: x * 0.5)
    f.ret(f.call(halve, F64, f.call("cbrt", F64, f.args[0])) + 0.25)
    image = engine.build(module)
    for _ in range(2):
        for code in (linker.load(image), engine.link(image, linker.library(halve).addresses)):
            assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(code["go"])(8) == 1.25


def test_many_threads_may_call_at_once():
    run = total_runner("i8", ["add"], threads=3)
    arrays = [np.arange(200_000 + number) for number in range(4)] * 100
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(run, arrays)) == [(array.sum(),) for array in arrays]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_parallel_work_can_run_and_compile():
    run, x = total_runner("i8", ["add"], threads=3), np.arange(300_000)
    with ThreadPoolExecutor(1) as other:
        busy = other.submit(lambda: [run(x) for _ in range(3000)])
        for dtype in ("u1", "u2", "u4", "u8"):
            if (child := os.fork()) == 0:
                try:
                    os._exit(run(x) != (x.sum(),) or total_runner(dtype, ["max"])(np.arange(9, dtype=dtype)) != (8,))
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
        assert set(busy.result()) == {(x.sum(),)}


def test_the_interpreter_exits_cleanly_while_a_daemon_thread_runs_native_code(tmp_path):
    source = """
import threading, time
import numpy as np
import anfray as af

@af.jit
def spin(a, n):
    while n != 0:
        a, n = np.sqrt(a + 1.0), n - 1
    return a

kept = spin(np.ones(200_000), 1)
threading.Thread(target=spin, args=(kept, -1), daemon=True).start()
time.sleep(0.1)
print("done")
"""
    assert run_script(tmp_path, source) == "done"


def test_a_first_call_imports_only_what_it_needs_and_leaves_the_collector_as_it_was(tmp_path):
    source = """
import gc, sys
import anfray as af, numpy as np

@af.jit
def halve(x):
    while x.max() > 1:
        x = x / 2
    return x

gc.freeze()
assert halve(np.full(3, 8.0)).tolist() == [1, 1, 1]
assert gc.isenabled() and gc.get_freeze_count() > 10_000
print(*sys.modules)
"""
    unused = ("spread", "gradients", "vm.teams", "observe.plan", "backends.cpu.containers", "backends.cpu.interop")
    assert not {f"anfray.{name}" for name in unused}.intersection(run_script(tmp_path, source).split())
