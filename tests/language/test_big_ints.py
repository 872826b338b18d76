"""Python's ints have any size."""

import gc
import heapq
import itertools
import linecache
import math
import random
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from native_memory import live_buffers
from oracle import agree, cases, check, observe, raises

import anfray as af
from anfray.backends.cpu.big_ints import operations_on_objects
from anfray.ir.conventions import HANDLE_MARK

LIKE_A_HANDLE = 2**62 + (5 << 32) + HANDLE_MARK
SIZES = [0, 1, 3, 1000, 2**31, 2**53 + 1, 2**62, 2**63 - 1, 2**63, 2**64 - 1, 2**64, 2**64 + 1, 3**50, 2**126 - 1]
SIZES += [2**126, 2**127 + 5, 2**128, 7**99, 10**400, LIKE_A_HANDLE, 2**63 - HANDLE_MARK, HANDLE_MARK]
INTS = sorted({*SIZES, *(-size for size in SIZES)})
MASK = 2**64 - 1
NATIVE = [{}]


def outcome(function, *args):
    try:
        return repr(function(*args))
    except (ArithmeticError, ValueError) as error:
        return type(error)


def agree_on(function, calls):
    compiled = af.jit(function, strict=True)
    for args in calls:
        assert outcome(compiled, *args) == outcome(function, *args), args


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x + y, x - y, x * y, x & y, x | y, x ^ y, -x, ~x, abs(x), min(x, y), bool(x), x.bit_length()),
        lambda x, y: (x < y, x <= y, x == y, x != y, x > y, x >= y, x < 5, x == 2**64, x >= -(2**200)),
        lambda x, y: divmod(x, y),
        lambda x, y: x / y,
        lambda x, y: (x * y % (2**61 - 1), (x * y + 1) & MASK, x * y % 2**32, (x ^ y) >> 7, x >> 64, x << 3, x // 8),
        lambda x, y: [k for k, _ in zip(range(x, y, 3), range(2), strict=False)],
    ],
)
def test_every_pair(function):
    agree_on(function, itertools.product(INTS, INTS))


def test_shifts_and_powers():
    counts = [-1, 0, 1, 2, 5, 62, 63, 64, 65, 127, 128, 300]
    agree_on(lambda x, n: (x << n, x >> n), itertools.product(INTS, counts))
    agree_on(lambda x, n: (x**n, 2**n, x**3), itertools.product([x for x in INTS if abs(x) < 2**45], counts))


def test_beside_floats():
    floats = [0.0, -2.5, 2.0**63, -(2.0**63), 2.0**64, 1e30, 1e300, math.inf, math.nan]
    agree_on(lambda x, y: (x < y, x == y, y <= x, x != y), itertools.product(INTS, floats))
    agree_on(lambda x, y: x * y, itertools.product(INTS, floats))
    agree_on(lambda y: (int(y), math.floor(y), round(y)), zip(floats))
    agree_on(lambda x: round(math.log(x) + math.log2(x) + math.log10(x), 9), zip(INTS))


@pytest.mark.parametrize("dtype", ["i1", "i8", "u8"])
def test_beside_numpys_integers(dtype):
    limits = np.iinfo(dtype)
    array = np.array([limits.min, 0, 1, limits.max], dtype)

    def stored(a, x):
        a = a.copy()
        a[0] = x
        return a, a + x, int(a[3]) * 3

    calls = [(array, x) for x in INTS]
    agree_on(lambda a, x: (a < x, x == a, a[3] >= x, a.clip(-abs(x), abs(x)), a[:x], a[x:]), calls)
    agree_on(stored, calls)


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["x", "y", "z", "x", "y", repr(rng.choice(INTS[1:-1]))])
    a, b = (random_expression(rng, rng.randrange(depth)) for _ in range(2))
    forms = [f"({a} {op} {b})" for op in "+-*&|^"]
    forms += [f"({a} {op} ({b} | 1))" for op in ("//", "%")] + [
        f"({a} {op} {rng.randrange(70)})" for op in ("<<", ">>")
    ]
    forms += [f"({a} & {MASK})", f"({a} % {2**64})", f"({a} if {b} < x else z)", f"max({a}, {b})", f"abs({a})"]
    return rng.choice(forms)


@pytest.mark.parametrize("seed", range(8))
def test_random_loops(seed):
    rng, name = random.Random(seed), f"<big ints {seed}>"
    lines = ["def f(x, y, z):", "    seen = []", "    for _ in range(3):"]
    lines += [f"        {variable} = {random_expression(rng, 3)}" for variable in "xyzx"]
    source = "\n".join([*lines, "        seen.append(y)", "    return x, z, seen", ""])
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), namespace := {})
    small = [x for x in INTS if abs(x) < 2**63]
    agree_on(namespace["f"], [rng.choices(among, k=3) for among in (small, INTS[2:-2]) for _ in range(20)])


