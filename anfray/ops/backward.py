"""What the gradient rules of operations are written against.

The *adjoint* of a value, `g` in the rules, is the derivative of the final result by that value. That of a complex value
holds the derivatives by its real and by its imaginary part.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from anfray.ir.builder import GraphBuilder
from anfray.ir.nodes import Apply, Constant, Node
from anfray.ir.operation import Operation
from anfray.ir.terms import Int, Term, where


class BackwardStep(Protocol):
    """One apply of the forward pass, as the backward pass comes to it."""

    node: Apply
    args: list[Node]
    attrs: Mapping[str, Any]
    results: Sequence[Node]  # Of an operation that gives several.

    @property
    def builder(self) -> GraphBuilder: ...

    def value(self, node: Node) -> Term:
        """An argument as the apply read it, or the result as it made it. Only what is asked for is saved."""

    def unchanged(self, node: Node) -> Term:
        """A scalar argument, in its own type."""

    def dim(self, array: Node, axis: int) -> Int: ...

    def dims(self, node: Node) -> list[Int]: ...

    def wants(self, node: Node) -> bool:
        """Whether the gradient depends on this argument's adjoint."""

    def varies(self, node: Node) -> bool:
        """Whether it depends on what the gradient is taken by."""

    def where_absorbed(self) -> Term | None:
        """Where a fixed operand makes the result the same whatever the other is, as a zero does in a product."""

    def may_be_singular(self) -> bool:
        """Whether the operands could be at a point that the operation calls `Singular`."""

    def has_say(self, result: Node | None = None) -> Term:
        """Where a result, whose adjoint was taken, was not dropped. That adjoint may be zero there all the same."""

    def take(self, result: Node | None = None) -> Term | None:
        """The adjoint of the result, or of one of several. It is None if it is certainly zero."""

    def add(self, node: Node, g: Term) -> None:
        """Add to an argument's adjoint. `g` has its shape and dtype."""

    def add_broadcast(self, operand: Node, g: Term, like: Node | None = None, core: int = 0) -> None:
        """Add `g`, summed over wherever the operand was broadcast to the shape of `like`, but for the last axes."""

    def window(self, array: Node) -> Term:
        """An array's adjoint as memory, for rules that change only a part of it."""

    def add_to_window(self, array: Node, g: Term) -> None:
        """Add to the adjoint of what a view shows."""

    def count_down(self, stop: Int, trip: Callable[[Term], object]) -> None:
        """`for index in reversed(range(stop)): trip(index)`."""

    def replaced_if(self, condition: Term, usual: Term, rare: Callable[[], Term]) -> Term:
        """`rare() if condition else usual`, of arrays."""


def from_result(rule: Callable[[BackwardStep, Term], None]) -> Callable[[BackwardStep], None]:
    """For a rule that takes the adjoint of the result, and has nothing to do if that is zero."""

    def reverse(step: BackwardStep) -> None:
        if (g := step.take()) is not None:
            rule(step, g)

    return reverse


class Singular(NamedTuple):
    """Where finite operands have no finite derivative. `test` names what it needs, as a partial derivative does."""

    test: Callable[..., Any]
    zero_of: int | None = None  # The operand, if those are its zeros.


class Partials:
    """The gradient of an operation that treats each element alike: a function for each operand, or None.

    Each names what it needs of `x` and `y` (the operands), `out` (the result) and `g`, and only those are saved. One
    that takes `g` gives the operand's adjoint. Any other gives the partial derivative.

    `absorbing` has, for each operand, the values at which the other has no say in the result. An operation that
    `chooses` drops an operand wherever its rule gives zero.
    """

    def __init__(
        self,
        *rules: Callable[..., Any] | None,
        absorbing: Sequence[tuple[int, ...]] = (),
        singular: Singular | None = None,
        chooses: bool = False,
    ) -> None:
        self.rules, self.absorbing, self.singular, self.chooses = rules, absorbing, singular, chooses

    def __call__(self, step: BackwardStep) -> None:
        if (g := step.take()) is None:
            return
        nodes = dict(zip("xy", step.args, strict=False)) | {"out": step.node}
        values = {name: functools.partial(step.value, node) for name, node in nodes.items()}
        absorbed = step.where_absorbed() if self.absorbing else None
        is_singular = _given(self.singular.test, g, values) if self.singular and step.may_be_singular() else None
        for operand, rule in zip(step.args, self.rules, strict=True):
            if rule is not None and step.wants(operand):
                if is_singular is None:
                    found = _chain(rule, g, values, absorbed)
                else:
                    found = _near_singularity(g, _given(rule, g, values).conj(), absorbed, is_singular, step.has_say())
                step.add_broadcast(operand, found, step.node)

    def where_chosen(self, position: int, one: Term, operand: Callable[[int], Term]) -> Term:
        rule = self.rules[position]
        assert rule is not None
        found: Term = _given(rule, one, {"x": lambda: operand(0), "y": lambda: operand(1)}) != 0
        return found


