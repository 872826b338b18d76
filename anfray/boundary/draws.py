"""Which library calls are random draws that the CPU makes natively, and what their arguments mean.

The cost model and the CPU's writers both ask here. A saved program may hold any call, so every type is checked.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anfray.boundary.callbacks import PythonCall
from anfray.boundary.classes import is_generator_class
from anfray.boundary.reconstruct import FromValues
from anfray.boundary.structure import Compound, Fixed
from anfray.ir.types import SCALAR_TYPES, ArrayType, DType, Numeric, ObjectType, ScalarType, Type

_F4, _F8, _I8 = map(np.dtype, ("f4", "f8", "i8"))

# NumPy's distributions whose parameters all broadcast. `size` follows them, and those after a "|" may be left out.
CONTINUOUS = {
    "standard_cauchy": "",
    "beta": "a b",
    "chisquare standard_t": "df",
    "exponential rayleigh": "| scale",
    "f": "dfnum dfden",
    "gamma": "shape | scale",
    "gumbel laplace logistic normal": "| loc scale",
    "lognormal": "| mean sigma",
    "noncentral_chisquare": "df nonc",
    "noncentral_f": "dfnum dfden nonc",
    "pareto power weibull": "a",
    "triangular": "left mode right",
    "uniform": "| low high",
    "vonmises": "mu kappa",
    "wald": "mean scale",
}
DISCRETE = {
    "binomial negative_binomial": "n p",
    "geometric logseries": "p",
    "hypergeometric": "ngood nbad nsample",
    "poisson": "| lam",
    "zipf": "a",
}
_DEFAULTS = {"loc": 0.0, "mean": 0.0, "low": 0.0, "scale": 1.0, "sigma": 1.0, "high": 1.0, "lam": 1.0}
_COUNTS = {"binomial": ("n",), "hypergeometric": ("ngood", "nbad", "nsample")}  # The parameters that are integers.
# RandomState has old algorithms of its own for these, which nothing here repeats.
_ONLY_OF_GENERATOR = ("hypergeometric", "logseries", "noncentral_chisquare", "noncentral_f", "vonmises", "zipf")


class Input(NamedTuple):
    """One of the step's operands. Other arguments are known values."""

    position: int
    type: Type


class Draw(NamedTuple):
    method: str
    dtype: DType | None  # Of its result, if it has one.
    operands: tuple[Any, ...] = ()
    size: tuple[Any, ...] | None = None
    option: bool = False  # `endpoint` for integers, and `replace` for choices.

    @property
    def ndim(self) -> int:
        if self.size is not None or self.method == "choice":
            return len(self.size or ())
        return 1 if self.method == "permutation" else max((numeric_type(x).ndim for x in self.operands), default=0)


class NativeDraw(NamedTuple):
    cls: type
    generator: int  # Its position among the operands.
    draw: Draw


class _Uncovered(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _Uncovered


def numeric_type(value: Any) -> Numeric:
    found = value.type if type(value) is Input else SCALAR_TYPES.get(type(value))
    if not isinstance(found, ScalarType | ArrayType):
        raise _Uncovered
    return found


def _real(value: Any) -> Any:
    """A number or an array."""
    dtype = numeric_type(value).dtype
    _require((dtype.kind in "iu" or dtype in (_F4, _F8)) and (type(value) is not int or abs(value) < 2**63))
    return value


def _counts(value: Any) -> Any:
    _require(np.can_cast(numeric_type(_real(value)).dtype, _I8))
    return value


def _integer(value: Any) -> Any:
    """A scalar, which may need 65 bits."""
    type_ = numeric_type(value)
    _require(isinstance(type_, ScalarType) and type_.dtype.kind in "iu")
    _require(type(value) is not int or abs(value) <= 2**64)
    return value


def _index(value: Any) -> Any:
    return _counts(_integer(value))


def _size(size: Any) -> tuple[Any, ...] | None:
    return None if size is None else tuple(map(_index, size if type(size) is tuple else (size,)))


def _dtype(given: Any) -> DType:
    _require(isinstance(given, type | np.dtype) or (type(given) is str and given.isalnum()))
    dtype: DType = np.dtype(given)
    _require(dtype.isnative)
    return dtype


def _flag(given: Any) -> bool:
    _require(type(given) is bool)
    return bool(given)


def _population(given: Any) -> DType:
    """The dtype of the items of a vector, or of the range that a number stands for."""
    type_ = numeric_type(given)
    if not type_.ndim:
        _index(given)
    _require(type_.ndim <= 1)
    return type_.dtype if type_.ndim else _I8


# Each of these has the parameters of the method that it describes.


def _distribution(method: str, dtype: DType, parameters: str) -> Callable[..., Draw]:
    required, _, optional = (part.split() for part in parameters.partition("|"))
    defaults = dict.fromkeys(required, inspect.Parameter.empty) | {name: _DEFAULTS[name] for name in optional}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(n, kind, default=x) for n, x in (defaults | {"size": None}).items()]
    )

    def describe(*args: Any, **kwargs: Any) -> Draw:
        given = defaults | {"size": None} | signature.bind(*args, **kwargs).arguments
        operands = ((_counts if name in _COUNTS.get(method, ()) else _real)(given[name]) for name in defaults)
        return Draw(method, dtype, tuple(operands), _size(given["size"]))

    return describe


