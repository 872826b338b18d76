import pytest

import anfray as af
from calls.support import DEVICES


@pytest.fixture(scope="package")
def cluster():
    with af.Runtime(DEVICES) as runtime:
        yield runtime


@pytest.fixture(params=["in process", "on Ray"])
def rt(request):
    if request.param == "on Ray":
        yield request.getfixturevalue("cluster")
    else:
        with af.Runtime(DEVICES, ray=None) as runtime:
            yield runtime


@pytest.fixture(params=[{}, {"target": "CPU:1", "sink": False}], ids=["default", "CPU:1, not sunk"])
def agree(request, rt):
    """Runs a scenario, which compiles with the `jit` that it is given, and compares with CPython."""

    def check(scenario):
        expected = scenario(lambda function: function)
        assert repr(scenario(lambda function: af.jit(function, strict=True, **request.param))) == repr(expected)

    return check
