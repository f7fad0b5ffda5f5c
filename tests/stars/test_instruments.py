"""Cubes as the pipelines of several instruments write them."""

import bz2
import gzip

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose
from star_samples import AXIS, DATA, SKY, cube_hdus

from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.stars.inputs.cube import open_cube
from skysieve.stars.inputs.units import parse_unit
from skysieve.stars.inputs.wavelengths import stated_medium, wavelength_table

WAVELENGTH = 5000 + 100.0 * np.arange(12)
ONES = np.ones_like(DATA)
FLAM = u.erg / u.s / u.cm**2 / u.AA


def voxels(cube):
    data, variance = cube.read(0, cube.shape[0])
    return data * np.float64(cube.scale), variance * np.float64(cube.scale) ** 2


def without(cards, *keys):
    return {key: value for key, value in cards.items() if key not in keys}


def test_each_arm_has_its_own_noise():
    arms = {"IFU.1.NOISE": 3 * ONES, "IFU.2.DATA": DATA, "IFU.2.NOISE": 2 * ONES}
    journal = Journal()
    assert_allclose(voxels(open_cube(cube_hdus(**arms), journal=journal))[1], 4)
    assert "IFU.1.NOISE" in journal.notes[0]
    with pytest.raises(InputError, match=r"several cubes.*IFU\.1\.DATA"):
        open_cube(cube_hdus(**arms | {"IFU.1.DATA": DATA}))


def test_pypeit():
    cards = dict(WCS(fits.Header(SKY | AXIS | {"CTYPE3": "WAVE"})).to_header(), FLUXUNIT=1e-17)
    bad = np.zeros(DATA.shape, np.uint8)
    bad[3, 2, 1] = 1
    images = {"FLUX": DATA, "SIG": 2 * ONES, "BPM": bad, "WAVE": np.float32(WAVELENGTH)}
    cube = open_cube(cube_hdus(cards, {"PYP_SPEC": "keck_kcwi"}, **images))
    data, variance = voxels(cube)
    assert_allclose(data, np.where(bad, np.nan, DATA * 0.2**2), rtol=1e-6)
    assert_allclose(variance, 4 * 0.2**4, rtol=1e-6)
    assert_allclose(cube.wavelength, WAVELENGTH)
    assert u.Unit(cube.unit).to(FLAM) == pytest.approx(1e-17, 1e-9, 0)


def test_eso_cards_name_the_noise_and_its_kind():
    hdus = cube_hdus(CUBE=DATA, SPREAD=ONES / 4)
    hdus[1].header["ERRDATA"] = "SPREAD"
    hdus[2].header.update(HDUCLAS2="ERROR", HDUCLAS3="INVMSE")
    assert_allclose(voxels(open_cube(hdus))[1], 4)


def test_an_extension_that_may_be_the_noise_is_named():
    journal = Journal()
    assert not open_cube(cube_hdus(DATA=DATA, RMS3D=ONES), journal=journal).has_variance
    assert "RMS3D" in journal.warnings[0]


def test_an_extension_that_spoils_every_voxel_is_named():
    journal = Journal()
    assert not open_cube(cube_hdus(SCI=DATA, ERR=0 * ONES), journal=journal).has_variance
    assert "ERR" in journal.warnings[0]
    with pytest.raises(InputError, match="flagged as bad by MASK"):
        open_cube(cube_hdus(DATA=DATA, STAT=ONES, MASK=np.uint8(ONES)))
    with pytest.raises(InputError, match="every value of DATA"):
        open_cube(cube_hdus(DATA=np.nan * DATA, STAT=ONES))


@pytest.mark.parametrize("layout", ["wavelength first", "stokes"])
def test_other_orders_of_axes(tmp_path, layout):
    cards, arrange = SKY | AXIS, lambda values: values[None]
    if layout == "wavelength first":
        cards = WCS(fits.Header(cards)).sub([3, 1, 2]).to_header()
        arrange = lambda values: np.moveaxis(values, 0, 2)  # noqa: E731
    cube_hdus(cards, DATA=arrange(DATA), VAR=arrange(4 * ONES)).writeto(tmp_path / "cube.fits")
    cube = open_cube(tmp_path / "cube.fits")
    assert_allclose(voxels(cube)[0], DATA)
    assert_allclose(cube.wavelength, WAVELENGTH)
    assert_allclose(cube.wcs.wcs_pix2world(3, 2, 0), WCS(fits.Header(SKY)).wcs_pix2world(3, 2, 0))


