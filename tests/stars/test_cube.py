import gzip
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import InverseVariance, NDData, StdDevUncertainty, VarianceUncertainty
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal
from star_samples import AXIS, DATA, GRIDS, SKY, assert_conforms, cube_hdus

from skysieve.core.errors import InputError
from skysieve.stars.inputs.cube import open_cube
from skysieve.stars.inputs.describe import describe_cube
from skysieve.stars.inputs.wavelengths import wavelength_table
from skysieve.stars.outputs.cube_writer import CubeWriter

WAVELENGTH = 5000 + 100 * np.arange(12)
ONES = np.ones_like(DATA)


@pytest.fixture
def saved(tmp_path):
    def save(hdus, name="cube.fits"):
        hdus.writeto(tmp_path / name)
        return tmp_path / name

    return save


def everything(cube):
    data, variance = cube.read(0, cube.shape[0])
    assert data.dtype == np.float32
    return data.astype(float) * cube.scale, variance.astype(float) * cube.scale**2


def flags(dtype, *bits):
    values = np.zeros(DATA.shape, dtype)
    values[0, 0, : len(bits)] = bits
    return values


@pytest.mark.parametrize("form", ["plain", "gzip", "memory", "float64", "tiled", "reversed"])
def test_every_way_of_storing_gives_the_same_voxels(saved, form):
    hdus = cube_hdus()
    if form == "float64":
        hdus[1].data = DATA.astype(float)
    if form == "tiled":
        hdus[1] = fits.CompImageHDU(DATA, hdus[1].header, "DATA", "GZIP_1", quantize_level=0)
    if form == "reversed":
        hdus[1].data = DATA[::-1]
        hdus[1].header.update(CRVAL3=6100.0, CD3_3=-100.0)
    cube = open_cube(hdus if form == "memory" else saved(hdus, "c.fits" + ".gz" * (form == "gzip")))
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda start: cube.read(start, start + 5)[0], (0, 5, 10)))
    assert_array_equal(np.concatenate(parts) * cube.scale, DATA)
    assert_allclose(cube.wavelength, WAVELENGTH)
    assert cube.pixel_scale == pytest.approx((0.2, 0.2))


def test_nan_zero_and_negative_variances_and_flags_all_mask_their_voxel():
    data, variance = DATA.copy(), ONES.copy()
    data[0, 0, 1], variance[0, 0, 2:6] = np.inf, (0, -1, np.nan, np.inf)
    data[3] = np.nan
    read, _ = everything(open_cube(cube_hdus(DATA=data, STAT=variance, DQ=flags("u1", 1))))
    assert np.isnan(read[0, 0, :6]).all() and np.isnan(read[3]).all()
    assert np.isnan(read).sum() == 6 + 35
    assert data[0, 0, 0] == DATA[0, 0, 0]


@pytest.mark.parametrize("factor", [1e-20, 1e25])
def test_extreme_units_survive_single_precision(factor):
    data, variance = everything(open_cube(cube_hdus(DATA=DATA * factor, ERR=2 * ONES * factor)))
    assert_allclose(data, DATA.astype(float) * factor, rtol=1e-6)
    assert_allclose(variance, 4 * factor**2, rtol=1e-6)


def test_the_noise_that_is_read_does_not_depend_on_the_unit():
    for factor in np.geomspace(1e-6, 1e6, 7):
        stated = open_cube(cube_hdus(DATA=DATA * factor, IVAR=ONES / factor**2)).read(0, 1)[1]
        measured = open_cube(cube_hdus(DATA=(DATA + 1e3) * factor)).read(0, 12)[0]
        assert 4 < stated.mean() ** 0.5 < 9 and 4 < measured.std() < 9


def test_padding_and_planes_of_zeros_are_no_data():
    data = DATA.copy()
    data[:, 0], data[4], data[6, 2, 2] = 0, 0, 0
    expected = np.zeros(DATA.shape, bool)
    expected[4] = True
    assert_array_equal(
        np.isnan(everything(open_cube(cube_hdus(DATA=data, STAT=ONES)))[0]), expected
    )
    expected[:, 0] = True
    assert_array_equal(np.isnan(open_cube(cube_hdus(DATA=data)).read(0, 12)[0]), expected)


def test_kcwi(saved):
    cards = SKY | AXIS | {"CTYPE3": "WAVE", "CD1_1": -0.68 / 3600, "BUNIT": "FLAM16"}
    hdus = cube_hdus({}, UNCERT=2 * ONES, MASK=flags("u1", 1), FLAGS=flags("u1", 0, 4))
    cards |= {"XPOSURE": 300, "VCORRTYP": "heliocentric", "DATE-BEG": "2020-01-01T12:00:00"}
    hdus[0] = fits.PrimaryHDU(DATA, fits.Header(cards))
    hdus.update_extend()
    cube = open_cube(saved(hdus))
    data, variance = everything(cube)
    assert np.isnan(data).sum() == 2 and (variance == 4).all()
    assert cube.pixel_scale == pytest.approx((0.68, 0.2))
    assert u.Unit(cube.unit.replace("/s/cm**2/", "/(s cm2 ") + ")").scale == pytest.approx(1e-16)
    assert cube.observation_header["SPECSYS"] == "HELIOCEN"
    assert cube.observation_header["EXPTIME"] == 300
    assert cube.epoch == pytest.approx(2020, abs=0.01)
    assert cube.spectral_header["CTYPE1"] == "WAVE"


