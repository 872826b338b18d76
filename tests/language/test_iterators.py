"""Generator expressions as values, `itertools`, and what an iterator does when it runs out."""

import functools
import itertools
import operator

import numpy as np
from oracle import cases, front_end_cases, raises

V = np.array([3.0, -1.0, 4.0, 1.5])


def shown(x):
    print(x)
    return x


def total_below(items, limit):
    total = 0
    for item in items:
        if item > limit:
            break
        total += item
    else:
        total = -total
    return total


@cases((5, 6), (3, 99), (0, 0))
def test_a_generator_as_any_argument_is_lazy(n, limit):
    return (
        total_below((shown(i * n) for i in range(n)), limit),
        total_below((shown(i * j) for i in range(n) if i != 1 for j in range(i) if j), limit),
        next((i for i in itertools.count(1) if i * i > n), None),
    )


@front_end_cases((4,), raises(TypeError, 0))
def test_generators_go_into_built_ins_and_numpy(n):
    return (
        list(enumerate((x for x in V if x > 0), n)),
        list(zip((i * i for i in range(n)), "abc", strict=False)),
        np.fromiter((i / 2 for i in range(n)), np.float32),
        np.fromiter(itertools.count(0.1, 0.1), float, n),
        [*filter(None, (0, 1)), *map(abs, filter(lambda x: x < 0, (1, -2)))],
        functools.reduce(operator.mul, (i + 1 for i in range(n))),
    )


@front_end_cases((V, 2))
def test_a_generator_reads_variables_and_arrays_when_it_runs(v, scale):
    scaled = (x * scale for x in v)
    seen = []
    for item in scaled:
        seen.append(item)
        scale += 1
        v[-1] *= 2
    return seen, [total_below((k * i for i in range(3)), 9) for k in (1, 2)]


@front_end_cases((4,), (1,))
def test_itertools(n):
    for i, j in itertools.product(range(n), (1, 2)):
        if i * j > 3:
            break
        if j == 1:
            continue
        print(i, j)
    return (
        (i, j),
        list(itertools.product((-1, 1), repeat=3)),
        [pair for pair in itertools.combinations(range(n), 3) if pair[0] < 1],
        [b - a for a, b in itertools.pairwise(V)],
        list(itertools.chain((0.5,), V[:n], range(n))),
    )


@front_end_cases(raises(ValueError, 2, 9), (3, 9), raises(ValueError, 4, 9), (4, 1))
def test_a_strict_zip_fails_only_when_it_runs_out(n, last):
    for number, (x, _) in enumerate(zip(range(3), V[:n], strict=True)):
        print(x)
        if number == last:
            break


@front_end_cases((1,), (2,), (3,))
def test_zip_takes_one_more_from_what_comes_before_its_shortest(n):
    return list(zip(map(shown, range(n)), (1, 2), map(shown, range(5, 9)), strict=False))


@front_end_cases(raises(RuntimeError, True), (False,))
def test_a_dict_must_keep_its_size_during_a_loop(grows):
    entries = dict.fromkeys("ab", 1) | {"c": 2}
    for key in entries:
        entries[key * 2 if grows else key] = 5
    return entries


@front_end_cases(
    (np.arange(12.0).reshape(3, 4), -2), (np.arange(12.0).reshape(4, 3).T, 5), raises(IndexError, np.ones((2, 2)), 4)
)
def test_flat(a, position):
    a.flat[::5] += 10
    a.flat[1:4] = [7, 8]
    a.flat[position] = -1
    return a.flat[position - 1], a.flat[[0, 3]], list(a.flat)


@front_end_cases((np.arange(24.0).reshape(2, 3, 4), 1), (np.ones((2, 3)), -1))
def test_apply_along_axis(a, axis):
    return np.apply_along_axis(lambda row, k: np.outer(row, row[:k]), axis, a, 2), np.apply_along_axis(shown, 0, a)


@front_end_cases((2,), (9,))
def test_a_list_may_change_behind_reversed(limit):
    popped, grown, filtered = [1, 2, 3, 4], [1, 2], [1, 2, 3, 4]
    taken = [(item, popped.pop()) for item in reversed(popped)]
    for item in reversed(grown):
        grown.append(item)
    for item in reversed(filtered):
        if item > limit:
            filtered.remove(item)
    return taken, grown, filtered


@cases((1, 4), (2, 4), (2, 300))
def test_a_loop_over_a_reversed_list_ends_if_it_shrinks(count, size):
    items, short, seen = list(range(size)), [1, 2, 3], 0
    for number, item in enumerate(reversed(items)):
        seen += number * item
        del items[-count:]
    else:
        seen += 1000
    for item in reversed(short):
        seen += item
        short.clear()
    return items, seen


@front_end_cases(raises(TypeError, 0), raises(TypeError, 1))
def test_what_max_and_sum_do_not_take(which):
    return max(1, 2, default=3) if which else sum(["a"], "")


@front_end_cases((V, [1, 2]), (V[:1], []))
def test_pairwise_reads_each_item_when_it_is_due(v, items):
    pairs, seen = itertools.pairwise(items), []
    items.append(3)
    for first, second in itertools.pairwise(v):
        v += 1
        seen.append((first, second))
    return seen, list(pairs), isinstance(iter(v), list | tuple)
