"""Only what a call changed is written back. Each program prints, and the caller's own writes happen at that moment."""

import contextlib

import numpy as np
import pytest
from faults.nodes import kill

import anfray as af
from anfray.runtime.calls.changes import write_changes
from anfray.runtime.checkpoints import keeper
from calls.support import DEVICES, Output, floats


def meanwhile(action):
    return contextlib.redirect_stdout(Output("now", action))


def mark(x, value, index):
    x[0] = value
    print("now")
    x[index] = value


@pytest.mark.parametrize("index", [2, 10**6], ids=["returns", "raises"])
@pytest.mark.parametrize("target", ["CPU:1", "Ascend"])
def test_other_elements_keep_what_was_written_meanwhile(rt, target, index):
    x = np.zeros(200_000, np.float32)
    x[3] = np.nan

    def write():
        x[[1, 3, -1]] = 7

    with meanwhile(write), contextlib.suppress(IndexError):
        af.jit(mark, target=target)(x, np.float32(-0.0), index)
    assert x[:4].tobytes() == np.float32([-0.0, 7, -0.0 if index == 2 else 0, 7]).tobytes()
    assert x[-1] == 7 and not x[4:-1].any()


def test_a_resident_array_of_another_runtime_keeps_what_was_written_through_a_view(rt):
    other = af.Runtime(["CPU"], ray=None).start()
    with contextlib.closing(other):
        x = other.put(np.zeros(3, np.float32), "CPU")
        with meanwhile(lambda view=x[:]: view.__setitem__(1, 7)):
            rt.submit(af.jit(mark, target="Ascend"), x, np.float32(5), 2).result()
        assert x.tolist() == [5, 7, 5]


def edit(numbers, frames, steps):
    for step in range(steps):
        with af.on("CPU", 0):
            noise = np.ones(1) * step
        with af.on("CPU", 1):
            numbers[0] += noise[0]
            numbers.append(float(step))
            frames[0][0] += 1
            frames.append(frames[0][:1])
        print("now" if step == 3 else "later")
    numbers.pop()


def edited(function, also=lambda: None):
    numbers, first = [0.0, 1.0, np.nan], np.zeros(3)
    frames = [first, first]

    def write():
        numbers[1] = numbers[2] = first[1] = 7.0
        also()

    with meanwhile(write):
        function(numbers, frames, 6)
    return numbers, first.tolist(), frames[0] is frames[1] is first, [np.shares_memory(x, first) for x in frames]


def test_other_items_of_a_list_keep_what_was_written_meanwhile(rt):
    assert edited(af.jit(edit, strict=True)) == edited(edit)


def test_what_is_appended_meanwhile_stays(rt):
    def extend(numbers, count):
        for i in range(count):
            numbers.append(i)
        print("now")

    numbers = [-1]
    with meanwhile(lambda: numbers.append(9)):
        af.jit(extend, strict=True)(numbers, 3)
    assert sorted(numbers) == [-1, 0, 1, 2, 9]


def test_a_generator_that_the_call_leaves_alone_is_not_set_back(rt):
    def maybe(generator, count):
        print("now")
        for _ in range(count):
            generator.random()

    generator = np.random.default_rng(0)
    with meanwhile(generator.random):
        af.jit(maybe, strict=True)(generator, 0)
    assert generator.random() == np.random.default_rng(0).random(2)[1]


@pytest.fixture
def always_saving(monkeypatch):
    monkeypatch.setattr(keeper, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(keeper, "WORK_PER_SAVE", 0)


@pytest.mark.parametrize("saves", [False, True], ids=["from the start", "from a checkpoint"])
def test_a_recovery_keeps_identities_and_erases_nothing(cluster, always_saving, tmp_path, saves):
    with af.Runtime(["CPU", "CPU"], checkpoints=tmp_path if saves else None) as runtime:
        assert edited(af.jit(edit, strict=True), lambda: kill(runtime, "CPU:1")) == edited(edit)
        assert runtime.stats()["recoveries"] == 1


@pytest.mark.parametrize("ray", [None, "local"])
def test_a_resumed_call_keeps_identities_and_erases_nothing(request, always_saving, tmp_path, ray):
    def walk(grid, frames, first, second, steps):
        for step in range(steps):
            with af.on("CPU", 0):
                noise = first.random(1) + second.random(1)
            with af.on("CPU", 1):
                grid[step][0] += noise[0]
                frames[0][0] += 1
                frames.append(frames[1])
            print(step)

    def run(function, at, action):
        rows, x, bits = [[0.0] * 100 for _ in range(2)], floats(3), np.random.PCG64(0)
        grid, frames = rows * 3, [x, x[1:]]
        with contextlib.redirect_stdout(Output(at, lambda: action(rows, x))) as output:
            function(grid, frames, np.random.Generator(bits), np.random.Generator(bits), 6)
        kept = [row is rows[i % 2] for i, row in enumerate(grid)], frames[0] is x, frames[2] is frames[-1] is frames[1]
        return output.getvalue().split(), (rows, x.tolist(), bits.state, kept)

    def write(rows, x):
        rows[0][1] = x[2] = 7.0

    if ray:
        request.getfixturevalue("cluster")
    with af.Runtime(DEVICES[:2], ray=ray, checkpoints=tmp_path):
        with pytest.raises(ZeroDivisionError):
            run(compiled := af.jit(walk, strict=True), 3, lambda *_: 1 / 0)
        saved = af.read_checkpoint(*tmp_path.iterdir())["variables"]
        assert saved["frames"][0][0] == 3 and saved["frames"][1] is saved["frames"][-1]
        assert run(compiled, 4, write) == (["3", "4", "5"], run(walk, 4, write)[1])


@pytest.mark.parametrize("dtype", [bool, np.int16, np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (700, 500), (2, 300_000)])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_changes_are_found_in_any_layout(dtype, shape, share):
    changed = np.random.default_rng(0).random(shape) < share
    before, after = np.zeros(shape, dtype), np.array(changed, dtype)
    for destination in np.ones(shape, dtype), np.ones((*shape[::-1], 2), dtype)[..., 1].T:
        destination *= dtype(0 if dtype is bool else 3)
        expected = np.where(changed, after, destination)
        write_changes(destination, before, after)
        assert np.array_equal(destination, expected)
