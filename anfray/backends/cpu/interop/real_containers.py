"""The commonest uses of real lists, dicts, sets and objects. Any other is a call of the method."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from types import MemberDescriptorType
from typing import NamedTuple, cast

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import BOOL as LLVM_BOOL
from anfray.backends.cpu.codegen.types import I32, I64, PTR, U64, VOID
from anfray.backends.cpu.constants import Made
from anfray.backends.cpu.containers.requests import Request, int_in
from anfray.backends.cpu.interop.making import Maker, can_make
from anfray.backends.cpu.interop.matching import match
from anfray.backends.cpu.interop.outcome import Outcome
from anfray.backends.cpu.interop.shared_keys import place_of_value
from anfray.backends.cpu.natives.registry import Writer
from anfray.backends.cpu.natives.step import NativeStep, Parts, object_of
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.objects import Object, new_reference
from anfray.backends.cpu.support.records import call
from anfray.boundary.containers import ABSENT, family_of
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed
from anfray.ir.types import BOOL, INT, ScalarType

_LOOK_AHEAD = 8


class _Use:
    def __init__(self, s: NativeStep, request: Request, values: Sequence[Parts]) -> None:
        s.take_gil()
        self.s, self.f, self.request, self.values = s, s.f, request, values
        self.maker, self.real = Maker(s.state, s.around.constant), object_of(values[0])

    def made(self, position: int) -> LlvmValue:
        return self.maker.make(self.request.args[position], self.values)

    def place(self, position: int) -> LlvmValue:
        """In a list, of the item at that argument."""
        index, length = int_in(self.f, self.request.args[position], self.values), Object.length.get(self.real)
        index = (index < 0).select(index + length, index)
        self.s.python_if(index.to(U64) >= length.to(U64))
        return Object.list_items.get(self.real) + index * WORD

    def status_of(self, function: str, *positions: int) -> LlvmValue:
        """Of a C function that is given the container and these arguments."""
        args = list(map(self.made, positions))
        status = call(self.f, function, I32, self.real, *args)
        self.maker.drop(*args)
        self.python_if_raised(status < 0)
        return status

    def python_if_raised(self, failed: LlvmValue) -> None:
        with self.f.when(failed, likely=False):
            call(self.f, "PyErr_Clear", VOID)
        self.s.python_if(failed)

    def results_for(self, found: LlvmValue, owned: LlvmValue | None = None) -> list[Parts]:
        outcome = Outcome(self.s)

        def let_go() -> None:
            if owned is not None:
                self.maker.drop(owned)

        match(self.s, found, outcome, let_go)
        let_go()
        self.s.python_if(self.f.const(LLVM_BOOL, True))
        return outcome.results()


def _length(use: _Use) -> list[Parts]:
    is_list = use.request.subject.cls is list
    return [Parts(INT, (Object.length.get(use.real) if is_list else call(use.f, "PyObject_Size", I64, use.real),))]


def _get_item(use: _Use) -> list[Parts]:
    f, place = use.f, use.place(0)
    widths = {len(form.items) if isinstance(form, Compound) and form.cls is tuple else 0 for form in use.request.forms}
    if len(widths) == 1 and (width := min(*widths, _LOOK_AHEAD)):
        with f.when(place.eq(Object.list_items.get(use.real))):
            _fetch_ahead(use, width)
    return use.results_for(f.load(PTR, place))


def _fetch_ahead(use: _Use, width: int) -> None:
    """A loop over a short list of tuples, such as a node's edges, would wait for each object's memory in turn."""
    f = use.f
    with f.range(0, f.intrinsic("smin", Object.length.get(use.real), _LOOK_AHEAD)) as number:
        item = f.load(PTR, Object.list_items.get(use.real) + number * WORD)
        with f.when(Object.cls.get(item).eq(use.s.constant(tuple))), f.when(Object.length.get(item).eq(width)):
            for position in range(width):
                part = f.load(PTR, item + Object.TUPLE_ITEMS + position * WORD)
                f.prefetch(part)


def _set_item(use: _Use) -> list[Parts]:
    item = use.made(1)  # First, as making it may collect garbage, and so let another thread shorten the list.
    with use.f.when(_is_outside(use), likely=False):
        use.maker.drop(item)
    place = use.place(0)
    old = use.f.load(PTR, place)
    use.f.store(place, item)
    use.maker.drop(old)
    return []


def _is_outside(use: _Use) -> LlvmValue:
    index, length = int_in(use.f, use.request.args[0], use.values), Object.length.get(use.real)
    return (index >= length) | (index < -length)


def _swap(use: _Use) -> list[Parts]:
    places = use.place(0), use.place(1)
    for place, item in zip(places, [use.f.load(PTR, each) for each in places[::-1]], strict=True):
        use.f.store(place, item)
    return []


def _look_up(use: _Use) -> list[Parts]:
    found = call(use.f, "PyDict_GetItemWithError", PTR, use.real, key := use.made(0))
    use.maker.drop(key)
    with use.f.when(found.eq(0)):
        use.python_if_raised(call(use.f, "PyErr_Occurred", PTR).ne(0))
    return use.results_for(found.eq(0).select(use.s.constant(ABSENT), found))


def _entry_at(use: _Use) -> list[Parts]:
    """Each step remembers where in which dict it was, as a loop asks for the entries in order."""
    f, position = use.f, int_in(use.f, use.request.args[0], use.values)
    memory, found = use.s.around.zeroed(3 * WORD), f.stack(2 * WORD, WORD)
    last_dict, next_position, cursor = (memory + WORD * number for number in range(3))
    goes_on = f.load(PTR, last_dict).eq(use.real) & f.load(I64, next_position).eq(position) & (position > 0)
    use.s.python_if(position < 0)
    f.store(cursor, goes_on.select(f.load(I64, cursor), 0))
    f.store(last_dict, f.const(PTR, 0))
    with f.range(goes_on.select(position, 0), position + 1):
        use.s.python_if(call(f, "PyDict_Next", I32, use.real, cursor, found, found + WORD).eq(0))
    f.store(last_dict, use.real)
    f.store(next_position, position + 1)
    entry = use.maker.tuple_of([new_reference(f, f.load(PTR, found + offset)) for offset in (0, WORD)])
    return use.results_for(entry, entry)


def _name_of(use: _Use) -> LlvmValue:
    return use.s.constant(Made(sys.intern, (cast(Fixed, use.request.args[0]).value,)))


def _is_slot(use: _Use) -> bool:
    name = cast(Fixed, use.request.args[0]).value
    return isinstance(inspect.getattr_static(use.request.subject.cls, name, None), MemberDescriptorType)


def _own_dict(use: _Use) -> LlvmValue:
    own = call(use.f, "PyObject_GenericGetDict", PTR, use.real, use.f.const(PTR, 0))
    use.python_if_raised(own.eq(0))
    use.maker.drop(own)  # The object keeps it.
    return own


def _get_attribute(use: _Use) -> list[Parts]:
    f, name = use.f, _name_of(use)
    if _is_slot(use):
        found = call(f, "PyObject_GenericGetAttr", PTR, use.real, name)
        use.python_if_raised(found.eq(0))
        return use.results_for(found, found)
    own, value = _own_dict(use), f.variable(PTR, 0)
    with f.when((place := place_of_value(use.s, own, name)).ne(0), likely=True) as otherwise:
        value.set(f.load(PTR, place))
        otherwise()
        value.set(call(f, "PyDict_GetItem", PTR, own, name))
    return use.results_for(value.get().eq(0).select(use.s.constant(ABSENT), value.get()))


def _set_attribute(use: _Use) -> list[Parts]:
    f, name, value, done = use.f, _name_of(use), use.made(1), use.f.label()
    # The garbage collector must be told of anything but a number that goes into a dict.
    if not _is_slot(use) and isinstance(use.request.form_of(use.request.args[1]), ScalarType):
        with f.when((place := place_of_value(use.s, _own_dict(use), name)).ne(0), likely=True):
            old = f.load(PTR, place)
            f.store(place, value)
            use.maker.drop(old)
            f.jump(done)
    status = call(f, "PyObject_GenericSetAttr", I32, use.real, name, value)
    use.maker.drop(value)
    use.python_if_raised(status < 0)
    f.place(done)
    return []


def _changing(function: str, *positions: int) -> Callable[[_Use], list[Parts]]:
    def write(use: _Use) -> list[Parts]:
        use.status_of(function, *positions)
        return []

    return write


def _testing(function: str) -> Callable[[_Use], list[Parts]]:
    return lambda use: [Parts(BOOL, (use.status_of(function, 0).ne(0),))]


class _Way(NamedTuple):
    write: Callable[[_Use], list[Parts]]
    takes: str  # See `Request.is_like`.
    gives: Form | None


_NOTHING = Fixed(None)
_WAYS = {
    **{f"{family}.__len__": _Way(_length, "", INT) for family in ("list", "deque", "dict", "set")},
    "list.__getitem__": _Way(_get_item, "i", None),
    "list.__setitem__": _Way(_set_item, "ix", _NOTHING),
    "list.swap": _Way(_swap, "ii", _NOTHING),
    "list.append": _Way(_changing("PyList_Append", 0), "x", _NOTHING),
    "dict.get": _Way(_look_up, "xa", None),
    "dict.entry_at": _Way(_entry_at, "i", None),
    "dict.__setitem__": _Way(_changing("PyDict_SetItem", 0, 1), "xx", _NOTHING),
    "dict.__contains__": _Way(_testing("PyDict_Contains"), "x", BOOL),
    "set.add": _Way(_changing("PySet_Add", 0), "x", _NOTHING),
    "set.discard": _Way(_changing("PySet_Discard", 0), "x", _NOTHING),
    "set.__contains__": _Way(_testing("PySet_Contains"), "x", BOOL),
    "object.get": _Way(_get_attribute, "n", None),
    "object.set": _Way(_set_attribute, "nx", _NOTHING),
}


def writer_for(request: Request) -> Writer | None:
    way = _WAYS.get(f"{family_of(request.subject.cls)}.{request.name}")
    if way is None or not request.is_like(way.takes, way.gives) or not all(map(can_make, request.args)):
        return None
    return lambda s, *values, call: way.write(_Use(s, request, values))
