"""The walkthrough in the manual shows what the compiler really does."""

import inspect
from pathlib import Path

from examples import halving


def test_the_page_shows_every_stage_as_it_is():
    page = (Path(__file__).parents[2] / "docs" / "internals" / "walkthrough.md").read_text()
    assert inspect.getsource(halving.halve) in page
    for name, text in halving.stages().items():
        assert f"```text\n{text}\n```" in page, f"{name} has changed: copy it from `python examples/halving.py`"
