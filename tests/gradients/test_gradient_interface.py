"""What `grad` takes and gives, what it refuses, and the functions that steer it."""

import dataclasses
import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import scipy.special
from differences import check_gradient, check_second_gradient, sample
from oracle import MODES, assert_same, refused

import anfray as af


def cubic(x, y=2.0):
    return x**3 * y


def test_argnums_and_keywords():
    assert af.grad(cubic)(2.0) == 24
    assert af.grad(cubic)(2.0, y=3) == 36
    assert af.grad(cubic, 1)(2.0, 5.0) == af.grad(cubic, argnums=-1)(2.0, 5.0) == 8
    assert af.value_and_grad(cubic, [1, 0])(2.0, 5.0) == (40, (8, 60))
    with pytest.raises(TypeError, match="names argument 1"):
        af.grad(cubic, 1)(2.0)
    with pytest.raises(ValueError, match="twice"):
        af.grad(cubic, (0, -2))(2.0, 1.0)
    with pytest.raises(TypeError, match="of a function"):
        af.grad(3)


def test_higher_gradients():
    assert af.grad(af.grad(af.grad(cubic)))(5.0) == 12
    assert af.grad(af.grad(np.sin))(0.5) == pytest.approx(-math.sin(0.5))


def test_nested_gradients_keep_their_variables_apart():
    def outer(x):
        return x * af.grad(lambda y: x + y)(x) + af.grad(lambda y: x * y * y)(x)

    assert af.grad(outer)(3.0) == 1 + 4 * 3


class Layer(NamedTuple):
    w: np.ndarray
    b: float


@dataclasses.dataclass
class Scale:
    by: np.float32

    def apply(self, x):
        return self.by * x

    slope = af.grad(apply, 1)


def test_the_gradient_has_the_structure_and_dtypes_of_the_argument():
    def loss(p):
        return p["scale"].apply(sum(np.sum(w * w) + b for w, b in p["layers"]))

    w = np.asfortranarray(sample(2, 3), np.float32)
    unused = {"name": "net", "spare": (None, np.ones(2))}
    found = af.grad(loss)(
        {"layers": [Layer(w, 1.0), Layer(np.array(3.0), 2.0)], "scale": Scale(np.float32(2)), **unused}
    )
    layers = [Layer(4 * w, 2.0), Layer(np.array(12.0), 2.0)]
    scale = Scale(np.float32(np.sum(w * w) + 12))
    assert_same(found, {"layers": layers, "scale": scale, "name": None, "spare": (None, np.zeros(2))})


def test_a_gradient_as_a_method_and_as_a_value():
    def inside(scale):
        return scale.slope(1.0), callable(af.grad(cubic))

    assert inside(Scale(3.0)) == af.jit(inside)(Scale(3.0)) == (3.0, True)
    assert pickle.loads(pickle.dumps(af.grad(cubic)))(2.0) == 24


def test_one_array_as_two_arguments():
    x = sample(3)
    assert_same(af.grad(lambda a, b: a @ (b * b), (0, 1))(x, x), (x * x, 2 * x * x))


def test_has_aux():
    def loss(x):
        return x @ x, {"largest": x.max(), "count": len(x)}

    x = sample(3)
    aux = {"largest": x.max(), "count": 3}
    assert_same(af.grad(loss, has_aux=True)(x), (2 * x, aux))
    assert_same(af.value_and_grad(loss, has_aux=True)(x), ((x @ x, aux), 2 * x))


def test_parameters_are_differentiated_and_updated_in_one_call():
    def step(weights):
        gradient = af.grad(lambda p: np.sum(p["w"] ** 2))(weights)
        weights["w"] -= 0.25 * gradient["w"]

    weights = {"w": af.Parameter(np.array([4.0, 8.0]))}
    assert_same(af.grad(lambda w: w @ w)(weights["w"]), np.array([8.0, 16.0]))
    af.jit(step)(weights)
    assert_same(np.asarray(weights["w"]), np.array([2.0, 4.0]))


def test_a_captured_value_is_never_stale():
    scale = 2.0
    gradient = af.grad(lambda x: scale * x)
    assert gradient(1.0) == 2
    scale = 5.0
    assert gradient(1.0) == 5


