"""Gradients through lists and dicts that only the run time knows."""

import heapq
from collections import defaultdict, deque

import numpy as np
import pytest
from differences import REFERENCE, check_gradient, sample, weighted

import anfray as af


def trajectory(p, n):
    xs = [1]
    for _ in range(n):
        xs.append(xs[-1] + 0.1 * (p[0] - p[1] * xs[-1] ** 2))
    return (np.array(xs) ** 2).mean() + sum(xs[1::2]) + max(xs)


def states(p, n):
    x, path, notes = p * 2, [p], []
    for step in range(n):
        x = np.sin(x) + p * path[step // 2]
        x[0] = 0.5
        path.append(x)
        notes.append((x[1], step, "a word"))
    joined = np.stack(path, 1), np.concatenate(path), np.vstack(path), np.mean(path, axis=0)
    return weighted(joined) + sum([value * count for value, count, _ in notes])


def rearranged(p, n):
    items, window, heap = p.tolist(), deque(maxlen=3), []
    for step in range(n):
        items.insert(step // 2, items.pop(0) * items[-1] + 1)
        items[step % 2] *= p[0]
        window.append(items[0])
        heapq.heappush(heap, np.cos(3 * items[1]))
    items.extend(window)
    items.reverse()
    return weighted(np.array(sorted(items) + items)) + (heapq.heappop(heap) if heap else 0.0)


def rows(p, n):
    table = [[p[0] * (i + 1) + j * p[1] for j in range(n + 1)] for i in range(n + 1)]
    for i in range(1, n + 1):
        table[i][i] *= table[i - 1][i]
    path = [[1.0, 0, 2]]
    for _ in range(n):
        path.append(np.array(path[-1]) * p + 1)
    return weighted((np.array(table), np.array(path)))


def grouped(p, n):
    totals, members = {}, defaultdict(list)
    for step in range(n + 1):
        key = step * step % 3
        totals[key] = totals.get(key, 0) * p[0] + p[step % 3]
        members[key].append(p * step)
    return sum([key * value for key, value in totals.items()]) + totals.pop(0) + weighted(np.array(members[0]))


def written_in_place(p, n):
    sums, path = {}, [p * 1]
    for step in range(n + 1):
        if step % 2 not in sums:
            sums[step % 2] = np.zeros(3)
        sums[step % 2] += np.sin(p * step)
        path.append(path[-1] * p)
        path[step // 2][::2] *= p[1]
    return sum([weighted(each**2) for each in sums.values()]) + weighted(np.array(path))


def recursive(p, n):
    def visit(found, depth):
        found.append(found[-1] * p[depth % 3] + 1)
        if depth > 2:
            visit(found, depth - 1)
            visit(found, depth - 2)

    found = [p[0]]
    visit(found, n)
    return weighted(np.array(found))


@pytest.mark.parametrize("function", [trajectory, states, rearranged, rows, grouped, written_in_place, recursive])
def test_gradients(function):
    modes = [{}] if function is trajectory else REFERENCE
    check_gradient(function, (sample(3), 5), (sample(3), 0), modes=modes)


def test_a_second_gradient():
    def powers(x, n):
        found = [x]
        while len(found) < n:
            found.append(found[-1] * x)
        return np.array(found)[-1]

    assert af.grad(af.grad(af.jit(powers, backend="reference")))(2.0, 4) == 48


def test_the_list_that_is_returned_holds_the_values():
    def function(x, n):
        powers = [x]
        for _ in range(n):
            powers.append(powers[-1] * x)
        return powers[-1], powers

    assert af.grad(af.jit(function, backend="reference"), has_aux=True)(2.0, 2) == (12, [2, 4, 8])


def test_a_key_is_refused():
    def by_key(x):
        def loss(v):
            counts = {}
            for i in range(len(v) * 100):
                counts[v[i % 3]] = 1.0
            return sum([key * count for key, count in counts.items()])

        return af.grad(loss)(x)

    with pytest.raises(af.CompileError, match="gradient"):
        af.jit(by_key, strict=True)(sample(3))


def test_it_cannot_be_saved(tmp_path):
    with pytest.raises(af.CompileError, match="cannot be saved"):
        af.grad(af.jit(trajectory, backend="reference")).compile(sample(3), 70).save(tmp_path / "gradient")


def test_through_vmap():
    def function(p, x):
        return weighted(af.vmap(lambda row: np.tanh(row * p).cumsum())(x))

    check_gradient(function, (sample(2), sample(2, 2)), modes=REFERENCE)
