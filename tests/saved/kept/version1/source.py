"""What the files in this folder were saved from. Run by CPython, it gives the answers that they must give for good."""

# The files name these lines, so no formatter may move them.
# fmt: off
# ruff: noqa: UP031, UP032

import math
import sys
from types import SimpleNamespace

import numpy as np

import anfray as af


def named(module, names):
    return tuple(getattr(module, name) for name in names.split())


OF_ONE = named(
    np,
    """absolute arccos arcsin arcsinh arctan arctanh cbrt ceil cos cosh deg2rad degrees exp exp2 expm1 fabs floor
    isfinite isinf isnan log log10 log1p log2 negative positive rad2deg radians reciprocal rint sign signbit sin sinh
    sqrt square tan tanh trunc""",
)
OF_TWO = named(
    np,
    """add arctan2 copysign divide equal float_power floor_divide fmax fmin fmod greater greater_equal heaviside hypot
    less less_equal logaddexp maximum minimum multiply not_equal power remainder subtract""",
)
OF_BITS = named(np, "bitwise_and bitwise_or bitwise_xor left_shift right_shift logical_and logical_or logical_xor")
MATH_OF_ONE = named(
    math,
    "acos asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 gamma lgamma log log10 log1p log2 sin sinh sqrt"
    " tan tanh",
)
MATH_OF_TWO = named(math, "atan2 fmod hypot pow")