@pytest.mark.parametrize("kind", ["WAVE-F2W", "AWAV-W2A", "AWAV-LOG", "WAVN"])
def test_axes_are_those_of_the_standard(kind):
    cards = SKY | AXIS | {"CTYPE3": kind, "CRPIX3": 3.5}
    cards |= {"CUNIT3": "cm-1", "CRVAL3": 15000.0} if kind == "WAVN" else {}
    axis = WCS(fits.Header(cards)).spectral
    true = axis.wcs.cunit[0].to(u.AA, axis.wcs_pix2world(np.arange(12), 0)[0], u.spectral())
    assert_allclose(open_cube(cube_hdus(cards)).wavelength, np.sort(true), rtol=1e-10)


def test_a_slice_of_a_tabulated_axis():
    cards = SKY | {"CTYPE3": "WAVE-TAB", "CUNIT3": "Angstrom", "CRPIX3": -2.0, "CRVAL3": 1.0}
    hdus = cube_hdus(cards | {"PS3_0": "WCS-TAB", "PS3_1": "wavelength"})
    hdus.append(wavelength_table(table := np.linspace(70, 80, 20) ** 2))
    assert_allclose(open_cube(hdus).wavelength, table[3:15])


@pytest.mark.parametrize(
    ("cards", "primary"),
    [
        (without(AXIS, "CD3_3") | {"CDELT3": 100.0}, {}),
        (AXIS | {"CDELT3": 1.0}, {}),
        (AXIS, {"CDELT3": 90.0}),
        (AXIS | {"CUNIT3": "MICRONS", "CRVAL3": 0.5, "CD3_3": 0.01}, {}),
        (AXIS | {"CUNIT3": "m", "CRVAL3": 5e-7, "PC3_3": 1e-8, "CDELT3": 1.0}, {}),
        (without(AXIS, "CUNIT3") | {"WAT3_001": "wtype=linear units=Angstroms"}, {}),
        (without(AXIS, "CUNIT3"), {"INSTRUME": "GMOS-S"}),
    ],
)
def test_ways_to_write_one_axis(cards, primary):
    assert_allclose(open_cube(cube_hdus(SKY | cards, primary)).wavelength, WAVELENGTH)


@pytest.mark.parametrize(
    ("cards", "images", "message"),
    [
        ({"CUNIT3": "m"}, {}, "implausible"),
        ({"CUNIT3": "um"}, {}, "implausible"),
        ({"CRVAL3": 2.0, "CD3_3": 0.01}, {}, "implausible"),
        ({"CUNIT3": "nm", "INSTRUME": "MUSE"}, {}, "implausible"),
        ({"CUNIT3": "km/s"}, {}, "not a unit of length"),
        ({"CDELT3": 200.0}, {}, "by CD3_3, but 5000 to 7200 by CDELT3"),
        ({}, {"WAVE": WAVELENGTH + 100}, "by extension WAVE, but"),
        ({}, {"WAVE": WAVELENGTH[:7]}, "lists 7 wavelengths"),
        ({"CRPIX3": None}, {}, "Add CRPIX3"),
        ({"CD3_1": 0.5}, {}, "vary across"),
        ({"CTYPE3": "WAVE-LOG", "CRVAL3": 3.7, "CD3_3": 1e-4}, {}, "DC-FLAG"),
        ({"CTYPE3": "WAVE-XYZ"}, {}, "invalid"),
        ({"CD1_1": -0.2, "CD2_2": 0.2}, {}, "720 arcsec"),
    ],
)
def test_an_axis_that_cannot_be_right(cards, images, message):
    with pytest.raises(InputError, match=message):
        open_cube(cube_hdus(SKY | AXIS | cards, DATA=DATA, **images))


