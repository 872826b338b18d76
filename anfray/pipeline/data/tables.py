"""CSV as people and spreadsheets save it: finding the columns, and telling the headings from the numbers."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anfray.pipeline.data.numerals import NO_VALUE, BadCell, is_number, parse_numbers
from anfray.pipeline.files import TextFile
from anfray.pipeline.problems import PipelineError, brief

_DELIMITERS = (";", "\t", "|", ",", " ")  # Where two fit equally well, the earlier wins.
_SAMPLE_LINES = 200
_QUANTITY = re.compile(r"[-+]?\d[\d.,]* ?\S{1,4}")  # Alone in its row, "5kg" is a faulty number and no title.
_ESTIMATE = re.compile(r"\S+ [-+]?\d+[.,]\d+")  # So is "about 6.5", between a header and its numbers.


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(text: TextFile, dtype: np.dtype[Any], decimal: str | None) -> NDArray[Any]:
    """The numbers of a table. One row or one column gives a vector, as from `np.loadtxt`."""
    lines = [(number, line) for number, line in enumerate(text.lines, 1) if not _is_comment(line)]
    delimiter = _find_delimiter(lines, decimal)
    try:
        rows = _without_margins(list(_split(lines, delimiter)))
        start = _first_row_of_data(rows)
        header, rows = rows[start - 1] if start else None, rows[start:]
        if delimiter == "," and decimal is None:
            _check_commas_divide(header, rows)
        if delimiter == " ":
            _check_spaces_divide(rows)
        _check_shape(header, rows, delimiter)
        width = len(rows[0].cells)
        if width == 1:
            _check_no_gap(lines, after=header.line if header else 0)
        try:
            numbers = parse_numbers([cell for row in rows for cell in row.cells], dtype, decimal, delimiter)
        except BadCell as bad:
            row, column = divmod(bad.index, width)
            raise _BadRow(f"column {column + 1}: {bad.problem}", bad.advice, rows[row].line) from None
    except _BadRow as bad:
        problem, advice, line = bad.args
        raise PipelineError(problem, advice, text.place(line)) from None
    return numbers if 1 in (len(rows), width) else numbers.reshape(len(rows), width)


class _BadRow(Exception):
    """A problem, its advice and its line."""


def _is_comment(line: str) -> bool:
    line = line.lstrip()
    if line.startswith("```"):  # Markdown's fence, copied with the table.
        return True
    return line.startswith("#") and not (NO_VALUE.match(line) and not re.match(r"#+ +\w", line))


def _split(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[Row]:
    """The rows that are not blank."""
    lines = list(lines)
    reader = csv.reader(
        (line.strip().replace("\t", " ") + "\n" if delimiter == " " else line + "\n" for _, line in lines),
        delimiter=delimiter,
        skipinitialspace=True,
    )
    start = 0
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            # A quoted cell may span lines in a heading. One that swallows rows of numbers was never meant to.
            if reader.line_num > start + 1 and any(_has_row_of_numbers(cell, delimiter) for cell in cells):
                raise _BadRow("a quote that opens here is not closed", "closing or deleting it.", lines[start][0])
            if any(cells):
                yield Row(lines[start][0], cells)
            start = reader.line_num
    except csv.Error as error:
        raise _BadRow(f"invalid CSV: {error}", "checking this line's quotes.", lines[start][0]) from None


def _has_row_of_numbers(cell: str, delimiter: str) -> bool:
    return any(all(is_number(part.strip()) for part in line.split(delimiter)) for line in cell.split("\n")[1:])


def _find_delimiter(lines: list[tuple[int, str]], decimal: str | None) -> str:
    """The one that divides the most lines into numbers alone or, failing that, lays the most numbers bare."""
    sample = list(islice((line for line in lines if re.search(r"\d", line[1])), _SAMPLE_LINES))

    def fit(delimiter: str) -> tuple[int, int]:
        try:
            rows = [row.cells for line in sample for row in _split([line], delimiter) if len(row.cells) > 1]
        except _BadRow:
            return 0, 0
        numbers = [[is_number(cell) for cell in cells if cell] for cells in rows]
        return sum(map(all, numbers)), sum(map(sum, numbers))

    fits = {delimiter: fit(delimiter) for delimiter in _DELIMITERS if delimiter != decimal or _quotes(sample)}
    # Spaces also stand inside cells: "about 6.5", or with `decimal` given, "1 234,5".
    whole = sum(is_number(line.strip()) for _, line in sample)
    if whole and (fits[" "][0] == 0 or (decimal is not None and whole >= fits[" "][0])):
        del fits[" "]
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] > (0, 0) else ";" if decimal == "," else ","


def _quotes(lines: list[tuple[int, str]]) -> bool:
    """Whether decimal commas are quoted, which leaves the comma free to divide columns."""
    return any(re.search(r'\d",|,"[-+]?\d', line) for _, line in lines)


def _without_margins(rows: list[Row]) -> list[Row]:
    """Drop the empty columns at either side, which a spreadsheet keeps."""
    left = min((next(i for i, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    right = max((len(row.cells) - next(i for i, cell in enumerate(row.cells[::-1]) if cell) for row in rows), default=0)
    return [Row(row.line, row.cells[left:right]) for row in rows]


def _is_word(cell: str) -> bool:
    """Whether a cell is meant as text, rather than as a number that is missing or mistyped."""
    if not cell or is_number(cell) or NO_VALUE.fullmatch(cell):
        return False
    return cell[0].isalpha() or sum(map(str.isalpha, cell)) > 1 or not any(map(str.isdigit, cell))


def _first_row_of_data(rows: list[Row]) -> int:
    """Titles and notes may hold numbers, as in "Year,2024", but only above a header that has none."""
    start = 0
    for index, row in enumerate(rows):
        filled = [cell for cell in row.cells if cell]
        below = rows[index + 1].cells if 0 < index < len(rows) - 1 else []
        in_column = len(below) == 1 and is_number(below[0])
        if len(filled) == 1 and (_QUANTITY.fullmatch(filled[0]) or (in_column and _ESTIMATE.fullmatch(filled[0]))):
            break
        if not any(map(is_number, filled)) and any(map(_is_word, filled)):
            start = index + 1
        elif not _is_word(filled[0]):
            break
    if start == len(rows):
        line = rows[min(1, len(rows) - 1)].line if rows else 1
        raise _BadRow("the file has no row of numbers", "plain numbers, without units, under the header.", line)
    return start


def _check_commas_divide(header: Row | None, rows: list[Row]) -> None:
    """Lines such as `1,5` and `1,234.5` are two columns, unless something hints that each is one number."""
    split = [row for row in rows if len(row.cells) > 1]
    if not split or (header is not None and len(header.cells) > 1):
        return
    if not all(is_number(",".join(row.cells)) for row in rows):
        return
    odd = any(re.search(r"^-0,|,0\d|\d[^\d,.]\d{3},", ",".join(row.cells)) for row in split)
    if header is not None or odd or len({len(row.cells) for row in rows}) > 1:
        problem = f"{','.join(split[0].cells)!r} may be columns, or one number with a decimal comma or in thousands"
        advice = 'decimal: "." beside `file` for columns, decimal: "," for decimal commas, or no thousands separators.'
        raise _BadRow(problem, advice, split[0].line)


def _check_spaces_divide(rows: list[Row]) -> None:
    if all(is_number(" ".join(row.cells)) for row in rows) and (split := [row for row in rows if len(row.cells) > 1]):
        problem = f"{' '.join(split[0].cells)!r} may be columns, or one number with spaces between its thousands"
        advice = 'commas between the columns or, if there is one column, decimal: "." or decimal: "," beside `file`.'
        raise _BadRow(problem, advice, split[0].line)


def _check_no_gap(lines: list[tuple[int, str]], after: int) -> None:
    """In a single column, writers quote an empty cell to tell it from a blank row."""
    for number, line in lines:
        if number > after and line.strip() == '""':
            raise _BadRow("the cell is empty", "nan, for a missing value.", number)


def _check_shape(header: Row | None, rows: list[Row], delimiter: str) -> None:
    first, width = rows[0], len(rows[0].cells)
    for row in rows:
        if len(row.cells) == 1 < width and _is_word(row.cells[0]):
            raise _BadRow(f"{brief(row.cells[0])!r} is not a row of numbers", "# before a note.", row.line)
        if len(row.cells) != width:
            problem = f"this row has {len(row.cells)} of the {width} columns that line {first.line} has"
            if len(row.cells) > width:
                problem = f"this row has {len(row.cells)} columns, and line {first.line} has {width}"
            raise _BadRow(problem, "as many numbers in each row; nan for a missing one, # before a note.", row.line)
    if header is None:
        numbered = width > 1 and first.cells == [str(column) for column in range(width)]
        if numbered and len(rows) > 1 and all(re.search("[.,]", cell) for cell in rows[1].cells):
            problem = "this row may be data, or a header that numbers the columns, as pandas writes"
            raise _BadRow(problem, "deleting it if it is a header, or else adding a header above it.", first.line)
    elif delimiter != " " and len(header.cells) > 1 and (width > 1 or delimiter != ","):
        names = [cell for cell in header.cells if cell]
        if not header.cells[0] and first.cells[0] and len(names) == width - 1:
            problem = "the first column has no name, so it may hold row numbers rather than data"
            raise _BadRow(problem, "naming it, or saving without it: index=False in pandas.", header.line)
        if len(names) > 1 and len(header.cells) != width:
            problem = f"the header {brief(delimiter.join(names))!r} has {len(header.cells)} columns, the rows {width}"
            raise _BadRow(problem, "semicolons between numbers that hold commas, or # before a title.", header.line)
