"""Scalars that are Python's on one path and NumPy's on another, as `total` is after `total = 0.0` and `total += a[i]`.

Most uses treat both alike, so such a scalar is one node and no Union. A flag beside it says which it is. Where the
difference can show, the code reads the flag, and otherwise the flag is dead code.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from anfray.frontend.values.base import Union, Value
from anfray.frontend.values.types import flavor, scalar_type, type_of
from anfray.ir.nodes import Graph
from anfray.ir.terms import Term
from anfray.ir.types import INT, Flavor, ScalarType
from anfray.ops import python


class Sides(NamedTuple):
    is_python: Any  # A Python bool.
    number: Any  # The scalar itself. But an int is held as Python's, since that may not fit 64 bits.


def is_either(value: Value) -> bool:
    return isinstance(type_ := type_of(value), ScalarType) and type_.flavor is Flavor.EITHER


def held_as(type_: ScalarType) -> ScalarType:
    return INT if type_.dtype == INT.dtype else type_


def sides(value: Any) -> Sides:
    """Of any scalar. What NumPy's own functions make of such a scalar is NumPy's."""
    noted: Sides | None = value.builder.memo.sides.get(value.node) if isinstance(value, Term) else None  # type: ignore[attr-defined]
    return noted or Sides(flavor(value) is Flavor.PYTHON, value)


def from_sides(b: Any, is_python: Value, number: Any, graph: Graph | None = None) -> Term:
    """`number` is a new term, of the type that it is `held_as`."""
    either = number
    if number.type == INT:
        type_ = replace(INT, flavor=Flavor.EITHER)
        either = b.term((graph or b.graph).add([python.convert, number.node], type_, b.location, {"to": type_}))
    b.memo.sides[either.node] = Sides(is_python, number)
    return either  # type: ignore[no-any-return]


def with_flavor(b: Any, value: Value, wanted: Flavor) -> Any:
    """On a path where it has that flavor, or where the other does as well."""
    if not is_either(value):
        return value
    return b.compute(python.convert, sides(value).number, to=replace(scalar_type(value), flavor=wanted))


def apart(b: Any, value: Value) -> Value:
    """As a Union of NumPy's scalar and Python's, if it may be either."""
    if not is_either(value):
        return value
    is_python, number = sides(value)
    with b.placed(None):
        if not isinstance(is_python, Term):
            return with_flavor(b, value, Flavor.PYTHON if is_python else Flavor.NUMPY)
        fitting = b.compute(python.select, is_python, 0, number) if number.type == INT else number
        numpys = b.compute(python.convert, fitting, to=ScalarType(number.dtype))
        return Union(b.compute(python.convert, is_python, to=INT), (numpys, with_flavor(b, value, Flavor.PYTHON)))