@cases((10,), (100,), (3000,))
def test_ints_that_grow_in_loops(n):
    a, b, product = 0, 1, 1
    for k in range(1, n // 5):
        a, b, product = b, a + b, product * k
    return a, product % 1000003, product // 2**n, sum(1 / 2**k for k in range(n))


@cases((2**61 - 1, 123456789123, 200), (2**89 - 1, 5, 200), (2**200 + 1, 2**90, 20))
def test_modular_products(m, x, n):
    for _ in range(n):
        x = (x * 6364136223846793 + 1) % m
    return x, pow(x, m, m)


@cases((np.arange(100, dtype=np.uint8), 1), (np.ones(3, np.uint8), 2**64 - 1))
def test_masked_hashes(data, state):
    h = 0xCBF29CE484222325
    for byte in data:
        h = ((h ^ int(byte)) * 0x100000001B3) & MASK
        state ^= (state << 13) & MASK
        state ^= state >> 7
        state = (state * 0xBF58476D1CE4E5B9) % 2**64
    return h, np.uint64(state), (state >> 11) * 2.0**-53, state / 2**64, np.uint64(h).item()


@cases((25, 0.3), (100, 0.3))
def test_factorials_and_binomials(n, x):
    series = sum(x**k / math.factorial(k) for k in range(n))
    return series, np.array([math.comb(n, k) * x**k for k in range(n + 1)]), math.isqrt(math.factorial(n))


@cases((np.zeros(70),))
def test_effects_before_and_after_an_overflow_happen_once(out):
    value = 1
    for i in range(len(out)):
        out[i] += value % 7
        value *= 3
        if i % 30 == 0:
            print(i, value)
    return value


@cases((np.zeros(5), 27), (np.zeros(5), 2**63 - 1))
def test_an_index_that_is_used_only_when_small(table, n):
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        if n < len(table):
            table[n] += 1


@cases((np.ones(4), 1, 2), raises(IndexError, np.ones(4), 2**40, 2**40))
def test_an_index_that_overflows(a, i, j):
    return a[i * j]


@cases((2**63 - 2,), (2**70,))
def test_counting_across_the_limit(start):
    found = [k for k in range(start, start + 4)]  # noqa: C416
    for k in range(10**30):
        if k > 2:
            break
        start += 1
    return found, start


@cases(raises(ValueError, 2**40))
def test_an_error_holds_the_int(n):
    raise ValueError(n**3)


def power(base, n):
    return 1 if n == 0 else base * power(base, n - 1)


@cases((3, 5), (3, 200))
def test_recursion(base, n):
    return power(base, n)


@dataclass
class Node:
    weight: int


@cases((5, []), (150, [2**100, LIKE_A_HANDLE, *range(300)]), modes=NATIVE)
def test_containers(n, given):
    table, memo, heap, seen, nodes = [1, 1], {}, [], set(), []
    for i in range(n):
        table.append(table[-1] + table[-2])
        memo[table[i] * 3 // 3, i % 2] = -table[i]
        heapq.heappush(heap, ((-1) ** i * table[i], i))
        seen.add(table[i] % 2**70)
        nodes.append(Node(table[i] ** 2))
        given.append(given[0] + i if given else LIKE_A_HANDLE + n)
    found = memo[table[n - 1], (n - 1) % 2], table[-3] in seen, heapq.heappop(heap), nodes[-1].weight, table[: 2**70]
    return found, sorted(memo.values()), max(given), np.array(table, dtype=float), table.index(table[-2]), memo


@cases((np.array([LIKE_A_HANDLE, HANDLE_MARK, HANDLE_MARK - 2**63]),), modes=NATIVE)
def test_ints_that_look_like_handles(a):
    counts, items = {}, []
    for x in a:
        counts[x] = 1
        counts[int(x)] += 1
        items.append(int(x))
    return counts, np.array(items), sorted(items), random.Random(1).randint(items[0], items[0] + 9)


def test_ints_are_dropped_as_the_call_goes_on_and_those_in_use_are_kept():
    def churn(n, width):
        kept, state, x = {}, Node(0), 3**width
        for i in range(n):
            x = x * 3 % (7**width + 2)
            kept[i % 50] = (i % 3 == 0, x)
            state.weight = x + 1
        return sorted(kept.values()), state

    compiled = af.jit(churn, strict=True)
    assert compiled(1000, 500) == compiled(1000, 500) == churn(1000, 500)  # The second call imports modules.
    gc.collect()
    before = live_buffers()
    tracemalloc.start()
    try:
        found = compiled(30_000, 500)
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert found == churn(30_000, 500)
    assert peak < 2e6 and left < 1e5 and live_buffers() <= before  # All that it made would take 25 MB.


def test_big_arguments_share_one_version():
    step = af.jit(lambda state: (state * 6364136223846793005 + 1) & MASK, strict=True)
    state = expected = 2**63
    with af.Runtime(["CPU"], ray=None) as rt:
        for _ in range(40):
            state, expected = step(state), step.__wrapped__(expected)
        assert (state, rt.stats()["compiles"]) == (expected, 1)


def test_a_constant_on_a_path_that_never_runs_is_not_computed():
    assert af.jit(lambda flag: 10 ** (10**12) if flag else 1, strict=True)(False) == 1


def test_gradients_and_saved_programs(tmp_path):
    def series(x, n):
        return sum(x**k / math.factorial(k) + x / 2**k for k in range(n))

    assert af.grad(series)(0.5, 80) == pytest.approx(math.exp(0.5) + 2)
    af.jit(power).compile(3, 2).save(tmp_path / "power.afp")
    assert af.load(tmp_path / "power.afp")(2**70, 3) == 2**210


def roots(a, b, c):
    root = (-b + (b * b - 4 * a * c) ** 0.5) / (2 * a)
    print(root)
    return root


@pytest.mark.with_python
@pytest.mark.parametrize(
    ("function", "usual", "unusual"),
    [
        (roots, (1.0, 3.0, 1.0), (1.0, 1.0, 1.0)),
        (lambda n: np.array([n * n, 1]).tolist(), (3,), (2**40,)),
        (lambda a, x: a[x * x - (x - 1) * (x + 1)], (np.arange(3), 5), (np.arange(3), 2**40)),
    ],
)
@pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")
def test_python_takes_over_where_a_result_has_another_type(function, usual, unusual):
    compiled = af.jit(function)
    for args in [usual] * 4 + [unusual, usual, unusual]:
        agree(compiled, function, lambda args=args: args)
    assert observe(af.jit(function, strict=True), unusual).error is not None


def test_python_does_not_take_over_once_something_has_changed(capsys):
    def noted(out, x):
        out[0] += 1
        return x**0.5

    def announced(x, n):
        print("begun")
        return sum((x + k) ** 0.5 for k in range(n))

    with pytest.raises(ValueError, match="complex"):
        af.jit(noted)(out := np.zeros(1), -1.0)
    with pytest.raises(ValueError, match="complex"):
        af.jit(announced)(-1.0, 500)
    assert (out[0], capsys.readouterr().out) == (1, "begun\n")


@pytest.mark.with_python
def test_a_function_that_mostly_works_on_very_large_ints_is_given_back_to_python():
    def factorial(n):
        product = 1
        for k in range(1, n + 1):
            product *= k
        return product

    compiled = af.jit(factorial)
    assert [compiled(500) for _ in range(5)] == [math.factorial(500)] * 5
    before = operations_on_objects()
    assert (compiled(500), operations_on_objects()) == (math.factorial(500), before)


@cases((np.zeros(9), 2, 3), (np.zeros(9), 2**40, -(2**40)))
def test_a_block_of_indices(a, block, size):
    for i in range(block * size, (block + 1) * size):
        a[i] = i


def test_a_block_of_indices_that_overflow():
    def fill(a, start):
        for i in range(start * start, start * start + 2):
            a[i] = 1

    with pytest.raises(IndexError):
        af.jit(fill, strict=True)(np.zeros(9), 2**32)


@pytest.mark.parametrize(("devices", "ray"), [(["CPU", "Ascend"], None), (["CPU", "CPU"], "local")])
def test_between_devices(devices, ray):
    def grown(x, n, other):
        count = 2**70
        for _ in range(n):
            with af.on(other):
                x, count = x * 0.5, count * 3
            with af.on("CPU:0"):
                count += int(x[0])
        return x, count

    with af.Runtime(devices, ray=ray):
        other = "CPU:1" if ray else "Ascend"
        agree(af.jit(grown, strict=True), grown, lambda: (np.full(4, 64, np.float32), 60, other))


@cases((5,), raises(OverflowError, 2**70))
def test_the_length_of_a_range(n):
    return len(range(n))


@pytest.mark.with_python
@pytest.mark.parametrize("modulus", [2**64, 2**200])
def test_a_handler_reads_a_big_int(modulus):
    def guarded(n, modulus):
        state, seen = 1, []
        for i in range(n):
            try:
                state = state * 6364136223846793005 % modulus
                state += 1 // (i % 500)
            except ZeroDivisionError:
                seen.append(state)
        return state, seen

    check(guarded, (3000, modulus), (3000, modulus), modes=[{"strict": False}])
