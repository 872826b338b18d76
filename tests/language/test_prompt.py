"""Functions that are typed at the prompt or given to `python -c`. Python keeps their source from 3.13 on."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import anfray as af

# An older Python forgets what was typed, so there the functions must give the same answers without being compiled.
STRICT = sys.version_info >= (3, 13)

# Each block is one line, as the prompt indents by itself. The second `twice` must not be taken for the first.
STATEMENTS = [
    "import anfray as af, dataclasses, math",
    "def twice(x): return 2 * x\n",
    "first = twice",
    "def twice(x): return math.sqrt(x) + first(x)\n",
    "Box = dataclasses.make_dataclass('Box', ['x'])",
    "def total(n): return sum([twice(Box(i).x) for i in range(n)]) + (lambda: 0)()\n",
    "a = 1; add = lambda x: x + a",
    f"print('got', af.jit(total, strict={STRICT})(2), af.jit(add, strict={STRICT})(1))",
]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(af.__file__).parents[1]), "TERM": "xterm", "NO_COLOR": "1"}


def test_a_command():
    shown = subprocess.check_output([sys.executable, "-c", "\n".join(STATEMENTS)], env=ENVIRONMENT, text=True)
    assert shown == "got 3.0 2\n"


@pytest.mark.parametrize("basic", ["", "1"], ids=["editing", "basic"])
def test_the_prompt(basic, tmp_path):
    ours, theirs = pty.openpty()
    settings = ENVIRONMENT | {"PYTHON_BASIC_REPL": basic, "PYTHON_HISTORY": str(tmp_path / "history")}
    with subprocess.Popen([sys.executable, "-q"], stdin=theirs, stdout=theirs, stderr=theirs, env=settings) as python:
        os.close(theirs)
        shown = b""
        try:
            while b">>>" not in shown:
                shown += os.read(ours, 4096)
            os.write(ours, "\n".join([*STATEMENTS, "exit()\n"]).encode())
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:  # The terminal closes when Python exits.
            pass
        finally:
            python.kill()
            os.close(ours)
    assert b"got 3.0 2" in shown, shown.decode()[-2000:]
