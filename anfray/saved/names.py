"""Everything that a saved program can name. The loader finds nothing by any other way.

A library function belongs here if it only computes: it opens no file, changes no setting, evaluates no text, and has
no argument that lets it reach memory outside its arrays. Names may be added, and never removed.
"""

from __future__ import annotations

import builtins
import copy
import functools
import importlib
import operator
import random
import string
import sys
from collections import deque
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from anfray.api import summary
from anfray.boundary.callbacks import call_method, formatted, joined, order_of, print_to
from anfray.boundary.checks import Invalid, typed
from anfray.boundary.containers import entry_at, limit_of, new_object, own_attribute, same, swap
from anfray.ir.types import SCALAR_TYPES

# Functions, by module. Every ufunc of UFUNC_MODULES is allowed too.
UFUNC_MODULES = ("numpy", "scipy.special")
FUNCTIONS = {
    "builtins": "dict list pow round set",
    "collections": "Counter defaultdict deque",
    "math": """
        acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees dist erf erfc exp exp2 expm1
        fabs factorial floor fmod frexp fsum gamma gcd hypot isclose isfinite isinf isnan isqrt lcm ldexp lgamma log
        log10 log1p log2 modf nextafter perm pow prod radians remainder sin sinh sqrt tan tanh trunc ulp""",
    "cmath": """
        acos acosh asin asinh atan atanh cos cosh exp isclose isfinite isinf isnan log log10 phase polar rect sin sinh
        sqrt tan tanh""",
    "numpy": """
        all allclose amax amin angle any append apply_along_axis apply_over_axes arange argmax argmin argpartition
        argsort argwhere around array array_equal array_equiv array_split asanyarray asarray asarray_chkfinite
        ascontiguousarray asfortranarray astype atleast_1d atleast_2d atleast_3d average bartlett bincount blackman
        block broadcast_arrays broadcast_shapes broadcast_to choose clip column_stack compress concatenate convolve copy
        copyto corrcoef correlate count_nonzero cov cross cumprod cumsum cumulative_prod cumulative_sum delete diag
        diag_indices diag_indices_from diagflat diagonal diff digitize dot dsplit dstack ediff1d einsum empty empty_like
        expand_dims extract eye fill_diagonal fix flatnonzero flip fliplr flipud full full_like geomspace gradient
        hamming hanning histogram histogram2d histogram_bin_edges histogramdd hsplit hstack i0 identity imag indices
        inner insert interp intersect1d isclose iscomplex isin isneginf isposinf isreal ix_ kaiser kron lexsort linspace
        logspace matrix_transpose max may_share_memory mean median meshgrid min moveaxis nan_to_num nanargmax nanargmin
        nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar
        nonzero ones ones_like outer packbits pad partition percentile piecewise place poly polyadd polyder polydiv
        polyfit polyint polymul polysub polyval prod ptp put put_along_axis putmask quantile ravel ravel_multi_index
        real real_if_close repeat require reshape resize roll rollaxis roots rot90 round searchsorted select setdiff1d
        setxor1d shares_memory sinc sort sort_complex split squeeze stack std sum swapaxes take take_along_axis
        tensordot tile trace transpose trapezoid tri tril tril_indices tril_indices_from trim_zeros triu triu_indices
        triu_indices_from union1d unique unique_all unique_counts unique_inverse unique_values unpackbits unravel_index
        unstack unwrap vander var vdot vsplit vstack where zeros zeros_like""",
    "numpy.emath": "arccos arcsin arctanh log log10 log2 logn power sqrt",
    "numpy.fft": """
        fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn rfft rfft2 rfftfreq
        rfftn""",
    "numpy.lib.stride_tricks": "sliding_window_view",
    "numpy.linalg": """
        cholesky cond cross det diagonal eig eigh eigvals eigvalsh inv lstsq matmul matrix_norm matrix_power matrix_rank
        matrix_transpose multi_dot norm outer pinv qr slogdet solve svd svdvals tensordot tensorinv tensorsolve trace
        vecdot vector_norm""",
    "numpy.polynomial.chebyshev": "chebder chebfit chebgauss chebint chebroots chebval chebvander",
    "numpy.polynomial.legendre": "legder legfit leggauss legint legroots legval legvander",
    "numpy.polynomial.polynomial": "polyder polyfit polyint polyroots polyval polyvander",
    "numpy.random": "MT19937 PCG64 PCG64DXSM Philox SFC64 Generator RandomState default_rng",
    "random": "Random",
    "scipy.fft": """
        dct dctn dst dstn fft fft2 fftn idct idctn idst idstn ifft ifft2 ifftn irfft irfft2 irfftn next_fast_len rfft
        rfft2 rfftn""",
    "scipy.integrate": "cumulative_trapezoid simpson trapezoid",
    "scipy.linalg": """
        block_diag cho_factor cho_solve cholesky circulant det eig eigh eigh_tridiagonal eigvals eigvalsh expm hankel
        inv logm lstsq lu lu_factor lu_solve norm null_space orth pinv qr schur solve solve_banded solve_sylvester
        solve_toeplitz solve_triangular solveh_banded sqrtm svd svdvals toeplitz""",
    "scipy.ndimage": """
        convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d label laplace map_coordinates
        maximum_filter median_filter minimum_filter rotate shift sobel uniform_filter zoom""",
    "scipy.optimize": "linear_sum_assignment nnls",
    "scipy.signal": """
        butter convolve convolve2d correlate correlate2d detrend fftconvolve filtfilt hilbert lfilter medfilt resample
        savgol_filter sosfilt sosfiltfilt welch""",
    "scipy.spatial.distance": "cdist pdist squareform",
    "scipy.special": "comb factorial lambertw log_softmax logsumexp perm polygamma sinc softmax zeta",
    "scipy.stats": "entropy kurtosis rankdata skew zscore",
}

