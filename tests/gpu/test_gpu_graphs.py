"""On a card: loops that need cuBLAS stay there, in a CUDA graph, and give the same answers as without one."""

import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from array_programs import whole
from generated.oracle import difference, observe

import anfray as af
from anfray.api.targets import Target
from anfray.backends import open_device
from anfray.backends.device import Context

pytestmark = pytest.mark.gpu

ROWS, INNER = 6, 1100  # A product this deep goes to cuBLAS on any card.


def arrays(dtype="f8", rows=ROWS):
    """Whole numbers, so that the order of a product's sums does not matter."""
    return whole((rows, INNER), dtype, top=3), whole((INNER, 5), dtype, top=3)


@pytest.fixture
def built(monkeypatch, caplog):
    """The number of products in each graph that was built. None may be refused."""
    from anfray.backends.gpu import graph, replay

    def recording(step, cases):
        sizes.append(len(cases))
        return graph.LoopGraph(step, cases)

    sizes = []
    monkeypatch.setattr(replay, "LoopGraph", recording)
    yield sizes
    assert not caplog.get_records("call")


def on_device(function, *args):
    """A call of the function's one segment, with these arrays on the card. It returns the results and the launches."""
    (segment,) = af.jit(function, target="GPU", strict=True)._prepare(args, {}, ()).program.segments
    device = open_device("native", Target("GPU"))
    run, inputs = device.compile(segment.unit), [device.upload(arg) for arg in args[:-1]]

    def call(last, context=None):
        before = device.stats()["launches"]
        results = run(context or Context(print, 100), *inputs, last)
        return results, device.stats()["launches"] - before

    return call


def counts(x, w, trips):
    total = 0.0
    while trips != 0:
        y = x @ w
        x[:, :5] = y % 3
        total, trips = total + y.sum(), trips - 1
    return total


def test_a_loop_of_products_returns_to_the_host_a_few_times_however_long_it_is(built, monkeypatch):
    monkeypatch.setattr("anfray.backends.gpu.codegen.program.TIME_SLICE", 10**12)
    x, w = arrays()
    call = on_device(counts, x, w, 1)
    for trips in (200, 300, 100):
        (is_pythons, total, _), launches = call(trips)
        assert (is_pythons, total) == (0, counts(x, w, trips)) and launches < 30
    assert built and max(built) <= 3  # One product, at the addresses that each call happened to have.


def swaps(x, w, trips):
    for _ in range(trips):
        x = ((x @ w) @ w.T + x[::-1]) % 3
    return x


def branches(x, w, trips):
    total, other = x @ w, w[::-1].copy()
    for trip in range(trips):
        if (total.sum() + trip) % 3 == 0:
            total = (x @ w + total) % 7
        elif trip % 2:
            total = (x @ other - total[::-1]) % 5
        x[:, :5] = total
    return total


def nested(x, w, trips):
    total = x @ w
    for outer in range(trips // 6):
        for _ in range(outer % 12):
            total = (x @ w + total) % 11
            x[:, 5:10] = total
        print(outer, total.sum())
    return total


def walks(x, w, trips):
    """One product recurs, one has new addresses each time, and one needs a copy."""
    total = x[:2] @ w
    for trip in range(trips):
        x[:2, :5] = total
        total = (x[:2] @ w + x[:2, trip:1090] @ w[trip:1090] + x[2:4, ::-1] @ w) % 9
    return total


def piles_up(row, depth):
    if depth == 0:
        return row.sum()
    own = np.sort(row + depth) % 17
    return piles_up(own, depth - 1) + own[depth]


def grows(x, w, trips):
    """With a graph running, it comes to need a deeper stack, and more buffers than a message holds."""
    total = 0.0
    for trip in range(trips):
        y = x @ w
        x[:, :5] = y % 3
        total += piles_up(x[0, :50], 40 if 20 < trip < 25 else 2)
    return total


def fails(x, w, trips):
    for trip in range(trips):
        x[:, :5] = (x @ w) % 3 + w[trip * 20]
    return x


@pytest.mark.parametrize("function", [swaps, branches, nested, walks, grows, fails])
def test_loops_with_products(function, built):
    compiled = af.jit(function, target="GPU", strict=True)
    for rows in (ROWS, ROWS, 9):
        found = difference(observe(function, [*arrays(rows=rows), 70]), observe(compiled, [*arrays(rows=rows), 70]))
        assert found is None, str(found)
    assert built


def widens(x, w, trips):
    total = 0.0
    for trip in range(trips):
        y = x @ w
        x[:, :3] = y % 3
        total += (np.arange(10 if trip < 20 else 9000) * y[1, 1]).sum()
    return total


def test_a_loop_that_comes_to_need_more_blocks_gets_another_graph(built):
    x, w = whole((2, INNER), "f8", top=3), whole((INNER, 3), "f8", top=3)  # One block is enough for these.
    assert af.jit(widens, target="GPU", strict=True)(x.copy(), w, 50) == widens(x, w, 50)
    assert len(built) == 2


def batched(x, w, trips):
    for _ in range(trips):
        x[..., :5] = (x @ w).real % 3
    return x


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
def test_batched_products_of_each_type(dtype, built):
    x, w = arrays(dtype)
    x = x.reshape(2, 3, INNER)
    np.testing.assert_array_equal(
        af.jit(batched, target="GPU", strict=True)(x.copy(), w, 30), batched(x, w, 30), strict=True
    )
    assert built


def test_threads_have_graphs_of_their_own(built):
    compiled, (x, w) = af.jit(swaps, target="GPU", strict=True), arrays()
    compiled(x, w, 1)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda n: compiled(x + n, w, 50 + n), range(6)))
    np.testing.assert_array_equal(found, [swaps(x + n, w, 50 + n) for n in range(6)])
    assert built


def test_a_cancel_ends_an_endless_graph(built):
    x, w = arrays()
    call, context = on_device(counts, x, w, 1), Context(print, 100)
    call(30)
    threading.Timer(1, setattr, (context.cancelled, "value", 1)).start()
    with pytest.raises(CancelledError):
        call(-1, context)
    assert built and call(30)[0][0] > 0


@pytest.mark.parametrize("lacking", ["cuda.bindings", "older than CUDA 12.8"])
def test_where_no_graph_can_be_made_the_host_answers_each_pause(lacking, monkeypatch, caplog):
    from cuda.bindings import driver

    if lacking == "cuda.bindings":
        monkeypatch.setitem(sys.modules, lacking, None)
    else:
        monkeypatch.setattr(driver, "cuDriverGetVersion", lambda: (driver.CUresult.CUDA_SUCCESS, 12_060))
    x, w = arrays()
    (total,), launches = on_device(counts, x, w, 1)(40)
    assert total == counts(x, w, 40) and launches > 40
    (record,) = caplog.records
    assert "GPU:0 returns to the host" in record.message and lacking in record.message
