"""Every rule against NumPy. The reference backend tries many dtypes and layouts; the native one, a spread of them."""

import copyreg
import itertools

import numpy as np
import pytest
from against_numpy import LAYOUTS, arguments, calls_of, cases_in, check, function_of, lines, outcome
from numpy_cases import ARITHMETIC, ASSIGNMENTS, COMPLEX, ERRORS, MOVES, PROMOTIONS, RANGES, SIGNED, SPECIAL

import anfray as af
from anfray import ops
from anfray.api.errors import Location
from anfray.backends import reference
from anfray.frontend.caller import Options
from anfray.frontend.translate import translate
from anfray.ir.nodes import reachable
from anfray.ir.operation import Operation, Role
from anfray.ir.types import DTYPES, ArrayType, covers, type_of_array

GROUPS = MOVES | ARITHMETIC | {"signed": SIGNED, "ranges": RANGES}
EXACT = {*MOVES, "ranges"}


@pytest.fixture(autouse=True)
def results_have_their_types(monkeypatch):
    """Native code trusts the types. It lays out what it computes itself, but a view's layout is only claimed."""
    run_step, wrong = reference.run_step, []

    def fits(type_, value):
        return not isinstance(type_, ArrayType) or covers(type_, type_of_array(value))

    def checked(step, args, context):
        results = run_step(step, args, context)
        is_view = step.op.role is Role.VIEW and fits(step.args[0].type, args[0])
        for register, value in zip(step.results, results, strict=True):
            type_ = register.type
            if isinstance(type_, ArrayType) and value is not None:
                shape = tuple(size if dim is None else dim for dim, size in zip(type_.shape, value.shape, strict=True))
                if (type_.dtype, shape) != (value.dtype, value.shape) or (is_view and not fits(type_, value)):
                    wrong.append(f"{step.op.name} gave {type_of_array(value)}, not {type_}")
        return results

    monkeypatch.setattr(reference, "run_step", checked)
    yield
    assert not wrong


@pytest.mark.parametrize(("dtype", "layout"), [("f4", "F"), ("i1", "reversed"), ("?", "strided"), ("c16", "C")])
@pytest.mark.parametrize("group", GROUPS)
def test_dtypes_and_layouts(group, dtype, layout):
    check(GROUPS[group], calls_of(dtype, layout), "reference", exact=group in EXACT)


@pytest.mark.parametrize("group", MOVES | ARITHMETIC)
def test_results_of_broadcast_arrays_are_laid_out_as_numpys(group):
    calls = [arguments(3, 4, "i4", "repeated rows"), arguments(3, 4, "f4", "repeated columns")]
    check(GROUPS[group], calls, "reference", exact=group in EXACT)


@pytest.mark.parametrize("group", GROUPS)
def test_empty_and_single_axes(group):
    calls = calls_of(sizes=[(0, 4), (1, 1), (4, 0), (3, 4)])
    check(GROUPS[group], calls, "reference", exact=group in EXACT)


NATIVE_KINDS = itertools.cycle(itertools.product(["f8", "i4", "f4"], LAYOUTS))


@pytest.mark.parametrize(("group", "kind"), list(zip(GROUPS, itertools.islice(NATIVE_KINDS, 0, None, 5), strict=False)))
def test_native(group, kind):
    check(GROUPS[group], calls_of(*kind), exact=group in EXACT)


@pytest.mark.parametrize(("dtype", "layout"), [("c16", "strided"), ("c8", "F")])
def test_complex_arrays(dtype, layout):
    check(COMPLEX, calls_of(dtype, layout))


