"""The caller's lists, arrays and generators stay its own objects, and share what they shared."""

import collections
import contextlib

import numpy as np
import pytest

import anfray as af
from calls.support import floats


def update(layers, i, index):
    layers[i] = layers[i] * 2
    layers[0] += 1
    layers.append(layers[0][1:])
    return layers[0][index]


@pytest.mark.parametrize("index", [0, 9], ids=["returns", "raises"])
def test_writes_reach_the_arrays_in_a_list(agree, index):
    def scenario(jit):
        memory = floats(8)
        first, second = memory[::2], np.ones(4, np.float32)
        layers = [first, second, first, memory[2:6]]
        with contextlib.suppress(IndexError):
            jit(update)(layers, 1, index)
        layers[4][0] = 70
        return memory, second, layers, layers[0] is layers[2] is first, layers[1] is second

    agree(scenario)


def test_rows_keep_their_identity_and_aliasing(agree):
    def mark(grid, i, j):
        grid[i][j] = 5.0
        grid[i].append(-0.0)
        grid[0], grid[j] = grid[j], grid[0]
        new = [1.0] * j
        grid.append(new)
        grid.append(new)
        return grid[i], new, grid

    def scenario(jit):
        rows = [[float(i)] * 20 for i in range(10)] * 2
        grid = rows.copy()
        row, new, same = jit(mark)(grid, 1, 2)
        places = [[id(each) for each in (*rows, new)].index(id(item)) for item in grid]
        return grid, places, row is rows[1], same is grid

    agree(scenario)


def test_an_array_in_a_list_that_is_also_an_argument(agree):
    def both(frames, x, n):
        for _ in range(n):
            x += 1
            frames.append(frames[0] * 1)
            frames[0][0] *= 2
        frames.append(x)

    def scenario(jit):
        x = floats(3)
        frames = [x]
        jit(both)(frames, x, 3)
        return x, frames, frames[0] is frames[-1] is x

    agree(scenario)


def test_a_result_list_holds_views_of_arguments_and_of_other_results(agree):
    def rows(a, n):
        fresh = a + 1
        return [a[i] for i in range(n)], [fresh[:, i] for i in range(n)], [fresh for _ in range(n)], fresh

    def scenario(jit):
        a = floats(3, 4)[:, 1:]
        of_argument, columns, repeated, fresh = jit(rows)(a, 3)
        of_argument[1][:] = 50
        columns[2][:] = 60
        return a, fresh, [np.shares_memory(each, fresh) for each in repeated]

    agree(scenario)


def test_a_list_that_is_only_read_gives_back_its_own_rows(agree):
    def choose(grid, i):
        with af.on("CPU", 0):
            some = grid[i:]
        with af.on("CPU", 1):
            return some[1], some[:2]

    def scenario(jit):
        grid = [[float(i)] * 20 for i in range(20)]
        row, two = jit(choose)(grid, 3)
        return row is grid[4], two[0] is grid[3], two[1] is row

    agree(scenario)


def test_tuples_and_dicts_in_a_list_stay_the_callers(agree):
    def step(pairs, records, n):
        for i in range(n):
            pairs[i][0][...] += pairs[i][1]
            records[i]["x"][...] = 9
            records.append({"x": pairs[i][0]})
            pairs.append((records[i]["x"], 3.5))
        pairs.reverse()

    def scenario(jit):
        pairs, records = [(floats(2), 0.5), (floats(0), 1.5)], [{"x": floats(2)}, {"x": floats(3)}]
        before = [*pairs, *records]
        jit(step)(pairs, records, 2)
        kept = pairs[3] is before[0], pairs[2] is before[1], records[0] is before[2]
        return before, pairs, kept, records[3]["x"] is before[1][0], pairs[0][0] is before[3]["x"]

    agree(scenario)


def test_named_tuples_of_a_class_that_no_actor_can_import(agree):
    def scenario(jit):
        Layer = collections.namedtuple("Layer", "weight rate")

        def step(layers, n):
            for i in range(n):
                layers[i].weight[0] += layers[i].rate
                layers.append(Layer(layers[i].weight, 2.0))

        layers = [first := Layer(np.zeros(2), 1.0)]
        jit(step)(layers, 2)
        return layers, layers[0] is first, layers[2].weight is first.weight, type(layers[2]) is Layer

    agree(scenario)


@pytest.mark.parametrize("index", [0, 9], ids=["returns", "raises"])
def test_what_is_stored_in_the_callers_objects_follows_later_writes(agree, index):
    def keep(parts, table, x, n, index):
        parts.append(x[1:])
        table["rows"] = [x[i:] for i in range(n)]
        table["tail"], table["buffer"], table["trail"] = x[n - 2 :], np.zeros(n), []
        for i in range(n):
            table["buffer"][i] = i
            table["trail"].append(i)
        x[2] = 1
        return x[index]

    def scenario(jit):
        parts, table, x = [], {}, np.zeros(4)
        with contextlib.suppress(IndexError):
            jit(keep)(parts, table, x, 4, index)
        parts[0][0], table["rows"][3][0] = 4, 5
        return x, parts, table

    agree(scenario)


def test_an_array_in_a_list_stays_read_only(agree):
    def fill(frames, n):
        for i in range(n):
            frames.append(np.broadcast_to(frames[0] + 1, (2,)))
            frames[i][0] = 7

    def scenario(jit):
        frames = [floats(2), floats(2)]
        frames[1].flags.writeable = False
        with pytest.raises(ValueError, match="read-only"):
            jit(fill)(frames, 2)
        return frames, [each.flags.writeable for each in frames]

    agree(scenario)


def draw(first, second):
    with af.on("CPU", 0):
        a = first.standard_normal(3)
    with af.on("CPU", 1):
        b = second.standard_normal(3)
    return a, b, first.standard_normal()


@pytest.mark.parametrize("second", [np.random.Generator, np.random.RandomState])
@pytest.mark.parametrize("source", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_generators_that_share_their_bits_draw_one_stream(agree, source, second):
    def scenario(jit):
        compiled, bits = jit(draw), source(0)
        apart = compiled(np.random.Generator(source(1)), second(source(1)))
        generators = np.random.Generator(bits), second(bits)
        return apart, compiled(*generators), compiled(*generators), generators[1].standard_normal(), bits.random_raw()

    agree(scenario)


def test_a_generator_given_twice(agree):
    def scenario(jit):
        generator = np.random.default_rng(0)
        return jit(draw)(generator, generator), generator.random()

    agree(scenario)


def test_spawning_goes_on_from_the_last_child(rt):
    def trial(first, second):
        return first.spawn(1)[0].random(), second.spawn(2)[1].random()

    def scenario(function):
        seeds = np.random.SeedSequence(0)
        generators = np.random.default_rng(seeds), np.random.default_rng(seeds)
        return function(*generators), function(*generators), seeds.n_children_spawned

    assert scenario(af.jit(trial, strict=True)) == scenario(trial)
