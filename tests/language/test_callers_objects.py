"""Only what a call wrote is written back, and nothing of the caller's is replaced by a copy."""

import functools
import io
import types

import numpy as np
import pytest
from oracle import MODES, front_end_cases, raises

import anfray as af

LEVEL = 1


class Meanwhile(io.StringIO):
    """A file that runs `action` when it is printed to, as another thread might at that moment."""

    def __init__(self, action):
        super().__init__()
        self.action = action

    def write(self, text):
        if text == "\n":
            self.action()


@pytest.fixture(params=MODES, ids=str)
def jit(request):
    return functools.partial(af.jit, strict=True, **request.param)


def test_other_keys_attributes_and_positions_are_left_alone(jit):
    def work(table, job, row, file):
        table["mine"], job.result, row[0] = 1.0, np.ones(2), 1.0
        print(file=file)
        del table["old"], job.old
        table["last"], job.last, row[2] = 2.0, 2.0, 2.0

    def interfere():
        table.update(theirs=5, kept=6, mine=7)
        job.note, job.kept, job.result, row[1] = 5, 6, 7, 8

    table, job, row = {"old": 0, "kept": 0}, types.SimpleNamespace(old=0, kept=0), [0.0, 0.0, 0.0]
    jit(work)(table, job, row, Meanwhile(interfere))
    assert table == {"kept": 6, "mine": 7, "theirs": 5, "last": 2}
    assert vars(job) == {"kept": 6, "result": 7, "note": 5, "last": 2}
    assert row == [1, 8, 2]


def test_a_store_of_the_same_value_is_still_a_store(jit):
    def work(table, job, row, file):
        global LEVEL
        before = table["a"], table["b"], job.a, row[0], row[1], LEVEL
        print(file=file)
        table["a"], b, job.a, row[0], second, LEVEL = before
        table.update(b=b)
        row[1:] = [second]

    def interfere():
        table["a"] = table["b"] = job.a = row[0] = row[1] = globals()["LEVEL"] = 9

    table, job, row = {"a": 1, "b": None}, types.SimpleNamespace(a="one"), [None, "two"]
    jit(work)(table, job, row, Meanwhile(interfere))
    assert (table, job.a, row, LEVEL) == ({"a": 1, "b": None}, "one", [None, "two"], 1)


def test_a_list_of_objects_keeps_what_others_append(jit):
    def work(jobs, job, file):
        print(file=file)
        jobs.append(job)
        del jobs[0]

    first, mine = types.SimpleNamespace(), types.SimpleNamespace(a=1)
    jobs = [first]
    jit(work)(jobs, mine, Meanwhile(lambda: jobs.append("theirs")))
    assert len(jobs) == 2
    assert "theirs" in jobs
    assert any(job is mine for job in jobs)


def test_an_entry_that_cannot_be_compiled_does_not_stop_the_others_changing():
    def update(tracker):
        tracker.state = 0.5 * tracker.state
        tracker.last = tracker.state.copy()

    names = np.array(["a"])
    tracker = types.SimpleNamespace(state=np.ones(2), last=np.array([None]), names=names)
    af.jit(update, strict=True)(tracker)
    assert tracker.last.tolist() == [0.5, 0.5]
    assert tracker.names is names


@front_end_cases(({"a": 1, "b": 2}, [1, 2, 3], 3), ({"a": 1, "b": 2}, [1, 2, 3], 0))
def test_keys_keep_pythons_order(table, row, n):
    for i in range(n):
        table["c"] = table.pop("a") + i
        table["a"] = table.setdefault("d", i)
        row.reverse()
    table.popitem()


