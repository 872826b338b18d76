"""The last stage of survey.yaml. It is plain pandas and matplotlib, and writes its own files."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

FOLDER = Path(__file__).parent / "out"


def draw(fits):
    table = pd.DataFrame(fits, columns=["slope", "offset"]).rename_axis("day")
    FOLDER.mkdir(exist_ok=True)
    table.to_csv(FOLDER / "report.csv")
    figure = Figure(figsize=(4, 3), layout="constrained")
    table.plot(ax=figure.subplots(), marker="o", xticks=table.index, title="Drift of the buoy")
    figure.savefig(FOLDER / "report.png")
