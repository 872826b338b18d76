"""From a document to the model, checking all that can be checked without types."""

from __future__ import annotations

import os
from types import SimpleNamespace
from typing import Any

from anfray.api.errors import Location
from anfray.api.targets import EVERY, KINDS, Target
from anfray.backends import BACKENDS
from anfray.boundary.checks import entry, integer, one_of, record, require, row, typed
from anfray.boundary.codec import SCALARS
from anfray.boundary.reconstruct import FromValues, Reconstruction
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed, is_sparse_class, leaves_of
from anfray.boundary.survey import ANYTHING, MAX_ATTRIBUTES
from anfray.ir.compiling import compiling
from anfray.saved import names, operations, values
from anfray.saved.model import SavedArgument, SavedGraph, SavedStep, Stored

MAX_NESTING = 1000  # Of graphs, and of the calls in a location.
MAX_DEVICES = 1 << 16

_CONTROL = ("if", "switch", "loop", "call")
_ENDINGS = ("return", "repeat", "raise", "fail")
_OTHERS = ("effect", "library")
_PASSING = {"position": (True, False), "keyword": (False, True), "either": (True, True)}


@compiling()
def read_document(document: Any) -> Stored:
    fields = record(
        document, "at target sink backend any_layout differentiable parameters weights lists locations graphs code"
    )
    typed(fields["code"], str)
    return _Reader(fields).read()


def without_paths(document: dict[str, Any]) -> dict[str, Any]:
    """Of a valid document. A file's name goes in angle brackets, so that no traceback quotes a namesake of it."""

    def bare(filename: str) -> str:
        return f"<{os.path.basename(filename.strip('<>'))}>"

    return document | {"locations": [[bare(filename), *rest] for filename, *rest in document["locations"]]}


def read_target(data: Any) -> Target:
    kind, index = row(data, 2)
    return Target(one_of(kind, KINDS, "a kind of device"), integer(index, EVERY, MAX_DEVICES))


def _label(data: Any) -> str:
    require(typed(data, str).isprintable() and len(data) <= 4096, "a name is too long, or cannot be printed")
    return str(data)


def _read_locations(data: Any) -> list[Location]:
    locations: list[Location] = []
    depths: list[int] = []
    for each in typed(data, list):
        filename, line, function, caller = row(each, 4)
        depths.append(0 if caller is None else entry(caller, depths) + 1)
        require(depths[-1] < MAX_NESTING, "a location has too many callers")
        outer = None if caller is None else locations[caller]
        locations.append(Location(_label(filename), integer(line, 0, 2**30), _label(function), outer))
    return locations


def _containers(form: Form) -> int:
    if not isinstance(form, Compound):
        return 0
    return (form.cls in (list, dict, SimpleNamespace) or is_sparse_class(form.cls)) + sum(map(_containers, form.items))


