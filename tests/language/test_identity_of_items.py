"""An object that reaches the caller by two ways is one object, though a container that grows has held it."""

from dataclasses import dataclass

import numpy as np
import pytest

import anfray as af


@dataclass
class Point:
    x: float


def record(x):
    return {"x": x}


def kept_beside_the_list(make, values):
    found, last = [], None
    for value in values[values > 0]:
        found.append(last := make(value))
    return [last], found[-1:]


def fetched_twice(make, values):
    found = [make(value) for value in values[values > 0]]
    return [found[0]], [found[len(found) - 3]]


def appended_on_every_trip(make, values):
    found, only = [], make(values[0])
    for value in values:
        if value > 0:
            found.append(only)
    return found, found[1:]


def in_two_lists(make, values):
    first, second = [], []
    for value in values[values > 0]:
        first.append(item := make(value))
        second.append(item)
    return first, second


@pytest.mark.parametrize("make", [Point, record])
@pytest.mark.parametrize("function", [kept_beside_the_list, fetched_twice, appended_on_every_trip, in_two_lists])
def test_both_ways_lead_to_one_object(function, make):
    first, second = af.jit(function, strict=True)(make, np.arange(4.0))
    assert (first, second) == function(make, np.arange(4.0))
    assert first[0] is second[0]


def test_an_object_that_is_put_twice_in_a_list_of_the_callers():
    def repeat(found, values):
        point = Point(values[0])
        for value in values:
            if value > 0:
                found.append(point)

    af.jit(repeat, strict=True)(found := [], np.arange(4.0))
    assert len(found) == 3 and found[0] is found[2]