def scalars(t, n):
    """`t` lies between 0 and 1."""
    x, y, k, z = np.float64(t), np.float64(t + 1), np.int32(n), complex(t, n)
    return (
        [f(x) for f in OF_ONE] + [f(y, x) for f in OF_TWO] + [f(k, np.int32(2)) for f in OF_BITS],
        [f(t) for f in MATH_OF_ONE] + [f(t + 1, t) for f in MATH_OF_TWO] + [np.arccosh(y), math.acosh(t + 1)],
        (n + 1, n - t, n * n, n / 2, n**2, t**t, n // 2, n % 3, n << 2, n >> 1, n & 6, n | 8, n ^ 5, -n, abs(n), ~n),
        (n == 3, n != 3, n < t, n <= 4, n > t, n >= 4, not n, min(n, 4), len(range(1, n, 2)), int(t * 9), float(n)),
        (z.real, z.imag, z * z, np.conjugate(np.complex128(z)), np.invert(k), np.logical_not(k), np.float16(t)),
    )


def arrays(a, i, n):
    """`a` has at least two rows and three columns, and `i` holds numbers of rows."""
    v, b = a[0], np.empty(a.shape, np.float32, "F")
    b[...] = a
    b[n, -1] = 7
    b[i] = 0.5
    np.add.at(b, i, np.float32(1))
    np.fill_diagonal(b, 2)
    z = np.conj(v + 1j)
    return (
        (b, a.copy("F"), np.full((n, 2), a[0, 1]), np.arange(len(v)), np.array([[v[0], v[1]], [v[2], 1.0]])),
        (a[n:, None, ::-2], a[:: n + 1, 1], a.T, a.reshape(-1, len(a)), a.T.ravel(), np.broadcast_to(v, (n, len(v)))),
        (a.diagonal(), a[i], v[v > 0.5], np.concatenate((a, a), 1), np.where(a > 0.5, a, 0), a.astype(np.uint8)),
        (a.sum(), a.prod(0), a.max(1, keepdims=True), a.min(), (a > 0.5).any(0), (a > 0.5).all(), np.cumsum(a, 1)),
        (a.argmax(1), v.argmin(), np.sort(a, 0), np.argsort(v), a @ a.T, z.real, z.imag, np.round(z, 1)),
        (np.sqrt(a) * v, np.array(a[1, 1])),
    )


def depth(n):
    return 0 if n < 2 else 1 + depth(n // 2)


def control(x, /, limit, *, scale):
    found, total, steps = None, 0.0, 0
    for k in range(len(x)):
        if k == 1:
            continue
        if x[k] > limit:
            found = x[k:]
            break
        total += float(x[k])
    while total > 0.1:
        with af.on("CPU"):
            x *= scale
        total, steps = total / 2, steps + 1
    chosen = (np.sum, np.max, np.min)[steps % 3](x)
    if limit < 0:
        raise ValueError(f"a limit of {limit:.1f}", steps)
    if limit > 100:
        return np.zeros(2) + np.zeros(3)
    assert scale < 2, "too steep"
    print("after", steps, "steps: %d" % len(x), "{} {n}".format(k, n=str(steps).zfill(3)), sep="|")
    print(repr(total > 0), file=sys.stderr)
    return found, chosen, depth(steps + len(x)), "none" if found is None else len(found)


def structures(options, pair, mode, history):
    halves, n = [], pair[1]
    while n > 0:
        halves.append((n, pair[0] * n))
        n //= 2
    halves.reverse()
    sizes = [size for size, _ in halves]
    history.append(len(halves))
    shared = [options["step"], options["more"].gain]
    constants = (None, True, -1.5, 2j, "é", b"\0", 2**70, np.uint16(7), np.dtype("int8"), ..., slice(1, None), range(3))
    made = {"twice": (shared, shared), 1: SimpleNamespace(mode=mode), "classes": (float, np.float32, KeyError, np.sin)}
    return halves, sorted(sizes) == sizes, options["more"], made, constants, f"{mode}-{len(halves):>3}"


ERRORS = (
    ArithmeticError, AssertionError, AttributeError, Exception, FloatingPointError, IndexError, KeyError, LookupError,
    MemoryError, NameError, NotImplementedError, OSError, OverflowError, RecursionError, RuntimeError, StopIteration,
    SystemError, TimeoutError, TypeError, UnboundLocalError, ValueError, ZeroDivisionError, np.exceptions.AxisError,
    np.linalg.LinAlgError,
)
SCALAR_CLASSES = named(
    np, "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
)


def text(n, x):
    """`n` is positive."""
    digits, counts = str(n), []
    for k in range(n):
        counts.append(k * k % 7)
    counts.sort(key=lambda count: -count)
    counts.insert(1, counts.pop())
    print(counts, counts != [0], end="!\n", flush=True)
    af.summary.tensor("tensor", x, n)
    af.summary.histogram("histogram", x)
    af.summary.image("image", x[None])
    return (
        (format(n, "04"), chr(64 + n), bin(n), oct(n), hex(n), digits + "!", digits * 2, f"{x[0]!r:>30}"),
        (digits.center(5), digits.ljust(3), digits.rjust(3), hex(n).upper(), repr(n).lower(), digits.strip()),
        (digits.replace("1", "one"), "-".join([digits, digits]), f"{counts}", ERRORS),
        (digits == "12", digits != "12", digits < "2", digits <= "2", digits > "2", digits >= "2"),
        [(cls, cls(1), cls(n), np.ones(n, cls)) for cls in SCALAR_CLASSES],
    )


def library(a, order):
    square = a.T @ a + np.eye(a.shape[1])
    values, vectors = np.linalg.eigh(square)
    rolled = a.copy()
    np.put(rolled, [0, 1], np.median(a))
    rolled.partition(1, axis=1)
    return (
        (values, vectors, np.linalg.slogdet(square), np.linalg.solve(square, a[0]), np.fft.rfft(a, axis=0)),
        (np.sort(rolled), np.unique(a > 0.5), np.polyfit(a[0], a[1], order), np.subtract.reduceat(a[0], [0, 2])),
        (np.linalg.svd(a), np.linalg.qr(a), np.linalg.eig(square), np.shares_memory(a, rolled)),
        (np.unique_all(a[0]), np.unique_counts(a[0]), np.unique_inverse(a[0])),
        (math.gcd(order, 6), np.apply_along_axis(np.sort, 0, a), np.real_if_close(a + 0j * order)),
    )


def with_weights():
    """A new model, in the state in which it was saved."""
    table = np.arange(12.0).reshape(3, 4)
    column, by_columns = table[::-1, 1], np.asfortranarray(table, np.float32)
    flags, calls = np.array([True, False]), af.Parameter(np.zeros(2, np.int16), "calls", "CPU")
    noise, legacy, rate = np.random.default_rng(1), np.random.RandomState(2), 0.25

    def model(x):
        calls[flags] += 1
        table[0] += rate * x
        af.summary.scalar("calls", calls[0])
        return by_columns @ x, column.copy(), calls.copy(), noise.random(2), legacy.rand(), np.random.rand(0)

    return model


def loss(x, which):
    a, b = x * 2, np.sin(x)
    target = a[:2] if which == 0 else b[::-2][:2]
    for _ in range(which + 1):
        target *= x[:2]
    return a @ b
