"""A call that is cut short is resumed from a whole checkpoint of its own, and from no other."""

import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import anfray as af
from anfray.runtime.checkpoints import files, keeper
from calls.support import DEVICES, Output, floats

STEPS = 6
KEPT = Path(__file__).parent / "kept_checkpoints"


class Cut(Exception):
    pass


def wander(x, weight, rng, steps):
    """At a checkpoint it holds views of an input and of a fresh array, a list, and values on three devices."""
    with af.on("CPU", 1):
        fresh = x.T.copy().T
        row, tail, trail = fresh[1], x[2:], [x[0] * 2]
    y = floats(3)
    for step in range(steps):
        with af.on("CPU", 0):
            noise = rng.integers(0, 4, 3).astype(np.float32)
        with af.on("Ascend"):
            weight += noise
            y = y * 0.5 + weight
        with af.on("CPU", 1):
            row += y
            tail += fresh[1]
            trail.append(y + 1)
            print(step)
    return fresh, y, np.stack(trail)


compiled = af.jit(wander)


def fail():
    raise Cut


def attempt(function, at=None, cut=fail, x=0, weight=0, seed=0, steps=STEPS):
    """The steps printed, and the bits of all else that the call gives or changes."""
    x, weight, rng = floats(4, 3) + x, floats(3) + weight, np.random.default_rng(seed)
    weight = weight if function is wander else af.Parameter(weight)
    with contextlib.redirect_stdout(Output(at, cut)) as output:
        results = function(x, weight, rng, steps)
    arrays = [np.asarray(array) for array in (*results, x, weight)]
    bits = [(array.tobytes(), array.strides) for array in arrays], rng.bit_generator.state
    return [int(line) for line in output.getvalue().split()], bits


