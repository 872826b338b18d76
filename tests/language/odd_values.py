"""Values that the compiler knows little about, and small things that programs do with any value.

Code of these classes notes in EVENTS that it ran, so that a run while compiling, or a missing one, shows.
"""

import abc
import array
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import io
import math
import numbers
import pathlib
import re
import threading
import types
import typing
import weakref
from collections.abc import Hashable, Iterable, Sized

import numpy as np
import scipy.sparse

EVENTS = types.SimpleNamespace(count=0)


def noted(value):
    EVENTS.count += 1
    return value


class Bare:
    pass


class Loud:
    def __init__(self):
        self.size = 2

    def __repr__(self):
        return noted("loud")

    def __eq__(self, other):
        return noted(True)

    def __hash__(self):
        return noted(1)

    def __len__(self):
        return noted(2)

    def __float__(self):
        return noted(2.0)

    def __index__(self):
        return noted(1)


class Lazy:
    __slots__ = ("size", "unset")

    def __init__(self):
        self.size = 1

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return noted(3)


class Watched:
    def __getattribute__(self, name):
        return noted(object.__getattribute__(self, name))

    def __call__(self, *args):
        return noted(1)


class Posing:
    __class__ = int


class Counting:
    def __get__(self, instance, owner):
        return noted(4)


class Described:
    shape = Counting()

    @functools.cached_property
    def size(self):
        return noted(5)

    @property
    def real(self):
        return noted(6)


class LoudInt(int):
    def __float__(self):
        return noted(7.0)

    def __add__(self, other):
        return noted(8)

    def __str__(self):
        return noted("int")


class Metres(float):
    pass


class Name(str):
    def __getitem__(self, index):
        return noted("?")


class Stack(list):
    @property
    def size(self):
        return noted(len(self))


class Table(dict):
    def __missing__(self, key):
        return noted(0)


class Pair(tuple):
    pass


class Amount(numbers.Number):
    def __float__(self):
        return noted(1.0)


class Image(np.ndarray):
    pass


class Point(typing.NamedTuple):
    size: int
    y: int


class Labelled(Point):
    def __repr__(self):
        return noted("labelled")

    @property
    def size(self):
        return noted(9)


class Meta(type):
    def __len__(cls):
        return noted(0)

    def __repr__(cls):
        return noted("meta")

    def __contains__(cls, item):
        return noted(True)

    def __eq__(cls, other):
        return cls is other

    __hash__ = type.__hash__


class WithMeta(metaclass=Meta):
    size = 3


class Colour(enum.Enum):
    RED = 1


class Level(enum.IntEnum):
    LOW = 1


class Word(enum.StrEnum):
    A = "a"


class Access(enum.Flag):
    READ = 1


class LoudEnum(enum.Enum):
    ONE = 1

    def __str__(self):
        return noted("one")

    def __eq__(self, other):
        return noted(True)

    def __hash__(self):
        return 1

    @enum.property
    def size(self):
        return noted(1)

    @classmethod
    def _missing_(cls, value):
        return noted(cls.ONE)


class Sizeable(abc.ABC):  # noqa: B024
    @classmethod
    def __subclasshook__(cls, other):
        return True


@dataclasses.dataclass(frozen=True, slots=True, order=True)
class Frozen:
    size: int = 1


@dataclasses.dataclass(frozen=True)
class FrozenBase:
    real: int = 1


class Thawed(FrozenBase):
    pass


@dataclasses.dataclass(kw_only=True)
class Options:
    inner: object = dataclasses.field(default_factory=Loud)
    hidden: object = dataclasses.field(default_factory=Loud, repr=False, compare=False)
    size: int = dataclasses.field(default=3, init=False)


class Failure(Exception):
    def __init__(self, *args):
        super().__init__(*args)
        self.size = noted(1)


class Closing:
    def __del__(self):
        noted(None)


def documented(x=1):
    """It has attributes."""
    return x


documented.size = 3
KEPT = Bare()


def module_with_fallback():
    module = types.ModuleType("fallback")
    module.__getattr__ = lambda name: noted(1) if name == "size" else getattr(KEPT, name)
    return module


