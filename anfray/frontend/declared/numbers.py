"""`math`, `cmath`, the methods of single numbers, and numbers as text."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools

from anfray.frontend.declared.arguments import (
    covered,
    dim,
    dtype_of,
    either,
    is_array,
    is_length,
    is_python,
    items,
    ndim,
    numeric,
)
from anfray.frontend.declared.results import F8, I8, common, elementwise, promoted, value
from anfray.frontend.declared.table import declare
from anfray.ir.types import BOOL, COMPLEX, FLOAT, INT, ObjectType, ScalarType

TEXT = ObjectType(str)


def _of_numbers(result):
    """Nothing in `math` or `cmath` writes or keeps an argument."""
    return lambda *args, **options: result


_FLOATS = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees dist erf erfc exp exp2 expm1 fabs fmod fsum
    gamma hypot ldexp lgamma log log10 log1p log2 nextafter pow radians remainder sin sinh sqrt tan tanh ulp
"""
_COMPLEX = "acos acosh asin asinh atan atanh cos cosh exp log log10 rect sin sinh sqrt tan tanh"
declare("math", _FLOATS, _of_numbers(FLOAT))
declare("math", "ceil comb factorial floor gcd isqrt lcm perm trunc", _of_numbers(INT))
declare("math cmath", "isclose isfinite isinf isnan", _of_numbers(BOOL))
declare("math", "frexp", _of_numbers((FLOAT, INT)))
declare("math", "modf", _of_numbers((FLOAT, FLOAT)))
declare("cmath", _COMPLEX, _of_numbers(COMPLEX))
declare("cmath", "phase", _of_numbers(FLOAT))
declare("cmath", "polar", _of_numbers((FLOAT, FLOAT)))


def python_number(dtype):
    return {"b": BOOL, "i": INT, "u": INT, "f": FLOAT, "c": COMPLEX}[dtype_of(dtype).kind]


def _times(x, y):
    if is_python(x) and is_python(y):
        return python_number(common(x, y, I8))
    if numeric(x) == COMPLEX and numeric(y) == ScalarType(F8):  # np.float64 is a float, so Python's complex answers.
        return COMPLEX
    return elementwise(promoted(x, y), x, y)


@declare("math", "prod")
def _prod(iterable, /, *, start=1):
    if isinstance(iterable, tuple | list):
        covered(not any(isinstance(each, tuple | list) for each in iterable), "it repeats a sequence")
        return functools.reduce(_times, iterable, _start(start))
    if isinstance(iterable, range):
        return _times(_start(start), 1) if iterable else _start(start)
    if is_array(iterable):
        return _start(start) if is_length(dim(iterable, 0), 0) else _times(_start(start), items(iterable)[0])
    covered(ndim(iterable) == 1, "it repeats a sequence")
    dtype = dtype_of(iterable)  # The list may be empty, and its items Python's or NumPy's.
    return either(_start(start), *(_times(_start(start), item) for item in (python_number(dtype), value(dtype))))


def _start(start):
    covered(not is_array(start) and not ndim(start), "its start is no scalar")
    return numeric(start)


declare("scalar", "is_integer", lambda x: BOOL)
declare("scalar", "bit_length bit_count", lambda x: INT)
declare("scalar", "as_integer_ratio", lambda x: (INT, INT))
declare("scalar", "hex", lambda x: TEXT)
declare("scalar", "conjugate", lambda x: INT if numeric(x) == BOOL else numeric(x))
declare("ndarray", "item", lambda a, *args: python_number(a))

declare("numpy", "base_repr", lambda number, base=2, padding=0: TEXT)
declare("numpy", "binary_repr", lambda num, width=None: TEXT)
declare("numpy", "format_float_positional format_float_scientific", lambda x, *args, **options: TEXT)
declare("numpy", "array2string array_repr array_str", lambda a, *args, **options: TEXT)
