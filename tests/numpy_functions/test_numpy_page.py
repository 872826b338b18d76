"""The table of native functions in the manual."""

import runpy
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "numpy_table.py"


def test_the_page_is_current():
    script = runpy.run_path(str(SCRIPT))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/numpy_table.py"