METHODS = {
    "ndarray": """
        all any argmax argmin argpartition argsort astype byteswap choose clip compress conj conjugate copy cumprod
        cumsum diagonal dot fill flatten item max mean min nonzero partition prod put ravel repeat reshape round
        searchsorted sort squeeze std sum swapaxes take tolist trace transpose var view""",
    "ufunc": "accumulate at outer reduce reduceat",
    "generator": """
        beta binomial chisquare choice dirichlet exponential f gamma geometric gumbel hypergeometric integers laplace
        logistic lognormal logseries multinomial multivariate_hypergeometric multivariate_normal negative_binomial
        noncentral_chisquare noncentral_f normal pareto permutation permuted poisson power rand randint randn random
        random_sample rayleigh seed shuffle standard_cauchy standard_exponential standard_gamma standard_normal
        standard_t triangular uniform vonmises wald weibull zipf""",
    "random.Random": "gauss getrandbits randint random randrange seed",
    "list": """
        __delitem__ __getitem__ __imul__ __len__ __setitem__ append clear copy count extend index insert pop remove
        reverse sort""",
    "deque": """
        __delitem__ __getitem__ __len__ __setitem__ append appendleft clear copy pop popleft reverse rotate""",
    "dict": "__contains__ __len__ __setitem__ clear copy get pop popitem",
    "set": """
        __contains__ __eq__ __ge__ __gt__ __le__ __len__ __lt__ __ne__ add clear copy difference difference_update
        discard intersection intersection_update isdisjoint issubset issuperset pop symmetric_difference
        symmetric_difference_update union update""",
}


OWNERS = {"ufunc": np.ufunc, "random.Random": random.Random, "list": list, "deque": deque, "dict": dict, "set": set}


def _in_namespace(function: Callable[..., Any], owner: Any, name: str, *value: Any) -> Any:
    if type(owner) is not SimpleNamespace or name.startswith("__"):
        raise TypeError("a saved program can reach only the plain attributes of a SimpleNamespace")
    return function(owner, name, *value)


_get_attribute = functools.partial(_in_namespace, own_attribute)
_set_attribute = functools.partial(_in_namespace, setattr)

