"""Files that anfray did not write, or that have changed since."""

import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import msgpack
import numpy as np
import pytest
from saved_files import KEPT, array, by_hand, sealed, step, value

import anfray as af

GOOD = (KEPT / "version1" / "weights.anfray").read_bytes()
FLOATS, INT = array("float64", None), ["scalar", "int"]


@pytest.fixture
def load(tmp_path):
    def load(contents):
        (tmp_path / "f.anfray").write_bytes(contents if isinstance(contents, bytes) else sealed(contents))
        return af.load(tmp_path / "f.anfray")

    return load


def refusal(message):
    return pytest.raises(ValueError, match=rf"f\.anfray: .*{message}")


def library(function, inputs, result=None):
    details = {"keywords": [], "results": [result], "writes": [], "aliases": False, "listed": True}
    return step("library", inputs, [] if result is None else [9], function=function, **details)


def test_a_file_written_from_the_manual_runs(load):
    steps = [step("sin", [value(0)], [1]), library("numpy.median", [value(1)], ["scalar", "numpy.float64"])]
    program = load(by_hand([FLOATS], [*steps, step("return", [value(9)])], backend="reference"))
    assert program(np.arange(3.0)) == np.sin(1.0)


def test_truncated(load):
    for length in (*range(1, 40), *range(40, len(GOOD), 97), *range(len(GOOD) - 45, len(GOOD))):
        with refusal("is truncated"):
            load(GOOD[:length])


def test_altered(load):
    for position in (*range(25, len(GOOD) - 45, 31), *range(len(GOOD) - 32, len(GOOD))):
        changed = bytearray(GOOD)
        changed[position] ^= 1 << random.Random(position).randrange(8)
        with refusal("was altered or damaged after it was saved"):
            load(bytes(changed))
    with refusal("its end is damaged"):
        load(GOOD + b"\n")


@pytest.mark.parametrize("version", [2, 70000])
def test_newer(load, version):
    with refusal(f"file was saved by a newer anfray: it has format version {version}, .* Upgrade"):
        load({"format": "anfray", "version": version, "unheard of": [], "also": 1})
    with refusal(f"file was saved by a newer anfray: it has format version {version}"):
        load({"format": "anfray", "version": version, "a": 1, "b": 2, "c": 3, "d": 4})


def test_other_files(load, tmp_path):
    for contents in (pickle.dumps(len), b"version: 1\n", msgpack.packb({"format": "other"})):
        with refusal("not a program saved by anfray"):
            load(contents)
    with refusal("is empty"):
        load(b"")
    with pytest.raises(FileNotFoundError):
        af.load(tmp_path / "missing.anfray")


UNLISTED = """
    builtins.eval builtins.open builtins.getattr os.system pickle.loads numpy.load numpy.save numpy.fromfile
    numpy.seterr numpy.ndarray numpy.frompyfunc numpy.lib.stride_tricks.as_strided numpy.__getattr__ numpy._core
    ndarray.tofile ndarray.dump ndarray.resize ndarray.setflags list.__class__ scipy.io.loadmat this.s
"""


@pytest.mark.parametrize("name", UNLISTED.split())
def test_only_listed_functions_can_be_called_or_named(load, name):
    for steps in ([library(name, []), step("return", [None])], [step("return", [["name", name]])]):
        with refusal(re.escape(f"{name!r} is not a function that a saved program may call")):
            load(by_hand([], steps))
    assert "this" not in sys.modules


def returning(expression):
    return [step("return", [expression])]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([step("exec", [], [])], "'exec' is no operation that this release knows"),
        ([step("on_host", [], [], action=0)], "'on_host' is no operation"),
        ([step("effect", [], [], function="open", keywords=[])], "expected an effect"),
        (returning(["text", "eval", ["1"], []]), "expected a way to make text"),
        (returning(["make", "subprocess.Popen", [], []]), "expected a class that a saved program may make"),
        (returning(["make", "namespace", ["__class__"], [1]]), "an attribute has a wrong name"),
        (returning(msgpack.ExtType(1, b"code")), "expected a constant"),
        (returning(value(7)), "value 7 is used where it is not defined"),
        ([step("sin", [value(0)], [1])], "value 1 is defined twice"),
        ([step("add", [value(0), value(1)], [2])], "add cannot take"),
        ([step("item", [value(0)], [2], index=[0, 0])], "item cannot take"),
        ([step("transpose", [value(0)], [2], axes=[1])], "transpose cannot take"),
        ([step("cast", [value(0)], [2], dtype="object")], "expected a dtype"),
        ([step("check", [True, value(1)], [], error="ValueError", message="{0.real}")], "a field other than"),
        ([step("repeat", [])], "repeat does not end a loop"),
        ([step("if", [True], []) | {"graphs": [0, 0]}], "graph 0 is entered from two places"),
    ],
)
def test_steps_that_break_a_rule(load, steps, message):
    with refusal(f"not a valid saved program: .*{re.escape(message)}"):
        load(by_hand([FLOATS, INT], steps))


