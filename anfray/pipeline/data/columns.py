"""Choosing a table's columns by the names in its header. The other columns may hold anything."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anfray.api.errors import Refusal
from anfray.pipeline.data.numerals import is_number
from anfray.pipeline.data.rows import DELIMITERS, BadRow, Doubt, Line, Row, is_comment, split
from anfray.pipeline.problems import brief, suggest

_HEADER_LINES = 200  # It is looked for among so many.
_SUMMARY = re.compile(
    r"((grand|sub|overall) ?-?)?(totals?|totale|sum|summe|gesamt|somme|suma|mean|average|avg|median)\W*", re.IGNORECASE
)


class Header(NamedTuple):
    row: Row
    delimiter: str
    chosen: list[int]  # The positions of the columns that are wanted.


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def positions(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Letter case counts only where two names differ in nothing else."""
    found = []
    for name in wanted:
        alike = [at for at, each in enumerate(names) if _plain(each) == _plain(name)]
        if not alike:
            raise Refusal(f"there is no column {brief(name)!r}", suggest(name, filter(None, names), "a header"))
        if len(alike) > 1 and len(alike := [at for at in alike if names[at] == name]) != 1:
            raise Refusal(f"several columns are named {brief(name)!r}", "renaming all but one of them.")
        found += alike
    return found


def find_header(lines: Sequence[Line], wanted: Sequence[str]) -> Header:
    """The widest line that has the most of those names. `np.savetxt` writes it as a comment."""
    names = set(map(_plain, wanted))

    def candidates() -> Iterator[tuple[Row, str]]:
        for at, (number, line) in enumerate(lines[:_HEADER_LINES]):
            for delimiter in [each for each in DELIMITERS[:-1] if each in line] or [" ", ","]:
                with suppress(BadRow):  # A quoted name may go on in the next line.
                    first = number, line if _plain(line).startswith(tuple(names)) else re.sub(r"^\s*#+ *", "", line)
                    row = next(split([first, *lines[at + 1 : at + 5]], delimiter))
                    if any(row.cells):
                        yield row, delimiter

    def fit(candidate: tuple[Row, str]) -> tuple[int, bool, int, int]:
        row, _ = candidate
        words = sum(not is_number(cell) for cell in row.filled)
        return (
            len(names.intersection(map(_plain, row.cells))),
            not is_comment(lines[row.line - 1][1], ()),
            words,
            -row.line,
        )

    row, delimiter = max(candidates(), key=fit, default=(Row(1, []), ","))
    try:
        return Header(row, delimiter, positions(wanted, row.cells))
    except Refusal as refusal:
        raise BadRow(refusal.problem, refusal.advice, row.line) from None


def rows_under(header: Header, lines: Sequence[Line], missing: tuple[str, ...]) -> list[Row]:
    """With all their cells, and without the comments."""
    text, width = dict(lines), len(header.row.cells)

    def is_whole(line: str) -> bool:
        cells = [cell.strip(' "') for cell in line.split(header.delimiter)]
        return len(cells) == width and all(is_number(cells[at]) for at in header.chosen)

    rows = list(split(lines, header.delimiter))
    marked = {row.line: row for row in rows if is_comment(text[row.line], missing)}
    like_data = [row for row in marked.values() if len(row.cells) == width and 0 not in header.chosen]
    like_data = [row for row in like_data if any(is_number(row.cells[at]) for at in header.chosen)]
    if like_data and not any(any(row.cells) for row in rows if row.line not in marked):
        kept = like_data  # Every id starts with #.
    else:
        for row in like_data:
            if not re.match(r"\s*#+\s", text[row.line]):
                advice = "a space after the # of a comment, or quotes around a cell that starts with one."
                raise BadRow("this line may be a comment, or data", advice, row.line)
        kept = [row for row in rows if row.line not in marked]
    for row in rows:
        below = [text.get(row.line + step + 1, "") for step in range(sum(cell.count("\n") for cell in row.cells))]
        if (row.line in marked or is_whole(text[row.line])) and any(map(is_whole, below)):
            raise BadRow("a quote that opens here is not closed", "closing or deleting it.", row.line)
    return kept


def check_widths(header: Header, data: list[Row]) -> None:
    """A cell too many or too few would put a neighbour's number in a column's place."""
    names, width = header.row.cells, len(data[0].cells)
    named = max(at for at, name in enumerate(names) if name) + 1
    if (
        width < named
        or any(any(row.cells[len(names) :]) for row in data)
        or any(len(row.cells) != width for row in data)
    ):
        row = next((row for row in data if len(row.cells) != len(names)), data[0])
        advice = f"quotes around a cell that holds {header.delimiter!r}, no cell left out, and # before a note."
        raise BadRow(f"the header has {len(names)} columns, and this row {len(row.cells)}", advice, row.line)


def check_summaries(header: Header, data: list[Row], numbers: NDArray[Any]) -> Iterator[Doubt]:
    """With labels allowed, a row of totals would pass for data."""
    others = [at for at in range(len(data[0].cells)) if at not in header.chosen]
    advice = "`# ` before it to leave it out, or another label if it is data."
    for index, row in enumerate(data):
        for at in others:
            if _SUMMARY.fullmatch(row.cells[at]):
                labels = [each.cells[at] for each in data if not _SUMMARY.fullmatch(each.cells[at])]
                if labels and (index == len(data) - 1 or not any(label.isalpha() for label in labels)):
                    raise BadRow(f"the row {brief(row.cells[at])!r} seems to sum up the others", advice, row.line)
                yield Doubt(
                    f"the row {brief(row.cells[at])!r} is read as data, but may sum up others", advice, row.line
                )
                return
    if len(data) > 2 and np.all(numbers[-1]):
        is_bare = any(not data[-1].cells[at] and all(row.cells[at] for row in data[:-1]) for at in others)
        with np.errstate(all="ignore"):
            is_sum = np.allclose(numbers[:-1].sum(axis=0), numbers[-1], rtol=1e-6, atol=0)
        if is_sum and is_bare:
            raise BadRow("this row seems to sum up the others", advice, data[-1].line)
        if is_sum and (len(data) > 3 or len(header.chosen) > 1):
            yield Doubt("this row is read as data, but is the sum of the others", advice, data[-1].line)
