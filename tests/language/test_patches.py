"""A patched function, constant, module or class is seen by the next call, and leaves nothing behind in the cache."""

import builtins
import dataclasses
import enum
import logging
import math
import os
import subprocess
import sys
import types
from unittest import mock

import numpy as np
import pytest
import scipy.constants
import scipy.special
from oracle import refused

import anfray as af

LABEL = "one"
LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass
class Config:
    rate: float = 0.1


class Mode(enum.Enum):
    A = 1

    def __str__(self):
        return LABEL


def plugin(value):
    module = types.ModuleType("a_plugin")
    module.K = value
    return {"a_plugin": module}


def imported(config):
    from a_plugin import K

    return K


def imported_whole(config):
    import a_plugin

    return a_plugin.K


def rooted(config):
    return np.sqrt(config.rate), np.full(1, config.rate) ** 0.5, np.fromiter([config.rate], float), np.array(1)


CHANGES = {
    "SciPy's constant": (lambda config: scipy.constants.g, lambda: mock.patch("scipy.constants.g", 1.62)),
    "SciPy's function": (lambda c: scipy.special.erf(c.rate), lambda: mock.patch("scipy.special.erf", np.exp)),
    "NumPy's function": (rooted, lambda: mock.patch("numpy.sqrt", np.square)),
    "by the user's": (lambda c: np.tanh(c.rate), lambda: mock.patch("numpy.tanh", lambda x: x + 1)),
    "math's constant": (lambda c: (math.pi, math.radians(c.rate)), lambda: mock.patch("math.pi", 3.0)),
    "a built-in": (lambda c: print(c.rate), lambda: mock.patch("builtins.print", lambda x: x)),
    "a property": (lambda c: c.rate, lambda: mock.patch.object(Config, "rate", property(lambda _: 7.0))),
    "what __str__ reads": (lambda config: f"{Mode.A}", lambda: mock.patch(f"{__name__}.LABEL", "two")),
    "a new __repr__": (lambda c: f"{[c]}", lambda: mock.patch.object(Config, "__repr__", lambda _: "new")),
    "from a module": (imported, lambda: mock.patch.dict(sys.modules, plugin(2))),
    "a module": (imported_whole, lambda: mock.patch.dict(sys.modules, plugin(2))),
    "a new name": (lambda c: hasattr(np, "novel"), lambda: mock.patch("numpy.novel", 1, create=True)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_seen_and_so_is_its_end(name):
    (function, change), config = CHANGES[name], Config()
    compiled = af.jit(function, strict=True)
    with mock.patch.dict(sys.modules, plugin(1)):
        before = repr(function(config))
        assert [repr(compiled(config)) for _ in range(3)] == [before] * 3
        with change():
            assert repr(compiled(config)) == repr(function(config)) != before
        assert repr(compiled(config)) == before
    assert type(np) is type(math) is types.ModuleType


def test_a_mock_is_never_skipped():
    def work(x):
        LOGGER.info("%s", x)
        return np.sum(x)

    compiled = af.jit(work, strict=True)
    compiled(1.0)
    for patch in mock.patch("numpy.sum"), mock.patch.object(LOGGER, "info"):
        with patch as mocked, pytest.raises(af.CompileError):
            compiled(1.0)
        assert not mocked.called


def test_a_built_in_that_the_compiler_needs_cannot_be_patched(monkeypatch):
    compiled = af.jit(lambda x: divmod(x, 2), strict=True)
    assert compiled(5) == (2, 1)
    monkeypatch.setattr(builtins, "divmod", lambda x, y: (x // y, x % y))
    with pytest.raises(af.CompileError, match="divmod is patched"):
        compiled(5)


def test_a_patch_does_not_outlive_its_process(tmp_path):
    (tmp_path / "m.py").write_text(
        "import math, numpy as np\ndef f(x):\n    return np.sqrt(x) * math.pi, np.sum([x, x]), math.radians(x)\n"
    )
    check = "assert af.jit(m.f, strict=True)(4.0) == m.f(4.0)"
    patches = "mock.patch('math.pi', 3.0), mock.patch('numpy.sqrt', np.square), mock.patch('numpy.sum', np.mean)"
    for code in f"with {patches}: {check}\n{check}", check, f"with {patches}: {check}":
        source = f"from unittest import mock\nimport anfray as af, numpy as np, m\n{code}"
        environment = os.environ | {"ANFRAY_CACHE_DIR": str(tmp_path / "cache")}
        subprocess.run([sys.executable, "-B", "-c", source], cwd=tmp_path, env=environment, check=True)


def test_a_module_is_not_loaded_before_its_turn(tmp_path, monkeypatch):
    def work(n):
        if n > 1:
            import a_loud_plugin  # here

            return a_loud_plugin

    (tmp_path / "a_loud_plugin.py").write_text("print('loaded')")
    monkeypatch.syspath_prepend(tmp_path)
    refused(work, 0, match="not loaded")
    assert "a_loud_plugin" not in sys.modules
