"""What the interpreter computes with, and the questions that each kind of value answers.

A value is a `RunTime` if only the running program knows it, a `Structure` if it is immutable and made of other values,
a `Ref` into the heap if it is mutable, and a `Union` if its form depends on the path taken. Anything else stands for
itself, from the number 3 to a module, and so does a tuple of values. `kind_of` gives what answers for those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from itertools import chain
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary.classes import defines, is_generator_class
from anfray.boundary.reconstruct import Pick, Reconstruction
from anfray.boundary.scan import Unsupported
from anfray.boundary.schema import Form
from anfray.boundary.structure import MISSING, BuiltinMethod, Compound, Fixed, can_put_together, fingerprint, is_mutable
from anfray.frontend.library.registry import ATTRIBUTES, METHODS, Rule
from anfray.ir.operation import never
from anfray.ir.terms import Handle, Int, Term
from anfray.ir.types import SCALAR_TYPES, ObjectType, ScalarType, Type

if TYPE_CHECKING:
    from anfray.frontend.builder import Builder
    from anfray.frontend.reconstruct import Reconstructor
    from anfray.frontend.values.operators import Operator

Value: TypeAlias = object
# A number or an array. To mypy, `float` stands for every known number: all of them have a term's operators.
Operand: TypeAlias = Term | float
K = TypeVar("K", bound="Kind")


class Precedence(IntEnum):
    """The order in which the operands of an operator are asked for its result."""

    OPAQUE = auto()
    ENUM = auto()
    CONTAINER = auto()
    NUMBER = auto()
    NONE = auto()


class Kind:
    """Answers for one value. The defaults are those of an object that can do nothing.

    An answer raises the program's own error where Python would, and a Refusal where Python would do something else.
    """

    precedence = Precedence.NONE
    has_special_methods = False  # Whether a class of the user's may define its operators.

    @property
    def value(self) -> Any:
        return self

    @property
    def python_class(self) -> Any:
        """What `type(value)` would be, or a marker for it."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        cls = self.python_class
        return f"numpy.{cls.__name__}" if cls.__module__ == "numpy" else str(cls.__name__)

    @property
    def rules_class(self) -> Any:
        """The class under which the rules for its methods and attributes are registered."""
        return self.python_class

    # Attributes and calls

    def attribute(self, b: Builder, name: str) -> Value:
        """Or MISSING."""
        cls = self.python_class
        if not defines(cls, name):
            if cls.__dictoffset__ or (cls in (map, chain) and defines(GeneratorType, name)):  # It stands for others.
                raise Refusal(f"the attribute {name} of a {self.name} is not supported", "read it outside")
            return MISSING
        if (rule := ATTRIBUTES.get((self.rules_class, name))) is not None:
            return rule(b, self.value)
        if callable(getattr(cls, name)):
            return structure(BuiltinMethod, (self.value,), name)
        raise Refusal(f"the attribute {name} of a {self.name} is not supported", "read it outside compiled code")

    def set_attribute(self, b: Builder, name: str, value: Value) -> None:
        """With the value UNBOUND, delete it."""
        advice = "keep the value in a variable, or in an object of your own class"
        raise Refusal(f"an attribute of a {self.name} cannot be set in compiled code", advice)

    def special_method(self, b: Builder, name: str) -> Value:
        """A method such as `__add__` that a class of the user's gives it, bound, or MISSING."""
        return MISSING

    def method_rule(self, name: str) -> tuple[Rule | None, str]:
        """The rule for a built-in method, and what messages and plans call its owner."""
        cls = self.python_class
        module = "numpy.random" if is_generator_class(cls) else cls.__module__
        return METHODS.get((self.rules_class, name)), f"{module}.{cls.__name__}"

    def call(self, b: Builder, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        if (method := self.special_method(b, "__call__")) is MISSING:
            b.fail(TypeError(f"'{self.name}' object is not callable"))
        return b.call(method, *args, **kwargs)

    @property
    def is_callable(self) -> bool:
        return defines(self.python_class, "__call__")

    # Items

    def get_item(self, b: Builder, index: Value) -> Value:
        if defines(self.python_class, "__getitem__"):
            raise Refusal(f"this subscript of a {self.name} is not supported", "use a tuple, a list or an array")
        b.fail(TypeError(f"'{self.name}' object is not subscriptable"))

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        if defines(self.python_class, "__setitem__"):
            raise Refusal(f"this assignment into a {self.name} is not supported", "use a list, a dict or an array")
        b.fail(TypeError(f"'{self.name}' object does not support item assignment"))

    def contains(self, b: Builder, item: Value) -> Value:
        """NotImplemented if a search through its items should tell."""
        return NotImplemented

    # Loops. What `open` gives is a *source*, which answers the other questions.

    def open(self, b: Builder) -> Value:
        """Like `iter(value)`, but the result is immutable."""
        cls = self.python_class
        if defines(cls, "__iter__", "__getattr__") or (defines(cls, "__getitem__") and cls not in SCALAR_TYPES):
            raise Refusal(f"looping over a {self.name} is not supported", "use a list, a tuple, a range or an array")
        b.fail(TypeError(f"'{self.name}' object is not iterable"))

    def length(self, b: Builder) -> Int:
        raise NotImplementedError

    def element(self, b: Builder, position: Int) -> Value:
        """The position is below the length, and is known unless `most_elements` is None."""
        raise NotImplementedError

    def goes_on(self, b: Builder, position: Int) -> Int:
        """Whether a loop goes on at a position below the length. That of a `reversed` list ends if the list shrinks."""
        return True

    def before_loop(self, b: Builder) -> None:
        """A loop over it is about to be compiled."""

    def after_loop(self, b: Builder) -> None:
        """It has been compiled as a real loop."""

    def most_elements(self, b: Builder) -> int | None:
        """A bound on the length if the structure is fixed, in which case a loop over it is expanded."""
        return None

    @property
    def may_change_length(self) -> bool:
        return False

    # Operators

    def truth(self, b: Builder) -> Int:
        """A Python bool."""
        return b.call(bool, b.call(len, self.value)) if defines(self.python_class, "__len__") else True

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        """It is among the operands. NotImplemented leaves the answer to the others."""
        return NotImplemented

    def operate_in_place(self, b: Builder, op: Operator, operand: Value) -> Value:
        return NotImplemented

    # Where paths meet

    def merge_key(self, is_apart: bool) -> Hashable:
        """Values with one key merge without a Union, part by part."""
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Value, ...]:
        return ()

    def with_parts(self, parts: Iterable[Value]) -> Value:
        return self.value

    # Leaving compiled code

    def describe(self, to: Reconstructor) -> Reconstruction:
        """How to make the real Python value."""
        raise Refusal(f"a {self.name} object cannot leave compiled code", "turn it into a list or a tuple")

    def item_form(self, b: Builder) -> Form:
        """Its form as an item of a run-time container."""
        advice = "keep numbers, strings, arrays, and containers or objects of them in it"
        raise Refusal(f"a container that grows in a loop cannot hold a {self.name} made at run time", advice)

    def in_draft(self, b: Builder) -> Value:
        """What the next translation will have in its place: see `guesses`."""
        return self.value


