from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import astropy.units as u
import numpy as np
import pytest

from skysieve.core.errors import InputError
from skysieve.core.settings import Custom, Number, check, make_settings

type Choice = Literal["I", "QU"]


@dataclass(frozen=True)
class Example:
    choice: Choice | None = None
    switch: bool = True
    count: Annotated[int, Number(2, 9)] = 2
    size: Annotated[float | None, Number(above=0, unit="arcsec")] = None
    pair: Annotated[tuple[float, float] | None, Number(unit="nm")] = None
    ids: tuple[str, ...] = ()
    bins: int | tuple[int, ...] | None = None
    beam: str | float | None = None
    file: Path | None = None
    own: Annotated[int, Custom(len)] = 0

    def __post_init__(self):
        check(self)


@pytest.mark.parametrize(
    ("name", "given", "kept"),
    [
        ("choice", " qu", "QU"),
        ("switch", np.False_, False),
        ("switch", None, True),
        ("count", np.int32(3), 3),
        ("count", "4", 4),
        ("size", 2 * u.arcmin, 120.0),
        ("pair", [1, 2] * u.nm, (1.0, 2.0)),
        ("pair", (3 * u.nm, 4), (3.0, 4.0)),
        ("ids", 7, ("7",)),
        ("ids", "V12", ("V12",)),
        ("ids", np.array([2**62 + 1]), (str(2**62 + 1),)),
        ("bins", 5, 5),
        ("bins", range(3), (0, 1, 2)),
        ("beam", 1 * u.deg, "1.0 deg"),
        ("file", "a.fits", Path("a.fits")),
        ("file", Path("a.fits"), Path("a.fits")),
        ("own", "abc", 3),
    ],
)
def test_what_callers_pass_becomes_the_fields_type(name, given, kept):
    value = getattr(make_settings(Example, {name: given}), name)
    assert value == kept and type(value) is type(kept)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("cuont", 3, "Did you mean 'count'"),
        ("choice", "QV", "choices are: I, QU"),
        ("switch", "maybe", "true or false"),
        ("count", 2.5, "whole number"),
        ("count", True, "whole number"),
        ("count", 10, "2 to 9"),
        ("size", 0, "more than 0"),
        ("size", np.nan, "out of range"),
        ("size", 3 * u.s, "a number in arcsec"),
        ("pair", 5, "2 values"),
        ("ids", [1.5], "each text"),
        ("file", 3, "a path"),
        ("own", 3, "right kind"),
    ],
)
def test_anything_else_is_refused_by_name(name, given, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        make_settings(Example, {name: given})
