"""Programs with dicts, sets, deques and namespaces are saved, and a file that lies about them crashes nothing."""

import collections
import contextlib
import copy
import heapq
import random
from types import SimpleNamespace

import numpy as np
import pytest
from saved_files import sealed, unpacked

import anfray as af


def tables(x):
    table, groups, counts = {}, collections.defaultdict(list), collections.Counter()
    for i, value in enumerate(x.tolist()):
        table[i % 3, value // 0.25] = table.pop((0, 1.0), 0.0) + value
        groups[i % 2].append(x[:i])
        counts[i % 4] += 1
    total = 0.0
    for key, value in table.items():
        total += table[key] * value
    return total, table.popitem(), groups, counts


def queues(x):
    window, heap, seen = collections.deque(maxlen=3), [], set()
    for i in range(len(x)):
        window.appendleft(float(x[i]))
        heapq.heappush(heap, (window[-1], i))
        seen.add(i * i % 7)
    window.rotate(1)
    return heapq.heappop(heap), window, window.maxlen, sorted(seen | {9}), 2 in seen, seen <= {0, 1}


def bodies(x):
    found = []
    for i in range(len(x)):
        found.append(SimpleNamespace(place=x[i], hits=0))
        found[i // 2].hits += 1
    return found, found[0] is found[len(x) // 9]


PROGRAMS = tables, queues, bodies


def sample(size):
    return np.random.default_rng(size).random(size)


@pytest.mark.parametrize("function", PROGRAMS)
def test_its_own_containers(function, tmp_path):
    af.jit(function, strict=True).compile(sample(7)).save(path := tmp_path / "saved.anfray")
    assert repr(af.load(path)(sample(7) / 2)) == repr(function(sample(7) / 2))


def test_the_callers_containers(tmp_path):
    def visit(n, seen, waiting, costs):
        while waiting:
            node = waiting.popleft()
            for other in (node + 1) % n, node * 2 % n:
                if other not in seen:
                    seen.add(other)
                    waiting.append(other)
                    costs[other] = costs[node] + 1.5

    def arguments(n):
        return n, {0}, collections.deque([0]), {0: 0.0}

    af.jit(visit, strict=True).compile(*arguments(40)).save(path := tmp_path / "saved.anfray")
    loaded = af.load(path)
    for n in (2, 300):
        expected, actual = arguments(n), arguments(n)
        visit(*expected)
        loaded(*actual)
        assert actual == expected
    with pytest.raises(TypeError, match="was not compiled for costs to hold"):
        loaded(*arguments(3)[:3], {0: "far"})


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_file_that_lies_about_its_calls(function, tmp_path):
    af.jit(function, strict=True).compile(sample(7)).save(path := tmp_path / "saved.anfray")
    honest, rng, loaded = unpacked(path), random.Random(0), 0
    for _ in range(25):
        contents = copy.deepcopy(honest)
        steps = [step for graph in contents["program"]["graphs"] for step in graph["steps"]]
        first, second = rng.sample([step["with"] for step in steps if step["op"] == "library"], 2)
        part = rng.choice(["function", "results"])
        first[part] = second[part]
        path.write_bytes(sealed(contents))
        with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, RuntimeError, af.CompileError):
            program = af.load(path)
            loaded += 1
            program(sample(7))
    assert loaded


def test_captured_containers_are_weights(tmp_path):
    allowed, recent = set(range(0, 300, 3)), collections.deque([1.0, 2.0], maxlen=3)
    counts, groups = collections.Counter([1, 1, 4]), collections.defaultdict(set, {1: {(2, 3)}})

    def look_up(keys):
        found = [(key in allowed, counts[key], key in groups, recent[key]) for key in keys.tolist()]
        return found, recent.maxlen, [len(group) for group in groups.values()]

    af.jit(look_up).compile(keys := np.arange(2)).save(path := tmp_path / "saved.anfray")
    assert af.load(path)(keys) == look_up(keys)


@pytest.mark.parametrize(
    "weight",
    [
        ["set", ["make", "list", [], [["make", "list", [], []]]]],
        ["set", ["set", 1]],
        ["deque", ["make", "list", [], []], -1],
        ["defaultdict", ["make", "dict", [], []], "open"],
    ],
)
def test_a_file_with_a_malformed_container(weight, tmp_path):
    allowed = set(range(300))
    af.jit(lambda x: x[0] in allowed).compile(np.arange(2)).save(path := tmp_path / "saved.anfray")
    document = unpacked(path)
    document["program"]["weights"][0]["value"] = weight
    path.write_bytes(sealed(document))
    with pytest.raises(ValueError, match="not a valid saved program"):
        af.load(path)
