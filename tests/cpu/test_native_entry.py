"""A call like an earlier one is checked and run by native code, which must admit only what the Python path would."""

import collections
import contextlib
import copy
import dataclasses
import functools
import gc
import inspect
import itertools
import os
import pickle
import random
import subprocess
import sys
import threading
import traceback
import types
import weakref

import numpy as np
import pytest
from native_memory import live_buffers
from oracle import assert_same

import anfray as af
from anfray.api.targets import CPU0
from anfray.backends.cpu.entry import load_library
from anfray.boundary.guards import Guards, matches
from anfray.boundary.scan import Scan
from anfray.driver import function as driver
from anfray.driver.settings import Settings

jit = functools.partial(af.jit, strict=True)


@pytest.fixture(scope="module", autouse=True)
def library():
    """A program with nothing to compute would wait long before it had this built."""
    assert load_library(may_import_llvm=True)


def frames_of(call, *args, **kwargs):
    """The result, and the names of the Python functions that ran for it."""
    names = []
    gc.disable()  # Or finalizers would count.
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        result = call(*args, **kwargs)
    finally:
        sys.setprofile(None)
        gc.enable()
    return result, names


def is_hit(compiled, *args, **kwargs):
    return "_call_slowly" not in frames_of(compiled, *args, **kwargs)[1]


def warm(compiled, *args, **kwargs):
    for _ in range(3):
        compiled(*args, **kwargs)
    assert is_hit(compiled, *args, **kwargs)
    return compiled


def agrees_warm(compiled, function, *args, **kwargs):
    """The first call is the one that a stale entry would get wrong, and the last goes through a new entry."""
    for _ in range(4):
        ours, theirs = copy.deepcopy((args, kwargs)), copy.deepcopy((args, kwargs))
        result, names = frames_of(compiled, *ours[0], **ours[1])
        assert_same((result, ours), (function(*theirs[0], **theirs[1]), theirs))
    return "_call_slowly" not in names


def same(x):
    return x


def doubled(x):
    return x + x


def nothing(x):
    pass


def second(unused, x):
    return x[0] + 1


def add_into(out, x):
    for i in range(len(out)):
        out[i] += x[i]


def mixed(x, n):
    return x[n], (x, None), "text", n, x * 2, 3


def perhaps(x, n):
    return (x + 1, n) if n > 0 else None


ROW = np.arange(4.0)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (same, (ROW,)),
        (nothing, (ROW,)),
        (doubled, (ROW,)),
        (doubled, (2.5,)),
        (second, (ROW, ROW)),
        (add_into, (np.zeros(4), ROW)),
        (mixed, (ROW, 2)),
        (perhaps, (ROW, 2)),
        (perhaps, (ROW, 0)),
    ],
)
def test_a_warm_call_runs_no_python(function, args):
    compiled = jit(function)
    assert agrees_warm(compiled, function, *args)
    assert frames_of(compiled, *args)[1] == []


def test_an_argument_comes_back_as_itself():
    x, n = np.ones(4), 1000
    assert warm(jit(mixed), x, 1)(x, 1)[1][0] is x
    assert warm(jit(lambda x, n: (n, x[0])), x, 5)(x, n)[0] is n


def test_every_kind_of_scalar_is_told_from_the_others():
    numpys = [np.dtype(char).type(3) for char in "?bhilBHILefdFD"]
    scalars = [True, 3, -(2**62), 2**63, 2**70, 2.5, 1 + 2j, *numpys]
    compiled = jit(doubled)
    for x in scalars:
        assert agrees_warm(compiled, doubled, x) or type(x) is int


def test_what_is_not_a_number_is_compared_as_the_scan_does():
    def described(x, option):
        return x + 1, option

    compiled = jit(described)
    for option in [None, "a", "bb", b"bb", 2**70, 2**71, np.float32, np.dtype("f4"), np.sin, len, ..., (), ((),)]:
        assert agrees_warm(compiled, described, 1, option)
    warm(compiled, 1, "left")
    assert is_hit(compiled, 1, "".join(["le", "ft"]))


