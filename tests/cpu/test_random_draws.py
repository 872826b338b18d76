"""Native draws give the bits of NumPy's and Python's own streams, leave the same state, and call no Python."""

import copy
import pickle
import random
import threading

import numpy as np
import pytest
from native_memory import live_buffers

import anfray as af
from anfray.backends.cpu import runner
from anfray.backends.cpu.interop import library_calls
from anfray.backends.cpu.natives.draws import layouts

SOURCES = [np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64]
both_classes = pytest.mark.parametrize("cls", [np.random.Generator, np.random.RandomState], ids=["new", "legacy"])


@pytest.fixture
def steps_in_python(monkeypatch):
    """The library calls that compiled code has left to Python."""
    names, run_step = [], runner.run_step

    def noted(step, args, context):
        names.extend(call.name for call in [step.attrs.get("call")] if call and call.listed)
        return run_step(step, args, context)

    monkeypatch.setattr(runner, "run_step", noted)
    monkeypatch.setattr(library_calls, "write_call", None)  # Or native code would call them unseen.
    return names


def bits(value):
    """Equal only for equal types, layouts and bits."""
    if isinstance(value, tuple | list):
        return type(value), *map(bits, value)
    if isinstance(value, np.random.Generator):
        return pickle.dumps(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return pickle.dumps(value.get_state(legacy=False))
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.flags.c_contiguous, value.tobytes()
    return type(value), repr(value)


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        with np.errstate(all="ignore"):
            return bits(function(*args)), bits(args)
    except (ValueError, OverflowError, IndexError, TypeError, ZeroDivisionError) as error:
        return type(error), bits(args)


def agree(function, calls, raising=False, **options):
    compiled, raised = af.jit(function, strict=True, **options), False
    for args in calls:
        expected = outcome(function, args)
        assert outcome(compiled, args) == expected, args
        raised |= isinstance(expected[0], type)
    assert raised == raising


def generators(cls, count=10):
    """Half of them hold the rest of a 64-bit word, or a spare normal number."""
    for seed in range(count):
        generator = cls(SOURCES[seed % len(SOURCES)](seed))
        if seed % 2:
            generator.standard_normal()
            generator.bytes(4)
        yield generator


# Distributions

SPREADS, SHAPES, CHANCES = [0.0, 0.3, 1.0, 40.0], [0.002, 0.4, 1.0, 1.7, 90.0], [0.004, 0.2, 1 / 3, 0.5, 0.77, 1.0]
PLACES = [-2.5, 0.0, 1e6]
RANGES = {
    **dict.fromkeys(["normal", "laplace", "gumbel", "logistic"], (PLACES, SPREADS)),
    **dict.fromkeys(["exponential", "rayleigh"], (SPREADS,)),
    **dict.fromkeys(["chisquare", "standard_t", "pareto", "power", "weibull"], (SHAPES,)),
    **dict.fromkeys(["beta", "f", "wald"], (SHAPES, SHAPES)),
    **dict.fromkeys(["random", "standard_normal", "standard_exponential", "standard_cauchy"], ()),
    "lognormal": ([-1.0, 0.5], SPREADS),
    "standard_gamma": ([0.0, *SHAPES],),
    "gamma": ([0.0, *SHAPES], SPREADS),
    "uniform": ([-3.0, 0.1], [0.1, 7.0]),
    "triangular": ([-1.0, 0.0], [0.0, 0.5], [0.5, 4.0]),
    "poisson": ([0.0, 0.3, 9.9, 10.0, 4e4],),
    "binomial": ([0, 1, 20, 61, 900, 10**7], [0.0, *CHANCES]),
    "negative_binomial": ([0.5, 3.0, 200.0], CHANCES),
    "geometric": (CHANCES,),
}
ONLY_NEW = {
    "vonmises": ([-2.5, 1.0], SPREADS),
    "noncentral_chisquare": (SHAPES, SPREADS),
    "noncentral_f": (SHAPES, SHAPES, SPREADS),
    "hypergeometric": ([30, 4000], [20, 900], [0, 3, 45]),
    "logseries": ([0.0, 0.3, 0.99],),
    "zipf": ([1.3, 4.0],),
}
ODD = [-1.0, -0.0, 0.0, 2.0, np.inf, np.nan]


def drawing(name):
    def draw(generator, count, *parameters):
        method, singles = getattr(generator, name), np.empty(count)
        for i in range(count):
            singles[i] = method(*parameters)
        return singles, method(*parameters), method(*parameters, size=(count, 2))

    return draw


@pytest.mark.parametrize(
    ("cls", "name"),
    [(np.random.Generator, name) for name in RANGES | ONLY_NEW] + [(np.random.RandomState, name) for name in RANGES],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_distribution(cls, name, steps_in_python):
    ranges, picker = (RANGES | ONLY_NEW)[name], random.Random(name)
    function = drawing(name)
    compiled = af.jit(function, strict=True)
    for generator in generators(cls, 40):
        args = generator, 300, *map(picker.choice, ranges)
        assert outcome(compiled, args) == (expected := outcome(function, args)), args
        assert not isinstance(expected[0], type)
    assert not steps_in_python
    for generator in generators(cls, 12 * len(ranges)):
        args = [generator, 3, *map(picker.choice, ranges)]
        place = picker.randrange(len(ranges)) + 2
        args[place] = picker.choice(ODD if type(args[place]) is float else [-1, 0, 10**9])
        if name not in ("zipf", "vonmises") or np.isfinite(args[place]):  # NumPy itself may never return.
            assert outcome(compiled, args) == outcome(function, args), args


@pytest.mark.parametrize(
    ("cls", "name", "parameters"),
    [
        (np.random.Generator, "normal", [(0.0, 1.0)]),
        (np.random.Generator, "exponential", [(1.0,)]),
        (np.random.RandomState, "poisson", [(10.0,), (500.0,), (1e15,)]),
        (np.random.RandomState, "binomial", [(61, 0.5), (400, 0.5), (1000, 0.4), (10**12, 0.9)]),
    ],
    ids=["normal", "exponential", "poisson", "binomial"],
)
def test_a_long_stream_takes_the_rare_branches_alike(cls, name, parameters):
    def draw(generator, *given):
        return getattr(generator, name)(*given, size=300_000)

    agree(draw, [(next(generators(cls)), *given) for given in parameters])


@both_classes
def test_parameters_that_are_arrays_broadcast(cls, steps_in_python):
    def draw(generator, column, row, counts):
        return (
            generator.normal(column, row),
            generator.poisson(row[::-1]),
            generator.binomial(counts, 0.3, (2, len(counts))),
            generator.uniform(high=row.astype(np.float32)),
            generator.gamma(counts, column.T.T),
        )

    column, row, counts = np.arange(3.0)[:, None], np.linspace(0.5, 20, 4), np.array([0, 5, 700, 3], np.int32)
    agree(draw, [(generator, column, row, counts) for generator in generators(cls)])
    assert not steps_in_python
    generator = next(generators(cls))
    odd = [(column, row - 1, counts), (column, row, counts - 1), (column[:0], row, counts), (column[:0], -row, counts)]
    odd += [(column, row[:1], counts), (column.T, row, counts), (np.ones((3, 4), order="F"), row, counts)]
    agree(draw, [(generator, *args) for args in odd], raising=True)


def test_single_precision_and_legacy_spellings(steps_in_python):
    def draw(new, old, n):
        singles = new.random(dtype=np.float32), new.standard_normal(dtype="f4"), new.standard_exponential(None, "f4")
        arrays = new.random(n, np.float32), new.standard_normal(n, np.float32), new.standard_exponential(n, np.float32)
        return (
            singles,
            arrays,
            old.rand(),
            old.randn(),
            old.rand(n, 2),
            old.randn(3),
            old.random_sample(()),
            new.normal(),
        )

    pairs = list(zip(generators(np.random.Generator), generators(np.random.RandomState), strict=True))
    agree(draw, [(*pair, n) for pair in pairs for n in (0, 5, 50_000)])
    assert not steps_in_python
    agree(draw, [(*pairs[0], n) for n in (-1, 2**62)], raising=True)


# Integers, choices and shuffles


@both_classes
@pytest.mark.parametrize("dtype", [int, np.bool_, np.int8, np.uint16, np.int32, np.uint32, np.uint64])
def test_integers(cls, dtype, steps_in_python):
    name = "integers" if cls is np.random.Generator else "randint"

    def draw(generator, low, high):
        method, singles = getattr(generator, name), np.empty(40, dtype)
        for i in range(len(singles)):
            singles[i] = method(low, high, dtype=dtype)
        i, j = method(low, high, 2, dtype)
        return singles, i, j, method(low, high, dtype=dtype), method(low, high, (7, 3), dtype)

    least, most = (0, 1) if dtype is np.bool_ else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 2))
    widths = [1, 2, 3, 100, 256, 2**16, 3 * 2**30, 2**32 - 1, 2**32, 2**32 + 1, 3 * 2**61, most - least + 1]
    bounds = [(low, low + width) for low in (least, 0) for width in widths if low + width - 1 <= most]
    agree(draw, [(generator, *pair) for generator in generators(cls) for pair in bounds])
    assert not steps_in_python
    wrong = [(1, 1), (1, 0), (max(least - 1, -(2**63)), 1), (0, min(most + 2, 2**63 - 1))]
    agree(draw, [(next(generators(cls)), *pair) for pair in wrong], raising=True)