# What the language itself does with text, and with run-time containers besides calling their methods.
OF_THE_LANGUAGE: dict[str, Callable[..., Any]] = {
    "list.__eq__": operator.eq,
    "list.__ne__": operator.ne,
    "list.argsort": order_of,
    "list.deepcopy": copy.deepcopy,
    "list.swap": swap,
    "deque.maxlen": limit_of,
    "dict.entry_at": entry_at,
    "dict.key": same,
    "object.new": new_object,
    "object.get": _get_attribute,
    "object.set": _set_attribute,
    "object.is": operator.is_,
    **{f"str.__{name}__": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}

_EXCEPTIONS = """
    ArithmeticError AssertionError AttributeError Exception FloatingPointError IndexError KeyError LookupError
    MemoryError NameError NotImplementedError OSError OverflowError RecursionError RuntimeError StopIteration
    SystemError TimeoutError TypeError UnboundLocalError ValueError ZeroDivisionError
"""
EXCEPTIONS: dict[str, type[Exception]] = {name: getattr(builtins, name) for name in _EXCEPTIONS.split()} | {
    "numpy.AxisError": np.exceptions.AxisError,
    "numpy.LinAlgError": np.linalg.LinAlgError,
}


@functools.cache
def structures() -> dict[str, type]:
    """The classes whose instances are made from their items. NumPy exports no names for its named tuples."""
    one = np.ones((1, 1))
    results: list[Any] = [f(one) for f in (np.linalg.eig, np.linalg.eigh, np.linalg.qr, np.linalg.slogdet)]
    results += [f(one) for f in (np.linalg.svd, np.unique_all, np.unique_counts, np.unique_inverse)]
    named = ("Eig", "Eigh", "QR", "Slogdet", "SVD", "UniqueAll", "UniqueCounts", "UniqueInverse")
    plain = {"tuple": tuple, "list": list, "dict": dict, "slice": slice, "range": range, "namespace": SimpleNamespace}
    return {**plain, **{f"numpy.{n}Result": type(r) for n, r in zip(named, results, strict=True)}, **EXCEPTIONS}


def reads_attributes(template: str) -> bool:
    """Whether a field of `str.format` does. From any object, a chain of attributes leads to the whole interpreter."""
    fields = string.Formatter().parse(template)
    return any("." in name or reads_attributes(spec or "") for _, name, spec, _ in fields if name is not None)


def format_data(template: str, /, *args: Any, **kwargs: Any) -> str:
    if reads_attributes(template):
        raise ValueError("in a saved program, str.format cannot read attributes")
    return template.format(*args, **kwargs)


def print_plainly(stream: str, /, *args: Any, sep: Any = None, end: Any = None, flush: Any = False) -> None:
    print(*args, sep=sep, end=end, flush=flush, file=sys.stderr if stream == "stderr" else sys.stdout)


_STRING_METHODS = "center join ljust lower replace rjust strip upper zfill"

# What makes text, and what acts in the caller's process.
TEXT: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (str, repr, format, chr, bin, oct, hex)},
    **{f"str.{name}": getattr(str, name) for name in _STRING_METHODS.split()},
    "str.format": format_data,
    "+": operator.add,
    "*": operator.mul,
    "%": operator.mod,
    "field": formatted,
    "concatenate": joined,
}
EFFECTS: dict[str, Callable[..., Any]] = {
    "print": print_plainly,
    **{f"summary.{name}": getattr(summary, name) for name in ("scalar", "tensor", "image", "histogram")},
}
_SAFER: dict[Any, Any] = {
    str.format: format_data,
    print_to: print_plainly,
    own_attribute: _get_attribute,
    object.__setattr__: _set_attribute,
}


def name_in(table: Mapping[str, Any], value: Any) -> str | None:
    wanted = next((safe for own, safe in _SAFER.items() if own is value), value)
    return next((name for name, entry in table.items() if entry is wanted), None)


def _call_listed_method(group: str, name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    if group == "generator":
        fits = isinstance(owner, np.random.Generator | np.random.RandomState)
    else:
        fits = isinstance(owner, OWNERS.get(group, (np.ndarray, *SCALAR_TYPES)))
    if not fits:
        raise TypeError(f"{group}.{name} cannot be called on a {type(owner).__name__}")
    return getattr(owner, name)(*args, **kwargs)


def library_function(name: Any) -> Any:
    module, _, short = typed(name, str).rpartition(".")
    if name in OF_THE_LANGUAGE:
        return OF_THE_LANGUAGE[name]
    if short in METHODS.get(module, "").split():
        return functools.partial(_call_listed_method, module, short)
    is_listed = short in FUNCTIONS.get(module, "").split()
    if is_listed or module in UFUNC_MODULES:
        try:
            namespace = np.emath if module == "numpy.emath" else importlib.import_module(module)
        except ImportError:
            raise ImportError(f"the program calls {name}, which needs SciPy: pip install scipy") from None
        found = vars(namespace).get(short)
        if found is not None and (is_listed or (isinstance(found, np.ufunc) and not short.startswith("_"))):
            return found
    raise Invalid(f"{name!r} is not a function that a saved program may call in this release")


def library_name(function: Any, described: str = "") -> str | None:
    """`described` is what the front end calls it, which says whose method it is."""
    if name := name_in(OF_THE_LANGUAGE, function):
        return described if OF_THE_LANGUAGE.get(described) is function else name
    if function is np.ndarray.tolist:
        return "ndarray.tolist"
    if isinstance(function, functools.partial) and function.func is call_method:
        owner = described.rpartition(".")[0]
        group = "generator" if owner.startswith("numpy.random.") else "ufunc" if owner.startswith("numpy.") else owner
        return f"{group}.{function.args[0]}" if function.args[0] in METHODS.get(group, "").split() else None
    for module, names in FUNCTIONS.items():
        found = vars(np.emath if module == "numpy.emath" else sys.modules.get(module, SimpleNamespace()))
        own = [function.__name__, *found] if module in UFUNC_MODULES and isinstance(function, np.ufunc) else []
        for short in (*names.split(), *own):
            if found.get(short) is function and not short.startswith("_"):
                return f"{module}.{short}"
    return None