@pytest.mark.parametrize("tabulated", [False, True])
def test_nirspec(saved, tabulated):
    cards = SKY | {"BUNIT": "MJy/sr", "CTYPE3": "WAVE", "CUNIT3": "um", "CRPIX3": 1.0}
    cards |= {"CRVAL3": 0.5, "CDELT3": 0.01, "PC3_3": 1.0}
    dq = flags("u4", 1, 513, 4)
    hdus = cube_hdus(cards, {"TELESCOP": "JWST"}, SCI=DATA, ERR=2 * ONES, DQ=dq, WMAP=ONES)
    wavelength = GRIDS["table"][:12] if tabulated else WAVELENGTH
    if tabulated:
        hdus[1].header.update(CTYPE3="WAVE-TAB", PS3_0="WCS-TAB", PS3_1="wavelength")
        hdus.append(wavelength_table(wavelength / 1e4))
    cube = open_cube(saved(hdus))
    data, variance = everything(cube)
    jansky = (u.MJy / u.sr * (0.2 * u.arcsec) ** 2).to_value(u.Jy)
    assert cube.unit == "Jy" and np.isnan(data).sum() == 2
    assert_allclose(data[1:], DATA[1:] * jansky, rtol=1e-6)
    assert_allclose(variance, 4 * jansky**2, rtol=1e-6)
    assert_allclose(cube.wavelength, wavelength)


def test_manga(saved):
    cards = SKY | AXIS | {"CTYPE3": "WAVE-LOG", "BUNIT": "1E-17 erg/s/cm^2/Ang/spaxel"}
    images = {"FLUX": DATA, "IVAR": ONES / 4, "MASK": flags("i4", 1024, 8)}
    hdus = cube_hdus(cards, {"INSTRUME": "MaNGA"}, **images)
    assert_allclose(open_cube(hdus).wavelength, 5000 * np.exp(np.arange(12) / 50))
    hdus[1].header["CD3_3"] = 5000 * np.log(1.4) / 59
    hdus.append(fits.ImageHDU(GRIDS["log"][:12], name="WAVE"))
    cube = open_cube(saved(hdus))
    data, variance = everything(cube)
    assert np.isnan(data).sum() == 1 and (variance == 4).all()
    assert_allclose(cube.wavelength, GRIDS["log"][:12])
    assert cube.spectral_header["CTYPE1"] == "WAVE-LOG" and "spaxel" not in cube.unit


def test_named_extensions():
    hdus = cube_hdus(A=ONES, B=DATA, NOISE=3 * ONES, BAD=flags("u1", 1)[0])
    data, variance = everything(open_cube(hdus, extensions="b, noise:sigma, 4"))
    assert np.isnan(data[:, 0, 0]).all() and (variance == 9).all()
    assert not open_cube(hdus, extensions=["B"]).has_variance
    for extensions, message in [
        (None, "several cubes"),
        ("B,A", "A:sigma"),
        ("B,NOIZE", "Did you mean 'NOISE'"),
        ("B,NOISE:sigam", "Did you mean 'sigma'"),
        ("BAD", "not a cube"),
        ("B,BAD:sigma", "has shape"),
    ]:
        with pytest.raises(InputError, match=message):
            open_cube(hdus, extensions=extensions)


@pytest.mark.parametrize(
    "noise",
    [
        StdDevUncertainty(2000 * ONES, unit="mJy"),
        VarianceUncertainty(4 * ONES),
        InverseVariance(ONES / 4),
    ],
)
def test_nddata(noise):
    wcs, meta = WCS(fits.Header(SKY | AXIS)), {"exptime": 5.0, "notes": [1], "OBJECT": "ω Cen"}
    cube = open_cube(NDData(DATA, noise, flags(bool, True), wcs, meta, "Jy"))
    data, variance = everything(cube)
    assert np.isnan(data).sum() == 1 and cube.unit == "Jy"
    assert_allclose(variance, 4)
    assert_allclose(cube.wavelength, WAVELENGTH)
    assert cube.pixel_scale == pytest.approx((0.2, 0.2))
    assert cube.observation_header["EXPTIME"] == 5


