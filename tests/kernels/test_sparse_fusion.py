"""A product of a CSR matrix and a vector shares its kernel with the work that follows."""

import numpy as np
import pytest
from loop_ir_text import format_module
from native_memory import live_buffers
from sparse_matrices import agree, matrix, numbers

import anfray as af
from anfray.backends.cpu import has_routine
from anfray.kernels import loop_ir, lower
from anfray.kernels.nests import all_blocks


def system(size, dtype="float64", per_line=3):
    rng = np.random.default_rng(size)
    return matrix(rng, (size, size), dtype=dtype, per_line=per_line), *(numbers(rng, size, dtype) for _ in range(2))


def residual(a, x, b):
    return b - a @ x


def curvature(a, x, b):
    return b @ (a @ x)


def kept_and_summed(a, x, b):
    y = a @ x
    return y, b @ y, np.tanh(y).max()


def two_products(a, x, b):
    return (a @ x) * (a @ b) + b


def over_a_temporary(a, x, b):
    scale = np.cumsum(b)
    y = a @ x
    return y, scale @ y


@pytest.mark.parametrize("function", [residual, curvature, kept_and_summed, two_products])
def test_one_kernel_does_it_all_at_any_size(function):
    compiled = af.jit(function, strict=True)
    for size in 100, 777, 256, 3, 1:
        agree(compiled, function, *system(size))
    exact, for_any_size = (version.program.segments[0].unit for version in compiled._versions)
    module = lower(for_any_size, for_any_size.usual_shapes, has_routine)
    (is_usual,) = (statement for statement in module.body.statements if isinstance(statement, loop_ir.If))
    for body in lower(exact, (), has_routine).body, is_usual.then:
        statements = [type(each) for block in all_blocks(body) for each in block.statements]
        assert statements.count(loop_ir.Launch) == 1, format_module(module)
        assert statements.count(loop_ir.Allocate) == (function is not curvature)
        assert loop_ir.Callback not in statements


def into_its_own_operand(a, x, b):
    x += 0.5 * (a @ x) / b
    own = b.copy()
    for _ in range(3):
        own[:] = a @ own
        own[1:] -= (a @ own)[:-1] / 8
    return own


def into_the_matrix(a, x, b):
    y = a @ x
    a.data[: len(b)] = b[: a.nnz]
    return y + a @ x


def beside_an_old_value(a, x, b):
    y = np.cumsum(b)
    before = y * 2
    y[:] = a @ x
    return before, y


def with_an_invariant_product(a, x, b):
    total = 0.0
    while total < 1e4:
        total += 5e3 + b @ (a @ x)
    return total


@pytest.mark.parametrize(
    "function",
    [into_its_own_operand, into_the_matrix, beside_an_old_value, over_a_temporary, with_an_invariant_product],
)
def test_memory_that_is_used_twice(function):
    compiled = af.jit(function, strict=True)
    for size in 600, 301:
        agree(compiled, function, *system(size))


@pytest.mark.parametrize(("size", "dtype"), [(1, "f8"), (3, "f4"), (6, "c16"), (300, "c8"), (300, "i1")])
def test_other_constant_sizes_and_dtypes(size, dtype):
    agree(af.jit(two_products, strict=True), two_products, *system(size, dtype))


def test_threads_change_no_sum():
    args, results = system(9000, per_line=10), []
    for cores in 1, 2, 5:
        with af.Runtime([{"kind": "CPU", "cores": cores}], ray=None):
            results.append(af.jit(kept_and_summed, strict=True)(*args))
    np.testing.assert_allclose(results[0][1], kept_and_summed(*args)[1], rtol=1e-13)
    np.testing.assert_equal(results[1:], [results[0]] * 2)


@pytest.mark.parametrize("size", [40, 9000])
@pytest.mark.parametrize(("part", "message"), [("indices", "has the index -7"), ("indptr", "never fall")])
def test_a_bad_index_raises_after_earlier_writes_and_before_later_ones(size, part, message, capsys):
    def update(a, x, b, earlier):
        earlier += 1
        y = a @ x
        norm = y @ y
        b -= y
        b[0] = 1
        print(norm)

    (a, x, b), earlier, before = system(size), np.zeros(size), live_buffers()
    getattr(a, part)[size // 2], untouched = -7, b.copy()
    with pytest.raises(ValueError, match=rf"{message}.*:{update.__code__.co_firstlineno + 2}\b"):
        af.jit(update, strict=True)(a, x, b, earlier)
    assert (earlier == 1).all() and (b == untouched).all()
    assert not capsys.readouterr().out and live_buffers() == before


def test_a_bad_index_raises_before_a_write_that_could_have_joined_the_product():
    def update(a, x, b):
        b -= a @ x

    a, x, b = system(500)
    a.indices[-1], untouched = 500, b.copy()
    with pytest.raises(ValueError, match="500 columns has the index 500"):
        af.jit(update, strict=True)(a, x, b)
    assert (b == untouched).all()
