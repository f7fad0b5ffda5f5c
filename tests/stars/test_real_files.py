"""Whole extractions of cubes and catalogues as they really come."""

import socket

import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import NDData, StdDevUncertainty
from astropy.table import Table, vstack
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal
from star_samples import assert_conforms

from skysieve import combine_spectra, extract_spectra
from skysieve.core.errors import InputError
from skysieve.stars.inputs.catalog import read_catalog
from skysieve.stars.inputs.cube import open_cube
from skysieve.stars.model.flags import PlaneFlag, StarFlag
from skysieve.stars.simulate.field import simulate_field
from skysieve.stars.simulate.settings import FieldSettings


def observe(stars=None, **options):
    settings = {"size": 36, "planes": 24, "stars": 22, "seed": 7, "wavelength_range": (6400, 7000)}
    return simulate_field(FieldSettings(**settings | options), stars=stars)


FIELD = observe()
DATA, STAT = FIELD.cube["DATA"].data, FIELD.cube["STAT"].data
CLEAR = np.zeros(DATA.shape, np.uint8)


def hdus(primary=(), cards=(), **images):
    header = FIELD.cube["DATA"].header.copy()
    header.update(cards)
    parts = [fits.ImageHDU(values, header, name) for name, values in images.items()]
    return fits.HDUList([fits.PrimaryHDU(header=fits.Header(dict(primary))), *parts])


def pulls(result, field):
    single = np.isin(result.stars["id"], field.stars["id"]) & (result.stars["members"] == 1)
    rows = {star: row for row, star in enumerate(field.stars["id"])}
    truth = field.flux[[rows[star] for star in result.stars["id"][single]]]
    return (result.flux[single] - truth) / result.error[single]


@pytest.fixture(scope="module")
def clean():
    return extract_spectra(FIELD.cube, FIELD.catalog)


def assert_same(result, clean, factor=1.0):
    assert_array_equal(result.stars["id"], clean.stars["id"])
    assert np.abs((result.flux.astype(float) / factor - clean.flux) / clean.error).max() < 0.2
    assert_allclose(result.error.astype(float) / factor, clean.error, rtol=0.02)


def kcwi():
    cube = hdus(UNCERT=1e-4 * np.sqrt(STAT), MASK=CLEAR, FLAGS=CLEAR)
    cube[0] = fits.PrimaryHDU(1e-4 * DATA, cube[1].header.copy(strip=True))
    cube[0].header.update(EXTNAME="PRIMARY", BUNIT="FLAM16", CTYPE3="WAVE")
    cube.update_extend()
    return cube, 1e-4


def nirspec():
    cards = {"BUNIT": "MJy/sr", "CUNIT3": "um", "CRVAL3": 0.64, "CD3_3": 0.06 / 23}
    dq = CLEAR.astype(np.uint32) + 4
    return hdus({"TELESCOP": "JWST"}, cards, SCI=DATA, ERR=np.sqrt(STAT), DQ=dq), 9.40177e-7


def manga():
    images = {"FLUX": DATA / 1e3, "IVAR": 1e6 / STAT, "MASK": CLEAR.astype(np.int32) + 8}
    cube = hdus({"INSTRUME": "MaNGA"}, {"BUNIT": "1E-17 erg/s/cm^2/Ang/spaxel"}, **images)
    cube.append(fits.ImageHDU(FIELD.wavelength, name="WAVE"))
    return cube, 1e-3


def cgs():
    images = {"DATA": 1e-20 * DATA.astype(float), "STAT": 1e-40 * STAT.astype(float)}
    return hdus(cards={"BUNIT": "erg/s/cm2/Angstrom"}, **images), 1e-20


@pytest.mark.parametrize("layout", [kcwi, nirspec, manga, cgs])
def test_every_layout_and_unit_gives_the_same_spectra(layout, clean, tmp_path):
    cube, factor = layout()
    cube.writeto(tmp_path / "cube.fits")
    assert_same(extract_spectra(tmp_path / "cube.fits", FIELD.catalog), clean, factor)


def test_an_offset_a_byte_order_and_the_order_of_rows_change_nothing(clean, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)  # nor is a network needed
    noise, wcs = StdDevUncertainty(np.sqrt(STAT).astype(">f8")), WCS(FIELD.cube["DATA"].header)
    cube = NDData((DATA + 500).astype(">f4"), noise, wcs=wcs)
    assert_same(extract_spectra(cube, FIELD.catalog[::-1]), clean)


