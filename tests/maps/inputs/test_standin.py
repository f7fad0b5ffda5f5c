"""Images and partial maps that are separated on other pixels than their own."""

from functools import cache

import ducc0
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import skysieve
from skysieve.maps.model.emission import cmb as rj_per_cmb
from skysieve.maps.pixels import projection
from skysieve.maps.pixels.geometry import Sphere

GHZ = np.array([30.0, 100.0, 217.0, 353.0])
MIXING = np.c_[rj_per_cmb(GHZ), (GHZ / 100) ** -3.0]
COMPONENTS = ["cmb", "synchrotron"]


@cache
def draw(lmax):
    """[source, mode] in healpy's order, their multipoles, and the CMB's own spectrum."""
    sphere, rng = Sphere(8), np.random.default_rng(lmax)
    modes = sphere.modes(lmax)
    white = rng.normal(size=(2, len(modes.ell), 2)) @ [1, 1j] / np.sqrt(2)
    white = np.where(modes.count == 1, white.real * np.sqrt(2), white)
    sky = white * (modes.ell > 1) * [[80], [20]] / np.maximum(modes.ell, 1)
    native, ell = np.empty_like(sky), np.empty_like(modes.ell)
    native[:, modes.order], ell[modes.order] = sky, modes.ell
    return native, ell, modes.power(sky[0])


