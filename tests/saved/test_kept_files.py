"""Files that earlier releases saved. Never change or replace one: if a test here fails, so do users' files."""

import copy
import hashlib
import re
import traceback

import numpy as np
import pytest
from oracle import assert_same, observe
from saved_files import KEPT, VERSION1_CALLS, sample, source_of_version1, unpacked

import anfray as af
from anfray.saved import operations

SOURCE = source_of_version1()
FILES = sorted(KEPT.glob("version1/*.anfray"))
CHECKSUM = "5321229a41da9132ee705db0e2f2cb425f56b6e3e484d8494353ef0dc9201147"


def kept(name):
    return af.load(KEPT / "version1" / f"{name}.anfray")


def last_line(error):
    return [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if "source.py" in frame.filename][-1]


def test_the_files_are_unchanged():
    assert hashlib.sha256(b"".join(file.read_bytes() for file in FILES)).hexdigest() == CHECKSUM
    assert [file.stem for file in FILES] == sorted(VERSION1_CALLS)


@pytest.mark.parametrize("name", sorted(VERSION1_CALLS.keys() & SOURCE.keys()))
def test_a_kept_program_does_what_its_source_does(name, capsys):
    program = kept(name)
    for args, kwargs in VERSION1_CALLS[name]:
        expected, expected_errors = observe(SOURCE[name], copy.deepcopy(args), kwargs), capsys.readouterr().err
        found = observe(program, copy.deepcopy(args), kwargs)
        assert type(found.error) is type(expected.error), found.error
        assert expected.error is None or last_line(found.error) == last_line(expected.error)
        assert_same(found.result, expected.result)
        assert_same(found.args, expected.args)
        assert (found.printed, capsys.readouterr().err) == (expected.printed, expected_errors)


def test_a_kept_result_holds_the_objects_that_it_should():
    (args, _), *_ = copy.deepcopy(VERSION1_CALLS["structures"])
    _, _, more, made, *_ = kept("structures")(*args)
    assert more is args[0]["more"] and made["twice"][0] is made["twice"][1]


def test_kept_weights_go_on_from_their_saved_state():
    program, model = kept("weights"), SOURCE["with_weights"]()
    for _ in range(3):
        assert_same(program(sample(4)), model(sample(4)))


@pytest.mark.parametrize("which", [0, 2])
def test_a_kept_gradient_agrees_with_finite_differences(which):
    x, loss, h = sample(7), SOURCE["loss"], 1e-6
    value, gradient = kept("gradient")(x, which)
    assert value == pytest.approx(loss(x, which), rel=1e-14)
    differences = [(loss(x + h * unit, which) - loss(x - h * unit, which)) / (2 * h) for unit in np.eye(7)]
    np.testing.assert_allclose(gradient, differences, rtol=1e-7)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_kept_file_is_of_version_1_and_names_no_folder(file):
    contents = unpacked(file)
    assert list(contents) == ["format", "version", "program", "buffers", "sha256"] and contents["version"] == 1
    assert {filename for filename, *_ in contents["program"]["locations"]} <= {"<source.py>", "<<built-in>>"}
    assert not re.search(r"/\w+/", str(contents["program"]))


OPERATIONS_OF_VERSION_1 = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh arg_reduce argsort assign bitwise_and
    bitwise_or bitwise_xor broadcast_to cast cbrt ceil check concatenate conjugate convert copy copysign cos cosh
    deg2rad degrees diagonal dim divide empty equal exp exp2 expm1 fabs float_power floor floor_divide fmax fmin
    fmod full gather greater greater_equal heaviside hypot invert iota isfinite isinf isnan item left_shift less
    less_equal log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor make_complex math_acos
    math_acosh math_asin math_asinh math_atan math_atan2 math_atanh math_cbrt math_cos math_cosh math_erf math_erfc
    math_exp math_exp2 math_expm1 math_fmod math_gamma math_hypot math_lgamma math_log math_log10 math_log1p
    math_log2 math_pow math_sin math_sinh math_sqrt math_tan math_tanh matmul maximum minimum multiply negative
    nonzero not_equal pack part positive power py_abs py_add py_and py_eq py_floordiv py_ge py_gt py_invert py_le
    py_lshift py_lt py_mod py_mul py_ne py_neg py_not py_or py_pow py_rshift py_sub py_truediv py_xor rad2deg
    radians range_length reciprocal reduce remainder reshape right_shift rint scalar_imag scalar_real scan scatter
    select set_item sign signbit sin sinh sort sqrt square strided subtract tan tanh transpose trunc view where
"""


def test_no_operation_of_version_1_has_lost_its_name():
    assert set(OPERATIONS_OF_VERSION_1.split()) <= operations.SAVED.keys()
