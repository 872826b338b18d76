"""The process in which a long run checks its programs, so that a crash or a hang ends only this."""

import atexit
import contextlib
import faulthandler
import random

import anfray as af
from anfray.spread import splitting

from . import guards, idioms, oracle, trips
from .programs import Writer, length
from .shrink import shrink

HANG_SECONDS = 180
_LASTING = contextlib.ExitStack()


def start(options):
    faulthandler.enable()
    if options.idioms:
        _LASTING.enter_context(idioms.in_small_bands())
    if options.spread:
        splitting.LARGE = 2
        atexit.register(af.Runtime(["CPU"] * options.spread, ray=options.ray).start().close)
    elif options.ray:
        devices = ["CPU:0", *(target for target in options.targets if target not in ("CPU", "CPU:0"))]
        atexit.register(af.Runtime(devices, ray=options.ray).start().close)


def program(options, number):
    """Its syntax tree and CPython's outcomes. Drawing through Hypothesis would cost a third as much as compiling."""
    if options.trips:
        source = trips.module(f"{options.seed}/{number}")
        return oracle.parse(source), list(oracle.outcomes(source))
    draw = random.Random(f"{options.seed}/{number}")
    if options.idioms:
        return idioms.program(draw, number, options.targets[0])
    while True:
        source = Writer(draw.randrange, list(options.targets), options.python).module()
        if length(source) <= options.max_lines and (expected := oracle.expected_outcomes(tree := oracle.parse(source))):
            return tree, expected


def examine(options, number, variants, known_kinds):
    """None if the program agrees with CPython. Else the difference and the source, shrunk if its kind is new."""
    faulthandler.dump_traceback_later(HANG_SECONDS + options.shrink, exit=True)
    try:
        tree, expected = program(options, number)
        with trips.every_loop_pays() if options.trips else contextlib.nullcontext():
            found = oracle.check(tree, expected, options.backend, variants)
        if found and found.kind not in known_kinds and not (options.idioms or options.trips):
            tree, found = shrink(tree, found, options.backend, options.shrink)
        return found and (found, guards.plain(tree))
    finally:
        faulthandler.cancel_dump_traceback_later()
