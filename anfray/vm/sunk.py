"""The sunk form: what every backend takes, for a straight segment and for a whole region alike.

It is SSA with nested control flow. Statements run in the order listed; a register is visible after its definition,
in its own block and the blocks inside it. Tuples, closures and effect tokens are gone.

An array may be passed to a register of a wider type (run-time dimensions, weaker packing). Scalars and objects
always have exactly the register's type.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from anfray.api.errors import Location
from anfray.ir.nodes import AliasClass as AliasClass
from anfray.ir.operation import Operation, Role
from anfray.ir.types import TupleType, Type


@dataclass(eq=False, slots=True)
class Register:
    type: Type
    memory: AliasClass | None = None  # For arrays and objects.
    name: str = ""


@dataclass(frozen=True, eq=False, slots=True)
class Literal:
    """A scalar, or with the value None a dead value of any type: one that is passed along but never used."""

    value: Any
    type: Type


Operand: TypeAlias = Register | Literal


@dataclass(eq=False, slots=True)
class Step:
    """`op.run(*args, **attrs)`. An operation whose type is a tuple has one result per item."""

    op: Operation
    args: tuple[Operand, ...]
    attrs: Mapping[str, Any]
    results: tuple[Register, ...]
    location: Location
    fused: frozenset[Location] = frozenset()  # Other lines whose work it has taken over.

    @property
    def result_type(self) -> Type:
        if len(self.results) == 1 and self.op.role is not Role.LIBRARY:
            return self.results[0].type
        return TupleType(tuple(result.type for result in self.results))


@dataclass(eq=False, slots=True)
class Call:
    """A call to a recursive function; all others are inlined. It counts toward the depth limit."""

    procedure: Procedure
    args: tuple[Operand, ...]
    results: tuple[Register, ...]
    location: Location


@dataclass(eq=False, slots=True)
class If:
    condition: Operand  # A Python bool.
    then: Block
    otherwise: Block
    results: tuple[Register, ...]
    location: Location


@dataclass(eq=False, slots=True)
class Switch:
    selector: Operand  # A Python int in range(len(arms)).
    arms: tuple[Block, ...]
    results: tuple[Register, ...]
    location: Location


@dataclass(eq=False, slots=True)
class Loop:
    """Runs `body` with `parameters` set to `args`, and again at each Repeat, until the body yields the results."""

    parameters: tuple[Register, ...]
    args: tuple[Operand, ...]
    body: Block
    results: tuple[Register, ...]
    location: Location


@dataclass(eq=False, slots=True)
class Yield:
    """Gives the results of the If, Switch, Loop or Procedure that owns the block."""

    values: tuple[Operand, ...]


@dataclass(eq=False, slots=True)
class Repeat:
    """A back edge: assigns the innermost loop's parameters simultaneously. It may end an arm inside the body."""

    values: tuple[Operand, ...]


Statement: TypeAlias = Step | Call | If | Switch | Loop


@dataclass(eq=False, slots=True)
class Block:
    statements: list[Statement] = field(default_factory=list)
    exit: Yield | Repeat | None = None  # None: control never gets here, as the last statement raises or repeats.


@dataclass(eq=False, slots=True)
class Procedure:
    name: str
    parameters: tuple[Register, ...]
    results: tuple[Register, ...]  # They only describe the yielded values: nothing reads them.
    body: Block


class Related(NamedTuple):
    """The length of an axis, as a length of more than 1 that other axes share, and an excess over that."""

    name: str
    excess: int


UsualShape: TypeAlias = tuple[int | Related | None, ...]


@dataclass(eq=False, slots=True)
class Unit:
    """What one External runs. It can be pickled."""

    entry: Procedure
    callees: tuple[Procedure, ...]
    # What the parameters' shapes are likely to be, though they are run-time values. A backend may favour that case.
    usual_shapes: tuple[UsualShape, ...] = ()
    int64_inputs: tuple[int, ...] = ()  # The positions of the Python ints among them that are certain to fit 64 bits.
    input_ranges: tuple[tuple[int, tuple[int, int]], ...] = ()  # Some of those positions, each with its int's extremes.
    is_profiled: bool = False

    def statements(self) -> Iterator[Statement]:
        for procedure in (self.entry, *self.callees):
            yield from walk(procedure.body)


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    if isinstance(statement, Switch):
        return statement.arms
    return (statement.body,) if isinstance(statement, Loop) else ()


def walk(block: Block) -> Iterator[Statement]:
    """Every statement, nested ones included, in order."""
    pending = list(reversed(block.statements))
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(blocks_of(statement)):
            pending.extend(reversed(inner.statements))
