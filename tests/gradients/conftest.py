import math

import pytest

from anfray.gradients import recomputation


@pytest.fixture(autouse=True)
def no_budget(monkeypatch):
    """These loops are far too short to recompute, and the means to do so would double the time that they compile for.

    The tests of recomputation set a tiny budget instead.
    """
    monkeypatch.setattr(recomputation, "BUDGET", math.inf)
