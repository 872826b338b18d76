"""What the gradient rules of operations are written against.

The *adjoint* of a value, `g` in the rules, is the derivative of the final result by that value. That of a complex value
holds the derivatives by its real and by its imaginary part.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Protocol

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

    def take(self) -> Term | None:
        """The adjoint of the result, or None if it is certainly zero."""

    def add(self, node: Node, g: Term) -> None:
        """Add to an argument's adjoint. `g` has its shape and dtype."""

    def add_broadcast(self, operand: Node, g: Term, like: Node | None = None, core: int = 0) -> None:
        """Add `g`, summed over wherever the operand was broadcast to the shape of `like`, but for the last axes."""

    def window(self, array: Node) -> Term:
        """An array's adjoint as memory, for rules that change only a part of it."""

    def count_down(self, stop: Int, trip: Callable[[Term], object]) -> None:
        """`for index in reversed(range(stop)): trip(index)`."""


def from_result(rule: Callable[[BackwardStep, Term], None]) -> Callable[[BackwardStep], None]:
    """For a rule that takes the adjoint of the result, and has nothing to do if that is zero."""

    def reverse(step: BackwardStep) -> None:
        if (g := step.take()) is not None:
            rule(step, g)

    return reverse


class Partials:
    """The gradient of an operation that treats each element alike: a function for each operand, or None.

    Each names what it needs of `x` and `y` (the operands), `out` (the result) and `g`, and only those are saved. One
    that takes `g` gives the operand's adjoint. Any other gives the partial derivative.
    """

    def __init__(self, *rules: Callable[..., Any] | None) -> None:
        self.rules = rules

    def __call__(self, step: BackwardStep) -> None:
        if (g := step.take()) is None:
            return
        nodes = dict(zip("xy", step.args, strict=False)) | {"out": step.node}
        values = {name: functools.partial(step.value, node) for name, node in nodes.items()}
        for operand, rule in zip(step.args, self.rules, strict=True):
            if rule is not None and step.wants(operand):
                step.add_broadcast(operand, _chain(rule, g, values), step.node)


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


def _chain(rule: Callable[..., Any], g: Term, values: Mapping[str, Callable[[], Term]]) -> Term:
    found: Term = rule(*(g if name == "g" else values[name]() for name in _needs(rule)))
    if "g" in _needs(rule):
        return found
    product: Term = g * found.conj()
    if isinstance(found.node, Constant) and np.isfinite(found.node.value):
        return product
    # A value that was not chosen has no say, even where its derivative is infinite or undefined. Testing `g` alone
    # would do for this gradient, but would make the next one wrong wherever `g` is zero.
    return where(np.isnan(product) & (g == 0), 0, product)