@pytest.fixture(scope="module", params=[None, "local"], ids=["in process", "on Ray"])
def saving(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    if request.param:
        request.getfixturevalue("cluster")
    with af.Runtime(DEVICES, ray=request.param, checkpoints=folder):
        yield folder


@pytest.fixture
def folder(saving, monkeypatch):
    """It is empty, and calls are saved there after every trip."""
    monkeypatch.setattr(keeper, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(keeper, "WORK_PER_SAVE", 0)
    empty(saving)
    return saving


def empty(folder):
    for path in folder.iterdir():
        path.unlink()


def cut_short(folder, at=3, **inputs):
    """The checkpoint that it leaves."""
    before = set(folder.iterdir())
    with pytest.raises(Cut):
        attempt(compiled, at, **inputs)
    (path,) = set(folder.iterdir()) - before
    return path


@pytest.mark.parametrize("at", [1, STEPS - 1])
def test_the_same_call_goes_on_where_it_was_cut_and_deletes_its_checkpoint(folder, at):
    cut_short(folder, at)
    assert attempt(compiled) == (list(range(at, STEPS)), attempt(wander)[1])
    assert not list(folder.iterdir())


def test_a_checkpoint_of_version_1_is_kept_and_the_call_starts_over(folder, request, caplog):
    transport = "on_ray" if request.node.callspec.params["saving"] else "in_process"
    shutil.copytree(KEPT / "version1" / transport, folder, dirs_exist_ok=True)
    (path,) = folder.iterdir()
    before = path.read_bytes()
    for _ in range(2):
        assert attempt(compiled) == attempt(wander)
    assert caplog.text.count(f"not using the checkpoint {path}") == 1
    assert "wander starts over" in caplog.text and "af.read_checkpoint" in caplog.text
    assert list(folder.iterdir()) == [path] and path.read_bytes() == before


def assert_version_1_holds_wander_at_step_3(path):
    """It was saved after that step's work, and before its print."""
    x, weight, rng = floats(4, 3), floats(3), np.random.default_rng(0)
    fresh, y, trail = wander(x, weight, rng, 4)
    saved = af.read_checkpoint(path)
    assert saved["effects"] == 3 and 3 in saved["stack"]
    assert sorted(saved["inputs"]) == [0, 1, 2]
    assert np.array_equal(saved["inputs"][0], x) and np.array_equal(saved["inputs"][1], weight)
    assert saved["inputs"][2].bit_generator.state == rng.bit_generator.state
    arrays = {number: value for number, value in saved["values"].items() if isinstance(value, np.ndarray)}
    (whole,) = (array for array in arrays.values() if np.array_equal(array, fresh))
    assert whole.strides == fresh.strides
    assert any(np.array_equal(array, fresh[1]) and np.shares_memory(array, whole) for array in arrays.values())
    assert [saved["devices"][number] for number, array in arrays.items() if np.array_equal(array, y)] == ["Ascend:0"]
    assert any(np.array_equal(value, trail) for value in saved["values"].values() if isinstance(value, list))
    assert (0, "<f4", 24, (2, 3), (12, 4)) in [value for value in saved["values"].values() if isinstance(value, tuple)]


@pytest.mark.parametrize("transport", ["in_process", "on_ray"])
def test_a_checkpoint_of_version_1_opens_whole(transport):
    """Never replace a kept file: if this fails, so do users' checkpoints."""
    assert_version_1_holds_wander_at_step_3(*(KEPT / "version1" / transport).iterdir())


def assert_holds_wander_before_step_3(path):
    x, weight, rng = floats(4, 3), floats(3), np.random.default_rng(0)
    fresh, y, trail = wander(x, weight, rng, 3)
    saved = af.read_checkpoint(path)
    found, inputs = saved["variables"], saved["inputs"]
    assert (saved["function"], saved["callers"]) == ("wander", []) and found["#5"] == 3
    assert np.array_equal(inputs["x"], x) and np.array_equal(inputs["weight"], weight)
    assert [x["state"] for name, x in inputs.items() if name.startswith("rng")] == [rng.bit_generator.state]
    assert np.array_equal(found["fresh"], fresh) and found["fresh"].strides == fresh.strides
    assert np.array_equal(found["row"], fresh[1]) and np.shares_memory(found["row"], found["fresh"])
    assert np.array_equal(found["y"], y) and np.array_equal(found["trail"], trail)
    assert found["tail"] == (0, "<f4", 24, (2, 3), (12, 4))


def test_a_new_checkpoint_opens_whole(folder):
    assert_holds_wander_before_step_3(cut_short(folder, 3))


def test_a_kept_checkpoint_of_version_2_opens_and_resumes(folder):
    """Never replace it, nor change `wander`: if this fails, users' checkpoints do not outlive an upgrade."""
    shutil.copytree(KEPT / "version2" / "compiled", folder, dirs_exist_ok=True)
    assert_holds_wander_before_step_3(*folder.iterdir())
    assert attempt(compiled) == ([3, 4, 5], attempt(wander)[1])


def test_other_options_and_earlier_calls_do_not_matter(folder):
    cut_short(folder, 3)
    other = af.jit(wander, sink=False, backend="reference")
    with contextlib.redirect_stdout(io.StringIO()):
        other(floats(5, 3), af.Parameter(floats(3)), np.random.default_rng(0), 1)
    assert attempt(other) == ([3, 4, 5], attempt(wander)[1])


def test_a_damaged_file_is_not_opened(tmp_path):
    (tmp_path / "notes").write_text("notes")
    with pytest.raises(ValueError, match="notes cannot be read as a checkpoint: it is not a checkpoint"):
        af.read_checkpoint(tmp_path / "notes")


def test_a_resumed_call_can_be_cut_and_resumed_again(folder):
    path = cut_short(folder, 1)
    with pytest.raises(Cut):
        attempt(compiled, 4)
    assert list(folder.iterdir()) == [path]
    assert attempt(compiled) == ([4, 5], attempt(wander)[1])


@pytest.mark.parametrize("other", [{"x": 1}, {"weight": 1}, {"seed": 1}, {"steps": 4}], ids=str)
def test_a_call_with_other_inputs_leaves_a_checkpoint_alone(folder, other):
    path = cut_short(folder, 1)
    assert attempt(compiled, **other) == attempt(wander, **other)
    assert list(folder.iterdir()) == [path]


@pytest.mark.parametrize("theirs", ["inputs", "program"])
def test_a_foreign_checkpoint_under_the_right_name_is_not_used(folder, caplog, theirs):
    mine = cut_short(folder, 1)
    with pytest.raises(Cut):
        attempt(compiled, 1, seed=1) if theirs == "inputs" else attempt(af.jit(partial(wander)), 1)
    (foreign,) = set(folder.iterdir()) - {mine}
    foreign.replace(mine)
    assert attempt(compiled) == attempt(wander)
    assert "it is of another program or other inputs" in caplog.text


def test_a_torn_checkpoint_is_kept_and_not_used(folder, caplog):
    path = cut_short(folder)
    path.write_bytes(path.read_bytes()[:-40])
    assert attempt(compiled) == attempt(wander)
    assert f"not using the checkpoint {path}: it is not of the length" in caplog.text
    assert list(folder.iterdir()) == [path]


def test_a_checkpoint_that_a_running_call_holds_is_neither_used_nor_deleted(folder):
    path = cut_short(folder)
    with files.claim(path):
        assert attempt(compiled) == attempt(wander)
    assert list(folder.iterdir()) == [path]


def test_a_save_that_fails_keeps_the_one_before_and_the_call_goes_on(folder, monkeypatch, caplog):
    def full_disk(file, *_):
        file.write(files.MAGIC)
        raise OSError("No space left on device")

    path = cut_short(folder, 2)
    with monkeypatch.context() as patch, pytest.raises(Cut):
        patch.setattr(files, "write", full_disk)
        attempt(compiled, 5)
    assert caplog.text.count("cannot save a checkpoint of wander") == 1 and list(folder.iterdir()) == [path]
    assert attempt(compiled) == ([2, 3, 4, 5], attempt(wander)[1])


def test_no_cut_or_changed_byte_goes_unnoticed():
    file, identity = io.BytesIO(), bytes(range(32))
    files.write(file, identity, {"values": [floats(2, 3), 7]})
    whole = file.getvalue()
    assert np.array_equal(files.read(file, identity)["values"][0], floats(2, 3))
    for place in range(len(whole)):
        for spoilt in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            with pytest.raises(files.Unusable):
                files.read(io.BytesIO(spoilt), identity)


KILLED = """
import os, signal, sys
import anfray as af
from anfray.runtime.checkpoints import keeper
from calls.test_checkpoints import DEVICES, attempt, compiled

keeper.INTERVAL_SECONDS = keeper.WORK_PER_SAVE = 0
with af.Runtime(DEVICES, ray=None, checkpoints=sys.argv[1]):
    attempt(compiled, 4, lambda: os.kill(os.getpid(), signal.SIGKILL))
"""


def test_a_new_process_resumes_the_call_of_one_that_was_killed(tmp_path):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path], env=environment).returncode == -signal.SIGKILL
    with af.Runtime(DEVICES, ray=None, checkpoints=tmp_path):
        assert attempt(compiled) == ([4, 5], attempt(wander)[1])
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_written_is_refused_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError, match="checkpoints cannot be written in"):
        af.Runtime(ray=None, checkpoints=tmp_path / "file" / "below").start()
    with pytest.raises(ValueError, match="the path of a folder"):
        af.Runtime(ray=None, checkpoints=True)
