"""Recipes: how to make a real Python value from an abstract one, given its run-time leaves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from anfray.api.errors import Refusal
from anfray.api.targets import on
from anfray.frontend.hints import Unreachable
from anfray.frontend.inputs import Unsupported
from anfray.frontend.source import Code
from anfray.frontend.values import (
    UNBOUND,
    Cell,
    Function,
    Method,
    Placed,
    Ref,
    Struct,
    Text,
    Union,
    Value,
    class_name,
    class_of,
    with_keywords,
)
from anfray.ir.nodes import Node
from anfray.ops import host

if TYPE_CHECKING:
    from anfray.frontend.builder import Builder


@dataclass(slots=True)
class Ingredients:
    values: Sequence[Any]
    inputs: Sequence[Any] = ()  # The call's own leaves and mutable objects. Only the caller's process has them.
    objects: Sequence[Any] = ()
    originals: dict[int, list[Any]] = field(default_factory=dict)  # What its objects held before the call changed them.
    made: dict[int, Any] = field(default_factory=dict)


class Recipe:
    __slots__ = ()

    def make(self, using: Ingredients) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class FromValues(Recipe):
    position: int

    def make(self, using: Ingredients) -> Any:
        return using.values[self.position]


@dataclass(frozen=True, slots=True)
class FromInputs(Recipe):
    position: int

    def make(self, using: Ingredients) -> Any:
        return using.inputs[self.position]


@dataclass(frozen=True, slots=True)
class FromObjects(Recipe):
    position: int

    def make(self, using: Ingredients) -> Any:
        return using.objects[self.position]


@dataclass(frozen=True, slots=True)
class Itself(Recipe):
    value: Any

    def make(self, using: Ingredients) -> Any:
        return self.value


@dataclass(frozen=True, slots=True)
class Pick(Recipe):
    tag: Recipe
    options: tuple[Recipe, ...]

    def make(self, using: Ingredients) -> Any:
        return self.options[self.tag.make(using)].make(using)


@dataclass(frozen=True, slots=True)
class Shared(Recipe):
    """A mutable object, made once however often it is referred to."""

    id: int
    contents: Recipe

    def make(self, using: Ingredients) -> Any:
        if self.id not in using.made:
            using.made[self.id] = self.contents.make(using)
        return using.made[self.id]


@dataclass(frozen=True, slots=True)
class Assemble(Recipe):
    cls: Any
    detail: Any
    items: tuple[Recipe, ...]

    def make(self, using: Ingredients) -> Any:
        items = [item.make(using) for item in self.items]
        return tuple(items) if self.cls is tuple else _assembler(self.cls)(self.cls, self.detail, items)


@dataclass(frozen=True, slots=True)
class Invoke(Recipe):
    function: Recipe
    args: tuple[Recipe, ...]
    keywords: tuple[str, ...] = ()  # The names of the last arguments.

    def make(self, using: Ingredients) -> Any:
        return with_keywords(self.function.make(using), self.keywords, [arg.make(using) for arg in self.args])


def _function(cls: Any, code: Code, items: list[Any]) -> Any:
    assert code.compiled is not None
    defaults, keywords, *cells = items
    closure = tuple(cells[code.free_names.index(name)] for name in code.compiled.co_freevars)
    function = FunctionType(code.compiled, code.namespace, code.name, defaults or None, closure)
    function.__kwdefaults__ = dict(keywords) or None
    return function


def _instance(cls: Any, names: Sequence[str], items: list[Any]) -> Any:
    instance = SimpleNamespace() if cls is SimpleNamespace else object.__new__(cls)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(instance, name, item)
    return instance


_ASSEMBLERS: dict[Any, Callable[[Any, Any, list[Any]], Any]] = {
    list: lambda cls, detail, items: items,
    dict: lambda cls, keys, items: dict(zip(keys, items, strict=True)),
    Cell: lambda cls, detail, items: CellType() if items[0] is UNBOUND else CellType(items[0]),
    Function: _function,
    Method: lambda cls, detail, items: MethodType(*items),
    Placed: lambda cls, detail, items: on(str(items[1]))(items[0]),
}


def _assembler(cls: Any) -> Callable[[Any, Any, list[Any]], Any]:
    if cls in _ASSEMBLERS:
        return _ASSEMBLERS[cls]
    if issubclass(cls, tuple):
        return lambda cls, detail, items: cls._make(items)
    return with_keywords if issubclass(cls, slice | range | functools.partial | BaseException) else _instance


class Cookbook:
    """Writes recipes that share one list of run-time leaves.

    With `in_caller`, which maps the program's inputs to their positions, recipes are for the caller's process: they
    refer to its own objects and inputs rather than to copies.
    """

    def __init__(self, b: Builder, in_caller: Mapping[Node, int] | None = None) -> None:
        self.b = b
        self.in_caller = in_caller
        self.leaves: dict[Node, int] = {}
        self._open: set[int] = set()

    def recipe(self, value: Value) -> Recipe:
        value = self.b.narrow(value)
        if isinstance(value, Node):
            if self.in_caller and value in self.in_caller:
                return FromInputs(self.in_caller[value])
            return FromValues(self.leaves.setdefault(value, len(self.leaves)))
        if isinstance(value, Union):
            return Pick(self.recipe(value.tag), tuple(map(self.recipe, value.options)))
        if type(value) is tuple:
            return Assemble(tuple, None, tuple(map(self.recipe, value)))
        if isinstance(value, Struct) and value.cls is Text:
            return Invoke(self.recipe(value.items[0]), tuple(map(self.recipe, value.items[1:])), value.keys)
        if isinstance(value, Struct):
            _check_can_leave(value)
            return Assemble(value.cls, value.detail, tuple(map(self.recipe, value.items)))
        if isinstance(value, Ref):
            return self._object(value)
        if isinstance(value, Unsupported):
            raise Refusal(f"{value.what} cannot be used in compiled code", value.advice)
        return Itself(value)

    def _object(self, ref: Ref) -> Recipe:
        if ref.id < 0 and self.in_caller is not None:
            return FromObjects(object_number(ref))
        if ref.id in self._open:
            raise Refusal(f"a {class_name(ref)} that contains itself cannot leave compiled code", "break the cycle")
        self._open.add(ref.id)
        contents = self.recipe(self.b.contents(ref))
        self._open.remove(ref.id)
        return Shared(ref.id, contents)


def raise_error(b: Builder, error: Value) -> NoReturn:
    """The program raises an exception that the caller's process will make."""
    if isinstance(error, type) and issubclass(error, BaseException):
        error = Struct(error, ())
    if not issubclass(class_of(error), BaseException):
        b.fail(TypeError("exceptions must derive from BaseException"))
    cookbook = Cookbook(b)
    action = b.action(cookbook.recipe(error))
    with b.placed(None):
        b.emit(host.fail, *cookbook.leaves, action=action)
    raise Unreachable


def _check_can_leave(value: Struct) -> None:
    if isinstance(value.detail, Code) and value.detail.compiled is None:
        raise Refusal("this lambda cannot leave compiled code", "put it on a line of its own, or use def")
    internal = value.cls.__module__.startswith("anfray.") and value.cls not in _ASSEMBLERS
    if internal or value.cls in (zip, enumerate, reversed, map, chain, super, np.flatiter):
        raise Refusal(f"a {class_name(value)} object cannot leave compiled code", "turn it into a list or a tuple")


def object_ref(number: int, cls: Any) -> Ref:
    """The caller's object of this number in the scan. Even ids are left for the variables of modules."""
    return Ref(-1 - 2 * number, cls)


def object_number(ref: Ref) -> int:
    assert ref.id % 2
    return (-1 - ref.id) // 2
