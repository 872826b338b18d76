"""Inheritance, special methods, enums, and numbers of other classes."""

import abc
import dataclasses
import enum
import fractions
import math

import numpy as np
from oracle import front_end_cases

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


@front_end_cases()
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


@front_end_cases((1.0,))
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
