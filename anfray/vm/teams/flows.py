"""Where the values of a loop may go unchanged, or as views. That decides which can be sent as copies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from anfray.ir.operation import Role
from anfray.ops.host import fail
from anfray.vm.sunk import Block, Call, Literal, Loop, Operand, Register, Statement, Step, Unit, Yield, blocks_of, walk


class Flows:
    def __init__(self, unit: Unit, dead_inputs: Collection[Register]) -> None:
        self._inputs = set(unit.entry.parameters)
        self._onwards: dict[Operand, list[Operand]] = defaultdict(list)
        self._backwards: dict[Operand, list[Operand]] = defaultdict(list)
        self._given_out: list[Operand] = list(unit.entry.body.exit.values if unit.entry.body.exit else ())
        self._follow(unit.entry.body, (), ())
        dead: list[Operand] = [each for each in self._onwards if isinstance(each, Literal) and each.value is None]
        for each in walk(unit.entry.body):
            is_library = isinstance(each, Step) and each.op.role is Role.LIBRARY
            # A library's results may be the options of a union, and so may a function's.
            if len(each.results) > 1 and (isinstance(each, Call) or is_library):
                dead += each.results
        self.maybe_dead = _reached([*dead, *dead_inputs], self._onwards)
        for each in walk(unit.entry.body):
            self._follow_views(each)

    def _join(self, sources: Iterable[Operand], destinations: Iterable[Operand]) -> None:
        for source, destination in zip(sources, destinations, strict=False):
            self._onwards[source].append(destination)
            self._backwards[destination].append(source)

    def _follow(self, block: Block, results: Iterable[Register], parameters: Iterable[Register]) -> None:
        for statement in block.statements:
            inner_parameters = parameters
            if isinstance(statement, Loop):
                self._join(statement.args, inner_parameters := statement.parameters)
            for inner in blocks_of(statement):
                self._follow(inner, statement.results, inner_parameters)
        if block.exit is not None:
            self._join(block.exit.values, results if isinstance(block.exit, Yield) else parameters)

    def _follow_views(self, each: Statement) -> None:
        if isinstance(each, Call):
            self._given_out += each.args
        elif isinstance(each, Step) and each.op.role is Role.VIEW:
            self._join(each.args[:1], each.results)
        elif isinstance(each, Step) and each.op.role is Role.LIBRARY:
            self._given_out += (each.args[position] for position in each.attrs["call"].aliases)
        elif isinstance(each, Step) and (each.op is fail or each.attrs.get("keeps")):
            self._given_out += each.args

    def could_tell_copy(self, array: Register) -> bool:
        """Whether the caller may get it, and have the same memory by another way too."""
        if _reached([array], self._onwards).isdisjoint(self._given_out):
            return False
        origins = _reached([array], self._backwards)
        related = _reached(origins, self._onwards)
        return not origins.isdisjoint(self._inputs) or sum(each in related for each in self._given_out) > 1


def _reached(starts: Iterable[Operand], edges: Mapping[Operand, list[Operand]]) -> set[Operand]:
    found = set(pending := list(starts))
    while pending:
        for each in edges.get(pending.pop(), ()):
            if each not in found:
                found.add(each)
                pending.append(each)
    return found
