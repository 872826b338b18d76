"""A function's graphs after one step of the compiler."""

import re

import anfray as af
from anfray.driver.compiler import compile_call
from anfray.frontend.caller import Options
from anfray.ir.printing import format_graphs


def after(step, function, *args, look=format_graphs, run_time_dims=False, **options):
    seen = {}

    def observer(name, graph):
        if name == step:
            seen[name] = look(graph)

    compile_call(af.jit(function, **options)._settings, args, {}, (), Options(run_time_dims, ()), observer)
    return seen[step]


def callees_in(text):
    return re.findall(r"= (\w+)\(", text)


def program_of(function, *args, **options):
    """Compiled afresh, whatever the disk cache holds."""
    return compile_call(af.jit(function, **options)._settings, args, {}, (), Options(False, ())).program


def instruction_names(program):
    return [type(instruction).__name__ for instruction in program.code]