def test_integers_up_to_an_endpoint_or_beyond_int64(steps_in_python):
    def draw(generator, high):
        whole = generator.integers(2**64, dtype=np.uint64), generator.integers(-(2**63), 2**63, 3)
        return generator.integers(high), generator.integers(1, high, endpoint=True), whole

    agree(draw, [(generator, high) for generator in generators(np.random.Generator) for high in (1, 6, 2**63 - 1)])
    assert not steps_in_python


@both_classes
def test_choices(cls, steps_in_python):
    def draw(generator, items, p, k):
        n = len(items)
        singles = generator.choice(n), generator.choice(items), generator.choice(n, p=p), generator.choice(items, p=p)
        repeated = generator.choice(n, k), generator.choice(items, (k, 2)), generator.choice(items, k, p=p)
        return singles, repeated, generator.choice(n, k, replace=False), generator.choice(items, k, False)

    def call(generator, n, k):
        p = np.random.default_rng(n).random(2 * n) ** 4
        p[2::6] = 0
        return generator, np.arange(2 * n, dtype=np.float32)[::-2], (p / p[::2].sum())[::2], k

    sizes = [(1, 1), (2, 0), (5, 5), (40, 33), (10_000, 900), (10_001, 200), (10_001, 201), (10_001, 10_001)]
    agree(draw, [call(generator, *pair) for generator in generators(cls, 5) for pair in sizes])
    assert not steps_in_python
    generator, items, p, _ = call(next(generators(cls)), 4, 0)
    odd = [p * 1.1, p * (1 + 1.45e-8), p[:3], p * np.nan, np.array([1.5, -0.5, 0, 0])]
    calls = [(items, each, 2) for each in odd] + [(items, p, 5), (items, p, -1), (items[:0], p[:0], 0)]
    before = live_buffers()
    agree(draw, [(generator, *args) for args in calls], raising=True)
    assert live_buffers() == before