VALUES = {
    "sparse array": lambda: scipy.sparse.csr_array(np.eye(2)),
    "sparse matrix": lambda: scipy.sparse.csc_matrix(np.eye(1)),
    "Fraction": lambda: fractions.Fraction(1, 2),
    "Decimal": lambda: decimal.Decimal("1.5"),
    "Path": lambda: pathlib.PurePosixPath("a/b"),
    "date": lambda: datetime.date(2020, 1, 2),
    "timedelta": lambda: datetime.timedelta(1),
    "deque": lambda: collections.deque([1, 2]),
    "Counter": lambda: collections.Counter("aab"),
    "defaultdict": lambda: collections.defaultdict(int),
    "set": lambda: {1, 2},
    "frozenset": lambda: frozenset({1, 2}),
    "bytes": lambda: b"%d",
    "bytearray": lambda: bytearray(b"ab"),
    "array": lambda: array.array("d", [1, 2]),
    "memoryview": lambda: memoryview(b"ab"),
    "pattern": lambda: re.compile("a"),
    "generator": lambda: (i for i in (1, 2)),
    "iterator": lambda: iter([1, 2]),
    "map": lambda: map(abs, [1, 2]),
    "file": lambda: io.StringIO("a\nb"),
    "Event": threading.Event,
    "keys": lambda: {1: 2}.keys(),
    "proxy": lambda: weakref.proxy(KEPT),
    "weakref": lambda: weakref.ref(KEPT),
    "None": lambda: None,
    "Ellipsis": lambda: ...,
    "str": lambda: "a",
    "range": lambda: range(1, 3),
    "slice": lambda: slice(1, 3),
    "dict": lambda: {1: 2},
    "list": lambda: [1, 2],
    "nan": lambda: math.nan,
    "nans": lambda: [math.nan, math.nan],
    "namespace": lambda: types.SimpleNamespace(size=1),
    "structured": lambda: np.zeros(2, [("size", "f8")]),
    "objects": lambda: np.array([None, 1]),
    "masked": lambda: np.ma.array([1.0, 2.0], mask=[0, 1]),
    "Image": lambda: np.ones(2).view(Image),
    "datetime64": lambda: np.datetime64("2020-01-02"),
    "longdouble": lambda: np.longdouble(2),
    "np.str_": lambda: np.str_("a"),
    "dtype": lambda: np.dtype([("size", "f8")]),
    "Bare": Bare,
    "Loud": Loud,
    "Louds": lambda: [Loud(), Loud()],
    "by object": lambda: {Bare(): 1},
    "Lazy": Lazy,
    "Watched": Watched,
    "Posing": Posing,
    "Described": Described,
    "LoudInt": lambda: LoudInt(1),
    "Metres": lambda: Metres(1.5),
    "Name": lambda: Name("a"),
    "Stack": lambda: Stack([1, 2]),
    "Table": Table,
    "Pair": lambda: Pair((1, 2)),
    "Amount": Amount,
    "Point": lambda: Point(1, 2),
    "Labelled": lambda: Labelled(1, 2),
    "WithMeta": WithMeta,
    "Colour": lambda: Colour.RED,
    "Level": lambda: Level.LOW,
    "Word": lambda: Word.A,
    "Access": lambda: Access.READ,
    "LoudEnum": lambda: LoudEnum.ONE,
    "Frozen": Frozen,
    "Thawed": Thawed,
    "Options": Options,
    "error": lambda: Failure(1),
    "function": lambda: documented,
    "builtin": lambda: abs,
    "method": lambda: Loud().__len__,
    "list method": lambda: [1].append,
    "str method": lambda: "a".upper,
    "partial": lambda: functools.partial(documented),
    "cached": lambda: functools.cache(documented),
    "module": module_with_fallback,
    "math": lambda: math,
    "alias": lambda: list[int],
    "union": lambda: int | str,
    **{
        f"class {cls.__name__}": lambda cls=cls: cls
        for cls in (
            list,
            fractions.Fraction,
            Bare,
            WithMeta,
            Colour,
            LoudEnum,
            Options,
            Point,
            Failure,
            Closing,
            Sizeable,
        )
    },
}


def set_attribute(x, n):
    x.size = n
    return x.size


def delete_attribute(x, n):
    del x.size


def set_item(x, n):
    x[0] = n


def add_in_place(x, n):
    x += n
    return x


def unpack(x, n):
    first, second = x
    return first, second


def loop(x, n):
    for _ in x:
        n += 1
    return n


def throw(x, n):
    raise x


def choose(x, n):
    y = x if n > 0 else None
    return y is x, y is None


def keep(x, n):
    items = []
    for _ in range(n):
        items.append(x)
    return items[0] is None, len(items)


def store(x, n):
    a = np.zeros(2)
    a[0] = x
    return a


