"""The public `load`, which keeps the format's modules out of `import anfray`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anfray.driver.program import SavedProgram


def load(path: str | os.PathLike[str]) -> SavedProgram:
    """The program that `f.compile(...).save(path)` wrote. A file that is damaged or too new raises ValueError."""
    from anfray.driver.program import load_program

    return load_program(path)