def both_adjoints(op: Operation, g: Term, x: Term, y: Term) -> list[Any]:
    """Of the operands of one application of a binary ufunc."""
    values = {"x": lambda: x, "y": lambda: y, "out": lambda: g.builder.emit(op, x, y)}
    rules = op.gradient.rules if isinstance(op.gradient, Partials) else (None, None)
    return [0 if rule is None else _chain(rule, g, values) for rule in rules]


def same(g: Term) -> Term:
    return g


@functools.cache
def _needs(rule: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(rule).parameters)


def _given(rule: Callable[..., Any], g: Term, values: Mapping[str, Callable[[], Term]]) -> Term:
    found: Term = rule(*(g if name == "g" else values[name]() for name in _needs(rule)))
    return found


def _chain(
    rule: Callable[..., Any], g: Term, values: Mapping[str, Callable[[], Term]], absorbed: Term | None = None
) -> Term:
    found = _given(rule, g, values)
    return found if "g" in _needs(rule) else scaled(g, found.conj(), absorbed)


# A value that was dropped has a zero adjoint, and no say even where its derivative is infinite or undefined.


def silenced(found: Term, has_no_say: Term) -> Term:
    """Only NaNs are replaced if a gradient of this one follows, which would be wrong wherever an adjoint was zero."""
    return where(np.isnan(found) & has_no_say if found.builder.is_differentiated else has_no_say, 0, found)


def scaled(g: Term, partial: Term, absorbed: Term | None = None) -> Term:
    """An adjoint times a derivative."""
    product: Term = g * partial
    if isinstance(partial.node, Constant) and np.isfinite(partial.node.value) and partial.node.value != 0:
        return product
    return silenced(product, g == 0 if absorbed is None else (g == 0) | absorbed)


def _near_singularity(g: Term, partial: Term, absorbed: Term | None, is_singular: Term, has_say: Term) -> Term:
    """At the point itself, an adjoint that only happens to be zero leaves the limit open."""
    is_void = (g == 0) & ~is_singular
    return where(is_singular & ~has_say, 0, silenced(g * partial, is_void if absorbed is None else is_void | absorbed))


def all_zero(x: Term, axes: Iterable[int]) -> Term:
    """The axes are kept, so that it broadcasts against `x`."""
    return (x == 0).reduce("logical_and", axes, keepdims=True)


def finite_where(has_no_say: Term, x: Term) -> Term:
    return where(has_no_say & ~np.isfinite(x), 0, x)


def sum_of_products(
    step: BackwardStep, bilinear: Callable[[Term, Term], Term], g: Term, other: Term, is_fixed: bool
) -> Term:
    """`bilinear(g, other)`, less the terms in which `g` is zero, and if `other` is fixed, those in which that is.

    They are too dear to guard one by one, unless a sum has come out as NaN.
    """

    def marks(condition: Term) -> Term:
        return condition.astype(g.dtype)

    def carefully() -> Term:
        g_is_bad, other_is_bad = ~np.isfinite(g), ~np.isfinite(other)
        matters = other != 0 if is_fixed else other_is_bad | ~other_is_bad
        spoilers = bilinear(marks(g != 0), marks(other_is_bad)) + bilinear(marks(g_is_bad), marks(matters))
        return where(spoilers == 0, bilinear(where(g_is_bad, 0, g), where(other_is_bad, 0, other)), found)

    found = bilinear(g, other)
    return step.replaced_if(np.isnan(found).reduce("logical_or"), found, carefully)
