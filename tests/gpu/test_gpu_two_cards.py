"""Two cards in one process hand each other arrays without the host."""

import numpy as np
import pytest
from array_programs import whole
from oracle import assert_same

import anfray as af

pytestmark = pytest.mark.gpu


@pytest.fixture
def downloads(request, monkeypatch):
    """The shapes of the arrays that have gone to the host."""
    import cupy

    from anfray.backends.gpu.transfers import Transfers

    if request.config.getoption("emulate_gpu"):
        monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 2)
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two cards")
    shapes, download = [], Transfers.download
    monkeypatch.setattr(Transfers, "download", lambda self, x: shapes.append(x.shape) or download(self, x))
    return shapes


def there_and_back(x, rows):
    with af.on("GPU", 0):
        y = x[:rows] * 2
    with af.on("GPU", 1):
        z = y[::-2].T + x[0, 0]
    with af.on("GPU", 0):
        return (z[::-1] + y.sum()).sum(axis=1)


@pytest.mark.parametrize("lies_on", [None, "GPU:0", "GPU:1"])
def test_only_the_result_goes_to_the_host(downloads, lies_on):
    x, compiled = whole((300, 70)).T, af.jit(there_and_back, strict=True)
    with af.Runtime(["GPU", "GPU"], ray=None) as runtime:
        given = runtime.put(x, lies_on) if lies_on else x
        for rows in 70, 5, 0:
            assert_same(compiled(given, rows), there_and_back(x, rows))
        assert downloads == [(300,)] * 3


def rereads(x):
    with af.on("GPU", 0):
        before = x[::2]
        total = before * 1
    with af.on("GPU", 1):
        seen = before + total
    with af.on("GPU", 0):
        x += 1
    with af.on("GPU", 1):
        return seen, before * 3


def test_the_other_card_sees_a_written_array_as_it_was_at_each_read(downloads):
    x = whole(9000)
    with af.Runtime(["GPU", "GPU"], ray=None) as runtime:
        resident = runtime.put(x, "GPU:0")
        assert_same(af.jit(rereads, strict=True)(resident), rereads(x))
        assert downloads == [(4500,)] * 2
        assert_same(np.asarray(resident), x)