def test_range_and_region(saved):
    inside = np.zeros((5, 7), np.uint8)
    inside[1:3, 2:6] = 1
    for region in (inside, inside > 0, "2:6,1:3", saved(fits.PrimaryHDU(inside))):
        cube = open_cube(cube_hdus(), wavelength_range=(520 * u.nm, 5450), region=region)
        assert_array_equal(everything(cube)[0], np.where(inside, DATA[2:5], np.nan))
    assert cube.spectral_header["CRVAL1"] == 5200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": np.zeros((5, 7))}, "empty"),
        ({"region": np.ones((7, 5))}, "shape"),
        ({"region": "nowhere.fits"}, "no such file"),
        ({"wavelength_range": (500, 600)}, "no plane.*5000 to 6100"),
        ({"wavelength_range": (1 * u.s, 2)}, "not a range"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        open_cube(cube_hdus(), **options)


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        (SKY, "no wavelength axis"),
        (SKY | AXIS | {"CUNIT3": ""}, "no unit.*--wavelength-unit"),
        (SKY | AXIS | {"CTYPE3": "FREQ"}, "not a wavelength"),
        (SKY | AXIS | {"CD3_3": 0.0}, "ordered"),
        (SKY | AXIS | {"CTYPE2": "RA---TAN"}, "WCS"),
        (AXIS | {"CTYPE1": "RA---TAN"}, "incomplete"),
        (AXIS | {"BUNIT": "MJy/sr"}, "surface brightness"),
    ],
)
def test_bad_headers(cards, message):
    with pytest.raises(InputError, match=message):
        open_cube(cube_hdus(cards))


def test_bad_files(saved, tmp_path):
    whole = saved(cube_hdus()).read_bytes()
    for name, content, message in [
        ("cut.fits", whole[:-2000], "truncated"),
        ("cut.fits.gz", gzip.compress(whole)[:-40], "truncated"),
        ("inner.fits.gz", gzip.compress(whole[:-2000]), "inner.fits.gz.*truncated"),
        ("text.fits", b"id,ra,dec", "not a FITS file"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=message):
            open_cube(tmp_path / name)
    with pytest.raises(InputError, match="no three-dimensional"):
        open_cube(cube_hdus(DATA=DATA[0]))
    with pytest.raises(InputError, match="NDData"):
        open_cube(DATA)


@pytest.mark.parametrize("shape", [(2, 5000, 5000), (300_000, 2, 2)])
def test_size_is_refused_before_allocating(shape):
    with pytest.raises(InputError, match="limit"):
        open_cube(cube_hdus(DATA=np.broadcast_to(np.float32(1), shape)))


def test_a_large_cube_is_streamed(saved):
    path = saved(cube_hdus(DATA=np.ones((1000, 64, 64), np.float32)))
    tracemalloc.start()
    cube = open_cube(path)
    total = sum(cube.read(start, start + 20)[0].sum() for start in range(0, 1000, 20))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 1000 * 64 * 64 and peak < path.stat().st_size / 8


def test_fsf_keywords_give_a_hint():
    cards = {"FSFMODE": 2, "FSFLB1": 5000, "FSFLB2": 6000, "FSF00FNC": 2, "FSF00BNC": 1}
    cards |= {"FSF00F00": -0.2, "FSF00F01": 0.7, "FSF00B00": 2.8}
    hint = open_cube(cube_hdus(primary=cards), wavelength_range=(5000, 6000)).psf_hint
    assert_allclose(hint.fwhm[[0, 5, -1]], [0.8, 0.7, 0.6])
    assert_allclose(hint.beta, 2.8)
    assert open_cube(cube_hdus(primary=cards | {"FSF00FNC": 3})).psf_hint is None
    old = {"FSFMODE": "MOFFAT1", "FSF99BET": 2.8, "FSF99FWA": 0.9, "FSF99FWB": -4e-5}
    assert open_cube(cube_hdus(primary=old)).psf_hint.fwhm[0] == pytest.approx(0.7)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("cards", [SKY, {}])
def test_a_written_cube_opens_as_the_same(tmp_path, grid, cards):
    hdus = cube_hdus(cards, {"OBJECT": "long " * 30})
    hdus.append(fits.ImageHDU(GRIDS[grid][:12], name="WAVE"))
    cube = open_cube(hdus)
    with CubeWriter(tmp_path / "model.fits", cube) as writer:
        writer.write(7, DATA[7:])
        writer.write(0, DATA[:7])
    again = open_cube(tmp_path / "model.fits")
    assert_array_equal(again.read(0, 12)[0] * again.scale, DATA)
    assert_allclose(again.wavelength, cube.wavelength)
    assert again.wcs is cube.wcs or again.wcs.to_header() == cube.wcs.to_header()
    assert_conforms(tmp_path / "model.fits")


def test_a_real_muse_cube(shared):
    path = shared / "data/muse/abell478.fits"
    assert_array_equal(everything(open_cube(path))[1][3], fits.getdata(path, "STAT")[3])
    lines = describe_cube(path)
    assert lines["wavelengths"] == "4749.89 to 5998.64 Angstrom in air, steps of 1.25"
    assert lines["SPECSYS"] == "BARYCENT" and lines["EXPTIME"] == "900.0"
