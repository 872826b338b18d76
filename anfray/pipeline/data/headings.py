"""Telling a table's titles and header from its data, so that no row of data is lost and no header is read as one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from anfray.pipeline.data.numerals import NO_VALUE, is_number
from anfray.pipeline.data.rows import BadRow, Doubt, Row
from anfray.pipeline.files import TextFile
from anfray.pipeline.problems import brief

_QUANTITY = re.compile(r"[-+]?\d[\d.,]* ?\S{1,4}")  # Alone in its row, "5kg" is a faulty number and no title.
_ESTIMATE = re.compile(r"\S+ [-+]?\d+[.,]\d+")  # So is "about 6.5", between a header and its numbers.
_FAILURE = re.compile(r"err(or)?|fail(ed|ure)?|invalid|unknown|n\.?/?[ad]\.?|nil|none|null|no data|[<>].*", re.I)
_PHRASE = re.compile(r"\S+ +[^\s(\[]")  # Unlike "mass (kg)".
_WHOLE = re.compile(r"-?[0-9]{1,18}")
_YEAR = re.compile(r"(1[89]|2[01])\d\d")


def is_word(cell: str) -> bool:
    """Whether a cell is meant as text, rather than as a number that is missing or mistyped."""
    if not cell or is_number(cell) or NO_VALUE.fullmatch(cell):
        return False
    return cell[0].isalpha() or sum(map(str.isalpha, cell)) > 1 or not any(map(str.isdigit, cell))


def count_headings(rows: list[Row]) -> int:
    """Titles and notes may hold numbers, as in "Year,2024", but only above a header that has none."""
    count = 0
    for index, row in enumerate(rows):
        filled = row.filled
        below = rows[index + 1].cells if 0 < index < len(rows) - 1 else []
        in_column = len(below) == 1 and is_number(below[0])
        if len(filled) == 1 and (_QUANTITY.fullmatch(filled[0]) or (in_column and _ESTIMATE.fullmatch(filled[0]))):
            break
        if not any(map(is_number, filled)) and any(map(is_word, filled)):
            count = index + 1
        elif not is_word(filled[0]):
            break
    return count


def check_headings(headings: list[Row], data: list[Row], text: TextFile, delimiter: str) -> Iterator[Doubt]:
    """Refuse where the first rows may well be something else, and remark where they only could be."""
    width = len(data[0].cells)
    if headings:
        yield from _check_header_is_no_data(headings, width, text, delimiter)
    if len(data) > 1 and (not headings or len(headings[-1].filled) == 1 < width):
        yield from _check_data_is_no_header(data)


def _check_header_is_no_data(headings: list[Row], width: int, text: TextFile, delimiter: str) -> Iterator[Doubt]:
    """Words under a row as wide as the table may be data that is missing, as in "err,err"."""
    header = headings[-1]
    is_repeated = len(header.filled) > 1 and len(set(header.filled)) == 1
    has_failed = is_repeated or any(map(_FAILURE.fullmatch, header.filled))

    def refusal(row: Row) -> BadRow:
        words = ", ".join(brief(repr(cell), 20) for cell in dict.fromkeys(row.filled[:5]) if not is_number(cell))
        advice = (
            f"`missing: [{words}]` beside `file` to read those cells as nan,"
            f" or `header_lines: {_last_line(header)}` to pass over the lines above the numbers."
        )
        return BadRow("this row may be a heading, or data with words for its missing numbers", advice, row.line)

    def is_like_a_title(row: Row, below: Row) -> bool:
        if delimiter == " " or len(row.filled) < width or any(map(is_number, row.cells)):
            return True
        if below.line > _last_line(row) + 1:
            return True
        if width == 1:
            return bool(_PHRASE.match(row.cells[0]))
        return f"{delimiter} " in text.lines[row.line - 1] and f"{delimiter} " not in text.lines[header.line - 1]

    rivals = [
        pair for pair in pairwise(headings) if len(pair[0].cells) == width and len(pair[0].filled) >= min(width, 2)
    ]
    for row, below in rivals:
        if has_failed or not is_like_a_title(row, below):
            raise refusal(below)
    if is_repeated and len(header.cells) == width:
        raise refusal(header)
    if rivals:
        last = _last_line(header)
        reading = f"this row is read as a title, and the data as starting after line {last}"
        yield Doubt(reading, f"`header_lines: {last}` beside `file` if so, or fewer if not.", rivals[0][0].line)


def _last_line(row: Row) -> int:
    return row.line + sum(cell.count("\n") for cell in row.cells)


def _check_data_is_no_header(data: list[Row]) -> Iterator[Doubt]:
    """Whole numbers in order may name the columns: years, wavelengths, or the 0, 1, 2 that pandas writes."""
    first, *rest = data
    if (numbers := _whole_numbers(first.cells)) is None:
        return
    steps = _steps(numbers)
    if not (all(step > 0 for step in steps) or all(step < 0 for step in steps)):
        return
    columns = list(zip(*(row.cells for row in rest), strict=False))
    is_above_decimals = any(not any(map(_WHOLE.fullmatch, column)) for column in columns)
    if numbers == list(range(len(numbers))):
        header, is_likely = "a header that numbers the columns, as pandas writes", is_above_decimals
    elif all(map(_YEAR.fullmatch, first.cells)):
        is_above_years = [_YEAR.fullmatch(re.split("[.,]", cell)[0]) for column in columns for cell in column]
        if all(is_above_years) and not is_above_decimals:
            return
        header = "a header of years"
        is_likely = is_above_decimals or (len(numbers) > 1 and not all(is_above_years))
    elif steps and (is_above_decimals or _stands_out_by_its_steps(numbers, rest[0])):
        header, is_likely = "a header of numbers", False
    else:
        return
    advice = f"`header_lines: {first.line}` beside `file` for a header, or `header_lines: {first.line - 1}` for data."
    if is_likely:
        raise BadRow(f"this row may be data, or {header}", advice, first.line)
    yield Doubt(f"this row is read as data, but may be {header}", advice, first.line)


def _whole_numbers(cells: list[str]) -> list[int] | None:
    return list(map(int, cells)) if all(map(_WHOLE.fullmatch, cells)) else None


def _steps(numbers: list[int]) -> set[int]:
    return {after - before for before, after in pairwise(numbers)}


def _stands_out_by_its_steps(numbers: list[int], below: Row) -> bool:
    return len(numbers) > 2 and len(_steps(numbers)) == 1 and len(_steps(_whole_numbers(below.cells) or [])) != 1
