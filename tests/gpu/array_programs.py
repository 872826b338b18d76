"""Programs that reach each way in which the GPU shares out work, with the shapes that choose between them.

Their inputs are small whole numbers, so that the order of a sum does not matter and results can be compared exactly.
"""

import numpy as np


def whole(shape, dtype="f8", seed=0, top=9):
    return np.random.default_rng(seed).integers(-top, top + 1, shape).astype(dtype)


def elementwise(x):
    y = x[::-1] * 2 - x.T.T
    return y, y.sum(), (x * y).max(), (x > 8).any(), x.min()


def rows(x):
    return x.sum(axis=-1), x.max(axis=-1) * 2, np.argmax(x, axis=-1), np.argmin(x)


def columns(x):
    return x.sum(axis=0), (x * x).min(axis=0)


def middle(x):
    return x.sum(axis=(0, 2)), x.max(axis=1)


def centred(x):
    shifted = x * 2 - (x * 2).max(axis=1, keepdims=True)
    return shifted * (shifted % 2 + 1).sum(axis=1, keepdims=True)


def centred_in_place(x):
    doubled = x * 2
    x[:] = doubled + 1
    return doubled - doubled.max(axis=1, keepdims=True)


def centred_columns(x):
    return (x - x.max(axis=1, keepdims=True)).sum(axis=0)


def product(a, b):
    return a @ b


def products(a, b):
    """Layouts that cuBLAS takes as they lie, and those that it needs a copy of."""
    turned, out = a.mT.copy().mT, np.zeros_like(a @ b).mT.copy().mT
    np.matmul(turned, b, out=out)
    return out, a[..., 1:, 3:] @ b[..., 3:, 2:], b.mT @ turned.mT, a[..., ::-1, ::2] @ b[..., ::2, :]


def ordered(x):
    return np.sort(x, kind="stable"), np.argsort(x, kind="stable"), np.cumsum(x, axis=-1), np.cumsum(x, axis=0)


def picked(x):
    flat = x.ravel()
    places = np.abs(flat).astype(np.int64) * 37 % len(flat)
    last, counts = np.zeros_like(flat), np.zeros_like(flat)
    last[places] = flat + np.arange(len(flat))
    np.add.at(counts, places, flat)
    return flat[places], flat[flat > 2], last, counts


def relaxed(u):
    """Loads, stores and loop nests that take turns at the same memory."""
    for i in range(5):
        u[1:-1] = u[:-2] + u[2:]
        u[i] = u[-2 - i] + u.sum() % 7
        u[::-1] = u % 11
    return u


def in_halves(x):
    """float16 has no lowering, so the kernel pauses for NumPy: for results, and for a write."""
    half = x.astype(np.float16)
    for _ in range(3):
        half = half * 0.5 + half[::-1]
        np.add.at(half, np.array([0, 1, 0]), half[2:5])
    return half, half.max()


def growing(x):
    while len(x) < 150_000:
        x = np.concatenate((x, x[::-1] + 1, x[:3]))
    return x[x % 5 == 0]


def halving(x, n):
    """Each level holds a buffer, and the deepest has the most work."""
    if n == 0:
        return x + np.arange(len(x) * 400).sum() % 7
    held = x + n
    return halving(held * 2 % 13, n - 1) - held


def _spotted(shape):
    x = whole(shape, "f4")
    x.flat[::7], x.flat[3::11], x.flat[5::13] = -0.0, np.nan, -np.nan
    return x


def _pairs(dtype, *shapes):
    return [lambda a=a, b=b: (whole(a, dtype), whole(b, dtype, seed=1)) for a, b in shapes]


def _each(dtype, *shapes):
    return [lambda shape=shape: (whole(shape, dtype),) for shape in shapes]


_TABLES = (300, 1000), (7, 33), (1, 1), (2, 70_001), (50_000, 3), (130, 517), (3, 5000)
_SQUARES = ((70, 45), (45, 33)), ((300, 1100), (1100, 200)), ((1, 900), (900, 700)), ((5, 0), (0, 3)), ((2, 2), (2, 2))

# name -> the function, and makers of its arguments. The first shape is compiled as constants, the others at run time.
CASES = {
    "elementwise": (elementwise, _each("f8", *_TABLES)),
    "elementwise int8": (elementwise, _each("i1", (70_001,), (5,), (33,))),
    "rows": (rows, _each("f4", *_TABLES)),
    "few long rows": (rows, _each("i8", (2, 70_001))),
    "rows with NaN": (rows, [lambda: (_spotted((40, 300)) + 1,)]),
    "columns": (columns, _each("f4", *_TABLES)),
    "narrow columns": (columns, _each("i4", (50_000, 3))),
    "middle": (middle, _each("f8", (60, 20, 70), (3000, 2, 9), (2, 700, 40))),
    "centred": (centred, _each("f4", *_TABLES, (0, 4))),
    "centred long rows": (centred, _each("f8", (3, 40_000))),
    "centred in place": (centred_in_place, _each("f8", *_TABLES)),
    "centred columns": (centred_columns, _each("f8", *_TABLES)),
    "product": (product, _pairs("f4", *_SQUARES)),
    "product of ints": (product, _pairs("i4", *_SQUARES)),
    "product of bools": (product, _pairs("?", ((40, 3), (3, 50)))),
    "product of complex numbers": (product, _pairs("c16", *_SQUARES)),
    "batched product": (product, _pairs("f8", ((4, 1, 40, 9), (3, 9, 35)), ((2, 3, 1, 40), (1, 40, 64)))),
    "large products": (products, _pairs("f4", ((90, 2400), (2400, 70)), ((1500, 600), (600, 1100)))),
    "large batched products": (
        products,
        _pairs(
            "c8", ((3, 1, 40, 2400), (2, 2400, 35)), ((2, 3, 9, 2200), (1, 2200, 5)), ((1, 1, 9, 2200), (4, 2200, 5))
        ),
    ),
    "matrix by vector": (product, _pairs("f8", ((700, 300), 300), ((3, 70_000), 70_000), ((5000, 3), 3))),
    "vector by matrix": (
        product,
        _pairs("f4", (300, (300, 700)), (70_000, (70_000, 9)), (3, (3, 5000)), (9000, (9000, 40))),
    ),
    "ordered": (ordered, _each("f8", (30, 200), (3, 5000), (9000, 3), (0, 3))),
    "ordered ints": (ordered, _each("i8", (2, 40_000), (30, 200))),
    "picked ints": (picked, _each("i4", (150, 300), (9, 30))),
    "ordered with NaN": (ordered, [lambda: (_spotted((3, 100)),), lambda: (_spotted((2, 3000)),)]),
    "picked": (picked, _each("f8", (9, 30), (150, 300), (1, 1))),
    "relaxed": (relaxed, _each("i8", 100_000, 50, 300_001)),
    "in halves": (in_halves, _each("f4", 100_000, 7)),
    "growing": (growing, _each("i4", 5)),
    "halving": (halving, [lambda: (whole(200), 40), lambda: (whole(300), 75), lambda: (whole(40_000)[:500], 2)]),
}
