"""What only Python can run may be anywhere in a gradient but on the path from the arguments to the result."""

import io
import json
import linecache
import pkgutil
import re
import statistics
import time
from fractions import Fraction

import numpy as np
import pytest
from differences import REFERENCE, check_gradient, sample
from prerequisites import need_module

import anfray as af


def reference(function):
    return af.jit(function, backend="reference")


def test_progress_bars():
    tqdm, shown = need_module("tqdm"), io.StringIO()

    def function(x, steps):
        for step in (bar := tqdm.tqdm(range(steps), file=shown, mininterval=0)):
            x = np.sin(x) + step
            bar.set_description(f"at {x[0]:.3f}")
        with tqdm.tqdm(total=3, file=shown) as other:
            for count, item in enumerate(tqdm.tqdm(x, disable=True)):
                x = x * item / (count + 1)
                other.update()
        for step in tqdm.trange(100, file=shown):
            if step == 2:
                break
        return x.sum()

    af.grad(function)(sample(3), 5)
    assert all(part in shown.getvalue() for part in ("5/5", "3/3", "2/100", "at "))
    check_gradient(function, (sample(3), 5), modes=REFERENCE)


def test_a_bar_of_the_callers():
    bar = need_module("tqdm").tqdm(file=io.StringIO())

    def function(x):
        bar.update()
        bar.set_postfix(value=x)
        return x**2

    gradient = af.grad(reference(function))
    assert [gradient(float(x)) for x in range(3)] == [0, 2, 4]
    assert (bar.n, bar.postfix) == (3, "value=2")


def test_clocks_and_files(tmp_path, capsys):
    path = str(tmp_path / "log")

    def function(x):
        start = time.perf_counter()
        with open(path, "w") as file:
            for step in range(100):
                x = np.sin(x)
                file.write(json.dumps({"step": step, "x": x[0]}) + "\n")
                if step == 2 or time.perf_counter() - start > 1e6:
                    print(f"{time.perf_counter() - start > 0}")
                    return x.sum()
        return 0.0

    found = af.grad(reference(function))(sample(2))
    assert capsys.readouterr().out == "True\n"
    assert [json.loads(line)["step"] for line in (tmp_path / "log").read_text().splitlines()] == [0, 1, 2]
    np.testing.assert_allclose(found, af.grad(reference(lambda x: np.sin(np.sin(np.sin(x))).sum()))(sample(2)))


def test_constants_that_python_computes(tmp_path):
    np.savetxt(path := str(tmp_path / "data"), sample(4, 2))

    def fit(p):
        t, y = np.loadtxt(path).T
        return np.sum((p[0] * np.exp(-p[1] * t) - y) ** 2) * int(json.loads("2"))

    def scaled(p):
        if re.match("a", "b") is not None or not isinstance(Fraction(1), Fraction):
            return 0.0
        return statistics.median([1, 2, 4]) * p[0] ** float(Fraction(1, 3))

    check_gradient(fit, (sample(2),), modes=REFERENCE)
    check_gradient(scaled, (sample(2),), modes=REFERENCE)


def test_python_on_the_path_is_refused(tmp_path):
    path = str(tmp_path / "data")

    def directly(x):
        def loss(v):
            middle = statistics.median([v[0], v[1]])  # here
            return float(middle) * v[0]

        return af.grad(loss)(x)

    def as_the_result(x):
        return af.grad(lambda v: json.loads(json.dumps(v[0])))(x)  # here

    def through_a_file(x):
        def loss(v):
            np.savetxt(path, v)  # here
            return np.sum(np.loadtxt(path) * v)

        return af.grad(loss)(x)

    for function in directly, as_the_result, through_a_file:
        with pytest.raises(af.CompileError, match="what Python runs") as caught:
            function(sample(2))
        assert "# here" in linecache.getline(__file__, caught.value.lineno)


def test_a_strict_function_has_no_python_part():
    with pytest.raises(af.CompileError, match="perf_counter"):
        af.grad(af.jit(lambda x: x * (time.perf_counter() > 0), strict=True))(1.0)


def test_python_cannot_change_what_it_is_given():
    def of_an_array(x):
        y = np.zeros(2)
        io.BytesIO(b"12345678").readinto(y)
        return x * y[0]

    def of_a_list(x):
        items = [2.0, 1.0]
        pkgutil.resolve_name("heapq:heapify")(items)
        return x * items[0]

    with pytest.raises(TypeError, match="read-write"):
        af.grad(reference(of_an_array))(1.0)
    with pytest.raises(RuntimeError, match="must not change it"):
        af.grad(reference(of_a_list))(1.0)
