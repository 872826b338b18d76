"""The numbers of a table, with a decimal point or a decimal comma: whichever the cells prove, and never a guess."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anfray.api.errors import Refusal
from anfray.pipeline.problems import brief

# What stands where a number should. It is refused even in a first row, where other text is a heading.
NO_VALUE = re.compile(
    r"#(\w/\w\b|NV\b|[^\sa-z#,;|]{2,12}[!?])|#{3,}"  # A spreadsheet's errors, in any language.
    r"|N/?[AD]|n/a|n\.[ad]\.|<NA>|BDL|NULL|null|None|missing|TRUE|FALSE|True|False|[-?]+|[<>]=? ?(LO[DQ]|[\d.,]+)"
)

OTHER_MARK = {".": ",", ",": "."}
_GROUPERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_SIGN = "[-+\N{MINUS SIGN}]?"


def _pattern(mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{OTHER_MARK[mark]}{_GROUPERS}]\d{{3}})+"
    digits = rf"(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e{_SIGN}\d+)?"
    return re.compile(rf"{_SIGN}(?:{digits}|nan|inf|infinity)", re.ASCII | re.IGNORECASE)


_NUMBER = {mark: _pattern(mark) for mark in OTHER_MARK}
_TO_PLAIN = {
    mark: str.maketrans({mark: ".", "\N{MINUS SIGN}": "-", **dict.fromkeys(other + _GROUPERS)})
    for mark, other in OTHER_MARK.items()
}


class BadCell(Refusal):
    def __init__(self, problem: str, advice: str, index: int) -> None:
        super().__init__(problem, advice)
        self.index = index


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def parse_numbers(cells: list[str], dtype: np.dtype[Any], decimal: str | None, delimiter: str) -> NDArray[Any]:
    mark = decimal or _find_mark(cells, delimiter)
    if (index := _first_misfit(cells, mark)) is not None:
        raise _not_a_number(cells[index], mark, index)
    plain = "\n".join(cells).translate(_TO_PLAIN[mark]).split("\n")
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        integers = [_integer(cell, low, high) for cell in plain]
        if None in integers:
            index = integers.index(None)
            raise BadCell(f"{brief(cells[index])!r} does not fit in {dtype}", "a wider dtype, or float64.", index)
        return np.array(integers, dtype)
    with np.errstate(over="ignore"):
        numbers = np.array(plain, np.float64).astype(dtype)
    for index in map(int, np.flatnonzero(np.isinf(numbers))):
        if "inf" not in plain[index].lower():
            raise BadCell(f"{brief(cells[index])!r} is too large for {dtype}", "a wider dtype, or inf.", index)
    for index in map(int, np.flatnonzero(abs(numbers) >= 2 ** (np.finfo(dtype).nmant + 1))):
        if plain[index].lstrip("+-").isdigit() and Decimal(plain[index]) != Decimal(float(numbers[index].real)):
            advice = "`dtype: int64` beside `file` to keep it, or a decimal point or exponent in it to have it rounded."
            raise BadCell(f"the integer {brief(cells[index])} would be rounded in {dtype}", advice, index)
    return numbers


def _integer(cell: str, low: int, high: int) -> int | None:
    """By way of Decimal, since a float would round what is past 2 ** 53."""
    try:
        value = Decimal(cell)
        return int(value) if low <= value <= high and value == int(value) else None
    except InvalidOperation:
        return None


def _first_misfit(cells: list[str], mark: str) -> int | None:
    fits = _NUMBER[mark].fullmatch
    return next((index for index, cell in enumerate(cells) if not fits(cell)), None)


def _not_a_number(cell: str, mark: str, index: int) -> BadCell:
    if not cell:
        return BadCell("the cell is empty", 'nan for a missing value, or `missing: [""]` beside `file`.', index)
    if is_number(cell):
        problem = f"{brief(cell)!r} is no number where the decimal mark is {mark!r}"
        return BadCell(problem, "one decimal mark throughout the file.", index)
    if is_number(cell.strip("()-")):
        advice = "a minus sign before a negative number."
    elif is_number(unicodedata.normalize("NFKC", cell)):
        advice = "ordinary digits: these are of another width or height."
    else:
        advice = (
            f"a plain number, or `missing: [{brief(cell, 20)!r}]` beside `file` to read it as nan;"
            " `columns` to pass over dates and labels; # before a note or a row of units."
        )
    return BadCell(f"{brief(cell)!r} is not a number", advice, index)


def _find_mark(cells: list[str], delimiter: str) -> str:
    everything = "".join(cells)
    if "," not in everything and delimiter != ";":
        return "."
    if "." not in everything and delimiter == ";" and _first_misfit(cells, ",") is None:
        return ","  # Spreadsheets divide by semicolons just where the comma is the decimal mark.

    # Only such cells as 1.234 and 1,234 can be read both ways. The first that cannot decides.
    mark, doubtful = None, []
    for index, cell in enumerate(cells):
        readings = [each for each, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
        if len(readings) == 1 and OTHER_MARK[readings[0]] in cell:
            return readings[0]  # 1,234.5 and 1,234,567 also prove that the file groups its digits.
        if len(readings) == 1:
            mark = mark or readings[0]
        elif readings and ("." in cell or "," in cell):
            doubtful.append(index)
    if mark == "." and delimiter == ",":
        return mark
    for index in doubtful:
        if mark is None or mark not in cells[index]:
            problem = f"{cells[index]!r} may have a decimal mark or a thousands separator"
            raise BadCell(problem, 'saying which beside `file`, with decimal: "." or decimal: ",".', index)
    return mark or "."
