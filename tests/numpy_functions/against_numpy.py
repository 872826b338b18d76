"""Compiles expressions and compares them with NumPy: types, values, layouts, aliasing, writes and exceptions."""

import ast
import copy
import itertools
import linecache
import math
import warnings

import numpy as np
import scipy

import anfray as af

_numbers = itertools.count()


def define(source, **names):
    """The function `f` in this source."""
    filename = f"<case {next(_numbers)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace = {"np": np, "math": math, "scipy": scipy, "af": af, **names}
    exec(compile(source, filename, "exec"), namespace)
    return namespace["f"]


def function_of(cases, parameters):
    """A case is an expression, perhaps after some statements: `t = a.copy(); t[0] = 1; t`. Each has a line."""
    lines = [f"def f({', '.join(parameters)}):"]
    for number, case in enumerate(cases):
        *statements, expression = case.split("; ")
        lines.append("    " + "; ".join([*statements, f"r{number} = {expression}"]))
    return define("\n".join([*lines, f"    return ({''.join(f'r{n}, ' for n in range(len(cases)))})", ""]))


def lines(text):
    return [line.strip() for line in text.strip().splitlines() if line.strip()]


def cases_in(text):
    """Commas part cases, except on a line that has statements."""
    cases = []
    for line in lines(text):
        parsed = None if "; " in line else ast.parse(line, mode="eval").body
        cases += map(ast.unparse, parsed.elts) if isinstance(parsed, ast.Tuple) else [line]
    return cases


def clone(value):
    """A copy with the same strides and flags."""
    if not isinstance(value, np.ndarray):
        return copy.deepcopy(value)
    if value.base is None or value.size == 0:
        twin = value.copy(order="K")
    else:
        base = value.base.copy(order="K")
        offset = value.ctypes.data - value.base.ctypes.data
        twin = np.ndarray(value.shape, value.dtype, base.ravel(order="K"), offset, value.strides)
    twin.flags.writeable = value.flags.writeable
    return twin


def outcome(function, inputs):
    """What the call gives or raises, and the arguments afterwards."""
    args = [clone(value) for value in inputs.values()]
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return function(*args), args
        except Exception as error:
            return error, args


def axis_order(array):
    return sorted((axis for axis in range(array.ndim) if array.shape[axis] > 1), key=lambda a: -abs(array.strides[a]))


def difference(got, expected, got_args=(), expected_args=(), exact=False, layout=True):
    """The first way in which two results differ, or None."""
    if isinstance(expected, Exception):
        return None if isinstance(got, type(expected)) else f"{got!r:.300} instead of {expected!r}"
    if type(got) is not type(expected):
        return f"{got!r:.300} instead of a {type(expected)}"
    if isinstance(expected, tuple | list):
        if len(got) != len(expected):
            return f"{len(got)} items instead of {len(expected)}"
        pairs = zip(got, expected, strict=True)
        return next(filter(None, (difference(*p, got_args, expected_args, exact, layout) for p in pairs)), None)
    if not isinstance(expected, np.ndarray | np.generic | float | complex):
        return None if got == expected else f"{got!r} instead of {expected!r}"
    x, y = np.asarray(got), np.asarray(expected)
    if (x.dtype, x.shape) != (y.dtype, y.shape):
        return f"{x.dtype}{x.shape} instead of {y.dtype}{y.shape}"
    if not _same_values(x, y, exact):
        return f"{got!r} instead of {expected!r}"
    if not isinstance(expected, np.ndarray) or x.size == 0:
        return None
    if x.flags.writeable != y.flags.writeable:
        return f"writeable is {x.flags.writeable}"
    for mine, theirs in zip(got_args, expected_args, strict=True):
        if isinstance(mine, np.ndarray) and np.shares_memory(x, mine) != np.shares_memory(y, theirs):
            return "a view instead of a copy" if np.shares_memory(x, mine) else "a copy instead of a view"
    if layout and 0 not in y.strides and axis_order(x) != axis_order(y):
        return f"strides {x.strides} instead of {y.strides}"
    return None


def _same_values(x, y, exact):
    if x.dtype.kind == "c" and exact:
        return _same_values(x.real, y.real, exact) and _same_values(x.imag, y.imag, exact)
    if x.dtype.kind not in "fc":
        return np.array_equal(x, y)
    if exact:
        return np.array_equal(x, y, equal_nan=True) and np.array_equal(np.signbit(x[x == 0]), np.signbit(y[y == 0]))
    tolerance = 64 * np.finfo(x.dtype).eps
    with np.errstate(all="ignore"):
        return np.allclose(x, y, tolerance, tolerance * np.abs(y[np.isfinite(y)]).max(initial=0), equal_nan=True)


