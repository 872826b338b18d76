"""Gradients through lists and dicts that only the run time knows.

Such a container gets a *shadow*, to which the forward pass does all the same. In place of each number or array, the
shadow holds the place of its adjoint in an arena. So wherever an item has moved, whatever reads it learns where its
adjoint goes, and whatever stored it finds the sum there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from anfray.api.errors import CompileError
from anfray.boundary.containers import ABSENT, is_container
from anfray.boundary.reconstruct import FromValues, Reconstruction, Shared
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed, leaves_of
from anfray.gradients import containers
from anfray.gradients.adjoints import Adjoints, numeric_type
from anfray.gradients.arenas import NOWHERE, ArenaPlace
from anfray.gradients.calls import Arguments, as_tuple, call_python
from anfray.gradients.region import Join
from anfray.gradients.variables import Variable, when
from anfray.ir.nodes import Apply, Constant, Node
from anfray.ir.terms import Term
from anfray.ir.types import INT, SCALAR_TYPES, ArrayType, ObjectType, ScalarType, array_type
from anfray.ops import arrays

_NUMBER = ScalarType(np.dtype(np.int64))  # Of a place. An array's is a tuple of these.
_ARENA = "containers"  # For the items that are not tangled. The others have an arena already.


class _Item(NamedTuple):
    node: Node
    place: ArenaPlace


class Shadows:
    def __init__(self, adjoints: Adjoints, list_forms: list[list[Form]]) -> None:
        self.adjoints, self.arenas, self.activity = adjoints, adjoints.arenas, adjoints.activity
        self.w, self.region, self.primals = adjoints.w, adjoints.region, adjoints.primals
        self.kinds = self.activity.containers
        self._shadows: dict[Node, Node] = {}
        self._joins: dict[Join, Variable] = {}
        self._stored: dict[Apply, list[_Item]] = defaultdict(list)
        self._loaded: dict[Apply, list[_Item]] = defaultdict(list)
        self._converted: dict[Apply, dict[int, Node]] = {}  # The places as an array, by its number of axes.
        if not self.kinds:
            return
        self._numbers = {kind: number for number, kind in enumerate(sorted(self.kinds, key=repr), len(list_forms))}
        list_forms += ([] for _ in self._numbers)
        numbers = (x for node in filter(self._is_mirrored, self.region.applies()) for x in containers.stored_by(node))
        self._dtype = np.result_type(np.float64, *(numeric_type(x).dtype for x in numbers if self._is_number(x)))
        for node in self.region.applies():
            with self.w.for_(node), self.w.at(self.region.before(node)), self.w.placed(None):
                for value, join in self.region.handovers(node):
                    if value.type in self.kinds and not isinstance(value, Constant):
                        self._variable(join, value).set(self.w.term(self._shadow(value)))
                if self._is_mirrored(node):
                    (self._convert if containers.is_conversion(node) else self._mirror)(node)

    def _is_number(self, node: Node) -> bool:
        return not isinstance(node.type, ObjectType) and self.activity.has(node)

    def _is_mirrored(self, node: Apply) -> bool:
        if not containers.is_followed(node):
            return False
        results = self.region.results[node]
        if not any(each.type in self.kinds for each in (*node.args, *results)):
            return False
        return bool(node.attrs["call"].writes) or any(x.type in self.kinds or self._is_number(x) for x in results)

    # The forward pass

    def _type(self, kind: Any) -> ObjectType:
        return ObjectType(kind.cls, self._numbers[kind])

    def _variable(self, join: Join, like: Node) -> Variable:
        if join not in self._joins:
            self._joins[join] = Variable(self.w, self._type(like.type), self.region.caller(join))
        return self._joins[join]

    def _shadow(self, container: Node) -> Node:
        if container not in self._shadows:
            if (join := self.region.join_of(container)) is None:
                problem = "a gradient cannot pass through a list or a dict that was made outside the function"
                raise CompileError(problem, "make a new one inside it, and fill that item by item", self.w.location)
            with self.w.at(self.region.after(container)):
                self._shadows[container] = self._variable(join, container).get().node
        return self._shadows[container]

    def _mirror(self, node: Apply) -> None:
        call, given, method = node.attrs["call"], Arguments(), containers.method_of(node)
        args = [
            self._item(node, arg, given) if containers.ITEM_AT.get(method) == place else self._same(node, arg, given)
            for place, arg in enumerate(call.split_arguments()[0])
        ]
        is_pair = method in containers.GIVE_PAIRS
        wanted = list(map(self._pair_form if is_pair else self._form, call.forms))
        forms = list(dict.fromkeys(wanted))
        found = call_python(self.w, call.name, call.function, given, args, forms=forms, changes=bool(call.writes))
        results = iter(self.region.results[node][len(call.forms) != 1 :])
        for form, own in zip(call.forms, wanted, strict=True):
            theirs, keys = iter(found[forms.index(own)]), len(list(leaves_of(form.items[0]))) if is_pair else 0
            for position, _ in enumerate(leaves_of(form)):
                if position < keys:
                    next(results), next(theirs)
                else:
                    self._note_result(node, next(results), theirs)

    def _same(self, node: Apply, part: Any, given: Arguments) -> Any:
        """A position, a key, or a container."""
        if type(part) is FromValues:
            value = node.args[part.position]
            return given.add(self._shadow(value) if value.type in self.kinds else value)
        if isinstance(part, Fixed) or not isinstance(part, tuple):
            return part
        return getattr(type(part), "_make", tuple)(self._same(node, each, given) for each in part)

    def _item(self, node: Apply, part: Reconstruction, given: Arguments) -> Reconstruction:
        """What the shadow holds for it. `_form` gives the same structure."""
        match part:
            case Shared(_, contents):
                return self._item(node, contents, given)
            case Compound(_, _, items):
                return as_tuple([self._item(node, item, given) for item in items])
            case Fixed(value) if type(value) in SCALAR_TYPES:
                return Fixed(np.int64(NOWHERE))
            case FromValues(position) if (value := node.args[position]).type in self.kinds:
                return given.add(self._shadow(value))
            case FromValues(position) if not isinstance((value := node.args[position]).type, ObjectType):
                offset, strides = self._place(node, value)
                numbers = [given.add(self.w.term(each).converted(_NUMBER).node) for each in (offset, *strides)]
                return as_tuple(numbers) if strides else numbers[0]
        return Fixed(None)

    def _form(self, form: Form) -> Form:
        if isinstance(form, Compound):
            return as_tuple(list(map(self._form, form.items)))
        if isinstance(form, ScalarType | ArrayType):
            return as_tuple([_NUMBER] * (1 + form.ndim)) if form.ndim else _NUMBER
        return self._type(form) if form in self.kinds else form if form == Fixed(ABSENT) else Fixed(None)

    def _pair_form(self, form: Form) -> Form:
        """The key stays as it is."""
        return as_tuple((form.items[0], self._form(form.items[1]))) if isinstance(form, Compound) else form

    def _place(self, node: Apply, value: Node) -> ArenaPlace:
        if not self.activity.has(value):
            return ArenaPlace(NOWHERE, [0] * numeric_type(value).ndim)
        if self.adjoints.memories.tangle(value):
            return self.arenas.locate(value)
        self._stored[node].append(_Item(value, self.arenas.allocate(_ARENA, self.w.term(value).shape)))
        return self._stored[node][-1].place

    def _note_result(self, node: Apply, result: Node, theirs: Iterator[Node]) -> None:
        if result.type in self.kinds:
            self._shadows[result] = next(theirs)
        elif isinstance(result.type, ScalarType | ArrayType):
            offset, *strides = (self.w.term(next(theirs)).converted(INT) for _ in range(1 + result.type.ndim))
            if self.activity.has(result) and self.adjoints.memories.tangle(result):
                self.arenas.received(result, ArenaPlace(offset, strides))
            elif self.activity.has(result):
                self._loaded[node].append(_Item(result, ArenaPlace(offset, strides)))

    def _leaves_in(self, kind: Any) -> list[Any]:
        """The numbers and arrays that are stored in such a list, at any depth."""
        kinds, leaves = [kind], list[Any]()
        for each in kinds:
            for node in filter(containers.is_followed, self.region.applies()):
                if node.args and node.args[0].type == each and node.attrs["call"].writes:
                    kinds += {x.type for x in node.args if is_container(x.type)} - set(kinds)
                    leaves += [x for x in containers.stored_by(node) if not isinstance(x.type, ObjectType)]
        return leaves

    def _convert(self, node: Apply) -> None:
        axes = self._axes_of_items(node)
        counts = {1} | {x.ndim - axes + bool(axes) for x in node.attrs["call"].forms if x.ndim > axes}
        forms, given = [array_type(_NUMBER.dtype, [None] * count) for count in sorted(counts)], Arguments()
        args, keywords = [given.add(self._shadow(node.args[0]))], {"dtype": Fixed(_NUMBER.dtype), "order": Fixed("C")}
        found = call_python(self.w, "np.array", np.array, given, args, dict(keywords), forms=forms)
        self._converted[node] = {form.ndim: places for form, (places,) in zip(forms, found, strict=True)}
        for places in self._converted[node].values():
            self.primals.measure(places)

    def _axes_of_items(self, node: Apply) -> int:
        first, *others = {leaf.type.ndim for leaf in self._leaves_in(node.args[0].type)} or {0}
        if others:
            problem = "a gradient cannot follow a list whose rows are partly arrays and partly lists or tuples"
            raise CompileError(problem, "make each row an array", node.location)
        return int(first)

    # The backward pass

    def reverse(self, node: Apply) -> None:
        for value, place in self._stored.get(node, ()):
            g = self._window(value, place).snapshot()
            self.adjoints.add(value, g.astype(numeric_type(value).dtype))
        for result, place in self._loaded.get(node, ()):
            if (found := self.adjoints.take(result)) is not None:
                window = self._window(result, place)
                window.assign(window + found)
        for result in self.region.results[node] if node in self._converted else ():
            if (
                numeric_type(result).ndim > self._axes_of_items(node)
                and (found := self.adjoints.take(result)) is not None
            ):
                self._scatter(node, found)

    def _window(self, item: Node, place: ArenaPlace) -> Term:
        return self.arenas.at(self.arenas.arena(_ARENA, self._dtype), place, item)

    def _scatter(self, node: Apply, g: Term) -> None:
        """The adjoint of `np.array(items)` goes to the items."""
        w, axes, memories = self.w, self._axes_of_items(node), self.adjoints.memories
        leading = g.ndim - axes
        places = self.primals.unchanged(self._converted[node][leading + bool(axes)])
        tangled = [x for x in self._leaves_in(node.args[0].type) if memories.tangle(x) and self.activity.has(x)]
        key, dtype = (memories.tangle(tangled[0]), tangled[0].type.dtype) if tangled else (_ARENA, self._dtype)
        arena = self.arenas.arena(key, dtype)

        def part(position: int) -> Term:
            return places.view([*[slice(None)] * leading, position, *[None] * axes])

        def add() -> None:
            steps = (part(1 + axis) * w.iota(g.dim(leading + axis)).on_axis(axis, axes) for axis in range(axes))
            w.emit(arrays.scatter, arena, g.astype(dtype), sum(steps, part(0)) if axes else places, combine="add")

        when(w, w.term(g.size > 0), add)  # An array of a form that the result did not take is empty.
