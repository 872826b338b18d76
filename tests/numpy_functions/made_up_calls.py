"""Random arguments for library functions, chosen by the names of their parameters."""

import math
from dataclasses import dataclass, replace

import numpy as np

from anfray.ir.types import DTYPES

N = "n"  # The length that the arrays of one call share, so that most of them fit together.
HUGE = 2**70
LAYOUTS = ("C",) * 5 + ("F", "F", "strided", "reversed", "read-only")
CONTENTS = ("rising", "rising", "definite", "definite", "mixed", "ones", "zeros", "shares", "with NaN")
COMMON_DTYPES = ("f8",) * 8 + ("i8",) * 4 + ("f4", "f4", "c16", "c16") + tuple(dtype.str for dtype in DTYPES)


@dataclass(frozen=True)
class Numbers:
    """How to make an operand."""

    shape: tuple
    dtype: str = "f8"
    contents: str = "rising"
    layout: str = "C"
    kind: str = "array"  # Or else "numpy" or "python": a scalar where there are no axes, and otherwise a list.

    def __repr__(self):
        extras = {self.contents, self.layout, self.kind} - {"rising", "C", "array"}
        return " ".join([f"{np.dtype(self.dtype)}[{','.join(map(str, self.shape))}]", *sorted(extras)])

    def make(self, length):
        shape = tuple(length if dim == N else dim for dim in self.shape)
        array = np.array(_contents(self.contents, shape, np.dtype(self.dtype).kind), order="C").astype(self.dtype)
        if self.kind != "array":
            return array.tolist() if self.kind == "python" else list(array) if shape else array[()]
        if shape and self.layout in ("F", "strided", "reversed"):
            strided, backwards = np.repeat(array, 2, -1)[..., ::2], np.flip(np.flip(array).copy())
            array = {"F": np.asfortranarray(array), "strided": strided, "reversed": backwards}[self.layout]
        array.flags.writeable = self.layout != "read-only"
        return array


def _contents(name, shape, kind):
    ramp = np.arange(1, math.prod(shape) + 1).reshape(shape)
    scale = 1 / (ramp.size + 1) if kind in "fc" else 1
    if name == "definite" and len(shape) > 1:
        return np.broadcast_to(np.eye(*shape[-2:]) * 5 + 1, shape)
    if name == "mixed" or (name == "with NaN" and kind not in "fc"):
        mixed = np.round(np.sin(ramp * ramp) * 4)
        return abs(mixed) if kind == "u" else mixed + 1j * np.cos(ramp) if kind == "c" else mixed
    special = {"ones": ramp * 0 + 1, "zeros": ramp * 0, "with NaN": np.where(ramp % 3 == 1, np.nan, ramp)}
    return ramp / ramp.sum() if name == "shares" else special.get(name, ramp * scale)


def made(recipe, length):
    if isinstance(recipe, Numbers):
        return recipe.make(length)
    if isinstance(recipe, tuple | list):
        return type(recipe)(made(each, length) for each in recipe)
    if isinstance(recipe, dict):
        return {key: made(each, length) for key, each in recipe.items()}
    if isinstance(recipe, Made):
        return recipe.function()
    return length if isinstance(recipe, str) and recipe == N else recipe


@dataclass(frozen=True)
class Made:
    """An argument that has a state, so that each call needs its own."""

    function: object


def operand(random, axes=(0, 0, 1, 1, 1, 2, 2, 2, 3), dtypes=COMMON_DTYPES):
    shape = tuple(N if random.random() < 0.85 else random.randrange(4) for _ in range(random.choice(axes)))
    kinds = ("array",) * 8 + ("python", "numpy") if shape else ("array", "python", "python", "numpy")
    return Numbers(shape, *map(random.choice, (dtypes, CONTENTS, LAYOUTS, kinds)))


def varied(random, recipe):
    """Nearly the same, so that a call which worked is likely to work again."""
    if isinstance(recipe, tuple | list):
        return type(recipe)(varied(random, each) if random.random() < 0.7 else each for each in recipe)
    if not isinstance(recipe, Numbers):
        return recipe
    field = random.choice(("dtype", "dtype", "contents", "layout", "kind"))
    return replace(recipe, **{field: getattr(operand(random, [len(recipe.shape)]), field)})


# A choice is a value, or a function of the random generator that makes one.


