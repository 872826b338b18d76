"""`np.einsum`, as diagonals, sums and matrix products, taking the operands from left to right."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from anfray.frontend.arranging import Ranks, distances, following, voted
from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.layouts import lengths_may_decide
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import as_array
from anfray.frontend.library.numpy.common import ALL, are_equal, flag, laid_out
from anfray.frontend.library.numpy.linalg import contract
from anfray.frontend.library.numpy.matrices import diagonal_of
from anfray.frontend.library.numpy.reductions import reduce
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.types import array_type_of, dtype_of
from anfray.ir.terms import Term
from anfray.ir.types import array_type, result_order

Label = str | int  # A letter, or one of the axes under "...", counted from the end.
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class Factor(NamedTuple):
    array: Term
    labels: tuple[Label, ...]


def _labels(term: str, axes: int | None, broadcast: int = 0) -> tuple[Label, ...]:
    """Of an operand with so many axes, or of the result. NumPy itself reports what is wrong with a bad term."""
    if not (match := _TERM.fullmatch(term)):
        raise NoRule
    before, dots, after = match.groups()
    unnamed = broadcast if axes is None else axes - len(before) - len(after)
    if unnamed < 0 or (unnamed and not dots):
        raise NoRule
    return (*before, *range(-unnamed, 0), *after)


def _parse(subscripts: str, arrays: Sequence[Term]) -> tuple[list[Factor], tuple[Label, ...]]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(arrays):
        raise NoRule
    factors = [Factor(array, _labels(term, array.ndim)) for array, term in zip(arrays, terms, strict=True)]
    uses = Counter(label for factor in factors for label in factor.labels)
    if not arrow:
        output = "..." + "".join(sorted(label for label, n in uses.items() if n == 1 and isinstance(label, str)))
    result = _labels(output, None, sum(isinstance(label, int) for label in uses))
    if len(set(result)) < len(result) or not uses.keys() >= set(result):
        raise NoRule
    return factors, result


def _without_repeats(b: Builder, factor: Factor) -> Factor:
    array, labels = factor
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            dims = array.dim(first), array.dim(second)
            message = f"dimensions in operand for collapsing index '{label}' don't match ({{}} != {{}})"
            b.check(dims[0] == dims[1], ValueError, message, *dims)
            others = (each for axis, each in enumerate(labels) if axis not in (first, second))
            return _without_repeats(b, Factor(diagonal_of(b, array, first, second), (*others, label)))
    return factor


def _aligned(b: Builder, factor: Factor, labels: Sequence[Label]) -> Term:
    """With an axis for each label, of length 1 where the factor has none."""
    ordered = factor.array.transpose([factor.labels.index(x) for x in labels if x in factor.labels])
    return ordered.view([ALL if label in factor.labels else None for label in labels])


def _summed(b: Builder, factor: Factor, needed: Collection[Label]) -> Factor:
    axes = tuple(axis for axis, label in enumerate(factor.labels) if label not in needed)
    if not axes:
        return factor
    total = reduce(b, np.add, factor.array, axes, dtype_of(factor.array))
    return Factor(as_array(b, total), tuple(label for label in factor.labels if label in needed))


def _product(b: Builder, x: Factor, y: Factor, needed: Collection[Label]) -> Factor:
    x, y = _summed(b, x, {*needed, *y.labels}), _summed(b, y, {*needed, *x.labels})
    batch = [label for label in x.labels if label in y.labels and label in needed]
    summed = [label for label in x.labels if label not in needed]
    rows, columns = ([label for label in p.labels if label not in q.labels] for p, q in ((x, y), (y, x)))
    kept = (*batch, *rows, *columns)

    def by_broadcasting() -> Term:
        labels = (*kept, *summed)
        terms = _aligned(b, x, labels) * _aligned(b, y, labels)
        return _summed(b, Factor(as_array(b, terms), labels), kept).array

    if not summed or not (rows or columns):
        return Factor(by_broadcasting(), kept)
    left, right = _aligned(b, x, [*batch, *summed, *rows]), _aligned(b, y, [*batch, *summed, *columns])
    axes = range(len(batch), len(batch) + len(summed))
    # A summed axis of length 1 broadcasts too, which a matrix product cannot do.
    is_aligned = are_equal(map(left.dim, axes), map(right.dim, axes))
    by_matrices = functools.partial(contract, b, left, right, axes, axes, len(batch))
    product = branch(b, is_aligned, by_matrices, lambda: laid_out(b, by_broadcasting()))
    return Factor(product, kept)


def _laid_out_by(b: Builder, product: Value, factors: Sequence[Factor], result: Sequence[Label]) -> Value:
    """NumPy orders all the labels by the operands' strides."""
    labels = [*result, *sorted({label for factor in factors for label in factor.labels} - set(result), key=str)]
    types = []
    for array, own in factors:
        type_ = array_type_of(array)
        shape = [type_.shape[own.index(label)] if label in own else 1 for label in labels]
        order, repeated = ([labels.index(own[axis]) for axis in axes] for axes in (type_.order, type_.repeated))
        types.append(array_type(type_.dtype, shape, order, repeated=repeated))

    def ranks() -> Ranks:
        by_label = [dict(zip(own, distances(b, array), strict=True)) for array, own in factors]
        return voted([[each.get(label, 0) for label in labels] for each in by_label])[: len(result)]

    usual = laid_out(b, product, [axis for axis in result_order(len(labels), types) if axis < len(result)])
    return following(b, usual, [factor.array for factor in factors], ranks, is_a_guess=lengths_may_decide(types))


@rule(np.einsum)
def _einsum(b: Builder, subscripts: Value, /, *operands: Value, optimize: Value = False) -> Value:
    if not isinstance(subscripts, str):
        raise NoRule
    factors, result = _parse(subscripts, [as_array(b, operand) for operand in operands])
    if flag(b, optimize, "optimize") and not result:
        raise NoRule  # A scalar or an array of no axes, depending on the route that NumPy picks.
    dtype = numeric.result_dtype(b, *(factor.array for factor in factors))
    factors = [_without_repeats(b, Factor(numeric.to_dtype(b, array, dtype), labels)) for array, labels in factors]
    if len(factors) == 1 and len(factors[0].labels) == len(result):
        return numeric.unwrap(b, _aligned(b, factors[0], result))
    total, *remaining = factors
    while remaining:
        factor, *remaining = remaining
        total = _product(b, total, factor, {*result, *(label for later in remaining for label in later.labels)})
    ordered = numeric.unwrap(b, _aligned(b, _summed(b, total, result), result))
    return _laid_out_by(b, ordered, factors, result)