def test_subclasses_and_foreign_byte_orders_miss():
    class Number(float):
        pass

    def attempt(compiled, x):
        with contextlib.suppress(af.CompileError):
            compiled(x)

    for usual, other in [(1.0, Number(1)), (ROW, ROW.astype(">f8")), (ROW, ROW.view(np.ma.MaskedArray))]:
        assert "_call_slowly" in frames_of(attempt, warm(jit(doubled), usual), other)[1]


def test_an_unpickled_array_hits_though_its_dtype_is_a_copy():
    assert is_hit(warm(jit(doubled), ROW), pickle.loads(pickle.dumps(ROW)))


@pytest.mark.parametrize("laid_out", [same, np.transpose, lambda x: x[:, 1:], lambda x: x[::2, ::-2]])
def test_a_version_for_any_size_is_hit_for_every_size(laid_out):
    compiled = jit(doubled)
    compiled(laid_out(np.ones((5, 6))))
    warm(compiled, laid_out(np.ones((7, 8))))
    for shape in itertools.product(range(4, 9), repeat=2):
        x = laid_out(np.random.default_rng(0).random(shape))
        result, names = frames_of(compiled, x)
        assert names == []
        np.testing.assert_array_equal(result, x + x, strict=True)


def random_array(rng, ndim):
    x = np.zeros(
        [rng.choice([1, 1, 2, 3, 4, 4, 0 if rng.random() < 0.2 else 2]) for _ in range(ndim)], rng.choice("ddddf")
    )
    for _ in range(rng.randrange(3)):
        kind = rng.randrange(8)
        if kind < 3:
            x = x.transpose(rng.sample(range(ndim), ndim))
        elif kind < 6:
            x = x[(*(slice(None, rng.choice([None, 2]), rng.choice([1, 1, 2, -1])) for _ in range(ndim)), ...)]
        elif kind == 6:
            x = np.broadcast_to(x, [3 if dim == 1 and rng.random() < 0.5 else dim for dim in x.shape])
        else:  # Windows, whose strides may be equal. Nothing is read through them.
            x = np.lib.stride_tricks.as_strided(x, strides=[rng.choice([0, 8, 16]) for _ in range(ndim)])
    return x


@pytest.mark.parametrize("any_size", [False, True])
@pytest.mark.parametrize("ndim", range(4))
def test_an_entry_admits_only_arrays_that_its_version_does(ndim, any_size):
    rng, hits = random.Random(ndim), 0
    arrays = [random_array(rng, ndim) for _ in range(300)]
    for model in arrays[:40]:
        compiled = jit(nothing)
        compiled(model)
        (version,) = compiled._versions
        version.run_time_dims = any_size
        compiled._call_slowly = lambda args, kwargs: "missed"
        for seen in arrays[:40]:
            if matches(version.guards.arguments, [Scan().describe(seen)], any_size):
                compiled._entries = ()
                compiled._add_entry(version, (seen,), {}, compiled._slow_calls[version])
                assert compiled(seen) is None
                for x in (x for x in arrays if compiled(x) is None):
                    assert matches(version.guards.arguments, [Scan().describe(x)], any_size)
                    hits += x is not seen
    assert hits > 50