def shows(x, n):
    print(x, [x], n)


# Each takes a value and an int that only the run time knows.
USES = [
    *(set_attribute, delete_attribute, set_item, add_in_place, unpack, loop, throw, choose, keep, store, shows),
    lambda x, n: x,
    lambda x, n: type(x),
    lambda x, n: type(x).__name__,
    lambda x, n: x.__class__,
    lambda x, n: x.__class__ is type(x),
    lambda x, n: x.__doc__,
    lambda x, n: x.__name__,
    lambda x, n: (isinstance(x, int), isinstance(x, (np.ndarray, Bare)), isinstance(x, str | list)),
    lambda x, n: (isinstance(x, Sized), isinstance(x, Iterable), isinstance(x, Hashable)),
    lambda x, n: isinstance(n, x),
    lambda x, n: callable(x),
    lambda x, n: x is None,
    lambda x, n: x is x,
    lambda x, n: x is KEPT,
    lambda x, n: bool(x),
    lambda x, n: len(x),
    lambda x, n: hasattr(x, "shape"),
    lambda x, n: hasattr(x, "__len__"),
    lambda x, n: hasattr(x, "mro"),
    lambda x, n: getattr(x, "size", None),
    lambda x, n: x.size,
    lambda x, n: x.real,
    lambda x, n: x.value,
    lambda x, n: x.copy(),
    lambda x, n: f"{x}",
    lambda x, n: f"{x!r:>{n + 9}} {n}",
    lambda x, n: f"{x:>9}",
    lambda x, n: str((x, n)),
    lambda x, n: "%s %d" % (x, n),  # noqa: UP031
    lambda x, n: "{} {!r} {n}".format(x, x, n=n),  # noqa: UP032
    lambda x, n: "{.size}".format(x),  # noqa: UP032
    lambda x, n: ", ".join(x),
    lambda x, n: x == n,
    lambda x, n: x != x,
    lambda x, n: x == chr(96 + n),
    lambda x, n: x == (n, 2),
    lambda x, n: x == [n, 2],
    lambda x, n: x == {n: 2}.keys(),
    lambda x, n: (x, n) == (x, 1),
    lambda x, n: x < n,
    lambda x, n: x <= x,
    lambda x, n: x + n,
    lambda x, n: n + x,
    lambda x, n: x * n,
    lambda x, n: x % n,
    lambda x, n: x / 2,
    lambda x, n: x | x,
    lambda x, n: -x,
    lambda x, n: abs(x),
    lambda x, n: [n] * x,
    lambda x, n: [n] + x,  # noqa: RUF005
    lambda x, n: (n,) + x,  # noqa: RUF005
    lambda x, n: f"{n}" + x,
    lambda x, n: np.ones(2) * x,
    lambda x, n: np.float64(n) + x,
    lambda x, n: np.ones(3)[x],
    lambda x, n: (5, 6, 7)[x],
    lambda x, n: list(range(x)),
    lambda x, n: int(x),
    lambda x, n: float(x),
    lambda x, n: round(x),
    lambda x, n: math.sqrt(x),
    lambda x, n: math.floor(x),
    lambda x, n: divmod(x, n),
    lambda x, n: hex(x),
    lambda x, n: x[0],
    lambda x, n: x[n],
    lambda x, n: x[:n],
    lambda x, n: n in x,
    lambda x, n: [n] in x,
    lambda x, n: math.nan in x,
    lambda x, n: x[0] in x[1:],
    lambda x, n: x in (n, "a"),
    lambda x, n: x in {1: n, "a": n},
    lambda x, n: {1: n, "a": n}.get(x),
    lambda x, n: len({x: n}),
    lambda x, n: list(x),
    lambda x, n: dict(x),
    lambda x, n: {**x},
    lambda x, n: list(reversed(x)),
    lambda x, n: next(x),
    lambda x, n: next(iter(x)),
    lambda x, n: sorted(x),
    lambda x, n: len(sorted([x, x])),
    lambda x, n: [x, n].index(x),
    lambda x, n: [x, n].remove(x),
    lambda x, n: sum(x),
    lambda x, n: max(x, n),
    lambda x, n: x() is None,
    lambda x, n: x(n),
    lambda x, n: x().size,
    lambda x, n: dataclasses.replace(x),
    lambda x, n: np.asarray(x).shape,
    lambda x, n: np.ndim(x),
    lambda x, n: np.isscalar(x),
    lambda x, n: np.zeros(2, x).shape,
]