def _standard(method: str, /, size: Any = None, dtype: Any = _F8) -> Draw:
    _require(_dtype(dtype) in (_F4, _F8))
    # A single number is a Python float whatever the dtype, so the precision is a matter of the method.
    name = method if _dtype(dtype) == _F8 else f"{method}_f"
    return Draw(name, _F8 if size is None else _dtype(dtype), (), _size(size))


def _integers(low: Any, high: Any = None, size: Any = None, dtype: Any = _I8, endpoint: Any = False) -> Draw:
    _require(_dtype(dtype).kind in "biu")
    bounds = (0, low) if high is None else (low, high)
    return Draw("integers", _dtype(dtype), tuple(map(_integer, bounds)), _size(size), _flag(endpoint))


def _choice(a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Draw:
    dtype = _population(a)
    _require(p is None or (_flag(replace) and (numeric_type(p).dtype, numeric_type(p).ndim) == (_F8, 1)))
    _require(
        _size(size) != () and (size is not None or (_flag(replace) and (dtype.kind in "biu" or dtype in (_F4, _F8))))
    )
    return Draw("choice", dtype, (a, p), _size(size), _flag(replace))


def _shuffle(x: Any) -> Draw:
    type_ = numeric_type(x)
    _require(isinstance(type_, ArrayType) and type_.ndim and type_.writable and not type_.repeated)
    return Draw("shuffle", None, (x,))


def _gauss(mu: Any, sigma: Any) -> Draw:
    _require(type(mu) is type(sigma) is float)
    return Draw("gauss", _F8, (mu, sigma))


_OF_NUMPY: dict[str, Callable[..., Draw]] = {
    method: _distribution(method, dtype, parameters)
    for dtype, family in ((_F8, CONTINUOUS), (_I8, DISCRETE))
    for methods, parameters in family.items()
    for method in methods.split()
}
_OF_NUMPY |= {
    "standard_gamma": _distribution("standard_gamma", _F8, "shape"),
    "choice": _choice,
    "shuffle": _shuffle,
    "permutation": lambda x: Draw("permutation", _population(x), (x,)),
}
_OF_PYTHON: dict[str, Callable[..., Draw]] = {
    "random": lambda: Draw("random", _F8),
    "getrandbits": lambda k, /: Draw("getrandbits", _I8, (_index(k),)),
    "randint": lambda a, b: Draw("randint", _I8, (_index(a), _index(b))),
    "randrange": lambda start, stop, step=1: Draw("randrange", _I8, tuple(map(_index, (start, stop, step)))),
    "gauss": _gauss,
}
_STANDARD = ("random", "standard_normal", "standard_exponential")
_METHODS: dict[str, dict[str, Callable[..., Draw]]] = {
    "Generator": {
        **_OF_NUMPY,
        "integers": _integers,
        **{name: functools.partial(_standard, name) for name in _STANDARD},
    },
    "RandomState": {
        **{name: describe for name, describe in _OF_NUMPY.items() if name not in _ONLY_OF_GENERATOR},
        **{name: _distribution(name, _F8, "") for name in _STANDARD},
        "random_sample": _distribution("random", _F8, ""),
        "rand": lambda *size: _standard("random", size or None),
        "randn": lambda *size: _standard("standard_normal", size or None),
        "randint": lambda low, high=None, size=None, dtype=_I8: _integers(low, high, size, dtype),
    },
    "Random": _OF_PYTHON,
}


def _argument(described: Any, types: Sequence[Type]) -> Any:
    if type(described) is FromValues:
        return Input(described.position, types[described.position])
    if type(described) is Compound and described.cls is tuple:
        return tuple(_argument(item, types) for item in described.items)
    _require(type(described) is Fixed)
    return described.value


def _is_result(forms: Sequence[Any], draw: Draw) -> bool:
    if draw.dtype is None:
        return forms == (Fixed(None),)
    is_array = draw.size is not None or draw.ndim > 0
    if len(forms) != 1 or not isinstance(form := forms[0], ArrayType if is_array else ScalarType):
        return False
    is_plain = isinstance(form, ScalarType) or (form.order == tuple(range(draw.ndim)) and not form.repeated)
    return is_plain and form.dtype == draw.dtype


def native_draw(call: object, types: Sequence[Type]) -> NativeDraw | None:
    """`types` are those of the step's operands."""
    if not isinstance(call, PythonCall) or type(call.function) is not functools.partial:
        return None
    if call.function.args[-1:] != (method := call.name.rpartition(".")[2],):  # As a call of a method has it.
        return None
    try:
        (owner, *args), keywords = _argument(call.arguments, types)
        _require(type(owner) is Input and isinstance(owner.type, ObjectType) and is_generator_class(owner.type.cls))
        cls = owner.type.cls
        draw = _METHODS[cls.__name__][method](*args, **dict(keywords))
    except (_Uncovered, KeyError, TypeError, ValueError):  # Another method, or arguments that do not fit this one.
        return None
    return NativeDraw(cls, owner.position, draw) if _is_result(call.forms, draw) else None
