"""The methods of `random.Random`, which are also the `random` module's functions.

A few are library calls, which the CPU makes natively. The rest are plain Python over those, and draw the same numbers
in the same order as the module's own code.
"""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

from __future__ import annotations

import functools
import math
import random
from types import FunctionType

import numpy as np

from anfray.boundary.callbacks import call_method
from anfray.boundary.structure import Fixed
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.guesses import NoRule
from anfray.frontend.library.numeric import is_wide_int
from anfray.frontend.library.polyfills import polyfill
from anfray.frontend.library.registry import apply_rule, method, rule
from anfray.frontend.values.queries import is_scalar
from anfray.frontend.values.types import class_of, dtype_of
from anfray.ir.types import FLOAT, INT, ObjectType

_SEQUENCES = (list, tuple, range, str)
# The methods that others call, so that replacing one changes those too.
_UNDERLYING = ("random", "getrandbits", "_randbelow", "randrange", "normalvariate", "seed")


def _is_unpatched(b, name):
    """Whether this method of the class still does what the module made it do. Each call checks that it stays so."""
    for each in (name, *_UNDERLYING):
        b.rely_on(random.Random, each)
    found = (vars(random.Random).get(each) for each in (name, *_UNDERLYING))
    return all(x is None or (type(x) is FunctionType and x.__globals__ is vars(random)) for x in found)


def _call(b, generator, name, form, *args):
    function = functools.partial(call_method, name)
    label, writes = f"random.Random.{name}", {generator.node}.__contains__
    return call_python(b, label, function, (generator, *args), forms=[form], writes=writes, listed=True)


def _require(condition):
    if not condition:
        raise NoRule


def _integer(value):
    _require(is_scalar(value) and dtype_of(value).kind in "iu" and np.can_cast(dtype_of(value), np.int64))
    _require(not is_wide_int(value))
    return value


def _seed(value):
    _require(value is None or is_scalar(value) or type(value) in (str, bytes))
    return value


@rule(random.Random)
def _new(b, x=None):
    _require(_is_unpatched(b, "__init__"))
    return call_python(b, "random.Random", random.Random, [_seed(x)], forms=[ObjectType(random.Random)], listed=True)


def _method(name):
    def register(compile_call):
        @method(random.Random, name)
        def call(b, /, *args, **kwargs):
            _require(_is_unpatched(b, name))
            return apply_rule(compile_call, b, *args, **kwargs)

    return register


_method("seed")(lambda b, generator, a=None: _call(b, generator, "seed", Fixed(None), _seed(a)))
_method("random")(lambda b, generator, /: _call(b, generator, "random", FLOAT))


@_method("getrandbits")
def _getrandbits(b, generator, k, /):
    return _call(b, generator, "getrandbits", INT, _integer(k))


@_method("randint")
def _randint(builder, generator, a, b):
    return _call(builder, generator, "randint", INT, _integer(a), _integer(b))


@_method("randrange")
def _randrange(b, generator, start, stop=None, step=None):
    _require(stop is not None or step is None)
    bounds = (0, start) if stop is None else (start, stop) if step is None else (start, stop, step)
    return _call(b, generator, "randrange", INT, *map(_integer, bounds))


@_method("gauss")
def _gauss(b, generator, mu=0.0, sigma=1.0):
    """Adding -0.0 changes no number, not even a zero."""
    return b.call(_shifted, _call(b, generator, "gauss", FLOAT, -0.0, 1.0), mu, sigma)


@polyfill()
def _shifted(z, mu, sigma):
    return mu + z * sigma


def _in_python(function):
    """Compile it in place of the method of its name."""
    polyfill()(function)
    _method(function.__name__.lstrip("_"))(lambda b, /, *args, **kwargs: b.call(function, *args, **kwargs))
    return function


@_in_python
def _uniform(generator, a, b):
    return a + (b - a) * generator.random()