class _Reader:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.locations = _read_locations(fields["locations"])
        self.kinds = len(typed(fields["lists"], list))
        self.parameters = tuple(map(self.parameter, typed(fields["parameters"], list)))
        self.containers = sum(_containers(parameter.form) for parameter in self.parameters)
        self.graphs = typed(fields["graphs"], list)
        self.entered: set[int] = set()
        self.functions: dict[int, SavedGraph] = {}  # Those that enclose the step at hand.
        self.defined: set[int] = set()
        self.visible: set[int] = set()
        self.size = 0

    def read(self) -> Stored:
        fields, parameters = self.fields, self.parameters
        keywords = [each.name for each in parameters if each.by_keyword]
        require(len(set(keywords)) == len(keywords), "two parameters have one name")
        order = [(not each.by_position, each.by_keyword) for each in parameters]
        require(order == sorted(order), "the parameters are out of order")
        weights = tuple(self.form(record(each, "form value")["form"]) for each in typed(fields["weights"], list))
        lists = tuple(tuple(map(self.form, typed(forms, list))) for forms in fields["lists"])
        require(all(len(forms) <= MAX_ATTRIBUTES for forms in lists), "a container holds too many forms of item")
        root = self.graph(0, 0, None)
        leaves = sum(len(leaves_of(form)) for form in (*(each.form for each in parameters), *weights))
        require(len(root.parameters) == leaves, "the first graph does not take the arguments and the weights")
        require(len(self.entered) == len(self.graphs), "a graph is never entered")
        at, target = entry(fields["at"], self.locations), read_target(fields["target"])
        backend = one_of(fields["backend"], BACKENDS, "a backend")
        sink, any_layout, differentiable = (typed(fields[k], bool) for k in ("sink", "any_layout", "differentiable"))
        return Stored(
            at, target, sink, backend, any_layout, differentiable, parameters, weights, lists, root, self.size
        )

    def form(self, data: Any) -> Form:
        return values.read_form(data, self.kinds)

    def parameter(self, data: Any) -> SavedArgument:
        fields = record(data, "name by form")
        passing = _PASSING[one_of(fields["by"], _PASSING, "a way to pass an argument")]
        return SavedArgument(_label(fields["name"]), *passing, self.form(fields["form"]))

    def define(self, data: Any) -> tuple[int, ...]:
        numbers = tuple(map(integer, typed(data, list)))
        for number in numbers:
            require(number not in self.defined, f"value {number} is defined twice")
            self.defined.add(number)
        self.visible.update(numbers)
        return numbers

    def use(self, data: Any) -> int:
        require(integer(data) in self.visible, f"value {data} is used where it is not defined")
        return int(data)

    def graph(self, number: Any, depth: int, loop: SavedGraph | None, entered_by: str = "if") -> SavedGraph:
        """`loop` is the one that the graph may repeat."""
        require(depth < MAX_NESTING, f"control flow nests more than {MAX_NESTING} deep")
        fields = record(entry(number, self.graphs), "parameters steps", "name")
        require(number not in self.entered, f"graph {number} is entered from two places")
        self.entered.add(number)
        graph = SavedGraph(_label(fields.get("name", "")), self.define(fields["parameters"]))
        if entered_by == "call":
            self.functions[number] = graph
        for data in typed(fields["steps"], list):
            require(not graph.steps or graph.steps[-1].outputs is not None, f"graph {number} goes on after its end")
            graph.steps.append(self.step(data, depth, graph if entered_by == "loop" else loop))
        self.size += 1 + len(graph.steps)
        self.functions.pop(number, None)
        self.visible.difference_update(graph.parameters, *(step.outputs or () for step in graph.steps))
        return graph

    def step(self, data: Any, depth: int, loop: SavedGraph | None) -> SavedStep:
        fields = record(data, "op in at", "out on with graphs")
        op = typed(fields["op"], str)
        is_known = op in operations.SAVED or op in (*_CONTROL, *_ENDINGS, *_OTHERS)
        require(is_known, f"{op[:80]!r} is no operation that this release knows")
        inputs = tuple(values.read_expression(each, self.use, self.containers) for each in typed(fields["in"], list))
        target = read_target(fields["on"]) if "on" in fields else None
        step = SavedStep(op, inputs, None, entry(fields["at"], self.locations), target)
        ends = "out" not in fields
        require(op in ("if", "switch") or ends == (op in _ENDINGS), f"{op} has the wrong outputs")
        require(("graphs" in fields) == (op in _CONTROL), f"{op} has the wrong graphs")
        if op in (*_CONTROL, "repeat", *operations.SAVED):
            require(all(map(_is_operand, inputs)), f"{op} takes only values and numbers")
        if op in _CONTROL:
            step.graphs = self.entered_graphs(step, typed(fields["graphs"], list), depth, loop if ends else None)
        elif op == "repeat":
            require(loop and len(loop.parameters) == len(inputs), "repeat does not end a loop that takes its inputs")
        step.attributes = self.attributes(op, fields.get("with", {}), len(inputs))
        step.outputs = None if ends else self.define(fields["out"])
        return step

    def entered_graphs(
        self, step: SavedStep, numbers: list[Any], depth: int, loop: SavedGraph | None
    ) -> tuple[SavedGraph, ...]:
        if step.op == "call" and len(numbers) == 1 and integer(numbers[0]) in self.functions:
            graphs: tuple[SavedGraph, ...] = (self.functions[numbers[0]],)
        else:
            graphs = tuple([self.graph(number, depth + 1, loop, step.op) for number in numbers])
        if step.op in ("loop", "call"):
            fits = len(graphs) == 1 and len(graphs[0].parameters) == len(step.inputs)
        else:
            is_counted = len(graphs) == 2 if step.op == "if" else len(graphs) > 0
            fits = is_counted and len(step.inputs) == 1 and not any(graph.parameters for graph in graphs)
        require(fits, f"{step.op} does not fit its graphs")
        return graphs

    def attributes(self, op: str, data: Any, inputs: int) -> dict[str, Any]:
        if op in operations.SAVED:
            return operations.read_attributes(operations.SAVED[op], data)
        if op == "effect":
            fields = record(data, "function keywords")
            function = names.EFFECTS[one_of(fields["function"], names.EFFECTS, "an effect")]
            return {"function": function, "keywords": values.read_keywords(fields["keywords"], inputs)}
        if op == "library":
            fields = record(data, "function keywords results writes aliases listed")
            results = tuple(map(self.form, typed(fields["results"], list)))
            gives_anything = any(leaf == ANYTHING for form in results for leaf in leaves_of(form))
            require(not gives_anything or fields["function"] in ("dict.key", "dict.entry_at"), "this call gives no key")
            return {
                "name": fields["function"],
                "function": names.library_function(fields["function"]),
                "keywords": values.read_keywords(fields["keywords"], inputs),
                "results": results,
                "writes": tuple(map(self.use, typed(fields["writes"], list))),
                "aliases": typed(fields["aliases"], bool),
                "listed": typed(fields["listed"], bool),
            }
        require(op not in ("raise", "fail") or inputs == 1, f"{op} takes one exception")
        return record(data, "")


def _is_operand(reconstruction: Reconstruction) -> bool:
    if isinstance(reconstruction, Fixed):
        return reconstruction.value is None or type(reconstruction.value) in SCALARS.values()
    return isinstance(reconstruction, FromValues)
