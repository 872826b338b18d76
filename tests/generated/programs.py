"""Writes the source of a module with `main`, `arguments`, `TARGET` and `CALLS`."""

import functools
import math
import re
from dataclasses import dataclass, field, replace
from itertools import count

from hypothesis import strategies as st

from .grammar import (
    BRANCHES,
    IDIOMS,
    LEAVES,
    LOCALS,
    LOOPS,
    PYTHON_LOCALS,
    PYTHON_LOOPS,
    PYTHON_STATEMENTS,
    RISKS,
    STATEMENTS,
)

HOLE = re.compile(r"\$(\w+)")

# Mostly float32, which every device has. A program has two dtypes, so that its variables have few types.
PALETTES = [
    *[("float32", "float32")] * 5,
    *[("float64", "float64"), ("int64", "int64"), ("float32", "float64"), ("float64", "int64")] * 2,
    ("float32", "int32"),
    ("float32", "float16"),
    ("float32", "bool"),
    ("int32", "int8"),
    ("int64", "uint8"),
]
VECTORS = ["sample(n, {})", "sample(n, {})", "sample(2 * n, {})[::2]", "sample(n, {})[::-1]"]
MATRICES = [
    "sample(rows * n, {}).reshape(rows, n)",
    "sample(rows * n, {}).reshape(n, rows).T",
    "sample(rows * (n + 1), {}).reshape(rows, n + 1)[:, 1:]",
    "sample(rows * n * 2, {}).reshape(rows, 2 * n)[::-1, ::2]",
]
OVERLAPS = [*[""] * 6, "b = a", "b = a[::-1]", "a = m[-1]", "b = sample(n + 1, a.dtype, 2); a, b = b[1:], b[:-1]"]

PRELUDE = """\
import numpy as np

import anfray as af

TOTALS = np.zeros(3, np.float32)


def sample(size, dtype, salt):
    values = (np.arange(size) * 5 + salt) % 11 - 4
    return (values / 2 + 0.25 if np.dtype(dtype).kind == "f" else values).astype(dtype)
"""

PYTHON_PRELUDE = """\
import collections
import contextlib

SCALE = 2.0


def opaque(value):
    return collections.deque([value]).pop()


def meddle(array):
    opaque(array)[...] = array[::-1].copy()


def meddled(array):
    meddle(array)
    return array


def rescale():
    globals()["SCALE"] = 2.5 - SCALE


def counted(count):
    for number in range(count):
        print("yields", number)
        yield number * 2 + 1


def reflections(array):
    try:
        for _ in range(2):
            array = array[::-1]
            array[:1] = 1
            yield array
    finally:
        print("closed")


@contextlib.contextmanager
def announced(array):
    print("enters", array)
    try:
        yield
    finally:
        print("leaves", array)


class Box:
    def __init__(self, v, s):
        self.v, self.s = v, s

    def turn(self):
        self.v = opaque(self.v[::-1])
"""


@dataclass(frozen=True)
class Scope:
    variables: dict  # Name -> kind.
    result: str  # The template of what the function returns.
    calls: dict = field(default_factory=dict)  # Kind -> templates of calls that give it.
    in_loop: bool = False

    def names(self, kind):
        return [name for name, found in self.variables.items() if found == kind]

    def calling(self, kind, template):
        return replace(self, calls={**self.calls, kind: [*self.calls.get(kind, []), template]})


@functools.cache
def possible(templates, kinds):
    """The templates that need variables of only these kinds."""
    return [each for each in templates if kinds >= {hole.lower() for hole in HOLE.findall(each) if hole.istitle()}]


def indented(lines):
    return [f"    {line}" for line in lines]