@_in_python
def _normalvariate(generator, mu=0.0, sigma=1.0):
    """Kinderman and Monahan's ratio of uniform numbers."""
    width = 4 * math.exp(-0.5) / math.sqrt(2.0)
    while True:
        above = width * (generator.random() - 0.5)
        below = 1.0 - generator.random()
        ratio = above / below
        if ratio * ratio / 4.0 <= -math.log(below):
            return _shifted(ratio, mu, sigma)


@_in_python
def _lognormvariate(generator, mu, sigma):
    return math.exp(generator.normalvariate(mu, sigma))


@_in_python
def _expovariate(generator, lambd):
    return -math.log(1.0 - generator.random()) / lambd


@_in_python
def _paretovariate(generator, alpha):
    return (1.0 - generator.random()) ** (-1.0 / alpha)


@_in_python
def _weibullvariate(generator, alpha, beta):
    return alpha * generator.expovariate(1.0) ** (1.0 / beta)


@_in_python
def _choice(generator, seq):
    if len(seq) == 0:
        raise IndexError("there is nothing to choose from")
    return seq[generator.randrange(len(seq))]


@_in_python
def _shuffle(generator, x):
    for last in range(len(x) - 1, 0, -1):
        other = generator.randrange(last + 1)
        x[last], x[other] = x[other], x[last]


@_method("sample")
def _sample(b, generator, population, k):
    _require(class_of(population) in _SEQUENCES and class_of(_integer(k)) in (int, np.int64))
    return b.call(_sample_of, generator, population, k)


@polyfill()
def _sample_of(generator, population, k):
    length, chosen = len(population), []
    if k < 0 or k > length:
        raise ValueError("the size of a sample must be from 0 to that of the population")
    slots = 16
    while slots < 3 * k:
        slots *= 4
    # The module takes items out of a copy if that is no larger than its set of those taken would be.
    takes_out = length <= (21 + slots if k > 5 else 21)
    table = np.arange(length) if takes_out else np.full(slots, -1)
    for taken in range(k):
        if takes_out:
            place = generator.randrange(length - taken)
            index = int(table[place])
            table[place] = table[length - taken - 1]
        else:
            index = generator.randrange(length)
            while not _add_new(table, index):
                index = generator.randrange(length)
        chosen.append(population[index])
    return chosen


@polyfill()
def _add_new(table, index):
    """To a hash table that has room. False if it is there already."""
    slot = index % len(table)
    while table[slot] >= 0 and table[slot] != index:
        slot = (slot + 1) % len(table)
    is_new = table[slot] < 0
    table[slot] = index
    return is_new


@_method("choices")
def _choices(b, generator, population, weights=None, *, cum_weights=None, k=1):
    _require(weights is None or cum_weights is None)
    _require(all(x is None or class_of(x) in (list, tuple, range, np.ndarray) for x in (weights, cum_weights)))
    totals = cum_weights if weights is None else b.call(_running_totals, weights)
    return b.call(_choices_of, generator, population, totals, _integer(k))


@polyfill()
def _running_totals(weights):
    totals: list[float] = []
    for place in range(len(weights)):
        totals.append(totals[place - 1] + weights[place] if place else weights[place])
    return totals


@polyfill()
def _choices_of(generator, population, totals, k):
    length, chosen = len(population), []
    if totals is None:
        for _ in range(k):
            chosen.append(population[int(generator.random() * length)])
        return chosen
    if len(totals) != length:
        raise ValueError("there must be as many weights as items")
    whole = totals[length - 1] + 0.0
    if not 0.0 < whole < math.inf:
        raise ValueError("the sum of the weights must be positive and finite")
    for _ in range(k):
        target, first, last = generator.random() * whole, 0, length - 1
        while first < last:
            middle = (first + last) // 2
            if target < totals[middle]:
                last = middle
            else:
                first = middle + 1
        chosen.append(population[first])
    return chosen
