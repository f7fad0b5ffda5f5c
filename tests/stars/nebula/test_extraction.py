"""Extractions with a nebula whose filaments are as fine as the stars, or with line emitters."""

from functools import cache

import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose
from scipy import ndimage, signal
from star_fields import cube_of, extracted, field_with, pulls, rms, run, voxels_of

from skysieve.stars.model.flags import PlaneFlag, StarFlag
from skysieve.stars.nebula import separation
from skysieve.stars.planes.calibration import neighbour_products, plane_correlation
from skysieve.stars.simulate.optics import spaxels

FIELD = field_with(size=56, planes=96, stars=45, wavelength_range=(6505.0, 6623.75), emitters=0.3)
WAVELENGTH, SIZE = FIELD.wavelength, FIELD.settings.size
ALPHA = np.abs(WAVELENGTH - 6562.8) < 3.2


def line(centre):
    return np.exp(-0.5 * ((WAVELENGTH[:, None, None] - centre) / 1.2) ** 2)


def point(x, y):
    light = FIELD.optics.images(6563.0, np.array([[x, y]]), spaxels((SIZE, SIZE)))
    return light.reshape(SIZE, SIZE)


def observed(light, rng):
    data, variance = voxels_of(FIELD)
    data += light + np.sqrt(0.3 * light) * rng.standard_normal(light.shape)
    return data, variance + np.float32(0.3 * light)


@cache
def gas():
    """Lognormal clouds with a continuum, whose velocity and [N II] vary."""
    rng = np.random.default_rng(5)

    def clouds(slope):
        frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(2 * SIZE)] * 2)) + 0.01
        field = np.fft.ifft2(np.fft.fft2(rng.normal(size=frequency.shape)) * frequency**slope).real
        return ((field - field.mean()) / field.std())[:SIZE, :SIZE]

    shift, ratio = 0.3 * clouds(-2), 0.2 * np.exp(0.2 * clouds(-2))
    spectrum = line(6562.8 + shift) + ratio * (line(6583.5 + shift) + line(6548 + shift) / 3) + 2e-3
    sky = np.pad(
        4000 * np.exp(0.5 * clouds(-1.5)) * spectrum, [(0, 0), (13, 13), (13, 13)], "reflect"
    )
    return signal.fftconvolve(sky, point(28, 28)[None, 15:42, 15:42], "valid", axes=(1, 2))


@cache
def nebula():
    """With a ragged edge, dead voxels and cosmic rays."""
    rng = np.random.default_rng(6)
    data, variance = observed(gas(), rng)
    luck, (y, x) = rng.random(data.shape), np.indices(data.shape[1:])
    data += np.where(luck < 1e-4, 200 * np.sqrt(variance), 0)
    data[(luck > 0.995) | (x + 0.2 * y < 6)] = np.nan
    return cube_of(FIELD, data, variance)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("nebula")


@pytest.fixture(scope="module")
def spectra(folder):
    return run(nebula(), FIELD.catalog, folder=folder)


def line_errors(spectra, planes):
    """Each star's miss in a line's flux, and the error that adding in quadrature gives."""
    rows = (spectra.stars["id"] > 0) & (spectra.stars["members"] == 1)
    miss = (spectra.flux[rows] - FIELD.flux[spectra.stars["id"][rows] - 1])[:, planes].sum(axis=1)
    return miss, np.sqrt(np.sum(spectra.error[rows][:, planes] ** 2, axis=1))


def test_errors_cover_the_gas_under_the_stars_and_dq_says_where(spectra):
    assert spectra.summary["trusted"]
    assert not np.any(spectra.stars["flags"] & StarFlag.FOUND)
    nebular = np.asarray(spectra.calibration["nebular"])
    assert nebular[ALPHA].all()
    assert not nebular[WAVELENGTH > 6600].any()
    for planes in (ALPHA, np.abs(WAVELENGTH - 6583.5) < 3.2):
        assert 0.7 < rms(np.divide(*line_errors(spectra, planes))) < 1.35
    assert rms(pulls(FIELD, spectra)[:, ~nebular]) == pytest.approx(1, abs=0.1)
    marked = spectra.dq & PlaneFlag.NEBULA.value > 0
    assert marked[:, np.abs(WAVELENGTH - 6562.8).argmin()].mean() > 0.9
    assert not marked[:, ~nebular].any()


