"""Source text of random programs that are dense in what lowering has to order: views, writes, reductions and loops."""

import random

import numpy as np

MATRICES, VECTORS = "abc", "uv"


class Writer:
    """All matrices are n by m, and all vectors have m elements. Values are int64, so any order of summing is exact."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = ["def program(a, b, u, k):", "    c = a + 1", "    v = u * 2", "    s = a[0, 0]"]
        self.counters = ["k"]
        self.block(1, self.random.randint(2, 7))
        results = self.random.sample([*MATRICES, *VECTORS, "s"], self.random.randint(1, 4))
        self.lines.append(f"    return {', '.join(results)}")
        self.source = "\n".join(self.lines) + "\n"

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def index(self):
        return self.pick(0, -1, 1, *self.counters, f"{self.counters[-1]} - 1")

    def binary(self, left, right):
        return self.pick(
            f"({left} + {right})", f"({left} - {right})", f"({left} * {right})", f"np.maximum({left}, {right})"
        )

    def scalar(self):
        return self.pick(
            "s",
            "3",
            *self.counters,
            lambda: f"{self.pick(*MATRICES)}[{self.index()}, {self.index()}]",
            lambda: f"{self.pick(*VECTORS)}[{self.index()}]",
            lambda: f"{self.matrix(1)}.{self.pick('sum', 'max')}()",
            lambda: f"({self.vector(0)} @ {self.vector(0)})",
        )

    def vector(self, depth):
        if depth == 0:
            return self.pick(*VECTORS, "u[::-1]", lambda: f"{self.pick(*MATRICES)}[{self.index()}]")
        return self.pick(
            lambda: self.vector(0),
            lambda: self.binary(self.vector(depth - 1), self.vector(depth - 1)),
            lambda: self.binary(self.vector(depth - 1), self.scalar()),
            lambda: f"{self.matrix(depth - 1)}.{self.pick('sum', 'min')}(axis=0)",
            lambda: f"{self.vector(0)}[{self.vector(0)} % len(u)]",
            lambda: f"({self.matrix(0)}[:, 0] @ {self.matrix(0)})",
            lambda: f"np.cumsum({self.vector(depth - 1)})",
        )

    def matrix(self, depth):
        if depth == 0:
            return self.pick(*MATRICES) + self.pick("", "", "", "", "[::-1]", "[:, ::-1]")
        return self.pick(
            lambda: self.matrix(0),
            lambda: f"{self.matrix(0)}.copy()",
            lambda: self.binary(self.matrix(depth - 1), self.matrix(depth - 1)),
            lambda: self.binary(self.matrix(depth - 1), self.vector(depth - 1)),
            lambda: self.binary(self.matrix(depth - 1), f"{self.matrix(depth - 1)}.sum(axis=1, keepdims=True)"),
            lambda: self.binary(self.matrix(depth - 1), f"({self.matrix(0)}.max(axis=1) // 3)[:, None]"),
        )

    def stencil(self):
        windows = ("[:-2, 1:-1]", "[2:, 1:-1]", "[1:-1, :-2]", "[1:-1, 2:]", "[1:-1, 1:-1]")
        target = self.pick(*MATRICES)
        value = self.binary(target + self.pick(*windows), self.pick(*MATRICES) + self.pick(*windows))
        return f"{target}[1:-1, 1:-1] {self.pick('=', '+=')} {value}"

    def element_loop(self):
        def element():
            at = self.pick("j", "j", "j", "j - 1", "j + 1", "k", "len(u) - 1 - j")
            return self.pick(f"{self.pick(*VECTORS)}[{at}]", f"{self.pick(*MATRICES)}[{self.index()}, {at}]")

        body = "; ".join(
            f"{element()} = {self.binary(element(), self.pick(element, 'j'))}" for _ in range(self.pick(1, 2))
        )
        return f"for j in range({self.pick(0, 1)}, len(u) - {self.pick(0, 1, 1, 1)}): {body}"

    def statement(self):
        assigns = self.pick("=", "+=", "-=")
        return self.pick(
            lambda: f"{self.pick(*MATRICES)} {self.pick('=', '=', '+=')} {self.matrix(2)}",
            lambda: f"{self.pick(*MATRICES)} = {self.matrix(2)}",
            lambda: f"{self.pick(*VECTORS)} {self.pick('=', '=', '+=')} {self.vector(2)}",
            lambda: f"{self.pick(*MATRICES)}[{self.index()}] {assigns} {self.vector(1)}",
            lambda: f"{self.pick(*MATRICES)}[:, {self.index()}] {assigns} {self.matrix(0)}[:, {self.index()}]",
            lambda: f"{self.pick(*MATRICES)}[{self.index()}, {self.index()}] {assigns} {self.scalar()}",
            lambda: f"s = s + {self.scalar()}",
            self.pick("a, b = b, a", "a, c = c, a", "u, v = v, u"),
            self.stencil,
            self.stencil,
            self.element_loop,
            self.element_loop,
        )

    def block(self, depth, length):
        indent = "    " * depth
        for _ in range(length):
            kind = self.random.random() if depth < 4 else 1
            if kind < 0.17:
                self.lines.append(f"{indent}for i{depth} in range({self.pick(3, 2, 'k')}):")
                self.counters.append(f"i{depth}")
                if self.pick(True, False):
                    self.lines.append(f"{indent}    {self.stencil()}")
                self.block(depth + 1, self.random.randint(1, 3))
                self.counters.pop()
            elif kind < 0.27:
                self.lines.append(f"{indent}if {self.scalar()} % 2 == 0:")
                self.block(depth + 1, self.random.randint(1, 2))
                if len(self.counters) > 1 and self.pick(True, False):
                    self.lines.append(f"{indent}    {self.pick('break', 'continue')}")
            else:
                self.lines.append(indent + self.statement())


def arguments(seed):
    """Makers of arguments of three sizes. The first is compiled with constant dimensions."""
    rng = random.Random(seed)
    shapes = rng.sample([(3, 4), (4, 3), (12, 11), (9, 20), (19, 3), (3, 17), (16, 16), (13, 12)], 3)
    if seed % 2:  # The second call then runs code for its number of columns.
        shapes[1] = (shapes[0][0] + 5, shapes[0][1])

    def maker(shape, k):
        def make():
            a, b = np.random.default_rng(seed).integers(-9, 10, (2, *shape))
            return np.asfortranarray(a) if seed % 7 == 0 else a.copy(), b.copy(), b[0] - a[0], k

        return make

    return [maker(shape, rng.choice((0, 1, 2, 2, 3))) for shape in shapes]
