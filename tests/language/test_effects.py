"""Prints, exceptions, and the caller's globals, containers and arrays."""

import logging
import sys
import types
import warnings

import numpy as np
import pytest
from oracle import MODES, cases, check, front_end_cases, marked_line, raises

import anfray as af

V = np.array([3.0, -1.0, 4.0])
LOGGER = logging.getLogger(__name__)


@cases((V, 2))
def test_prints(v, n):
    for i in range(n):
        before = f"{v} {v[i]:8.3f} {i!r:>{n + 1}}"
        v[i] += 0.5
        print(before, "%d%%" % i, "{:e} {x}".format(v[0], x=[i, None]), sep=" | ", end=";\n")  # noqa: UP031, UP032
    print(str(n) + "!", (v, {"n": n}), ", ".join(str(x) for x in (1, n)))
    print()


def test_print_to_standard_error(capsys):
    af.jit(lambda x: print("x is", x, file=sys.stderr), strict=True)(2)
    assert capsys.readouterr() == ("", "x is 2\n")


class Diverged(ArithmeticError):
    pass


def checked(v, limit):
    assert len(v) > 1, "too short"
    for i in range(len(v)):
        v[i] *= 2
        if v[i] > limit:
            raise Diverged(f"{v[i]:.1f} at {i}", i, v)
    if limit > 100:
        raise NotImplementedError
    return v


def test_raise_and_assert():
    check(
        checked, raises(Diverged, V, 7), (V, 10), raises(AssertionError, V[:1], 0), raises(NotImplementedError, V, 200)
    )


@pytest.mark.parametrize("options", MODES)
def test_the_users_exception_keeps_its_arguments(options):
    with pytest.raises(Diverged) as caught:
        af.jit(checked, **options)(V.copy(), 7)
    assert caught.value.args[:2] == ("8.0 at 2", 2)
    assert caught.value.args[2].tolist() == [6, -2, 8]


@cases(raises(ZeroDivisionError, {"steps": 0, "x": V, "log": [1]}, 0), ({"steps": 0, "x": V, "log": [1]}, 2))
def test_the_callers_containers_change_even_if_it_raises(state, n):
    for _ in range(3):
        state["steps"] += 1
        state["x"] = state["x"] * 2
    state["log"].append(state.pop("steps"))
    state["log"][0] = 1 / n
    state["x"][0] = 0


def test_the_callers_objects_keep_their_identity():
    def update(state):
        state["new"] = [np.zeros(2)]
        state["new"][0][0] = 1
        return state, state["old"], state["new"]

    state = {"old": V}
    same, old, new = af.jit(update, strict=True)(state)
    assert same is state
    assert old is V is state["old"]
    assert new is state["new"]
    assert new[0].tolist() == [1, 0]


def test_a_view_of_an_argument_is_returned_as_a_view():
    a = np.arange(6.0)
    af.jit(lambda a: a[1::2])(a)[0] = -1
    assert a[1] == -1


def test_a_read_only_argument_is_not_written():
    def bump(a, n):
        for _ in range(n):
            a = a + 1
        a[0] = 5
        return a

    frozen = np.zeros(2)
    frozen.flags.writeable = False
    compiled = af.jit(bump)
    assert compiled(frozen, 1).tolist() == [5, 1]
    with pytest.raises(ValueError, match="read-only"):
        compiled(frozen, 0)


@pytest.mark.parametrize("size", [3, 50, 5000])
def test_arguments_that_overlap_only_on_a_later_call(size):
    def smooth(out, x):
        out[:] = 2 * x + 1
        return x.sum()

    compiled = af.jit(smooth)
    for shift in size, 1, 0, size:
        ours, theirs = np.arange(2.0 * size), np.arange(2.0 * size)
        assert compiled(ours[shift : shift + size], ours[:size]) == smooth(theirs[shift : shift + size], theirs[:size])
        assert (ours == theirs).all()


SCALE = 2
CALLS = 0
TABLE = np.ones(2)
OPTIONS = {"offset": 0.5}
settings = types.ModuleType("settings")
settings.rate = 1


def helper(x):
    return x + 1


