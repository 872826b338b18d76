"""The `devices` and `remap` arguments."""

import pytest

from anfray.runtime import Runtime
from anfray.runtime.specs import card_of, read_devices


@pytest.mark.parametrize(
    ("entries", "names"),
    [
        (["CPU", "ascend", "CPU"], "CPU:0 Ascend:0 CPU:1"),
        (["GPU:1", "GPU", {"kind": "GPU", "share": 0.5}], "GPU:1 GPU:0 GPU:2"),
    ],
)
def test_repeats_are_numbered_per_kind(entries, names):
    assert " ".join(str(spec.target) for spec in read_devices(entries)) == names


def test_shares_fill_one_card_before_the_next():
    specs = read_devices([{"kind": "GPU", "share": 0.5}] * 3 + ["GPU"])
    assert [card_of(spec, specs) for spec in specs] == [0, 0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"devices": ["CPU", "CPU:0"]}, ValueError, "CPU:0 twice"),
        ({"devices": ["TPU"]}, ValueError, "CPU, GPU and Ascend"),
        ({"devices": "CPU"}, TypeError, "is a list"),
        ({"devices": []}, ValueError, "empty"),
        ({"devices": [{"cores": 1}]}, ValueError, "kind"),
        ({"devices": [{"kind": "CPU", "cores": 0}]}, ValueError, "cores"),
        ({"devices": [{"kind": "CPU", "share": 0.5}]}, ValueError, "only a GPU"),
        ({"devices": [{"kind": "GPU", "share": 2}]}, ValueError, "at most 1"),
        ({"devices": [{"kind": "CPU", "resources": {"rack": -1}}]}, ValueError, "resources"),
        ({"remap": {"GPU:1": "CPU"}}, ValueError, "keeps the index"),
        ({"start_timeout": 0}, ValueError, "start_timeout is a positive number"),
        ({"ray": True}, ValueError, "'local'"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(arguments, error, words):
    with pytest.raises(error, match=words):
        Runtime(**arguments)
