"""Both examples train on two device actors, and TensorBoard's own reader sees their loss fall."""

import os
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