def test_arrays_overlap_exactly_when_numpy_says_that_they_may():
    memory = np.arange(12.0)
    views = [memory[start : start + 3] for start in range(9)] + [memory[start::2][:3] for start in range(7)]
    views += [view[::-1] for view in views]
    apart = {}  # By the strides: a function with an entry for arrays that do not overlap.
    for out, x in itertools.product(views[::2], views):
        key = out.strides, x.strides
        if key not in apart:
            apart[key] = warm(jit(add_into), np.zeros(9)[:: key[0][0] // 8][:3], np.zeros(9)[:: key[1][0] // 8][:3])
            apart[key]._call_slowly = lambda args, kwargs: "missed"
        assert (apart[key](out, x) == "missed") == np.may_share_memory(out, x)


def test_an_array_that_cannot_be_written_misses():
    out = np.zeros(4)
    compiled = warm(jit(add_into), out, ROW)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(out, ROW)


def test_a_constant_that_is_compiled_in_is_compared():
    def total(x, axis, keep):
        return x.sum(axis=axis, keepdims=keep)

    compiled, x = jit(total), np.arange(6.0).reshape(2, 3)
    for axis, keep in [(0, False), (1, False), (1, True), (np.int64(0), True), (np.int64(1), True), (0, False)]:
        assert agrees_warm(compiled, total, x, axis, keep)


OFFSET, TABLE, SETTINGS = 1, np.arange(3.0), {"gain": 2.0}


class Limits:
    top = 10


def helper(x):
    return x + 1


def uses_globals(x):
    return helper(x) + OFFSET + TABLE[1] * SETTINGS["gain"] + Limits.top + abs(x)


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setitem(globals(), "OFFSET", 5),
        lambda patch: patch.setitem(globals(), "TABLE", np.arange(3.0) * 7),
        lambda patch: patch.setitem(globals(), "TABLE", np.arange(5)),
        lambda patch: patch.setitem(SETTINGS, "gain", 3.0),
        lambda patch: patch.setitem(SETTINGS, "gain", 3),
        lambda patch: patch.setitem(globals(), "SETTINGS", {"other": 1.0, "gain": 4.0}),
        lambda patch: patch.setitem(globals(), "helper", doubled),
        lambda patch: patch.setitem(globals(), "helper", af.jit(doubled)),
        lambda patch: patch.setitem(globals(), "abs", doubled),
        lambda patch: patch.setattr(helper, "__code__", doubled.__code__),
        lambda patch: patch.setattr(uses_globals, "__code__", doubled.__code__),
        lambda patch: patch.setattr(Limits, "top", 20),
    ],
)
def test_each_variable_is_checked(change, monkeypatch):
    compiled = warm(jit(uses_globals), 3.0)
    change(monkeypatch)
    assert agrees_warm(compiled, uses_globals, 3.0)
    monkeypatch.undo()
    assert compiled(3.0) == uses_globals(3.0)


@pytest.mark.parametrize("name", ["OFFSET", "TABLE"])
def test_a_deleted_variable_misses(name, monkeypatch):
    compiled = warm(jit(uses_globals), 3.0)
    monkeypatch.delitem(globals(), name)
    with pytest.raises((NameError, af.CompileError), match=name):
        compiled(3.0)


def test_keywords_and_defaults():
    def affine(x, scale=2.0, *, shift=1):
        return x * scale + shift

    compiled = jit(affine)
    calls = [((3,), {}), ((3, 4), {}), ((3,), {"scale": 4}), ((3,), {"shift": 4}), ((), {"x": 3, "shift": 4})]
    for args, kwargs in [*calls, ((), {"shift": 3, "x": 4})]:
        assert agrees_warm(compiled, affine, *args, **kwargs)
    for defaults, keywords in [((5.0,), {"shift": 1}), ((5.0,), {"shift": 9}), ((1, 7), {"shift": 0.5})]:
        affine.__defaults__, affine.__kwdefaults__ = defaults, keywords
        assert agrees_warm(compiled, affine, 3)
    affine.__defaults__ = None
    with pytest.raises((TypeError, af.CompileError), match="scale"):
        compiled(3)


def test_closures_as_functions_and_as_arguments():
    def scaler(factor):
        def change(new):
            nonlocal factor
            factor = new

        return lambda x: x * factor, change

    scale, change = scaler(2.0)
    compiled = jit(scale)
    for factor in (2.0, 3.0, 4, ROW):
        change(factor)
        assert agrees_warm(compiled, scale, 1.5)
    apply = warm(jit(lambda f, x: f(x)), scaler(1.0)[0], 2.0)
    assert frames_of(apply, scaler(7.0)[0], 2.0) == (14.0, [])
    assert apply(helper, 2.0) == 3.0
    assert warm(apply, functools.partial(second, ROW), ROW)(functools.partial(add_into, np.zeros(4)), ROW) is None


Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Plain:
    a: float
    b: object

    def total(self):
        return self.a + self.b


@dataclasses.dataclass(slots=True)
class Slotted:
    a: float
    b: object


