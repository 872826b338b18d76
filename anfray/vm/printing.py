"""Linked programs and the sunk form as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from anfray.vm.program import Program
from anfray.vm.sunk import Block, Call, If, Literal, Loop, Operand, Register, Repeat, Step, Unit, blocks_of


def format_program(program: Program) -> str:
    lines = [f"{address:>4}  {instruction}" for address, instruction in enumerate(program.code)]
    for segment in program.segments:
        lines += ["", f"segment #{segment.number} on {segment.target}", format_unit(segment.unit)]
    return "\n".join(lines)


def format_unit(unit: Unit) -> str:
    numbers: dict[Register, int] = {}

    def name(operand: Operand) -> str:
        if isinstance(operand, Literal):
            return "dead" if operand.value is None else repr(operand.value)
        return f"%{operand.name}{numbers.setdefault(operand, len(numbers))}"

    def used(operands: Sequence[Operand]) -> str:
        return ", ".join(map(name, operands))

    def defined(registers: Sequence[Register]) -> str:
        return ", ".join(f"{name(register)}: {register.type}" for register in registers)

    def block_lines(block: Block, indent: str) -> Iterator[str]:
        for statement in block.statements:
            start = indent + (f"{defined(statement.results)} = " if statement.results else "")
            if isinstance(statement, Step):
                attrs = [f"{key}={getattr(value, '__name__', value)}" for key, value in statement.attrs.items()]
                yield f"{start}{statement.op}({', '.join([*map(name, statement.args), *attrs])})"
            elif isinstance(statement, Call):
                yield f"{start}call {statement.procedure.name}({used(statement.args)})"
            elif isinstance(statement, Loop):
                yield f"{start}loop ({defined(statement.parameters)}) from ({used(statement.args)}):"
            elif isinstance(statement, If):
                yield f"{start}if {name(statement.condition)}:"
            else:
                yield f"{start}switch {name(statement.selector)}:"
            for position, inner in enumerate(blocks_of(statement)):
                if isinstance(statement, If) and position:
                    yield f"{indent}else:"
                elif not isinstance(statement, If | Loop):
                    yield f"{indent}case {position}:"
                yield from block_lines(inner, indent + "  ")
        if block.exit is not None:
            word = "repeat" if isinstance(block.exit, Repeat) else "yield"
            yield f"{indent}{word} {used(block.exit.values)}".rstrip()

    lines = []
    for procedure in (unit.entry, *unit.callees):
        lines += [f"procedure {procedure.name}({defined(procedure.parameters)}):", *block_lines(procedure.body, "  ")]
    return "\n".join(lines)
