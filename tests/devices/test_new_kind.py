"""A kind of device is a package and one registration. This module is the package."""

import numpy as np
import pytest

import anfray as af
from anfray.api.targets import KINDS, DeviceKind
from anfray.backends import reference
from anfray.partition.abilities import Abilities

ABILITIES: Abilities = reference.ABILITIES


class Abacus(reference.ReferenceDevice):
    shares_host_memory = False

    def download(self, array):
        return array.copy(order="K")


def open_device(index):
    return Abacus()


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(KINDS, "Abacus", DeviceKind("Abacus", __name__, hue=20, is_simulated=True))


def halve(x):
    with af.on("abacus"):
        half = x / 2
    return half + 1


def test_a_program_runs_on_it():
    with af.Runtime(["CPU", "Abacus"], ray=None) as runtime:
        assert af.jit(halve)(np.arange(3.0)).tolist() == [1, 1.5, 2]
        assert runtime.stats()["transfers"] == 2
        assert af.jit(halve)(runtime.put(np.arange(2.0), "Abacus")).tolist() == [1, 1.5]


def test_plans_and_errors_name_it():
    assert "Abacus:0 (simulator)" in str(af.jit(halve).explain(np.arange(3.0)))
    with pytest.raises(ValueError, match="CPU, GPU, Ascend and Abacus"):
        af.on("Slate")
