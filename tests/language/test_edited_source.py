"""What is compiled is the code that Python would run, whatever has happened to its file since."""

import ast
import importlib
import linecache
import sys
import textwrap

import numpy as np
import pytest
from _pytest.assertion.rewrite import rewrite_asserts

import anfray as af

pytestmark = [pytest.mark.with_python, pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")]

BRANCH = "def f(x):\n    if x > 10:\n        x = x - 10\n        x = x * 2\n    return x\n"
DEDENT = "        x = x * 2", "    x = x * 2"
METHOD = "class A:\n" + textwrap.indent(BRANCH.replace("f(x)", "g(self, x)"), "    ")

# The source, and the text that the edit replaces.
EDITS = {
    "a constant": ("def f(x):\n    return x + 1\n", "+ 1", "+ 2"),
    "an indent": (BRANCH, *DEDENT),
    "a callee": (BRANCH.replace("f(x)", "g(x)") + "def f(x):\n    return g(x)\n", *DEDENT),
    "a method": (METHOD + "def f(x):\n    return A().g(x)\n", *DEDENT),
    "an inner function": ("def f(x):\n" + textwrap.indent(BRANCH + "return f(x)\n", "    "), *DEDENT),
    "the order of parameters": ("def g(a, b):\n    return a - b\ndef f(x):\n    return g(x, 1)\n", "(a, b)", "(b, a)"),
    "a keyword": ("def g(a=1, b=2):\n    return a - b\ndef f(x):\n    return g(a=x)\n", "(a=x)", "(b=x)"),
    "two lambdas of a line": ("f, g = lambda x: x + 1, lambda x: x + 2\n", "1, lambda x: x + 2", "2, lambda x: x + 1"),
    "a file half saved": (BRANCH, "    return x\n", "    return (\0"),
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path / "edited.py"
    sys.modules.pop("edited", None)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_no_result_now_or_once_undone(path, edit):
    source, old, new = EDITS[edit]
    path.write_text(source)
    module = importlib.import_module("edited")
    expected = module.f(3)
    path.write_text(source.replace(old, new))
    with pytest.raises(af.CompileError, match="source has changed"):
        af.jit(module.f, strict=True)(3)
    assert af.jit(module.f)(3) == expected
    path.write_text(source + "# Undone.\n")
    assert af.jit(importlib.reload(module).f, strict=True)(3) == expected


def test_python_runs_the_old_statements_around_compiled_loops(path):
    source = """\
        def f(n):
            total = 0
            for i in range(n):
                total += i
            try:
                total //= n - n
                total += 1
            except ZeroDivisionError:
                total = -total
            return total
    """
    path.write_text(source := textwrap.dedent(source))
    module = importlib.import_module("edited")
    path.write_text(source.replace("    try:\n        total //= n - n", "    total //= n - n\n    try:"))
    assert af.jit(module.f)(10**5) == -sum(range(10**5))


def test_a_reloaded_function_is_compiled_from_its_new_source(path):
    path.write_text(BRANCH)
    module = importlib.import_module("edited")
    old = module.f
    assert af.jit(old, strict=True)(3) == 3
    path.write_text(BRANCH.replace(*DEDENT))
    assert af.jit(importlib.reload(module).f, strict=True)(3) == 6
    assert af.jit(old)(3.0) == 3


def test_a_function_whose_asserts_pytest_rewrote(path):
    source = "def f(x):\n    assert x > 0\n    return x + 1\n"
    rewrite_asserts(tree := ast.parse(source), source.encode())
    exec(compile(tree, str(path), "exec"), scope := {})
    path.write_text(source.replace("1", "20"))
    with pytest.raises(af.CompileError, match="source has changed"):
        af.jit(scope["f"], strict=True)(3)
    path.write_text(source)
    assert af.jit(scope["f"], strict=True)(3) == 4


def test_a_cell_that_was_compiled_a_statement_at_a_time(monkeypatch):
    cell = "import numpy as np\ndef f(x):\n    def g(y: int):\n        return np.sum(y)\n    return g(x) + np.sum(x)\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (len(cell), None, cell.splitlines(keepends=True), "<cell>"))
    scope, inherited = {"__name__": "__main__"}, importlib.import_module("__future__").annotations.compiler_flag
    for statement in ast.parse(cell).body:
        exec(compile(ast.Module([statement], []), "<cell>", "exec", inherited), scope)
    assert af.jit(scope["f"], strict=True)(np.ones(3)) == 6