@pytest.mark.parametrize(
    ("cards", "given", "medium"),
    [
        ({"CTYPE3": "LINEAR"}, None, None),
        ({"CTYPE3": "Wavelength"}, None, None),
        ({"CTYPE3": "LINEAR", "INSTRUME": "MUSE"}, None, "air"),
        ({"CTYPE3": "WAVE", "INSTRUME": "MUSE"}, None, "vacuum"),
        ({"CTYPE3": "WAVE"}, "air", "air"),
    ],
)
def test_air_or_vacuum(cards, given, medium):
    cube = open_cube(cube_hdus(SKY | AXIS | cards), medium=given, wavelength_range=(0, 5500))
    assert stated_medium(cube.spectral_header) == medium


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        ("1e+16 erg / (Angstrom s cm2)", 1e-16),
        ("1e-20 erg/s/cm2/A", 1e-20),
        ("ergs/cm^2/sec/Ang", 1),
        ("10^{-17} ergs s^{-1} cm^{-2} AA^{-1} spaxel^{-1}", 1e-17),
        ("10**(-16) erg /s /cm**2 /angstrom /pixel", 1e-16),
        ("10**(-20)erg.s**(-1).cm**(-2).angstrom**(-1)", 1e-20),
        ("ERG/S/CM**2/ANGSTROM", 1),
        ("erg/s/cm2/AA x 1e-16", 1e-16),
        ("10^-17 ergs/s/cm^2/A/arcsec^2", 1e-17),
        ("W/m2/micron", 0.1),
    ],
)
def test_flux_units(text, scale):
    unit = open_cube(cube_hdus(SKY | AXIS | {"BUNIT": text})).unit
    assert parse_unit(unit).to(FLAM) == pytest.approx(scale, 1e-9, 0)


def test_a_surface_brightness_in_a_strange_unit():
    cube = open_cube(cube_hdus(SKY | AXIS | {"BUNIT": "data units/arcsec^2"}))
    assert cube.unit == "data units"
    assert_allclose(voxels(cube)[0], DATA * 0.2**2, rtol=1e-6)


def test_a_squared_unit_says_variance_whatever_the_name():
    hdus = cube_hdus(SKY | AXIS | {"BUNIT": "mJy"}, SCI=DATA, ERR=4 * ONES)
    assert_allclose(voxels(open_cube(hdus))[1], 16)
    hdus["ERR"].header["BUNIT"] = "mJy2"
    assert_allclose(voxels(open_cube(hdus))[1], 4)


def test_the_size_of_a_spaxel():
    offsets = {"CUNIT1": "arcsec", "CUNIT2": "mas", "CDELT1": -0.5, "CDELT2": 100.0}
    assert open_cube(cube_hdus(AXIS | offsets)).pixel_scale == pytest.approx((0.5, 0.1))
    assert open_cube(cube_hdus(AXIS), spaxel_size=50 * u.mas).pixel_scale == (0.05, 0.05)
    with pytest.raises(InputError, match=r"0\.2 x 0\.2"):
        open_cube(cube_hdus(), spaxel_size=0.3)


def test_observed_cubes(shared):
    folder = shared / "data/ifu"
    kmos = open_cube(folder / "kmos_gum43.fits.gz")
    assert kmos.parts == {"data": "018.DATA", "sigma": "018.NOISE"}
    assert kmos.wavelength[0] == pytest.approx(19250)
    assert open_cube(folder / "kcwi_sdss0958.fits").wavelength[0] == 4201
    assert parse_unit(open_cube(folder / "muse_nfm_mrk1044.fits").unit).is_equivalent(FLAM)
    assert open_cube(shared / "data/crowded/m2_sdss_ugriz.fits").wavelength[2] == 6166
    supplied = {}
    for key, value in (("wavelength_unit", "A"), ("spaxel_size", (1.014, 1.022))):
        with pytest.raises(InputError) as refusal:
            open_cube(folder / "gmos_ngc3081.fits", **supplied)
        assert refusal.value.key == key
        supplied[key] = value
    gmos = open_cube(folder / "gmos_ngc3081.fits", **supplied)
    assert gmos.wavelength[0] == 5627.89 and u.Unit(gmos.unit) == FLAM


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_a_compressed_cube_under_a_plain_name(tmp_path, pack):
    cube_hdus().writeto(path := tmp_path / "cube.fits")
    path.write_bytes(pack(path.read_bytes()))
    assert_allclose(voxels(open_cube(path))[0], DATA)