@both_classes
def test_choices_among_lists_and_tuples(cls, steps_in_python):
    def draw(generator, x, p):
        steps = generator.choice([-1, 1]), generator.choice((x, 2), 3, p=[p, 1 - p]), generator.choice(range(2, 9, 3))
        return (
            steps,
            generator.choice(2, p=(p, 1 - p)),
            generator.permutation([x, 1, 2]),
            generator.choice([True, False]),
        )

    agree(draw, [(generator, 0.5, 0.3) for generator in generators(cls)])
    assert not steps_in_python


@both_classes
def test_shuffles(cls, steps_in_python):
    def draw(generator, vector, table, n):
        generator.shuffle(vector[::2])
        generator.shuffle(table)
        generator.shuffle(table.T)
        items = [(i, 0.5 * i) for i in range(n % 50)]
        generator.shuffle(items)
        return generator.permutation(n), generator.permutation(vector[::-1]), generator.permutation(3), items

    table = np.arange(35, dtype=np.int8).reshape(7, 5)
    sizes = (0, 1, 2, 31, 30_000)
    agree(draw, [(generator, np.arange(n) * 1j, table, n) for generator in generators(cls, 5) for n in sizes])
    assert not steps_in_python
    agree(draw, [(next(generators(cls)), np.arange(3) * 1j, table[:, :0], -2)])


