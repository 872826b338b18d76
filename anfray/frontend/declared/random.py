"""Random generators and their methods. Every call writes the generators that it is given."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools

import numpy as np

from anfray.boundary.draws import CONTINUOUS, DISCRETE
from anfray.frontend.declared.arguments import Unknown, chosen, items, known, ndim, rank, writes
from anfray.frontend.declared.results import F8, I8, common, like, new, new_unless_empty, value, vector
from anfray.frontend.declared.table import declare, with_parameters
from anfray.ir.types import FLOAT, INT, SCALAR_TYPES, ObjectType, array_type

in_both = functools.partial(declare, "Generator RandomState")
in_new, in_legacy = functools.partial(declare, "Generator"), functools.partial(declare, "RandomState")
_MOST_KNOWN = 1 << 12  # Knowing a longer axis would gain nothing.

for _name in "MT19937", "PCG64", "PCG64DXSM", "SFC64", "RandomState":
    declare("numpy.random", _name, functools.partial(lambda name, seed=None: _made(name), _name))
declare("numpy.random", "Philox", lambda seed=None, counter=None, key=None: _made("Philox"))
declare("numpy.random", "default_rng", lambda seed=None: _made("Generator"))
declare("numpy.random", "Generator", lambda bit_generator: _made("Generator"))
declare("numpy.random", "SeedSequence", lambda entropy=None, *, spawn_key=(), pool_size=4: _made("SeedSequence"))
declare("Generator BitGenerator SeedSequence", "spawn", lambda owner, n_children: [owner.type] * known(n_children))
declare("BitGenerator", "jumped", lambda owner, jumps=1: owner.type)
declare("BitGenerator", "advance", lambda owner, delta: owner.type)
in_legacy("seed", lambda generator, seed=None: None)


def _made(name):
    return ObjectType(getattr(np.random, name))


def _drawn(single, size, *parameters, dtype=None):
    """One Python number if no argument has axes and no size is given, else an array."""
    if size is None and not ndim(*parameters):
        return single
    drawn = new(chosen(dtype, single), ndim(*parameters) if size is None else rank(size))
    return _with_shape(drawn, _common_shape(parameters) if size is None else size)


def _common_shape(parameters):
    """If the arrays among them have one shape, and there is no other sequence."""
    shapes = {getattr(x.type, "shape", None) if isinstance(x, Unknown) else None for x in parameters if ndim(x)}
    return shapes.pop() if len(shapes) == 1 else None


def _with_shape(drawn, size):
    """Known lengths go into the type, so that work on a few numbers is unrolled."""
    lengths = size if isinstance(size, tuple | list) else [size]
    if len(lengths) != drawn.ndim:
        return drawn
    return array_type(drawn.dtype, [x if type(x) is int and 0 <= x <= _MOST_KNOWN else None for x in lengths])


def _distribution(single, parameters):
    """All of its parameters broadcast, and `size` follows them."""
    names = parameters.replace("|", "").split()
    listed = f"generator {parameters} {'' if '|' in parameters else '|'} size"
    return with_parameters(listed, lambda given: _drawn(single, given["size"], *map(given.get, names)))


for _single, _family in (FLOAT, CONTINUOUS), (INT, DISCRETE):
    for _names, _parameters in _family.items():
        in_both(_names, _distribution(_single, _parameters))
in_legacy("random random_sample standard_normal standard_exponential", _distribution(FLOAT, ""))
in_legacy("standard_gamma", _distribution(FLOAT, "shape"))
in_legacy("rand randn", lambda generator, *args: _drawn(FLOAT, args or None))
in_new("random standard_normal", lambda generator, size=None, dtype=None, out=None: _drawn(FLOAT, size, dtype=dtype))


@in_new("standard_exponential")
def _standard_exponential(generator, size=None, dtype=None, method="zig", out=None):
    return _drawn(FLOAT, size, dtype=dtype)


@in_new("standard_gamma")
def _standard_gamma(generator, shape, size=None, dtype=None, out=None):
    return _drawn(FLOAT, size, shape, dtype=dtype)


@in_new("integers")
def _integers(generator, low, high=None, size=None, dtype=np.int64, endpoint=False):
    """Python's `int` and `bool` as dtypes give Python's numbers. The bounds may not fit in 64 bits."""
    single = SCALAR_TYPES[dtype] if dtype is int or dtype is bool else value(chosen(dtype))
    return _drawn(single, size, *(bound for bound in (low, high) if type(bound) is not int))


@in_legacy("randint")
def _randint(generator, low, high=None, size=None, dtype=int):
    return _integers(generator, low, high, size, dtype)


@in_new("choice")
def _choice(generator, a, size=None, replace=True, p=None, axis=0, shuffle=True):
    if not ndim(a):
        return _drawn(INT, size)
    chosen_items = (value if size is None else new)(a, ndim(a) - 1 + (0 if size is None else rank(size)))
    return chosen_items if size is None or ndim(a) > 1 else _with_shape(chosen_items, size)


in_legacy("choice", lambda generator, a, size=None, replace=True, p=None: _choice(generator, a, size))


def _vectors(dtype, size, *parameters):
    return new(dtype, 1 + (ndim(*parameters) if size is None else rank(size)))


@in_both("multivariate_normal")
def _multivariate_normal(generator, mean, cov, size=None, check_valid="warn", tol=1e-08, *, method="svd"):
    return _vectors(F8, size)


@in_new("multivariate_hypergeometric")
def _multivariate_hypergeometric(generator, colors, nsample, size=None, method="marginals"):
    return _vectors(I8, size)


@in_both("permutation")
def _permutation(generator, x, axis=0):
    return new_unless_empty(like(x, order="?"), x) if ndim(x) else _with_shape(vector(common(x, I8)), x)


in_both("dirichlet", lambda generator, alpha, size=None: _vectors(F8, size))
in_legacy("multinomial", lambda generator, n, pvals, size=None: _vectors(I8, size))
in_new("multinomial", lambda generator, n, pvals, size=None: _vectors(I8, size, n, *items(pvals)))
in_both("shuffle", lambda generator, x, axis=0: writes(x))
in_new("permuted", lambda generator, x, *, axis=None, out=None: like(x))