def uses_globals(x):
    global CALLS
    CALLS += 1
    return helper(x * SCALE) * TABLE.sum() + OPTIONS["offset"] * settings.rate + abs(x)


@pytest.mark.parametrize("options", MODES)
def test_nothing_global_is_ever_stale(monkeypatch, options):
    compiled, scope = af.jit(uses_globals, strict=True, **options), globals()
    monkeypatch.setitem(scope, "TABLE", np.ones(2))
    changes = [
        lambda: None,
        lambda: monkeypatch.setitem(scope, "SCALE", 3),
        lambda: monkeypatch.setitem(scope, "SCALE", 4.5),
        lambda: TABLE.fill(7),
        lambda: monkeypatch.setitem(scope, "TABLE", np.ones((3, 2), np.float32)),
        lambda: monkeypatch.setitem(OPTIONS, "offset", -1),
        lambda: monkeypatch.setattr(settings, "rate", 8),
        lambda: monkeypatch.setattr(helper, "__code__", (lambda x: x - 10).__code__),
        lambda: monkeypatch.setitem(scope, "helper", lambda x, k=3: x * k),
        lambda: monkeypatch.setattr(helper, "__defaults__", (5,)),
        lambda: monkeypatch.setitem(scope, "abs", np.negative),
    ]
    for change in changes:
        change()
        before = CALLS
        assert compiled(2) == uses_globals(2)
        assert before + 2 == CALLS


def test_a_global_that_keeps_changing_stops_being_a_constant(monkeypatch):
    compiled = af.jit(lambda x: x * SCALE)
    with af.Runtime(ray=None) as rt:
        for scale in range(10, 20):
            monkeypatch.setitem(globals(), "SCALE", scale)
            assert compiled(2) == 2 * scale
        assert rt.stats()["compiles"] == 2


def test_captured_variables_are_read_and_written():
    total, step = 0, 1

    @af.jit(strict=True)
    def advance():
        nonlocal total
        total += step

    advance()
    step = 0.5
    advance()
    assert total == 1.5


def test_a_method_that_is_replaced_is_not_stale(monkeypatch):
    class Model:
        bias = 1

        def predict(self, x):
            return x + self.bias

        @af.jit
        def twice(self, x):
            return self.predict(self.predict(x))

    assert Model().twice(1) == 3
    Model.bias = 2
    assert Model().twice(1) == 5
    Model.predict = lambda self, x: x * 10
    assert Model().twice(1) == 100


def test_new_sizes_compile_once_more_at_most():
    compiled = af.jit(lambda a, b: (a @ b).sum())
    with af.Runtime(ray=None) as rt:
        for rows, columns in (3, 4), (5, 2), (1, 1), (0, 3), (7, 1), (3, 4):
            assert compiled(np.ones((rows, columns)), np.ones(columns)) == rows * columns
        assert rt.stats()["compiles"] == 2


def test_the_jit_can_be_turned_off(monkeypatch):
    def needs_python():
        return {1, 2}

    monkeypatch.setenv("ANFRAY_DISABLE_JIT", "1")
    assert af.jit(needs_python)() == {1, 2}


@front_end_cases(raises(ValueError, 3))
def test_strings(n):
    lines = ["=" * n, str(n).zfill(3), f"{n / 7}e".upper(), hex(n * 9), chr(ord("a") + n)]
    print("\n".join(lines), ", ".join(f"x{i}" for i in range(n)))
    f"{n:q}"


def test_warnings_and_logging(caplog):
    def report(n):
        for i in range(n):
            LOGGER.warning("step %d of %s", i, V)
        warnings.warn(f"stopped after {n}", RuntimeWarning, stacklevel=1)  # here

    with pytest.warns(RuntimeWarning, match="stopped after 2") as caught:
        af.jit(report, strict=True)(2)
    assert (caught[0].filename, caught[0].lineno) == (__file__, marked_line(report))
    assert caplog.messages == [f"step {i} of {V}" for i in range(2)]


def test_a_set_that_changes_is_not_stale():
    names = {"a"}
    compiled = af.jit(lambda name: name in names)
    assert not compiled("b")
    names.add("b")
    assert compiled("b")
