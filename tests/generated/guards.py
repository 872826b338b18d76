"""Sets aside the calls for which more than one answer is right, so that all others can be compared exactly.

A generated program wraps some operands in guards. It runs once with them, in CPython, and is tested without them.
So no tolerance is needed, and rounding cannot change control flow: a sum is compared only if its order cannot matter.
"""

import ast
import pickle

import numpy as np

MOST = 2000  # Elements of one array. A program that goes beyond it may be growing without end.


class Unspecified(BaseException):
    """The promise leaves this call's answer open."""


def _floats(value):
    array = np.asarray(value)
    return array if array.dtype.kind == "f" else np.zeros(0)


def _exact(value, share):
    """The elements' sum needs at most this share of a significand, in any order."""
    array = _floats(ordered(value))
    finite = np.abs(array[np.isfinite(array)].astype(np.float64))
    # A factor of any dtype may meet a float32 one.
    bits = min(np.finfo(array.dtype).nmant, 23 if share < 1 else 52)
    if finite.any():
        steps = np.ldexp(finite, int(bits * share) - np.frexp(finite.sum())[1])
        if finite.sum() > np.finfo(array.dtype).max or (steps % 1).any() or (steps[finite > 0] == 0).any():
            raise Unspecified
    return value


def summed(value):
    return _exact(value, 1)


def factor(value):
    array = np.asarray(value)
    if array.dtype.kind in "iu" and np.abs(array.astype(np.float64)).sum() > 2**11:
        raise Unspecified
    return _exact(value, 0.5)


def ordered(value):
    """Which of 0.0 and -0.0 is the larger depends on the machine and the order."""
    array = _floats(value)
    if np.signbit(array[array == 0]).any():
        raise Unspecified
    return value


def stored(value, dtype):
    """C does not define the cast of a float to an integer type that cannot hold it."""
    if np.dtype(dtype).kind in "iu":
        array, limits = _floats(value).astype(np.float64), np.iinfo(dtype)
        if not ((array > limits.min - 1) & (array < limits.max)).all():
            raise Unspecified
    return value


GUARDS = {guard.__name__: guard for guard in (summed, factor, ordered, stored)}


def namespace():
    """The globals that a guarded program needs."""
    budget = iter(range(100_000))

    def seen(value):
        too_large = abs(value) >= 2**300 if type(value) is int else isinstance(value, np.ndarray) and value.size > MOST
        if too_large or next(budget, None) is None:
            raise Unspecified
        return value

    return {**GUARDS, "seen": seen}


class _Watch(ast.NodeTransformer):
    """Shows `seen` each value that may have grown."""

    def wrap(self, node):
        return ast.Call(ast.Name("seen", ast.Load()), [self.generic_visit(node)], [])

    visit_BinOp = visit_Call = wrap

    def visit_While(self, node):  # Shrinking may leave a loop that never ends.
        node.test = self.wrap(node.test)
        return self.generic_visit(node)

    def visit_AugAssign(self, node):
        target = ast.unparse(node.target)
        plain = isinstance(node.target, ast.Name) or target.startswith(("table[", "box.s", "same.s"))
        return [self.generic_visit(node), *(ast.parse(f"seen({target})").body if plain else [])]


class _Strip(ast.NodeTransformer):
    def visit_Call(self, node):
        self.generic_visit(node)
        return node.args[0] if isinstance(node.func, ast.Name) and node.func.id in GUARDS else node


def _copy(tree):
    return pickle.loads(pickle.dumps(tree))  # Several times faster than deepcopy.


def guarded(tree):
    return ast.unparse(_Watch().visit(_copy(tree)))


def plain(tree):
    return ast.unparse(_Strip().visit(_copy(tree))) + "\n"
