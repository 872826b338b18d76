"""Compares each of `library_cases` by itself with differences and with JAX, in both precisions and to second order.

It takes too long for the suite. From `tests/`: PYTHONPATH=.:gradients python -m every_rule [GROUP or CASE ...]
"""

import contextlib
import re
import sys
import types
import warnings

import jax.scipy.fft
import jax.scipy.integrate
import jax.scipy.signal
import jax.scipy.stats
import numpy as np
from differences import differences, weighted
from library_cases import GROUPS, SCOPE, cases_in, operands
from numpy_functions.against_numpy import define

import anfray as af

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

# These read one triangle, and JAX's the mean of both unless they are told not to.
TRIANGULAR = {
    "eigh": lambda a, uplo="L": jax.numpy.linalg.eigh(mirrored(a, uplo == "L")),
    "eigvalsh": lambda a, uplo="L": jax.numpy.linalg.eigvalsh(mirrored(a, uplo == "L")),
}
OF_JAX = SCOPE | {"np": jax.numpy, "scipy": jax.scipy, "sl": jax.scipy.linalg, "sf": jax.scipy.special}
OF_JAX |= {"st": jax.scipy.stats, "la": types.SimpleNamespace(**(vars(jax.numpy.linalg) | TRIANGULAR))}

# JAX leaves out how LAPACK turns a complex vector, and takes the mean of a matrix and its transpose.
OTHERWISE_IN_JAX = re.compile(r"eigh\(a \+ 1j|\(a, .*(hermitian|assume_a)|sl\.eigh\(a\)|, u, a\)")


def mirrored(a, lower):
    xp = jax.numpy
    beside = xp.tril(a, -1) if lower else xp.triu(a, 1)
    return beside + beside.conj().mT + a.real * xp.eye(a.shape[-1])


def weighted_by_jax(value):
    if isinstance(value, tuple | list):
        return sum(weighted_by_jax(item) * (1 + position / 7) for position, item in enumerate(value))
    flat = jax.numpy.ravel(value)
    weights = np.cos(np.arange(len(flat)))
    return flat.real @ weights + flat.imag @ (weights + 2) if flat.dtype.kind in "fc" else 0.0


def flat(parts):
    return np.concatenate([np.ravel(part) for part in parts])


def faults_of(case):
    """And whether JAX could be compared."""
    names = [name for name in operands() if name in compile(case, "", "eval").co_names]
    args, singles = ([operands(dtype)[name] for name in names] for dtype in (np.float64, np.float32))
    every, source = tuple(range(len(names))), f"def f({', '.join(names)}):\n    return weighted({case})"
    loss, theirs = define(source, weighted=weighted, **SCOPE), define(source, weighted=weighted_by_jax, **OF_JAX)

    def of_gradient(*args):
        return weighted(af.grad(loss, every)(*args))

    def ours(function, args, backend="reference"):
        return flat(af.grad(af.jit(function, backend=backend), every)(*args))

    def by_differences(function):
        return flat([differences(function, args, position, 1e-5) for position in every])

    def of_jaxs_gradient(*args):
        return weighted_by_jax(jax.grad(theirs, every)(*args))

    first, second = ours(loss, args), ours(of_gradient, args)
    pairs = {
        "differences": (first, by_differences(loss), 1e-6),
        "native": (ours(loss, args, "native"), first, 1e-9),
        "float32": (ours(loss, singles), first, 2e-4),
    }
    if "tied" not in case or np.isfinite(second).all():
        pairs["second differences"] = second, by_differences(af.jit(of_gradient, backend="reference")), 1e-5
    peers = {"JAX": (first, theirs)} | ({} if "tied" in case else {"JAX's second": (second, of_jaxs_gradient)})
    with contextlib.suppress(AttributeError, NotImplementedError, TypeError, ValueError):  # JAX lacks the rule.
        for name, (found, function) in {} if OTHERWISE_IN_JAX.search(case) else peers.items():
            if np.isfinite(wanted := flat(jax.jit(jax.grad(function, every))(*args))).all():
                pairs[name] = found, wanted, 1e-8
    errors = {name: abs(x - y).max() / max(abs(y).max(), 1) for name, (x, y, _) in pairs.items()}
    return {name: f"{error:.1e}" for name, error in errors.items() if not error <= pairs[name][2]}, "JAX" in pairs


def main(groups):
    failed = 0
    for case in (case for group in groups for case in (cases_in(group) if group in GROUPS else [group])):
        try:
            with warnings.catch_warnings(action="ignore"):
                faults, has_peer = faults_of(case)
        except Exception as error:
            faults, has_peer = repr(error), False
        failed += bool(faults)
        print("FAILED" if faults else "ok", "with JAX" if has_peer else "alone", case, faults or "", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or GROUPS))
