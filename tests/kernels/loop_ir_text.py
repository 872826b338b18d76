"""Loop IR as text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from anfray.api.errors import Location
from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Block, Const, Handle, Kernel, Module, Value
from anfray.kernels.nests import parts_of
from anfray.vm.sunk import Step


def format_module(module: Module) -> str:
    printer = _Printer()
    printer.line(0, f"module({printer.define(_received(module.inputs))}):")
    printer.block(1, module.body)
    printer.line(1, f"outputs {printer.text(module.outputs)}")
    for function in module.functions:
        printer.line(0, f"function {function.name}({printer.define(function.parameters)}):")
        printer.block(1, function.body)
    for kernel, name in printer.kernels.items():
        printer.line(0, f"{name}({printer.define(kernel.parameters)}) over {printer.text(kernel.extents)}:")
        for sweep in kernel.sweeps:
            for title, elements in (("sweep:", sweep.body), ("after:", sweep.after)):
                if elements:
                    printer.line(1, title)
                for element in elements:
                    printer.statement(2, element)
        if kernel.results:
            printer.line(1, f"results {printer.text(kernel.results)}")
    return "\n".join(printer.lines)


def _received(boxes: Iterable[loop_ir.Boxed]) -> list[Value]:
    values: list[Value] = []
    for box in boxes:
        parts = box.parts
        values += (
            (parts.owner, parts.pointer, *parts.shape, *parts.strides) if isinstance(parts, loop_ir.View) else parts
        )
    return [value for value in values if not isinstance(value, Const)]


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.kernels: dict[Kernel, str] = {}

    def line(self, depth: int, text: str) -> None:
        self.lines.append("  " * depth + text)

    def define(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.text(v)}: {v.kind.value if isinstance(v.kind, Handle) else v.kind}" for v in values)

    def text(self, item: Any) -> str:
        match item:
            case Const():
                return "null" if item.value is None else repr(item.value)
            case Value():
                return self.names.setdefault(item, f"%{len(self.names)}")
            case tuple():
                return f"({', '.join(map(self.text, item))})"
            case loop_ir.Access():
                return f"{self.text(item.pointer)} by {self.text(item.strides)}"
            case loop_ir.View():
                return f"{item.dtype}{self.text(item.shape)} at {self.text(item.pointer)} by {self.text(item.strides)}"
            case loop_ir.Boxed():
                return self.text(item.parts)
            case Kernel():
                return self.kernels.setdefault(item, f"kernel{len(self.kernels)}")
            case loop_ir.Function():
                return item.name
            case Step():
                return item.op.name
        return str(item)

    def block(self, depth: int, block: Block) -> None:
        for statement in block.statements:
            self.statement(depth, statement)
        if block.exit is not None:
            self.line(depth, f"{type(block.exit).__name__.lower()} {self.text(block.exit.values)}")

    def statement(self, depth: int, statement: Any) -> None:
        rest = {field.name: getattr(statement, field.name) for field in fields(statement)}
        rest.pop("shares", None), rest.pop("is_remote", None)
        results = [rest.pop("result")] if "result" in rest else rest.pop("results", ())
        if isinstance(statement, loop_ir.Allocate | loop_ir.Reserve):
            results = [rest.pop(name) for name in ("owner", "pointer") if name in rest]
        elif isinstance(statement, loop_ir.Callback):
            results = _received(statement.results)
        head = f"{self.define(results)} = " if results else ""
        if isinstance(statement, loop_ir.If):
            self.line(depth, f"{head}if {self.text(statement.condition)}:")
            self.block(depth + 1, statement.then)
            self.line(depth, "else:")
            self.block(depth + 1, statement.otherwise)
        elif isinstance(statement, loop_ir.Loop):
            self.line(depth, f"{head}loop({self.define(statement.parameters)}) from {self.text(statement.args)}:")
            self.block(depth + 1, statement.body)
        elif isinstance(statement, loop_ir.Fold | loop_ir.Break):
            values = (part for part in rest.values() if not isinstance(part, list))
            self.line(depth, f"{type(statement).__name__.lower()} {' '.join(map(self.text, values))}:")
            for part in parts_of(statement):
                self.statement(depth + 1, part)
        else:
            if isinstance(statement, loop_ir.Check):
                rest["error"] = type(statement.error(*[0] * len(statement.details))).__name__
            name = rest.pop("op", type(statement).__name__.lower())
            shown = (self.text(part) for part in rest.values() if part is not None and not isinstance(part, Location))
            self.line(depth, f"{head}{name} {' '.join(shown)}")