class Writer:
    def __init__(self, below, targets, python=False):
        """`below(n)` chooses a number in range(n). Every choice goes through it.

        With `python`, the program also has statements that only Python can run.
        """
        self.below, self.python = below, python
        self.numbers = count()
        self.palette = self.pick(PALETTES)
        self.targets = self.pick([[self.pick(targets)], targets, targets])
        self.statements = self.pick([STATEMENTS + IDIOMS, STATEMENTS + IDIOMS * 6])

    def pick(self, choices):
        return choices[self.below(len(choices))]

    def one_of(self, templates, scope, depth):
        return self.fill(self.pick(possible(tuple(templates), frozenset(scope.variables.values()))), scope, depth)

    def fill(self, template, scope, depth, **chosen):
        def filled(match):
            hole = match[1]
            if hole not in chosen and hole.istitle():
                chosen[hole] = self.pick(scope.names(hole.lower()))
            elif hole not in chosen and hole == "dtype":
                chosen[hole] = self.pick(self.palette)
            elif hole not in chosen and hole == "counter":
                chosen[hole] = f"n{next(self.numbers)}"
            return chosen[hole] if hole in chosen else self.expression(hole, scope, depth)

        return HOLE.sub(filled, template)

    def expression(self, kind, scope, depth):
        if depth <= 0 or kind not in BRANCHES or self.pick([True, False, False]):
            return self.one_of(LEAVES[kind], scope, 0)
        calls = kind in scope.calls and self.pick([False, False, True])
        return self.one_of(scope.calls[kind] if calls else BRANCHES[kind], scope, depth - 1)

    def block(self, scope, depth, lengths=(1, 1, 2, 2, 3)):
        return [line for _ in range(self.pick(lengths)) for line in self.statement(scope, depth)]

    def statement(self, scope, depth):
        forms = [self.simple] * 5 + [self.leaving] * (1 + scope.in_loop) + [self.call] * bool(scope.calls)
        if depth > 0:
            forms += [self.branch, self.branch, self.for_loop, self.for_loop, self.while_loop]
        if len(self.targets) > 1 and depth >= 0:
            forms += [self.placed] * 3
        if self.python:
            forms += [self.in_python, self.sometimes_in_python] + [self.guarded, self.managed] * (depth > 0)
            forms += [self.guarded, self.for_loop] * (depth > 0)
        return self.pick(forms)(scope, depth - 1)

    def in_python(self, scope, depth):
        return [self.one_of(PYTHON_STATEMENTS, scope, 1)]

    def sometimes_in_python(self, scope, depth):
        return [
            self.fill("if $cond:", scope, 1),
            *indented([*self.block(scope, -1, (0, 1)), *self.in_python(scope, 0)]),
        ]

    def risky_block(self, scope, depth):
        return indented([*self.block(scope, depth), self.one_of(RISKS, scope, 1), *self.block(scope, -1, (0, 1))])

    def guarded(self, scope, depth):
        catching = self.pick(["except (ArithmeticError, LookupError, ValueError):", "except IndexError:"])
        clauses = self.pick([[catching]] * 3 + [[catching, "else:"], [catching, "finally:"], ["finally:"]])
        rest = [line for clause in clauses for line in (clause, *indented(self.block(scope, 0, (1, 2))))]
        return ["try:", *self.risky_block(scope, depth), *rest]

    def managed(self, scope, depth):
        if self.pick([False, True]):
            return ["with contextlib.suppress(ArithmeticError, LookupError):", *self.risky_block(scope, depth)]
        return [self.fill("with announced($Vec):", scope, 0), *indented(self.block(scope, depth))]

    def simple(self, scope, depth):
        return [self.one_of(self.statements, scope, self.pick([1, 2, 2]))]

    def call(self, scope, depth):
        kind = self.pick(list(scope.calls))
        call = self.one_of(scope.calls[kind], scope, 1)
        return [f"{self.pick(scope.names(kind))} = {call}" if scope.names(kind) else call]

    def leaving(self, scope, depth):
        exits = [f"return {scope.result}"] * 3 + ['raise ValueError("stop", $Int)']
        exits += ["break", "continue"] * 4 * scope.in_loop
        before = self.block(scope, -1, (0, 0, 1)) if depth >= 0 else []
        condition = self.fill("if $cond and $cond:", scope, 1)
        return [condition, *indented([*before, self.one_of(exits, scope, 1)])]

    def branch(self, scope, depth):
        headers = self.pick([["if $cond:"], ["if $cond:", "else:"], ["if $cond:", "elif $cond:", "else:"]])
        return [
            line for header in headers for line in (self.fill(header, scope, 2), *indented(self.block(scope, depth)))
        ]

    def loop_body(self, header, scope, depth):
        counters = dict.fromkeys(re.findall(r"^for (n\d+)", header), "int")
        inner = replace(scope, variables={**scope.variables, **counters}, in_loop=True)
        otherwise = ["else:", *indented(self.block(scope, 0))] if self.pick([False] * 4 + [True]) else []
        return [*indented(self.block(inner, depth)), *otherwise]

    def for_loop(self, scope, depth):
        header = self.one_of(LOOPS + PYTHON_LOOPS * self.python, scope, 1)
        return [header, *self.loop_body(header, scope, depth)]

    def while_loop(self, scope, depth):
        trips = f"n{next(self.numbers)}"
        header = self.one_of([f"while {trips} < 3 and $cond:", f"while {trips} < $Int % 4 + 1:"], scope, 1)
        return [f"{trips} = 0", header, f"    {trips} += 1", *self.loop_body(header, scope, depth)]

    def placed(self, scope, depth):
        return [f'with af.on("{self.pick(self.targets)}"):', *indented(self.block(scope, depth))]

    def helper(self, calls):
        """A function of the module's: its lines, what it gives, and the template of a call to it."""
        name, kind = f"helper{next(self.numbers)}", self.pick(["vec", "num", "int", "pair", "seq"])
        variables = {"a": "vec", "b": "vec", "m": "mat", "i": "int", "x": "float", "s": "num"}
        scope = Scope(variables, f"${kind}", calls)
        lines = [f'@af.on("{self.pick(self.targets)}")'] if self.pick([False, False, True]) else []
        if self.pick([False, False, True]):
            again = f"{name}($vec, $Vec, m, $int, $num, levels - 1)"
            lines += [f"def {name}(a, b, m, i, s, levels, x=0.5):", "    if levels <= 0:"]
            lines += [self.fill(f"        return ${kind}", scope, 1), *indented(self.block(scope, 1, (0, 1)))]
            ending = {"pair": f"({again}[0], $num)", "seq": f"{again}[$slice]"}.get(kind, f"{again} $op ${kind}")
            lines.append(self.one_of([f"    return {again}", f"    return {ending}"], scope, 1))
            return lines, kind, f"{name}($vec, $Vec, $Mat, $Int, $Num, $int % 4)"
        lines += [f"def {name}(a, b, m, i, s=1, *, x=0.5):", *indented(self.block(scope, 1))]
        lines.append(self.fill(f"    return ${kind}", scope, 2))
        return lines, kind, f"{name}($vec, $Vec, $Mat, $int{self.pick(['', ', $num', ', x=$float'])})"

    def closure(self, scope):
        name, kind = f"inner{next(self.numbers)}", self.pick(["num", "vec", "int"])
        inner = replace(scope, variables={**scope.variables, "d": "num"}, result=f"${kind}")
        body = [f"nonlocal {', '.join(scope.variables)}", *self.block(inner, 1, (0, 1, 2))]
        lines = [f"def {name}(d):", *indented([*body, self.fill(f"return ${kind}", inner, 1)])]
        return lines, scope.calling(kind, f"{name}($num)")

    def main(self, scope):
        lines = [self.fill(self.pick(["s = $Int", "s = $Float", "s = summed(a).sum()"]), scope, 0)]
        variables = {**scope.variables, "s": "num"}
        for name, kind in LOCALS.items():
            if self.pick([False, False, True]):
                lines.append(f"{name} = {self.expression(kind, replace(scope, variables=variables), 1)}")
                variables = {**variables, name: kind}
        # Only under "either" may a Python scalar come back as NumPy's.
        either = [name for name, kind in variables.items() if kind in ("num", "any", "pair", "table")]
        exact = [name for name in variables if name not in either and name != "k"]
        for name, (kind, start) in PYTHON_LOCALS.items() if self.python else ():
            lines.append(f"{name} = {start}")
            variables = {**variables, name: kind}
        exact += ["box.v", "same.v", "box is same", "sorted(bag)", "tally", "list(queue)"] * self.python
        either += ["box.s", "same.s"] * self.python
        result = f'{{"exact": ({", ".join(exact)}), "either": [{", ".join(either)}]}}'
        scope = replace(scope, variables=variables, result=result)
        if self.pick([False, False, False, True]):
            definition, scope = self.closure(scope)
            lines += definition
        lines += [*self.block(scope, self.pick([1, 2, 2, 3]), (2, 3, 4, 5)), f"return {result}"]
        return ["def main(a, b, m, k, i, x):", *indented(lines)]

    def arguments(self):
        def array(layouts):
            return self.pick(layouts).format(f'"{self.pick(self.palette)}", {self.pick(range(11))}')

        lines = [f"a = {array(VECTORS)}", f"b = {array(VECTORS)}", f"m = {array(MATRICES)}", self.pick(OVERLAPS)]
        lines.append("return a, b, m, (np.arange(n) ** 2 + 1) % max(2 * n, 1) - n, i, x")
        return ["def arguments(n, rows, i, x):", *indented(filter(None, lines))]

    def calls(self):
        """Two calls of one size, a size that makes dimensions run-time values, and another that reuses that code."""
        sizes = [self.pick([3, 4, 2, 5, 3, 4, 1, 0]), self.pick([6, 7, 9, 19, 37, 70]), self.pick([2, 3, 5, 8, 1, 0])]
        ints, floats = [1, 2, 3, 0, -1, 4, 7, -3], [0.5, 2.0, -1.5, 0.0, 4.25]
        shapes = [(n, self.pick([2, 3, 4, 1, 9])) for n in sizes]
        return [(*shape, self.pick(ints), self.pick(floats)) for shape in (shapes[0], *shapes)]

    def module(self):
        scope = Scope({"a": "vec", "b": "vec", "m": "mat", "k": "index", "i": "int", "x": "float"}, "")
        parts = []
        for _ in range(self.pick([0, 0, 1, 1, 2])):
            lines, kind, call = self.helper(scope.calls)
            parts.append(lines)
            scope = scope.calling(kind, call)
        parts += [self.main(scope), self.arguments()]
        parts.append([f'TARGET = "{self.pick(self.targets)}"', f"CALLS = {self.calls()}"])
        return "\n\n".join([PRELUDE, *[PYTHON_PRELUDE] * self.python, *("\n".join(lines) + "\n" for lines in parts)])


def length(source):
    """The lines of `main` and its helpers."""
    own = source[len(PRELUDE) : source.index("def arguments")].replace(PYTHON_PRELUDE, "")
    return len(list(filter(None, own.splitlines())))


@st.composite
def programs(draw, targets, python):
    def below(n):
        # To a range past 100, Hypothesis adds the numbers that it finds in imported modules, whatever the seed.
        if n > 64:
            return (below(math.ceil(n / 64)) * 64 + below(64)) % n
        return draw(st.sampled_from(range(n)))

    return Writer(below, list(targets), python).module()