@pytest.mark.parametrize("options", MODES)
def test_the_effects_of_the_forward_pass_happen_once(options, capsys):
    def noisy(x, counts, generator, state):
        for step in range(len(counts)):
            print("step", step)
            counts[step] += 1
            x = x * generator.random()
        state["calls"] += 1
        return x

    counts, generator, twin, state = np.zeros(3), np.random.default_rng(1), np.random.default_rng(1), {"calls": 0}
    assert af.grad(af.jit(noisy, **options))(2.0, counts, generator, state) == pytest.approx(twin.random(3).prod())
    assert capsys.readouterr().out == "step 0\nstep 1\nstep 2\n"
    assert (counts.tolist(), generator.random(), state) == ([1, 1, 1], twin.random(), {"calls": 1})


def test_an_error_of_the_forward_pass_keeps_its_type():
    with pytest.raises(IndexError):
        af.grad(lambda x, i: x[i] * 2)(np.ones(2), 2)


def test_a_library_call_off_the_path_needs_no_rule():
    def loss(x, data):
        total = 0.0
        for scale in data:
            total += abs(np.emath.sqrt(data - scale)[0] * x[0]) + x[np.argpartition(x, 1)[0]] * np.nanmedian(data)
        return total

    data = np.array([0.5, 0.25, 2.0])
    x = sample(3)
    expected = np.zeros(3)
    expected[0] = 0.5 + 1.5**0.5
    expected[np.argpartition(x, 1)[0]] += 1.5
    for options in MODES:
        np.testing.assert_allclose(af.grad(af.jit(loss, **options))(x, data), expected)


def test_refusals():
    def array_result(x):
        return af.grad(lambda v: v * 2)(x)  # here

    def complex_result(x):
        return af.grad(lambda v: v.sum() * 1j)(x)  # here

    def integer_argument(x):
        return af.grad(cubic)(len(x))  # here

    def library_call(x):
        def loss(v):
            return np.nanmedian(v)  # here

        return af.grad(loss)(x)

    def library_write(x):
        def loss(v):
            y = np.zeros(3)
            np.put(y, [0], v[0])  # here
            return y.sum()

        return af.grad(loss)(x)

    def library_object(x):
        def loss(v):
            curve = np.poly1d(v)  # here
            return curve(2.0) + v[0]

        return af.grad(loss)(x)

    def growing_set(x):
        def loss(v):
            kept = set()
            while v[0] < 5:
                v = v * 2
                kept.add(float(v[0]))  # here
            return sorted(kept)[-1]

        return af.grad(loss)(x)

    def write_to_what_may_be_a_copy(x):
        def loss(v):
            y = np.outer(v, v)
            flat = y.T.reshape(-1)  # here
            flat[1] = 0
            return y.sum() + flat.sum()

        return af.grad(loss)(x)

    def overlapping_arguments(x):
        def loss(v, w):
            w[0] = 2  # here
            return v @ v

        return af.grad(loss)(x, x[1:])

    x = sample(3)
    refused(write_to_what_may_be_a_copy, x, match="may share memory")
    refused(overlapping_arguments, x, match="may overlap")
    refused(array_result, x, match="real scalar")
    refused(complex_result, x, match="real scalar")
    refused(integer_argument, x, match="with respect to int")
    refused(library_call, x, match="numpy.nanmedian has no rule")
    refused(library_write, x, match="numpy.put has no rule")
    refused(library_object, x, match=r"poly1d\(\) is not among")
    refused(growing_set, x, match="gradient")


def test_a_gradient_through_the_bits_of_floats_is_refused():
    def written(x):
        def loss(v):
            y = v * v
            y.view(np.uint64)[0] = 0  # here
            return y.sum()

        return af.grad(loss)(x)

    def masked(x):
        def loss(v):
            bits = v.view(np.int64) & (2**63 - 1)
            return bits.view(np.float64).sum()  # here

        return af.grad(loss)(x)

    def of_a_scalar(x):
        def loss(v):
            bits = v[0].view(np.int64)
            return bits.view(np.float64) + v[1]  # here

        return af.grad(loss)(x)

    def through_a_buffer(x):
        def loss(v):
            buffer = np.zeros(3, np.int64)
            buffer.view(np.float64)[:] = v
            return buffer.copy().view(np.float64).sum()  # here

        return af.grad(loss)(x)

    refused(written, sample(3), match="writes the bits")
    for function in masked, of_a_scalar, through_a_buffer:
        refused(function, sample(3), match="through the bits")


