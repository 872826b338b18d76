"""NumPy's rules for the order of a result's axes, on strides that only the run time knows. `layouts` says when."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from anfray.frontend.layouts import Result, has_an_order, is_unusual
from anfray.ir.nodes import Apply, is_apply
from anfray.ir.operation import Operation
from anfray.ir.terms import Int, Term, select
from anfray.ir.types import ArrayType
from anfray.ops import arrays, elementwise, linalg, reductions, searching, solvers, views

if TYPE_CHECKING:
    from anfray.frontend.builder import Builder

Ranks: TypeAlias = list[Int]  # One for each axis. The higher it is, the slower the axis.


def following(
    b: Builder,
    fresh: Any,
    sources: Sequence[Term],
    ranks: Callable[[], Ranks],
    *,
    is_a_guess: bool = False,
    is_by_a_rule: bool = True,
) -> Any:
    """A new array whose order follows from that of `sources`: by its type, or where that is in doubt by `ranks`."""
    if not isinstance(fresh, Term) or not has_an_order(fresh.type):
        return fresh

    def arranged(**attrs: Any) -> Term:
        with b.placed(None):
            found = ranks()
        return b.emit(arrays.arrange, fresh, *found, **attrs)

    if b.site in b.guesses.arranged:
        return arranged()
    result = arranged(if_needed=True) if is_by_a_rule and b.site in b.guesses.arranged_if_needed else fresh
    b.layouts.results[result.node].append(Result(b.site, [x.node for x in sources], is_by_a_rule, is_a_guess))
    return result


def in_order_of(b: Builder, fresh: Any, source: Any) -> Any:
    """A new array that has the `copy_order` of `source`, which is what `order="K"` gives."""
    return following(b, fresh, [source], lambda: distances(b, source))


def in_fortran_order_if(b: Builder, fresh: Any, source: Term) -> Any:
    """A new array that has Fortran's order if `source` is Fortran-contiguous, and otherwise C's."""
    axes = range(source.ndim)

    def ranks() -> Ranks:
        direction = select(is_dense(b, source, axes[::-1]), -1, select(is_dense(b, source, axes), 1, -1))
        return [direction * axis for axis in axes]

    # An axis of length 1, or a slice that takes all, can make it contiguous after all.
    return following(b, fresh, [source], ranks, is_a_guess=is_unusual(source.type) and None in source.type.shape)


def is_dense(b: Builder, array: Term, fastest_first: Sequence[int]) -> Any:
    steps, dims = _strides(b, array), [array.dim(axis) for axis in fastest_first]
    wanted = itertools.accumulate([array.dtype.itemsize, *dims], operator.mul)
    return _all([(steps[a] == step) | (dim == 1) for a, dim, step in zip(fastest_first, dims, wanted, strict=False)])


def reshapes_in_place(b: Builder, array: Term, dims: Sequence[Int]) -> Any:
    """Whether `reshape` gives a view: wherever an axis does not just go on from the next, a new one begins too."""
    starts = list(itertools.accumulate(dims[::-1], operator.mul))
    tests = []
    count: Int = 1  # Of the elements in the faster axes.
    span: Int = 0  # The stride that would go on from them.
    for dim, stride in zip(array.shape[::-1], _strides(b, array)[::-1], strict=True):
        begins = functools.reduce(operator.or_, [count == start for start in starts], count == 1)
        tests.append((dim == 1) | (stride == span) | begins)
        count, span = count * dim, select(dim == 1, span, stride * dim)
    return _all(tests) | (count == 0)


def like_a_ufunc(b: Builder, fresh: Any, *operands: Term) -> Any:
    return following(b, fresh, operands, lambda: _broadcast(b, fresh.ndim, *operands))


def _strides(b: Builder, array: Term) -> list[Int]:
    """0 for an axis of length 1."""
    return [0 if dim == 1 else b.emit(views.stride, array, axis=axis) for axis, dim in enumerate(array.type.shape)]


def _before_its_cast(b: Builder, array: Term) -> Term:
    """NumPy casts an operand as it goes, so it is the operand itself that decides a result's order."""
    node = array.node
    made = node.args[0] if isinstance(node, Apply) and node.primitive is arrays.arrange else node
    return b.term(made.args[0]) if isinstance(made, Apply) and is_apply(made, elementwise.cast) else array


