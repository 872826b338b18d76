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