def test_bits_that_only_decide_or_are_constant_need_no_gradient():
    def by_sign(v):
        return np.where(v.view(np.int64) < 0, 2 * v, 3 * v).sum()

    def by_constant(v):
        return (v * np.ones(2).view(np.int64).view(np.float64)).sum()

    assert af.grad(by_sign)(np.array([-1.0, 1])).tolist() == [2, 3]
    assert af.grad(by_constant)(np.array([-1.0, 1])).tolist() == [1, 1]


def test_a_refusal_outside_jit_names_the_function():
    with pytest.raises(af.CompileError, match="with respect to int") as caught:
        af.grad(cubic)(2)
    assert (caught.value.filename, caught.value.lineno) == (__file__, cubic.__code__.co_firstlineno)


@pytest.mark.parametrize("options", MODES)
def test_stop_gradient(options):
    def loss(x):
        fixed = af.stop_gradient({"x": x, "pair": (x[0], 2)})
        fixed["x"] += 1
        return x @ fixed["x"] * fixed["pair"][0] + np.nanmedian(af.stop_gradient(x))

    x = sample(3)
    assert_same(af.value_and_grad(af.jit(loss, **options))(x), (loss(x), (x + 1) * x[0]))
    assert_same((af.jit(loss, **options)(x), x), (loss(x), sample(3)))


@af.custom_vjp
def solve(a, b):
    return np.linalg.solve(a, b)


def solve_forward(a, b):
    x = solve(a, b)
    return x, (a, x)


def solve_backward(saved, g):
    a, x = saved
    to_b = solve(a.T, g)
    return -np.outer(to_b, x), to_b


solve.defvjp(solve_forward, solve_backward)


def implicit_steps(a, x, steps):
    for _ in range(steps):
        x = np.sin(solve(a + 2 * np.eye(len(a)), x))
    return x @ x


def test_a_custom_rule_for_a_library_call():
    check_gradient(implicit_steps, (sample(3, 3), sample(3), 3), (sample(2, 2), sample(2), 1))
    check_second_gradient(implicit_steps, (sample(2, 2), sample(2), 2))
    args = sample(3, 3), sample(3), 2
    assert af.jit(implicit_steps, strict=True)(*args) == pytest.approx(implicit_steps(*args))


def test_a_custom_rule_replaces_the_one_that_there_is(capsys):
    @af.custom_vjp
    def clipped(limit, x):
        return x

    def backward(limit, g):
        print("backward")
        return None, min(g, limit)

    clipped.defvjp(lambda limit, x: (x, limit), backward)
    assert af.grad(lambda x, limit: 100 * clipped(limit, x * x), (0, 1))(3.0, 5.0) == (30, 0)
    assert capsys.readouterr().out == "backward\n"


def test_a_rule_that_does_not_fit_is_refused():
    @af.custom_vjp
    def erf(x):
        return scipy.special.erf(x)

    def loss(x):
        return erf(x).sum()  # here

    gradient = af.grad(loss)
    with pytest.raises(af.CompileError, match="no rule yet"):
        gradient(sample(3))
    erf.defvjp(lambda x: (erf(x), x), lambda x, g: g)
    with pytest.raises(af.CompileError, match="structure of the arguments"):
        gradient(sample(3))
    erf.defvjp(lambda x: (erf(x), x), lambda x, g: (g[1:],))
    with pytest.raises(ValueError, match="length 2, not 3"):
        gradient(sample(3))
    erf.defvjp(lambda x: (erf(x), x), lambda x, g: (g * 2 / math.sqrt(math.pi) * np.exp(-x * x),))
    check_gradient(loss, (sample(3),))


def test_a_rule_may_not_hide_a_captured_variable():
    def outer(x):
        def loss(v):
            scaled = af.custom_vjp(lambda y: y * v)
            scaled.defvjp(lambda y: (y * v, None), lambda _, g: (g,))
            return scaled(v)

        return af.grad(loss)(x)

    with pytest.raises(af.CompileError):
        af.jit(outer, strict=True)(2.0)