def some(choice, counts=(1, 2, 2, 3), containers=(tuple, list)):
    def several(random):
        first = pick(random, [choice])
        others = (varied(random, first) if random.random() < 0.7 else pick(random, [choice]) for _ in range(9))
        return random.choice(containers)([first, *others][: random.choice(counts)])

    return several


def pick(random, choices):
    choice = random.choice(choices)
    return choice(random) if getattr(choice, "__module__", None) == __name__ and callable(choice) else choice


def a_slice(random):
    start, stop = (
        random.choice([int, int, float, np.int8, np.uint64, np.float32, np.float16, bool, np.complex64])(n)
        for n in (0, 3)
    )
    return slice(random.choice([None, start]), stop, random.choice([None, 1, 0.5, 3j, np.float32(1), np.complex64(2j)]))


def arrays(*axes, dtypes=COMMON_DTYPES):
    return lambda random: operand(random, axes, dtypes)


INDICES = [
    Numbers((N,), "i8", "zeros"),
    0,
    [0, 0],
    Numbers((N, N), "i8", "zeros"),
    arrays(0, 1, 2, dtypes=["i8", "u1"]),
]
MASKS = [Numbers((N,), "?", "ones"), Numbers((N, N), "?", "mixed"), True, arrays(0, 1, 2, dtypes=["?"])]
SCALARS = [0.5, 2, 1.5, arrays(0)]
COUNTS = [0, 1, 1, 2, 2, 3, N, np.int32(2), np.uint8(1)]
SHAPES = [N, (N,), (N, N), [2, N], (), (N, 1, N), -1, (-1, N), Numbers((2,), "i8"), None]
AXES = [0, 0, -1, -1, 1, None, None, (0, 1), (0,), (), (-1, 0), 2]
SQUARE, VECTOR, MATRIX = Numbers((N, N), contents="definite"), Numbers((N,)), Numbers((N, N))
SEQUENCES = [some(operand), some(operand), some(operand), arrays(1, 2, 3)]
SEEDS = [None, 1, [1, 2], HUGE, Made(lambda: np.random.SeedSequence(1)), Made(lambda: np.random.PCG64(1))]
GENERATOR = Made(lambda: np.random.default_rng(0))
SECTIONS = Numbers((1, 6), contents="ones")
LONG = [Numbers((40,)), Numbers((N, 40)), operand]


def _by_name(table):
    return {name: choices for names, choices in table.items() for name in names.split()}