@pytest.mark.parametrize("divisor", [0, 1])
def test_what_is_stored_in_several_places_stays_one_object(jit, divisor):
    def work(left, right, n):
        left["a"] = shared = {"count": 0}
        right.b = [shared]
        shared["count"] += 1
        left["c"] = shared
        return 1 / n

    left, right = {}, types.SimpleNamespace()
    try:
        jit(work)(left, right, divisor)
    except ZeroDivisionError:
        assert not divisor
    assert left["a"] is left["c"] is right.b[0]
    assert left["a"] == {"count": 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows[3],
        lambda rows: [row for row in rows if row["x"] > 1],
        lambda rows: rows.append(rows[0]),
        lambda rows: rows.sort(key=lambda row: -row["x"]),
    ],
)
def test_the_dicts_of_a_long_list_are_not_replaced_by_copies(function):
    def places(run):
        before = (rows := [{"x": i} for i in range(300)]).copy()
        result = run(rows)
        found = [*rows, *([result] if type(result) is dict else result or ())]
        return [list(map(id, before)).index(id(row)) for row in found]

    assert places(af.jit(function, strict=True)) == places(function)


@front_end_cases((3,), (40,))
def test_dicts_in_a_growing_list_change_and_keep_their_identity(n):
    rows = []
    while n > len(rows):
        rows.append(rows[0] if len(rows) == 2 else {"n": n})
    rows[0]["n"] = 5
    return rows, rows[0] is rows[n - 1], rows[0] is rows[2]


@front_end_cases(([{"x": i} for i in range(300)],))
def test_such_dicts_can_be_read_and_new_ones_added(rows):
    rows.append({"x": rows[-1]["x"] + 1})
    return sum(row["x"] for row in [row for row in rows if row["x"] > 1]), rows[:2], rows


def scaled(by):
    @functools.wraps(abs)
    def scale(x, offset=0):
        return x * by + offset

    return scale


@af.jit
def compiled_helper(x):
    return x


def plain_helper(x):
    return x


def test_the_callers_functions_come_back_themselves():
    def choose(holder, first, second, n):
        for _ in range(n):
            holder.count += 1
        holder.callback = second
        if n > 100:
            return first, plain_helper, compiled_helper
        return first, plain_helper, compiled_helper

    compiled = af.jit(choose, strict=True)
    for _ in range(4):
        holder, first, second = types.SimpleNamespace(count=0, callback=None), scaled(2), scaled(3)
        assert compiled(holder, first, second, 2) == (first, plain_helper, compiled_helper)
        assert holder.callback is second


class Diverged(Exception):
    pass


def diverge(state, history, job, n):
    part = state
    for _ in range(n):
        part = part[1:]
    state[0] = 7
    job.made = made = np.zeros(2)
    made[0] = 1
    raise Diverged(state, part, history, job, made)


def check_the_arguments(compiled):
    state, history, job = np.zeros(4), [0.0] * 300, types.SimpleNamespace()
    with pytest.raises(Diverged) as caught:
        compiled(state, history, job, 2)
    whole, part, *others = caught.value.args
    assert all(map(lambda got, given: got is given, (whole, *others), (state, history, job, job.made)))
    part[:] = 5
    assert state.tolist() == [7, 0, 5, 5]
    assert job.made.tolist() == [1, 0]


def test_an_exception_holds_the_callers_own_objects(jit):
    compiled = jit(diverge)
    for _ in range(4):
        check_the_arguments(compiled)


def test_a_warm_call_raises_with_the_callers_own_objects():
    def check(state, job):
        job.made = made = state + 1
        raise Diverged(state, made)

    compiled = af.jit(check, strict=True)
    for _ in range(5):
        state, job = np.zeros(2), types.SimpleNamespace(made=None)
        with pytest.raises(Diverged) as caught:
            compiled(state, job)
        assert caught.value.args[0] is state
        assert caught.value.args[1] is job.made


def test_an_exception_holds_the_callers_own_objects_on_ray():
    with af.Runtime(["CPU"]):
        check_the_arguments(af.jit(diverge, strict=True))


@front_end_cases(raises(Diverged, [1]))
def test_an_exception_sees_later_changes_to_its_arguments(items):
    error = Diverged(items)
    items[0] = 2
    print(error)
    raise error
