"""Tuples, lists, dicts, comprehensions, named tuples, dataclasses and methods."""

import collections
import dataclasses
import functools
import math
import operator
import types
from typing import NamedTuple

import numpy as np
from oracle import cases, raises

V = np.array([3.0, -1.0, 4.0, 1.5])


@cases(((1, 2.0, V), np.arange(3)))
def test_unpacking(items, a):
    first, *middle, last = (*items, 7)
    (x, y, z), [p, q] = a, middle
    x, y = y, x
    return first, middle, last, x, y, z, p, q


@cases((np.arange(2),), raises(ValueError, np.arange(3)), raises(ValueError, np.arange(1)))
def test_unpacking_an_array_checks_its_length(a):
    x, y = a
    return x + y


@cases((V, 3), (V[:2], 100))
def test_comprehensions(v, n):
    i = "outer"
    squares = [i * i for i in range(n) if i % 2]
    grid = [[i * j for j in (1, 2)] for i in range(2)]
    return squares, grid, {key: v * scale for key, scale in (("a", 1), ("b", n))}, [x for x in v if x > 0], i


@cases((V, 5), (V[:0], 0), (V[:1], 1))
def test_generator_expressions_as_arguments(v, n):
    return (
        sum(x * x for x in v),
        sum(i * j for i in range(n) for j in range(i) if j % 2),
        any(x < 0 for x in v),
        all(1 / (i - 3) < -0.4 for i in range(n)),
        max((x for x in v if x < 4), default=None),
        tuple(n + i for i in range(3)),
        math.prod(i + 1 for i in range(n)),
    )


@cases((7,))
def test_sum_of_python_floats(n):
    return sum(0.1 * i + 1e-17 for i in range(n)) == sum([0.1 * i + 1e-17 for i in range(n)]), sum((1e16, n / 7, -1e16))


@cases((V,), raises(ValueError, V[:0]))
def test_min_and_max(v):
    return max(2, len(v), 3), min((3, 1.5, len(v))), max(v, key=lambda x: -x), min(enumerate(v), key=lambda p: p[1])


@cases((V, np.arange(6)), (V[:1], np.arange(0)))
def test_enumerate_zip_reversed_map(v, w):
    total = 0.0
    for i, (x, y) in enumerate(zip(reversed(v), w, strict=False), 10):
        total += i * x * y
    for name, x, k in zip("ab", v, reversed(range(9)), strict=False):
        total += x * k * len(name)
    return total, list(map(abs, v)), functools.reduce(operator.mul, w[1:], 1)


@cases((V, V), raises(ValueError, V, V[:2]))
def test_strict_zip(v, w):
    return sum(x * y for x, y in zip(v, w, strict=True))


@cases((0,), (5,))
def test_lists_that_grow(n):
    numbers, pairs, rows = [], [(0, 0.0)], []
    for i in range(n):
        numbers.append(i if i % 2 else i / 2)
        pairs += [(i, pairs[-1][1] + 1)]
        rows.append(V * i)
    return numbers, pairs[1:], len(rows), np.array(rows), np.array(numbers), sum(numbers), 3 in numbers


@cases((6,), raises(ValueError, 3))
def test_a_list_as_a_stack(n):
    stack, visited = [n], []
    while stack:
        top = stack.pop()
        visited.insert(0, top)
        if top > 1:
            stack.extend((top // 2, top // 3))
    visited.sort(reverse=True)
    return visited, sorted(visited), visited.count(1), visited.index(2), visited[-1], visited[n]


@cases((3,))
def test_arrays_in_a_growing_list_are_not_copies(n):
    x, seen = np.zeros(2), []
    for _ in range(n):
        seen.append(x)
        x += 1
    seen[0][1] = -1
    return seen, x


@cases((10,), (1,))
def test_a_list_as_a_table(n):
    table = [0] * n
    small = [1, 1, 1]
    for i in range(1, n):
        table[i] = table[i - 1] + i
        small[i % 3] *= 2
    return table, small


@cases((2,))
def test_fixed_lists_alias(n):
    a = [1, [2, n]]
    b = a
    c = a.copy()
    b.append(5)
    c[1][0] = 9
    del b[0]
    return a, c, a + c, [*a] * 2, a == [[9, 2], 5], c[::-1], (1, n) < (1, 3), a.pop()


@cases((1, "x"), raises(KeyError, 3, "z"))
def test_dicts(n, key):
    d = dict({"x": 1}, y=V)
    d[n and "w"] = 2
    d.update({"x": n}, v=None)
    d.setdefault("u", 0)
    names = {1: "one", 2: "two"}
    return {**d, "k": d.pop("v")}, list(d), "y" in d, d.get(key, -1), [v for v in d.values()], len(d), names[n]  # noqa: C416


@cases((list(range(1000)), 2))
def test_a_long_list_argument(numbers, k):
    return sum(x * k for x in numbers), numbers[k], np.array(numbers).sum()


@cases(([V, V * 2, V * 3],))
def test_a_list_indexed_by_a_short_loop(layers):
    x = 1.0
    for i in range(len(layers)):
        layers[i] = layers[i] * x
        x = layers[i].sum()
    return x


Span = collections.namedtuple("Span", "low high", defaults=[1.0])


class Point(NamedTuple):
    x: float
    y: float = 0.0

    def norm(self):
        return math.hypot(self.x, self.y)

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)


@cases((Point(3.0, 4.0), 3))
def test_named_tuples(p, n):
    for _ in range(n):
        p = p._replace(y=p.y + 1) + Point(1.0)
    low, high = Span(p[0])
    return p, p.norm(), Span(high=low, low=high)._asdict(), len(p)


@dataclasses.dataclass
class Body:
    position: np.ndarray
    mass: float = 1.0
    trail: list = dataclasses.field(default_factory=list)
    drag = 0.5

    def __post_init__(self):
        self.moves = 0

    @property
    def weight(self):
        return 10 * self.mass

    def move(self, by):
        self.position += by * self.drag
        self.moves += 1

    @staticmethod
    def origin():
        return np.zeros(4)

    @classmethod
    def at_rest(cls):
        return cls(cls.origin())


@cases((Body(V.copy(), 2.0), 3))
def test_dataclasses_and_methods(body, n):
    other = Body.at_rest()
    for _ in range(n):
        body.move(other.weight)
        other.move(body.position)
    other.trail.append(n)
    return other, dataclasses.replace(body, mass=5), isinstance(body, Body), hasattr(body, "speed")


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float


@cases(raises(dataclasses.FrozenInstanceError, Settings(0.1)))
def test_a_frozen_dataclass_cannot_be_changed(settings):
    print(settings.rate, Settings(2))
    settings.rate = 1


class Averager:
    def __init__(self, decay):
        self.__decay, self.value = decay, None

    def __call__(self, x):
        self.value = x if self.value is None else self.__decay * self.value + x
        return self.value


@cases((V, types.SimpleNamespace(decay=0.5)))
def test_plain_classes(v, config):
    average = Averager(config.decay)
    config.last = [average(x) for x in v][-1]
    return average.value
