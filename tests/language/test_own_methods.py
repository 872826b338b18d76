"""The user's `__repr__`, `__lt__`, `__init__` and the like run when Python would run them, or are refused."""

import collections
import dataclasses
import enum
import functools
import math
import operator
import types

import numpy as np
import pytest
from oracle import cases, check, front_end_cases, raises, refused

import anfray as af

UNIT = "m"
MADE = []


@dataclasses.dataclass
class Length:
    value: float
    shown: int = dataclasses.field(default=0, repr=False)

    def __str__(self):
        self.shown += 1
        return f"{self.value:.1f} {UNIT}"

    def __format__(self, spec):
        return format(self.value, spec) + UNIT


class Tag:
    def __init__(self, number):
        self.number = number

    def __repr__(self):
        return f"<{type(self).__name__} {self.number} {UNIT}>"


@dataclasses.dataclass
class Tagged:
    tag: Tag


class Side(enum.Enum):
    LEFT = 1

    def __repr__(self):
        return UNIT


@cases((Length(1.5), 3))
def test_a_string_is_made_in_its_turn(length, n):
    global UNIT
    UNIT = "m"
    tag = Tag(n)
    texts = [repr(tag), str(length), f"{length} {length:5.2f} {length!r} {tag!s:>12}", str({1: (Tagged(tag),)})]
    texts += ["%s|%5r|%d%%" % (length, tag, n), "{0.number} {x:{w}.1f}".format(tag, x=length, w=n)]  # noqa: UP031
    texts += [str([Tag(i) for i in range(n)]), f"{Side.LEFT} {[Side.LEFT]}"]
    str(length)
    print(length, [tag])
    UNIT, tag.number = "km", 0
    return texts


class Row(list):
    def __str__(self):
        return f"{len(self)} {UNIT}"


class Ordered(enum.Enum):
    LOW, HIGH = 1, 2

    def __lt__(self, other):
        return self.value < other.value


@front_end_cases((Row([1]), 2))
def test_objects_that_stand_for_themselves(row, n):
    print(row, n)
    return sorted([Ordered.HIGH, Ordered.LOW]), bool(Ordered.LOW), {Ordered.LOW: n}[Ordered.LOW], np.isscalar(by_rank)


def test_an_address_is_that_of_the_callers_object():
    class Bare:
        pass

    bare = Bare()
    assert af.jit(lambda bare: f"{bare} {[bare]}", strict=True)(bare) == f"{bare} {[bare]}"


class Sink:
    def write(self, text):
        self.text = text


def test_printing_to_an_object_is_refused():
    def work(sink):
        print(1, file=sink)  # here

    refused(work, Sink(), match="printing to a Sink")


@dataclasses.dataclass
class Ranked:
    value: float

    def __lt__(self, other):
        return abs(self.value) < abs(other.value)


class Counted(Ranked):
    def __lt__(self, other):
        self.value += 1
        return False


class Reported(Ranked):
    def __lt__(self, other):
        MADE.append(1)
        return False


class Weighted(Ranked):
    def __lt__(self, other):
        return self.value * len(MADE) < other.value


def by_rank(cls, x):
    return sorted([cls(x), cls(-2.0), cls(1.0)])  # here


def by_key(cls, x):
    return sorted([x, -2.0, 1.0], key=cls)  # here


@front_end_cases((3.0,), (0.0,))
def test_sorting_by_a_comparison_that_changes_nothing(x):
    return by_rank(Ranked, x), by_key(Ranked, x)


@pytest.mark.parametrize("cls", [Counted, Reported, Weighted])
@pytest.mark.parametrize("function", [by_rank, by_key])
def test_sorting_by_any_other_is_refused(function, cls):
    with pytest.raises(af.CompileError, match=r"copies|is changed after|would be left to Python"):
        af.jit(function, strict=True)(cls, 3.0)
    assert not MADE


@front_end_cases((1,))
def test_remove_finds_an_object_by_identity(n):
    first, second = Tag(n), Tag(n)
    tags = [first, second]
    tags.remove(second)
    second.number += 1
    return len(tags), tags[0] is first


class Logged(Exception):
    def __init__(self, items):
        super().__init__(len(items))
        items.append(UNIT)
        print("made")


class Detailed(Exception):
    def __init__(self, step, why="none"):
        super().__init__(f"step {step}: {why!r}")
        self.step = step


@cases(raises(Logged, [], 1), raises(Detailed, [], 2), ([], 3))
def test_raising_an_exception_that_has_its_own_init(items, n):
    error = Detailed(n, why="late")
    if n == 1:
        raise Logged(items)
    if n == 2:
        raise error