def test_the_starless_cube_is_the_gas_and_the_sky(spectra, folder):
    with fits.open(folder / "starless.fits", checksum=True) as hdus:
        starless, variance = hdus["DATA"].data.astype(float), hdus["STAT"].data
        data, stated = nebula()["DATA"].data, nebula()["STAT"].data
        assert np.array_equal(np.isnan(starless), np.isnan(data))
        assert_allclose(variance, np.where(np.isnan(data), np.nan, stated), rtol=1e-5)
    miss = (starless - gas()) / np.sqrt(stated)
    miss = np.where(miss < 50, miss, np.nan)  # the cosmic rays stay
    assert rms(miss[WAVELENGTH > 6600]) < 1.2
    live = np.isfinite(miss[ALPHA])
    assert starless[ALPHA][live].sum() / gas()[ALPHA][live].sum() == pytest.approx(1, abs=0.01)


def test_patches_lose_little_beside_one_solution_for_the_whole_field(spectra, monkeypatch):
    assert len(separation._strips(SIZE, 3.6)) > 1
    monkeypatch.setattr(separation, "_INNER", 100)
    whole, stated = line_errors(run(nebula(), FIELD.catalog), ALPHA)
    miss, error = line_errors(spectra, ALPHA)
    assert rms((miss - whole) / stated) < 0.8
    assert np.median(error / stated) < 1.1


def test_sources_with_one_line_get_spectra_but_a_cloud_does_not():
    y, x = np.indices((SIZE, SIZE))
    room = np.min(
        np.hypot(x[..., None] - FIELD.stars["x"], y[..., None] - FIELD.stars["y"]), axis=2
    )
    places = []
    for _ in range(3):
        row, column = np.unravel_index(np.argmax(room[5:-5, 5:-5]), (SIZE - 10,) * 2)
        places.append((column + 5.2, row + 4.7))
        room[np.hypot(x - column - 5, y - row - 5) < 12] = 0
    cloud = ndimage.gaussian_filter(point(*places[2]), 2)
    light = line(6530) * (20_000 * point(*places[0]) + 1200 * point(*places[1]))
    cube = cube_of(FIELD, *observed(light + 20_000 * line(6600) * cloud, np.random.default_rng(7)))
    spectra = run(cube, FIELD.catalog)
    rows = np.flatnonzero(spectra.stars["flags"] & StarFlag.LINES_ONLY)
    assert_allclose(np.c_[spectra.stars["x"], spectra.stars["y"]][rows], places[:2], atol=0.6)
    truth = np.outer([20_000, 1200], line(6530))
    assert rms((spectra.flux[rows] - truth) / spectra.error[rows]) < 1.25


def test_a_clean_field_has_no_nebula_no_emitters_and_independent_planes():
    spectra = extracted()
    assert not spectra.calibration["nebular"].any()
    assert not np.any(spectra.stars["flags"] & StarFlag.LINES_ONLY)
    assert spectra.summary["quality"]["plane_correlation"] == pytest.approx(0, abs=0.02)


def test_the_correlation_between_planes_is_measured_beside_light_that_no_model_holds():
    rng = np.random.default_rng(8)
    noise = ndimage.correlate1d(rng.normal(size=(50, 50, 96)), [1, 0.2], mode="wrap")
    noise += 0.7 * rng.normal(size=(50, 50, 1))
    noise[..., 40:45] = 0
    products = np.vstack([neighbour_products(chunk) for chunk in np.dsplit(noise, 3)])
    assert_allclose(plane_correlation(products), 0.2 / 1.04, atol=0.03)


def test_a_cube_that_is_nearly_all_line_is_not_trusted():
    summary = run(nebula(), FIELD.catalog, wavelength_range=(6553, 6573), psf="moffat").summary
    assert not summary["trusted"]
    assert "too few planes of continuum" in str(summary)