# The random module


def standard_generators(count=6):
    for seed in range(count):
        generator = random.Random(seed)
        generator.getrandbits(32 * 150 * seed + 32)
        if seed % 2:
            generator.gauss()
        yield generator


def test_the_standard_generators_numbers(steps_in_python):
    def draw(r, n, a, b):
        out = np.empty((n, 8))
        for i in range(n):
            out[i, :4] = r.random(), r.uniform(a, b), r.gauss(a, b), r.normalvariate(a, sigma=b)
            out[i, 4:] = r.expovariate(b), r.lognormvariate(a, b), r.paretovariate(b), r.weibullvariate(a, b)
        return out, r.gauss(), r.uniform(1, np.float32(b)), r.getrandbits(1), r.getrandbits(32), r.getrandbits(63)

    agree(draw, [(r, n, -1.5, 0.7) for r in standard_generators() for n in (0, 1, 500)])
    assert not steps_in_python
    agree(draw, [(random.Random(0), 1, 1.0, 0.0)], raising=True)


def test_the_standard_generators_integers(steps_in_python):
    def draw(r, low, high, step):
        out = np.empty((200, 4), int)
        for i in range(len(out)):
            out[i] = r.randint(low, high), r.randrange(low, high), r.randrange(low, high, step), r.randrange(step)
        return out, r.randrange(high, low, -step), r.randint(np.int8(3), b=np.int8(step % 100 + 3))

    bounds = [(0, 1), (1, 6), (-8, 8), (0, 2**32 - 1), (0, 2**32), (0, 2**63 - 1), (-(2**63) + 1, 2**63 - 1)]
    agree(draw, [(r, *pair, step) for r in standard_generators(3) for pair in bounds for step in (1, 3, 2**40)])
    assert not steps_in_python
    odd = [(1, 1, 1), (2, 1, 1), (0, 5, 0), (0, 5, -1), (-(2**63), 2**63 - 1, 1)]
    agree(draw, [(random.Random(0), *args) for args in odd], raising=True)


def test_the_standard_generators_sequences(steps_in_python):
    def draw(r, weights, k):
        n = len(weights)
        items = [0.5 * i for i in range(n)]
        r.shuffle(items)
        singles = r.choice(items), r.choice((-1, 1)), r.choice(weights), r.choice("abc"), r.choice(range(n))
        weighted = r.choices(range(n), weights, k=k), r.choices(items, cum_weights=np.cumsum(weights))
        return items, singles, r.sample(items, k), r.sample(range(n), k), r.choices(items, k=k), weighted

    sizes = [(1, 1), (21, 5), (22, 5), (85, 6), (86, 6), (86, 21), (277, 22), (278, 85), (9, 0)]
    agree(draw, [(r, np.arange(1.0, n + 1) % 7, k) for r in standard_generators(2) for n, k in sizes])
    assert not [name for name in steps_in_python if name.startswith("random.")]
    odd = [(np.ones(0), 0), (np.ones(3), 4), (np.ones(3), -1), (np.zeros(3), 1), (np.full(3, np.inf), 1)]
    agree(draw, [(random.Random(0), *args) for args in odd], raising=True)


from_the_module = random.random


def from_the_global_generators(n):
    total = 0.0
    for _ in range(n):
        total += (
            from_the_module() + random.gauss(0, 1) * random.randint(1, 6) + np.random.randn() * np.random.randint(9)
        )
    return total, random.Random(n).random(), random.seed(total), random.random()


def after_seeding(function, *args):
    random.seed(5)
    np.random.seed(5)
    return [bits(function(*args)) for _ in range(3)], random.getstate(), bits(np.random.mtrand._rand)


