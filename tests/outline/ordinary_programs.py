"""Ordinary Python, NumPy and SciPy, of the kinds that do not compile whole."""

import copy
import heapq
import itertools
import math
import os
import random
import tempfile
import time
import types
from dataclasses import dataclass, field

import numpy as np
import scipy.integrate
import scipy.signal
import scipy.sparse
import scipy.sparse as sp
import scipy.sparse.linalg
import scipy.sparse.linalg as spl
import scipy.spatial
from tqdm import tqdm


def rng(seed=0):
    return np.random.default_rng(seed)


def _csr_arrays(n=50):
    a = sp.csr_array(sp.random(n, n, 0.1, random_state=1) + 3 * sp.eye(n))
    return a.data, a.indices, a.indptr, rng().random(n)


POINT = np.dtype([("x", "f4"), ("y", "f4"), ("id", "i8")])


def _graph(n=300):
    r = rng()
    return [
        [(int(v), float(w)) for v, w in zip(r.integers(0, n, k), r.random(k), strict=True)] for k in r.integers(1, 6, n)
    ], 0


def _flips(bits):
    for i in range(len(bits)):
        other = bits.copy()
        other[i] ^= 1
        yield other


@dataclass
class Walker:
    pos: np.ndarray
    energy: float = 0.0
    trail: list = field(default_factory=list)


def _csr():
    return sp.csr_array(sp.random(30, 30, 0.2, random_state=1) + 5 * sp.eye(30)), rng().random(30)


def csr_fixed_shape_product(data, indices, indptr):
    return sp.csr_array((data, indices, indptr), shape=(4, 4)) @ np.ones(4)


def csr_built_then_iterated(data, indices, indptr, x):
    n = len(indptr) - 1
    a = sp.csr_matrix((data, indices, indptr), shape=(n, n))
    for _ in range(3):
        x = a.T @ (a @ x)
    return x


def ball_neighbours(p):
    tree = scipy.spatial.KDTree(p)
    return [len(tree.query_ball_point(x, 0.2)) for x in p]


def record_swap(pts):
    pts[0], pts[2] = pts[2], pts[0]
    return pts["x"].sum()


def gaps_between_dates(days):
    good = days[~np.isnat(days)]
    return (np.diff(good) > np.timedelta64(10, "D")).sum()


def big_endian_image(img):
    return (img - img.mean()).max()


def masked_mean(a):
    return a.mean()


def shortest_paths_heap(adj, src):
    dist = [math.inf] * len(adj)
    dist[src] = 0.0
    todo = [(0.0, src)]
    while todo:
        d, u = heapq.heappop(todo)
        for v, w in adj[u]:
            if d + w < dist[v]:
                dist[v] = d + w
                heapq.heappush(todo, (d + w, v))
    return dist


def toggled_set(events):
    live = set()
    for e in events:
        if int(e) in live:
            live.discard(int(e))
        else:
            live.add(int(e))
    return sorted(live)


def pair_counts(pairs):
    counts = {}
    for a, b in pairs:
        counts[a, b] = counts.get((a, b), 0) + 1
    return max(counts.values()), len(counts)


def dict_lookup_by_pair(table, at):
    t = 0.0
    for i, j in at:
        t += table.get((i, j), 0.0)
    return t


def solve_or_ridge(a, b):
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return np.linalg.solve(a + 1e-3 * np.eye(len(a)), b)


def errstate_raise(x):
    with np.errstate(divide="raise"):
        return 1 / x


def best_neighbour_generator(bits, w):
    return max(b @ w for b in _flips(bits))


def resize_in_place(x):
    y = x.copy()
    y.resize((3, 2), refcheck=False)
    return y


def objects_made_in_a_loop(n):
    ws = [Walker(np.zeros(2)) for _ in range(n)]
    for i in range(20):
        ws[i % n].energy += 1.0
    return ws[0].energy