def test_a_masked_value_never_changes_the_result():
    bad = np.random.default_rng(0).random(DATA.shape) < 0.02
    junk = np.where(bad, np.float32(1e9), DATA)
    first, *others = (
        extract_spectra(cube, FIELD.catalog)
        for cube in (
            hdus(DATA=np.where(bad, np.nan, DATA), STAT=STAT),
            hdus(DATA=junk, STAT=np.where(bad, -STAT * (DATA > 50), STAT)),
            hdus(DATA=-junk * np.where(bad, 1, -1), STAT=STAT, DQ=bad.astype(np.uint8)),
        )
    )
    assert pulls(first, FIELD).std() == pytest.approx(1, abs=0.15)
    for other in others:
        assert_array_equal(other.flux, first.flux)


def test_a_blank_plane_stays_on_the_grid_and_is_flagged():
    blank = np.isin(np.arange(24), [0, 9])
    data = np.where(blank[:, None, None], np.nan, DATA)
    result = extract_spectra(hdus(DATA=data, STAT=STAT), FIELD.catalog)
    assert_allclose(result.wavelength, FIELD.wavelength)
    assert (np.isnan(result.flux) == blank).all() and (np.isnan(result.error) == blank).all()
    assert ((result.dq & PlaneFlag.NO_DATA > 0) == blank).all()


def test_stars_off_the_field_under_a_mask_or_on_another_are_listed_and_harm_no_other():
    odd = Table({"x": [-7.0, 28, 8, 8], "y": [18.0, 28, 8, 8], "mag": [17.0, 19, 17, 18]})
    field = observe(vstack([odd, FIELD.stars["x", "y", "mag"]]))
    region = np.ones((36, 36), np.uint8)
    region[22:35, 22:35] = 0
    field.cube["DATA"].data[:, region == 0] = np.nan
    result = extract_spectra(field.cube, field.catalog)
    reasons = dict(result.skipped.iterrows("id", "reason"))
    assert [reasons[star] for star in (1, 2, 4)] == ["outside", "masked", "merged"]
    assert sorted([*reasons, *result.stars["id"]]) == field.catalog["id"].tolist()
    (pair,) = np.flatnonzero(result.stars["id"] == 3)
    assert result.stars["flags"][pair] & StarFlag.MERGED
    assert_allclose(result.flux[pair], field.flux[2] + field.flux[3], rtol=0.03)
    assert pulls(result, field).std() == pytest.approx(1, abs=0.15)


def test_proper_motions_and_a_header_far_off():
    field = observe(offset=(3.5, -3.5), rotation=2.0)
    old, motion = field.catalog.copy(), np.random.default_rng(1).normal(0, 20, (2, 22))
    old["pmra"], old["pmdec"] = motion
    old["ra"] -= 24.416 * motion[0] / 3.6e6 / np.cos(np.radians(old["dec"]))
    old["dec"] -= 24.416 * motion[1] / 3.6e6
    result = extract_spectra(field.cube, old, epoch=2000.0)
    assert len(result.stars) > 17 and pulls(result, field).std() == pytest.approx(1, abs=0.15)
    with pytest.raises(InputError, match="do not match"):
        extract_spectra(field.cube, observe(seed=8).catalog)


@pytest.mark.parametrize("pattern", ["hlsp_acs*", "gaia*"])
def test_archive_catalogues_as_they_are(shared, pattern):
    path = next((shared / "data/catalogs").glob(pattern))
    listed = read_catalog(path, open_cube(FIELD.cube))
    stars = Table({"id": listed.id, "x": listed.x + 11, "y": listed.y - 14, "mag": listed.mag})
    field = observe(stars[np.hypot(stars["x"] - 18, stars["y"] - 18) < 60], noise=5.0)
    result = extract_spectra(field.cube, path)
    assert result.trusted and len(result.stars) > 8 and not result.summary["quality"]["found"]
    assert pulls(result, field).std() == pytest.approx(1, abs=0.15)


def test_extractions_are_combined_and_exported(clean, tmp_path):
    cloudy = FIELD.stars.copy()
    cloudy["mag"] += 0.5
    second = observe(cloudy, seed=9, fwhm=0.9, offset=(-1.0, 2.0), defects=True)
    extract_spectra(second.cube, FIELD.catalog, out=tmp_path / "second", cubes=True)
    combined = combine_spectra([clean, tmp_path / "second"])
    assert_allclose(combined.exposures["transparency"], [1, 10**-0.2], atol=0.01)
    assert pulls(combined, FIELD).std() == pytest.approx(1, abs=0.15)
    assert np.median(combined.stars["snr"]) > 1.05 * np.median(clean.stars["snr"])
    combined.export(tmp_path / "each")
    files = list(tmp_path.glob("*/*.fits"))
    assert len(files) == 4 + len(combined.stars)
    assert_conforms(*files)