def test_such_an_exception_cannot_be_kept_for_later():
    def work(items):
        return Logged(items)  # here

    refused(work, [], match="raised at once")


class Resource:
    def __del__(self):
        pass


def test_a_finaliser_is_never_late():
    def makes():
        Resource()  # here

    def drops(holder):
        holder.resources = None  # here

    refused(makes, match="__del__")
    refused(drops, types.SimpleNamespace(resources=[Resource()]), match="__del__")


class Odd:
    def __invert__(self):
        return NotImplemented

    def __rmod__(self, other):
        return "never asked"

    def __repr__(self):
        return "odd"


class Same(collections.namedtuple("Same", "x")):
    def __eq__(self, other):
        return True


@front_end_cases((1,))
def test_operators_that_python_does_not_derive_or_reflect(n):
    return ~Odd() is NotImplemented, "%s" % Odd(), Same(n) == 3, Same(n) != 3  # noqa: UP031


def replaces_keys(n):
    table = {1: n, 3: 4}
    for key in table:
        table[key + 10] = table.pop(key)


@pytest.mark.parametrize(
    "function",
    [
        replaces_keys,
        lambda n: divmod(Odd(), n),
        lambda n: next(iter(lambda: n, 2)),
        lambda n: type(reversed([n])),
        lambda n: isinstance(OSError(2, "missing"), FileNotFoundError),
        lambda n: operator.itemgetter(n),
        lambda n: list.append((), n),
        lambda n: list[int],
    ],
)
def test_what_the_compiler_could_only_guess_is_refused(function):
    with pytest.raises(af.CompileError):
        af.jit(function, strict=True)(1)


@front_end_cases(*(raises(TypeError, which, np.ones(2)) for which in range(4)), (4, np.ones(2)))
def test_a_string_that_is_never_shown_still_fails(which, v):
    if which == 0:
        f"{v:.2f}"
    elif which == 1:
        ", ".join([which])
    elif which == 2:
        f"{[which]:d}"
    elif which == 3:
        getattr(v, which, None)
    return "{[1]}".format(v)  # noqa: UP032


settings = types.ModuleType("settings")
settings.__getattr__ = lambda name: {"RATE": 0.25}[name]


@front_end_cases((2.0,))
def test_a_modules_own_getattr(x):
    return x * settings.RATE


def test_a_closure_does_not_leave_without_its_attributes():
    def annotated(x):
        def inner(y: float):
            return x + y

        return inner

    def wrapped(x):
        return functools.wraps(by_rank)(lambda: x)

    for function in annotated, wrapped:
        with pytest.raises(af.CompileError, match="would leave compiled code without"):
            af.jit(function, strict=True)(1)


def test_a_nan_is_never_looked_for_by_equality():
    def skips(values):
        return sum(value for value in values if value not in (None, np.nan))  # here

    def finds(values):
        return values.index(max(values))  # here

    refused(skips, [1.0, np.nan], match="NaN")
    for size in 2, 300:
        compiled = af.jit(finds, strict=True)
        assert [compiled([1.0] * size) for _ in range(3)] == [0] * 3
        with pytest.raises(af.CompileError, match="NaN"):
            compiled([math.nan] + [1.0] * (size - 1))


@front_end_cases((np.array([np.nan]), math.nan, 1.0))
def test_a_nan_that_can_be_no_other_object(array, x, y):
    return array[0] in (np.nan,), x * 1.5 in [np.nan], x in (y, 2.0), x in [x], float("nan") is np.nan


def position_of_largest(a):
    values = [x * 2 for x in a]
    return values.index(max(values))


def stored_then_sought(a):
    x, seen = a[0] * 2, []
    for _ in a:
        seen.append(x)
    return x in seen, seen.count(x), (x, 1) == (x if a[1] else a[1], 1)


def counted_again_and_again(a):
    x, counts = a[0] * 2, {}
    for _ in a:
        counts[x] = counts.get(x, 0) + 1
    return list(counts.values())


@pytest.mark.with_python
@pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")
@pytest.mark.parametrize("function", [position_of_largest, stored_then_sought, counted_again_and_again])
def test_a_computed_nan_is_found_by_its_identity(function):
    check(function, (np.ones(300),), (np.array([np.nan, *range(1, 300)]),), modes=[{"strict": False}])


@cases((np.array([np.nan, 1, 1, np.nan] * 20), np.zeros(1)))
def test_each_element_of_an_array_is_another_nan(a, out):
    seen, keys = [], set()
    for x in a:
        if x not in seen:
            seen.append(x)
        keys.add(x)
    out[0] = len(seen) + len(keys)