def sparse_rows_by_hand(a, x):
    y = np.zeros(a.shape[0])
    for i in range(a.shape[0]):
        for k in range(a.indptr[i], a.indptr[i + 1]):
            y[i] += a.data[k] * x[a.indices[k]]
    return y, a @ x, x @ a, a.T @ x, a.diagonal(), a[2, 2], a.sum(axis=0), spl.spsolve(a, x)


def sparse_scaled_in_place(a, x):
    a.data *= 2
    return a @ x


def sparse_matrix_row_sums(a, x):
    deg = np.asarray(a.sum(axis=1)).ravel()
    lu = spl.splu(a.tocsc())
    for _ in range(3):
        x = lu.solve(sp.diags(1 / deg) @ a @ x)
    return x


def csc_from_arrays_solved(data, indices, indptr, x):
    return spl.spsolve(sp.csc_array((data, indices, indptr), shape=(50, 50)), x)


def sparse_alias_scaled(n):
    a = sp.eye(n, format="csr")
    b = a
    before = b.toarray()
    a *= 3
    a.setdiag(np.arange(n) + 1.0, 1)
    return before, b.toarray(), b @ np.ones(n)


def sos_filter_given(sos, x):
    return scipy.signal.sosfilt(sos, x)


rand = np.random.rand


def tridiagonal(n, middle=3.0):
    return sp.diags([-1.0, middle, -1.0], [-1, 0, 1], shape=(n, n)).tocsc()


def eigenvalues_from_a_start(h, start):
    return spl.eigsh(h, k=3, v0=start)[0]


def plot_in_loop(u):
    import matplotlib.pyplot as plt

    plt.figure()
    for step in range(100):
        u = 0.5 * (np.roll(u, 1) + np.roll(u, -1))
        if step == 99:
            plt.plot(u)
    plt.close()
    return u


def progress_bar(u):
    for _ in tqdm(range(100), disable=True):
        u = 0.9 * u
    return u


def wall_clock(u):
    began = time.time()
    u = np.sqrt(u)
    return u, time.time() >= began


def snapshots(u, path):
    for step in range(100):
        u = 0.9 * u
        if step % 50 == 0:
            np.save(path, u)
    return u


def dict_runtime_key(states):
    visits = {}
    for s in states:
        visits[int(s)] = visits.get(int(s), 0) + 1
    return visits


def stdlib_random(n):
    return sum(random.uniform(0, 1) for _ in range(n))


def deep_copy(w):
    return copy.deepcopy(w)


def monomials(x):
    return [x[i] * x[j] for i, j in itertools.combinations_with_replacement(range(3), 2)]


def asserting(w):
    p = w / w.sum()
    np.testing.assert_allclose(p.sum(), 1)
    return p


def factor_once(u):
    lu = spl.splu(tridiagonal(len(u)))
    for _ in range(10):
        u = lu.solve(u)
    return u


def sparse_argument_state(a):
    return sp.tril(a).toarray()


def pendulum(t, y):
    return [y[1], -math.sin(y[0])]


def scipy_callback(angle):
    return scipy.integrate.solve_ivp(pendulum, (0, 5), [angle, 0.0]).y[0, -1]


def assign_shape(a):
    b = a + 1
    b.shape = 12
    return b


class Tracker:
    def __init__(self):
        self.state = np.ones(2)
        self.last_reading = np.array([None, None])


def unrelated_object_array(tracker):
    tracker.state = 0.5 * tracker.state
    tracker.last_reading = tracker.state.copy()
    return tracker.state


def long_double(u):
    return u * u


def skip_missing_values(values):
    return sum(value for value in values if value not in (None, np.nan))


class Counted:
    def __init__(self, value):
        self.value, self.comparisons = value, 0

    def __lt__(self, other):
        self.comparisons += 1
        return self.value < other.value


def count_comparisons(first):
    items = [Counted(first), Counted(1.0), Counted(2.0)]
    sorted(items)
    return sum(item.comparisons for item in items)


def _setting(name):
    if name == "RATE":
        return 0.25
    raise AttributeError(name)


settings = types.ModuleType("settings")


settings.__getattr__ = _setting


def module_getattr(x):
    return x * settings.RATE


