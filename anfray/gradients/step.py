"""What the gradient rule of an operation is given: see `ops.backward.BackwardStep`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from anfray.gradients.adjoints import Adjoints, numeric_type
from anfray.gradients.fixed import Fixed
from anfray.gradients.variables import Variable, for_each_below, when
from anfray.ir.nodes import Apply, Node
from anfray.ir.terms import Int, Term
from anfray.ir.types import array_type
from anfray.ops.markers import fresh_like

if TYPE_CHECKING:
    from anfray.gradients.says import Says


class RuleStep:
    def __init__(self, node: Apply, adjoints: Adjoints, says: Says) -> None:
        self._says = says
        self.taken: dict[Node, Term] = {}
        self.node, self.args, self.attrs = node, node.args, node.attrs
        self.primals, self.builder = adjoints.primals, adjoints.w
        self.add, self.wants, self.window = adjoints.add, adjoints.activity.has, adjoints.window
        self.dim, self.dims, self.unchanged = self.primals.dim, self.primals.dims, self.primals.unchanged
        self.varies, self._take, self.add_to_window = adjoints.activity.varies, adjoints.take, adjoints.add_to_window
        self.results: Sequence[Node] = adjoints.region.results.get(node, [node])
        self.where_absorbed = functools.partial(Fixed(adjoints.activity, self.primals).where_absorbed, node)
        self.count_down = functools.partial(for_each_below, self.builder)

    def value(self, node: Node) -> Term:
        return self.primals.value(node, self.node).operand()

    def take(self, result: Node | None = None) -> Term | None:
        if (g := self._take(result or self.node)) is not None:
            self.taken[result or self.node] = g
        return g

    def may_be_singular(self) -> bool:
        return self.node in self._says.singular

    def has_say(self, result: Node | None = None) -> Term:
        return self._says.of(result or self.node, self.taken[result or self.node])

    def replaced_if(self, condition: Term, usual: Term, rare: Callable[[], Term]) -> Term:
        result = Variable(self.builder, fresh_like(usual.type), self.builder.block.graph)
        result.set(usual)
        when(self.builder, condition, lambda: result.set(rare()))
        return result.get()

    def add_broadcast(self, operand: Node, g: Term, like: Node | None = None, core: int = 0) -> None:
        type_, names = numeric_type(operand), self.primals.dimensions.of
        extra, axes = g.ndim - type_.ndim, range(type_.ndim - core)
        stretched = [extra + axis for axis in axes if type_.shape[axis] == 1 != g.type.shape[extra + axis]]
        g = g.reduce("add", stretched, keepdims=True)
        g = g.reduce("add", range(extra))
        for axis in (axis for axis in axes if type_.shape[axis] is None):
            back = None if like is None else numeric_type(like).ndim - type_.ndim + axis
            if like is None or back is None or names(operand)[axis] != names(like)[back]:
                g = self._summed_unless(g, axis, self.primals.dim(operand, axis))
        self.add(operand, g.astype(type_.dtype))

    def _summed_unless(self, g: Term, axis: int, dim: Int) -> Term:
        """Only the run time knows whether this axis had length 1."""
        shape = [None if each == axis else known for each, known in enumerate(g.type.shape)]
        result = Variable(self.builder, array_type(g.dtype, shape, g.order), self.builder.block.graph)
        result.set(g)
        is_stretched = self.builder.term(dim != g.dim(axis))
        when(self.builder, is_stretched, lambda: result.set(g.reduce("add", [axis], keepdims=True)))
        return result.get()
