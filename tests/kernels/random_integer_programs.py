"""Source text of random programs that give the builder's facts about ranges and orderings every chance to be wrong."""

import random

EDGES = [0, 1, -1, 2, -2, 3, 7, 8, 20, 255, 2**62, 2**63 - 1, 2**63 - 2, -(2**63), -(2**63) + 1]
NAMES = "abc"


class Writer:
    """`a`, `b` and `c` are Python ints, `w` is a NumPy integer that wraps, and `x` is an array."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = lambda *options: self.random.choice(options)
        self.wrapping = self.pick("np.int64", "np.int8", "np.uint8", "np.uint64")
        self.lines = ["def program(a, b, c, x):", f"    w = x.astype({self.wrapping})[0]"]
        self.block(1, self.random.randint(3, 7))
        self.source = "\n".join([*self.lines, "    return a, b, c, w", ""])

    def atom(self):
        return self.pick(*NAMES, *NAMES, "len(x)", f"({self.pick(*EDGES)})", f"({self.pick(*EDGES[:8])})")

    def number(self):
        name, other = self.pick(*NAMES, "len(x)"), self.atom()
        return self.pick(
            name,
            f"{name} {self.pick(*'++--*%&', '//')} {other}",
            f"{name} {self.pick(*'+-')} {self.pick(1, 2)}",
            f"{other} - {name}",
            f"{self.pick('min', 'max')}({name}, {other})",
            self.pick(f"-{name}", f"abs({name})", f"{name} >> 2", f"int(x[{name}])", f"int(x[{name} % 3 - 1])"),
            f"len(x[{name}:{other}:{self.pick(1, 1, -1, 2)}])",
        )

    def test(self):
        order = self.pick("<", "<=", ">", ">=", "==", "!=")
        return self.pick(
            f"{self.pick(*NAMES)} {order} {self.atom()}",
            f"({self.number()}) {order} ({self.number()})",
            f"w + {self.pick(0, 1, 100)} {order} {self.pick('w', 0, 5, 127)}",
        )

    def block(self, depth, length):
        indent = "    " * depth
        for _ in range(length):
            kind, name = self.random.random() if depth < 4 else 1, self.pick(*NAMES)
            if kind < 0.35:
                self.lines.append(
                    f"{indent}if {self.test()}{self.pick('', '', ' and ' + self.test(), ' or ' + self.test())}:"
                )
                self.block(depth + 1, self.pick(1, 2))
                if self.pick(True, False):
                    self.lines.append(f"{indent}else:")
                    self.block(depth + 1, 1)
            elif kind < 0.45:
                start = self.pick(*NAMES, "0", "len(x)")
                bounds = self.pick(f"{start}, min({self.atom()}, {start} + 12)", f"{start}, {start} - 5, -1", "len(x)")
                self.lines.append(f"{indent}for {name} in range({bounds}):")
                self.block(depth + 1, self.pick(1, 2))
            elif kind < 0.55:
                self.lines.append(
                    f"{indent}w = {self.pick('w + 100', 'w - 1', 'w * 3', 'w // 3', '-w', 'w % 5', 'w & 7')}"
                )
            elif kind < 0.63:
                self.lines.append(f"{indent}x[{name}] = x[{self.number()}] + 1")
            else:
                self.lines.append(f"{indent}{name} = {self.number()}")


def arguments(seed, count):
    """Each is three ints, the length of `x`, and its first element."""
    rng = random.Random(seed)
    pools = [EDGES[:9], EDGES[:9], EDGES]
    return [
        (*rng.choices(rng.choice(pools), k=3), 12 if n < count // 2 else rng.choice((1, 3, 21)), rng.choice(EDGES))
        for n in range(count)
    ]