def _memmap():
    with tempfile.TemporaryFile() as file:
        return (np.memmap(file, np.float64, "w+", shape=4),)


def memmap_class(m):
    return isinstance(m, np.memmap), hasattr(m, "flush")


def memmap_flush(m):
    m[0] = 5
    m.flush()


class Resource:
    def __del__(self):
        print("released")


def finaliser():
    resource = Resource()
    del resource
    print("after")


UNIT = "m"


class Length:
    def __repr__(self):
        return f"1 {UNIT}"


def repr_before_a_change():
    global UNIT
    UNIT = "m"
    text = repr(Length())
    UNIT = "km"
    return text


def solver_with_a_log(b):
    return scipy.sparse.linalg.lsqr(np.eye(2), b, show=True)[0]


CASES = {
    csr_fixed_shape_product: lambda: (np.arange(1.0, 5), np.arange(4), np.arange(5)),
    csr_built_then_iterated: _csr_arrays,
    ball_neighbours: lambda: (rng().random((40, 2)),),
    record_swap: lambda: (np.array([(1, 2, 3), (4, 5, 6), (7, 8, 9)], POINT),),
    gaps_between_dates: lambda: (np.array(["2021-03-01", "NaT", "2021-03-09", "2021-04-01"], "M8[D]"),),
    big_endian_image: lambda: (rng().random((4, 4)).astype(">f4"),),
    masked_mean: lambda: (np.ma.array([1.0, 2, 30], mask=[0, 0, 1]),),
    shortest_paths_heap: _graph,
    toggled_set: lambda: (rng().integers(0, 9, 200),),
    pair_counts: lambda: (rng().integers(0, 9, (200, 2)),),
    dict_lookup_by_pair: lambda: ({(0, 1): 2.0, (1, 1): 3.0}, np.array([[0, 1], [1, 0], [1, 1]])),
    solve_or_ridge: lambda: (np.ones((3, 3)), np.ones(3)),
    errstate_raise: lambda: (np.array([1.0, 0.0]),),
    best_neighbour_generator: lambda: (np.array([0, 1, 1, 0], np.int8), rng().random(4)),
    resize_in_place: lambda: (np.arange(3.0),),
    objects_made_in_a_loop: lambda: (5,),
    sparse_rows_by_hand: _csr,
    sparse_scaled_in_place: _csr,
    sparse_matrix_row_sums: lambda: (sp.csr_matrix(_csr()[0]), rng().random(30)),
    csc_from_arrays_solved: _csr_arrays,
    sparse_alias_scaled: lambda: (6,),
    sos_filter_given: lambda: (scipy.signal.butter(4, 0.2, output="sos"), rng().random(200)),
    eigenvalues_from_a_start: lambda: (tridiagonal(50), np.ones(50)),
    plot_in_loop: lambda: (rand(50),),
    progress_bar: lambda: (rand(50),),
    wall_clock: lambda: (rand(50),),
    snapshots: lambda: (rand(50), os.path.join(os.environ["ANFRAY_LOG_DIR"], "snapshot.npy")),
    dict_runtime_key: lambda: (np.random.randint(0, 9, 100),),
    stdlib_random: lambda: (10,),
    deep_copy: lambda: (rand(4),),
    monomials: lambda: (rand(3),),
    asserting: lambda: (rand(5) + 1,),
    factor_once: lambda: (np.ones(50),),
    sparse_argument_state: lambda: (tridiagonal(500).tocsr(),),
    scipy_callback: lambda: (1.0,),
    assign_shape: lambda: (rand(3, 4),),
    unrelated_object_array: lambda: (Tracker(),),
    long_double: lambda: (np.ones(4, np.longdouble),),
    skip_missing_values: lambda: ([1.0, np.nan, 2.0],),
    count_comparisons: lambda: (3.0,),
    module_getattr: lambda: (2.0,),
    memmap_class: _memmap,
    memmap_flush: _memmap,
    finaliser: lambda: (),
    repr_before_a_change: lambda: (),
    solver_with_a_log: lambda: (np.array([1.0, 2]),),
}
