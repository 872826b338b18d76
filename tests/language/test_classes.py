"""Inheritance, special methods, enums, and numbers of other classes."""

import abc
import dataclasses
import enum
import fractions
import math
import types

import numpy as np
from oracle import agree, front_end_cases, raises

import anfray as af

V = np.array([3.0, -1.0, 4.0, 1.5])


@dataclasses.dataclass
class Layer(abc.ABC):
    weight: float

    def forward(self, x):
        return x * self.weight

    @abc.abstractmethod
    def name(self): ...

    @classmethod
    def unit(cls):
        return cls(1.0)


class Shifted(Layer):
    def __init__(self, weight, shift=0.5):
        super().__init__(weight)
        self.shift = shift

    def forward(self, x):
        if x[0] > 0:
            x = x + self.shift
        return super().forward(x)

    def name(self):
        return "shifted"

    @classmethod
    def unit(cls):
        return super().unit()


class Doubled(Layer):
    def forward(self, x):
        return 2 * super(Doubled, self).forward(x)  # noqa: UP008


class Both(Shifted, Doubled):
    pass


class Plain:
    def __init__(self):
        super().__init__()


@front_end_cases((Shifted(3.0), V), (Both(3.0), -V))
def test_super(layer, v):
    for name in ("weight", "shift"):
        setattr(layer, name, getattr(layer, name) * 2)
    return layer.forward(v), Both.unit().forward(v), hasattr(Plain(), "weight")


@front_end_cases(raises(TypeError))
def test_an_abstract_class_cannot_be_made():
    return Doubled(1.0).weight


@dataclasses.dataclass(order=True)
class Money:
    amount: float
    note: str = dataclasses.field(default="", compare=False)

    def __add__(self, other):
        return Money(self.amount + other.amount) if isinstance(other, Money) else NotImplemented

    def __radd__(self, other):
        return Money(self.amount + other)

    def __iadd__(self, other):
        return NotImplemented


class Debt(Money):
    def __radd__(self, other):
        return "the subclass goes first"


@front_end_cases((1.0,), (2.0,))
def test_special_methods(x):
    money = same = Money(x, "mine")
    money += Money(1.0)
    compared = money == Money(2.0, "yours"), money != same, money != 5, money > Money(2.5), money == Debt(2.0)
    return money, same, money + Debt(1.0), sum([money, same]), np.float64(1) + money, compared


@front_end_cases(raises(TypeError, 1.0))
def test_an_operator_that_neither_side_has(x):
    return Money(x) + 1


class State(enum.IntEnum):
    OFF = 0
    ON = 2


@front_end_cases((2, V.astype("f4")), (0, np.arange(4, dtype="i1")))
def test_enums(n, v):
    as_numbers = n == State.ON, n < State.ON, n + State.ON, v * State.ON, v == State.ON, v[State.ON], v[: State.ON]
    return as_numbers, np.zeros(State.ON), math.sqrt(State.ON), State(n).name, [state.value for state in State]


@front_end_cases((fractions.Fraction(1, 4),))
def test_another_kind_of_number_can_be_converted(x):
    return float(x) * V, math.sqrt(x)


UNITS = {"scale": 1.0}


class Planet(enum.Enum):
    SMALL = (1.0, 2.0)
    LARGE = (8.0, 3.0)

    def __init__(self, mass, radius):
        self.mass, self.radius = mass, radius

    @property
    def gravity(self):
        return UNITS["scale"] * self.mass / self.radius**2

    @classmethod
    def home(cls):
        return cls.SMALL

    def __mul__(self, mass):
        return self.gravity * mass

    def __bool__(self):
        return self.gravity > 1


def test_an_enums_own_methods_and_attributes_are_not_stale(monkeypatch):
    def weigh(planet, mass):
        return planet.gravity, planet * 2, Planet.home() * mass, bool(planet), planet == Planet.LARGE, planet.name

    compiled = af.jit(weigh)
    for scale, radius in (1.0, 3.0), (5.0, 3.0), (5.0, 9.0):
        monkeypatch.setitem(UNITS, "scale", scale)
        monkeypatch.setattr(Planet.LARGE, "radius", radius)
        agree(compiled, weigh, lambda: (Planet.LARGE, 3.0))


class Shadowed:
    def __init__(self):
        vars(self)["size"] = 0

    @property
    def size(self):
        return 1


def test_a_property_goes_before_the_instances_attribute():
    assert af.jit(lambda shadowed: shadowed.size)(Shadowed()) == 1


class Gives:
    def __init__(self, value):
        self.value = value

    def __bool__(self):
        return self.value

    __len__ = __float__ = __bool__


@front_end_cases(
    raises(TypeError, bool, 2),
    (bool, True),
    raises(ValueError, len, -1),
    (len, 2),
    raises(TypeError, float, 1),
    (float, np.float64(1)),
)
def test_a_conversion_must_give_its_own_class(convert, value):
    return type(convert(Gives(value)))


@front_end_cases((1,), (2,))
def test_dicts_namespaces_and_strings_compare_by_content(n):
    dicts = {"a": n, "b": 2} == {"b": 2, "a": 1}, {"a": n} != {"b": n}
    return dicts, types.SimpleNamespace(a=n) == types.SimpleNamespace(a=1), f"k{n}" in ("k1", "k3"), str(n) < "2"


@dataclasses.dataclass
class Best:
    value: float
    seen: int = 0


@front_end_cases((V, 3), (V[::-1], 2), (V, 0))
def test_objects_that_an_inner_loop_may_replace_keep_their_aliases(v, n):
    high = low = kept = Best(1.0)
    state = {"last": high}
    for i in range(n):
        for x in v:
            if x * i > high.value:
                high = Best(x * i)
            if x * i < low.value:
                low = state["last"] = Best(x * i)
        if i == 1:
            kept = high
        high.seen += 1
        state["last"].seen += 10
    return high, low, kept, state, kept is high, state["last"] is low


def highest(v):
    if len(v) == 1:
        return Best(v[0])
    left, right = highest(v[: len(v) // 2]), highest(v[len(v) // 2 :])
    best = left if left.value >= right.value else right
    best.seen += 1
    return best


@front_end_cases((V,), (-V,))
def test_a_recursive_function_returns_one_of_its_results(v):
    return highest(v)
