"""Where compiled code could give a copy for NumPy's view, or the other way round: strides decide which it is."""

from __future__ import annotations

from dataclasses import replace

from anfray.api.errors import CompileError
from anfray.ir.nodes import AliasClass, Apply, Graph, Node, projection, reachable
from anfray.ir.operation import Role
from anfray.ir.primitive import TUPLE_GETITEM
from anfray.ir.types import ArrayType, ObjectType, Packing
from anfray.ops import arrays, host, views
from anfray.passes.families import operation_of


def sees_layouts(node: Apply) -> bool:
    """Whether it is a library call that could tell an array from its copy."""
    return _sight(node) is host.Sight.IN_RESULTS


def _sight(node: Apply) -> host.Sight:
    return node.attrs["call"].sight if node.primitive is host.library else host.Sight.NONE


def keep_strides_that_show(root: Graph) -> None:
    """Values lose their gaps and overlaps on the way to another device, so there a reshape may give a view for a copy.

    The caller could tell by writing a result, and some library calls by looking. Such memory counts as written, which
    keeps it in one place, as it is.
    """
    graphs = reachable(root)
    applies = [node for graph in graphs for node in graph.body]
    results = root.output.args if isinstance(root.output, Apply) else []
    returned = {*root.result_memory, *(result.memory for result in results)}
    shown = returned & {array.memory for node in applies for array in _viewed_or_copied(node)}
    looked_at = (array for node in applies if _sight(node) for array in node.args)
    shown |= {array.memory for array in looked_at if isinstance(array.type, ArrayType)}
    # A copy of a list would also hold copies, where the caller expects its own rows and arrays.
    nodes = (node for graph in graphs for node in (*graph.parameters, *graph.body))
    objects = {x.memory for x in nodes if isinstance(x.type, ObjectType) and x.type.cls is not str}
    handed_over = {arg.memory for node in applies if node.primitive in (host.on_host, host.fail) for arg in node.args}
    shown |= objects & (returned | handed_over)
    kept = {memory: replace(memory, written=True) for memory in shown if memory and not memory.written}
    for graph in graphs if kept else ():
        for node in (*graph.parameters, *graph.body):
            node.memory = node.memory and kept.get(node.memory, node.memory)
        graph.result_memory = tuple(memory and kept.get(memory, memory) for memory in graph.result_memory)


def _viewed_or_copied(node: Apply) -> list[Node]:
    """The arguments that may have gaps, and of which the result is a view only if their strides allow."""
    positions = [0] if node.primitive is views.reshape else getattr(node.attrs.get("call"), "aliases", ())
    given = (node.args[position] for position in positions)
    return [array for array in given if isinstance(array.type, ArrayType) and array.type.packing is not Packing.DENSE]


def refuse_doubtful_reshapes(root: Graph, any_size: bool) -> None:
    """An axis of length 1 has no say in the order of a result's axes, and sizes decide the order of a reshape's.

    With run-time sizes neither is known. A call that is refused here is compiled again for its own sizes.
    At any size, the order is also unknown if it follows a library's result for which no layout is promised.
    """
    applies = [node for graph in reachable(root) for node in graph.body]
    reshapes = [node for node in applies if node.primitive is views.reshape and node.memory and node.memory.written]
    doubtful = _of_doubtful_order(applies, any_size) if reshapes else set()
    for node in reshapes:
        if node.memory in doubtful and _has_axes(node.args[0].type):
            problem = "whether this reshape gives a view depends on the sizes or on a library, and its array is written"
            raise CompileError(problem, "apply np.ascontiguousarray() to the array where it is computed", node.location)


def _has_axes(type_: object) -> bool:
    return isinstance(type_, ArrayType) and type_.ndim > 1


def _of_doubtful_order(applies: list[Apply], any_size: bool) -> set[AliasClass | None]:
    computed = ((x, op) for x in applies if (op := operation_of(x)) and op.role is Role.COMPUTE and _has_axes(x.type))
    maps = [node for node, op in computed if op.scalar or op is arrays.concatenate]
    reshaped = {node for node in applies if node.primitive is views.reshape and _is_unusual(node.args[0].type)}
    doubtful = {x.memory for x in maps if any_size and (_may_be_outvoted(x) or not reshaped.isdisjoint(x.args))}
    guessed = {node for node in applies if _has_a_guessed_order(node)}
    own = {node.memory for node in guessed if not projection(node)[0].attrs["call"].aliases}
    doubtful |= {node.memory for node in maps if any(arg in guessed or arg.memory in own for arg in node.args)}
    while more := {node.memory for node in maps if any(arg.memory in doubtful for arg in node.args)} - doubtful:
        doubtful |= more
    return doubtful


def _has_a_guessed_order(node: Apply) -> bool:
    """Whether it is a library's result for which no layout was promised."""
    if node.primitive is not TUPLE_GETITEM or not isinstance(node.type, ArrayType):
        return False
    producer = projection(node)[0]
    is_loose = node.type.ndim > 1 and node.type.packing is Packing.STRIDED
    return is_loose and producer.primitive is host.library and producer.attrs["call"].listed


def _may_be_outvoted(node: Apply) -> bool:
    operands = [arg.type for arg in node.args if isinstance(arg.type, ArrayType)]
    return len(operands) > 1 and any(map(_is_unusual, operands))


def _is_unusual(type_: object) -> bool:
    """Whether an array of this type, or its copy, may not be in C's order."""
    return isinstance(type_, ArrayType) and any(list(each) != sorted(each) for each in (type_.order, type_.copy_order))
