"""How the installed NumPy and Python behave, wherever the supported releases differ.

Each answer comes from trying the library, since a change may be carried back to a patch release. The numbers in the
comments are only for finding it in the release notes. For releases later than those tested, see
`frontend/library/probes.py`.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


def _outcome(attempt: Callable[[], Any]) -> Any:
    """Or None if it raises."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return attempt()
        except (TypeError, ValueError, OverflowError):
            return None


def _holds(attempt: Callable[[], Any]) -> Callable[[], bool]:
    """Tried once, when a program first needs it. An attempt that raises does not hold."""
    return functools.cache(lambda: bool(_outcome(attempt)))


# Until NumPy 2.2.
empty_arrays_are_false = _holds(lambda: not np.zeros(0))

# Until 2.3.
bools_are_indices = _holds(lambda: operator.index(np.True_))  # type: ignore[arg-type]
counts_in_python_ints = _holds(lambda: not hasattr(np.count_nonzero([0]), "dtype"))

# From 2.3.
power_takes_roots = _holds(lambda: np.isnan(np.power(np.full(2, -np.inf), 0.5)).all())
empty_norms_are_zero = _holds(lambda: np.linalg.norm(np.zeros(0), np.inf) == 0)
take_along_axis_has_a_default = _holds(lambda: np.take_along_axis(np.ones(1), np.zeros(1, int)))

# Until 2.4.
single_elements_are_scalars = _holds(lambda: float(np.ones(1)))

# From 2.4.
round_copies_integers = _holds(lambda: (ones := np.ones(1, int)).round() is not ones)
size_takes_several_axes = _holds(lambda: np.size(np.ones(1), (0,)))

# Until 2.5.
at_writes_read_only_arrays = _holds(lambda: [np.add.at(np.frombuffer(bytes(bytearray(8))), [0], 0)])  # type: ignore[func-returns-value]
where_wraps_python_ints = _holds(lambda: np.where(True, 300, np.int8(0)))
cross_takes_two_components = _holds(lambda: np.cross([1, 0], [0, 1]))

# Until 2.6.
at_wraps_python_ints = _holds(lambda: [np.add.at(np.zeros(1, np.int8), [0], 300)])  # type: ignore[func-returns-value]

# From 2.5.
dot_ignores_an_empty_first_sequence = _holds(lambda: np.dot((), np.zeros(0, int)).dtype == int)
interp_needs_no_knots_for_no_points = _holds(lambda: np.interp([], [], []).size == 0)

# From 2.6.
outer_has_weak_scalars = _holds(lambda: np.add.outer(np.ones(1, np.int8), 1).dtype == np.int8)
linspace_spans_equal_infinities = _holds(lambda: np.linspace(np.inf, np.inf, 2)[0] == np.inf)
complex_zero_has_an_infinite_reciprocal = _holds(lambda: np.isinf(np.reciprocal(np.zeros(1, complex))))

# From Python 3.12.
sum_compensates_floats = _holds(lambda: sum([1e100, 1.0, -1e100]))

# From Python 3.14.
sum_compensates_all_numbers = _holds(lambda: sum([1e100j, 1j, -1e100j]))
complex_arithmetic_is_c99 = _holds(lambda: operator.mul(complex(math.inf, 1), 2.0).imag == 2)


class Shortcut(NamedTuple):
    """For this exponent, `array ** exponent` is the ufunc of the array alone, or else `np.power`, in this dtype."""

    exponent: float
    ufunc: np.ufunc
    dtype: np.dtype[Any]


_SHORTCUTS: dict[float, np.ufunc] = {2: np.square, -1: np.reciprocal, 0.5: np.sqrt, 1: np.positive, 0: np.power}
_WORTH_TAKING = ((int, 2), (int, -1), (float, 2), (float, 0.5))  # They are quicker, even where they change nothing.


@functools.cache
def power_shortcuts(dtype: np.dtype[Any], exponent_class: type) -> tuple[Shortcut, ...]:
    """Before NumPy 2.3 there are more of them, and NumPy's scalars take them too, and so do not promote."""
    extremes = {"f": [-math.inf, -0.0], "c": [complex(math.inf, 1), 0]}
    sample = np.array(extremes.get(dtype.kind, [1, 1]), dtype)

    def shortcut(number: float, ufunc: np.ufunc) -> Shortcut | None:
        if (exponent := exponent_class(number)) != number:
            return None
        result, plain = sample**exponent, np.power(sample, exponent)
        is_plain = (result.dtype, result.tobytes()) == (plain.dtype, plain.tobytes())
        is_worthwhile = (exponent_class, number) in _WORTH_TAKING and result.dtype == dtype
        return Shortcut(number, ufunc, result.dtype) if is_worthwhile or not is_plain else None

    return tuple(filter(None, (_outcome(functools.partial(shortcut, *each)) for each in _SHORTCUTS.items())))


@functools.cache
def is_at_least(library: str, release: str) -> bool:
    """For declarations, which must not run what they declare. The library must have been imported."""
    installed = sys.modules[library].__version__.split(".")[:2]
    return list(map(int, installed)) >= list(map(int, release.split(".")))