def test_every_operation_on_arrays_is_among_the_cases():
    """tests/kernels takes the ufuncs and the operations on Python's scalars from their own tables."""
    used = {ops.views.strided}  # No NumPy function gives it. Gradients do, and are tested by finite differences.
    used |= {ops.searching.middles, ops.searching.quick_argsort}  # In test_signals_and_order.py: only a CPU has them.
    for cases, dtype in [*((cases, "f8") for cases in GROUPS.values()), (COMPLEX, "c16")]:
        inputs = arguments(3, 4, dtype)
        function = function_of(cases_in(cases), inputs)
        root = translate(function, [*inputs.values()], {}, Location("cases", 1, "f"), Options(False, ())).graph
        used |= {node.primitive for graph in reachable(root) for node in graph.body}
    modules = ops.arrays, ops.elementwise, ops.linalg, ops.reductions, ops.searching, ops.views
    every = {op for module in modules for op in vars(module).values() if isinstance(op, Operation)}
    assert len(every) > 20
    assert [op.name for op in every - used] == []


def test_errors():
    cases = [case for line in lines(ERRORS) for case in line.split("; ")]
    inputs = arguments(3, 4)
    assert all(isinstance(outcome(function_of([case], inputs), inputs)[0], Exception) for case in cases)
    check(cases, calls_of(), "reference")


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_assignments_cast_as_numpy_does(backend):
    rows = [line.split(": ", 1) for line in lines(ASSIGNMENTS)]
    cases = [f"t = i.astype('{dtype}'); {write}; t" for dtype, writes in rows for write in writes.split("; ")]
    check(cases[:: 1 if backend == "reference" else 3], calls_of()[:1], backend, native=False, exact=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_promotion(dtype):
    check(PROMOTIONS, calls_of(dtype)[:1], "native" if dtype in ("uint8", "uint64") else "reference")


@pytest.mark.parametrize(("dtype", "backend"), [("f4", "reference"), ("f8", "reference"), ("f8", "native")])
def test_special_values(dtype, backend):
    values = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2.5, -0.75, 1e-40, 3e38], dtype)
    calls = [dict(zip("ab", np.meshgrid(row, row), strict=True), n=2, x=1.5) for row in (values, values[:9])]
    check(SPECIAL, calls, backend, exact=True)


def test_read_only_arguments():
    inputs = arguments(3, 4)
    inputs["a"].flags.writeable = False
    writes = """
        a[0] = 1; 0
        a += 1; 0
        a.T[m.T] = 0; 0
        a.sort(), a.fill(0), np.add(a, 1, out=a), np.fill_diagonal(a, 0), np.copyto(a, 1), np.put(a, 0, 1)
        np.diag(s)[0] = 1; 0
        np.broadcast_to(v, (2, 4))[0] = 1; 0
        v.imag[0] = 1; 0
        t = a.T.ravel(); t[0] = 1; t
    """
    check([*cases_in(MOVES["shapes"]), *cases_in(writes)], [inputs], "reference")


@pytest.mark.parametrize("dtype", ["f8", "i4", "i2"])
def test_argsort_orders_ties_as_numpy_does(dtype):
    generator = np.random.default_rng(0)
    rows = generator.integers(0, 5, 300), generator.integers(0, 99, 1000), generator.permutation(1000)
    cases = "np.argsort(v), v.argsort(kind='heapsort'), v.argsort(kind='stable')"
    check(cases, [{"v": row.astype(dtype)} for row in rows])


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_histogram_puts_samples_on_edges_in_numpys_bins(dtype):
    edges = np.linspace(-0.7, 1.9, 27).astype(dtype)
    samples = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9), [np.nan, np.inf]], dtype=dtype)
    cases = "np.histogram(v, 26, (-0.7, 1.9)), np.histogram(v[:27], 26), np.histogram(v, v[:27])"
    check(cases, [{"v": samples}], exact=True)


def test_an_error_is_whole_whatever_way_to_copy_it_a_library_has_registered(monkeypatch):
    monkeypatch.setitem(copyreg.dispatch_table, np.exceptions.AxisError, lambda error: (ValueError, ()))

    def beyond(a):
        return a.sum(2)

    for _ in range(2):  # The second comes from the cache.
        with pytest.raises(np.exceptions.AxisError, match="axis 2 is out of bounds"):
            af.jit(beyond, strict=True)(np.ones((2, 2)))