@pytest.mark.parametrize("options", [{}, {"sink": False}, {"backend": "reference"}], ids=str)
def test_the_global_generators(options):
    compiled = af.jit(from_the_global_generators, strict=True, **options)
    assert after_seeding(compiled, 7) == after_seeding(from_the_global_generators, 7)


def test_a_saved_program_draws_natively_from_the_loaders_generators(tmp_path, steps_in_python):
    af.jit(from_the_global_generators).compile(7).save(tmp_path / "draws.anfray")
    loaded = af.load(tmp_path / "draws.anfray")
    assert after_seeding(loaded, 7) == after_seeding(from_the_global_generators, 7)
    assert set(steps_in_python) == {"random.Random", "random.Random.seed"}


def test_a_saved_program_keeps_a_standard_generator(tmp_path):
    own = next(r for r in standard_generators() if r.gauss_next is not None)

    def draw(given):
        return own.gauss(), own.random(), given.random()

    af.jit(draw).compile(random.Random(0)).save(tmp_path / "own.anfray")
    assert af.load(tmp_path / "own.anfray")(random.Random(1)) == draw(random.Random(1))


def sum_of_draws(r, n):
    total = 0.0
    for _ in range(n):
        total += r.uniform(0, 2)
    return total


@pytest.mark.with_python
@pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")
def test_a_replaced_method_is_called(monkeypatch):
    compiled, r = af.jit(sum_of_draws), random.Random(0)
    assert len({compiled(r, 10) for _ in range(4)}) == 4
    r.random = lambda: 0.25
    assert compiled(r, 10) == 5
    del r.random
    monkeypatch.setattr(random.Random, "random", lambda self: 0.5, raising=False)
    assert compiled(r, 10) == 10


def test_draws_are_not_in_the_plan_or_in_the_way_of_a_gradient():
    def loss(x, r, rng):
        return (r.gauss(x, 2.0) * rng.normal()) ** 2

    def given():
        return 1.5, random.Random(0), np.random.default_rng(0)

    x, r, rng = given()
    assert af.jit(af.grad(loss))(*given()) == pytest.approx(2 * r.gauss(x, 2.0) * rng.normal() ** 2)
    assert not af.jit(loss, strict=True).explain(*given()).numpy_calls


def test_an_unknown_layout_is_left_to_the_library(monkeypatch, steps_in_python):
    monkeypatch.setattr(layouts, "layout_of", lambda cls: None)
    monkeypatch.setattr(layouts, "has_usual_twister", lambda: False)
    agree(lambda rng, r: (rng.normal(0.125), r.randint(1, 17)), [(np.random.default_rng(0), random.Random(0))])
    assert steps_in_python == ["numpy.random.Generator.normal", "random.Random.randint"]


# Threads


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_threads_that_share_a_generator_share_out_its_stream(make):
    def singly(generator, n):
        out = np.empty(n)
        for i in range(n):
            out[i] = generator.random()
        return out

    def in_blocks(generator, n):
        return np.concatenate([generator.random(n // 4) for _ in (0, 1, 2, 3)])

    functions = [singly] if make is random.Random else [singly, in_blocks]
    functions += [af.jit(function, strict=True) for function in functions for _ in range(2)]
    for function in functions:
        function(make(1), 4)
    generator, n, parts, start = make(0), 100_000, [], threading.Barrier(len(functions))

    def work(function):
        start.wait()
        parts.append(function(generator, n))

    threads = [threading.Thread(target=work, args=[function]) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = af.jit(singly, strict=True)(make(0), n * len(functions))
    np.testing.assert_array_equal(np.sort(np.concatenate(parts)), np.sort(expected))


def test_a_draw_waits_for_the_generators_lock():
    draw, generator, drawn = af.jit(lambda rng: rng.random(), strict=True), np.random.default_rng(0), []
    first = draw(np.random.default_rng(0))
    thread = threading.Thread(target=lambda: drawn.append(draw(generator)))
    with generator.bit_generator.lock:
        thread.start()
        thread.join(0.1)
        assert not drawn
    thread.join()
    assert drawn == [first]
