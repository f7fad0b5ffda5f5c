import gzip
import tracemalloc
from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import QTable, Table
from numpy.testing import assert_allclose, assert_array_equal
from star_samples import AXIS, SKY, cube_hdus

from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.stars.inputs.catalog import read_catalog
from skysieve.stars.inputs.cube import open_cube
from skysieve.stars.inputs.describe import describe_catalog

CUBE = replace(open_cube(cube_hdus()), epoch=2026.0)
BIG = 5921745296766546177
HEAD, ONE, TWO = "id,ra,dec,mag\n", "7,30.0,-0.5,18.5\n", f"{BIG},29.99975,-0.49975,\n"
CLEAN = HEAD + ONE + TWO
TABLE = Table.read(CLEAN, format="csv")


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="stars.csv", cube=CUBE, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_catalog(tmp_path / name, cube, **options)

    return from_text


def assert_clean(catalog):
    assert catalog.id.dtype == np.int64 and catalog.id.tolist() == [7, BIG]
    assert_allclose([catalog.x, catalog.y], [[0, 4.5], [0, 4.5]], atol=1e-3)
    assert_array_equal(catalog.mag, [18.5, np.nan])


SAVED = {
    "clean": CLEAN,
    "other order": HEAD + TWO + ONE,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars and a rule": (HEAD + "--,--,--,--\n" + ONE + TWO).replace(",", " | "),
    "blanks": CLEAN.replace(",\n", ",99.99\n").replace(",", "   "),
    "commented header": "# made by hand\n# " + CLEAN.replace(",\n", ",nan\n").replace(",", " "),
    "title": "Stars with RA and Dec, 2024\n,,,\n" + CLEAN,
    "blank rows": HEAD + "\n,,,\n" + ONE + '\n# a "remark\n' + TWO + ",,,\nEnd of list\n",
    "total row": CLEAN + "Total,59.99975,-0.99975,18.5\n",
    "fenced": f"```csv\n{CLEAN}```\n",
    "joined files": HEAD + ONE + HEAD + TWO,
    "other names": "Star ID, RA (deg), DEC [deg], Magnitude\n" + ONE + TWO,
    "units row": HEAD + ",deg,deg,mag\n" + ONE + TWO,
    "quoted": HEAD + '"7","30,0","\N{MINUS SIGN}0,5","18,5"\n' + TWO,
    "words for missing": CLEAN.replace(",\n", ",N/A\n"),
    "short row": CLEAN.replace(",\n", "\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "colons": HEAD + f"7,02:00:00,-00:30:00,18.5\n{BIG},1:59:59.94,-0:29:59.1,\n",
    "letters": HEAD + f"7,02h00m00s,-0°30',18.5\n{BIG},01 59 59.940,-00d29m59.1s,\n",
    "hours": HEAD.replace("ra", "ra [h]") + f"7,2,-0.5,18.5\n{BIG},1.99998333333,-0.49975,\n",
    "pixels": f"id,x,y,mag\n7,0,0,18.5\n{BIG},4.5,4.5,\n",
    "sky first": "x,y," + HEAD + "900,900," + ONE + "800,800," + TWO,
    "far stars": CLEAN + "1,210,0.5,3\n2,30.1,-0.5,3\n",
    "photutils": f"id,xcenter,ycenter,mag\n7,0,0,18.5\n{BIG},4.5,4.5,\n",
    "greek letters": f"alpha,delta,id,RAJ2000,DEJ2000,mag\n1,1,{ONE}2,2,{TWO}",
    "bare ipac": f"|{'id':19}|x  |y  |mag |\n {7:19} 0.0 0.0 18.5 \n {BIG} 4.5 4.5 99.0 \n",
    "a remark of two lines": f'id,ra,dec,mag,note\n{ONE[:-1]},"blue,\n2 nights"\n{TWO}',
    "pandas": f",{HEAD}0,{ONE}1,{TWO}",
    "pandas with blanks": f",{HEAD}0,{ONE}1,{TWO}".replace(",\n", ",nan\n").replace(",", " "),
    "dolphot": "id,ra,dec,F606W_RATE,F606W_CROWD,F606W_VEGA,F606W_ROUND\n"
    f"7,30,-0.5,1,1,18.5,1\n{BIG},29.99975,-0.49975,1,1,99.999,1\n",
    "allstar": f" NL    NX    NY\n  1   323   314\n\n 7 1. 1. 18.5 0.1\n {BIG} 5.5 5.5 99.9 9.9\n",
    "sextractor's vectors": "#  1 NUMBER\n#  2 MAG_APER\n#  4 XWIN_IMAGE\n#  5 YWIN_IMAGE\n"
    f"#  6 A_IMAGE\n#  7 FLUX_APER\n7 18.5 18 1 1 2 5 6\n{BIG} 99 99 5.5 5.5 2 5 6\n",
    "sextractor": "#  1 NUMBER\n#  2 X_IMAGE\n#  3 Y_IMAGE\n#  4 MAG_AUTO\n"
    f"7 1 1 18.5\n{BIG} 5.5 5.5 99\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(read, form):
    assert_clean(read(SAVED[form]))


@pytest.mark.parametrize("name", ["a.ecsv", "a.fits", "a.votable", "a.csv", "a.ipac"])
@pytest.mark.parametrize("packed", [False, True])
def test_table_formats(tmp_path, read, name, packed):
    TABLE.write(tmp_path / name, format=name[2:].replace("ecsv", "ascii.ecsv"))
    content = (tmp_path / name).read_bytes()
    assert_clean(read(gzip.compress(content), name + ".gz") if packed else read(content, name))


def test_tables_in_memory():
    assert_clean(read_catalog(TABLE, CUBE))
    sky = SkyCoord(TABLE["ra"], TABLE["dec"], unit="deg")
    rest = {"id": TABLE["id"], "mag": [18.5, np.nan] * u.mag}
    assert_clean(read_catalog(QTable(rest | {"where": sky.galactic}), CUBE))
    angles = {"ra": sky.ra.to(u.hourangle), "dec": sky.dec.to(u.rad)}
    assert_clean(read_catalog(QTable(rest | angles), CUBE))


def test_ids_are_kept_as_written(read):
    assert read("id,x,y\n007,1,1\n7,2,2\n").id.tolist() == ["007", "7"]
    assert read('name,x,y\n"ω Cen, V1",1,1\nNA,2,2\n').id.tolist() == ["ω Cen, V1", "NA"]
    assert read(f"id,x,y\n{2**63},1,1\n").id.tolist() == [str(2**63)]
    assert read("id,x,y\n3.0,1,1\n1.200000000000e+01,2,2\n").id.tolist() == [3, 12]
    assert read("id,x,y\n99999,1,1\n1e+05,2,2\n").id.tolist() == [99999, 100000]
    assert read("x,y\n2,2\n1,1\n").id.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEAD, "no rows"),
        (ONE, "no line names the columns"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + ONE, "repeated.*7.*line 2 and line 4"),
        (HEAD + ",30,-0.5,1\n", "line 2.*id"),
        (HEAD + "5.92175E+18,30,-0.5,1\n", "rounded"),
        (HEAD + "5.921745296766546e+18,30,-0.5,1\n", "rounded"),
        (HEAD + f"{BIG}.0,30,-0.5,1\n", "rounded"),
        (HEAD + "1.23457e+06,30,-0.5,1\n", "rounded"),
        ("id,x [arcsec],y [arcsec]\n1,1,1\n", "not in pixels"),
        (HEAD + "7,30,0,-0,5,18,5\n", "line 2 has 7 values"),
        ("id x y mag\n1 2 3\n", "line 2 has 3 values"),
        (CLEAN + "8,3O.0,-0.5,1\n", "line 4 has '3O.0' in column 'ra'"),
        (CLEAN + "8,30,-0.5,bright\n", "line 4 has 'bright'"),
        (CLEAN + "8,30,-0:75:00,1\n", "line 4"),
        (CLEAN + "8,30,120,1\n", "beyond 90 degrees"),
        (HEAD + '"8,30,-0.5,1\n' + ONE, "quotation mark"),
        ('id,x,y,note\n1,1,1,"blue\n2,2,2,red\n', "quotation mark on line 2"),
        ('id x y note\n1 1 1 "blue\n2 2 2 red"\n', "quotation mark on line 2"),
        ("id,x,y,x\n1,2,3,4\n", "two columns are called 'x'"),
        (HEAD + "7,31,-0.5,1\n", "none of its 1 stars.*60.0 arcmin"),
        (HEAD + "7" * 200_000, "longer than"),
        ("<?xml version='1.0'?><VOTABLE>", "cannot be read as a table"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_catalogues_are_refused_by_cause(read, text, message):
    with pytest.raises(InputError, match=f"stars.csv.*{message}"):
        read(text)


def test_other_refusals(read):
    with pytest.raises(InputError, match="no sky coordinates"):
        read(CLEAN, cube=open_cube(cube_hdus(AXIS)))
    with pytest.raises(InputError, match="Did you mean 'mag'"):
        read(CLEAN, mag_column="magg")
    with pytest.raises(InputError, match="floating point"):
        read_catalog({"id": [float(BIG)], "x": [1], "y": [1]}, CUBE)
    with pytest.raises(InputError, match="cannot be read"):
        read(gzip.compress(CLEAN.encode())[:-9], "cut.csv.gz")


def test_too_many_rows_are_refused_before_they_are_parsed(read):
    packed = gzip.compress(b"x,y\n" + b"1,1\n" * 10_000_100, compresslevel=1)
    tracemalloc.start()
    with pytest.raises(InputError, match="the limit is 10,000,000"):
        read(packed, "huge.csv.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_a_row_without_a_position_is_reported(read):
    journal = Journal()
    assert_clean(read(CLEAN + "9,,,17\n", journal=journal))
    assert "line 4" in journal.warnings[0]


def test_ids_that_have_been_floats_are_refused():
    ids = BIG - 1 + 128 * np.random.default_rng(0).choice(10**9, 20, replace=False)
    places = {"x": np.ones(20), "y": np.arange(20)}
    assert read_catalog(places | {"id": ids}, CUBE).id.tolist() == ids.tolist()
    for rounded in (ids.astype(float).astype(int), ids // 10**4 * 10**4):
        with pytest.raises(InputError, match="rounded"):
            read_catalog(places | {"id": rounded}, CUBE)


@pytest.mark.parametrize("line", ["V12,,,", "#9,30,-0.5,17", "Total,60,-1,18.5"])
def test_what_might_be_a_row_is_not_dropped_in_silence(read, line):
    journal = Journal()
    assert_clean(read(f"{CLEAN}{line}\n", journal=journal))
    assert "line 4" in journal.warnings[0]


def test_every_table_of_a_file_counts(tmp_path):
    tables = map(fits.BinTableHDU, (TABLE[:1], TABLE[1:], TABLE["ra", "dec"]))
    fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(tmp_path / "chips.fits")
    journal = Journal()
    assert_clean(read_catalog(tmp_path / "chips.fits", CUBE, journal=journal))
    assert "further table of 2 rows" in journal.warnings[0]


@pytest.mark.parametrize(
    ("names", "blue", "chosen"),
    [
        ("F336W,F606W,F160W", 5000, "F606W"),
        ("F336W,F606W,F160W", 15000, "F160W"),
        ("phot_bp_mean_mag,phot_g_mean_mag,phot_g_mean_flux", 6000, "phot_g_mean_mag"),
        ("e_Vmag,Vmag,B-V", 5000, "Vmag"),
        ("r,Kmag,Imag", 6500, "Imag"),
        ("Vmag,mag,other", 5000, "mag"),
        ("size,kind,other", 5000, None),
    ],
)
def test_the_magnitude_suits_the_cube(read, names, blue, chosen):
    cube, journal = open_cube(cube_hdus(SKY | AXIS | {"CRVAL3": blue})), Journal()
    text = f"x,y,{names}\n1,1,15,16,17\n"
    assert read(text, cube=cube, journal=journal).mag_column == chosen
    assert (chosen or "no magnitudes") in journal.notes[0]
    assert read(text, mag_column=names.split(",")[2].upper()).mag == 17


def test_a_mostly_empty_magnitude_loses(read):
    assert read("x,y,Vmag,Imag\n1,1,99.9,17\n2,2,,18\n3,3,15,14\n").mag_column == "Imag"


def test_proper_motions_agree_with_astropy(read):
    text = "ra,dec,pmra,pmdec,ref_epoch\n30,-0.5,40,-25,2016\n"
    start = SkyCoord(30, -0.5, unit="deg")
    for epoch, years in ((None, 10), (2006.0, 20)):
        moved = start.spherical_offsets_by(40 * years * u.mas, -25 * years * u.mas)
        catalog = read(text, epoch=epoch)
        assert_allclose(np.r_[catalog.x, catalog.y], CUBE.wcs.world_to_pixel(moved), atol=1e-4)
    journal = Journal()
    assert abs(read(text.replace("ref_epoch", "other"), journal=journal).x) < 1e-6
    assert "--epoch" in journal.warnings[0]
    with pytest.raises(InputError, match="not a year"):
        read(text, epoch=57000.0)


def test_the_acs_and_vizier_files_agree(shared):
    cube = open_cube(cube_hdus(SKY | AXIS | {"CRVAL1": 265.1754, "CRVAL2": -53.6743}))
    gaia_path, acs_path = sorted((shared / "data/catalogs").iterdir())
    acs, gaia = (read_catalog(path, replace(cube, epoch=2006.4)) for path in (acs_path, gaia_path))
    assert (acs.mag_column, gaia.mag_column) == ("Vvega", "Gmag") and np.nanmax(acs.mag) < 30
    gaps = (gaia.x + 1j * gaia.y)[:, None] - (acs.x + 1j * acs.y)
    nearest = np.abs(gaps).argmin(axis=1)
    assert np.nanmedian(np.abs(gaia.mag - acs.mag[nearest])) < 0.2
    lines = describe_catalog(gaia_path, cube)
    assert lines["epoch"] == "2015.5" and "5921745296766546176" in lines["ids"]
