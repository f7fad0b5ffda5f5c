"""A whole extraction: its accuracy, what it must not depend on, and its settings."""

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from star_fields import assert_honest, cube_of, extracted, field_with, pulls, rms, run, voxels_of

from skysieve.core.errors import InputError
from skysieve.stars.fit import descent
from skysieve.stars.model.flags import PlaneFlag, StarFlag
from skysieve.stars.settings import StarSettings
from skysieve.stars.solver import problem


def assert_same(spectra, expected, factor=1.0, within=1e-3):
    assert np.array_equal(spectra.stars["id"], expected.stars["id"])
    assert np.nanmax(np.abs(spectra.flux / factor - expected.flux) / expected.error) < within
    np.testing.assert_allclose(spectra.error / factor, expected.error, rtol=within)


def test_fluxes_and_errors_are_those_of_the_oracle():
    field, spectra, planes = field_with(), extracted(), np.arange(0, 64, 9)
    # A star beyond the edge magnifies the PSF's error, which is not part of its own.
    whole = spectra.stars["flags"] & StarFlag.EDGE == 0
    assert rms(pulls(field, spectra)[whole]) == pytest.approx(1, abs=0.05)
    flux, error = (each[spectra.stars["id"] - 1] for each in field.oracle(planes))
    truth = field.flux[spectra.stars["id"] - 1][:, planes]
    assert rms((spectra.flux[:, planes] - truth) / error) < 1.05 * rms((flux - truth) / error)
    assert np.median(spectra.error[:, planes] / error) == pytest.approx(1, abs=0.03)
    rows = field.catalog[spectra.stars["id"] - 1]
    np.testing.assert_allclose(spectra.stars["dec"], rows["dec"], rtol=0, atol=1e-8)


def test_a_large_field_is_learnt_in_a_window(monkeypatch):
    monkeypatch.setattr("skysieve.stars.fit.window._WINDOW_FWHM", 8)
    monkeypatch.setattr("skysieve.stars.fit.window._WINDOW_STARS", 20)
    field = field_with(size=64, stars=90, field_variation=0.08, rotation=1.0)
    spectra = run(field.cube, field.catalog)
    assert "field" in spectra.summary["quality"]["psf_model"]
    assert_honest(field, spectra, least_stars=75, within=0.15)


def test_threads_and_row_order_do_not_matter():
    changes = {"wavelength_range": (5000.0, 7000.0)}
    field = field_with(**changes)
    shuffled = field.catalog[np.random.default_rng(0).permutation(len(field.catalog))]
    assert_same(run(field.cube, shuffled, threads=3), extracted(**changes), within=1e-5)


@pytest.mark.parametrize("factor", [3e-18, 7e5])
def test_units_do_not_matter(factor):
    field = field_with()
    data, variance = (each.astype(float) for each in voxels_of(field))
    spectra = run(cube_of(field, data * factor, variance * factor**2), field.catalog)
    assert_same(spectra, extracted(), factor, within=0.05)


def test_masked_values_do_not_matter():
    field, rng = field_with(), np.random.default_rng(1)
    data, variance = voxels_of(field)
    bad = rng.random(data.shape) < 0.02
    blanked = cube_of(field, np.where(bad, np.nan, data), variance)
    wild = cube_of(field, np.where(bad, 1e30, data), np.where(bad, -1, variance))
    assert_same(run(wild, field.catalog), run(blanked, field.catalog), within=1e-6)


def test_model_and_residual_cubes_add_up_to_the_data(tmp_path):
    field = field_with()
    data, variance = voxels_of(field)
    data[32:] = data[3, 4, 5] = np.nan
    run(cube_of(field, data, variance), field.catalog, folder=tmp_path)
    model, residual = (fits.getdata(tmp_path / f"{name}.fits") for name in ("model", "residual"))
    np.testing.assert_allclose(model + residual, data, atol=0.01)
    assert rms(residual / np.sqrt(variance)) == pytest.approx(1, abs=0.03)


