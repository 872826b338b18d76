"""A table's lines, cut into cells: which lines are comments, and what divides the columns."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from anfray.pipeline.data.numerals import NO_VALUE, is_number

DELIMITERS = (";", "\t", "|", ",", " ")  # Where two fit equally well, the earlier wins.
_SAMPLE_LINES = 200

Line = tuple[int, str]  # Its number, and its text.


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class BadRow(Exception):
    """A problem, its advice and its line."""


class Doubt(NamedTuple):
    """A reading that is likely but not certain, and the key that settles it."""

    reading: str
    advice: str
    line: int


def is_comment(line: str, missing: tuple[str, ...]) -> bool:
    line = line.lstrip()
    if line.startswith(("```", "sep=")):  # Markdown's fence, copied with the table, or a hint for Excel.
        return True
    if not line.startswith("#") or re.split("[,;|\t]", line)[0].strip() in missing:
        return False
    return not NO_VALUE.match(line) or bool(re.match(r"#+ +\w", line))


def split(lines: Iterable[Line], delimiter: str) -> Iterator[Row]:
    """A blank line gives a row of no cells. One of delimiters alone gives a row of empty cells."""
    lines = list(lines)
    reader = csv.reader(
        (line.strip().replace("\t", " ") + "\n" if delimiter == " " else line + "\n" for _, line in lines),
        delimiter=delimiter,
        skipinitialspace=True,
    )
    start = 0
    try:
        for raw in reader:
            number, line = lines[start]
            cells = [cell.strip() for cell in raw] if len(raw) > 1 or line.strip() else []
            # A quoted cell may span lines in a heading. One that swallows rows of numbers was never meant to.
            if reader.line_num > start + 1 and any(_has_row_of_numbers(cell, delimiter) for cell in cells):
                raise BadRow("a quote that opens here is not closed", "closing or deleting it.", number)
            yield Row(number, cells)
            start = reader.line_num
    except csv.Error as error:
        raise BadRow(f"invalid CSV: {error}", "checking this line's quotes.", lines[start][0]) from None


def _has_row_of_numbers(cell: str, delimiter: str) -> bool:
    return any(all(is_number(part.strip()) for part in line.split(delimiter)) for line in cell.split("\n")[1:])


def find_delimiter(lines: list[Line], marks: set[str]) -> str:
    """The one that divides the most lines into numbers alone or, failing that, lays the most numbers bare.

    `marks` are those that the pipeline says stand inside numbers.
    """
    sample = list(islice((line for line in lines if re.search(r"\d", line[1])), _SAMPLE_LINES))

    def fit(delimiter: str) -> tuple[int, int]:
        try:
            rows = [row for line in sample for row in split([line], delimiter) if len(row.cells) > 1]
        except BadRow:
            return 0, 0
        numbers = [[is_number(cell) for cell in row.filled] for row in rows]
        return sum(map(all, numbers)), sum(map(sum, numbers))

    fits = {delimiter: fit(delimiter) for delimiter in DELIMITERS if delimiter not in marks or _quotes(sample)}
    # Spaces also stand inside cells: "about 6.5", or with `decimal` given, "1 234,5".
    whole = sum(is_number(line.strip()) for _, line in sample)
    if whole and (fits[" "][0] == 0 or (marks and whole >= fits[" "][0])):
        del fits[" "]
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] > (0, 0) else ";" if "," in marks else ","


def _quotes(lines: list[Line]) -> bool:
    """Whether the commas inside numbers are quoted, which leaves the comma free to divide columns."""
    return any(re.search(r'\d",|,"[-+]?\d', line) for _, line in lines)


def without_margins(rows: list[Row]) -> list[Row]:
    """Drop the empty columns at either side, which a spreadsheet keeps."""
    filled = [row.cells for row in rows if any(row.cells)]
    left = min((next(i for i, cell in enumerate(cells) if cell) for cells in filled), default=0)
    right = max((len(cells) - next(i for i, cell in enumerate(cells[::-1]) if cell) for cells in filled), default=0)
    return [Row(row.line, row.cells[left:right] or row.cells[:1]) for row in rows]