def _compare(cases, calls, backend, native, **how):
    """The complaints about cases that raise in the same calls."""
    plain = function_of(cases, calls[0])
    compiled = af.jit(plain, backend=backend, strict=True)
    complaints = []
    for number, inputs in enumerate(calls):
        (expected, expected_args), (got, got_args) = outcome(plain, inputs), outcome(compiled, inputs)
        if len(cases) > 1 and isinstance(got, Exception):
            halves = cases[: len(cases) // 2], cases[len(cases) // 2 :]
            found = [complaint for half in halves for complaint in _compare(half, calls, backend, native, **how)]
            return found or [f"{cases}, only together: {got!r}"]
        if isinstance(got, Exception) or isinstance(expected, Exception):
            got, expected = [got], [expected]
        for case, mine, theirs in zip(cases, got, expected, strict=True):
            if problem := difference(mine, theirs, got_args, expected_args, **how):
                complaints.append(f"{case}  [call {number}]: {problem}")
        arrays = [[arg for arg in args if isinstance(arg, np.ndarray)] for args in (got_args, expected_args)]
        if problem := difference(*arrays, **how):
            complaints.append(f"the arguments after {cases}  [call {number}]: {problem}")
    if native and not complaints:
        left = compiled.explain(*calls[0].values()).numpy_calls
        complaints += [f"{cases[line - 2]}: left to NumPy" for line in left]
    return complaints


def complaints_about(cases, calls, backend="native", native=None, **how):
    """`calls` are dicts of arguments. The first compiles with constant dimensions, and other sizes without."""
    cases = cases_in(cases) if isinstance(cases, str) else list(cases)
    native = backend == "native" if native is None else native
    raising = [
        case for case in cases if any(isinstance(outcome(function_of([case], c), c)[0], Exception) for c in calls)
    ]
    complaints = _compare([case for case in cases if case not in raising], calls, backend, native, **how)
    return complaints + [complaint for case in raising for complaint in _compare([case], calls, backend, False, **how)]


def check(cases, calls, backend="native", **options):
    complaints = complaints_about(cases, calls, backend, **options)
    assert not complaints, "\n".join(["", *complaints])


LAYOUTS = {
    "C": lambda array: array,
    "F": lambda array: np.array(array, order="F"),
    "reversed": lambda array: np.flip(np.flip(array).copy()) if array.ndim else array,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2] if array.ndim else array,
}


# Inputs in these layouts cannot be written.
BROADCASTS = {
    "repeated rows": lambda array: np.broadcast_to(array[:1].copy(), array.shape) if array.ndim > 1 else array,
    "repeated columns": lambda array: np.broadcast_to(array[..., :1].copy(), array.shape) if array.ndim > 1 else array,
}


def numbers(shape, dtype="float64", seed=0):
    """Distinct where the dtype has room, and of both signs where it has signs."""
    generator, dtype, size = np.random.default_rng(seed), np.dtype(dtype), math.prod(shape)
    if dtype.kind == "b":
        return (generator.random(shape) < 0.5)[...].copy()
    if dtype.kind in "iu":
        return (generator.permutation(size) - size // 2 * (dtype.kind == "i")).astype(dtype).reshape(shape).copy()
    values = generator.normal(size=shape) * 3
    return np.array(values + 1j * generator.normal(size=shape) if dtype.kind == "c" else values, dtype)


def arguments(rows, columns, dtype="float64", layout="C"):
    """The names that cases use."""
    shapes = {"a": (rows, columns), "b": (rows, columns), "v": (columns,), "u": (rows,), "c": (2, rows, columns)}
    shapes |= {"s": (columns, columns), "z": ()}
    lay_out = (LAYOUTS | BROADCASTS)[layout]
    made = {name: lay_out(numbers(shape, dtype, seed)) for seed, (name, shape) in enumerate(shapes.items())}
    index = np.array([1, 0, -1, 1][: min(rows, columns, 4) * (min(rows, columns) > 1)], np.int64)
    return made | {"i": index, "m": lay_out(numbers((rows, columns), bool)), "n": 2, "x": 1.5}


def calls_of(dtype="float64", layout="C", sizes=((3, 4), (5, 7))):
    return [arguments(*size, dtype, layout) for size in sizes]