# By "function.parameter", "module.parameter" or "parameter", in that order. Any other parameter takes an operand.
CHOICES = _by_name(
    {
        "axis axes": AXES,
        "axis1 axisa axisb axisc source rollaxis.start": [0, -1],
        "axis2 destination": [1, -1, 0],
        "tensordot.axes": [0, 1, 2, (0, 0), ([0, 1], [1, 0]), ([], [])],
        "transpose.axes ndarray.axes": [None, (), (0,), (1, 0), [0, 2, 1], (2, 0, 1), ((1, 0),)],
        "shape new_shape dims dimensions reps size s window_shape": SHAPES,
        "ndarray.shape rand.args randn.args broadcast_shapes.args": [(), (N,), (-1,), (N, N), ((N, -1),), ((),)],
        "gamma.shape standard_gamma.shape": [operand, 2.0],
        "dtype": [None, float, int, bool, complex, "f4", np.float32, np.dtype("i2"), np.uint8, np.float16, "c8"],
        "output": [None, float, np.float32, np.int16, complex],
        "order": ["C", "F", "K", "A", None],
        "scipy.ndimage.order": [0, 1, 3],
        "casting": ["unsafe", "same_kind", "safe"],
        "mode": ["full", "same", "valid", "wrap", "clip", "reflect", "constant", "nearest"],
        "pad.mode": ["constant", "mean", "edge", "median", "linear_ramp", "reflect", "empty", "wrap", "maximum"],
        "qr.mode": ["reduced", "complete", "r", "raw", "full", "economic"],
        "method": ["linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "hazen", "closest_observation"],
        "scipy.signal.method": ["auto", "direct", "fft", "pad", "gust"],
        "rankdata.method": ["average", "min", "max", "dense", "ordinal"],
        "Generator.method": ["inv", "zig", "count", "svd", "cholesky"],
        "kind": [None, "stable", "introselect", "table", "sort"],
        "norm": [None, "ortho"],
        "ord cond.p": [None, 1, 2, -2, 0, np.inf, -np.inf, "fro", "nuc", 3, 0.5, np.float64(3)],
        """keepdims copy endpoint retstep sparse subok writeable returned density rowvar bias increasing right left
        wrap inplace angle.deg equal_nan sorted invert assume_unique return_index return_inverse return_counts
        return_indices include_initial full polyfit.cov tensor hermitian upper compute_uv full_matrices lower
        check_finite transposed unit_diagonal permute_l p_indices pivoting eigvals_only homogeneous_eigvals return_rank
        overwrite_input overwrite_a overwrite_b overwrite_ab overwrite_x overwrite_data replace shuffle exact repetition
        return_sign fisher derivative maximize checks analog real orthogonalize return_onesided prefilter reshape
        grid_mode optimize""": [False, True],
        "interp.left interp.right triangular.right": SCALARS,
        "triangular.left": [0, -1.0, Numbers((N,), contents="zeros")],
        "triangular.mode": [0.25],
        """n N M k m num deg kth offset decimals ddof correction minlength ndmin ndim count shift repeats pad_width
        edge_order ind workers iterations nsample n_children jumps delta deriv polyorder trans lwork maxiter target
        padlen irlen nperseg noverlap nfft radius origin base_repr.base padding width pool_size max_work type
        bp""": COUNTS,
        "cov.m tril.m triu.m flip.m fliplr.m flipud.m rot90.m logn.n": [operand],
        "matrix_power.n decimals rot90.k": [*COUNTS, -1, -2],
        "scipy.special.n scipy.special.N scipy.special.k binomial.n multinomial.n": [*COUNTS, operand, operand],
        "scipy.ndimage.size kernel_size window_length": [1, 3],
        "indices obj put.ind unravel_index.indices choose.a ravel_multi_index.multi_index": INDICES,
        "multi_index": [some(INDICES[0]), (0, 0)],
        "sorter footprint structure sampling device select_range spawn_key counter key": [None],
        "assume_a": [None, "gen", "pos", "sym", "diagonal"],
        "sort": [None, "lhp"],
        "where mask condition": MASKS,
        "initial": [0, 1, 1.5],
        "tol rcond rtol atol cond cval truncate sigma angle zoom fs d dx discont period nan posinf neginf": SCALARS,
        "scl lbnd beta fillvalue": [0.5, 2],
        "eigh_tridiagonal.d eigh_tridiagonal.e": [VECTOR, Numbers((1,)), Numbers((2,)), Numbers((0,)), arrays(1)],
        "arrays tup choicelist choices keys iterable": SEQUENCES,
        "block.arrays": [
            some(operand, containers=[list]),
            some(some(operand, [2], [list]), containers=[list]),
            operand,
        ],
        "condlist": [some(MASKS[0]), some(MASKS[-1])],
        "funclist": [[0, 1], [np.sqrt, 2], [np.sin], [1.5]],
        "func": [np.sum, np.mean, np.cumsum, np.max],
        "args arys xi arrs varargs": [some(operand, (0, 1, 1, 1, 2, 2, 3), [tuple])],
        "math.args": [some(arrays(0, 0, 0, 1), (1, 1, 2, 2), [tuple]), (5, 2), (1.0,), (0.5,), (1.5, 2), (4,)],
        "cmath.args": [some(arrays(0), (1, 2), [tuple]), (0.5,), (0.5, 1)],
        "item.args": [(), (0,), (0, 0)],
        "array2string.args array_repr.args array_str.args": [()],
        "format_float_positional.args format_float_scientific.args": [(), (2,)],
        "where.choices": [(), some(operand, [2], [tuple])],
        "indices_or_sections": [1, 2, [1], (1, 2), [], Numbers((2,), "i8")],
        "bins": [3, "auto", (2, 3), [0, 0.5, 1], arrays(1), (VECTOR, VECTOR), [VECTOR, 2], [2]],
        "range": [None, (0, 2), (0.0, np.float32(2)), [(0, 1), (0, 2.0)], [(0, 1)], [None, (0, 1)]],
        "sample": [arrays(1, 2), some(VECTOR)],
        "operands": [
            *((subscripts, MATRIX, MATRIX) for subscripts in ("ij,jk", "ij,ij->", "...j,...j", "ij,kl->lik")),
            *((subscripts, MATRIX) for subscripts in ("ii", "ii->i", "ji", "...", "i...->...", "ij->i")),
            ("i,ij,j", VECTOR, MATRIX, VECTOR),
            (MATRIX, [0, 1], VECTOR, [1]),
            (MATRIX, [..., 1], [1, ...]),
        ],
        "AxisConcatenator.key": [
            some(operand, containers=[tuple]),
            (VECTOR, slice(0, N), 1),
            a_slice,
            some(a_slice, containers=[tuple]),
            (slice(0.5, 2), Numbers(())),
            ("0,2", VECTOR, VECTOR),
            ("-1", MATRIX, MATRIX),
        ],
        "nd_grid.key": [a_slice, some(a_slice, containers=[tuple])],
        "requirements": [None, "C", ["F", "W"], "O"],
        "strides": [None, (0,), (0, 0)],
        "side": ["left", "right"],
        "indexing": ["xy", "ij"],
        "bitorder": ["big", "little"],
        "trim": ["fb", "f"],
        "UPLO": ["L", "U"],
        "packbits.a unpackbits.a": [arrays(0, 1, 2, dtypes=["u1"])],
        "bincount.x number binary_repr.num bit_length.x bit_count.x": [arrays(0, 1, 1, dtypes=["i8", "u1", "i4"]), 5],
        "fweights": [Numbers((N,), "i8")],
        "q": [0.5, 1, 0, [0.25, 1], Numbers((2,)), Numbers((2, 2), "f4"), np.float32(0.5), operand],
        "numpy.linalg.a numpy.linalg.A scipy.linalg.a scipy.linalg.A scipy.linalg.ab": [
            SQUARE,
            arrays(2, 2, 3),
            operand,
        ],
        "scipy.linalg.b": [SQUARE, VECTOR, operand],
        "solve_sylvester.q": [SQUARE],
        "c_and_lower": [(SQUARE, False), (SQUARE, True)],
        "lu_and_piv": [(SQUARE, Numbers((N,), "i4", "zeros"))],
        "c_or_cr": [VECTOR, (VECTOR, VECTOR)],
        "l_and_u": [(1, 1), (0, 0), (1, 0)],
        "lapack_driver": ["gesdd", "gesvd", "gelsy", "gelss", "gelsd", "auto", "stebz"],
        "schur.output": ["real", "complex"],
        "eigh.options eigvalsh.options": [{}, {"subset_by_index": (0, 0)}, {"driver": "evd"}, {"lower": False}],
        "pad.options": [{}, {"constant_values": 1.5}, {"stat_length": 1}],
        "options": [{}],
        "select": ["a"],
        "metric": ["euclidean", "cityblock", "cosine", "hamming", "jaccard", "minkowski"],
        "force": ["no"],
        "squareform.X": [Numbers((N, N), contents="zeros"), Numbers((3,)), operand],
        "sos": [SECTIONS],
        "sosfilt.zi": [Numbers((1, 2)), Numbers((1, N, 2))],
        "lfilter.zi": [Numbers((1,)), Numbers((N, 1)), operand],
        "lfilter.a lfilter.b filtfilt.a filtfilt.b": [Numbers((2,)), 1, arrays(1)],
        "filtfilt.x sosfiltfilt.x savgol_filter.x welch.x": LONG,
        "Wn": [0.3, [0.2, 0.4], np.float32(0.5)],
        "btype": ["low", "high", "band"],
        "butter.output": ["ba", "sos", "zpk"],
        "window": ["hann", None],
        "detrend.type detrend": ["linear", "constant"],
        "padtype": ["odd", None],
        "domain": ["time", "freq"],
        "boundary": ["fill", "wrap"],
        "scaling": ["density", "spectrum"],
        "average": ["mean", "median"],
        "nan_policy": ["propagate", "omit"],
        "coordinates": [Numbers((1, N)), Numbers((2, N, N)), Numbers((2, N))],
        "show": [False],
        "seed entropy bit_generator": [*SEEDS, GENERATOR],
        "random_state": [GENERATOR, 1, Made(lambda: np.random.RandomState(0))],
        "choice.p pvals": [Numbers((N,), contents="shares"), Numbers((N, N), contents="zeros")],
        "Generator.p RandomState.p": [0.5, VECTOR, operand],
        "zipf.a": [2, Numbers((N,), "i8"), [2.0, 3]],
        "ngood nbad high": [9, [9, 9], operand],
        "colors": [Numbers((N,), "i8")],
        "multivariate_normal.mean": [VECTOR],
        "multivariate_normal.cov": [SQUARE],
        "check_valid": ["warn"],
        "parameters": [{}, {"loc": 1}, {"loc": VECTOR}],
    }
)
