"""A union passes along dead arrays for the options that it does not hold. None of those may be copied or measured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anfray.ir.nodes import AliasClass, Apply, Constant, Graph, callees, is_call, projection
from anfray.ir.primitive import MAKE_TUPLE, TUPLE_GETITEM
from anfray.ir.types import INT, ArrayType, ScalarType, array_type
from anfray.ops import arrays


class DeadInput(NamedTuple):
    """An argument of a call, or a result of a graph, that stands for no array."""

    user: Apply
    position: int  # In `user.inputs`.
    type: ArrayType

    @property
    def memory(self) -> AliasClass | None:
        """The alias class that it is passed into."""
        if is_call(self.user):
            return callees(self.user)[0].parameters[self.position - len(self.user.inputs)].memory
        results = self.user.graph.result_memory
        return results[self.position - 1] if results else None

    def revive(self) -> Apply:
        """Put the smallest array of its type in its place. The caller says where that is made."""
        type_ = self.type
        zero = Constant(type_.dtype.type(0), ScalarType(type_.dtype))
        inputs = [arrays.full, zero, *(Constant(0, INT) for dim in type_.shape if dim is None)]
        made = array_type(type_.dtype, type_.shape, type_.order)
        array = self.user.derive(inputs, made, shape=type_.shape, order=type_.order)  # type: ignore[arg-type]
        self.user.graph.body.insert(0, array)
        self.user.inputs[self.position] = array
        return array


def dead_inputs(graphs: Sequence[Graph]) -> list[DeadInput]:
    users = (node for graph in graphs for node in graph.body if is_call(node) or node.primitive is MAKE_TUPLE)
    constants = ((user, i, x.type) for user in users for i, x in enumerate(user.inputs) if isinstance(x, Constant))
    return [DeadInput(user, position, type_) for user, position, type_ in constants if isinstance(type_, ArrayType)]


def maybe_dead_classes(graphs: Sequence[Graph]) -> set[AliasClass | None]:
    results = (node for graph in graphs for node in graph.body if node.primitive is TUPLE_GETITEM)
    of_libraries = {node.memory for node in results if not is_call(projection(node)[0])}  # They have several forms.
    return of_libraries | {dead.memory for dead in dead_inputs(graphs)}
