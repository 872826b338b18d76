"""Measure anfray beside NumPy and its peers, in one run. docs/reference/benchmarks.md gives the method."""

import argparse

from benchmarks import (
    compile_time,
    containers,
    costs,
    gradients,
    language_model,
    loops,
    scientific_gradients,
    speed,
    whole_programs,
    with_python,
)
from benchmarks.cases import ALL_WORKLOADS, MORE_WORKLOADS, WORKLOADS
from benchmarks.idioms import IDIOMS
from benchmarks.measure import describe_machine, restart_in_fair_environment
from benchmarks.peers import PEERS
from benchmarks.programs import PROGRAMS

# A section that has workloads is given those of them that were chosen.
SECTIONS = {
    "speed": (WORKLOADS, lambda names, options: speed.compare("Workloads", names, options)),
    "more": (MORE_WORKLOADS, lambda names, options: speed.compare("More workloads", names, options)),
    "programs": (None, lambda _, options: whole_programs.compare(options)),
    "idioms": (None, lambda _, options: whole_programs.compare_idioms(options)),
    "loops": (None, lambda _, options: loops.compare(options)),
    "profiles": (WORKLOADS, loops.profiles),
    "containers": (None, lambda _, options: containers.growth(options)),
    "library-calls": (None, lambda _, options: containers.library_calls(options)),
    "python": (None, lambda _, options: with_python.compare(options)),
    "first-call": (WORKLOADS, costs.first_calls),
    "fixed-costs": (None, lambda _, options: costs.fixed_costs(options)),
    "memory": (WORKLOADS, lambda names, _: costs.memory(names)),
    "growth": (WORKLOADS, costs.growth),
    "gradients": (gradients.VARIABLES, gradients.compare),
    "scientific-gradients": (None, lambda _, options: scientific_gradients.compare(options)),
    "long-gradient": (None, lambda *_: scientific_gradients.long_loop()),
    "gpt2": (None, lambda _, options: language_model.generation(options)),
    "compile": (None, lambda *_: compile_time.compile_times()),
}


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)

    def choose(flag, choices, default):
        help_text = f"any of {', '.join(choices)}"
        parser.add_argument(
            flag[1:3], flag, nargs="*", choices=choices, default=default, metavar="NAME", help=help_text
        )

    choose("--sections", list(SECTIONS), default=list(SECTIONS))
    choose("--workloads", list(ALL_WORKLOADS), default=list(ALL_WORKLOADS))
    choose("--peers", ["numpy", *PEERS], default=["numpy", *PEERS])
    programs = [function.__name__ for function in (*PROGRAMS, *IDIOMS)]
    parser.add_argument(
        "--programs",
        nargs="+",
        choices=programs,
        default=programs,
        metavar="NAME",
        help=f"any of {', '.join(programs)}",
    )
    parser.add_argument("-b", "--budget", type=float, default=0.5, help="seconds spent on each figure (default: 0.5)")
    return parser.parse_args()


def main():
    options = parse_options()
    restart_in_fair_environment()
    print(describe_machine(), flush=True)
    for section in options.sections:
        workloads, measure = SECTIONS[section]
        names = [name for name in options.workloads if name in (workloads or ())]
        if names or workloads is None:
            measure(names, options)


if __name__ == "__main__":
    main()
