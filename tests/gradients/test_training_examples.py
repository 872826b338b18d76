"""Two examples train on device actors, and TensorBoard's own reader sees their loss fall. Two fit with SciPy."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from prerequisites import need_module

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("example", "tag", "fall"), [("fit_lorenz.py", "lorenz/loss", 1e12), ("train_tree.py", "tree/loss", 10)]
)
def test_the_loss_falls(example, tag, fall, tmp_path):
    reader = need_module("tensorboard.backend.event_processing.event_accumulator")
    subprocess.run([sys.executable, EXAMPLES / example], env=os.environ | {"ANFRAY_LOG_DIR": str(tmp_path)}, check=True)
    losses = reader.EventAccumulator(str(tmp_path)).Reload().Scalars(tag)
    assert [event.step for event in losses] == list(range(301))
    assert losses[-1].value < losses[0].value / fall


def printed_by(example, capsys):
    runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    return capsys.readouterr().out


def test_a_gaussian_process_finds_the_noise(capsys):
    noise, error = re.search(
        r"noise ([\d.]+),.*within ([\d.]+)", printed_by("fit_gaussian_process.py", capsys), re.S
    ).groups()
    assert 0.09 < float(noise) < 0.11 and float(error) < 0.05


def test_a_conductivity_is_recovered(capsys):
    assert printed_by("recover_conductivity.py", capsys).startswith("found [1.5 4. ] ")
