"""Telling an adjoint that is zero because its value was dropped from one that only happens to be zero.

At a singular point the first gives no gradient, and the second an unknown one: that of `np.sqrt(x)` in
`np.sqrt(x) ** 2` at 0. So from the result back to each operation that may be singular, a *mark* travels beside the
adjoint, and is not zero where the value has a say. Marks gather as adjoints do, and mostly by the same rules.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping

from anfray.gradients.adjoints import Adjoints, numeric_type
from anfray.gradients.fixed import Fixed, partials_of
from anfray.gradients.singularities import is_factoring, may_be_singular
from anfray.gradients.step import RuleStep
from anfray.ir.nodes import Apply, Node
from anfray.ir.operation import Role
from anfray.ir.terms import Term, where
from anfray.ops import arrays, linalg, markers, reductions, searching, signals, solvers, sparse, views
from anfray.ops.backward import Partials
from anfray.passes.families import operation_of

# Their rules only move and add adjoints, as do those of views and writes.
_MOVING = (
    *(views.item, arrays.full, arrays.copy, arrays.arrange, arrays.pack, arrays.concatenate, arrays.gather),
    *(reductions.reduce, reductions.scan, searching.sort, searching.middles, sparse.diagonal),
)
_BILINEAR = linalg.matmul, signals.correlate, sparse.product, sparse.sample


class _Marks(Adjoints):
    @functools.cached_property
    def whole(self) -> set[Node]:
        """The values of which every element is known to have a say. Most programs drop nothing."""
        return set()

    def take(self, node: Node) -> Term | None:
        found = super().take(node)
        return self.zeros(node) + 1 if node in self.whole and self.activity.has(node) else found


class Says:
    def __init__(self, adjoints: Adjoints) -> None:
        self.w, self.region, activity = adjoints.w, adjoints.region, adjoints.activity
        singular = [node for node in activity.nodes if may_be_singular(node, activity)]
        self.singular = {node for node in singular if is_factoring(node) or not self._is_of_inner_gradient(node)}
        self.marks = _Marks(adjoints.primals, activity.downstream(self._results(self.singular)))
        self._after_factoring = activity.downstream(self._results(set(filter(is_factoring, singular))))
        self._found: dict[Node, Term] = {}

    def _results(self, nodes: set[Apply]) -> list[Node]:
        return [result for node in nodes for result in self.region.results.get(node, [node])]

    def _is_of_inner_gradient(self, node: Apply) -> bool:
        """Its products would pass marks to what the inner gradient has dropped."""
        return node.id > self.region.marker.id

    def of(self, result: Node, g: Term) -> Term:
        """Where a result with this adjoint has a say."""
        if result not in self._found:
            mark = self.marks.take(result)
            self._found[result] = (g != 0) if mark is None else (g != 0) | (mark != 0)
        return self._found[result]

    def reverse(self, node: Apply, taken: Mapping[Node, Term]) -> None:
        """Mark the operands. `taken` has the adjoint of each result that has one."""
        op, has = operation_of(node), self.marks.activity.has
        if op is None or not any(map(has, node.args[:1] if op.role is Role.WRITE else node.args)):
            return
        step = _MarkStep(node, self, taken)
        if op.gradient and (op.role in (Role.VIEW, Role.WRITE) or op in _MOVING):
            self._move(step, op.gradient)
        elif not taken or (self._is_of_inner_gradient(node) and not any(map(self._after_factoring.has, node.args))):
            return
        elif rule := partials_of(node):
            self._elementwise(step, rule)
        elif op.gradient and op in _BILINEAR:
            op.gradient(step)
        elif op is not markers.custom:
            self._mixed(step, node.args[:1] if op is searching.interp else node.args)
        elif reach := node.attrs["reach"]:
            inputs = node.args[node.attrs["outputs"] :][: node.attrs["inputs"]]
            (self._own if reach == "own" else self._mixed)(step, inputs)

    def _move(self, step: _MarkStep, rule: Callable[[RuleStep], None]) -> None:
        op, combine = step.node.primitive, step.attrs.get("combine")
        if op in (reductions.reduce, reductions.scan) and combine in ("add", "multiply"):
            step.attrs = {**step.attrs, "combine": "add"}
            if not self._hand_on_whole(step.node, step.args[0]):
                rule(step)
        elif combine in (None, "add") or op is reductions.reduce:
            rule(step)

    def _hand_on_whole(self, result: Node, operand: Node) -> bool:
        is_plain = self.region.owner(operand) is self.marks.graph and not self.marks.memories.is_mutable(operand)
        if is_handed := result in self.marks.whole and is_plain:
            self.marks.whole.add(operand)
        return is_handed

    def _elementwise(self, step: _MarkStep, rule: Partials) -> None:
        node, primals = step.node, self.marks.primals
        absorbed = step.where_absorbed() if rule.absorbing else None
        for position, operand in enumerate(node.args):
            if rule.rules[position] is None or not step.wants(operand):
                continue
            if absorbed is None and not rule.chooses and self._hand_on_whole(node, operand):
                continue
            has_say = step.has_say() if absorbed is None else step.has_say() & ~absorbed
            mark = has_say.astype(numeric_type(operand).dtype)
            if rule.chooses:
                chosen = rule.where_chosen(position, mark, lambda i: primals.value(node.args[i], node).operand())
                mark = chosen.astype(mark.dtype)
            step.add_broadcast(operand, mark, node)

    def _own(self, step: _MarkStep, operands: list[Node]) -> None:
        (result,) = step.results
        for operand in filter(step.wants, operands):
            step.add(operand, step.has_say(result).astype(numeric_type(operand).dtype))

    def _mixed(self, step: _MarkStep, operands: list[Node]) -> None:
        """All of each operand has a say if all of some result has."""
        says = [step.has_say(result) for result in step.taken]
        if step.node.primitive is solvers.slogdet:
            says = [says[0].reduce("logical_or", [says[0].ndim - 1])]
        has_say = functools.reduce(operator.or_, (each.reduce("logical_and") for each in says))
        for operand in filter(step.wants, operands):
            mark = has_say.astype(numeric_type(operand).dtype).repeated_to(step.dims(operand))
            if "upper" in step.attrs and operand is operands[0]:  # The other triangle is not read.
                depth = solvers.below_diagonal(mark)
                mark = where(depth <= 0 if step.attrs["upper"] else depth >= 0, mark, 0)
            step.add(operand, mark)


class _MarkStep(RuleStep):
    """To run an operation's own rule on marks."""

    def __init__(self, node: Apply, says: Says, taken: Mapping[Node, Term]) -> None:
        super().__init__(node, says.marks, says)
        self.taken = dict(taken)

    def take(self, result: Node | None = None) -> Term | None:
        g = self.taken.get(result or self.node)
        return None if g is None else self.has_say(result).astype(g.dtype)

    def value(self, node: Node) -> Term:
        """A factor of a product is one, but where it is a fixed zero."""
        found = super().value(node)
        if self.node.primitive not in _BILINEAR or found.dtype.kind not in "fc":
            return found
        is_fixed = Fixed(self._says.marks.activity, self.primals).where_fixed(node)
        return (~((found == 0) & is_fixed)).astype(found.dtype)

    def replaced_if(self, condition: Term, usual: Term, rare: Callable[[], Term]) -> Term:
        return usual