def test_containers_and_objects():
    def by_position(both):
        return both[0] - both[1], both

    def by_name(both):
        return both.a - both.b

    def by_key(both):
        return both["a"] - both["b"]

    cases = {
        by_position: [(1.0, ROW), (ROW, 1.0), [1.0, ROW], Pair(1.0, ROW), (1.0, ROW, 3), (1, 2), [1, 2], [1, 2, 3]],
        by_name: [Pair(1.0, ROW), Plain(1.0, ROW), Plain(1.0, 2), types.SimpleNamespace(a=1, b=2)],
        by_key: [{"a": 1.0, "b": 5.0}, {"b": 1.0, "a": 5.0}, {"a": 1.0, "b": 5.0, "c": 1}, {"a": 1, "b": ROW}],
    }
    for function, values in cases.items():
        compiled = jit(function)
        for value in values:
            assert agrees_warm(compiled, function, value), value
    assert frames_of(warm(jit(by_name), Slotted(1.0, 2.0)), Slotted(5.0, 3.0)) == (2.0, [])
    owner = Plain(1.0, 2.0)
    total = warm(jit(owner.total))
    owner.b = 5.0
    assert frames_of(total) == (6.0, [])


def test_objects_that_are_now_one_or_now_two():
    def bump(first, second):
        first.a += 1.0
        return second.a

    compiled = jit(bump)
    for is_one in (False, True, False):
        one = Plain(1.0, 0)
        assert agrees_warm(compiled, bump, one, one if is_one else Plain(1.0, 0))


def test_a_generator_is_the_callers_own():
    def jitter(rng, x):
        x[0] += rng.random()
        return rng.integers(10)

    def both(one, other):
        return one.random() - other.random()

    compiled, ours, theirs = warm(jit(jitter), np.random.default_rng(), np.zeros(1)), np.zeros(1), np.zeros(1)
    rng, twin = np.random.default_rng(1), np.random.default_rng(1)
    assert compiled(rng, ours) == jitter(twin, theirs)
    assert (ours[0], rng.random()) == (theirs[0], twin.random())
    compiled = jit(both)
    for is_one in (False, False, False, True, True):
        assert compiled(rng, rng if is_one else copy.deepcopy(rng)) == both(
            twin, twin if is_one else copy.deepcopy(twin)
        )


def test_several_generators_are_admitted_while_they_share_nothing():
    def draw(one, other):
        return one.random() + other.random() + random.random()

    bits, seeds, new = np.random.PCG64(0), np.random.SeedSequence(0), np.random.default_rng
    compiled = warm(jit(draw), new(0), new(1))
    assert is_hit(compiled, new(2), new(2))
    assert not is_hit(compiled, new(bits), new(bits))
    assert not is_hit(warm(jit(draw), new(0), new(1)), new(seeds), new(seeds))


def test_results_that_python_must_make():
    def listed(x, into):
        into[0] = x[1]
        return [x + 1, Pair(x, 2), {"into": into}]

    compiled, into = jit(listed), [1.0]
    assert agrees_warm(compiled, listed, ROW, into)
    assert compiled(ROW, into)[2]["into"] is into


def checked(x, n):
    if n == 9:
        raise ValueError("nine", n)
    return x[n]


@pytest.mark.parametrize("n", [7, 9])
def test_a_fault_is_the_same_exception_as_on_the_python_path(n):
    def outcome(call):
        with pytest.raises((IndexError, ValueError)) as caught:
            call()
        last = traceback.extract_tb(caught.value.__traceback__)[-1]
        return caught.type, caught.value.args, caught.value.__cause__, last.filename, last.lineno

    compiled = warm(jit(checked), ROW, 1)
    fast, names = frames_of(outcome, lambda: compiled(ROW, n))
    assert "_call_slowly" not in names
    assert fast == outcome(lambda: compiled._call_slowly((ROW, n), {}))


def depth(n):
    return 0 if n == 0 else depth(n - 1) + 1


def depth_by_tail_calls(n, count=0):
    return count if n == 0 else depth_by_tail_calls(n - 1, count + 1)