class Plain(Kind):
    """Answers for a value that stands for itself."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @property
    def value(self) -> Any:
        return self._value

    @property
    def python_class(self) -> Any:
        return type(self._value)

    def merge_key(self, is_apart: bool) -> Hashable:
        return fingerprint(self._value)

    def describe(self, to: Reconstructor) -> Reconstruction:
        refuse_unsupported(self._value)
        return Fixed(self._value)

    def item_form(self, b: Builder) -> Form:
        return super().item_form(b) if isinstance(self._value, Unsupported) else Fixed(self._value)


class RunTime(Handle, Kind):
    """A node. Each has one such value, made by `Builder.term`."""

    @property
    def python_class(self) -> Any:
        return class_of_type(self.node.type)

    def merge_key(self, is_apart: bool) -> Hashable:
        return self.node.type

    def describe(self, to: Reconstructor) -> Reconstruction:
        return to.leaf(self.node)


@dataclass(frozen=True, eq=False)
class Structure(Kind):
    """A `Compound` whose items are values. Make one with `structure`."""

    cls: Any
    items: tuple[Value, ...]
    detail: Any = None
    frozen: bool = False  # Of a heap object that has been copied, so that changing it would not reach the copy.

    @property
    def python_class(self) -> Any:
        return self.cls

    def as_dict(self) -> dict[Any, Value]:
        return dict(zip(self.detail, self.items, strict=True))

    def merge_key(self, is_apart: bool) -> Hashable:
        return self.cls, fingerprint(self.detail), len(self.items), self.frozen

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.items

    def with_parts(self, parts: Iterable[Value]) -> Self:
        return type(self)(self.cls, tuple(parts), self.detail, self.frozen)

    def describe(self, to: Reconstructor) -> Reconstruction:
        if not can_put_together(self.cls):
            return super().describe(to)
        return Compound(self.cls, self.detail, tuple(map(to.describe, self.items)))

    def item_form(self, b: Builder) -> Form:
        if not issubclass(self.cls, tuple) and not is_mutable(self.cls):
            return super().item_form(b)
        return Compound(self.cls, self.detail, tuple(kind_of(b.narrow(item)).item_form(b) for item in self.items))


@dataclass(frozen=True)
class Ref(Kind):
    """A mutable object. Its contents are a Structure, or a Union of them. Make one with `reference`."""

    id: int
    cls: Any

    @property
    def python_class(self) -> Any:
        return self.cls

    @property
    def is_callers(self) -> bool:
        """Whether it existed before the call. Those count down from -1, and new objects up from 1."""
        return self.id < 0

    def merge_key(self, is_apart: bool) -> Hashable:
        return self

    def describe(self, to: Reconstructor) -> Reconstruction:
        return to.object(self)


@dataclass(frozen=True, eq=False)
class Union(Kind):
    """It answers for none of its options: `control.each` parts the path, so that each answers for itself."""

    tag: Term  # A Python int: which option holds. The nodes of the others are dead.
    options: tuple[Value, ...]

    @property
    def python_class(self) -> Any:
        return Union

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.options

    def with_parts(self, parts: Iterable[Value]) -> Value:
        return Union(self.tag, tuple(parts))

    @property
    def may_change_length(self) -> bool:
        return any(kind_of(option).may_change_length for option in self.options)

    def after_loop(self, b: Builder) -> None:
        for option in self.options:
            kind_of(option).after_loop(b)

    def describe(self, to: Reconstructor) -> Reconstruction:
        return Pick(to.describe(self.tag), tuple(map(to.describe, self.options)))


# Choosing the kind of a value by its Python class

_KINDS: list[tuple[Callable[[Any], bool], type[Kind]]] = []


def kind_of_class(*classes: Any, where: Callable[[Any], bool] = never) -> Callable[[type[K]], type[K]]:
    """Make a subclass of Plain, RunTime, Structure or Ref the kind for these classes. A later claim wins."""

    def register(kind: type[K]) -> type[K]:
        _KINDS.insert(0, (lambda cls: cls in classes or where(cls), kind))
        kind_for.cache_clear()
        return kind

    return register


@functools.lru_cache(maxsize=1024)
def kind_for(family: Any, cls: Any) -> Any:
    return next((kind for claims, kind in _KINDS if issubclass(kind, family) and claims(cls)), family)


def kind_of(value: Value) -> Kind:
    return value if isinstance(value, Kind) else kind_for(Plain, type(value))(value)  # type: ignore[arg-type]


def structure(cls: Any, items: tuple[Value, ...], detail: Any = None, frozen: bool = False) -> Structure:
    made: Structure = kind_for(Structure, cls)(cls, items, detail, frozen)
    return made


def reference(number: int, cls: Any) -> Ref:
    made: Ref = kind_for(Ref, cls)(number, cls)
    return made


def class_of_type(type_: Type) -> Any:
    return type_.cls if isinstance(type_, ScalarType | ObjectType) else np.ndarray


def refuse_unsupported(*values: Value) -> None:
    for value in values:
        if isinstance(value, Unsupported):
            raise Refusal(f"{value.what} cannot be used in compiled code", value.advice)
