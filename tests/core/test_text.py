import gzip

import numpy as np
import pytest

from skysieve.core.errors import InputError
from skysieve.core.text import read_numbers

CLEAN = "90.5 0.25\n100 1\n110.5 0.5\n"
ROWS = [[90.5, 0.25], [100, 1], [110.5, 0.5]]
INDEXED = "0,90.5,0.25\n1,100,1\n2,110.5,0.5\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "f.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_numbers(tmp_path / "f.txt", **options)

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        gzip.compress(CLEAN.encode()),
        "100 GHz channel\n\nfrequency;transmission\n90,5;0,25\n;\n100;1\n110,5;0,5\n",
        "# nu tau\n90,5\t0,25\n100\t1  # peak\n110,5\t0,5",
        CLEAN.replace(".", ","),
        CLEAN.replace(" ", ", "),
        CLEAN.replace("\n", " measured\n") + "End of table\n",
        "| nu | tau |\n|---|---|\n| 90.5 | 0.25 |\n| 100 | 1 |\n| 110.5 | 0.5 |\n",
        INDEXED,
        ",nu,tau\n" + INDEXED,
        ",0,1\n" + INDEXED,
        "0,1\n" + CLEAN.replace(" ", ","),
        (",nu,tau\n" + INDEXED).replace(",", " "),
        ",Unnamed: 0,nu,tau\n7,0,90.5,0.25\n3,1,100,1\n9,2,110.5,0.5\n",
    ],
)
def test_numbers_as_people_save_them(read, text):
    np.testing.assert_array_equal(read(text).rows, ROWS)


def test_names_and_units(read):
    for header in ("# Freq [MHz] tau\n", "Freq (MHz),tau\n", "Freq tau\nMHz 1/sr\n"):
        table = read(header + CLEAN)
        assert (table.find("^freq"), table.find("^tau"), table.units[0]) == (0, 1, "MHz")


def test_multipoles_are_not_taken_for_row_numbers(read):
    assert read("0 1 0\n1 0.9 0\n2 0.8 0\n", counts=True).rows.shape == (3, 3)
    assert read(",l,b\n0,2,1\n1,3,0.9\n", counts=True).rows.tolist() == [[2, 1], [3, 0.9]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "120 n/a\n", "line 4"),
        (CLEAN + "120\n", "line 4"),
        ("ghz,tau\nNaN,0.1\n100,1\n110,0.1\n", "line 2"),
        ("#DIV/0!,0.1\n100,1\n110,0.1\n", "line 1"),
        ('"5,000.5",0.1,0.01\n"6,000.5",1,0.02\n', "line 1.*thousands"),
        ("5.000,5;0,1\n6.000,5;1\n", "line 1.*thousands"),
        ("no numbers", "no table"),
        (b"\xc5ngstr\xf6m\n" + CLEAN.encode(), "not UTF-8"),
    ],
)
def test_bad_tables_are_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
