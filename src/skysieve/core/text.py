"""Text files, and the one reader of delimited tables in them.

A table's columns may be parted by tabs, semicolons, commas, bars or blanks. Titles and comments may
stand above it. Its header, or failing that its rows of numbers, show which delimiter it has.
"""

import csv
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, tee
from pathlib import Path
from typing import TextIO

import numpy as np
from astropy.utils.data import get_readable_fileobj

from skysieve.core.errors import InputError, refuse_above
from skysieve.core.reads import require_file
from skysieve.core.sheet import MISSING, Numbers, Sheet

MAX_LINE = 100_000
"""Characters."""
MAX_SHORT_TEXT = 20_000_000
"""Characters, of a file that is read whole. The longest Planck bandpass has under a million."""
DELIMITERS = "\t;,| "

_HEAD_LINES = 2000
"""How far down the header may be. VizieR writes a line of comment for each column."""
_STARTS_NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}]?[.,]?\d")
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?(\d+(\.\d*|,\d+)?|[.,]\d+)([eE][-+\N{MINUS SIGN}]?\d+)?"
    r"|\d{1,3}([,.\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]\d{3})+[.,]\d+"
)
"""With marks between its thousands too, so that such a cell is refused and not passed over."""
_COMMENT = re.compile(r"#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?).*")
"""A spreadsheet's errors are none."""
_RULE = re.compile(r"[-=+|\s,;:`\x1a]*")
_TOTAL = re.compile(r"\s*(totals?|sum|mean|average):?\s*", re.IGNORECASE)
_BRACKETED = re.compile(r"[(\[](.*?)[)\]]")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A UTF-8 file, which may be compressed."""
    require_file(path)
    try:
        with path.open("rb") as raw, get_readable_fileobj(raw, encoding="binary") as stream:
            yield io.TextIOWrapper(stream, "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(path, "it is not UTF-8 text", "Save it in UTF-8") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(path, f"it cannot be read ({error})", "Copy it again") from error


def read_text(path: Path) -> str:
    """The whole of a short file."""
    with open_text(path) as stream:
        text = stream.read(MAX_SHORT_TEXT + 1)
    refuse_above(path, "or more characters", len(text), MAX_SHORT_TEXT, "Check that it is the one")
    return text


@dataclass(frozen=True)
class _Heading:
    lines: int
    """The number of lines before the rows."""
    delimiter: str
    names: list[str]


def read_named(
    name: str,
    stream: TextIO,
    is_header: Callable[[list[str]], object],
    wanted: Callable[[str], bool] = bool,
    delimiters: str = DELIMITERS,
    least: int = 2,
) -> Sheet | None:
    """The `wanted` columns of the table under the line whose cells satisfy `is_header`, if any.

    A line with under `least` filled cells, and no number, is a remark rather than a row.
    """
    lines = _lines(name, stream)
    head = list(islice(lines, _HEAD_LINES))
    if (heading := _named_heading(head, is_header, delimiters)) is None:
        return None
    names, start = heading.names, heading.lines
    sheet = Sheet(name, names, {}, heading="".join(head[:start]))
    for word in filter(wanted, names):
        if names.count(word) > 1:
            raise InputError(name, f"two columns are called '{word}'", "Rename one of them")
        sheet.units[word] = "".join(_BRACKETED.findall(word)[-1:])
    for line in islice(head, start, start + 1) if least > 1 else ():  # it may be a row of units
        cells = _split(line, heading.delimiter)
        if len(cells) == len(names) and _filled(cells)[1:] and not _count(cells, _STARTS_NUMBER):
            sheet.units |= {word: unit for word, unit in zip(names, cells, strict=True) if unit}
            start += 1

    kept = [index for index, word in enumerate(names) if wanted(word)]
    numbers, rows, last = [], [], [""]
    body = _uncommented(chain(head[start:], lines), start, heading, sheet)
    for number, cells in _rows(name, body, heading.delimiter, start):
        if len(cells) != len(names) or not cells[kept[-1]][-1:].isdigit():
            filled = _filled(cells)
            if _RULE.fullmatch("".join(filled)) or filled == [word for word in names if word]:
                continue
            words = len(filled) < least or (heading.delimiter == " " and len(cells) != len(names))
            if words and not _count(filled, _STARTS_NUMBER):
                sheet.left_out.append(f"line {number} ({' '.join(filled):.40})")
                continue
            cells = _fitted(name, number, cells, len(names), heading.delimiter)
        numbers.append(number)
        rows.append([cells[index] for index in kept])
        last = cells
    if _TOTAL.fullmatch(last[0]) and least > 1:
        sheet.left_out.append(f"line {numbers.pop()} (a total)")
        del rows[-1]
    table = np.array(rows, object).reshape(len(rows), len(kept))
    sheet.columns = {names[index]: table[:, place] for place, index in enumerate(kept)}
    sheet.lines = np.array(numbers)
    return sheet


def read_numbers(path: Path, *, counts: bool = False) -> Numbers:
    """A short table of numbers, with or without a header. See `Sheet.as_numbers` for `counts`."""
    return read_unnamed(str(path), read_text(path)).as_numbers(counts=counts)


def read_unnamed(name: str, text: str) -> Sheet:
    """A table of numbers that needs no header. Its columns are called 1, 2... if it has none."""
    whole = text.splitlines()
    lines = [_COMMENT.sub("", line).rstrip("\x1a") for line in whole]
    delimiter = _numeric_delimiter([line for line in lines if re.search(r"\d", line)][-50:])
    rows = {n: _split(line, delimiter) for n, line in enumerate(lines, start=1)}
    rows = {n: cells for n, cells in rows.items() if not _RULE.fullmatch("".join(cells))}
    counted = {n: _count(cells, _NUMBER, whole=True) for n, cells in rows.items()}
    usual = min(Counter(filter(None, counted.values())).most_common(1) or [(1, 0)])[0]
    start = next((n for n in rows if counted[n] >= min(usual, 2)), len(lines) + 1)
    above = [n for n in rows if n < start]
    # A first row with a bad cell is no title.
    if above and counted[above[-1]] and len(rows[above[-1]]) == len(rows.get(start, ())):
        start = above[-1]
    rows = {n: cells for n, cells in rows.items() if n >= start and counted[n]}
    width = max(map(len, rows.values()), default=0)
    titles = [line for line in whole[: start - 1] if re.search(r"\w", line)]
    names = _column_names(titles, delimiter, width)
    # pandas numbers the columns that have no name, and leaves the cell above its index empty.
    first = rows.get(start, [])
    if first[1:] == list(map(str, range(width - 1))) and first[:1] == [""]:
        names = ["index", *(f"{n}" for n in range(1, width))]
        del rows[start]
    keys = names if len(set(names)) == width else [str(n + 1) for n in range(width)]
    table = np.array([[*cells, *[""] * width][:width] for cells in rows.values()], object)
    columns = dict(zip(keys, table.T, strict=True)) if rows else {}
    units = {key: "".join(_BRACKETED.findall(key)[-1:]) for key in keys}
    return Sheet(name, keys, columns, units, lines=np.array(list(rows)), heading="\n".join(titles))


def _numeric_delimiter(sample: Sequence[str]) -> str:
    """The one that puts numbers in the same columns of most rows. A comma comes last, since it is
    a decimal mark if something else already parts the columns."""

    def agreeing(delimiter: str) -> int:
        rows = (_split(line, delimiter) for line in sample)
        places = (tuple(n for n, cell in enumerate(row) if _NUMBER.fullmatch(cell)) for row in rows)
        return max(Counter(each for each in places if len(each) > 1).values(), default=0)

    return max(";\t| ,", key=agreeing)


def _column_names(titles: Sequence[str], delimiter: str, width: int) -> list[str]:
    """From the last title that has a word for each column; a row of units may follow it."""
    for mark in (delimiter, *DELIMITERS):
        rows = [_names(line.lstrip("# "), mark) for line in titles[-2:]]
        if fitting := [row for row in rows if len(row) == width] * (len([[], *rows][-1]) == width):
            names, units = fitting[0], fitting[-1]
            if names is units or not all(re.fullmatch(r"|[(\[].*|\S{1,8}", each) for each in units):
                return units
            return [
                f"{word} ({unit.strip('()[]')})" for word, unit in zip(names, units, strict=True)
            ]
    return []


def _lines(name: str, stream: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE + 1), ""), start=1):
        if len(line) > MAX_LINE:
            cause = f"line {number} is longer than the limit of {MAX_LINE:,} characters"
            raise InputError(name, cause, "Give a table with one row a line")
        yield line


def _named_heading(
    head: list[str], is_header: Callable[[list[str]], object], delimiters: str
) -> _Heading | None:
    """A title may hold the columns' names too, so the last such line above the first row is taken.
    A comment may be the header, but never replaces one that is no comment."""
    found, bare = None, False
    for number, line in enumerate(head, start=1):
        comment = line.lstrip().startswith("#")
        if found and not comment:
            cells = _split(line, found.delimiter)
            if cells == found.names or _count(cells, _STARTS_NUMBER) >= 2:
                break
        for delimiter in delimiters if not (comment and bare) else "":
            if is_header(names := _names(line.lstrip(" ").removeprefix("#"), delimiter)):
                found, bare = _Heading(number, delimiter, names), not comment
                break
    if found and found.delimiter == " " and head[found.lines - 1].startswith(" "):
        rows = [line.split() for line in head[found.lines : found.lines + 3]]
        if all(row[:1] == [str(n)] and row[len(found.names) :] for n, row in enumerate(rows)):
            return _Heading(found.lines, " ", ["", *found.names])  # above pandas' index is a blank
    return found


def _names(line: str, delimiter: str) -> list[str]:
    return _split(re.sub(r" +(?=[(\[])", "", line) if delimiter == " " else line, delimiter)


def _split(line: str, delimiter: str) -> list[str]:
    line = line[:MAX_LINE]
    return [cell.strip() for _, cells in _rows("", [line], delimiter, 0) for cell in cells]


def _uncommented(
    lines: Iterable[str], start: int, heading: _Heading, sheet: Sheet
) -> Iterator[str]:
    """Comments become blank, so that their quotation marks open no cell. One that looks like a row
    may be a row whose id starts with #, so it is recorded."""
    for number, line in enumerate(lines, start=start + 1):
        if "#" in line and _COMMENT.match(line.lstrip()):
            cells = _split(line.lstrip("# "), heading.delimiter)
            if len(cells) == len(heading.names) and _count(cells, _STARTS_NUMBER) >= 2:
                sheet.left_out.append(f"line {number} (it starts with #)")
            line = ""
        yield line


def _rows(
    name: str, lines: Iterable[str], delimiter: str, skipped: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells."""
    if delimiter == " ":
        lines = (" ".join(line.split()) for line in lines)
    lines, copies = tee(lines)
    reader, done = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), skipped
    try:
        for cells in reader:
            _, *more = islice(copies, skipped + reader.line_num - done)
            # A quoted cell may run over several lines, but not over other rows.
            if more and any(_count(line.split(delimiter), _STARTS_NUMBER) >= 2 for line in more):
                raise csv.Error
            done = skipped + reader.line_num
            yield done, cells
    except csv.Error as error:
        cause = f"a quotation mark on line {done + 1} is never closed"
        raise InputError(name, cause, "Close it or remove it") from error


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip().lower() not in MISSING]


def _count(cells: list[str], pattern: re.Pattern[str], whole: bool = False) -> int:
    return sum(bool((pattern.fullmatch if whole else pattern.match)(cell)) for cell in cells)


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
