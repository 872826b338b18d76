"""CSV as people and spreadsheets save it, read as an array of numbers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anfray.pipeline.data.columns import check_summaries, check_widths, find_header, rows_under
from anfray.pipeline.data.headings import check_headings, count_headings, is_word
from anfray.pipeline.data.numerals import OTHER_MARK, BadCell, is_number, parse_numbers
from anfray.pipeline.data.rows import BadRow, Doubt, Row, find_delimiter, is_comment, split, without_margins
from anfray.pipeline.files import TextFile
from anfray.pipeline.problems import PipelineError, brief

_WHICH_COMMA = '`decimal: "."` beside `file` for columns, `decimal: ","` for decimal commas, or `thousands: ","`.'
_WHICH_GAP = '`missing: [""]` beside `file` to read it as nan, or `skip_empty_rows: true` to leave it out.'


class TableKeys(NamedTuple):
    """What a pipeline says of a table, where the file cannot tell."""

    decimal: str | None = None
    thousands: str | None = None
    header_lines: int | None = None
    missing: tuple[str, ...] = ()
    skip_empty_rows: bool = False
    columns: tuple[str, ...] = ()

    def given(self) -> list[str]:
        return [key for key, value in self._asdict().items() if value != self._field_defaults[key]]


def read_table(text: TextFile, dtype: np.dtype[Any], keys: TableKeys, remark: Callable[[str], object]) -> NDArray[Any]:
    """The numbers of a table. One row or one column gives a vector, as from `np.loadtxt`."""
    try:
        numbers, doubts = (_read_by_name if keys.columns else _read)(text, dtype, keys)
    except BadRow as bad:
        problem, advice, line = bad.args
        raise PipelineError(problem, advice, text.place(line)) from None
    for doubt in doubts:
        remark(f"{text.place(doubt.line)}: {doubt.reading}. Say which with {doubt.advice}")
    return numbers


def _read(text: TextFile, dtype: np.dtype[Any], keys: TableKeys) -> tuple[NDArray[Any], list[Doubt]]:
    lines = [(number, line) for number, line in enumerate(text.lines, 1) if not is_comment(line, keys.missing)]
    above = [line for line in lines[: keys.header_lines or 0] if line[0] <= (keys.header_lines or 0)]
    lines = lines[len(above) :]
    delimiter = find_delimiter(lines, {mark for mark in (keys.decimal, keys.thousands) if mark})
    decimal = keys.decimal or OTHER_MARK.get(keys.thousands or "")

    declared = [row for line in above for row in split([line], delimiter) if any(row.cells)][-1:]
    rows = without_margins([*declared, *_with_nan(split(lines, delimiter), set(keys.missing) - {""})])
    filled = [row for row in rows if any(row.cells)]
    count = count_headings(filled) if keys.header_lines is None else len(declared)
    headings, data = filled[:count], filled[count:]
    if not data:
        line = filled[min(1, len(filled) - 1)].line if filled else 1
        raise BadRow("the file has no row of numbers", "plain numbers, without units, under the header.", line)
    header, width = headings[-1] if headings else None, len(data[0].cells)

    doubts: list[Doubt] = []
    if delimiter == "," and decimal is None:
        doubts += _check_commas_divide(header, data)
    if delimiter == " ":
        _check_spaces_divide(data)
    _check_shape(header, data, delimiter)
    gaps = [] if keys.skip_empty_rows else _gaps(rows, header, data)
    if "" in keys.missing:
        data = list(_with_nan(sorted([*data, *(Row(gap.line, [""] * width) for gap in gaps)]), {""}))
    try:
        numbers = parse_numbers([cell for row in data for cell in row.cells], dtype, decimal, delimiter)
    except BadCell as bad:
        index, column = divmod(bad.index, width)
        line, advice = data[index].line, bad.advice
        if index == 0 and not all(map(is_number, data[0].cells)):
            advice += f" If this row is a heading, `header_lines: {line}`."
        raise BadRow(f"column {column + 1}: {bad.problem}", advice, line) from None
    if keys.header_lines is None:
        doubts += check_headings(headings, data, text, delimiter)
    if "" not in keys.missing:
        doubts += _check_gaps(gaps, data)
    return numbers if 1 in (len(data), width) else numbers.reshape(len(data), width), doubts


def _read_by_name(text: TextFile, dtype: np.dtype[Any], keys: TableKeys) -> tuple[NDArray[Any], list[Doubt]]:
    """One name gives a vector. Several give a matrix, however few the rows."""
    lines = list(enumerate(text.lines, 1))
    header = find_header(lines[: keys.header_lines], keys.columns)
    top = max(keys.header_lines or 0, header.row.line + sum(cell.count("\n") for cell in header.row.cells))
    if len(header.row.cells) == 1:  # Then only the numbers can show whether a comma divides them.
        numbers, doubts = _read(text, dtype, keys._replace(header_lines=top))
        if numbers.ndim == 1 and sum(
            bool(re.search(r"\w", x)) and not is_comment(x, ()) for _, x in lines[top:]
        ) >= len(numbers):
            return numbers, doubts
    rows = rows_under(header, lines[top:], keys.missing)
    if not (data := [row for row in rows if any(row.cells)]):
        raise BadRow("the file has no row of numbers", "rows under the header.", header.row.line)
    check_widths(header, data)
    gaps = [] if keys.skip_empty_rows else _gaps(rows, header.row, data)
    if "" in keys.missing:
        data = sorted([*data, *(Row(gap.line, [""] * len(data[0].cells)) for gap in gaps)])
    chosen = _with_nan((Row(row.line, [row.cells[at] for at in header.chosen]) for row in data), set(keys.missing))
    decimal = keys.decimal or OTHER_MARK.get(keys.thousands or "")
    try:
        numbers = parse_numbers([cell for row in chosen for cell in row.cells], dtype, decimal, header.delimiter)
    except BadCell as bad:
        index, column = divmod(bad.index, len(header.chosen))
        line, advice = data[index].line, bad.advice.replace(" `columns` to pass over dates and labels;", "")
        advice += f" If this row is part of the header, `header_lines: {line}`." if index == 0 else ""
        raise BadRow(f"column {brief(keys.columns[column])!r}: {bad.problem}", advice, line) from None
    numbers = numbers.reshape(len(data), -1)
    doubts = [*check_summaries(header, data, numbers), *(() if "" in keys.missing else _check_gaps(gaps, data))]
    return numbers.ravel() if len(header.chosen) == 1 else numbers, doubts


def _with_nan(rows: Iterable[Row], missing: set[str]) -> Iterable[Row]:
    if not missing:
        return rows
    return (Row(row.line, ["nan" if cell in missing else cell for cell in row.cells]) for row in rows)


def _gaps(rows: list[Row], header: Row | None, data: list[Row]) -> list[Row]:
    """The rows with nothing in them that may stand for missing numbers.

    Those are rows of empty cells and, in a single column, blank lines among its numbers, unless all are spaced so.
    """
    top = header.line if header else 0
    empty = [row for row in rows if row.line > top and not any(row.cells)]
    blank = [row for row in empty if not row.cells and data[0].line < row.line < data[-1].line]
    is_spaced = len(data) > 2 and len({below.line - row.line for row, below in pairwise(data)}) == 1
    return sorted([row for row in empty if row.cells] + (blank if len(data[0].cells) == 1 and not is_spaced else []))


def _check_gaps(gaps: list[Row], data: list[Row]) -> Iterator[Doubt]:
    """pandas writes a row of NaNs as a spreadsheet writes a blank one, and spreadsheets leave many at the end."""
    for gap in gaps:
        if gap.cells and (gap.line < data[-1].line or len(data[0].cells) == 1 == len(gaps)):
            raise BadRow("this row's cells are empty: it may be blank, or missing numbers", _WHICH_GAP, gap.line)
    if gaps:
        yield Doubt("this empty row is left out, but may be missing numbers", _WHICH_GAP, gaps[0].line)


def _check_commas_divide(header: Row | None, rows: list[Row]) -> Iterator[Doubt]:
    """Lines such as `1,5` and `1,234.5` are two columns, unless something hints that each is one number."""
    divided = [row for row in rows if len(row.cells) > 1]
    if not divided or (header is not None and len(header.cells) > 1):
        return
    if not all(is_number(",".join(row.cells)) for row in rows):
        return
    first = brief(",".join(divided[0].cells))
    odd = any(re.search(r"^-0,|,0\d|\d[^\d,.]\d{3},", ",".join(row.cells)) for row in divided)
    if header is not None or odd or len({len(row.cells) for row in rows}) > 1:
        problem = f"{first!r} may be columns, or one number with a decimal comma or in thousands"
        raise BadRow(problem, _WHICH_COMMA, divided[0].line)
    yield Doubt(f"{first!r} is read as columns, but may be one number", _WHICH_COMMA, divided[0].line)


def _check_spaces_divide(rows: list[Row]) -> None:
    if all(is_number(" ".join(row.cells)) for row in rows) and (divided := [row for row in rows if len(row.cells) > 1]):
        problem = f"{' '.join(divided[0].cells)!r} may be columns, or one number with spaces between its thousands"
        advice = 'commas between the columns or, if there is one column, decimal: "." or decimal: "," beside `file`.'
        raise BadRow(problem, advice, divided[0].line)


def _check_shape(header: Row | None, rows: list[Row], delimiter: str) -> None:
    first, width = rows[0], len(rows[0].cells)
    for row in rows:
        if len(row.cells) == 1 < width and is_word(row.cells[0]):
            raise BadRow(f"{brief(row.cells[0])!r} is not a row of numbers", "# before a note.", row.line)
        if len(row.cells) != width:
            problem = f"this row has {len(row.cells)} of the {width} columns that line {first.line} has"
            if len(row.cells) > width:
                problem = f"this row has {len(row.cells)} columns, and line {first.line} has {width}"
            raise BadRow(problem, "as many numbers in each row; nan for a missing one, # before a note.", row.line)
    if header is not None and delimiter != " " and len(header.cells) > 1 and (width > 1 or delimiter != ","):
        names = header.filled
        if not header.cells[0] and first.cells[0] and len(names) == width - 1:
            problem = "the first column has no name, so it may hold row numbers rather than data"
            raise BadRow(problem, "naming it, or saving without it: index=False in pandas.", header.line)
        if len(names) > 1 and len(header.cells) != width:
            problem = f"the header {brief(delimiter.join(names))!r} has {len(header.cells)} columns, the rows {width}"
            raise BadRow(problem, "semicolons between numbers that hold commas, or # before a title.", header.line)