@pytest.mark.parametrize("function", [depth, depth_by_tail_calls])
def test_the_recursion_limit_is_the_current_one(function):
    compiled, limit = warm(jit(function), 5), sys.getrecursionlimit()
    with pytest.raises(RecursionError):
        compiled(limit + 10)
    sys.setrecursionlimit(2 * limit)
    try:
        assert compiled(limit + 10) == limit + 10
    finally:
        sys.setrecursionlimit(limit)


def test_the_switch_for_debuggers_misses_unless_there_is_nothing_else_to_run(monkeypatch):
    compiled, gradient = warm(jit(helper), 1), warm(af.grad(doubled), 1.0)
    monkeypatch.setenv("ANFRAY_DISABLE_JIT", "0")
    warm(compiled, 1)
    monkeypatch.setenv("ANFRAY_DISABLE_JIT", "1")
    assert [compiled(2**63 - 1) for _ in range(3)] == [2**63] * 3
    assert frames_of(gradient, 1.0) == (2.0, [])


def test_an_open_runtime_gets_the_call_unless_the_class_ignores_it():
    class Piece(driver.CompiledFunction):
        _ignores_runtimes = True

    compiled, piece = warm(jit(helper), 1), Piece(Settings(helper, CPU0, True, "native", True))
    with af.Runtime(ray=None) as runtime:
        assert warm(piece, 1)(2) == 3
        assert runtime.stats()["compiles"] == 0
        assert not any(is_hit(compiled, 1) for _ in range(3))
        assert runtime.stats()["compiles"] == 1
    assert is_hit(compiled, 1)


def test_another_error_state_misses_once():
    compiled = warm(jit(helper), 1.0)
    with np.errstate(over="ignore"):
        assert [is_hit(compiled, 1.0) for _ in range(2)] == [False, True]
    assert [is_hit(compiled, 1.0) for _ in range(2)] == [False, True]


def test_a_kind_of_guard_that_is_not_known_misses():
    @dataclasses.dataclass
    class More(Guards):
        moon: str = "full"

    compiled = jit(helper)
    compiled(1)
    compiled._versions[0].guards = More(**vars(compiled._versions[0].guards))
    assert not any(is_hit(compiled, 1) for _ in range(4))


def test_saved_programs_and_methods_are_entered_natively(tmp_path):
    jit(doubled).compile(ROW).save(tmp_path / "doubled")
    assert agrees_warm(af.load(tmp_path / "doubled"), doubled, ROW)

    class Scaler:
        factor = 3.0

        @jit
        def scale(self, x):
            return self.factor * x

    assert frames_of(warm(Scaler().scale, 1.0), 2.0) == (6.0, [])


def test_a_warm_function_is_still_an_ordinary_callable():
    class Loud(driver.CompiledFunction):
        def __call__(self, x):
            return "loud", super().__call__(x)

    compiled = warm(jit(checked), ROW, 1)
    assert inspect.signature(compiled) == inspect.signature(checked)
    assert pickle.loads(pickle.dumps(compiled))(ROW, 2) == compiled.__call__(ROW, n=2) == 2.0
    assert warm(Loud(Settings(helper, CPU0, True, "native", True)), 1)(2) == ("loud", 3)


def test_many_arguments_and_more_kinds_of_call_than_entries():
    def total(*arrays):
        return sum(x[0] for x in arrays)

    assert agrees_warm(jit(total), total, *[np.full(2, float(n)) for n in range(60)])
    compiled = jit(doubled)
    for x in [np.ones(2, char) for char in "bhilBHILfd"] * 5:
        assert_same(compiled(x), x + x)
    assert len(compiled._entries) == driver.MAX_ENTRIES