def distances(b: Builder, array: Term, ndim: int = 0) -> Ranks:
    """The sizes of the strides, once the array is broadcast to so many axes."""
    steps = _strides(b, _before_its_cast(b, array))
    return [*[0] * (ndim - array.ndim), *(select(step < 0, 0 - step, step) for step in steps)]


def _all(tests: Sequence[Any]) -> Any:
    return functools.reduce(operator.and_, tests, True)


def voted(operands: Sequence[Ranks]) -> Ranks:
    """`types.memory_order`, given each operand's distances: an insertion sort that moves places rather than axes."""
    places: dict[int, Int] = {}
    for count, axis in enumerate(reversed(range(len(operands[0])))):
        passes: dict[int, Any] = {}
        barrier: Int = -1
        for other, at in places.items():
            abstains = [(each[axis] == 0) | (each[other] == 0) for each in operands]
            agree = _all([silent | (each[other] > each[axis]) for silent, each in zip(abstains, operands, strict=True)])
            passes[other] = select(_all(abstains), 0, select(agree, 1, 0)) == 1
            barrier = select(agree | (at < barrier), barrier, at)
        place: Int = count
        for other, at in places.items():
            place = select(passes[other] & (at > barrier) & (at < place), at, place)
        places = {other: select(at >= place, at + 1, at) for other, at in places.items()} | {axis: place}
    return [places[axis] for axis in sorted(places)]


def _broadcast(b: Builder, ndim: int, *operands: Term, **attrs: Any) -> Ranks:
    return voted([distances(b, operand, ndim) for operand in operands])


def _joined(b: Builder, ndim: int, *parts: Term, axis: int) -> Ranks:
    """The same sort from the other end, in which a stride of 0 has a say too."""

    def mirrored(part: Term) -> Ranks:
        pairs = zip(part.shape, distances(b, part), strict=True)
        return [select(dim == 1, 0, -1 - distance) for dim, distance in pairs][::-1]

    return [0 - place for place in voted(list(map(mirrored, parts)))[::-1]]


def _reduced(b: Builder, ndim: int, array: Term, *, combine: str, axes: Sequence[int], keepdims: bool) -> Ranks:
    return [rank for axis, rank in enumerate(_broadcast(b, array.ndim, array)) if keepdims or axis not in axes]


def stacked_like(b: Builder, fresh: Any, *operands: Term) -> Any:
    """The axes that number the matrices lie as they do in the operands, and the rest follow in C's order."""
    count = max(operand.ndim for operand in operands) - 2

    def ranks() -> Ranks:
        stack = voted([distances(b, operand, count + 2)[:count] for operand in operands])
        return [*stack, *range(-1, count - fresh.ndim - 1, -1)]

    is_a_guess = any(is_unusual(operand.type) for operand in operands)
    return following(b, fresh, operands, ranks, is_a_guess=is_a_guess) if count > 1 else fresh


_RULES: dict[Operation, Callable[..., Ranks]] = {
    arrays.concatenate: _joined,
    reductions.reduce: _reduced,
    reductions.scan: _broadcast,
    searching.sort: lambda b, ndim, array, axis: distances(b, array),
}
_ON_STACKS = (linalg.matmul, solvers.solve, solvers.inv, solvers.det, solvers.cholesky, solvers.eigvalsh)


def after(b: Builder, result: Term) -> Term:
    """The result of an operation that has just been emitted."""
    node = result.node
    assert isinstance(node, Apply)
    op = cast(Operation, node.primitive)
    rule = _broadcast if op.scalar else _RULES.get(op)
    operands = [b.term(arg) for arg in node.args if isinstance(arg.type, ArrayType)]
    if rule is None:
        return stacked_like(b, result, *operands) if op in _ON_STACKS else result
    ranks = functools.partial(rule, b, result.ndim, *operands, **node.attrs)
    return following(b, result, operands, ranks, is_by_a_rule=False)  # type: ignore[no-any-return]
