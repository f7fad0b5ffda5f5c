import gzip

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.nddata import NDData, StdDevUncertainty
from astropy.wcs import WCS
from map_files import NSIDE, SIZE, healpix, image, noise, read_one
from optional import healpy as hp

from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.maps.model.emission import Bandpass

SKY, RMS = noise(), np.exp(0.2 * noise(seed=1))
RJ_PER_CMB = Bandpass(100).rj_per_cmb


def assert_close(found, expected):
    np.testing.assert_allclose(np.squeeze(found), expected, rtol=2e-6)


@pytest.mark.parametrize("nest", [False, True])
@pytest.mark.parametrize(("wide", "dtype"), [(True, np.float32), (False, np.float64)])
def test_orderings_and_layouts_over_several_chunks(tmp_path, nest, wide, dtype):
    sky = noise(12 * 256**2)
    path = healpix(tmp_path / "a.fits", {"T": sky}, nest=nest, wide=wide, dtype=dtype)
    np.testing.assert_array_equal(read_one(path).values[0], sky)


@pytest.mark.parametrize(
    ("unit", "size"),
    [("K_CMB", 1e6 * RJ_PER_CMB), ("mK_RJ", 1e3), ("MJy/sr", 3254.8286), ("Jy/sr", 3.2548286e-3)],
)
def test_the_same_sky_in_any_unit(tmp_path, unit, size):
    columns = {"I_STOKES": SKY / size, "II_COV": (RMS / size) ** 2}
    channel = read_one(healpix(tmp_path / "a.fits", columns, [unit, f"({unit})^2"]))
    assert_close(channel.values, SKY)
    assert_close(channel.variance, RMS**2)


def test_a_given_unit_wins_over_the_header_for_map_and_variance(tmp_path):
    path = healpix(tmp_path / "a.fits", {"I": SKY, "II_COV": RMS**2}, ["K_CMB", "Kcmb^2"])
    assert_close(read_one(path, unit="uK_RJ").variance, RMS**2)


def test_bad_values_and_variances_have_no_weight(tmp_path):
    sky, variance = SKY.copy(), RMS**2
    sky[:3] = np.nan, hp.UNSEEN, np.inf
    variance[3:8] = 0, -1, np.nan, hp.UNSEEN, np.inf
    channel = read_one(healpix(tmp_path / "a.fits", {"I": sky, "II_COV": variance}))
    assert np.flatnonzero(np.isnan(channel.values)).tolist() == list(range(8))
    assert np.flatnonzero(np.isinf(channel.variance)).tolist() == list(range(8))


@pytest.mark.parametrize("nest", [False, True])
def test_partial_sky(tmp_path, nest):
    sky = np.where(np.arange(SIZE) % 3, SKY, hp.UNSEEN)
    stored = hp.reorder(sky, r2n=True) if nest else sky
    hp.write_map(tmp_path / "a.fits", stored, nest, np.float32, partial=True)
    fits.setval(tmp_path / "a.fits", "NSIDE", value=str(NSIDE), ext=1)
    assert_close(
        read_one(tmp_path / "a.fits", unit="uK_RJ").values, np.where(sky < -1e9, np.nan, SKY)
    )