def sky_at(vectors, lmax, spin=0, fwhm=0.0):
    """[source, stokes, place]. With spin, pure E about the local meridian. `fwhm` is in degrees."""
    alm, ell, _ = draw(lmax)
    alm = alm * np.exp(-0.5 * ell * (ell + 1) * (np.radians(fwhm) / 2.3548) ** 2)
    job = {"spin": spin, "lmax": lmax, "loc": projection.angles(np.nan_to_num(vectors))}
    fields = [np.array([each, 0 * each][: 1 + spin // 2]) for each in alm]
    found = [ducc0.sht.synthesis_general(alm=each, epsilon=1e-6, **job) for each in fields]
    return np.where(np.isfinite(vectors[:, 0]), found, np.nan)


def make_wcs(code, shape, step, centre=(30, 0), degrees=0, crpix=None, flip=-1):
    wcs, (cos, sin) = WCS(naxis=2), (f(np.radians(degrees)) for f in (np.cos, np.sin))
    wcs.wcs.ctype, wcs.wcs.crval = [f"RA---{code}", f"DEC--{code}"], centre
    wcs.wcs.crpix = crpix or (np.array(shape[::-1]) + 1) / 2
    wcs.wcs.cd = step * np.array([[flip * cos, -sin], [flip * sin, cos]])
    return wcs


def separate_image(wcs, shape, lmax, /, spin=0, rms=1.0, beams=(0,) * 4, **options):
    vectors, rng = (
        projection.sky_vectors(wcs, projection.pixel_centres(shape)),
        np.random.default_rng(0),
    )
    skies = {fwhm: sky_at(vectors, lmax, spin, fwhm) for fwhm in {*beams}}
    channels = []
    for ghz, mix, fwhm in zip(GHZ, MIXING, beams, strict=True):
        values = rng.normal(np.tensordot(mix, skies[fwhm], 1), rms).reshape(-1, *shape)
        known = {"wcs": wcs, "noise_rms": f"{rms} uK_RJ", "beam": f"{fwhm} deg"}
        channels.append(skysieve.Channel(values, f"{ghz} GHz", "uK_RJ", **known))
    stokes = "QU" if spin else "I"
    result = skysieve.separate_maps(channels, COMPONENTS, stokes=stokes, threads=1, **options)
    return result, skies[max(beams)][0], channels


def over_truth(result, lmax, column="cmb"):
    """[band]: the power over that of this very sky, in the bands below its limit."""
    windows, true = result.power.windows[column], draw(lmax)[2]
    windows = next(iter(windows.values())) if isinstance(windows, dict) else windows
    count, below = min(windows.shape[-1], lmax + 1), result.power.table["ell_max"] < lmax
    return np.array(result.power.table[column])[below] / (windows[:, :count] @ true[:count])[below]


def pull_rms(result, truth):
    miss = result.maps["cmb"] - truth
    assert np.array_equal(np.isnan(miss), np.isnan(truth))
    return np.sqrt(np.nanmean((miss / result.errors["cmb"]) ** 2))


@pytest.mark.parametrize(
    ("code", "shape", "crpix"),
    [("CAR", (60, 120), None), ("CAR", (61, 121), (1, 31)), ("AIT", (56, 110), None)],
)
def test_a_whole_sky_image_gives_the_true_spectrum_and_map(code, shape, crpix):
    result, truth, _ = separate_image(make_wcs(code, shape, 3.0, crpix=crpix), shape, 30)
    assert result.trusted and result.grid.shape == shape
    assert over_truth(result, 30) == pytest.approx(1, abs=0.02)
    assert pull_rms(result, truth) == pytest.approx(1, abs=0.1)
    assert result.summary["quality"]["I"]["reduced_chi2"] == pytest.approx(1, abs=0.1)


def test_beams_are_matched_on_the_sphere_and_stored_filters_repeat_it(tmp_path):
    wcs, options = make_wcs("CAR", (60, 120), 3.0), {"output_beam": "12 deg"}
    result, truth, channels = separate_image(wcs, (60, 120), 40, beams=(12, 8, 7, 7), **options)
    assert pull_rms(result, truth) == pytest.approx(1, abs=0.3)
    again = skysieve.apply_filters(result.write(tmp_path / "a", report=False), channels)
    assert again.maps["cmb"] == pytest.approx(result.maps["cmb"], abs=1e-3)


@pytest.mark.parametrize(
    "place",
    [
        {"code": "ZEA", "centre": (30, -70), "degrees": 30},
        {"code": "ZEA", "centre": (30, -88), "flip": 1},
        {"code": "CAR", "crpix": (32.5, 170)},
    ],
)
def test_pure_e_stays_pure_on_any_image(place):
    wcs = make_wcs(shape=(64, 64), step=0.35, **place)
    result, truth, _ = separate_image(wcs, (64, 64), 200, spin=2, rms=0.05, lmax=200)
    assert np.median(result.power.table["cmb_bb"] / result.power.table["cmb_ee"]) < 0.003
    # The map comes back about the meridian, but for a constant along the image's axes.
    miss = np.hypot(*(result.maps["cmb"] - truth))
    assert miss.std() < 0.15 and miss.mean() < 4 * result.errors["cmb"].mean()


def test_a_small_partial_map_keeps_its_own_pixels(tmp_path):
    sphere, rng = Sphere(4096), np.random.default_rng(1)
    spans = sphere.base.query_disc(np.array([0.5, 0.0]), np.radians(0.4))
    pixels = np.concatenate([np.arange(*span) for span in spans])
    sources = rng.normal(0, [[80], [5]], (2, len(pixels)))
    cards = {"PIXTYPE": "HEALPIX", "ORDERING": "NESTED", "NSIDE": 4096, "COORDSYS": "G"}
    channels = []
    for ghz, mix in zip(GHZ, MIXING, strict=True):
        rows = {"PIXEL": sphere.base.ring2nest(pixels), "T": rng.normal(mix @ sources, 1)}
        table = Table(rows | {"T_RMS": np.ones(len(pixels))}, meta=cards)
        table[rng.permutation(len(pixels))].write(path := tmp_path / f"{ghz:g}.fits")
        channels.append(skysieve.Channel(path, f"{ghz} GHz", "uK_RJ"))
    mask = np.ones(12 * 4**2)
    result = skysieve.separate_maps(channels, COMPONENTS, mask=mask)
    result.write(tmp_path / "out", report=False)
    assert result.trusted
    written = fits.getdata(tmp_path / "out/cmb.fits")
    assert np.array_equal(written["PIXEL"], pixels)
    level = result.summary["quality"]["I"]["cmb_level_error"]
    noise = np.sqrt(np.mean(written["ERROR"] ** 2) - level**2)
    assert np.std(written["CMB"] - sources[0]) == pytest.approx(noise, rel=0.1)
    stored = skysieve.read_result(tmp_path / "out")
    assert stored.grid == result.grid and np.array_equal(stored.maps["cmb"], result.maps["cmb"])
