"""Real arrays in place of the dead ones that a path gives for the results of other paths.

An array that may be dead can have no margins. A loop that can pause has a second way out, so none of its arrays could.
"""

from __future__ import annotations

from anfray.ir.nodes import Apply, Graph, is_apply, reachable
from anfray.ir.primitive import MAKE_TUPLE
from anfray.ir.types import ArrayType, array_type
from anfray.ops import arrays
from anfray.spread.survey import is_dead


def allocate_placeholders(root: Graph) -> None:
    """Nothing reads or writes them, so they take no memory."""
    for graph in reachable(root):
        if not is_apply(output := graph.output, MAKE_TUPLE):
            continue
        assert isinstance(output, Apply)
        items = list(output.args)
        for position, item in enumerate(items):
            if is_dead(item) and isinstance(type_ := item.type, ArrayType) and type_.size is not None:
                attrs = {"shape": type_.shape, "dtype": type_.dtype, "order": type_.order}
                made = array_type(type_.dtype, type_.shape, type_.order)
                if made == type_:
                    items[position] = empty = Apply([arrays.empty], made, graph, output.location, attrs)
                    graph.body.insert(graph.body.index(output), empty)
        output.set_inputs([output.inputs[0], *items])
