"""The table of declared functions, against the installed NumPy and SciPy and against what a saved program may call."""

import numpy as np
import pytest
from against_libraries import misplaced, subjects, walk

from anfray.frontend.declared import table
from anfray.frontend.declared.arguments import writes
from anfray.frontend.declared.results import F4, like, new, view
from anfray.saved import names

CALLS = 40
SUBJECTS = list(subjects())


@pytest.mark.parametrize("owner", table.table())
def test_declarations_agree_with_the_library(owner):
    walked = [walk(subject, 0, CALLS) for subject in SUBJECTS if subject.owner == owner]
    complaints = [f"{each}: {problem}, for {call}" for each in walked for problem, call in each.complaints.items()]
    assert not complaints, "\n".join(["", *complaints])
    assert walked
    assert [str(each) for each in walked if not each.agreed] == []


@pytest.mark.parametrize(
    ("name", "wrong", "complaint"),
    [
        ("sort", lambda a: like(a, F4), "it gives"),
        ("sort", lambda a: new(a, 1), "it gives"),
        ("sort", lambda a: like(a, order="F"), "not laid out"),
        ("flipud", lambda m: like(m, order="?"), "shares memory"),
        ("diagonal", lambda a: view(a, 1), "read-only"),
        ("fill_diagonal", lambda a, val: None, "writes an argument"),
        ("fill_diagonal", lambda a, val: writes(val), "writes an argument"),
    ],
)
def test_a_wrong_declaration_is_found_out(name, wrong, complaint, monkeypatch):
    monkeypatch.setitem(table.table()["numpy"], name, wrong)
    subject = next(each for each in subjects() if str(each) == f"numpy.{name}")
    assert any(complaint in problem for problem in walk(subject, 0, CALLS).complaints)


def test_parameters_are_in_the_librarys_order():
    assert {str(each): misplaced(each) for each in SUBJECTS if misplaced(each)} == {}


def test_all_that_a_saved_program_may_call_is_declared():
    """The rest have rules that cover every call."""
    functions = [f"{module}.{name}" for module, words in names.FUNCTIONS.items() for name in words.split()]
    undeclared = [name for name in functions if table.of_function(names.library_function(name)) is None]
    owners = {"ndarray": [np.ndarray], "ufunc": [np.ufunc], "generator": [np.random.Generator, np.random.RandomState]}
    for group, classes in owners.items():
        methods = ((cls, name) for cls in classes for name in names.METHODS[group].split() if hasattr(cls, name))
        undeclared += [f"{group}.{name}" for cls, name in methods if table.of_method(cls, name) is None]
    containers = ["builtins.dict", "builtins.list", "builtins.set"]
    containers += ["collections.Counter", "collections.defaultdict", "collections.deque"]
    others = ["builtins.pow", "builtins.round", "numpy.apply_along_axis", "random.Random", "ndarray.tolist"]
    assert set(undeclared) == {*containers, *others}
    assert names.UFUNC_MODULES == table.UFUNC_MODULES


def test_a_declaration_does_not_let_a_saved_program_call_a_function():
    """This one reaches any memory."""
    function = np.lib.stride_tricks.as_strided
    assert table.of_function(function) is not None
    assert names.library_name(function) is None
