"""A catalogue's ids, exactly as their makers wrote them or not at all."""

import re
from collections import Counter
from decimal import Decimal

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.sheet import Sheet
from skysieve.stars.inputs import columns

_INTEGER = re.compile(r"0|-?[1-9]\d{0,18}")
_FLOAT = re.compile(r"-?\d+[.,]0+|-?\d([.,]\d+)?[eE]\+\d\d")
"""An integer as pandas, NumPy, R or a spreadsheet writes it from a column of floats."""
_EXACT = 2**53
_GAIA_STEP = 128
"""Gaia's ids are multiples of this."""
_REMEDY = "Read and store ids as 64-bit integers or as text"


def star_ids(sheet: Sheet) -> Array:
    """int64 if every id is an integer, else text. Without ids, row numbers."""
    name = columns.find(sheet.columns, "id")
    if name is None:
        return np.arange(1, len(next(iter(sheet.columns.values()))) + 1)
    cells = sheet.columns[name]
    if cells.dtype.kind == "f" and (np.abs(cells) > 2 ** (np.finfo(cells.dtype).nmant + 1)).any():
        cause = f"column '{name}' is floating point, which has rounded its long ids"
        raise InputError(sheet.name, cause, _REMEDY)
    words = [str(cell).strip() for cell in cells.tolist()]
    if not all(map(_INTEGER.fullmatch, words)):
        words = _without_floats(sheet, words)
    ids = np.array(words, object)
    if all(map(_INTEGER.fullmatch, words)) and max(map(abs, map(int, words))) < 2**63:
        ids = ids.astype(np.int64)
        if _once_floats(ids):
            cause = f"the long ids of column '{name}' were rounded, as floating point does"
            raise InputError(sheet.name, cause, _REMEDY)
    if len(set(words)) < len(words):
        repeated = [word for word, count in Counter(words).items() if count > 1]
        places = " and ".join(map(sheet.place, np.flatnonzero(ids.astype(str) == repeated[0])[:2]))
        cause = f"ids are repeated in column '{name}': {', '.join(repeated[:5])} (first: {places})"
        raise InputError(sheet.name, cause, "Give every star its own id")
    return ids


def _without_floats(sheet: Sheet, words: list[str]) -> list[str]:
    """As plain integers, if all are whole numbers."""
    plain = list(words)
    for row, word in enumerate(words):
        number = Decimal(word.replace(",", ".")) if _FLOAT.fullmatch(word) else None
        if word in ("", "nan") or (number is not None and _is_rounded(word, number)):
            cause = f"{sheet.place(row)} has {word!r} for its id, which is missing or rounded"
            raise InputError(sheet.name, cause, "Give every star its whole id")
        if number is not None and number == int(number):
            plain[row] = str(int(number))
    return plain if all(map(_INTEGER.fullmatch, plain)) else words


def _is_rounded(word: str, number: Decimal) -> bool:
    """R writes 100000 as 1e+05, but a spreadsheet or %g cuts digits off."""
    _, digits, exponent = number.as_tuple()
    return abs(number) > _EXACT or (int(exponent) > 0 and ("E" in word or len(digits) > 3))


def _once_floats(ids: Array) -> bool:
    """Whether long ids all lie on the grid of doubles, or of 15 digits, beyond any chance."""
    long = np.abs(ids[np.abs(ids) > _EXACT])
    doubles = np.spacing(long.astype(float)).astype(np.int64)
    decimals = 10 ** (np.log10(long).astype(np.int64) - 14)
    return any(
        not (long % step).any() and np.log10(step // np.gcd(step, _GAIA_STEP)).sum() > 9
        for step in (doubles, decimals)
    )