def test_text_cannot_read_attributes_and_methods_keep_to_their_class(load):
    formats = returning(["text", "str.format", ["{0.__class__}", value(0)], []])
    with pytest.raises(ValueError, match="cannot read attributes"):
        load(by_hand([INT], formats, backend="reference"))(1)
    calls = [library("ndarray.copy", [["make", "dict", [], []]]), step("return", [None])]
    with pytest.raises(TypeError, match="cannot be called on a dict"):
        load(by_hand([], calls, backend="reference"))()


def test_a_library_result_must_have_the_form_that_the_file_claims(load):
    claims = [library("numpy.zeros", [2], array("float64", 1000)), step("item", [value(9)], [1], index=[999])]
    with pytest.raises(TypeError, match=r"numpy\.zeros gave a float64 array"):
        load(by_hand([], [*claims, step("return", [value(1)])]))()


def test_a_location_cannot_point_at_a_file_here(load):
    with refusal("a location has a path"):
        load(by_hand([], returning(None), locations=[[__file__, 1, "f", None]]))


@pytest.mark.parametrize(
    ("offset", "shape", "strides"), [(8, [2], [8]), (0, [2], [-8]), (0, [3, 3], [2**62, 2**62]), (0, [2**61], [8])]
)
def test_a_weight_stays_inside_its_buffer(load, offset, shape, strides):
    weight = {"form": array("float64", *shape), "value": ["view", 0, offset, "float64", shape, strides]}
    graphs = [{"parameters": [0], "steps": returning(value(0))}]
    with refusal("a weight lies outside its buffer"):
        load(by_hand([], [], weights=[weight], graphs=graphs) | {"buffers": [[bytes(16)]]})


def test_deep_nesting_is_refused(load):
    deep = None
    for _ in range(200):
        deep = ["make", "tuple", [], [deep]]
    with refusal("nests more than 100 deep"):
        load(by_hand([], returning(deep)))
    graphs = [{"parameters": [], "steps": [step("loop", [], []) | {"graphs": [n + 1]}]} for n in range(1100)]
    with refusal("nests more than 1000 deep"):
        load(by_hand([], [], graphs=graphs))


# (offset, strides, dims) over ten elements.
INSIDE = [(1, (4, 1, 0, 0), (2, 3, 1, 2)), (9, (-3, 2**63 - 1, -1, 0), (3, 1, 4, 1)), (50, (2**62,) * 4, (2, 0, 2, 2))]
OUTSIDE = [
    (10, (0, 0, 0, 0), (1, 1, 1, 1)),
    (-1, (1, 0, 0, 0), (2, 1, 1, 1)),
    (4, (3, 0, 0, 0), (3, 1, 1, 1)),
    (4, (-5, 0, 0, 0), (2, 1, 1, 1)),
    (0, (1, 0, 0, 0), (-1, 1, 1, 1)),
    (0, (2**62, 0, 0, 0), (5, 1, 1, 1)),  # The product wraps to zero.
    (0, (2**62,) * 4, (2, 2, 2, 2)),  # The sum does.
    (0, (2**62 - 1, 2**62 - 1, 2**62 - 1, 0), (2, 2, 2, 1)),
    (2**63 - 1, (1, 0, 0, 0), (2, 1, 1, 1)),
]


@pytest.mark.parametrize(("backend", "target"), [("native", "CPU"), ("reference", "CPU"), ("native", "Ascend")])
@pytest.mark.parametrize("known", [False, True], ids=["run-time numbers", "constants"])
def test_a_strided_view_stays_inside_its_array(load, backend, target, known):
    def window(offset, strides, dims):
        numbers = (offset, *strides, *dims)
        given = numbers if known else [value(1 + n) for n in range(9)]
        view = step("strided", [value(0), *given], [10], shape=[None] * 4)
        steps = [view, step("copy", [value(10)], [11], order=[0, 1, 2, 3]), step("return", [value(11)])]
        contents = by_hand([array("int64", None), *[INT] * 9], steps, backend=backend, target=[target, 0])
        return load(contents)(np.arange(10), *numbers)

    for offset, strides, dims in INSIDE:
        expected = [offset + sum(map(int.__mul__, index, strides)) for index in np.ndindex(dims)]
        found = window(offset, strides, dims)
        assert (found.shape, found.ravel().tolist()) == (dims, expected)
    for case in OUTSIDE:
        with pytest.raises((IndexError, ValueError), match=r"reaches outside its array|strided cannot take"):
            window(*case)


def test_the_fuzzer_finds_nothing(tmp_path):
    fuzzer = Path(__file__).with_name("fuzz_loader.py")
    done = subprocess.run([sys.executable, fuzzer, "0", "250"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = {outcome: int(count) for count, outcome in re.findall(r"(\d+) (\w+)", done.stdout.splitlines()[-1])}
    assert counts["refused"] > 100 and counts["ran"] > 10
