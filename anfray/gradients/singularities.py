"""Which operations of a region could be at a point where they have no derivative."""

from __future__ import annotations

import numbers

import numpy as np

from anfray.gradients.activity import Activity
from anfray.gradients.fixed import partials_of
from anfray.gradients.memory import role_of
from anfray.ir.nodes import Apply, Constant, Node
from anfray.ir.operation import Role
from anfray.ir.types import ArrayType, ScalarType
from anfray.ops import arrays, elementwise, linalg, markers, python, reductions, solvers, views

_DEPTH = 12  # How many operations are looked back over for a sign.


def _rules(*ufuncs: np.ufunc) -> list[object]:
    """Python's operations share them."""
    return [elementwise.UFUNCS[each].gradient for each in ufuncs]


_POWERS, _PRODUCT = _rules(np.power, np.float_power), _rules(np.multiply)
_SCALING = [*_rules(np.multiply, np.divide, np.negative), python.convert.gradient]
_WITHOUT_SIGN = _rules(np.absolute, np.fabs, np.square, np.sqrt, np.exp, np.exp2, np.cosh, np.hypot)
_KEEPING_SIGNS, _LARGER = _rules(np.add, np.multiply, np.divide, np.reciprocal), _rules(np.maximum, np.fmax)
_COPIES = views.item, arrays.copy, elementwise.cast, python.convert, reductions.reduce


def is_factoring(node: Apply) -> bool:
    """Whether it is singular where a matrix is, or has equal eigenvalues."""
    return node.primitive in (solvers.eigh, solvers.slogdet) or (_heeds_says(node) and node.attrs["reach"] == "all")


def _heeds_says(node: Apply) -> bool:
    return node.primitive is markers.custom and len(node.attrs["rule"].parameters) > node.attrs["outputs"]


def may_be_singular(node: Apply, activity: Activity) -> bool:
    """The zero of what cannot change its sign does not count.

    That is an extreme, so a function of it that has a derivative there has zero, as `np.linalg.norm(x) ** 2` does.
    """
    rule = partials_of(node)
    if rule is None or rule.singular is None:
        return is_factoring(node) or _heeds_says(node)
    if (position := rule.singular.zero_of) is None:
        return True
    if rule in _POWERS and (exponent := _number(node.args[1])) is not None and exponent >= 0 and exponent % 1 == 0:
        return False
    return not _keeps_its_sign(node.args[position], activity, _DEPTH)


def _keeps_its_sign(node: Node, activity: Activity, depth: int) -> bool:
    if not activity.varies(node) or _is_never_negative(node, activity, depth):
        return True
    if not isinstance(node, Apply) or not depth or activity.memories.writes(node) or partials_of(node) not in _SCALING:
        return False
    return all(_keeps_its_sign(arg, activity, depth - 1) for arg in node.args)


def _number(node: Node) -> float | None:
    return float(node.value) if isinstance(node, Constant) and isinstance(node.value, numbers.Real) else None


def _is_never_negative(node: Node, activity: Activity, depth: int) -> bool:
    if not isinstance(node, Apply):
        return (number := _number(node)) is not None and number >= 0
    if not depth or not activity.region.has(node) or activity.memories.writes(node):
        return False
    rule, op, args = partials_of(node), node.primitive, node.args
    if not isinstance(node.type, ScalarType | ArrayType) or node.type.dtype.kind == "c" or op is markers.variable:
        return False
    is_dot = op is linalg.matmul and isinstance(node.type, ScalarType)
    is_square = (rule in _PRODUCT or is_dot) and args[0] is args[1]
    is_even_power = rule in _POWERS and (exponent := _number(args[1])) is not None and exponent % 2 == 0
    if is_square or is_even_power or rule in _WITHOUT_SIGN or op is views.dim:
        return True
    signs = (_is_never_negative(arg, activity, depth - 1) for arg in args)
    if rule in _LARGER:
        return any(signs)
    if rule in _KEEPING_SIGNS:
        return all(signs)
    return (op in _COPIES or rule in _POWERS or role_of(node) is Role.VIEW) and next(signs)