def test_nonnegative_fluxes_are_flagged_at_zero():
    field = field_with(faint_stars=5)
    spectra = run(field.cube, field.catalog, nonnegative=True, include=range(41, 46))
    assert spectra.summary["trusted"]
    assert spectra.flux.min() == 0
    assert np.array_equal(spectra.flux == 0, spectra.dq & PlaneFlag.AT_ZERO > 0)


def test_without_weights_errors_are_larger_and_still_honest():
    field = field_with()
    spectra = run(field.cube, field.catalog, weighted=False)
    assert_honest(field, spectra)
    assert np.max(np.median(spectra.error / extracted().error, axis=1)) > 1.1


def test_the_user_chooses_the_stars():
    field, default = field_with(faint_stars=5), extracted(faint_stars=5)
    forced = default.skipped["id"][default.skipped["reason"] == "unresolved"][-1]
    excluded = default.stars["id"][np.argmin(default.stars["mag"])]
    spectra = run(field.cube, field.catalog, include=[forced], exclude=excluded, mag_limit=20)
    assert spectra.stars["id"][spectra.stars["mag"] > 20].tolist() == [forced]
    assert spectra.stars["flags"][spectra.stars["id"] == forced] & StarFlag.FORCED
    reasons = dict(spectra.skipped.iterrows("id", "reason"))
    assert reasons[excluded] == "excluded"
    assert "mag_limit" in reasons.values()
    assert_honest(field, spectra, least_stars=12)


def test_region_wavelengths_and_filter():
    field, region = field_with(), np.ones((44, 44))
    region[:, 30:] = 0
    curve = Table({"wavelength": [6300.0, 6310, 6590, 6600], "transmission": [0.0, 1, 1, 0]})
    choices = {"region": region, "wavelength_range": (6250, 6650), "filter": curve}
    spectra = run(field.cube, field.catalog, psf="halo", **choices)
    assert 6250 <= spectra.wavelength[0] < spectra.wavelength[-1] <= 6650
    assert spectra.stars["x"].max() < 33
    assert "masked" in spectra.skipped["reason"]
    assert "halo" in spectra.summary["quality"]["psf_model"]
    passed = field.flux[spectra.stars["id"] - 1][:, np.abs(field.wavelength - 6450) < 145]
    miss = spectra.stars["mag_synthetic"] + 2.5 * np.log10(passed.mean(axis=1))
    assert np.nanmedian(np.abs(miss - np.nanmedian(miss))) < 0.015
    assert np.nanmedian(spectra.stars["mag_residual"]) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"include": "900"}, "no star 900"),
        ({"exclude": [900]}, "no star 900"),
        ({"mag_limit": 2}, "leave no star"),
    ],
)
def test_choices_that_cannot_be_met(settings, cause):
    field = field_with()
    with pytest.raises(InputError, match=cause):
        run(field.cube, field.catalog, **settings)


def test_settings_take_python_values():
    settings = StarSettings(include=12, exclude=[3, "a"], background_spacing=0.5 * u.arcmin)
    assert (settings.include, settings.exclude) == (("12",), ("3", "a"))
    assert settings.background_spacing == 30


def test_fits_that_do_not_converge_are_not_trusted(monkeypatch):
    field = field_with()
    monkeypatch.setattr(descent, "_SMALL_STEP", 0)
    monkeypatch.setattr(descent, "_IDLE_GAIN", -np.inf)
    monkeypatch.setattr(descent, "_MOST_STEPS", 2)
    monkeypatch.setattr("skysieve.stars.planes.blocks.TOLERANCE", -np.inf)
    monkeypatch.setattr(problem, "_MOST_STEPS", 3)
    spectra = run(field.cube, field.catalog, psf="moffat", find_missing=False)
    psf, solver = spectra.summary["problems"]
    assert "PSF and the astrometry did not converge" in psf
    assert "did not converge on 64 planes" in solver
    assert np.all(spectra.dq & PlaneFlag.NOT_CONVERGED)
