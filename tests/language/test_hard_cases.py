"""Programs of the kinds that other compilers get wrong: sunk and on the VM, in this process and on Ray."""

import pytest
from hard_cases import CASES
from oracle import agree

import anfray as af


@pytest.fixture(scope="module", params=[None, "local"], ids=["in process", "on Ray"])
def runtime(request):
    with af.Runtime(["CPU"], ray=request.param) as rt:
        yield rt


@pytest.mark.parametrize("sink", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_hard_case(name, sink, runtime):
    function, make_args = CASES[name]
    agree(af.jit(function, sink=sink), function, make_args)
