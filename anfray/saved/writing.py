"""From what the front end made of a call to a document. What cannot be stored is refused at its line."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from anfray.api.errors import CompileError, Location, Refusal
from anfray.api.targets import Target
from anfray.boundary.callbacks import PythonCall
from anfray.boundary.containers import is_container
from anfray.boundary.reconstruct import FromInputs, FromObjects, FromValues, Invoke, Reconstruction
from anfray.boundary.scan import Again, Leaf, Scanned, Unsupported
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed, Function, is_mutable, is_sparse_class, leaves_of, with_leaves
from anfray.boundary.survey import Contents
from anfray.frontend.translate import Translation
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, Parameter, callees, is_call, projection, reachable
from anfray.ir.operation import Operation
from anfray.ir.primitive import MAKE_TUPLE, SWITCH, TUPLE_GETITEM
from anfray.ir.types import ArrayType, Packing, TupleType
from anfray.ops import host
from anfray.passes.aliases import find_aliases
from anfray.passes.dead_code import remove_dead_code
from anfray.passes.rebinding import rebind_fresh_arrays
from anfray.saved import names, operations, values
from anfray.saved.assumptions import asks_about_layouts, expand_gradients, takes_any_layout
from anfray.saved.values import CONSTANTS

_CALLERS_STATE = Refusal(
    "a saved program cannot change a global, or a dict, list or object that it did not make",
    "return the new value, or write into an array or an af.Parameter",
)


def write_target(target: Target) -> list[Any]:
    return [target.kind, target.index]


def write_program(
    translation: Translation, function: Any, positional: int, overlapping: Sequence[Sequence[int]], target: Target
) -> tuple[dict[str, Any], list[Any]]:
    """The entries of a document that the front end decides, and the weights. The translation is used up."""
    remove_dead_code(translation.graph)
    any_layout = takes_any_layout(translation)
    if translation.has_markers:
        expand_gradients(translation, overlapping, target)
    document, weights = _Writer(translation).write(function, positional)
    assumed = {"target": write_target(target), "any_layout": any_layout, "differentiable": not translation.has_markers}
    return assumed | document, weights


@contextmanager
def _blaming(location: Location) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise CompileError(refusal.problem, refusal.advice, location) from None


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


@dataclass
class _Argument:
    form: Any = None
    inputs: list[Node] = field(default_factory=list)  # At its leaves.
    containers: list[int] = field(default_factory=list)  # The mutable ones in it, by their numbers in the scan.


class _Writer:
    def __init__(self, translation: Translation) -> None:
        self.translation, self.root = translation, translation.graph
        self.numbers: dict[Any, int] = {}  # Of nodes, and of the pairs of a producer and a position.
        self.locations: dict[tuple[Any, ...], int] = {}
        self.places: dict[Graph, int] = {}
        self.graphs: list[dict[str, Any]] = []
        self.containers: list[int] = []  # The arguments' own, by their numbers in the scan.
        self.objects = 0
        self.described = iter(translation.guards.arguments)
        self.inputs = iter(enumerate(self.root.parameters))
        self.same: dict[Node, Node] = {}  # Captured values that are one object are one weight.

    def write(self, function: Any, positional: int) -> tuple[dict[str, Any], list[Any]]:
        translation, root = self.translation, self.root
        remove_dead_code(root)
        with _blaming(root.location):
            arguments: dict[Any, _Argument] = {number: self.argument() for number in range(positional)}
            keywords: Any = next(self.described, Fixed(()))
            arguments |= {name: self.argument() for name in keywords.value}
            scanned = (leaf for each in translation.scan.described for leaf in leaves_of(each))
            if any(isinstance(leaf, Again) and leaf.number < self.objects for leaf in scanned):
                raise Refusal(
                    "a list or dict is given twice, or is also a global that the function reads", "pass a copy"
                )
            leaves, first = translation.scan.leaves, dict[int, Parameter]()
            self.same = {node: first.setdefault(id(leaves[position]), node) for position, node in self.inputs}
            ordered = list(_passing(function, arguments))
            self.containers = [number for *_, argument in ordered for number in argument.containers]
            self.graph(root)
            captured = [node for node in first.values() if node in self.numbers]
            marked = functools.partial(_marked, self.written_inputs(), asks_about_layouts(translation))
            parameters, taken = [], []
            for name, by, argument in ordered:
                form = values.write_form(marked(argument.form, argument.inputs))
                parameters.append({"name": name, "by": by, "form": form})
                taken += argument.inputs
            self.graphs[0]["parameters"] = list(map(self.number, (*taken, *captured)))
            document = {
                "at": self.location(root.location),
                "parameters": parameters,
                "weights": [{"form": values.write_form(marked(node.type, [node])), "value": None} for node in captured],
                "lists": [list(map(values.write_form, forms)) for forms in translation.list_forms],
                "locations": list(map(list, self.locations)),
                "graphs": self.graphs,
            }
        return document, [leaves[root.parameters.index(node)] for node in captured]

    def written_inputs(self) -> set[Node]:
        rebind_fresh_arrays(self.root)
        find_aliases(self.root, ())
        written = {node for node in self.root.parameters if node.memory and node.memory.written}
        captured = {node.memory for node in written & self.same.keys() if is_container(node.type)}
        for node in (node for graph in reachable(self.root) for node in graph.body) if captured else ():
            if node.primitive is host.library and any(
                node.args[i].memory in captured for i in node.attrs["call"].writes
            ):
                with _blaming(node.location):
                    raise _CALLERS_STATE
        return {self.same.get(node, node) for node in written}

    def argument(self) -> _Argument:
        """The next in the scan."""
        argument = _Argument()
        argument.form = self.form(next(self.described), argument)
        return argument

    def form(self, described: Scanned, argument: _Argument) -> Any:
        match described:
            case Leaf() | Contents():
                self.objects += isinstance(described, Contents)
                position, node = next(self.inputs)
                if position in self.translation.guards.constants:
                    return Fixed(self.translation.scan.leaves[position])
                argument.inputs.append(node)
                return node.type
            case Unsupported(what, advice):
                raise Refusal(f"a saved program cannot take {what}", advice)
            case Compound(np.memmap, _, (array,)):
                return self.form(array, argument)
            case Compound(cls, detail, items):
                if names.name_in(names.structures(), cls) is None and not is_sparse_class(cls):
                    raise Refusal(
                        f"a saved program cannot take a {'function' if cls is Function else cls.__name__}",
                        "pass numbers, arrays, tuples, lists and dicts, and bind the rest with functools.partial",
                    )
                if is_mutable(cls):
                    argument.containers.append(self.objects)
                    self.objects += 1
                return Compound(cls, detail and tuple(detail), tuple(self.form(item, argument) for item in items))
        return Fixed(getattr(described, "value", None))  # `write` refuses an object that is given again.

    def number(self, key: Any) -> int:
        if isinstance(key, Apply) and key.primitive is TUPLE_GETITEM:
            key = projection(key)
        return self.numbers.setdefault(self.same.get(key, key), len(self.numbers))

    def operand(self, node: Node) -> Any:
        return CONSTANTS.write(node.value) if isinstance(node, Constant) else ["value", self.number(node)]

    def location(self, location: Location) -> int:
        caller = None if location.caller is None else self.location(location.caller)
        key = (_printable(location.filename), location.line, _printable(location.function), caller)
        return self.locations.setdefault(key, len(self.locations))

    def expression(self, reconstruction: Reconstruction, leaves: Sequence[Node]) -> Any:
        def source(part: Reconstruction) -> Any:
            if isinstance(part, FromValues | FromInputs):
                return self.operand((leaves if isinstance(part, FromValues) else self.root.parameters)[part.position])
            if isinstance(part, FromObjects) and part.position in self.containers:
                return ["container", self.containers.index(part.position)]
            if isinstance(part, FromObjects):
                raise Refusal(
                    "a saved program cannot return a global or captured object", "return a copy, or its items"
                )
            raise Refusal("a saved program cannot hold this value", "use numbers, text, arrays and containers of them")

        return values.write_expression(reconstruction, source)

    def graph(self, graph: Graph) -> int:
        if graph in self.places:
            return self.places[graph]
        self.places[graph] = len(self.graphs)
        steps: list[dict[str, Any]] = []
        parameters = [] if graph is self.root else list(map(self.number, graph.parameters))
        self.graphs.append({"parameters": parameters, "steps": steps})
        if graph.kind is GraphKind.FUNCTION:
            self.graphs[-1]["name"] = graph.name
        for node in graph.body:
            if is_call(node) or isinstance(node.primitive, Operation):
                with _blaming(node.location):
                    steps.append(self.call(node) if is_call(node) else self.operation(node))
                steps[-1]["at"] = self.location(node.location)
                if node.target is not None:
                    steps[-1]["on"] = write_target(node.target)
                if "out" not in steps[-1]:
                    return self.places[graph]
        if isinstance(output := graph.output, Apply) and output.primitive is MAKE_TUPLE:
            if graph is self.root:
                results = [self.expression(self.translation.result, output.args)]
            else:
                results = list(map(self.operand, output.args))
            steps.append({"op": "return", "in": results, "at": self.location(output.location)})
        return self.places[graph]

    def outputs(self, node: Apply) -> list[int]:
        if isinstance(node.type, TupleType):
            return [self.number((node, position)) for position in range(len(node.type.items))]
        return [self.number(node)]

    def call(self, node: Apply) -> dict[str, Any]:
        entered, function, is_last = callees(node), node.inputs[0], node.graph.output is node
        if isinstance(function, Apply):
            op, inputs = "if" if function.primitive is SWITCH else "switch", function.args[:1]
        else:
            op, inputs = "call" if entered[0].kind is GraphKind.FUNCTION else "loop", node.args
        step: dict[str, Any] = {"op": op, "in": list(map(self.operand, inputs))}
        if op == "loop" and is_last:
            return step | {"op": "repeat"}
        step["graphs"] = [self.graph(graph) for graph in entered]
        return step if is_last else step | {"out": self.outputs(node)}

    def operation(self, node: Apply) -> dict[str, Any]:
        assert isinstance(node.primitive, Operation)
        if node.primitive is host.library:
            return self.library(node, node.attrs["call"])
        if node.primitive is host.on_host:
            return self.effect(node, self.translation.actions[node.attrs["action"]])
        if node.primitive is host.fail:
            action = self.translation.actions[node.attrs["action"]]
            if isinstance(action, Reconstruction):
                return {"op": "raise", "in": [self.expression(action, node.args)]}
            return {"op": "fail", "in": [_write_error(action)]}
        if node.primitive.saved_as is None:
            raise Refusal(f"a saved program cannot use {node.primitive.name}", "do this outside the saved function")
        step = {"op": node.primitive.saved_as, "in": list(map(self.operand, node.args)), "out": self.outputs(node)}
        return step | {"with": operations.write_attributes(node.attrs)} if node.attrs else step

    def effect(self, node: Apply, action: Reconstruction) -> dict[str, Any]:
        if not isinstance(action, Invoke):
            raise _CALLERS_STATE
        assert isinstance(action.function, Fixed)
        name = names.name_in(names.EFFECTS, action.function.value)
        if name is None:
            raise Refusal(
                "a saved program cannot warn, log or write to a file", "print to sys.stdout or sys.stderr instead"
            )
        inputs = [self.expression(each, node.args) for each in action.args]
        return {"op": "effect", "in": inputs, "out": [], "with": {"function": name, "keywords": list(action.keywords)}}

    def library(self, node: Apply, call: PythonCall) -> dict[str, Any]:
        name = names.library_name(call.function, call.name)
        if name is None:
            problem = "is not among the functions that a saved program may call" if call.forms else "is bound to fail"
            raise Refusal(
                f"{call.name}() {problem}",
                "call it outside the saved function; docs/reference/saved-calls.md has the list",
            )
        positional, named = call.split_arguments()
        details = {
            "function": name,
            "keywords": list(named),
            "results": list(map(values.write_form, call.forms)),
            "writes": [self.number(node.args[position]) for position in call.writes],
            "aliases": bool(call.aliases),
            "listed": call.listed,
        }
        inputs = [self.expression(each, node.args) for each in (*positional, *named.values())]
        return {"op": "library", "in": inputs, "out": self.outputs(node), "with": details}


def _write_error(error: BaseException) -> Any:
    """An error that Python or NumPy raised while compiling. One of a private class is stored as its public base."""
    cls = next(base for base in type(error).__mro__ if base in names.EXCEPTIONS.values())
    with suppress(Refusal):
        if cls is type(error):
            return CONSTANTS.write_compound(cls, None, list(map(CONSTANTS.write, error.args)))
    return CONSTANTS.write_compound(cls, None, [str(error)])


def _marked(written: set[Node], gaps_matter: bool, form: Any, nodes: Sequence[Node]) -> Any:
    """The form of an input, in which an array is `writable` only if the program may write it."""
    remaining = iter(nodes)

    def marked(form: Form) -> Form:
        is_written = next(remaining) in written
        if not isinstance(form, ArrayType):
            return form
        packing = form.packing if is_written or gaps_matter or not form.ndim else Packing.STRIDED
        return replace(form, packing=packing, writable=is_written)

    return with_leaves(form, marked)


def _passing(function: Any, arguments: dict[Any, _Argument]) -> Iterator[tuple[str, str, _Argument]]:
    """The arguments, which are keyed by position or by keyword, each with its name and how it may be passed."""
    try:
        declared = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        declared = []
    declared = [each for each in declared if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    left = dict(arguments)
    has_surplus = len(declared) in left  # Then those before it can only go by position too.
    for position, parameter in enumerate(declared):
        is_either = parameter.kind is parameter.POSITIONAL_OR_KEYWORD and not has_surplus
        key = parameter.name if is_either and position not in left else position
        if key not in left:
            break
        yield parameter.name, "either" if is_either else "position", left.pop(key)
    for key, argument in left.items():
        yield ("", "position", argument) if type(key) is int else (key, "keyword", argument)
