"""What an operation declares. `anfray.ops` defines each one, and every later step reads these declarations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, Flag, auto
from typing import Any, NamedTuple

from anfray.ir.indices import run_time_entries
from anfray.ir.primitive import PRIMITIVES, Primitive
from anfray.ir.types import ArrayType, ScalarType, Type


class Role(Enum):
    COMPUTE = "compute"  # Reads its array arguments. An array result is fresh.
    VIEW = "view"  # The result may share the memory of argument 0.
    SHAPE = "shape"  # Reads only the dimensions of argument 0.
    WRITE = "write"  # Writes argument 0, reads the rest, and has no result.
    LIBRARY = "library"  # Calls Python. Its attributes say what it writes and aliases.
    HOST = "host"  # Acts in the caller's process, in program order.


def never(*args: Any, **attrs: Any) -> bool:
    return False


def always(*args: Any, **attrs: Any) -> bool:
    return True


class Takes(Flag):
    """The kinds of operand."""

    BOOL = auto()  # These four are Python's own.
    INT = auto()
    FLOAT = auto()
    COMPLEX = auto()
    NUMPY_SCALAR = auto()
    ARRAY = auto()  # Of one or more axes.
    NO_AXES = auto()  # An array that has none.
    OBJECT = auto()

    PYTHON_NUMBER = BOOL | INT | FLOAT | COMPLEX
    SCALAR = PYTHON_NUMBER | NUMPY_SCALAR
    ELEMENTS = NUMPY_SCALAR | ARRAY
    ANY_ARRAY = ARRAY | NO_AXES
    NUMPY = NUMPY_SCALAR | ANY_ARRAY
    ANYTHING = SCALAR | ANY_ARRAY | OBJECT

    @staticmethod
    def of(type_: Type | None) -> Takes:
        if isinstance(type_, ScalarType):
            return Takes[type_.cls.__name__.upper()] if type_.python else Takes.NUMPY_SCALAR
        return Takes.OBJECT if not isinstance(type_, ArrayType) else Takes.ARRAY if type_.ndim else Takes.NO_AXES


class Signature:
    """The operands and attributes that an operation takes. Backends trust it, so the verifier and the loader check it.

    Any number of operands of the kind `rest` may follow the others. Last come the Python ints that fill the run-time
    entries of a `shape` or an `index`. `requires` is given the types of all but those, and the attributes.
    """

    def __init__(
        self,
        *operands: Takes,
        rest: Takes | None = None,
        attributes: str = "",
        optional: str = "",
        requires: Callable[..., object] = always,
    ) -> None:
        self.operands, self.rest, self.requires = operands, rest, requires
        self.attributes, self.optional = attributes.split(), optional.split()

    @property
    def arity(self) -> int | None:
        return None if self.rest or {"shape", "index"}.intersection(self.attributes) else len(self.operands)

    def accepts(self, types: Sequence[Type | None], attrs: Mapping[str, Any]) -> bool:
        if attrs.keys() - set(self.optional) != set(self.attributes):
            return False
        count = len(types) - run_time_entries(attrs)
        kinds = [*self.operands, *[self.rest] * (count - len(self.operands)), *[Takes.INT] * (len(types) - count)]
        fits = len(kinds) == len(types) and all(k and Takes.of(t) in k for k, t in zip(kinds, types, strict=True))
        return fits and bool(self.requires(*types[:count], **attrs))


class NumPyCall(NamedTuple):
    """How a call of a NumPy function becomes an operation."""

    function: Callable[..., Any]
    # Takes a builder and the function's arguments, each an array or None. With NotImplemented, NumPy itself is called.
    build: Callable[..., Any]
    example: str  # Its arguments, in terms of a matrix `a`, for the manual's table of what is native.


@dataclass(frozen=True, eq=False, repr=False)
class Operation(Primitive):
    """The rules that are functions take the operands, or what is known of them, then the attributes as keywords."""

    arity: int | None = field(init=False)
    signature: Signature
    infer: Callable[..., Type]  # The type rule. It raises the program's own exception if the types make that certain.
    run: Callable[..., Any]  # The meaning: constant folder, reference backend and test oracle.
    may_raise: Callable[..., bool] = never
    role: Role = Role.COMPUTE
    _: KW_ONLY
    axes: Callable[..., Sequence[Any]] | None = None  # The shape rule: see `ir.dimensions`.
    scalar: Any = None  # An `ops.scalar.ScalarForm`, for work on scalars and for work that treats each element alike.
    # Whether backends compute it by a routine of its name, given the result, shaped by `axes`, and the operands.
    is_routine: bool = False
    gradient: Callable[[Any], None] | None = None  # It is given an `ops.backward.BackwardStep`.
    is_flat: Callable[[Any], bool] = never  # Given the result's type: whether the gradient is zero wherever it exists.
    numpy: NumPyCall | None = None  # A ufunc needs none, and nor does what only the front end's own rules emit.
    title: Callable[..., str] | None = None  # Given the attributes: what users call it, if not by its name.
    # Its name in saved programs, which must never change. The default is `name`, and None keeps it out of them.
    saved_as: str | None = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "arity", self.signature.arity)
        if self.saved_as is not None:
            object.__setattr__(self, "saved_as", self.saved_as or self.name)

    def title_with(self, attrs: Mapping[str, Any]) -> str:
        return self.title(**attrs) if self.title else self.name


def operations() -> list[Operation]:
    return [each for each in PRIMITIVES.values() if isinstance(each, Operation)]
