"""The plan of a call, which is compiled and not run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from anfray.api.errors import CompileError
from anfray.api.targets import CPU0
from anfray.driver.compiler import compile_call
from anfray.driver.settings import Settings
from anfray.frontend.caller import Options
from anfray.frontend.fallback.preview import Outlook, preview
from anfray.ir.compiling import compiling
from anfray.ir.nodes import Graph
from anfray.ir.printing import format_dot, format_graphs
from anfray.observe.plan import Plan
from anfray.runtime.invocation import Remap


def explain_call(settings: Settings, args: Sequence[Any], kwargs: dict[str, Any], remap: Remap) -> Plan:
    dumps = []

    def inspect(step: str, graph: Graph) -> None:
        if step == "placement":
            dumps.extend([format_graphs(graph), format_dot(graph)])

    options, outlook = Options(run_time_dims=False), None
    try:
        compilation = compile_call(settings, args, kwargs, remap, options, inspect)
        outlook = compilation.loss and Outlook([compilation.loss], {})
    except CompileError as error:
        if settings.strict:
            raise
        with compiling():
            outlook = preview(settings.function, args, kwargs, settings.where, settings.target, settings.room, error)
        # What the pieces will be depends on what Python's parts give, so the plan has an empty program.
        compilation = compile_call(Settings(tuple, CPU0, True, "native", True), (), {}, remap, options, inspect)
        compilation.program = replace(compilation.program, name=settings.where.function)
        compilation.vm_graphs[0].location = settings.where
    program = compilation.program.by_shards if compilation.program.spreading else compilation.program
    parts = program, compilation.vm_graphs, compilation.notes, compilation.residents
    return Plan(*parts, *dumps, outlook or Outlook([], {}))  # type: ignore[call-arg, arg-type]
