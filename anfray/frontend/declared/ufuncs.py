"""Every ufunc of NumPy and of `scipy.special`, their methods, and what else works on each element."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools
import re

import numpy as np

from anfray.frontend.declared.arguments import (
    Uncovered,
    chosen,
    covered,
    dtype_of,
    either,
    fails_unless,
    flag,
    is_array,
    is_complex,
    is_python,
    items,
    known,
    ndim,
    vouch_for,
    writes,
)
from anfray.frontend.declared.results import (
    B1,
    C8,
    C16,
    F2,
    I8,
    Order,
    elementwise,
    inexact,
    like,
    loop,
    new,
    one_or_tuple,
    order_of,
    ordered,
    promoted,
    read_only,
    real,
    reduced,
    scalar_if_no_axes,
    shared,
    value,
    vector,
    view,
)
from anfray.frontend.declared.table import call_back, declare, into, is_declared_ufunc
from anfray.ir.types import BOOL, FLOAT, INT, ArrayType
from anfray.ops.installed import is_at_least

_LOOP_OPTIONS = {"dtype", "casting", "signature", "order", "subok"}


def _check_origin(ufunc):
    covered(is_declared_ufunc(ufunc), "it is not NumPy's or SciPy's own")
    vouch_for(ufunc)


def _dtypes(ufunc, inputs, outputs, options):
    asked = {name: known(options[name]) for name in ("casting", "signature") if name in options}
    if options.get("dtype") is not None:
        asked["signature"] = (None,) * ufunc.nin + (chosen(options["dtype"]),) * ufunc.nout
    try:
        return loop(ufunc, *inputs, outputs=outputs, **asked)
    except ValueError as error:
        raise Uncovered(f"its arguments are unusual ({error})") from None


def _core_count(ufunc, inputs):
    """The number of axes that `matmul` and its like give."""
    if ufunc is np.matmul:
        return ndim(*inputs) - sum(ndim(each) == 1 for each in inputs)
    *cores, result = (len(re.findall(r"\w+", core)) for core in re.findall(r"\((.*?)\)", ufunc.signature))
    return max(ndim(each) - core for each, core in zip(inputs, cores, strict=True)) + result


@declare("ufunc", "__call__")
def call(ufunc, /, *args, **options):
    _check_origin(ufunc)
    extras = {"out", "axis", "axes", "keepdims"} if ufunc.signature else {"out", "where"}
    covered(options.keys() <= _LOOP_OPTIONS | extras, "it is given an unusual keyword")
    inputs, given, out = args[: ufunc.nin], args[ufunc.nin :], options.get("out")
    if out is not None:
        given = out if type(out) is tuple else (out,)
    fails_unless(len(inputs) == ufunc.nin and len(given) <= ufunc.nout)
    outputs = [None if each is None else into(each) for each in given] + [None] * (ufunc.nout - len(given))
    if None not in outputs:
        return one_or_tuple(*outputs)
    dtypes = _dtypes(ufunc, inputs, outputs, options)
    operands = [*inputs, options.get("where"), *outputs]
    order: Order
    if ufunc.signature:
        fails_unless(all(map(ndim, inputs)))
        axes, order = _core_count(ufunc, inputs) + flag(options.get("keepdims")), "?" if "axes" in options else "C"
    else:
        axes, order = ndim(*operands), order_of(*operands)
    if known(options.get("order")) not in (None, "K"):
        order = ordered(options["order"]) or "?"
    return one_or_tuple(*(out or value(dtype, axes, order) for out, dtype in zip(outputs, dtypes, strict=True)))


@declare("ufunc", "outer")
def _outer(ufunc, a, b, /, **options):
    """In newer releases a Python number takes its partner's dtype here too."""
    is_weak = (is_python(a) or is_python(b)) and is_at_least("numpy", "2.5") and either(True, False)
    if is_weak:
        return call(ufunc, a, b, **options)
    return call(ufunc, new(a, ndim(a) + ndim(b)), new(b, ndim(b)), **options)


def _accumulator(ufunc, array, dtype):
    _check_origin(ufunc)
    fails_unless(ufunc.nin == 2 and ufunc.nout == 1 and not ufunc.signature)
    if dtype is not None:
        return chosen(dtype)
    try:
        return ufunc.resolve_dtypes((None, dtype_of(array), None), reduction=True, casting="unsafe")[-1]
    except TypeError:
        raise Uncovered(f"it is given {dtype_of(array)}") from None


@declare("ufunc", "reduce")
def _reduce(ufunc, array, axis=0, dtype=None, out=None, keepdims=False, initial=None, where=True):
    return reduced(_accumulator(ufunc, array, dtype), array, axis, keepdims)


@declare("ufunc", "accumulate")
def _accumulate(ufunc, array, axis=0, dtype=None, out=None):
    return like(array, _accumulator(ufunc, array, dtype))