def test_no_reference_or_buffer_is_kept_or_lost():
    def busy(x, owner, n, *, label):
        owner.a = x[n]
        return x, x[1:], x + owner.b, (label, None), owner, x[n] if n else None

    x, owner, label = np.arange(4.0), Plain(np.float64(1), np.ones(4)), "".join(["la", "bel"])
    compiled = warm(jit(busy), x, owner, 1, label=label)
    other = warm(jit(lambda x, n: [x, x + n]), x, 1)

    def calls():
        compiled(x, owner, 1, label=label), compiled(x, owner, 0, label=label), other(x, 1)
        with np.errstate(over="ignore"):  # It misses after every other check.
            compiled(x, owner, 1, label=label)
        compiled(x, owner, 1, label=label)
        with pytest.raises(IndexError):
            compiled(x, owner, 9, label=label)

    def counts():
        gc.collect()
        watched = x, x.dtype, owner, vars(owner), owner.b, label, compiled, busy.__code__, Plain
        return [*map(sys.getrefcount, watched), live_buffers()], sys.getrefcount(None), sys.getallocatedblocks()

    for _ in range(20):
        calls()
    before = counts()
    for _ in range(2000):
        calls()
    after = counts()
    assert after[0] == before[0]
    assert abs(after[1] - before[1]) < 50
    assert after[2] - before[2] < 1500  # Less than one for each round. The interpreter's caches take some.


def test_an_entry_keeps_neither_its_arguments_nor_its_function():
    x, owner = np.ones(4), Plain(1.0, np.ones(4))
    compiled = jit(lambda x, owner: x + owner.b)
    compiled(*copy.deepcopy((x, owner)))
    warm(compiled, x, owner)
    gc.collect()  # The compiler's cycles.
    references = [weakref.ref(each) for each in (x, owner, owner.b, compiled)]
    gc.disable()
    try:
        del x, owner
        assert [each() for each in references[:3]] == [None] * 3
        del compiled
        assert references[3]() is None
    finally:
        gc.enable()


def test_a_callback_may_call_again_and_drop_the_running_version(monkeypatch):
    def noisy(x):
        y = x + OFFSET
        print(y[0])
        return y + x

    class Meddler:
        def write(self, text):
            if pending:
                pending.pop()
                monkeypatch.setitem(globals(), "OFFSET", 2)
                results.append(compiled(ROW))
                gc.collect()

    pending, results = [], []
    with contextlib.redirect_stdout(Meddler()):
        compiled = warm(jit(noisy), ROW)
        compiled._versions = []
        compiled._forget_calls()
        pending.append(True)
        results.append(compiled(ROW))
    assert_same(results, [2 * ROW + 2, 2 * ROW + 1])


def test_threads_call_while_versions_and_entries_come_and_go():
    def total(x, trips):
        found = 0.0
        for i in range(trips):  # Long enough to give up the GIL.
            found += x[i % len(x)]
        return found, x + x

    def work(seed):
        rng = random.Random(seed)
        try:
            for _ in range(400):
                x, trips = np.ones(4, rng.choice("dfi")), rng.choice([3, 50_000])
                found, twice = compiled(x, trips)
                assert (found, twice.dtype, twice.sum()) == (trips, x.dtype, 8)
                if rng.random() < 0.05:
                    compiled._entries, compiled._slow_calls = (), {}
        except BaseException as error:
            errors.append(error)

    compiled, errors, interval = jit(total), [], sys.getswitchinterval()
    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    sys.setswitchinterval(1e-5)
    try:
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
    finally:
        sys.setswitchinterval(interval)
    assert errors == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_keeps_the_entries():
    compiled = warm(jit(helper), 1)
    if (child := os.fork()) == 0:
        os._exit(0 if frames_of(compiled, 2) == (3, []) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_warm_start_imports_llvm_for_entries_only_after_many_calls_and_only_once(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, anfray as af\n"
        "@af.jit\n"
        "def f(x):\n"
        "    return x + 1\n"
        "assert all(f(n) == n + 1 for n in range(int(sys.argv[1])))\n"
        "print(len(f._entries), 'llvmlite.binding' in sys.modules)\n"
    )

    def run(calls):
        command, cache = [sys.executable, tmp_path / "script.py", str(calls)], {"ANFRAY_CACHE_DIR": str(tmp_path)}
        return subprocess.run(command, env=os.environ | cache, capture_output=True, text=True, check=True).stdout

    assert [run(calls) for calls in (1, 300, 40_000, 2)] == ["0 True\n", "0 False\n", "1 True\n", "1 False\n"]
