"""Catalogues in delimited text: CSV, the ACS survey's columns, VizieR's tab-separated values.

The header is the line that names a pair of coordinates, and it also shows what the delimiter is.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import TextIO

import numpy as np

from skysieve.core.errors import InputError
from skysieve.stars.inputs.columns import position_columns
from skysieve.stars.inputs.sheet import MISSING, Sheet

MAX_LINE = 100_000
"""Characters."""

_HEAD_LINES = 2000
"""How far down the header may be. VizieR writes a line of comment for each column."""
_DELIMITERS = ("\t", ";", ",", "|", " ")
_NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}]?[.,]?\d")
_RULE = re.compile(r"[-=+|\s,;]*")
_SEXTRACTOR_COLUMN = re.compile(r"#\s+(\d+)\s+([A-Z][A-Z0-9_]*)\b")
_TOTAL = re.compile(r"\s*(totals?|sum|mean|average):?\s*", re.IGNORECASE)
_BRACKETED = re.compile(r"[(\[](.*?)[)\]]")


def read_delimited(name: str, stream: TextIO, wanted: Callable[[str], bool]) -> Sheet:
    lines = _lines(name, stream)
    head = list(islice(lines, _HEAD_LINES))
    start, delimiter, names = _header(name, head)
    kept = [index for index, word in enumerate(names) if wanted(word)]
    sheet = Sheet(name, names, {})
    for word in (names[index] for index in kept):
        if names.count(word) > 1:
            raise InputError(name, f"two columns are called '{word}'", "Rename one of them")
        sheet.units[word] = "".join(_BRACKETED.findall(word)[-1:])
    for line in head[:start]:
        if line.startswith("#Column\t"):
            sheet.descriptions[line.split("\t")[1]] = line

    # A row of units may follow the header, and a rule of dashes that.
    coordinate = names.index((position_columns(names) or names)[0])
    for line in islice(head, start, start + 1):
        cells = _split(line, delimiter)
        if len(cells) == len(names) and not any(map(_NUMBER.match, cells)):
            sheet.units |= {word: unit for word, unit in zip(names, cells, strict=True) if unit}
            start += 1

    numbers, rows, pick = [], [], itemgetter(*kept)
    for number, cells in _rows(name, chain(head[start:], lines), delimiter, start):
        if len(cells) != len(names) or not cells[coordinate][-1:].isdigit() or "#" in cells[0]:
            if _is_filler(cells, names):
                continue
            cells = _fitted(name, number, cells, len(names), delimiter)
        numbers.append(number)
        rows.append(pick(cells))
        first = cells[0]
    if rows and _TOTAL.fullmatch(first):
        del numbers[-1], rows[-1]
    table = np.array(rows, object).reshape(len(rows), len(kept))
    sheet.columns = {names[index]: table[:, place] for place, index in enumerate(kept)}
    sheet.lines = np.array(numbers)
    return sheet


def read_curve(name: str, stream: TextIO, _: object) -> Sheet:
    """The first two columns of the lines that hold numbers. It needs no header."""
    numbers: list[int] = []
    rows: list[list[str]] = []
    for number, line in enumerate(_lines(name, stream), start=1):
        text = line.replace('"', "").strip()
        if _NUMBER.match(text) or (rows and re.match(r"(?!# ).*[,;\s]\d*[.,]\d+$", text)):
            marks = [mark for mark in (";", "\t", ", ", " ", ",") if mark in text.rstrip(";,")]
            cells = _split(text, marks[0][0]) if marks else [text]
            numbers.append(number)
            rows.append([*cells, ""][:2])
    first, second = np.array(rows, object).reshape(-1, 2).T
    columns = {"wavelength": first, "transmission": second}
    return Sheet(name, list(columns), columns, lines=np.array(numbers))


def _lines(name: str, stream: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE + 1), ""), start=1):
        if len(line) > MAX_LINE:
            cause = f"line {number} is longer than the limit of {MAX_LINE:,} characters"
            raise InputError(name, cause, "Give a table with one star a line")
        yield line


def _header(name: str, head: list[str]) -> tuple[int, str, list[str]]:
    """The lines before the rows, the delimiter and the column names.

    A title may mention RA and Dec too, so the last such line above the first row is taken.
    """
    if any("\0" in line for line in head):
        raise InputError(name, "it is not UTF-8 text", "Save it as CSV in UTF-8")
    found = None
    for number, line in enumerate(head, start=1):
        if found and not line.lstrip().startswith("#"):
            cells = _split(line, found[1])
            if sum(bool(_NUMBER.match(cell)) for cell in cells) >= 2:
                return found
        text = line.lstrip(" ").removeprefix("#")
        for delimiter in _DELIMITERS:
            names = _split(
                re.sub(r" +(?=[(\[])", "", text) if delimiter == " " else text, delimiter
            )
            if position_columns(names) and (text == line.lstrip(" ") or not _is_bare(found, head)):
                found = number, delimiter, names
                break
    listed = {int(card[1]): card[2] for line in head if (card := _SEXTRACTOR_COLUMN.match(line))}
    if position_columns(listed.values()):
        return len(listed), " ", [listed.get(n + 1, "") for n in range(min(max(listed), MAX_LINE))]
    if found:
        return found
    first = next((line.strip() for line in head if line.strip()[:1] not in "#"), None)
    cause = f"no line names the columns of position (it starts {first!r:.80})"
    remedy = "Give it a header line such as id,ra,dec,mag or id,x,y,mag"
    raise InputError(name, cause if first else "it is empty", remedy)


def _is_bare(found: tuple[int, str, list[str]] | None, head: list[str]) -> bool:
    """Whether the header found so far is no comment, in which case no comment replaces it."""
    return found is not None and not head[found[0] - 1].lstrip().startswith("#")


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for _, cells in _rows("", [line], delimiter, 0, False) for cell in cells]


def _rows(
    name: str, lines: Iterable[str], delimiter: str, skipped: int, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells."""
    if delimiter == " ":
        lines = (" ".join(line.split()) for line in lines)
    else:  # A quotation mark in a comment must not open a cell.
        lines = ("" if strict and line.startswith("# ") else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield skipped + reader.line_num, cells
    except csv.Error as error:
        cause = f"a quotation mark before line {skipped + reader.line_num} is never closed"
        raise InputError(name, cause, "Close it or remove it") from error


def _is_filler(cells: list[str], names: list[str]) -> bool:
    """A blank row, a rule, a comment, the header once more, or a line of words under the table."""
    filled = [cell.strip() for cell in cells if cell.strip().lower() not in MISSING]
    if _RULE.fullmatch("".join(filled)) or filled == [word for word in names if word]:
        return True
    if cells[0].lstrip().startswith("#"):
        return True
    return len(filled) == 1 and not _NUMBER.match(filled[0])


def _fitted(name: str, number: int, cells: list[str], count: int, delimiter: str) -> list[str]:
    """A row with empty cells added or dropped at its end. Blanks cannot show which is missing."""
    if any("\n" in cell for cell in cells) and len(cells) < count:
        cause = f"a quotation mark before line {number} is never closed"
        raise InputError(name, cause, "Close it or remove it")
    if "".join(cells[count:]).strip() or (delimiter == " " and len(cells) < count):
        cause = f"line {number} has {len(cells)} values, but the header names {count} columns"
        remedy = "Give each row one value a column, and quote any that holds the delimiter"
        raise InputError(name, cause, remedy)
    return cells[:count] + [""] * (count - len(cells))
