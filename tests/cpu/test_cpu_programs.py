"""Whole programs on the CPU backend, where its own mechanisms show."""

import os
import resource
import signal
import threading

import numpy as np
import pytest
from native_memory import live_buffers

import anfray as af
from anfray.backends.cpu import engine
from anfray.backends.cpu.codegen import emitter, pieces, render


def halve(n):
    return 0 if n == 0 else 1 + halve(n // 2)


def varied(a, n):
    total, kept = 0, a * 2.0
    for i in range(n):
        if i % 3 == 1:
            continue
        kept = kept + np.nanmedian(a) / (i + 1)
        for j in range(i):
            total += halve(j) * i
            if total > 200:
                return total, kept
        a[i] = kept.sum()
    return -total, kept


def test_a_function_that_is_cut_into_pieces_does_the_same(monkeypatch, tmp_path):
    monkeypatch.setenv("ANFRAY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pieces, "_LONG", 4)
    monkeypatch.setattr(pieces, "_PIECE", 3)
    compiled = af.jit(varied)
    for n in (0, 5, 30):
        ours, theirs = np.arange(40.0), np.arange(40.0)
        (total, kept), (expected_total, expected) = compiled(ours, n), varied(theirs, n)
        assert total == expected_total
        np.testing.assert_allclose((kept, ours), (expected, theirs), rtol=1e-13)
    with pytest.raises(IndexError):
        compiled(np.arange(3.0), 5)


def pick(table, indices):
    return table[indices] * 2, table[::-1, ::3][indices], table.T[indices % 2]


@pytest.mark.parametrize("dtype", ["u1", "f4", "i8"])
def test_rows_picked_by_index(dtype):
    compiled = af.jit(pick)
    for columns in (70, 2, 9, 200):
        table, indices = np.arange(6 * columns).reshape(6, -1).astype(dtype), np.array([5, 0, -2, 5, 1])
        for ours, theirs in zip(compiled(table, indices), pick(table, indices), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def relax(a, steps):
    for _ in range(steps):
        a = np.cumsum(a[::-1]) / len(a)
    return a


def test_a_steady_loop_touches_no_new_memory():
    compiled, a = af.jit(relax), np.ones(200_000)
    compiled(a, 3)
    buffers, faults = live_buffers(), resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    compiled(a, 300)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < a.nbytes // 4096
    assert live_buffers() <= buffers


def spin(n):
    while n != 0:
        n = n - 2 if n > 100 else n + 98
    return n


def stir(n):
    a = np.ones(500_000)
    while n != 0:
        a = np.sqrt(a + n)
    return a[0]


def branch_out(n):
    return 0 if n == 0 else branch_out(n - 1) + branch_out(n - 1)


@pytest.mark.parametrize("endless", [spin, stir, branch_out])
def test_ctrl_c_ends_endless_work(endless):
    compiled = af.jit(endless)
    compiled(0)
    buffers, before = live_buffers(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            compiled(101)
    finally:
        signal.signal(signal.SIGINT, before)
    assert live_buffers() <= buffers
    assert compiled(0) == endless(0)


def propagate(moves, traces):
    covariance, count = np.eye(4), 1
    for i, move in enumerate(moves):
        covariance = move @ covariance @ move.T + np.eye(4)
        traces[i], count = np.trace(covariance), 3 * count
    return covariance, count


def test_packing_small_products_into_vectors_changes_no_bit(monkeypatch, tmp_path):
    efforts, build = [], engine.build
    monkeypatch.setattr(engine, "build", lambda module: efforts.append(module.effort) or build(module))
    monkeypatch.setenv("ANFRAY_CACHE_DIR", os.environ["ANFRAY_CACHE_DIR"] + "/packed")
    moves = np.random.default_rng(0).random((100, 4, 4)) / 4

    def run(function):
        traces, too_few = np.zeros(100), np.zeros(7)
        covariance, count = function(moves, traces)
        with pytest.raises(IndexError):
            function(moves, too_few)
        assert count == 3**100
        return np.concatenate([covariance.ravel(), traces, too_few])

    packed = run(af.jit(propagate, strict=True))
    assert emitter.Effort.THOROUGH in efforts
    np.testing.assert_allclose(packed, run(propagate), rtol=1e-13)

    efforts.clear()
    monkeypatch.setattr(render, "_MANY_TERMS", 10**9)
    monkeypatch.setenv("ANFRAY_CACHE_DIR", os.environ["ANFRAY_CACHE_DIR"] + "/plain")
    assert np.array_equal(packed, run(af.jit(propagate, strict=True)))
    assert emitter.Effort.USUAL in efforts
    assert emitter.Effort.THOROUGH not in efforts