@declare("ufunc", "reduceat")
def _reduceat(ufunc, array, indices, axis=0, dtype=None, out=None):
    return _accumulate(ufunc, array, axis, dtype)


@declare("ufunc", "at")
def _at(ufunc, a, indices, b=None, /):
    _check_origin(ufunc)
    writes(a)


# NumPy's other functions of each element


@declare("numpy", "clip")
def _clip(a, a_min=None, a_max=None, out=None, *, min=None, max=None, dtype=None, casting="same_kind"):
    limits = a_min, a_max, min, max
    return elementwise(chosen(dtype, promoted(dtype_of(a), *limits)), a, *limits)


@declare("ndarray", "clip")
def _clip_method(a, min=None, max=None, out=None, *, dtype=None, casting="same_kind"):
    return _clip(a, min, max, dtype=dtype)


@declare("numpy", "around")
@declare("numpy ndarray", "round")
def _round(a, decimals=0, out=None):
    """Some releases give an array of integers back as it is."""
    if dtype_of(a) == B1:
        return elementwise(F2, a)
    result = elementwise(a, a) if dtype_of(a).kind == "f" else value(a, ndim(a), "?")
    return shared(result, a) if dtype_of(a).kind in "iu" else result


@declare("numpy", "nan_to_num")
def _nan_to_num(x, copy=True, nan=0.0, posinf=None, neginf=None):
    if flag(copy) or not is_array(x):
        return elementwise(x, x)
    writes(x)
    return scalar_if_no_axes(view(x))


@declare("numpy", "real_if_close")
def _real_if_close(a, tol=100):
    return view(a, dtype=either(real(a), dtype_of(a)))


@declare("numpy", "real")
def _real(val):
    if is_python(val):
        return {"b": INT, "i": INT}.get(dtype_of(val).kind, FLOAT)
    return view(val, dtype=real(val)) if is_array(val) or ndim(val) else value(real(val))


@declare("numpy", "imag")
def _imag(val):
    part = _real(val)
    return read_only(part) if isinstance(part, ArrayType) and not is_complex(val) else part


@declare("numpy", "isclose")
def _isclose(a, b, rtol=1e-05, atol=1e-08, equal_nan=False):
    return elementwise(B1, a, b, rtol, atol)


@declare("numpy", "isreal")
def _isreal(x):
    return BOOL if is_python(x) else elementwise(B1, x)


@declare("numpy", "where")
def _where(condition, /, *choices):
    if not choices:
        return (vector(I8),) * ndim(condition)
    return new(promoted(*choices), ndim(condition, *choices), order_of(condition, *choices))


@declare("numpy", "select")
def _select(condlist, choicelist, default=0):
    return new(promoted(*items(choicelist), default), ndim(*items(condlist), *items(choicelist), default))


@declare("numpy", "piecewise")
def _piecewise(x, condlist, funclist):
    for function in filter(callable, funclist if isinstance(funclist, tuple | list) else ()):
        call_back(function, vector(x))
    return like(x)


in_numpy = functools.partial(declare, "numpy")
in_numpy("allclose", lambda a, b, rtol=1e-05, atol=1e-08, equal_nan=False: BOOL)
in_numpy("array_equal", lambda a1, a2, equal_nan=False: BOOL)
in_numpy("array_equiv", lambda a1, a2: BOOL)
in_numpy("angle", lambda z, deg=False: elementwise(loop(np.arctan2, 0, real(z))[0], z))
in_numpy("fix", lambda x, out=None: elementwise(loop(np.ceil, dtype_of(x))[0], x))
in_numpy("i0", lambda x: like(x, inexact(x)))
in_numpy("sinc", lambda x: elementwise(inexact(x), x))
in_numpy("iscomplex", lambda x: value(B1, ndim(x), "?"))
in_numpy("isneginf isposinf", lambda x, out=None: elementwise(B1, x))
declare("ndarray", "conj conjugate", lambda a: elementwise(a, a) if is_complex(a) else view(a))


def _turning_complex(ufunc):
    """Outside the real function's domain, `np.emath` converts to complex first. Integers of 16 bits go to complex64."""

    def widened(x):
        dtype = dtype_of(x)
        return either(dtype, C8 if dtype.char in "bBhHfF" else C16)

    def declaration(x):
        return elementwise(loop(ufunc, widened(x))[0], x)

    def power(x, p):
        exponent = either(dtype_of(p), inexact(p))
        return elementwise(loop(np.power, widened(x), exponent)[0], x, p)

    return power if ufunc is np.power else declaration


for _name in "arccos", "arcsin", "arctanh", "log", "log10", "log2", "sqrt", "power":
    declare("numpy.emath", _name, _turning_complex(getattr(np, _name)))


@declare("numpy.emath", "logn")
def _logn(n, x):
    return call(np.divide, *map(_turning_complex(np.log), (x, n)))
