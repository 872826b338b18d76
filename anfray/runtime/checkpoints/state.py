"""A loop's variables, and what has changed in its inputs, as plain data. What is one object or one memory stays so."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from anfray.api.custom_gradients import Derivative, Request
from anfray.api.targets import PLACED, on
from anfray.boundary.checks import require
from anfray.boundary.classes import is_library
from anfray.boundary.mapping import Axes, Branches
from anfray.boundary.pauses import Place, Stop
from anfray.boundary.structure import is_sparse_class, put_together
from anfray.runtime.arrays import DeviceArray, HeldArray
from anfray.runtime.calls.objects import Contents, Reader, Speller, Spelt, is_array, kind_of
from anfray.runtime.calls.stand_ins import is_member, name_of
from anfray.runtime.calls.transit import read_only
from anfray.runtime.calls.transport import Transport
from anfray.runtime.checkpoints.inputs import (
    PLAIN,
    Inputs,
    Unsaveable,
    contents_now,
    set_contents,
    set_elements,
)
from anfray.runtime.checkpoints.residents import Stored, spell_resident
from anfray.runtime.layout import (
    AddressBook,
    Array,
    Window,
    cover,
    dense_copy,
    order_of,
    overlapping,
    view_at,
    window_of,
)

State: TypeAlias = dict[str, Any]


def _library_value(module: str, name: str) -> Any:
    require(is_library(module), f"{module} is no library")
    return functools.reduce(getattr, name.split(".") if name else (), import_module(module))


def _made_partial(keywords: Sequence[str], *items: Any) -> Any:
    return put_together(functools.partial, keywords, list(items))


# What is made from its parts at once. Files hold these names.
_MAKERS: dict[str, Callable[..., Any]] = {
    "range": range,
    "slice": slice,
    "frozenset": lambda *items: frozenset(items),
    "dtype": np.dtype,
    "method": MethodType,
    "partial": _made_partial,
    "placed": lambda function, target: on(target)(function),
    "on": on,
    "derivative": lambda function, argnums, aux, value: Derivative(
        function, Request.read(argnums, aux, with_value=value)
    ),
    "axes": Axes._one,
    "branches": Branches,
    "sparse": lambda name, *parts: put_together(_library_value("scipy.sparse", name), None, list(parts)),
    "library": _library_value,
}


def taken_apart(value: Any) -> tuple[Any, ...] | None:
    """The name of its maker, and the parts."""
    cls = type(value)
    if cls in (range, slice):
        return cls.__name__, value.start, value.stop, value.step
    if cls is frozenset:
        return "frozenset", *value
    if isinstance(value, np.dtype):
        return ("dtype", value.str) if np.dtype(value.str) == value else None
    if cls is MethodType:
        return "method", value.__func__, value.__self__
    if cls is functools.partial:
        return "partial", tuple(value.keywords), value.func, *value.args, *value.keywords.values()
    if cls is FunctionType and value in PLACED:
        return "placed", PLACED[value][0], str(PLACED[value][1])
    if cls is on:
        return "on", str(value._target)
    if cls is Derivative:
        function, request = value.parts
        return "derivative", function, request.argnums, request.has_aux, request.with_value
    if cls in (Axes, Branches):
        return ("axes", value.inputs, value.outputs) if cls is Axes else ("branches", *value)
    if is_sparse_class(cls) and (contents := contents_now(value)):
        return "sparse", cls.__name__, *contents.parts
    if isinstance(value, ModuleType):
        return ("library", value.__name__, "") if is_library(value.__name__) else None
    name = getattr(value, "__name__", None) if callable(value) else None
    for module in (getattr(value, "__module__", None), "numpy", "scipy.special") if isinstance(name, str) else ():
        if is_library(module) and getattr(sys.modules.get(module or ""), name or "", None) is value:
            return "library", module, name
    return None


class _Speller(Speller):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__(dict(enumerate(inputs.items)))
        self._codes = {id(code): number for number, (code, _) in enumerate(inputs.codes)}
        self._classes = {id(item) for item in inputs.items if isinstance(item, type)}
        self._parts: list[Any] = []  # They are known by id, so they must stay alive.

    def _refer_to(self, value: Any) -> Spelt:
        cls = type(value)
        if cls in PLAIN or is_member(value):
            return "plain", value
        if id(value) in self._known or is_array(value):
            return super()._refer_to(value)
        if cls is DeviceArray:
            self._known[id(value)] = "object", len(self.objects)
            self.objects.append(("resident", *spell_resident(value)))
            return self._known[id(value)]
        parts = taken_apart(value)
        if cls is FunctionType and parts is None and id(value.__code__) in self._codes:
            defaults = value.__defaults__, value.__kwdefaults__
            parts = "function", self._codes[id(value.__code__)], *defaults, *(value.__closure__ or ())
        if parts is None and cls is not CellType:
            kind = kind_of(value) or (cls is tuple and "tuple")
            if not kind or (kind == "instance" and id(cls) not in self._classes and not _is_namespace(cls)):
                raise TypeError(f"holds a {cls.__name__}, which a checkpoint cannot keep")
            return super()._refer_to(value)
        place = len(self.objects)
        self._known[id(value)] = "object", place
        self.objects.append(())
        self._parts.append(parts)
        if parts is None:
            self.objects[place] = "cell", *map(self._refer_to, contents_now(value).parts)  # type: ignore[union-attr]
        else:
            self.objects[place] = "made", parts[0], *map(self._refer_to, parts[1:])
        return "object", place


def _is_namespace(cls: type) -> bool:
    return name_of(cls) in (("types", "SimpleNamespace"), ("argparse", "Namespace"))


class StateReader(Reader):
    """Without the `codes`, what cannot be made stays as the file spells it."""

    def __init__(
        self,
        state: State,
        input_: Callable[[int], Any],
        arrays: Sequence[Any],
        codes: Any = None,
        transport: Transport | None = None,
    ) -> None:
        super().__init__(input_, arrays, state["objects"])
        self._codes, self._transport = codes, transport

    def _begin(self, spelt: Spelt) -> Any:
        if spelt[0] == "resident":
            stored = Stored(*spelt[1:])
            return stored.rows() if self._transport is None else stored.held_by(self._transport)
        if spelt[0] == "cell":
            self._unfilled.append((cell := CellType(), "dict", (0,) * len(spelt[1:]), spelt[1:]))
            return cell
        if spelt[0] != "made":
            return super()._begin(spelt)
        maker, parts = spelt[1], list(map(self._begin, spelt[2:]))
        if self._codes is None and maker in ("function", "method", "partial", "placed", "derivative"):
            return maker, *parts
        if maker != "function":
            return _MAKERS[maker](*parts)
        number, defaults, keywords, *cells = parts
        code, namespace = self._codes[number]
        function = FunctionType(code, namespace, None, defaults, tuple(cells))
        function.__kwdefaults__ = keywords
        return function


def _memories(inputs: Inputs) -> dict[int, Array]:
    """Those of the inputs that lie in this process."""
    arrays = {n: x._holding.in_host_memory() if isinstance(x, HeldArray) else x for n, x in inputs.arrays.items()}
    return {number: array for number, array in arrays.items() if array is not None}


def _spell_arrays(arrays: Sequence[Array], inputs: Inputs) -> tuple[list[Array], list[Any]]:
    """Blocks of memory, and for each array its input or block, its window there, and whether it is writable."""
    windows = {number: window_of(array) for number, array in _memories(inputs).items()}
    addresses, views, own = AddressBook(windows), dict[int, Any](), dict[int, Window]()
    for place, window in enumerate(map(window_of, arrays)):
        if 0 in window.shape or (found := addresses.find(window.offset)) is None:
            own[place] = window
        else:
            views[place] = "input", found[0], tuple(window.counted_from(windows[found[0]].offset))
    blocks: list[Array] = []
    for group in overlapping(own):
        block, start = arrays[group[0]], own[group[0]].offset
        if len(group) > 1 or not block.transpose(order_of(block)).flags.c_contiguous:
            whole = cover([own[place] for place in group])
            block, start = np.zeros(whole.shape, whole.dtype), whole.offset
            for place in group:
                own[place].counted_from(start).over(block)[...] = arrays[place]
        views |= {place: ("block", len(blocks), tuple(own[place].counted_from(start))) for place in group}
        blocks.append(block)
    return blocks, [(*views[place], array.flags.writeable) for place, array in enumerate(arrays)]


def capture(inputs: Inputs, stops: Sequence[Stop]) -> State:
    speller = _Speller(inputs)

    def spell(name: str, value: Any) -> Spelt:
        try:
            return speller.spell(value)
        except TypeError as error:
            raise Unsaveable(name, *error.args) from None

    spelt = [(tuple(place), {name: spell(name, x) for name, x in variables.items()}) for place, variables in stops]
    objects = {
        number: (kind, detail, spell(inputs.name_of(number), parts))
        for number, (kind, detail, parts) in inputs.changed_objects().items()
    }
    arrays = {n: spell_resident(x) if isinstance(x, HeldArray) else x for n, x in inputs.changed_arrays().items()}
    inputs.check_iterable([*objects, *arrays])
    blocks, views = _spell_arrays(speller.arrays, inputs)
    named = (*objects, *arrays)
    return {
        "stops": spelt,
        "objects": speller.objects,
        "blocks": blocks,
        "views": views,
        "changed_objects": objects,
        "changed_arrays": arrays,
        "names": {n: inputs.name_of(n) + ("" if inputs.is_whole_variable(n) else f"#{n}") for n in named},
        "streams": inputs.digest_of_streams(objects),
    }


def arrays_in(state: State, in_input: Callable[[int, Window], Any]) -> list[Any]:
    arrays, blocks = [], list(map(dense_copy, state["blocks"]))  # They may be views of the file.
    for where, number, fields, is_writable in state["views"]:
        window = Window(*fields)
        array = window.over(blocks[number]) if where == "block" else in_input(number, window)
        arrays.append(array if is_writable or not isinstance(array, np.ndarray) else read_only(array))
    return arrays


def elements_in(saved: Any) -> Array:
    """Of a changed input."""
    return Stored(*saved).rows() if type(saved) is tuple else saved


def is_for(inputs: Inputs, state: State) -> bool:
    """Given that the digests agree: whether the global generators that it has drawn from began alike."""
    changed = state["changed_objects"]
    return max(changed, default=-1) < len(inputs.items) and state["streams"] == inputs.digest_of_streams(changed)


def rebuild(inputs: Inputs, state: State, transport: Transport) -> tuple[tuple[Stop, ...], Callable[[], None]]:
    """The stops, and a function that makes the changes to the inputs."""
    memories = _memories(inputs)
    windows = {number: window_of(array) for number, array in memories.items()}
    groups = {number: group for group in overlapping(windows) for number in group}

    def in_input(number: int, window: Window) -> Array:
        require(number in windows, "it has a view of an array that now lies on a device")
        window, whole = window.counted_from(-windows[number].offset), cover([windows[n] for n in groups[number]]).span()
        require(whole[0] <= window.span()[0] <= window.span()[1] <= whole[1], "a view lies outside its array")
        owners = [memories[each] for each in groups[number]]
        return view_at(window, owners, any(owner.flags.writeable for owner in owners))

    read = StateReader(state, inputs.items.__getitem__, arrays_in(state, in_input), inputs.codes, transport).read
    stops = tuple(Stop(Place(*place), {name: read(x) for name, x in held.items()}) for place, held in state["stops"])
    objects = {n: Contents(kind, detail, read(parts)) for n, (kind, detail, parts) in state["changed_objects"].items()}

    def change_inputs() -> None:
        for number, elements in state["changed_arrays"].items():
            if isinstance(array := inputs.arrays[number], HeldArray) and type(elements) is tuple:
                Stored(*elements).write_to(array)
            else:
                set_elements(array, dense_copy(elements_in(elements)))
        for number, contents in objects.items():
            set_contents(inputs.items[number], contents)

    return stops, change_inputs