def test_gzip_and_open_files(tmp_path):
    path = healpix(tmp_path / "a.fits", {"T": SKY}, nest=True)
    (tmp_path / "a.fits.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert_close(read_one(tmp_path / "a.fits.gz").values, SKY)
    with fits.open(path) as hdus:
        assert_close(read_one(hdus).values, SKY)
        hdus[1].data["T"] *= 2
        assert_close(read_one(hdus[1]).values, 2 * SKY)


def test_every_description_of_the_noise(tmp_path):
    path = healpix(tmp_path / "a.fits", {"T": SKY})
    maps = {
        "noise_rms_map": (RMS / 1e3, "mK_RJ"),
        "noise_variance_map": (RMS**2, ""),
        "noise_inverse_variance_map": (1e12 * RJ_PER_CMB**2 / RMS**2, "K_CMB^-2"),
        "hits_map": (9 / RMS**2, "counts"),
    }
    for key, (values, unit) in maps.items():
        given = {key: healpix(tmp_path / "n.fits", {"T": values}, unit, nest=True)}
        given |= {"sigma0": "3 uK_RJ"} if key == "hits_map" else {}
        assert_close(read_one(path, **given).variance, RMS**2)
    depth = f"{2 * hp.nside2resol(NSIDE, arcmin=True)} uK arcmin"
    assert_close(read_one(path, noise_rms=depth).variance, 4)
    assert read_one(path).variance is None


def test_noise_columns_that_outlived_a_smoothing_are_not_used(tmp_path):
    columns, journal = {"I": hp.smoothing(SKY, fwhm=0.5), "II_COV": RMS**2}, Journal()
    path = healpix(tmp_path / "a.fits", columns)
    assert read_one(path, journal=journal).variance is None
    assert "smoother" in journal.warnings[0]
    assert read_one(path, noise_beam="0.5 rad").variance is not None


def test_polarisation_columns_conventions_and_splits(tmp_path):
    i, q, iau = noise(3, SIZE)
    q[5] = np.nan
    columns = {"I_STOKES": i, "Q_STOKES": q, "U_STOKES": iau, "HITS": RMS}
    columns |= {f"{pair}_COV": RMS * k / 9 for k, pair in enumerate(["II", "IQ", "QQ", "UU"], 1)}
    path = healpix(tmp_path / "a.fits", columns, POLCCONV="IAU")
    channel = read_one(path, "IQU", splits=(path, path))
    assert_close(channel.values, [i, q, -iau + 0 * q])
    assert_close(channel.splits[1], channel.values)
    assert_close(channel.variance[:, 0], RMS[0] * np.array([1, 3, 4]) / 9)
    assert_close(read_one(path, "QU", polarisation_convention="cosmo").values[1], iau + 0 * q)
    assert_close(read_one(f"{path}[hits]").values, RMS)
    assert_close(read_one(path, columns="u_stokes").values, iau)


def test_car_images_with_inverse_variance(tmp_path):
    sky, cards = noise(3, 20, 30), {"CRPIX2": 10.5 - 600, "POLCCONV": "IAU"}
    path = image(tmp_path / "a.fits", sky, "uK_RJ", "CAR", **cards)
    weight = image(tmp_path / "w.fits", np.full((20, 30), 4.0), "", "CAR", **cards)
    channel = read_one(path, "QU", noise_inverse_variance_map=weight)
    assert_close(channel.values, [sky[1].ravel(), -sky[2].ravel()])
    assert_close(channel.variance, np.full((2, 600), 0.25))
    np.testing.assert_allclose(np.degrees(channel.grid.pixel_size), [0.1, 0.05], rtol=1e-5)
    assert (channel.grid.frame, channel.grid.east_left) == ("C", True)
    assert not read_one(image(path, sky, CDELT1=0.1)).grid.east_left


def test_arrays_are_neither_copied_nor_changed():
    sky, rms = SKY.copy(), RMS.copy()
    assert np.shares_memory(read_one(sky, unit="uK_RJ").values, sky)
    rms[4] = 0
    assert np.isnan(read_one(sky, unit="uK_RJ", noise_rms_map=rms).values[0, 4])
    np.testing.assert_array_equal([sky, rms], [SKY, np.where(rms, RMS, 0)])
    assert sky.flags.writeable


def test_quantities_byte_orders_and_masked_arrays():
    assert_close(read_one(SKY * u.mK, unit="K_RJ").values, 1e3 * SKY)
    assert_close(read_one(SKY.astype(">f8") * u.MJy / u.sr).values, 3254.8286 * SKY)
    nested = np.ma.masked_greater(hp.reorder(SKY, r2n=True), 1)
    found = read_one(nested, unit="uK_RJ", ordering="nested")
    assert_close(found.values, np.where(SKY > 1, np.nan, SKY))


def test_nddata(tmp_path):
    sky = noise(16, 16)
    wcs = WCS(fits.getheader(image(tmp_path / "a.fits", sky)))
    given = NDData(sky, StdDevUncertainty(np.full(sky.shape, 0.5)), sky > 2, wcs, unit="mK")
    channel = read_one(given, unit="mK_RJ")
    assert_close(channel.values, np.where(sky > 2, np.nan, 1e3 * sky).ravel())
    assert_close(channel.variance, np.where(sky > 2, np.inf, 500**2).ravel())
    assert channel.grid.pixel_size[0] == pytest.approx(np.radians(0.1))


@pytest.mark.parametrize(
    ("unit", "keys", "cause"),
    [
        ("", {}, "has no unit"),
        ("mK", {}, "CMB or Rayleigh-Jeans"),
        ("Jy/beam", {}, "not understood"),
        ("uK_RJ", {"frequency": None}, "frequency is not known"),
        ("uK_RJ", {"frequency": "30 Hz"}, "Check its unit"),
        ("uK_RJ", {"hdu": 0}, "no map in HDU 0"),
        ("uK_RJ", {"columns": "Q"}, "no column 'Q'"),
        ("uK_RJ", {"noise_rms": "0 uK_RJ"}, "not positive"),
        ("uK_RJ", {"noise_rms": 3}, "missing or unclear"),
        ("uK_RJ", {"noise_rms": "3 uK", "noise_rms_map": RMS}, "both"),
        ("uK_RJ", {"noise_rms_map": RMS[:48]}, "nside 2"),
        ("uK_RJ", {"noise_rms_map": 0 * RMS}, "no pixel"),
        ("uK_RJ", {"hits_map": RMS}, "sigma0"),
        ("uK_RJ", {"frame": "supergalactic"}, "frame"),
        ("uK_RJ", {"stokes": "QU"}, "no map holds Q and U"),
    ],
)
def test_bad_channels_are_refused(tmp_path, unit, keys, cause):
    with pytest.raises(InputError, match=cause):
        read_one(healpix(tmp_path / "a.fits", {"T": SKY}, unit), **keys)


def test_bad_files_are_refused(tmp_path):
    path = healpix(tmp_path / "a.fits", {"T": SKY})
    content = path.read_bytes()
    cases = {
        content[:6000]: "truncated",
        b"not a map": "not a FITS file",
        content.replace(b"ORDERING", b"ORDERXXX"): "no ORDERING",
        content.replace(
            b"NSIDE   =                    8", b"NSIDE   =                    4"
        ): "NSIDE",
    }
    for broken, cause in cases.items():
        path.write_bytes(broken)
        with pytest.raises(InputError, match=f"a.fits: .*{cause}"):
            read_one(path)
    fits.writeto(path, noise(16, 16), overwrite=True)
    with pytest.raises(InputError, match="no celestial WCS"):
        read_one(path, unit="uK_RJ")
    assert read_one(path, unit="uK_RJ", pixel_size="2 arcmin").grid.shape == (16, 16)


def test_a_huge_nside_is_refused_before_allocating(tmp_path):
    hp.write_map(tmp_path / "a.fits", SKY, dtype=np.float32, partial=True)
    fits.setval(tmp_path / "a.fits", "NSIDE", value=2**20, ext=1)
    with pytest.raises(InputError, match="limit is 8,192"):
        read_one(tmp_path / "a.fits")
